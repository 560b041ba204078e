"""Reads new rows as a model's training table was read: in batches, or whole and with their outcomes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import polars as pl
from scipy.stats import mannwhitneyu

from rarekin.core import notes, progress
from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import command, note, option
from rarekin.engine.threads import gen_batches
from rarekin.estimators.history.partitions import Runner
from rarekin.tables import names
from rarekin.tables.read import Batch, Table, read_batches, read_with_schema
from rarekin.tables.schema import ColumnSchema, TableSchema
from rarekin.tables.sources import FEW_ROWS, TableSource
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.outcomes import ROW
from rarekin.workflow.training_rows import GIVEN, LISTED

_MAX_PROBABILITIES = 1 << 21  # In one batch of predictions.
_LEANED_ON = 0.35  # Emptying such a column changes the scores by this share of their variance.
_MAX_EMPTY = 10  # The empty columns that are tried.
_NO_CHANCE = 1e-6
_ROWS_SCORED = 2_000  # Of those with a label, and of those without, to tell whether the risk chose them.
_PICKED_AUC = 0.65


def batches(
    model: FittedModel,
    sources: Sequence[TableSource],
    extra: Mapping[str, ColumnSchema] | None = None,
    others: bool = False,
    refuse_empty: bool = True,
    run: Runner = map,
) -> Iterator[Batch]:
    """The rows with the model's features, in constant memory where the source allows.

    `extra` are further columns to read if the table has them. With `others`, its remaining ones come too.
    `run` computes the partitions of an event log.
    """
    ids, start = [] if model.id is None else [model.id], 0
    schema, optional = model.row_schema, set(ids)
    if extra:
        optional |= set(extra) - set(schema.names)
        schema = replace(schema, columns=schema.columns | dict(extra) | schema.columns)
    read = parsed(model, sources, schema, optional, others)
    if model.history is not None:
        read = model.history.with_features((batch.frame for batch in read), run=run)
    empty = set(model.inputs if refuse_empty else ())
    with progress.task("Predicting", 1) as advance:
        # One batch ahead, so that a short table is refused before any of its results are given.
        for batch, following in pairwise(chain(read, [None])):
            assert batch is not None
            frame = with_absent_columns(model, batch.frame)
            if empty and (start or following or len(frame) > FEW_ROWS):
                empty &= empty_columns(model, frame)
            if following is None:
                refuse_empty_columns(model, empty, start + len(frame))
            if not start:
                if ids and model.id not in frame.columns and len(frame) > 1:
                    note(f"The table has no id column {model.id!r}, so its rows are numbered instead.")
                note_if_trained_on(model, frame)
            for rows in gen_batches(len(frame), _MAX_PROBABILITIES // max(len(model.labels), 1)):
                share = batch.share * (rows.stop - rows.start) / len(frame)
                yield Batch(
                    frame if rows.stop - rows.start == len(frame) else frame[rows], start + rows.start, share
                )
                advance(share)
            start += len(frame)


def parsed(
    model: FittedModel,
    sources: Sequence[TableSource],
    schema: TableSchema,
    optional: Collection[str],
    others: bool = False,
) -> Iterator[Batch]:
    """The batches of each source, with what the history needs in place of the features that it makes."""
    optional = [*optional, *_optional(model)]
    if model.history is not None:
        schema, optional = model.history.inputs(schema, optional)
    for source in sources:
        for batch in read_batches(source, schema, optional=optional, others=others):
            yield batch._replace(share=batch.share / len(sources))


def read_table(
    model: FittedModel, sources: Sequence[TableSource], schema: TableSchema, optional: Collection[str] = ()
) -> Table:
    """Whole tables as one, without the features that the history makes. A row's place names its source."""
    optional = [*optional, *_optional(model)]
    if model.history is not None:
        schema, optional = model.history.inputs(schema, optional)
    tables = [read_with_schema(source, schema, optional=optional) for source in sources]
    frame = with_absent_columns(model, pl.concat([table.frame for table in tables], how="diagonal_relaxed"))
    lines = pl.concat([table.lines.cast(pl.String) + f" of {table.name}" for table in tables])
    origin = replace(
        tables[0].origin, name=name_of(sources), typed=all(table.origin.typed for table in tables)
    )
    return replace(tables[0], frame=frame, lines=lines, origin=origin)


def name_of(sources: Sequence[TableSource]) -> str:
    return sources[0].name + (f" and {len(sources) - 1:,} more" if sources[1:] else "")


