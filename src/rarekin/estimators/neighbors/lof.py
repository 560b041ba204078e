"""The local outlier factor."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.core.state import SavedState
from rarekin.estimators.distances import MetricLike
from rarekin.estimators.neighborhoods import distinct_queries
from rarekin.estimators.neighbors.base import NeighborsBase
from rarekin.estimators.validation import MatrixLike, require_choice, require_count, require_number

# As in scikit-learn: it keeps the density of more than k duplicates finite.
_MIN_REACHABILITY = 1e-10


def _needs_novelty(wanted: bool, method: str) -> Callable[[Any], bool]:
    def check(estimator: Any) -> bool:
        if bool(estimator.novelty) != wanted:
            other = "fit_predict and negative_outlier_factor_" if wanted else "predict and score_samples"
            raise AttributeError(
                f"{method} is not available when novelty={not wanted}. Set novelty={wanted}, or use {other}."
            )
        return True

    return check


class LocalOutlierFactor(OutlierMixin, NeighborsBase):
    """Unsupervised outlier detection by the local outlier factor (LOF), on exact neighbours.

    A sample's local reachability density is the inverse of its mean reachability distance from its k nearest
    neighbours, and its LOF is their mean density over its own: near 1 for an inlier, larger for an outlier.
    Samples tied at the k-th distance share the remaining places equally, so row order changes no score.

    Parameters
    ----------
    n_neighbors : int, default=20
        The k. At most all other samples are used.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    contamination : "auto" or float, default="auto"
        The share of the training samples to call outliers, above 0 and at most 0.5. With "auto" they are
        those whose LOF is above 1.5.
    novelty : bool, default=False
        False gives `fit_predict`, for the training samples. True gives `predict`, `decision_function` and
        `score_samples`, for new ones.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        Minus each training sample's LOF: the lower, the more abnormal.
    n_neighbors_ : int
        The k that was used.
    offset_ : float
        A sample whose score is below this is an outlier.
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.

    See Also
    --------
    sklearn.neighbors.LocalOutlierFactor : The estimator whose interface this has.
    RareClassifier : Learns the rare class once there are labels.

    References
    ----------
    .. [1] M. M. Breunig, H.-P. Kriegel, R. T. Ng and J. Sander, "LOF: identifying density-based local
       outliers", 2000.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0.0], [0.9], [2.0], [50.0]])
    array([ 1,  1,  1, -1])
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, object] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.contamination = contamination
        self.novelty = novelty
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Compute each training sample's local outlier factor.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As in scikit-learn, `X` itself may be kept, so don't change it afterwards.
        y : None
            Ignored.

        Returns
        -------
        self : LocalOutlierFactor
        """
        require_count("n_neighbors", self.n_neighbors)
        require_choice("novelty", self.novelty, False, True)
        if self.contamination != "auto":
            require_number('contamination, unless it is "auto",', self.contamination, most=0.5)
        self._build(self._validated(X))
        if self.n_samples_fit_ == 1:
            raise RarekinError("With 1 sample, there is no neighbour to compare it with. Fit on more rows.")
        if self.n_neighbors > self.n_samples_fit_:
            note(
                f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples "
                f"({self.n_samples_fit_}). n_neighbors will be set to (n_samples - 1) for estimation."
            )
        self.n_neighbors_ = min(int(self.n_neighbors), self.n_samples_fit_ - 1)
        near = _Neighborhoods(self, None)
        self._k_distances = near.k_distances
        self._densities = self._densities_of(near)
        self.negative_outlier_factor_ = scores = self._scores(near, self._densities)
        self.offset_ = (
            -1.5 if isinstance(self.contamination, str) else np.percentile(scores, 100 * self.contamination)
        )
        if scores.min() < -1e7 and not self.novelty:
            note(
                "Duplicate values are leading to incorrect results. Increase the number of neighbors for "
                "more accurate results."
            )
        return self

    @available_if(_needs_novelty(False, "fit_predict"))  # type: ignore[untyped-decorator]
    def fit_predict(self, X: MatrixLike, y: object = None) -> Integers:
        """Fit, and label the training samples. Only with `novelty=False`.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        is_inlier : ndarray of shape (n_samples,)
            1 for an inlier and -1 for an outlier.
        """
        return np.where(self.fit(X).negative_outlier_factor_ < self.offset_, -1, 1)

    @available_if(_needs_novelty(True, "predict"))  # type: ignore[untyped-decorator]
    def predict(self, X: MatrixLike | None = None) -> Integers:
        """Label new samples. Only with `novelty=True`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            None labels the training samples, each left out of its own neighbourhood.

        Returns
        -------
        is_inlier : ndarray of shape (n_queries,)
            1 for an inlier and -1 for an outlier.
        """
        check_is_fitted(self)
        scores = self.negative_outlier_factor_ if X is None else self.score_samples(X)
        return np.where(scores < self.offset_, -1, 1)

    @available_if(_needs_novelty(True, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: MatrixLike) -> Floats:
        """`score_samples` less `offset_`. Only with `novelty=True`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)

        Returns
        -------
        shifted_scores : ndarray of shape (n_queries,)
            Negative for an outlier.
        """
        shifted: Floats = self.score_samples(X) - self.offset_
        return shifted

    @available_if(_needs_novelty(True, "score_samples"))  # type: ignore[untyped-decorator]
    def score_samples(self, X: MatrixLike) -> Floats:
        """Minus the local outlier factor of new samples. Only with `novelty=True`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)

        Returns
        -------
        scores : ndarray of shape (n_queries,)
            The lower, the more abnormal.
        """
        check_is_fitted(self)
        near = _Neighborhoods(self, X)
        return self._scores(near, self._densities_of(near))

    def _densities_of(self, near: "_Neighborhoods") -> Floats:
        reachability = near.mean(lambda rows, distances: np.maximum(distances, self._k_distances[rows]))
        return 1 / (reachability + _MIN_REACHABILITY)

    def _scores(self, near: "_Neighborhoods", densities: Floats) -> Floats:
        return -near.mean(lambda rows, _: self._densities[rows]) / densities

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {
            "k": self.n_neighbors_,
            "k_distances": self._k_distances,
            "densities": self._densities,
            "scores": self.negative_outlier_factor_,
            "offset": float(self.offset_),
        }

    def _import_state(self, state: SavedState) -> None:
        self._build(self._saved_rows(state))
        shape = (self.n_samples_fit_,)
        self.n_neighbors_ = state.integer("k", 1, self.n_samples_fit_ - 1)
        self._k_distances = state.array("k_distances", shape, low=0, finite=False)
        self._densities = state.array("densities", shape, low=0)
        self.negative_outlier_factor_ = state.array("scores", shape, high=0, finite=False)
        self.offset_ = state.number("offset")


class _Neighborhoods:
    """The k nearest training samples of each row of `X`; for None, of each training sample among the rest."""

    def __init__(self, model: LocalOutlierFactor, X: MatrixLike | None) -> None:
        self._index, self._n_jobs, self._leaves_one_out = model._index, model.n_jobs, X is None
        queries, k = model._queries(X), model.n_neighbors_
        model._require_findable(k, X is None)
        # One more shows whether the k-th distance is tied.
        reduced, rows = model._nearest(queries, min(k + 1, self._index.n_rows - (X is None)), X is None)
        model._require_in_graph(queries, reduced[:, k - 1], k)
        self._rows, self._distances = rows[:, :k], self._index.metric.distances(reduced[:, :k])
        self.k_distances = self._distances[:, -1].copy()
        self._all_tied = np.flatnonzero((reduced[:, k:] == reduced[:, k - 1, None]).any(axis=1))
        distinct, self._inverse = distinct_queries(queries[self._all_tied])
        self._tied = self._all_tied[distinct]
        self._tied_queries, self._radii = queries[self._tied], reduced[self._tied, k - 1]

    def mean(self, value_of: Callable[[Array, Array], Floats]) -> Floats:
        """Each query's mean of `value_of(rows, distances)`, which must be the same for duplicate rows."""
        index, k = self._index, self._rows.shape[1]
        means: Floats = value_of(self._rows, self._distances).mean(axis=1)
        if not len(self._tied):
            return means
        copies = index.sum_duplicates(np.ones(index.n_rows))
        own = index.representatives_of(self._tied) if self._leaves_one_out else np.full(len(self._tied), -1)

        def share_ties(chosen: Array, query: Array, row: Array, reduced: Array) -> None:
            weights, tied = copies[row] - (row == own[chosen][query]), reduced == self._radii[chosen][query]
            shares = (k - np.bincount(query, weights * ~tied)) / np.bincount(query, weights * tied)
            weights[tied] *= shares[query[tied]]
            values = value_of(row, index.metric.distances(reduced))
            means[self._tied[chosen]] = np.bincount(query, weights * values) / k

        index.for_each_in_radius(self._tied_queries, self._radii, share_ties, self._n_jobs)
        means[self._all_tied] = means[self._tied][self._inverse]
        return means
