"""The members together: each learns its own idea of near, and held-out rows decide how much each counts."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self, cast

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from rarekin.arrays import Floats
from rarekin.estimators.rare.boosted import Boosted, DeepBoosted, ShallowBoosted
from rarekin.estimators.rare.densities import Densities
from rarekin.estimators.rare.examples import Examples
from rarekin.estimators.rare.leaves import Leaves
from rarekin.estimators.rare.views import Points, ranks_of
from rarekin.scoring.stacking import SoftmaxStacker
from rarekin.state import SavedState

Member = Leaves | Boosted | Densities

_KINDS: dict[str, type[Member]] = {
    "leaves": Leaves,
    "shallow": ShallowBoosted,
    "deep": DeepBoosted,
    "densities": Densities,
}
# The other members hold a contest for each class, so past this the forest votes alone.
_MOST_CONTESTS = 30
# In an explanation, about this many rows of each class share these votes, beside the forest's 1.
_ALIKE_ROWS = 10
_ALIKE_VOTES = 0.3


@dataclass(frozen=True, eq=False)
class Committee:
    """Each member gives `scores` of (points, classes). `gains` says how much each column helped the trees."""

    examples: Examples
    members: dict[str, Member]
    blend: SoftmaxStacker
    gains: Floats

    @classmethod
    def fit(cls, examples: Examples, random: np.random.Generator, n_jobs: int | None) -> tuple[Self, Floats]:
        """Also gives each row's held-out probabilities."""
        # BLAS rounds in another way for each number of threads, and gains little from them at these sizes.
        with _libraries().limit(limits=1, user_api="blas"):
            members, scores, gains = fit_members(examples, random, n_jobs)
            blend = SoftmaxStacker.fit(scores, examples.codes, examples.weights)
        return cls(examples, members, blend, gains), np.exp(blend.log_proba(scores))

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        return np.stack([member.scores(points, n_jobs) for member in self.members.values()], axis=2)

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        return np.exp(self.blend.log_proba(self.scores(points, n_jobs)))

    def nearness(self, points: Points) -> Floats:
        """(points, examples): the forest's votes, and some more for each class's most alike rows.

        The other members lean most on the rows that they get wrong, which are the least like the query.
        """
        nearness = cast(Leaves, self.members["leaves"]).votes(points)
        scales = self.gains + 1e-3 * (self.gains.mean() or 1)
        asked, known = ranks_of(points) * scales, ranks_of(self.examples.rows) * scales
        for code in range(self.examples.n_classes):
            own = self.examples.codes == code
            gaps = cdist(asked, known[own], "cityblock")
            gaps -= gaps.min(axis=1, keepdims=True)
            last = min(_ALIKE_ROWS, own.sum()) - 1
            widths = np.partition(gaps, last, axis=1)[:, [last]] / 2 + 1e-3 * scales.sum()
            likeness = self.examples.even_weights[own] * np.exp(-gaps / widths)
            nearness[:, own] += _ALIKE_VOTES * likeness / likeness.sum(axis=1, keepdims=True)
        return nearness

    def export(self) -> dict[str, Any]:
        saved = {"members": list(self.members), "gains": self.gains, **self.blend.export("blend")}
        for name, member in self.members.items():
            saved |= member.export(name)
        return saved

    @classmethod
    def restore(cls, state: SavedState, examples: Examples) -> Self:
        names = state.values("members", str)
        state.require("leaves" in names and set(names) <= set(_KINDS), "members", "are unknown")
        members = {name: _KINDS[name].restore(state, name, examples) for name in names}
        blend = SoftmaxStacker.restore(state, "blend", examples.n_classes, len(members))
        gains = state.array("gains", (examples.rows.shape[1] // 2,), low=0, high=1e200)
        return cls(examples, members, blend, gains)


def fit_members(
    examples: Examples, random: np.random.Generator, n_jobs: int | None
) -> tuple[dict[str, Member], Floats, Floats]:
    """The members, their held-out scores as (rows, classes, members), and each column's gain."""
    members: dict[str, Member] = {}
    scores, gains = {}, {}
    members["leaves"], scores["leaves"], gains["leaves"] = Leaves.fit(examples, random, n_jobs)
    if examples.n_classes <= _MOST_CONTESTS:
        for name, kind in (("shallow", ShallowBoosted), ("deep", DeepBoosted)):
            members[name], scores[name], gains[name] = kind.fit(examples, random, n_jobs)
        members["densities"], scores["densities"] = Densities.fit(examples, scores["leaves"], random, n_jobs)
    shares = np.sum([own / (own.sum() or 1) for own in gains.values()], axis=0)
    return members, np.stack(list(scores.values()), axis=2), shares


@cache
def _libraries() -> ThreadpoolController:
    """Finding the loaded libraries takes longer than a small fit."""
    return ThreadpoolController()
