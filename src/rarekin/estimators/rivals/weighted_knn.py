"""CCW-kNN and cost-sensitive kNN: weighted votes among the k nearest samples."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.utils import check_random_state

from rarekin.core.arrays import Floats, Integers, Label, RandomStateLike
from rarekin.core.state import SavedState
from rarekin.estimators.explanations import WeightedPairs
from rarekin.estimators.neighbors.aggregation import named_factors, resolve_k
from rarekin.estimators.rivals.knn_base import IndexedSubset, NeighborRival
from rarekin.estimators.validation import require_choice, require_count, require_number

# Expectation-maximisation ends after this many steps, or once the mean log-likelihood gains less than this.
_MAX_ITER, _TOL = 100, 1e-4


class VoteBatch(NamedTuple):
    """The training rows that vote for a batch of queries. `query` counts from the start of the batch."""

    queries: slice
    query: Integers
    row: Integers
    vote: Floats


class WeightedKNN(NeighborRival):
    def _finish_fit(self) -> None:
        resolve_k(self.n_neighbors, round(self._class_weights.sum()), warn=True)

    def _prepare(self) -> None:
        super()._prepare()
        self._samples = IndexedSubset(self._X, self._repeats, self._order, self.n_jobs)

    @abstractmethod
    def _votes(self, queries: Floats) -> Iterator[VoteBatch]:
        """The votes for all the queries, in order, in batches of bounded size."""

    def _sum_by_class(self, votes: VoteBatch) -> Floats:
        """The summed votes for each query of the batch and each class."""
        n_queries, n_classes = votes.queries.stop - votes.queries.start, len(self.classes_)
        cells = votes.query * n_classes + self._codes[votes.row]
        sums = np.bincount(cells, votes.vote, n_queries * n_classes)
        return np.asarray(sums, np.float64).reshape(n_queries, n_classes)

    def _shares(self, queries: Floats, n: int | None) -> Iterator[WeightedPairs]:
        for votes in self._votes(queries):
            totals = self._sum_by_class(votes)[votes.query, self._codes[votes.row]]
            yield votes.queries.start + votes.query, votes.row, votes.vote / np.where(totals, totals, 1)

    def _class_votes(self, queries: Floats) -> Floats:
        return np.concatenate([self._sum_by_class(votes) for votes in self._votes(queries)])


def inverse_distances(query: Integers, distance: Floats) -> Floats:
    """1/d, in units of each query's nearest row. Where a row is at distance 0, only such rows count."""
    nearest = np.full(query.max() + 1, np.inf)
    np.minimum.at(nearest, query, distance)
    return named_factors("distance", distance, nearest[query])


