"""Checks of the estimators' inputs and parameters."""

import datetime as dt
import math
import re
from numbers import Integral, Real
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import config_context
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import validate_data

from rarekin.core.arrays import Array, Floats, Integers, as_repeats
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_first_n
from rarekin.core.notes import note
from rarekin.tables.inputs import dicts_as_frame
from rarekin.tables.labels import encode_labels

MatrixLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix

FLOATS = [np.dtype(np.float64), np.dtype(np.float32)]

# What NumPy says of text, dates and other objects.
_NOT_A_NUMBER = re.compile("could not convert|could not be promoted|must be a string or a")


def is_plain_array(estimator: Any, X: Any) -> bool:
    """Whether `check_numbers` would have nothing to say or do. It takes as long as a one-row search."""
    return (
        type(X) is np.ndarray
        and X.dtype in FLOATS
        and X.shape[1:] == (estimator.n_features_in_,)
        and len(X) > 0
        and not hasattr(estimator, "feature_names_in_")
        and np.count_nonzero(np.isfinite(X)) == X.size
    )


def check_numbers(estimator: Any, X: Any, *y: Any, reset: bool = True, **options: Any) -> Any:
    """`validate_data` after `align_columns`. Compiled code needs finite values, whatever is configured."""
    X = align_columns(estimator, X, reset)
    try:
        with config_context(assume_finite=False):
            return validate_data(estimator, X, *y, reset=reset, order="C", **options)
    except (TypeError, ValueError) as error:
        if not (nw.dependencies.is_into_dataframe(X) and _NOT_A_NUMBER.search(str(error))):
            raise
        schema = nw.from_native(X).collect_schema()
        others = [
            repr(name) for name, dtype in schema.items() if not dtype.is_numeric() and dtype != nw.Boolean
        ]
        if not others:
            raise
        raise RarekinError(
            f"{type(estimator).__name__} takes only numbers, and these columns hold something else: "
            f"{format_first_n(others, 5)}. Put a TableEncoder in front of it. ({error})"
        ) from error


def align_columns(estimator: Any, X: Any, reset: bool) -> Any:
    """Record, or restore, the order of columns named by integers or tuples, which scikit-learn ignores."""
    X = dicts_as_frame(X, None if reset else fitted_names(estimator))
    columns = list(X.columns) if hasattr(X, "iloc") and X.ndim == 2 else []
    labels = [] if any(isinstance(column, str) for column in columns) else list(map(str, columns))
    if reset:
        estimator._column_labels = labels
    elif labels != (fitted := estimator._column_labels) and len(labels) == len(fitted):
        indices = {label: index for index, label in enumerate(labels)}
        if len(indices) == len(fitted) and indices.keys() == set(fitted):
            return X.iloc[:, [indices[label] for label in fitted]]
        if list(map(str, range(len(labels)))) not in (labels, fitted):
            new, old = next(pair for pair in zip(labels, fitted, strict=True) if pair[0] != pair[1])
            note(f"X has column {new} where the training rows had {old}. Columns were taken by position.")
    return X


def fitted_names(estimator: Any) -> list[str] | None:
    return list(getattr(estimator, "feature_names_in_", ())) or None


def check_targets(
    estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> tuple[Array, Integers, Floats]:
    """The classes, and each sample's class and weight. Records the columns of `X` on `estimator`."""
    validate_data(estimator, X, y, skip_check_array=True)
    classes, codes = encode_labels(y)
    check_consistent_length(X, codes)
    return classes, codes, as_repeats(sample_weight, len(codes))


def require_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise RarekinError(f"{name} must be a whole number from 1 up; got {value!r}.")


def require_number(name: str, value: Any, *, zero: bool = False, most: float = math.inf) -> None:
    """A finite number above 0, or from 0 up if `zero` is allowed."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and (value >= 0 if zero else value > 0) and value <= most):
        bounds = ("from 0 up" if zero else "above 0") + (f" and at most {most:g}" if most < math.inf else "")
        raise RarekinError(f"{name} must be a number {bounds}; got {value!r}.")


def checked_gap(gap: Any) -> float:
    """A length of time from 0 up: a number as it is, a timedelta in days, and None as 0."""
    if isinstance(gap, dt.timedelta | np.timedelta64):
        gap = float(np.timedelta64(gap) / np.timedelta64(1, "D"))
    if gap is None:
        return 0.0
    require_number("gap", gap, zero=True)
    return float(gap)


def require_choice(name: str, value: Any, *choices: object) -> None:
    if not any(value == choice for choice in choices):
        raise RarekinError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
