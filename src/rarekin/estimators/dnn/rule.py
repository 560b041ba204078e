"""The rule itself, on distinct rows of numbers that come sorted by class."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rarekin.engine.counts import MappedSpace
from rarekin.estimators.kernels import Kernels, silverman_factor
from rarekin.estimators.voting import Array

# Coordinates are cut off here, so that their squares still add up.
_FAR = 1e150


class Settings(NamedTuple):
    kernel: str
    bandwidth: float | None
    adaptive: bool
    scale: str | None
    density_scale: str
    rtol: float
    n_jobs: int | None


class Sample(NamedTuple):
    rows: Array
    weights: Array
    # How many of the rows each class has.
    sizes: Array

    @property
    def parts(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *self.sizes.cumsum().tolist()])]

    @property
    def class_weights(self) -> Array:
        return np.array([self.weights[part].sum() for part in self.parts])


class Learned(NamedTuple):
    """What takes quadratic time to find."""

    log_densities: Array
    width_factors: Array | None


class Trace(NamedTuple):
    """One query in the mapped space."""

    densities: Array
    # Squared and mapped, for each row.
    distances: Array
    # (classes taken as positive, rows)
    inside: Array


class Rule:
    def __init__(
        self, sample: Sample, positive: int, settings: Settings, learned: Learned | None = None
    ) -> None:
        self.sample, self.positive, self._settings = sample, positive, settings
        self._choose_scales()
        self.rows, self._totals = self.scaled(sample.rows), sample.class_weights
        self.bandwidth = float(settings.bandwidth or silverman_factor(self._totals.sum(), self._n_varying))
        self._kernels = [
            Kernels(self.rows[part], sample.weights[part], settings.kernel, self.bandwidth)
            for part in sample.parts
        ]
        factors = None if learned is None else learned.width_factors
        if settings.adaptive and learned is None:
            factors = np.concatenate([kernels.width_factors(settings.n_jobs) for kernels in self._kernels])
        by_class = [None if factors is None else factors[part] for part in sample.parts]
        self._indexes = [
            kernels.index(its_factors, settings.rtol, settings.n_jobs)
            for kernels, its_factors in zip(self._kernels, by_class, strict=True)
        ]
        self.learned = learned or Learned(self._own_log_densities(by_class), factors)
        self._choose_density_scales()
        self.densities = self._coordinates(self.learned.log_densities)
        self._space = MappedSpace(self.rows, self.densities, sample.weights, sample.sizes)

    def scaled(self, rows: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(((rows[:, self._kept] - self._origin) / self._unit).clip(-_FAR, _FAR))

    def probabilities(self, queries: Array) -> Array:
        queries, two_classes = self.scaled(queries), len(self._totals) == 2
        positives = np.array([self.positive]) if two_classes else np.arange(len(self._totals))
        walks = self._space.counts(queries, self._densities_at(queries), positives, self._settings.n_jobs)
        smoothing = 1 / self._totals.sum()
        shares: Array = (walks.positives + smoothing) / (walks.positives + walks.negatives + 2 * smoothing)
        if not two_classes:
            shares /= shares.sum(axis=1, keepdims=True)
            return shares
        # One half goes to the negative class, and the larger probability must be the predicted one.
        shares[(walks.positives <= walks.negatives) & (shares >= 0.5)] = np.nextafter(0.5, 0)
        return np.hstack([shares, 1 - shares] if self.positive == 0 else [1 - shares, shares])

    def traces(self, queries: Array, positives: Array) -> Iterator[Trace]:
        queries = self.scaled(queries)
        is_positive = positives[:, None] == np.repeat(np.arange(len(self._totals)), self.sample.sizes)
        for query, densities in zip(queries, self._densities_at(queries), strict=True):
            walks, used, distances = self._space.trace(query, densities, positives)
            inside = np.where(is_positive, distances < walks.borders.T, distances <= walks.nearest.T)
            yield Trace(used, distances, inside)

    def _choose_scales(self) -> None:
        rows, weights = self.sample.rows, self.sample.weights
        spans = np.ptp(rows, axis=0)
        self._n_varying = int(np.count_nonzero(spans))
        self._kept = np.flatnonzero(spans) if self._n_varying else np.arange(1)
        rows, spans = rows[:, self._kept], spans[self._kept]
        self._origin, self._unit = np.zeros(len(spans)), np.ones(len(spans))
        if self._settings.scale == "minmax":
            self._origin, self._unit = rows.min(axis=0), spans
        elif self._settings.scale == "standard" and self._n_varying:
            self._origin = np.average(rows, axis=0, weights=weights)
            self._unit = (
                np.sqrt(np.average(((rows - self._origin) / spans) ** 2, axis=0, weights=weights)) * spans
            )
        # Where nothing varies, every query equals every row.
        self._unit[spans == 0] = math.inf

    def _own_log_densities(self, factors: list[Array | None]) -> Array:
        """Each class's density at each row. One copy of a row is left out of its own class's."""
        logs = np.empty((len(self.rows), len(self._totals)))
        for column, (part, kernels) in enumerate(zip(self.sample.parts, self._kernels, strict=True)):
            own = np.full(len(self.rows), -1)
            own[part] = np.arange(len(kernels.rows))
            sums = self._indexes[column].log_sums(self.rows, own, self._settings.n_jobs)
            logs[:, column] = sums - math.log(self._totals[column])
            removed = np.minimum(kernels.weights, 1) * (len(kernels.rows) > 1)
            with np.errstate(divide="ignore"):
                copies = np.log(kernels.weights - removed) + kernels.log_heights(factors[column])
            logs[part, column] = np.logaddexp(sums[part], copies) - np.log(self._totals[column] - removed)
        return logs

    def _choose_density_scales(self) -> None:
        logs = self.learned.log_densities
        finite = np.isfinite(logs)
        self._top = np.nan_to_num(logs.max(axis=0), neginf=0)
        # A kernel that ends gives densities of 0. In logs they stand one step below the least of the others.
        self._floor = np.where(finite, logs, self._top).min(axis=0) - 1
        self._range = np.ones(logs.shape[1])
        spans = np.ptp(self._coordinates(logs), axis=0)
        self._range[spans > 0] = spans[spans > 0]

    def _coordinates(self, logs: Array) -> Array:
        with np.errstate(over="ignore"):
            if self._settings.density_scale == "log":
                values = np.where(np.isfinite(logs), logs, self._floor) - self._top
            else:
                values = np.exp(logs - self._top)
            return np.asarray((values / self._range).clip(-_FAR, _FAR))

    def _densities_at(self, queries: Array) -> Array:
        sums = [index.log_sums(queries, None, self._settings.n_jobs) for index in self._indexes]
        return self._coordinates(np.column_stack(sums) - np.log(self._totals))
