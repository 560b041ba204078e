"""The members together: each learns its own idea of near, and held-out rows decide how much each counts."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from rarekin.estimators.rare.blend import Blend
from rarekin.estimators.rare.boosted import Boosted, DeepBoosted, ShallowBoosted
from rarekin.estimators.rare.curves import Floats
from rarekin.estimators.rare.densities import Densities
from rarekin.estimators.rare.examples import Examples
from rarekin.estimators.rare.leaves import Leaves
from rarekin.estimators.rare.views import Points, values_of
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


@dataclass(frozen=True, eq=False)
class Committee:
    """A member gives `scores` (points, classes), and the `votes` (points, examples) that those come from."""

    examples: Examples
    members: dict[str, Member]
    blend: Blend
    gains: Floats

    @classmethod
    def fit(cls, examples: Examples, random: np.random.Generator, n_jobs: int | None) -> tuple[Self, Floats]:
        """Also gives each row's held-out probabilities."""
        # BLAS rounds in another way for each number of threads, and gains little from them at these sizes.
        with _libraries().limit(limits=1, user_api="blas"):
            members, scores, gains = fit_members(examples, random, n_jobs)
            blend = Blend.fit(scores, examples.codes, examples.weights)
        return cls(examples, members, blend, gains), np.exp(blend.log_proba(scores))

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        return np.stack([member.scores(points, n_jobs) for member in self.members.values()], axis=2)

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        return np.exp(self.blend.log_proba(self.scores(points, n_jobs)))

    def nearness(self, points: Points) -> Floats:
        """(points, examples): each row's share of its class's votes, summed over the members by their say."""
        codes = self.examples.codes
        # A trace for every row, so that those with no vote still come nearest first.
        distances = cdist(values_of(points), values_of(self.examples.rows))
        nearness = 1e-12 * self.examples.even_weights / (1 + distances)
        for member, say in zip(self.members.values(), self.blend.slopes + 1e-3, strict=True):
            votes = member.votes(points)
            totals = np.array([np.bincount(codes, own) for own in votes])
            nearness += votes * (say / np.maximum(totals, 1e-100))[:, codes]
        return np.asarray(nearness)

    def export(self) -> dict[str, Any]:
        saved = {"members": list(self.members), "gains": self.gains, **self.blend.export("blend")}
        for name, member in self.members.items():
            saved |= member.export(name)
        return saved

    @classmethod
    def restore(cls, state: SavedState, examples: Examples) -> Self:
        names = state.values("members", str)
        state.require(names and set(names) <= set(_KINDS), "members", "are unknown")
        members = {name: _KINDS[name].restore(state, name, examples) for name in names}
        blend = Blend.restore(state, "blend", examples.n_classes, len(members))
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
