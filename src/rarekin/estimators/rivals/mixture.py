"""The density of a Gaussian mixture with diagonal covariances. scikit-learn's takes no weights."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from rarekin.estimators.rivals.rows import Floats

_MOST_STEPS = 100
_CONVERGED = 1e-4  # The gain in mean log likelihood below which the steps end.


def variances(X: Floats, weights: Floats) -> Floats:
    spread: Floats = np.average((X - np.average(X, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    return spread


def log_densities(X: Floats, weights: Floats, n_components: int, floor: float, random: Any) -> Floats:
    """Fit a mixture to distinct rows by expectation-maximisation, and give its log density at each."""
    shares = _first_shares(X, weights, min(n_components, len(X)), random)
    before = -np.inf
    for _ in range(_MOST_STEPS):
        masses = [mass for mass in shares * weights if mass.sum() > 0]
        joint = np.array([_log_component(X, mass, floor) for mass in masses]) - np.log(weights.sum())
        densities: Floats = logsumexp(joint, axis=0)
        likelihood = float(np.average(densities, weights=weights))
        if len(masses) == 1 or likelihood - before < _CONVERGED:
            break
        shares, before = np.exp(joint - densities), likelihood
    return densities


def _first_shares(X: Floats, weights: Floats, n_components: int, random: Any) -> Floats:
    if n_components == 1:
        return np.ones((1, len(X)))
    from sklearn.cluster import KMeans

    clusters = KMeans(n_components, random_state=random).fit_predict(X, sample_weight=weights)
    shares: Floats = np.eye(n_components)[:, clusters]
    return shares


def _log_component(X: Floats, mass: Floats, floor: float) -> Floats:
    """The log of one component's density times its mass."""
    squares = (X - np.average(X, axis=0, weights=mass)) ** 2
    spread = np.maximum(np.average(squares, axis=0, weights=mass), floor)
    logs: Floats = (
        np.log(mass.sum()) - (np.log(2 * np.pi * spread).sum() + (squares / spread).sum(axis=1)) / 2
    )
    return logs
