"""Writes results as CSV, TSV, Parquet or Excel, a batch at a time, keeping text as text."""

import gzip
import io
import os
import sys
import tempfile
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, cast

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.files import PUBLIC, Access, check_writable, replacing
from rarekin.core.notes import note, option
from rarekin.tables.formats.columnar import batch_rows
from rarekin.tables.parsing import dates, strings
from rarekin.tables.parsing.raw import shown

Destination = str | os.PathLike[str] | None

INPUT = " (input)"

_EXTENSIONS = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
_FORMULA = r"^(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20][\s\S])"
_SIGNED_NUMBER = r"^\s*[+-](?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?\s*$"
_DATETIME = "%Y-%m-%d %H:%M:%S%.f"
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_MAX_WIDTH, _LINE_HEIGHT = 40, 15  # In characters, and in points.
_TIME_FORMATS: dict[object, str] = {
    pl.Date: "yyyy-mm-dd",
    pl.Datetime: "yyyy-mm-dd hh:mm:ss",
    pl.Time: "hh:mm:ss",
    pl.Duration: "[h]:mm:ss",
}


class Sheet(NamedTuple):
    """Where in a workbook rows go, and how they are shown. Other formats ignore it."""

    name: str = "Results"
    number_formats: Mapping[str, str] = {}  # Excel's, by column.
    wrapped: Collection[str] = ()  # The columns whose text may take several lines.
    n_frozen: int = 0  # How many columns stay in view.
    choices: Mapping[str, list[str]] = {}  # For the columns that are filled in from a drop-down.


RESULTS = Sheet()


class Write(Protocol):
    def __call__(self, frame: pl.DataFrame, sheet: Sheet = RESULTS) -> None: ...


class _Format(Protocol):
    def write(self, frame: pl.DataFrame, sheet: Sheet = RESULTS) -> None: ...
    def finish(self) -> None: ...


def unique_name(name: str, taken: Iterable[str]) -> str:
    """A name for one of the user's columns that differs from the names that rarekin writes beside it."""
    folded = {other.casefold() for other in taken}
    while name.casefold() in folded:
        name += INPUT
    return name


def without_apostrophes(text: pl.Series) -> pl.Series:
    """Undoes what a CSV file's writer did to keep text from being taken for a formula."""
    bare = text.str.strip_prefix("'")
    return bare.zip_with(bare.str.contains(_FORMULA).fill_null(False), text)


def check_output(path: Destination) -> None:
    """Refuse an unknown extension or a place that can't be written, before long work is done."""
    if path is not None and os.fspath(path) != "-":
        check_writable(path)
        _extension(Path(path))


def has_sheets(path: Destination) -> bool:
    return path is not None and _extension(Path(path)) == ".xlsx"


@contextmanager
def table_writer(path: Destination, keep_formulas: bool = False, access: Access = PUBLIC) -> Iterator[Write]:
    """A function to call with each batch. A file is replaced only if the block ends without an error."""
    if path is None or os.fspath(path) == "-":
        sys.stdout.flush()
        output: _Format = _Delimited(sys.stdout.buffer, ",", keep_formulas)
        yield output.write
        output.finish()
        return
    check_output(path)
    extension = _extension(Path(path))
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(replacing(path, access, job="results"))
        if extension in (".parquet", ".xlsx"):
            # Beside the result, since the usual place for temporary files may be held in memory.
            beside = Path(os.path.realpath(path)).parent
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(".part", ".rarekin-", beside)))
            if extension == ".parquet":
                output = _Parquet(file, scratch)
            else:
                output = stack.enter_context(closing(_Workbook(file, scratch)))
        else:
            if extension.endswith(".gz"):
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 4, file, mtime=0)))
            output = _Delimited(file, "\t" if extension.startswith(".tsv") else ",", keep_formulas)
        yield output.write
        output.finish()


def _extension(path: Path) -> str:
    found = next((extension for extension in _EXTENSIONS if path.name.lower().endswith(extension)), None)
    if found is None and path.suffix:
        raise RarekinError(
            f"rarekin can't write {path.suffix} files. Use .csv, .tsv, .csv.gz, .parquet or .xlsx."
        )
    return found or ".csv"


def with_plain_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """With only what JSON has, or can write as text: NaN is null, and a duration is as in a CSV file."""
    columns = [dates.format_durations(each) if each.dtype == pl.Duration else _flat(each) for each in frame]
    return pl.DataFrame(dict(zip(frame.columns, columns, strict=True)))


