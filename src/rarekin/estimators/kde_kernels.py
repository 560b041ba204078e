"""The kernels' volumes and shapes, and densities over weighted rows, for `KernelDensity` and DNN."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import logsumexp

from rarekin.core.arrays import Array
from rarekin.engine.densities import SHAPES, KernelIndex
from rarekin.engine.metrics import EUCLIDEAN
from rarekin.engine.thinning import Coreset, growing_samples
from rarekin.engine.threads import gen_batches
from rarekin.estimators.distances import Distance, make_index
from rarekin.estimators.neighborhoods import PAIR_BUDGET

KERNELS = tuple(SHAPES)

_EUCLIDEAN = Distance("euclidean", {})
# An estimated pilot density has a relative standard error of at most about 1 / the root of this.
_MIN_TERMS = 64


def silverman_factor(n_rows: float, n_columns: int) -> float:
    return float((4 / ((n_columns + 2) * n_rows)) ** (1 / (n_columns + 4)))


def log_volume(kernel: str, d: int) -> float:
    """Of the kernel of width 1 and height 1, in d dimensions."""
    if kernel == "gaussian":
        return d / 2 * math.log(2 * math.pi)
    log_ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    if kernel == "exponential":
        return log_ball + math.lgamma(d + 1)
    # The cosine is a sine of 1 - r, whose series integrates term by term against r ** (d - 1).
    terms = np.cumprod(math.pi / 2 / (d + np.arange(1, 40)))[::2]
    cosine = terms[::2].sum() - terms[1::2].sum()
    means = {"tophat": 1, "epanechnikov": 2 / (d + 2), "linear": 1 / (d + 1), "cosine": cosine}
    return log_ball + math.log(means[kernel])


def draw_offsets(kernel: str, count: int, d: int, random: np.random.RandomState) -> Array:
    """Points drawn from the kernel of width 1."""
    points = random.standard_normal((count, d))
    if kernel == "gaussian":
        return points
    if kernel == "exponential":
        lengths = random.gamma(d, size=count)
    elif kernel == "epanechnikov":
        lengths = np.sqrt(random.beta(d / 2, 2, count))
    else:
        lengths = random.beta(d, 1 if kernel == "tophat" else 2, count)
    # The cosine lies under a multiple of the linear kernel, so it is drawn from that by rejection.
    again = np.arange(count if kernel == "cosine" else 0)
    while len(again := again[random.random_sample(len(again)) > np.sinc((1 - lengths[again]) / 2)]):
        lengths[again] = random.beta(d, 2, len(again))
    offsets: Array = points * (lengths / np.linalg.norm(points, axis=1))[:, None]
    return offsets


def log_kernel(kernel: str, lengths: Array) -> Array:
    """At distances in units of the width."""
    if kernel in ("gaussian", "exponential"):
        return -(lengths**2) / 2 if kernel == "gaussian" else -lengths
    rest = np.maximum(1 - lengths, 0)
    shapes = {
        "tophat": np.sign,
        "linear": np.positive,
        "epanechnikov": lambda rest: rest * (2 - rest),
        "cosine": lambda rest: np.sin(rest * math.pi / 2),
    }
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(shapes[kernel](rest)))  # type: ignore[operator]


def _reach(kernel: str, heights: Array) -> Array:
    """Lengths beyond which the kernel is at most these heights, which are below 1."""
    if kernel in ("gaussian", "exponential"):
        return np.asarray(np.sqrt(-2 * np.log(heights)) if kernel == "gaussian" else -np.log(heights))
    return np.ones(len(heights))


class KernelMixture:
    """One kernel on each row. Sums leave out the factor that all share: the volume of one of this `width`."""

    def __init__(
        self, rows: Array, weights: Array, kernel: str, width: float, distance: Distance = _EUCLIDEAN
    ) -> None:
        self.rows, self.weights, self.kernel, self.width = rows, weights, kernel, width
        self._distance = distance

    def width_factors(self, thins: bool, n_jobs: int | None) -> Array:
        """Each row's, inversely to the root of the density there, with a geometric mean of 1."""
        if thins and (samples := list(growing_samples(self.rows, self.weights, 4, n_jobs))):
            pilot = np.log(self._estimated_sums(samples, n_jobs))
        else:
            # In float64: far from a row, an error in its width is multiplied by the exponent.
            pilot = self.index(None, 0, n_jobs).log_sums(self.rows, None, n_jobs)
        factors: Array = np.exp((np.average(pilot, weights=self.weights) - pilot) / 2)
        return factors

    def log_heights(self, factors: Array | None) -> Array:
        return np.zeros(len(self.rows)) if factors is None else -self.rows.shape[1] * np.log(factors)

    def samples(self, factors: Array | None, n_jobs: int | None) -> Iterator[Coreset]:
        """Each twice the size of the last. A row's chance is in proportion to its term at its own centre."""
        logs = np.log(self.weights) + self.log_heights(factors)
        return growing_samples(self.rows, np.exp(np.maximum(logs - logs.max(), -600)), 2, n_jobs)

    def index(
        self, factors: Array | None, rtol: float, n_jobs: int | None, multipliers: Array | float = 1.0
    ) -> "KernelIndex | PairwiseKernelSums":
        """Of all the rows, or of the sample that has these `multipliers`."""
        with np.errstate(divide="ignore"):
            log_weights = np.log(self.weights) + self.log_heights(factors) + np.log(multipliers)
        widths = self.width if factors is None else self.width * factors
        if self._distance.engine_metric != EUCLIDEAN:
            return PairwiseKernelSums(self.rows, log_weights, self.kernel, widths, self._distance)
        return KernelIndex(self.rows, None, self.kernel, widths, rtol, log_weights=log_weights, n_jobs=n_jobs)

    def _estimated_sums(self, samples: list[Coreset], n_jobs: int | None) -> Array:
        """The sum at each row, in which no term of a sample exceeds about 1 / `_MIN_TERMS` of the whole.

        The first sample gives every term. Those that are too large, which are the nearest, are then replaced
        with the next sample's, and at last with the rows' own.
        """
        pending, radii = np.arange(len(self.rows)), np.full(len(self.rows), math.inf)
        first = self.index(None, 1e-4, n_jobs, samples[0].multipliers)
        sums = self.weights + np.exp(first.log_sums(self.rows, pending, n_jobs))
        for coarse, fine in pairwise([*samples, Coreset(np.ones(len(self.rows)), 0)]):
            pending = pending[sums[pending] < _MIN_TERMS * coarse.step]
            if not len(pending):
                break
            reach = self.width * _reach(self.kernel, sums[pending] / (_MIN_TERMS * coarse.step))
            radii[pending] = np.minimum(radii[pending], reach)
            changes = self.weights * (fine.multipliers - coarse.multipliers)
            sums[pending] += self._sums_within(pending, radii[pending], changes, n_jobs) - changes[pending]
            sums = np.maximum(sums, self.weights)
        return np.asarray(sums)

    def _sums_within(self, at: Array, radii: Array, weights: Array, n_jobs: int | None) -> Array:
        """At each of the rows `at`, the sum over the rows within its radius, for weights of any sign."""
        index = make_index(self.rows, self._distance, np.flatnonzero(weights), n_jobs)
        weights, sums = index.sum_duplicates(weights), np.empty(len(at))

        def add(chosen: Array, query: Array, row: Array, reduced: Array) -> None:
            heights = np.exp(log_kernel(self.kernel, index.metric.distances(reduced) / self.width))
            sums[chosen] = np.bincount(query, heights * weights[row], len(chosen))

        index.for_each_in_radius(self.rows[at], index.metric.reduced(radii), add, n_jobs)
        return sums


class PairwiseKernelSums:
    """What the engine's `KernelIndex` gives, for distances other than the Euclidean one."""

    def __init__(self, rows: Array, log_weights: Array, kernel: str, widths: Any, distance: Distance) -> None:
        self._counted, self._kernel, self._distance = (
            np.flatnonzero(log_weights > -math.inf),
            kernel,
            distance,
        )
        parts = rows, log_weights, np.broadcast_to(widths, len(rows))
        self._rows, self._log_weights, self._widths = (part[self._counted] for part in parts)

    def log_sums(self, queries: Array, leave_out: Array | None, n_jobs: int | None) -> Array:
        sums = np.empty(len(queries))
        for block in gen_batches(len(queries), max(1, PAIR_BUDGET // len(self._rows))):
            lengths = self._distance.between(queries[block], self._rows) / self._widths
            if leave_out is not None:
                lengths[leave_out[block, None] == self._counted] = math.inf
            sums[block] = logsumexp(log_kernel(self._kernel, lengths) + self._log_weights, axis=1)
        return sums
