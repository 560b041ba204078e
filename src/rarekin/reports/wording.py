"""A model's quality in plain words, the same in the terminal and on the pages."""

import math
from typing import NamedTuple

from rarekin.workflow.assessment import Assessment, NumberAssessment
from rarekin.workflow.table_model import TableModel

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


def measures(assessment: Assessment | NumberAssessment) -> list[Measure]:
    if isinstance(assessment, NumberAssessment):
        return _of_numbers(assessment)
    quality = assessment.quality
    if assessment.positive is None:
        one, blind = "a row of a class", f"{1 / (assessment.counts > 0).sum():.2f}"
        precision = "of the rows given a class really have it"
        recall = "of a class's rows are given that class"
    else:
        label = repr(assessment.labels[assessment.positive])
        one, blind = f"a {label} row", f"{assessment.counts[assessment.positive] / assessment.n_rows:.2g}"
        precision, recall = f"of the flagged rows really are {label}", f"of the {label} rows are flagged"
    shown = [
        ("Precision", quality.precision, ".1%", precision),
        ("Recall", quality.recall, ".1%", recall),
        ("F1", quality.f1, ".3f", "precision and recall in one number"),
        (
            "Average precision",
            quality.average_precision,
            ".3f",
            f"over all thresholds; guessing gives {blind}",
        ),
        ("AUC", quality.auc, ".3f", f"chance that {one} outranks another; guessing gives 0.5"),
    ]
    return [
        Measure(
            name, _text(value, form), "" if math.isnan(low) else f"{low:{form}} to {high:{form}}", meaning
        )
        for name, (value, low, high), form, meaning in shown
    ]


def basis(assessment: Assessment | NumberAssessment) -> str:
    """Which training rows an estimate rests on."""
    kind = assessment.basis if isinstance(assessment, NumberAssessment) else assessment.scores.basis
    return f"Estimated on {assessment.n_rows:,.0f} training rows, {_BASES[kind]}."


def rule(assessment: Assessment | NumberAssessment) -> str:
    if isinstance(assessment, NumberAssessment):
        return ""
    if assessment.positive is None or assessment.threshold is None:
        return "Each figure is an average over the classes."
    label, goal = assessment.labels[assessment.positive], assessment.goal
    return (
        f"A row is flagged when its probability of {label!r} is above {assessment.threshold:.3g}"
        f"{f', a threshold set for the goal {goal}' if goal else ''}."
    )


def expectation(model: TableModel) -> str:
    """What `fit` expected of the model as it now decides, to hold new figures against."""
    scores = model.held_out or getattr(model.final, "held_out_", None)
    if scores is None or model.positive is None:
        return ""
    outcome = Assessment.of(model, scores).outcome(model.positive)
    return (
        f"The training rows promised a precision of {_text(outcome.precision, '.1%')} and a recall of "
        f"{_text(outcome.recall, '.1%')}."
    )


def doubts(assessment: Assessment | NumberAssessment | None) -> list[str]:
    """Says outright when the figures mean that the model is of no use."""
    advice = "It needs more rows, or columns that say more about the target."
    if isinstance(assessment, NumberAssessment):
        return [
            f"The model predicts {misses.target!r} no better than its mean would. {advice}"
            for misses in assessment.targets
            if misses.r2 <= 0
        ]
    if assessment is None:
        return []
    if assessment.quality.auc.low <= 0.5:
        return [f"The model may be no better than guessing: its AUC could be 0.5. {advice}"]
    if assessment.positive is not None and not assessment.outcome(assessment.positive).flagged:
        return ["The model flagged none of the held-out rows. Fit it with another --goal, such as balanced."]
    return []


def _of_numbers(assessment: NumberAssessment) -> list[Measure]:
    found = []
    for misses in assessment.targets:
        of = f" of {misses.target}" if assessment.targets[1:] else ""
        found += [
            Measure(f"Mean error{of}", _amount(misses.mae), "", "how far off a prediction is on average"),
            Measure(f"RMSE{of}", _amount(misses.rmse), "", "the same, with large misses counting more"),
            Measure(f"R²{of}", _text(misses.r2, ".3f"), "", "1 is perfect; always saying the mean gives 0"),
        ]
    return found


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{value:.3g}"


def _text(value: float, form: str) -> str:
    return "n/a" if math.isnan(value) else format(value, form)
