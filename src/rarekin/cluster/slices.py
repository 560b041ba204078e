"""A Parquet table as slices that a worker can read by itself, and read as one process would."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from rarekin.engine.threads import gen_batches
from rarekin.errors import RarekinError
from rarekin.tables import names
from rarekin.tables.cells import Cells, Origin
from rarekin.tables.columns import Column, kind_of
from rarekin.tables.formats import refuse_long_cells
from rarekin.tables.options import ReadOptions
from rarekin.tables.parquet import BATCH_CELLS, parts_of, refusing_damage
from rarekin.tables.reading import Batch
from rarekin.tables.record import Reading, Rereader

_FOOTER_BYTES = 1 << 16


@dataclass(frozen=True)
class File:
    """Another machine may have no file at this path, or a different one."""

    path: Path
    stamp: tuple[int, int] | None

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(path, _stamp(path))

    def is_here(self) -> bool:
        return _stamp(self.path) == self.stamp


@dataclass(frozen=True)
class Layout:
    """What all the files of one table share."""

    name: str
    schema: pl.Schema
    has_columns_in_paths: bool
    reading: Reading
    options: ReadOptions

    def scan(self, file: File) -> pl.LazyFrame:
        return pl.scan_parquet(
            file.path, glob=False, schema=self.schema, hive_partitioning=self.has_columns_in_paths
        )

    def cells(self, frame: pl.DataFrame, start: int) -> Cells:
        rows = pl.int_range(start + 1, start + len(frame) + 1, eager=True)
        cells = Cells(frame, rows, Origin(self.name, unit="row", typed=True))
        return cells.renamed(names.replacements(frame.columns))


@dataclass(frozen=True)
class Slice:
    layout: Layout
    file: File
    span: slice
    start: int  # The table's rows before this slice.
    share: float

    def read(self) -> Batch:
        layout = self.layout
        if not self.file.is_here():
            raise RarekinError(
                f"A worker can't read {self.file.path}, or finds another file there. Give every worker the "
                "same files, and leave them unchanged while they are being read."
            )
        with refusing_damage(layout.name):
            cells = layout.cells(layout.scan(self.file)[self.span].collect(), self.start)
        refuse_long_cells(cells)
        return Batch(
            Rereader(layout.reading, cells, layout.options, ()).convert(cells), self.start, self.share
        )


class ParquetTable:
    def __init__(self, source: Path, reading: Reading, options: ReadOptions) -> None:
        paths = [path.absolute() for path in (parts_of(source) if source.is_dir() else [source])]
        in_paths = paths[0].parent != paths[-1].parent
        self.files = [File.at(path) for path in paths]
        with refusing_damage(source.name):
            schema = pl.scan_parquet(paths, glob=False, hive_partitioning=in_paths).collect_schema()
            self._layout = Layout(source.name, schema, in_paths, reading, options)
            counts = pl.collect_all(self._layout.scan(file).select(pl.len()) for file in self.files)
        self._lengths: list[int] = [count.item() for count in counts]
        self.n_rows = sum(self._lengths)

    def can_be_read_out_of_order(self) -> bool:
        layout = self._layout
        types = layout.cells(layout.schema.to_frame(), 0).frame.schema
        spellings = names.match(layout.reading.names, types.names(), layout.name)
        return all(_is_settled(layout.reading.columns[name], types[spellings[name]]) for name in spellings)

    def slices(self, most_rows: int) -> Iterator[Slice]:
        size, before = min(most_rows, max(1, BATCH_CELLS // len(self._layout.schema))), 0
        for file, length in zip(self.files, self._lengths, strict=True):
            for span in gen_batches(length, size):
                yield Slice(
                    self._layout, file, span, before + span.start, (span.stop - span.start) / self.n_rows
                )
            before += length


def is_parquet(source: Path) -> bool:
    """Whether a table that has been read without error is a folder of Parquet files, or one not gzipped."""
    if os.fspath(source) == "-":
        return False
    if not source.is_file():
        return source.is_dir()
    with source.open("rb") as file:
        return file.read(5) == b"PAR1\x15"


def _is_settled(column: Column, stored: pl.DataType) -> bool:
    """Earlier rows decide what the text 1,234 or 01/02/03 is, and whether 5 among per cents is 0.05."""
    return column.kind not in ("number", "date") or (kind_of(stored) == column.kind and column.unit != "%")


def _stamp(path: Path) -> tuple[int, int] | None:
    """The size, and a checksum of the end, where Parquet keeps its counts and ranges."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _FOOTER_BYTES))
            return size, zlib.crc32(file.read())
    except OSError:
        return None
