"""SMOTE as Weka does it."""

from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state

from rarekin.errors import RarekinError
from rarekin.estimators.labels import positive_class, require_two_classes
from rarekin.estimators.rivals.nominal import Schema
from rarekin.estimators.rivals.rows import Floats, Integers, as_table, take_rows
from rarekin.estimators.rivals.synthesis import extended
from rarekin.estimators.validation import check_targets, require_count, require_number


class WekaSMOTE(BaseEstimator):
    """Adds synthetic rows to the rarest class, as Weka's SMOTE filter does.

    Unlike imbalanced-learn's SMOTE, every rare row makes the same number of new ones, each numeric column
    moves its own random part of the way to the neighbour, and two rare rows are enough. A text or boolean
    column takes the commonest value among the row and its neighbours; a date stays the row's own.
    Distances are not scaled. Use it in an imbalanced-learn `Pipeline`, so that it sees training rows only.

    Parameters
    ----------
    percentage : float, default=300
        New rows for each 100 rare ones, so that 300 gives four times as many in all; Weka's `-P`.
    k_neighbors : int, default=5
        The number of nearest rare rows to choose from, or all of them if there are fewer; Weka's `-K`.
    categorical_features : list of int or str, default=None
        Further columns to take as nominal, such as codes in an array of numbers.
    pos_label : label, default=None
        The class to add to. None is the rarest.
    random_state : int, RandomState or None, default=0
        Seeds the new rows. They don't depend on the order of the table.

    Attributes
    ----------
    origins_ : ndarray of shape (n_samples_new,)
        For each row that `fit_resample` gave, the input row that it is or was made from.
    pos_label_ : label
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    Examples
    --------
    >>> X, y = WekaSMOTE().fit_resample([[0], [1], [2], [8], [9]], [0, 0, 0, 1, 1])
    >>> y.tolist()
    [0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]
    """

    def __init__(
        self,
        percentage: float = 300,
        k_neighbors: int = 5,
        categorical_features: ArrayLike | None = None,
        pos_label: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.percentage = percentage
        self.k_neighbors = k_neighbors
        self.categorical_features = categorical_features
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Check the table and find the class to add to. `fit_resample` does the work."""
        self._examined(X, y)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The rows and labels, followed by the new ones, in the kinds of container that they came in."""
        X, schema, values, codes, rare = self._examined(X, y)
        if (codes == rare).sum() < 2:
            raise RarekinError(
                f"SMOTE needs two rows of the class {self.pos_label_!r} to place new ones between, and there "
                "is one. ResampledClassifier copies a lone row instead."
            )
        random = check_random_state(self.random_state)
        X, self.origins_ = extended(X, schema, values, codes, rare, self.percentage, self.k_neighbors, random)
        return X, take_rows(y if nw.dependencies.is_into_series(y) else np.ravel(y), self.origins_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "sampler"
        tags.target_tags.required = tags.input_tags.string = True
        tags.requires_fit = False
        return tags

    def _examined(self, X: Any, y: ArrayLike) -> tuple[Any, Schema, Floats, Integers, int]:
        require_number("percentage", self.percentage, zero=True)
        require_count("k_neighbors", self.k_neighbors)
        X = as_table(X)
        classes, codes, _ = check_targets(self, X, y)
        sizes = np.bincount(codes).astype(np.float64)
        require_two_classes(classes, sizes)
        rare = positive_class(classes, sizes, self.pos_label)
        self.pos_label_ = classes.tolist()[rare]
        schema = Schema.of(X, self.categorical_features)
        values = schema.encode(X)
        if np.isnan(values).any():
            row, column = np.argwhere(np.isnan(values))[0].tolist()
            name = self.feature_names_in_[column] if hasattr(self, "feature_names_in_") else column
            raise RarekinError(
                f"Column {name!r} has a missing value (NaN) in row {row} (counted from 0), and SMOTE can't "
                "measure a distance to it. Fill the gaps first, as TableEncoder does."
            )
        return X, schema, values, codes, rare
