"""Fits a method on a labelled file, and estimates its quality on held-out samples."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from rarekin.checks.labels import isotonic_calibration, label_issues
from rarekin.checks.table import FEW_RARE_ROWS
from rarekin.core import limits, notes, progress
from rarekin.core.arrays import Floats, Integers, as_repeats
from rarekin.core.errors import RarekinError
from rarekin.core.notes import option
from rarekin.estimators.chunks import Chunk, Passes, in_memory
from rarekin.estimators.novelty import NoveltyDetector
from rarekin.scoring.out_of_fold import Basis, HeldOut, Quality, quality_of
from rarekin.scoring.splits import MIN_CLASS_SIZE, make_folds, time_split
from rarekin.tables.keys import parse_times
from rarekin.tables.labeled import LabeledFile
from rarekin.tables.parsing.infer import century_of
from rarekin.tables.schema import TableSchema
from rarekin.workflow.adapter import EstimatorAdapter, fit_in_passes, validates_itself
from rarekin.workflow.evaluate import ClassificationReport, RegressionReport, Report
from rarekin.workflow.history import History, add_history
from rarekin.workflow.model import TableModel, TrainingRows, check_goal
from rarekin.workflow.options import FitOptions

N_FOLDS = 5
ALL_FOLDS_UP_TO = 20_000  # Rows. One fold of a larger table is evidence enough.
ESTIMATE_UP_TO = 100_000  # Rows. Above this, a method is not refitted for an estimate unless one is needed.
BACKTEST_ROWS = 6_000  # A backtest is one more fit, on about this many rows at most.
MIN_DECLINE = 0.05
MAX_WHOLE_TABLE_BYTES = 20_000_000

_LONG_TEXT = 64

# Fits a method that validates itself, and returns the samples that it kept.
Fitter = Callable[[BaseEstimator, LabeledFile, FitOptions], LabeledFile]


class Decline(NamedTuple):
    """A model of the earlier rows by a date `column` did clearly worse on the latest than it promised."""

    column: str
    measure: str
    promised: float
    latest: float


@dataclass(frozen=True, eq=False)
class FitResult:
    model: TableModel
    data: LabeledFile  # The samples that the model keeps.
    report: Report | None = None  # On the held-out samples.
    why_no_estimate: str = ""
    oof_proba: Floats | None = None  # For each sample. NaN where it was never held out.
    decline: Decline | None = None

    def label_probabilities(self) -> Floats | None:
        """Out-of-fold probabilities by which to judge the labels.

        Wrong labels blur the model that is to find them. So where it is cheap, a second model is fitted
        without the labels that the first one doubts.
        """
        data, options = self.data, self.model.options
        if self.oof_proba is None or data.classes is None or options is None:
            return None
        if isinstance(self.report, ClassificationReport) and self.report.quality.auc.low <= 0.5:
            return None
        proba = isotonic_calibration(self.oof_proba, data.codes, data.weights)
        doubted = label_issues(proba, data.codes, data.weights).samples
        others = np.setdiff1d(np.arange(data.n_rows), doubted)
        is_cheap = (
            self.model.adapter.validates_itself and data.n_rows <= ALL_FOLDS_UP_TO and not data.is_sample
        )
        smallest = np.bincount(data.codes[others], minlength=proba.shape[1]).min()
        if not (is_cheap and len(doubted) and smallest >= FEW_RARE_ROWS):
            return proba
        trusted = data.take(others)
        with notes.collected(), progress.task("Checking the labels", 1), progress.watched_by(None):
            try:
                second = EstimatorAdapter(_fitted(options.build(data.positive), trusted, trusted.weights))
            except RarekinError:  # The rows that are left allow no split by time.
                return proba
            if (oof_proba := second.oof_proba) is None:
                return proba
            proba[others], proba[doubted] = oof_proba, second.predict_proba(data.X[doubted])
        return isotonic_calibration(proba, data.codes, data.weights)

    @property
    def columns(self) -> list[tuple[str, str, str]]:
        """Each column's name, how it was read, and how it was used."""
        roles = self.data.roles
        uses: dict[str | None, str] = dict.fromkeys(self.model.features, "as it is")
        uses |= {name: _without_the_kind(text) for name, text in self.model.adapter.treatments.items()}
        uses |= dict.fromkeys(roles.targets, "as the target")
        for role in ("group", "time", "weight", "id"):
            uses[getattr(roles, role)] = f"as the {role}; not learned from"
        history = self.model.history
        uses |= history.uses.items() if history else ()
        made = set(history.names if history else ())
        return [
            (name, read_as, uses.get(name, "left out: not among the file's inputs"))
            for name, read_as in self.data.table.schema.describe().items()
            if name not in made
        ]


