"""Ranking metrics, confusion counts and binomial intervals.

Plain NumPy, because a comparison scores hundreds of small folds and a bootstrap hundreds of resamples, and
scikit-learn's input checks would take longer than the arithmetic.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rarekin.core.arrays import Array, Booleans, Floats


class ThresholdCurve:
    """Samples in order of falling score. They are sorted once, and then summed under any weights."""

    def __init__(self, scores: ArrayLike) -> None:
        negated, self._level = np.unique(-np.asarray(scores, dtype=np.float64), return_inverse=True)
        self.scores: Floats = -negated

    def cumulative(self, weights: Array) -> Floats:
        """For each distinct score, the weight of the samples that score at least that."""
        return np.bincount(self._level, weights).cumsum()

    def within(self, budgets: ArrayLike, weights: Array, gains: Array) -> Floats:
        """The sum of `gains` over the best samples that weigh each budget. Tied ones are taken in part."""
        spent, gained = (np.append(0, self.cumulative(each)) for each in (weights, gains))
        return np.asarray(np.interp(np.asarray(budgets, np.float64), spent, gained))

    def threshold_below(self, index: int | np.integer) -> float:
        """A threshold halfway from this distinct score to the next, so that neither sits on it."""
        below = self.scores[index + 1] if index + 1 < len(self.scores) else 0.0
        return float(self.scores[index] + below) / 2

    def auc_and_average_precision(
        self, truth: Booleans, weights: Floats | None = None
    ) -> tuple[float, float]:
        """Ties count half in the AUC. Each is NaN where a class that it needs is absent."""
        weights = np.ones(len(truth)) if weights is None else weights
        positives = weights * truth
        tp, fp = self.cumulative(positives), self.cumulative(weights - positives)
        new_tp, new_fp = np.diff(tp, prepend=0), np.diff(fp, prepend=0)
        return (
            _ratio((new_fp * (tp - new_tp / 2)).sum(), tp[-1] * fp[-1]),
            _ratio((new_tp * tp / np.maximum(tp + fp, 1e-300)).sum(), tp[-1]),
        )


class ConfusionCounts(NamedTuple):
    """True positives, false positives and false negatives of one class. An undefined ratio is NaN."""

    tp: float
    fp: float
    fn: float

    @classmethod
    def of(cls, truth: Booleans, flagged: Booleans, weights: Floats | None = None) -> Self:
        cases = (truth & flagged, ~truth & flagged, truth & ~flagged)
        return cls(*(float(rows.sum() if weights is None else weights @ rows) for rows in cases))

    @property
    def flagged(self) -> float:
        return self.tp + self.fp

    @property
    def precision(self) -> float:
        return _ratio(self.tp, self.flagged)

    @property
    def recall(self) -> float:
        return _ratio(self.tp, self.tp + self.fn)

    @property
    def f1(self) -> float:
        return _ratio(2 * self.tp, self.flagged + self.tp + self.fn)


class Scores(NamedTuple):
    """Each from 0 to 1. NaN where undefined, as is the AUC of samples that are all of one class."""

    auc: float
    ap: float
    f1: float
    accuracy: float
    precision: float
    recall: float


class BinaryMetrics:
    """One class against the rest, to be scored under any weights."""

    def __init__(self, truth: ArrayLike, flagged: ArrayLike, scores: ArrayLike) -> None:
        self.truth, self._flagged = np.asarray(truth, dtype=bool), np.asarray(flagged, dtype=bool)
        self._curve = ThresholdCurve(scores)

    def scores(self, weights: Floats | None = None, top: float | None = None) -> Scores:
        """With nothing flagged, precision and F1 are 0. `top` flags that weight of the best samples."""
        weights = np.ones(len(self.truth)) if weights is None else weights
        counts, total = ConfusionCounts.of(self.truth, self._flagged, weights), float(weights.sum())
        if top is not None:
            tp = float(self._curve.within(top, weights, weights * self.truth))
            counts = ConfusionCounts(tp, min(top, total) - tp, counts.tp + counts.fn - tp)
        return Scores(
            *self._curve.auc_and_average_precision(self.truth, weights),
            f1=counts.f1 if counts.flagged else 0.0,
            accuracy=_ratio(total - counts.fp - counts.fn, total),
            precision=counts.precision if counts.flagged else 0.0,
            recall=counts.recall,
        )


def score_predictions(
    truth: ArrayLike,
    predicted: ArrayLike,
    probabilities: ArrayLike,
    classes: Sequence[Any] | Array,
    positive: Any = None,
) -> Scores:
    """Scores for the label `positive` against the rest or, if it is None, macro averages.

    `probabilities` has a column for each of `classes`. The averages run over the labels in `truth`; one that
    is not among `classes` has probability 0 throughout. Accuracy is never averaged.
    """
    truth, predicted, probabilities = np.asarray(truth), np.asarray(predicted), np.asarray(probabilities)
    columns = dict(zip(np.asarray(classes).tolist(), probabilities.T, strict=True))

    def one_vs_rest(label: Any) -> Scores:
        scores = columns.get(label, np.zeros(len(truth)))
        return BinaryMetrics(truth == label, predicted == label, scores).scores()

    if positive is not None:
        return one_vs_rest(positive)
    means = np.mean([one_vs_rest(label) for label in np.unique(truth).tolist()], axis=0)
    return Scores(*means.tolist())._replace(accuracy=float((truth == predicted).mean()))


def wilson_interval(successes: Floats, trials: Floats, z: float = 1.645) -> tuple[Floats, Floats]:
    """Wilson's score interval for a proportion; by default, the 90% one."""
    centre = (successes + z**2 / 2) / (trials + z**2)
    half = z * np.sqrt((successes * (trials - successes) / trials).clip(0) + z**2 / 4) / (trials + z**2)
    return centre - half, centre + half


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan
