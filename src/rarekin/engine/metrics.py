"""The distances that the engine can search by. A reduced distance is the sum before its root is taken."""

import math
from dataclasses import dataclass

import numpy as np

from rarekin.engine.compiler import read_only
from rarekin.engine.kernels import exact
from rarekin.engine.kernels.forms import Absolutes, Form, Largest, Powers, Squares
from rarekin.engine.kernels.layout import Array


@dataclass(frozen=True)
class Metric:
    code: int
    form: Form

    def distances(self, reduced: Array) -> Array:
        if self.code == exact.EUCLIDEAN:
            return np.sqrt(reduced)
        return reduced ** (1 / self.form.p) if self.code == exact.MINKOWSKI else reduced

    def reduced(self, distances: Array) -> Array:
        with np.errstate(over="ignore"):
            return distances if self.code == exact.COSINE else distances**self.form.p


EUCLIDEAN = Metric(exact.EUCLIDEAN, Squares())
MANHATTAN = Metric(exact.MANHATTAN, Absolutes())
CHEBYSHEV = Metric(exact.CHEBYSHEV, Largest())
# Filtered as half the squared distance between directions. A zero vector is at 1 from everything.
COSINE = Metric(exact.COSINE, Squares())


def minkowski(p: float) -> Metric:
    """For any p from 1 up."""
    named = {1: MANHATTAN, 2: EUCLIDEAN, math.inf: CHEBYSHEV}
    return named.get(p) or Metric(exact.MINKOWSKI, Powers(float(p)))


def directions(vectors: Array, spare_column: bool = False) -> tuple[Array, Array]:
    """Unit vectors, and which vectors were zero. Those point along a spare column, square to all the rest."""
    units = np.empty(vectors.shape)
    exact.find_directions(read_only(vectors), units)
    zero = np.isnan(units[:, 0])
    units[zero] = 0.0
    return np.column_stack([units, zero]) if spare_column else units, zero
