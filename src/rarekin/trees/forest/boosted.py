"""Runs of boosting: their growth on threads, their log odds and their saved form."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np

from rarekin.engine.compiler import read_only
from rarekin.engine.threads import run_blocks, spans
from rarekin.state import SavedState
from rarekin.trees.forest.boosting import Levels, Pace, add_values, boost
from rarekin.trees.forest.chance import Array

# A leaf's number is one byte.
_DEEPEST = 8
# Rows times trees: about a tenth of a second, after which Ctrl-C gets its turn.
_ROWS_IN_A_STAGE = 5_000_000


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
        cls,
        lesson_of: Callable[[int], Lesson],
        seeds: list[int],
        shape: tuple[int, int],
        pace: Pace,
        column_odds: Array,
        n_jobs: int | None,
    ) -> tuple[list[Self], Array]:
        """A run of `shape` (trees, levels) for each seed, and each column's gain in them all.

        Run i learns `lesson_of(i)`. `column_odds` say how often each column is tried at first, and sum to 1.
        """
        halt = Event()

        def run(number: int) -> tuple[Self, Array]:
            columns, partners = np.zeros((2, *shape), np.int32)
            slopes, thresholds = np.zeros((2, *shape), np.float32)
            values = np.zeros((shape[0], 1 << shape[1]), np.float32)
            levels = Levels(columns, partners, slopes, thresholds, values)
            table, truth, weights = map(read_only, lesson_of(number))
            odds = np.full(len(truth), (weights[truth].sum() + 0.5) / (weights[~truth].sum() + 0.5))
            gains, state = np.zeros(len(table)), np.full(1, seeds[number])
            with _halting(halt):
                for stage in spans(len(values), 1 + _ROWS_IN_A_STAGE // len(truth)):
                    if not halt.is_set():
                        part = Levels(*(array[stage] for array in levels))
                        boost(table, truth, weights, read_only(column_odds), pace, state, part, odds, gains)
            return cls(levels), gains

        with _halting(halt):
            runs, gains = zip(*run_blocks(run, range(len(seeds)), n_jobs, "Boosting trees"), strict=True)
        return list(runs), np.sum(gains, axis=0)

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


@contextmanager
def _halting(halt: Event) -> Iterator[None]:
    """Only the main thread hears Ctrl-C, in its own run or while it waits. It tells the other runs."""
    try:
        yield
    except KeyboardInterrupt:
        halt.set()
        raise
