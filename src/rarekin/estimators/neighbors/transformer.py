"""The k-nearest-neighbour graph as a pipeline step."""

from typing import Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from rarekin.core.state import SavedState
from rarekin.estimators.distances import MetricLike
from rarekin.estimators.neighbors.base import Mode, NeighborsBase, SparseGraph
from rarekin.estimators.validation import MatrixLike, require_choice, require_count


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Transform samples into the sparse graph of their exact k nearest training samples.

    Put it before an estimator that takes `metric="precomputed"`, such as t-SNE, Isomap or DBSCAN, or before
    spectral clustering with `affinity="precomputed_nearest_neighbors"`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether an edge holds the distance, or 1.
    n_neighbors : int, default=5
        Edges for each sample. With `mode="distance"` there is one more, since a training sample is its own
        nearest neighbour.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.

    See Also
    --------
    sklearn.neighbors.KNeighborsTransformer : The estimator whose interface this has.
    NearestNeighbors : The same search, and the graph within a radius.

    References
    ----------
    .. [1] J. B. Tenenbaum, V. de Silva and J. C. Langford, "A global geometric framework for nonlinear
       dimensionality reduction", 2000, for a use of the graph.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [7]]).toarray()
    array([[0., 3., 0.],
           [3., 0., 0.],
           [0., 4., 0.]])
    """

    def __init__(
        self,
        *,
        mode: Mode = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, object] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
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
        self : KNeighborsTransformer
        """
        self._fit_rows(self._validated(X))
        return self

    def transform(self, X: MatrixLike) -> SparseGraph:
        """Compute the graph from each sample to its nearest training samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)

        Returns
        -------
        graph : sparse CSR matrix of shape (n_queries, n_samples_fit)
            Each row lists the nearest first, and stores a distance of 0 explicitly.
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def _fit_rows(self, rows: MatrixLike) -> None:
        require_choice("mode", self.mode, "distance", "connectivity")
        require_count("n_neighbors", self.n_neighbors)
        self._build(rows)
        self._n_features_out = self.n_samples_fit_

    def _import_state(self, state: SavedState) -> None:
        self._fit_rows(self._saved_rows(state))
