"""Neighbour search, kNN and kernel density over training rows that stay on the workers."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Self, TypeAlias

import dask.array as da
import dask.dataframe as dd
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from rarekin.cluster.base import Output, ShardedEstimator
from rarekin.cluster.partitions import Moments, Partition, TrainingPartitions
from rarekin.cluster.reductions import AllVotes, LogSums, NearestVotes, Shard, TopK
from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError
from rarekin.engine.metrics import Metric
from rarekin.estimators.density import KernelDensity, bandwidth_by_rule
from rarekin.estimators.distances import Distance, MetricLike, PairwiseIndex, make_index, read_distance
from rarekin.estimators.kde_kernels import KernelMixture, log_volume
from rarekin.estimators.neighborhoods import WeightedIndex
from rarekin.estimators.neighbors.aggregation import (
    VoteAccumulator,
    Weights,
    check_normalize,
    check_vote_parameters,
    normalize_votes,
    resolve_k,
    weighted_means,
)
from rarekin.estimators.neighbors.classifier import ClassWeight, class_factors
from rarekin.estimators.validation import require_count
from rarekin.tables.labels import check_labels

# Queries in memory give NumPy arrays, and Dask's give lazy ones.
DaskLike: TypeAlias = da.Array | dd.DataFrame | dd.Series | ArrayLike
ArrayOrLazy: TypeAlias = Array | da.Array
MakeAccumulator = Callable[[WeightedIndex, Array], VoteAccumulator]


class ShardedSearch(ShardedEstimator):
    n_neighbors: Any
    metric: Any
    p: float | None
    metric_params: dict[str, object] | None

    def kneighbors(
        self, X: DaskLike, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[ArrayOrLazy, ...] | ArrayOrLazy:
        """Find each query's nearest training rows: nearest first, and the lower row first among equals.

        Parameters
        ----------
        X : array-like, or Dask array or frame, of shape (n_queries, n_features)
        n_neighbors : int, default=None
            None takes the estimator's own number.
        return_distance : bool, default=True

        Returns
        -------
        neigh_dist, neigh_ind : ndarray or Dask array of shape (n_queries, n_neighbors)
            The distances (only with `return_distance`), and the rows, counted from 0 through all partitions.
        """
        check_is_fitted(self)
        k = self._default_count() if n_neighbors is None else n_neighbors
        require_count("n_neighbors", k)
        if k > self._n_searched:
            raise RarekinError(f"Can't find {k:,} neighbours among {self._n_searched:,} rows. Ask for fewer.")
        rows = Output(itemgetter(1), np.empty((0, k), np.int64))
        if not return_distance:
            return self._run(X, TopK(k), rows)[0]
        distances = Output(partial(_distances, self._metric), np.empty((0, k)))
        return tuple(self._run(X, TopK(k), distances, rows))

    def _default_count(self) -> Any:
        return self.n_neighbors

    def _read_metric(self) -> None:
        if self.metric == "precomputed":
            raise RarekinError("Precomputed distances can't be sharded. Give the rows themselves.")
        self._distance = read_distance(self.metric, self.p, self.metric_params)
        self._metric = self._distance.engine_metric or PairwiseIndex.metric

    def _fit_globals(
        self, parts: TrainingPartitions, moments: Callable[[], Moments]
    ) -> Callable[[Partition], Shard]:
        self._n_searched = parts.n_counted
        return partial(_index_shard, self._distance)


class ShardedNearestNeighbors(ShardedSearch):
    """`NearestNeighbors` over a Dask array or frame, each of whose partitions stays on a worker.

    Queries in memory give NumPy arrays. A Dask array or frame of queries gives lazy Dask arrays.

    Parameters
    ----------
    n_neighbors, metric, p, metric_params
        As in `NearestNeighbors`, but for "precomputed".
    scale : {"standard", None}, default=None
        "standard" gives each column mean 0 and standard deviation 1 over all the partitions, and scales
        queries alike. Distances are then between scaled rows.

    Attributes
    ----------
    mean_, scale_ : ndarray or None
        With `scale`, rows become `(X - mean_) / scale_`.
    n_shards_ : int
        The number of partitions that had rows.
    n_samples_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.

    See Also
    --------
    rarekin.NearestNeighbors : The same in one process.
    predict : For many queries to a model that fits in memory.

    References
    ----------
    .. [1] J. H. Friedman, J. L. Bentley and R. A. Finkel, "An algorithm for finding best matches in
       logarithmic expected time", 1977, for the pruning by boxes.

    Examples
    --------
    >>> import dask.array as da
    >>> rows = da.from_array(np.array([[0], [3], [7]]), chunks=2)
    >>> ShardedNearestNeighbors(n_neighbors=2).fit(rows).kneighbors([[6]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, object] | None = None,
        scale: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.scale = scale

    def fit(self, X: DaskLike, y: object = None) -> Self:
        """Index each partition where it lies.

        Parameters
        ----------
        X : Dask array or frame of shape (n_samples, n_features)
        y : None
            Ignored.

        Returns
        -------
        self : ShardedNearestNeighbors
        """
        require_count("n_neighbors", self.n_neighbors)
        self._read_metric()
        self._fit(X)
        return self


class ShardedPredictor(ShardedSearch):
    weights: Weights
    _n_columns: int

    def fit(self, X: DaskLike, y: DaskLike, sample_weight: DaskLike | None = None) -> Self:
        """Index each partition where it lies.

        Parameters
        ----------
        X : Dask array or frame of shape (n_samples, n_features)
        y : array-like or Dask collection of shape (n_samples,), or (n_samples, n_outputs) for regression
        sample_weight : array-like or Dask collection of shape (n_samples,), default=None
            An integer weight equals repeating the sample. It may be partitioned in any way.

        Returns
        -------
        self : object
        """
        if y is None:
            raise RarekinError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        check_vote_parameters(self.n_neighbors, self.weights)
        self._read_metric()
        self._fit(X, y, sample_weight)
        self.n_neighbors_ = resolve_k(self.n_neighbors, self._n_copies, warn=True)
        return self

    def _fit_targets(self, parts: TrainingPartitions) -> MakeAccumulator:
        raise NotImplementedError

    def _fit_globals(
        self, parts: TrainingPartitions, moments: Callable[[], Moments]
    ) -> Callable[[Partition], Shard]:
        self._n_copies = max(1, round(parts.weight))
        return partial(_with_accumulator, super()._fit_globals(parts, moments), self._fit_targets(parts))

    def _k(self) -> int:
        """As in scikit-learn, a number that is set after `fit` takes effect at once."""
        check_vote_parameters(self.n_neighbors, self.weights)
        return resolve_k(self.n_neighbors, self._n_copies)

    def _default_count(self) -> int:
        return min(self._k(), self._n_searched)

    def _from_sums(self, X: Any, answer: Callable[[Array], Array], empty: Array) -> Any:
        k, shared = self._k(), (self.weights, self._metric, self._n_columns)
        votes = (
            AllVotes(*shared)
            if k == self._n_copies and not callable(self.weights)
            else NearestVotes(k, *shared)
        )
        return self._run(X, votes, Output(partial(_finish_votes, votes.sums, answer), empty))[0]


class ShardedKNeighborsClassifier(ClassifierMixin, ShardedPredictor):
    """`KNeighborsClassifier` over a Dask array or frame, each of whose partitions stays on a worker.

    Queries in memory give NumPy arrays. A Dask array or frame of queries gives lazy Dask arrays.

    Parameters
    ----------
    n_neighbors : int, "sqrt" or "all", default=5
        As in `KNeighborsClassifier`. Ties at the k-th distance are shared across the shards.
    weights, metric, p, metric_params, class_weight
        As in `KNeighborsClassifier`, with one output, and but for "precomputed".
    scale : {"standard", None}, default=None
        As in `ShardedNearestNeighbors`.

    Attributes
    ----------
    classes_, n_neighbors_
        As in `KNeighborsClassifier`.
    mean_, scale_, n_shards_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `ShardedNearestNeighbors`.

    See Also
    --------
    rarekin.KNeighborsClassifier : The same in one process.
    predict : For many queries to a model that fits in memory.

    References
    ----------
    .. [1] T. Cover and P. Hart, "Nearest neighbor pattern classification", 1967.

    Examples
    --------
    >>> import dask.array as da
    >>> rows = da.from_array(np.array([[4], [6], [9]]), chunks=1)
    >>> ShardedKNeighborsClassifier(1).fit(rows, ["ok", "fault", "ok"]).predict_proba([[5]])
    array([[0.5, 0.5]])
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Weights = "uniform",
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, object] | None = None,
        class_weight: ClassWeight = None,
        scale: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.class_weight = class_weight
        self.scale = scale

    def predict_proba(self, X: DaskLike) -> ArrayOrLazy:
        """Compute each class's share of the votes.

        Parameters
        ----------
        X : array-like, or Dask array or frame, of shape (n_queries, n_features)

        Returns
        -------
        proba : ndarray or Dask array of shape (n_queries, n_classes)
        """
        check_is_fitted(self)
        return self._from_sums(X, partial(_shares, self._factors), np.empty((0, len(self.classes_))))

    def predict(self, X: DaskLike) -> ArrayOrLazy:
        """Predict the class with the most votes, and the first of `classes_` among equals.

        Parameters
        ----------
        X : array-like, or Dask array or frame, of shape (n_queries, n_features)

        Returns
        -------
        y : ndarray or Dask array of shape (n_queries,)
        """
        check_is_fitted(self)
        return self._from_sums(X, partial(_most_voted, self.classes_, self._factors), self.classes_[:0])

    @staticmethod
    def _checked_targets(y: Any) -> Array:
        labels: Array = column_or_1d(check_labels(y))
        # Each label twice, or a small partition would be warned of having nearly a class for each row.
        check_classification_targets(np.unique(labels).repeat(2))
        return labels

    def _fit_targets(self, parts: TrainingPartitions) -> MakeAccumulator:
        labels, sizes = map(np.concatenate, zip(*parts.each(_class_sizes), strict=True))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self._factors = class_factors(self.class_weight, self.classes_, codes, sizes)
        self._n_columns = len(self.classes_)
        return partial(_for_classes, self.classes_)


class ShardedKNeighborsRegressor(RegressorMixin, ShardedPredictor):
    """`KNeighborsRegressor` over a Dask array or frame, each of whose partitions stays on a worker.

    Parameters
    ----------
    n_neighbors, weights, metric, p, metric_params, scale
        As in `ShardedKNeighborsClassifier`.
    normalize : bool, default=False
        As in `KNeighborsRegressor`.

    Attributes
    ----------
    n_neighbors_, mean_, scale_, n_shards_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `ShardedKNeighborsClassifier`.

    See Also
    --------
    rarekin.KNeighborsRegressor : The same in one process.
    predict : For many queries to a model that fits in memory.

    References
    ----------
    .. [1] C. J. Stone, "Consistent nonparametric regression", 1977.

    Examples
    --------
    >>> import dask.array as da
    >>> rows = da.from_array(np.array([[0], [1], [9]]), chunks=1)
    >>> ShardedKNeighborsRegressor(2).fit(rows, [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Weights = "uniform",
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, object] | None = None,
        normalize: bool = False,
        scale: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.normalize = normalize
        self.scale = scale

    def predict(self, X: DaskLike) -> ArrayOrLazy:
        """Predict the weighted mean of the neighbours' targets.

        Parameters
        ----------
        X : array-like, or Dask array or frame, of shape (n_queries, n_features)

        Returns
        -------
        y : ndarray or Dask array of shape (n_queries,) or (n_queries, n_outputs)
        """
        check_is_fitted(self)
        means = partial(weighted_means, normalize=self.normalize, target_shape=self._target_shape)
        return self._from_sums(X, means, np.empty((0, *self._target_shape)))

    @staticmethod
    def _checked_targets(y: Any) -> Array:
        return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))

    def _fit_targets(self, parts: TrainingPartitions) -> MakeAccumulator:
        self._target_shape = parts.each(lambda part: part.targets.shape[1:])[0]
        check_normalize(self.normalize, self._target_shape)
        self._n_columns = math.prod(self._target_shape) + 1
        return VoteAccumulator.for_targets


