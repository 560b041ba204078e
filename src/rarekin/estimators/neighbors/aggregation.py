"""Turns neighbourhoods into predictions: the choice of k, distance weights, and sums of votes or targets."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rarekin.core import limits
from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.engine.neighbors import BoundaryTies, RankedNeighbors, vote_sums, weighted_sums
from rarekin.estimators.neighborhoods import KNearest, NeighborPairs, WeightedIndex, distinct_queries
from rarekin.estimators.validation import require_choice, require_count

Weights = str | Callable[[Array], ArrayLike] | None

WEIGHT_NAMES = "uniform", "distance", "inverse", None
_INVERSE_OFFSET = 0.001
_MAX_RANKS = 20_000_000
_NO_TIES = BoundaryTies(np.empty(0, np.int64), np.empty((0, 0)))


def check_vote_parameters(n_neighbors: int | str, weights: Weights, *rules: str) -> None:
    if isinstance(n_neighbors, str):
        require_choice("n_neighbors, unless it is a number,", n_neighbors, "sqrt", "all", *rules)
    else:
        require_count("n_neighbors", n_neighbors)
    if not callable(weights):
        require_choice("weights, unless it is a function,", weights, *WEIGHT_NAMES)


def resolve_k(n_neighbors: int | str, n_copies: int, *, warn: bool = False) -> int:
    """k for "all", "sqrt" or a number, among samples that weigh `n_copies`. It is never above that."""
    if isinstance(n_neighbors, str):
        return n_copies if n_neighbors == "all" else round(math.sqrt(n_copies))
    require_count("n_neighbors", n_neighbors)
    if warn and n_neighbors > n_copies:
        note(f"n_neighbors is {n_neighbors}, but there are only {n_copies} rows. All vote.")
    return min(int(n_neighbors), n_copies)


def named_factors(weights: Weights, distances: Array, nearest: Array) -> Array:
    """1/d is scaled so that the nearest row's is 1: it then can't overflow, and exact matches vote alone."""
    if weights == "distance":
        return np.divide(nearest, distances, out=np.ones(distances.shape), where=distances > nearest)
    return 1 / (distances + _INVERSE_OFFSET) if weights == "inverse" else np.ones(distances.shape)


def vote_factors(weights: Weights, distances: Array, repeats: Array, k: float) -> Array:
    """For each query's fetched rows, nearest first."""
    if callable(weights):
        return _call_weights(weights, distances, repeats, k)
    return named_factors(weights, distances, distances[:, :1])


def _call_weights(weights: Callable[[Array], Any], distances: Array, repeats: Array, k: float) -> Array:
    """The function sees exactly k distances a query, as in scikit-learn. Ties get their ranks' mean."""
    n_ranks, ends = math.ceil(k), repeats.cumsum(axis=1)
    limits.require(n_ranks, _MAX_RANKS, "With a function for weights, k", "Use smaller sample weights.")
    queries = np.arange(len(ends))[:, None]
    first_ranks = np.minimum(np.ceil(ends - repeats - 1e-9), n_ranks).astype(np.int64)
    row_at_rank = np.zeros((len(ends), n_ranks + 1), np.int64)
    np.maximum.at(row_at_rank, (queries, first_ranks), np.arange(ends.shape[1]))
    row_at_rank = np.maximum.accumulate(row_at_rank[:, :-1], axis=1)

    given = np.asarray(weights(distances[queries, row_at_rank]), np.float64)
    if given.shape != row_at_rank.shape:
        raise RarekinError(f"weights gave shape {given.shape} for distances of shape {row_at_rank.shape}.")
    is_new = np.ones(distances.shape, bool)
    is_new[:, 1:] = distances[:, 1:] != distances[:, :-1]
    ties = is_new.cumsum().reshape(distances.shape) - 1
    sums, counts = (
        np.bincount(ties[queries, row_at_rank].ravel(), values, ties[-1, -1] + 1)[ties]
        for values in (given.ravel(), None)
    )
    # A row lighter than one copy may hold no rank of its own.
    shared_rank = given[queries, np.minimum(ends - repeats, n_ranks - 1).astype(np.int64)]
    return np.asarray(np.where(counts > 0, sums / np.maximum(counts, 1), shared_rank))


