"""The members that boost trees."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from rarekin.arrays import Floats
from rarekin.engine.threads import run_blocks, spans
from rarekin.estimators.rare.contests import class_scores, contenders
from rarekin.estimators.rare.examples import Examples
from rarekin.estimators.rare.views import Points, column_odds, values_of
from rarekin.state import SavedState
from rarekin.trees.forest import BoostedTrees, Lesson, Pace

_FOLDS = 5
_QUERIES_IN_A_BLOCK = 4096
# The smaller side's weights are raised by this power of the imbalance.
_BALANCE = 0.5
# Between these numbers of rows, the trees grow to two levels deeper and twice as many.
_GROWING_ROWS = (4000, 64_000)
# Past this many columns, more questions are tried, so that each column still gets its turns.
_WIDE = 200


@dataclass(frozen=True, eq=False)
class Boosted:
    """For each contest and fold, trees that were boosted without that fold. New rows get their mean."""

    DEPTH: ClassVar[int]
    N_TREES: ClassVar[int]
    # Its `n_judged` is multiplied by the root of the number of rows.
    PACE: ClassVar[Pace]

    examples: Examples
    runs: dict[tuple[int, int], BoostedTrees]

    @classmethod
    def fit(
        cls, examples: Examples, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, Floats, Floats]:
        folds, table, n_rows = examples.folds(_FOLDS, random), _table_of(examples.rows), len(examples.codes)
        runs = _runs(examples)
        seeds = [int(random.integers(1 << 62)) for _ in runs]
        pace = cls.PACE._replace(
            n_tried=int(cls.PACE.n_tried * max(1, len(table) / _WIDE)),
            n_judged=int(min(0.4 * n_rows + 1, cls.PACE.n_judged * np.sqrt(n_rows))),
        )
        growth = np.interp(np.log(n_rows), np.log(_GROWING_ROWS), (0, 1))
        shape = round(cls.N_TREES * (1 + growth)), cls.DEPTH + round(2 * growth)

        def lesson_of(number: int) -> Lesson:
            contender, fold = runs[number]
            truth = examples.codes == contender
            balance = np.where(truth, (1 / truth.mean() - 1) ** _BALANCE, 1)
            return Lesson(table, truth, examples.even_weights * balance * (folds != fold))

        grown, gains = BoostedTrees.grow(lesson_of, seeds, shape, pace, column_odds(examples.rows), n_jobs)
        member = cls(examples, dict(zip(runs, grown, strict=True)))
        held_out = np.zeros((n_rows, examples.n_classes))
        for (contender, fold), trees in member.runs.items():
            held_out[folds == fold, contender] = trees.log_odds(_table_of(examples.rows[folds == fold]))
        return member, class_scores(held_out[:, contenders(examples)], examples), gains

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        log_odds = np.zeros((len(points), self.examples.n_classes))

        def walk(block: slice) -> None:
            queries = _table_of(points[block])
            for (contender, _), trees in self.runs.items():
                log_odds[block, contender] += trees.log_odds(queries) / _FOLDS

        run_blocks(walk, spans(len(points), _QUERIES_IN_A_BLOCK), n_jobs, "Walking boosted trees")
        return class_scores(log_odds[:, contenders(self.examples)], self.examples)

    def export(self, name: str) -> dict[str, Any]:
        saved: dict[str, Any] = {}
        for (contender, fold), trees in self.runs.items():
            saved |= trees.export(f"{name}.{contender}.{fold}")
        return saved

    @classmethod
    def restore(cls, state: SavedState, name: str, examples: Examples) -> Self:
        width = values_of(examples.rows).shape[1]
        runs = {
            run: BoostedTrees.restore(state, f"{name}.{run[0]}.{run[1]}", width) for run in _runs(examples)
        }
        return cls(examples, runs)


class ShallowBoosted(Boosted):
    """Finds what columns do alone, or in twos and threes."""

    DEPTH, N_TREES = 3, 200
    PACE = Pace(rate=0.1, damping=1.0, n_tried=10, n_judged=16, paired_share=0.5, adapt=0.7)


class DeepBoosted(Boosted):
    """Finds what many columns do together."""

    DEPTH, N_TREES = 5, 100
    PACE = Pace(rate=0.15, damping=0.2, n_tried=16, n_judged=12, paired_share=0.8, adapt=0.7)


def _runs(examples: Examples) -> list[tuple[int, int]]:
    return [(contender, fold) for contender in contenders(examples) for fold in range(_FOLDS)]


def _table_of(points: Points) -> Points:
    return np.ascontiguousarray(values_of(points).T)
