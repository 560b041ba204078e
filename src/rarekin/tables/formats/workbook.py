"""Reads one sheet of an Excel workbook."""

import copy
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import fastexcel
import polars as pl

from rarekin import limits
from rarekin.errors import RarekinError, did_you_mean
from rarekin.notes import note
from rarekin.tables import names
from rarekin.tables.formats.layout import LINE, WIDTH, CellGrid, cells_under_header, names_found
from rarekin.tables.formats.sources import Source
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.numbers import GROUP_OR_FRACTION, parse_numbers
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.parsing.strings import trimmed

_DAMAGE = (
    fastexcel.FastExcelError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


def read_workbook(source: Source, options: ReadOptions, expected: Sequence[str]) -> RawTable:
    content = source.head(limits.WORKBOOK_BYTES + 1)
    limits.require(len(content), limits.WORKBOOK_BYTES, f"The size of {source.name} in bytes", ADVICE)
    with _refusing_damage(source.name):
        if content.startswith(b"PK"):
            check_archive(content, source.name)
        book = fastexcel.read_excel(content)
        sheet, text = _choose_sheet(book, source.name, options.sheet, expected)
        name = source.name if len(book.sheet_names) == 1 else f"{source.name}, sheet {sheet!r}"
        if text.is_empty():
            raise RarekinError(f"{name} is empty.")
        numbers = _number_cells(book, sheet, text)

    grid = CellGrid(_as_grid(_restored(text, numbers)), 1.0)
    (cells,) = cells_under_header(iter([grid]), Origin(name, unit="row"), options.header, expected)
    columns = zip(cells.frame, numbers[cells.lines - 1], strict=True)
    typed = {words.name: _typed(words.alias(""), values) for words, values in columns}
    return replace(cells, frame=pl.DataFrame(typed))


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
            "and save it again as .xlsx; if it is a zip of other files, unpack it."
        ) from error


def _load(
    book: fastexcel.ExcelReader, sheet: str, kind: Literal["string", "float", "boolean"]
) -> pl.DataFrame:
    """Every cell from row 1 down, as that kind or null."""
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()


def _choose_sheet(
    book: fastexcel.ExcelReader, file: str, asked: str | int | None, expected: Sequence[str]
) -> tuple[str, pl.DataFrame]:
    sheets = book.sheet_names
    if asked is not None:
        numbered = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        by_name = {names.folded(sheet): sheet for sheet in sheets}
        sheet = (numbered | by_name if isinstance(asked, str) else numbered).get(names.folded(str(asked)))
        if sheet is None:
            raise RarekinError(f"{file} has no sheet {asked!r}." + did_you_mean(str(asked), sheets))
        return sheet, _load(book, sheet, "string")

    best: tuple[tuple[bool, int, bool, bool], str, pl.DataFrame] | None = None
    tables = []
    for sheet in sheets:
        loaded = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
        text, is_visible = loaded.to_polars(), loaded.visible == "visible"
        is_table = min(text.shape) > 1
        found = names_found(_as_grid(text), expected) if len(text) else 0
        merit = (is_visible and not text.is_empty(), found, is_table, len(text) > 10)
        if best is None or merit > best[0]:
            best = (merit, sheet, text)
        if is_visible and is_table:
            tables.append(sheet)
    if best is None:
        raise RarekinError(f"{file} has no sheets.")
    _, sheet, text = best
    if others := [repr(other) for other in tables if other != sheet]:
        note(f"Sheet {sheet!r} of {file} was read. To read {' or '.join(others[:5])} instead, give --sheet.")
    return sheet, text


def _number_cells(book: fastexcel.ExcelReader, sheet: str, text: pl.DataFrame) -> pl.DataFrame:
    """The cells that are stored as numbers, and null for the rest."""
    # Asked for floats, the reader also parses text. Asked for booleans, it converts only numbers.
    floats, booleans = _load(book, sheet, "float"), _load(book, sheet, "boolean")
    return pl.DataFrame(
        values.set(truths.is_null() | words.is_in(["true", "false"]), None)
        for words, values, truths in zip(text, floats, booleans, strict=True)
    )


