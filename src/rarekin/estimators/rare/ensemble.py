"""The stacked ensemble, and the whole model of encoded rows that holds it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from rarekin.core.arrays import Booleans, Floats
from rarekin.core.state import SavedState
from rarekin.estimators.rare.features import FeatureTransform, Points
from rarekin.estimators.rare.few_shot import KDEFallback
from rarekin.estimators.rare.kernel_member import KernelMember
from rarekin.estimators.rare.members import DeepBoosting, ExtraTreesMember, Member, MemberFit, ShallowBoosting
from rarekin.estimators.rare.pockets import Pockets
from rarekin.estimators.rare.point_model import N_NEAREST, PointModel
from rarekin.estimators.rare.training_set import TrainingSet
from rarekin.scoring.metrics import ThresholdCurve
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.splits import MIN_CLASS_SIZE
from rarekin.scoring.stacking import SoftmaxStacker

# In the order of fitting, under the names that model files know them by.
MEMBERS: dict[str, type[Member]] = {
    "leaves": ExtraTreesMember,
    "shallow": ShallowBoosting,
    "deep": DeepBoosting,
    "densities": KernelMember,
}
# The nearest samples of each class share this much similarity, beside the forest's 1.
_NEAREST_SHARE = 0.3
# The member that may answer alone, from this many samples up, for one of these shares of the rows.
_GATE, _MIN_GATED_SAMPLES, _GATED_SHARES = "shallow", 10_000, (0.5, 0.7, 0.8, 0.9, 0.95)
_MAX_GATED_RISK = 0.02
# What that may cost, in AUC and in average precision.
_GATE_TOLERANCE = (2e-3, 1e-3)


class Gate(NamedTuple):
    """An early exit: one member answers alone where it leaves under `threshold` to the minority classes."""

    stacker: SoftmaxStacker
    majority: int
    threshold: float

    @classmethod
    def fit(cls, scores: Floats, proba: Floats, train: TrainingSet) -> Self | None:
        """The widest gate that costs next to nothing, by the out-of-fold scores."""
        weights, majority = train.weights, int(np.bincount(train.codes, train.weights).argmax())
        stacker, truth = SoftmaxStacker.fit(scores[:, :, None], train.codes, weights), train.codes != majority
        alone = 1 - np.exp(stacker.log_proba(scores[:, :, None])[:, majority])
        together = 1 - proba[:, majority]
        best = np.array(ThresholdCurve(together).auc_and_average_precision(truth, weights))
        highest = min(np.average(truth, weights=weights), _MAX_GATED_RISK)
        cuts = np.quantile(alone, _GATED_SHARES, weights=weights, method="inverted_cdf")
        for threshold in np.unique(cuts.clip(0, highest))[::-1]:
            curve = ThresholdCurve(np.where(alone < threshold, alone, together))
            if (best - curve.auc_and_average_precision(truth, weights) < _GATE_TOLERANCE).all():
                return cls(stacker, majority, float(threshold))
        return None

    def apply(self, scores: Floats) -> tuple[Floats, Booleans]:
        """The member's own probabilities, and the rows that need the whole ensemble."""
        proba = np.exp(self.stacker.log_proba(scores[:, :, None]))
        return proba, 1 - proba[:, self.majority] >= self.threshold


