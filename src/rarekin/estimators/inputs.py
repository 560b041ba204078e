"""Checks the rows and labels that estimators are given, as scikit-learn does."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import validate_data

from rarekin.arrays import as_repeats
from rarekin.estimators.labels import encode_labels

FLOATS = [np.dtype(np.float64), np.dtype(np.float32)]


def is_plain_array(estimator: Any, X: Any) -> bool:
    """Whether `validate_data` would have nothing to say or do. Asking it takes longer than a small search."""
    return (
        type(X) is np.ndarray
        and X.dtype in FLOATS
        and X.shape[1:] == (estimator.n_features_in_,)
        and len(X) > 0
        and not hasattr(estimator, "feature_names_in_")
        and np.count_nonzero(np.isfinite(X)) == X.size
    )


def table_labels(
    estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> tuple[NDArray[Any], NDArray[np.int64], NDArray[np.float64]]:
    """For a table that is taken as it comes: the classes, and each row's class and weight.

    Notes the table's columns on `estimator`.
    """
    validate_data(estimator, X, y, skip_check_array=True)
    classes, codes = encode_labels(y)
    check_consistent_length(X, codes)
    return classes, codes, as_repeats(sample_weight, len(codes))
