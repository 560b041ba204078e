"""Cost-sensitive kNN."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rarekin.estimators.rivals.rows import Floats
from rarekin.estimators.rivals.weighted import Votes, WeightedRival, inverse_distances
from rarekin.estimators.validation import require_choice, require_number


class CostSensitiveKNN(WeightedRival):
    """Cost-sensitive kNN (Qin et al. 2013): predicts the class whose expected cost is least.

    `predict_proba` is each class's share of the neighbours times the cost of missing it, rescaled to add up
    to 1. `neighbor_shares` gives the shares before the costs.

    Parameters
    ----------
    n_neighbors : int, default=3
        k. Rows tied at the k-th distance share the remaining votes.
    method : {"direct", "distance"}, default="direct"
        Whether the neighbours count equally, or by 1/d². With the second, exact matches alone vote.
    miss_cost : float, default=None
        The cost of missing a positive row. None makes the cost of missing any class inversely proportional
        to its size: with two classes, negatives over positives.
    false_alarm_cost : float, default=1
        The cost of missing a row of any other class, or a factor on it if `miss_cost` is None.
    smoothing : float, default=0
        For the direct method, a number of imagined neighbours that have the training table's class shares.
    pos_label : label, default=None
        The positive class. None is the rarest.
    n_jobs : int, default=None
        The number of threads. None uses every CPU.

    Attributes
    ----------
    costs_ : ndarray of shape (n_classes,)
        The cost of missing a row of each class.
    pos_label_ : label
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        method: str = "direct",
        miss_cost: float | None = None,
        false_alarm_cost: float = 1.0,
        smoothing: float = 0.0,
        pos_label: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.method = method
        self.miss_cost = miss_cost
        self.false_alarm_cost = false_alarm_cost
        self.smoothing = smoothing
        self.pos_label = pos_label
        self.n_jobs = n_jobs

    def neighbor_shares(self, X: ArrayLike) -> Floats:
        """Each class's share of the neighbours, with no cost applied."""
        votes = self._smoothed_votes(self._queries(X))
        shares: Floats = votes / votes.sum(axis=1, keepdims=True)
        return shares

    def _prepare(self) -> None:
        require_choice("method", self.method, "direct", "distance")
        require_number("miss_cost", 1 if self.miss_cost is None else self.miss_cost)
        require_number("false_alarm_cost", self.false_alarm_cost)
        require_number("smoothing", self.smoothing, zero=True)
        super()._prepare()
        is_positive, sizes = np.arange(len(self.classes_)) == self._positive, self._class_weights
        self.costs_ = np.where(is_positive, self.miss_cost or 1.0, float(self.false_alarm_cost))
        if self.miss_cost is None:
            self.costs_ *= sizes[~is_positive].max() / np.where(sizes > 0, sizes, np.inf)

    def _smoothed_votes(self, queries: Floats) -> Floats:
        imagined = self.smoothing if self.method == "direct" else 0
        votes: Floats = (
            self._class_votes(queries) + imagined * self._class_weights / self._class_weights.sum()
        )
        return votes

    def _probabilities(self, queries: Floats) -> Floats:
        risks = self._smoothed_votes(queries) * self.costs_
        scores: Floats = risks / risks.sum(axis=1, keepdims=True)
        return scores

    def _votes(self, queries: Floats) -> Iterator[Votes]:
        for batch in self._everyone.weighted.pairs(queries, self.n_neighbors, n_jobs=self.n_jobs):
            factors = inverse_distances(batch.query, batch.distance) ** 2 if self.method == "distance" else 1
            yield Votes(batch.queries, batch.query, self._everyone.rows[batch.row], batch.share * factors)
