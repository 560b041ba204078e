"""Tells rows that are unlike anything in training, for which any model's answer is a guess.

A row is unusual if a number lies far outside its column's range, if it has a new category in a column that
otherwise repeats itself, or if it is far from every training row once the columns are standardised.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin.engine.neighbours import NeighbourIndex
from rarekin.state import SavedState
from rarekin.tables.encoder import TableEncoder

SAMPLED_ROWS = 1024
USUAL_SHARE = 0.99  # Of the training rows; their distance to the nearest other row sets the scale.
REACH_FACTOR = 1.5
# One changed category moves a row by the root of 2, and that alone must not make it unusual.
LEAST_REACH = 2.0
MARGIN = 0.5  # How far past its range a number may lie, as a share of that range.
NEW_CATEGORY_CHANCE = 0.02

_USUAL, _FAR = -2, -1
_FARTHEST = 1e6  # Standard deviations. Clipping to it keeps squares finite.
_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Familiarity:
    encoder: TableEncoder
    landmarks: NDArray[np.float32]  # Every training row is within reach of one of these.
    reach: float
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    closed: NDArray[np.int64]  # The text columns in which a new category would be a surprise.

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        encoder = TableEncoder().fit(table)
        rows = encoder.transform(table)
        # Ranked by a random mixture of the columns, so that the sample ignores the order of the rows.
        mixture = (rows * np.random.default_rng(0).normal(size=rows.shape[1])).sum(axis=1)
        distinct = np.unique(mixture, return_index=True)[1]
        sample = rows[np.random.default_rng(0).permutation(distinct)[:SAMPLED_ROWS]]
        index = NeighbourIndex(sample)
        gaps = np.sqrt(index.nearest(sample, min(2, len(sample)))[0][:, -1])
        reach = max(LEAST_REACH, REACH_FACTOR * float(np.quantile(gaps, USUAL_SHARE)))
        outlying = rows[index.nearest(rows, 1)[0][:, 0] > (0.99 * reach) ** 2]

        low, high = rows.min(axis=0), rows.max(axis=0)
        margin = MARGIN * (high - low)
        landmarks = np.vstack([sample, np.unique(outlying, axis=0)]).astype(np.float32)
        return cls(encoder, landmarks, reach, low - margin, high + margin, _closed_columns(table, encoder))

    def unusual(self, table: pl.DataFrame) -> NDArray[np.bool_]:
        step = max(1, _BLOCK_CELLS // len(self.low))
        return np.concatenate([self._culprits(block) != _USUAL for block in table.iter_slices(step)])

    def why_unusual(self, row: pl.DataFrame) -> str | None:
        culprit = int(self._culprits(row)[0])
        if culprit < 0:
            return None if culprit == _USUAL else "no training row has such a combination of values"
        name, value = row.columns[culprit], row[0, culprit]
        if isinstance(value, str):
            return f"no training row has {name} = {value!r:.60}"
        return f"{name} = {value} is far outside the training rows' range"

    def _culprits(self, table: pl.DataFrame) -> NDArray[np.int64]:
        """For each row: the place of the column that makes it unusual, or else one of the two marks."""
        rows, sources = self.encoder.transform(table), self.encoder.sources_
        np.clip(rows, -_FARTHEST, _FARTHEST, out=rows)
        culprits = np.where(self._index.nearest(rows, 1)[0][:, 0] > self.reach**2, _FAR, _USUAL)
        for column in self.closed.tolist():
            filled = table.to_series(column).is_not_null().to_numpy()
            culprits[filled & ~rows[:, sources == column].any(axis=1)] = column
        outside = (rows < self.low) | (rows > self.high)
        strays = np.flatnonzero(outside.any(axis=1))
        culprits[strays] = sources[outside[strays].argmax(axis=1)]
        return culprits

    @cached_property
    def _index(self) -> NeighbourIndex:
        return NeighbourIndex(self.landmarks.astype(np.float64))

    def export(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def restored(cls, state: SavedState, features: list[str]) -> Self:
        encoder = state.value("encoder", TableEncoder)
        state.require(list(encoder.feature_names_in_) == features, "encoder", "has other columns")
        width = len(encoder.sources_)
        landmarks = state.array("landmarks", ("landmarks", width), np.float32)
        state.require(len(landmarks), "landmarks", "is empty")
        return cls(
            encoder,
            landmarks,
            state.number("reach", low=0, high=1e100),
            state.array("low", (width,)),
            state.array("high", (width,)),
            state.indices("closed", ("closed",), len(features)),
        )


def _closed_columns(table: pl.DataFrame, encoder: TableEncoder) -> NDArray[np.int64]:
    """The share of values met only once estimates the chance that the next is new (Good and Turing)."""
    closed = []
    for place, column in enumerate(table.iter_columns()):
        if column.dtype == pl.String:
            counts = column.drop_nulls().unique_counts().to_numpy()
            all_encoded = (encoder.sources_ == place).sum() == len(counts)
            if all_encoded and (counts == 1).sum() <= NEW_CATEGORY_CHANCE * counts.sum():
                closed.append(place)
    return np.array(closed, dtype=np.int64)
