"""Distances, twice: as the vector operations that the scan accumulates, and as exact float64 sums.

The scan compiles once for each `DistanceOp`. The exact sums define which rows are nearest, and what is a tie.
"""

import math
from typing import NamedTuple

import numpy as np

from rarekin.core.arrays import Array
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


class Euclidean(NamedTuple):
    """Without the root."""

    p: float = 2.0


class Minkowski(NamedTuple):
    """Without the root. `p` may be infinite."""

    p: float


class Cosine(NamedTuple):
    # Below this distance, 1 - cos has lost too many digits to cancellation.
    nearly_parallel: float = 1e-6


class Haversine(NamedTuple):
    diameter: float = 2.0


class Standardized(NamedTuple):
    variances: Array


class Mahalanobis(NamedTuple):
    inverse_covariance: Array


ExactDistance = Euclidean | Minkowski | Cosine | Haversine | Standardized | Mahalanobis


def exact_distance(exact: ExactDistance, rows: Array, row: int, queries: Array, query: int) -> float:
    raise NotImplementedError("Only compiled code can call this.")


@variant_of(exact_distance, Euclidean)
def _euclidean(exact: Euclidean, rows: Array, row: int, queries: Array, query: int) -> float:
    reduced = 0.0
    for column in range(rows.shape[1]):
        step = rows[row, column] - queries[query, column]
        reduced += step * step
    return reduced


@variant_of(exact_distance, Minkowski)
def _minkowski(exact: Minkowski, rows: Array, row: int, queries: Array, query: int) -> float:
    reduced = 0.0
    for column in range(rows.shape[1]):
        step = abs(rows[row, column] - queries[query, column])
        if exact.p == math.inf:
            reduced = step if step > reduced else reduced
        else:
            reduced += step if exact.p == 1 else math.pow(step, exact.p)
    return reduced


@variant_of(exact_distance, Haversine)
def _haversine(exact: Haversine, rows: Array, row: int, queries: Array, query: int) -> float:
    latitude, other = queries[query, 0], np.float64(rows[row, 0])
    north, east = math.sin(0.5 * (latitude - other)), math.sin(0.5 * (queries[query, 1] - rows[row, 1]))
    haversine = north * north + math.cos(latitude) * math.cos(other) * east * east
    return exact.diameter * math.asin(math.sqrt(max(haversine, 0.0) if haversine < 1.0 else 1.0))


@variant_of(exact_distance, Standardized)
def _standardized(exact: Standardized, rows: Array, row: int, queries: Array, query: int) -> float:
    squares = 0.0
    for column in range(rows.shape[1]):
        step = rows[row, column] - queries[query, column]
        squares += step * step / exact.variances[column]
    return math.sqrt(squares)


@variant_of(exact_distance, Mahalanobis)
def _mahalanobis(exact: Mahalanobis, rows: Array, row: int, queries: Array, query: int) -> float:
    form = 0.0
    for i in range(rows.shape[1]):
        product = 0.0
        for j in range(rows.shape[1]):
            product += (queries[query, j] - rows[row, j]) * exact.inverse_covariance[i, j]
        form += (queries[query, i] - rows[row, i]) * product
    return math.sqrt(max(form, 0.0)) if math.isfinite(form) else math.inf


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


@variant_of(exact_distance, Cosine)
def _cosine(exact: Cosine, rows: Array, row: int, queries: Array, query: int) -> float:
    product = row_squares = query_squares = 0.0
    for column in range(rows.shape[1]):
        a, b = np.float64(rows[row, column]), queries[query, column]
        product, row_squares, query_squares = product + a * b, row_squares + a * a, query_squares + b * b
    distance = 1.0 - product / (math.sqrt(row_squares) * math.sqrt(query_squares))
    in_range = 1e-280 < row_squares < 1e280 and 1e-280 < query_squares < 1e280
    if not (in_range and distance > exact.nearly_parallel):
        (row_largest, row_length), (largest, length) = _scaled_norm(rows, row), _scaled_norm(queries, query)
        if row_largest == 0 or largest == 0:
            return 1.0
        distance = 0.0
        for column in range(rows.shape[1]):
            step = rows[row, column] / row_largest / row_length - queries[query, column] / largest / length
            distance += 0.5 * step * step
    return distance if distance < 2.0 else 2.0
