"""The page of `drift`."""

from rarekin.reports import summary_text
from rarekin.reports.page import render
from rarekin.workflow.drift import MIN_PSI, DriftReport

MAX_CHARTS = 23  # Beside the risk's.
MIN_CHARTS = 5


def drift_page(report: DriftReport) -> str:
    """It draws the risk, the columns that moved and, where those are few, the ones that matter most."""
    moved_first = sorted(report.columns, key=lambda column: not column.moved)
    drawn = moved_first[: min(max(len(report.moved), MIN_CHARTS), MAX_CHARTS)]
    return render(
        "drift",
        report=report,
        table_name=report.source,
        drawn=sorted([report.risk, *drawn], key=lambda column: not column.moved),
        verdict=summary_text.drift_verdict(report),
        advice=summary_text.drift_advice(report),
        notes=report.notes,
        min_psi=MIN_PSI,
    )
