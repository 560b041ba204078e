"""The options that several commands share. Those on how to read a table arrive as one, `reading`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import rarekin
from rarekin.cli.outputs import STANDARD_STREAM
from rarekin.core.errors import RarekinError

GOALS = (
    "f1, accuracy, balanced, recall=0.9, precision=0.8, top=2% (flag that share of the rows), or cost=10 "
    "(a miss costs ten false alarms)"
)
TABLE = (
    "A CSV, TSV, Excel, Parquet, Arrow, JSON Lines, ARFF or KEEL file; - for standard input; or a "
    "database's URL, with --query."
)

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
TableFile = Annotated[str, Argument(metavar="TABLE", help=TABLE)]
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
History = Annotated[
    str | None,
    Option(
        "--history",
        metavar="FILE",
        help="For a model of an event log: the rows since it was fitted, with their labels where known.",
    ),
]
Labels = Annotated[
    str | None,
    Option(
        "--labels",
        metavar="FILE",
        help="Take the outcomes from this table, by each row's id. It may be a review list with its "
        "verdicts.",
    ),
]
Scheduler = Annotated[
    str | None,
    Option(
        "--scheduler", metavar="ADDRESS", help="Pass over the rows on this Dask cluster: tcp://HOST:8786."
    ),
]
KeepFormulas = Annotated[
    bool,
    Option("--keep-formulas", help="In CSV output, leave text that a spreadsheet would run as a formula."),
]


Command = Callable[..., None]


@dataclass
class Reading:
    """The flags that say how to read a command's tables, and a query for each URL among them."""

    flags: dict[str, Any]
    queries: list[str]

    def sources(self, *given: str | None) -> list[Any]:
        """For each argument, a source or None."""
        n_urls = sum("://" in each for each in given if each)
        if len(self.queries) not in ({n_urls, 1} if n_urls else {0}):
            raise RarekinError(
                f"Give one --query for each database URL. There are {n_urls} URLs and {len(self.queries)} "
                "queries."
            )
        if list(given).count(str(STANDARD_STREAM)) > 1:
            raise RarekinError("Only one table can come from standard input. Give the others as files.")
        queries = iter(self.queries * n_urls)
        return [
            None
            if each is None
            else rarekin.Sql(next(queries), each)
            if "://" in each
            else rarekin.File(each)
            for each in given
        ]


_SINGLE = {
    "sheet": (str, "NAME", "The sheet of a workbook, by name or by number from 1."),
    "header": (int, "N", "The line or row that holds the column names; 0 if there is none."),
    "separator": (str, "CHAR", "The character between cells, or 'tab'."),
    "encoding": (str, "NAME", "The encoding of a text file, such as utf-8 or cp1252."),
    "decimal": (str, "point|comma", "The decimal mark, where 1.234 could be read either way."),
    "dates": (str, "dmy|mdy|ymd", "The order of a date's parts, where 01/02/03 could be read several ways."),
}
_MISSING = {
    "missing": ("WORD", "A word that stands for a missing value. May be repeated."),
    "query": ("SQL", "The rows to read from a database whose SQLAlchemy URL is given as the table."),
}
_KINDS = {
    "text": ("COL", "A column to read as categories, such as a postcode. May be repeated."),
    "number": ("COL", "A column to read as numbers, though it looks like codes. May be repeated."),
}


def learns_from_tables(command: Command) -> Command:
    """For a command that finds out what each column holds."""
    return _with_flags(command, _MISSING | _KINDS)


def reads_tables(command: Command) -> Command:
    """For a command whose model already knows what each column holds."""
    return _with_flags(command, _MISSING)


def _with_flags(command: Command, repeated: dict[str, tuple[str, str]]) -> Command:
    flags: dict[str, Any] = {
        name: Annotated[kind | None, Option(f"--{name}", metavar=metavar, help=text)]
        for name, (kind, metavar, text) in _SINGLE.items()
    } | {
        name: Annotated[list[str] | None, Option(f"--{name}", metavar=metavar, help=text)]
        for name, (metavar, text) in repeated.items()
    }

    @wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _SINGLE}
        given |= {name: tuple(arguments.pop(name) or ()) for name in repeated}
        queries = list(given.pop("query"))
        command(
            **arguments, reading=Reading({k: v for k, v in given.items() if v not in (None, ())}, queries)
        )

    own = [part for part in inspect.signature(command).parameters.values() if part.name != "reading"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    ]
    # Typer builds the options from the signature and its annotations.
    run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in own + added}
    return run
