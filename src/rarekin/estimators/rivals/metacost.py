"""MetaCost: makes any classifier mind costs, by relabelling the rows that it learns from."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import has_fit_parameter

from rarekin import progress
from rarekin.errors import RarekinError
from rarekin.estimators.labels import choose_positive, positive_class, require_two_classes
from rarekin.estimators.rivals.c45 import C45Classifier
from rarekin.estimators.rivals.nominal import Schema
from rarekin.estimators.rivals.rows import (
    Floats,
    Integers,
    as_table,
    distinct_rows,
    summed,
    take_rows,
    written_out,
)
from rarekin.estimators.rivals.wrapper import Wrapper
from rarekin.estimators.validation import check_targets, require_choice, require_count, require_number
from rarekin.state import SavedState


class MetaCost(Wrapper):
    """Domingos's MetaCost, by default in Weka's variant.

    Models fitted on bootstrap samples estimate each training row's class probabilities. Every row is
    relabelled with the class of least expected cost, and one model fitted on those labels predicts.
    So `predict_proba` leans towards the costly class, and is no honest probability.

    Parameters
    ----------
    estimator : classifier, default=None
        The learner. None is `C45Classifier()`.
    cost : float or array-like of shape (n_classes, n_classes), default=None
        `cost[j][i]` is the cost of predicting class i when the truth is j, in the order of `classes_`. A
        number is the cost of missing a row of the rarest class, with every other error at 1. By default an
        error on a class costs the size of the largest class over the size of that one.
    n_estimators : int, default=10
        The number of samples. Domingos takes 50.
    max_samples : float, default=1.0
        The size of each sample, as a share of the training rows.
    voting : {"soft", "hard"}, default="soft"
        Whether a model gives its probabilities, or one vote for its prediction.
    out_of_bag : bool, default=False
        Judge a row only by the models that did not see it, if there are any.
    pos_label : label, default=None
        The class that a numeric `cost` is for, if not the rarest.
    random_state : int, RandomState or None, default=0
        Seeds the samples. They don't depend on the order of the rows.

    Attributes
    ----------
    estimator_ : classifier
        The model fitted on the relabelled rows.
    relabelled_ : ndarray of shape (n_samples,)
        Each training row's new label.
    cost_ : ndarray of shape (n_classes, n_classes)
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
    """

    def __init__(
        self,
        estimator: Any = None,
        cost: Any = None,
        n_estimators: int = 10,
        max_samples: float = 1.0,
        voting: str = "soft",
        out_of_bag: bool = False,
        pos_label: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.cost = cost
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.voting = voting
        self.out_of_bag = out_of_bag
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Relabel the rows and fit on them. A whole `sample_weight` equals repeating the row."""
        self._require_learner()
        require_count("n_estimators", self.n_estimators)
        require_number("max_samples", self.max_samples, most=1)
        require_choice("voting", self.voting, "soft", "hard")
        require_choice("out_of_bag", self.out_of_bag, True, False)
        X = as_table(X)
        self.classes_, self._codes, repeats = check_targets(self, X, y, sample_weight)
        values = Schema.of(X, repeats=repeats).encode(X)
        rows, weights, order, sets = distinct_rows(values, self._codes, repeats)
        class_weights = summed(self._codes[rows], weights, len(self.classes_))
        require_two_classes(self.classes_, class_weights)
        self.cost_ = self._cost_matrix(class_weights, repeats)

        risks = self._bagged_probabilities(X, rows, weights) @ self.cost_
        # A tie goes to the first class, as in Weka, where a matrix gives the classes an order.
        given_in_order = np.ndim(self.cost) == 2
        preferred = np.argsort(class_weights == 0 if given_in_order else -class_weights, kind="stable")
        preferred = preferred[: np.count_nonzero(class_weights)]
        risks = risks[:, preferred]
        cheapest = preferred[(risks <= risks.min(axis=1, keepdims=True) * (1 + 1e-12)).argmax(axis=1)]

        self._new_codes = self._codes.copy()
        self._new_codes[order] = cheapest[sets]
        self.estimator_, self._origins = self._fitted(X, order, self._new_codes, repeats[order])
        return self

    @property
    def relabelled_(self) -> NDArray[Any]:
        labels: NDArray[Any] = self.classes_[self._new_codes]
        return labels

    def _cost_matrix(self, class_weights: Floats, repeats: Floats) -> Floats:
        errors: Floats = 1 - np.eye(len(class_weights))
        positive_class(self.classes_, class_weights, self.pos_label)  # Refuses an unknown label.
        if self.cost is None:
            errors *= class_weights.max() / np.where(class_weights > 0, class_weights, np.inf)[:, None]
            return errors
        if isinstance(self.cost, Real):
            require_number("cost", self.cost)
            errors[choose_positive(self.classes_, self._codes, repeats, self.pos_label)] *= self.cost
            return errors
        try:
            matrix = np.array(self.cost, dtype=np.float64)
        except (TypeError, ValueError):
            matrix = np.empty(0)
        if matrix.shape != errors.shape or not (np.isfinite(matrix) & (matrix >= 0)).all():
            raise RarekinError(
                f"cost must be a number, or {len(errors)} rows of {len(errors)} costs from 0 up, for the "
                f"classes {self.classes_.tolist()}; got {self.cost!r}."
            )
        return matrix

    def _bagged_probabilities(self, X: Any, rows: Integers, weights: Floats) -> Floats:
        """Samples are drawn from the distinct rows by weight, so that copies and weights draw alike."""
        random = check_random_state(self.random_state)
        size = max(1, round(self.max_samples * weights.sum()))
        of_all, of_strangers = np.zeros((2, len(rows), len(self.classes_)))
        judge = self._judge(X, rows)
        with progress.task("Fitting on samples", self.n_estimators) as advance:
            for _ in range(self.n_estimators):
                copies = random.multinomial(size, weights / weights.sum()).astype(np.float64)
                shares = judge(copies)
                of_all += shares
                of_strangers += shares * (copies == 0)[:, None]
                advance(1)
        sums = np.where(of_strangers.any(axis=1, keepdims=True) & self.out_of_bag, of_strangers, of_all)
        probabilities: Floats = sums / sums.sum(axis=1, keepdims=True)
        return probabilities

    def _judge(self, X: Any, rows: Integers) -> Callable[[Floats], Floats]:
        """Given a sample's copies of each of `rows`, the votes of a model of that sample on all of them."""
        judged, learner, one_hot = take_rows(X, rows), self._learner(), np.eye(len(self.classes_))
        if type(learner) is C45Classifier:
            shares = learner._sample_judge(judged, self._codes[rows], len(self.classes_))
            return shares if self.voting == "soft" else lambda copies: one_hot[shares(copies).argmax(axis=1)]

        def judge(copies: Floats) -> Floats:
            model, _ = self._fitted(X, rows[copies > 0], self._codes, copies[copies > 0])
            if self.voting == "soft":
                return self._probabilities(model, judged)
            votes: Floats = one_hot[np.searchsorted(self.classes_, model.predict(judged))]
            return votes

        return judge

    def _fitted(self, X: Any, rows: Integers, codes: Integers, repeats: Floats) -> tuple[Any, Integers]:
        """A model of these rows, and the rows as it saw them."""
        model, weighting = self._new_learner(codes[rows]), {}
        if has_fit_parameter(model, "sample_weight"):
            weighting = {"sample_weight": repeats}
        else:
            rows = written_out(rows, repeats, type(model).__name__)
        return model.fit(take_rows(X, rows), self.classes_[codes[rows]], **weighting), rows

    def _export_state(self) -> dict[str, Any]:
        return {**super()._export_state(), "new_codes": self._new_codes, "cost": self.cost_}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self._new_codes = state.indices("new_codes", ("rows",), len(self.classes_))
        self.cost_ = state.array("cost", (len(self.classes_), len(self.classes_)), low=0)
