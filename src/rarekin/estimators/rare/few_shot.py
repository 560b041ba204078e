"""A kernel density fallback for classes with too few samples to learn from."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import softmax

from rarekin.core.arrays import Floats
from rarekin.engine.densities import KernelIndex
from rarekin.engine.neighbors import NeighborIndex
from rarekin.estimators.rare.features import Points, values_of
from rarekin.estimators.rare.training_set import TrainingSet

# The bandwidth, as a fraction of the distance to the majority class (divided by log n).
_BANDWIDTH_FRACTION = 0.25


class KDEFallback:
    """Sums of exp(-distance / bandwidth) over the standardised columns. Nothing is learned or saved."""

    def __init__(self, train: TrainingSet, is_scarce: NDArray[np.bool_]) -> None:
        self._train, self._is_scarce = train, is_scarce
        self._rows = np.ascontiguousarray(values_of(train.rows), np.float64)
        self._majority = int(np.bincount(train.codes, train.weights, len(is_scarce)).argmax())

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        logs = np.column_stack([index.log_sums(values_of(points), n_jobs=n_jobs) for index in self._indexes])
        logs[:, self._majority] = np.logaddexp(logs[:, self._majority], self._floor)
        return np.asarray(softmax(logs, axis=1))

    def log_similarity(self, points: Points) -> Floats:
        return np.asarray(
            np.log(self._train.weights) - cdist(values_of(points), self._rows) / self._bandwidth
        )

    @cached_property
    def _scarce_rows(self) -> Floats:
        codes = self._train.codes
        return np.asarray(self._rows[self._is_scarce[codes] & (codes != self._majority)])

    @cached_property
    def _bandwidth(self) -> float:
        others = self._rows[self._train.codes == self._majority]
        squares, _ = NeighborIndex(others).nearest(self._scarce_rows, min(3, len(others)))
        distance = np.median(np.sqrt(squares[:, -1]))
        return float(_BANDWIDTH_FRACTION * (distance or 1.0) / np.log(2 + len(others)))

    @cached_property
    def _indexes(self) -> list[KernelIndex]:
        classes = (self._train.codes == code for code in range(len(self._is_scarce)))
        weights = self._train.weights
        return [
            KernelIndex(self._rows[own], weights[own], "exponential", self._bandwidth, rtol=0)
            for own in classes
        ]

    @cached_property
    def _floor(self) -> float:
        """The majority's least density at the scarce samples. By this floor it takes what is far from all."""
        return float(self._indexes[self._majority].log_sums(self._scarce_rows).min())
