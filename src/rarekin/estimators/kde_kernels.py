"""The kernels' volumes and shapes, and densities over weighted rows, for `KernelDensity` and DNN."""

import math
from typing import Any

import numpy as np
from scipy.special import logsumexp

from rarekin.core.arrays import Array
from rarekin.engine.densities import SHAPES, KernelIndex
from rarekin.engine.metrics import EUCLIDEAN
from rarekin.engine.threads import gen_batches
from rarekin.estimators.distances import Distance
from rarekin.estimators.neighborhoods import PAIR_BUDGET

KERNELS = tuple(SHAPES)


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


class KernelMixture:
    """One kernel on each row. Sums leave out the factor that all share: the volume of one of this `width`."""

    def __init__(
        self, rows: Array, weights: Array, kernel: str, width: float, distance: Distance | None = None
    ) -> None:
        self.rows, self.weights, self.kernel, self.width = rows, weights, kernel, width
        self._distance = None if distance is None or distance.engine_metric == EUCLIDEAN else distance

    def width_factors(self, n_jobs: int | None) -> Array:
        """Each row's, inversely to the root of the density there, with a geometric mean of 1."""
        # In float64: far from a row, an error in its width is multiplied by the exponent.
        pilot = self.index(None, 0, n_jobs).log_sums(self.rows, None, n_jobs)
        factors: Array = np.exp((np.average(pilot, weights=self.weights) - pilot) / 2)
        return factors

    def log_heights(self, factors: Array | None) -> Array:
        return np.zeros(len(self.rows)) if factors is None else -self.rows.shape[1] * np.log(factors)

    def index(
        self, factors: Array | None, rtol: float, n_jobs: int | None
    ) -> "KernelIndex | PairwiseKernelSums":
        log_weights = np.log(self.weights) + self.log_heights(factors)
        widths = self.width if factors is None else self.width * factors
        if self._distance is not None:
            return PairwiseKernelSums(self.rows, log_weights, self.kernel, widths, self._distance)
        return KernelIndex(self.rows, None, self.kernel, widths, rtol, log_weights=log_weights, n_jobs=n_jobs)


class PairwiseKernelSums:
    """What the engine's `KernelIndex` gives, for distances other than the Euclidean one."""

    def __init__(self, rows: Array, log_weights: Array, kernel: str, widths: Any, distance: Distance) -> None:
        self._rows, self._log_weights, self._kernel, self._widths = rows, log_weights, kernel, widths
        self._distance = distance

    def log_sums(self, queries: Array, leave_out: Array | None, n_jobs: int | None) -> Array:
        assert leave_out is None
        sums = np.empty(len(queries))
        for block in gen_batches(len(queries), max(1, PAIR_BUDGET // len(self._rows))):
            lengths = self._distance.between(queries[block], self._rows) / self._widths
            sums[block] = logsumexp(self._log_heights(lengths) + self._log_weights, axis=1)
        return sums

    def _log_heights(self, lengths: Array) -> Array:
        if self._kernel in ("gaussian", "exponential"):
            return -(lengths**2) / 2 if self._kernel == "gaussian" else -lengths
        rest = np.maximum(1 - lengths, 0)
        shapes = {
            "tophat": np.sign,
            "linear": np.positive,
            "epanechnikov": lambda rest: rest * (2 - rest),
            "cosine": lambda rest: np.sin(rest * math.pi / 2),
        }
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(shapes[self._kernel](rest)))  # type: ignore[operator]
