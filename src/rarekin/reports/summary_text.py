"""A model's quality in plain words, the same in the terminal and on the pages."""

import math
from typing import NamedTuple

from rarekin.errors import format_first_n
from rarekin.notes import option
from rarekin.workflow.evaluate import ClassificationReport, RegressionReport, Report
from rarekin.workflow.model import TableModel
from rarekin.workflow.train import FitResult

_BASES = {
    "rows": "each scored by a model that left it out",
    "groups": "each scored by a model that left out its group",
    "time": "the latest ones, scored by a model of the earlier ones",
}


class Measure(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str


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
        one, chance = f"a {label} row", f"{report.counts[report.positive] / report.n_rows:.2g}"
        precision, recall = f"of the flagged rows really are {label}", f"of the {label} rows are flagged"
    shown = [
        ("Precision", quality.precision, ".1%", precision),
        ("Recall", quality.recall, ".1%", recall),
        ("F1", quality.f1, ".3f", "precision and recall in one number"),
        (
            "Average precision",
            quality.average_precision,
            ".3f",
            f"over all thresholds; guessing gives {chance}",
        ),
        ("AUC", quality.auc, ".3f", f"chance that {one} outranks another; guessing gives 0.5"),
    ]
    return [
        Measure(
            name, _text(value, form), "" if math.isnan(low) else f"{low:{form}} to {high:{form}}", meaning
        )
        for name, (value, low, high), form, meaning in shown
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
    return (
        f"It holds a sample of {len(model.training.frame):,} of the {model.training.n_rows:,} training rows, "
        "and similar cases come from those. Share it with care."
    )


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
    if report.positive is None or report.threshold is None:
        absent = [repr(label) for label, count in zip(report.labels, report.counts, strict=True) if not count]
        but = f", except {format_first_n(absent, 12)}, of which no row was scored" if absent else ""
        return f"Each figure is an average over the classes{but}."
    label, goal = report.labels[report.positive], report.goal
    return (
        f"A row is flagged when its probability of {label!r} is above {report.threshold:.3g}"
        f"{f', a threshold set for the goal {goal}' if goal else ''}."
    )


def expectation(model: TableModel) -> str:
    """What `fit` expected of the model as it now decides, to hold new figures against."""
    if model.held_out is None or model.positive is None:
        return ""
    counts = ClassificationReport.of(model, model.held_out).confusion(model.positive)
    return (
        f"The training rows promised a precision of {_text(counts.precision, '.1%')} and a recall of "
        f"{_text(counts.recall, '.1%')}."
    )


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
            Measure(f"Mean error{of}", _amount(errors.mae), "", "how far off a prediction is on average"),
            Measure(f"RMSE{of}", _amount(errors.rmse), "", "the same, with large misses counting more"),
            Measure(f"R²{of}", _text(errors.r2, ".3f"), "", "1 is perfect; always saying the mean gives 0"),
        ]
    return found


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{value:.3g}"


def _text(value: float, form: str) -> str:
    return "n/a" if math.isnan(value) else format(value, form)
