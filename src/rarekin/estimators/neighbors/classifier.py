"""Classification by the votes of the k nearest rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from rarekin.errors import RarekinError
from rarekin.estimators.explanations import heaviest_rows
from rarekin.estimators.labels import check_labels, choose_positive
from rarekin.estimators.neighbors.ballots import Ballots
from rarekin.estimators.neighbors.explaining import pair_votes
from rarekin.estimators.neighbors.voter import NeighbourVoter, shares_of
from rarekin.estimators.neighbors.weighting import Weights
from rarekin.estimators.voting import Array, Voters
from rarekin.state import SavedState

if TYPE_CHECKING:
    import polars as pl


class KNeighborsClassifier(ClassifierMixin, NeighbourVoter):
    """Classify by the votes of the k nearest rows. Rows tied for the last place share it.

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
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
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
        self.class_weight = class_weight
        self.max_neighbors = max_neighbors
        self.scoring = scoring

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index the rows. `y` may have a column for each output. A whole weight equals repeating the row."""
        rows, labels = self._validated(X, y if sparse.issparse(y) else check_labels(y), multi_output=True)
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        labels = labels if self.outputs_2d_ else column_or_1d(labels, warn=True)
        check_classification_targets(labels)
        outputs = [np.unique(output, return_inverse=True) for output in labels.reshape(len(labels), -1).T]
        self.classes_: Any = [classes for classes, _ in outputs] if self.outputs_2d_ else outputs[0][0]
        self._codes = np.column_stack([codes for _, codes in outputs]).astype(np.int64, copy=False)
        self._fit_rows(rows, sample_weight)
        return self

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the votes; with several outputs, a list. None leaves one out."""
        shares = self._shares(self._sums(X))
        return shares if self.outputs_2d_ else shares[0]

    def predict(self, X: Any) -> Array:
        """The class with the most votes, and the first of `classes_` among equals. None leaves one out."""
        outputs = zip(self._shares(self._sums(X)), self._classes(), strict=True)
        labels: list[Array] = [classes[shares.argmax(axis=1)] for shares, classes in outputs]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def explain(self, X: Any, n: int | None = 5) -> "pl.DataFrame":
        """The training rows behind each answer: up to `n` of each class, or all for None.

        The columns are `query`, `row`, `label` and `weight`. A class's weights add up to its probability.
        """
        import polars as pl

        queries = self._queries(X)
        if X is None or self.outputs_2d_:
            raise RarekinError("explain needs rows to ask about, and a model with one output.")
        frames, codes, voters, k = [], self._codes[:, 0], self._ballots.voters, self._k()
        for pairs in voters.pairs(queries, k, self.n_jobs):
            votes = pair_votes(voters, pairs, self.weights, k) * self._class_factors[codes[pairs.row]]
            weights = shares_of(votes, np.bincount(pairs.query, votes)[pairs.query])
            query = pairs.queries.start + pairs.query
            frames.append(heaviest_rows(query, pairs.row, weights, codes, self.classes_, n, in_order=True))
        return pl.concat(frames)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _classes(self) -> list[Array]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _cast(self, voters: Voters) -> Ballots:
        sizes = np.array([len(classes) for classes in self._classes()])
        firsts, given = sizes.cumsum() - sizes, self.class_weight
        self._outputs = [slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)]
        by_output = given if isinstance(given, list) else [given] * len(sizes)
        if len(by_output) != len(sizes):
            raise RarekinError(f"class_weight has {len(by_output)} entries for {len(sizes)} outputs.")
        outputs = zip(by_output, self._classes(), self._codes.T, strict=True)
        self._class_factors = np.concatenate([class_factors(*output, voters.repeats) for output in outputs])
        columns = self._codes + firsts
        amounts = self._class_factors[columns]
        self._score_weights = voters.repeats if given is None else voters.repeats * amounts.prod(axis=1)
        return Ballots(voters, columns, amounts, int(sizes.sum()))

    def _shares(self, sums: Array) -> list[Array]:
        # Taking a row's own copy out of a sum can leave it a rounding below zero.
        votes = np.maximum(sums, 0)
        return [
            shares_of(votes[:, part], votes[:, part].sum(axis=1, keepdims=True)) for part in self._outputs
        ]

    def _plain_score(self, sums: Array) -> float:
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


def class_factors(class_weight: Any, classes: Array, codes: Array, repeats: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        order = np.argsort(repeats, kind="stable")
        sizes = np.bincount(codes[order], repeats[order], len(classes))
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
