"""What the three neighbour estimators share: their rows, their index and `kneighbors`."""

from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from rarekin.engine.neighbors import NeighborIndex
from rarekin.errors import RarekinError
from rarekin.estimators.distances import read_distance
from rarekin.estimators.inputs import FLOATS, is_plain_array
from rarekin.estimators.neighbors.pairwise import PairwiseIndex
from rarekin.estimators.neighbors.saved_rows import export_rows, import_rows
from rarekin.estimators.parameters import require_choice, require_count
from rarekin.estimators.voting import Array
from rarekin.state import SavedState

Mode = Literal["connectivity", "distance"]


class NeighbourSearch(MultiOutputMixin, BaseEstimator):
    n_neighbors: Any
    algorithm: str
    leaf_size: int
    metric: Any
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each query's nearest training rows: nearest first, and the lower row first among equals.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries. None asks about each training row, leaving that row out but not its copies.
        n_neighbors : int, default=None
            How many rows to find. None takes the estimator's own number.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        neigh_dist : ndarray of float64, shape (n_queries, n_neighbors)
            Only with `return_distance`.
        neigh_ind : ndarray of int, shape (n_queries, n_neighbors)
            Row numbers in the training data.
        """
        queries = self._queries(X)
        k = self._default_count(X is None) if n_neighbors is None else n_neighbors
        self._require_findable(k, X is None)
        reduced, rows = self._index.nearest(queries, int(k) + (X is None), self.n_jobs)
        if X is None:
            is_own, others = rows == np.arange(len(rows))[:, None], np.ones(rows.shape, bool)
            others[np.arange(len(rows)), np.where(is_own.any(axis=1), is_own.argmax(axis=1), k)] = False
            reduced, rows = reduced[others].reshape(-1, k), rows[others].reshape(-1, k)
        self._require_listed(queries, reduced[:, -1], k)
        return (self._index.metric.distances(reduced), rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: Mode = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of queries by training rows, holding ones or the distances."""
        require_choice("mode", mode, "connectivity", "distance")
        distances, rows = self.kneighbors(X, n_neighbors)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return self._graph(starts, rows.ravel(), distances.ravel(), mode)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _default_count(self, leaves_one_out: bool) -> Any:
        return self.n_neighbors

    def _require_findable(self, k: Any, leaves_one_out: bool) -> None:
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) < 1:
            raise RarekinError(f"Expected n_neighbors > 0. Got {k}")
        if int(k) + leaves_one_out > self._index.n_rows:
            raise RarekinError(
                f"Expected n_neighbors {'<' if leaves_one_out else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self._index.n_rows}. Ask for fewer neighbours."
            )

    def _require_listed(self, queries: Any, kth: Array, k: float) -> None:
        if self.metric == "precomputed" and sparse.issparse(queries) and np.isinf(kth).any():
            raise RarekinError(
                f"{k:g} neighbors per samples are required, but some rows of the precomputed graph list "
                "fewer. Lower n_neighbors, or make the graph with more."
            )

    def _graph(self, starts: Array, rows: Array, distances: Array, mode: Mode) -> Any:
        kind = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
        values = distances if mode == "distance" else np.ones(len(rows))
        return kind((values, rows, starts), shape=(len(starts) - 1, self.n_samples_fit_))

    def _validated(self, X: Any, *y: Any, **options: Any) -> Any:
        # As in scikit-learn, a fitted search or a k-d or ball tree stands for its rows.
        if isinstance(X, NeighbourSearch):
            X = X._queries(None)
        elif hasattr(X, "query_radius"):
            X = np.asarray(X.data)
        if self.metric == "precomputed" and sparse.issparse(X) and X.format in ("dok", "bsr", "dia"):
            raise TypeError(
                f"Sparse {X.format!r} format is not supported: it loses zero distances. Use 'csr'."
            )
        finite = "allow-nan" if self.metric == "nan_euclidean" else True
        # Booleans stay so for the metrics that count them.
        dtype = [*FLOATS, bool] if self.metric not in ("minkowski", "euclidean") else FLOATS
        checked = validate_data(
            self, X, *y, accept_sparse="csr", dtype=dtype, order="C", ensure_all_finite=finite, **options
        )
        if self.metric == "precomputed":
            check_non_negative(checked[0] if y else checked, "a precomputed distance matrix")
        return checked

    def _queries(self, X: Any) -> Any:
        if not hasattr(self, "_index"):
            check_is_fitted(self, "_index")
        if X is None:
            return self._index.rows
        if isinstance(self._index, PairwiseIndex):
            return self._validated(X, reset=False)
        X = X if is_plain_array(self, X) else self._validated(X, reset=False)
        return X if isinstance(X, np.ndarray) else X.toarray()

    def _build(self, rows: Any, among: Array | None = None) -> None:
        """Index the rows, or those `among` them."""
        require_choice("algorithm", self.algorithm, "auto", "ball_tree", "kd_tree", "brute")
        require_count("leaf_size", self.leaf_size)
        distance = read_distance(self.metric, self.p, self.metric_params)
        self.effective_metric_, self.effective_metric_params_ = distance
        self.n_samples_fit_ = rows.shape[0]
        self._index: NeighborIndex | PairwiseIndex
        if (metric := distance.in_the_engine) and not sparse.issparse(rows):
            self._index = NeighborIndex(rows, metric, among, self.n_jobs)
            return
        if distance.metric != "precomputed":
            rows = rows.astype(np.float64) if sparse.issparse(rows) and rows.dtype != bool else rows
            try:
                distance.between(rows[:1], rows[:1])
            except TypeError as error:
                raise RarekinError(f"Metric {self.metric!r} not valid for these rows: {error}") from error
        elif rows.shape[0] != rows.shape[1]:
            raise RarekinError(f"Precomputed matrix must be square; this one has shape {rows.shape}.")
        self._index = PairwiseIndex(rows, distance, among)

    def _export_state(self) -> dict[str, Any]:
        return export_rows(self._index.rows)

    def _saved_rows(self, state: SavedState) -> Any:
        return import_rows(state, self.n_features_in_, finite=self.metric != "nan_euclidean")
