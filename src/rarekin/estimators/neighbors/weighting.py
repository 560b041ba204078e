"""How much a neighbour's vote counts, by its distance."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rarekin.errors import RarekinError
from rarekin.estimators.voting import Array

Weights = str | Callable[[Array], Any] | None

NAMES = "uniform", "distance", "inverse", None
_SOFTENING = 0.001


def named_factors(weights: Weights, distances: Array, nearest: Array) -> Array:
    """1/d is scaled so that the nearest row's is 1: it then can't overflow, and exact matches vote alone."""
    if weights == "distance":
        return np.divide(nearest, distances, out=np.ones(distances.shape), where=distances > nearest)
    return 1 / (distances + _SOFTENING) if weights == "inverse" else np.ones(distances.shape)


def vote_factors(weights: Weights, distances: Array, repeats: Array, k: float) -> Array:
    """For each query's fetched rows, nearest first."""
    if callable(weights):
        return _called(weights, distances, repeats, k)
    return named_factors(weights, distances, distances[:, :1])


def _called(weights: Callable[[Array], Any], distances: Array, repeats: Array, k: float) -> Array:
    """The function sees exactly k distances a query, as in scikit-learn. Ties get their ranks' mean."""
    n_ranks, ends = math.ceil(k), repeats.cumsum(axis=1)
    queries = np.arange(len(ends))[:, None]
    first_ranks = np.minimum(np.ceil(ends - repeats - 1e-9), n_ranks).astype(np.int64)
    holders = np.zeros((len(ends), n_ranks + 1), np.int64)
    np.maximum.at(holders, (queries, first_ranks), np.arange(ends.shape[1]))
    holders = np.maximum.accumulate(holders[:, :-1], axis=1)

    given = np.asarray(weights(distances[queries, holders]), np.float64)
    if given.shape != holders.shape:
        raise RarekinError(f"weights gave shape {given.shape} for distances of shape {holders.shape}.")
    is_new = np.ones(distances.shape, bool)
    is_new[:, 1:] = distances[:, 1:] != distances[:, :-1]
    ties = is_new.cumsum().reshape(distances.shape) - 1
    sums, counts = (
        np.bincount(ties[queries, holders].ravel(), values, ties[-1, -1] + 1)[ties]
        for values in (given.ravel(), None)
    )
    # A row lighter than one copy may hold no rank of its own.
    shared_rank = given[queries, np.minimum(ends - repeats, n_ranks - 1).astype(np.int64)]
    return np.asarray(np.where(counts > 0, sums / np.maximum(counts, 1), shared_rank))
