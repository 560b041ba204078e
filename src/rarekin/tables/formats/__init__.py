"""Tells a file's format from its content, and hands it to that format's reader."""

import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.forks import require_polars_threads
from rarekin.core.notes import note, option
from rarekin.tables import names
from rarekin.tables.formats import arff, columnar, delimited, workbook
from rarekin.tables.formats.opening import Location, Source, opened
from rarekin.tables.options import Hints, ReadOptions
from rarekin.tables.parsing.raw import RawTable

Sniffer = Callable[[Source], object]
Reader = Callable[[Source], Iterator[RawTable]]


def _bytes(pattern: bytes) -> Sniffer:
    return lambda source: re.match(pattern, source.head(512), re.DOTALL)


def _text(pattern: str) -> Sniffer:
    return lambda source: re.match(pattern, source.start)


def _unless_separated(sniff: Sniffer) -> Sniffer:
    return lambda source: source.options.separator is None and sniff(source)


def _refusal(what: str, advice: str = "Export the table as CSV or Parquet.") -> Reader:
    def refuse(source: Source) -> Iterator[RawTable]:
        raise RarekinError(f"{source.name} is {what}. {advice.format(separator=option('separator'))}")

    return refuse


_UNPACK = "Unpack it first."
_LIBSVM_LINE = r"[-+\d.,eE]*(?: +qid:\d+)?(?:[ \t]+\d+:[-+\d.eE]+)+[ \t]*(?:#.*)?(?:\r?\n|$)"

# The first whose sniffer agrees reads the file. Those that look at bytes come before those that decode it.
_FORMATS: list[tuple[Sniffer, Reader]] = [
    (_bytes(rb"PK\x03\x04|\xd0\xcf\x11\xe0"), workbook.read_workbook),
    (_bytes(columnar.PARQUET + b"|ARROW1\0\0"), columnar.read_file),
    (_bytes(rb"\xff\xff\xff\xff"), columnar.read_arrow_stream),
    (
        _bytes(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0"),
        _refusal("a Stata file", "Export it as CSV, with Stata's `export delimited`."),
    ),
    (
        _bytes(rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB|\*\*COMPRESSED\*\*"),
        _refusal("a SAS file", "Export it as CSV, with PROC EXPORT."),
    ),
    (
        _bytes(rb"\$FL[23]|.{40}.{0,160}SPSS PORT FILE"),
        _refusal("an SPSS file", "Export it as CSV, with File > Export."),
    ),
    (
        _bytes(rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]"),
        _refusal("an R data file", "Export the table as CSV, with write.csv."),
    ),
    (_bytes(rb"SQLite format 3\0|.{8}DUCK[^ -~]|\0\x01\0\0Standard "), _refusal("a database")),
    (_bytes(rb"\x89HDF|MATLAB \d\.\d MAT|\x93NUMPY"), _refusal("an HDF5, MATLAB or NumPy file")),
    (_bytes(rb"\x80[\x02-\x05]"), _refusal("a Python pickle, which rarekin never opens")),
    (
        _bytes(rb"Obj\x01|ORC.{0,16}[\0-\x08]|FEA1\0|PARE\x15"),
        _refusal(
            "an Avro, ORC, Feather 1 or encrypted Parquet file", "Export the table as CSV or plain Parquet."
        ),
    ),
    (
        _bytes(rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18"),
        _refusal("compressed with zstd, 7-Zip, RAR or LZ4", _UNPACK),
    ),
    (_bytes(rb".{257}ustar[\0 ][0 ]"), _refusal("a tar archive", _UNPACK)),
    (
        lambda source: source.name.lower().endswith((".parquet", ".xlsx")),
        _refusal("not what its name says", "It is damaged, or needs another extension."),
    ),
    (_text(r'\s*\{\s*"[^\r\n]*\}[ \t]*(?:[\r\n]|$)'), delimited.read_json_lines),
    (_text(r'\s*\[?\s*\{\s*"'), _refusal("JSON", delimited.AS_JSON_LINES)),
    # Some programs export these under the name .xls or .csv.
    (
        _text(r"(?i)\s*(<!doctype|<html|<table|<\?xml|%pdf-)"),
        _refusal("HTML, XML or PDF", "Save the table as CSV or .xlsx."),
    ),
    # Not the bell, backspace or escape, which text copied from a terminal can hold.
    (
        _unless_separated(_text("(?s).{0,99}[\x01-\x06\x0e-\x19]")),
        _refusal(
            "not text, a workbook or Parquet",
            "If it is packed, unpack it. If it is text after all, give its {separator}.",
        ),
    ),
    (_text(r"(?i)(?:\s*+[%#][^\r\n]*+)*+\s*+@(?:relation|attribute)\s"), arff.read_arff),
    (
        _unless_separated(_text(rf"(?:#.*\n)*(?:(?:[-+\d.]+ *\r?\n)*+{_LIBSVM_LINE}){{2}}")),
        _refusal(
            "in the LIBSVM (svmlight) format", "Export it as CSV or Parquet, with a column for each feature."
        ),
    ),
    (lambda source: True, delimited.read_delimited),
]


def read_raw(location: Location, options: ReadOptions, hints: Hints) -> Generator[RawTable]:
    """The file's rows in batches, of which none is empty."""
    require_polars_threads()
    name, share, is_first = "", 0.0, True
    for raw in _batches(location, options, hints):
        name, share = raw.origin.name, share + raw.share
        if len(raw.frame):
            for old, new in names.replacements(raw.frame.columns).items() if is_first else ():
                note(f"Column {old!r} of {name} is called {new!r} here, since polars can't use that name.")
            yield checked(replace(raw, share=share))
            share, is_first = 0.0, False
    if is_first:
        raise RarekinError(f"{name} has no rows below its header.")


def estimated_shape(path: Path, options: ReadOptions, hints: Hints) -> tuple[int, int]:
    """The numbers of rows and columns, going by the first batch. Zeros for a format that is read whole."""
    if path.is_file():
        with opened(path, options, hints, delimited.BLOCK_CHARACTERS) as source:
            if _reader_of(source) in (workbook.read_workbook, arff.read_arff, columnar.read_arrow_stream):
                return 0, 0
    with closing(read_raw(path, options, hints)) as batches:
        raw = next(batches)
    return round(len(raw.frame) / (raw.share or 1)), raw.frame.width


def checked(raw: RawTable) -> RawTable:
    """With names that polars can use, and refused if a cell is too long."""
    raw = raw.renamed(names.replacements(raw.frame.columns))
    refuse_long_cells(raw)
    return raw


def refuse_long_cells(raw: RawTable) -> None:
    for longest in raw.text_bytes().max():
        if (longest[0] or 0) > limits.CELL_CHARACTERS:
            raw.refuse(
                longest.name,
                raw.frame[longest.name].cast(pl.String).str.len_chars() > limits.CELL_CHARACTERS,
                f"which is longer than rarekin's limit of {limits.CELL_CHARACTERS:,} characters.",
            )


def _batches(location: Location, options: ReadOptions, hints: Hints) -> Iterator[RawTable]:
    if os.fspath(location) != "-" and os.path.isdir(location):  # noqa: PTH112  Path.is_dir() can raise.
        yield from map(columnar.Slice.read, columnar.slices_of(columnar.parts_in(Path(location))))
        return
    with opened(location, options, hints, delimited.BLOCK_CHARACTERS) as source:
        yield from _reader_of(source)(source)


def _reader_of(source: Source) -> Reader:
    return next(read for sniff, read in _FORMATS if sniff(source))
