"""Reads one sheet of an Excel workbook."""

import copy
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Literal, NamedTuple
from xml.etree.ElementTree import ParseError

import fastexcel
import polars as pl

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.core.notes import note, option
from rarekin.tables import names
from rarekin.tables.formats import layout, markup
from rarekin.tables.formats.layout import LINE, WIDTH, CellGrid
from rarekin.tables.formats.markup import Area
from rarekin.tables.formats.opening import Source
from rarekin.tables.parsing.dates import format_durations
from rarekin.tables.parsing.numbers import GROUP_OR_FRACTION, parse_numbers
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.parsing.strings import trimmed

_ADVICE = "Save the table as CSV or Parquet instead."
_DAMAGE = (
    fastexcel.FastExcelError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    ParseError,
)


def read_workbook(source: Source) -> Iterator[RawTable]:
    content = source.head(limits.WORKBOOK_BYTES + 1)
    limits.require(len(content), limits.WORKBOOK_BYTES, f"The size of {source.name} in bytes", _ADVICE)
    with _refusing_damage(source.name):
        is_zip = content[:2] == b"PK"
        book = fastexcel.read_excel(_checked_archive(content, source.name) if is_zip else content)
        sheet, text = _choose_sheet(book, source)
        name = source.name if len(book.sheet_names) == 1 else f"{source.name}, sheet {sheet!r}"
        if text.is_empty():
            raise RarekinError(f"{name} is empty.")
        merged, uncalculated = _marked_cells(content, book, sheet) if is_zip else ([], [])
        numbers = _number_cells(book, sheet, text)
        text = _restored(_with_durations(book, sheet, text), numbers)
    if uncalculated:
        note(
            f"{name} has gaps in place of formulas that were never calculated. Open it in a spreadsheet, "
            "recalculate it and save it again."
        )
        text, numbers = (markup.cleared(cells, uncalculated) for cells in (text, numbers))

    origin, grid = Origin(name, unit="row"), CellGrid(_unmerged_grid(text, merged), 1.0)
    (raw,) = layout.rows_under_header(iter([grid]), origin, source.options.header, source.hints)
    # Only now are cells spread sideways, since a title or a heading that is merged is one cell.
    kept = [index for index, column in enumerate(raw.frame.columns) if column not in raw.origin.unnamed]
    text, numbers = (markup.spread(cells, merged, kept)[raw.lines - 1] for cells in (text, numbers))
    columns = zip(raw.frame.columns, text, numbers, strict=True)
    yield replace(
        raw,
        frame=pl.DataFrame({column: _typed(cells.alias(""), values) for column, cells, values in columns}),
    )


def _marked_cells(content: bytes, book: fastexcel.ExcelReader, sheet: str) -> tuple[list[Area], list[Area]]:
    """The sheet's merged cells and uncalculated formulas, counted from its first column that is loaded."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        part, is_stale = markup.sheet_part(archive, sheet)
        marked = markup.marked_areas(_chunks(archive, part), is_stale) if part else ([], [])
    if not any(marked):
        return marked
    first = book.load_sheet(sheet, header_row=None, n_rows=1).available_columns()[0].absolute_index
    merged, uncalculated = (
        [area.moved_left(first) for area in areas if area.left >= first] for areas in marked
    )
    return merged, uncalculated


def _unmerged_grid(text: pl.DataFrame, merged: list[Area]) -> pl.DataFrame:
    """With merged cells repeated downwards, and without the rows that hold nothing else or end the sheet."""
    own = layout.without_empty_rows(_as_grid(text))[LINE]
    grid = _as_grid(markup.spread(text, merged, ()))
    repeating = layout.without_empty_rows(grid)[LINE]
    is_row = pl.col(LINE).is_in(own.implode()) | ~pl.col(LINE).is_in(repeating.implode())
    return grid.head(own[-1] if len(own) else 0).filter(is_row)


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except RarekinError:
        raise
    except BaseException as error:
        # The reader's panics have a class that can't be imported.
        if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
            raise
        raise RarekinError(
            f"{name} is damaged, locked with a password, or no workbook. Open it in a spreadsheet "
            "and save it again as .xlsx; if it is a zip, get a new copy."
        ) from error


def _load(
    book: fastexcel.ExcelReader, sheet: str, kind: Literal["string", "float", "boolean", "duration"]
) -> pl.DataFrame:
    """Every cell from row 1 down, as that kind or null."""
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()


class _SheetSurvey(NamedTuple):
    """What the choice among sheets goes by."""

    name: str
    is_visible: bool
    shape: tuple[int, int]
    rows: list[layout.Row]  # At its top.
    header: int  # Among `rows`.

    def describes(self, other: "_SheetSurvey") -> bool:
        """Whether this is a data dictionary, with the other sheet's column names down one of its columns."""
        header = {
            names.normalize_name(cell)
            for cell in other.rows[other.header]
            if cell and not layout.FIGURE.fullmatch(cell)
        }
        columns = zip(*self.rows[self.header + 1 :], strict=True)
        listed = (header.intersection(map(names.normalize_name, column)) for column in columns)
        is_short = self.shape[0] <= 10 * len(header) + 20
        return is_short and any(
            2 * len(found) > max(2, min(len(header), layout.TOP_ROWS)) for found in listed
        )


