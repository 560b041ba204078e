"""The protocol of the ensemble's members, and the members that are made of trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from scipy.special import log_expit

from rarekin.core.arrays import Floats
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.engine.trees.extra_trees import ExtraTrees, SplitParams
from rarekin.engine.trees.oblivious_boosting import BoostedTrees, BoostingData, BoostingParams
from rarekin.estimators.rare.features import Points, feature_probs, values_of
from rarekin.estimators.rare.training_set import TrainingSet

N_FOLDS = 5
# One-vs-rest members cost a fit for each class.
MAX_OVR_CLASSES = 30

# Between these numbers of rows, the forest gets fewer trees and larger leaves.
_FOREST_ROWS = (4000, 20_000)
_ROUNDS = (30, 8)
_MIN_SAMPLES_SPLIT, _MIN_ENCODED_SPLIT = (2, 16), 32
_OBLIQUE_SHARE = 0.5
# Added to each class's share of the votes, so that its logarithm is finite.
_SMOOTHING = 0.01

_QUERIES_IN_A_BLOCK = 4096
# The minority's weights are raised by this power of the imbalance.
_BALANCE = 0.5
# Between these numbers of rows, the trees grow to two levels deeper and twice as many.
_GROWING_ROWS = (4000, 64_000)
# Above this many features, more splits are tried, so that each feature is still drawn often enough.
_WIDE = 200


class MemberFit(NamedTuple):
    """A member, its out-of-fold scores as (samples, classes), and each feature's gain if it has one."""

    member: "Member"
    oof_scores: Floats
    gains: Floats | None = None


class Member(Protocol):
    """A cross-fitted model whose scores are log probabilities up to a scale, which the stacker sets."""

    @staticmethod
    def suits(train: TrainingSet) -> bool:
        """Whether it is worth its cost on these samples."""

    @classmethod
    def fit(
        cls, train: TrainingSet, earlier: list[Floats], random: np.random.Generator, n_jobs: int | None
    ) -> MemberFit:
        """`earlier` holds the out-of-fold scores of the members before this one."""

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        """(points, classes). A point's scores don't depend on the batch."""

    def export(self, name: str) -> dict[str, Any]: ...

    @classmethod
    def restore(cls, state: SavedState, name: str, train: TrainingSet) -> Self: ...


def ovr_classes(train: TrainingSet) -> list[int]:
    """The classes that a binary member fits one-vs-rest. Of two, it is the one with fewer samples."""
    if train.n_classes == 2:
        return [int(train.class_sizes.argmin())]
    return list(range(train.n_classes))


def class_scores(log_odds: Floats, train: TrainingSet) -> Floats:
    """From one-vs-rest log odds to a log probability for each class."""
    if train.n_classes == 2:
        log_odds = log_odds * np.where(np.arange(2) == ovr_classes(train), 1, -1)
    return np.asarray(log_expit(log_odds))


@dataclass(frozen=True, eq=False)
class ExtraTreesMember:
    """Extremely randomised trees. Each tree leaves out one fold, and scores it."""

    forest: ExtraTrees

    @staticmethod
    def suits(train: TrainingSet) -> bool:
        return True

    @classmethod
    def fit(
        cls, train: TrainingSet, earlier: list[Floats], random: np.random.Generator, n_jobs: int | None
    ) -> MemberFit:
        growth = _growth(train, _FOREST_ROWS)
        n_rounds, min_split = (round(a * (b / a) ** growth) for a, b in (_ROUNDS, _MIN_SAMPLES_SPLIT))
        min_split = _MIN_ENCODED_SPLIT if train.is_encoded and len(train.codes) > 500 else min_split
        folds = (train.folds(N_FOLDS, random) for _ in range(n_rounds))
        bags = np.concatenate([fold != np.arange(N_FOLDS)[:, None] for fold in folds])
        n_candidates = round(np.sqrt(train.rows.shape[1])) + 2
        # Small leaves tell the folds apart in spite of the constraints, so they do without the scores.
        is_used = (train.scored_classes < 0) | train.is_encoded
        rows = train.rows if is_used.all() else train.rows * np.tile(is_used, 2)
        partner_cdf, rising = (feature_probs(rows) * is_used).cumsum(), np.tile(train.scored_classes, 2)
        params = SplitParams(n_candidates, _OBLIQUE_SHARE, partner_cdf, rising, min_split)
        forest, gains = ExtraTrees.grow(
            rows, train.codes, train.balanced_weights, bags, params, random, n_jobs
        )
        oof = _logs(forest.class_votes(train.rows, n_jobs, ~bags))
        return MemberFit(cls(forest), oof, gains.reshape(2, -1).sum(axis=0))

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        return _logs(self.forest.class_votes(points, n_jobs))

    def proximity(self, points: Points) -> Floats:
        """(points, train): each sample's mean share of the point's leaf."""
        return self.forest.row_votes(points) / len(self.forest.nodes.roots)

    def export(self, name: str) -> dict[str, Any]:
        return self.forest.export(name)

    @classmethod
    def restore(cls, state: SavedState, name: str, train: TrainingSet) -> Self:
        return cls(ExtraTrees.restore(state, name, train.codes, train.balanced_weights, train.rows.shape[1]))


def _logs(votes: Floats) -> Floats:
    return np.asarray(np.log(votes / votes.sum(axis=1, keepdims=True) + _SMOOTHING))


@dataclass(frozen=True, eq=False)
class BoostingMember:
    """For each one-vs-rest class and fold, trees boosted without that fold. New rows get their mean."""

    DEPTH: ClassVar[int]
    N_TREES: ClassVar[int]
    # Its `subsample` is multiplied by the root of the number of rows.
    PARAMS: ClassVar[BoostingParams]

    train: TrainingSet
    runs: list[BoostedTrees]  # In the order of `_runs`.

    @staticmethod
    def suits(train: TrainingSet) -> bool:
        return train.n_classes <= MAX_OVR_CLASSES

    @classmethod
    def fit(
        cls, train: TrainingSet, earlier: list[Floats], random: np.random.Generator, n_jobs: int | None
    ) -> MemberFit:
        folds, table, n_rows = train.folds(N_FOLDS, random), _table_of(train.rows), len(train.codes)
        runs = _runs(train)
        seeds = [int(random.integers(1 << 62)) for _ in runs]
        growth = _growth(train, _GROWING_ROWS)
        params = cls.PARAMS._replace(
            n_candidates=int(cls.PARAMS.n_candidates * max(1, len(table) / _WIDE)),
            trees_per_subsample=4 if growth else 1,
            subsample=int(min(0.4 * n_rows + 1, cls.PARAMS.subsample * np.sqrt(n_rows))),
        )
        shape = round(cls.N_TREES * (1 + growth)), cls.DEPTH + round(2 * growth)

        def data_of(number: int) -> BoostingData:
            code, fold = runs[number]
            truth = train.codes == code
            balance = np.where(truth, (1 / truth.mean() - 1) ** _BALANCE, 1)
            scored = train.scored_classes
            monotone = np.select([scored == code, (scored >= 0) & (train.n_classes == 2)], [1, -1])
            return BoostingData(table, truth, train.balanced_weights * balance * (folds != fold), monotone)

        grown, gains = BoostedTrees.grow(data_of, seeds, shape, params, feature_probs(train.rows), n_jobs)
        member = cls(train, list(grown))
        oof = np.zeros((n_rows, train.n_classes))
        for (code, fold), trees in zip(runs, grown, strict=True):
            oof[folds == fold, code] = trees.log_odds(values_of(train.rows[folds == fold]))
        return MemberFit(member, class_scores(oof[:, ovr_classes(train)], train), gains)

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        log_odds = np.zeros((len(points), self.train.n_classes))

        def apply(block: slice) -> None:
            queries = np.ascontiguousarray(values_of(points[block]))
            for code, trees in self._summed.items():
                log_odds[block, code] = trees.log_odds(queries) / N_FOLDS

        run_blocks(apply, gen_batches(len(points), _QUERIES_IN_A_BLOCK), n_jobs, "Applying boosted trees")
        return class_scores(log_odds[:, ovr_classes(self.train)], self.train)

    @cached_property
    def _summed(self) -> dict[int, BoostedTrees]:
        return {
            code: BoostedTrees.summed(self.runs[at * N_FOLDS : (at + 1) * N_FOLDS])
            for at, code in enumerate(ovr_classes(self.train))
        }

    def export(self, name: str) -> dict[str, Any]:
        saved: dict[str, Any] = {}
        for (code, fold), trees in zip(_runs(self.train), self.runs, strict=True):
            saved |= trees.export(f"{name}.{code}.{fold}")
        return saved

    @classmethod
    def restore(cls, state: SavedState, name: str, train: TrainingSet) -> Self:
        width = values_of(train.rows).shape[1]
        runs = [
            BoostedTrees.restore(state, f"{name}.{code}.{fold}", width, f"{name} depth")
            for code, fold in _runs(train)
        ]
        return cls(train, runs)


class ShallowBoosting(BoostingMember):
    """Main effects, and interactions of two or three features."""

    DEPTH, N_TREES = 3, 200
    PARAMS = BoostingParams(
        learning_rate=0.1,
        l2_regularization=1.0,
        n_candidates=10,
        subsample=16,
        oblique_share=0.5,
        adaptive_share=0.7,
    )


class DeepBoosting(BoostingMember):
    """Interactions of many features."""

    DEPTH, N_TREES = 5, 100
    PARAMS = BoostingParams(
        learning_rate=0.15,
        l2_regularization=0.2,
        n_candidates=16,
        subsample=12,
        oblique_share=0.8,
        adaptive_share=0.7,
    )


def _growth(train: TrainingSet, span: tuple[int, int]) -> float:
    """From 0 to 1, as the number of rows crosses this span on a log scale."""
    return float(np.interp(np.log(len(train.codes)), np.log(span), (0, 1)))


def _runs(train: TrainingSet) -> list[tuple[int, int]]:
    return [(code, fold) for code in ovr_classes(train) for fold in range(N_FOLDS)]


def _table_of(points: Points) -> Points:
    return np.ascontiguousarray(values_of(points).T)
