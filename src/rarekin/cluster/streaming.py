"""Predicts a table file on a cluster, in input order, with only a few batches in flight at a time."""

import math
import os
import secrets
import shutil
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl
from distributed import Client, futures_of

from rarekin import notes, progress
from rarekin.cluster.client import LazyHandle, broadcast, connected, large_tasks_allowed, result_of
from rarekin.engine.threads import gen_batches
from rarekin.errors import RarekinError
from rarekin.files import replacing
from rarekin.notes import note
from rarekin.tables import names
from rarekin.tables.formats import refuse_long_cells
from rarekin.tables.formats.columnar import BATCH_CELLS, parts_of, refusing_damage
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.convert import SchemaReader
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.read import Batch
from rarekin.tables.schema import ColumnSchema, TableSchema, kind_of
from rarekin.workflow.model import TableModel
from rarekin.workflow.predict import Tally

# For each of the workers' threads. Dask spreads tasks that share an input once they number over two a thread.
_TASKS_IN_FLIGHT, _TASKS_AT_LEAST = 4, 16
_MIN_ROWS = 500
_FOOTER_BYTES = 1 << 16


@dataclass(frozen=True)
class ParquetFile:
    """Another machine may have no such file, or a different one. It can't unpickle another OS's Path."""

    path: str
    stamp: tuple[int, int] | None

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(str(path), _stamp(str(path)))

    def is_here(self) -> bool:
        return _stamp(self.path) == self.stamp


@dataclass(frozen=True)
class ParquetLayout:
    """What all the files of one table share."""

    name: str
    schema: pl.Schema
    has_columns_in_paths: bool
    reading: TableSchema
    options: ReadOptions

    def scan(self, file: ParquetFile) -> pl.LazyFrame:
        return pl.scan_parquet(
            file.path, glob=False, schema=self.schema, hive_partitioning=self.has_columns_in_paths
        )

    def cells(self, frame: pl.DataFrame, start: int) -> RawTable:
        rows = pl.int_range(start + 1, start + len(frame) + 1, eager=True)
        cells = RawTable(frame, rows, Origin(self.name, unit="row", typed=True))
        return cells.renamed(names.replacements(frame.columns))


@dataclass(frozen=True)
class ParquetSlice:
    layout: ParquetLayout
    file: ParquetFile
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
            SchemaReader(layout.reading, cells, layout.options, ()).convert(cells), self.start, self.share
        )