def _flat(column: pl.Series) -> pl.Series:
    """As strings, if a cell can't hold its type: categories, bytes, lists, and times with their zone."""
    if getattr(column.dtype, "time_zone", None):
        return column.dt.to_string(f"{_DATETIME}%:z")
    is_plain = (
        column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype in (pl.Boolean, pl.Null)
    )
    return column if is_plain else strings.as_text(column)


class _Delimited:
    def __init__(self, file: IO[bytes], separator: str, keep_formulas: bool) -> None:
        self._file, self._separator, self._keep_formulas = file, separator, keep_formulas
        self._has_header = False
        self._neutralised, self._example = 0, ""

    def write(self, frame: pl.DataFrame, sheet: Sheet = RESULTS) -> None:
        if not self._has_header:
            self._has_header = True
            self._write_rows(pl.DataFrame([frame.columns], orient="row"))
        self._write_rows(frame)

    def _write_rows(self, frame: pl.DataFrame) -> None:
        columns = (column.alias(str(index)) for index, column in enumerate(frame))
        # Through Python's file, so that a full disk or a closed pipe raises the usual error.
        text = io.BytesIO()
        pl.DataFrame(list(map(self._printable, columns))).write_csv(
            text,
            include_header=False,
            separator=self._separator,
            datetime_format=_DATETIME,
            time_format="%H:%M:%S%.f",
        )
        self._file.write(text.getvalue())

    def _printable(self, column: pl.Series) -> pl.Series:
        if column.dtype == pl.Duration:
            return dates.format_durations(column)
        column = _flat(column)
        if column.dtype != pl.String or self._keep_formulas:
            return column
        is_formula = (column.str.contains(_FORMULA) & ~column.str.contains(_SIGNED_NUMBER)).fill_null(False)
        if not is_formula.any():
            return column
        self._neutralised += int(is_formula.sum())
        self._example = self._example or column.filter(is_formula)[0]
        return ("'" + column).zip_with(is_formula, column).alias(column.name)

    def finish(self) -> None:
        self._file.flush()
        if self._neutralised:
            cells = f"{self._neutralised:,} cells, such as" if self._neutralised > 1 else "one cell,"
            note(
                f"An apostrophe was put before {cells} {shown(self._example)}, which a spreadsheet would run "
                f"as a formula. To leave such text as it is, give {option('keep_formulas', True)}, or write "
                ".xlsx or .parquet."
            )


class _Parquet:
    """polars can't add to a Parquet file, so the batches wait on disk and are then streamed into one."""

    def __init__(self, file: IO[bytes], scratch: Path) -> None:
        self._file, self._scratch = file, scratch
        self._parts: list[Path] = []
        self._no_rows = pl.DataFrame()

    def write(self, frame: pl.DataFrame, sheet: Sheet = RESULTS) -> None:
        # A column may hold integers in one batch and floats in the next. The file's type holds them all.
        if frame.schema != self._no_rows.schema:
            self._no_rows = pl.concat([self._no_rows, frame.clear()], how="diagonal_relaxed")
        self._parts.append(self._scratch / str(len(self._parts)))
        packed = io.BytesIO()
        frame.write_ipc(packed, compression="lz4")
        self._parts[-1].write_bytes(packed.getvalue())

    def finish(self) -> None:
        from polars.io.plugins import register_io_source

        schema = self._no_rows.schema

        def batches(*_: object) -> Iterator[pl.DataFrame]:
            for part in self._parts:
                frame = pl.read_ipc(part.read_bytes())
                yield pl.DataFrame({column.name: column.cast(schema[column.name]) for column in frame})
                part.unlink()

        try:
            rows = min(2 * batch_rows(len(schema)), 1 << 18)
            register_io_source(batches, schema=schema).sink_parquet(self._file, row_group_size=rows)
        except pl.exceptions.ComputeError as error:
            raise OSError(str(error)) from error


def _excel_cells(column: pl.Series) -> list[object]:
    """As text, what Excel would round or can't show: over 15 digits, negative durations, early dates."""
    cells = (column.fill_nan(None) if column.dtype.is_float() else column).to_list()
    if column.dtype.is_integer() or column.dtype == pl.Decimal:
        as_text = column.cast(pl.String).str.contains(r"[1-9](\.?\d){14,}\.?[1-9]|^-?\d{16}")
    elif column.dtype in (pl.Date, pl.Datetime):
        as_text = column.dt.year() <= 1900
    elif column.dtype == pl.Duration:
        as_text = column.to_physical() < 0
        # As days, since xlsxwriter adds the leap day that Excel has in 1900.
        cells = (column.dt.total_microseconds() / 86_400e6).to_list()
        column = dates.format_durations(column)
    else:
        return cells
    for row in as_text.arg_true():
        cells[row] = str(column[row])
    return cells


