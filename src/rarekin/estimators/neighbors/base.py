"""Base classes of the neighbour estimators: the search, and prediction from the k nearest rows."""

import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from copy import copy
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative

from rarekin.core.arrays import Array, Floats, Integers, as_repeats
from rarekin.core.errors import RarekinError
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches
from rarekin.estimators.distances import MetricLike, PairwiseIndex, make_index, read_distance
from rarekin.estimators.explanations import WeightedPairs, explanation
from rarekin.estimators.neighborhoods import NeighborPairs, WeightedIndex, kth_reduced
from rarekin.estimators.neighbors.aggregation import (
    QueryBatch,
    VoteAccumulator,
    Weights,
    check_vote_parameters,
    normalize_votes,
    pair_votes,
    resolve_k,
)
from rarekin.estimators.validation import (
    FLOATS,
    MatrixLike,
    check_numbers,
    is_plain_array,
    require_choice,
    require_count,
)

if TYPE_CHECKING:
    import polars as pl

Mode = Literal["connectivity", "distance"]
SparseGraph: TypeAlias = sparse.csr_matrix | sparse.csr_array

# The most leave-one-out sums that are held at once. Above it, the ks are scored in several searches.
_SCORED_VALUES = 1 << 26


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    """Holds the training rows and their index, and searches it."""

    n_neighbors: Any
    algorithm: str
    leaf_size: int
    metric: MetricLike
    p: float | None
    metric_params: dict[str, object] | None
    n_jobs: int | None

    def kneighbors(
        self, X: MatrixLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, Integers] | Integers:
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
        reduced, rows = self._nearest(queries, int(k), X is None)
        self._require_in_graph(queries, reduced[:, -1], k)
        return (self._index.metric.distances(reduced), rows) if return_distance else rows

    def kneighbors_graph(
        self, X: MatrixLike | None = None, n_neighbors: int | None = None, mode: Mode = "connectivity"
    ) -> SparseGraph:
        """Compute the graph from each query to its nearest training rows.

        Parameters
        ----------
        X, n_neighbors
            As in `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an edge holds 1, or the distance.

        Returns
        -------
        graph : sparse CSR matrix of shape (n_queries, n_samples_fit)
        """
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

    def _nearest(self, queries: Any, k: int, leaves_one_out: bool) -> tuple[Array, Array]:
        reduced, rows = self._index.nearest(queries, k + leaves_one_out, self.n_jobs)
        if not leaves_one_out:
            return reduced, rows
        is_own, others = rows == np.arange(len(rows))[:, None], np.ones(rows.shape, bool)
        others[np.arange(len(rows)), np.where(is_own.any(axis=1), is_own.argmax(axis=1), k)] = False
        return reduced[others].reshape(-1, k), rows[others].reshape(-1, k)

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

    def _require_in_graph(self, queries: Any, kth: Array, k: float) -> None:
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
        if isinstance(X, NeighborsBase):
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
        checked = check_numbers(
            self, X, *y, accept_sparse="csr", dtype=dtype, ensure_all_finite=finite, **options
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

    def _build(self, rows: Any, subset: Array | None = None) -> None:
        """Index the rows, or those whose numbers are in `subset`."""
        require_choice("algorithm", self.algorithm, "auto", "ball_tree", "kd_tree", "brute")
        require_count("leaf_size", self.leaf_size)
        distance = read_distance(self.metric, self.p, self.metric_params)
        self.effective_metric_, self.effective_metric_params_ = distance
        self.n_samples_fit_ = rows.shape[0]
        self._index = make_index(rows, distance, subset, self.n_jobs)

    def _export_state(self) -> dict[str, Any]:
        rows: Any = self._index.rows
        state = {"column_labels": self._column_labels}
        if not sparse.issparse(rows):
            return state | {"rows": rows}
        columns, starts = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
        return state | {"values": rows.data, "columns": columns, "starts": starts}

    def _saved_rows(self, state: SavedState) -> Any:
        def numbers(name: str, *shape: int | str) -> Array:
            dtype = state.value(name, np.ndarray).dtype
            dtype = dtype if dtype in (np.float32, np.bool_) else np.dtype(np.float64)
            return state.array(name, shape, dtype, finite=self.metric != "nan_euclidean")

        self._column_labels, n_columns = state.values("column_labels", str), self.n_features_in_
        if state.has("rows"):
            state.require(len(rows := numbers("rows", "rows", n_columns)), "rows", "is empty")
            return rows
        values, columns = numbers("values", "values"), state.indices("columns", ("values",), n_columns)
        starts = state.indices("starts", ("starts",), len(values) + 1)
        whole = len(starts) > 1 and starts[0] == 0 and starts[-1] == len(values)
        state.require(whole and np.diff(starts).min() >= 0, "starts", "is out of order")
        return sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, n_columns))