class CCWClassifier(WeightedKNN):
    """kNN with class confidence weights (Liu and Chawla 2011).

    Each of the k nearest rows votes with the density of its own class at that row, which does not depend on
    how large the class is. The density is a Gaussian mixture with diagonal covariances.

    Parameters
    ----------
    n_neighbors : int, default=3
        k. Rows tied at the k-th distance share the remaining votes.
    weights : {"uniform", "distance", "additive"}, default="uniform"
        A further factor for a row at distance d: 1, 1/d (the paper's MI), or 1 - d/d_max (its AI), where
        d_max is the diagonal of the box around the training rows.
    n_components : int, default=1
        The number of Gaussians in each class's mixture.
    random_state : int, RandomState or None, default=0
        Seeds the mixtures, if they have more than one component.
    pos_label : label, default=None
        The positive class. None is the rarest.
    n_jobs : int, default=None
        The number of threads. None uses every CPU.

    Attributes
    ----------
    log_weights_ : ndarray of shape (n_samples,)
        The log of each training row's class confidence weight.
    pos_label_ : label
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    See Also
    --------
    CostSensitiveKNN : Weighs the votes by the costs of errors.

    References
    ----------
    .. [1] W. Liu and S. Chawla, "Class confidence weighted kNN algorithms for imbalanced data sets", 2011.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [8], [9]], ["ok"] * 6 + ["fault"] * 2
    >>> CCWClassifier().fit(X, y).predict([[1.5], [8.5]]).tolist()
    ['ok', 'fault']
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        weights: str = "uniform",
        n_components: int = 1,
        random_state: RandomStateLike = 0,
        pos_label: Label | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.n_components = n_components
        self.random_state = random_state
        self.pos_label = pos_label
        self.n_jobs = n_jobs

    def _finish_fit(self) -> None:
        super()._finish_fit()
        rows, weights, inverse = self._distinct
        # In units of the widest column, so that squares neither overflow nor vanish. Measuring from a row
        # makes a constant column exactly 0.
        unit = float(np.ptp(self._X[rows], axis=0).max()) or 1.0
        scaled = (self._X[rows] - self._X[rows[0]]) / unit
        floor = 1e-9 * (float(_variances(scaled, weights).max()) or 1.0)
        logs, random = np.empty(len(rows)), check_random_state(self.random_state)
        for code in np.flatnonzero(self._class_weights):
            own = self._codes[rows] == code
            logs[own] = _mixture_log_densities(scaled[own], weights[own], self.n_components, floor, random)
        self.log_weights_ = np.where(inverse < 0, -np.inf, logs[inverse] - self.n_features_in_ * np.log(unit))

    def _prepare(self) -> None:
        require_choice("weights", self.weights, "uniform", "distance", "additive")
        require_count("n_components", self.n_components)
        super()._prepare()
        self._diagonal = float(np.hypot.reduce(np.ptp(self._X[self._order], axis=0))) or 1.0

    def _probabilities(self, queries: Floats) -> Floats:
        votes = self._class_votes(queries)
        shares: Floats = votes / votes.sum(axis=1, keepdims=True)
        return shares

    def _votes(self, queries: Floats) -> Iterator[VoteBatch]:
        for batch in self._samples.weighted.pairs(queries, self.n_neighbors, n_jobs=self.n_jobs):
            row = self._samples.rows[batch.row]
            with np.errstate(divide="ignore"):
                logs = self.log_weights_[row] + np.log(
                    batch.share * self._factors(batch.query, batch.distance)
                )
            largest = np.full(batch.query.max() + 1, -np.inf)
            np.maximum.at(largest, batch.query, logs)
            yield VoteBatch(batch.queries, batch.query, row, np.exp(logs - largest[batch.query]))

    def _factors(self, query: Integers, distance: Floats) -> Floats:
        if self.weights == "uniform":
            return np.ones(len(query))
        if self.weights == "distance":
            return inverse_distances(query, distance)
        factors = np.maximum(0, 1 - distance / self._diagonal)
        return np.where(np.bincount(query, factors)[query] > 0, factors, 1)

    def _export_state(self) -> dict[str, Any]:
        return {**super()._export_state(), "log_weights": self.log_weights_}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self.log_weights_ = state.array("log_weights", ("rows",), finite=False)
        state.require(np.isfinite(self.log_weights_[self._order]).all(), "log_weights", "are not finite")


class CostSensitiveKNN(WeightedKNN):
    """Cost-sensitive kNN (Qin et al. 2013): predicts the class whose expected cost is least.

    `predict_proba` is each class's share of the neighbours times the cost of missing it, rescaled to add up
    to 1. `neighbor_shares` gives the shares before the costs.

    Parameters
    ----------
    n_neighbors : int, default=3
        k. Rows tied at the k-th distance share the remaining votes.
    method : {"direct", "distance"}, default="direct"
        Whether the neighbours count equally, or by 1/d². With the second, exact matches alone vote.
    miss_cost : float, default=None
        The cost of missing a positive row. None makes the cost of missing any class inversely proportional
        to its size: with two classes, negatives over positives.
    false_alarm_cost : float, default=1
        The cost of missing a row of any other class, or a factor on it if `miss_cost` is None.
    smoothing : float, default=0
        For the direct method, the m of an m-estimate: pseudo-counts with the training set's class shares.
    pos_label : label, default=None
        The positive class. None is the rarest.
    n_jobs : int, default=None
        The number of threads. None uses every CPU.

    Attributes
    ----------
    costs_ : ndarray of shape (n_classes,)
        The cost of missing a row of each class.
    pos_label_ : label
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    See Also
    --------
    CCWClassifier : Weighs the votes by class densities.
    MetaCost : Makes any classifier cost-sensitive.

    References
    ----------
    .. [1] Z. Qin, A. T. Wang, C. Zhang and S. Zhang, "Cost-sensitive classification with k-nearest
       neighbors", 2013.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [8], [9]], ["ok"] * 6 + ["fault"] * 2
    >>> CostSensitiveKNN().fit(X, y).predict([[1.5], [8.5]]).tolist()
    ['ok', 'fault']
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        method: str = "direct",
        miss_cost: float | None = None,
        false_alarm_cost: float = 1.0,
        smoothing: float = 0.0,
        pos_label: Label | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.method = method
        self.miss_cost = miss_cost
        self.false_alarm_cost = false_alarm_cost
        self.smoothing = smoothing
        self.pos_label = pos_label
        self.n_jobs = n_jobs

    def neighbor_shares(self, X: ArrayLike) -> Floats:
        """Compute each class's share of the neighbours, with no cost applied.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)

        Returns
        -------
        shares : ndarray of shape (n_queries, n_classes)
        """
        votes = self._smoothed_votes(self._queries(X))
        shares: Floats = votes / votes.sum(axis=1, keepdims=True)
        return shares

    def _prepare(self) -> None:
        require_choice("method", self.method, "direct", "distance")
        require_number("miss_cost", 1 if self.miss_cost is None else self.miss_cost)
        require_number("false_alarm_cost", self.false_alarm_cost)
        require_number("smoothing", self.smoothing, zero=True)
        super()._prepare()
        is_positive, sizes = np.arange(len(self.classes_)) == self._positive, self._class_weights
        self.costs_ = np.where(is_positive, self.miss_cost or 1.0, float(self.false_alarm_cost))
        if self.miss_cost is None:
            self.costs_ *= sizes[~is_positive].max() / np.where(sizes > 0, sizes, np.inf)

    def _smoothed_votes(self, queries: Floats) -> Floats:
        pseudo_count = self.smoothing if self.method == "direct" else 0
        votes: Floats = (
            self._class_votes(queries) + pseudo_count * self._class_weights / self._class_weights.sum()
        )
        return votes

    def _probabilities(self, queries: Floats) -> Floats:
        risks = self._smoothed_votes(queries) * self.costs_
        scores: Floats = risks / risks.sum(axis=1, keepdims=True)
        return scores

    def _votes(self, queries: Floats) -> Iterator[VoteBatch]:
        for batch in self._samples.weighted.pairs(queries, self.n_neighbors, n_jobs=self.n_jobs):
            factors = inverse_distances(batch.query, batch.distance) ** 2 if self.method == "distance" else 1
            yield VoteBatch(batch.queries, batch.query, self._samples.rows[batch.row], batch.share * factors)


