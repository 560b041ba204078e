"""Fits a method on a labelled file, and estimates its quality on held-out samples."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from rarekin import notes, progress
from rarekin.arrays import Floats, Integers, as_repeats
from rarekin.data.labeled import LabeledFile
from rarekin.errors import RarekinError
from rarekin.notes import option
from rarekin.scoring.out_of_fold import Basis, HeldOut
from rarekin.scoring.splits import MIN_CLASS_SIZE, make_folds, parse_times, time_split
from rarekin.workflow.adapter import EstimatorAdapter, validates_itself
from rarekin.workflow.evaluate import ClassificationReport, RegressionReport, Report
from rarekin.workflow.model import TableModel, TrainingRows, check_goal
from rarekin.workflow.novelty import NoveltyDetector
from rarekin.workflow.options import FitOptions

N_FOLDS = 5
ALL_FOLDS_UP_TO = 20_000  # Rows. One fold of a larger table is evidence enough.
ESTIMATE_UP_TO = 100_000  # Rows. Above this, a method is not refitted for an estimate unless one is needed.


@dataclass(frozen=True, eq=False)
class FitResult:
    model: TableModel
    data: LabeledFile
    report: Report | None = None  # On the held-out samples.
    why_no_estimate: str = ""

    @property
    def columns(self) -> list[tuple[str, str, str]]:
        """Each column's name, how it was read, and how it was used."""
        roles = self.data.roles
        uses: dict[str | None, str] = dict.fromkeys(self.model.features, "as it is")
        uses |= {name: _without_the_kind(text) for name, text in self.model.adapter.treatments.items()}
        uses |= dict.fromkeys(roles.targets, "as the target")
        for role in ("group", "time", "weight", "id"):
            uses[getattr(roles, role)] = f"as the {role}; not learned from"
        return [
            (name, read_as, uses.get(name, "left out: not among the file's inputs"))
            for name, read_as in self.data.table.schema.describe().items()
        ]


def train(data: LabeledFile, options: FitOptions, always_estimate: bool = False) -> FitResult:
    if options.goal is not None and data.classes is not None:
        check_goal(options.goal, data.classes.positive)
    with _wrap_param_errors(options):
        estimator = _fitted(options.build(data.positive), data, options.weights(data))
        if options.settings:  # Some are used only when predicting, and a model that can't must not be saved.
            estimator.predict(data.X.head(1))
    if validates_itself(estimator):
        return finish(estimator, data, options)

    model = _build_table_model(estimator, data, options)
    needed = always_estimate or options.goal or data.roles.group or data.roles.time
    if data.n_rows > ESTIMATE_UP_TO and not needed:
        flags = f"{option('report')} or {option('goal')}"
        why = f"on over {ESTIMATE_UP_TO:,} rows this method makes one only if you give {flags}."
        return FitResult(model, data, why_no_estimate=why)
    return _cross_validate(model, data, options)


def finish(estimator: BaseEstimator, kept: LabeledFile, options: FitOptions) -> FitResult:
    """The model and the estimate of a fitted method that validates itself, given the samples that it kept."""
    model = _build_table_model(estimator, kept, options)
    if model.held_out is None or (quality := model.adapter.quality) is None:
        return FitResult(model, kept, why_no_estimate=_too_few(kept))
    return FitResult(model, kept, ClassificationReport.of(model, model.held_out, quality))


def _fitted(estimator: BaseEstimator, data: LabeledFile, weights: Floats | None) -> BaseEstimator:
    arguments: dict[str, Any] = {}
    if weights is not None:
        steps = [f"{name}__" for name, _ in estimator.steps] if isinstance(estimator, Pipeline) else [""]
        arguments = {f"{step}sample_weight": weights for step in steps}
    if validates_itself(estimator):
        arguments |= {"groups": data.groups, "time": data.times}
    return estimator.fit(data.X, data.y, **arguments)


def _build_table_model(estimator: BaseEstimator, data: LabeledFile, options: FitOptions) -> TableModel:
    classes, columns = data.classes, data.roles.columns(data.X.columns)
    weights = options.weights(data)
    training = TrainingRows(
        data.frame[columns],
        data.numbers,
        None if classes is None else classes.codes,
        np.ones(data.n_rows) if weights is None else weights,
        data.totals,
    )
    return TableModel.of(
        EstimatorAdapter(estimator),
        data.table.schema.select(columns),
        None if classes is None else classes.positive,
        method=options.method,
        roles=data.roles,
        options=options,
        rest=None if classes is None else classes.rest,
        training=training,
        novelty=NoveltyDetector.fit(data.X),
    )


def _cross_validate(model: TableModel, data: LabeledFile, options: FitOptions) -> FitResult:
    """The estimate and the goal's rule, for a method that doesn't validate itself."""
    weights = options.weights(data)
    try:
        splits = _splits(data, options.seed)
        predicted = _predict_held_out(model.adapter.estimator, data, weights, splits)
    except ValueError as error:
        if options.goal is not None:
            raise RarekinError(
                f"{option('goal')} needs held-out rows to set the threshold by: {error}"
            ) from None
        return FitResult(model, data, why_no_estimate=str(error))
    rows = np.concatenate([test for _, test in splits])
    basis: Basis = "time" if data.roles.time else "groups" if data.roles.group else "rows"
    if data.classes is None:
        return FitResult(model, data, RegressionReport.of(model.targets, data.y[rows], predicted, basis))
    units = None if data.groups is None else np.unique(data.groups[rows], return_inverse=True)[1]
    held_out = HeldOut(
        predicted, data.classes.codes[rows], as_repeats(weights, data.n_rows)[rows], basis, units
    )
    model = replace(model, held_out=held_out)
    if options.goal is not None:
        model = model.with_goal(options.goal)
        model.note_shortfall()
    return FitResult(model, data, ClassificationReport.of(model, held_out))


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
