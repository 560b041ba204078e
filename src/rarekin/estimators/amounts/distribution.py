"""The distribution of a row's amount: logistic regressions at a grid of thresholds, and a Pareto tail.

Every amount is placed by its marginal survival, the share of the training amounts above it. A row's own
chances are interpolated along that scale, so zeros, counts and other repeated values keep their mass.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit
from scipy.stats import genpareto
from sklearn.linear_model import LogisticRegression

from rarekin.core.arrays import Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.duplicates import group_sum
from rarekin.estimators.amounts.members import TreeShape, TweedieBooster
from rarekin.estimators.rare.features import Points
from rarekin.estimators.rare.training_set import TrainingSet

_N_THRESHOLDS = 20
# The fitted tail takes over from about this many of the largest samples.
_N_IN_THE_TAIL = 10
# A threshold has at least this many samples on each side, or this share of them in a short table.
_MIN_SIDE, _MIN_SIDE_SHARE = 25, 0.04
_MAX_LOG_ODDS = 1e4
_SPREAD_TREES = TreeShape(depth=3, learning_rate=0.08, max_trees=100)
_N_PREDICTORS = 3


@dataclass(frozen=True, eq=False)
class Marginal:
    """The survival of the training amounts: a step at each of the `values`, then a generalised Pareto tail.

    If the amounts are all whole numbers, so are the tail's.
    """

    values: Floats
    survivals: Floats
    tail_shape: float
    tail_scale: float
    is_whole: bool

    @classmethod
    def fit(cls, amounts: Floats, weights: Floats) -> Self:
        values, index, sizes = np.unique(amounts, return_inverse=True, return_counts=True)
        masses, n_above = group_sum(weights / weights.sum(), index), len(amounts) - sizes.cumsum()
        survivals = np.r_[masses[:0:-1].cumsum()[::-1], masses[-1] / sizes[-1] / 2]
        # The tail is fitted to more exceedances the more amounts lie above the least.
        first = max(int((n_above >= max(3 * np.sqrt(n_above[0]), _N_IN_THE_TAIL)).sum()) - 1, 0)
        last = np.count_nonzero(n_above > _N_IN_THE_TAIL)
        shape, scale = _pareto_fit(values[first + 1 :] - values[first], masses[first + 1 :])
        return cls(
            values=values[: last + 1],
            survivals=survivals[: last + 1].clip(1e-300, 1 - 1e-15),
            tail_shape=shape,
            tail_scale=float(scale + shape * (values[last] - values[first])),
            is_whole=bool((values == np.floor(values)).all()),
        )

    def survival(self, amounts: Floats) -> Floats:
        beyond = np.maximum((np.floor(amounts) if self.is_whole else amounts) - self.values[-1], 0)
        steps = np.r_[1, self.survivals][self.values.searchsorted(amounts, "right")]
        return np.asarray(steps * genpareto.sf(beyond, self.tail_shape, scale=self.tail_scale))

    def inverse(self, survivals: Floats) -> Floats:
        """The least amounts whose survival is at most these."""
        at = np.minimum((-self.survivals).searchsorted(-survivals), len(self.values) - 1)
        rest = np.minimum(survivals / self.survivals[-1], 1)
        beyond = genpareto.isf(rest, self.tail_shape, scale=self.tail_scale)
        return np.asarray(self.values[at] + (np.ceil(beyond) if self.is_whole else beyond))

    def export(self) -> dict[str, Any]:
        return {f"marginal.{name}": value for name, value in vars(self).items()}

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        values = state.array("marginal.values", ("marginal",))
        survivals = state.array("marginal.survivals", values.shape, low=1e-300, high=1)
        is_sound = len(values) and (values[1:] > values[:-1]).all() and (np.diff(survivals) <= 0).all()
        state.require(is_sound, "marginal", "is empty or out of order")
        return cls(
            values=values,
            survivals=survivals,
            tail_shape=state.number("marginal.tail_shape", 0, 1),
            tail_scale=state.number("marginal.tail_scale", 5e-324),
            is_whole=state.value("marginal.is_whole", bool),
        )


@dataclass(frozen=True, eq=False)
class ConditionalDistribution:
    """For each threshold, a row's log odds of passing it, from the ensemble's index and the row's spread.

    The `spread` member predicts the size of the ensemble's error. The index is standardised by `moments`.
    The thresholds rise, and are given by their marginal `survivals`. `coef` ends with the intercepts.
    """

    marginal: Marginal
    spread: TweedieBooster
    moments: Floats
    survivals: Floats
    coef: Floats

    @classmethod
    def fit(
        cls,
        train: TrainingSet,
        amounts: Floats,
        targets: Floats,
        index: Floats,
        random: np.random.Generator,
        n_jobs: int | None,
    ) -> Self:
        """From the samples' points, their `AmountScale.targets`, and their out-of-fold index."""
        weights, marginal = train.weights, Marginal.fit(amounts, train.weights)
        fitted = np.exp(index) * (weights @ targets) / (weights @ np.exp(index))
        # A spread may fall as a category's rate rises.
        unordered = replace(train, scored_classes=np.full_like(train.scored_classes, -1))
        errors = np.abs(np.sqrt(targets / fitted) - 1) + 1e-9
        spread, spreads, _ = TweedieBooster.fit(unordered, errors, _SPREAD_TREES, random, n_jobs)
        moments = np.array([index.mean(), index.std() + 1e-6])
        predictors, chosen = _predictors(index, spreads, moments), _thresholds(marginal, amounts)
        model, coef = LogisticRegression(solver="newton-cholesky", tol=1e-5), []
        for threshold in marginal.values[chosen]:
            model.fit(predictors, amounts > threshold, weights)
            coef.append(np.r_[model.coef_[0], model.intercept_])
        return cls(
            marginal=marginal,
            spread=spread,
            moments=moments,
            survivals=marginal.survivals[chosen],
            coef=np.array(coef),
        )

    def log_odds(self, points: Points, index: Floats, n_jobs: int | None) -> Floats:
        """(points, thresholds). Sorting them keeps the quantiles from crossing (monotone rearrangement)."""
        predictors = _predictors(index, self.spread.scores(points, n_jobs), self.moments)
        sums = self.coef[:, -1] + sum(map(np.outer, predictors.T, self.coef.T))
        return np.asarray(np.sort(sums.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS), axis=1)[:, ::-1])

    def exceedance(self, log_odds: Floats, amounts: Floats) -> Floats:
        """Each row's chance of an amount above its own entry of `amounts`."""
        grid = np.broadcast_to(logit(self.survivals), log_odds.shape)
        return _mapped(self.marginal.survival(amounts), grid, log_odds)

    def quantiles(self, log_odds: Floats, levels: Floats) -> Floats:
        """(rows, levels): the least amounts that are passed with a chance of at most 1 - level."""
        grid = np.broadcast_to(logit(self.survivals), log_odds.shape)
        survivals = [_mapped(np.full(len(grid), 1 - level), log_odds, grid) for level in levels]
        return self.marginal.inverse(np.column_stack(survivals).clip(1e-300))

    def export(self) -> dict[str, Any]:
        saved = {f"thresholds.{name}": getattr(self, name) for name in ("moments", "survivals", "coef")}
        return saved | self.marginal.export() | self.spread.export("spread")

    @classmethod
    def restore(cls, state: SavedState, n_features: int) -> Self:
        survivals = state.array("thresholds.survivals", ("thresholds",), low=1e-300, high=1 - 1e-15)
        moments = state.array("thresholds.moments", (2,), low=-100, high=100)
        is_sound = len(survivals) and (np.diff(survivals) <= 0).all() and moments[1] >= 1e-6
        state.require(is_sound, "thresholds", "are empty or out of order")
        return cls(
            marginal=Marginal.restore(state),
            spread=TweedieBooster.restore(state, "spread", n_features),
            moments=moments,
            survivals=survivals,
            coef=state.array("thresholds.coef", ("thresholds", _N_PREDICTORS + 1), low=-1e9, high=1e9),
        )


