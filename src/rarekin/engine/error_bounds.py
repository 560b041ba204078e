"""The proven bound on what the float32 filter loses.

Take a query q and a row x as the layout stores them, r their distance, D = r ** p the exact reduced distance
in the layout's units and v the filter's. With u = 2 ** -24:

1. Rounding moves a vector by at most a share m of its length: u in float32, and for the dot products a
   further half step in each column. That moves r by at most m (|x| + |q|) <= m r + s, where s = 2 m |q|.
2. By convexity, (r + s) ** p <= r ** p / (1 - e) ** (p - 1) + e (s / e) ** p for any e in (0, 1).
3. Summing d columns in float32 changes the total by a factor of at most (1 + u) ** (d + 4 p + 8). The series
   for a general power add less than 2 ** -13.
4. Integer products are exact. Scaling and adding them loses up to 6 u (|x| + |q|) ** 2 <= 32 u (|q|² + D).
5. Underflow adds at most 2 ** -120 a column in float32, and 2 ** -1074 in the exact sum.

So v <= growth * D + slack, and D <= growth * v + slack. The distance to a box obeys the first of these for
each of its rows. A coordinate or a power that was clipped only lowers v, and leaves it above `ceiling`.
"""

import math

import numpy as np

from rarekin.arrays import Array
from rarekin.engine.kernels.distance_ops import MAX_EXPONENT
from rarekin.engine.kernels.quantization import MIN_LENGTH, STEPS
from rarekin.engine.tree import SINGLE_CLIP

UNIT_ROUNDOFF = 1.01 * 2.0**-24

# A query with a greater squared length may itself have been clipped.
MAX_QUERY_NORM = (SINGLE_CLIP / 1024) ** 2


def _power_of_two(exponent: float) -> float:
    return math.inf if exponent > 1023 else float(2.0**exponent)


class ErrorBound:
    def __init__(self, p: float, n_columns: int, scale: float, use_int16: bool) -> None:
        self._p = p
        half_steps = (1.01 * math.sqrt(n_columns) / (2 * STEPS) + 4 * UNIT_ROUNDOFF) * use_int16
        from_int16 = 32 * UNIT_ROUNDOFF * use_int16
        # This e makes the bound tightest where r is about as long as q.
        self._share = 2.0**-12 / p + 2 * half_steps
        from_summing = 2.0**-12 + 2 * (n_columns + 4 * p + 8) * UNIT_ROUNDOFF
        from_moving = 2.0**-12 + 1.02 * 4 * half_steps
        self.growth = math.exp(min(from_moving + from_summing + 2 * from_int16, 80))
        # Below p = 2, a length is at most the root of d times the Euclidean one.
        self._per_length = (
            2 * (UNIT_ROUNDOFF * (math.sqrt(n_columns) if p < 2 else 1) + half_steps) / self._share
        )
        self._flushed = (n_columns * 2.0**-120 + 2 * half_steps * MIN_LENGTH) / self._share
        self._per_norm = from_int16
        log_scale = p * math.log2(scale)
        self._underflow = n_columns * (2.0**-119 + _power_of_two(log_scale - 1073))
        exact_overflow = log_scale + 1020 - math.log2(self.growth)
        self.ceiling = _power_of_two(min(p * math.log2(SINGLE_CLIP / 4), MAX_EXPONENT - 1, exact_overflow))

    def slacks(self, norms: Array) -> Array:
        """From the queries' squared lengths."""
        with np.errstate(over="ignore"):
            moved = (np.sqrt(norms) * self._per_length + self._flushed) ** self._p * self._share
            slacks = (moved + norms * self._per_norm + self._underflow) * (1.01 * self.growth)
        return np.where(norms < MAX_QUERY_NORM, slacks, math.inf)
