"""Exact searches: the k nearest rows, and the rows within a radius. Distances in and out are reduced ones."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError
from rarekin.engine.candidates import SearchSpec, make_filter
from rarekin.engine.duplicates import find_duplicates, has_many_duplicates
from rarekin.engine.kernels.ranking import RankedNeighbors as RankedNeighbors
from rarekin.engine.kernels.ranking import rank, sort_segments, sum_votes
from rarekin.engine.kernels.shortlists import CandidateRows
from rarekin.engine.metrics import COSINE, EUCLIDEAN, Metric
from rarekin.engine.threads import run_blocks
from rarekin.engine.tree import as_queries, as_rows


def merge_nearest(parts: Sequence[tuple[Array, Array]], k: int) -> tuple[Array, Array]:
    """The k nearest of all, from the (reduced, rows) that searches of separate rows gave."""
    reduced, rows = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    order = np.lexsort((rows, reduced))[:, :k]
    return np.take_along_axis(reduced, order, 1), np.take_along_axis(rows, order, 1)


def select_nearest(reduced: Array, rows: Array, k: int) -> tuple[Array, Array]:
    """The k least in each line of `reduced`, with their `rows`, the lower row first among equals."""
    count, width = reduced.shape
    # A row that is listed twice, as padding is, leaves a place unfilled.
    nearest, found = np.full((count, k), np.inf), np.full((count, k), rows[0, 0], np.int64)
    listed = np.array(rows, np.int32, order="C"), np.require(reduced, np.float64, ["C", "W"])
    rank(
        np.arange(count),
        np.full(count, width),
        *listed,
        np.empty(0, np.int32),
        k,
        nearest.ravel(),
        found.ravel(),
    )
    return nearest, found


class NeighborIndex:
    """Finds rows among `rows`, or among those whose numbers, ascending, are in `subset`.

    Values must be finite. Where many rows are duplicates, only the first of each, its representative, is
    searched.
    """

    def __init__(
        self,
        rows: ArrayLike,
        metric: Metric = EUCLIDEAN,
        subset: Array | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.rows, self.metric, self._subset = as_rows(rows), metric, subset
        distinct = np.arange(len(self.rows)) if subset is None else subset
        self.n_rows = len(distinct)
        self._next_duplicate = np.empty(0, np.int32)
        self._representative: Array | None = None
        if has_many_duplicates(self.rows, distinct):
            _, first, next_duplicate = find_duplicates(self.rows, distinct)
            self._next_duplicate = np.full(len(self.rows), -1, np.int32)
            self._representative = np.arange(len(self.rows))
            self._next_duplicate[distinct] = np.where(next_duplicate >= 0, distinct[next_duplicate], -1)
            self._representative[distinct] = distinct[first]
            distinct = distinct[first == np.arange(len(first))]
        self._filter = make_filter(self.rows, distinct, metric, n_jobs)

    def __reduce__(self) -> tuple[Any, ...]:
        # The layout depends on the CPU, and is quick to rebuild.
        return type(self), (self.rows, self.metric, self._subset)

    def nearest(self, queries: ArrayLike, k: int, n_jobs: int | None = None) -> tuple[Array, Array]:
        """Reduced distances and rows, (queries, k): nearest first, the lower row first among equals."""
        if not 0 < k <= self.n_rows:
            raise RarekinError(f"Can't find {k} neighbours among {self.n_rows} rows.")
        queries = as_queries(queries, self.rows.shape[1])
        if self.metric == COSINE and not (nonzero := queries.any(axis=1)).all():
            # A zero vector ties with every row, so there is nothing to search for.
            first_rows = np.arange(k) if self._subset is None else self._subset[:k]
            reduced = np.ones((len(queries), k))
            rows = np.tile(first_rows.astype(np.int64), (len(queries), 1))
            reduced[nonzero], rows[nonzero] = self.nearest(queries[nonzero], k, n_jobs)
            return reduced, rows
        if not (groups := self._filter.groups_by_thread(len(queries), n_jobs)):
            return self._nearest(queries, k, None, n_jobs)
        return merge_nearest(
            run_blocks(lambda part: self._nearest(queries, k, part, 1), groups, n_jobs, "Searching"), k
        )

    def _nearest(
        self, queries: Array, k: int, groups: range | None, n_jobs: int | None
    ) -> tuple[Array, Array]:
        reduced, rows = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        # The filter's cost grows as k squared, so for a large k it is quicker to measure every row.
        n_distinct = self._filter.n_rows
        filtered = k < n_distinct and k * k < 256 * n_distinct
        outputs = k, reduced.reshape(-1), rows.reshape(-1)
        spec = SearchSpec(k if filtered else 0, None, groups)
        self._filter.search(queries, spec, lambda found: rank(*found, self._next_duplicate, *outputs), n_jobs)
        return reduced, rows

    def within(
        self, queries: ArrayLike, radii: ArrayLike, n_jobs: int | None = None
    ) -> tuple[Array, Array, Array]:
        """(starts, rows, reduced): query i has `rows[starts[i]:starts[i + 1]]`, ordered as by `nearest`."""
        queries = as_queries(queries, self.rows.shape[1])
        parts: list[tuple[Array, Array, Array, Array]] = []

        def collect(chosen: Array, query: Array, row: Array, reduced: Array) -> None:
            query, row, reduced = self._expand_duplicates(query, row, reduced)
            counts = np.bincount(query, minlength=len(chosen))
            sort_segments(counts, row, reduced)
            parts.append((chosen, counts, row, reduced))

        self.for_each_in_radius(queries, radii, collect, n_jobs)
        starts = np.zeros(len(queries) + 1, np.int64)
        for chosen, counts, _, _ in parts:
            starts[chosen + 1] = counts
        starts = starts.cumsum()
        rows, reduced = np.empty(starts[-1], np.int64), np.empty(starts[-1])
        while parts:
            chosen, counts, *found = parts.pop()
            indices = concatenated_ranges(starts[chosen], counts)
            rows[indices], reduced[indices] = found
        return starts, rows, reduced

    def for_each_in_radius(
        self, queries: ArrayLike, radii: ArrayLike, callback: Callable[..., None], n_jobs: int | None = None
    ) -> None:
        """Call `callback(chosen, query, row, reduced)`, on any thread, with bounded batches of pairs.

        `chosen` numbers some queries, each in one batch only, and `query` ascends through indices into it.
        Each `row` is a representative within the query's radius.
        """
        queries = as_queries(queries, self.rows.shape[1])
        radii = np.broadcast_to(np.asarray(radii, np.float64), len(queries))

        def filter_pairs(found: CandidateRows) -> None:
            listed = np.arange(found.counts.max()) < found.counts[:, None]
            query = np.repeat(np.arange(len(found.counts)), found.counts)
            row, reduced = (part[:, : listed.shape[1]][listed] for part in (found.rows, found.reduced))
            inside = reduced <= radii[found.queries][query]
            callback(found.queries, query[inside], row[inside], reduced[inside])

        self._filter.search(queries, SearchSpec(0, radii), filter_pairs, n_jobs)

    def representatives_of(self, rows: Array) -> Array:
        return rows if self._representative is None else self._representative[rows]

    def sum_duplicates(self, values: Any) -> Any:
        """`values`, one for each row, with those of all duplicates summed in their representative's."""
        if self._representative is None:
            return values
        count = len(self._representative)
        return (
            sparse.csr_array((np.ones(count), (self._representative, np.arange(count))), (count, count))
            @ values
        )

    def _expand_duplicates(self, query: Array, row: Array, reduced: Array) -> tuple[Array, Array, Array]:
        if self._representative is None:
            return query, row, reduced
        members, starts, counts = self._duplicate_groups
        repeats = counts[row]
        return (
            query.repeat(repeats),
            members[concatenated_ranges(starts[row], repeats)],
            reduced.repeat(repeats),
        )

    @cached_property
    def _duplicate_groups(self) -> tuple[Array, Array, Array]:
        """The rows sorted by representative; where each one's group starts; and its size."""
        distinct = self.representatives_of(np.arange(len(self.rows)))
        counts = np.bincount(distinct)
        return np.argsort(distinct, kind="stable").astype(np.int32), counts.cumsum() - counts, counts