def _choose_sheet(book: fastexcel.ExcelReader, source: Source) -> tuple[str, pl.DataFrame]:
    """The sheet's name, and its cells as text."""
    file, asked = source.name, source.options.sheet
    if asked is not None:
        if (name := _sheet_called(book, asked)) is None:
            raise RarekinError(f"{file} has no sheet {asked!r}." + did_you_mean(str(asked), book.sheet_names))
        return name, _load(book, name, "string")
    sheets, largest = [], ("", pl.DataFrame())
    for name in book.sheet_names:
        loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        text = loaded.to_polars()
        if len(book.sheet_names) == 1:
            return name, text
        if len(text) and len(grid := layout.without_empty_rows(_as_grid(text))):
            rows = layout.top_rows(grid)
            header = layout.likeliest_header(rows, [text.width] * len(rows))
            sheets.append(
                _SheetSurvey(name, loaded.visible == "visible", (len(grid), text.width), rows, header)
            )
            largest = max(largest, (name, text), key=lambda pair: pair[1].estimated_size())
    if not sheets:
        raise RarekinError(f"{file} is empty.")
    learned = _sheet_called(book, source.hints.layout.sheet)
    hits_in = {sheet.name: layout.count_names(sheet.rows, source.hints.names) for sheet in sheets}

    def merit(sheet: _SheetSurvey) -> tuple[int, ...]:
        hits, (height, width) = hits_in[sheet.name], sheet.shape
        others = [other for other in sheets[:20] if other is not sheet and other.is_visible]
        is_dictionary = any(sheet.describes(other) and other.shape[1] > width for other in others)
        is_summary = any(other.shape[0] > 5 * height and other.shape[1] > 1.5 * width for other in others)
        is_learned = sheet.name == learned and any(hits) == (source.hints.layout.header != 0)
        found = (max(hits), is_learned, hits[sheet.header], min(height, width) > 1)
        return (
            sheet.is_visible or is_learned,
            not is_dictionary or is_learned,
            *found,
            not is_summary,
            height > 10 or all(width > other.shape[1] for other in others),
        )

    name = max(sheets, key=merit).name
    others = [
        repr(sheet.name)
        for sheet in sheets
        if sheet.is_visible and min(sheet.shape) > 1 and sheet.name != name
        if max(hits_in[sheet.name]) >= max(hits_in[name])
    ]
    if others:
        advice = f"To read {' or '.join(others[:5])} instead, give {option('sheet')}."
        note(f"Sheet {name!r} of {file} was read. {advice}")
    return largest if largest[0] == name else (name, _load(book, name, "string"))


def _sheet_called(book: fastexcel.ExcelReader, asked: str | int | None) -> str | None:
    numbered = {str(number): sheet for number, sheet in enumerate(book.sheet_names, 1)}
    by_name = {names.folded(sheet): sheet for sheet in book.sheet_names}
    return (numbered | by_name if isinstance(asked, str) else numbered).get(names.folded(str(asked)))


def _with_durations(book: fastexcel.ExcelReader, sheet: str, text: pl.DataFrame) -> pl.DataFrame:
    """The reader writes times and durations as dates near the workbook's epoch, which is in 1900 or 1904."""
    is_date = text.select(pl.all().str.contains(r"^\d{4}-\d\d-\d\d \d\d:").fill_null(False))
    early = [
        cells.name
        for cells, where in zip(text, is_date, strict=True)
        if where.any() and (cells.filter(where) < "1930").all()
    ]
    durations = _load(book, sheet, "duration") if early else text
    for name in early:
        elapsed = durations[name]
        if elapsed.count() and not (elapsed.dt.total_days() == 0).any():
            # These may be real dates. Only the type that the reader gives to one cell tells.
            row = book.load_sheet(
                sheet, header_row=None, skip_rows=elapsed.is_not_null().arg_true()[0], n_rows=1
            )
            if row.available_columns()[text.get_column_index(name)].dtype != "duration":
                continue
        text = text.with_columns(format_durations(elapsed).fill_null(text[name]))
    return text


def _number_cells(book: fastexcel.ExcelReader, sheet: str, text: pl.DataFrame) -> pl.DataFrame:
    """The cells that are stored as numbers, and null for the rest."""
    # Asked for floats, the reader also parses text. Asked for booleans, it converts only numbers.
    floats, booleans = _load(book, sheet, "float"), _load(book, sheet, "boolean")
    return pl.DataFrame(
        values.set(truths.is_null() | cells.is_in(["true", "false"]), None)
        for cells, values, truths in zip(text, floats, booleans, strict=True)
    )


