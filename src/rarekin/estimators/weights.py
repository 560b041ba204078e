"""Sample weights, which every estimator reads as numbers of repeats."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from rarekin.errors import RarekinError


def as_repeats(sample_weight: ArrayLike | None, n_rows: int) -> NDArray[np.float64]:
    """Whole weights as they are; any others rescaled so that those above zero average 1."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights: NDArray[np.float64] = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise RarekinError(f"sample_weight has shape {weights.shape}; give one weight a row, ({n_rows},).")
    if weights.min() < 0:
        raise RarekinError(f"Negative values in data passed to sample_weight, at row {weights.argmin()}.")
    if not weights.any():
        raise RarekinError("Sample weights are all zero. At least one row must weigh something.")
    if (weights != np.floor(weights)).any():
        # Sorted, so that the rounding of the mean can't depend on the order of the rows.
        weights /= np.sort(weights[weights > 0]).mean()
    return weights
