"""Stacking: combines several scores for each class into calibrated probabilities."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, logsumexp

from rarekin.core.arrays import Floats, Integers
from rarekin.core.state import SavedState

# L2 penalties, worth a few rare samples: the weights shrink towards each other, and their sum towards 1.
_L2_DIFFERENCES = 5.0
_L2_SUM = 2.0
_L2_INTERCEPT = 0.01


@dataclass(frozen=True, eq=False)
class SoftmaxStacker:
    """A softmax of the scores, with one weight for each member and one intercept for each class."""

    coef: Floats
    intercept: Floats

    @classmethod
    def fit(cls, scores: Floats, codes: Integers, weights: Floats) -> Self:
        """Newton's method on the log loss, with weights from 0 up. `scores` is (rows, classes, members)."""
        n_rows, n_classes, n_members = scores.shape
        rows = np.arange(n_rows)
        scores = scores - scores[rows, codes][:, None]
        start = np.r_[np.full(n_members, 1 / n_members), np.zeros(n_classes)]
        lowest = np.r_[np.zeros(n_members), np.full(n_classes, -np.inf)]
        penalty = np.diag(np.r_[np.full(n_members, _L2_DIFFERENCES), np.full(n_classes, _L2_INTERCEPT)])
        penalty[:n_members, :n_members] += (_L2_SUM - _L2_DIFFERENCES) / n_members
        counts = np.bincount(codes, weights, n_classes)

        def objective(point: Floats) -> tuple[float, Floats]:
            logs = log_softmax(scores @ point[:n_members] + point[n_members:], axis=1)
            return (point - start) @ penalty @ (point - start) / 2 - weights @ logs[rows, codes], np.exp(logs)

        point = start
        loss, proba = objective(point)
        for _ in range(50):
            mass = weights[:, None] * proba
            means = np.einsum("rc,rck->rk", proba, scores)
            centred = scores - means[:, None]
            weighted = mass[:, :, None] * centred
            cross_block = weighted.sum(axis=0)
            coef_block = weighted.reshape(-1, n_members).T @ centred.reshape(-1, n_members)
            intercept_block = np.diag(mass.sum(axis=0)) - mass.T @ proba
            hessian = np.block([[coef_block, cross_block.T], [cross_block, intercept_block]]) + penalty
            gradient = np.r_[weights @ means, mass.sum(axis=0) - counts] + penalty @ (point - start)
            free = (point > lowest) | (gradient < 0)
            step = np.zeros_like(point)
            step[free] = np.linalg.lstsq(hessian[np.ix_(free, free)], gradient[free])[0]
            trial = objective(np.maximum(point - step, lowest))
            while trial[0] > loss and np.abs(step).max() > 1e-6:
                step /= 2
                trial = objective(np.maximum(point - step, lowest))
            point, (loss, proba) = np.maximum(point - step, lowest), trial
            if np.abs(step).max() < 1e-4:
                break
        return cls(point[:n_members], point[n_members:])

    def with_priors(self, scores: Floats, codes: Integers, weights: Floats) -> Self:
        """The same but for the intercepts, which make each class's probabilities add up to its weight."""
        logs, log_weights = self.log_proba(scores), np.log(weights)[:, None]
        wanted, shift = np.log(np.bincount(codes, weights)), np.zeros(len(self.intercept))
        for _ in range(100):
            step = wanted - logsumexp(log_softmax(logs + shift, axis=1) + log_weights, axis=0)
            shift += step
            if np.abs(step).max() < 1e-3:
                break
        return type(self)(self.coef, self.intercept + shift)

    def log_proba(self, scores: Floats) -> Floats:
        # Summed in a fixed order, so that a row's answer is the same in any batch.
        total = self.intercept + sum(weight * scores[:, :, member] for member, weight in enumerate(self.coef))
        return np.asarray(log_softmax(total, axis=1))

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.slopes": self.coef, f"{name}.shifts": self.intercept}

    @classmethod
    def restore(cls, state: SavedState, name: str, n_classes: int, n_members: int) -> Self:
        return cls(
            state.array(f"{name}.slopes", (n_members,), low=0, high=1e6),
            state.array(f"{name}.shifts", (n_classes,), low=-1e6, high=1e6),
        )