@dataclass(frozen=True, eq=False)
class StackedEnsemble:
    """Members whose out-of-fold scores fitted the stacker. `gains` holds each feature's importance.

    If it `clips`, a value beyond the training range counts as the end of that range.
    """

    train: TrainingSet
    members: dict[str, Member]
    stacker: SoftmaxStacker
    gains: Floats
    gate: Gate | None
    clips: bool

    @classmethod
    def fit(
        cls, train: TrainingSet, class_scales: Floats, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, Floats]:
        """Also gives each sample's out-of-fold probabilities.

        `class_scales` are factors on whole classes' weights. They shift the log odds, and change nothing
        else.
        """
        with single_threaded_blas():
            fits: dict[str, MemberFit] = {}
            for name, kind in MEMBERS.items():
                if kind.suits(train):
                    fits[name] = kind.fit(train, [fit.oof_scores for fit in fits.values()], random, n_jobs)
            scores = np.stack([fit.oof_scores for fit in fits.values()], axis=2)
            stacker = SoftmaxStacker.fit(scores, train.codes, train.weights / class_scales[train.codes])
            if (class_scales != class_scales[0]).any():
                stacker = stacker.with_priors(scores, train.codes, train.weights)
            proba, gate = np.exp(stacker.log_proba(scores)), None
            if len(proba) >= _MIN_GATED_SAMPLES and _GATE in fits:
                gate = Gate.fit(fits[_GATE].oof_scores, proba, train)
        if gate is not None:
            alone, passes = gate.apply(fits[_GATE].oof_scores)
            proba[~passes] = alone[~passes]
        members = {name: fit.member for name, fit in fits.items()}
        gains = np.sum([own / (own.sum() or 1) for *_, own in fits.values() if own is not None], axis=0)
        return cls(train, members, stacker, gains, gate, clips=True), proba

    def scores(self, points: Points, n_jobs: int | None, **known: Floats) -> Floats:
        """(points, classes, members)."""
        members = self.members.items()
        return np.stack(
            [known[n] if n in known else member.scores(points, n_jobs) for n, member in members], axis=2
        )

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        if self.clips:
            points = self.train.clipped(points)
        if self.gate is None:
            return np.exp(self.stacker.log_proba(self.scores(points, n_jobs)))
        first = self.members[_GATE].scores(points, n_jobs)
        proba, passes = self.gate.apply(first)
        if passes.any():
            scores = self.scores(points[passes], n_jobs, **{_GATE: first[passes]})
            proba[passes] = np.exp(self.stacker.log_proba(scores))
        return proba

    def similarity(self, points: Points, distances: Floats, forest_share: float) -> Floats:
        """(points, train): the forest's proximity, plus a kernel on each class's nearest samples.

        The other members' most influential samples are those they get wrong, which are unlike the query.
        """
        similarity = forest_share * cast(ExtraTreesMember, self.members["leaves"]).proximity(points)
        for code in range(self.train.n_classes):
            own = self.train.codes == code
            beyond = distances[:, own] - distances[:, own].min(axis=1, keepdims=True)
            last = min(N_NEAREST, own.sum()) - 1
            widths = np.partition(beyond, last, axis=1)[:, [last]] / 2 + 1e-3
            kernel = self.train.balanced_weights[own] * np.exp(-beyond / widths)
            similarity[:, own] += _NEAREST_SHARE * kernel / kernel.sum(axis=1, keepdims=True)
        return similarity

    def export(self) -> dict[str, Any]:
        saved = {"members": list(self.members), "gains": self.gains, **self.stacker.export("blend")}
        for name, member in self.members.items():
            saved |= member.export(name)
        if (gate := self.gate) is not None:
            saved |= gate.stacker.export("gate") | {
                "gate.majority": gate.majority,
                "gate.threshold": gate.threshold,
            }
        return saved | {"clips": self.clips or None}

    @classmethod
    def restore(cls, state: SavedState, train: TrainingSet) -> Self:
        names = state.values("members", str)
        state.require("leaves" in names and set(names) <= set(MEMBERS), "members", "are unknown")
        members = {name: MEMBERS[name].restore(state, name, train) for name in names}
        stacker = SoftmaxStacker.restore(state, "blend", train.n_classes, len(members))
        gains, gate = state.array("gains", (train.rows.shape[1] // 2,), low=0, high=1e200), None
        if state.has("gate.threshold"):
            state.require(_GATE in names, "gate", "has no member")
            gate = Gate(
                SoftmaxStacker.restore(state, "gate", train.n_classes, 1),
                state.integer("gate.majority", high=train.n_classes - 1),
                state.number("gate.threshold", 0, 1),
            )
        return cls(train, members, stacker, gains, gate, state.has("clips"))


@dataclass(frozen=True, eq=False)
class RareModel(PointModel):
    """Classes with under 3 samples (not `learned`) use a KDE fallback; the ensemble predicts the others."""

    learned: Booleans
    ensemble: StackedEnsemble | None
    # If there are any, the ensemble's points are extended by their rates.
    pockets: Pockets | None = None

    @classmethod
    def fit(
        cls, train: TrainingSet, class_scales: Floats, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, Floats, HeldOut | None]:
        """Also gives out-of-fold probabilities: of every sample, and of those in the learned classes."""
        features, n_classes = FeatureTransform.fit(np.asarray(train.rows, np.float64)), len(class_scales)
        train = replace(train, rows=features.transform(train.rows))
        learned = train.units_by_class(n_classes) >= MIN_CLASS_SIZE
        if learned.sum() < 2:
            model = cls(features, train, np.zeros(n_classes, bool), None)
            return model, np.tile(model.class_weights / train.weights.sum(), (len(train.codes), 1)), None
        chosen, oof = learned[train.codes], np.zeros((len(train.codes), n_classes))
        ensemble, oof[np.ix_(chosen, learned)] = StackedEnsemble.fit(
            train.take(chosen), class_scales[learned], random, n_jobs
        )
        if not chosen.all():
            oof[np.ix_(~chosen, learned)] = ensemble.proba(train.rows[~chosen], n_jobs)
        held_out = HeldOut(
            oof[chosen], train.codes[chosen], train.weights[chosen], "rows", ensemble.train.units
        )
        return cls(features, train, learned, ensemble), oof, held_out

    def with_pockets(
        self, pockets: Pockets, class_scales: Floats, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, Floats]:
        """Fitted again with their rates, and its out-of-fold probabilities. Every class must be learned."""
        train = replace(pockets.train, is_encoded=True)
        ensemble, oof = StackedEnsemble.fit(train, class_scales, random, n_jobs)
        return replace(self, ensemble=ensemble, pockets=pockets), oof

    def extended(self, points: Points, n_jobs: int | None) -> Points:
        """The points as the ensemble takes them."""
        return points if self.pockets is None else self.pockets.extended(points, n_jobs)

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
            learned = self.ensemble.proba(self.extended(points, n_jobs), n_jobs)
            proba[:, self.learned] = np.minimum(rest, 1) * learned
        return proba

    def distances(self, points: Points) -> Floats:
        """Samples outside the point's neighbourhood in a pocket are farther, by that pocket's importance."""
        distances = super().distances(points)
        for pocket, share in zip(self.pockets.pockets if self.pockets else (), self._gains[1], strict=True):
            distances += share * pocket.remoteness(points)
        return distances

    def similarity_weights(
        self, points: Points, overlap: Floats, overlap_share: float, n_jobs: int | None
    ) -> Floats:
        """(points, train): each class's probability, shared among its samples by similarity.

        `overlap` shortens the distances. The forest knows nothing of it, so it gives way by `overlap_share`.
        It gives way to the pockets too, as it takes samples of equal rates in other pockets for alike.
        """
        codes = self.train.codes
        shared = (
            np.zeros((len(points), len(codes)))
            if self._fallback is None
            else self._fallback.log_similarity(points)
        )
        if self.ensemble is not None:
            distances = (self.distances(points) - overlap)[:, self.learned[codes]]
            forest_share = ((1 - overlap_share) * (1 - self._gains[1].sum())) ** 4
            shared[:, self.learned[codes]] = self.ensemble.similarity(
                self.extended(points, n_jobs), distances, forest_share
            )
        proba = self.proba(points, n_jobs)
        for code in np.flatnonzero(self.class_weights):
            near = shared[:, codes == code]
            shares = near / near.sum(axis=1, keepdims=True) if self.learned[code] else softmax(near, axis=1)
            shared[:, codes == code] = proba[:, [code]] * shares
        return shared

    @property
    def column_gains(self) -> Floats:
        return self._gains[0]

    @cached_property
    def _gains(self) -> tuple[Floats, Floats]:
        gains = np.ones(len(self.features.sizes)) if self.ensemble is None else self.ensemble.gains
        return (gains, np.zeros(0)) if self.pockets is None else self.pockets.split_gains(gains)

    def export(self) -> dict[str, Any]:
        saved = {"points": self.train.rows, "codes": self.train.codes, "weights": self.train.weights}
        ensemble = {} if self.ensemble is None else self.ensemble.export()
        return (
            saved
            | {"learned": self.learned, "factors": self.train.factors}
            | self.features.export()
            | ensemble
            | ({} if self.pockets is None else self.pockets.export())
        )

    @classmethod
    def restore(cls, state: SavedState, n_columns: int, n_classes: int) -> Self:
        codes = state.indices("codes", ("examples",), n_classes)
        train = TrainingSet(
            state.array("points", ("examples", 2 * n_columns), np.float32, low=-1e6, high=1e6),
            codes,
            state.array("weights", ("examples",), low=5e-324, high=1e100),
            np.arange(len(codes)),
            state.array("factors", ("examples",), low=1e-100, high=1e100) if state.has("factors") else None,
        )
        learned = state.array("learned", (n_classes,), bool)
        present = np.bincount(codes, minlength=n_classes) > 0
        state.require(present.sum() > 1, "codes", "hold fewer than two classes")
        state.require(learned.sum() != 1 and present[learned].all(), "learned", "disagrees with the rows")
        pockets = Pockets.restore(state, train) if state.has("pockets") else None
        state.require(pockets is None or learned.all(), "pockets", "need every class")
        extended = train if pockets is None else pockets.train
        ensemble = StackedEnsemble.restore(state, extended.take(learned[codes])) if learned.any() else None
        features = FeatureTransform.restore(state, n_columns)
        return cls(features=features, train=train, learned=learned, ensemble=ensemble, pockets=pockets)


def single_threaded_blas() -> AbstractContextManager[object]:
    """BLAS rounds in another way for each number of threads, and gains little from them at these sizes."""
    return cast(AbstractContextManager[object], _libraries().limit(limits=1, user_api="blas"))


@cache
def _libraries() -> ThreadpoolController:
    """Finding the loaded libraries takes longer than a small fit."""
    return ThreadpoolController()
