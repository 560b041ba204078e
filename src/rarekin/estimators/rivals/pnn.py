"""Positive-biased nearest neighbours."""

from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rarekin.estimators.rivals.rows import Floats
from rarekin.estimators.rivals.walking import Side, WalkingRival, wilson_bound
from rarekin.estimators.validation import require_number
from rarekin.notes import note


class PNNClassifier(WalkingRival):
    """Positive-biased nearest neighbours (Zhang and Li 2013), for two classes.

    The neighbourhood grows until it holds enough positive rows for a majority of k. If its share of negatives
    is significantly below the whole table's, it counts as if it had only k rows. Rows at equal distances
    enter together.

    Parameters
    ----------
    n_neighbors : int, default=3
        k, which should be odd. It shrinks if the table has too few positive rows for a majority.
    alpha : float, default=0.1
        The one-sided level of the bounds on the share of negatives.
    pos_label : label, default=None
        The positive class. None is the rarest.
    n_jobs : int, default=None
        The number of threads. None uses every CPU.

    Attributes
    ----------
    upper_share_ : float
        The upper bound on the negatives' share of the table.
    pos_label_ : label
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
    """

    def __init__(
        self, n_neighbors: int = 3, alpha: float = 0.1, pos_label: Any = None, n_jobs: int | None = None
    ) -> None:
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.pos_label = pos_label
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the rows, which must be numbers. A whole `sample_weight` equals repeating the row."""
        super().fit(X, y, sample_weight)
        if self.n_neighbors % 2 == 0:
            note(
                f"With an even n_neighbors ({self.n_neighbors}), PNN's correction gives a score of exactly "
                "0.5, which flags nothing. Choose an odd number."
            )
        return self

    def _prepare(self) -> None:
        require_number("alpha", self.alpha, most=0.5)
        super()._prepare()
        total = self._n_positive + self._n_negative
        self._z = -NormalDist().inv_cdf(self.alpha)
        self.upper_share_ = float(wilson_bound(self._n_negative / total, total, self._z))
        self._k: float = self.n_neighbors
        self._half: float = (self.n_neighbors + 1) // 2
        if self._half > self._n_positive:
            self._half, self._k = self._n_positive, max(2 * self._n_positive - 1, self._n_positive)

    def _walk(self, queries: Floats) -> tuple[Side, Side]:
        reach = self._positives.weighted.kth(queries, self._half, n_jobs=self.n_jobs)
        return self._side(self._positives, queries, reach), self._side(self._negatives, queries, reach)

    def _score(self, positives: Floats, negatives: Floats) -> Floats:
        size = positives + negatives
        corrected = (size > self._k) & (wilson_bound(negatives / size, size, self._z) < self.upper_share_)
        # Ties can bring in more positives than were asked for, and the correction must never lower the score.
        return np.maximum(positives / size, np.where(corrected, self._half / self._k, 0))
