"""The proven bound on what the filter loses.

Take a query q and a row x in the layout's units, r their exact distance, and v the scan's value for r ** p.
With u = 2 ** -24 in float32, and 2 ** -53 in float64:

1. Storing a vector in float32 moves it by at most u times its length. That moves r by at most
   u (|x| + |q|) <= u r + 2 u |q|. The float64 layout stores vectors as they are.
2. Summing d columns changes the total by a factor of at most (1 + u) ** (d + 4 p + 8): once in the scan,
   and once in the exact sum. The series for a general power add less than 2 ** -13 + 4 p u.
3. Underflow adds at most 2 ** -120 a column in float32, and 2 ** -1074 in a float64 sum.
4. A metric that is searched through an embedding states that embedding's relative and absolute errors.

So v <= (growth * r + slack) ** p + floor, and r <= growth * (v + floor) ** (1 / p) + slack. Kept as a length,
the slack widens a limit in proportion to the neighbours' distance, however far they lie from the centre.
The distance to a box obeys the first of these for each of its rows. A coordinate or a power that was clipped
only lowers v, and leaves its root above `ceiling`; an exact sum overflows only above that too.
"""

import math

import numpy as np

from rarekin.core.arrays import Array
from rarekin.engine.kernels.distance_ops import MAX_EXPONENT, DistanceOp, MinkowskiPower
from rarekin.engine.kernels.shortlists import Margins
from rarekin.engine.tree import SINGLE_CLIP, PackedRows

UNIT_ROUNDOFF = 1.01 * 2.0**-24
DOUBLE_ROUNDOFF = 1.01 * 2.0**-53

# A query with a greater squared length may itself have been clipped.
MAX_QUERY_NORM = (SINGLE_CLIP / 1024) ** 2


def _power_of_two(exponent: float) -> float:
    return math.inf if exponent > 1023 else float(2.0**exponent)


class ErrorBound:
    def __init__(self, op: DistanceOp, layout: PackedRows, relative_error: float) -> None:
        p, n_columns, self._scale = op.p, len(layout.scaling.centre), layout.scaling.scale
        self._is_single = layout.dtype == np.float32
        unit = UNIT_ROUNDOFF if self._is_single else DOUBLE_ROUNDOFF
        from_summing = (n_columns + 4 * p + 8) * (unit + DOUBLE_ROUNDOFF)
        from_summing += (2.0**-12 + 4 * p * unit) * isinstance(op, MinkowskiPower)
        growth = math.exp(min(from_summing / p + 4 * unit + 2 * relative_error, 80))
        log_scale = math.log2(self._scale)
        floor = n_columns * (2.0**-119 * self._is_single + _power_of_two(p * log_scale - 1072))
        ceiling = _power_of_two(log_scale + 1020 / p)
        if self._is_single:
            ceiling = min(ceiling, SINGLE_CLIP / 4, 2 ** ((MAX_EXPONENT - 1) / p))
        self.margins = Margins(p, growth, floor, ceiling)
        # Below p = 2, a length is at most the root of d times the Euclidean one.
        self._per_length = 2 * unit * (math.sqrt(n_columns) if p < 2 else 1)
        self._flushed = n_columns * 2.0**-120

    def slacks(self, norms: Array, absolute_errors: Array) -> Array:
        """From the queries' squared lengths in the layout, and their embedding's errors."""
        with np.errstate(over="ignore"):
            slacks = absolute_errors * self._scale
            if self._is_single:
                moved = np.sqrt(norms) * self._per_length + self._flushed
                slacks += np.where(norms < MAX_QUERY_NORM, moved, math.inf)
            return slacks * (1.01 * self.margins.growth)

    def limits(self, lengths: Array, slacks: Array) -> Array:
        """The most that the scan can give for a row within each length, which is in the rows' own units."""
        p, growth, floor, _ = self.margins
        with np.errstate(over="ignore"):
            exact_lengths = lengths * self._scale + floor ** (1 / p)
            limits: Array = (exact_lengths * growth + slacks) ** p + floor
        return limits
