"""Runs the passes of `fit` and `predict` over a file on a cluster, in order, with few batches in flight."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import polars as pl
from distributed import Client, futures_of

from rarekin.cluster.client import LazyHandle, broadcast, large_tasks_allowed, result_of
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
from rarekin.tables.sources import TableSource
from rarekin.workflow import reading
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.predict import PredictionCounts

Item = TypeVar("Item")
Result = TypeVar("Result")

# For each of the workers' threads. Dask spreads tasks that share an input once they number over two a thread.
_TASKS_IN_FLIGHT, _TASKS_AT_LEAST = 4, 16
_MIN_ROWS = 500


class Executor:
    """Runs the passes of `rarekin.fit` and the batches of `Model.predict` on a Dask cluster.

    The workers read the files that they find by themselves, and are sent the rows of any others.

    Parameters
    ----------
    client : distributed.Client

    Examples
    --------
    >>> import rarekin.datasets
    >>> with Client(processes=False, dashboard_address=None, set_as_default=False) as client:
    ...     fitted = rarekin.fit(rarekin.datasets.path("pima"), "class", executor=Executor(client))
    >>> len(fitted.model.inputs)
    8
    """

    def __init__(self, client: Client) -> None:
        self._client, self._is_shared = client, dict[Path, bool]()

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        return _in_order(self._client, function, map(self._sendable, items))

    def predictions(
        self, model: FittedModel, source: TableSource, counts: PredictionCounts, folder: Path | None
    ) -> Iterator[pl.DataFrame]:
        """With a `folder`, the workers write a Parquet file for each batch. It appears once complete."""
        if folder is not None and source.path and folder.resolve().is_relative_to(source.path.resolve()):
            raise RarekinError(
                f"{folder} would become a part of the table {source.path}. Choose another place."
            )
        with (
            nullcontext() if folder is None else new_folder(folder, source.access) as draft,
            progress.task("Predicting", 1) as advance,
        ):
            # The rows come with their history, so the workers need none of the kept log.
            work = partial(
                _predict_batch, replace(model, history=None), None if draft is None else str(draft)
            )
            for result in _in_order(self._client, work, enumerate(self._batches(model, source))):
                counts.merge(result.counts)
                advance(result.share)
                if result.predictions is not None:
                    yield result.predictions
            reading.refuse_empty_columns(
                model, reading.empty_columns(model, counts.drift.sample), counts.rows
            )

    def _sendable(self, rows: Any) -> Any:
        for part, _, _ in rows.spans if isinstance(rows, Slice) else ():
            if (folder := Path(part.path).parent) not in self._is_shared:
                self._is_shared[folder] = _workers_find(self._client, part)
            if not self._is_shared[folder]:
                notes.note("The workers don't all find the files, so rows are sent, which is slower.")
                return rows.loaded()
        return rows

    def _batches(self, model: FittedModel, source: TableSource) -> Iterator["Batch | _UnreadBatch"]:
        batches = reading.batches(model, [source], run=self.map)
        # The first is always read here, for its errors and notes. Progress is counted as work is done.
        with progress.watched_by(None):
            first = next(batches)
        n_tasks = _TASKS_AT_LEAST * _threads(self._client)
        most_rows = max(_MIN_ROWS, math.ceil(len(first.frame) / (first.share or 1) / n_tasks))
        with notes.collected():
            slices = source.slices(most_rows) if model.history is None else None
        if slices is not None:
            schema, part = model.schema.select(first.frame.columns), slices[0].spans[0][0]
            if not reads_in_any_order(schema, checked(part.read(0, 0))):
                obstacle = "It has per cents, or numbers or dates as text, which must be read in order."
            elif not _workers_find(self._client, part):
                obstacle = "Not all of them find it at the same path."
            else:
                return (_UnreadBatch(rows, schema, source.options) for rows in slices)
            notes.note(f"{source.name} is read here and sent to the workers, which is slower. {obstacle}")
        return _split_batches(chain([first], batches), most_rows)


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
            SchemaReader(self.schema, raw, self.options, self.schema.names).convert(raw),
            self.rows.start,
            raw.share,
        )


class _BatchResult(NamedTuple):
    predictions: pl.DataFrame | None
    counts: PredictionCounts
    share: float


def _split_batches(batches: Iterable[Batch], max_rows: int) -> Iterator[Batch]:
    for frame, start, share in batches:
        for span in gen_batches(len(frame), max_rows):
            yield Batch(frame[span], start + span.start, share * (span.stop - span.start) / len(frame))


def _predict_batch(
    model: FittedModel, folder: str | None, numbered: tuple[int, Batch | _UnreadBatch]
) -> _BatchResult:
    if folder is not None and not Path(folder).is_dir():
        raise RarekinError(
            f"A worker can't reach {folder}. {notes.option('output_folder')} needs a place that all the "
            f"machines have at the same path; {notes.option('output')} doesn't."
        )
    (number, rows), counts = numbered, PredictionCounts()
    batch = rows.read() if isinstance(rows, _UnreadBatch) else rows
    predictions = counts.predict(model, batch._replace(frame=reading.with_absent_columns(model, batch.frame)))
    if folder is not None:
        with replacing(Path(folder, f"part-{number:07}.parquet")) as file:
            predictions.write_parquet(file)
    return _BatchResult(predictions if folder is None else None, counts, batch.share)
