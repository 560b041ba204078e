"""Statistics of the labels for encoding columns. A training sample's own come from the other folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.engine.kernels.logistic import LANES, LogisticProblem, ascend

N_FOLDS = 10
# New rows get the statistics of this share of the samples, which is what a training sample gets.
TRAINED_SHARE = 1 - 1 / N_FOLDS
# The bounds of the intraclass correlation, and the most samples that the prior may be worth.
_CORRELATION = (1e-3, 0.4)
_MAX_PRIOR = 20.0
_EPOCHS, _AVERAGED_EPOCHS = 8, 3


class CategoryTotals(NamedTuple):
    """Weights by category, fold and class. Fold `N_FOLDS` stands for an even share of every fold."""

    categories: Integers
    folds: Integers
    codes: Integers
    weights: Floats


class Fitted(NamedTuple):
    """Out-of-fold values for the samples, and what gives new rows theirs. Each has a column for a target."""

    oof: Floats
    coef: Floats


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Training samples in folds. Each class in `targets` is one-vs-rest; the first is the positive one.

    `counts` says how many observations a sample is. `weights` has the same sum in each class, and also undoes
    any sampling. `own_counts` is how much of a category's count is the sample's own, and None where a whole
    fold is left out with it, as a group is.
    """

    codes: Integers
    counts: Floats
    weights: Floats
    own_counts: Floats | None
    folds: Integers
    targets: list[int]

    @cached_property
    def truths(self) -> Floats:
        return np.asarray(self.codes[:, None] == self.targets, np.float64)

    @cached_property
    def rates(self) -> Floats:
        return np.asarray(self.weights @ self.truths / self.weights.sum())

    @cached_property
    def _noise(self) -> Floats:
        return np.random.default_rng(0).uniform(-1, 1, len(self.codes))

    def standardised(self, scores: Floats) -> Floats:
        """Columns whose dot product is their weighted correlation. A constant one becomes zeros."""
        centred = (scores - self.weights @ scores / self.weights.sum()) * np.sqrt(self.weights)[:, None]
        return np.asarray(centred / (np.linalg.norm(centred, axis=0) + 1e-9))

    @cached_property
    def standardised_truths(self) -> Floats:
        return self.standardised(self.truths)

    def gain(self, oof: Floats) -> float:
        """The squared z-score of out-of-fold scores' correlation with the labels, for the best target."""
        correlations = (self.standardised(oof) * self.standardised_truths).sum(axis=0)
        return float(self.weights.sum() * max(correlations.max(), 0) ** 2)

    def excess_chi_square(self, index: Integers) -> float:
        """An in-sample stand-in for the first target's gain. It is quick, and sound for large categories."""
        sizes, rate = np.bincount(index, self.weights), self.rates[0]
        gaps = np.bincount(index, self._residuals)[sizes > 0]
        return float((gaps**2 / (rate * (1 - rate) * sizes[sizes > 0]) - 1).sum())

    @cached_property
    def _residuals(self) -> Floats:
        return np.asarray(self.weights * (self.truths[:, 0] - self.rates[0]))

    def binned_gain(self, values: Floats, n_bins: int) -> float:
        """The gain of a number's size alone: of its quantile bin as a category, or of its rank."""
        _, index, sizes = np.unique(values, return_inverse=True, return_counts=True)
        ranks = ((sizes.cumsum() - sizes / 2) / len(values))[index]
        slopes = self.standardised(ranks[:, None]).T @ self.standardised_truths
        binned = self.gain(
            self.log_odds(np.where(np.isnan(values), n_bins, ranks * n_bins).astype(np.int64)).oof
        )
        return max(binned, float(self.weights.sum() * (slopes**2).max()))

    def threshold_gain(self, place: Integers) -> float:
        """The in-sample gain of the best single cut, for samples at these places in an order."""
        below, gains = np.bincount(place, self.weights).cumsum(), [0.0]
        for truth, rate in zip(self.truths.T, self.rates.tolist(), strict=True):
            gaps = np.bincount(place, self.weights * (truth - rate)).cumsum()[:-1]
            variances = rate * (1 - rate) * below[:-1] * (1 - below[:-1] / below[-1])
            gains.append((gaps**2 / (variances + 1e-9)).max(initial=0))
        return float(max(gains))

    def log_odds(
        self,
        index: Integers,
        tally: CategoryTotals | None = None,
        n_targets: int | None = None,
        *,
        jitter: bool = False,
    ) -> Fitted:
        """Each category's log odds ratio, shrunk to 0 as far as the categories look alike (beta-binomial).

        The samples are in the categories `index`. The statistics come from `tally`, or else from the samples.

        A tree that knows a category's usual value can tell from a lower one that the sample's own fold holds
        more of the hits. `jitter` masks that with about a third of the count's own variance.
        """
        tally = tally or CategoryTotals(index, self.folds, self.codes, self.weights)
        sizes, own_sizes = self._totals(index, tally, tally.weights)
        oof, coef = [], []
        for target in self.targets[:n_targets]:
            hits, own_hits = self._totals(index, tally, tally.weights * (tally.codes == target))
            rate = hits.sum() / sizes.sum()
            excess = ((hits - sizes * rate) ** 2).sum() / (rate * (1 - rate)) - sizes.sum()
            correlation = np.clip(excess / max(sizes @ (sizes - 1), 1), *_CORRELATION)
            prior = min(1 / correlation - 1, _MAX_PRIOR)
            others = np.maximum(hits[index] - own_hits, 0)
            others += jitter * np.sqrt(np.maximum(others - 1, 0)) * self._noise
            oof.append(shrunk_log_odds(others, sizes[index] - own_sizes, rate, prior))
            coef.append(shrunk_log_odds(TRAINED_SHARE * hits, TRAINED_SHARE * sizes, rate, prior))
        return Fitted(np.column_stack(oof), np.column_stack(coef))

    def log_counts(self, index: Integers, tally: CategoryTotals | None = None) -> Fitted:
        """The log of how many others each category holds."""
        tally = tally or CategoryTotals(index, self.folds, self.codes, self.counts)
        sizes, own = self._totals(index, tally, tally.weights)
        if self.own_counts is None:
            others, sizes = sizes[index] - own, TRAINED_SHARE * sizes
        else:
            others = sizes[index] - self.own_counts
        return Fitted(np.log1p(np.maximum(others, 0))[:, None], np.log1p(sizes)[:, None])

    def _totals(self, index: Integers, tally: CategoryTotals, weights: Floats) -> tuple[Floats, Floats]:
        """Each category's sum of the weights, and the part of each sample's that is in the sample's fold."""
        totals, width = np.bincount(tally.categories, weights), N_FOLDS + 1
        cells = np.bincount(tally.categories * width + tally.folds, weights, len(totals) * width)
        own = cells[index * width + self.folds] + cells[index * width + N_FOLDS] / N_FOLDS
        return totals.astype(np.float64, copy=False), own

    def logistic(self, matrix: sparse.csr_array, rows: Integers, strength: float) -> Fitted:
        """Logistic regression with C = `strength`. Sample i is row `rows[i]` of the float32 `matrix`."""
        random, oof, means = np.random.default_rng(0), [], []
        parts = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data
        for truth, rate in zip(self.truths.T, self.rates, strict=True):
            problem = LogisticProblem(
                *parts, rows, 2 * truth - 1, strength * self.weights, self.folds, float(logit(rate))
            )
            duals = np.full((len(rows), N_FOLDS), -np.inf)
            coef = np.zeros((matrix.shape[1] + 1, LANES), np.float32)
            averaged = np.zeros((len(coef), N_FOLDS), np.float32)
            for remaining in range(_EPOCHS, 0, -1):
                ascend(problem, random.permutation(len(rows)), duals, coef, np.zeros(LANES, np.float32))
                if remaining <= _AVERAGED_EPOCHS:
                    averaged += coef[:, :N_FOLDS] / _AVERAGED_EPOCHS
            intercepts = averaged[-1] - averaged[-1].mean()
            oof.append((matrix @ averaged[:-1])[rows, self.folds] + intercepts[self.folds])
            means.append(averaged[:-1].mean(axis=1))
        return Fitted(np.column_stack(oof).astype(np.float64), np.column_stack(means).astype(np.float64))


def shrunk_log_odds(hits: Array, sizes: Array, rate: float, prior: float) -> Floats:
    """0 for a category that has the base `rate`, or no samples. The prior is worth `prior` samples."""
    hits, misses = np.maximum(hits, 0), np.maximum(sizes - hits, 0)
    return np.asarray(np.log((hits / rate + prior) / (misses / (1 - rate) + prior)))
