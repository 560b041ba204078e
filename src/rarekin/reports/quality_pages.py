"""The pages of `fit` and `evaluate`."""

from typing import Any

from rarekin.evaluation.catalogue import METHODS
from rarekin.reports import wording
from rarekin.reports.page import render
from rarekin.reports.quality_figures import calibration_plot, misses_plot, precision_recall_plot
from rarekin.workflow.assessment import Assessment, NumberAssessment
from rarekin.workflow.table_model import TableModel
from rarekin.workflow.training import Training

MOST_BARS = 15
MOST_PLOTS = 6


def fit_page(training: Training, strengths: dict[str, float], notes: list[str]) -> str:
    """`strengths` rank the columns when the method doesn't itself."""
    model, assessment = training.model, training.assessment
    shares = training.column_shares
    ranked = sorted((shares or strengths).items(), key=lambda item: -item[1])[:MOST_BARS]
    return render(
        "fit",
        training=training,
        examples=training.examples,
        summary=METHODS[str(model.method)].summary,
        basis=assessment and wording.basis(assessment),
        bars=[(name, value, value / ranked[0][1]) for name, value in ranked if value > 0],
        notes=wording.doubts(assessment) + notes,
        **_quality(model, assessment),
    )


def evaluation_page(
    model: TableModel, assessment: Assessment | NumberAssessment, table_name: str, notes: list[str]
) -> str:
    expected = wording.expectation(model)
    return render(
        "evaluate", table_name=table_name, expected=expected, notes=notes, **_quality(model, assessment)
    )


def _quality(model: TableModel, assessment: Assessment | NumberAssessment | None) -> dict[str, Any]:
    values: dict[str, Any] = {"model": model, "assessment": assessment, "curves": None, "scatters": []}
    if assessment is not None:
        values |= {"measures": wording.measures(assessment), "rule": wording.rule(assessment)}
    if isinstance(assessment, NumberAssessment):
        values["scatters"] = [
            (misses.target, misses_plot(misses)) for misses in assessment.targets[:MOST_PLOTS]
        ]
    elif assessment is not None and assessment.counts[model.rarest]:
        plots = (precision_recall_plot, calibration_plot)
        values["curves"] = [plot(assessment, model.rarest) for plot in plots]
    return values
