"""What each shard computes for a batch of queries, as states that merge.

Votes merge too, so rows that tie at the k-th distance in different shards still share what is left of k.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from rarekin.core.arrays import Array
from rarekin.engine.metrics import Metric
from rarekin.engine.neighbors import merge_nearest
from rarekin.estimators.neighborhoods import KNearest, SearchIndex
from rarekin.estimators.neighbors.aggregation import (
    QueryBatch,
    VoteAccumulator,
    Weights,
    named_factors,
    vote_factors,
)


@dataclass(frozen=True)
class Shard:
    start: int
    index: SearchIndex
    accumulator: Any = None


class Reduction(Protocol):
    """Each shard computes a state alone, and the states merge, in the order of their shards."""

    @property
    def width(self) -> int:
        """About how many numbers a state holds for each query."""

    def scan(self, shard: Any, queries: Array) -> Any: ...

    def merge(self, states: Sequence[Any]) -> Any: ...


class LogSums:
    """The state is the log of a kernel sum. If each shard's is within a tolerance, so is their total."""

    width = 1

    def scan(self, shard: Any, queries: Array) -> Array:
        return np.asarray(shard.log_sums(queries, None, None))

    def merge(self, states: Sequence[Array]) -> Array:
        return np.asarray(np.logaddexp.reduce(states))


@dataclass(frozen=True)
class TopK:
    """The state is the reduced distances and the numbers, among all rows, of up to k rows."""

    k: int

    @property
    def width(self) -> int:
        return self.k

    def scan(self, shard: Shard, queries: Array) -> tuple[Array, Array]:
        reduced, rows = shard.index.nearest(queries, min(self.k, shard.index.n_rows))
        return reduced, rows + shard.start

    def merge(self, states: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        return merge_nearest(states, self.k)


class TopKVotes(NamedTuple):
    """For each query, nearest first: an entry for each row inside the k-th distance, then one for all on it.

    Zero-weight entries at that same distance pad the end. So the size is bounded, however many rows tie.
    """

    reduced: Array  # Of shape (queries, entries).
    values: Array  # Of shape (queries, entries, columns + 1): weight times amounts, then the weight.


@dataclass(frozen=True)
class NearestVotes:
    k: int
    weights: Weights
    metric: Metric
    n_columns: int

    @property
    def width(self) -> int:
        return (self.k + 1) * (self.n_columns + 2)

    def scan(self, shard: Shard, queries: Array) -> TopKVotes:
        batch = QueryBatch(queries, None, "uniform", None)
        k_nearest = shard.accumulator.weighted.k_nearest(queries, self.k, None, None, self.width)
        batches = [self._trimmed(_shard_votes(shard.accumulator, batch, near)) for near in k_nearest]
        most = max(batch.reduced.shape[1] for batch in batches)
        return TopKVotes(*map(np.concatenate, zip(*(_padded(batch, most) for batch in batches), strict=True)))

    def merge(self, states: Sequence[TopKVotes]) -> TopKVotes:
        """The k-th distance of all is at most each shard's own, so none has left out a row that counts."""
        reduced, values = (np.concatenate(arrays, axis=1) for arrays in zip(*states, strict=True))
        order = np.arange(len(reduced))[:, None], reduced.argsort(axis=1, kind="stable")
        return self._trimmed(TopKVotes(reduced[order], values[order]))

    def sums(self, state: TopKVotes) -> Array:
        values, weights = state.values[:, :, :-1].copy(), state.values[:, :, -1]
        tied = np.arange(len(values)), (state.reduced < state.reduced[:, -1:]).sum(axis=1)
        left = self.k - (weights.sum(axis=1) - weights[tied])
        factors = vote_factors(self.weights, self.metric.distances(state.reduced), weights, self.k)
        values *= factors[:, :, None]
        values[tied] = values[tied] * np.minimum(left, weights[tied])[:, None] / weights[tied][:, None]
        return np.asarray(values.sum(axis=1))

    def _trimmed(self, votes: TopKVotes) -> TopKVotes:
        reduced, values = votes
        queries, weights = np.arange(len(reduced)), values[:, :, -1].cumsum(axis=1)
        kth = reduced[queries, (weights < np.minimum(self.k, weights[:, -1:])).sum(axis=1), None]
        inside = reduced < kth
        n_inside = inside.sum(axis=1)
        kept = slice(None), slice(n_inside.max() + 1)
        trimmed = np.where(inside[kept][:, :, None], values[kept], 0)
        trimmed[queries, n_inside] = values.sum(axis=1, where=(reduced == kth)[:, :, None])
        return TopKVotes(np.minimum(reduced[kept], kth), trimmed)


@dataclass(frozen=True)
class AllVotes:
    """When every row votes. The state is the nearest row's distance, and sums that are relative to it."""

    weights: Weights
    metric: Metric
    n_columns: int

    @property
    def width(self) -> int:
        return self.n_columns + 1

    def scan(self, shard: Shard, queries: Array) -> tuple[Array, Array]:
        nearest = self.metric.distances(shard.index.nearest(queries, 1)[0])
        return nearest, shard.accumulator.sum_all(QueryBatch(queries, None, self.weights, None))

    def merge(self, states: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        distances, sums = map(np.array, zip(*states, strict=True))
        nearest = distances.min(axis=0)
        if self.weights == "distance":
            sums *= named_factors(self.weights, distances, nearest)
        return nearest, sums.sum(axis=0)

    def sums(self, state: tuple[Array, Array]) -> Array:
        return state[1]


def _shard_votes(accumulator: VoteAccumulator, batch: QueryBatch, near: KNearest) -> TopKVotes:
    values = (
        accumulator.as_matrix(near.rows.ravel(), near.repeats.ravel()).toarray().reshape(*near.rows.shape, -1)
    )
    if len(near.tie_overflow):
        # More rows tie with the last than were fetched, so their sum replaces those that were.
        reduced = near.reduced[near.tie_overflow]
        values[near.tie_overflow] *= (reduced < reduced[:, -1:])[:, :, None]
        values[near.tie_overflow, -1] = accumulator.boundary_ties(batch, near).sums
    return TopKVotes(near.reduced, values)


def _padded(votes: TopKVotes, count: int) -> TopKVotes:
    more = (0, 0), (0, count - votes.reduced.shape[1])
    return TopKVotes(np.pad(votes.reduced, more, "edge"), np.pad(votes.values, (*more, (0, 0))))
