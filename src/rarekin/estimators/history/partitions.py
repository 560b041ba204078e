"""Splits a log by its entities, so that features are computed a part at a time, here or in other processes.

A table arrives in slices. For each entity column, a slice's rows are dealt to the partitions by the hash of
their id, so a partition has all the rows of its ids. Its results are dealt back to the slices. A short log is
one slice and one partition.
"""

import math
import pickle
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import IO, Any, TypeVar, cast

import numpy as np
import polars as pl

from rarekin.core import progress
from rarekin.core.arrays import Array, Integers
from rarekin.core.errors import RarekinError
from rarekin.estimators.history.features import ROW, key
from rarekin.estimators.history.logs import as_strings, by_time, merged

T = TypeVar("T")
Runner = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # As `map`.

PARTITION_ROWS = 500_000  # Apart from those of an id that has more.
HELD_BYTES = 32 << 20


class Spool:
    """Keeps values for later. With `spills`, all after the first `HELD_BYTES` go to a temporary file."""

    def __init__(self, spills: bool) -> None:
        self._room = HELD_BYTES if spills else math.inf
        self._file: IO[bytes] | None = None

    def put(self, value: T, n_bytes: float) -> Callable[[], T]:
        """Returns the function that gives the value back."""
        self._room -= n_bytes
        if self._room >= 0:
            return lambda: value
        try:
            if self._file is None:
                # It has no name, so nothing else can write what is unpickled from it, and no crash leaves it.
                self._file = tempfile.TemporaryFile(prefix="rarekin-", buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start, content = self._file.seek(0, 2), memoryview(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
            while content:
                content = content[self._file.write(content) :]
        except OSError as error:
            raise RarekinError(
                f"Can't keep the log's rows in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a "
                "folder with about 600 bytes of room for each row."
            ) from error
        return partial(self._get, start)

    def _get(self, start: int) -> Any:
        file = cast(IO[bytes], self._file)
        file.seek(start)
        return pickle.load(file)


class PartitionedLog:
    """The log of a table of about `n_rows`, with the older rows that its own look back on."""

    def __init__(self, entities: Sequence[str], n_rows: int, spills: bool = False, run: Runner = map) -> None:
        self.entities, self._n_partitions = entities, max(math.ceil(n_rows / PARTITION_ROWS), 1)
        self._spills, self._spool, self._run = spills, Spool(spills), run
        self._starts = [0]
        # By entity, partition and whether they are older: a piece of each slice.
        self._pieces: dict[tuple[str, int, bool], list[Callable[[], pl.DataFrame]]] = defaultdict(list)

    def add(self, log: pl.DataFrame, n_rows: int) -> None:
        """The next slice, of `n_rows`. Its `ROW` rises, and counts from the slice's start."""
        self._deal(log.with_columns(log[ROW] + self._starts[-1]) if self._starts[-1] else log, is_older=False)
        self._starts.append(self._starts[-1] + n_rows)

    def add_older(self, log: pl.DataFrame) -> None:
        """Rows that want no features, sorted by time."""
        for part in log.iter_slices(PARTITION_ROWS):
            self._deal(as_strings(part), is_older=True)

    def slices(self) -> Iterator[pl.DataFrame]:
        """What was given to `add`."""
        for pieces in zip(
            *(self._pieces[self.entities[0], at, False] for at in range(self._n_partitions)), strict=True
        ):
            yield pl.concat([piece() for piece in pieces]).sort(ROW)

    def map(self, entity: str, function: Callable[[pl.DataFrame], T], title: str) -> Iterator[T]:
        """`function` of each partition's log, in which `ROW` counts the partition's own rows."""
        return (result for _, result in self._results(entity, function, title))

    def columns(self, functions: dict[str, Callable[[pl.DataFrame], Array]]) -> Iterator[Array]:
        """For each slice, a float32 array (columns, rows), from such arrays of each entity's partitions."""
        spool, pieces = Spool(self._spills), defaultdict[int, list[tuple[slice, Callable[[], Any]]]](list)
        width = 0
        for entity, function in functions.items():
            for rows, values in self._results(entity, function, f"Following each {entity}"):
                for index, (start, end) in enumerate(pairwise(rows.searchsorted(self._starts))):
                    part = values[:, start:end]
                    piece = (
                        (rows[start:end] - self._starts[index]).astype(np.int32),
                        np.ascontiguousarray(part),
                    )
                    pieces[index].append((slice(width, width + len(values)), spool.put(piece, part.nbytes)))
                n_columns = len(values)
                del values, part, piece  # Before the next are computed.
            width += n_columns
        return (
            _assembled(pieces.pop(index), width, n_rows)
            for index, n_rows in enumerate(np.diff(self._starts).tolist())
        )

    def _deal(self, log: pl.DataFrame, is_older: bool) -> None:
        if self._n_partitions == 1:
            stored = self._spool.put(log, log.estimated_size())
            for entity in self.entities:
                self._pieces[entity, 0, is_older].append(stored)
            return
        for entity in self.entities:
            ids = log[key(entity)]
            # Rows without an id have no history, so they may go anywhere.
            codes = (
                np.where(ids.is_null(), np.arange(len(ids), dtype=np.uint64), ids.hash()) % self._n_partitions
            )
            order = np.argsort(codes := codes.astype(np.uint16), kind="stable")
            for at, rows in enumerate(
                np.split(order, np.bincount(codes, minlength=self._n_partitions).cumsum()[:-1])
            ):
                piece = log[rows]
                self._pieces[entity, at, is_older].append(self._spool.put(piece, 16 * len(rows) * log.width))

    def _results(
        self, entity: str, function: Callable[[pl.DataFrame], T], title: str
    ) -> Iterator[tuple[Integers, T]]:
        def loaded(at: int) -> list[pl.DataFrame]:
            sides = (self._pieces[entity, at, is_older] for is_older in (False, True))
            return [pl.concat([piece() for piece in side]) for side in sides if side]

        with progress.task(title, self._n_partitions) as advance:
            for result in self._run(
                partial(_on_partition, function, self._run is map), map(loaded, range(self._n_partitions))
            ):
                yield result
                del result
                advance(1)


def _on_partition(
    function: Callable[[pl.DataFrame], T], is_own: bool, sides: list[pl.DataFrame]
) -> tuple[Integers, T]:
    """The table's rows that are in a partition, and the result for its log.

    Unless `sides` `is_own`, a cluster may need it for another try.
    """
    rows = sides[0][ROW].to_numpy()
    log = by_time(sides[0].with_columns(pl.Series(ROW, np.arange(len(rows)))))
    log = merged(sides[1], log) if sides[1:] else log
    if is_own:
        sides.clear()  # Whoever called still holds the list.
    with progress.watched_by(None):
        return rows, function(log)


def _assembled(pieces: list[tuple[slice, Callable[[], Any]]], width: int, n_rows: int) -> Array:
    """NaN for the rows that have no time."""
    result = np.full((width, n_rows), np.nan, np.float32)
    for columns, piece in pieces:
        rows, values = piece()
        result[columns, slice(None) if len(rows) == n_rows else rows] = values
    return result
