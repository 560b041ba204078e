"""The exact k nearest rows, among rows that stay on the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rarekin.arrays import Array
from rarekin.cluster.parts import Moments, Part, Parts
from rarekin.cluster.sharded import Output, ShardedEstimator
from rarekin.engine.metrics import Metric
from rarekin.engine.neighbors import NeighborIndex, merge_nearest
from rarekin.errors import RarekinError
from rarekin.estimators.distances import Distance, PairwiseIndex, read_distance
from rarekin.estimators.neighborhoods import SearchIndex
from rarekin.estimators.validation import require_count


@dataclass(frozen=True)
class Shard:
    start: int
    index: SearchIndex
    accumulator: Any = None


def indexed(distance: Distance, part: Part) -> Shard:
    subset = None if part.weights.all() else np.flatnonzero(part.weights)
    if metric := distance.engine_metric:
        return Shard(part.start, NeighborIndex(part.rows, metric, subset))
    return Shard(part.start, PairwiseIndex(part.rows, distance, subset))


@dataclass(frozen=True)
class Nearest:
    """The state is the reduced distances and the numbers, among all rows, of up to k rows."""

    k: int

    @property
    def width(self) -> int:
        return self.k

    def scan(self, shard: Shard, queries: Array) -> tuple[Array, Array]:
        reduced, rows = shard.index.nearest(queries, min(self.k, shard.index.n_rows))
        return reduced, rows + shard.start

    def merge(self, states: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        return merge_nearest(states, self.k)


class ShardedSearch(ShardedEstimator):
    n_neighbors: Any
    metric: Any
    p: float | None
    metric_params: dict[str, Any] | None

    def kneighbors(self, X: Any, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each query's nearest training rows: nearest first, and the lower row first among equals.

        Returns the distances (only with `return_distance`) and the rows, counted from 0 through all the
        partitions. Both have the shape (n_queries, n_neighbors).
        """
        check_is_fitted(self)
        k = self._default_count() if n_neighbors is None else n_neighbors
        require_count("n_neighbors", k)
        if k > self._n_searched:
            raise RarekinError(f"Can't find {k:,} neighbours among {self._n_searched:,} rows. Ask for fewer.")
        rows = Output(itemgetter(1), np.empty((0, k), np.int64))
        if not return_distance:
            return self._answers(X, Nearest(k), rows)[0]
        distances = Output(partial(_distances, self._metric), np.empty((0, k)))
        return tuple(self._answers(X, Nearest(k), distances, rows))

    def _default_count(self) -> Any:
        return self.n_neighbors

    def _read_metric(self) -> None:
        if self.metric == "precomputed":
            raise RarekinError("Precomputed distances can't be sharded. Give the rows themselves.")
        self._distance = read_distance(self.metric, self.p, self.metric_params)
        self._metric = self._distance.engine_metric or PairwiseIndex.metric

    def _learn(self, parts: Parts, moments: Callable[[], Moments]) -> Callable[[Part], Shard]:
        self._n_searched = parts.n_counted
        return partial(indexed, self._distance)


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
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        scale: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.scale = scale

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index each partition where it lies."""
        require_count("n_neighbors", self.n_neighbors)
        self._read_metric()
        self._fit(X)
        return self


def _distances(metric: Metric, state: tuple[Array, Array]) -> Array:
    return metric.distances(state[0])
