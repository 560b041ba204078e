"""Learns a linear map of the columns, and each row's strength, so that densities tell two sides apart.

The strengths are those of Gaussian process classification under Laplace's approximation. The map is then
stretched in the directions in which the log odds change most, and the strengths are fitted again, as in a
recursive feature machine.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd

from rarekin.arrays import Floats

_MOST_DIRECTIONS = 100
_ROWS_TO_WHITEN = 5000
# Whitening takes a thin direction as if it had this share of the mean variance more.
_SLACK = 0.02
# With more columns than this for each row, thin directions are mostly chance, and the slack grows fast.
_COLUMNS_PER_ROW = 0.1
# The kernel's width, in units of the rows' spread, and the prior variances of the log odds and their level.
_WIDTH = 3.0
_VARIANCE = 50.0
_LEVEL_VARIANCE = 4.0
_STRETCHES = 2
# A direction in which nothing changes keeps this share of the mean squared stretch.
_LEAST_STRETCH = 0.1


def whitening(values: NDArray[np.floating], random: np.random.Generator) -> tuple[Floats, Floats]:
    """A map after which the rows spread nearly alike in every direction, and their variance in each."""
    rows = random.permutation(len(values))[:_ROWS_TO_WHITEN]
    centred = values[rows] - values[rows].mean(axis=0, dtype=np.float64)
    n_directions = min(_MOST_DIRECTIONS, *centred.shape)
    _, lengths, directions = randomized_svd(centred, n_directions, n_iter=1, random_state=0)
    variances = lengths**2 / len(rows) + 1e-12
    slack = _SLACK + 100 * max(values.shape[1] / len(rows) - _COLUMNS_PER_ROW, 0)
    padded = variances + slack * variances.mean()
    return directions.T / np.sqrt(padded), variances / padded


def learn_map(
    rows: Floats, variances: Floats, truths: NDArray[np.bool_], weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """For whitened rows and `truths` of (contests, rows): a further map, the strengths and the levels."""
    stretch, log_odds = np.eye(len(variances)), np.zeros(truths.shape)
    for remaining in range(_STRETCHES, -1, -1):
        stretch /= _WIDTH * np.sqrt(variances @ (stretch**2).sum(axis=1))
        mapped = rows @ stretch
        distances = _distances(mapped)
        kernels = np.exp(-distances)
        covariance = _VARIANCE * kernels + _LEVEL_VARIANCE
        fitted = [_strengths(covariance, *contest, weights) for contest in zip(truths, log_odds, strict=True)]
        strengths = np.array(fitted)
        log_odds = strengths @ covariance
        if remaining:
            slopes = kernels / (distances + 1e-3)
            gradients = (
                slopes @ (own[:, None] * mapped) - (slopes @ own)[:, None] * mapped for own in fitted
            )
            stretch = _stretch_along(np.concatenate(list(gradients)) @ stretch.T)
    return stretch, _VARIANCE * strengths, _LEVEL_VARIANCE * strengths.sum(axis=1)


def _distances(points: Floats) -> Floats:
    squares, lengths = points @ (-2 * points.T), (points**2).sum(axis=1)
    squares += lengths
    squares += lengths[:, None]
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def _stretch_along(gradients: Floats) -> Floats:
    energies, directions = np.linalg.eigh(gradients.T @ gradients)
    sizes = np.sqrt(np.maximum(energies, 0))
    return np.asarray(directions * np.sqrt(sizes / (sizes.mean() + 1e-100) + _LEAST_STRETCH))


def _strengths(covariance: Floats, truth: NDArray[np.bool_], log_odds: Floats, weights: Floats) -> Floats:
    """At the posterior's peak, by Newton's method from these log odds."""
    prior = np.log((weights @ truth + 0.5) / (weights @ ~truth + 0.5))
    for _ in range(15):
        proba = expit(prior + log_odds)
        noise = 1 / (weights * proba * (1 - proba) + 1e-9) + 1e-4
        system = covariance.copy()
        system.flat[:: len(noise) + 1] += noise
        factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        strengths = cho_solve(factor, log_odds + weights * (truth - proba) * noise, check_finite=False)
        step = covariance @ strengths - log_odds
        if np.abs(step).max() < 0.3:
            break
        log_odds = log_odds + step * min(1, 4 / np.abs(step).max())
    return np.asarray(strengths)
