"""The members of the ensemble. Each is fitted in five folds, to targets from 0 up and weights of mean 1.

A member's score for a row is the log of the row's mean target over the mean of all.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.engine.trees.oblivious_boosting import BoostedTrees, BoostingData, BoostingParams
from rarekin.estimators.amounts.tweedie import MAX_LOG_MEAN, deviance, event_size, fit_tweedie
from rarekin.estimators.rare.features import Points, feature_probs, values_of
from rarekin.estimators.rare.members import N_FOLDS
from rarekin.estimators.rare.training_set import TrainingSet

# L2 penalties, in multiples of `event_size`.
_LINEAR_PENALTY, _LEAF_PENALTY = 50.0, 5.0
# The linear member takes a feature to be at most this many standard deviations from its mean.
_FARTHEST = 4.0
# The first stage has this many trees, and each later one adds half as many as there are.
_FIRST_STAGE = 24
_N_CANDIDATES, _SUBSAMPLE = 12, 12
# Above this many features, more splits are tried. Above this many samples, trees share a subsample.
_WIDE, _LONG = 100, 4000
_QUERIES_IN_A_BLOCK = 4096


class TreeShape(NamedTuple):
    depth: int
    learning_rate: float
    max_trees: int


def out_of_fold(scores: Array, folds: Integers) -> Floats:
    """Each sample's entry of `scores` (folds, samples), with every fold's model moved to their mean level.

    A model's own level falls with the amounts that it leaves out, which would rank the largest ones low.
    """
    levels = scores.mean(axis=1, dtype=np.float64)
    return np.asarray(np.choose(folds, scores) + levels.mean() - levels[folds])


@dataclass(frozen=True, eq=False)
class LinearMember:
    """A ridge Tweedie regression on the features' values and ranks, averaged over the folds."""

    coef: Floats
    intercept: float

    @classmethod
    def fit(cls, train: TrainingSet, targets: Floats, random: np.random.Generator) -> tuple[Self, Floats]:
        """The member and its out-of-fold scores."""
        targets = targets / np.average(targets, weights=train.weights)
        folds, features = train.folds(N_FOLDS, random), train.rows.clip(-_FARTHEST, _FARTHEST)
        coef, intercepts = fit_tweedie(
            features,
            targets,
            train.weights * (folds != np.arange(N_FOLDS)[:, None]),
            penalty=_LINEAR_PENALTY * event_size(targets, train.weights),
            lowest=np.where(np.tile(train.scored_classes, 2) >= 0, 0, -np.inf),
        )
        oof = out_of_fold(coef.astype(np.float32) @ features.T + intercepts[:, None], folds)
        return cls(coef.mean(axis=0), float(intercepts.mean())), oof

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        # Without BLAS, whose rounding depends on the batch.
        return np.asarray((points.clip(-_FARTHEST, _FARTHEST) * self.coef).sum(axis=1) + self.intercept)

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.coef": self.coef, f"{name}.intercept": self.intercept}

    @classmethod
    def restore(cls, state: SavedState, name: str, n_features: int) -> Self:
        coef = state.array(f"{name}.coef", (2 * n_features,), low=-1e6, high=1e6)
        return cls(coef, state.number(f"{name}.intercept", -1e6, 1e6))


@dataclass(frozen=True, eq=False)
class TweedieBooster:
    """The trees of all folds. They are added in stages, until the out-of-fold deviance stops falling."""

    trees: BoostedTrees

    @classmethod
    def fit(
        cls,
        train: TrainingSet,
        targets: Floats,
        shape: TreeShape,
        random: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, Floats, Floats]:
        """The member, its out-of-fold scores and each feature's gain."""
        targets = targets / np.average(targets, weights=train.weights)
        folds, table = train.folds(N_FOLDS, random), np.ascontiguousarray(values_of(train.rows).T)
        n_rows, even = len(targets), feature_probs(train.rows)
        params = BoostingParams(
            learning_rate=shape.learning_rate,
            l2_regularization=_LEAF_PENALTY * event_size(targets, train.weights),
            n_candidates=int(_N_CANDIDATES * max(1, len(table) / _WIDE)),
            subsample=int(min(0.6 * n_rows + 1, _SUBSAMPLE * np.sqrt(n_rows))),
            oblique_share=0.4,
            adaptive_share=0.5,
            trees_per_subsample=4 if n_rows > _LONG else 1,
        )
        means, monotone = np.ones((N_FOLDS, n_rows), np.float32), train.scored_classes >= 0
        data = [
            BoostingData(
                table, targets, weights=train.weights * (folds != fold), monotone=monotone, means=own
            )
            for fold, own in enumerate(means)
        ]
        grow = partial(BoostedTrees.grow, data.__getitem__, params=params, n_jobs=n_jobs)
        runs: list[BoostedTrees] = []
        oof, gains, least, n_trees = np.zeros(n_rows), np.zeros(len(table)), np.inf, 0
        while n_trees < shape.max_trees:
            n_new, seeds = max(_FIRST_STAGE, n_trees // 2), random.integers(1 << 62, size=N_FOLDS).tolist()
            probs = (even + gains / gains.sum()) / 2 if gains.any() else even
            new_runs, new_gains = grow(seeds, (n_new, shape.depth), feature_probs=probs)
            scores = out_of_fold(np.log(means), folds)
            if (loss := deviance(targets, scores.clip(-MAX_LOG_MEAN), train.weights)) >= least:
                break
            runs += new_runs
            oof, gains, least, n_trees = scores, gains + new_gains, loss, n_trees + n_new
        return cls(BoostedTrees.summed(runs)), oof, gains

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        def apply(block: slice) -> Floats:
            return self.trees.log_odds(values_of(points[block])) / N_FOLDS

        blocks = gen_batches(len(points), _QUERIES_IN_A_BLOCK)
        return np.concatenate(run_blocks(apply, blocks, n_jobs, "Applying boosted trees"))

    def export(self, name: str) -> dict[str, Any]:
        return self.trees.export(name)

    @classmethod
    def restore(cls, state: SavedState, name: str, n_features: int) -> Self:
        return cls(BoostedTrees.restore(state, name, n_features, f"{name} depth"))
