"""Where a command's files go: checked before the work, and put in place together after it."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from rarekin.cli import terminal
from rarekin.core import progress
from rarekin.core.errors import RarekinError
from rarekin.core.files import PUBLIC, Access, check_writable, replacing

STANDARD_STREAM = Path("-")


def check_outputs(
    inputs: Sequence[Any], results: Path | None = None, others: Sequence[Path | None] = ()
) -> None:
    """Refuse a file that can't be written, or would overwrite an input, a part of one, or another output.

    `inputs` are paths or sources.
    """
    from rarekin.tables.write import check_output

    given = [each for each in inputs if each is not None]
    earlier = [path for each in given if (path := each if isinstance(each, Path) else each.path) is not None]
    reads_standard_input = any(getattr(each, "is_standard_input", each == STANDARD_STREAM) for each in given)
    for path in (results, *others):
        if path is not None and path != STANDARD_STREAM:
            check_writable(path)
            if any(_is_part_of(path, other) for other in earlier) or (
                reads_standard_input and _is_standard_input(path)
            ):
                raise RarekinError(f"This command already uses {path}. Give the output another name.")
            earlier.append(path)
    check_output(results)


def publish(result: Any, path: Path | None, keep_formulas: bool, report: Path | None = None) -> None:
    """Write a `Result`, and then its page."""
    from rarekin.tables.write import has_sheets

    write_tables(
        result._sheets(has_sheets(path)), path, keep_formulas, report, lambda: page_of(result), result.access
    )


def write_tables(
    sheets: Iterable[tuple[Any, Any]],
    path: Path | None,
    keep_formulas: bool,
    report: Path | None,
    make_page: Callable[[], str],
    access: Access = PUBLIC,
) -> None:
    """Write frames to their sheets, then the page. No old file is replaced unless both are complete."""
    from rarekin.tables.write import table_writer

    with page_writer(report, access) as write_page, table_writer(path, keep_formulas, access) as write:
        with without_bars(path):
            for frame, sheet in sheets:
                try:
                    write(_printable(frame) if _is_screen(path) else frame, sheet)
                    sys.stdout.flush()
                except BrokenPipeError:
                    if report is None or path not in (None, STANDARD_STREAM):
                        raise
                    terminal.discard(sys.stdout)  # The reader has had enough, but the page is still wanted.
        write_page(make_page)


def without_bars(path: Path | None) -> AbstractContextManager[None]:
    """For work whose rows go to a terminal as they are made, since no bar may stand between them."""
    return progress.watched_by(None) if _is_screen(path) else nullcontext()


def page_of(result: object) -> str:
    from rarekin.reports import writing

    return writing.page_of(result)


@contextmanager
def page_writer(path: Path | None, access: Access) -> Iterator[Callable[[Callable[[], str]], object]]:
    """Takes what makes the page, if one was asked for. It replaces the old one only if the block succeeds."""
    if path is None:
        yield lambda make_page: None
        return
    with replacing(path, access, job="page") as file:

        def write(make_page: Callable[[], str]) -> None:
            file.write(make_page().encode(errors="replace"))
            file.flush()

        yield write


def point_to(report: Path | None, purpose: str = "for the report") -> None:
    if report is not None:
        terminal.say(f"Open {report} in a browser {purpose}.")


def _is_screen(path: Path | None) -> bool:
    return path in (None, STANDARD_STREAM) and sys.stdout.isatty()


def _printable(frame: Any) -> Any:
    """A terminal gets no control characters."""
    import polars as pl

    def shown(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        return pl.Series([text and terminal.printable(text) for text in column], dtype=pl.String)

    return pl.DataFrame([shown(column).alias(terminal.printable(column.name)) for column in frame])


def _is_part_of(path: Path, other: Path) -> bool:
    if other.is_dir():  # Any Parquet file in a table's folder is, or would become, a part of it.
        return path.resolve().is_relative_to(other.resolve()) and (
            path.suffix.lower() == ".parquet" or (path.is_file() and not path.suffix)
        )
    if path.exists() and other.exists():
        return path.is_file() and path.samefile(other)
    return path.resolve() == other.resolve()


def _is_standard_input(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(0))
    return False
