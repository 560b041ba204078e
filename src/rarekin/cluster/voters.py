"""Classification and regression by the nearest rows, among rows that stay on the workers."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from rarekin.arrays import Array
from rarekin.cluster.nearest import Shard, ShardedSearch
from rarekin.cluster.parts import Moments, Part, Parts
from rarekin.cluster.sharded import Output
from rarekin.cluster.votes import AllVotes, NearestVotes
from rarekin.errors import RarekinError
from rarekin.estimators.labels import check_labels
from rarekin.estimators.neighborhoods import WeightedIndex
from rarekin.estimators.neighbors.aggregation import WEIGHT_NAMES, VoteAccumulator, Weights, normalize_votes
from rarekin.estimators.neighbors.classifier import class_factors
from rarekin.estimators.validation import require_choice, require_count
from rarekin.notes import note

Cast = Callable[[WeightedIndex, Array], VoteAccumulator]


class ShardedVoter(ShardedSearch):
    weights: Weights
    _n_columns: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index each partition where it lies. `y` and the weights may be partitioned in any way."""
        if y is None:
            raise RarekinError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        self._check_voting()
        self._read_metric()
        self._fit(X, y, sample_weight)
        self.n_neighbors_ = self._k()
        if not isinstance(self.n_neighbors, str) and self.n_neighbors > self._n_copies:
            message = (
                f"n_neighbors is {self.n_neighbors}, but there are only {self._n_copies} rows. All vote."
            )
            note(message)
        return self

    def _check_voting(self) -> None:
        if isinstance(self.n_neighbors, str):
            require_choice("n_neighbors, unless it is a number,", self.n_neighbors, "sqrt", "all")
        else:
            require_count("n_neighbors", self.n_neighbors)
        if not callable(self.weights):
            require_choice("weights, unless it is a function,", self.weights, *WEIGHT_NAMES)

    def _learn_targets(self, parts: Parts) -> Cast:
        raise NotImplementedError

    def _learn(self, parts: Parts, moments: Callable[[], Moments]) -> Callable[[Part], Shard]:
        self._n_copies = max(1, round(parts.weight))
        return partial(_with_ballots, super()._learn(parts, moments), self._learn_targets(parts))

    def _k(self) -> int:
        """As in scikit-learn, a number that is set after `fit` takes effect at once."""
        self._check_voting()
        by_rule = {"all": self._n_copies, "sqrt": round(math.sqrt(self._n_copies))}
        return by_rule.get(self.n_neighbors) or min(int(self.n_neighbors), self._n_copies)

    def _default_count(self) -> int:
        return min(self._k(), self._n_searched)

    def _from_sums(self, X: Any, answer: Callable[[Array], Array], empty: Array) -> Any:
        votes: AllVotes | NearestVotes
        if self._k() == self._n_copies and not callable(self.weights):
            votes = AllVotes(self.weights, self._metric, self._n_columns)
        else:
            votes = NearestVotes(self._k(), self.weights, self._metric, self._n_columns)
        return self._answers(X, votes, Output(partial(_answered, votes.sums, answer), empty))[0]


class ShardedKNeighborsClassifier(ClassifierMixin, ShardedVoter):
    """`KNeighborsClassifier` over a Dask array or frame, each of whose partitions stays on a worker.

    Queries in memory give NumPy arrays. A Dask array or frame of queries gives lazy Dask arrays.

    Parameters
    ----------
    n_neighbors : int, "sqrt" or "all", default=5
        As in `KNeighborsClassifier`. Rows tied for the last place share it, in whichever shards they lie.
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
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        class_weight: Any = None,
        scale: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.class_weight = class_weight
        self.scale = scale

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the votes."""
        check_is_fitted(self)
        return self._from_sums(X, partial(_shares, self._factors), np.empty((0, len(self.classes_))))

    def predict(self, X: Any) -> Any:
        """The class with the most votes, and the first of `classes_` among equals."""
        check_is_fitted(self)
        return self._from_sums(X, partial(_winners, self.classes_, self._factors), self.classes_[:0])

    @staticmethod
    def _checked_targets(y: Any) -> Array:
        labels: Array = column_or_1d(check_labels(y))
        # Each label twice, or a small partition would be warned of having nearly a class for each row.
        check_classification_targets(np.unique(labels).repeat(2))
        return labels

    def _learn_targets(self, parts: Parts) -> Cast:
        labels, sizes = map(np.concatenate, zip(*parts.each(_class_sizes), strict=True))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self._factors = class_factors(self.class_weight, self.classes_, codes, sizes)
        self._n_columns = len(self.classes_)
        return partial(_for_classes, self.classes_)


class ShardedKNeighborsRegressor(RegressorMixin, ShardedVoter):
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
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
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

    def predict(self, X: Any) -> Any:
        """The neighbours' mean target, with a column for each of `y`'s."""
        check_is_fitted(self)
        means = partial(_means, self.normalize, self._target_shape)
        return self._from_sums(X, means, np.empty((0, *self._target_shape)))

    @staticmethod
    def _checked_targets(y: Any) -> Array:
        return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))

    def _learn_targets(self, parts: Parts) -> Cast:
        self._target_shape = parts.each(_target_shape)[0]
        require_choice("normalize", self.normalize, True, False)
        if self.normalize and not self._target_shape:
            raise RarekinError("normalize=True needs a target with a column for each share; y has only one.")
        self._n_columns = math.prod(self._target_shape) + 1
        return _for_means


# These run on the workers. As functions they go without the estimator, which names every shard.


def _with_ballots(index: Callable[[Part], Shard], cast: Cast, part: Part) -> Shard:
    shard = index(part)
    return replace(shard, accumulator=cast(WeightedIndex(shard.index, part.weights), part.targets))


def _answered(sums_of: Callable[[Any], Array], answer: Callable[[Array], Array], state: Any) -> Array:
    return answer(sums_of(state))


def _class_sizes(part: Part) -> tuple[Array, Array]:
    labels, codes = np.unique(part.targets, return_inverse=True)
    return labels, np.bincount(codes, part.weights)


def _for_classes(classes: Array, weighted: WeightedIndex, labels: Array) -> VoteAccumulator:
    return VoteAccumulator(
        weighted, classes.searchsorted(labels)[:, None], np.ones((len(labels), 1)), len(classes)
    )


def _shares(factors: Array, sums: Array) -> Array:
    votes = sums * factors
    return normalize_votes(votes, votes.sum(axis=1, keepdims=True))


def _winners(classes: Array, factors: Array, sums: Array) -> Array:
    return np.asarray(classes[_shares(factors, sums).argmax(axis=1)])


def _target_shape(part: Part) -> tuple[int, ...]:
    return tuple(part.targets.shape[1:])


def _for_means(weighted: WeightedIndex, targets: Array) -> VoteAccumulator:
    amounts = np.column_stack([targets, np.ones(len(targets))])
    return VoteAccumulator(
        weighted, np.broadcast_to(np.arange(len(amounts.T)), amounts.shape), amounts, len(amounts.T)
    )


def _means(normalize: bool, shape: tuple[int, ...], sums: Array) -> Array:
    means = normalize_votes(sums[:, :-1], sums[:, -1:])
    if normalize:
        totals = means.sum(axis=1, keepdims=True)
        means /= np.where(totals == 0, 1, totals)
    return means.reshape(-1, *shape)
