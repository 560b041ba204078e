"""Reads the verdicts, and draws a uniform sample of a long table in one pass, with every labelled row."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.estimators.chunks import Chunk, Passes
from rarekin.estimators.rare.categories import uniforms_of
from rarekin.tables.inputs import columns_of

UNKNOWN = -1
MAX_DRAWN = 20_000
_VERDICTS = "1 for a positive row, 0 for a negative one, and -1 or a missing value where that is unknown"


def checked_verdicts(y: Any, n_rows: int) -> Integers:
    """1, 0 or `UNKNOWN` for each row."""
    if y is None:
        return np.full(n_rows, UNKNOWN)
    array = np.asarray(y)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise RarekinError(f"y has shape {array.shape}; give one label a row, ({n_rows},).")
    try:
        values = columns_of(array.reshape(-1, 1)).numbers([0])[:, 0]
    except RarekinError:
        raise RarekinError(f"Unknown label type: y must hold {_VERDICTS}.") from None
    values[np.isnan(values)] = UNKNOWN
    if len(others := values[(values != 1) & (values != 0) & (values != UNKNOWN)]):
        # No error, since scikit-learn passes any target to a detector, and expects it to be ignored.
        note(
            f"y holds {others[0]:g}, so all of it was ignored. To be learned from, it must hold {_VERDICTS}."
        )
        return np.full(n_rows, UNKNOWN)
    return values.astype(np.int64)


class VerdictSample(NamedTuple):
    """The `MAX_DRAWN` rows of least priority, whatever their labels, and all other labelled rows."""

    chunk: Chunk
    priorities: Floats
    n_rows: int
    unknown_weight: float  # Of the whole table.

    @classmethod
    def draw(cls, reduce: Passes, seed: int) -> Self:
        """The rows are in their order, and the same however the table is cut into chunks."""
        sample = reduce(partial(cls._of, seed=seed), cls._merged, "Drawing a sample")
        return sample._taken(sample.chunk.rows.argsort())

    @property
    def is_drawn(self) -> Booleans:
        """Marks the uniform sample."""
        if len(self.priorities) <= MAX_DRAWN:
            return np.ones(len(self.priorities), bool)
        return np.asarray(self.priorities <= np.partition(self.priorities, MAX_DRAWN - 1)[MAX_DRAWN - 1])

    @property
    def weights(self) -> Floats:
        """How many rows of the whole table each stands for, its own weight included."""
        weights, is_unknown = _weights(self.chunk), self.chunk.y == UNKNOWN
        return np.where(is_unknown, weights * self.unknown_weight / (weights @ is_unknown or 1), weights)

    @classmethod
    def _of(cls, chunk: Chunk, seed: int) -> Self:
        chunk = chunk._replace(y=checked_verdicts(chunk.y, len(chunk.rows)))
        priorities = uniforms_of(chunk.rows.astype(np.uint64) + np.uint64(seed << 32))
        unknown_weight = float(_weights(chunk) @ (chunk.y == UNKNOWN))
        return cls(chunk, priorities, len(chunk.rows), unknown_weight)._trimmed()

    def _merged(self, other: Self) -> Self:
        return type(self)(
            chunk=Chunk.concat([self.chunk, other.chunk]),
            priorities=np.r_[self.priorities, other.priorities],
            n_rows=self.n_rows + other.n_rows,
            unknown_weight=self.unknown_weight + other.unknown_weight,
        )._trimmed()

    def _trimmed(self) -> Self:
        return self._taken(np.flatnonzero(self.is_drawn | (self.chunk.y != UNKNOWN)))

    def _taken(self, rows: Integers) -> Self:
        return self._replace(chunk=self.chunk.take(rows), priorities=self.priorities[rows])


def _weights(chunk: Chunk) -> Floats:
    return np.ones(len(chunk.rows)) if chunk.sample_weight is None else chunk.sample_weight
