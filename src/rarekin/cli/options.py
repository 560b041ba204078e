"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
    Path | None, Option("--report", metavar="PAGE.html", help="Also write a page to open in a browser.")
]