class _Worksheet:
    def __init__(self, book: Any, layout: Sheet) -> None:
        self._sheet, self._layout = book.add_worksheet(layout.name), layout
        self._rows = 0
        self._format = cache(lambda *properties: book.add_format(dict(properties)))

    def write(self, frame: pl.DataFrame) -> None:
        if max(self._rows, 1) + len(frame) > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
            raise RarekinError(
                f"A sheet holds at most {_SHEET_ROWS - 1:,} rows and {_SHEET_COLUMNS:,} columns, and "
                "the results have more. Write .csv or .parquet instead."
            )
        # Under its own name, polars would take a column called ^a$ for a pattern.
        columns = [_flat(column.alias("")) for column in frame]
        cells = list(map(_excel_cells, columns))
        if not self._rows:
            self._write_header(frame.columns, cells)
        styles = list(map(self._style, frame.columns, columns))
        wrapped = [index for index, name in enumerate(frame.columns) if name in self._layout.wrapped]
        for row in zip(*cells, strict=True):
            if wrapped:  # Not every spreadsheet fits a row to its text.
                n_lines = max(len(textwrap.wrap(str(row[index]), _MAX_WIDTH - 3)) for index in wrapped)
                self._sheet.set_row(self._rows, _LINE_HEIGHT * max(n_lines, 1) + 3)
            for index, cell in enumerate(row):
                if isinstance(cell, str):
                    self._write_text(index, cell, styles[index])
                elif cell is not None:
                    self._sheet.write(self._rows, index, cell, styles[index])
            self._rows += 1
        self._sheet.autofilter(0, 0, self._rows - 1, frame.width - 1)

    def _style(self, name: str, column: pl.Series) -> object:
        layout, style = self._layout, dict[str, object]()
        if pattern := layout.number_formats.get(name) or _TIME_FORMATS.get(column.dtype.base_type()):
            style["num_format"] = pattern
        if layout.wrapped:
            style |= {"valign": "top", "text_wrap": name in layout.wrapped}
            style |= {"align": "left", "indent": 1} if column.dtype == pl.String else {}
        return self._format(*style.items()) if style else None

    def _write_header(self, names: list[str], cells: list[list[object]]) -> None:
        bold = self._format(("bold", True), ("bottom", 1))
        for index, (name, column) in enumerate(zip(names, cells, strict=True)):
            is_rounded = name in self._layout.number_formats
            values = (f"{c:,.2f}" if is_rounded and isinstance(c, float | int) else c for c in column[:100])
            # The header also holds the filter's button.
            widest = max(len(str(cell)) for cell in [f"{name}  ", *values])
            self._sheet.set_column(index, index, min(widest + 3, _MAX_WIDTH))
            self._write_text(index, name, bold)
            if choices := self._layout.choices.get(name):
                allowed = {"validate": "list", "source": choices, "show_error": False}
                self._sheet.data_validation(1, index, _SHEET_ROWS - 1, index, allowed)
        self._sheet.freeze_panes(1, self._layout.n_frozen)
        self._rows = 1

    def _write_text(self, index: int, text: str, style: object) -> None:
        if len(text) > _SHEET_CELL_CHARACTERS:
            raise RarekinError(
                f"An Excel cell holds at most {_SHEET_CELL_CHARACTERS:,} characters, and {shown(text)} has "
                "more. Write .csv or .parquet instead."
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # xlsxwriter would paste this in as the markup of rich text, so make it rich text in earnest.
            self._sheet.write_rich_string(self._rows, index, text[:1], text[1:2], text[2:])
        else:
            self._sheet.write_string(self._rows, index, text, style)


class _Workbook:
    def __init__(self, file: IO[bytes], scratch: Path) -> None:
        import xlsxwriter

        settings = {"constant_memory": True, "tmpdir": scratch, "nan_inf_to_errors": True, "use_zip64": True}
        self._book = xlsxwriter.Workbook(file, settings)
        self._sheets: dict[str, _Worksheet] = {}

    def write(self, frame: pl.DataFrame, sheet: Sheet = RESULTS) -> None:
        if sheet.name not in self._sheets:
            self._sheets[sheet.name] = _Worksheet(self._book, sheet)
        self._sheets[sheet.name].write(frame)

    def finish(self) -> None:
        from xlsxwriter.exceptions import FileCreateError

        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None

    def close(self) -> None:
        """After a failure xlsxwriter leaves its scratch files open, to fail again when they are collected."""
        for sheet in self._book.worksheets():
            for scratch_file in sheet.row_data_fh, sheet.fh:
                with suppress(OSError):
                    scratch_file.close()
