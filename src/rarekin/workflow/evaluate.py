"""How a model does on labelled samples that it has not seen: held out in `fit`, or from a later file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from rarekin.arrays import Booleans, Floats, Integers
from rarekin.data.labeled import Classes, LabeledFile, read_labeled_like
from rarekin.errors import RarekinError
from rarekin.notes import note, option
from rarekin.scoring.metrics import ConfusionCounts, ThresholdCurve, wilson_interval
from rarekin.scoring.out_of_fold import Basis, Estimate, HeldOut, Quality, quality_of
from rarekin.tables.options import ReadOptions
from rarekin.tables.schema import ColumnSchema
from rarekin.workflow.model import TableModel

ROUND_THRESHOLDS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)
CALIBRATION_EDGES = (0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9)
MIN_ROWS_IN_A_BIN = 15


class CalibrationCurve(NamedTuple):
    """For samples binned by probability: its mean, the share of positives, and a 90% interval for that."""

    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class ClassificationReport:
    labels: list[str]
    scores: HeldOut
    predicted: Integers
    positive: int | None
    threshold: float | None
    goal: str | None = None
    own_quality: Quality | None = None  # The estimator's, if it validates itself.

    @classmethod
    def of(cls, model: TableModel, scores: HeldOut, quality: Quality | None = None) -> Self:
        assert model.rule is not None
        labels, predicted = list(map(str, model.labels)), model.rule.decide(scores.proba)
        return cls(labels, scores, predicted, model.positive, model.threshold, model.goal, quality)

    @cached_property
    def quality(self) -> Quality:
        if np.ptp(self.scores.codes):
            return self.own_quality or quality_of(self.scores, self.predicted, self.positive)
        # Samples of one class can't be ranked against others, but they can be counted.
        counts = self.confusion(self.scores.codes[0] if self.positive is None else self.positive)
        unknown, precision, recall = (
            Estimate(x, np.nan, np.nan) for x in (np.nan, counts.precision, counts.recall)
        )
        n_positive = round(counts.tp + counts.fn)
        return Quality(unknown, unknown, precision, recall, unknown, "rows", round(self.n_rows), n_positive)

    @property
    def basis(self) -> Basis:
        return self.scores.basis

    @property
    def n_rows(self) -> float:
        return float(self.scores.weights.sum())

    @property
    def accuracy(self) -> float:
        return float(np.average(self.predicted == self.scores.codes, weights=self.scores.weights))

    @cached_property
    def counts(self) -> Floats:
        return np.bincount(self.scores.codes, self.scores.weights, len(self.labels)).astype(np.float64)

    def confusion(self, code: int, flagged: Booleans | None = None) -> ConfusionCounts:
        """Of one class. By default, the flagged samples are those that are predicted to have it."""
        flagged = self.predicted == code if flagged is None else flagged
        return ConfusionCounts.of(self.scores.codes == code, flagged, self.scores.weights)

    def thresholds(self, code: int) -> list[tuple[float, ConfusionCounts]]:
        """Falling thresholds: the one in use, and each round one that flags more, until none is missed."""
        found: list[tuple[float, ConfusionCounts]] = []
        in_use = 0.5 if self.threshold is None else self.threshold
        for threshold in sorted({*ROUND_THRESHOLDS, in_use}, reverse=True):
            is_in_use = threshold == self.threshold
            counts = self.confusion(code, None if is_in_use else self.scores.proba[:, code] > threshold)
            last = found[-1][1] if found else ConfusionCounts(0, 0, np.inf)
            if is_in_use or (counts.flagged > last.flagged and last.fn):
                found.append((threshold, counts))
        return found

    def precision_recall(self, code: int) -> tuple[Floats, Floats]:
        """Recall and precision as the threshold falls."""
        curve, weights = ThresholdCurve(self.scores.proba[:, code]), self.scores.weights
        tp = curve.cumulative(weights * (self.scores.codes == code))
        return tp / tp[-1], tp / curve.cumulative(weights)

    def calibration(self, code: int) -> CalibrationCurve:
        proba, weights = self.scores.proba[:, code], self.scores.weights
        bins = np.searchsorted(CALIBRATION_EDGES, proba)
        sums = np.column_stack(
            [np.bincount(bins, weights * each) for each in (1, proba, self.scores.codes == code)]
        )
        merged = [np.zeros(3)]
        for totals in sums[::-1]:
            if merged[-1][0] >= MIN_ROWS_IN_A_BIN and totals[0]:
                merged.append(np.zeros(3))
            merged[-1] += totals
        rows, expected, observed = np.array(merged[::-1]).T
        return CalibrationCurve(expected / rows, observed / rows, *wilson_interval(observed, rows))

    def table(self) -> pl.DataFrame:
        quality = self.quality
        row = {
            "auc": quality.auc.value,
            "ap": quality.average_precision.value,
            "f1": quality.f1.value,
            "accuracy": self.accuracy,
            "precision": quality.precision.value,
            "recall": quality.recall.value,
            "rows": int(self.n_rows),
        }
        if self.positive is not None:
            tp, fp, fn = map(int, self.confusion(self.positive))
            row |= {"caught": tp, "false_alarms": fp, "missed": fn}
        return pl.DataFrame([row]).fill_nan(None)


class RegressionErrors(NamedTuple):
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
        deviation = _root_mean_square(self.truth - self.truth.mean())
        return 1 - (self.rmse / deviation) ** 2 if np.ptp(self.truth) else np.nan


@dataclass(frozen=True, eq=False)
class RegressionReport:
    targets: list[RegressionErrors]
    basis: Basis

    @classmethod
    def of(cls, names: Sequence[str], truth: Floats, predicted: Floats, basis: Basis) -> Self:
        return cls(list(map(RegressionErrors, names, truth.reshape(predicted.shape).T, predicted.T)), basis)

    @property
    def n_rows(self) -> int:
        return len(self.targets[0].truth)

    def table(self) -> pl.DataFrame:
        rows = [(each.target, self.n_rows, each.mae, each.rmse, each.r2) for each in self.targets]
        return pl.DataFrame(rows, ["target", "rows", "mae", "rmse", "r2"], orient="row").fill_nan(None)


Report = ClassificationReport | RegressionReport


def read_for_model(
    model: TableModel, source: Path, options: ReadOptions, targets: Sequence[str]
) -> LabeledFile:
    """A labelled file, read as the training table was. With no `targets`, they are named as in training."""
    targets = list(targets) or model.targets
    if not targets:
        raise RarekinError(
            f"This model was saved from Python, so name the column of true labels with {option('target')}."
        )
    columns, classes = [model.schema.columns[name] for name in model.targets], None
    if model.labels:
        classes = Classes(np.array(model.labels, object), np.empty(0, np.int64), model.positive, model.rest)
        columns = columns or [ColumnSchema("label", categories=tuple(classes.names))]
    columns = columns or [ColumnSchema("number")] * len(targets)
    if not len(set(targets) - set(model.features)) == len(targets) == len(columns):
        raise RarekinError(
            f"Give {len(columns)} {option('target')}, and no column that the model learned from."
        )
    schema = model.schema.select(model.features)
    schema = replace(schema, columns=schema.columns | dict(zip(targets, columns, strict=True)))
    return read_labeled_like(source, options, schema, targets, classes)


def evaluate(model: TableModel, data: LabeledFile) -> Report:
    features = data.features
    model.note_if_trained_on(features)
    if data.classes is None:
        predicted = model.adapter.predict_values(features)
        if predicted.size != data.y.size:
            raise RarekinError(
                f"The model predicts {predicted.shape[1]} numbers. Give a {option('target')} for each."
            )
        return RegressionReport.of(data.roles.targets, data.y, predicted, "rows")
    if not np.ptp(data.classes.codes):
        note(f"Every row is {str(data.y[0])!r}, so AUC and average precision are undefined.")
    scores = HeldOut(model.adapter.predict_proba(features), data.classes.codes, np.ones(data.n_rows))
    return ClassificationReport.of(model, scores)


def _root_mean_square(values: Floats) -> float:
    """Without squaring, which could overflow."""
    return float(np.hypot.reduce(values, initial=0) / np.sqrt(len(values)))
