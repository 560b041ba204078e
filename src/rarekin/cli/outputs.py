"""Where a command's files go: checked before the work, and put in place together after it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rarekin import progress
from rarekin.cli import terminal
from rarekin.errors import RarekinError
from rarekin.files import check_writable, replacing

if TYPE_CHECKING:
    import polars as pl

STANDARD_STREAM = Path("-")


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse a place that can't be written, or that would overwrite an input or another output."""
    earlier = [path for path in inputs if path != STANDARD_STREAM]
    for path in outputs:
        if path is not None and path != STANDARD_STREAM:
            check_writable(path)
            if any(_same_file(path, other) for other in earlier):
                raise RarekinError(f"This command already uses {path}. Give the output another name.")
            earlier.append(path)


@contextmanager
def results_writer(path: Path | None, keep_formulas: bool) -> Iterator[Callable[["pl.DataFrame"], None]]:
    """`table_writer`, except that a terminal gets no control characters, and no bars between the rows."""
    from rarekin.tables.writing import table_writer

    with table_writer(path, keep_formulas) as write:
        if path in (None, STANDARD_STREAM) and sys.stdout.isatty():
            with progress.watched_by(None):
                yield lambda frame: write(_printable(frame))
        else:
            yield write


def write_results(frame: "pl.DataFrame", path: Path | None, keep_formulas: bool) -> None:
    with results_writer(path, keep_formulas) as write:
        write(frame)


@contextmanager
def with_page(path: Path | None, make_page: Callable[[], str]) -> Iterator[None]:
    """Write a page, if one was asked for. It replaces the old one only if the block succeeds too."""
    if path is None:
        yield
        return
    html = make_page()
    with replacing(path) as file:
        file.write(html.encode(errors="replace"))
        file.flush()
        yield


def _printable(frame: "pl.DataFrame") -> "pl.DataFrame":
    import polars as pl

    def shown(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        return pl.Series([text and terminal.printable(text) for text in column], dtype=pl.String)

    return pl.DataFrame([shown(column).alias(terminal.printable(column.name)) for column in frame])


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)
    return one.resolve() == other.resolve()
