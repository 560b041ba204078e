"""Powers, logarithms and cosines of vectors, by series."""

import math

from rarekin.engine.compiler import inlined
from rarekin.engine.kernels.vectors import (
    Vector,
    add_to_exponent,
    biased_exponent,
    filled,
    fma,
    greater,
    is_single,
)

_EXP2_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(14))
_COSINE_SERIES = tuple(
    (-1) ** n * (math.pi / 2) ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(11)
)
_ATANH_SERIES = tuple(2 / math.log(2) / n for n in (1, 3, 5, 7))

# Adding one of these rounds a number to an integer, and leaves that in the sum's lowest bits.
_SINGLE_ROUNDER, _DOUBLE_ROUNDER = 1.5 * 2.0**23, 1.5 * 2.0**52


@inlined
def _polynomial(x: Vector, coefficients: tuple[float, ...], degree: int) -> Vector:
    value = filled(x, coefficients[degree])
    for power in range(degree - 1, -1, -1):
        value = fma(value, x, coefficients[power])
    return value


@inlined
def exp2(x: Vector) -> Vector:
    """2 ** x for x up to 120, within 4e-6 in float32 and a few ulps in float64. It stops falling at -120."""
    rounder, degree = (_SINGLE_ROUNDER, 5) if is_single(x) else (_DOUBLE_ROUNDER, 13)
    x = greater(x, -120.0)
    whole = x + rounder
    return add_to_exponent(_polynomial(x - (whole - rounder), _EXP2_SERIES, degree), whole)


@inlined
def log2(x: Vector) -> Vector:
    """For float32 from 0 up, within 3e-7 and a rounding. It stops falling at -120."""
    x = greater(x, 2.0**-120)
    whole = biased_exponent(x * math.sqrt(2)) - 127.0
    near_one = add_to_exponent(x, _SINGLE_ROUNDER - whole)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return fma(_polynomial(ratio * ratio, _ATANH_SERIES, 3), ratio, whole)


@inlined
def quarter_cosine(x: Vector) -> Vector:
    """cos(x * pi / 2) for x from 0 to 1. As a sine of 1 - x, it keeps its digits where it nears 0."""
    rest = 1.0 - x
    return _polynomial(rest * rest, _COSINE_SERIES, 10) * rest