def fit_in_memory(
    estimator: BaseEstimator,
    data: LabeledFile,
    options: FitOptions,
    passes: Callable[[Chunk], Passes] = in_memory,
) -> LabeledFile:
    whole = Chunk(data.X, data.y, options.weights(data), data.groups, data.times, np.arange(data.n_rows))
    kept = fit_in_passes(estimator, passes(whole)).rows
    return data.take(kept, EstimatorAdapter(estimator).sample_weights) if len(kept) < data.n_rows else data


def train(
    data: LabeledFile,
    options: FitOptions,
    always_estimate: bool = False,
    fit: Fitter = fit_in_memory,
    history: History | None = None,
) -> FitResult:
    """With a `history`, the samples hold its features already."""
    if options.goal is not None and data.classes is not None:
        check_goal(options.goal, data.classes.positive)
    if history is None:
        data, history = add_history(data, options.label_delay)
    estimator, weights = options.build(data.positive), options.weights(data)
    with _wrap_param_errors(options):
        if validates_itself(estimator):
            return _with_other_rows(finish(estimator, fit(estimator, data, options), options, history), data)
        _fitted(estimator, data, weights)
        if options.settings:  # Some are used only when predicting, and a model that can't must not be saved.
            estimator.predict(data.X.head(1))

    model = _build_table_model(estimator, data, options, history)
    needed = always_estimate or options.goal or data.roles.group or data.roles.time
    if data.n_rows > ESTIMATE_UP_TO and not needed:
        flags = f"{option('report')} or {option('goal')}"
        why = f"on over {ESTIMATE_UP_TO:,} rows this method makes one only if you give {flags}."
        return FitResult(model, data, why_no_estimate=why)
    return _with_backtest(_cross_validate(model, data, options), options)


def finish(
    estimator: BaseEstimator, kept: LabeledFile, options: FitOptions, history: History | None = None
) -> FitResult:
    """The model and the estimate of a fitted method that validates itself, given the samples that it kept."""
    model = _build_table_model(estimator, kept, options, history)
    if model.held_out is None or (quality := model.adapter.quality) is None:
        return FitResult(model, kept, why_no_estimate=_too_few(kept))
    report = ClassificationReport.of(model, model.held_out, quality)
    return _with_backtest(FitResult(model, kept, report, oof_proba=model.adapter.oof_proba), options)


def _with_other_rows(result: FitResult, whole: LabeledFile) -> FitResult:
    """A model of a sample keeps the rest of a small table too, so that an update can be exact."""
    model, training = result.model, result.model.training
    if training is None or not training.is_sample or whole.is_sample or model.history is not None:
        return result
    frame, is_other = whole.frame[training.frame.columns], ~np.isin(whole.numbers, training.numbers)
    if frame.estimated_size() > MAX_WHOLE_TABLE_BYTES:
        return result
    training = replace(training, others=(frame.filter(is_other), whole.numbers[is_other]))
    return replace(result, model=replace(model, training=training))


def _with_backtest(result: FitResult, options: FitOptions) -> FitResult:
    """Where there are dates but no time was given, tests a model of the earlier rows on the latest."""
    data, report = result.data, result.report
    if not isinstance(report, ClassificationReport) or (column := _likeliest_time(data)) is None:
        return result
    data = _thinned(data, options.seed)
    when = data.frame[column].rank("dense").fill_null(0).cast(pl.Float64).to_numpy()
    try:
        with notes.collected(), progress.task("Trying the latest rows", 1), progress.watched_by(None):
            is_rare = data.codes == result.model.rarest
            earlier, latest = map(
                np.flatnonzero, time_split(when, is_rare, np.ones(data.n_rows), data.groups)
            )
            promised, found = _backtest(data, earlier, latest, options)
    except ValueError:  # Too few rows on one side.
        return result
    for measure, name in (("average precision", "average_precision"), ("AUC", "auc")):
        before, after, estimate = (getattr(quality, name) for quality in (promised, found, report.quality))
        if after.high < min(before.low, estimate.low) and after.value < before.value - MIN_DECLINE:
            return replace(result, decline=Decline(column, measure, before.value, after.value))
    return result


