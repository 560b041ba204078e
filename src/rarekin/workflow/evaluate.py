"""How a model does on labelled samples that it has not seen: held out in `fit`, or from a later file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.scoring.metrics import ConfusionCounts, Scores, ThresholdCurve, wilson_interval
from rarekin.scoring.out_of_fold import Basis, Estimate, HeldOut, Quality, quality_of
from rarekin.scoring.predictive import predictive_bounds
from rarekin.tables.labeled import Classes, LabeledFile, labeled_like
from rarekin.tables.options import ReadOptions
from rarekin.tables.read import Batch, read_with_schema
from rarekin.tables.schema import ColumnSchema
from rarekin.workflow.drift import DriftMonitor
from rarekin.workflow.model import TableModel
from rarekin.workflow.options import needs_a_positive_class
from rarekin.workflow.outcomes import Outcomes
from rarekin.workflow.predict import amount_column

ROUND_THRESHOLDS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)
CALIBRATION_EDGES = (0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9)
MIN_ROWS_IN_A_BIN = 15
MAX_BUDGETS = 9
# Among very many rows, any shortfall is beyond chance. One under this share of the promise passes.
TOLERANCE = 0.05
_UNLABELED_ROWS_SCORED = 2_000


class CalibrationCurve(NamedTuple):
    """For samples binned by probability: its mean, the share of positives, and a 90% interval for that."""

    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


class Gain(NamedTuple):
    """What reviewing the riskiest samples finds."""

    reviewed: float
    counts: ConfusionCounts
    amount: float | None
    amount_by_loss: float | None  # If they are ranked by probability times amount instead.


class Promise(NamedTuple):
    """What the held-out samples foretold for a batch."""

    scores: Scores
    bounds: Scores  # The least that chance explains.
    positive_share: float


@dataclass(frozen=True, eq=False)
class ClassificationReport:
    labels: list[str]
    scores: HeldOut
    predicted: Integers
    positive: int | None
    threshold: float | None
    goal: str | None = None
    own_quality: Quality | None = None  # The estimator's, if it validates itself.
    top: int | None = None  # How many of the riskiest samples are flagged, if the threshold isn't used.
    amounts: pl.Series | None = None
    promise: Promise | None = None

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

    @cached_property
    def worse(self) -> list[str]:
        """The fields of `Scores` that are clearly below the promise."""
        if self.promise is None:
            return []
        found = self.table().row(0, named=True)
        return [
            name
            for name, promised, bound in zip(Scores._fields, *self.promise[:2], strict=True)
            if name != "accuracy"
            and found[name] is not None
            and found[name] < min(bound, (1 - TOLERANCE) * promised)
        ]

    @property
    def money(self) -> tuple[float, float]:
        """The amounts of the positive samples that are caught, and of those that are missed."""
        assert self.amounts is not None
        truth, flagged = self.scores.codes == self.positive, self.predicted == self.positive
        counts = ConfusionCounts.of(truth, flagged, self.amounts.to_numpy())
        return counts.tp, counts.fn

    def gains(self, code: int, budgets: Sequence[float] = ()) -> list[Gain]:
        """By default for round numbers of reviews, and for `top`."""
        if not budgets:
            rounds = [step * 10**power for power in range(12) for step in (5, 10, 20)]
            budgets = [budget for budget in rounds if budget < self.n_rows][-MAX_BUDGETS:]
            budgets = sorted({*budgets, *filter(None, [self.top])})
        risk, weights, truth = self.scores.proba[:, code], self.scores.weights, self.scores.codes == code

        def found(scores: Floats, gains: Floats) -> list[float]:
            # With `top`, as in a review list, equals are taken in the table's order.
            curve = ThresholdCurve(scores if self.top is None else -_ranks(scores))
            return list(curve.within(budgets, weights, weights * truth * gains))

        amounts: list[tuple[float | None, float | None]] = [(None, None)] * len(budgets)
        if self.amounts is not None:
            stakes = self.amounts.to_numpy()
            amounts = list(zip(found(risk, stakes), found(risk * stakes, stakes), strict=True))
        return [
            Gain(budget, ConfusionCounts(tp, budget - tp, self.counts[code] - tp), *money)
            for budget, tp, money in zip(budgets, found(risk, np.ones(len(risk))), amounts, strict=True)
        ]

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
        if self.amounts is not None:
            row["amount_caught"], row["amount_missed"] = self.money
            if self.top is not None and self.positive is not None:
                row["amount_caught_by_expected_loss"] = (
                    self.gains(self.positive, [self.top])[0].amount_by_loss or 0.0
                )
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
    model: TableModel,
    source: Path,
    options: ReadOptions,
    targets: Sequence[str],
    labels: Path | None = None,
    amount: str | None = None,
) -> LabeledFile:
    """A labelled file, read as the training table was. With no `targets`, they are named as in training.

    `labels` is a file that holds the targets instead, by id. `amount` is a further column to read.
    """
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
    wanted, amounts = dict(zip(targets, columns, strict=True)), amount_column(model, amount)
    outcomes = None if labels is None else Outcomes.read(model, labels, options, wanted)
    # The further columns, each with what to say if the table lacks it.
    remedies = dict.fromkeys(set(amounts) - set(model.features), f"for {option('amount')}")
    if outcomes is None:
        how = f"Name the column of outcomes with {option('target')}, or give them with {option('labels')}"
        remedies |= dict.fromkeys(targets, f"to score the model by. {how}")
    known = model.schema.columns | amounts | wanted
    if outcomes and not outcomes.are_numbers and (key := outcomes.ids.name) not in model.features:
        remedies[key], known[key] = "by which to find each row's outcome", ColumnSchema("id")
    schema = replace(model.schema, columns={name: known[name] for name in [*model.features, *remedies]})

    def labels_of(frame: pl.DataFrame) -> pl.DataFrame:
        for name in (name for name in remedies if name not in frame.columns):
            raise RarekinError(f"The table has no column {name!r} {remedies[name]}.")
        return frame[targets] if outcomes is None else outcomes.of(frame)

    if model.history is None:
        table = read_with_schema(source, schema, options, remedies)
    else:  # The history also learns from the labels, once they are old enough.
        table = model.history.read_with_schema(
            source, schema, options, remedies, lambda f: labels_of(f)[:, 0]
        )
    table = replace(table, frame=table.frame.with_columns(labels_of(table.frame)))
    return labeled_like(table, model.features, targets, classes)


def check_budget(model: TableModel, top: int | None, amount: str | None) -> None:
    for name, value in (("top", top), ("amount", amount)):
        if value is not None and not model.labels:
            raise RarekinError(f"This model predicts numbers, so it flags no rows. Leave out {option(name)}.")
        if value is not None and model.positive is None:
            raise needs_a_positive_class(option(name))


def evaluate(
    model: TableModel, data: LabeledFile, top: int | None = None, amount: str | None = None
) -> Report:
    """With `top`, that many of the riskiest samples are flagged, whatever the threshold."""
    features = data.features
    model.note_if_trained_on(features)
    monitor = DriftMonitor()
    monitor.add(Batch(data.table.frame, 0, 1))
    monitor.note(model)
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
    report = ClassificationReport.of(model, scores)
    promise = _promise(model, report, top)
    if promise is not None and _is_selective(model, data, report):
        unjudged = dict.fromkeys(set(Scores._fields) - {"precision"}, 0.0)
        promise = promise._replace(bounds=promise.bounds._replace(**unjudged))
    if top is not None:
        decisions = np.where(_ranks(scores.proba[:, model.rarest]) < top, model.rarest, 1 - model.rarest)
        report = replace(report, predicted=decisions, threshold=None, goal=None, top=min(top, data.n_rows))
    for name in amount_column(model, amount):
        if n_missing := data.frame[name].null_count():
            note(f"Rows with no {name!r}, for which 0 is counted: {n_missing:,}.")
        report = replace(report, amounts=data.frame[name].cast(pl.Float64).fill_null(0))
    return replace(report, promise=promise)


def _promise(model: TableModel, report: ClassificationReport, top: int | None) -> Promise | None:
    if (held_out := model.held_out) is None or model.rule is None:
        return None
    shared = np.intersect1d(held_out.codes, report.scores.codes).tolist()
    if not (codes := shared if model.positive is None else [model.positive]):
        return None
    bounds = predictive_bounds(held_out, model.rule.decide(held_out.proba), codes, report.n_rows, top)
    return Promise(*bounds, float(np.average(held_out.codes == model.rarest, weights=held_out.weights)))


def _is_selective(model: TableModel, data: LabeledFile, report: ClassificationReport) -> bool:
    """Whether flagged samples are far likelier to have a label, as when only they were looked into."""
    unlabeled = np.setdiff1d(np.arange(len(data.table.frame)), data.rows)
    if model.rule is None or model.positive is None or not len(unlabeled):
        return False
    if (report.scores.codes == model.positive).all():  # Then it is the outcome that chose them.
        return False
    rows = data.table.frame[model.features][unlabeled[:: 1 + len(unlabeled) // _UNLABELED_ROWS_SCORED]]
    decisions = report.predicted, model.rule.decide(model.adapter.predict_proba(rows))
    flagged, totals = np.array([((each == model.positive).sum(), len(each)) for each in decisions], float).T
    (low, _), (_, high) = wilson_interval(flagged, totals, z=2.5)
    if low > high:
        note(
            f"The model flags {flagged[0] / totals[0]:.0%} of the rows that have an outcome, and "
            f"{flagged[1] / totals[1]:.0%} of the others. Outcomes that follow the flags say little about "
            "what is missed, so the verdict rests on precision alone."
        )
    return bool(low > high)


def _ranks(scores: Floats) -> Integers:
    """From 0 for the highest; equals in their order."""
    return np.argsort(np.argsort(-scores, kind="stable"))


def _root_mean_square(values: Floats) -> float:
    """Without squaring, which could overflow."""
    return float(np.hypot.reduce(values, initial=0) / np.sqrt(len(values)))
