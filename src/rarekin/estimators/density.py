"""Kernel density estimation, with scikit-learn's interface."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from rarekin.core.arrays import Array, RandomStateLike, as_repeats
from rarekin.core.state import SavedState
from rarekin.engine.duplicates import merge_duplicates
from rarekin.engine.thinning import may_thin
from rarekin.estimators.distances import read_distance
from rarekin.estimators.kde_kernels import KERNELS, KernelMixture, draw_offsets, log_volume, silverman_factor
from rarekin.estimators.validation import (
    check_numbers,
    is_plain_array,
    require_choice,
    require_number,
)


class KernelDensity(BaseEstimator):
    """Kernel density estimation: the mean of one kernel centred on each training sample.

    Log densities are within `rtol` of a float64 log-sum-exp, however far the query is from the samples.

    Parameters
    ----------
    bandwidth : float, "scott" or "silverman", default=1.0
        The kernels' width. A rule's factor is multiplied by the root mean variance of the columns that vary,
        so it follows the data's units. One width serves all columns: scale them first if their units differ.
    kernel : {"gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"}, default="gaussian"
        The kernel's shape.
    metric : str, default="euclidean"
        Other metrics are computed by brute force, and normalised as the Euclidean one, as in scikit-learn.
    rtol : float, default=1e-4
        The most by which a log density may be off, given the widths. 0 computes in float64 throughout.
    algorithm, atol, breadth_first, leaf_size
        Accepted for scikit-learn's sake. They change nothing.
    metric_params : dict, default=None
        Further arguments for the metric.
    adaptive : bool, default=False
        Give each row a width of its own: wider where rows are sparse. Beyond 20,000 distinct rows, the
        widths come from an estimate of the density at each row, unless `rtol` is below its default.
    n_jobs : int, default=None
        Threads to use. None takes every usable CPU, up to `OMP_NUM_THREADS`.

    Attributes
    ----------
    bandwidth_ : float
        The width in use. With `adaptive`, the geometric mean of the rows' widths.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    See Also
    --------
    sklearn.neighbors.KernelDensity : The estimator whose interface this has.
    rarekin.cluster.ShardedKernelDensity : The same over rows that stay on Dask's workers.
    DNNClassifier : Classifies by the densities of the classes.

    References
    ----------
    .. [1] B. W. Silverman, "Density Estimation for Statistics and Data Analysis", 1986.

    Examples
    --------
    >>> KernelDensity(bandwidth="scott").fit([[1], [2], [4], [8]]).score_samples([[3]]).round(4)
    array([-2.193])
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 1e-4,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, object] | None = None,
        adaptive: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params
        self.adaptive = adaptive
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Store the samples and choose the bandwidth.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            An integer weight equals repeating the sample. Other weights are rescaled to a mean of 1.

        Returns
        -------
        self : KernelDensity
        """
        self._check_parameters()
        rows = check_numbers(self, X, dtype=np.float64)
        distinct, weights, _ = merge_duplicates(rows, as_repeats(sample_weight, len(rows)))
        rows = rows[distinct]
        if isinstance(self.bandwidth, str):
            mean = np.average(rows, axis=0, weights=weights)
            squares = np.where(np.ptp(rows, axis=0) > 0, weights @ (rows - mean) ** 2, 0)
            self.bandwidth_ = bandwidth_by_rule(self.bandwidth, weights.sum(), squares)
        else:
            self.bandwidth_ = float(self.bandwidth)
        self._fit_index(rows, weights, None)
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Compute the log density at each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)

        Returns
        -------
        log_density : ndarray of shape (n_queries,)
        """
        check_is_fitted(self, "_index")
        queries: Any = X if is_plain_array(self, X) else check_numbers(self, X, dtype=np.float64, reset=False)
        return np.asarray(self._index.log_sums(queries, None, self.n_jobs) - self._log_total)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Compute the log-likelihood of the queries.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        y : None
            Ignored.

        Returns
        -------
        log_likelihood : float
            The sum of the log densities.
        """
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: RandomStateLike = None) -> Array:
        """Draw samples from the density, for any kernel.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or None, default=None

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        """
        check_is_fitted(self, "_index")
        random, kernels = check_random_state(random_state), self._kernels
        chosen = random.choice(len(kernels.rows), n_samples, p=kernels.weights / kernels.weights.sum())
        widths = self.bandwidth_ * (1 if self._factors is None else self._factors[chosen, None])
        offsets = draw_offsets(kernels.kernel, n_samples, self.n_features_in_, random)
        return np.asarray(kernels.rows[chosen] + widths * offsets)

    def _check_parameters(self) -> None:
        if isinstance(self.bandwidth, str):
            require_choice("bandwidth, unless it is a number,", self.bandwidth, "scott", "silverman")
        else:
            require_number("bandwidth", self.bandwidth)
        require_choice("kernel", self.kernel, *KERNELS)
        require_choice("algorithm", self.algorithm, "auto", "ball_tree", "kd_tree")
        require_choice("adaptive", self.adaptive, True, False)
        require_number("rtol", self.rtol, zero=True)
        require_number("atol", self.atol, zero=True)

    def _fit_index(self, rows: Array, weights: Array, factors: Array | None) -> None:
        distance, d = read_distance(self.metric, None, self.metric_params), rows.shape[1]
        self._kernels = KernelMixture(rows, weights, self.kernel, self.bandwidth_, distance)
        if self.adaptive and factors is None:
            factors = self._kernels.width_factors(may_thin(len(rows), self.rtol), self.n_jobs)
        self._factors = factors
        self._index = self._kernels.index(self._factors, self.rtol, self.n_jobs)
        self._log_total = math.log(weights.sum()) + log_volume(self.kernel, d) + d * math.log(self.bandwidth_)

    def _export_state(self) -> dict[str, Any]:
        rows, weights = self._kernels.rows, self._kernels.weights
        widths = {"bandwidth": self.bandwidth_, "factors": self._factors}
        return {"rows": rows, "weights": weights, "column_labels": self._column_labels} | widths

    def _import_state(self, state: SavedState) -> None:
        self._check_parameters()
        self._column_labels = state.values("column_labels", str)
        rows = state.array("rows", ("rows", self.n_features_in_))
        state.require(len(rows), "rows", "is empty")
        self.bandwidth_ = state.number("bandwidth", low=5e-324)
        factors = state.array("factors", ("rows",), low=5e-324) if self.adaptive else None
        self._fit_index(rows, state.array("weights", ("rows",), low=5e-324, high=1e290), factors)


def bandwidth_by_rule(rule: str, n_rows: float, squares: Array) -> float:
    """`squares` has each column's sum of squared deviations. Constant columns, where it is 0, don't count."""
    d = int(np.count_nonzero(squares))
    spread = math.sqrt(squares.sum() / d / (n_rows - 1)) if d and n_rows > 1 else 1.0
    return spread * float(n_rows ** (-1 / (d + 4)) if rule == "scott" else silverman_factor(n_rows, d))
