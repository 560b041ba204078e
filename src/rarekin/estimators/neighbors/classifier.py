"""Classification by the votes of the k nearest rows."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from rarekin.core.arrays import Array, Floats, Label
from rarekin.core.errors import RarekinError
from rarekin.core.state import SavedState
from rarekin.engine.duplicates import group_sum
from rarekin.estimators.distances import MetricLike
from rarekin.estimators.neighborhoods import WeightedIndex
from rarekin.estimators.neighbors.aggregation import (
    VoteAccumulator,
    Weights,
    normalize_votes,
)
from rarekin.estimators.neighbors.base import KNeighborsPredictor
from rarekin.estimators.validation import MatrixLike
from rarekin.tables.labels import check_labels, choose_positive

if TYPE_CHECKING:
    import polars as pl


ClassWeight = Mapping[Label, float] | str | None


class KNeighborsClassifier(ClassifierMixin, KNeighborsPredictor):
    """k-nearest-neighbour classification, by an exact search.

    Samples tied at the k-th distance share the remaining votes, so row order never changes a prediction.

    Parameters
    ----------
    n_neighbors : int, "sqrt", "all" or "auto", default=5
        k: a number, the square root of the number of rows, every row, or the best by leave-one-out.
    weights : {"uniform", "distance", "inverse"} or callable, default="uniform"
        "distance" is 1/d, where exact matches vote alone, and "inverse" is 1/(d + 0.001). A function gets
        distances of shape (queries, k) and returns weights of that shape.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in `NearestNeighbors`.
    class_weight : dict, list of dicts or "balanced", default=None
        Multiplies each class's votes. "balanced" divides them by the class's share of the rows.
    max_neighbors : int, default=50
        The largest k that "auto" tries.
    scoring : str or callable, default=None
        The scikit-learn scorer by which "auto" chooses. None is accuracy, with rows weighted by class_weight.

    Attributes
    ----------
    n_neighbors_ : int
        The k in use.
    k_scores_ : ndarray
        With "auto", the leave-one-out score of k = 1, 2 and so on.
    classes_, outputs_2d_, effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_
        As in scikit-learn.

    See Also
    --------
    sklearn.neighbors.KNeighborsClassifier : The estimator whose interface this has.
    KNeighborsRegressor : The same for numeric targets.
    RareClassifier : Learns its distance, and takes tables with text and missing values.

    References
    ----------
    .. [1] T. Cover and P. Hart, "Nearest neighbor pattern classification", 1967.

    Examples
    --------
    >>> model = KNeighborsClassifier(n_neighbors=1).fit([[4], [6], [9]], ["ok", "fault", "ok"])
    >>> model.predict_proba([[5]])
    array([[0.5, 0.5]])
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: dict[str, object] | None = None,
        n_jobs: int | None = None,
        class_weight: ClassWeight | list[ClassWeight] = None,
        max_neighbors: int = 50,
        scoring: str | Callable[..., float] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.class_weight = class_weight
        self.max_neighbors = max_neighbors
        self.scoring = scoring

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index the training samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As in scikit-learn, `X` itself may be kept, so don't change it afterwards.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            An integer weight equals repeating the sample. Other weights are rescaled to a mean of 1.

        Returns
        -------
        self : KNeighborsClassifier
        """
        rows, labels = self._validated(X, y if sparse.issparse(y) else check_labels(y), multi_output=True)
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        labels = labels if self.outputs_2d_ else column_or_1d(labels, warn=True)
        check_classification_targets(labels)
        outputs = [np.unique(output, return_inverse=True) for output in labels.reshape(len(labels), -1).T]
        self.classes_: Any = [classes for classes, _ in outputs] if self.outputs_2d_ else outputs[0][0]
        self._codes = np.column_stack([codes for _, codes in outputs]).astype(np.int64, copy=False)
        self._fit_rows(rows, sample_weight)
        return self

    def predict_proba(self, X: MatrixLike | None) -> Floats | list[Floats]:
        """Compute each class's share of the votes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None predicts each training sample from the others.

        Returns
        -------
        proba : ndarray of shape (n_queries, n_classes), or a list of those for several outputs
        """
        shares = self._shares(self._sums(X))
        return shares if self.outputs_2d_ else shares[0]

    def predict(self, X: MatrixLike | None) -> Array:
        """Predict the class with the most votes, and the first of `classes_` among equals.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None predicts each training sample from the others.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        outputs = zip(self._shares(self._sums(X)), self._classes(), strict=True)
        labels: list[Array] = [classes[shares.argmax(axis=1)] for shares, classes in outputs]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def explain(self, X: MatrixLike, n: int | None = 5) -> "pl.DataFrame":
        """List the training samples that vote for each query, heaviest first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
        n : int or None, default=5
            The most samples of each class for a query. None lists all.

        Returns
        -------
        explanation : polars.DataFrame
            With `query`, `row`, `label` and `weight`. All of a class's weights add up to its probability.
        """
        check_is_fitted(self)
        if self.outputs_2d_:
            raise RarekinError("explain needs a model with one output.")
        return self._explain(X, n, self._codes[:, 0], self.classes_, self._class_factors)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _classes(self) -> list[Array]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _make_accumulator(self, weighted: WeightedIndex) -> VoteAccumulator:
        sizes = np.array([len(classes) for classes in self._classes()])
        firsts, given = sizes.cumsum() - sizes, self.class_weight
        self._outputs = [slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)]
        by_output = given if isinstance(given, list) else [given] * len(sizes)
        if len(by_output) != len(sizes):
            raise RarekinError(f"class_weight has {len(by_output)} entries for {len(sizes)} outputs.")
        outputs = zip(by_output, self._classes(), self._codes.T, strict=True)
        self._class_factors = np.concatenate([class_factors(*output, weighted.repeats) for output in outputs])
        columns = self._codes + firsts
        amounts = self._class_factors[columns]
        self._score_weights = weighted.repeats if given is None else weighted.repeats * amounts.prod(axis=1)
        return VoteAccumulator(weighted, columns, amounts, int(sizes.sum()))

    def _shares(self, sums: Array) -> list[Array]:
        # Taking a row's own copy out of a sum can leave it a rounding below zero.
        votes = np.maximum(sums, 0)
        return [
            normalize_votes(votes[:, part], votes[:, part].sum(axis=1, keepdims=True))
            for part in self._outputs
        ]

    def _default_score(self, sums: Array) -> float:
        chosen = np.column_stack([sums[:, part].argmax(axis=1) for part in self._outputs])
        return float(self._score_weights @ (chosen == self._codes).all(axis=1) / self._score_weights.sum())

    def _scored_targets(self) -> Array:
        two_classes = not self.outputs_2d_ and len(self.classes_) == 2
        if isinstance(self.scoring, str) and two_classes and 1 not in self.classes_.tolist():
            # Named scorers take the label 1 as positive, so the rarer class goes by that name.
            rarer = choose_positive(self.classes_, self._codes[:, 0], self._repeats)
            self.classes_ = np.arange(2) + 1 - rarer
        labels = [classes[codes] for classes, codes in zip(self._classes(), self._codes.T, strict=True)]
        return np.column_stack(labels) if self.outputs_2d_ else np.asarray(labels[0])

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"codes": self._codes}

    def _import_state(self, state: SavedState) -> None:
        rows, self.outputs_2d_ = self._saved_rows(state), isinstance(self.classes_, list)
        sizes = [len(classes) for classes in self._classes()]
        self._codes = state.indices("codes", (rows.shape[0], len(sizes)), max(sizes))
        state.require((self._codes < sizes).all(), "codes", "holds values out of range")
        self._import_rows(rows, state)


def class_factors(class_weight: ClassWeight, classes: Array, codes: Array, repeats: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        sizes = group_sum(repeats, codes, len(classes))
        return np.asarray(sizes.max() / np.where(sizes > 0, sizes, np.inf))
    if not isinstance(class_weight, Mapping):
        raise RarekinError(f"class_weight must be a dictionary, 'balanced' or None; got {class_weight!r}.")
    labels = classes.tolist()
    # As in scikit-learn, a spare label is fine when all are given: a training fold may lack a class.
    if (unknown := class_weight.keys() - set(labels)) and set(labels) - class_weight.keys():
        raise RarekinError(f"class_weight names {unknown.pop()!r}, and the classes are {labels}.")
    factors = np.array([class_weight.get(label, 1) for label in labels], np.float64)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise RarekinError(f"class_weight must hold finite numbers from 0 up; got {class_weight!r}.")
    return factors
