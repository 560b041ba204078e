"""The stacked ensemble of encoded rows: their expected amounts, and their distances."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.estimators.amounts.members import LinearMember, TreeShape, TweedieBooster, out_of_fold
from rarekin.estimators.amounts.scale import AmountScale, quantiles_of
from rarekin.estimators.amounts.tweedie import MAX_LOG_MEAN, deviance, event_size, fit_tweedie
from rarekin.estimators.rare.features import FeatureTransform, Points
from rarekin.estimators.rare.members import N_FOLDS
from rarekin.estimators.rare.point_model import N_NEAREST, PointModel
from rarekin.estimators.rare.training_set import TrainingSet

# Each booster fits a power of the targets, capped at a quantile of those above 0. Low powers and caps are far
# less noisy where the tail is heavy, and the targets themselves show which rows have the heavier tail.
_BOOSTERS = {
    "roots": (0.5, 1.0, TreeShape(depth=4, learning_rate=0.06, max_trees=800)),
    "deep": (0.75, 1.0, TreeShape(depth=6, learning_rate=0.06, max_trees=500)),
    "bulk": (1.0, 0.98, TreeShape(depth=4, learning_rate=0.06, max_trees=500)),
    "amounts": (1.0, 1.0, TreeShape(depth=4, learning_rate=0.06, max_trees=500)),
}
_N_MEMBERS = 1 + len(_BOOSTERS)
_STACKER_PENALTY = 8.0
# The latest rows' level counts as far as it differs from the others' by more than this many standard errors.
_TREND_Z = 2.0


@dataclass(frozen=True, eq=False)
class Stacker:
    """The expected amount is `slope * exp(index) + intercept`, within the `limits` of the training amounts.

    A new row's index is `scores @ coef + trend`. The trend is the latest rows' level over that of all.
    """

    coef: Floats
    trend: float
    slope: float
    intercept: float
    limits: Floats

    @classmethod
    def fit(
        cls,
        scores: Floats,
        amounts: Floats,
        weights: Floats,
        folds: Integers,
        scale: AmountScale,
        is_latest: Booleans | None,
    ) -> tuple[Self, Floats]:
        """A Tweedie regression on out-of-fold scores, rescaled to the true total, and the samples' index.

        That index is cross-fitted too. Otherwise the member with the luckiest folds would flatter it.
        """
        targets, n_members = scale.targets(amounts), scores.shape[1]
        noise = event_size(targets, weights) * min(deviance(targets, scores.mean(axis=1), weights), 1)
        by_fold, _ = fit_tweedie(
            scores,
            targets,
            weights * (folds != np.arange(N_FOLDS)[:, None]),
            penalty=_STACKER_PENALTY * noise + 1e-9,
            lowest=np.zeros(n_members),
            prior=1 / n_members,
        )
        coef = by_fold.mean(axis=0)
        index = out_of_fold(by_fold @ scores.T, folds).clip(-MAX_LOG_MEAN, MAX_LOG_MEAN)
        slope, intercept = scale.restoring(np.exp(index), amounts, weights)
        trend = 0.0 if is_latest is None else _trend(targets, np.exp(index), weights, is_latest)
        limits = np.array([amounts.min(), amounts.max()])
        return cls(coef=coef, trend=trend, slope=slope, intercept=intercept, limits=limits), index

    def index(self, scores: Floats) -> Floats:
        return np.asarray(((scores * self.coef).sum(axis=1) + self.trend).clip(-MAX_LOG_MEAN, MAX_LOG_MEAN))

    def expected(self, index: Floats) -> Floats:
        return np.asarray((self.slope * np.exp(index) + self.intercept).clip(*self.limits))

    def export(self) -> dict[str, Any]:
        return {f"stacker.{name}": value for name, value in vars(self).items()}

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        return cls(
            coef=state.array("stacker.coef", (_N_MEMBERS,), low=0, high=1e9),
            trend=state.number("stacker.trend"),
            slope=state.number("stacker.slope"),
            intercept=state.number("stacker.intercept"),
            limits=state.array("stacker.limits", (2,)),
        )


def _trend(targets: Floats, means: Floats, weights: Floats, is_latest: Booleans) -> float:
    """The log of the latest samples' actual over expected total, shrunk as by James and Stein."""
    means, own = means * (weights @ targets) / (weights @ means), weights * is_latest
    # Relative errors, so that a few samples with large means don't decide.
    own = own / np.sqrt(means) / (own @ np.sqrt(means))
    change = own @ (targets - means)
    variance = ((own * (targets - (1 + change) * means)) ** 2).sum()
    credibility = np.maximum(1 - _TREND_Z**2 * variance / (change**2 + 1e-100), 0)
    return float(np.log(np.maximum(1 + credibility * change, 0.1)))


