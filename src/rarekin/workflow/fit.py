"""`fit`: fits a method on a table's samples, and estimates its quality on held-out ones."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from rarekin.checks.labels import label_issues
from rarekin.checks.table import Finding, Findings, check_table
from rarekin.core import limits, notes
from rarekin.core.arrays import Floats
from rarekin.core.errors import RarekinError
from rarekin.core.notes import option
from rarekin.estimators.novelty import NoveltyDetector
from rarekin.estimators.protocols import Choice
from rarekin.tables.labeled import LabeledFile
from rarekin.tables.roles import Roles
from rarekin.tables.schema import TableSchema
from rarekin.tables.sources import File, TableSource, access_of
from rarekin.workflow import diagnostics, validation
from rarekin.workflow.adapter import EstimatorAdapter
from rarekin.workflow.evaluations import AmountEvaluation, ClassEvaluation, Evaluation
from rarekin.workflow.fitted import M
from rarekin.workflow.history import History
from rarekin.workflow.history_fit import check_history_options
from rarekin.workflow.options import FitOptions
from rarekin.workflow.passes import Fitter, Mapper, fit_in_memory, opened_for_fit
from rarekin.workflow.results import Result
from rarekin.workflow.tasks import Task
from rarekin.workflow.training_rows import TrainingRows

ESTIMATE_UP_TO = 100_000  # Rows. Above this, a method is not refitted for an estimate unless one is needed.
MAX_WHOLE_TABLE_BYTES = 20_000_000

_LONG_TEXT = 64


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitResult(Result, Generic[M]):
    """A new model, and what to expect of it.

    Attributes
    ----------
    model : Model
    estimate : Evaluation or None
        From held-out rows. Its `quality` has each figure with a 90% interval.
    choices : list of Choice
        What was decided without being asked, such as to validate forwards in time.
    """

    model: M
    data: LabeledFile  # The samples that the model keeps.
    estimate: Evaluation | None = None
    why_no_estimate: str = ""
    is_estimate_older: bool = False  # Whether it is from before the labels of listed rows were added.
    choices: Sequence[Choice] = ()
    oof_proba: Floats | None = None  # For each sample. NaN where it was never held out.

    def table(self) -> pl.DataFrame:
        """Give the estimate's figures or, if there is none, the `columns`.

        Returns
        -------
        polars.DataFrame
        """
        if self.estimate is not None:
            return self.estimate.table()
        return pl.DataFrame(self.columns, ["column", "read_as", "used"], orient="row")

    def to_dict(self) -> dict[str, Any]:
        choices = [{"code": code, "columns": list(columns)} for code, columns, _ in self.choices]
        findings = [{"code": each.code, "columns": list(each.columns)} for each in self.findings]
        return super().to_dict() | {"columns": self.columns, "choices": choices, "findings": findings}

    @property
    def columns(self) -> list[tuple[str, str, str]]:
        """Each column's name, how it was read, and how it was used."""
        roles, history, model = self.data.roles, self.model.history, self.model
        uses: dict[str | None, str] = dict.fromkeys(model.features, "as it is")
        uses |= {name: _without_the_kind(text) for name, text in model.adapter.treatments.items()}
        found = {choice.columns[0] for choice in self.choices if choice.code == "time"}
        uses |= {name: "as the date of record" for name in found if uses[name].startswith("left out")}
        uses |= dict.fromkeys(roles.targets, "as the target")
        for role in ("group", "time", "weight", "id"):
            name = getattr(roles, role)
            uses[name] = f"as the {role}; {uses[name] if name in model.features else 'not learned from'}"
        uses |= history.uses.items() if history else ()
        made = set(history.names if history else ())
        return [
            (name, read_as, uses.get(name, "left out: not among the file's inputs"))
            for name, read_as in self.data.table.schema.describe().items()
            if name not in made and (name not in roles.targets or self.data.frame[name].count())
        ]

    @property
    def findings(self) -> list[Finding]:
        """What may spoil the model or its estimate, and is not already dealt with."""
        return self._checks.findings

    @property
    def importances(self) -> dict[str, float]:
        """Each column's share in the model or, where the method doesn't say, how well it predicts alone."""
        return dict(
            sorted(
                (self.model.adapter.importances or self._checks.strengths).items(), key=lambda item: -item[1]
            )
        )

    def effects(self, n: int = 6) -> list[diagnostics.Effect]:
        """Say how the score moves with each of the most important columns.

        Parameters
        ----------
        n : int, default=6
            The most columns.

        Returns
        -------
        list of Effect
            Each has a column's `values`, and the mean `scores` if every row had each of those.
        """
        names = [name for name, share in self.importances.items() if share > 0.01][:n]
        return list(filter(None, (diagnostics.partial_dependence(self.model, name) for name in names)))

    def label_issues(self) -> pl.DataFrame:
        """List the training rows that look like another class when they are scored without their own label.

        Returns
        -------
        polars.DataFrame
            `id`, `label`, `looks_like`, and the out-of-fold `probability` of the label, the lowest first.
        """
        data, names, estimate = self.data, np.array(list(map(str, self.model.labels))), self.estimate
        if (
            self.oof_proba is None
            or not isinstance(estimate, ClassEvaluation)
            or estimate.quality.auc.low <= 0.5
        ):
            return pl.DataFrame(
                schema={
                    "id": pl.String,
                    "label": pl.String,
                    "looks_like": pl.String,
                    "probability": pl.Float64,
                }
            )
        proba = diagnostics.label_probabilities(self.model, data, self.oof_proba)
        samples, likelier, confidence = label_issues(proba, data.codes, data.weights)
        ids = data.numbers[samples] if data.roles.id is None else data.frame[data.roles.id].gather(samples)
        return pl.DataFrame(
            {
                "id": ids,
                "label": names[data.codes[samples]],
                "looks_like": names[likelier],
                "probability": confidence,
            }
        )

    @cached_property
    def _checks(self) -> Findings:
        if not self.model.task.needs_labels:
            return Findings([], {})
        data, handled = self.data, {choice.code for choice in self.choices}
        found = check_table(
            replace(data, X=data.X[[name for name in self.model.inputs if name != data.roles.time]])
        )
        if self.model.adapter.validates_itself and self.model.options and self.model.options.auto:
            handled |= {"copies", "repeated_ids"}
        return found._replace(
            findings=[each for each in found.findings if each.code not in handled - {"leak"}]
        )


