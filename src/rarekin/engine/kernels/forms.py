"""The ways in which the columns' differences add up to a distance. The scan compiles once for each."""

from typing import NamedTuple

from rarekin.engine.compiler import variant_of
from rarekin.engine.kernels.elementary import exp2, log2
from rarekin.engine.kernels.vectors import Vector, fma, greater, lesser

# A power stops growing at 2 ** this, so that sums of them can't overflow.
LARGEST_POWER = 100


class Squares(NamedTuple):
    p: float = 2.0


class UnfusedSquares(NamedTuple):
    """In float64, the very sum that defines a distance."""

    p: float = 2.0


class Absolutes(NamedTuple):
    p: float = 1.0


class Largest(NamedTuple):
    p: float = 1.0


class Powers(NamedTuple):
    p: float


Form = Squares | UnfusedSquares | Absolutes | Largest | Powers


def extend(form: Form, so_far: Vector, difference: Vector) -> Vector:
    """Take one more column into the distances."""
    raise NotImplementedError("Only compiled code can call this.")


@variant_of(extend, Squares)
def _add_square(form: Squares, so_far: Vector, difference: Vector) -> Vector:
    return fma(difference, difference, so_far)


@variant_of(extend, UnfusedSquares)
def _add_rounded_square(form: UnfusedSquares, so_far: Vector, difference: Vector) -> Vector:
    return so_far + difference * difference


@variant_of(extend, Absolutes)
def _add_absolute(form: Absolutes, so_far: Vector, difference: Vector) -> Vector:
    return so_far + abs(difference)


@variant_of(extend, Largest)
def _keep_largest(form: Largest, so_far: Vector, difference: Vector) -> Vector:
    return greater(so_far, abs(difference))


@variant_of(extend, Powers)
def _add_power(form: Powers, so_far: Vector, difference: Vector) -> Vector:
    return so_far + exp2(lesser(log2(abs(difference)) * form.p, LARGEST_POWER))
