"""Looks through a workbook's zip before its reader does, which can't be stopped and says nothing."""

import copy
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import pairwise

from rarekin import limits
from rarekin.errors import RarekinError
from rarekin.notes import note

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
