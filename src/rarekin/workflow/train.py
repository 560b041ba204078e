"""Fits a method on a labelled file, and estimates its quality on held-out samples."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from rarekin import notes, progress
from rarekin.arrays import Floats, Integers, Label
from rarekin.data.labeled import LabeledFile
from rarekin.errors import RarekinError
from rarekin.evaluation.methods import build_method, find_method
from rarekin.notes import option
from rarekin.scoring.out_of_fold import Basis, HeldOut
from rarekin.scoring.splits import MIN_CLASS_SIZE, make_folds, parse_times, time_split
from rarekin.scoring.thresholds import Goal
from rarekin.workflow.adapter import EstimatorAdapter, validates_itself
from rarekin.workflow.evaluate import ClassificationReport, RegressionReport, Report
from rarekin.workflow.model import TableModel, TrainingRows, check_goal
from rarekin.workflow.novelty import NoveltyDetector

N_FOLDS = 5
ALL_FOLDS_UP_TO = 20_000  # Rows. One fold of a larger table is evidence enough.
ESTIMATE_UP_TO = 100_000  # Rows. Above this, a method is not refitted for an estimate unless one is needed.


@dataclass(frozen=True)
class FitOptions:
    """A method with its goal and settings."""

    method: str
    goal: str | None
    settings: dict[str, Any]
    seed: int

    @classmethod
    def checked(cls, method: str, goal: str | None, settings: dict[str, Any], seed: int) -> Self:
        """Refuses what can be refused before any table is read."""
        if find_method(method).external_baseline:
            raise RarekinError(
                f"{method} is another library's model, which rarekin only compares against and can't save. "
                f"Use it in `rarekin compare`, or fit another {option('method')}."
            )
        if "pos_label" in settings:
            raise RarekinError(f"Name the positive class with {option('positive')}, not as a setting.")
        others = {name: value for name, value in settings.items() if name != "goal"}
        options = cls(method, str(settings["goal"]) if "goal" in settings else goal, others, seed)
        if options.goal is not None:
            Goal.parse(options.goal)
            if options.regression:
                raise RarekinError(
                    f"{method} predicts numbers, so it has no goal. Leave out {option('goal')}."
                )
        options.build(None)
        return options

    @property
    def regression(self) -> bool:
        return find_method(self.method).regressor

    def build(self, pos_label: Label | None) -> BaseEstimator:
        model = build_method(self.method, pos_label=pos_label, seed=self.seed, settings=self.settings)
        return model.set_params(goal=self.goal) if self.goal and validates_itself(model) else model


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
        for role in ("group", "time", "id"):
            uses[getattr(roles, role)] = f"as the {role}; not learned from"
        return [
            (name, read_as, uses.get(name, "left out: not among the file's inputs"))
            for name, read_as in self.data.table.schema.describe().items()
        ]


def train(data: LabeledFile, options: FitOptions, always_estimate: bool = False) -> FitResult:
    if options.goal is not None and data.classes is not None:
        check_goal(options.goal, data.classes.positive)
    estimator = options.build(data.positive)
    validation = {"groups": data.groups, "time": data.times} if validates_itself(estimator) else {}
    with _wrap_param_errors(options):
        model = _build_table_model(estimator.fit(data.X, data.y, **validation), data, options.method)
        if options.settings:  # Some are used only when predicting, and a model that can't must not be saved.
            estimator.predict(data.X.head(1))

    if model.adapter.validates_itself:
        if model.held_out is None or (quality := model.adapter.quality) is None:
            return FitResult(model, data, why_no_estimate=_too_few(data))
        return FitResult(model, data, ClassificationReport.of(model, model.held_out, quality))
    needed = always_estimate or options.goal or data.roles.group or data.roles.time
    if data.n_rows > ESTIMATE_UP_TO and not needed:
        flags = f"{option('report')} or {option('goal')}"
        why = f"on over {ESTIMATE_UP_TO:,} rows this method makes one only if you give {flags}."
        return FitResult(model, data, why_no_estimate=why)
    return _cross_validate(model, data, options)


def _build_table_model(estimator: BaseEstimator, data: LabeledFile, method: str) -> TableModel:
    classes, roles = data.classes, data.roles
    columns = [*([] if roles.id is None else [roles.id]), *data.X.columns, *roles.targets]
    return TableModel.of(
        EstimatorAdapter(estimator),
        data.table.schema.select(columns),
        None if classes is None else classes.positive,
        method=method,
        targets=list(roles.targets),
        id=roles.id,
        rest=None if classes is None else classes.rest,
        training=TrainingRows(data.frame[columns], data.rows + 1, None if classes is None else classes.codes),
        novelty=NoveltyDetector.fit(data.X),
    )


def _cross_validate(model: TableModel, data: LabeledFile, options: FitOptions) -> FitResult:
    """The estimate and the goal's rule, for a method that doesn't validate itself."""
    try:
        splits = _splits(data, options.seed)
        predicted = _predict_held_out(model.adapter.estimator, data, splits)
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
    held_out = HeldOut(predicted, data.classes.codes[rows], np.ones(len(rows)), basis, units)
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
    estimator: BaseEstimator, data: LabeledFile, splits: list[tuple[Integers, Integers]]
) -> Floats:
    """For the test samples of each split in turn: each class's probability, or each target's value."""
    parts = []
    # The notes are dropped, since they would be about a fold and not about the user's table.
    with progress.task("Estimating the quality", len(splits)) as advance, notes.collected():
        for train_rows, test_rows in splits:
            fold = EstimatorAdapter(clone(estimator).fit(data.X[train_rows], data.y[train_rows]))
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