def weighted_sums(n_queries: int, query: Array, row: Array, factors: ArrayLike, values: Any) -> Array:
    """For each query, the sum of its rows' `values` times their factors. `query` must ascend."""
    starts = np.searchsorted(query, np.arange(n_queries + 1))
    pairs = sparse.csr_array((np.broadcast_to(factors, len(row)), row, starts), (n_queries, values.shape[0]))
    sums = pairs @ values
    return np.asarray(sums.toarray() if sparse.issparse(sums) else sums)


def concatenated_ranges(starts: Array, counts: Array) -> Array:
    """The `counts[i]` integers from each `starts[i]` on, in one array."""
    indices: Array = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    return indices


class BoundaryTies(NamedTuple):
    """For queries whose last neighbour ties with rows beyond: the sums of all that tie, then their weight."""

    queries: Array
    sums: Array


def vote_sums(
    near: RankedNeighbors, columns: Array, amounts: Array, n_columns: int, ties: BoundaryTies, ks: Array
) -> Array:
    """Of shape (ks, queries, columns). Row r holds `amounts[r, i]` in column `columns[r, i]`."""
    tie_index, sums = np.zeros(len(near.rows), np.int64), np.empty((len(ks) + 2, len(near.rows), n_columns))
    if len(ties.queries):
        tie_index[ties.queries] = np.arange(1, len(ties.queries) + 1)
    sum_votes(near, columns, amounts, tie_index, ties.sums, ks, sums)
    return sums[:-2]
