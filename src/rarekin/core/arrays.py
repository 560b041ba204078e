"""Names for the types of arrays and inputs, and the one check of sample weights."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rarekin.core.errors import RarekinError

if TYPE_CHECKING:
    from narwhals.stable.v2.typing import IntoDataFrame

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Booleans: TypeAlias = NDArray[np.bool_]

Label: TypeAlias = str | int | float | bool | np.generic
RandomStateLike: TypeAlias = int | np.random.RandomState | None
# A pandas, polars or Arrow table, or an array of shape (n_samples, n_features).
TableLike: TypeAlias = "IntoDataFrame | ArrayLike"

# No weight counts for less than about this share of the heaviest, so that ratios of weights stay finite.
LIGHTEST = 2.0**-300


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """A new array of one finite weight a row, none negative and not all zero. None gives ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.array(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise RarekinError(f"sample_weight must hold numbers: {error}.") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise RarekinError(f"sample_weight has shape {weights.shape}; give one weight a row, ({n_rows},).")
    if not np.isfinite(weights).all():
        raise RarekinError(f"sample_weight contains NaN or infinity, at row {np.isfinite(weights).argmin()}.")
    if weights.min() < 0:
        raise RarekinError(f"Negative values in data passed to sample_weight, at row {weights.argmin()}.")
    if not weights.any():
        raise RarekinError("Sample weights are all zero. At least one row must weigh something.")
    return weights


def as_repeats(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """Checked weights as numbers of repeats: integers as they are, any others rescaled to a mean of 1.

    Rows of weight zero don't count in the mean. Integers that add up to more than 2**53 are rescaled too: a
    float can't count that far.
    """
    weights = check_weights(sample_weight, n_rows)
    if are_counts(weights):
        return weights
    if ((weights == 0) | (weights == weights.max())).all():
        weights /= weights.max()
        return weights
    counted = weights > 0
    # A power of two rounds nothing, and keeps the sum from overflowing.
    np.ldexp(weights, -np.frexp(weights.max())[1], out=weights)
    weights[counted] = np.maximum(weights[counted], LIGHTEST)
    # Sorted, so that the rounding of the mean can't depend on the order of the rows.
    weights /= np.sort(weights[counted]).mean()
    return weights


def are_counts(weights: Floats) -> bool:
    """Whether `as_repeats` takes these weights as they are."""
    return bool(weights.max() <= 2**53 and weights.sum() <= 2**53 and (weights == np.floor(weights)).all())
