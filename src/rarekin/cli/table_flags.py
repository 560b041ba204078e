"""The flags that say how to read a table. A command takes them all as one parameter, `reading`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from rarekin.tables.options import ReadOptions

Command = Callable[..., None]

_SINGLE = {
    "sheet": (str, "NAME", "The sheet of a workbook, by name or by number from 1."),
    "header": (int, "N", "The line or row that holds the column names; 0 if there is none."),
    "separator": (str, "CHAR", "The character between cells, or 'tab'."),
    "encoding": (str, "NAME", "The encoding of a text file, such as utf-8 or cp1252."),
    "decimal": (str, "point|comma", "The decimal mark, where 1.234 could be read either way."),
    "dates": (str, "dmy|mdy|ymd", "The order of a date's parts, where 01/02/03 could be read several ways."),
}
_MISSING = {"missing": ("WORD", "A word that stands for a missing value. May be repeated.")}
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
        command(**arguments, reading=ReadOptions(**given))

    own = [part for part in inspect.signature(command).parameters.values() if part.name != "reading"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    ]
    # Typer builds the options from the signature and its annotations.
    run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in own + added}
    return run