def fit(
    cls: type[M],
    sources: Sequence[TableSource],
    roles: Roles,
    options: FitOptions,
    executor: Mapper | None,
    always_estimate: bool,
) -> FitResult[M]:
    options = options.checked()
    check_history_options(roles.time, roles.entities, options, bool(options.regression))
    paths = [source.path.resolve() for source in sources if isinstance(source, File) and source.path]
    for path in (
        path for path in paths if paths.count(path) > 1 and len({each.options for each in sources}) == 1
    ):
        raise RarekinError(f"{path.name} is given twice, so its rows would count twice. Give it once.")
    with (
        notes.recorded() as messages,
        opened_for_fit(sources, roles, options, executor) as (data, task, fitter, history),
    ):
        options = replace(options, keep=list(map(data.table.column, options.keep)))
        result = train(cls, data, task, options, always_estimate, fitter, history)
    access = access_of(sources)
    return replace(result, model=replace(result.model, access=access), notes=messages, access=access)


def train(
    cls: type[M],
    data: LabeledFile,
    task: Task,
    options: FitOptions,
    always_estimate: bool = False,
    fitter: Fitter = fit_in_memory,
    history: History | None = None,
    absent: Collection[str] = (),
) -> FitResult[M]:
    """The samples hold the features of the `history`. `absent` columns stay unused."""
    options.check(task)
    estimator, kept = options.build(task), data
    with _wrap_param_errors(options):
        if options.validates_itself:
            kept = fitter(estimator, data, options)
        else:
            validation.fitted(estimator, data, options.weights(data))
            if (
                options.settings
            ):  # Some are used only when predicting, and a model that can't must not be saved.
                estimator.predict(data.X.head(1))
    model = _model_of(cls, estimator, task, kept, data, options, history, absent)
    if model.adapter.summary is not None:
        return result_of(model, kept)
    if data.n_rows > ESTIMATE_UP_TO and not (
        always_estimate or options.goal or data.roles.group or data.roles.time
    ):
        flags = f"{option('report')} or {option('goal')}"
        return replace(
            result_of(model, data),
            why_no_estimate=f"on over {ESTIMATE_UP_TO:,} rows this method makes one only if you give "
            f"{flags}.",
        )
    return _cross_validated(result_of(model, data), options)


