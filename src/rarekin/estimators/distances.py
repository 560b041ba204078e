"""Reads scikit-learn's `metric`, `p` and `metric_params`, and picks the index that can search by them.

Sparse rows, precomputed distances and whatever else the engine does not accept get a brute-force search.
"""

import math
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.engine import metrics
from rarekin.engine.incomplete import SparseFilter, nan_euclidean
from rarekin.engine.neighbors import NeighborIndex, select_nearest
from rarekin.engine.threads import gen_batches, run_blocks

# A name that scikit-learn knows, or a function of two rows.
MetricLike: TypeAlias = str | Callable[[Array, Array], float]

_BLOCK_PAIRS = 1 << 21
_ENGINE_METRICS = {
    **dict.fromkeys(["euclidean", "l2"], metrics.EUCLIDEAN),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], metrics.MANHATTAN),
    **dict.fromkeys(["chebyshev", "infinity"], metrics.CHEBYSHEV),
    "cosine": metrics.COSINE,
    "haversine": metrics.HAVERSINE,
    "hamming": metrics.HAMMING,
    "jaccard": metrics.JACCARD,
}
_BY_POWER = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
# Without these, SciPy would estimate them afresh from each batch of queries.
_NEEDS = {"seuclidean": ["V"], "mahalanobis": ["VI", "V"]}


class Distance(NamedTuple):
    """A name that scikit-learn knows, a function of two rows or a `DistanceMetric`; and its arguments."""

    metric: Any
    arguments: dict[str, Any]

    @property
    def engine_metric(self) -> metrics.Metric | None:
        metric, arguments = self
        if not isinstance(metric, str) or arguments.get("w") is not None:
            return None
        if metric == "minkowski":
            return metrics.minkowski(arguments["p"]) if arguments["p"] >= 1 else None
        if metric == "seuclidean":
            return metrics.standardized(arguments["V"])
        if metric == "mahalanobis":
            return metrics.mahalanobis(np.linalg.inv(arguments["V"]) if "V" in arguments else arguments["VI"])
        return _ENGINE_METRICS.get(metric)

    def between(self, queries: Any, rows: Any) -> Array:
        from sklearn.metrics import DistanceMetric, pairwise_distances

        metric, arguments = self
        if metric == "nan_euclidean" and not sparse.issparse(rows):
            return nan_euclidean(queries, rows, **arguments)
        if metric == "pyfunc":
            arguments = dict(arguments)
            metric = arguments.pop("func")
        elif metric in ("minkowski", "chebyshev", "infinity") and sparse.issparse(rows):
            metric = DistanceMetric.get_metric(metric, **arguments)
        elif metric == "mahalanobis" and "V" in arguments:
            arguments = {"VI": np.linalg.inv(arguments["V"])}
        queries, rows = _with_int32_indices(queries), _with_int32_indices(rows)
        if hasattr(metric, "pairwise"):
            return np.asarray(metric.pairwise(queries, rows), np.float64)
        # scikit-learn zeroes the diagonal of a table against itself, so results would depend on the batch.
        queries = queries.copy() if queries is rows else queries
        return np.asarray(pairwise_distances(queries, rows, metric=metric, **arguments), np.float64)


def _with_int32_indices(rows: Any) -> Any:
    """scikit-learn's compiled distances take only 32-bit indices."""
    if not sparse.issparse(rows) or rows.indices.dtype == np.int32:
        return rows
    return sparse.csr_matrix((rows.data, rows.indices, rows.indptr), shape=rows.shape)


def read_distance(metric: Any, p: Any, metric_params: Any) -> Distance:
    if not isinstance(metric_params, dict | None):
        raise RarekinError(f"metric_params must be a dictionary or None; got {metric_params!r}.")
    arguments = dict(metric_params or {})
    if "p" in arguments and p is not None:
        message = "Parameter p is found in metric_params, so the estimator's own p is ignored."
        warnings.warn(message, SyntaxWarning, stacklevel=4)
    if metric in ("minkowski", "p"):
        p, w = arguments.pop("p", 2 if p is None else p), arguments.pop("w", None)
        if not isinstance(p, Real) or not float(p) > 0:
            raise RarekinError(f"p must be a number above 0; got {p!r}.")
        if w is None and p in _BY_POWER:
            return Distance(_BY_POWER[float(p)], arguments)
        return Distance("minkowski", {**arguments, "p": p, "w": w})
    if not isinstance(metric, str):
        if not (callable(metric) or hasattr(metric, "pairwise")):
            raise RarekinError(f"metric must be a name or a function of two rows; got {metric!r}.")
    elif metric not in _ENGINE_METRICS:
        _require_known(metric, arguments)
    return Distance(metric, arguments)


def _require_known(metric: str, arguments: dict[str, Any]) -> None:
    from sklearn.neighbors import VALID_METRICS

    known = sorted({name for names in VALID_METRICS.values() for name in names})
    if metric not in known:
        raise RarekinError(f"Metric {metric!r} not valid." + did_you_mean(metric, known))
    if metric in _NEEDS and not arguments.keys() & _NEEDS[metric]:
        raise RarekinError(f"The metric {metric!r} needs {_NEEDS[metric][0]!r} in metric_params.")


