"""A model's quality in plain words, the same in the terminal and on the pages."""

import math
from typing import NamedTuple

from rarekin.core.formatting import format_all, format_first_n, format_share
from rarekin.core.notes import option
from rarekin.scoring.metrics import wilson_interval
from rarekin.workflow.evaluate import RegressionReport, Report
from rarekin.workflow.model import TableModel
from rarekin.workflow.review import EXPECTED_LOSS, RISK, ReviewList
from rarekin.workflow.train import FitResult

_BASES = {
    "rows": "each scored by a model that left it out",
    "groups": "each scored by a model that left out its group",
    "time": "the latest ones, scored by a model of the earlier ones",
}
_FEW_POSITIVES = 20
_FALLEN = 0.9  # Of the positive class's share in training.


class Measure(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str
    promised: str = ""
    is_worse: bool = False


def measures(report: Report) -> list[Measure]:
    if isinstance(report, RegressionReport):
        return _regression_measures(report)
    quality = report.quality
    if report.positive is None:
        one, chance = "a row of a class", f"{1 / (report.counts > 0).sum():.2f}"
        precision = "of the rows given a class really have it"
        recall = "of a class's rows are given that class"
    else:
        label = repr(report.labels[report.positive])
        one, chance = f"a row of {label}", f"{report.counts[report.positive] / report.n_rows:.2g}"
        precision, recall = f"of the flagged rows really are {label}", f"of the {label} rows are flagged"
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
            _text(getattr(report.promise.scores, key), form) if report.promise else "",
            key in report.worse,
        )
        for key, name, (value, low, high), form, meaning in shown
    ]


def basis(report: Report, model: TableModel) -> str:
    """Which training rows an estimate rests on, and how they were weighted."""
    text = f"Estimated on {report.n_rows:,.0f} training rows, {_BASES[report.basis]}."
    if model.roles.weight is not None:
        text += f" Each counts by its {model.roles.weight!r}."
    if model.options is not None and model.options.base_rate is not None:
        share, label = f"{100 * model.options.base_rate:.3g}%", str(model.labels[model.rarest])
        text += f" These figures and the probabilities hold where {share} of the rows are {label!r}."
    return text


def contents(model: TableModel) -> str:
    """Which training rows a model file holds."""
    if model.training is None or not model.training.is_sample:
        return "It holds the training rows; share it with care."
    sample = f"a sample of {len(model.training.frame):,} of the {model.training.n_rows:,}"
    if model.training.others is not None:
        return f"It holds the training rows; share it with care. Similar cases come from {sample}."
    return f"It holds {sample} training rows, and similar cases come from those. Share it with care."


def decline(result: FitResult) -> list[str]:
    """Says when the latest rows belie an estimate that ignored the time."""
    if (found := result.decline) is None:
        return []
    return [
        f"Later rows may score worse than this. Fitted on the earlier rows by {found.column!r}, the model "
        f"promised an {found.measure} of {found.promised:.2f}, and got {found.latest:.2f} on the latest "
        f"ones. For an estimate and a threshold that last, give {option('time', found.column)}."
    ]


def rule(report: Report) -> str:
    if isinstance(report, RegressionReport):
        return ""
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


def verdict(report: Report) -> str:
    """Whether the model did as `fit` promised, as it now decides."""
    if isinstance(report, RegressionReport) or (promise := report.promise) is None:
        return ""
    worse = [
        each.name if each.name.isupper() else each.name.lower() for each in measures(report) if each.is_worse
    ]
    precision, recall = (_text(value, ".1%") for value in (promise.scores.precision, promise.scores.recall))
    said = [
        f"Verdict: clearly worse than fit expected, in {format_all(worse)}. Chance doesn't explain that."
        if worse
        else "Verdict: as promised, allowing for chance.",
        f"The training rows promised a precision of {precision} and a recall of {recall}.",
    ]
    if report.positive is not None:
        label, count = report.labels[report.positive], report.counts[report.positive]
        if worse and wilson_interval(count, report.counts.sum())[1] < _FALLEN * promise.positive_share:
            said.append(
                f"Only {format_share(count / report.n_rows)} of these rows are {label!r}, against "
                f"{format_share(promise.positive_share)} in training, and precision falls with that share."
            )
        elif not worse and count < _FEW_POSITIVES:
            said.append(f"With so few {label!r} rows ({count:.0f}), only a large fall would show.")
    return " ".join(said)


def remedy(report: Report) -> str:
    if isinstance(report, RegressionReport) or not report.worse:
        return ""
    return "`rarekin drift` shows what has changed, and `rarekin update` learns from the new rows."


def money(report: Report) -> str:
    if isinstance(report, RegressionReport) or report.amounts is None or report.positive is None:
        return ""
    (caught, missed), name = report.money, report.amounts.name
    said = (
        f"Of the {amount(caught + missed)} in {name!r} of the {report.labels[report.positive]!r} rows, "
        f"{amount(caught)} is caught and {amount(missed)} is missed."
    )
    if report.top is None:
        return said
    by_loss = amount(report.gains(report.positive, [report.top])[0].amount_by_loss or 0)
    return f"{said} Ranked by risk times {name!r}, as in `rarekin review`, as many would catch {by_loss}."


def review(listed: ReviewList) -> str:
    """What the list is, and what to expect of it if the risks hold."""
    model, sums = listed.model, {name: float(listed.scores[name].sum()) for name in listed.totals}
    order = f"expected loss (risk times {listed.amount!r})" if listed.amount else "risk"
    said = (
        f"Listed {len(listed.rows):,} of {listed.n_rows:,} row{'s' * (listed.n_rows > 1)}, by {order}. The "
        f"model expects {_about(sums[RISK])} of them to be {str(model.labels[model.rarest])!r}, and "
        f"{_about(listed.totals[RISK])} in the whole table."
    )
    if listed.amount is None:
        return said
    loss, total = amount(sums[EXPECTED_LOSS]), amount(listed.totals[EXPECTED_LOSS])
    return f"{said} They hold {loss} of an expected loss of {total}."


def doubts(report: Report | None) -> list[str]:
    """Says outright when the figures mean that the model is of no use."""
    advice = "It needs more rows, or columns that say more about the target."
    if isinstance(report, RegressionReport):
        return [
            f"The model predicts {errors.target!r} no better than its mean would. {advice}"
            for errors in report.targets
            if errors.r2 <= 0
        ]
    if report is None:
        return []
    if report.quality.auc.low <= 0.5:
        return [f"The model may be no better than guessing: its AUC could be 0.5. {advice}"]
    if report.positive is not None and not report.confusion(report.positive).flagged:
        return [f"The model flagged none of the held-out rows. Try {option('goal', 'balanced')}."]
    return []


def _regression_measures(report: RegressionReport) -> list[Measure]:
    found = []
    for errors in report.targets:
        of = f" of {errors.target}" if report.targets[1:] else ""
        found += [
            Measure(f"Mean error{of}", amount(errors.mae), "", "how far off a prediction is on average"),
            Measure(f"RMSE{of}", amount(errors.rmse), "", "the same, with large misses counting more"),
            Measure(f"R²{of}", _text(errors.r2, ".3f"), "", "1 is perfect; always saying the mean gives 0"),
        ]
    return found


def amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def _about(count: float) -> str:
    return f"about {count:,.0f}" if count >= 1 else "less than one"


def _text(value: float, form: str) -> str:
    return "n/a" if math.isnan(value) else format(value, form)
