"""Checks of the amounts to learn from, and of the levels and amounts that are asked about."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d

from rarekin.core.arrays import Floats
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note

_MIN_NONZERO = 10
_LARGEST = 1e150
# One row's share of the total is worth a note above this, among at least this many non-zero amounts.
_DOMINANT_SHARE, _MANY = 0.3, 30


def checked_amounts(y: ArrayLike | None) -> Floats:
    """A new array of one finite number a row."""
    if y is None:
        raise RarekinError("This estimator requires y to be passed, but the target y is None.")
    given = np.asarray(y)
    if given.dtype.kind in "Mm":
        raise RarekinError("The amounts are dates or durations. Give numbers, such as a number of days.")
    given = column_or_1d(given, warn=True)
    amounts = given.astype(np.float64) if given.dtype.kind in "biuf" else _parsed(given.tolist())
    if (is_missing := np.isnan(amounts)).any():
        raise RarekinError(
            f"The amounts contain NaN or gaps: {is_missing.sum():,}, the first at row {is_missing.argmax()}. "
            "Write 0 where nothing happened, and drop the rows whose amount is unknown."
        )
    if (is_vast := np.abs(amounts) > _LARGEST).any():
        raise RarekinError(f"The amounts contain infinity, or a value too large, at row {is_vast.argmax()}.")
    return amounts


def _parsed(values: list[Any]) -> Floats:
    amounts = np.empty(len(values))
    for row, value in enumerate(values):
        try:
            amounts[row] = np.nan if str(value).strip() in ("", "None", "<NA>") else float(value)
        except (TypeError, ValueError, OverflowError):
            raise RarekinError(
                f"The amounts must be numbers, and row {row} holds text: {str(value)[:40]!r}. Correct such "
                "rows or drop them. For classes, use RareClassifier."
            ) from None
    return amounts


def require_enough(amounts: Floats, weights: Floats) -> None:
    """Refuses amounts that teach nothing, and notes those that make a model unreliable."""
    amounts, weights = amounts[weights > 0], weights[weights > 0]
    if amounts.min() == amounts.max():
        rows = "There is only 1 sample, with" if len(amounts) == 1 else "Every row has"
        raise RarekinError(f"{rows} the amount {amounts[0]:g}. A constant target leaves nothing to learn.")
    n_nonzero, sizes = np.count_nonzero(amounts), np.abs(amounts)
    if n_nonzero < _MIN_NONZERO:
        problem = f"Only {n_nonzero} of the amounts {'is' if n_nonzero == 1 else 'are'} not zero"
        # A table of a few rows, as in a trial run, is still fitted.
        if len(amounts) > 3 * _MIN_NONZERO:
            raise RarekinError(f"{problem}, and at least {_MIN_NONZERO} are needed to learn from. Add rows.")
        note(f"{problem}. Predictions from fewer than {_MIN_NONZERO} are little more than a guess.")
    largest, parts = sizes.argmax(), sizes / sizes.max() * weights
    if n_nonzero >= _MANY and (share := parts[largest] / parts.sum()) > _DOMINANT_SHARE:
        note(
            f"One amount, {amounts[largest]:,.6g}, is {share:.0%} of the total. It is spread over all "
            "predictions, and hardly changes their order. Check that it is no mistake."
        )


def checked_levels(levels: ArrayLike) -> Floats:
    found = _numbers(levels)
    if found.ndim > 1 or not found.size or not ((found > 0) & (found < 1)).all():
        raise RarekinError(f"levels must be numbers above 0 and below 1, as in [0.5, 0.95]; got {levels!r}.")
    return np.atleast_1d(found)


def checked_limits(amount: ArrayLike, n_rows: int) -> Floats:
    found = _numbers(amount)
    if found.shape not in ((), (n_rows,)) or np.isnan(found).any():
        raise RarekinError(f"amount must be one number, or a number for each of the {n_rows:,} rows.")
    return np.broadcast_to(found, n_rows)


def _numbers(values: ArrayLike) -> Floats:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        return np.array(np.nan)
