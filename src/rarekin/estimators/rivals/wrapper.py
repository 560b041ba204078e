"""What the classifiers share that change the training rows and then leave the answers to another."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin.errors import RarekinError
from rarekin.estimators.explanations import heaviest_rows
from rarekin.estimators.rivals.c45 import C45Classifier
from rarekin.estimators.rivals.rows import Floats, Integers, as_table, summed, take_rows
from rarekin.state import SavedState

if TYPE_CHECKING:
    import polars as pl

_PAIRS_AT_ONCE = 4_000_000


class Wrapper(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """`fit` must set `estimator_`, `_codes` and `_origins`: the training row behind each row that it saw."""

    estimator: Any
    estimator_: Any
    classes_: NDArray[Any]
    _codes: Integers
    _origins: Integers

    def predict_proba(self, X: Any) -> Floats:
        """The fitted estimator's probabilities, and 0 for any class that it never saw."""
        X = self._checked(X)
        return self._probabilities(self.estimator_, X)

    def predict(self, X: Any) -> NDArray[Any]:
        """The fitted estimator's classes."""
        X = self._checked(X)
        labels: NDArray[Any] = self.classes_[np.searchsorted(self.classes_, self.estimator_.predict(X))]
        return labels

    @available_if(lambda self: hasattr(self._learner(), "explain"))  # type: ignore[untyped-decorator]
    def explain(self, X: Any, n: int | None = 5) -> "pl.DataFrame":
        """The training rows behind each answer: up to `n` of each class, or all for None.

        The columns are `query`, `row`, `label` and `weight`. `label` is the one given to `fit`, and a
        synthetic row's weight goes to the row that it was made from.
        """
        import polars as pl

        def by_origin(query: Integers, seen: Integers, weight: Floats) -> "pl.DataFrame":
            keys = query * len(self._codes) + self._origins[seen]
            distinct, first, place = np.unique(keys, return_index=True, return_inverse=True)
            order = first.argsort()  # Equal weights stay in the learner's order.
            query, row = np.divmod(distinct[order], len(self._codes))
            weight = summed(place, weight, len(distinct))[order]
            return heaviest_rows(query, row, weight, self._codes, self.classes_, n, in_order=True)

        X = self._checked(X)
        if isinstance(self.estimator_, C45Classifier):  # It goes through each leaf's rows only once.
            return self.estimator_._explained(X, by_origin)
        step, frames = max(16, _PAIRS_AT_ONCE // len(self._origins)), []
        for start in range(0, len(X), step):
            pairs = self.estimator_.explain(take_rows(X, np.arange(start, min(start + step, len(X)))), n=None)
            query, seen, weight = (pairs[name].to_numpy() for name in ("query", "row", "weight"))
            frames.append(by_origin(start + query, seen, weight))
        return pl.concat(frames)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._learner()).input_tags
        tags.input_tags.allow_nan, tags.input_tags.string = inner.allow_nan, inner.string
        return tags

    def _learner(self) -> Any:
        return C45Classifier() if self.estimator is None else self.estimator

    def _new_learner(self, codes: Integers) -> Any:
        """An unfitted estimator for rows of these classes. Many refuse a single class; a tree is one leaf."""
        return clone(self._learner()) if (codes != codes[0]).any() else C45Classifier()

    def _require_learner(self) -> None:
        if not hasattr(self._learner(), "predict_proba"):
            raise RarekinError(f"estimator must be a classifier with predict_proba; got {self.estimator!r}.")

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "estimator_")
        X = as_table(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def _probabilities(self, model: Any, X: Any) -> Floats:
        probabilities = np.zeros((len(X), len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, model.classes_)] = model.predict_proba(X)
        return probabilities

    def _export_state(self) -> dict[str, Any]:
        return {"estimator": self.estimator_, "codes": self._codes, "origins": self._origins}

    def _import_state(self, state: SavedState) -> None:
        model = self.estimator_ = state.value("estimator", BaseEstimator)
        state.require(is_classifier(model), "estimator", "is no classifier")
        known = set(model.classes_.tolist()) <= set(self.classes_.tolist())
        state.require(
            known and model.n_features_in_ == self.n_features_in_, "estimator", "is of another table"
        )
        self._codes = state.indices("codes", ("rows",), len(self.classes_))
        self._origins = state.indices("origins", ("seen",), len(self._codes))
        n_seen = len(getattr(model, "_codes", self._origins))
        state.require(0 < len(self._origins) == n_seen, "origins", "are not of the estimator's rows")