def _predictors(index: Floats, spreads: Floats, moments: Floats) -> Floats:
    """If amounts are logistic about the index, with these log spreads, the log odds are linear in the result.

    The factors are the prior standard deviations of the coefficients.
    """
    standard, precision = (index - moments[0]) / moments[1], np.expm1(-spreads.clip(-3, 3))
    return np.column_stack([30 * standard, 3 * precision, 3 * precision * standard])


def _thresholds(marginal: Marginal, amounts: Floats) -> Integers:
    """Positions among the marginal's values, at even steps in the arcsine: closer towards both ends."""
    n_below = np.sort(amounts).searchsorted(marginal.values, "right")
    sides = np.minimum(n_below, len(amounts) - n_below)
    usable = np.flatnonzero(sides >= min(_MIN_SIDE, max(_MIN_SIDE_SHARE * len(amounts), 3), sides.max()))
    places = np.arccos(2 * marginal.survivals[usable] - 1)
    wanted = np.linspace(places[0], places[-1], _N_THRESHOLDS)
    return np.asarray(usable[np.unique(places.searchsorted(wanted).clip(max=len(usable) - 1))])


def _mapped(chances: Floats, knots: Floats, images: Floats) -> Floats:
    """Each row's chance under the rising map that takes its `knots` to its `images`, both falling log odds.

    The map is linear in the log odds between the knots, and in the chances themselves beyond them. It is
    undone by swapping the two.
    """
    rows, log_odds = np.arange(len(chances)), logit(chances)
    n_higher = (knots > log_odds[:, None]).sum(axis=1)
    upper, lower = (rows, np.maximum(n_higher - 1, 0)), (rows, np.minimum(n_higher, knots.shape[1] - 1))
    with np.errstate(all="ignore"):
        share = (log_odds - knots[lower]) / (knots[upper] - knots[lower])
        between = expit(images[lower] + share * (images[upper] - images[lower]))
        above = 1 - expit(-images[:, 0]) * np.fmin((1 - chances) / expit(-knots[:, 0]), 1)
        below = expit(images[:, -1]) * np.fmin(chances / expit(knots[:, -1]), 1)
    return np.asarray(np.select([n_higher == 0, n_higher == knots.shape[1]], [above, below], between))


def _pareto_fit(excesses: Floats, masses: Floats) -> tuple[float, float]:
    """A generalised Pareto shape and scale for rising excesses, by probability-weighted moments.

    The shape is under 1, however large one excess is. It is kept from 0 up, so that no amount is impossible.
    """
    shares = masses / masses.sum()
    mean, weighted = shares @ excesses, (shares * (1 - shares.cumsum() + shares / 2)) @ excesses
    shape = float(np.clip(2 - mean / max(mean - 2 * weighted, mean / 2), 0, 0.9))
    # The scale that matches the second moment, which the largest excess hardly moves.
    return shape, float(2 * (2 - shape) * weighted if shape else mean)
