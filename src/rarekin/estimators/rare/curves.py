"""The weight of positives and negatives that each threshold would flag."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Ranking:
    """Rows in order of falling score. It is sorted once, and then summed under any weights."""

    def __init__(self, scores: Floats) -> None:
        negated, self._level = np.unique(-scores, return_inverse=True)
        self.scores: Floats = -negated

    def flagged(self, weights: Floats) -> Floats:
        """For each distinct score, the weight of the rows that score at least that."""
        return np.bincount(self._level, weights).cumsum()

    def cut_below(self, place: int | np.integer) -> float:
        """A threshold halfway from this distinct score to the next, so that neither sits on it."""
        below = self.scores[place + 1] if place + 1 < len(self.scores) else 0.0
        return float(self.scores[place] + below) / 2
