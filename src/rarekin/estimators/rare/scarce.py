"""Classes with too few rows to learn from, judged by plain class densities."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import softmax

from rarekin.arrays import Floats
from rarekin.engine.densities import KernelIndex
from rarekin.engine.neighbours import NeighbourIndex
from rarekin.estimators.rare.examples import Examples
from rarekin.estimators.rare.views import Points, values_of

# A lone row is as dense as a whole class out to this share of its gap beyond the point halfway to that class.
_REACH = 0.25


class PlainDensities:
    """Sums of exp(-distance / width) over the standardised columns. Nothing is learned or saved."""

    def __init__(self, examples: Examples, is_scarce: NDArray[np.bool_]) -> None:
        self._examples, self._is_scarce = examples, is_scarce
        self._rows = np.ascontiguousarray(values_of(examples.rows), np.float64)
        self._largest = int(np.bincount(examples.codes, examples.weights, len(is_scarce)).argmax())

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        logs = np.column_stack([index.log_sums(values_of(points), n_jobs=n_jobs) for index in self._indexes])
        logs[:, self._largest] = np.logaddexp(logs[:, self._largest], self._floor)
        return np.asarray(softmax(logs, axis=1))

    def log_nearness(self, points: Points) -> Floats:
        return np.asarray(np.log(self._examples.weights) - cdist(values_of(points), self._rows) / self._width)

    @cached_property
    def _lone_rows(self) -> Floats:
        codes = self._examples.codes
        return np.asarray(self._rows[self._is_scarce[codes] & (codes != self._largest)])

    @cached_property
    def _width(self) -> float:
        others = self._rows[self._examples.codes == self._largest]
        squares, _ = NeighbourIndex(others).nearest(self._lone_rows, min(3, len(others)))
        gap = np.median(np.sqrt(squares[:, -1]))
        return float(_REACH * (gap or 1.0) / np.log(2 + len(others)))

    @cached_property
    def _indexes(self) -> list[KernelIndex]:
        classes = (self._examples.codes == code for code in range(len(self._is_scarce)))
        weights = self._examples.weights
        return [
            KernelIndex(self._rows[own], weights[own], "exponential", self._width, rtol=0) for own in classes
        ]

    @cached_property
    def _floor(self) -> float:
        """The largest class is never thinner than at the lone rows, so it takes what is far from all."""
        return float(self._indexes[self._largest].log_sums(self._lone_rows).min())
