"""Regression by the mean of the k nearest rows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from rarekin.core.arrays import Array, Floats
from rarekin.core.state import SavedState
from rarekin.estimators.distances import MetricLike
from rarekin.estimators.neighborhoods import WeightedIndex
from rarekin.estimators.neighbors.aggregation import (
    VoteAccumulator,
    Weights,
    check_normalize,
    weighted_means,
)
from rarekin.estimators.neighbors.base import KNeighborsPredictor
from rarekin.estimators.validation import MatrixLike

if TYPE_CHECKING:
    import polars as pl


class KNeighborsRegressor(RegressorMixin, KNeighborsPredictor):
    """k-nearest-neighbour regression: the weighted mean of the neighbours' targets, by an exact search.

    Samples tied at the k-th distance share the remaining weight, so row order never changes a prediction.

    Parameters
    ----------
    n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, max_neighbors
        As in `KNeighborsClassifier`.
    normalize : bool, default=False
        Divide each predicted row by its sum, for targets that are distributions. A sum of 0 divides nothing.
    scoring : str or callable, default=None
        The scikit-learn scorer by which "auto" chooses. None is R².

    Attributes
    ----------
    n_neighbors_, k_scores_
        As in `KNeighborsClassifier`.
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_
        As in scikit-learn.

    See Also
    --------
    sklearn.neighbors.KNeighborsRegressor : The estimator whose interface this has.
    KNeighborsClassifier : The same for classes.

    References
    ----------
    .. [1] C. J. Stone, "Consistent nonparametric regression", 1977.

    Examples
    --------
    >>> KNeighborsRegressor(n_neighbors=2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: dict[str, object] | None = None,
        n_jobs: int | None = None,
        normalize: bool = False,
        max_neighbors: int = 50,
        scoring: str | Callable[..., float] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.normalize = normalize
        self.max_neighbors = max_neighbors
        self.scoring = scoring

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index the training samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As in scikit-learn, `X` itself may be kept, so don't change it afterwards.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            An integer weight equals repeating the sample. Other weights are rescaled to a mean of 1.

        Returns
        -------
        self : KNeighborsRegressor
        """
        rows, targets = self._validated(X, y, multi_output=True, y_numeric=True)
        self._targets = check_array(targets, ensure_2d=False, dtype=np.float64, copy=True, input_name="y")
        self._fit_rows(rows, sample_weight)
        return self

    def predict(self, X: MatrixLike | None) -> Floats:
        """Predict the weighted mean of the neighbours' targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None predicts each training sample from the others.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        return weighted_means(self._sums(X), self.normalize, self._targets.shape[1:])

    def explain(self, X: MatrixLike, n: int | None = None) -> "pl.DataFrame":
        """List the training samples that each prediction averages, heaviest first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
        n : int or None, default=None
            The most samples for a query. None lists all.

        Returns
        -------
        explanation : polars.DataFrame
            With `query`, `row` and `weight`. All of a query's weights add up to 1, and their dot product with
            the rows' targets is the prediction, before any `normalize`.
        """
        check_is_fitted(self)
        return self._explain(X, n, np.zeros(len(self._targets), np.int64), None, np.ones(1))

    def _make_accumulator(self, weighted: WeightedIndex) -> VoteAccumulator:
        check_normalize(self.normalize, self._targets.shape[1:])
        return VoteAccumulator.for_targets(weighted, self._targets)

    def _default_score(self, sums: Array) -> float:
        targets, weights = self._targets.reshape(len(sums), -1), self._repeats
        errors = weights @ (targets - weighted_means(sums, self.normalize, targets.shape[1:])) ** 2
        spreads = weights @ (targets - np.average(targets, axis=0, weights=weights)) ** 2
        return float(
            np.where(spreads > 0, 1 - errors / np.where(spreads > 0, spreads, 1), errors == 0).mean()
        )

    def _scored_targets(self) -> Array:
        return np.asarray(self._targets)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"targets": self._targets}

    def _import_state(self, state: SavedState) -> None:
        rows, n_dimensions = self._saved_rows(state), state.value("targets", np.ndarray).ndim
        self._targets = state.array("targets", (rows.shape[0], "outputs")[: max(1, n_dimensions)])
        state.require(self._targets.size, "targets", "is empty")
        self._import_rows(rows, state)
