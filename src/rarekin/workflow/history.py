"""Gives the commands an event log's history features, as if they were columns of the file.

A model file holds a pipeline of the `HistoryEncoder` and the method. The commands take the two apart: a row's
history depends on the whole table, so it is made while reading, and everything after that goes row by row.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from rarekin.core import notes
from rarekin.core.arrays import Booleans, Floats
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_all
from rarekin.core.notes import note, option
from rarekin.core.state import SavedState
from rarekin.estimators.history import HistoryEncoder
from rarekin.estimators.history.encoder import MIN_KEPT_ROWS
from rarekin.tables.labeled import LabeledFile
from rarekin.tables.read import Table, read_with_schema
from rarekin.tables.schema import ColumnSchema, TableSchema
from rarekin.tables.sources import TableSource
from rarekin.workflow.tasks import Task

MAX_WARM_UP = 1 / 3  # Of the rows, and of each class.

# Labels that say nothing without their column's name.
_FLAGS = frozenset({"1", "true", "yes", "y", "t", "positive"})


@dataclass(frozen=True, eq=False)
class History:
    """A fitted encoder, and how to feed it from files. One saved from Python lacks the `rows`."""

    encoder: HistoryEncoder
    schema: TableSchema
    target: str | None = None
    # The log's rows as they were read, for `update`: all of them, or the recent ones.
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    is_whole: bool = False

    @property
    def time(self) -> str:
        return self.encoder.time

    @property
    def entities(self) -> list[str]:
        return list(self.encoder.windows_)

    @property
    def label_delay(self) -> str | None:
        return None if self.encoder.label_delay is None else str(self.encoder.label_delay)

    @property
    def names(self) -> list[str]:
        """The columns that it makes."""
        own = set(self.encoder.feature_names_in_)
        return [name for name in self.encoder.get_feature_names_out() if name not in own]

    @property
    def uses(self) -> dict[str, str]:
        """How the time and the entities are used, in words."""
        uses = {name: f"for its history over {format_all(w)}" for name, w in self.encoder.windows_.items()}
        return uses | {self.time: "as the time"}

    @property
    def summary(self) -> str:
        labels = "" if self.label_delay is None else f", and from their labels once {self.label_delay} old"
        entities = format_all(list(map(repr, self.entities)))
        return f"Made {len(self.names)} columns from the earlier rows of each {entities}{labels}."

    def phrase(self, column: str, value: float | None) -> str | None:
        """A made column's value in words. None for any other column."""
        label = str(self.encoder.pos_label_)
        if self.target is not None and (label.lower() in _FLAGS or not any(map(str.isalpha, label))):
            label = self.target if label.lower() in _FLAGS else f"{self.target} {label}"
        return self.encoder.describe(column, value, repr(label))

    def add_to(self, frame: pl.DataFrame, labels: pl.Series | None = None) -> pl.DataFrame:
        """A whole table with the made columns. The labels default to its own, if it has them."""
        if labels is None and self.target in frame.columns:
            labels = frame[self.target]
        absent = [name for name in self.encoder.feature_names_in_ if name not in frame.columns]
        made = self.encoder.transform(frame.with_columns(**dict.fromkeys(absent)), labels)
        return frame.with_columns(made[name] for name in self.names)

    def with_rows(self, rows: pl.DataFrame) -> Self:
        """The same features, from these rows of the log in place of the kept ones."""
        with notes.collected():
            encoder = self.encoder._without_rows().partial_fit(rows, self._labels(rows))
            recent = _are_recent(*encoder._periods(rows)[:2])
            if not recent.all():
                return replace(self.with_rows(rows.filter(recent)), is_whole=False)
        return replace(self, encoder=encoder, rows=rows)

    def without(self, unused: Collection[str]) -> Self:
        """Without these columns, which no feature is made from."""
        rows = self.rows.drop(name for name in unused if name in self.rows.columns)
        return replace(self, rows=rows, schema=self.schema.select(rows.columns))

    def before(self, estimator: BaseEstimator) -> Pipeline:
        """What a model file holds, so that Python can give it a log as it is."""
        steps = estimator.steps if isinstance(estimator, Pipeline) else [("model", estimator)]
        return Pipeline([("history", self.encoder), *steps])

    def export(self) -> dict[str, Any]:
        return {"target": self.target, "rows": self.rows, "is_whole": self.is_whole}

    def restore(self, state: SavedState, schema: TableSchema) -> Self:
        """With what `export` saved. `schema` is the model's."""
        rows, target = state.value("rows", pl.DataFrame), state.value("target", str)
        own = [name for name in schema.names if name not in self.names]
        needed = {*self.encoder._schema().names, target}
        state.require(sorted(rows.columns) == sorted(own) and needed <= set(own), "rows", "has other columns")
        return type(self)(self.encoder, schema.select(own), target, rows, state.value("is_whole", bool))

    def _labels(self, frame: pl.DataFrame) -> pl.Series | None:
        return frame[self.target] if self.target in frame.columns else None

    def inputs(self, schema: TableSchema, optional: Collection[str]) -> tuple[TableSchema, list[str]]:
        """What to read in place of `schema`, and which of it may be absent."""
        needed, made = self.encoder._schema().names, set(self.names)
        labels = [self.target] if self.target and self.label_delay is not None else []
        columns = self.schema.select(needed + labels).columns
        columns |= {name: column for name, column in schema.columns.items() if name not in made}
        optional = [*optional, *(name for name in labels if name not in schema.columns)]
        inputs = replace(schema, columns=columns, keeps_zones=self.schema.keeps_zones)
        return inputs, [name for name in optional if name not in needed]


