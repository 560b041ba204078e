"""Fits an event log's history, and gives its rows their features and, under a horizon, their labels."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rarekin.core import notes
from rarekin.core.arrays import Floats
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.estimators.history import HistoryEncoder
from rarekin.estimators.history.choosing import DistinctValues
from rarekin.estimators.history.partitions import PartitionedLog, Runner
from rarekin.tables.labeled import UNKNOWN, LabeledFile
from rarekin.tables.parsing.convert import narrowed
from rarekin.tables.read import Table
from rarekin.tables.schema import ColumnSchema
from rarekin.workflow.history import AHEAD, History, Slices, outcomes_in
from rarekin.workflow.options import FitOptions
from rarekin.workflow.tasks import Task, needs_a_positive_class

MAX_WARM_UP = 1 / 3  # Of the rows, and of each class.
# A further column: the row's time, or infinity if it is learned from however early it is.
EARLY = "\x1fearly"


class LogFit:
    """`data` is the log or a sample of it, and `frames` are all its rows, with or without a label."""

    def __init__(
        self,
        data: LabeledFile,
        task: Task,
        options: FitOptions,
        frames: Iterable[pl.DataFrame],
        spills: bool,
        run: Runner,
    ) -> None:
        roles, table, self._data, self._task = data.roles, data.table, data, task
        columns, target = [str(roles.time), *roles.entities, *data.X.columns], roles.targets[0]
        encoder = _encoder(data, task, options)
        encoder._prepare(table.frame[columns], table.frame[target])
        horizon = _horizon(encoder, task, options)
        self._slices = slices = Slices(frames, spills)
        log = PartitionedLog(roles.entities, slices.n_rows, spills, run)
        timeline = encoder._fit_slices(((frame[columns], frame[target]) for frame in slices), log)
        if horizon >= timeline.last - timeline.first:
            span = encoder._clock.duration(timeline.last - timeline.first)
            raise RarekinError(
                f"The log spans {span}, so no row has the whole {option('horizon', options.horizon)} after "
                "it. Give a shorter horizon, or a longer log."
            )
        schema = table.schema.select(roles.columns(data.X.columns))
        history = History(encoder=encoder, schema=schema, target=target, horizon=horizon, is_whole=True)
        if clashes := [name for name in history.names if name in table.frame.columns]:
            raise RarekinError(f"Column {clashes[0]!r} has the name of a history feature. Rename it.")
        self._made = encoder._columns(log, horizon, timeline.last)
        encoder._keep(log, timeline)
        history = history.keeping((frame[schema.names] for frame in slices), slices.n_rows)
        rows = pl.DataFrame([narrowed(column, table.frame[column.name].dtype) for column in history.rows])
        self.history = replace(history, rows=rows)

        self._cut = timeline.begin + encoder._warm_up
        self._early: list[pl.DataFrame] = []
        self._sizes: Counter[int] = Counter()
        self._ids = {name: DistinctValues() for name in roles.entities}

    def frames(self) -> Iterator[pl.DataFrame]:
        """Once: the rows with their features, their labels and `EARLY`."""
        n_unknown, history = 0, self.history
        for frame, made in zip(self._slices, self._made, strict=True):
            frame = history.beside(frame, made)
            if history.horizon:
                n_unknown += frame[AHEAD].null_count()
                frame = frame.with_columns(outcomes_in(frame, self._task)).drop(AHEAD)
            yield frame.with_columns(pl.Series(EARLY, self._count(frame)))
        if n_unknown:
            note(
                f"The log doesn't show the whole horizon after {n_unknown:,} rows, so their outcome is "
                "unknown. They serve only as history."
            )

    def first_time(self) -> float:
        """After `frames`: the time from which rows are learned from.

        Early in a log an old card looks new, and its positives seem to come without warning. The fewer rows
        have any history, the less that misleads, and the fewer rows are given up for it.
        """
        repeated = max(1 - ids.count / max(ids.n_filled, 1) for ids in self._ids.values())
        cut, early = self._cut, pl.concat(self._early)
        for code, size in self._sizes.items():
            times, index = (
                early["time"].filter(early["code"] == code),
                int(MAX_WARM_UP * repeated * (size - 1)),
            )
            cut = min(cut, times.sort()[index]) if index < len(times) else cut
        if n_early := (early[EARLY] < cut).sum():
            note(
                f"The log's first {n_early:,} rows, before {self.history.encoder._clock.moment(cut)}, have "
                "too little history of their own to learn from. They serve as the history of later rows."
            )
        return cut

    def table(self, frame: pl.DataFrame) -> Table:
        """The table of `data`, with the rows of `frame`."""
        table = self._data.table
        columns = table.schema.columns | dict.fromkeys(self.history.names, ColumnSchema("number"))
        return replace(table, frame=frame[list(columns)], schema=replace(table.schema, columns=columns))

    def _count(self, frame: pl.DataFrame) -> Floats:
        task, weight, times = self._task, self._data.roles.weight, self.history.encoder._times(frame)
        with notes.collected():
            codes = task.codes(frame)
        is_sample = (codes != UNKNOWN) & (weight is None or (frame[weight] > 0).fill_null(False).to_numpy())
        for name, ids in self._ids.items():
            ids.add(frame[name].filter(is_sample))
        # Where labels are scarce, none is given up.
        may_go = (task.needs_labels | frame[task.targets[0]].is_null().to_numpy()) & ~np.isnan(times)
        marks = np.where(may_go, times, np.inf)
        self._sizes.update(dict(enumerate(np.bincount(codes[is_sample & ~np.isnan(times)]).tolist())))
        early = pl.DataFrame({"time": times, "code": codes.astype(np.int16), EARLY: marks})
        self._early.append(early.filter(is_sample & (times < self._cut)))
        return marks


def add_history(
    data: LabeledFile, task: Task, options: FitOptions, run: Runner = map
) -> tuple[LabeledFile, History | None]:
    """The samples with their history features, less the log's first ones. Without entities, as they are."""
    if not data.roles.entities:
        return data, None
    fit = LogFit(data, task, options, [data.table.frame], False, run)
    (frame,) = fit.frames()
    with notes.collected():  # They were given for `data`.
        data = task.samples(fit.table(frame), data.roles, [*data.X.columns, *fit.history.names])
    is_late = frame[EARLY].to_numpy()[data.rows] >= fit.first_time()
    return data if is_late.all() else data.take(np.flatnonzero(is_late)), fit.history


