"""The stacked ensemble, and the whole model of encoded rows that holds it."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self, cast

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from rarekin.arrays import Booleans, Floats
from rarekin.estimators.rare.features import FeatureTransform, Points, ranks_of
from rarekin.estimators.rare.few_shot import KDEFallback
from rarekin.estimators.rare.kernel_member import KernelMember
from rarekin.estimators.rare.members import DeepBoosting, ExtraTreesMember, Member, MemberFit, ShallowBoosting
from rarekin.estimators.rare.training_set import TrainingSet
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.splits import MIN_CLASS_SIZE
from rarekin.scoring.stacking import SoftmaxStacker
from rarekin.state import SavedState

# In the order of fitting, under the names that model files know them by.
MEMBERS: dict[str, type[Member]] = {
    "leaves": ExtraTreesMember,
    "shallow": ShallowBoosting,
    "deep": DeepBoosting,
    "densities": KernelMember,
}
# About this many nearest samples of each class share this much similarity, beside the forest's 1.
_N_NEAREST = 10
_NEAREST_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class StackedEnsemble:
    """Members whose out-of-fold scores fitted the stacker. `gains` holds each feature's importance."""

    train: TrainingSet
    members: dict[str, Member]
    stacker: SoftmaxStacker
    gains: Floats

    @classmethod
    def fit(cls, train: TrainingSet, random: np.random.Generator, n_jobs: int | None) -> tuple[Self, Floats]:
        """Also gives each sample's out-of-fold probabilities."""
        # BLAS rounds in another way for each number of threads, and gains little from them at these sizes.
        with _libraries().limit(limits=1, user_api="blas"):
            fits: dict[str, MemberFit] = {}
            for name, kind in MEMBERS.items():
                if train.n_classes <= kind.MAX_CLASSES:
                    fits[name] = kind.fit(train, [fit.oof_scores for fit in fits.values()], random, n_jobs)
            scores = np.stack([fit.oof_scores for fit in fits.values()], axis=2)
            stacker = SoftmaxStacker.fit(scores, train.codes, train.weights)
        members = {name: fit.member for name, fit in fits.items()}
        gains = np.sum([own / (own.sum() or 1) for *_, own in fits.values() if own is not None], axis=0)
        return cls(train, members, stacker, gains), np.exp(stacker.log_proba(scores))

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        return np.stack([member.scores(points, n_jobs) for member in self.members.values()], axis=2)

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        return np.exp(self.stacker.log_proba(self.scores(points, n_jobs)))

    def similarity(self, points: Points) -> Floats:
        """(points, train): the forest's proximity, plus a kernel on each class's nearest samples.

        The other members' most influential samples are those they get wrong, which are unlike the query.
        """
        similarity = cast(ExtraTreesMember, self.members["leaves"]).proximity(points)
        scales = self.gains + 1e-3 * (self.gains.mean() or 1)
        queries, known = ranks_of(points) * scales, ranks_of(self.train.rows) * scales
        for code in range(self.train.n_classes):
            own = self.train.codes == code
            distances = cdist(queries, known[own], "cityblock")
            distances -= distances.min(axis=1, keepdims=True)
            last = min(_N_NEAREST, own.sum()) - 1
            widths = np.partition(distances, last, axis=1)[:, [last]] / 2 + 1e-3 * scales.sum()
            kernel = self.train.balanced_weights[own] * np.exp(-distances / widths)
            similarity[:, own] += _NEAREST_SHARE * kernel / kernel.sum(axis=1, keepdims=True)
        return similarity

    def export(self) -> dict[str, Any]:
        saved = {"members": list(self.members), "gains": self.gains, **self.stacker.export("blend")}
        for name, member in self.members.items():
            saved |= member.export(name)
        return saved

    @classmethod
    def restore(cls, state: SavedState, train: TrainingSet) -> Self:
        names = state.values("members", str)
        state.require("leaves" in names and set(names) <= set(MEMBERS), "members", "are unknown")
        members = {name: MEMBERS[name].restore(state, name, train) for name in names}
        stacker = SoftmaxStacker.restore(state, "blend", train.n_classes, len(members))
        gains = state.array("gains", (train.rows.shape[1] // 2,), low=0, high=1e200)
        return cls(train, members, stacker, gains)


@dataclass(frozen=True, eq=False)
class RareModel:
    """Classes with under 3 samples (not `learned`) use a KDE fallback; the ensemble predicts the others."""

    features: FeatureTransform
    train: TrainingSet
    learned: Booleans
    ensemble: StackedEnsemble | None

    @classmethod
    def fit(
        cls, train: TrainingSet, n_classes: int, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, HeldOut | None]:
        features = FeatureTransform.fit(np.asarray(train.rows, np.float64))
        train = replace(train, rows=features.transform(train.rows))
        learned = train.units_by_class(n_classes) >= MIN_CLASS_SIZE
        if learned.sum() < 2:
            return cls(features, train, np.zeros(n_classes, bool), None), None
        chosen = learned[train.codes]
        ensemble, own = StackedEnsemble.fit(train.take(chosen), random, n_jobs)
        proba = np.zeros((len(own), n_classes))
        proba[:, learned] = own
        held_out = HeldOut(proba, train.codes[chosen], train.weights[chosen], "rows", ensemble.train.units)
        return cls(features, train, learned, ensemble), held_out

    @cached_property
    def class_weights(self) -> Floats:
        return np.asarray(np.bincount(self.train.codes, self.train.weights, len(self.learned)), np.float64)

    @cached_property
    def _fallback(self) -> KDEFallback | None:
        is_scarce = ~self.learned & (self.class_weights > 0)
        return KDEFallback(self.train, is_scarce) if is_scarce.any() else None

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        if self._fallback is None:
            proba, rest = np.zeros((len(points), len(self.learned))), np.ones((len(points), 1))
        else:
            proba = self._fallback.proba(points, n_jobs)
            rest = proba[:, self.learned].sum(axis=1, keepdims=True)
        if self.ensemble is not None:
            proba[:, self.learned] = np.minimum(rest, 1) * self.ensemble.proba(points, n_jobs)
        return proba

    def similarity_weights(self, points: Points, n_jobs: int | None) -> Floats:
        """(points, train): each class's probability, shared among its samples by similarity."""
        codes = self.train.codes
        shared = (
            np.zeros((len(points), len(codes)))
            if self._fallback is None
            else self._fallback.log_similarity(points)
        )
        if self.ensemble is not None:
            shared[:, self.learned[codes]] = self.ensemble.similarity(points)
        proba = self.proba(points, n_jobs)
        for code in np.flatnonzero(self.class_weights):
            near = shared[:, codes == code]
            shares = near / near.sum(axis=1, keepdims=True) if self.learned[code] else softmax(near, axis=1)
            shared[:, codes == code] = proba[:, [code]] * shares
        return shared

    @property
    def column_gains(self) -> Floats:
        """How much each encoded column helps to tell the classes apart."""
        return np.ones(len(self.features.sizes)) if self.ensemble is None else self.ensemble.gains

    def export(self) -> dict[str, Any]:
        saved = {"points": self.train.rows, "codes": self.train.codes, "weights": self.train.weights}
        ensemble = {} if self.ensemble is None else self.ensemble.export()
        return saved | {"learned": self.learned} | self.features.export() | ensemble

    @classmethod
    def restore(cls, state: SavedState, n_columns: int, n_classes: int) -> Self:
        codes = state.indices("codes", ("examples",), n_classes)
        train = TrainingSet(
            state.array("points", ("examples", 2 * n_columns), np.float32, low=-1e6, high=1e6),
            codes,
            state.array("weights", ("examples",), low=5e-324, high=1e100),
            np.arange(len(codes)),
        )
        learned, present = (
            state.array("learned", (n_classes,), bool),
            np.bincount(codes, minlength=n_classes) > 0,
        )
        state.require(present.sum() > 1, "codes", "hold fewer than two classes")
        state.require(learned.sum() != 1 and present[learned].all(), "learned", "disagrees with the rows")
        ensemble = StackedEnsemble.restore(state, train.take(learned[codes])) if learned.any() else None
        return cls(FeatureTransform.restore(state, n_columns), train, learned, ensemble)


@cache
def _libraries() -> ThreadpoolController:
    """Finding the loaded libraries takes longer than a small fit."""
    return ThreadpoolController()
