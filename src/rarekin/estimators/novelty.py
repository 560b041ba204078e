"""Detects out-of-distribution rows, for which any model's prediction is a guess.

A row is unusual if a number lies far outside its column's range, if it has a new category in a column that
otherwise repeats itself, if a value is missing in a column that was always filled, or if it is far from every
training sample once the columns are standardised. New rows are expected to be later, so a later date is fine,
and a later year, month or serial number gets one note about its column.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.notes import note
from rarekin.core.state import SavedState
from rarekin.engine.kernels.landmarks import STEP, mean_nearest
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.keys import is_serial_number

SAMPLED_ROWS = 1024
USUAL_SHARE = 0.99  # Of the training rows; their distance to the nearest other row sets the scale.
RADIUS_FACTOR = 1.5
# One changed category moves a row by the root of 2, and that alone must not make it unusual.
MIN_RADIUS = 2.0
MARGIN = 0.5  # How far beyond its range a number may lie, as a share of that range.
MAX_CHANCE = 0.02  # A new category or a missing value is unusual only if it had at most this chance.

_USUAL, _FAR = -2, -1
_FARTHEST = 1e6  # Standard deviations. Clipping to it keeps squares finite.
_BLOCK_CELLS = 1 << 21
# Most rows are near one of the first so many landmarks, and need no others.
_FIRST_LANDMARKS = 16 * STEP
_PERIOD_NAME = re.compile(
    r"(?i)(?<![a-z])(?<!per[ _.-])"
    r"(year|yr|quarter|month|week|period|season|jahr|monat|ann[eé]e|mois|año)(?![a-z])"
)
_MAX_PERIOD = 53
# Years, alone or followed by a quarter, a month, or a month and a day.
_YEARS = [(1900 * scale, 2101 * scale) for scale in (1, 10, 100, 10_000)]


class _Landmarks:
    """The detector's search, with all landmarks in one run. If they `are_single`, none finds itself."""

    def __init__(self, rows: Array, *, are_single: bool = False) -> None:
        numbers = np.resize(np.arange(len(rows)), (1, len(rows) + -len(rows) % STEP))
        self._run = rows[numbers].astype(np.float32), np.full(numbers.shape, are_single), numbers

    def nearest(self, queries: Floats, among: int | None = None) -> tuple[Array, Array]:
        """The distance to the nearest landmark, or to the nearest of the first `among`, and its number."""
        return mean_nearest(queries, *(part[:, :among] for part in self._run))

    def are_beyond(self, queries: Floats, radius: float) -> Booleans:
        def search(block: slice) -> Booleans:
            is_beyond = self.nearest(queries[block], _FIRST_LANDMARKS)[0] > radius
            if is_beyond.any():
                is_beyond[is_beyond] = self.nearest(queries[block][is_beyond])[0] > radius
            return is_beyond

        return np.concatenate(run_blocks(search, gen_batches(len(queries), 4096), None, "Comparing rows"))


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    encoder: TableEncoder
    landmarks: NDArray[np.float32]  # Every training row is within `radius` of one of these.
    radius: float
    low: Floats  # The range of each encoded column.
    high: Floats
    closed: Integers  # The text columns in which a new category would be a surprise.
    complete: Integers  # The columns in which a missing value would be one.
    advancing: Integers  # The columns, other than dates, in which later rows have new values.
    is_sample: bool

    @classmethod
    def fit(cls, table: pl.DataFrame, is_sample: bool = False) -> Self:
        encoder = TableEncoder()
        # In free text and in codes, a new value is the rule.
        blanked = [
            pl.lit(None, pl.Categorical).alias(column.name)
            for column in table.select(pl.col(pl.String, pl.Categorical))
            if column.drop_nulls().n_unique() > encoder.max_categories
        ]
        encoder.fit(table.with_columns(blanked))
        rows = encoder.transform(table)
        # Ranked by a random projection, so that the sample ignores the order of the rows.
        projection = (rows * np.random.default_rng(0).normal(size=rows.shape[1])).sum(axis=1)
        distinct = np.unique(projection, return_index=True)[1]
        sample = rows[np.random.default_rng(0).permutation(distinct)[:SAMPLED_ROWS]]
        distances = _Landmarks(sample, are_single=True).nearest(sample)[0]
        radius = max(MIN_RADIUS, RADIUS_FACTOR * float(np.quantile(distances, USUAL_SHARE)))
        outlying = rows[_Landmarks(sample).are_beyond(rows, 0.99 * radius)]

        low, high = rows.min(axis=0), rows.max(axis=0)
        landmarks = np.vstack([sample, np.unique(outlying, axis=0)]).astype(np.float32)
        closed, complete = _closed_columns(table, encoder), _complete_columns(table, encoder)
        advancing = np.flatnonzero([_advances(column) for column in table]).astype(np.int64)
        return cls(encoder, landmarks, radius, low, high, closed, complete, advancing, is_sample)

    @cached_property
    def columns(self) -> list[str]:
        """Those that it judges by. A table may have others."""
        return list(self.encoder.feature_names_in_)

    def is_unusual(self, table: pl.DataFrame) -> Booleans:
        table, step = self._own_columns(table), max(1, _BLOCK_CELLS // len(self.low))
        blocks = [table] if len(table) <= step else table.iter_slices(step)
        return np.concatenate([self._offending_column(block) != _USUAL for block in blocks])

    def why_unusual(self, row: pl.DataFrame) -> str | None:
        row, training = self._own_columns(row), "sampled training" if self.is_sample else "training"
        column = int(self._offending_column(row)[0])
        if column == _USUAL:
            return None
        if column == _FAR:
            return (
                f"no {training} row has such a combination of values, above all in {self._farthest_in(row)}"
            )
        name, value = row.columns[column], row[0, column]
        if value is None:
            return (
                f"{name} is missing, which it never was in {'the sample' if self.is_sample else 'training'}"
            )
        if isinstance(value, str):
            return f"no {training} row has {name} = {value!r:.60}"
        shown = f"{value:.10g}" if isinstance(value, float) else value
        return f"{name} = {shown} is far outside the {training} rows' range"

    def _own_columns(self, table: pl.DataFrame) -> pl.DataFrame:
        """Selecting them by a query would take as long as all else for one row."""
        return (
            table
            if table.columns == self.columns
            else pl.DataFrame(list(map(table.get_column, self.columns)))
        )

    def _offending_column(self, table: pl.DataFrame) -> Integers:
        """For each row: the index of the column that makes it unusual, or else one of the two marks."""
        rows, sources = self._encoded(table), self.encoder.sources_
        offending = np.where(self._index.are_beyond(rows, self.radius), _FAR, _USUAL)
        is_unknown, n_missing = rows @ self._closed_outputs == 0, table.null_count().row(0)

        def is_missing(column: int) -> Booleans:
            if n_missing[column] in (0, len(rows)):
                return np.full(len(rows), n_missing[column] > 0)
            return table.to_series(column).is_null().to_numpy()

        for at in np.flatnonzero(is_unknown.any(axis=0)):
            column = int(self.closed[at])
            is_new = is_unknown[:, at] & ~is_missing(column)
            if column not in self.advancing:
                offending[is_new] = column
            elif is_new.any():
                self._note_later(column)
        for column in self.complete.tolist():
            if n_missing[column]:
                offending[is_missing(column)] = column
        if (outside := (rows < self._limits[0]) | (rows > self._limits[1])).any():
            outliers = np.flatnonzero(outside.any(axis=1))
            offending[outliers] = sources[outside[outliers].argmax(axis=1)]
        return offending

    def _farthest_in(self, row: pl.DataFrame) -> str:
        """The column in which the row differs most from the nearest landmark."""
        encoded = self._encoded(row)
        offsets = encoded[0] - self.landmarks[int(self._index.nearest(encoded)[1][0])]
        return row.columns[int(np.bincount(self.encoder.sources_, offsets**2).argmax())]

    def _encoded(self, table: pl.DataFrame) -> Floats:
        rows = self.encoder._transform(table)
        for output in np.flatnonzero(self._is_advancing):
            if rows[:, output].max() > self._limits[1][output]:
                self._note_later(self.encoder.sources_[output])
        return np.minimum(np.maximum(rows, -_FARTHEST, out=rows), self._ceilings, out=rows)

    def _note_later(self, column: int) -> None:
        note(
            f"Column {self.columns[column]!r} has values beyond those of the training rows, as later rows "
            "will. No row is marked unusual for that."
        )

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        margin = MARGIN * (self.high - self.low)
        return self.low - margin, self.high + margin

    @cached_property
    def _closed_outputs(self) -> Floats:
        """(outputs, closed columns): 1 for each column's categories."""
        return np.asarray(self.encoder.sources_[:, None] == self.closed, np.float64)

    @cached_property
    def _is_advancing(self) -> Booleans:
        return np.asarray(np.isin(self.encoder.sources_, self.advancing) & ~self.encoder.indicators_)

    @cached_property
    def _ceilings(self) -> Floats:
        is_date = np.array(self.encoder.kinds_)[self.encoder.sources_] == "date"
        is_day = is_date & [name.endswith(" (days)") for name in self.encoder.get_feature_names_out()]
        return np.where(is_day | self._is_advancing, self.high, _FARTHEST)

    @cached_property
    def _index(self) -> _Landmarks:
        return _Landmarks(self.landmarks)

    def export(self) -> dict[str, Any]:
        saved = {"encoder": self.encoder, "landmarks": self.landmarks, "reach": self.radius}
        saved |= {"advancing": self.advancing, "is_sample": self.is_sample}
        return saved | {"low": self.low, "high": self.high, "closed": self.closed, "complete": self.complete}

    @classmethod
    def restore(cls, state: SavedState, features: list[str]) -> Self:
        encoder = state.value("encoder", TableEncoder)
        state.require(set(encoder.feature_names_in_) <= set(features), "encoder", "has other columns")
        width, n_columns = len(encoder.sources_), encoder.n_features_in_
        landmarks = state.array("landmarks", ("landmarks", width), np.float32)
        state.require(len(landmarks), "landmarks", "is empty")
        return cls(
            encoder,
            landmarks,
            state.number("reach", low=0, high=1e100),
            state.array("low", (width,), low=-_FARTHEST, high=_FARTHEST),
            state.array("high", (width,), low=-_FARTHEST, high=_FARTHEST),
            state.indices("closed", ("closed",), n_columns),
            state.indices("complete", ("complete",), n_columns),
            state.indices("advancing", ("advancing",), n_columns),
            state.value("is_sample", bool),
        )


def _advances(column: pl.Series) -> bool:
    """Whether it numbers the years, months or rows. By its values, as far as they can show that."""
    is_named = bool(_PERIOD_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", column.name)))
    if not column.dtype.is_numeric():
        return is_named and column.dtype in (pl.String, pl.Categorical)
    values = column.drop_nulls().cast(pl.Float64).to_numpy()
    if not len(values) or (values % 1).any():
        return False
    low, high = values.min(), values.max()
    if any(first <= low and high < last for first, last in _YEARS[: None if is_named else 1]):
        return True
    return (is_named and high <= _MAX_PERIOD) or is_serial_number(column)


def _closed_columns(table: pl.DataFrame, encoder: TableEncoder) -> Integers:
    """The share of values met only once estimates the chance that the next is new (Good and Turing)."""
    closed = []
    for position, column in enumerate(table.iter_columns()):
        if column.dtype in (pl.String, pl.Categorical):
            counts = column.drop_nulls().cast(pl.String).unique_counts().to_numpy()
            all_encoded = (encoder.sources_ == position).sum() == len(counts)
            if all_encoded and (counts == 1).sum() <= MAX_CHANCE * counts.sum():
                closed.append(position)
    return np.array(closed, dtype=np.int64)


def _complete_columns(table: pl.DataFrame, encoder: TableEncoder) -> Integers:
    used = np.unique(encoder.sources_).tolist() if MAX_CHANCE * len(table) >= 1 else []
    return np.array(
        [position for position in used if not table.to_series(position).has_nulls()], dtype=np.int64
    )