def check_history_options(
    time: str | None, entities: Collection[str], options: FitOptions, regression: bool
) -> None:
    entity, delay, horizon = map(option, ("entity", "label_delay", "horizon"))
    if options.horizon is not None and not (entities and time):
        raise RarekinError(
            f"{horizon} needs {option('time')} and {entity}: the columns that say when each row was, and of "
            "which machine, card or customer."
        )
    if entities and time is None:
        raise RarekinError(f"{entity} needs {option('time')}, the column that says which rows are earlier.")
    if options.label_delay is not None and not entities:
        raise RarekinError(f"{delay} needs {entity}: the card, machine or customer whose labels to follow.")
    for name, value in ((delay, options.label_delay), (horizon, options.horizon)):
        if value is not None and regression:
            raise RarekinError(f"{name} follows a class, but this model predicts numbers. Leave it out.")


def _encoder(data: LabeledFile, task: Task, options: FitOptions) -> HistoryEncoder:
    roles, positive = data.roles, str(task.labels[task.rarest]) if task.labels else None
    check_history_options(roles.time, roles.entities, options, regression=positive is None)
    # A failure is known once it has happened.
    delay = "0" if options.label_delay is None and options.horizon is not None else options.label_delay
    if positive is None or positive not in data.table.frame[roles.targets[0]].cast(pl.String):
        delay = None  # There is none to follow yet.
    elif delay is None:
        note(
            f"No earlier label is used. With {option('label_delay')}, the time that a label takes to be "
            f"known, the model also learns from each {roles.entities[0]}'s recent outcomes, which are "
            "often the strongest sign."
        )
    encoder = HistoryEncoder(str(roles.time), list(roles.entities), delay, pos_label=positive)
    encoder.set_output(transform="default")
    return encoder


def _horizon(encoder: HistoryEncoder, task: Task, options: FitOptions) -> float:
    """In the unit of the encoder's times, or 0 for none."""
    if options.horizon is None:
        return 0.0
    if not task.needs_labels:
        raise RarekinError(
            f"{option('horizon')} needs a {option('target')} that says of most rows whether they are a "
            "failure or another such event. Blanks are unknown, so write 0 or no where nothing happened."
        )
    if task.positive is None:
        raise needs_a_positive_class(option("horizon"))
    if not (horizon := encoder._clock.delay(options.horizon, "horizon")):
        raise RarekinError(f"{option('horizon')} must be longer than 0, as 7d is.")
    return horizon
