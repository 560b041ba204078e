"""How a model did on labelled rows that it had not seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rarekin.estimators.rare.curves import Ranking
from rarekin.estimators.rare.held_out import HeldOut
from rarekin.estimators.rare.quality import Estimate, Quality, quality_of
from rarekin.workflow.table_model import TableModel

Floats = NDArray[np.float64]

ROUND_THRESHOLDS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)
CALIBRATION_EDGES = (0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9)
LEAST_ROWS_IN_A_BIN = 15


class Outcome(NamedTuple):
    """What flagging one class came to, in rows."""

    caught: float
    false_alarms: float
    missed: float

    @property
    def flagged(self) -> float:
        return self.caught + self.false_alarms

    @property
    def precision(self) -> float:
        return self.caught / self.flagged if self.flagged else np.nan

    @property
    def recall(self) -> float:
        return self.caught / (self.caught + self.missed) if self.caught + self.missed else np.nan


class Calibration(NamedTuple):
    """For rows binned by probability: what the model said, what happened, and a 90% interval for that."""

    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Assessment:
    labels: list[str]
    scores: HeldOut
    decided: NDArray[np.int64]
    positive: int | None
    threshold: float | None
    goal: str | None = None
    known_quality: Quality | None = None  # The estimator's own, if it has one.

    @classmethod
    def of(cls, model: TableModel, scores: HeldOut, quality: Quality | None = None) -> Self:
        labels = [str(label) for label in model.labels]
        return cls(labels, scores, model.decide(scores.proba), model.positive, model.cut, model.goal, quality)

    @cached_property
    def quality(self) -> Quality:
        if np.ptp(self.scores.codes):
            return self.known_quality or quality_of(self.scores, self.decided, self.positive)
        # Rows of one class can't be ranked against others, but they can be counted.
        outcome = self.outcome(self.scores.codes[0] if self.positive is None else self.positive)
        unknown, precision, recall = (
            Estimate(x, np.nan, np.nan) for x in (np.nan, outcome.precision, outcome.recall)
        )
        n_positive = round(outcome.caught + outcome.missed)
        return Quality(unknown, unknown, precision, recall, unknown, "rows", round(self.n_rows), n_positive)

    @property
    def n_rows(self) -> float:
        return float(self.scores.weights.sum())

    @property
    def accuracy(self) -> float:
        return float(np.average(self.decided == self.scores.codes, weights=self.scores.weights))

    @cached_property
    def counts(self) -> Floats:
        return np.bincount(self.scores.codes, self.scores.weights, len(self.labels)).astype(np.float64)

    def outcome(self, code: int) -> Outcome:
        return self._outcome(code, self.decided == code)

    def thresholds(self, code: int) -> list[tuple[float, Outcome]]:
        """Falling thresholds: the one in use, and each round one that flags more, until none is missed."""
        risks = self.scores.proba[:, code]
        found: list[tuple[float, Outcome]] = []
        for threshold in sorted(
            {*ROUND_THRESHOLDS, 0.5 if self.threshold is None else self.threshold}, reverse=True
        ):
            in_use = threshold == self.threshold
            outcome = self._outcome(code, self.decided == code if in_use else risks > threshold)
            last = found[-1][1] if found else Outcome(0, 0, np.inf)
            if in_use or (outcome.flagged > last.flagged and last.missed):
                found.append((threshold, outcome))
        return found

    def precision_recall(self, code: int) -> tuple[Floats, Floats]:
        """Recall and precision as the threshold falls."""
        ranking, weights = Ranking(self.scores.proba[:, code]), self.scores.weights
        caught = ranking.flagged(weights * (self.scores.codes == code))
        return caught / caught[-1], caught / ranking.flagged(weights)

    def calibration(self, code: int) -> Calibration:
        probabilities, weights = self.scores.proba[:, code], self.scores.weights
        bins = np.searchsorted(CALIBRATION_EDGES, probabilities)
        sums = np.column_stack(
            [np.bincount(bins, weights * each) for each in (1, probabilities, self.scores.codes == code)]
        )
        merged = [np.zeros(3)]
        for totals in sums[::-1]:
            if merged[-1][0] >= LEAST_ROWS_IN_A_BIN and totals[0]:
                merged.append(np.zeros(3))
            merged[-1] += totals
        rows, said, happened = np.array(merged[::-1]).T
        return Calibration(said / rows, happened / rows, *_wilson_interval(happened, rows))

    def _outcome(self, code: int, flagged: NDArray[np.bool_]) -> Outcome:
        truth, weights = self.scores.codes == code, self.scores.weights
        cases = (truth & flagged, ~truth & flagged, truth & ~flagged)
        return Outcome(*(float(weights[rows].sum()) for rows in cases))


class Misses(NamedTuple):
    """How far the predictions of one number were off."""

    target: str
    truth: Floats
    predicted: Floats

    @property
    def mae(self) -> float:
        return float(np.abs(self.predicted - self.truth).mean())

    @property
    def rmse(self) -> float:
        return _root_mean_square(self.predicted - self.truth)

    @property
    def r2(self) -> float:
        spread = _root_mean_square(self.truth - self.truth.mean())
        return 1 - (self.rmse / spread) ** 2 if np.ptp(self.truth) else np.nan


@dataclass(frozen=True, eq=False)
class NumberAssessment:
    targets: list[Misses]
    basis: str

    @classmethod
    def of(cls, names: list[str], truth: Floats, predicted: Floats, basis: str) -> Self:
        return cls(list(map(Misses, names, truth.reshape(predicted.shape).T, predicted.T)), basis)

    @property
    def n_rows(self) -> int:
        return len(self.targets[0].truth)


def _root_mean_square(values: Floats) -> float:
    return float(np.hypot.reduce(values, initial=0) / np.sqrt(len(values)))


def _wilson_interval(hits: Floats, rows: Floats, z: float = 1.645) -> tuple[Floats, Floats]:
    centre = (hits + z**2 / 2) / (rows + z**2)
    half = z * np.sqrt((hits * (rows - hits) / rows).clip(0) + z**2 / 4) / (rows + z**2)
    return centre - half, centre + half
