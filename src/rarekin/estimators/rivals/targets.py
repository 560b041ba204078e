"""Checks the labels and weights of an estimator that takes its table as it comes."""

from typing import Any

from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import validate_data

from rarekin import limits
from rarekin.estimators.labels import encode_labels
from rarekin.estimators.rivals.rows import Floats, Integers, as_table
from rarekin.estimators.weights import as_repeats


def labelled_table(
    estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> tuple[Any, NDArray[Any], Integers, Floats]:
    """The table, the classes, and each row's class and weight. Notes the columns on `estimator`."""
    X = as_table(X)
    validate_data(estimator, X, y, skip_check_array=True)
    labels = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
    check_consistent_length(X, labels)
    classes, codes = encode_labels(labels)
    limits.require(len(classes), limits.CLASSES, "The number of classes")
    return X, classes, codes, as_repeats(sample_weight, len(codes))