@dataclass(frozen=True, eq=False)
class AmountModel(PointModel):
    """Members whose out-of-fold scores fitted the stacker. `gains` holds each feature's importance."""

    members: dict[str, LinearMember | TweedieBooster]
    stacker: Stacker
    gains: Floats

    @classmethod
    def fit(
        cls,
        train: TrainingSet,
        amounts: Floats,
        scale: AmountScale,
        is_latest: Booleans | None,
        random: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, Floats]:
        """The model, and each sample's out-of-fold index. The weights have a mean of 1."""
        features, targets = FeatureTransform.fit(np.asarray(train.rows, np.float64)), scale.targets(amounts)
        train = replace(train, rows=features.transform(train.rows))
        members: dict[str, LinearMember | TweedieBooster] = {}
        scores, gains = np.empty((len(targets), _N_MEMBERS)), np.zeros(len(features.sizes))
        members["linear"], scores[:, 0] = LinearMember.fit(train, np.sqrt(targets), random)
        for at, (name, (power, level, shape)) in enumerate(_BOOSTERS.items(), 1):
            tempered = (
                np.minimum(targets, quantiles_of(targets, train.weights * (targets > 0), level)) ** power
            )
            members[name], scores[:, at], own = TweedieBooster.fit(train, tempered, shape, random, n_jobs)
            gains += own / (own.sum() or 1)
        scores = scores.clip(-MAX_LOG_MEAN, MAX_LOG_MEAN)
        stacker, index = Stacker.fit(
            scores, amounts, train.weights, train.folds(N_FOLDS, random), scale, is_latest
        )
        model = cls(
            features=features,
            train=_as_one_class(train.rows, train.weights),
            members=members,
            stacker=stacker,
            gains=gains,
        )
        return model, index

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        """(points, 1): the expected amounts."""
        return self.stacker.expected(self.index(points, n_jobs))[:, None]

    def index(self, points: Points, n_jobs: int | None) -> Floats:
        points = self.train.clipped(points)
        scores = np.column_stack([member.scores(points, n_jobs) for member in self.members.values()])
        return self.stacker.index(scores.clip(-MAX_LOG_MEAN, MAX_LOG_MEAN))

    def similarity_weights(
        self, points: Points, overlap: Floats, overlap_share: float, n_jobs: int | None
    ) -> Floats:
        """(points, train): an exponential kernel of the distances, less the `overlap`. A row adds up to 1."""
        beyond = self.distances(points) - overlap
        beyond -= beyond.min(axis=1, keepdims=True)
        last = min(N_NEAREST, beyond.shape[1]) - 1
        return np.asarray(softmax(-beyond / (np.partition(beyond, last)[:, [last]] / 2 + 1e-2), axis=1))

    @property
    def column_gains(self) -> Floats:
        return self.gains

    def export(self) -> dict[str, Any]:
        saved = {"points": self.train.rows, "weights": self.train.weights, "gains": self.column_gains}
        for name, member in self.members.items():
            saved |= member.export(name)
        return saved | self.features.export() | self.stacker.export()

    @classmethod
    def restore(cls, state: SavedState, n_features: int) -> Self:
        points = state.array("points", ("examples", 2 * n_features), np.float32, low=-1e6, high=1e6)
        state.require(len(points), "points", "is empty")
        boosters = {name: TweedieBooster.restore(state, name, n_features) for name in _BOOSTERS}
        return cls(
            features=FeatureTransform.restore(state, n_features),
            train=_as_one_class(points, state.array("weights", ("examples",), low=5e-324, high=1e100)),
            members={"linear": LinearMember.restore(state, "linear", n_features), **boosters},
            stacker=Stacker.restore(state),
            gains=state.array("gains", (n_features,), low=0, high=1e200),
        )


def _as_one_class(points: Points, weights: Floats) -> TrainingSet:
    return TrainingSet(points, np.zeros(len(points), np.int64), weights, units=np.arange(len(points)))
