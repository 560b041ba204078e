"""Rates of categories that fade with age, for a code whose risk passes, as a stolen card's does.

A training sample's rate comes from earlier periods only. New rows get the rate at the end of the table.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rarekin.core.arrays import Floats, Integers
from rarekin.estimators.rare.categories import CLEAR_GAIN
from rarekin.estimators.rare.cross_fitting import CrossFit, Fitted, shrunk_log_odds

_N_PERIODS = 24
# A model is used for a while, so a sample's rate is up to this many periods out of date.
_MAX_LAG = 2
# The half-lives that are tried, as shares of the table's span.
_HALF_LIVES = (1 / 32, 1 / 16, 1 / 8, 1 / 4)
_PRIOR = 10.0
# What fading must multiply the gain by.
_BETTER, _FAR_BETTER = 1.05, 1.25
# A code whose gain from earlier rows is under this share of that from all other rows marks passing episodes.
_PASSING = 0.15


@dataclass(frozen=True, eq=False)
class Timeline:
    """The samples of `fit` in time. A label counts only from `gap` after its sample's time."""

    fit: CrossFit
    times: Floats
    gap: float

    def half_life(self, index: Integers, cross_fitted_gain: float, *, is_one_hot: bool) -> float | None:
        """The best for these categories, which may be infinite. None where one rate serves all periods."""
        span = float(np.ptp(np.quantile(self.times, [0.01, 0.99])))
        if not span:
            return None
        gains = {
            half_life: self.fit.gain(self.encode(index, half_life).oof[:, :-1])
            for half_life in (np.inf, *(share * span for share in _HALF_LIVES))
        }
        best = max(gains, key=gains.__getitem__)
        # One-hot features also serve interactions, so a rate that replaces them must be far better.
        needed = (
            _FAR_BETTER * max(gains[np.inf], cross_fitted_gain) if is_one_hot else _BETTER * gains[np.inf]
        )
        if gains[best] >= needed + CLEAR_GAIN:
            return best
        return np.inf if gains[best] + CLEAR_GAIN < _PASSING * cross_fitted_gain else None

    def encode(self, index: Integers, half_life: float) -> Fitted:
        """For each target a log odds ratio, and then the log of the count, both of exponential weights."""
        fit, n_categories = self.fit, index.max() + 1
        sums, oof = (
            np.zeros((len(fit.targets) + 1, n_categories)),
            np.zeros((len(index), len(fit.targets) + 1)),
        )
        previous = self._ends[0]
        for end, added, served in zip(self._ends, self._added, self._served, strict=True):
            sums *= np.exp2((previous - end) / half_life)
            weights, previous = fit.weights[added] * np.exp2((self.times[added] - end) / half_life), end
            for own, values in zip(sums, [*fit.truths[added].T, 1.0], strict=True):
                own += np.bincount(index[added], weights * values, n_categories)
            oof[served] = self._features(sums, index[served])
        return Fitted(oof, self._features(sums, np.arange(n_categories)))

    def _features(self, sums: Floats, categories: Integers) -> Floats:
        # Against the rate of the same weights, so that a trend of the whole table doesn't show.
        totals, own = sums.sum(axis=1), sums[:, categories]
        rates = (totals[:-1] + _PRIOR * self.fit.rates) / (totals[-1] + _PRIOR)
        odds = [shrunk_log_odds(hits, own[-1], rate, _PRIOR) for hits, rate in zip(own, rates, strict=False)]
        return np.column_stack([*odds, np.log1p(own[-1])])

    @cached_property
    def _edges(self) -> Floats:
        levels = np.arange(1, _N_PERIODS) / _N_PERIODS
        edges = np.unique(np.quantile(self.times, levels, weights=self.fit.weights, method="inverted_cdf"))
        return np.asarray(edges[edges < self.times.max()])

    @cached_property
    def _ends(self) -> Floats:
        """The latest time whose labels are known at each edge, and at the end."""
        return np.append(self._edges - self.gap, self.times.max())

    @cached_property
    def _added(self) -> list[Integers]:
        steps = self._ends.searchsorted(self.times)
        return [np.flatnonzero(steps == step) for step in range(len(self._ends))]

    @cached_property
    def _served(self) -> list[Integers]:
        """For each of the `_ends`, the samples that get the rates as of then."""
        lags = np.random.default_rng(0).integers(_MAX_LAG + 1, size=len(self.times))
        steps = self._edges.searchsorted(self.times) - 1 - lags
        return [np.flatnonzero(steps == step) for step in range(len(self._ends))]
