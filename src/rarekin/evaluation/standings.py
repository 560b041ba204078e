"""How the methods stand on one score: means, wins, rank tests, and what may be concluded from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rarekin.evaluation.ranks import FriedmanResult, friedman

SCORE_NAMES = {
    "auc": "AUC",
    "ap": "average precision",
    "f1": "F1",
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
}
LEVEL = 0.05
_MOST_NAMED = 5


@dataclass(frozen=True, eq=False)
class Standing:
    score: str
    datasets: list[str]
    methods: list[str]
    values: NDArray[np.float64]  # Data sets by methods, with NaN for a failure.

    @property
    def name(self) -> str:
        return SCORE_NAMES[self.score]

    @cached_property
    def comparable(self) -> NDArray[np.float64]:
        """Rounded, because equal means of different folds can differ in their last bit."""
        return np.nan_to_num(self.values.round(10), nan=-np.inf)

    @cached_property
    def best(self) -> NDArray[np.bool_]:
        """Which methods have the highest score on each data set."""
        best: NDArray[np.bool_] = self.comparable == self.comparable.max(axis=1, keepdims=True)
        return best & ~np.isnan(self.values)

    @cached_property
    def complete(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The data sets and the methods to rank: those left when failures cost the fewest scores."""
        ran = ~np.isnan(self.values)
        sets, methods = np.asarray(ran.any(axis=1)), np.asarray(ran.any(axis=0))
        choices = [(sets, methods & ran[sets].all(axis=0)), (sets & ran[:, methods].all(axis=1), methods)]
        return max(
            choices, key=lambda kept: (min(kept[0].sum(), kept[1].sum()) > 1, kept[0].sum() * kept[1].sum())
        )

    @cached_property
    def means(self) -> NDArray[np.float64]:
        """Over the ranked data sets, so that all are of the same ones; NaN for a method that failed there."""
        ranked = self.values[self.complete[0]]
        return ranked.mean(axis=0) if len(ranked) else np.full(len(self.methods), np.nan)

    @property
    def left_out(self) -> list[str]:
        """The data sets and methods that failures keep out of the ranks."""
        kept = np.concatenate(self.complete)
        return [name for name, is_kept in zip(self.datasets + self.methods, kept, strict=True) if not is_kept]

    @cached_property
    def test(self) -> FriedmanResult | None:
        return self.test_against(None)

    def test_against(self, control: str | None) -> FriedmanResult | None:
        sets, methods = self.complete
        columns = {self.methods[j]: self.comparable[sets, j] for j in np.flatnonzero(methods)}
        if sets.sum() < 2 or len(columns) < 2 or control not in (None, *columns):
            return None
        return friedman(columns, control=control, alpha=LEVEL)

    def record(self, method: str, against: str) -> tuple[int, int, int]:
        """On how many of the ranked data sets one method is ahead of another, level with it and behind it."""
        own, other = (self.comparable[self.complete[0], self.methods.index(m)] for m in (method, against))
        return int((own > other).sum()), int((own == other).sum()), int((own < other).sum())

    def conclusion(self) -> str:
        test, n = self.test, int(self.complete[0].sum())
        if test is None:
            return self._without_tests()
        scope = f"Over {n} data sets"
        if test.pvalue >= LEVEL:
            return (
                f"{scope} there is no winner: Friedman's test finds no significant difference in {self.name} "
                f"among the {len(test.methods)} methods (p = {test.pvalue:.2f})."
            )
        beaten = [str(method) for method, p in test.holm.items() if p < LEVEL]
        level = [str(method) for method, p in test.holm.items() if p >= LEVEL]
        if not level:
            others = beaten[0] if len(beaten) == 1 else "every other method"
            others += " that could be ranked" if len(beaten) > 1 and not self.complete[1].all() else ""
            return f"{scope} {test.control} has the best {self.name}, significantly ahead of {others}."
        ahead = f" and is significantly ahead of {few(beaten)}," if beaten else ","
        rest = listed(level) if len(level) <= _MOST_NAMED else f"the other {len(level)}"
        return (
            f"{scope} there is no single winner: {test.control} ranks first on {self.name}{ahead} "
            f"but the tests can't separate it from {rest}."
        )

    def _without_tests(self) -> str:
        ran = ~np.isnan(self.values)
        if not ran.any():
            return "There is nothing to conclude: every method failed."
        if ran.any(axis=0).sum() == 1:
            only = int(ran.any(axis=0).argmax())
            return (
                f"Only {self.methods[only]} gave results, with a mean {self.name} of "
                f"{np.nanmean(self.values[:, only]):.2%}, so there is nothing to rank."
            )
        if ran.any(axis=1).sum() > 1:
            return "There is no winner: too many runs failed for the methods to be ranked."
        row = int(ran.any(axis=1).argmax())
        highest = [self.methods[j] for j in np.flatnonzero(self.best[row])]
        return (
            f"On {self.datasets[row]}, {few(highest)} scored the highest {self.name} "
            f"({np.nanmax(self.values[row]):.2%}), but the rank tests can name no winner from one data set."
        )


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def few(names: Sequence[str], kind: str = "methods") -> str:
    return listed(names) if len(names) <= _MOST_NAMED else f"{len(names)} {kind}"
