"""What CCW-kNN and cost-sensitive kNN share: a weighted vote among the k nearest rows."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rarekin.estimators.rivals.neighbourly import Electorate, NeighbourRival, Shares
from rarekin.estimators.rivals.rows import Floats, Integers, summed
from rarekin.notes import note


class Votes(NamedTuple):
    """The training rows that speak for a run of queries. `query` counts from the start of the run."""

    queries: slice
    query: Integers
    row: Integers
    vote: Floats


class WeightedRival(NeighbourRival):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the rows, which must be numbers. A whole `sample_weight` equals repeating the row."""
        super().fit(X, y, sample_weight)
        if self.n_neighbors > round(total := self._class_weights.sum()):
            note(
                f"n_neighbors is {self.n_neighbors}, but there are only {total:.0f} training rows. "
                "All of them vote."
            )
        return self

    def _prepare(self) -> None:
        super()._prepare()
        self._everyone = Electorate(self._X, self._repeats, self._order, self.n_jobs)

    @abstractmethod
    def _votes(self, queries: Floats) -> Iterator[Votes]:
        """The votes for all the queries, in order, in runs of bounded size."""

    def _tally(self, votes: Votes) -> Floats:
        """The summed votes for each query of the run and each class."""
        n_queries, n_classes = votes.queries.stop - votes.queries.start, len(self.classes_)
        cells = votes.query * n_classes + self._codes[votes.row]
        return summed(cells, votes.vote, n_queries * n_classes).reshape(n_queries, n_classes)

    def _shares(self, queries: Floats, n: int | None) -> Iterator[Shares]:
        for votes in self._votes(queries):
            totals = self._tally(votes)[votes.query, self._codes[votes.row]]
            yield Shares(
                votes.queries.start + votes.query, votes.row, votes.vote / np.where(totals, totals, 1)
            )

    def _class_votes(self, queries: Floats) -> Floats:
        return np.concatenate([self._tally(votes) for votes in self._votes(queries)])


def inverse_distances(query: Integers, distance: Floats) -> Floats:
    """1/d, in units of each query's nearest row. Where a row is at distance 0, only such rows count."""
    nearest = np.full(query.max() + 1, np.inf)
    np.minimum.at(nearest, query, distance)
    farther = distance > nearest[query]
    factors: Floats = np.divide(nearest[query], distance, out=np.ones(len(query)), where=farther)
    return factors
