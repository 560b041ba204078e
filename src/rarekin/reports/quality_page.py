"""The pages of `fit` and `evaluate`."""

from typing import Any

import numpy as np

from rarekin.checks.labels import label_issues
from rarekin.estimators.methods import METHODS
from rarekin.reports import summary_text
from rarekin.reports.figures import calibration_plot, precision_recall_plot, prediction_error_plot
from rarekin.reports.page import render
from rarekin.workflow.evaluate import RegressionReport, Report
from rarekin.workflow.model import TableModel
from rarekin.workflow.train import FitResult

MAX_BARS = 15
MAX_PLOTS = 6
MAX_DOUBTFUL = 100


def fit_page(result: FitResult, strengths: dict[str, float], notes: list[str]) -> str:
    """`strengths` rank the columns when the method doesn't itself."""
    model, report = result.model, result.report
    importances = dict(zip(model.features, model.adapter.importances or (), strict=False))
    ranked = sorted((importances or strengths).items(), key=lambda item: -item[1])[:MAX_BARS]
    return render(
        "fit",
        result=result,
        data=result.data,
        has_importances=bool(importances),
        summary=METHODS[str(model.method)].summary,
        basis=report and summary_text.basis(report, model),
        contents=summary_text.contents(model),
        doubtful=_doubtful_labels(result),
        bars=[(name, value, value / ranked[0][1]) for name, value in ranked if value > 0],
        notes=summary_text.doubts(report) + summary_text.decline(result) + notes,
        **_quality(model, report),
    )


def _doubtful_labels(result: FitResult) -> dict[str, Any] | None:
    proba, data = result.label_probabilities(), result.data
    if proba is None or data.classes is None:
        return None
    if not len((found := label_issues(proba, data.codes, data.weights)).samples):
        return None
    samples, likelier = found.samples[:MAX_DOUBTFUL], found.likelier[:MAX_DOUBTFUL]
    ids = data.numbers[samples] if data.roles.id is None else data.frame[data.roles.id].gather(samples)
    names = np.array(data.classes.names)
    rows = zip(ids, names[data.codes[samples]], names[likelier], found.confidence[:MAX_DOUBTFUL], strict=True)
    return {"count": len(found.samples), "rows": list(rows)}


def evaluation_page(model: TableModel, report: Report, table_name: str, notes: list[str]) -> str:
    verdict = f"{summary_text.verdict(report)} {summary_text.remedy(report)}".strip()
    said = {"verdict": verdict, "money": summary_text.money(report)}
    return render("evaluate", table_name=table_name, notes=notes, **said, **_quality(model, report))


def _quality(model: TableModel, report: Report | None) -> dict[str, Any]:
    values: dict[str, Any] = {"model": model, "report": report, "curves": None, "scatters": []}
    if report is not None:
        values |= {"measures": summary_text.measures(report), "rule": summary_text.rule(report)}
    if isinstance(report, RegressionReport):
        values["scatters"] = [
            (errors.target, prediction_error_plot(errors)) for errors in report.targets[:MAX_PLOTS]
        ]
    elif report is not None and report.counts[model.rarest]:
        plots = (precision_recall_plot, calibration_plot)
        values["curves"] = [plot(report, model.rarest) for plot in plots]
    return values
