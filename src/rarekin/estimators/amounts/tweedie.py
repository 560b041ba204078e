"""Penalised Tweedie regression, of power 1.5 with a log link, for the linear member and the stacker."""

import numpy as np
from scipy.optimize import minimize

from rarekin.core.arrays import Array, Floats

# Log means are kept within this distance of 0, which is the log of the targets' mean.
MAX_LOG_MEAN = 25.0


def deviance(targets: Floats, log_means: Floats, weights: Floats) -> float:
    """The weighted mean deviance."""
    roots = np.exp(log_means / 2)
    return float(4 * np.average((np.sqrt(targets) - roots) ** 2 / roots, weights=weights))


def event_size(targets: Floats, weights: Floats) -> float:
    """About how many samples it takes to see one typical amount: 1 if all are alike, more if most are 0.

    Penalties are multiples of this, so that they grow with the noise.
    """
    return float(np.mean((weights * targets) ** 2) ** 0.75)


def fit_tweedie(
    features: Array, targets: Floats, weights: Floats, penalty: float, lowest: Floats, prior: float = 0.0
) -> tuple[Floats, Floats]:
    """Coefficients (fits, features) and intercepts, for each row of `weights` (fits, samples).

    The coefficients are shrunk towards `prior` by an L2 `penalty`, and are at least `lowest`. The fits are
    solved as one problem, so that each pass over the features serves them all.
    """
    n_fits, total, centre = len(weights), weights.sum(axis=1).mean(), features.mean(axis=0, dtype=np.float64)
    centred = np.column_stack([features - centre.astype(np.float32), np.ones(len(features), np.float32)])
    penalties, start = (np.r_[np.full(len(centre), own), 0] for own in (penalty, prior))
    # In these units the Hessian's diagonal is near 1.
    scales = np.sqrt(np.r_[features.var(axis=0, dtype=np.float64), 1] * total + penalties)
    roots, weights32 = np.sqrt(targets).astype(centred.dtype), weights.astype(centred.dtype)

    def objective(point: Floats) -> tuple[float, Floats]:
        coef = point.reshape(n_fits, -1) / scales
        fitted = np.exp((coef.astype(centred.dtype) @ centred.T).clip(-MAX_LOG_MEAN, MAX_LOG_MEAN) / 2)
        errors, shrinkage = weights32 * (fitted - roots) / fitted, penalties * (coef - start)
        loss = 2 * (errors * (fitted - roots)).sum(dtype=np.float64) + (shrinkage * (coef - start)).sum() / 2
        return loss, (((errors * (fitted + roots)) @ centred + shrinkage) / scales).ravel()

    bounds = [(low, np.inf) for low in np.r_[lowest, -np.inf] * scales] * n_fits
    options = {"maxiter": 60, "ftol": 1e-6}
    found = minimize(
        objective,
        np.tile(start * scales, n_fits),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=options,
    )
    coef = found.x.reshape(n_fits, -1) / scales
    return coef[:, :-1], coef[:, -1] - coef[:, :-1] @ centre