def _likeliest_time(data: LabeledFile) -> str | None:
    """If no time was given: of the dates that most rows have, the latest. Births are no events."""
    schemas, frame = data.table.schema.columns, data.frame
    medians = {
        name: frame[name].dt.epoch("s").median()
        for name in data.X.columns
        if schemas[name].kind == "date" and century_of(name) is None and 2 * frame[name].count() > len(frame)
    }
    return (
        None if data.roles.time else max(medians, key=lambda name: cast(float, medians[name]), default=None)
    )


def _thinned(data: LabeledFile, seed: int) -> LabeledFile:
    """A weighted sample for a backtest, in which small classes keep all their rows."""
    if data.n_rows <= BACKTEST_ROWS:
        return data
    counts = np.bincount(data.codes)
    share = np.maximum(BACKTEST_ROWS / data.n_rows, BACKTEST_ROWS / (3 * len(counts)) / counts.clip(1))
    drawn = np.flatnonzero(np.random.default_rng(seed).random(data.n_rows) < share[data.codes])
    return data.take(drawn, np.ones(len(drawn)) if data.weights is None else data.weights[drawn])


def _backtest(data: LabeledFile, earlier: Integers, latest: Integers, options: FitOptions) -> list[Quality]:
    """What a model of the earlier samples promises, and what it delivers on the latest."""
    assert data.classes is not None
    weights, past = as_repeats(options.weights(data), data.n_rows), data.take(earlier)
    adapter = EstimatorAdapter(_fitted(options.build(data.positive), past, weights[earlier]))
    own = adapter.held_out
    if not adapter.validates_itself:
        own = _held_out(adapter.estimator, past, weights[earlier], options.seed)[0]
    if own is None or len(adapter.labels) < len(data.classes.labels):
        raise RarekinError("the earlier rows are too few.")
    new = HeldOut(adapter.predict_proba(data.X[latest]), data.codes[latest], weights[latest])
    return [quality_of(each, each.proba.argmax(axis=1), data.classes.positive) for each in (own, new)]


def _fitted(estimator: BaseEstimator, data: LabeledFile, weights: Floats | None) -> BaseEstimator:
    arguments: dict[str, Any] = {}
    if weights is not None:
        steps = [f"{name}__" for name, _ in estimator.steps] if isinstance(estimator, Pipeline) else [""]
        arguments = {f"{step}sample_weight": weights for step in steps}
    if validates_itself(estimator):
        arguments |= {"groups": data.groups, "time": data.times}
    return estimator.fit(data.X, data.y, **arguments)


def _build_table_model(
    estimator: BaseEstimator, data: LabeledFile, options: FitOptions, history: History | None
) -> TableModel:
    classes, columns = data.classes, data.roles.columns(data.X.columns)
    adapter, weights = EstimatorAdapter(estimator), options.weights(data)
    training = TrainingRows(
        data.frame[columns],
        data.numbers,
        None if classes is None else classes.codes,
        np.ones(data.n_rows) if weights is None else weights,
        data.totals,
        adapter.sample,
    )
    own = data.X.drop(history.names if history else ())
    return TableModel.of(
        adapter,
        _without_prose(data.table.schema.select(columns)),
        None if classes is None else classes.positive,
        method=options.method,
        roles=data.roles,
        options=options,
        rest=None if classes is None else classes.rest,
        training=training,
        novelty=NoveltyDetector.fit(own, data.is_sample) if own.width else None,
        history=history,
    )


def _without_prose(schema: TableSchema) -> TableSchema:
    """Categories are kept to recognise other spellings. Long and rare ones aren't worth their size."""

    def short(categories: tuple[str, ...]) -> tuple[str, ...]:
        return categories[: limits.CLASSES] + tuple(
            c for c in categories[limits.CLASSES :] if len(c) <= _LONG_TEXT
        )

    columns = {
        name: replace(column, categories=short(column.categories)) for name, column in schema.columns.items()
    }
    return replace(schema, columns=columns)


def _cross_validate(model: TableModel, data: LabeledFile, options: FitOptions) -> FitResult:
    """The estimate and the goal's rule, for a method that doesn't validate itself."""
    try:
        held_out, rows = _held_out(model.adapter.estimator, data, options.weights(data), options.seed)
    except ValueError as error:
        if options.goal is not None:
            raise RarekinError(
                f"{option('goal')} needs held-out rows to set the threshold by: {error}"
            ) from None
        return FitResult(model, data, why_no_estimate=str(error))
    if data.classes is None:
        report = RegressionReport.of(model.targets, data.y[rows], held_out.proba, held_out.basis)
        return FitResult(model, data, report)
    model = replace(model, held_out=held_out)
    if options.goal is not None:
        model = model.with_goal(options.goal)
        model.note_shortfall()
    oof_proba = np.full((data.n_rows, len(model.labels)), np.nan)
    oof_proba[rows] = held_out.proba
    return FitResult(model, data, ClassificationReport.of(model, held_out), oof_proba=oof_proba)


