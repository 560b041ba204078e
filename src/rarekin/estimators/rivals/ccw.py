"""kNN with class confidence weights."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from rarekin.estimators.rivals.mixture import log_densities, variances
from rarekin.estimators.rivals.rows import Floats, Integers, distinct_rows
from rarekin.estimators.rivals.weighted import Votes, WeightedRival, inverse_distances
from rarekin.estimators.validation import require_choice, require_count
from rarekin.state import SavedState


class CCWClassifier(WeightedRival):
    """kNN with class confidence weights (Liu and Chawla 2011).

    Each of the k nearest rows votes with the density of its own class at that row, which does not depend on
    how large the class is. The density is a Gaussian mixture with diagonal covariances.

    Parameters
    ----------
    n_neighbors : int, default=3
        k. Rows tied at the k-th distance share the remaining votes.
    weights : {"uniform", "distance", "additive"}, default="uniform"
        A further factor for a row at distance d: 1, 1/d (the paper's MI), or 1 - d/d_max (its AI), where
        d_max is the diagonal of the box around the training rows.
    n_components : int, default=1
        The number of Gaussians in each class's mixture.
    random_state : int, RandomState or None, default=0
        Seeds the mixtures, if they have more than one component.
    pos_label : label, default=None
        The positive class. None is the rarest.
    n_jobs : int, default=None
        The number of threads. None uses every CPU.

    Attributes
    ----------
    log_weights_ : ndarray of shape (n_samples,)
        The log of each training row's class confidence weight.
    pos_label_ : label
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        weights: str = "uniform",
        n_components: int = 1,
        random_state: Any = 0,
        pos_label: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.n_components = n_components
        self.random_state = random_state
        self.pos_label = pos_label
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Weigh the rows, which must be numbers. A whole `sample_weight` equals repeating the row."""
        super().fit(X, y, sample_weight)
        rows, weights, order, sets = distinct_rows(self._X, self._codes, self._repeats)
        # In units of the widest column, so that squares neither overflow nor vanish. Measuring from a row
        # makes a constant column exactly 0.
        unit = float(np.ptp(self._X[rows], axis=0).max()) or 1.0
        scaled = (self._X[rows] - self._X[rows[0]]) / unit
        floor = 1e-9 * (float(variances(scaled, weights).max()) or 1.0)
        logs, random = np.empty(len(rows)), check_random_state(self.random_state)
        for code in np.flatnonzero(self._class_weights):
            own = self._codes[rows] == code
            logs[own] = log_densities(scaled[own], weights[own], self.n_components, floor, random)
        self.log_weights_ = np.full(len(self._X), -np.inf)
        self.log_weights_[order] = logs[sets] - self.n_features_in_ * np.log(unit)
        return self

    def _prepare(self) -> None:
        require_choice("weights", self.weights, "uniform", "distance", "additive")
        require_count("n_components", self.n_components)
        super()._prepare()
        self._diagonal = float(np.hypot.reduce(np.ptp(self._X[self._order], axis=0))) or 1.0

    def _probabilities(self, queries: Floats) -> Floats:
        votes = self._class_votes(queries)
        shares: Floats = votes / votes.sum(axis=1, keepdims=True)
        return shares

    def _votes(self, queries: Floats) -> Iterator[Votes]:
        for batch in self._everyone.weighted.pairs(queries, self.n_neighbors, n_jobs=self.n_jobs):
            row = self._everyone.rows[batch.row]
            with np.errstate(divide="ignore"):
                logs = self.log_weights_[row] + np.log(
                    batch.share * self._factors(batch.query, batch.distance)
                )
            largest = np.full(batch.query.max() + 1, -np.inf)
            np.maximum.at(largest, batch.query, logs)
            yield Votes(batch.queries, batch.query, row, np.exp(logs - largest[batch.query]))

    def _factors(self, query: Integers, distance: Floats) -> Floats:
        if self.weights == "uniform":
            return np.ones(len(query))
        if self.weights == "distance":
            return inverse_distances(query, distance)
        factors = np.maximum(0, 1 - distance / self._diagonal)
        return np.where(np.bincount(query, factors)[query] > 0, factors, 1)

    def _export_state(self) -> dict[str, Any]:
        return {**super()._export_state(), "log_weights": self.log_weights_}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self.log_weights_ = state.array("log_weights", ("rows",), finite=False)
        state.require(np.isfinite(self.log_weights_[self._order]).all(), "log_weights", "are not finite")
