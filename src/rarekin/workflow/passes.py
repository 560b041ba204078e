"""Fits on tables that don't fit in memory, in passes that run here or on a cluster's workers.

1. A survey draws a sample of the rows, with every label in it. The schema and the classes come from that.
2. Text is parsed once, into temporary Parquet files. So every later pass is over slices of Parquet.
3. A pass over the target counts the classes.
4. An event log gets its history features, and is written again with them.
5. The estimator makes its own passes, and hands back the rows that it keeps.

The slices depend only on the table, and their results are merged in order, wherever they are computed.
"""

import io
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, compress, groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from rarekin.core import limits, notes, progress
from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.engine.threads import thread_count
from rarekin.estimators.chunks import Chunk, Passes, in_memory
from rarekin.estimators.history.partitions import Runner
from rarekin.estimators.protocols import TableLearner
from rarekin.tables import names
from rarekin.tables.formats import checked, columnar
from rarekin.tables.formats.columnar import Slice
from rarekin.tables.labeled import (
    UNKNOWN,
    LabeledFile,
    Totals,
    checked_weights,
    features_in,
    note_unlabeled,
    note_weightless,
    read_by_roles,
    roles_in,
    samples_of,
    times_of,
    totals_of,
)
from rarekin.tables.labels import positive_by_totals
from rarekin.tables.options import Hints, ReadOptions
from rarekin.tables.parsing.convert import SchemaReader, narrowed, reads_in_any_order
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.read import Table
from rarekin.tables.roles import Roles
from rarekin.tables.schema import ColumnSchema, TableSchema
from rarekin.tables.sources import TableSource
from rarekin.workflow.history import History
from rarekin.workflow.history_fit import EARLY, LogFit, add_history
from rarekin.workflow.options import DEFAULT_METHOD, FitOptions
from rarekin.workflow.tasks import Task, task_of_table

T = TypeVar("T")
# Fits a method that validates itself, and returns the samples that it kept.
Fitter = Callable[[BaseEstimator, LabeledFile, FitOptions], LabeledFile]

# A table that has more of both is streamed.
STREAMED_CELLS, STREAMED_ROWS = 10_000_000, 100_000
SAMPLE_CELLS, MIN_SAMPLE_ROWS = 2_000_000, 5_000
_COLUMNS_AN_ENTITY = 20  # About how many its history adds.
_MAX_THREADS = 4  # Each costs about 100 MB.
# Further columns of a parsed frame: each row's place in its file, and its number in the whole table.
_LINE, _NUMBER = "\x1fline", "\x1fnumber"


class Mapper(Protocol):
    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterable[T]:
        """Over slices, chunks or partitions, wherever they are computed. The results come in their order."""


@contextmanager
def opened_for_fit(
    sources: Sequence[TableSource], roles: Roles, how: FitOptions, executor: Mapper | None = None
) -> Iterator[tuple[LabeledFile, Task, Fitter, History | None]]:
    """The arguments of `train`, for tables of any length. An `executor` takes the passes elsewhere.

    Of a streamed table, the samples are only a few, with the classes and the totals of them all.
    """
    can_stream = how.validates_itself
    if executor is not None and not can_stream:
        raise RarekinError(
            f"The method {how.method} needs the table in one process. Leave out {notes.option('executor')}."
        )
    with tempfile.TemporaryDirectory(prefix="rarekin-") as scratch:
        if can_stream:
            sources = [source.spooled(Path(scratch, f"source-{at}")) for at, source in enumerate(sources)]
        n_rows, width = _shape(sources, roles) if can_stream else (0, 0)
        fitter: Fitter = fit_in_memory
        streamed, n_cells = None, n_rows * (width + _COLUMNS_AN_ENTITY * len(roles.entities))
        if n_rows <= STREAMED_ROWS or n_cells <= STREAMED_CELLS:
            table, roles, task = _read(sources, sources[0].options, roles, how)
            data = task.samples(table, roles, features_for(table, roles, how))
            if executor is not None:
                fitter = partial(fit_in_memory, passes=partial(_as_one_task, executor))
        else:
            rate = max(SAMPLE_CELLS / width, MIN_SAMPLE_ROWS) / n_rows
            run: Runner = executor.map if executor else _on_threads
            streamed = _StreamedTable.counted(
                *_prepared(sources, roles, how, rate, run, Path(scratch)), sources[0].options, run
            )
            data, task, fitter = streamed.sample, streamed.task, streamed.fit
        if data.roles.positive is None and data.classes is not None and task.needs_labels:
            task = how.with_positive(task, data.totals)
            data = replace(data, classes=replace(data.classes, positive=task.positive))
        how.check(task)
        # A partition is computed on several threads, so here they come one at a time.
        run = executor.map if executor else map
        if streamed is None or not data.roles.entities:
            data, history = add_history(data, task, how, run)
        else:
            streamed, history = replace(streamed, sample=data, task=task).with_history(
                how, run, Path(scratch, "log")
            )
            data, fitter = streamed.sample, streamed.fit
        yield data, task, fitter, history