def _held_out(
    estimator: BaseEstimator, data: LabeledFile, weights: Floats | None, seed: int
) -> tuple[HeldOut, Integers]:
    """Out-of-fold probabilities, or a regressor's values, and the samples that they are of."""
    splits = _splits(data, seed)
    rows = np.concatenate([test for _, test in splits])
    basis: Basis = "time" if data.roles.time else "groups" if data.roles.group else "rows"
    units = None if data.groups is None else np.unique(data.groups[rows], return_inverse=True)[1]
    predicted = _predict_held_out(estimator, data, weights, splits)
    return HeldOut(predicted, data.codes[rows], as_repeats(weights, data.n_rows)[rows], basis, units), rows


def _splits(data: LabeledFile, seed: int) -> list[tuple[Integers, Integers]]:
    """Training and test indices. If the samples allow none, the error is a clause that says why."""
    classes, groups, samples = data.classes, data.groups, np.arange(data.n_rows)
    if classes is not None and np.sort(classes.counts)[-2] < MIN_CLASS_SIZE:
        raise RarekinError(_too_few(data))
    if (times := data.times) is not None:
        # With no classes, any cut that leaves a few samples on each side will do.
        rare = samples % 2 == 0 if classes is None else classes.codes == classes.counts.argmin()
        earlier, latest = time_split(parse_times(times, data.n_rows), rare, np.ones(data.n_rows), groups)
        return [(samples[earlier], samples[latest])]
    if classes is not None:
        n_folds, (test_fold,), _ = make_folds(data.y, groups, N_FOLDS, 1, seed)
    else:
        distinct, units = np.unique(samples if groups is None else groups, return_inverse=True)
        if (n_folds := min(N_FOLDS, len(distinct))) < 2:
            raise RarekinError("there is no second row or group to test on.")
        test_fold = np.random.default_rng(seed).permutation(len(distinct))[units] % n_folds
    used = n_folds if data.n_rows <= ALL_FOLDS_UP_TO else 1
    return [(samples[test_fold != fold], samples[test_fold == fold]) for fold in range(used)]


def _predict_held_out(
    estimator: BaseEstimator,
    data: LabeledFile,
    weights: Floats | None,
    splits: list[tuple[Integers, Integers]],
) -> Floats:
    """For the test samples of each split in turn: each class's probability, or each target's value."""
    parts = []
    # The notes are dropped, since they would be about a fold and not about the user's table.
    with progress.task("Estimating the quality", len(splits)) as advance, notes.collected():
        for train_rows, test_rows in splits:
            own = None if weights is None else weights[train_rows]
            fold = EstimatorAdapter(_fitted(clone(estimator), data.take(train_rows), own))
            if data.classes is None:
                parts.append(fold.predict_values(data.X[test_rows]))
            else:  # A class that is absent from the earlier samples gets 0.
                parts.append(np.zeros((len(test_rows), len(data.classes.labels))))
                seen = np.searchsorted(data.classes.labels, fold.labels)
                parts[-1][:, seen] = fold.predict_proba(data.X[test_rows]).clip(0, 1)
            advance(1)
    return np.vstack(parts)


def _too_few(data: LabeledFile) -> str:
    group = data.roles.group
    what = "different rare rows" if group is None else f"groups of {group!r} with rare rows"
    return f"there are too few {what} to hold any out."


def _without_the_kind(treatment: str) -> str:
    """It stands beside how the column was read, which has said the kind already."""
    kind = "^(number|boolean|date|text)"
    return re.sub(kind, "as it is", re.sub(f"{kind}[:,] ", "", treatment))


@contextmanager
def _wrap_param_errors(options: FitOptions) -> Iterator[None]:
    """A value that the user has set can make any library complain, in its own way."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        if isinstance(error, RarekinError) or not options.settings:
            raise
        given = ", ".join(f"{name}={value}" for name, value in options.settings.items())
        raise RarekinError(f"The method {options.method} can't work with {given}. {error}") from error
