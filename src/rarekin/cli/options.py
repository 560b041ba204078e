"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from rarekin.cli.outputs import STANDARD_STREAM

GOALS = "f1, accuracy, balanced, recall=0.9, precision=0.8, or cost=10 (a miss costs ten false alarms)"

_TABLE_EXTENSIONS = {".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".arff"}


def a_model(path: Path | None) -> Path | None:
    """Under a table's name a model would be mistaken for one, and might replace one."""
    if path == STANDARD_STREAM:
        raise BadParameter("a model can't go to standard output. Give the name of a file.")
    if path is not None and path.suffix.lower() in _TABLE_EXTENSIONS:
        raise BadParameter(f"a model is no table, so its name shouldn't end in {path.suffix}.")
    return path


def _a_page(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise BadParameter("the report is a web page, so give it a name that ends in .html.")
    return path


ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file that `rarekin fit` wrote.")]
TableFile = Annotated[
    Path,
    Argument(metavar="TABLE", help="A CSV, TSV, Excel, Parquet, ARFF or KEEL file; - for standard input."),
]
NewGoal = Annotated[
    str | None, Option("--goal", metavar="GOAL", help=f"Decide by another goal than the model's: {GOALS}.")
]
Threshold = Annotated[
    float | None,
    Option("--threshold", metavar="P", help="Flag the rows whose probability is above this, from 0 to 1."),
]
Top = Annotated[
    int | None, Option("--top", metavar="N", min=1, help="Only the N riskiest rows, riskiest first.")
]
Positive = Annotated[
    str | None,
    Option("--positive", metavar="LABEL", help="The class to find, against all others. Default: the rarest."),
]
Id = Annotated[
    str | None, Option("--id", metavar="COL", help="The column that names each row. It is not learned from.")
]
Drop = Annotated[
    list[str] | None, Option("--drop", metavar="COL", help="A column to leave out. May be repeated.")
]
Group = Annotated[
    str | None,
    Option(
        "--group",
        metavar="COL",
        help="Rows that share this column's value, such as one customer's, are held out together.",
    ),
]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write the results to a .csv, .tsv, .parquet or .xlsx file. Default: CSV on standard output.",
    ),
]
Report = Annotated[
    Path | None,
    Option("--report", metavar="PAGE.html", callback=_a_page, help="Also write a page to open in a browser."),
]
KeepFormulas = Annotated[
    bool,
    Option("--keep-formulas", help="In CSV output, leave text that a spreadsheet would run as a formula."),
]
