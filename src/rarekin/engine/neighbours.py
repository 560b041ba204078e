"""Exact searches: the k nearest rows, and the rows within a radius. Distances in and out are reduced ones."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rarekin.engine.candidates import Candidates, Filter, Wanted
from rarekin.engine.copies import find_copies, has_many_copies
from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.ranking import rank, sort_runs
from rarekin.engine.metrics import EUCLIDEAN, Metric
from rarekin.engine.threads import run_blocks, spans, thread_count
from rarekin.engine.tree import as_queries, as_rows
from rarekin.errors import RarekinError

# With fewer queries than this, on at least this many values that boxes can't skip, threads split the rows.
_FEW_QUERIES, _MANY_VALUES, _MANY_COLUMNS = 8, 1 << 22, 16


def merge_nearest(parts: Sequence[tuple[Array, Array]], k: int) -> tuple[Array, Array]:
    """The k nearest of all, from the (reduced, rows) that searches of separate rows gave."""
    reduced, rows = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = np.lexsort((rows, reduced))[:, :k]
    return np.take_along_axis(reduced, order, 1), np.take_along_axis(rows, order, 1)


class NeighbourIndex:
    """Finds rows among `rows`, or among those whose numbers, ascending, are in `among`.

    Values must be finite. Where many rows are copies, only the first of each, its leader, is searched.
    """

    def __init__(
        self,
        rows: ArrayLike,
        metric: Metric = EUCLIDEAN,
        among: Array | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.rows, self.metric, self._among = as_rows(rows), metric, among
        leaders = np.arange(len(self.rows)) if among is None else among
        self.n_rows = len(leaders)
        self._next_copy = np.empty(0, np.int32)
        self._leader_of: Array | None = None
        if has_many_copies(self.rows, leaders):
            _, first, next_copy = find_copies(self.rows, leaders)
            self._next_copy, self._leader_of = (
                np.full(len(self.rows), -1, np.int32),
                np.arange(len(self.rows)),
            )
            self._next_copy[leaders] = np.where(next_copy >= 0, leaders[next_copy], -1)
            self._leader_of[leaders] = leaders[first]
            leaders = leaders[first == np.arange(len(first))]
        self._filter = Filter(self.rows, leaders, metric, n_jobs)

    def __reduce__(self) -> tuple[Any, ...]:
        # The panels suit one kind of CPU, and are quick to make again.
        return type(self), (self.rows, self.metric, self._among)

    def nearest(self, queries: ArrayLike, k: int, n_jobs: int | None = None) -> tuple[Array, Array]:
        """Reduced distances and rows, (queries, k): nearest first, the lower row first among equals."""
        if not 0 < k <= self.n_rows:
            raise RarekinError(f"Can't find {k} neighbours among {self.n_rows} rows.")
        queries, tree = as_queries(queries, self.rows.shape[1]), self._filter.tree
        wide = tree.n_columns >= _MANY_COLUMNS and tree.n_rows * tree.n_columns >= _MANY_VALUES
        if len(queries) >= _FEW_QUERIES or not wide:
            return self._nearest(queries, k, None, n_jobs)
        parts = spans(tree.n_groups, -(-tree.n_groups // thread_count(n_jobs)))
        groups = [range(part.start, part.stop) for part in parts]
        return merge_nearest(
            run_blocks(lambda part: self._nearest(queries, k, part, 1), groups, n_jobs, "Searching"), k
        )

    def _nearest(
        self, queries: Array, k: int, groups: range | None, n_jobs: int | None
    ) -> tuple[Array, Array]:
        reduced, rows = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        # The filter's cost grows as k squared, so for a large k it is quicker to measure every row.
        n_leaders = self._filter.tree.n_rows
        filtered = k < n_leaders and k * k < 256 * n_leaders
        outputs = k, reduced.reshape(-1), rows.reshape(-1)
        wanted = Wanted(k if filtered else 0, None, groups)
        self._filter.search(queries, wanted, lambda found: rank(*found, self._next_copy, *outputs), n_jobs)
        return reduced, rows

    def within(
        self, queries: ArrayLike, radii: ArrayLike, n_jobs: int | None = None
    ) -> tuple[Array, Array, Array]:
        """(starts, rows, reduced): query i has `rows[starts[i]:starts[i + 1]]`, ordered as by `nearest`."""
        queries, radii = self._checked(queries, radii)
        parts: list[tuple[Array, Array, Array, Array]] = []

        def take(found: Candidates) -> None:
            query, row, reduced = found.pairs()
            inside = reduced <= radii[found.queries][query]
            query, row, reduced = self._with_copies(query[inside], row[inside], reduced[inside])
            counts = np.bincount(query, minlength=len(found.queries))
            sort_runs(counts, row, reduced)
            parts.append((found.queries, counts, row, reduced))

        self._filter.search(queries, Wanted(0, radii), take, n_jobs)
        starts = np.zeros(len(queries) + 1, np.int64)
        for chosen, counts, _, _ in parts:
            starts[chosen + 1] = counts
        starts = starts.cumsum()
        rows, reduced = np.empty(starts[-1], np.int64), np.empty(starts[-1])
        while parts:
            chosen, counts, *found = parts.pop()
            places = _ranges(starts[chosen], counts)
            rows[places], reduced[places] = found
        return starts, rows, reduced

    def visit_leaders(
        self, queries: ArrayLike, radii: ArrayLike, take: Callable[..., None], n_jobs: int | None = None
    ) -> None:
        """Call `take(chosen, query, leader, reduced)`, on any thread, with bounded batches of pairs in reach.

        `chosen` numbers some queries, each in one batch only, and `query` ascends through places in it.
        """
        queries, radii = self._checked(queries, radii)

        def take_pairs(found: Candidates) -> None:
            query, row, reduced = found.pairs()
            inside = reduced <= radii[found.queries][query]
            take(found.queries, query[inside], row[inside], reduced[inside])

        self._filter.search(queries, Wanted(0, radii), take_pairs, n_jobs)

    def leaders_of(self, rows: Array) -> Array:
        return rows if self._leader_of is None else self._leader_of[rows]

    def pooled(self, values: Any) -> Any:
        """`values`, a line for each row, with those of all copies added up in their leader's."""
        if self._leader_of is None:
            return values
        count = len(self._leader_of)
        return (
            sparse.csr_array((np.ones(count), (self._leader_of, np.arange(count))), (count, count)) @ values
        )

    def _checked(self, queries: ArrayLike, radii: ArrayLike) -> tuple[Array, Array]:
        queries = as_queries(queries, self.rows.shape[1])
        return queries, np.broadcast_to(np.asarray(radii, np.float64), len(queries))

    def _with_copies(self, query: Array, leader: Array, reduced: Array) -> tuple[Array, Array, Array]:
        if self._leader_of is None:
            return query, leader, reduced
        members, starts, counts = self._families
        repeats = counts[leader]
        return query.repeat(repeats), members[_ranges(starts[leader], repeats)], reduced.repeat(repeats)

    @cached_property
    def _families(self) -> tuple[Array, Array, Array]:
        """The rows by leader; where each leader's begin; and how many they are."""
        leaders = self.leaders_of(np.arange(len(self.rows)))
        counts = np.bincount(leaders)
        return np.argsort(leaders, kind="stable").astype(np.int32), counts.cumsum() - counts, counts


def weighted_sums(n_queries: int, query: Array, row: Array, factors: ArrayLike, values: Any) -> Array:
    """For each query, the sum of its rows' `values` times their factors. `query` must ascend."""
    starts = np.searchsorted(query, np.arange(n_queries + 1))
    pairs = sparse.csr_array((np.broadcast_to(factors, len(row)), row, starts), (n_queries, values.shape[0]))
    sums = pairs @ values
    return np.asarray(sums.toarray() if sparse.issparse(sums) else sums)


def _ranges(starts: Array, counts: Array) -> Array:
    """The `counts[i]` integers from each `starts[i]` on, in one array."""
    places: Array = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    return places
