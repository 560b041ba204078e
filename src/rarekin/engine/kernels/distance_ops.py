"""Distances, twice: as the vector operations that the scan accumulates, and as exact float64 sums.

The scan compiles once for each `DistanceOp`. The exact sums define which rows are nearest, and what is a tie.
"""

import math
from typing import NamedTuple

import numpy as np

from rarekin.arrays import Array
from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.simd import Vector, exp2, fma, log2, maximum, minimum

# A power stops growing at 2 ** this, so that sums of them can't overflow.
MAX_EXPONENT = 100


class SquaredL2(NamedTuple):
    p: float = 2.0


class UnfusedSquaredL2(NamedTuple):
    """In float64, the very sum that defines a distance."""

    p: float = 2.0


class L1(NamedTuple):
    p: float = 1.0


class LInf(NamedTuple):
    p: float = 1.0


class MinkowskiPower(NamedTuple):
    p: float


DistanceOp = SquaredL2 | UnfusedSquaredL2 | L1 | LInf | MinkowskiPower


def accumulate(op: DistanceOp, running: Vector, difference: Vector) -> Vector:
    """Add one column's differences to the running distances."""
    raise NotImplementedError("Only compiled code can call this.")


@variant_of(accumulate, SquaredL2)
def _add_square(op: SquaredL2, running: Vector, difference: Vector) -> Vector:
    return fma(difference, difference, running)


@variant_of(accumulate, UnfusedSquaredL2)
def _add_rounded_square(op: UnfusedSquaredL2, running: Vector, difference: Vector) -> Vector:
    return running + difference * difference


@variant_of(accumulate, L1)
def _add_absolute(op: L1, running: Vector, difference: Vector) -> Vector:
    return running + abs(difference)


@variant_of(accumulate, LInf)
def _keep_largest(op: LInf, running: Vector, difference: Vector) -> Vector:
    return maximum(running, abs(difference))


@variant_of(accumulate, MinkowskiPower)
def _add_power(op: MinkowskiPower, running: Vector, difference: Vector) -> Vector:
    return running + exp2(minimum(log2(abs(difference)) * op.p, MAX_EXPONENT))


EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE = range(5)

# Below this, 1 - cos has lost too many digits to cancellation.
_NEARLY_PARALLEL = 1e-6


class ExactRows(NamedTuple):
    metric: int
    p: float
    rows: Array
    # The row in each slot.
    order: Array


@inlined
def _scaled_norm(vectors: Array, i: int) -> tuple[float, float]:
    """The largest entry, and the length in units of it: neither can overflow."""
    largest = squares = 0.0
    for column in range(vectors.shape[1]):
        size = abs(np.float64(vectors[i, column]))
        largest = size if size > largest else largest
    for column in range(vectors.shape[1]):
        squares += (vectors[i, column] / largest) * (vectors[i, column] / largest)
    return largest, math.sqrt(squares)


@kernel
def normalize_rows(vectors: Array, normalized: Array) -> None:
    """Scale each vector to length 1. A zero vector gives NaN."""
    for i in range(len(vectors)):
        largest, length = _scaled_norm(vectors, i)
        for column in range(vectors.shape[1]):
            normalized[i, column] = vectors[i, column] / largest / length


@inlined
def _cosine(rows: Array, row: int, queries: Array, query: int) -> float:
    product = row_squares = query_squares = 0.0
    for column in range(rows.shape[1]):
        a, b = np.float64(rows[row, column]), queries[query, column]
        product, row_squares, query_squares = product + a * b, row_squares + a * a, query_squares + b * b
    distance = 1.0 - product / (math.sqrt(row_squares) * math.sqrt(query_squares))
    if not (distance > _NEARLY_PARALLEL and 1e-280 < row_squares < 1e280 and 1e-280 < query_squares < 1e280):
        (row_largest, row_length), (largest, length) = _scaled_norm(rows, row), _scaled_norm(queries, query)
        if row_largest == 0 or largest == 0:
            return 1.0
        distance = 0.0
        for column in range(rows.shape[1]):
            step = rows[row, column] / row_largest / row_length - queries[query, column] / largest / length
            distance += 0.5 * step * step
    return distance if distance < 2.0 else 2.0


@inlined
def exact_distance(exact: ExactRows, row: int, queries: Array, query: int) -> float:
    rows, reduced = exact.rows, 0.0
    if exact.metric == COSINE:
        return _cosine(rows, row, queries, query)
    if exact.metric == EUCLIDEAN:
        for column in range(rows.shape[1]):
            step = rows[row, column] - queries[query, column]
            reduced += step * step
        return reduced
    for column in range(rows.shape[1]):
        step = abs(rows[row, column] - queries[query, column])
        if exact.metric == CHEBYSHEV:
            reduced = step if step > reduced else reduced
        else:
            reduced += step if exact.metric == MANHATTAN else math.pow(step, exact.p)
    return reduced
