"""Stacking: combines several scores for each class into calibrated probabilities."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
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
        """Minimise the penalised log loss, with weights from 0 up. `scores` is (rows, classes, members)."""
        n_rows, n_classes, n_members = scores.shape
        # As (classes, members, rows), so that the sums over classes run along whole rows of memory.
        leads = np.ascontiguousarray((scores - scores[np.arange(n_rows), codes][:, None]).transpose(1, 2, 0))
        start = np.r_[np.full(n_members, 1 / n_members), np.zeros(n_classes)]
        penalty = np.diag(np.r_[np.full(n_members, _L2_DIFFERENCES), np.full(n_classes, _L2_INTERCEPT)])
        penalty[:n_members, :n_members] += (_L2_SUM - _L2_DIFFERENCES) / n_members
        counts = np.bincount(codes, weights, n_classes)
        # The curvature grows with the minority's weight, so the tolerances are relative to it.
        scale = counts.sum() - counts.max() + 1

        def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
            coef, intercept, pull = point[:n_members], point[n_members:], penalty @ (point - start)
            logits = coef @ leads + intercept[:, None]
            largest = logits.max(axis=0)
            mass = np.exp(logits - largest)
            totals = mass.sum(axis=0)
            mass *= weights / totals
            loss = weights @ (np.log(totals) + largest) - counts @ intercept + pull @ (point - start) / 2
            slopes = (leads @ mass[:, :, None]).sum(axis=(0, 2))
            return loss / scale, (np.r_[slopes, mass.sum(axis=1) - counts] + pull) / scale

        bounds = [(0, None)] * n_members + [(None, None)] * n_classes
        options = {"ftol": 1e-13, "gtol": 1e-6, "maxcor": 30}
        found = minimize(
            loss_and_gradient, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )
        return cls(found.x[:n_members], found.x[n_members:])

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
        # SciPy's `log_softmax` would take a tenth of one row's prediction.
        total -= total.max(axis=1, keepdims=True)
        return np.asarray(total - np.log(np.exp(total).sum(axis=1, keepdims=True)))

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.slopes": self.coef, f"{name}.shifts": self.intercept}

    @classmethod
    def restore(cls, state: SavedState, name: str, n_classes: int, n_members: int) -> Self:
        return cls(
            state.array(f"{name}.slopes", (n_members,), low=0, high=1e6),
            state.array(f"{name}.shifts", (n_classes,), low=-1e6, high=1e6),
        )
