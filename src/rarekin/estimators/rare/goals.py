"""What the user wants from the decisions, and the rule on probabilities that serves it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rarekin.errors import RarekinError, did_you_mean
from rarekin.estimators.rare.blend import Blend
from rarekin.estimators.rare.curves import Floats, Ranking
from rarekin.estimators.rare.held_out import HeldOut

_PLAIN = ("f1", "accuracy", "balanced")
_EXAMPLES = {"recall": "recall=0.9", "precision": "precision=0.8", "cost": "cost=10"}
_TINY = 1e-300

# At this many rare rows, their labels count as much as their probabilities in choosing the F1 threshold.
_ROWS_TO_TRUST_LABELS = 1000
# A precision counts as reached only if it holds for this many rare rows, or half of all there are.
_ROWS_TO_PROVE_PRECISION = 10


@dataclass(frozen=True)
class Goal:
    """A goal's name, and its level if it has one."""

    name: str
    level: float = math.nan

    @classmethod
    def parse(cls, text: object) -> Self:
        """Read `f1`, `accuracy`, `balanced`, `recall=0.9`, `precision=0.8` or `cost=10`."""
        name, equals, number = (part.strip() for part in str(text).lower().partition("="))
        if name in _PLAIN:
            if equals:
                raise RarekinError(f"The goal {name!r} takes no number; got {text!r}.")
            return cls(name)
        if name not in _EXAMPLES:
            known = [*_PLAIN, *_EXAMPLES.values()]
            raise RarekinError(f"{text!r} is not a goal.{did_you_mean(str(text), known)}")
        try:
            level = float(number)
        except ValueError:
            level = math.nan
        if not (0 < level < math.inf if name == "cost" else 0 < level <= 1):
            span = "above 0" if name == "cost" else "above 0 and at most 1"
            raise RarekinError(f"The goal {text!r} needs a number {span}, as in {_EXAMPLES[name]!r}.")
        return cls(name, level)

    @property
    def needs_positive(self) -> bool:
        return self.name not in _PLAIN

    def __str__(self) -> str:
        return self.name if self.name in _PLAIN else f"{self.name}={self.level:g}"


@dataclass(frozen=True, eq=False)
class Rule:
    """Flag the class `positive` above `threshold`. With no threshold, take the largest `proba * factors`.

    `shortfall` says why the goal isn't met, if it isn't.
    """

    positive: int
    threshold: float | None
    factors: Floats
    shortfall: str | None = None

    def margins(self, proba: Floats) -> Floats:
        """scikit-learn's decision function: above 0 for the second of two classes, else largest wins."""
        logs = np.log(np.maximum(proba * self.factors, _TINY))
        if self.threshold is not None:
            rest = np.delete(proba, self.positive, axis=1).sum(axis=1)
            odds = np.log(max(self.threshold, _TINY)) - np.log(max(1 - self.threshold, _TINY))
            lead = logs[:, self.positive] - np.log(np.maximum(rest, _TINY)) - odds
            logs -= np.delete(logs, self.positive, axis=1).max(axis=1, keepdims=True)
            logs[:, self.positive] = lead
        return logs[:, 1] - logs[:, 0] if proba.shape[1] == 2 else logs

    def decide(self, proba: Floats) -> NDArray[np.int64]:
        """Each row's class, as its place among the columns of `proba`."""
        margins = self.margins(proba)
        return np.asarray(margins > 0 if margins.ndim == 1 else margins.argmax(axis=1), dtype=np.int64)


def rule_for(goal: Goal, held_out: HeldOut | None, positive: int, shares: Floats) -> Rule:
    """The rule that serves a goal. `shares` are the classes' shares of the training rows.

    A class with no held-out scores is flagged where it is as dense as the others, which is where its
    probability passes its share.
    """
    even = np.ones(len(shares))

    def scored(code: int) -> bool:
        return held_out is not None and bool((held_out.codes == code).any())

    def threshold(code: int) -> float:
        if goal.name == "f1" and held_out is not None and scored(code):
            truth = held_out.codes == code
            weights = _before_oversampling(held_out.weights, truth) if code == positive else held_out.weights
            return _f1_threshold(held_out.proba[:, code], truth, weights)
        return 0.5 if goal.name == "accuracy" else float(shares[code])

    if goal.name in _PLAIN:
        if len(shares) == 2:
            return Rule(positive, threshold(positive), even)
        thresholds = np.array([threshold(code) or 1.0 for code in range(len(shares))])
        return Rule(positive, None, thresholds.min() / thresholds)
    if goal.name == "cost":
        return Rule(positive, 1 / (1 + goal.level), even)
    if held_out is None or not scored(positive):
        shortfall = f"There are too few rare rows to aim at {goal}. Rows near them are flagged instead."
        return Rule(positive, float(shares[positive]), even, shortfall)

    ranking = Ranking(held_out.proba[:, positive])
    caught = ranking.flagged(held_out.weights * (held_out.codes == positive))
    if goal.name == "recall":
        return Rule(positive, ranking.cut_below(np.argmax(caught >= goal.level * caught[-1] - 1e-9)), even)
    proven = caught >= min(_ROWS_TO_PROVE_PRECISION, caught[-1] / 2)
    precision = np.where(proven, caught / ranking.flagged(held_out.weights), 0)
    reached = precision >= min(goal.level - 1e-9, precision.max())
    # Of the thresholds that catch the most, the one with the fewest false alarms.
    place = np.argmax(reached * caught)
    if precision[place] >= goal.level - 1e-9:
        return Rule(positive, ranking.cut_below(place), even)
    shortfall = (
        f"The goal {goal} can't be reached: the best precision on held-out rows is {precision[place]:.3f}, "
        f"at a recall of {caught[place] / caught[-1]:.3f}. The threshold is set there."
    )
    return Rule(positive, ranking.cut_below(place), even, shortfall)


def _before_oversampling(weights: Floats, truth: NDArray[np.bool_]) -> Floats:
    """If every rare row outweighs a typical other row, they were multiplied, and new rows won't be."""
    excess = weights[truth].min() / np.median(weights[~truth])
    return np.where(truth, weights / max(excess, 1), weights)


def _f1_threshold(proba: Floats, truth: NDArray[np.bool_], weights: Floats) -> float:
    """The threshold of the best expected F1.

    The F1 of a few rare rows jumps with each of them, and its peak is mostly luck. So each label is blended
    with its row's probability, after calibrating that on these same rows.
    """
    logs = np.log(np.column_stack([1 - proba, proba]) + 1e-6)[:, :, None]
    calibrated = np.exp(Blend.fit(logs, truth.astype(np.int64), weights).log_proba(logs)[:, 1])
    trust = truth.sum() / (truth.sum() + _ROWS_TO_TRUST_LABELS)
    ranking = Ranking(proba)
    caught = ranking.flagged(weights * (trust * truth + (1 - trust) * calibrated))
    return ranking.cut_below(np.argmax(caught / (ranking.flagged(weights) + caught[-1])))
