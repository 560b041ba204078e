"""Goals, and the decision rule on probabilities that serves each."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.scoring.metrics import ThresholdCurve
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.stacking import SoftmaxStacker

_PLAIN = ("f1", "accuracy", "balanced")
_EXAMPLES = {"recall": "recall=0.9", "precision": "precision=0.8", "cost": "cost=10", "top": "top=2%"}
_TINY = 1e-300

# At this many rare rows, their labels count as much as their probabilities in choosing the F1 threshold.
_ROWS_TO_TRUST_LABELS = 1000
# A precision counts as reached only if it holds for this many rare rows, or half of all there are.
_ROWS_TO_PROVE_PRECISION = 10
_TOP_TOLERANCE = 0.25  # Of the share that is asked for.


@dataclass(frozen=True)
class Goal:
    """A goal's name, and its level if it has one."""

    name: str
    level: float = math.nan

    @classmethod
    def parse(cls, text: object) -> Self:
        """Read `f1`, `accuracy`, `balanced`, `recall=0.9`, `precision=0.8`, `cost=10` or `top=2%`."""
        name, equals, number = (part.strip() for part in str(text).lower().partition("="))
        if name in _PLAIN:
            if equals:
                raise RarekinError(f"The goal {name!r} takes no number; got {text!r}.")
            return cls(name)
        if name not in _EXAMPLES:
            known = [*_PLAIN, *_EXAMPLES.values()]
            raise RarekinError(f"{text!r} is not a goal.{did_you_mean(str(text), known)}")
        try:
            level = float(number[:-1]) / 100 if number.endswith("%") and name != "cost" else float(number)
        except ValueError:
            level = math.nan
        if not (0 < level < math.inf if name == "cost" else 0 < level <= 1):
            span = {"cost": "above 0", "top": "above 0% and at most 100%"}.get(name, "above 0 and at most 1")
            raise RarekinError(f"The goal {text!r} needs a number {span}, as in {_EXAMPLES[name]!r}.")
        return cls(name, level)

    @property
    def needs_positive(self) -> bool:
        return self.name not in _PLAIN

    def __str__(self) -> str:
        if self.name == "top":
            return f"top={100 * self.level:g}%"
        return self.name if self.name in _PLAIN else f"{self.name}={self.level:g}"


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """Flag the class `positive` above `threshold`. With no threshold, take the largest `proba * factors`.

    `shortfall` says why the goal isn't met, if it isn't.
    """

    positive: int
    threshold: float | None
    factors: Floats
    shortfall: str | None = None

    @classmethod
    def argmax(cls, n_classes: int, positive: int) -> Self:
        """The rule that takes the likeliest class."""
        return cls(positive, None, np.ones(n_classes))

    @classmethod
    def at(cls, threshold: float, n_classes: int, positive: int) -> Self:
        """The rule that flags `positive` above a given threshold."""
        return cls(positive, threshold, np.ones(n_classes))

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

    def decide(self, proba: Floats) -> Integers:
        """Each row's class, as an index into the columns of `proba`."""
        weighted = proba * self.factors
        if self.threshold is not None:
            weighted[:, self.positive] = np.where(proba[:, self.positive] > self.threshold, np.inf, -1)
        return np.asarray(weighted.argmax(axis=1), dtype=np.int64)


