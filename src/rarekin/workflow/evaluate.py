"""`evaluate`: scores a model on later rows, with outcomes from their own table or from another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from rarekin.core import limits, notes, progress
from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.tables.formats.columnar import batch_rows
from rarekin.tables.labeled import note_unlabeled
from rarekin.tables.read import Batch
from rarekin.tables.schema import ColumnSchema
from rarekin.tables.sources import Source, TableSource, access_of
from rarekin.workflow import reading
from rarekin.workflow.drift import DriftMonitor
from rarekin.workflow.evaluations import ClassEvaluation, Evaluation
from rarekin.workflow.failures import events_of, with_warnings
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.outcomes import Outcomes
from rarekin.workflow.predict import checked_count
from rarekin.workflow.tasks import LaterRows, has_labels, needs_a_positive_class
from rarekin.workflow.training_rows import GIVEN

_MAX_GROUPS = 200
_ORIGIN = "\x1forigin"


class ScoredRows(NamedTuple):
    """What an evaluation needs of a table, which is far less than its features."""

    outputs: Floats
    outcomes: pl.DataFrame
    origins: Integers
    earlier: Floats  # As in `LaterRows`.

    @classmethod
    def of(cls, model: FittedModel, batch: Batch, outcomes: pl.DataFrame, origins: Integers) -> Self:
        frame, is_known = batch.frame, has_labels(outcomes)
        earlier = np.full(len(frame), np.nan, np.float32)
        if model.task.positive is not None and not (is_known.all() or model.looks_ahead):
            earlier[~is_known] = model.known_outcomes(frame, reading.numbers_of(batch))[0][~is_known]
        outputs = model.task.outputs(model.adapter, frame[model.features])
        return cls(outputs, outcomes, origins.astype(np.int8), earlier)  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        outputs, outcomes, origins, earlier = zip(*parts, strict=True)
        return cls(
            np.vstack(outputs),
            pl.concat(outcomes, how="vertical_relaxed"),
            np.hstack(origins),
            np.hstack(earlier),
        )

    def evaluation(self, model: FittedModel, top: int | None = None) -> tuple[Evaluation, Integers]:
        """Of the rows with an outcome, and which they are."""
        scores = self.outputs[:, model.task.rarest]
        origins = reading.origins_by_risk(model, scores.__getitem__, self.outcomes.to_series(), self.origins)
        rows = LaterRows(
            outputs=self.outputs,
            outcomes=self.outcomes,
            origins=origins,
            earlier=self.earlier,
            n_rows=len(scores),
        )
        return model.task.evaluate(model.adapter, rows, top)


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
        columns = _target_columns(model, targets)
        batches = _read(model, sources, columns, labels, amounts | groups, remedies)
        rows, frame, events = _scored(model, batches, list(columns), list(remedies), reading.name_of(sources))
        found, scored = rows.evaluation(model, top)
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
        if model.looks_ahead:
            assert isinstance(found, ClassEvaluation)
            keys = next((frame[name].cast(values.dtype, strict=False) for name in groups), None)
            found = with_warnings(model, found, rows.outputs, scored, events, keys)
    return replace(found, notes=messages, source=reading.name_of(sources), access=access_of(sources))


def evaluation_of(
    model: FittedModel, frame: pl.DataFrame, outcomes: pl.DataFrame, origins: Integers
) -> Evaluation:
    """Of rows in memory."""
    return ScoredRows.of(model, Batch(frame, 0, 1), outcomes, origins).evaluation(model)[0]


def note_drift(model: FittedModel, frame: pl.DataFrame) -> None:
    monitor = DriftMonitor()
    monitor.add(Batch(frame, 0, 1))
    monitor.note(model)


def _scored(
    model: FittedModel, batches: Iterator[Batch], targets: list[str], extra: list[str], name: str
) -> tuple[ScoredRows, pl.DataFrame, pl.DataFrame]:
    """The rows' scores, their `extra` columns and, under a horizon, their `events_of`."""
    parts, extras, events, monitor, empty = (
        list[ScoredRows](),
        [],
        [pl.DataFrame()],
        DriftMonitor(),
        set(model.inputs),
    )
    with progress.task("Predicting", 1) as advance:
        for batch in batches:
            frame = reading.with_absent_columns(model, batch.frame)
            outcomes, own = model.outcomes_in(frame, targets), Batch(frame, monitor.n_rows, batch.share)
            if not parts:
                reading.note_if_trained_on(model, frame.filter(has_labels(outcomes)))
            empty &= reading.empty_columns(model, frame)
            monitor.add(own._replace(frame=frame[list(dict.fromkeys([*model.features, *model.log_keys]))]))
            parts.append(ScoredRows.of(model, own, outcomes, frame[_ORIGIN].to_numpy()))
            extras.append(frame[extra])
            events += [events_of(model, frame, targets[0])] if model.looks_ahead else []
            advance(batch.share)
    rows = ScoredRows.joined(parts)
    if (n_unknown := int((~has_labels(rows.outcomes)).sum())) == monitor.n_rows:
        raise RarekinError(
            f"No row of {name} has an outcome, since the log doesn't show the whole horizon after any. Give "
            f"a longer stretch of it, with {targets[0]!r} filled in."
            if model.looks_ahead
            else f"No row of {name} has a label in {targets[0]!r}. Fill that column in first."
        )
    reading.refuse_empty_columns(model, empty, monitor.n_rows)
    monitor.note(model)
    if model.looks_ahead and n_unknown:
        note(
            f"The log doesn't show the whole horizon after {n_unknown:,} rows, which count only as warnings."
        )
    else:
        note_unlabeled(n_unknown, name, f" in {targets[0]!r}")
    return rows, pl.concat(extras, how="vertical_relaxed"), pl.concat(events, how="diagonal")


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
) -> Iterator[Batch]:
    """The rows with their features, `targets` and `_ORIGIN`. `remedies` say what each of `extra` is for."""
    outcomes = None if labels is None else Outcomes.read(model, labels, sources[0].options, targets)
    known = model.schema.columns | extra | targets
    if outcomes is None:
        how = f"Name the column of outcomes with {option('target')}, or give them with {option('labels')}"
        remedies = remedies | dict.fromkeys(targets, f"to score the model by. {how}")
    elif not outcomes.are_numbers and (key := outcomes.ids.name) not in model.features:
        remedies, known[key] = remedies | {key: "by which to find each row's outcome"}, ColumnSchema("id")
    remedies = {name: remedy for name, remedy in remedies.items() if name not in model.features}
    schema = replace(model.schema, columns={name: known[name] for name in [*model.features, *remedies]})
    batches = _checked(reading.parsed(model, sources, schema, remedies), remedies)
    if outcomes is not None:  # Joined by id, which takes the whole table.
        whole = pl.concat([batch.frame for batch in batches], how="diagonal_relaxed")
        found, origins, _ = outcomes.with_negatives(outcomes.of(whole))
        whole = whole.with_columns(*found, pl.Series(_ORIGIN, origins))
        batches = (
            Batch(part, 0, len(part) / len(whole)) for part in whole.iter_slices(batch_rows(whole.width))
        )
    if model.history is None:
        return batches
    # The history also learns from the labels, once they are old enough.
    return model.history.with_features(
        (batch.frame for batch in batches), next(iter(targets)), looks_ahead=True
    )


def _checked(batches: Iterator[Batch], remedies: dict[str, str]) -> Iterator[Batch]:
    for batch in batches:
        for name in (name for name in remedies if name not in batch.frame.columns):
            raise RarekinError(f"The table has no column {name!r} {remedies[name]}.")
        yield batch._replace(frame=batch.frame.with_columns(pl.lit(GIVEN, pl.Int8).alias(_ORIGIN)))