def _restored(text: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """Undo the reader's text: it rounds to nine decimals, spells out 1e30, and gives a bare time a day."""
    return pl.DataFrame(
        values.cast(pl.String)
        .zip_with(
            ((words.cast(pl.Float64, strict=False) != values) | (values.abs() >= 1e19)).fill_null(False),
            words,
        )
        .str.replace(r"^1899-12-31 (\d\d:\d\d:\d\d)", "$1")
        .str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
        for words, values in zip(text, numbers, strict=True)
    )


def _as_grid(text: pl.DataFrame) -> pl.DataFrame:
    return text.rename({name: str(place) for place, name in enumerate(text.columns)}).with_columns(
        pl.int_range(1, len(text) + 1).alias(LINE), pl.lit(text.width).alias(WIDTH)
    )


def _has_codes(words: pl.Series) -> bool:
    """Beside V58.61, 250.001 is a code too, and must keep its spelling."""
    with_digits = words.filter(words.str.contains(r"\d").fill_null(False))
    return not parse_numbers(trimmed(with_digits)).values.readable.all()


def _typed(words: pl.Series, values: pl.Series) -> pl.Series:
    if values.null_count() == words.null_count() < len(words):
        whole = words.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == words.null_count() else values
    # Among text, a stored 1.234 must not pass for a thousand and more. 1.2340 can't.
    is_ambiguous = values.is_not_null() & words.str.contains(GROUP_OR_FRACTION).fill_null(False)
    if not is_ambiguous.any() or _has_codes(words):
        return words
    return (words + "0").zip_with(is_ambiguous, words)


ADVICE = "Save the table as CSV or Parquet instead."

_FILLED_CELL = re.compile(
    rb"""[<:]c\s[^<>]{0,200}?\br=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]{0,200}(?<!/)>"""
)
_TEXT_USED = re.compile(rb"""t=["']s["'][^<>]{0,200}>\s*<[\w:]*v>(\d{1,12})""")
_TEXT_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
# What looks filled in a spreadsheet and is read as empty, by a tag that is quick to find and a pattern.
_HIDDEN_GAPS = {
    "formulas that were never calculated. Open it in a spreadsheet and save it again.": (
        b"</f>",
        re.compile(rb'<c (?![^<>]*t="str")[^<>]*><f[^<>]*>[^<>]*</f>(?:<v ?/>|<v></v>)?</c>'),
    ),
    "cells that are merged down a column. If any are in the table, unmerge them and fill each row.": (
        b"<mergeCell ",
        re.compile(rb'<mergeCell ref="([A-Z]+)\d+:\1\d'),
    ),
}


def check_archive(content: bytes, name: str) -> None:
    """Refuse a workbook that would unpack to too much, and tell of cells that only seem filled."""
    faults: set[str] = set()
    what = f"The unpacked size of {name} in bytes"
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = archive.infolist()
        if any(part.filename in ("xl/workbook.bin", "content.xml") for part in parts):
            raise RarekinError(f"{name} is an .xlsb or .ods workbook. Save it as .xlsx or CSV.")
        size = sum(part.file_size for part in parts)
        limits.require(size, limits.WORKBOOK_BYTES, what, ADVICE)
        shared = [part for part in parts if part.filename.lower().endswith("sharedstrings.xml")]
        ends = [end.start() for part in shared[:1] for end in _TEXT_END.finditer(archive.read(part))]
        lengths = [after - before for before, after in pairwise([0, *ends])]
        for part in parts:
            rows = columns = filled = 0
            for chunk in _chunks(archive, part):
                if found := _FILLED_CELL.findall(chunk):
                    letters, numbers = zip(*found, strict=True)
                    rows = max(rows, *map(int, set(numbers)))
                    columns = max(columns, *map(_column_number, set(letters)))
                    filled += len(found)
                faults.update(
                    f for f, (tag, sign) in _HIDDEN_GAPS.items() if tag in chunk and sign.search(chunk)
                )
                # A text is stored once, and unpacked for each cell that shows it.
                size += sum(lengths[n] for n in map(int, _TEXT_USED.findall(chunk)) if n < len(lengths))
                limits.require(size, limits.WORKBOOK_BYTES, what, ADVICE)
            limits.require(
                rows * columns - filled,
                limits.WORKBOOK_EMPTY_CELLS,
                f"The number of empty cells before the last filled one, in a sheet of {name},",
                "Clear any stray cell far from the table, or save the table as CSV.",
            )
    for fault in sorted(faults):
        note(f"{name} has gaps in place of {fault}")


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


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))
