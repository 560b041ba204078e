"""Amounts of any sign and size, as the bounded, non-negative targets that the members fit, and back."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rarekin.core.arrays import Floats

# Amounts count as losses from 0 up if they are this skewed, if their standard deviation is at least this
# share of their mean, and if the negative ones add up to under this share of the positive ones.
_SKEWNESS, _VARIATION, _NEGATIVE_SHARE = 1.0, 0.25, 0.1
# Other amounts are measured from this many standard deviations below the lowest. The log link is then
# nearly linear, and the deviance nearly the squared error.
_SPREADS_BELOW = 5.0
# The winsorising limits lie about this many samples from the ends, or this share of those beyond the mode.
_N_EXTREME, _EXTREME_SHARE = 5, 0.002


@dataclass(frozen=True)
class AmountScale:
    """A target is `(clip(sign * amount, low, high) - origin) / unit`. The targets have a mean of 1."""

    sign: float
    low: float
    high: float
    origin: float
    unit: float

    @classmethod
    def fit(cls, amounts: Floats, weights: Floats) -> Self:
        low, high = -_upper_limit(-amounts, weights), _upper_limit(amounts, weights)
        # In units of the largest, so that cubes neither overflow nor vanish.
        size, shares = max(-low, high) or 1.0, weights / weights.sum()
        clipped = amounts.clip(low, high) / size
        sign = 1.0 if shares @ clipped >= 0 else -1.0
        (low, high), clipped = sorted((sign * low, sign * high)), sign * clipped
        mean = shares @ clipped
        spread = np.sqrt(shares @ (clipped - mean) ** 2) or 1.0
        if (
            shares @ ((clipped - mean) / spread) ** 3 > _SKEWNESS
            and spread > _VARIATION * mean
            and shares @ np.maximum(-clipped, 0) < _NEGATIVE_SHARE * (shares @ np.maximum(clipped, 0))
        ):
            return cls(sign, 0.0, high, 0.0, float(size * (shares @ np.maximum(clipped, 0))))
        origin = low / size - _SPREADS_BELOW * spread
        return cls(sign, low, high, float(size * origin), float(size * (mean - origin)))

    def targets(self, amounts: Floats) -> Floats:
        return np.asarray(((self.sign * amounts).clip(self.low, self.high) - self.origin) / self.unit)

    def restoring(self, means: Floats, amounts: Floats, weights: Floats) -> tuple[float, float]:
        """The slope and intercept that turn predicted targets into amounts with the true total.

        What was clipped above is shared in proportion to the predictions, as in a large-loss loading. What
        was clipped below is shared evenly.
        """
        shares = weights / weights.sum()
        above = shares @ (np.maximum(self.sign * amounts, self.low) - self.origin)
        return float(self.sign * above / (shares @ means)), float(shares @ amounts - self.sign * above)


def quantiles_of(values: Floats, weights: Floats, levels: ArrayLike) -> Floats:
    return np.asarray(np.quantile(values, np.asarray(levels), weights=weights, method="inverted_cdf"))


def _upper_limit(amounts: Floats, weights: Floats) -> float:
    """A high quantile, plus its distance from a lower one. A light tail mostly ends before that."""
    is_upper = amounts > quantiles_of(amounts, weights, 0.5)
    if not is_upper.any():
        return float(amounts.max())
    share = min(max(_N_EXTREME / is_upper.sum(), _EXTREME_SHARE), 0.3)
    lower, upper = quantiles_of(amounts[is_upper], weights[is_upper], [1 - 3 * share, 1 - share])
    return float(min(upper + (upper - lower), amounts.max()))
