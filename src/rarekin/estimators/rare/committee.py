"""The members together: each learns its own idea of near, and held-out rows decide how much each counts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rarekin.estimators.rare.blend import Blend
from rarekin.estimators.rare.curves import Floats
from rarekin.estimators.rare.examples import Examples
from rarekin.estimators.rare.leaves import Leaves
from rarekin.estimators.rare.views import Points
from rarekin.state import SavedState

MEMBERS = {"leaves": Leaves}


@dataclass(frozen=True, eq=False)
class Committee:
    examples: Examples
    members: dict[str, Leaves]
    blend: Blend
    gains: Floats

    @classmethod
    def fit(cls, examples: Examples, random: np.random.Generator, n_jobs: int | None) -> tuple[Self, Floats]:
        """Also gives each row's held-out probabilities."""
        leaves, held_out, gains = Leaves.fit(examples, random, n_jobs)
        scores = held_out[:, :, None]
        blend = Blend.fit(scores, examples.codes, examples.weights)
        return cls(examples, {"leaves": leaves}, blend, gains), np.exp(blend.log_proba(scores))

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        scores = np.stack([member.scores(points, n_jobs) for member in self.members.values()], axis=2)
        return np.exp(self.blend.log_proba(scores))

    def nearness(self, points: Points) -> Floats:
        return self.members["leaves"].nearness(points) + 1e-12 * self.examples.weights

    def export(self) -> dict[str, Any]:
        saved = {"gains": self.gains, **self.blend.export("blend")}
        for name, member in self.members.items():
            saved |= member.export(name)
        return saved

    @classmethod
    def restore(cls, state: SavedState, examples: Examples) -> Self:
        members = {name: kind.restore(state, name, examples) for name, kind in MEMBERS.items()}
        blend = Blend.restore(state, "blend", examples.n_classes, len(members))
        return cls(examples, members, blend, state.array("gains", examples.rows.shape[1:], low=0, high=1e200))