def result_of(model: M, data: LabeledFile) -> FitResult[M]:
    """With the estimate that the model holds."""
    summary, task = model.adapter.summary, model.task
    why = validation.too_few(data) if task.needs_labels else "most rows have no label."
    return FitResult(
        model=model,
        data=data,
        estimate=task.estimate(model.adapter),
        why_no_estimate=why,
        choices=summary.choices if summary else (),
        oof_proba=summary.oof if summary and len(summary.weights) == data.n_rows else None,
        source=data.name,
    )


def _model_of(
    cls: type[M],
    estimator: BaseEstimator,
    task: Task,
    kept: LabeledFile,
    whole: LabeledFile,
    options: FitOptions,
    history: History | None,
    absent: Collection[str],
) -> M:
    """The model, which keeps the columns that it learns from, that have a role, or that are constant."""
    needed = {*history.names, *history.encoder._schema().names} if history else set()
    ignored = set(EstimatorAdapter(estimator).ignored)
    unused = [
        name
        for name in kept.X.columns
        if name not in needed and (name in absent or (name in ignored and kept.frame[name].n_unique() > 1))
    ]
    adapter, weights = (
        EstimatorAdapter(estimator, unused if len(unused) < kept.X.width else ()),
        options.weights(kept),
    )
    adapter.forget_unused()
    columns = kept.roles.columns(adapter.features)
    training = TrainingRows(
        frame=kept.frame[columns],
        numbers=kept.numbers,
        codes=kept.codes,
        weights=np.ones(kept.n_rows) if weights is None else weights,
        totals=kept.totals,
        positions=adapter.summary.positions if adapter.summary else None,
    )
    # A model of a sample keeps the rest of a small table too, so that an update can be exact.
    if (
        kept.is_sample
        and not whole.is_sample
        and history is None
        and whole.frame[columns].estimated_size() <= MAX_WHOLE_TABLE_BYTES
    ):
        is_other = ~np.isin(whole.numbers, kept.numbers)
        training = replace(training, others=(whole.frame[columns].filter(is_other), whole.numbers[is_other]))
    judged = [
        name
        for name in adapter.features
        if name != kept.roles.time and name not in (history.names if history else ())
    ]
    return cls(
        adapter=adapter,
        task=task.fitted(adapter),
        schema=_without_prose(kept.table.schema.select(columns)),
        history=history and history.without([name for name in adapter.unused if name not in columns]),
        roles=kept.roles,
        options=options,
        training=training,
        novelty=NoveltyDetector.fit(kept.X[judged], kept.is_sample) if judged else None,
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


def _cross_validated(result: FitResult[M], options: FitOptions) -> FitResult[M]:
    """With the estimate and the goal's rule of a method that doesn't validate itself."""
    model, task = result.model, result.model.task
    data, choices = validation.with_found_time(result.data) if options.auto else (result.data, [])
    try:
        held_out, rows = validation.held_out_scores(
            model.adapter.estimator, data, options.weights(data), options.seed, options.gap(data)
        )
    except ValueError as error:
        if options.goal is not None:
            raise RarekinError(
                f"{option('goal')} needs held-out rows to set the threshold by: {error}"
            ) from None
        return replace(result, why_no_estimate=str(error))
    if data.classes is None:
        estimate = AmountEvaluation.of(model.targets, data.y[rows], held_out.proba, basis=held_out.basis)
        return replace(result, estimate=estimate, choices=choices)
    task = replace(task, held_out=held_out)
    task = task if options.goal is None else task.with_goal(model.adapter, options.goal)
    oof_proba = np.full((data.n_rows, len(model.labels)), np.nan)
    oof_proba[rows] = held_out.proba
    return replace(result_of(replace(model, task=task), result.data), oof_proba=oof_proba, choices=choices)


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
