"""The member for which rows are near when they share a leaf."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rarekin.arrays import Floats
from rarekin.estimators.rare.examples import Examples
from rarekin.estimators.rare.views import Points, column_odds
from rarekin.state import SavedState
from rarekin.trees.forest import Forest, Trials

_FOLDS = 5
_ROUNDS = 30
_PAIRED_SHARE = 0.5
# Added to each class's share of the votes, so that no class is ever ruled out.
_DOUBT = 0.01


@dataclass(frozen=True, eq=False)
class Leaves:
    """A forest. Each tree leaves out one fold, and scores it."""

    forest: Forest

    @classmethod
    def fit(
        cls, examples: Examples, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, Floats, Floats]:
        folds = (examples.folds(_FOLDS, random) for _ in range(_ROUNDS))
        bags = np.concatenate([fold != np.arange(_FOLDS)[:, None] for fold in folds])
        n_tried = round(np.sqrt(examples.rows.shape[1])) + 2
        trials = Trials(n_tried, _PAIRED_SHARE, column_odds(examples.rows).cumsum())
        forest, gains = Forest.grow(
            examples.rows, examples.codes, examples.even_weights, bags, trials, random, n_jobs
        )
        held_out = _logs(forest.class_votes(examples.rows, n_jobs, ~bags))
        return cls(forest), held_out, gains.reshape(2, -1).sum(axis=0)

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        return _logs(self.forest.class_votes(points, n_jobs))

    def votes(self, points: Points) -> Floats:
        """(points, examples): each row's share of all the trees' votes."""
        return self.forest.row_votes(points) / len(self.forest.nodes.roots)

    def export(self, name: str) -> dict[str, Any]:
        return self.forest.export(name)

    @classmethod
    def restore(cls, state: SavedState, name: str, examples: Examples) -> Self:
        return cls(Forest.restore(state, name, examples.codes, examples.even_weights, examples.rows.shape[1]))


def _logs(votes: Floats) -> Floats:
    return np.asarray(np.log(votes / votes.sum(axis=1, keepdims=True) + _DOUBT))
