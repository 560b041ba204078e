"""The page of any result."""

import os

from rarekin.comparison.results import Comparison
from rarekin.core import files
from rarekin.core.errors import RarekinError
from rarekin.core.forks import require_polars_threads
from rarekin.reports.case_pages import explain_page, review_page
from rarekin.reports.comparison_page import comparison_page
from rarekin.reports.drift_page import drift_page
from rarekin.reports.page import render
from rarekin.reports.quality_page import evaluation_page, fit_page
from rarekin.workflow.drift import DriftReport
from rarekin.workflow.evaluations import Evaluation
from rarekin.workflow.explain import Explanations
from rarekin.workflow.fit import FitResult
from rarekin.workflow.predict import Predictions, riskiest
from rarekin.workflow.results import Result
from rarekin.workflow.review import ReviewList
from rarekin.workflow.wording import format_value

_PREDICTIONS_SHOWN = 100


def write_report(comparison: Result | Comparison, path: str | os.PathLike[str]) -> None:
    """Write a result as one HTML page that opens offline and runs no script.

    Parameters
    ----------
    comparison : result
        What `fit`, `compare` or a verb of `Model` returned.
    path : str or path-like
        Where to write. An existing file is replaced only once the new one is complete.

    See Also
    --------
    fit, Model, compare : Give the results.

    Examples
    --------
    >>> from rarekin import datasets
    >>> write_report(compare(datasets.path("wine"), ["knn", "c45"], n_jobs=1), "wine.html")
    """
    html = page_of(comparison)
    with files.replacing(path, getattr(comparison, "access", files.PUBLIC), job="page") as file:
        file.write(html.encode(errors="replace"))


def page_of(result: object) -> str:
    require_polars_threads()
    match result:
        case Comparison():
            return comparison_page(result)
        case FitResult():
            return fit_page(result)
        case Evaluation():
            return evaluation_page(result)
        case DriftReport():
            return drift_page(result)
        case ReviewList():
            return review_page(result)
        case Explanations():
            return explain_page(result)
        case Predictions():
            shown = riskiest(result.model, result.batches(), _PREDICTIONS_SHOWN)
            rows = [[format_value(cell, 60) for cell in row] for row in shown.rows()]
            return render("predict", result=result, columns=shown.columns, rows=rows)
    raise RarekinError(
        f"write_report takes what fit, compare or a verb of Model returns; got a {type(result).__name__}."
    )