def _variances(X: Floats, weights: Floats) -> Floats:
    spread: Floats = np.average((X - np.average(X, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    return spread


def _mixture_log_densities(
    X: Floats, weights: Floats, n_components: int, floor: float, random: np.random.RandomState
) -> Floats:
    """Fit a diagonal Gaussian mixture, and give its log densities. scikit-learn's takes no weights."""
    shares = _initial_responsibilities(X, weights, min(n_components, len(X)), random)
    before = -np.inf
    for _ in range(_MAX_ITER):
        masses = [mass for mass in shares * weights if mass.sum() > 0]
        joint = np.array([_log_component(X, mass, floor) for mass in masses]) - np.log(weights.sum())
        densities: Floats = logsumexp(joint, axis=0)
        likelihood = float(np.average(densities, weights=weights))
        if len(masses) == 1 or likelihood - before < _TOL:
            break
        shares, before = np.exp(joint - densities), likelihood
    return densities


def _initial_responsibilities(
    X: Floats, weights: Floats, n_components: int, random: np.random.RandomState
) -> Floats:
    if n_components == 1:
        return np.ones((1, len(X)))
    from sklearn.cluster import KMeans

    clusters = KMeans(n_components, random_state=random).fit_predict(X, sample_weight=weights)
    shares: Floats = np.eye(n_components)[:, clusters]
    return shares


def _log_component(X: Floats, mass: Floats, floor: float) -> Floats:
    """The log of one component's density times its mass."""
    squares = (X - np.average(X, axis=0, weights=mass)) ** 2
    spread = np.maximum(np.average(squares, axis=0, weights=mass), floor)
    logs: Floats = (
        np.log(mass.sum()) - (np.log(2 * np.pi * spread).sum() + (squares / spread).sum(axis=1)) / 2
    )
    return logs
