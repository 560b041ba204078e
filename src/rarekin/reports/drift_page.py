"""The page of `drift`, and the sentences that it shares with the terminal."""

from rarekin.reports.page import render
from rarekin.workflow.drift import MIN_PSI, DriftReport

MAX_CHARTS = 23  # Beside the risk's.
MIN_CHARTS = 5
FEW_ROWS = 50


def drift_page(report: DriftReport, table_name: str, notes: list[str]) -> str:
    """It draws the risk, the columns that moved and, where those are few, the ones that matter most."""
    moved_first = sorted(report.columns, key=lambda column: not column.moved)
    drawn = moved_first[: min(max(len(report.moved), MIN_CHARTS), MAX_CHARTS)]
    return render(
        "drift",
        report=report,
        table_name=table_name,
        drawn=sorted([report.risk, *drawn], key=lambda column: not column.moved),
        verdict=verdict(report),
        advice=advice(report),
        notes=notes,
        min_psi=MIN_PSI,
    )


def verdict(report: DriftReport) -> str:
    n_moved, n_columns = len(report.moved), len(report.columns)
    if not n_moved:
        return f"No column has moved, {'but the risk has' if report.risk.moved else 'nor has the risk'}."
    columns = f"{n_moved:,} of {n_columns:,} columns" if n_columns > 1 else "The only column"
    risk = "and so has the risk" if report.risk.moved else "but the risk has not"
    return f"{columns} {'have' if n_moved > 1 else 'has'} moved, {risk}."


def advice(report: DriftReport) -> str:
    if report.moved or report.risk.moved:
        return (
            "First check the export: a changed unit or code, or a filter. If the change is real, run "
            "`rarekin evaluate` once outcomes are known, and `rarekin update` to learn from them."
        )
    return "So few rows can show only a large change." if report.n_rows < FEW_ROWS else ""
