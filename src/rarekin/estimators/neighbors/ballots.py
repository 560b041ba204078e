"""Adds up what the rows near each query hold: votes for classes, or targets to average."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rarekin.engine.neighbors import BoundaryTies, RankedNeighbors, vote_sums, weighted_sums
from rarekin.estimators.neighbors.weighting import Weights, named_factors, vote_factors
from rarekin.estimators.voting import Array, Nearby, Voters

_NO_SHELLS = BoundaryTies(np.empty(0, np.int64), np.empty((0, 0)))


class Poll(NamedTuple):
    queries: Any
    # For queries that are training rows, their numbers: one copy of each then stays out.
    own: Array | None
    weights: Weights
    n_jobs: int | None


class Ballots:
    """Row r adds `amounts[r, i]`, times its vote, to column `columns[r, i]` of a query's sums."""

    def __init__(self, voters: Voters, columns: Array, amounts: Array, n_columns: int) -> None:
        self.voters, self.n_columns = voters, n_columns
        self._columns, self._amounts = np.array(columns, np.int32, order="C"), np.array(amounts, order="C")

    def of_nearest(self, poll: Poll, ks: Array) -> Iterator[tuple[Nearby, Array]]:
        """Batches of sums, of shape (ks, queries, columns), from one search. The ks ascend."""
        width = len(ks) * self.n_columns + (math.ceil(ks[-1]) if callable(poll.weights) else 0)
        for near in self.voters.nearby(poll.queries, ks[-1], poll.own, poll.n_jobs, width):
            shells = self.shells(poll, near) if len(near.spilling) else _NO_SHELLS
            distances, sums = self.voters.index.metric.distances(near.reduced), []
            # What a function gives one rank may depend on the others, and so on k.
            for some in ks[:, None] if callable(poll.weights) else [ks]:
                factors = vote_factors(poll.weights, distances, near.repeats, some[-1])
                neighbours = RankedNeighbors(near.reduced, near.rows, near.repeats, factors)
                sums.append(vote_sums(neighbours, self._columns, self._amounts, self.n_columns, shells, some))
            yield near, sums[0] if len(sums) == 1 else np.concatenate(sums)

    def of_everyone(self, poll: Poll) -> Array:
        """The sums over all rows, with no sorting. `weights` must be a name."""
        if poll.weights in ("uniform", None):
            everyone = np.tile(self._pooled.sum(axis=0), (poll.queries.shape[0], 1))
            return (everyone if poll.own is None else everyone - self._own_copies(poll.own).toarray())[:, :-1]
        radii = np.full(poll.queries.shape[0], math.inf)
        return self._sums_in_reach(poll, radii, on_the_radius=False)[:, :-1]

    def shells(self, poll: Poll, near: Nearby) -> BoundaryTies:
        chosen = near.queries.start + near.spilling
        own = None if poll.own is None else poll.own[chosen]
        tied = Poll(poll.queries[chosen], own, "uniform", poll.n_jobs)
        return BoundaryTies(near.spilling, self._sums_in_reach(tied, near.reduced[near.spilling, -1], True))

    def _sums_in_reach(self, poll: Poll, radii: Array, on_the_radius: bool) -> Array:
        index, values, sums = self.voters.index, self._pooled, np.empty((len(radii), self.n_columns + 1))

        def take(chosen: Array, query: Array, leader: Array, reduced: Array) -> None:
            counted = reduced == radii[chosen][query] if on_the_radius else np.ones(len(query), bool)
            if poll.own is not None:
                own = poll.own[chosen]
                is_own = leader == index.representatives_of(own)[query]
                # Where a row has no copy left, it is dropped: taking it away afterwards would lose digits.
                counted[is_own] &= self._pooled_weights[leader[is_own]] > self._own_weights(
                    own[query[is_own]]
                )
                is_own = is_own[counted]
            query, leader, distances = (
                query[counted],
                leader[counted],
                index.metric.distances(reduced[counted]),
            )
            nearest = np.full(len(chosen), math.inf)
            np.minimum.at(nearest, query, distances)
            factors = named_factors(poll.weights, distances, nearest[query])
            sums[chosen] = weighted_sums(len(chosen), query, leader, factors, values)
            if poll.own is not None:
                copies = self._own_copies(own[query[is_own]]).toarray()
                sums[chosen[query[is_own]]] -= copies * factors[is_own, None]

        index.for_each_in_radius(poll.queries, radii, take, poll.n_jobs)
        return sums

    def _own_weights(self, rows: Array) -> Array:
        return np.minimum(self.voters.repeats[rows], 1)

    def _own_copies(self, rows: Array) -> Any:
        return self.as_matrix(rows, self._own_weights(rows))

    @cached_property
    def _pooled(self) -> Any:
        return self.voters.index.sum_duplicates(self.as_matrix(slice(None), self.voters.repeats))

    @cached_property
    def _pooled_weights(self) -> Array:
        return np.asarray(self.voters.index.sum_duplicates(self.voters.repeats))

    def as_matrix(self, rows: Array | slice, weights: Array) -> Any:
        """What these rows hold, then 1, times their weights."""
        values = np.column_stack([self._amounts[rows] * weights[:, None], weights])
        columns = np.column_stack([self._columns[rows], np.full(len(weights), self.n_columns)])
        starts = np.arange(0, values.size + 1, values.shape[1])
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(weights), self.n_columns + 1))
