"""The distances that the engine can search by.

A reduced distance is what searches compare: for Minkowski's, the sum before its root is taken, and for the
others the distance itself. Cosine, haversine, standardised Euclidean and Mahalanobis distances are filtered
as Euclidean ones between embedded points, and then measured by their own formula on the rows as given.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rarekin.core.arrays import Array
from rarekin.engine.compiler import read_only
from rarekin.engine.error_bounds import DOUBLE_ROUNDOFF
from rarekin.engine.kernels import distance_ops as ops

# A linear map takes values and variances up to this size, so that nothing overflows.
_LARGEST = 1e80
# Hamming distances take a bit for each column and each distinct value.
_MAX_DISTINCT_VALUES = 64


class Metric:
    def distances(self, reduced: Array) -> Array:
        return reduced

    def reduced(self, distances: Array) -> Array:
        return distances

    def accepts(self, rows: Array) -> bool:
        """Whether the engine can index these rows by this metric."""
        return True


class Embedded(NamedTuple):
    points: Array
    # For each as a query: how far rounding can move its distances, beyond the metric's relative error.
    errors: Array


class SpatialMetric(Metric):
    """One that rises with the distance, as `op` sums it, between embedded points."""

    op: ops.DistanceOp = ops.SquaredL2()
    exact: ops.ExactDistance
    # In float64, this sums the exact distance itself.
    exact_op: ops.DistanceOp | None = None
    relative_error = 0.0

    def embedding(self, rows: Array) -> Callable[[Array], Embedded]:
        """The map for these rows, and for queries among them."""
        return lambda vectors: Embedded(vectors, np.broadcast_to(0.0, len(vectors)))

    def lengths(self, reduced: Array) -> Array:
        """How far apart the points are."""
        return self.distances(reduced)


@dataclass(frozen=True)
class MinkowskiMetric(SpatialMetric):
    exact: ops.ExactDistance
    op: ops.DistanceOp
    exact_op: ops.DistanceOp | None

    def distances(self, reduced: Array) -> Array:
        return (
            reduced if self.op.p == 1 else np.sqrt(reduced) if self.op.p == 2 else reduced ** (1 / self.op.p)
        )

    def reduced(self, distances: Array) -> Array:
        with np.errstate(over="ignore"):
            return distances**self.op.p


@dataclass(frozen=True)
class CosineMetric(SpatialMetric):
    """Half the squared distance between directions. A zero vector is at 1 from everything."""

    exact = ops.Cosine()

    def embedding(self, rows: Array) -> Callable[[Array], Embedded]:
        return partial(self._directions, spare_column=not rows.any(axis=1).all())

    def lengths(self, reduced: Array) -> Array:
        chords: Array = np.sqrt(2 * reduced)
        return chords

    @staticmethod
    def _directions(vectors: Array, spare_column: bool) -> Embedded:
        """Zero rows point along a spare column, orthogonal to the rest. Zero queries can't be filtered."""
        units = np.empty(vectors.shape)
        ops.normalize_rows(vectors, units)
        zero = np.isnan(units[:, 0])
        units[zero] = 0.0
        # 1 - cos is off by up to 2 d + 8 roundings, and is used only for lengths above 2 ** -10.
        errors = np.where(zero, math.inf, (vectors.shape[1] + 4) * 2**12 * DOUBLE_ROUNDOFF)
        return Embedded(np.column_stack([units, zero]) if spare_column else units, errors)


class HaversineMetric(SpatialMetric):
    """The angle between two pairs of latitude and longitude, which rises with their chord."""

    exact = ops.Haversine()

    def accepts(self, rows: Array) -> bool:
        return bool(rows.shape[1] == 2)

    def embedding(self, rows: Array) -> Callable[[Array], Embedded]:
        return partial(self._on_the_sphere, largest=float(np.abs(rows).max()))

    def lengths(self, reduced: Array) -> Array:
        return 2 * np.sin(np.minimum(reduced, math.pi) / 2)

    @staticmethod
    def _on_the_sphere(angles: Array, largest: float) -> Embedded:
        latitudes, longitudes = np.ascontiguousarray(angles.T, np.float64)
        radii = np.cos(latitudes)
        points = np.column_stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)])
        # The haversine, a quarter of the squared chord, is off by a few roundings, and by those of the two
        # differences of angles.
        roundings = 16 + largest + np.maximum(np.abs(latitudes), np.abs(longitudes))
        return Embedded(points, 4 * np.sqrt(roundings * DOUBLE_ROUNDOFF))