def fit_in_memory(
    estimator: BaseEstimator,
    data: LabeledFile,
    options: FitOptions,
    passes: Callable[[Chunk], Passes] = in_memory,
) -> LabeledFile:
    learner = cast(TableLearner, estimator)
    whole = Chunk(
        X=data.X,
        y=data.y,
        sample_weight=options.weights(data),
        groups=data.groups,
        time=data.times,
        rows=np.arange(data.n_rows),
        candidate_groups=_candidate_groups(data.frame, data.roles),
        gap=options.gap(data),
    )
    kept = learner._fit_in_passes(passes(whole)).rows
    return data.take(kept, learner._summary().weights) if len(kept) < data.n_rows else data


def features_for(table: Table, roles: Roles, how: FitOptions) -> list[str]:
    """A method that takes dates also gets the time, for its hour and weekday. A log's history has those."""
    features, time = features_in(table, roles), roles.time
    is_learned = (
        time is not None
        and how.validates_itself
        and table.schema.columns[time].kind == "date"
        and not roles.entities
    )
    return [
        name
        for name in table.features
        if name in features or (is_learned and name == time and name not in roles.drop)
    ]


def _candidate_groups(frame: pl.DataFrame, roles: Roles) -> Any:
    """The id, which may turn out to be a customer's."""
    return (
        None if roles.id is None or roles.group or roles.id in roles.entities else frame[roles.id].to_numpy()
    )


def _read(
    sources: Sequence[TableSource | RawTable], options: ReadOptions, roles: Roles, how: FitOptions
) -> tuple[Table, Roles, Task]:
    """A table without a target gets an empty one, for the verdicts to come."""
    may_detect = how.method in (DEFAULT_METHOD, "detector")
    table = read_by_roles(list(sources), options, roles, list(roles.targets), how.regression)
    if not table.targets:
        if not may_detect:
            example = notes.option("target", table.features[-1])
            raise RarekinError(f"Say which column of {table.name} to predict, as in {example}.")
        name = "verdict"
        while names.match([name], table.frame.columns, table.name):
            name += "_label"
        schema = replace(table.schema, columns=table.schema.columns | {name: ColumnSchema("label")})
        table = replace(
            table,
            frame=table.frame.with_columns(pl.lit(None, pl.String).alias(name)),
            schema=schema,
            targets=[name],
        )
    roles = roles_in(table, roles)
    return table, roles, task_of_table(table, roles, options, may_detect, how.method == "detector")


def _prepared(
    sources: Sequence[TableSource], roles: Roles, how: FitOptions, rate: float, run: Runner, scratch: Path
) -> tuple[LabeledFile, Task, list[Slice]]:
    """A sample with about this share of the rows, and slices of them all that can be read in any order."""
    hints, survey, options = _hints(roles), partial(_surveyed, roles.targets, rate), sources[0].options
    stored, samples = [source.slices() for source in sources], []
    for source, slices in zip(sources, stored, strict=True):
        title = f"Sampling {source.name}"
        if slices is None:
            samples.append(RawTable.joined(list(map(survey, _batches(source, hints, title)))))
        else:
            samples.append(RawTable.joined(list(_results(run, survey, slices, title))))
    table, roles, task = _read(samples, options, roles, how)
    with notes.collected():  # They would count the sample's rows.
        sample = task.samples(table, roles, features_for(table, roles, how))

    schema, found = _schema(sample), list[Slice]()
    for index, (source, slices) in enumerate(zip(sources, stored, strict=True)):
        if slices is None or not reads_in_any_order(schema, samples[index]):
            batches = _batches(source, hints, f"Reading {source.name}")
            slices = _spooled(_parsed(batches, table, schema, options), scratch / str(index))
        before = found[-1].start + found[-1].n_rows if found else 0
        found += [part._replace(start=before + part.start) for part in slices]
    return sample, task, found


