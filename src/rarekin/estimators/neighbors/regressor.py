"""Regression by the mean of the k nearest rows."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from rarekin.errors import RarekinError
from rarekin.estimators.explanations import heaviest_rows
from rarekin.estimators.neighbors.ballots import Ballots
from rarekin.estimators.neighbors.explaining import pair_votes
from rarekin.estimators.neighbors.voter import NeighbourVoter, shares_of
from rarekin.estimators.neighbors.weighting import Weights
from rarekin.estimators.parameters import require_choice
from rarekin.estimators.voting import Array, Voters
from rarekin.state import SavedState

if TYPE_CHECKING:
    import polars as pl


class KNeighborsRegressor(RegressorMixin, NeighbourVoter):
    """Predict the weighted mean of the k nearest rows' targets. Rows tied for the last place share it.

    Parameters
    ----------
    n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, max_neighbors
        As in `KNeighborsClassifier`.
    normalize : bool, default=False
        Divide each predicted row by its sum, for targets that are distributions. A sum of 0 divides nothing.
    scoring : str or callable, default=None
        The scikit-learn scorer by which "auto" chooses. None is R².

    Attributes
    ----------
    n_neighbors_, k_scores_
        As in `KNeighborsClassifier`.
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_
        As in scikit-learn.

    Examples
    --------
    >>> KNeighborsRegressor(n_neighbors=2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        normalize: bool = False,
        max_neighbors: int = 50,
        scoring: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.normalize = normalize
        self.max_neighbors = max_neighbors
        self.scoring = scoring

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index the rows. `y` may have a column for each output. A whole weight equals repeating the row."""
        rows, targets = self._validated(X, y, multi_output=True, y_numeric=True)
        self._targets = check_array(targets, ensure_2d=False, dtype=np.float64, copy=True, input_name="y")
        self._fit_rows(rows, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """The neighbours' mean target. None predicts each training row from the others."""
        means = self._means(self._sums(X))
        return means if self._targets.ndim == 2 else means[:, 0]

    def explain(self, X: Any, n: int | None = None) -> "pl.DataFrame":
        """The training rows behind each answer, heaviest first: up to `n`, or all for None.

        The columns are `query`, `row` and `weight`. A query's weights add up to 1, and the sum of its rows'
        targets times their weights is its prediction, before any `normalize`.
        """
        import polars as pl

        queries = self._queries(X)
        if X is None:
            raise RarekinError("explain needs rows to ask about.")
        frames, voters, k = [], self._ballots.voters, self._k()
        one_class = np.zeros(len(self._targets), np.int64)
        for pairs in voters.pairs(queries, k, self.n_jobs):
            votes = pair_votes(voters, pairs, self.weights, k)
            weights = shares_of(votes, np.bincount(pairs.query, votes)[pairs.query])
            query = pairs.queries.start + pairs.query
            frames.append(heaviest_rows(query, pairs.row, weights, one_class, np.zeros(1), n, in_order=True))
        return pl.concat(frames).drop("label")

    def _cast(self, voters: Voters) -> Ballots:
        require_choice("normalize", self.normalize, True, False)
        if self.normalize and self._targets.ndim == 1:
            raise RarekinError("normalize=True needs a target with a column for each share; y has only one.")
        amounts = np.column_stack([self._targets, np.ones(len(self._targets))])
        return Ballots(
            voters, np.broadcast_to(np.arange(amounts.shape[1]), amounts.shape), amounts, len(amounts.T)
        )

    def _means(self, sums: Array) -> Array:
        means = shares_of(sums[:, :-1], sums[:, -1:])
        if self.normalize:
            totals = means.sum(axis=1, keepdims=True)
            means /= np.where(totals == 0, 1, totals)
        return means

    def _plain_score(self, sums: Array) -> float:
        targets, weights = self._targets.reshape(len(sums), -1), self._repeats
        errors = weights @ (targets - self._means(sums)) ** 2
        spreads = weights @ (targets - np.average(targets, axis=0, weights=weights)) ** 2
        return float(
            np.where(spreads > 0, 1 - errors / np.where(spreads > 0, spreads, 1), errors == 0).mean()
        )

    def _scored_targets(self) -> Array:
        return np.asarray(self._targets)

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"targets": self._targets}

    def _import_state(self, state: SavedState) -> None:
        rows, n_dimensions = self._saved_rows(state), state.value("targets", np.ndarray).ndim
        self._targets = state.array("targets", (rows.shape[0], "outputs")[: max(1, n_dimensions)])
        state.require(self._targets.size, "targets", "is empty")
        self._import_rows(rows, state)
