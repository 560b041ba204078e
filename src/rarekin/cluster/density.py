"""Kernel density estimation over rows that stay on the workers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rarekin.arrays import Array
from rarekin.cluster.parts import Moments, Part, Parts
from rarekin.cluster.sharded import Output, ShardedEstimator
from rarekin.estimators.density import KernelDensity, bandwidth_by_rule
from rarekin.estimators.distances import Distance, read_distance
from rarekin.estimators.kde_kernels import KernelMixture, log_volume


class LogSums:
    """The state is the log of a kernel sum. If each shard's is within a tolerance, so is their total."""

    width = 1

    def scan(self, shard: Any, queries: Array) -> Array:
        return np.asarray(shard.log_sums(queries, None, None))

    def merge(self, states: Sequence[Array]) -> Array:
        return np.asarray(np.logaddexp.reduce(states))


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
        metric_params: dict[str, Any] | None = None,
        scale: str | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.metric = metric
        self.rtol = rtol
        self.metric_params = metric_params
        self.scale = scale

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Index each partition where it lies. A whole weight equals repeating the row."""
        KernelDensity(bandwidth=self.bandwidth, kernel=self.kernel, rtol=self.rtol)._check_parameters()
        self._distance = read_distance(self.metric, None, self.metric_params)
        self._fit(X, None, sample_weight)
        return self

    def score_samples(self, X: Any) -> Any:
        """The log density at each row."""
        check_is_fitted(self)
        return self._answers(X, LogSums(), Output(partial(np.add, -self._log_total), np.empty(0)))[0]

    def score(self, X: Any, y: Any = None) -> float:
        """The sum of the rows' log densities."""
        return float(self.score_samples(X).sum())

    def _learn(self, parts: Parts, moments: Callable[[], Moments]) -> Callable[[Part], Any]:
        if isinstance(self.bandwidth, str):
            squares = parts.weight * moments().deviations ** 2
            self.bandwidth_ = bandwidth_by_rule(self.bandwidth, parts.weight, squares)
        else:
            self.bandwidth_ = float(self.bandwidth)
        d = self.n_features_in_
        self._log_total = math.log(parts.weight) + log_volume(self.kernel, d) + d * math.log(self.bandwidth_)
        return partial(_indexed, self.kernel, self.bandwidth_, self._distance, self.rtol)


def _indexed(kernel: str, width: float, distance: Distance, rtol: float, part: Part) -> Any:
    counted = slice(None) if part.weights.all() else part.weights > 0
    index = KernelMixture(part.rows[counted], part.weights[counted], kernel, width, distance).index(
        None, rtol, None
    )
    # The index builds itself for its first query. That is better done now, and by one thread.
    index.log_sums(part.rows[counted][:1], None, None)
    return index