def make_index(
    rows: Any, distance: Distance, subset: Array | None, n_jobs: int | None = None
) -> "NeighborIndex | PairwiseIndex":
    if (metric := distance.engine_metric) and not sparse.issparse(rows) and metric.accepts(rows):
        return NeighborIndex(rows, metric, subset, n_jobs)
    if metric in (metrics.EUCLIDEAN, metrics.COSINE):
        return SparseIndex(rows, distance, subset)
    if distance.metric != "precomputed":
        rows = rows.astype(np.float64) if sparse.issparse(rows) and rows.dtype != bool else rows
        try:
            distance.between(rows[:1], rows[:1])
        except TypeError as error:
            raise RarekinError(f"Metric {distance.metric!r} not valid for these rows: {error}") from error
    elif rows.shape[0] != rows.shape[1]:
        raise RarekinError(f"Precomputed matrix must be square; this one has shape {rows.shape}.")
    return PairwiseIndex(rows, distance, subset)


class PairwiseIndex:
    """Answers as the engine's index does. Rows that a sparse graph doesn't list are infinitely far."""

    # These distances have no root to take.
    metric = metrics.Metric()

    def __init__(self, rows: Any, distance: Distance, subset: Array | None) -> None:
        self.rows, self._distance = rows, distance
        self._subset = np.arange(rows.shape[0]) if subset is None else subset
        self.n_rows = len(self._subset)
        self._searched = rows if subset is None or distance.metric == "precomputed" else rows[subset]

    def nearest(self, queries: Any, k: int, n_jobs: int | None = None) -> tuple[Array, Array]:
        nearest, rows = np.empty((queries.shape[0], k)), np.empty((queries.shape[0], k), np.int64)

        def select(block: slice, distances: Array, listed: Array) -> None:
            nearest[block], rows[block] = select_nearest(distances, listed, k)

        self._for_each_block(queries, k, None, select, n_jobs)
        return nearest, rows

    def within(self, queries: Any, radii: ArrayLike, n_jobs: int | None = None) -> tuple[Array, Array, Array]:
        parts: dict[int, tuple[Array, Array, Array]] = {}

        def callback(chosen: Array, query: Array, row: Array, distance: Array) -> None:
            order = np.lexsort((distance, query))
            parts[chosen[0]] = np.bincount(query, minlength=len(chosen)), row[order], distance[order]

        self.for_each_in_radius(queries, radii, callback, n_jobs)
        counts, rows, distances = map(np.concatenate, zip(*map(parts.get, sorted(parts)), strict=True))
        return np.concatenate([[0], counts.cumsum()]), rows, distances

    def for_each_in_radius(
        self, queries: Any, radii: ArrayLike, callback: Callable[..., None], n_jobs: int | None = None
    ) -> None:
        limits = np.broadcast_to(np.minimum(radii, np.finfo(np.float64).max), queries.shape[0])

        def select(block: slice, distances: Array, listed: Array) -> None:
            pairs = np.nonzero(distances <= limits[block, None])
            callback(np.arange(block.start, block.stop), pairs[0], listed[pairs], distances[pairs])

        self._for_each_block(queries, 1, limits, select, n_jobs)

    def representatives_of(self, rows: Array) -> Array:
        return rows

    def sum_duplicates(self, values: Any) -> Any:
        return values

    def _for_each_block(
        self,
        queries: Any,
        k: int,
        radii: Array | None,
        callback: Callable[[slice, Array, Array], None],
        n_jobs: int | None,
    ) -> None:
        """Call back, on any thread, with some queries, their distances, and those distances' rows."""
        metric = self._distance.metric
        is_graph = metric == "precomputed" and sparse.issparse(queries)
        width = max(np.diff(queries.indptr).max(), k) if is_graph else self.n_rows

        def measure(block: slice) -> None:
            if is_graph:
                return callback(block, *self._listed(queries[block], width))
            return callback(
                block, *self._candidates(queries[block], k, None if radii is None else radii[block])
            )

        # A user's function holds the GIL, and may not be safe in threads.
        n_jobs = n_jobs if isinstance(metric, str) and metric != "pyfunc" else 1
        run_blocks(measure, gen_batches(queries.shape[0], max(1, _BLOCK_PAIRS // width)), n_jobs, "Searching")

    def _candidates(self, queries: Any, k: int, radii: Array | None) -> tuple[Array, Array]:
        """Distances and rows that take in each query's radius or, without `radii`, its k nearest."""
        distances = (
            queries[:, self._subset].astype(np.float64)
            if self._distance.metric == "precomputed"
            else self._distance.between(queries, self._searched)
        )
        distances[np.isnan(distances)] = math.inf
        return distances, np.broadcast_to(self._subset, distances.shape)

    def _listed(self, graph: Any, width: int) -> tuple[Array, Array]:
        graph = graph.sorted_indices()
        filled = np.arange(width) < np.diff(graph.indptr)[:, None]
        distances, rows = np.full(filled.shape, math.inf), np.full(filled.shape, self._subset[0])
        rows[filled] = graph.indices
        distances[filled] = np.where(np.isin(graph.indices, self._subset), graph.data, math.inf)
        return distances, rows


class SparseIndex(PairwiseIndex):
    """For sparse rows by the Euclidean or the cosine metric, with the very distances of dense rows."""

    def __init__(self, rows: Any, distance: Distance, subset: Array | None) -> None:
        super().__init__(rows, distance, subset)
        metric = cast(metrics.SpatialMetric, distance.engine_metric)
        self.metric, self._filter = metric, SparseFilter(self._searched, metric)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rows, self._distance, self._subset)

    def _candidates(self, queries: Any, k: int, radii: Array | None) -> tuple[Array, Array]:
        reduced, rows = self._filter.candidates(queries, k, radii)
        return reduced, self._subset[rows]
