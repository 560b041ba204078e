"""Results in plain words, the same in the terminal and on the pages."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from rarekin.checks.wording import describe
from rarekin.core.formatting import format_all, format_amount, format_count, format_first_n, format_share
from rarekin.core.notes import command, option
from rarekin.estimators.history.clock import format_number
from rarekin.scoring.metrics import wilson_interval
from rarekin.scoring.out_of_fold import Estimate
from rarekin.workflow.drift import DriftReport
from rarekin.workflow.evaluations import AmountEvaluation, ClassEvaluation, Evaluation
from rarekin.workflow.fit import FitResult
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.outcomes import AUDIT
from rarekin.workflow.review import EXPECTED_LOSS, ReviewList
from rarekin.workflow.tasks import SCORE
from rarekin.workflow.training_rows import AUDITED, LISTED
from rarekin.workflow.wording import describe_choice

CLASSES_LISTED = 12

_BASES = {
    "rows": "each scored by a model that left it out",
    "groups": "each scored by a model that left out its group",
    "time": "the later ones, each scored by a model of earlier ones",
}
_FEW_POSITIVES, _FEW_ROWS = 20, 50
_FALLEN = 0.9  # Of the positive class's share in training.


class Measure(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str
    promised: str = ""
    is_worse: bool = False


def measures(report: Evaluation) -> list[Measure]:
    if isinstance(report, AmountEvaluation):
        return _regression_measures(report)
    assert isinstance(report, ClassEvaluation)
    quality = report.quality
    if report.positive is None:
        one, chance = "a row of a class", f"{1 / (report.counts > 0).sum():.2f}"
        precision = "of the rows given a class really have it"
        recall = "of a class's rows are given that class"
    else:
        label = repr(report.labels[report.positive])
        one, chance = f"a row of {label}", f"{report.counts[report.positive] / report.n_rows:.2g}"
        precision, recall = (
            f"of the flagged rows really are {label}",
            f"of the {label} rows are {'found so far' if report.verdicts else 'flagged'}",
        )
    shown = [
        ("precision", "Precision", quality.precision, ".1%", precision),
        ("recall", "Recall", quality.recall, ".1%", recall),
        ("f1", "F1", quality.f1, ".3f", "precision and recall in one number"),
        (
            "ap",
            "Average precision",
            quality.average_precision,
            ".3f",
            f"over all thresholds; guessing gives {chance}",
        ),
        ("auc", "AUC", quality.auc, ".3f", f"chance that {one} outranks another; guessing gives 0.5"),
    ]
    return [
        Measure(
            name,
            _text(value, form),
            "" if math.isnan(low) else f"{low:{form}} to {high:{form}}",
            meaning,
            _text(getattr(report.promise.scores, key), form, "") if report.promise else "",
            key in report.worse,
        )
        for key, name, (value, low, high), form, meaning in shown
        if not (math.isnan(value) and (report.verdicts or report.lacks_negatives))
    ]


def basis(result: FitResult[Any]) -> str:
    """Which training rows an estimate rests on, and how they were weighted."""
    report, model = result.estimate, result.model
    assert isinstance(report, ClassEvaluation | AmountEvaluation)
    text = f"Estimated on {report.n_rows:,.0f} training rows, {_BASES[report.basis]}."
    if model.options is not None and (model.options.horizon or model.options.label_delay):
        text += " That model had only the labels that were known by then."
    if result.is_estimate_older:
        text += (
            " That was before the reviewed rows were added, as a model picked those, and they would "
            "flatter it."
        )
    if model.roles.weight is not None:
        text += f" Each counts by its {model.roles.weight!r}."
    if model.options is not None and model.options.base_rate is not None:
        share, label = f"{100 * model.options.base_rate:.3g}%", str(model.labels[model.task.rarest])
        text += f" These figures and the probabilities hold where {share} of the rows are {label!r}."
    return text


def contents(model: FittedModel) -> str:
    """Which training rows a model file holds."""
    if model.training is None or not model.training.is_sample:
        return "It holds the training rows; share it with care."
    sample = f"a sample of {len(model.training.frame):,} of the {model.training.n_rows:,}"
    if model.training.others is not None:
        return f"It holds the training rows; share it with care. Similar cases come from {sample}."
    return f"It holds {sample} training rows, and similar cases come from those. Share it with care."


def learned_from(result: FitResult[Any]) -> list[str]:
    """What the table holds, and which class is sought."""
    data, task = result.data, result.model.task
    counts, names, roles = data.totals.rows, list(map(str, task.labels)), data.roles
    size = (
        f"{format_count(counts.sum(), 'row')} and {format_count(len(result.model.inputs), 'column')} of "
        f"{data.name}"
    )
    if not task.needs_labels:
        if not counts[1:].any():
            return [f"Learned what is usual from {size}, with no labels."]
        known = f"{counts[2]:,} known to be {names[task.rarest]!r}, {counts[1]:,} known not to be"
        return [f"Learned from {size}: {known}, and {counts[0]:,} with no label, which count as unknown."]
    said = [f"Learned {', '.join(map(repr, roles.targets))} from {size}."]
    if not names:
        return said
    if (history := result.model.history) is not None and history.horizon:
        said[0] += (
            f" A row counts as {names[task.rarest]!r} if its {history.entities[0]} has such a row "
            f"within the next {history.encoder._clock.duration(history.horizon)}."
        )
    if task.positive is None:
        sizes = [f"{name!r} ({count:,})" for name, count in zip(names, counts, strict=True)]
        return [
            *said,
            f"There are {len(sizes):,} classes: {format_first_n(sizes, CLASSES_LISTED)}.",
            f"None is taken as positive. To find one against the rest, give {option('positive')}."
            + f" To predict a count, give {option('number', roles.targets)}." * all(map(str.isdigit, names)),
        ]
    count, share = counts[task.positive], data.totals.weights[task.positive] / data.totals.weights.sum()
    why = ", the rarer one" * bool(roles.positive is None and min(share, count / counts.sum()) < 0.5)
    return [
        *said,
        f"The positive class is {names[task.positive]!r}{why}: {format_count(count, 'row')}, "
        f"{share:.1%}{' of the weight' * bool(roles.weight)}."
        + f" All other labels become {task.rest!r}."
        * bool(task.rest),
    ]


def choices(result: FitResult[Any]) -> list[str]:
    """What `fit` decided by itself, a line for each."""
    return [describe_choice(choice, result.model.id) for choice in result.choices]


def warnings(result: FitResult[Any]) -> list[str]:
    return [*map(describe, result.findings), *doubts(result.estimate)]


def without_estimate(result: FitResult[Any]) -> str:
    """What can be said of a model that has no estimate."""
    model, training = result.model, result.model.training
    if model.task.needs_labels or training is None:
        return f"No estimate: {result.why_no_estimate}"
    if not training.totals.rows[1:].any():
        return (
            "With no labels, the model ranks rows by how unusual they are, and unusual is not the same as "
            "bad: on business tables the AUC is often only 0.55 to 0.65 until verdicts come. Give your "
            f"verdicts on the list of {command('review')} to {command('update')}, and it learns what you "
            "are looking for."
        )
    origins = training.origins_of(training.numbers)
    listed, audited = (training.codes[(origins == own) & (training.codes > 0)] for own in (LISTED, AUDITED))
    hits = (
        f"Of the {format_count(len(listed), 'listed case')} with a verdict, {(listed == 2).sum():,} turned "
        "out right. "
    )
    remedy = (
        f"Only the {format_count(len(audited), 'audited row')} can, with {(audited == 2).sum():,} found."
        if len(audited)
        else f"The random rows of {option('audit')} in {command('review')} can."
    )
    return (
        f"{hits * bool(len(listed))}Labels that somebody picked are a biased sample, so the score is no "
        f"probability, and they can't say how many cases are missed. {remedy}"
    )


def audit(report: Evaluation) -> str:
    """What the verdicts on a list show and, with an audit, what the list misses."""
    if not isinstance(report, ClassEvaluation):
        return ""
    label = repr(report.labels[report.rarest])
    if report.lacks_negatives:
        return f"Only {label} rows have an outcome, so false alarms can't be counted."
    if (found := report.verdicts) is None:
        return ""
    said = (
        f"Of the {format_count(found.n_listed, 'reviewed row')}, {found.n_listed_right:,} turned out {label}."
    )
    if not found.n_audited:
        return (
            f"{said} Outcomes that follow the flags say little about what is missed, so the verdict rests "
            "on precision alone."
        )
    said += f" So did {found.n_audited_right:,} of the {found.n_audited:,} drawn at random"
    if found.n_unseen is None:
        return (
            f"{said}: {_between(found.rate, format_share)} of the unlisted rows are {label} (90% interval)."
        )
    count = _between(found.remaining, "{:,.0f}".format)
    return (
        f"{said}, so the {found.n_unseen:,} rows that nobody has looked at hold {count} more (90% interval)."
    )


def _between(estimate: Estimate, show: Callable[[float], str]) -> str:
    return f"{show(estimate.low)} to {show(estimate.high)}"


def rule(report: Evaluation) -> str:
    if not isinstance(report, ClassEvaluation):
        return ""
    if report.verdicts is not None and report.top == report.verdicts.n_listed:
        return "The reviewed rows are taken as flagged."
    if report.top is not None:
        return (
            f"The {report.top:,} riskiest rows are taken as flagged."
            if report.top > 1
            else "The riskiest row is taken as flagged."
        )
    if report.positive is None or report.threshold is None:
        absent = [repr(label) for label, count in zip(report.labels, report.counts, strict=True) if not count]
        but = f", except {format_first_n(absent, 12)}, of which no row was scored" if absent else ""
        return f"Each figure is an average over the classes{but}."
    label, goal = report.labels[report.positive], report.goal
    return (
        f"A row is flagged when its probability of {label!r} is above {report.threshold:.3g}"
        f"{f', a threshold set for the goal {goal}' if goal else ''}."
    )


def verdict(report: Evaluation) -> str:
    """Whether the model did as `fit` promised, as it now decides."""
    if not isinstance(report, ClassEvaluation) or (promise := report.promise) is None:
        return ""
    worse = [
        each.name if each.name.isupper() else each.name.lower() for each in measures(report) if each.is_worse
    ]
    precision, recall = (_text(value, ".1%") for value in (promise.scores.precision, promise.scores.recall))
    said = [
        f"Verdict: clearly worse than fit expected, in {format_all(worse)}. Chance doesn't explain that."
        if worse
        else "Verdict: as promised, allowing for chance.",
        f"The training rows promised a precision of {precision}"
        + (" for rows of such risks." if report.verdicts else f" and a recall of {recall}."),
    ]
    if report.positive is not None and report.verdicts is None:
        label, count = report.labels[report.positive], report.counts[report.positive]
        if worse and wilson_interval(count, report.counts.sum())[1] < _FALLEN * promise.positive_share:
            said.append(
                f"Only {format_share(count / report.n_rows)} of these rows are {label!r}, against "
                f"{format_share(promise.positive_share)} in training, and precision falls with that share."
            )
        elif not worse and count < _FEW_POSITIVES:
            said.append(f"With so few {label!r} rows ({count:.0f}), only a large fall would show.")
    return " ".join(said)


def remedy(report: Evaluation) -> str:
    if not isinstance(report, ClassEvaluation) or not report.worse:
        return ""
    return f"{command('drift')} shows what has changed, and {command('update')} learns from the new rows."


def warned(report: Evaluation) -> str:
    """Under a horizon: the failures that a flag came before, how long before, and the false alarms."""
    if not isinstance(report, ClassEvaluation) or (found := report.warnings) is None:
        return ""
    said = f"It warned of {found.n_warned:,} of {format_count(len(found.waits), 'failure')}"
    if found.n_warned:
        said += f", a median of {found.lead} ahead"
    each = format_number(report.confusion(report.rarest).fp / max(found.n_entities, 1))
    return f"{said}. Rows that were flagged in vain: {each} for each {found.entity}."


def money(report: Evaluation) -> str:
    if not isinstance(report, ClassEvaluation) or report.amounts is None or report.positive is None:
        return ""
    (caught, missed), name = report.money, report.amounts.name
    said = (
        f"Of the {format_amount(caught + missed)} in {name!r} of the {report.labels[report.positive]!r} "
        f"rows, {format_amount(caught)} is caught and {format_amount(missed)} is missed."
    )
    if report.top is None:
        return said
    by_loss = format_amount(report.gains(report.positive, [report.top])[0].amount_by_loss or 0)
    return f"{said} Ranked by risk times {name!r}, as in {command('review')}, as many would catch {by_loss}."


def review(listed: ReviewList) -> str:
    """What the list is, and what to expect of it if the risks hold."""
    task, own = listed.model.task, listed.scores.filter(~listed.scores[AUDIT])
    sums = {name: float(own[name].sum()) for name in listed.totals}
    order = f"expected loss (risk times {listed.amount!r})" if listed.amount else task.score_name
    said = (
        f"Listed {len(own):,} of {format_count(listed.n_rows, 'row')}, by "
        f"{order if task.labels else 'expected amount'}"
    )
    said += (
        f", and {len(listed.rows) - len(own):,} more at random as an audit."
        if len(own) < len(listed.rows)
        else "."
    )
    if listed.n_decided:
        said += f" {listed.n_decided:,} are decided already, and {option('all', True)} would list those too."
    if not task.labels:
        return (
            f"{said} They hold {format_amount(sums[SCORE])} of an expected total of "
            f"{format_amount(listed.totals[SCORE])}."
        )
    if task.rule is None:
        return f"{said} The score ranks the rows, and is no probability."
    said += (
        f" The model expects {_about(sums[SCORE])} of them to be {str(task.labels[task.rarest])!r}, and "
        f"{_about(listed.totals[SCORE])} in the whole table."
    )
    if listed.amount is None:
        return said
    loss, total = format_amount(sums[EXPECTED_LOSS]), format_amount(listed.totals[EXPECTED_LOSS])
    return f"{said} They hold {loss} of an expected loss of {total}."


def doubts(report: Evaluation | None) -> list[str]:
    """Says outright when the figures mean that the model is of no use."""
    advice = "It needs more rows, or columns that say more about the target."
    if isinstance(report, AmountEvaluation) and report.has_totals:
        is_useless = report.quality.gini.low <= 0
        return [
            f"The model may rank the rows no better than guessing: its Gini could be 0. {advice}"
        ] * is_useless
    if isinstance(report, AmountEvaluation):
        return [
            f"The model predicts {errors.target!r} no better than its mean would. {advice}"
            for errors in report.targets
            if errors.r2 <= 0
        ]
    if not isinstance(report, ClassEvaluation):
        return []
    if report.quality.auc.low <= 0.5:
        return [f"The model may be no better than guessing: its AUC could be 0.5. {advice}"]
    if report.positive is not None and not report.confusion(report.positive).flagged:
        return [f"The model flagged none of the held-out rows. Try {option('goal', 'balanced')}."]
    return []


def _regression_measures(report: AmountEvaluation) -> list[Measure]:
    if report.has_totals:
        true, predicted = map(format_amount, report.totals)
        total = f"of the true one: {predicted} against {true}"
        if report.held_out is not None and report.basis != "time":
            total = "of the true one. It was scaled to match, so only the interval tells something"
        shown = [
            (
                "gini",
                "Gini",
                ".3f",
                "how well the rows are ranked: 1 is the true order, and guessing gives 0",
            ),
            (
                "deviance_explained",
                "Deviance explained",
                ".1%",
                "how much better than always saying the mean",
            ),
            ("total_ratio", "Predicted total", ".1%", total),
            ("r2", "R²", ".3f", "1 is perfect; a few huge amounts can decide it"),
            (
                "mae",
                "Mean error",
                ",.0f" if report.quality.mae.value >= 100 else ".3g",
                "how far off a prediction is on average",
            ),
        ]
        return [
            Measure(
                name,
                _text(own.value, form),
                "" if math.isnan(own.low) else f"{own.low:{form}} to {own.high:{form}}",
                meaning,
                _text(getattr(report.promise, key).value, form) if report.promise else "",
            )
            for key, name, form, meaning in shown
            for own in [getattr(report.quality, key)]
        ]
    found = []
    for errors in report.targets:
        of = f" of {errors.target}" if report.targets[1:] else ""
        found += [
            Measure(
                f"Mean error{of}", format_amount(errors.mae), "", "how far off a prediction is on average"
            ),
            Measure(f"RMSE{of}", format_amount(errors.rmse), "", "the same, with large misses counting more"),
            Measure(f"R²{of}", _text(errors.r2, ".3f"), "", "1 is perfect; always saying the mean gives 0"),
        ]
    return found


def _about(count: float) -> str:
    return f"about {count:,.0f}" if count >= 0.5 else "less than one"


def _text(value: float, form: str, unknown: str = "n/a") -> str:
    return unknown if math.isnan(value) else format(value, form)


def drift_verdict(report: DriftReport) -> str:
    n_moved, n_columns = len(report.moved), len(report.columns)
    if not n_moved:
        return f"No column has moved, {'but the risk has' if report.risk.moved else 'nor has the risk'}."
    columns = f"{n_moved:,} of {n_columns:,} columns" if n_columns > 1 else "The only column"
    risk = "and so has the risk" if report.risk.moved else "but the risk has not"
    return f"{columns} {'have' if n_moved > 1 else 'has'} moved, {risk}."


def drift_advice(report: DriftReport) -> str:
    if report.moved or report.risk.moved:
        return (
            "First check the export: a changed unit or code, or a filter. If the change is real, run "
            f"{command('evaluate')} once outcomes are known, and {command('update')} to learn from them."
        )
    return "So few rows can show only a large change." if report.n_rows < _FEW_ROWS else ""
