"""Tells a file's format from its content, and hands it to that format's reader."""

import io
import os
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from rarekin import limits
from rarekin.errors import RarekinError
from rarekin.notes import note
from rarekin.tables import names
from rarekin.tables.formats import delimited
from rarekin.tables.formats.arff import is_arff, read_arff
from rarekin.tables.formats.columnar import parts_of, read_parquet
from rarekin.tables.formats.sources import Location, Text, opened
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.raw import RawTable

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Not the bell, backspace or escape, which text copied from a terminal can hold.
_CONTROL_CODE = re.compile("[\x01-\x06\x0e-\x19]")
# Some programs export these under the name .xls or .csv.
_OTHER_TEXT = re.compile(r'(?i)\s*(<!doctype|<html|<table|<\?xml|%pdf-|\[?\s*\{\s*")')


def read_raw(location: Location, options: ReadOptions, expected: Sequence[str]) -> Generator[RawTable]:
    """The file's rows in runs, of which none is empty. `expected` names help to find the sheet and header."""
    name, share = "", 0.0
    new_names: dict[str, str] | None = None
    for cells in _runs(location, options, expected):
        name, share = cells.origin.name, share + cells.share
        if not len(cells.frame):
            continue
        if new_names is None:
            new_names = names.replacements(cells.frame.columns)
            for old, new in new_names.items():
                note(f"Column {old!r} of {name} is called {new!r} here, since polars can't use that name.")
        cells = replace(cells.renamed(new_names), share=share)
        refuse_long_cells(cells)
        yield cells
        share = 0.0
    if new_names is None:
        raise RarekinError(f"{name} has no rows below its header.")


def _runs(location: Location, options: ReadOptions, expected: Sequence[str]) -> Iterator[RawTable]:
    path = Path(location)
    if os.fspath(location) != "-" and os.path.isdir(path):  # noqa: PTH112  Path.is_dir() can raise.
        yield from read_parquet(parts_of(path), path.name)
        return
    with opened(location) as source:
        head = source.head(16)
        if head.startswith(_WORKBOOKS):
            from rarekin.tables.formats.workbook import read_workbook

            yield read_workbook(source, options, expected)
        elif head.startswith(b"PAR1\x15") or (head.startswith(b"PAR1") and path.suffix == ".parquet"):
            is_plain = source.content is source.stored
            yield from read_parquet(source.stored if is_plain else io.BytesIO(source.head()), source.name)
        elif path.suffix.lower() in (".parquet", ".xlsx"):
            raise RarekinError(
                f"{source.name} isn't what its name says: it is damaged, or needs another extension."
            )
        else:
            text = Text(source, options.encoding)
            start = text.block(delimited.BLOCK_CHARACTERS)
            if _OTHER_TEXT.match(start):
                raise RarekinError(
                    f"{source.name} is JSON, HTML, XML or PDF. Save the table as CSV or .xlsx."
                )
            if options.separator is None and _CONTROL_CODE.search(start, 0, 100):
                raise RarekinError(
                    f"{source.name} isn't text, a workbook or Parquet. If it is packed, unpack it. "
                    "If it is text after all, give its --separator."
                )
            if is_arff(start):
                yield read_arff(text, start)
            else:
                yield from delimited.read_delimited(text, start, options, expected)


def refuse_long_cells(cells: RawTable) -> None:
    for longest in cells.text_bytes().max():
        if (longest[0] or 0) > limits.CELL_CHARACTERS:
            cells.refuse(
                longest.name,
                cells.frame[longest.name].cast(pl.String).str.len_chars() > limits.CELL_CHARACTERS,
                f"which is longer than rarekin's limit of {limits.CELL_CHARACTERS:,} characters.",
            )