def _restored(text: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """Undo the reader's text: it rounds to nine decimals, spells out 1e30, and gives a bare time a day."""
    return pl.DataFrame(
        values.cast(pl.String)
        .zip_with(
            ((cells.cast(pl.Float64, strict=False) != values) | (values.abs() >= 1e19)).fill_null(False),
            cells,
        )
        .str.replace(r"^1899-12-31 (\d\d:\d\d:\d\d)", "$1")
        .str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
        for cells, values in zip(text, numbers, strict=True)
    )


def _as_grid(text: pl.DataFrame) -> pl.DataFrame:
    return text.rename({name: str(index) for index, name in enumerate(text.columns)}).with_columns(
        pl.int_range(1, len(text) + 1).alias(LINE), pl.lit(text.width).alias(WIDTH)
    )


def _has_codes(cells: pl.Series) -> bool:
    """Beside V58.61, 250.001 is a code too, and must keep its spelling."""
    with_digits = cells.filter(cells.str.contains(r"\d").fill_null(False))
    return not parse_numbers(trimmed(with_digits)).values.readable.all()


def _typed(cells: pl.Series, values: pl.Series) -> pl.Series:
    if values.null_count() == cells.null_count() < len(cells):
        whole = cells.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == cells.null_count() else values
    # Among text, a stored 1.234 must not pass for a thousand and more. 1.2340 can't.
    is_ambiguous = values.is_not_null() & cells.str.contains(GROUP_OR_FRACTION).fill_null(False)
    if not is_ambiguous.any() or _has_codes(cells):
        return cells
    return (cells + "0").zip_with(is_ambiguous, cells)


# The reader can't be stopped and reports nothing, so the zip's XML is looked through first.
_FILLED_CELL = re.compile(
    rb"""[<:]c\s[^<>]{0,200}?\br=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]{0,200}(?<!/)>"""
)
_TEXT_USED = re.compile(rb"""t=["']s["'][^<>]{0,200}>\s*<[\w:]*v>(\d{1,12})""")
# The reader gives up on a sheet that has one of these, such as #SPILL!. They become #N/A.
_NEW_ERROR = re.compile(rb"v>#(?!DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)(?:[A-Z_]+[!?]|GETTING_DATA)<")
_TEXT_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")


def _checked_archive(content: bytes, name: str) -> bytes:
    """Refuse a workbook that would unpack to too much, and replace the errors that the reader lacks."""
    has_new_errors = False
    what = f"The unpacked size of {name} in bytes"
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = archive.infolist()
        if any(part.filename in ("xl/workbook.bin", "content.xml") for part in parts):
            raise RarekinError(f"{name} is an .xlsb or .ods workbook. Save it as .xlsx or CSV.")
        size = sum(part.file_size for part in parts)
        limits.require(size, limits.WORKBOOK_BYTES, what, _ADVICE)
        shared = [part for part in parts if part.filename.lower().endswith("sharedstrings.xml")]
        ends = [end.start() for part in shared[:1] for end in _TEXT_END.finditer(archive.read(part))]
        lengths = [after - before for before, after in pairwise([0, *ends])]
        for part in parts:
            rows = columns = filled = 0
            for chunk in _chunks(archive, part):
                if found := _FILLED_CELL.findall(chunk):
                    letters, numbers = zip(*found, strict=True)
                    rows = max(rows, *map(int, set(numbers)))
                    columns = max(columns, *map(markup.column_number, set(letters)))
                    filled += len(found)
                has_new_errors = has_new_errors or (b"v>#" in chunk and bool(_NEW_ERROR.search(chunk)))
                # A text is stored once, and unpacked for each cell that shows it.
                size += sum(lengths[n] for n in map(int, _TEXT_USED.findall(chunk)) if n < len(lengths))
                limits.require(size, limits.WORKBOOK_BYTES, what, _ADVICE)
            limits.require(
                rows * columns - filled,
                limits.WORKBOOK_EMPTY_CELLS,
                f"The number of empty cells before the last filled one, in a sheet of {name},",
                "Clear any stray cell far from the table, or save the table as CSV.",
            )
    if not has_new_errors:
        return content
    with (
        zipfile.ZipFile(io.BytesIO(content)) as archive,
        zipfile.ZipFile(patched := io.BytesIO(), "w") as new,
    ):
        for part in parts:
            new.writestr(part.filename, _NEW_ERROR.sub(b"v>#N/A<", archive.read(part)))
    return patched.getvalue()


def _chunks(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Iterator[bytes]:
    """A part's content in pieces, each cut after a cell if it has one."""
    declared, rest = part.file_size, b""
    # zipfile stops at the declared size, and the reader doesn't. One byte more shows up a false one.
    part = copy.copy(part)
    part.file_size += 1
    with archive.open(part) as file:
        while chunk := file.read(1 << 22):
            whole, end, rest = (rest + chunk).rpartition(b"c>")
            yield whole + end if end else rest
            rest = rest if end else b""
        if file.tell() > declared:
            raise zipfile.BadZipFile
    yield rest
