"""Predicts a table file on a cluster, in input order, with only a few batches under way at a time."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from distributed import Client, futures_of

from rarekin import progress
from rarekin.cluster.connection import connected, large_tasks_allowed, result_of
from rarekin.cluster.folders import new_folder
from rarekin.cluster.parcels import Parcel, sent
from rarekin.cluster.slices import ParquetTable, Slice, is_parquet
from rarekin.engine.threads import gen_batches
from rarekin.errors import RarekinError
from rarekin.evaluation.overhearing import overheard
from rarekin.files import replacing
from rarekin.notes import note
from rarekin.tables.options import ReadOptions
from rarekin.tables.reading import Batch
from rarekin.workflow.table_model import TableModel
from rarekin.workflow.tally import Tally

# For each of the workers' threads. Dask spreads tasks that share an input once they number over two a thread.
_TASKS_UNDER_WAY, _TASKS_AT_LEAST = 4, 16
_FEWEST_ROWS = 500


class _Outcome(NamedTuple):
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
        outcomes = self._outcomes(self._batches(source, options), None)
        return (outcome.predictions for outcome in outcomes if outcome.predictions is not None)

    def write_predictions(self, source: Path, options: ReadOptions, folder: Path) -> None:
        """The workers write a Parquet file for each batch. The folder appears only when it is complete."""
        if folder.resolve().is_relative_to(source.resolve()):
            raise RarekinError(f"{folder} would become a part of the table {source}. Choose another place.")
        with new_folder(folder) as draft:
            deque(self._outcomes(self._batches(source, options), draft), maxlen=0)

    def _outcomes(self, batches: Iterable[Batch | Slice], folder: Path | None) -> Iterator[_Outcome]:
        (model,) = futures_of(sent(self._client, self._model))
        numbered, under_way = enumerate(batches), deque[Any]()
        with progress.task("Predicting", 1) as advance:
            while True:
                room = _TASKS_UNDER_WAY * self._threads() - len(under_way)
                for number, batch in islice(numbered, max(room, 0)):
                    path = folder and folder / f"part-{number:07}.parquet"
                    with large_tasks_allowed():
                        under_way.append(self._client.submit(_predict_batch, model, batch, path, pure=False))
                if not under_way:
                    return
                outcome: _Outcome = result_of(under_way.popleft())
                for message in outcome.notes:
                    note(message)
                self._tally.merge(outcome.tally)
                advance(outcome.share)
                yield outcome

    def _batches(self, source: Path, options: ReadOptions) -> Iterator[Batch | Slice]:
        batches = self._model.batches(source, options)
        # The first is always read here, for its errors and notes. Progress is counted as work is done.
        with progress.watched_by(None):
            first = next(batches)
        if is_parquet(source):
            table = ParquetTable(source, self._model.reading.select(first.frame.columns), options)
            if (obstacle := self._why_workers_cannot_read(table)) is None:
                return table.slices(self._rows_in_a_task(table.n_rows))
            message = f"{source.name} is read here and sent to the workers, which is slower. {obstacle}"
            note(message)
        return _cut(chain([first], batches), self._rows_in_a_task(len(first.frame) / (first.share or 1)))

    def _why_workers_cannot_read(self, table: ParquetTable) -> str | None:
        if not table.can_be_read_out_of_order():
            return "It has per cents, or numbers or dates as text, which must be read in order."
        if False in self._client.run(table.files[0].is_here, on_error="ignore").values():
            return "Not all of them find it at the same path."
        return None

    def _rows_in_a_task(self, n_rows: float) -> int:
        return max(_FEWEST_ROWS, math.ceil(n_rows / (_TASKS_AT_LEAST * self._threads())))

    def _threads(self) -> int:
        return max(1, sum(self._client.nthreads().values()))


def _cut(batches: Iterable[Batch], most_rows: int) -> Iterator[Batch]:
    for frame, start, share in batches:
        for span in gen_batches(len(frame), most_rows):
            yield Batch(frame[span], start + span.start, share * (span.stop - span.start) / len(frame))


def _predict_batch(model: Parcel[TableModel], rows: Batch | Slice, path: Path | None) -> _Outcome:
    if path is not None and not path.parent.is_dir():
        raise RarekinError(
            f"A worker can't reach {path.parent.parent}. --output-folder needs a place that all the machines "
            "have at the same path; -o FILE doesn't."
        )
    tally = Tally()
    with overheard() as notes:
        predictions = tally.predict(model.opened(), rows.read() if isinstance(rows, Slice) else rows)
    if path is not None:
        with replacing(path) as file:
            predictions.write_parquet(file)
    return _Outcome(predictions if path is None else None, tally, notes, rows.share)