def rule_for(goal: Goal, held_out: HeldOut | None, positive: int, priors: Floats) -> DecisionRule:
    """The rule that serves a goal. `priors` are the classes' shares of the training rows.

    A class with no held-out scores is flagged where it is as dense as the others, which is where its
    probability passes its prior.
    """
    ones = np.ones(len(priors))

    def scored(code: int) -> bool:
        return held_out is not None and bool((held_out.codes == code).any())

    def threshold(code: int) -> float:
        if goal.name == "f1" and held_out is not None and scored(code):
            truth = held_out.codes == code
            weights = _before_oversampling(held_out.weights, truth) if code == positive else held_out.weights
            return _f1_threshold(held_out.decisive[:, code], truth, weights)
        return 0.5 if goal.name == "accuracy" else float(priors[code])

    if goal.name in _PLAIN:
        if len(priors) == 2:
            return DecisionRule(positive, threshold(positive), ones)
        thresholds = np.array([threshold(code) or 1.0 for code in range(len(priors))])
        return DecisionRule(positive, None, thresholds.min() / thresholds)
    if goal.name == "cost":
        return DecisionRule(positive, 1 / (1 + goal.level), ones)
    if held_out is None or not scored(positive):
        shortfall = f"There are too few rare rows to aim at {goal}. Rows near them are flagged instead."
        return DecisionRule(positive, float(priors[positive]), ones, shortfall)

    curve = ThresholdCurve(held_out.decisive[:, positive])
    if goal.name == "top":
        return _top_rule(goal, curve, held_out.weights, DecisionRule.at(1.0, len(priors), positive))
    tp = curve.cumulative(held_out.weights * (held_out.codes == positive))
    if goal.name == "recall":
        return DecisionRule(
            positive, curve.threshold_below(np.argmax(tp >= goal.level * tp[-1] - 1e-9)), ones
        )
    proven = tp >= min(_ROWS_TO_PROVE_PRECISION, tp[-1] / 2)
    precision = np.where(proven, tp / curve.cumulative(held_out.weights), 0)
    reached = precision >= min(goal.level - 1e-9, precision.max())
    # Of the thresholds with the best recall, the one with the fewest false positives.
    index = np.argmax(reached * tp)
    if precision[index] >= goal.level - 1e-9:
        return DecisionRule(positive, curve.threshold_below(index), ones)
    shortfall = (
        f"The goal {goal} can't be reached: the best precision on held-out rows is {precision[index]:.3f}, "
        f"at a recall of {tp[index] / tp[-1]:.3f}. The threshold is set there."
    )
    return DecisionRule(positive, curve.threshold_below(index), ones, shortfall)


def _top_rule(goal: Goal, curve: ThresholdCurve, weights: Floats, rule: DecisionRule) -> DecisionRule:
    """`rule`, at the threshold that flags the share of the samples nearest to the goal's."""
    shares = curve.cumulative(weights) / weights.sum()
    index = np.abs(shares - goal.level)[: max((curve.scores > 0).sum(), 1)].argmin()
    rule = replace(rule, threshold=curve.threshold_below(index))
    if abs(shares[index] - goal.level) <= _TOP_TOLERANCE * goal.level:
        return rule
    shortfall = (
        f"The goal {goal} can't be met, since the held-out rows are too few or share their probabilities. "
        f"The nearest threshold flags {100 * shares[index]:.3g}% of them."
    )
    return replace(rule, shortfall=shortfall)


def _before_oversampling(weights: Floats, truth: Booleans) -> Floats:
    """If every rare row outweighs a typical other row, they were multiplied, and new rows won't be."""
    excess = weights[truth].min() / np.median(weights[~truth])
    return np.where(truth, weights / max(excess, 1), weights)


def _f1_threshold(proba: Floats, truth: Booleans, weights: Floats) -> float:
    """The threshold of the best expected F1.

    The empirical F1 of a few rare samples has a noisy peak. So each label is blended with its sample's
    probability, after calibrating that on these same samples.
    """
    logs = np.log(np.column_stack([1 - proba, proba]) + 1e-6)[:, :, None]
    calibrated = np.exp(SoftmaxStacker.fit(logs, truth.astype(np.int64), weights).log_proba(logs)[:, 1])
    trust = truth.sum() / (truth.sum() + _ROWS_TO_TRUST_LABELS)
    curve = ThresholdCurve(proba)
    tp = curve.cumulative(weights * (trust * truth + (1 - trust) * calibrated))
    return curve.threshold_below(np.argmax(tp / (curve.cumulative(weights) + tp[-1])))
