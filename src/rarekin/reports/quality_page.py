"""The pages of `fit` and `evaluate`."""

from typing import Any

from rarekin.estimators.methods import METHODS
from rarekin.reports import summary_text
from rarekin.reports.figures import (
    calibration_plot,
    lorenz_plot,
    precision_recall_plot,
    prediction_error_plot,
)
from rarekin.reports.page import render
from rarekin.workflow.evaluations import AmountEvaluation, ClassEvaluation, Evaluation
from rarekin.workflow.fit import FitResult
from rarekin.workflow.wording import format_value

MAX_BARS = 15
MAX_PLOTS = 6
MAX_DOUBTFUL = 100


def fit_page(result: FitResult[Any]) -> str:
    model, estimate, doubtful = result.model, result.estimate, result.label_issues()
    ranked = list(result.importances.items())[:MAX_BARS]
    effects = [
        (
            values.name,
            [
                (
                    format_value(value, 30) or "missing",
                    model.task.format_score(score),
                    (score - min(*scores, 0)) / (max(scores) - min(*scores, 0) or 1),
                )
                for value, score in zip(values, scores, strict=True)
            ],
        )
        for values, scores in result.effects()
    ]
    return render(
        "fit",
        result=result,
        model=model,
        task=model.task,
        data=result.data,
        summary=METHODS[str(model.method)].summary,
        basis=summary_text.basis(result) if estimate else summary_text.without_estimate(result),
        learned_from=summary_text.learned_from(result),
        choices=summary_text.choices(result),
        contents=summary_text.contents(model),
        doubtful={"count": len(doubtful), "rows": doubtful.head(MAX_DOUBTFUL).rows()}
        if len(doubtful)
        else None,
        bars=[(name, value, value / ranked[0][1]) for name, value in ranked if value > 0],
        effects=effects,
        notes=summary_text.warnings(result) + result.notes,
        **_quality(estimate),
    )


def evaluation_page(report: Evaluation) -> str:
    said = (sentence(report) for sentence in (summary_text.audit, summary_text.verdict, summary_text.remedy))
    return render(
        "evaluate",
        table_name=report.source,
        notes=report.notes,
        verdict=" ".join(filter(None, said)),
        money=summary_text.money(report),
        groups=report.groups
        and [
            (format_value(value, 40) or "missing", part, summary_text.measures(part), part._details())
            for value, part in zip(*report.groups, strict=True)
        ],
        **_quality(report),
    )


def _quality(report: Evaluation | None) -> dict[str, Any]:
    has_classes = isinstance(report, ClassEvaluation)
    values: dict[str, Any] = {
        "report": report,
        "has_classes": has_classes,
        "curves": None,
        "lorenz": None,
        "scatters": [],
    }
    if report is not None:
        values |= {"measures": summary_text.measures(report), "rule": summary_text.rule(report)}
    if isinstance(report, AmountEvaluation):
        values["scatters"] = [
            (errors.target, prediction_error_plot(errors)) for errors in report.targets[:MAX_PLOTS]
        ]
        values["lorenz"] = lorenz_plot(report.scores) if report.has_totals else None
    elif (
        isinstance(report, ClassEvaluation)
        and report.counts[report.rarest]
        and not (report.verdicts or report.lacks_negatives)
    ):
        plots = (precision_recall_plot, calibration_plot)[: 1 + report.is_calibrated]
        values["curves"] = [plot(report, report.rarest) for plot in plots]
    return values
