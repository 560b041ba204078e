"""What CCW-kNN and cost-sensitive kNN share: a weighted vote among the k nearest rows."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rarekin.errors import RarekinWarning
from rarekin.estimators.rivals.neighbourly import Electorate, NeighbourRival
from rarekin.estimators.rivals.rows import Floats, Integers


class WeightedRival(NeighbourRival):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the rows, which must be numbers. A whole `sample_weight` equals repeating the row."""
        super().fit(X, y, sample_weight)
        if self.n_neighbors > round(total := self._class_weights.sum()):
            warnings.warn(
                f"n_neighbors is {self.n_neighbors}, but there are only {total:.0f} training rows. "
                "All of them vote.",
                RarekinWarning,
                stacklevel=2,
            )
        return self

    def _prepare(self) -> None:
        super()._prepare()
        self._everyone = Electorate(self._X, self._repeats, self._order, self.n_jobs)

    def _class_votes(self, queries: Floats) -> Floats:
        return np.concatenate([self._tally(votes) for votes in self._votes(queries)])


def inverse_distances(query: Integers, distance: Floats) -> Floats:
    """1/d, in units of each query's nearest row. Where a row is at distance 0, only such rows count."""
    nearest = np.full(query.max() + 1, np.inf)
    np.minimum.at(nearest, query, distance)
    farther = distance > nearest[query]
    factors: Floats = np.divide(nearest[query], distance, out=np.ones(len(query)), where=farther)
    return factors
