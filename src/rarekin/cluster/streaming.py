"""Runs the passes of `fit` and `predict` over a file on a cluster, in order, with few batches in flight."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import polars as pl
from distributed import Client, futures_of

from rarekin.cluster.client import LazyHandle, broadcast, connected, large_tasks_allowed, result_of
from rarekin.core import notes, progress
from rarekin.core.errors import RarekinError
from rarekin.core.files import new_folder, replacing
from rarekin.engine.threads import gen_batches
from rarekin.tables.formats import checked, columnar
from rarekin.tables.formats.columnar import Slice
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.convert import SchemaReader, reads_in_any_order
from rarekin.tables.read import Batch
from rarekin.tables.schema import TableSchema
from rarekin.workflow.model import TableModel
from rarekin.workflow.predict import Tally
from rarekin.workflow.streaming import Runner

Item = TypeVar("Item")
Result = TypeVar("Result")

# For each of the workers' threads. Dask spreads tasks that share an input once they number over two a thread.
_TASKS_IN_FLIGHT, _TASKS_AT_LEAST = 4, 16
_MIN_ROWS = 500


@contextmanager
def runner_at(address: str) -> Iterator[Runner]:
    """Applies functions to slices on a cluster. The workers read the files that they find by themselves."""
    is_shared: dict[Path, bool] = {}

    def sendable(rows: Any) -> Any:
        for part, _, _ in rows.spans if isinstance(rows, Slice) else ():
            if (folder := Path(part.path).parent) not in is_shared:
                is_shared[folder] = _workers_find(client, part)
            if not is_shared[folder]:
                notes.note("The workers don't all find the files, so rows are sent, which is slower.")
                return rows.loaded()
        return rows

    with connected(address) as client:
        yield lambda function, slices: _in_order(client, function, map(sendable, slices))


def _in_order(client: Client, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on the workers, whose notes are given here. Each fetches `function` once."""
    (handle,) = futures_of(broadcast(client, function))
    items, in_flight, window = iter(items), deque[Any](), 0
    while True:
        # Asking the scheduler costs a round trip, so tasks go in bunches.
        if 2 * len(in_flight) <= window:
            window = _TASKS_IN_FLIGHT * _threads(client)
            for item in islice(items, max(window - len(in_flight), 0)):
                with large_tasks_allowed():
                    in_flight.append(client.submit(_call, handle, item, notes.spelling(), pure=False))
        if not in_flight:
            return
        result, messages = result_of(in_flight.popleft())
        for message in messages:
            notes.note(message)
        yield result


def _call(
    function: LazyHandle[Callable[[Item], Result]], item: Item, spelling: notes.Spelling
) -> tuple[Result, list[str]]:
    with notes.collected() as messages, notes.spelled_by(spelling):
        return function.get()(item), messages


def _workers_find(client: Client, part: columnar.Part) -> bool:
    stamps = client.run(columnar.stamp_of, part.path, on_error="return")
    return bool(stamps) and all(stamp == part.stamp for stamp in stamps.values())


def _threads(client: Client) -> int:
    return max(1, sum(client.nthreads().values()))


class _UnreadBatch(NamedTuple):
    """Rows that a worker reads by itself, as one process would."""

    rows: Slice
    schema: TableSchema
    options: ReadOptions

    def read(self) -> Batch:
        raw = checked(self.rows.read())
        return Batch(
            SchemaReader(self.schema, raw, self.options, ()).convert(raw), self.rows.start, raw.share
        )


class _BatchResult(NamedTuple):
    predictions: pl.DataFrame | None
    tally: Tally
    share: float


@contextmanager
def predictor_at(address: str, model: TableModel, tally: Tally) -> Iterator["Predictor"]:
    if model.history is not None:
        raise RarekinError(
            f"A model fitted with {notes.option('entity')} needs the log in one process. Leave out "
            f"{notes.option('scheduler')}."
        )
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

    def _results(self, batches: Iterable[Batch | _UnreadBatch], folder: str | None) -> Iterator[_BatchResult]:
        with progress.task("Predicting", 1) as advance:
            for result in _in_order(
                self._client, partial(_predict_batch, self._model, folder), enumerate(batches)
            ):
                self._tally.merge(result.tally)
                advance(result.share)
                yield result

    def _batches(self, source: Path, options: ReadOptions) -> Iterator[Batch | _UnreadBatch]:
        batches = self._model.batches(source, options)
        # The first is always read here, for its errors and notes. Progress is counted as work is done.
        with progress.watched_by(None):
            first = next(batches)
        n_tasks = _TASKS_AT_LEAST * _threads(self._client)
        most_rows = max(_MIN_ROWS, math.ceil(len(first.frame) / (first.share or 1) / n_tasks))
        with notes.collected():
            slices = columnar.parquet_slices(source, most_rows)
        if slices is not None:
            schema, part = self._model.schema.select(first.frame.columns), slices[0].spans[0][0]
            if not reads_in_any_order(schema, checked(part.read(0, 0))):
                obstacle = "It has per cents, or numbers or dates as text, which must be read in order."
            elif not _workers_find(self._client, part):
                obstacle = "Not all of them find it at the same path."
            else:
                return (_UnreadBatch(rows, schema, options) for rows in slices)
            notes.note(f"{source.name} is read here and sent to the workers, which is slower. {obstacle}")
        return _split_batches(chain([first], batches), most_rows)


def _split_batches(batches: Iterable[Batch], max_rows: int) -> Iterator[Batch]:
    for frame, start, share in batches:
        for span in gen_batches(len(frame), max_rows):
            yield Batch(frame[span], start + span.start, share * (span.stop - span.start) / len(frame))


def _predict_batch(
    model: TableModel, folder: str | None, numbered: tuple[int, Batch | _UnreadBatch]
) -> _BatchResult:
    if folder is not None and not Path(folder).is_dir():
        raise RarekinError(
            f"A worker can't reach {folder}. {notes.option('output_folder')} needs a place that all the "
            f"machines have at the same path; {notes.option('output')} doesn't."
        )
    (number, rows), tally = numbered, Tally()
    batch = rows.read() if isinstance(rows, _UnreadBatch) else rows
    predictions = tally.predict(model, batch)
    if folder is not None:
        with replacing(Path(folder, f"part-{number:07}.parquet")) as file:
            predictions.write_parquet(file)
    return _BatchResult(predictions if folder is None else None, tally, batch.share)
