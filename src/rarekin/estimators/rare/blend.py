"""Turns several scores for each class into one honest probability."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from rarekin.estimators.rare.curves import Floats
from rarekin.state import SavedState

# How hard the slopes are pulled to each other, and their sum to 1. The pull is worth a few rare rows.
_PULL_TOGETHER = 5.0
_PULL_TO_ONE = 2.0
_PULL_ON_SHIFTS = 0.01


@dataclass(frozen=True, eq=False)
class Blend:
    """A softmax of the scores, with one slope for each kind of score and one shift for each class."""

    slopes: Floats
    shifts: Floats

    @classmethod
    def fit(cls, scores: Floats, codes: NDArray[np.int64], weights: Floats) -> Self:
        """Newton's method on the log loss, with no slope below 0. `scores` is (rows, classes, kinds)."""
        n_rows, n_classes, n_kinds = scores.shape
        rows = np.arange(n_rows)
        scores = scores - scores[rows, codes][:, None]
        start = np.r_[np.full(n_kinds, 1 / n_kinds), np.zeros(n_classes)]
        lowest = np.r_[np.zeros(n_kinds), np.full(n_classes, -np.inf)]
        pull = np.diag(np.r_[np.full(n_kinds, _PULL_TOGETHER), np.full(n_classes, _PULL_ON_SHIFTS)])
        pull[:n_kinds, :n_kinds] += (_PULL_TO_ONE - _PULL_TOGETHER) / n_kinds
        counts = np.bincount(codes, weights, n_classes)

        def judged(point: Floats) -> tuple[float, Floats]:
            logs = log_softmax(scores @ point[:n_kinds] + point[n_kinds:], axis=1)
            return (point - start) @ pull @ (point - start) / 2 - weights @ logs[rows, codes], np.exp(logs)

        point = start
        loss, proba = judged(point)
        for _ in range(50):
            mass = weights[:, None] * proba
            means = np.einsum("rc,rck->rk", proba, scores)
            centred = scores - means[:, None]
            weighted = mass[:, :, None] * centred
            across = weighted.sum(axis=0)
            among_slopes = weighted.reshape(-1, n_kinds).T @ centred.reshape(-1, n_kinds)
            among_shifts = np.diag(mass.sum(axis=0)) - mass.T @ proba
            hessian = np.block([[among_slopes, across.T], [across, among_shifts]]) + pull
            gradient = np.r_[weights @ means, mass.sum(axis=0) - counts] + pull @ (point - start)
            free = (point > lowest) | (gradient < 0)
            step = np.zeros_like(point)
            step[free] = np.linalg.lstsq(hessian[np.ix_(free, free)], gradient[free])[0]
            while (trial := judged(np.maximum(point - step, lowest)))[0] > loss and np.abs(step).max() > 1e-6:
                step /= 2
            point, (loss, proba) = np.maximum(point - step, lowest), trial
            if np.abs(step).max() < 1e-4:
                break
        return cls(point[:n_kinds], point[n_kinds:])

    def log_proba(self, scores: Floats) -> Floats:
        # Summed in a fixed order, so that a row's answer is the same in any batch.
        total = self.shifts + sum(slope * scores[:, :, kind] for kind, slope in enumerate(self.slopes))
        return np.asarray(log_softmax(total, axis=1))

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.slopes": self.slopes, f"{name}.shifts": self.shifts}

    @classmethod
    def restore(cls, state: SavedState, name: str, n_classes: int, n_kinds: int) -> Self:
        return cls(
            state.array(f"{name}.slopes", (n_kinds,), low=0, high=1e6),
            state.array(f"{name}.shifts", (n_classes,), low=-1e6, high=1e6),
        )
