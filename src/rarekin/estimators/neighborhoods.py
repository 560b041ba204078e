"""k-neighbourhoods of weighted rows: k counts weight, and rows tied at the k-th distance share the rest."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from rarekin.core.arrays import Array
from rarekin.engine.duplicates import find_duplicates
from rarekin.engine.threads import gen_batches

# The most pairs of a query and a row that are held at once, unless one query needs more.
PAIR_BUDGET = 1 << 20


class SearchIndex(Protocol):
    """An exact search. Distances in and out are reduced: `metric.distances` takes the root."""

    n_rows: int
    metric: Any

    def nearest(self, queries: Any, k: int, n_jobs: int | None = None) -> tuple[Array, Array]: ...

    def within(
        self, queries: Any, radii: ArrayLike, n_jobs: int | None = None
    ) -> tuple[Array, Array, Array]: ...

    def for_each_in_radius(
        self, queries: Any, radii: ArrayLike, callback: Callable[..., None], n_jobs: int | None = None
    ) -> None: ...

    def representatives_of(self, rows: Array) -> Array: ...

    def sum_duplicates(self, values: Any) -> Any: ...


class KNearest(NamedTuple):
    """Some queries' nearest rows, with enough weight for k and then one row more, where there is one."""

    queries: slice
    reduced: Array
    rows: Array
    repeats: Array
    # Indices, among these queries, of those whose k-th distance may be shared by rows that weren't fetched.
    tie_overflow: Array


class NeighborPairs(NamedTuple):
    """Flat arrays, by query and then nearest first. `query` counts from the start of the slice."""

    queries: slice
    query: Array
    row: Array
    distance: Array
    share: Array


class WeightedIndex:
    """The rows of `index`, each standing for `repeats[row]` copies. A k may exceed their total weight."""

    def __init__(self, index: SearchIndex, repeats: Array) -> None:
        self.index, self.repeats = index, repeats
        # The weight that the j lightest rows have: any j rows have at least that.
        self._least_weights = None if (repeats == 1).all() else np.sort(repeats[repeats > 0]).cumsum()

    def rows_for(self, k: float) -> int:
        """How many rows are sure to weigh k."""
        if self._least_weights is None:
            return min(math.ceil(min(k, self.index.n_rows)), self.index.n_rows)
        n_weightless = self.index.n_rows - len(self._least_weights)
        return min(int(self._least_weights.searchsorted(k)) + 1 + n_weightless, self.index.n_rows)

    def k_nearest(
        self, queries: Any, k: float, own: Array | None, n_jobs: int | None, width: int = 1
    ) -> Iterator[KNearest]:
        """With `own`, a copy of each query's own row stays out. Batches allow for `width` values a query."""
        max_count = min(self.rows_for(k) + 1 + (own is not None), self.index.n_rows)
        for batch in gen_batches(queries.shape[0], max(1, PAIR_BUDGET // max(max_count, width))):
            # Light rows are seldom all together, so start from what rows of average weight would need.
            count = max_count if max_count <= 2 * k + 8 else math.ceil(2 * k + 8)
            while True:
                reduced, rows = self.index.nearest(queries[batch], count, n_jobs)
                repeats = self.repeats[rows]
                if own is not None:
                    reduced, rows, repeats = _without_own_copy(reduced, rows, repeats, own[batch])
                if count == max_count or repeats[:, :-1].sum(axis=1).min() >= k:
                    break
                count = min(2 * count, max_count)
            tie_overflow = np.empty(0, np.int64)
            if count < self.index.n_rows:
                tie_overflow = np.flatnonzero((repeats * (reduced < reduced[:, -1:])).sum(axis=1) < k)
            yield KNearest(batch, reduced, rows, repeats, tie_overflow)

    def kth(self, queries: Any, k: float, n_jobs: int | None = None) -> Array:
        """The reduced distance at which the weight reaches k; the greatest one if it never does."""
        return np.concatenate(
            [kth_reduced(near, k) for near in self.k_nearest(queries, k, None, n_jobs)] or [np.empty(0)]
        )

    def pairs(self, queries: Any, k: float, n_jobs: int | None = None) -> Iterator[NeighborPairs]:
        """Every row that votes, with its share of k, in bounded batches."""
        radii = self.kth(queries, k, n_jobs)
        copies, sizes = self.index.sum_duplicates(np.ones(len(self.repeats))), np.empty(len(radii))

        def count(chosen: Array, query: Array, row: Array, _: Array) -> None:
            sizes[chosen] = np.bincount(query, copies[row], len(chosen))

        if len(radii) * self.index.n_rows <= PAIR_BUDGET:
            sizes[:] = 0
        else:
            self.index.for_each_in_radius(queries, radii, count, n_jobs)
        firsts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // PAIR_BUDGET, prepend=-1)).tolist()
        for batch in map(slice, firsts, [*firsts[1:], len(radii)]):
            starts, row, reduced = self.index.within(queries[batch], radii[batch], n_jobs)
            query = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            repeats, tied = self.repeats[row], reduced == radii[batch][query]
            left, tied_weight = k - np.bincount(query, repeats * ~tied), np.bincount(query, repeats * tied)
            share = np.where(
                tied & (left < tied_weight)[query], repeats * left[query] / tied_weight[query], repeats
            )
            yield NeighborPairs(batch, query, row, self.index.metric.distances(reduced), share)


def distinct_queries(queries: Any) -> tuple[Array, Array]:
    """One of each set of equal queries, and each query's index among those. Sparse ones count as distinct.

    A query may tie with every row, as a zero vector does under the cosine, so its copies are worth skipping.
    """
    every = np.arange(queries.shape[0])
    if not isinstance(queries, np.ndarray):
        return every, every
    return np.unique(
        find_duplicates(np.ascontiguousarray(queries, np.float64), every).first, return_inverse=True
    )


def kth_reduced(near: KNearest, k: float) -> Array:
    weights = near.repeats.cumsum(axis=1)
    index = (weights < np.minimum(k, weights[:, -1:])).sum(axis=1)
    kth: Array = near.reduced[np.arange(len(index)), index]
    return kth


def _without_own_copy(reduced: Array, rows: Array, repeats: Array, own: Array) -> tuple[Array, Array, Array]:
    """Leave-one-out: drop a copy of the query's own row. If it was the last, pad with zero weight."""
    is_own = rows == own[:, None]
    repeats = np.maximum(repeats - is_own, 0)
    gone = (is_own & (repeats == 0)).cumsum(axis=1)
    indices = np.arange(rows.shape[1]) + gone
    padding = indices == rows.shape[1]
    indices = np.where(padding, indices[:, -2:-1], indices) if rows.shape[1] > 1 else indices * 0
    reduced, rows, repeats = (np.take_along_axis(part, indices, 1) for part in (reduced, rows, repeats))
    return reduced, rows, np.where(padding, 0.0, repeats)