def split_history(estimator: BaseEstimator) -> tuple[History | None, BaseEstimator]:
    """A pipeline that starts with a `HistoryEncoder`, as its history and the rest. Any other has none."""
    steps = estimator.steps if isinstance(estimator, Pipeline) else []
    if len(steps) < 2 or not isinstance(encoder := steps[0][1], HistoryEncoder):
        return None, estimator
    schema, target = encoder._schema(), encoder._target
    if target is not None:
        schema = replace(schema, columns=schema.columns | {target: ColumnSchema("id")})
    history = History(copy(encoder).set_output(transform="default"), schema, target)
    return history, steps[1][1] if len(steps) == 2 else Pipeline(steps[1:])


def add_history(data: LabeledFile, task: Task, label_delay: str | None) -> tuple[LabeledFile, History | None]:
    """The samples with their history features, less the log's first ones. Without entities, as they are."""
    roles, table = data.roles, data.table
    check_history_options(roles.time, roles.entities, label_delay, regression=data.classes is None)
    if not roles.entities or roles.time is None:
        return data, None
    positive = None
    if task.labels:
        positive = str(task.labels[task.rarest])
        if positive not in table.frame[roles.targets[0]].cast(pl.String):  # There is none to follow yet.
            label_delay = None
        elif label_delay is None:
            note(
                f"No earlier label is used. With {option('label_delay')}, the time that a label takes to be "
                f"known, the model also learns from each {roles.entities[0]}'s recent outcomes, which are "
                "often the strongest sign."
            )

    # Rows without a label are no samples, but they are history.
    log, target = table.frame[roles.columns(data.X.columns)], roles.targets[0]
    encoder = HistoryEncoder(roles.time, list(roles.entities), label_delay, pos_label=positive)
    encoder.set_output(transform="default")
    made = encoder.fit_transform(log[[roles.time, *roles.entities, *data.X.columns]], log[target])
    times, reach, warm_up = encoder._periods(log)
    recent = _are_recent(times, reach)
    history = History(
        encoder, table.schema.select(log.columns), target, log.filter(recent), bool(recent.all())
    )

    made = made[history.names]
    if clashes := [name for name in made.columns if name in table.frame.columns]:
        raise RarekinError(f"Column {clashes[0]!r} has the name of a history feature. Rename it.")
    table = _with_columns(table, table.frame.hstack(made))
    data = replace(data, table=table, X=pl.DataFrame([*data.X, *made[data.rows]]))
    return _without_warm_up(data, times, warm_up, task), history


def check_history_options(
    time: str | None, entities: Collection[str], label_delay: str | None, regression: bool
) -> None:
    entity, delay = option("entity"), option("label_delay")
    if entities and time is None:
        raise RarekinError(f"{entity} needs {option('time')}, the column that says which rows are earlier.")
    if label_delay is not None and not entities:
        raise RarekinError(f"{delay} needs {entity}: the card, machine or customer whose labels to follow.")
    if label_delay is not None and regression:
        raise RarekinError(f"{delay} follows a class, but this model predicts numbers. Leave it out.")


def continued(history: History | None, source: TableSource) -> History:
    """With the rows of a table, and their labels if it has them."""
    if history is None:
        raise RarekinError(
            f"This model was fitted without {option('entity')}, so it has no use for {option('history')}. "
            "Leave that out."
        )
    inputs, optional = history.inputs(history.schema.select([]), ())
    frame = read_with_schema(source, inputs, optional=optional).frame
    if history.label_delay is not None and history.target not in frame.columns:
        why = f"{source.name} has no column {history.target!r}"
        why = why if history.target else "The model was fitted in Python on labels without a column name"
        note(f"{why}, so the history's rows count without their labels.")
    return replace(history, encoder=copy(history.encoder).partial_fit(frame, history._labels(frame)))


def _with_columns(table: Table, frame: pl.DataFrame) -> Table:
    columns = {name: table.schema.columns.get(name, ColumnSchema("number")) for name in frame.columns}
    return replace(table, frame=frame, schema=replace(table.schema, columns=columns))


def _are_recent(times: Floats, reach: float) -> Booleans:
    """The rows that later ones can look back on, or all those of a short log."""
    if len(known := np.sort(times[~np.isnan(times)])) <= MIN_KEPT_ROWS:
        return np.ones(len(times), dtype=bool)
    return times >= float(min(known[-1 - len(known) // 1000] - reach, known[-MIN_KEPT_ROWS]))


def _without_warm_up(data: LabeledFile, log_times: Floats, warm_up: float, task: Task) -> LabeledFile:
    """Early in a log an old card looks new, and its positives seem to come without warning.

    The fewer rows have any history, the less that misleads, and the fewer rows are given up for it.
    """
    times, frame = log_times[data.rows], data.frame
    repeated = max(
        1 - frame[name].drop_nulls().n_unique() / max(frame[name].count(), 1) for name in data.roles.entities
    )
    cut = np.nanquantile(log_times, 0.001, method="lower") + warm_up
    for code in np.unique(data.codes):
        if len(own := times[(data.codes == code) & ~np.isnan(times)]):
            cut = min(cut, np.quantile(own, MAX_WARM_UP * repeated, method="lower"))
    # Where labels are scarce, none is given up.
    if not (
        is_early := (times < cut) & (task.needs_labels | frame[task.targets[0]].is_null().to_numpy())
    ).any():
        return data
    first = frame[str(data.roles.time)].filter(times >= cut).min()
    note(
        f"The log's first {is_early.sum():,} rows, before {first!s}, have too little history of their own to "
        "learn from. They serve as the history of later rows."
    )
    return data.take(np.flatnonzero(~is_early))