class QueryBatch(NamedTuple):
    queries: Any
    # For queries that are training rows, their numbers: one copy of each then stays out.
    own: Array | None
    weights: Weights
    n_jobs: int | None


class VoteAccumulator:
    """Row r adds `amounts[r, i]`, times its vote, to column `columns[r, i]` of a query's sums."""

    def __init__(self, weighted: WeightedIndex, columns: Array, amounts: Array, n_columns: int) -> None:
        self.weighted, self.n_columns = weighted, n_columns
        self._columns, self._amounts = np.array(columns, np.int32, order="C"), np.array(amounts, order="C")

    @classmethod
    def for_targets(cls, weighted: WeightedIndex, targets: Array) -> Self:
        """Sums each output's targets, and in a last column the votes. `weighted_means` divides them."""
        amounts = np.column_stack([targets, np.ones(len(targets))])
        n_columns = amounts.shape[1]
        return cls(weighted, np.broadcast_to(np.arange(n_columns), amounts.shape), amounts, n_columns)

    def sum_nearest(self, batch: QueryBatch, ks: Array) -> Iterator[tuple[KNearest, Array]]:
        """Batches of sums, of shape (ks, queries, columns), from one search. The ks ascend."""
        width = len(ks) * self.n_columns + (math.ceil(ks[-1]) if callable(batch.weights) else 0)
        for near in self.weighted.k_nearest(batch.queries, ks[-1], batch.own, batch.n_jobs, width):
            boundary_ties = self.boundary_ties(batch, near) if len(near.tie_overflow) else _NO_TIES
            distances, sums = self.weighted.index.metric.distances(near.reduced), []
            # What a function gives one rank may depend on the others, and so on k.
            for some in ks[:, None] if callable(batch.weights) else [ks]:
                factors = vote_factors(batch.weights, distances, near.repeats, some[-1])
                neighbours = RankedNeighbors(near.reduced, near.rows, near.repeats, factors)
                sums.append(
                    vote_sums(neighbours, self._columns, self._amounts, self.n_columns, boundary_ties, some)
                )
            yield near, sums[0] if len(sums) == 1 else np.concatenate(sums)

    def sum_all(self, batch: QueryBatch) -> Array:
        """The sums over all rows, with no sorting. `weights` must be a name."""
        if batch.weights in ("uniform", None):
            totals = np.tile(self._merged_values.sum(axis=0), (batch.queries.shape[0], 1))
            return (totals if batch.own is None else totals - self._own_copies(batch.own).toarray())[:, :-1]
        radii = np.full(batch.queries.shape[0], math.inf)
        return self._sums_in_radius(batch, radii, on_the_radius=False)[:, :-1]

    def boundary_ties(self, batch: QueryBatch, near: KNearest) -> BoundaryTies:
        chosen, radii = near.queries.start + near.tie_overflow, near.reduced[near.tie_overflow, -1]
        if batch.own is not None:
            tied = QueryBatch(batch.queries[chosen], batch.own[chosen], "uniform", batch.n_jobs)
            return BoundaryTies(near.tie_overflow, self._sums_in_radius(tied, radii, True))
        distinct, inverse = distinct_queries(batch.queries[chosen])
        tied = QueryBatch(batch.queries[chosen[distinct]], None, "uniform", batch.n_jobs)
        return BoundaryTies(near.tie_overflow, self._sums_in_radius(tied, radii[distinct], True)[inverse])

    def _sums_in_radius(self, batch: QueryBatch, radii: Array, on_the_radius: bool) -> Array:
        index = self.weighted.index
        values = self._merged_values
        sums = np.empty((len(radii), self.n_columns + 1))

        def callback(chosen: Array, query: Array, row: Array, reduced: Array) -> None:
            counted = reduced == radii[chosen][query] if on_the_radius else np.ones(len(query), bool)
            if batch.own is not None:
                own = batch.own[chosen]
                is_own = row == index.representatives_of(own)[query]
                # A row with no copy left is dropped: subtracting it afterwards would lose digits.
                own_weights = self._own_weights(own[query[is_own]])
                counted[is_own] &= self._merged_repeats[row[is_own]] > own_weights
                is_own = is_own[counted]
            query, row, distances = query[counted], row[counted], index.metric.distances(reduced[counted])
            nearest = np.full(len(chosen), math.inf)
            np.minimum.at(nearest, query, distances)
            factors = named_factors(batch.weights, distances, nearest[query])
            sums[chosen] = weighted_sums(len(chosen), query, row, factors, values)
            if batch.own is not None:
                copies = self._own_copies(own[query[is_own]]).toarray()
                sums[chosen[query[is_own]]] -= copies * factors[is_own, None]

        index.for_each_in_radius(batch.queries, radii, callback, batch.n_jobs)
        return sums

    def _own_weights(self, rows: Array) -> Array:
        return np.minimum(self.weighted.repeats[rows], 1)

    def _own_copies(self, rows: Array) -> Any:
        return self.as_matrix(rows, self._own_weights(rows))

    @cached_property
    def _merged_values(self) -> Any:
        return self.weighted.index.sum_duplicates(self.as_matrix(slice(None), self.weighted.repeats))

    @cached_property
    def _merged_repeats(self) -> Array:
        return np.asarray(self.weighted.index.sum_duplicates(self.weighted.repeats))

    def as_matrix(self, rows: Array | slice, weights: Array) -> Any:
        """What these rows hold, then 1, times their weights."""
        values = np.column_stack([self._amounts[rows] * weights[:, None], weights])
        columns = np.column_stack([self._columns[rows], np.full(len(weights), self.n_columns)])
        starts = np.arange(0, values.size + 1, values.shape[1])
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(weights), self.n_columns + 1))


