"""Who votes for a query, and how much: k counts weight, and rows tied for the last place share it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rarekin.engine.threads import gen_batches

Array = NDArray[Any]

# The most pairs of a query and a row that are held at once, unless one query needs more.
PAIR_BUDGET = 1 << 20


class Index(Protocol):
    """What voting needs of a search. Distances in and out are reduced: `metric.distances` takes the root."""

    n_rows: int
    metric: Any

    def nearest(self, queries: Any, k: int, n_jobs: int | None = None) -> tuple[Array, Array]: ...

    def within(
        self, queries: Any, radii: ArrayLike, n_jobs: int | None = None
    ) -> tuple[Array, Array, Array]: ...

    def for_each_in_radius(
        self, queries: Any, radii: ArrayLike, take: Callable[..., None], n_jobs: int | None = None
    ) -> None: ...

    def representatives_of(self, rows: Array) -> Array: ...

    def sum_duplicates(self, values: Any) -> Any: ...


class Nearby(NamedTuple):
    """Some queries' nearest rows, with enough weight for k and then one row more, where there is one."""

    queries: slice
    reduced: Array
    rows: Array
    repeats: Array
    # Places, among these queries, of those whose k-th distance may be shared by rows that weren't fetched.
    spilling: Array


class Pairs(NamedTuple):
    """Flat arrays, by query and then nearest first. `query` counts from the start of the slice."""

    queries: slice
    query: Array
    row: Array
    distance: Array
    share: Array


class Voters:
    """The rows of `index`, each standing for `repeats[row]` copies. A k may exceed their total weight."""

    def __init__(self, index: Index, repeats: Array) -> None:
        self.index, self.repeats = index, repeats
        # The weight that the j lightest rows have: any j rows have at least that.
        self._least_weights = None if (repeats == 1).all() else np.sort(repeats[repeats > 0]).cumsum()

    def rows_for(self, k: float) -> int:
        """How many rows are sure to weigh k."""
        if self._least_weights is None:
            return min(math.ceil(min(k, self.index.n_rows)), self.index.n_rows)
        weightless = self.index.n_rows - len(self._least_weights)
        return min(int(self._least_weights.searchsorted(k)) + 1 + weightless, self.index.n_rows)

    def nearby(
        self, queries: Any, k: float, own: Array | None, n_jobs: int | None, width: int = 1
    ) -> Iterator[Nearby]:
        """With `own`, a copy of each query's own row stays out. Batches allow for `width` values a query."""
        most = min(self.rows_for(k) + 1 + (own is not None), self.index.n_rows)
        for batch in gen_batches(queries.shape[0], max(1, PAIR_BUDGET // max(most, width))):
            # Light rows are seldom all together, so start from what rows of average weight would need.
            count = most if most <= 2 * k + 8 else math.ceil(2 * k + 8)
            while True:
                reduced, rows = self.index.nearest(queries[batch], count, n_jobs)
                repeats = self.repeats[rows]
                if own is not None:
                    reduced, rows, repeats = _less_own_copy(reduced, rows, repeats, own[batch])
                if count == most or repeats[:, :-1].sum(axis=1).min() >= k:
                    break
                count = min(2 * count, most)
            spilling = _NONE
            if count < self.index.n_rows:
                spilling = np.flatnonzero((repeats * (reduced < reduced[:, -1:])).sum(axis=1) < k)
            yield Nearby(batch, reduced, rows, repeats, spilling)

    def kth(self, queries: Any, k: float, n_jobs: int | None = None) -> Array:
        """The reduced distance at which the weight reaches k; the greatest one if it never does."""
        return np.concatenate(
            [kth_reduced(near, k) for near in self.nearby(queries, k, None, n_jobs)] or [np.empty(0)]
        )

    def pairs(self, queries: Any, k: float, n_jobs: int | None = None) -> Iterator[Pairs]:
        """Every row that votes, with its share of k, in bounded batches."""
        radii = self.kth(queries, k, n_jobs)
        copies, sizes = self.index.sum_duplicates(np.ones(len(self.repeats))), np.empty(len(radii))

        def count(chosen: Array, query: Array, leader: Array, _: Array) -> None:
            sizes[chosen] = np.bincount(query, copies[leader], len(chosen))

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
            yield Pairs(batch, query, row, self.index.metric.distances(reduced), share)


_NONE = np.empty(0, np.int64)


def kth_reduced(near: Nearby, k: float) -> Array:
    weights = near.repeats.cumsum(axis=1)
    place = (weights < np.minimum(k, weights[:, -1:])).sum(axis=1)
    kth: Array = near.reduced[np.arange(len(place)), place]
    return kth


def _less_own_copy(reduced: Array, rows: Array, repeats: Array, own: Array) -> tuple[Array, Array, Array]:
    """A row with no copy left gives way to the rest, and a weightless echo of the last one fills the end."""
    is_own = rows == own[:, None]
    repeats = np.maximum(repeats - is_own, 0)
    gone = (is_own & (repeats == 0)).cumsum(axis=1)
    places = np.arange(rows.shape[1]) + gone
    echo = places == rows.shape[1]
    places = np.where(echo, places[:, -2:-1], places) if rows.shape[1] > 1 else places * 0
    reduced, rows, repeats = (np.take_along_axis(part, places, 1) for part in (reduced, rows, repeats))
    return reduced, rows, np.where(echo, 0.0, repeats)