def ids_and_features(model: FittedModel, batch: Batch) -> tuple[pl.Series, pl.DataFrame]:
    """Of one of the `batches`. Without an id column, the rows are numbered from 1."""
    frame, names = batch.frame, batch.frame.columns
    features = frame if names == model.features else frame[model.features]
    return frame[model.id] if model.id is not None and model.id in names else pl.Series(
        ROW, numbers_of(batch)
    ), features


def numbers_of(batch: Batch) -> Integers:
    return batch.start + np.arange(1, len(batch.frame) + 1, dtype=np.int64)


def named_column(
    model: FittedModel, typed: str | None, flag: str, kind: str = "id"
) -> dict[str, ColumnSchema]:
    """The name and the schema of a further column that an option names, if it is given."""
    if typed is None:
        return {}
    name = names.match([typed], model.schema.names, "the model").get(typed, typed)
    column = model.schema.columns.get(name, ColumnSchema("number" if kind == "number" else "id"))
    if kind == "number" != column.kind:
        raise RarekinError(f"{option(flag)} needs a column of numbers, and {name!r} isn't one.")
    return {name: column}


def origins_by_risk(
    model: FittedModel, scores: Callable[[Integers], Floats], outcomes: pl.Series, origins: Integers
) -> Integers:
    """Marks the rows that have an outcome as `LISTED` if they are far riskier than those that don't.

    If they are all positive, it is the outcome that chose them. `scores` gives those of some rows.
    """
    task, is_known = model.task, outcomes.is_not_null().to_numpy()
    if (
        task.positive is None
        or model.looks_ahead
        or is_known.all()
        or (origins != GIVEN).any()
        or (outcomes.drop_nulls() == str(task.labels[task.rarest])).all()
    ):
        return origins
    sides = (np.flatnonzero(side) for side in (is_known, ~is_known))
    known, others = (scores(rows[:: 1 + len(rows) // _ROWS_SCORED]) for rows in sides)
    test = mannwhitneyu(known, others, alternative="greater")
    if test.pvalue > 0.005 or test.statistic < _PICKED_AUC * len(known) * len(others):
        return origins
    return np.where(is_known, LISTED, GIVEN)


def note_if_trained_on(model: FittedModel, frame: pl.DataFrame) -> None:
    if (
        len(frame) > FEW_ROWS
        and model.training
        and model.training.are_most_of(frame[model.features], model.targets[0])
    ):
        note(
            "Most of these rows are training rows. The model has seen their labels, so it will look better "
            "on them than on new rows."
        )


def with_absent_columns(model: FittedModel, frame: pl.DataFrame) -> pl.DataFrame:
    absent = [name for name in _optional(model) if name not in frame.columns]
    if not absent or model.training is None:
        return frame
    return frame.with_columns(model.training.frame[name].clear(len(frame)) for name in absent)


def refuse_empty_columns(model: FittedModel, empty: Collection[str], n_rows: int) -> None:
    """Refuse rows that wholly lack a column on which the model leans, unless that may be chance."""
    if (training := model.training) is None or not model.task.needs_labels or n_rows <= 2 * FEW_ROWS:
        return
    importances = model.adapter.importances
    for name in sorted(empty, key=lambda name: -importances.get(name, 0))[:_MAX_EMPTY]:
        if (
            name in _optional(model)
            or (training.frame[name].null_count() / len(training.frame)) ** n_rows > _NO_CHANCE
        ):
            continue
        rows = training.frame[model.features].gather_every(1 + len(training.frame) // _ROWS_SCORED)
        with notes.collected(), progress.watched_by(None):
            usual, without = model.scores(rows), model.scores(rows.with_columns(rows[name].clear(len(rows))))
        if np.mean((usual - without) ** 2) > _LEANED_ON * usual.var():
            raise RarekinError(
                f"Column {name!r} is empty in all {n_rows:,} rows, and the model leans on it, so its "
                "answers would be wrong. Check the export. If the column is never known in time, run "
                f"{command('fit')} again with {option('drop', [name])}."
            )


def empty_columns(model: FittedModel, frame: pl.DataFrame) -> set[str]:
    return {column.name for column in frame if not column.count()}.intersection(model.inputs)


def _optional(model: FittedModel) -> list[str]:
    """The time is learned from only for its hour and weekday, so new rows may lack it."""
    return [model.roles.time] if model.roles.time is not None and model.roles.time in model.features else []
