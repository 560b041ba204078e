"""Fits on tables that don't fit in memory, in passes that run here or on a cluster's workers.

1. A survey draws a sample of the rows, with every label in it. The schema and the classes come from that.
2. Text is parsed once, into temporary Parquet files. So every later pass is over slices of Parquet.
3. A pass over the target counts the classes.
4. The estimator makes its own passes, and hands back the rows that it keeps.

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
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from rarekin.core import limits, notes, progress
from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.engine.threads import thread_count
from rarekin.estimators.chunks import Chunk, Passes
from rarekin.tables import names
from rarekin.tables.formats import checked, columnar, estimated_shape, read_raw
from rarekin.tables.formats.columnar import Slice
from rarekin.tables.labeled import (
    Classes,
    LabeledFile,
    Totals,
    checked_weights,
    known_codes,
    labeled,
    note_unlabeled,
    note_weightless,
    read_by_roles,
    read_labeled,
    samples_of,
    totals_of,
)
from rarekin.tables.labels import positive_by_totals
from rarekin.tables.options import Hints, ReadOptions
from rarekin.tables.parsing.convert import SchemaReader, narrowed, reads_in_any_order
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.read import Table
from rarekin.tables.roles import Roles
from rarekin.tables.schema import TableSchema
from rarekin.workflow.adapter import EstimatorAdapter, fit_in_passes, validates_itself
from rarekin.workflow.options import FitOptions
from rarekin.workflow.train import Fitter, fit_in_memory

T = TypeVar("T")
# Like `map`, over slices or chunks: the results come in their order.
Runner = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

# A table that has more of both is streamed.
STREAMED_CELLS, STREAMED_ROWS = 10_000_000, 100_000
SAMPLE_CELLS, MIN_SAMPLE_ROWS = 2_000_000, 5_000
_MAX_THREADS = 4  # Each costs about 100 MB.
# Further columns of a parsed frame: each row's place in its file, and its number in the whole table.
_LINE, _NUMBER = "\x1fline", "\x1fnumber"


@contextmanager
def opened_for_fit(
    sources: Sequence[Path], options: ReadOptions, roles: Roles, how: FitOptions, run: Runner | None = None
) -> Iterator[tuple[LabeledFile, Fitter]]:
    """The arguments of `train`, for tables of any length. `run` takes the passes elsewhere.

    Of a streamed table, the samples are only a few, with the classes and the totals of them all.
    """
    can_stream = validates_itself(how.build(None)) and not roles.entities
    if run is not None and not can_stream:
        what = notes.option("entity") if roles.entities else f"The method {how.method}"
        raise RarekinError(f"{what} needs the table in one process. Leave out {notes.option('scheduler')}.")
    n_rows, width = _shape(sources, options, roles) if can_stream else (0, 0)
    if n_rows <= STREAMED_ROWS or n_rows * width <= STREAMED_CELLS:
        data = read_labeled([*sources], options, roles, regression=how.regression)
        yield (
            data,
            fit_in_memory if run is None else partial(fit_in_memory, passes=partial(_as_one_task, run)),
        )
        return
    rate = max(SAMPLE_CELLS / width, MIN_SAMPLE_ROWS) / n_rows
    with tempfile.TemporaryDirectory(prefix="rarekin-") as scratch:
        sample, slices = _prepared(sources, options, roles, rate, run or _on_threads, Path(scratch))
        table = _StreamedTable.counted(sample, slices, options, run or _on_threads)
        yield table.sample, table.fit


def _prepared(
    sources: Sequence[Path], options: ReadOptions, roles: Roles, rate: float, run: Runner, scratch: Path
) -> tuple[LabeledFile, list[Slice]]:
    """A sample with about this share of the rows, and slices of them all that can be read in any order."""
    hints, survey = _hints(roles), partial(_surveyed, roles.targets, rate)
    stored, samples = [columnar.parquet_slices(source) for source in sources], []
    for source, slices in zip(sources, stored, strict=True):
        title = f"Sampling {source.name}"
        if slices is None:
            samples.append(RawTable.joined(list(map(survey, _batches(source, options, hints, title)))))
        else:
            samples.append(RawTable.joined(list(_results(run, survey, slices, title))))
    table = read_by_roles(samples, options, roles)
    with notes.collected():  # They would count the sample's rows.
        sample = labeled(table, roles, text=options.text)

    schema, found = _schema(sample), list[Slice]()
    for index, (source, slices) in enumerate(zip(sources, stored, strict=True)):
        if slices is None or not reads_in_any_order(schema, samples[index]):
            batches = _batches(source, options, hints, f"Reading {source.name}")
            slices = _spooled(_parsed(batches, table, schema, options), scratch / str(index))
        before = found[-1].start + found[-1].n_rows if found else 0
        found += [part._replace(start=before + part.start) for part in slices]
    return sample, found


@dataclass(frozen=True, eq=False)
class _StreamedTable:
    sample: LabeledFile
    slices: list[Slice]
    reader: "_SliceReader"
    run: Runner

    @classmethod
    def counted(cls, sample: LabeledFile, slices: list[Slice], options: ReadOptions, run: Runner) -> Self:
        """Counts the classes, and chooses the positive one by their totals."""
        roles, classes, table = sample.roles, sample.classes, sample.table
        assert classes is not None
        table = replace(table, frame=table.frame.clear(), lines=table.lines.clear())
        no_rows = replace(classes, codes=np.arange(0))
        reader = _SliceReader(table, _schema(sample), options, roles, sample.X.columns, no_rows, {})
        needed = reader.schema.select([*roles.targets, *filter(None, [roles.weight])])
        counts = list(_results(run, reader._replace(schema=needed).totals, slices, "Reading the labels"))
        rows, weights = (np.sum([totals[field] for totals, _ in counts], axis=0) for field in range(2))
        n_labeled = sum(count for _, count in counts)
        note_unlabeled(
            sum(part.n_rows for part in slices) - n_labeled, table.name, f" in {roles.targets[0]!r}"
        )
        note_weightless(n_labeled - rows.sum(), str(roles.weight))
        if classes.positive is not None and roles.positive is None:
            classes = replace(classes, positive=positive_by_totals(classes.labels, rows, weights))
        sizes = [int(totals.rows.sum()) for totals, _ in counts]
        firsts = dict(zip((part.start for part in slices), accumulate(sizes, initial=0), strict=False))
        sample = replace(sample, classes=classes, totals=Totals(rows, weights))
        return cls(sample, list(compress(slices, sizes)), reader._replace(firsts=firsts), run)

    def fit(self, estimator: BaseEstimator, sample: LabeledFile, how: FitOptions) -> LabeledFile:
        assert sample.classes is not None
        factors = None if how.base_rate is None else how.class_factors(sample.totals, sample.classes.positive)
        kept = fit_in_passes(estimator, self._passes(partial(self.reader.chunk, factors)))

        # The types that a table in memory gets, such as integers for whole numbers.
        frame, dtypes = kept.X.hstack(kept.extra), sample.table.frame.schema
        columns = [narrowed(frame[name], dtypes[name]) for name in self.reader.schema.names]
        table = replace(sample.table, frame=pl.DataFrame(columns), lines=frame[_LINE])
        classes = replace(sample.classes, codes=np.searchsorted(sample.classes.labels, kept.y))
        data = samples_of(table, np.arange(len(frame)), sample.X.columns, sample.roles, classes)
        data = replace(data, numbers=frame[_NUMBER].to_numpy(), totals=sample.totals)
        return data.take(data.rows, EstimatorAdapter(estimator).sample_weights) if data.is_sample else data

    def _passes(self, read: Callable[[Slice], Chunk]) -> Passes:
        def run_pass(function: Callable[[Chunk], T], merge: Callable[[T, T], T], title: str) -> T:
            return reduce(merge, _results(self.run, partial(_quietly, function, read), self.slices, title))

        return run_pass


def _on_threads(function: Callable[[Slice], T], slices: Sequence[Slice]) -> Iterator[T]:
    """`map`, with one slice in memory for each thread."""
    n_threads, pending = min(thread_count(None), _MAX_THREADS), deque[Future[T]]()
    with ThreadPoolExecutor(n_threads) as pool:
        for part in slices:
            pending.append(pool.submit(copy_context().run, function, part))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        yield from map(Future.result, pending)


def _as_one_task(run: Runner, whole: Chunk) -> Passes:
    """The draw among equal rows depends on the chunks, so a short table stays whole, as it does here."""
    return lambda function, merge, title: next(iter(run(function, [whole])))


def _quietly(function: Callable[[Chunk], T], read: Callable[[Slice], Chunk], part: Slice) -> T:
    with notes.collected(), progress.watched_by(None):
        return function(read(part))


def _hints(roles: Roles) -> Hints:
    return Hints([*roles.targets, *roles.ids, *roles.drop])


def _shape(sources: Sequence[Path], options: ReadOptions, roles: Roles) -> tuple[int, int]:
    """Zeros if any is a pipe, since it can be read only once."""
    if not all(str(source) != "-" and (source.is_file() or source.is_dir()) for source in sources):
        return 0, 0
    with notes.collected():
        lengths, widths = zip(*(estimated_shape(s, options, _hints(roles)) for s in sources), strict=True)
    return sum(lengths), max(widths)


def _schema(data: LabeledFile) -> TableSchema:
    return data.table.schema.select(data.roles.columns(data.X.columns))


def _batches(source: Path, options: ReadOptions, hints: Hints, title: str) -> Iterator[RawTable]:
    with progress.task(title, 1) as advance, closing(read_raw(source, options, hints)) as batches:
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
        reader = reader or SchemaReader(schema, raw, options, (), is_verbatim)
        lines = raw.named_lines if table.lines.dtype == pl.String else raw.lines
        yield reader.convert(raw).with_columns(lines.alias(_LINE))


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
    """What a worker needs to read a slice. `table` and `classes` have no rows."""

    table: Table
    schema: TableSchema
    options: ReadOptions
    roles: Roles
    features: list[str]
    classes: Classes
    firsts: dict[int, int]  # For each slice, by its start: the number of samples before it.

    def totals(self, part: Slice) -> tuple[Totals, int]:
        """Each class's samples and their weight, and the number of rows with a label."""
        _, codes, weights, n_labeled = self._samples(part)
        return totals_of(codes, weights, len(self.classes.labels)), n_labeled

    def chunk(self, class_factors: Floats | None, part: Slice) -> Chunk:
        (frame, codes, weights, _), group, time = self._samples(part), self.roles.group, self.roles.time
        if class_factors is not None:
            weights = class_factors[codes] * (1 if weights is None else weights)
        # Text stays String, since polars' one map of categories would grow with every distinct value.
        return Chunk(
            frame[self.features],
            self.classes.labels[codes],
            weights,
            None if group is None else frame[group].to_numpy(),
            None if time is None else frame[time].to_physical().cast(pl.Float64).to_numpy(),
            self.firsts[part.start] + np.arange(len(frame)),
            frame.drop(self.features),
        )

    def _samples(self, part: Slice) -> tuple[pl.DataFrame, Integers, Floats | None, int]:
        """The rows that have a label and some weight, their classes and weights, and the labels' count."""
        raw, (target,), weights = part.read([*self.schema.names, _LINE]), self.roles.targets, None
        frame = raw.frame
        if _LINE not in frame.columns:
            with notes.collected():  # The sample has given them.
                (frame,) = _parsed([checked(raw)], self.table, self.schema, self.options)
        frame = frame.with_columns((part.start + 1 + pl.int_range(len(frame))).alias(_NUMBER))
        frame = frame.drop_nulls(target)
        n_labeled = len(frame)
        if self.roles.weight is not None:
            table = replace(self.table, frame=frame, lines=frame[_LINE])
            weights = checked_weights(table, np.arange(n_labeled), self.roles.weight)
            frame, weights = frame.filter(weights > 0), weights[weights > 0]
        codes = known_codes(frame[target], self.classes)
        # Only a class whose rows in the sample all weigh 0 can be unknown.
        lines = RawTable(frame, frame[_LINE], self.table.origin)
        lines.refuse(
            target, pl.Series(codes < 0), "a class that mostly weighs 0. Remove its weightless rows."
        )
        return frame, codes, weights, n_labeled