class LinearMetric(SpatialMetric):
    """Euclidean after a linear map: `factor` is a matrix, or the diagonal of one."""

    def __init__(self, exact: ops.ExactDistance, factor: Array, condition: float) -> None:
        self.exact, self._factor = exact, factor
        # Each of the quadratic form, the factorisation and the map is a sum of about d roundings, of terms
        # that exceed the result by at most `condition`.
        self.relative_error = 8 * (len(factor) + 2) * DOUBLE_ROUNDOFF * condition

    def accepts(self, rows: Array) -> bool:
        return rows.shape[1] == len(self._factor) and max(float(rows.max()), -float(rows.min())) < _LARGEST

    def embedding(self, rows: Array) -> Callable[[Array], Embedded]:
        return partial(
            self._mapped, centre=np.median(rows[:: -(-len(rows) // 64)].astype(np.float64), axis=0)
        )

    def _mapped(self, vectors: Array, centre: Array) -> Embedded:
        moved = vectors - centre
        too_far = np.abs(moved).max(axis=1) > 2 * _LARGEST
        moved[too_far] = 0.0
        points = moved @ self._factor if self._factor.ndim == 2 else moved * self._factor
        errors = 2 * self.relative_error * np.sqrt(np.einsum("ij,ij->i", points, points)) + 1 / _LARGEST
        return Embedded(points, np.where(too_far, math.inf, errors))


@dataclass(frozen=True)
class BitMetric(Metric):
    """Jaccard's distance between sets of nonzero columns, or Hamming's: the share of columns that differ."""

    is_hamming: bool

    def accepts(self, rows: Array) -> bool:
        return not self.is_hamming or len(_distinct_values(rows)) <= _MAX_DISTINCT_VALUES

    def encoding(self, rows: Array) -> Callable[[Array], Array]:
        """The map to rows of bytes. Two rows share a bit for each column that counts as a match."""
        if not self.is_hamming:
            return lambda vectors: np.packbits(vectors != 0, axis=1)
        values = _distinct_values(rows)
        return lambda vectors: np.hstack([np.packbits(vectors == value, axis=1) for value in values])


def _distinct_values(rows: Array) -> Array:
    """Most such tables hold only 0 and 1, and those need no sorting."""
    return np.union1d([0.0, 1.0], rows[(rows != 0) & (rows != 1)])


EUCLIDEAN = MinkowskiMetric(ops.Euclidean(), ops.SquaredL2(), ops.UnfusedSquaredL2())
MANHATTAN = MinkowskiMetric(ops.Minkowski(1.0), ops.L1(), ops.L1())
CHEBYSHEV = MinkowskiMetric(ops.Minkowski(math.inf), ops.LInf(), ops.LInf())
COSINE, HAVERSINE = CosineMetric(), HaversineMetric()
HAMMING, JACCARD = BitMetric(is_hamming=True), BitMetric(is_hamming=False)


def minkowski(p: float) -> Metric:
    """For any p from 1 up."""
    named = {1: MANHATTAN, 2: EUCLIDEAN, math.inf: CHEBYSHEV}
    return named.get(p) or MinkowskiMetric(ops.Minkowski(float(p)), ops.MinkowskiPower(float(p)), None)


def _are_moderate(values: Array) -> bool:
    return bool(((values > 1 / _LARGEST) & (values < _LARGEST)).all())


def standardized(variances: ArrayLike) -> Metric | None:
    """None unless the variances are positive."""
    variances = read_only(np.array(variances, np.float64))
    if variances.ndim != 1 or not _are_moderate(variances):
        return None
    return LinearMetric(ops.Standardized(variances), variances**-0.5, 1.0)


def mahalanobis(inverse_covariance: ArrayLike) -> Metric | None:
    """None unless the matrix is positive definite, by a margin that rounding can't undo."""
    matrix = read_only(np.array(inverse_covariance, np.float64, order="C"))
    is_square = matrix.ndim == 2 and 0 < len(matrix) == matrix.shape[1]
    if not (is_square and np.isfinite(matrix).all() and _are_moderate(matrix.diagonal())):
        return None
    scales = np.sqrt(matrix.diagonal())
    scaled = matrix / np.outer(scales, scales)
    least = np.linalg.eigvalsh((scaled + scaled.T) / 2)[0]
    most = max(len(matrix), float(np.linalg.norm(scaled)))
    if not least > 1e-12 * len(matrix) * most:
        return None
    return LinearMetric(ops.Mahalanobis(matrix), np.linalg.cholesky((matrix + matrix.T) / 2), most / least)
