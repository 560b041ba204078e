"""Predicts a table file on a cluster, in input order, with only a few batches in flight at a time."""

import math
import os
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from distributed import Client, futures_of

from rarekin import notes, progress
from rarekin.cluster.client import LazyHandle, broadcast, connected, large_tasks_allowed, result_of
from rarekin.engine.threads import gen_batches
from rarekin.errors import RarekinError
from rarekin.files import new_folder, replacing
from rarekin.tables import names
from rarekin.tables.formats import checked, columnar
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.convert import SchemaReader
from rarekin.tables.read import Batch
from rarekin.tables.schema import ColumnSchema, TableSchema, kind_of
from rarekin.workflow.model import TableModel
from rarekin.workflow.predict import Tally

# For each of the workers' threads. Dask spreads tasks that share an input once they number over two a thread.
_TASKS_IN_FLIGHT, _TASKS_AT_LEAST = 4, 16
_MIN_ROWS = 500
_FOOTER_BYTES = 1 << 16


class ParquetSlice(NamedTuple):
    """Rows that a worker reads by itself, as one process would. Its machine may have another file there."""

    part: columnar.Part
    stamp: tuple[int, int] | None
    rows: slice
    schema: TableSchema
    options: ReadOptions
    share: float

    def read(self) -> Batch:
        if _stamp(self.part.path) != self.stamp:
            raise RarekinError(
                f"A worker can't read {self.part.path}, or finds another file there. Give every worker the "
                "same files, and leave them unchanged while they are being read."
            )
        raw = checked(self.part.read(self.rows.start, self.rows.stop))
        frame = SchemaReader(self.schema, raw, self.options, ()).convert(raw)
        return Batch(frame, self.part.start + self.rows.start, self.share)


def _is_settled(column: ColumnSchema, stored: pl.DataType) -> bool:
    """Earlier rows decide what the text 1,234 or 01/02/03 is, and whether 5 among per cents is 0.05."""
    return column.kind not in ("number", "date") or (kind_of(stored) == column.kind and column.unit != "%")


def _stamp(path: str) -> tuple[int, int] | None:
    """The size, and a checksum of the end, where Parquet keeps its counts and ranges.

    Paths go to workers as text: Linux can't unpickle a `WindowsPath`.
    """
    try:
        with Path(path).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _FOOTER_BYTES))
            return size, zlib.crc32(file.read())
    except OSError:
        return None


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
                    notes.note(message)
                self._tally.merge(result.tally)
                advance(result.share)
                yield result

    def _batches(self, source: Path, options: ReadOptions) -> Iterator[Batch | ParquetSlice]:
        batches = self._model.batches(source, options)
        # The first is always read here, for its errors and notes. Progress is counted as work is done.
        with progress.watched_by(None):
            first = next(batches)
        if str(source) != "-" and (source.is_dir() or (source.is_file() and columnar.is_parquet(source))):
            with notes.collected():
                parts = columnar.parts_in(source)
            schema = self._model.schema.select(first.frame.columns)
            if (obstacle := self._why_workers_cannot_read(parts[0], schema)) is None:
                return self._slices(parts, schema, options)
            notes.note(f"{source.name} is read here and sent to the workers, which is slower. {obstacle}")
        return _split_batches(
            chain([first], batches), self._rows_in_a_task(len(first.frame) / (first.share or 1))
        )

    def _slices(
        self, parts: list[columnar.Part], schema: TableSchema, options: ReadOptions
    ) -> Iterator[ParquetSlice]:
        n_rows = sum(part.n_rows for part in parts)
        size = min(self._rows_in_a_task(n_rows), columnar.batch_rows(len(parts[0].schema)))
        for part in parts:
            stamp = _stamp(part.path)
            for rows in gen_batches(part.n_rows, size):
                yield ParquetSlice(part, stamp, rows, schema, options, (rows.stop - rows.start) / n_rows)

    def _why_workers_cannot_read(self, part: columnar.Part, schema: TableSchema) -> str | None:
        stored = checked(part.read(0, 0)).frame.schema
        spellings = names.match(schema.names, stored.names(), part.origin.name)
        if not all(_is_settled(schema.columns[name], stored[spellings[name]]) for name in spellings):
            return "It has per cents, or numbers or dates as text, which must be read in order."
        stamps, own = self._client.run(_stamp, part.path, on_error="return"), _stamp(part.path)
        if not stamps or any(stamp != own for stamp in stamps.values()):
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