class ShardedKernelDensity(ShardedEstimator):
    """`KernelDensity` over a Dask array or frame, each of whose partitions stays on a worker.

    Queries in memory give a NumPy array. A Dask array or frame of queries gives a lazy Dask array.

    Parameters
    ----------
    bandwidth, kernel, metric, rtol, metric_params
        As in `KernelDensity`. A rule for the bandwidth takes the spread of all the partitions.
    scale : {"standard", None}, default=None
        As in `ShardedNearestNeighbors`. The bandwidth and the density are then those of the scaled rows.

    Attributes
    ----------
    bandwidth_ : float
        The width in use.
    mean_, scale_, n_shards_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `ShardedNearestNeighbors`.

    See Also
    --------
    rarekin.KernelDensity : The same in one process.
    predict : For many queries to a model that fits in memory.

    References
    ----------
    .. [1] B. W. Silverman, "Density Estimation for Statistics and Data Analysis", 1986.

    Examples
    --------
    >>> import dask.array as da
    >>> rows = da.from_array(np.array([[1], [2], [4], [8]]), chunks=3)
    >>> ShardedKernelDensity(bandwidth="scott").fit(rows).score_samples([[3]]).round(4)
    array([-2.193])
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = 1.0,
        kernel: str = "gaussian",
        metric: str = "euclidean",
        rtol: float = 1e-4,
        metric_params: dict[str, object] | None = None,
        scale: str | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.metric = metric
        self.rtol = rtol
        self.metric_params = metric_params
        self.scale = scale

    def fit(self, X: DaskLike, y: object = None, sample_weight: DaskLike | None = None) -> Self:
        """Index each partition where it lies.

        Parameters
        ----------
        X : Dask array or frame of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like or Dask collection of shape (n_samples,), default=None
            An integer weight equals repeating the sample. It may be partitioned in any way.

        Returns
        -------
        self : ShardedKernelDensity
        """
        KernelDensity(bandwidth=self.bandwidth, kernel=self.kernel, rtol=self.rtol)._check_parameters()
        self._distance = read_distance(self.metric, None, self.metric_params)
        self._fit(X, None, sample_weight)
        return self

    def score_samples(self, X: DaskLike) -> ArrayOrLazy:
        """Compute the log density at each query.

        Parameters
        ----------
        X : array-like, or Dask array or frame, of shape (n_queries, n_features)

        Returns
        -------
        log_density : ndarray or Dask array of shape (n_queries,)
        """
        check_is_fitted(self)
        return self._run(X, LogSums(), Output(partial(np.add, -self._log_total), np.empty(0)))[0]

    def score(self, X: DaskLike, y: object = None) -> float:
        """Compute the log-likelihood of the queries.

        Parameters
        ----------
        X : array-like, or Dask array or frame, of shape (n_queries, n_features)
        y : None
            Ignored.

        Returns
        -------
        log_likelihood : float
        """
        return float(self.score_samples(X).sum())

    def _fit_globals(
        self, parts: TrainingPartitions, moments: Callable[[], Moments]
    ) -> Callable[[Partition], Any]:
        if isinstance(self.bandwidth, str):
            squares = parts.weight * moments().deviations ** 2
            self.bandwidth_ = bandwidth_by_rule(self.bandwidth, parts.weight, squares)
        else:
            self.bandwidth_ = float(self.bandwidth)
        d = self.n_features_in_
        self._log_total = math.log(parts.weight) + log_volume(self.kernel, d) + d * math.log(self.bandwidth_)
        return partial(_index_kernels, self.kernel, self.bandwidth_, self._distance, self.rtol)


# These run on the workers. As functions they go without the estimator, which names every shard.


def _index_shard(distance: Distance, part: Partition) -> Shard:
    subset = None if part.weights.all() else np.flatnonzero(part.weights)
    return Shard(part.start, make_index(part.rows, distance, subset))


def _distances(metric: Metric, state: tuple[Array, Array]) -> Array:
    return metric.distances(state[0])


def _with_accumulator(
    index: Callable[[Partition], Shard], make_accumulator: MakeAccumulator, part: Partition
) -> Shard:
    shard = index(part)
    return replace(
        shard, accumulator=make_accumulator(WeightedIndex(shard.index, part.weights), part.targets)
    )


def _finish_votes(sums_of: Callable[[Any], Array], answer: Callable[[Array], Array], state: Any) -> Array:
    return answer(sums_of(state))


def _class_sizes(part: Partition) -> tuple[Array, Array]:
    labels, codes = np.unique(part.targets, return_inverse=True)
    return labels, np.bincount(codes, part.weights)


def _for_classes(classes: Array, weighted: WeightedIndex, labels: Array) -> VoteAccumulator:
    return VoteAccumulator(
        weighted, classes.searchsorted(labels)[:, None], np.ones((len(labels), 1)), len(classes)
    )


def _shares(factors: Array, sums: Array) -> Array:
    votes = sums * factors
    return normalize_votes(votes, votes.sum(axis=1, keepdims=True))


def _most_voted(classes: Array, factors: Array, sums: Array) -> Array:
    return np.asarray(classes[_shares(factors, sums).argmax(axis=1)])


def _index_kernels(kernel: str, width: float, distance: Distance, rtol: float, part: Partition) -> Any:
    counted = slice(None) if part.weights.all() else part.weights > 0
    mixture = KernelMixture(part.rows[counted], part.weights[counted], kernel, width, distance)
    index = mixture.index(None, rtol, None)
    # The index builds itself for its first query. That is better done now, and by one thread.
    index.log_sums(part.rows[counted][:1], None, None)
    return index