class KNeighborsPredictor(NeighborsBase, metaclass=ABCMeta):
    """What the classifier and the regressor share: weighted rows, the choice of k, and the sums of votes."""

    weights: Weights
    max_neighbors: int
    scoring: str | Callable[..., float] | None

    # Set only on a copy that a scorer is handed, so that it answers without a search.
    _given_sums: Array | None = None

    @abstractmethod
    def _make_accumulator(self, weighted: WeightedIndex) -> VoteAccumulator: ...

    @abstractmethod
    def _default_score(self, sums: Array) -> float:
        """What `score` would give for these sums of the training rows."""

    @abstractmethod
    def _scored_targets(self) -> Array:
        """The targets to hand to a scorer, along with this copy of the estimator."""

    def _fit_rows(self, rows: Any, sample_weight: ArrayLike | None) -> None:
        self._fit_index(rows, as_repeats(sample_weight, rows.shape[0]))
        self.__dict__.pop("k_scores_", None)
        if self.n_neighbors == "auto":
            self.k_scores_ = self._score_every_k()
            # Rounded, so that a last digit can't decide between equal scores.
            self.n_neighbors_ = int(np.nan_to_num(self.k_scores_.round(12), nan=-math.inf).argmax()) + 1
        else:
            self.n_neighbors_ = resolve_k(self.n_neighbors, self._n_copies, warn=True)

    def _fit_index(self, rows: Any, repeats: Array) -> None:
        check_vote_parameters(self.n_neighbors, self.weights, "auto")
        require_count("max_neighbors", self.max_neighbors)
        self._build(rows, None if repeats.all() else np.flatnonzero(repeats))
        self._repeats, self._n_copies = repeats, max(1, round(repeats.sum()))
        self._accumulator = self._make_accumulator(WeightedIndex(self._index, repeats))

    def _k(self) -> int:
        """As in scikit-learn, a number that is set after `fit` takes effect at once."""
        by_rule = isinstance(self.n_neighbors, str)
        return self.n_neighbors_ if by_rule else resolve_k(self.n_neighbors, self._n_copies)

    def _default_count(self, leaves_one_out: bool) -> int:
        return max(1, min(self._k(), self._index.n_rows - leaves_one_out))

    def _query_batch(self, X: Any) -> QueryBatch:
        queries = self._queries(X)
        if X is None and self._n_copies < 2:
            raise RarekinError("With 1 sample, no row is left once it is left out. Fit on more rows.")
        return QueryBatch(
            queries, np.arange(queries.shape[0]) if X is None else None, self.weights, self.n_jobs
        )

    def _sums(self, X: Any) -> Array:
        if self._given_sums is not None:
            return self._given_sums
        batch, k = self._query_batch(X), self._k()
        if k >= self._n_copies and not callable(self.weights):
            return self._accumulator.sum_all(batch)
        sums: Array = self._sums_for(batch, np.array([k], np.float64))[0]
        return sums

    def _sums_for(self, batch: QueryBatch, ks: Array) -> Array:
        sums = np.empty((len(ks), batch.queries.shape[0], self._accumulator.n_columns))
        for near, part in self._accumulator.sum_nearest(batch, ks):
            if self.metric == "precomputed":
                self._require_in_graph(batch.queries, kth_reduced(near, ks[-1]), ks[-1])
            sums[:, near.queries] = part
        return sums

    def _explain(
        self, X: Any, n: int | None, codes: Integers, classes: Array | None, class_factors: Floats
    ) -> "pl.DataFrame":
        queries, weighted, k = self._queries(X), self._accumulator.weighted, self._k()
        if X is None:
            raise RarekinError("explain needs rows to ask about.")

        def with_weights(pairs: NeighborPairs) -> WeightedPairs:
            votes = pair_votes(weighted, pairs, self.weights, k) * class_factors[codes[pairs.row]]
            weights = normalize_votes(votes, np.bincount(pairs.query, votes)[pairs.query])
            return pairs.queries.start + pairs.query, pairs.row, weights

        return explanation(map(with_weights, weighted.pairs(queries, k, self.n_jobs)), codes, classes, n)

    def _score_every_k(self) -> Array:
        batch, score = self._query_batch(None), self._scorer()
        ks = np.arange(1.0, min(self.max_neighbors, self._n_copies - 1) + 1)
        at_once = max(1, _SCORED_VALUES // (len(self._repeats) * self._accumulator.n_columns))
        return np.array(
            [
                score(sums)
                for some in gen_batches(len(ks), at_once)
                for sums in self._sums_for(batch, ks[some])
            ]
        )

    def _scorer(self) -> Callable[[Array], float]:
        if self.scoring is None:
            return self._default_score
        from sklearn.metrics import get_scorer

        scorer, scored = get_scorer(self.scoring), copy(self)
        targets = scored._scored_targets()
        weights = {} if (self._repeats == 1).all() else {"sample_weight": self._repeats}

        def score(sums: Array) -> float:
            scored._given_sums = sums
            return float(scorer(scored, self._index.rows, targets, **weights))

        return score

    def _export_state(self) -> dict[str, Any]:
        chosen = {"k": self._k(), "k_scores": getattr(self, "k_scores_", None)}
        return super()._export_state() | {"repeats": self._repeats} | chosen

    def _import_rows(self, rows: Any, state: SavedState) -> None:
        repeats = state.array("repeats", (rows.shape[0],), low=0, high=1e290)
        state.require(repeats.any(), "repeats", "gives no row a weight")
        self._fit_index(rows, repeats)
        self.n_neighbors_ = state.integer("k", 1, self._n_copies)
        if state.has("k_scores"):
            self.k_scores_ = state.array("k_scores", ("ks",), finite=False)
