"""What the code that scores and explains asks of a model of encoded rows, for classes or for amounts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from rarekin.core.arrays import Floats
from rarekin.estimators.rare.features import FeatureTransform, Points, ranks_of
from rarekin.estimators.rare.training_set import TrainingSet

# About this many nearest samples share most of a similarity.
N_NEAREST = 10


@dataclass(frozen=True, eq=False)
class PointModel(ABC):
    """`features` turns encoded rows into points, and `train` holds the samples' points."""

    features: FeatureTransform
    train: TrainingSet

    @property
    @abstractmethod
    def column_gains(self) -> Floats:
        """How much each encoded column helps to predict."""

    @abstractmethod
    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        """(points, outputs): the classes' probabilities, or the expected amount."""

    @abstractmethod
    def similarity_weights(
        self, points: Points, overlap: Floats, overlap_share: float, n_jobs: int | None
    ) -> Floats:
        """(points, train), where a row adds up to 1.

        The `overlap` in codes and words shortens the distances. They have `overlap_share` of the gain.
        """

    @abstractmethod
    def export(self) -> dict[str, Any]: ...

    def distances(self, points: Points) -> Floats:
        """(points, train): the mean difference in the features' ranks, weighted by their importance."""
        scales, known = self._scaled_ranks
        return np.asarray(cdist(ranks_of(points) * scales, known, "cityblock"))

    @cached_property
    def _scaled_ranks(self) -> tuple[Floats, Floats]:
        scales = self.column_gains + 1e-3 * (self.column_gains.mean() or 1)
        return scales / scales.sum(), ranks_of(self.train.rows) * (scales / scales.sum())