def pair_votes(weighted: WeightedIndex, pairs: NeighborPairs, weights: Weights, k: int) -> Array:
    """Each neighbour's own vote. Only a query's first rows get a factor: the rest tie with the last."""
    counts = np.bincount(pairs.query)
    starts, ranks = counts.cumsum() - counts, np.arange(weighted.rows_for(k))
    indices = starts[:, None] + np.minimum(ranks, counts[:, None] - 1)
    factors = vote_factors(weights, pairs.distance[indices], weighted.repeats[pairs.row[indices]], k)
    rank = np.minimum(np.arange(len(pairs.row)) - starts[pairs.query], ranks[-1])
    votes: Array = pairs.share * factors[pairs.query, rank]
    return votes


def normalize_votes(sums: Array, totals: Array) -> Array:
    if np.count_nonzero(totals) < totals.size:
        raise RarekinError(
            "All the neighbours of some query have zero weight. Change weights or class_weight so that "
            "each query gets a vote."
        )
    return np.asarray(sums / totals)


def check_normalize(normalize: bool, target_shape: tuple[int, ...]) -> None:
    require_choice("normalize", normalize, True, False)
    if normalize and not target_shape:
        raise RarekinError(f"{option('normalize', True)} needs a target with several columns; y has one.")


def weighted_means(sums: Array, normalize: bool, target_shape: tuple[int, ...]) -> Array:
    """From the sums of `VoteAccumulator.for_targets`."""
    means = normalize_votes(sums[:, :-1], sums[:, -1:])
    if normalize:
        totals = means.sum(axis=1, keepdims=True)
        means /= np.where(totals == 0, 1, totals)
    return means.reshape(-1, *target_shape)
