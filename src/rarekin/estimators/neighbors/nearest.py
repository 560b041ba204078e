"""Neighbour search without labels."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError
from rarekin.core.state import SavedState
from rarekin.estimators.distances import MetricLike
from rarekin.estimators.neighbors.base import Mode, NeighborsBase, SparseGraph
from rarekin.estimators.validation import MatrixLike, require_choice, require_count


class NearestNeighbors(NeighborsBase):
    """Exact neighbour search: the k nearest training samples, or all within a radius.

    The samples are kept in a tree of bounding boxes. A low-precision SIMD scan shortlists candidates under a
    proven error bound, and those are measured in float64, so the results equal a direct search's.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many rows `kneighbors` finds unless it is told otherwise.
    radius : float, default=1.0
        How far `radius_neighbors` looks unless it is told otherwise.
    algorithm, leaf_size
        Accepted for scikit-learn's sake. They change nothing.
    metric : str or callable, default="minkowski"
        Euclidean, Manhattan, Chebyshev, Minkowski, cosine, haversine, standardised Euclidean, Mahalanobis,
        Hamming and Jaccard distances between dense rows use the engine. scikit-learn's other metrics,
        "precomputed", functions and sparse rows are searched by brute force.
    p : float, default=2
        The power of the Minkowski distance.
    metric_params : dict, default=None
        Further arguments for the metric.
    n_jobs : int, default=None
        Threads to use. None takes every usable CPU, up to `OMP_NUM_THREADS`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_
        The metric and its arguments, with Minkowski's special cases named.
    n_samples_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.

    See Also
    --------
    sklearn.neighbors.NearestNeighbors : The estimator whose interface this has.
    rarekin.cluster.ShardedNearestNeighbors : The same over rows that stay on Dask's workers.

    References
    ----------
    .. [1] J. H. Friedman, J. L. Bentley and R. A. Finkel, "An algorithm for finding best matches in
       logarithmic expected time", 1977, for the pruning by boxes.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [3], [7]]).kneighbors([[6]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, object] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Index the training samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As in scikit-learn, `X` itself may be kept, so don't change it afterwards.
        y : None
            Ignored.

        Returns
        -------
        self : NearestNeighbors
        """
        if self.n_neighbors is not None:
            require_count("n_neighbors", self.n_neighbors)
        if self.radius is not None:
            _checked_radii(self.radius)
        self._build(self._validated(X))
        return self

    def radius_neighbors(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Array, Array] | Array:
        """Find the training rows at or within a distance of each query.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries. None asks about each training row, leaving that row out but not its copies.
        radius : float or array-like of shape (n_queries,), default=None
            None takes the estimator's own.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether the nearest come first. Otherwise rows come by their numbers.

        Returns
        -------
        neigh_dist, neigh_ind : ndarray of arrays, shape (n_queries,)
            Each query's distances (only with `return_distance`) and row numbers.
        """
        starts, rows, distances = self._within(X, radius, sort_results)
        return (
            (_split_by_query(distances, starts), _split_by_query(rows, starts))
            if return_distance
            else _split_by_query(rows, starts)
        )

    def radius_neighbors_graph(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        mode: Mode = "connectivity",
        sort_results: bool = False,
    ) -> SparseGraph:
        """Compute the graph from each query to the training rows within a radius.

        Parameters
        ----------
        X, radius, sort_results
            As in `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1, or the distance.

        Returns
        -------
        graph : sparse CSR matrix of shape (n_queries, n_samples_fit)
        """
        require_choice("mode", mode, "connectivity", "distance")
        return self._graph(*self._within(X, radius, sort_results), mode)

    def _within(self, X: Any, radius: Any, nearest_first: bool) -> tuple[Array, Array, Array]:
        queries, metric = self._queries(X), self._index.metric
        radii = np.broadcast_to(_checked_radii(self.radius if radius is None else radius), queries.shape[0])
        # The radius is held against the distance as returned, so one that `kneighbors` gave includes its row.
        with np.errstate(over="ignore"):
            reduced_radii = metric.reduced(radii * (1 + 1e-12))
        starts, rows, reduced = self._index.within(queries, reduced_radii, self.n_jobs)
        query, distances = np.repeat(np.arange(len(radii)), np.diff(starts)), metric.distances(reduced)
        kept = distances <= radii[query]
        if X is None:
            kept &= rows != query
        starts = query[kept].searchsorted(np.arange(len(starts)))
        found = sparse.csr_array((distances[kept], rows[kept], starts), (len(radii), self.n_samples_fit_))
        if not nearest_first:
            found.sort_indices()
        return starts, found.indices.astype(np.int64, copy=False), found.data

    def _import_state(self, state: SavedState) -> None:
        self._build(self._saved_rows(state))


def _checked_radii(radius: Any) -> Array:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or not (radii >= 0).all():
        raise RarekinError(f"radius must be a number from 0 up; got {radius!r}.")
    return radii.astype(np.float64)


def _split_by_query(values: Array, starts: Array) -> Array:
    return np.fromiter(
        (values[start:end] for start, end in pairwise(starts.tolist())), object, len(starts) - 1
    )
