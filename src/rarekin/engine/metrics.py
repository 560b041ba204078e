"""The distances that the engine can search by. A reduced distance is the sum before its root is taken."""

import math
from dataclasses import dataclass

import numpy as np

from rarekin.arrays import Array
from rarekin.engine.compiler import read_only
from rarekin.engine.kernels import distance_ops
from rarekin.engine.kernels.distance_ops import L1, DistanceOp, LInf, MinkowskiPower, SquaredL2


@dataclass(frozen=True)
class Metric:
    code: int
    op: DistanceOp

    def distances(self, reduced: Array) -> Array:
        if self.code == distance_ops.EUCLIDEAN:
            return np.sqrt(reduced)
        return reduced ** (1 / self.op.p) if self.code == distance_ops.MINKOWSKI else reduced

    def reduced(self, distances: Array) -> Array:
        with np.errstate(over="ignore"):
            return distances if self.code == distance_ops.COSINE else distances**self.op.p


EUCLIDEAN = Metric(distance_ops.EUCLIDEAN, SquaredL2())
MANHATTAN = Metric(distance_ops.MANHATTAN, L1())
CHEBYSHEV = Metric(distance_ops.CHEBYSHEV, LInf())
# Filtered as half the squared distance between directions. A zero vector is at 1 from everything.
COSINE = Metric(distance_ops.COSINE, SquaredL2())


def minkowski(p: float) -> Metric:
    """For any p from 1 up."""
    named = {1: MANHATTAN, 2: EUCLIDEAN, math.inf: CHEBYSHEV}
    return named.get(p) or Metric(distance_ops.MINKOWSKI, MinkowskiPower(float(p)))


def normalized(vectors: Array, spare_column: bool = False) -> tuple[Array, Array]:
    """Unit vectors, and which vectors were zero. Those point along a spare column, orthogonal to the rest."""
    units = np.empty(vectors.shape)
    distance_ops.normalize_rows(read_only(vectors), units)
    zero = np.isnan(units[:, 0])
    units[zero] = 0.0
    return np.column_stack([units, zero]) if spare_column else units, zero
