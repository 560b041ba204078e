"""The neighbours' votes as states that merge, so that rows tied in different shards share the last place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rarekin.arrays import Array
from rarekin.cluster.nearest import Shard
from rarekin.engine.metrics import Metric
from rarekin.estimators.neighborhoods import KNearest
from rarekin.estimators.neighbors.aggregation import (
    QueryBatch,
    VoteAccumulator,
    Weights,
    named_factors,
    vote_factors,
)


class Places(NamedTuple):
    """For each query, nearest first: a place for each row nearer than the k-th, then one for all at the k-th.

    Weightless places at that same distance fill the end. So the size is bounded, however many rows tie.
    """

    reduced: Array  # Of shape (queries, places).
    held: Array  # Of shape (queries, places, columns + 1): weight times ballot, then the weight.


@dataclass(frozen=True)
class NearestVotes:
    k: int
    weights: Weights
    metric: Metric
    n_columns: int

    @property
    def width(self) -> int:
        return (self.k + 1) * (self.n_columns + 2)

    def scan(self, shard: Shard, queries: Array) -> Places:
        batch_ = QueryBatch(queries, None, "uniform", None)
        k_nearest = shard.accumulator.weighted.k_nearest(queries, self.k, None, None, self.width)
        batches = [self._trimmed(_places(shard.accumulator, batch_, near)) for near in k_nearest]
        most = max(batch.reduced.shape[1] for batch in batches)
        return Places(*map(np.concatenate, zip(*(_padded(batch, most) for batch in batches), strict=True)))

    def merge(self, states: Sequence[Places]) -> Places:
        """The k-th distance of all is at most each shard's own, so none has left out a row that counts."""
        reduced, held = (np.concatenate(arrays, axis=1) for arrays in zip(*states, strict=True))
        order = np.arange(len(reduced))[:, None], reduced.argsort(axis=1, kind="stable")
        return self._trimmed(Places(reduced[order], held[order]))

    def sums(self, state: Places) -> Array:
        held, weights = state.held[:, :, :-1].copy(), state.held[:, :, -1]
        tied = np.arange(len(held)), (state.reduced < state.reduced[:, -1:]).sum(axis=1)
        left = self.k - (weights.sum(axis=1) - weights[tied])
        factors = vote_factors(self.weights, self.metric.distances(state.reduced), weights, self.k)
        held *= factors[:, :, None]
        held[tied] = held[tied] * np.minimum(left, weights[tied])[:, None] / weights[tied][:, None]
        return np.asarray(held.sum(axis=1))

    def _trimmed(self, places: Places) -> Places:
        reduced, held = places
        queries, weights = np.arange(len(reduced)), held[:, :, -1].cumsum(axis=1)
        kth = reduced[queries, (weights < np.minimum(self.k, weights[:, -1:])).sum(axis=1), None]
        inside = reduced < kth
        n_inside = inside.sum(axis=1)
        kept = slice(None), slice(n_inside.max() + 1)
        trimmed = np.where(inside[kept][:, :, None], held[kept], 0)
        trimmed[queries, n_inside] = held.sum(axis=1, where=(reduced == kth)[:, :, None])
        return Places(np.minimum(reduced[kept], kth), trimmed)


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


def _places(accumulator: VoteAccumulator, batch_: QueryBatch, near: KNearest) -> Places:
    held = (
        accumulator.as_matrix(near.rows.ravel(), near.repeats.ravel()).toarray().reshape(*near.rows.shape, -1)
    )
    if len(near.tie_overflow):
        # More rows tie with the last than were fetched, so their sum takes the place of those that were.
        tie_overflow = near.reduced[near.tie_overflow]
        held[near.tie_overflow] *= (tie_overflow < tie_overflow[:, -1:])[:, :, None]
        held[near.tie_overflow, -1] = accumulator.boundary_ties(batch_, near).sums
    return Places(near.reduced, held)


def _padded(places: Places, count: int) -> Places:
    more = (0, 0), (0, count - places.reduced.shape[1])
    return Places(np.pad(places.reduced, more, "edge"), np.pad(places.held, (*more, (0, 0))))
