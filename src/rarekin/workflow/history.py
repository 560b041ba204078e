"""Gives the commands an event log's history features, as if they were columns of the file.

A model file holds a pipeline of the `HistoryEncoder` and the method. The commands take the two apart: a row's
history depends on the whole table, so it is made while reading, and everything after that goes row by row.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from rarekin.core import notes
from rarekin.core.arrays import Array, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_all
from rarekin.core.notes import command, note, option
from rarekin.core.state import SavedState
from rarekin.estimators.history import HistoryEncoder
from rarekin.estimators.history.features import ROW, TIME, key
from rarekin.estimators.history.horizon import outcomes_ahead
from rarekin.estimators.history.logs import by_time, merged, paired
from rarekin.estimators.history.partitions import PartitionedLog, Runner, Spool
from rarekin.tables.formats import columnar
from rarekin.tables.keys import id_keys
from rarekin.tables.parsing.convert import narrowed
from rarekin.tables.read import Batch, read_batches
from rarekin.tables.schema import ColumnSchema, TableSchema
from rarekin.tables.sources import TableSource
from rarekin.workflow.tasks import Task

# Of the rows as they were read. The encoder keeps all that it needs, in a fraction of the room.
MAX_KEPT_ROWS = 1_000_000
AHEAD = "\x1fahead"  # A further column, of `outcomes_ahead`.

_OLDER_ROWS_EACH = 100  # About how many kept rows a new one looks back on, to size the partitions.
_MAX_CHUNKS = 100
# Labels that say nothing without their column's name.
_FLAGS = frozenset({"1", "true", "yes", "y", "t", "positive"})


class Slices:
    """A table that is read once, and can then be gone through often, in frames that are not small."""

    def __init__(self, frames: Iterable[pl.DataFrame], spills: bool) -> None:
        spool, self.n_rows = Spool(spills), 0
        self._stored: list[Callable[[], pl.DataFrame]] = []
        for frame in _joined(frames):
            self._stored.append(spool.put(frame, frame.estimated_size() + 8 * frame.height * frame.width))
            self.n_rows += len(frame)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (stored() for stored in self._stored)


@dataclass(frozen=True, eq=False, kw_only=True)
class History:
    """A fitted encoder, and how to feed it from files. One saved from Python lacks the `rows`."""

    encoder: HistoryEncoder
    schema: TableSchema
    target: str | None = None
    # The log's rows as they were read, for `update`: all of them, or the recent ones.
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    is_whole: bool = False
    since: float | None = None  # If the encoder has rows that `rows` lacks: a time that they all precede.
    # The positions in `rows` of those that were added, or given a label, after the fit.
    unlearned: Integers = field(default_factory=lambda: np.arange(0))
    horizon: float = 0.0  # In the unit of the encoder's times.

    @property
    def time(self) -> str:
        return self.encoder.time

    @property
    def entities(self) -> list[str]:
        return self.encoder._entities

    @property
    def label_delay(self) -> str | None:
        return None if self.encoder.label_delay is None else str(self.encoder.label_delay)

    @cached_property
    def names(self) -> list[str]:
        """The columns that it makes."""
        return list(self.encoder._named)

    @property
    def uses(self) -> dict[str, str]:
        """How the time and the entities are used, in words."""
        uses = {name: f"for its history over {format_all(w)}" for name, w in self.encoder.windows_.items()}
        return uses | {self.time: "as the time"}

    @property
    def summary(self) -> str:
        labels = ", and from their labels" * (self.label_delay is not None)
        labels += f" once {self.label_delay} old" * bool(self.encoder._delay)
        entities = format_all(list(map(repr, self.entities)))
        return f"Made {len(self.names)} columns from the earlier rows of each {entities}{labels}."

    def phrase(self, column: str, value: float | None) -> str | None:
        """A made column's value in words. None for any other column."""
        label = str(self.encoder.pos_label_)
        if self.target is not None and (label.lower() in _FLAGS or not any(map(str.isalpha, label))):
            label = self.target if label.lower() in _FLAGS else f"{self.target} {label}"
        return self.encoder.describe(column, value, repr(label))

    def with_features(
        self,
        frames: Iterable[pl.DataFrame],
        labels: str | None = None,
        looks_ahead: bool = False,
        run: Runner = map,
    ) -> Iterator[Batch]:
        """A table of any length and order, with the made columns and, if it `looks_ahead`, with `AHEAD`.

        `labels` names its column of labels, if that is not the target's.
        """
        slices, start = Slices(frames, spills=True), 0
        n_older = min(len(self.encoder._log), _OLDER_ROWS_EACH * slices.n_rows)
        log = PartitionedLog(self.entities, slices.n_rows + n_older, spills=True, run=run)
        rows = ((frame, self._labels(frame, labels)) for frame in slices)
        made = self.encoder._transform_slices(rows, log, self.horizon * looks_ahead)
        del log
        for whole in map(self.beside, slices, made):
            step = columnar.batch_rows(whole.width)
            for frame in whole.iter_slices(step) if len(whole) > step else [whole]:
                yield Batch(frame, start, len(frame) / max(slices.n_rows, 1))
                start += len(frame)

    def add_to(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`with_features` for a table in memory."""
        return pl.concat(batch.frame for batch in self.with_features([frame], looks_ahead=True))

    def beside(self, frame: pl.DataFrame, made: Array) -> pl.DataFrame:
        """A slice, with the encoder's array for it."""
        names = [AHEAD, *self.names][-len(made) :]
        columns = {
            name: pl.Series(name, row, nan_to_null=True) for name, row in zip(names, made, strict=True)
        }
        return pl.DataFrame(frame.to_dict() | columns)

    def keeping(self, frames: Iterable[pl.DataFrame], n_rows: int) -> Self:
        """With those of a log's `n_rows` that the encoder keeps, up to a limit; under a horizon, with all."""
        times = self.encoder._log[TIME]
        first = times[0] if len(times) and times[0] > self.encoder._start else -np.inf
        if n_rows <= MAX_KEPT_ROWS and (self.horizon or first == -np.inf):
            return replace(self, rows=pl.concat(frames, how="vertical_relaxed"))
        since = times[-MAX_KEPT_ROWS] if len(times) > MAX_KEPT_ROWS else self.since
        since = since if since is not None and len(times) and since > times[0] else None
        first = first if since is None else since
        # Unlike a filter, this lets go of the other rows' text.
        parts = [frame[np.flatnonzero(self.encoder._times(frame) >= first)] for frame in frames]
        return replace(
            self, rows=pl.concat(parts, how="vertical_relaxed", rechunk=True), is_whole=False, since=since
        )

    def with_rows(self, rows: pl.DataFrame) -> Self:
        """The same features, from these rows of the log in place of the kept ones."""
        encoder = self.encoder._where(pl.col(TIME) < (-np.inf if self.since is None else self.since))
        encoder._add(self._log_of(rows))
        if n_kept := len(encoder._log):
            encoder._trim(encoder._log[TIME][-1 - n_kept // 1000])
        return replace(self, encoder=encoder, unlearned=np.arange(0)).keeping([rows], len(rows))

    def extended(self, new: pl.DataFrame, id_: str | None) -> Self:
        """With further rows. One that is kept already only takes the new label, unless its id differs."""
        old, target = self.rows, str(self.target)
        given = new.to_dict()
        new = pl.DataFrame(
            [
                narrowed(given[name], dtype) if name in given else old[name].clear(len(new))
                for name, dtype in old.schema.items()
            ]
        )
        rows = pl.concat([old, new], how="vertical_relaxed", rechunk=False)
        times = rows[self.time]
        near = times.head(len(old)).is_between(
            pl.lit(times.tail(len(new)).min()), pl.lit(times.tail(len(new)).max())
        )
        (log,) = self.encoder._logs([(new, new[target])])
        log, changed = by_time(log), np.arange(len(old), len(rows))
        if len(near := near.arg_true()):
            theirs = rows[near]
            logs = [by_time(self._log_of(theirs)), log]
            if id_ is not None and not (theirs[id_].has_nulls() or new[id_].has_nulls()):
                logs = [
                    each.with_columns(id=id_keys(frame[id_]).gather(each[ROW]))
                    for each, frame in zip(logs, (theirs, new), strict=True)
                ]
            pairs = paired(*logs)
            places, copies = near.gather(logs[0][ROW].gather(pairs["old"])), log[ROW].gather(pairs["new"])
            labels = new[target].gather(copies)
            is_news = labels.is_not_null() & labels.ne_missing(old[target].gather(places))
            if is_news.any():
                old = old.with_columns(
                    old[target].clone().scatter(places.filter(is_news), labels.filter(is_news))
                )
            new = new.filter(~np.isin(np.arange(len(new)), copies.to_numpy()))
            rows = pl.concat([old, new], how="vertical_relaxed", rechunk=False)
            log, changed = (
                merged(logs[0], logs[1], pairs),
                np.r_[places.filter(is_news), np.arange(len(old), len(rows))],
            )
        (encoder := copy(self.encoder))._add(log)
        rows = rows.rechunk() if rows.n_chunks() > _MAX_CHUNKS else rows
        history = replace(self, encoder=encoder, rows=rows, unlearned=np.append(self.unlearned, changed))
        return history._within_limit() if len(rows) > 2 * MAX_KEPT_ROWS else history

    def decided_rows(self, task: Task, like: pl.DataFrame) -> pl.DataFrame:
        """The kept rows of the period of `like`, with their outcomes as the target."""
        times = pl.concat([self.rows[[self.time]], like[[self.time]]], how="vertical_relaxed").to_series()
        own = times.tail(len(like))
        is_near = times.head(len(self.rows)).is_between(pl.lit(own.min()), pl.lit(own.max())).fill_null(True)
        if not (self.horizon and is_near.any()):
            return self.rows.filter(is_near)
        return self.rows.with_columns(outcomes_in(self._ahead, task)).filter(is_near)

    def forgetting(self, columns: Collection[str], value: str) -> Self | None:
        """With an entity's rows before `since` gone too. None if `value` is no entity in those columns."""
        wanted = self.encoder._keys(pl.DataFrame({"id": [value]}))[0]
        found = [
            name
            for name in self.entities
            if name in columns and (self.encoder._log[key(name)] == wanted).any()
        ]
        return (
            replace(self, encoder=self.encoder._where(pl.col(key(found[0])).ne_missing(wanted)))
            if len(found) == 1
            else None
        )

    def without(self, unused: Collection[str]) -> Self:
        """Without these columns, which no feature is made from."""
        rows = self.rows.drop(name for name in unused if name in self.rows.columns)
        return replace(self, rows=rows, schema=self.schema.select(rows.columns))

    def before(self, estimator: BaseEstimator) -> Pipeline:
        """What a model file holds, so that Python can give it a log as it is."""
        steps = estimator.steps if isinstance(estimator, Pipeline) else [("model", estimator)]
        return Pipeline([("history", self.encoder), *steps])

    def export(self) -> dict[str, Any]:
        optional = {"since": self.since, "horizon": self.horizon or None}
        optional["unlearned"] = np.unique(self.unlearned) if len(self.unlearned) else None  # type: ignore[assignment]
        return {"target": self.target, "rows": self.rows, "is_whole": self.is_whole} | optional

    def restore(self, state: SavedState, schema: TableSchema) -> Self:
        """With what `export` saved. `schema` is the model's."""
        rows, target = state.value("rows", pl.DataFrame), state.value("target", str)
        own = [name for name in schema.names if name not in self.names]
        needed = {*self.encoder._schema().names, target}
        state.require(sorted(rows.columns) == sorted(own) and needed <= set(own), "rows", "has other columns")
        return replace(
            self,
            schema=schema.select(own),
            target=target,
            rows=rows,
            is_whole=state.value("is_whole", bool),
            since=state.number("since") if state.has("since") else None,
            unlearned=state.indices("unlearned", ("rows",), len(rows))
            if state.has("unlearned")
            else np.arange(0),
            horizon=state.number("horizon", low=0) if state.has("horizon") else 0.0,
        )

    def inputs(self, schema: TableSchema, optional: Collection[str]) -> tuple[TableSchema, list[str]]:
        """What to read in place of `schema`, and which of it may be absent."""
        needed, made = self.encoder._schema().names, set(self.names)
        labels = [self.target] if self.target and self.label_delay is not None else []
        columns = self.schema.select(needed + labels).columns
        columns |= {name: column for name, column in schema.columns.items() if name not in made}
        optional = [*optional, *(name for name in labels if name not in schema.columns)]
        inputs = replace(schema, columns=columns, keeps_zones=self.schema.keeps_zones)
        return inputs, [name for name in optional if name not in needed]

    def _labels(self, frame: pl.DataFrame, name: str | None = None) -> pl.Series | None:
        name = name or self.target
        return frame[name] if name is not None and name in frame.columns else None

    def _log_of(self, rows: pl.DataFrame) -> pl.DataFrame:
        with notes.collected():
            (log,) = self.encoder._logs([(rows, self._labels(rows))])
        return log

    @cached_property
    def _ahead(self) -> pl.DataFrame:
        log, found = by_time(self._log_of(self.rows)), np.full(len(self.rows), np.nan)
        found[log[ROW].to_numpy()] = outcomes_ahead(log, self.entities[0], self.horizon, log[TIME][-1])
        return pl.DataFrame({AHEAD: found}, nan_to_null=True)

    def _within_limit(self) -> Self:
        """Without the oldest rows, once so many have been added."""
        times = self.encoder._times(self.rows)
        since = float(np.sort(np.nan_to_num(times, nan=self.encoder._start))[-MAX_KEPT_ROWS])
        kept = np.flatnonzero(times >= since)
        note(
            f"The model keeps only its log's latest {len(kept):,} rows in full, so {command('update')} can't "
            "learn from any earlier ones that were added."
        )
        (encoder := copy(self.encoder))._trim(since)
        unlearned = np.flatnonzero(np.isin(kept, self.unlearned))
        return replace(
            self, encoder=encoder, rows=self.rows[kept], is_whole=False, since=since, unlearned=unlearned
        )


def split_history(estimator: BaseEstimator) -> tuple[History | None, BaseEstimator]:
    """A pipeline that starts with a `HistoryEncoder`, as its history and the rest. Any other has none."""
    steps = estimator.steps if isinstance(estimator, Pipeline) else []
    if len(steps) < 2 or not isinstance(encoder := steps[0][1], HistoryEncoder):
        return None, estimator
    schema, target = encoder._schema(), encoder._target
    if target is not None:
        schema = replace(schema, columns=schema.columns | {target: ColumnSchema("id")})
    history = History(encoder=copy(encoder).set_output(transform="default"), schema=schema, target=target)
    return history, steps[1][1] if len(steps) == 2 else Pipeline(steps[1:])


def continued(history: History | None, source: TableSource, id_: str | None, is_kept: bool) -> History:
    """With a table's rows and any labels. Unless it `is_kept`, they serve only the features."""
    if history is None:
        raise RarekinError(
            f"This model was fitted without {option('entity')}, so it has no use for {option('history')}. "
            "Leave that out."
        )
    own = history.schema.select(history.rows.columns if is_kept else [])
    inputs, optional = history.inputs(own, own.names)
    frame = pl.concat(
        (batch.frame for batch in read_batches(source, inputs, optional=optional)), how="vertical_relaxed"
    )
    if history.label_delay is not None and history.target not in frame.columns and len(frame) > 1:
        why = f"{source.name} has no column {history.target!r}"
        why = why if history.target else "The model was fitted in Python on labels without a column name"
        note(f"{why}, so the history's rows count without their labels.")
    if own.names:
        return history.extended(frame, id_)
    return replace(history, encoder=copy(history.encoder).partial_fit(frame, history._labels(frame)))


def outcomes_in(frame: pl.DataFrame, task: Task) -> pl.Series:
    """`AHEAD`, as a column of the target's labels."""
    labels = pl.Series(task.targets[0], [str(task.labels[code]) for code in (1 - task.rarest, task.rarest)])
    return labels.gather(frame[AHEAD].cast(pl.UInt32))


def _joined(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each slice costs a little for each partition, so small ones are joined."""
    held: list[pl.DataFrame] = []
    for frame in frames:
        held.append(frame)
        if 2 * sum(map(len, held)) >= columnar.batch_rows(frame.width):
            yield pl.concat(held, how="diagonal_relaxed")
            held = []
    if held:
        yield pl.concat(held, how="diagonal_relaxed")
