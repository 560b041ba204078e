"""The member that compares class densities, under a distance that it learns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from rarekin.arrays import Floats
from rarekin.engine.densities import KernelIndex
from rarekin.engine.threads import run_blocks
from rarekin.estimators.rare.contests import class_scores, contenders
from rarekin.estimators.rare.examples import Codes, Examples
from rarekin.estimators.rare.maps import learn_map, whitening
from rarekin.estimators.rare.views import Points, values_of
from rarekin.state import SavedState

_FOLDS = 5
# How many rows get a vote in one field: at least, and at most. Several contests share the cost, its cube.
_CORE_ROWS = (400, 800)


@dataclass(frozen=True, eq=False)
class Field:
    """Sums of `strengths * exp(-distance)` over the `core` rows, with distances taken after a linear `map`.

    `strengths` is (contests, core rows): above 0 for a contender's rows, and below for the others. So a
    contest's log odds are one side's density less the other's, plus its entry in `levels`.
    """

    examples: Examples
    map: Floats
    core: Codes
    strengths: Floats
    levels: Floats

    def log_odds(self, points: Points, n_jobs: int | None) -> Floats:
        mapped = self._mapped(points)
        sums = np.exp([[side.log_sums(mapped, n_jobs=n_jobs) for side in sides] for sides in self._sides])
        return np.asarray((sums[:, 0] - sums[:, 1]).T + self.levels)

    def _mapped(self, points: Points) -> Floats:
        # One product for each row, so that its rounding is the same in any batch.
        return np.asarray((values_of(points)[:, None].astype(np.float64) @ self.map)[:, 0])

    @cached_property
    def _sides(self) -> list[list[KernelIndex]]:
        centres = self._mapped(self.examples.rows[self.core])

        def side(weights: Floats) -> KernelIndex:
            # An index needs a row, so an empty side keeps one of no weight.
            kept = weights >= min(weights.max(), 1e-300)
            return KernelIndex(centres[kept], np.maximum(weights[kept], 0), "exponential", rtol=0)

        return [[side(own), side(-own)] for own in self.strengths]

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.{part}": getattr(self, part) for part in ("map", "core", "strengths", "levels")}

    @classmethod
    def restore(cls, state: SavedState, name: str, examples: Examples) -> Self:
        width, n_contests = values_of(examples.rows).shape[1], len(contenders(examples))
        linear_map = state.array(f"{name}.map", (width, f"{name} directions"), low=-1e20, high=1e20)
        core = state.indices(f"{name}.core", (f"{name} core",), len(examples.codes))
        state.require(linear_map.size and core.size, f"{name}.core", "is empty")
        return cls(
            examples,
            linear_map,
            core,
            state.array(f"{name}.strengths", (n_contests, len(core)), low=-1e20, high=1e20),
            state.array(f"{name}.levels", (n_contests,), low=-1e20, high=1e20),
        )


@dataclass(frozen=True, eq=False)
class Densities:
    """For each fold, a field that was learned without it. New rows get their mean."""

    examples: Examples
    fields: list[Field]

    @classmethod
    def fit(
        cls, examples: Examples, hints: Floats, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, Floats]:
        """`hints` are another member's held-out scores, which show the rows near a border."""
        values, codes = values_of(examples.rows), examples.codes
        start, spread = whitening(values, random)
        folds, offsets = examples.folds(_FOLDS, random), random.random(_FOLDS)
        doubts = np.sqrt(1.01 - softmax(hints, axis=1)[np.arange(len(codes)), codes])
        held_out = np.empty((len(codes), len(contenders(examples))))
        most = max(_CORE_ROWS[0], _CORE_ROWS[1] / np.cbrt(held_out.shape[1]))

        def learn(fold: int) -> Field:
            kept, left_out = np.flatnonzero(folds != fold), folds == fold
            drawn, chances = _draw_core(codes[kept], doubts[kept], most, offsets[fold])
            core = kept[drawn]
            truths = codes[core] == np.array(contenders(examples))[:, None]
            weights = examples.even_weights[core] / chances
            stretch, strengths, levels = learn_map(values[core] @ start, spread, truths, weights)
            field = Field(examples, start @ stretch, core, strengths, levels)
            if left_out.any():
                held_out[left_out] = field.log_odds(examples.rows[left_out], 1)
            return field

        fields = run_blocks(learn, range(_FOLDS), n_jobs, "Learning distances")
        return cls(examples, fields), class_scores(held_out, examples)

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        log_odds = sum(field.log_odds(points, n_jobs) for field in self.fields)
        return class_scores(np.asarray(log_odds / _FOLDS), self.examples)

    def export(self, name: str) -> dict[str, Any]:
        saved: dict[str, Any] = {}
        for fold, field in enumerate(self.fields):
            saved |= field.export(f"{name}.{fold}")
        return saved

    @classmethod
    def restore(cls, state: SavedState, name: str, examples: Examples) -> Self:
        return cls(examples, [Field.restore(state, f"{name}.{fold}", examples) for fold in range(_FOLDS)])


def _draw_core(codes: Codes, doubts: Floats, most: float, offset: float) -> tuple[Codes, Floats]:
    """The rows that get a vote, mostly rare or hard ones, and the chance that each had."""
    sizes = np.bincount(codes)
    n_wanted = np.clip(2.5 * (len(codes) - sizes.max()), _CORE_ROWS[0], most)
    chances = np.where(codes == sizes.argmax(), doubts, np.maximum(doubts, 0.5))
    for _ in range(20):
        chances = np.minimum(chances * n_wanted / chances.sum(), 1)
    order = np.lexsort([doubts, codes])
    drawn = order[np.diff(np.floor(chances[order].cumsum() + offset), prepend=0) > 0]
    return drawn, chances[drawn]
