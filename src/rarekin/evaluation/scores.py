"""How good a set of predictions is.

Plain NumPy, because a comparison scores hundreds of small folds and scikit-learn's checks of its input would
take longer than fitting most of the methods.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Scores(NamedTuple):
    """Each from 0 to 1. NaN where the rows can't tell, as for the AUC of rows that are all of one class."""

    auc: float
    ap: float
    f1: float
    accuracy: float
    precision: float
    recall: float


class Curve(NamedTuple):
    """For each distinct score, highest first: how many positives and negatives score at least that."""

    thresholds: NDArray[np.float64]
    caught: NDArray[np.int64]
    false_alarms: NDArray[Any]

    @classmethod
    def of(cls, is_positive: ArrayLike, scores: ArrayLike) -> "Curve":
        values = np.asarray(scores, dtype=np.float64)
        order = np.argsort(-values)
        values = values[order]
        last_of_each = np.flatnonzero(np.append(values[1:] != values[:-1], True))
        caught = np.cumsum(np.asarray(is_positive, dtype=np.int64)[order])[last_of_each]
        return cls(values[last_of_each], caught, last_of_each + 1 - caught)

    def auc(self) -> float:
        """The chance that a positive outscores a negative, a tie counting half."""
        pairs = float(self.caught[-1]) * float(self.false_alarms[-1])
        if not pairs:
            return np.nan
        return float(np.trapezoid(np.append(0.0, self.caught), np.append(0.0, self.false_alarms)) / pairs)

    def average_precision(self) -> float:
        if not self.caught[-1]:
            return np.nan
        precision = self.caught / (self.caught + self.false_alarms)
        return float((np.diff(self.caught, prepend=0) * precision).sum() / self.caught[-1])


def binary_scores(is_positive: ArrayLike, flagged: ArrayLike, scores: ArrayLike) -> Scores:
    """Scores for one class against the rest. With nothing flagged, precision and F1 are 0."""
    truth, flags = np.asarray(is_positive, dtype=bool), np.asarray(flagged, dtype=bool)
    curve = Curve.of(truth, scores)
    caught, n_positive, n_flagged = int((truth & flags).sum()), int(truth.sum()), int(flags.sum())
    return Scores(
        auc=curve.auc(),
        ap=curve.average_precision(),
        f1=2 * caught / max(n_positive + n_flagged, 1),
        accuracy=float((truth == flags).mean()),
        precision=caught / max(n_flagged, 1),
        recall=caught / n_positive if n_positive else np.nan,
    )


def score_predictions(
    truth: ArrayLike,
    predicted: ArrayLike,
    probabilities: ArrayLike,
    classes: Sequence[Any] | NDArray[Any],
    positive: Any = None,
) -> Scores:
    """Scores for the label `positive` against the rest or, if it is None, macro averages.

    `probabilities` has a column for each of `classes`. The averages run over the labels in `truth`; one that
    is not among `classes` has probability 0 throughout. Accuracy is never averaged.
    """
    truth, predicted, probabilities = np.asarray(truth), np.asarray(predicted), np.asarray(probabilities)
    columns = dict(zip(np.asarray(classes).tolist(), probabilities.T, strict=True))

    def against_the_rest(label: Any) -> Scores:
        return binary_scores(truth == label, predicted == label, columns.get(label, np.zeros(len(truth))))

    if positive is not None:
        return against_the_rest(positive)
    means = np.mean([against_the_rest(label) for label in np.unique(truth).tolist()], axis=0)
    return Scores(*means.tolist())._replace(accuracy=float((truth == predicted).mean()))
