"""Dask's arrays and frames as partitions of whole rows: aligned, checked and summarised where they lie."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from sklearn import config_context
from sklearn.utils import check_array

from rarekin.core.arrays import LIGHTEST, Array, are_counts, check_weights
from rarekin.core.errors import RarekinError
from rarekin.engine.threads import gen_batches
from rarekin.estimators.validation import FLOATS

Result = TypeVar("Result")

_VALUES_AT_ONCE = 1 << 17
_LIMB = 1 << 32


class RowBlock(NamedTuple):
    rows: Delayed
    length: int


def whole_rows(table: Any) -> Any:
    """A Dask array or frame in which each partition has all the columns."""
    return table.rechunk({1: -1}) if isinstance(table, da.Array) and table.ndim == 2 else table


def require_table(X: Any) -> None:
    if X.ndim != 2:
        raise RarekinError(f"X must be a table of rows and columns, with 2 dimensions; it has {X.ndim}.")


def partitions_of(values: Any) -> list[Delayed]:
    parts = whole_rows(values).to_delayed()
    return list(parts.ravel() if isinstance(values, da.Array) else parts)


def blocks_of(values: Any) -> list[RowBlock]:
    """One for each partition. Where their lengths aren't known, this computes them."""
    if not dask.is_dask_collection(values):
        values = np.asarray(values)
        return [RowBlock(dask.delayed(values, traverse=False), len(values))]
    parts = partitions_of(values)
    lengths: Any = values.chunks[0] if isinstance(values, da.Array) else [math.nan]
    if math.isnan(sum(lengths)):
        lengths = dask.compute(*map(dask.delayed(len), parts))
    return list(map(RowBlock, parts, lengths))


def align_partitions(values: Any, name: str, blocks: Sequence[RowBlock]) -> list[Delayed | None]:
    """`values`, however they are partitioned, as an array for each of the blocks, none of which is empty."""
    if values is None:
        return [None] * len(blocks)
    given = [block for block in blocks_of(values) if block.length]
    have, want = (np.cumsum([0, *(block.length for block in some)]) for some in (given, blocks))
    if have[-1] != want[-1]:
        raise RarekinError(f"X has {want[-1]:,} rows, and {name} has {have[-1]:,}. Give one for each row.")
    arrays = []
    for start, stop in pairwise(want.tolist()):
        first, last = have.searchsorted(start, "right") - 1, have.searchsorted(stop)
        parts = [block.rows for block in given[first:last]]
        arrays.append(dask.delayed(_joined)(parts, int(start - have[first]), stop - start))
    return arrays


def _joined(parts: list[Any], start: int, length: int) -> Array:
    arrays = [np.asarray(part) for part in parts]
    whole = np.concatenate(arrays) if arrays[1:] else arrays[0]
    return whole[start : start + length].copy()


@dataclass(frozen=True)
class Partition:
    start: int  # The number of its first row among all rows.
    rows: Array
    weights: Array
    targets: Any

    def __sizeof__(self) -> int:
        return self.rows.nbytes + self.weights.nbytes + int(getattr(self.targets, "nbytes", 0))


class Moments(NamedTuple):
    """Of each column. A constant one has a deviation of exactly 0."""

    means: Array
    deviations: Array


class TrainingPartitions:
    """Holds the partitions that have rows on the workers, for as long as it lives.

    Weights are read as `as_repeats` reads them: `unit` is the weight that stands for one copy of a row.
    """

    def __init__(self, X: Any, y: Any, sample_weight: Any, check_targets: Callable[[Any], Any]) -> None:
        blocks = [block for block in blocks_of(X) if block.length]
        if not blocks:
            raise RarekinError("X has no rows.")
        *starts, self.n_rows = np.cumsum([0, *(block.length for block in blocks)]).tolist()
        given = [block.rows for block in blocks], align_partitions(sample_weight, "sample_weight", blocks)
        check = dask.delayed(partial(_checked_partition, check_targets))
        self.all = dask.persist(*map(check, starts, *given, align_partitions(y, "y", blocks)))

        n_counted, heaviest, are_whole = zip(*self.each(_weight_summary), strict=True)
        self.n_counted, self._heaviest = sum(n_counted), max(heaviest)
        check_weights(heaviest, len(heaviest))  # Refuses weights that are all zero.
        self.weight, self.unit = self._total_weight() if all(are_whole) else math.inf, 1.0
        if not are_counts(np.array([self.weight])):
            self.all = dask.persist(
                *map(dask.delayed(partial(_with_relative_weights, self._heaviest)), self.all)
            )
            self.weight = self.n_counted
            self.unit = self._total_weight() / self.n_counted
            self._heaviest = 1.0
        self.counted = [part for part, count in zip(self.all, n_counted, strict=True) if count]

    def _total_weight(self) -> float:
        return math.fsum(self.each(lambda part: part.weights.sum()))

    def each(self, function: Callable[[Partition], Result]) -> Sequence[Result]:
        found: Sequence[Result] = dask.compute(*map(dask.delayed(function), self.all))
        return found

    def moments(self) -> Moments:
        """The same to the last bit for any partitions, since a last bit of a scale can break a tie."""
        ranges = np.array(self.each(_range_of))
        lows, highs = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
        # Powers of two, so that dividing by them rounds nothing, and squares neither overflow nor vanish.
        units = np.ldexp(0.5, np.frexp(np.maximum(-lows, highs))[1])
        varies = highs > lows
        spreads = np.where(varies, highs / units - lows / units, 1)
        means = self._mean_of(lambda rows: rows / units)
        variances = self._mean_of(lambda rows: ((rows / units - means) / spreads) ** 2)
        return Moments(np.where(varies, means * units, lows), varies * np.sqrt(variances) * spreads * units)

    def _mean_of(self, terms_of: Callable[[Array], Array]) -> Array:
        *sums, weight = sum(self.each(partial(_fixed_point_sums, terms_of, self._heaviest)), np.array(0))
        return np.array([total / weight for total in sums])


def _checked_partition(
    check_targets: Callable[[Any], Any], start: int, X: Any, weights: Any, y: Any
) -> Partition:
    try:
        rows = finite_array(X, FLOATS)
        # A partition may weigh nothing, so long as another does.
        weights = (
            check_weights(weights, len(rows)) if weights is None or weights.any() else np.zeros(len(rows))
        )
        return Partition(start, rows, weights, check_targets(y))
    except RarekinError as error:
        raise RarekinError(
            f"{error} Rows are counted within the partition that starts at row {start:,}."
        ) from None


def finite_array(X: Any, dtype: Any) -> Array:
    with config_context(assume_finite=False):
        return np.asarray(check_array(X, dtype=dtype, order="C", input_name="X"))


def _weight_summary(part: Partition) -> tuple[int, float, bool]:
    return int(np.count_nonzero(part.weights)), part.weights.max(), are_counts(part.weights)


def _with_relative_weights(heaviest: float, part: Partition) -> Partition:
    return replace(part, weights=np.where(part.weights > 0, np.maximum(part.weights / heaviest, LIGHTEST), 0))


def _range_of(part: Partition) -> Array:
    counted = (part.weights > 0)[:, None]
    lows = part.rows.min(axis=0, where=counted, initial=math.inf)
    return np.array([lows, part.rows.max(axis=0, where=counted, initial=-math.inf)], np.float64)


def _fixed_point_sums(terms_of: Callable[[Array], Array], heaviest: float, part: Partition) -> Array:
    """Each column's weighted sum, then the weights', as Python integers: those add up alike in any order.

    Terms must be about 1 or less. Each is rounded to a whole multiple of 2 ** -64.
    """
    sums = np.zeros(part.rows.shape[1] + 1, object)
    for span in gen_batches(len(part.rows), max(1, _VALUES_AT_ONCE // part.rows.shape[1])):
        counted = part.weights[span] > 0
        weights = np.ldexp(part.weights[span][counted], 32 - math.frexp(heaviest)[1])
        terms = np.column_stack([terms_of(part.rows[span][counted]) * weights[:, None], weights])
        coarse = np.rint(terms)
        for limb, worth in (coarse, _LIMB), (np.rint((terms - coarse) * _LIMB), 1):
            sums += limb.astype(np.int64).sum(axis=0).astype(object) * worth
    return sums