class ParquetTable:
    def __init__(self, source: Path, reading: TableSchema, options: ReadOptions) -> None:
        paths = [path.absolute() for path in (parts_of(source) if source.is_dir() else [source])]
        in_paths = paths[0].parent != paths[-1].parent
        self.files = [ParquetFile.at(path) for path in paths]
        with refusing_damage(source.name):
            schema = pl.scan_parquet(paths, glob=False, hive_partitioning=in_paths).collect_schema()
            self._layout = ParquetLayout(source.name, schema, in_paths, reading, options)
            counts = pl.collect_all(self._layout.scan(file).select(pl.len()) for file in self.files)
        self._lengths: list[int] = [count.item() for count in counts]
        self.n_rows = sum(self._lengths)

    def can_be_read_out_of_order(self) -> bool:
        layout = self._layout
        types = layout.cells(layout.schema.to_frame(), 0).frame.schema
        spellings = names.match(layout.reading.names, types.names(), layout.name)
        return all(_is_settled(layout.reading.columns[name], types[spellings[name]]) for name in spellings)

    def slices(self, max_rows: int) -> Iterator[ParquetSlice]:
        size, before = min(max_rows, max(1, BATCH_CELLS // len(self._layout.schema))), 0
        for file, length in zip(self.files, self._lengths, strict=True):
            for span in gen_batches(length, size):
                yield ParquetSlice(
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


def _is_settled(column: ColumnSchema, stored: pl.DataType) -> bool:
    """Earlier rows decide what the text 1,234 or 01/02/03 is, and whether 5 among per cents is 0.05."""
    return column.kind not in ("number", "date") or (kind_of(stored) == column.kind and column.unit != "%")


def _stamp(path: str) -> tuple[int, int] | None:
    """The size, and a checksum of the end, where Parquet keeps its counts and ranges."""
    try:
        with Path(path).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _FOOTER_BYTES))
            return size, zlib.crc32(file.read())
    except OSError:
        return None


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A draft, which becomes `folder` if the block ends without an error. That must be absent or empty."""
    target = folder.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise RarekinError(f"{folder} exists already. Give the name of a new or empty folder.")
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        draft.mkdir()
    except OSError as error:
        raise RarekinError(f"Can't create {folder}: {error.strerror or error}.") from error
    try:
        if target.exists():
            shutil.copymode(target, draft)  # So that workers run by another user may write, if they could.
        yield draft
        for unfinished in draft.glob(".*"):  # What a worker was writing when it died.
            unfinished.unlink(missing_ok=True)
        if target.exists():
            target.rmdir()
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class _BatchResult(NamedTuple):
    predictions: pl.DataFrame | None
    tally: Tally
    notes: list[str]
    share: float


@contextmanager
def predictor_at(address: str, model: TableModel, tally: Tally) -> Iterator["Predictor"]:
    with connected(address) as client:
        yield Predictor(client, model, tally)


class Predictor:
    """Gives what `tally.predict` gives for the batches of a table, and counts in `tally` likewise."""

    def __init__(self, client: Client, model: TableModel, tally: Tally) -> None:
        self._client, self._model, self._tally = client, model, tally

    def predictions(self, source: Path, options: ReadOptions) -> Iterator[pl.DataFrame]:
        results = self._results(self._batches(source, options), None)
        return (result.predictions for result in results if result.predictions is not None)

    def write_predictions(self, source: Path, options: ReadOptions, folder: Path) -> None:
        """The workers write a Parquet file for each batch. The folder appears only when it is complete."""
        if folder.resolve().is_relative_to(source.resolve()):
            raise RarekinError(f"{folder} would become a part of the table {source}. Choose another place.")
        with new_folder(folder) as draft:
            deque(self._results(self._batches(source, options), str(draft)), maxlen=0)

    def _results(self, batches: Iterable[Batch | ParquetSlice], folder: str | None) -> Iterator[_BatchResult]:
        (model,) = futures_of(broadcast(self._client, self._model))
        numbered, in_flight = enumerate(batches), deque[Any]()
        with progress.task("Predicting", 1) as advance:
            while True:
                room = _TASKS_IN_FLIGHT * self._threads() - len(in_flight)
                for number, batch in islice(numbered, max(room, 0)):
                    arguments = model, batch, folder, number, notes.spelling()
                    with large_tasks_allowed():
                        in_flight.append(self._client.submit(_predict_batch, *arguments, pure=False))
                if not in_flight:
                    return
                result: _BatchResult = result_of(in_flight.popleft())
                for message in result.notes:
                    note(message)
                self._tally.merge(result.tally)
                advance(result.share)
                yield result

    def _batches(self, source: Path, options: ReadOptions) -> Iterator[Batch | ParquetSlice]:
        batches = self._model.batches(source, options)
        # The first is always read here, for its errors and notes. Progress is counted as work is done.
        with progress.watched_by(None):
            first = next(batches)
        if is_parquet(source):
            table = ParquetTable(source, self._model.schema.select(first.frame.columns), options)
            if (obstacle := self._why_workers_cannot_read(table)) is None:
                return table.slices(self._rows_in_a_task(table.n_rows))
            message = f"{source.name} is read here and sent to the workers, which is slower. {obstacle}"
            note(message)
        return _split_batches(
            chain([first], batches), self._rows_in_a_task(len(first.frame) / (first.share or 1))
        )

    def _why_workers_cannot_read(self, table: ParquetTable) -> str | None:
        if not table.can_be_read_out_of_order():
            return "It has per cents, or numbers or dates as text, which must be read in order."
        answers = self._client.run(table.files[0].is_here, on_error="return")
        if not answers or any(answer is not True for answer in answers.values()):
            return "Not all of them find it at the same path."
        return None

    def _rows_in_a_task(self, n_rows: float) -> int:
        return max(_MIN_ROWS, math.ceil(n_rows / (_TASKS_AT_LEAST * self._threads())))

    def _threads(self) -> int:
        return max(1, sum(self._client.nthreads().values()))


def _split_batches(batches: Iterable[Batch], max_rows: int) -> Iterator[Batch]:
    for frame, start, share in batches:
        for span in gen_batches(len(frame), max_rows):
            yield Batch(frame[span], start + span.start, share * (span.stop - span.start) / len(frame))


def _predict_batch(
    model: LazyHandle[TableModel],
    rows: Batch | ParquetSlice,
    folder: str | None,
    number: int,
    spelling: notes.Spelling,
) -> _BatchResult:
    tally = Tally()
    with notes.collected() as messages, notes.spelled_by(spelling):
        if folder is not None and not Path(folder).is_dir():
            raise RarekinError(
                f"A worker can't reach {folder}. {notes.option('output_folder')} needs a place that all the "
                f"machines have at the same path; {notes.option('output')} doesn't."
            )
        predictions = tally.predict(model.get(), rows.read() if isinstance(rows, ParquetSlice) else rows)
    if folder is not None:
        with replacing(Path(folder, f"part-{number:07}.parquet")) as file:
            predictions.write_parquet(file)
    return _BatchResult(predictions if folder is None else None, tally, messages, rows.share)