@dataclass(frozen=True, eq=False, kw_only=True)
class _StreamedTable:
    sample: LabeledFile
    task: Task
    slices: list[Slice]
    sizes: list[int]  # The samples in each.
    reader: "_SliceReader"
    run: Runner

    @classmethod
    def counted(
        cls,
        sample: LabeledFile,
        task: Task,
        slices: list[Slice],
        options: ReadOptions,
        run: Runner,
        first_time: float | None = None,
    ) -> Self:
        """Counts the classes, and chooses the positive one by their totals."""
        roles, classes, table = sample.roles, sample.classes, sample.table
        table = replace(table, frame=table.frame.clear(), lines=table.lines.clear())
        reader = _SliceReader(
            table=table,
            schema=_schema(sample),
            options=options,
            roles=roles,
            features=sample.X.columns,
            task=task,
            firsts={},
            first_time=first_time,
        )
        needed = reader.schema.select([*roles.targets, *filter(None, [roles.weight])])
        counts = list(_results(run, reader._replace(schema=needed).totals, slices, "Reading the labels"))
        rows, weights = (np.sum([totals[field] for totals, _ in counts], axis=0) for field in range(2))
        n_labeled = sum(count for _, count in counts)
        note_unlabeled(
            sum(part.n_rows for part in slices) - n_labeled, table.name, f" in {roles.targets[0]!r}"
        )
        note_weightless(n_labeled - rows.sum(), str(roles.weight))
        if classes is not None and task.needs_labels and roles.positive is None and first_time is None:
            task = replace(task, rarest=positive_by_totals(classes.labels, rows, weights))
            classes = replace(classes, positive=task.positive)
        sizes = [int(totals.rows.sum()) for totals, _ in counts]
        firsts = dict(zip((part.start for part in slices), accumulate(sizes, initial=0), strict=False))
        sample = replace(sample, classes=classes, totals=Totals(rows, weights))
        return cls(
            sample=sample,
            task=task,
            slices=slices,
            sizes=sizes,
            reader=reader._replace(firsts=firsts),
            run=run,
        )

    def with_history(self, how: FitOptions, run: Runner, folder: Path) -> tuple[Self, History]:
        """The same log with its features, in new files."""
        sample = self.sample
        frames = _results(map, self.reader.frame, self.slices, f"Reading {sample.name}")
        fit = LogFit(sample, self.task, how, (frame.drop(_NUMBER) for frame in frames), True, run)
        slices = _spooled(
            (
                part
                for frame in fit.frames()
                for part in frame.iter_slices(columnar.batch_rows(frame.width) // 4)
            ),
            folder,
        )
        first_time, names = fit.first_time(), fit.history.names
        # From here on, the sample only stands for the columns and the classes.
        made = [pl.lit(None, pl.Float32).alias(name) for name in names]
        sample = replace(
            sample, table=fit.table(sample.table.frame.with_columns(made)), X=sample.X.with_columns(made)
        )
        with notes.collected():  # The rows that are left out have been told.
            streamed = self.counted(sample, self.task, slices, self.reader.options, self.run, first_time)
        return streamed, fit.history

    def fit(self, estimator: BaseEstimator, sample: LabeledFile, how: FitOptions) -> LabeledFile:
        learner, classes = cast(TableLearner, estimator), sample.classes
        factors = (
            None
            if how.base_rate is None or classes is None
            else how.class_factors(sample.totals, classes.positive)
        )
        kept = learner._fit_in_passes(self._passes(partial(self.reader.chunk, factors, how.gap(sample))))

        # The types that a table in memory gets, such as integers for whole numbers.
        frame, dtypes = kept.X.hstack(kept.extra), sample.table.frame.schema
        columns = [narrowed(frame[name], dtypes[name]) for name in self.reader.schema.names]
        table = replace(sample.table, frame=pl.DataFrame(columns), lines=frame[_LINE])
        classes = classes and replace(classes, codes=np.searchsorted(classes.labels, kept.y))
        data = samples_of(table, np.arange(len(frame)), sample.X.columns, sample.roles, classes)
        data = replace(data, numbers=frame[_NUMBER].to_numpy(), totals=sample.totals)
        return data.take(data.rows, learner._summary().weights) if data.is_sample else data

    def _passes(self, read: Callable[[Slice], Chunk]) -> Passes:
        def run_pass(function: Callable[[Chunk], T], merge: Callable[[T, T], T], title: str) -> T:
            slices = list(compress(self.slices, self.sizes))
            return reduce(merge, _results(self.run, partial(_quietly, function, read), slices, title))

        return run_pass


def _on_threads(function: Callable[[Slice], T], slices: Iterable[Slice]) -> Iterator[T]:
    """`map`, with one slice in memory for each thread."""
    n_threads, pending = min(thread_count(None), _MAX_THREADS), deque[Future[T]]()
    with ThreadPoolExecutor(n_threads) as pool:
        for part in slices:
            pending.append(pool.submit(copy_context().run, function, part))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        yield from map(Future.result, pending)


def _as_one_task(executor: Mapper, whole: Chunk) -> Passes:
    """The draw among equal rows depends on the chunks, so a short table stays whole, as it does here."""
    return lambda function, merge, title: next(iter(executor.map(function, [whole])))


def _quietly(function: Callable[[Chunk], T], read: Callable[[Slice], Chunk], part: Slice) -> T:
    with notes.collected(), progress.watched_by(None):
        return function(read(part))


def _hints(roles: Roles) -> Hints:
    return Hints([*roles.targets, *roles.ids, *roles.drop])


def _shape(sources: Sequence[TableSource], roles: Roles) -> tuple[int, int]:
    """Zeros if any can be read only once, as a pipe."""
    with notes.collected():
        lengths, widths = zip(*(source.shape(_hints(roles)) for source in sources), strict=True)
    return (sum(lengths), max(widths)) if all(lengths) else (0, 0)


def _schema(data: LabeledFile) -> TableSchema:
    return data.table.schema.select(data.roles.columns(data.X.columns))


def _batches(source: TableSource, hints: Hints, title: str) -> Iterator[RawTable]:
    with progress.task(title, 1) as advance, closing(source.batches(hints)) as batches:
        for raw in batches:
            yield raw
            advance(raw.share)


def _results(run: Runner, function: Callable[[Slice], T], items: Sequence[Slice], title: str) -> Iterator[T]:
    with progress.task(title, len(items)) as advance:
        for result in run(function, items):
            yield result
            advance(1)


def _surveyed(targets: Sequence[str], rate: float, rows: RawTable | Slice) -> RawTable:
    """A random share of the rows, the first of each label, and the first in which each column is filled."""
    raw = checked(rows.read()) if isinstance(rows, Slice) else rows
    chosen = np.random.default_rng(int(raw.lines[0])).random(len(raw.frame)) < rate
    chosen[list(raw.frame.select(pl.all().is_not_null().arg_max()).row(0))] = True
    for target in names.match(targets or raw.origin.targets, raw.frame.columns, raw.origin.name).values():
        chosen[raw.frame[target].arg_unique().head(2 * limits.CLASSES).to_numpy()] = True
    return replace(raw, frame=raw.frame.filter(chosen), lines=raw.lines.filter(chosen))


def _parsed(
    batches: Iterable[RawTable], table: Table, schema: TableSchema, options: ReadOptions
) -> Iterator[pl.DataFrame]:
    """The batches of one of the sources of `table`, with `_LINE`."""
    reader, is_verbatim = None, table.origin.typed and not options.missing
    for raw in batches:
        reader = reader or SchemaReader(schema, raw, options, table.targets, is_verbatim)
        lines = raw.named_lines if table.lines.dtype == pl.String else raw.lines
        frame = reader.convert(raw)
        absent = [pl.lit(None, pl.String).alias(name) for name in table.targets if name not in frame.columns]
        yield pl.DataFrame([*frame, lines.alias(_LINE)]).with_columns(absent)


def _spooled(frames: Iterable[pl.DataFrame], folder: Path) -> list[Slice]:
    """Writes them into a new folder, in files of about one slice each."""
    folder.mkdir()
    cells = 0

    def file_number(frame: pl.DataFrame) -> int:
        nonlocal cells
        cells += len(frame) * frame.width
        return cells // (columnar.batch_rows(frame.width) * frame.width * 3 // 4)

    for number, group in groupby(frames, file_number):
        content = io.BytesIO()
        pl.concat(group, how="vertical_relaxed").write_parquet(content, compression="lz4", statistics=False)
        try:
            (folder / f"{number}.parquet").write_bytes(content.getbuffer())
        except OSError as error:
            raise RarekinError(
                f"Can't keep the parsed rows in {folder.parent.parent}: {error.strerror}. Set TMPDIR to a "
                "folder with about as much room as the table takes."
            ) from error
    return columnar.slices_of(columnar.parts_in(folder))


class _SliceReader(NamedTuple):
    """What a worker needs to read a slice. `table` has no rows."""

    table: Table
    schema: TableSchema
    options: ReadOptions
    roles: Roles
    features: list[str]
    task: Task
    firsts: dict[int, int]  # For each slice, by its start: the number of samples before it.
    first_time: float | None  # Of a log with its features: rows whose `EARLY` is less are no samples.

    def totals(self, part: Slice) -> tuple[Totals, int]:
        """Each class's samples and their weight, and the number of rows with a label."""
        _, codes, weights, n_labeled = self._samples(part)
        return totals_of(
            codes, weights, 1 if self.task.classes is None else len(self.task.classes.labels)
        ), n_labeled

    def chunk(self, class_factors: Floats | None, gap: float | None, part: Slice) -> Chunk:
        (frame, codes, weights, _), group, time = self._samples(part), self.roles.group, self.roles.time
        if class_factors is not None:
            weights = class_factors[codes] * (1 if weights is None else weights)
        # Text stays String, since polars' one map of categories would grow with every distinct value.
        return Chunk(
            X=frame[self.features],
            y=frame[self.roles.targets[0]].cast(pl.Float64).to_numpy()
            if self.task.classes is None
            else self.task.classes.labels[codes],
            sample_weight=weights,
            groups=None if group is None else frame[group].to_numpy(),
            time=None if time is None else times_of(frame[time]),
            rows=self.firsts[part.start] + np.arange(len(frame)),
            extra=frame.drop(self.features),
            candidate_groups=_candidate_groups(frame, self.roles),
            gap=gap,
        )

    def frame(self, part: Slice) -> pl.DataFrame:
        """All its rows, with `_LINE` and `_NUMBER`."""
        # A slice that is read for an absent target alone would have no rows.
        raw = part.read([*self.schema.names, *self.features[:1], *self.roles.entities[:1], _LINE, EARLY])
        frame = raw.frame
        with notes.collected():  # The sample has given them.
            if _LINE not in frame.columns:
                (frame,) = _parsed([checked(raw)], self.table, self.schema, self.options)
        return frame.with_columns((part.start + 1 + pl.int_range(len(frame))).alias(_NUMBER))

    def _samples(self, part: Slice) -> tuple[pl.DataFrame, Integers, Floats | None, int]:
        """The rows that have a label and some weight, their classes and weights, and the labels' count."""
        frame, weights = self.frame(part), None
        if self.first_time is not None:
            frame = frame.filter(frame[EARLY] >= self.first_time).drop(EARLY)
        with notes.collected():
            codes = self.task.codes(frame)
        frame, codes = frame.filter(codes != UNKNOWN), codes[codes != UNKNOWN]
        n_labeled = len(frame)
        if self.roles.weight is not None:
            table = replace(self.table, frame=frame, lines=frame[_LINE])
            weights = checked_weights(table, np.arange(n_labeled), self.roles.weight)
            frame, codes, weights = frame.filter(weights > 0), codes[weights > 0], weights[weights > 0]
        return frame, codes, weights, n_labeled
