"""One run of boosting: its growth, its log odds and its saved form."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from rarekin.engine.compiler import read_only
from rarekin.state import SavedState
from rarekin.trees.forest.boosting import Levels, Pace, add_values, boost
from rarekin.trees.forest.chance import Array

# A leaf's number is one byte.
_DEEPEST = 8


class Lesson(NamedTuple):
    """Rows as a float32 `table` of (columns, rows), with the `truth` to learn."""

    table: Array
    truth: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    levels: Levels

    @classmethod
    def grow(
        cls, lesson: Lesson, n_trees: int, depth: int, pace: Pace, column_odds: Array, seed: int
    ) -> tuple[Self, Array]:
        """Also gives each column's gain. `column_odds` say how often each is tried at first, and sum to 1."""
        columns, partners = np.zeros((2, n_trees, depth), np.int32)
        slopes, thresholds = np.zeros((2, n_trees, depth), np.float32)
        levels = Levels(columns, partners, slopes, thresholds, np.zeros((n_trees, 1 << depth), np.float32))
        table, truth, weights = map(read_only, lesson)
        odds = np.full(len(truth), (weights[truth].sum() + 0.5) / (weights[~truth].sum() + 0.5))
        gains = np.zeros(len(table))
        boost(table, truth, weights, read_only(column_odds), pace, seed, levels, odds, gains)
        return cls(levels), gains

    def log_odds(self, queries: Array) -> Array:
        """How far the trees move the log odds from their start. `queries` is float32, (columns, queries)."""
        moved = np.zeros(queries.shape[1])
        add_values(Levels(*map(read_only, self.levels)), read_only(queries), moved)
        return moved

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.{part}": array for part, array in self.levels._asdict().items()}

    @classmethod
    def restore(cls, state: SavedState, name: str, n_columns: int) -> Self:
        columns = state.indices(f"{name}.columns", (f"{name} trees", f"{name} depth"), n_columns, np.int32)
        n_trees, depth = columns.shape
        state.require(depth <= _DEEPEST, f"{name}.columns", "make too deep a tree")
        levels = Levels(
            columns,
            state.indices(f"{name}.partners", columns.shape, n_columns, np.int32),
            state.array(f"{name}.slopes", columns.shape, np.float32, low=-1, high=1),
            state.array(f"{name}.thresholds", columns.shape, np.float32),
            state.array(f"{name}.values", (n_trees, 1 << depth), np.float32, low=-10, high=10),
        )
        return cls(levels)
