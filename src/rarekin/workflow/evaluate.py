"""`evaluate`: scores a model on later rows, with outcomes from their own table or from another."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rarekin.core import limits, notes
from rarekin.core.arrays import Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.tables.labeled import note_unlabeled
from rarekin.tables.read import Batch
from rarekin.tables.schema import ColumnSchema
from rarekin.tables.sources import Source, TableSource, access_of
from rarekin.workflow import reading
from rarekin.workflow.drift import DriftMonitor
from rarekin.workflow.evaluations import ClassEvaluation, Evaluation
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.outcomes import Outcomes
from rarekin.workflow.predict import checked_count
from rarekin.workflow.tasks import LaterRows, has_labels, needs_a_positive_class
from rarekin.workflow.training_rows import GIVEN

_MAX_GROUPS = 200


def evaluate(
    model: FittedModel,
    sources: Sequence[TableSource],
    targets: Sequence[str],
    labels: Source | None,
    top: int | None,
    amount: str | None,
    by: str | None,
) -> Evaluation:
    """With no `targets`, they are named as in training. `top` flags so many of the riskiest rows."""
    top = checked_count("top", top)
    for name, value in (("top", top), ("amount", amount)):
        if value is not None and not model.labels:
            raise RarekinError(f"This model predicts numbers, so it flags no rows. Leave out {option(name)}.")
        if value is not None and model.task.positive is None:
            raise needs_a_positive_class(option(name))
    amounts, groups = (
        reading.named_column(model, amount, "amount", "number"),
        reading.named_column(model, by, "by"),
    )
    with notes.recorded() as messages:
        remedies = dict.fromkeys(amounts, f"for {option('amount')}") | dict.fromkeys(
            groups, f"for {option('by')}"
        )
        frame, outcomes, origins = _read(
            model, sources, _target_columns(model, targets), labels, amounts | groups, remedies
        )
        reading.refuse_empty_columns(model, reading.empty_columns(model, frame), len(frame))
        reading.note_if_trained_on(model, frame.filter(has_labels(outcomes)))
        note_drift(model, frame)
        note_unlabeled(
            int((~has_labels(outcomes)).sum()), reading.name_of(sources), f" in {outcomes.columns[0]!r}"
        )
        found, scored = evaluation_of(model, frame, outcomes, origins, top)
        for name in amounts:
            assert isinstance(found, ClassEvaluation)
            if n_missing := (stakes := frame[name].gather(scored)).null_count():
                note(f"Rows with no {name!r}, for which 0 is counted: {n_missing:,}.")
            found = replace(found, amounts=stakes.cast(pl.Float64).fill_null(0))
        for name in groups:
            values = (model.training.with_same_dtypes(frame[[name]]) if model.training else frame)[
                name
            ].gather(scored)
            limits.require(
                values.n_unique(),
                _MAX_GROUPS,
                f"The number of values in {name!r}",
                f"Give {option('by')} a column of a few groups.",
            )
            found = found.by(values)
    return replace(found, notes=messages, source=reading.name_of(sources), access=access_of(sources))


def evaluation_of(
    model: FittedModel,
    frame: pl.DataFrame,
    outcomes: pl.DataFrame,
    origins: Integers,
    top: int | None = None,
    n_rows: int | None = 0,
) -> tuple[Evaluation, Integers]:
    """Evaluate on the rows with an outcome, and say which they are. `n_rows` is the whole table's."""
    features, earlier = frame[model.features], np.full(len(frame), np.nan)
    origins = reading.origins_by_risk(model, features, outcomes.to_series(), origins)
    if (origins != GIVEN).any() and model.task.positive is not None:
        earlier = np.where(
            has_labels(outcomes), np.nan, model.known_outcomes(frame, np.arange(len(frame)) + 1)[0]
        )
    rows = LaterRows(
        features=features,
        outcomes=outcomes,
        origins=origins,
        earlier=earlier,
        n_rows=len(frame) if n_rows == 0 else n_rows,
    )
    return model.task.evaluate(model.adapter, rows, top)


def note_drift(model: FittedModel, frame: pl.DataFrame) -> None:
    monitor = DriftMonitor()
    monitor.add(Batch(frame, 0, 1))
    monitor.note(model)


def _target_columns(model: FittedModel, targets: Sequence[str]) -> dict[str, ColumnSchema]:
    if not (targets := list(targets) or model.targets):
        raise RarekinError(
            f"This model was saved from Python, so name the column of true labels with {option('target')}."
        )
    columns = [model.schema.columns[name] for name in model.targets]
    if model.labels:
        columns = columns or [ColumnSchema("label", categories=tuple(map(str, model.labels)))]
    columns = columns or [ColumnSchema("number")] * len(targets)
    if not len(set(targets) - set(model.features)) == len(targets) == len(columns):
        raise RarekinError(
            f"Give {len(columns)} {option('target')}, and no column that the model learned from."
        )
    return dict(zip(targets, columns, strict=True))


def _read(
    model: FittedModel,
    sources: Sequence[TableSource],
    targets: dict[str, ColumnSchema],
    labels: Source | None,
    extra: dict[str, ColumnSchema],
    remedies: dict[str, str],
) -> tuple[pl.DataFrame, pl.DataFrame, Integers]:
    """The rows, their outcomes, and how each came by that. `remedies` say what each of `extra` is for."""
    outcomes = None if labels is None else Outcomes.read(model, labels, sources[0].options, targets)
    known = model.schema.columns | extra | targets
    if outcomes is None:
        how = f"Name the column of outcomes with {option('target')}, or give them with {option('labels')}"
        remedies = remedies | dict.fromkeys(targets, f"to score the model by. {how}")
    elif not outcomes.are_numbers and (key := outcomes.ids.name) not in model.features:
        remedies, known[key] = remedies | {key: "by which to find each row's outcome"}, ColumnSchema("id")
    remedies = {name: remedy for name, remedy in remedies.items() if name not in model.features}
    schema = replace(model.schema, columns={name: known[name] for name in [*model.features, *remedies]})
    table = reading.read_table(model, sources, schema, remedies)
    for name in (name for name in remedies if name not in table.frame.columns):
        raise RarekinError(f"The table has no column {name!r} {remedies[name]}.")
    frame, origins = table.frame, np.full(len(table.frame), GIVEN)
    if outcomes is None:
        found = frame[list(targets)]
    else:
        found, origins, _ = outcomes.with_negatives(outcomes.of(frame))
    if not has_labels(found).any():
        raise RarekinError(
            f"No row of {table.name} has a label in {found.columns[0]!r}. Fill that column in first."
        )
    # The history also learns from the labels, once they are old enough.
    return frame if model.history is None else model.history.add_to(frame, found.to_series()), found, origins
