"""Where a command's files go: checked before the work, and put in place together after it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rarekin.cli import terminal
from rarekin.core import progress
from rarekin.core.errors import RarekinError
from rarekin.core.files import check_writable, replacing

if TYPE_CHECKING:
    import polars as pl

    from rarekin.tables.write import Sheet

STANDARD_STREAM = Path("-")


def check_outputs(
    inputs: Sequence[Path | None], results: Path | None = None, others: Sequence[Path | None] = ()
) -> None:
    """Refuse a file that can't be written, or that would overwrite an input or another output."""
    from rarekin.tables.write import check_output

    if list(inputs).count(STANDARD_STREAM) > 1:
        raise RarekinError("Only one table can come from standard input. Give the others as files.")
    earlier = [path for path in inputs if path is not None and path != STANDARD_STREAM]
    for path in (results, *others):
        if path is not None and path != STANDARD_STREAM:
            check_writable(path)
            if any(_same_file(path, other) for other in earlier):
                raise RarekinError(f"This command already uses {path}. Give the output another name.")
            earlier.append(path)
    check_output(results)


def publish(
    batches: Iterable["pl.DataFrame | tuple[pl.DataFrame, Sheet]"],
    path: Path | None,
    keep_formulas: bool,
    report: Path | None = None,
    make_page: Callable[[], str] = str,
) -> None:
    """Write the results, and then the page. Neither replaces an old file unless both are complete."""
    from rarekin.tables.write import RESULTS, table_writer

    to_stdout = path in (None, STANDARD_STREAM)
    # A terminal gets no control characters, and no bars between the rows.
    on_screen = to_stdout and sys.stdout.isatty()
    with page_writer(report) as write_page, table_writer(path, keep_formulas) as write:
        with progress.watched_by(None) if on_screen else nullcontext():
            for batch in batches:
                frame, sheet = batch if isinstance(batch, tuple) else (batch, RESULTS)
                try:
                    write(_printable(frame) if on_screen else frame, sheet)
                    sys.stdout.flush()
                except BrokenPipeError:
                    if report is None or not to_stdout:
                        raise
                    terminal.discard(sys.stdout)  # The reader has had enough, but the page is still wanted.
        write_page(make_page)


@contextmanager
def page_writer(path: Path | None) -> Iterator[Callable[[Callable[[], str]], object]]:
    """Takes what makes the page, if one was asked for. It replaces the old one only if the block succeeds."""
    if path is None:
        yield lambda make_page: None
        return
    with replacing(path) as file:

        def write(make_page: Callable[[], str]) -> None:
            file.write(make_page().encode(errors="replace"))
            file.flush()

        yield write


def point_to(report: Path | None) -> None:
    if report is not None:
        terminal.say(f"Open {report} in a browser for the report.")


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
