"""Compares new rows with the training rows that a model keeps, column by column and by their risk.

A column has one or more aspects, such as its values, the share of unseen ones, or the length of its text.
Each is binned. It has moved if its population stability index is large and also beyond chance, with
Bonferroni's correction over the columns and their tests.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from rarekin.core import notes
from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.files import Access
from rarekin.core.formatting import format_first_n, format_share, shortened
from rarekin.scoring import stability
from rarekin.tables.parsing.infer import century_of
from rarekin.tables.parsing.strings import as_text
from rarekin.tables.read import Batch
from rarekin.tables.sources import FEW_ROWS, TableSource, access_of
from rarekin.workflow import reading
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.results import Result
from rarekin.workflow.tasks import RISK

MIN_PSI = 0.1
FALSE_ALARM_RATE = 0.01  # For a whole table.
# In the mean risk, as a share of the larger mean: with an index under `MIN_PSI`, and with a higher one.
MIN_RISK_CHANGES = (0.25, 0.1)
SAMPLED_ROWS = 10_000  # Enough to measure the index to within about 0.01.

_SAMPLED_CELLS = 5_000_000
_COLUMNS_WATCHED = 50  # By the note, which must not slow the prediction of a wide table.
_REFERENCE_ROWS, _REFERENCE_TEXTS = 100_000, 5_000
_COMMON_SHARE, _MAX_CATEGORIES = 0.02, 12  # Which categories get a bin of their own.
_BURST_SHARE, _BURST_ROWS = 0.1, 8  # So does one that is this frequent among the new rows.
_FEW_VALUES = 20
_FLAG_IMPORTANCE, _FLAG_SHARE, _FLAG_FACTOR = 0.05, 0.1, 3
_PROSE_LENGTH = 15  # Characters, on average.
_HOUR = 3600e6  # Microseconds.
_GENERATION = 10 * 365 * 24 * _HOUR
_SLACK = 1e-7  # Rounding to single precision doesn't put a number out of range.
_WORD = r"\p{Han}|[\p{L}\p{M}--\p{Han}]+"  # Chinese is written without spaces.
_TO_COMPARE = "with which to compare new rows"
_EMPTY, _OTHERS = "empty", "other values"


class Bin(NamedTuple):
    label: str
    then: float  # Its share of the training rows.
    now: float


@dataclass(frozen=True)
class Aspect:
    """One binned comparison of a column, then and now."""

    bins: list[Bin]
    psi: float
    p_values: tuple[float, ...]
    change: str  # The largest difference, in words.
    remark: str = ""  # What to say if it has not moved.
    min_psi: float = MIN_PSI

    def has_moved(self, level: float) -> bool:
        return self.psi >= self.min_psi and min(self.p_values) * len(self.p_values) < level


@dataclass(frozen=True)
class ColumnDrift:
    column: str
    aspect: Aspect  # The first that moved, or else the first.
    moved: bool
    importance: float | None = None

    @property
    def detail(self) -> str:
        if self.moved:
            return self.aspect.change
        return self.aspect.remark or ("within chance for so few rows" if self.aspect.psi >= MIN_PSI else "")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DriftReport(Result):
    """Whether each column, and then the model's score, has moved since training."""

    columns: list[ColumnDrift]  # Those that matter most come first.
    risk: ColumnDrift
    n_rows: int
    n_compared: int

    @property
    def moved(self) -> list[ColumnDrift]:
        return [column for column in self.columns if column.moved]

    def table(self) -> pl.DataFrame:
        rows = [
            (each.column, round(each.aspect.psi, 4), "moved" if each.moved else "stable", each.detail or None)
            for each in [*self.columns, self.risk]
        ]
        schema = {"column": pl.String, "psi": pl.Float64, "status": pl.String, "detail": pl.String}
        return pl.DataFrame(rows, schema, orient="row")


class DriftMonitor:
    """Keeps a uniform sample of the rows that stream past it: those with the smallest random keys."""

    def __init__(self) -> None:
        self.n_rows = 0
        self.sample, self._keys = pl.DataFrame(), np.empty(0)

    def add(self, batch: Batch) -> None:
        # The key depends on the row's position alone, so the sample doesn't depend on the batches.
        keys = np.random.Generator(np.random.PCG64(0).advance(batch.start)).random(len(batch.frame))
        self._absorb(batch.frame, keys, len(keys))

    def merge(self, other: Self) -> None:
        self._absorb(other.sample, other._keys, other.n_rows)

    def report(self, model: FittedModel) -> DriftReport:
        columns = _compare_columns(model, self.sample, _importances(model))
        name = RISK if model.task.needs_labels else model.task.score_name
        while any(each.column == name for each in columns):
            name += " (model)"
        risk = _compare_risk(model, self.sample, name, _level(model))
        return DriftReport(columns=columns, risk=risk, n_rows=self.n_rows, n_compared=len(self.sample))

    def note(self, model: FittedModel) -> None:
        """One note, if a column that matters to the model has moved."""
        if model.training is None or self.n_rows <= FEW_ROWS:
            return
        importances = _importances(model)
        least = sum(filter(None, importances.values())) * min(0.05, 0.5 / len(importances))
        important = [(name, share) for name, share in importances.items() if share is None or share >= least]
        important.sort(key=lambda column: -(column[1] or 0))
        columns = _compare_columns(model, self.sample, dict(important[:_COLUMNS_WATCHED]))
        if moved := [f"{each.column!r} ({each.detail})" for each in columns if each.moved]:
            notes.note(
                f"These rows differ from the training rows in {format_first_n(moved, 3)}, so the risks may "
                f"be off. {notes.command('drift')} compares every column."
            )

    def _absorb(self, rows: pl.DataFrame, keys: Floats, n_rows: int) -> None:
        if not n_rows:
            return
        size = int(np.clip(_SAMPLED_CELLS // rows.width, SAMPLED_ROWS // 5, SAMPLED_ROWS))
        if self.n_rows:
            wanted = np.flatnonzero(keys < (self._keys[-1] if len(self._keys) == size else 1))
            rows = pl.concat([self.sample, rows[wanted]], how="vertical_relaxed")
            keys = np.concatenate([self._keys, keys[wanted]])
        kept = np.argsort(keys, kind="stable")[:size]
        self.sample, self._keys, self.n_rows = rows[kept], keys[kept], self.n_rows + n_rows


def drift(model: FittedModel, sources: Sequence[TableSource]) -> DriftReport:
    model.require_training(_TO_COMPARE)
    with notes.recorded() as messages:
        monitor = DriftMonitor()
        for batch in reading.batches(model, sources, refuse_empty=False):
            monitor.add(batch)
        report = monitor.report(model)
    access = Access.shared_by([model.access, access_of(sources)])
    return replace(report, notes=messages, source=reading.name_of(sources), access=access)


def _importances(model: FittedModel) -> dict[str, float | None]:
    """Each input column's share in the model, or None where the method doesn't say."""
    return {name: model.adapter.importances.get(name) for name in [*model.inputs, *model.log_keys]}


def _level(model: FittedModel) -> float:
    return FALSE_ALARM_RATE / (len(model.inputs) + 1)


def _reference(model: FittedModel, n_rows: int) -> tuple[pl.DataFrame, Floats]:
    training = model.require_training(_TO_COMPARE)
    rows = _at_most(n_rows, len(training.frame))
    return training.frame[rows], stability.effective_weights(training.weights[rows])


def _at_most(n_kept: int, n_rows: int) -> Integers:
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_kept, n_rows), replace=False))


def _compare_columns(
    model: FittedModel, rows: pl.DataFrame, importances: dict[str, float | None]
) -> list[ColumnDrift]:
    (reference, weights), kinds = _reference(model, _REFERENCE_ROWS), model.adapter.kinds
    columns, level = [], _level(model)
    for name, importance in importances.items():
        then, now = reference[name], rows[name]
        if name in (
            *model.log_keys,
            model.roles.time,
        ):  # New values of these are normal, so only their absence counts.
            aspects = [_ValueCounts.of(as_text(then), as_text(now), weights).filled()]
        elif then.dtype.is_numeric() or then.dtype.is_temporal():
            aspects = list(_number_aspects(then, now, weights, kinds.get(name) == "category", level))
        else:
            aspects = list(_text_aspects(then.cast(pl.String), now.cast(pl.String), weights))
        if importance is not None and importance >= _FLAG_IMPORTANCE:
            aspects += _rare_values(then, now, weights)
        moved = [aspect for aspect in aspects if aspect.has_moved(level / len(aspects))]
        columns.append(ColumnDrift(name, (moved or aspects)[0], bool(moved), importance))
    return sorted(columns, key=lambda each: (-(each.importance or 0), not each.moved))


def _compare_risk(model: FittedModel, rows: pl.DataFrame, name: str, level: float) -> ColumnDrift:
    """The index alone doesn't decide: held-out risks come from other fits, and differ in shape."""

    def risks(frame: pl.DataFrame) -> pl.Series:
        return pl.Series(model.scores(frame[model.features]))

    now, task, training = risks(rows), model.task, model.require_training(_TO_COMPARE)
    if (held_out := task.held_out) is None or training.are_most_of(rows[model.features], model.targets[0]):
        reference, weights = _reference(model, SAMPLED_ROWS)
        with notes.collected():
            then = risks(reference)
    else:
        kept = _at_most(2 * SAMPLED_ROWS, len(held_out.weights))
        then = pl.Series(held_out.proba[kept, task.rarest])
        weights = stability.effective_weights(held_out.weights[kept])

    counts, show = _ValueCounts.of(then, now, weights), task.format_score
    aspect, values = _ranges(counts, show), counts.values.to_numpy()
    sides, noun = (counts.then, counts.now), task.score_name

    def means(scores: Floats) -> list[float]:
        return [float(np.average(scores, weights=each)) for each in sides]

    before, after = means(values)
    words = f"mean {noun} {show(after)}, was {show(before)}"
    deviations = np.abs(values - before)
    spreads = means(deviations)
    scale = max(before, after) if task.rule else spreads[0]
    is_large = abs(after - before) >= MIN_RISK_CHANGES[aspect.psi >= MIN_PSI] * scale
    if is_large and stability.mean_p_value(values, *sides) < level:
        return ColumnDrift(name, replace(aspect, change=f"{_direction(before, after)}: {words}"), True)
    # A model that has lost its informative columns gives every row about the base rate.
    has_narrowed = held_out is not None and spreads[1] < spreads[0] / 2
    if has_narrowed and stability.mean_p_value(deviations, *sides) < level:
        return ColumnDrift(name, replace(aspect, change=f"rows differ less than they did: {words}"), True)
    return ColumnDrift(name, replace(aspect, remark=words), False)


class _ValueCounts(NamedTuple):
    """The distinct values of both samples, sorted, with the weight that each sample gives them."""

    values: pl.Series
    then: Floats
    now: Floats
    holders: Floats  # The number of training rows that have the value.
    missing: Floats  # Then and now.

    @classmethod
    def of(cls, then: pl.Series, now: pl.Series, weights: Floats) -> Self:
        """In a column of lists, a row's weight is shared among its items."""
        old = pl.LazyFrame({"value": then, "then": weights}).with_columns(holders=1.0)
        rows = pl.concat([old, pl.LazyFrame({"value": now}).with_columns(now=1.0)], how="diagonal_relaxed")
        if then.dtype == pl.List:
            rows = rows.with_columns(pl.col("then", "now") / pl.col("value").list.len())
            rows = rows.filter(pl.col("value").list.len() > 0).explode("value")
        sums = rows.group_by("value").sum().sort("value").collect()
        skipped, counts = sums["value"].null_count(), sums["then", "now", "holders"].to_numpy()
        before, after, holders = counts[skipped:].T
        return cls(sums["value"][skipped:], before, after, holders, counts[:skipped, :2].sum(axis=0))

    def binned(self, labels: list[str], bins: Array) -> Aspect:
        """From each value's index in `labels`."""
        then, now = (np.bincount(bins, each, len(labels)) for each in (self.then, self.now))
        return _aspect([*labels, _EMPTY], np.append(then, self.missing[0]), np.append(now, self.missing[1]))

    def filled(self) -> Aspect:
        return self.binned(["filled"], np.zeros(len(self.values), np.int64))


def _aspect(labels: list[str], then: Floats, now: Floats) -> Aspect:
    terms, bins = stability.psi_terms(then, now), list(map(Bin, labels, then / then.sum(), now / now.sum()))
    # A value that has taken over says more than those that it displaced.
    has_grown = [each.now > each.then and each.label != _OTHERS for each in bins]
    largest = bins[np.argmax(terms * np.where(has_grown, 10, 1))]
    change = f"{largest.label} in {format_share(largest.now)} of rows, was {format_share(largest.then)}"
    p_value = stability.homogeneity_p_value(then, now)
    return Aspect([each for each in bins if each.then or each.now], float(terms.sum()), (p_value,), change)


def _number_aspects(
    then: pl.Series, now: pl.Series, weights: Floats, is_code: bool, level: float
) -> Iterator[Aspect]:
    old, new, is_date = _floats(then), _floats(now), then.dtype in (pl.Date, pl.Datetime)
    counts = _ValueCounts.of(old, new, weights)
    ranges = _ranges(counts, _formatter(then), is_date or then.dtype == pl.Time)
    if ranges.has_moved(level) and _is_later(
        old.drop_nulls().to_numpy(), new.drop_nulls().to_numpy(), is_date, then.name
    ):
        yield replace(counts.filled(), remark="later than the training rows, as expected")
    else:
        yield ranges
        if then.dtype.is_numeric() and (is_code or np.count_nonzero(counts.holders) <= _FEW_VALUES):
            # In single precision, since a file may hold them so.
            yield from _unseen(_ValueCounts.of(old.cast(pl.Float32), new.cast(pl.Float32), weights), "values")
    # In a shorter batch, the hours depend on where it was cut.
    if then.dtype == pl.Datetime and new.count() and np.ptp(new.drop_nulls().to_numpy()) >= 3 * 24 * _HOUR:
        hours = _ValueCounts.of(old // _HOUR % 24, new // _HOUR % 24, weights)
        aspect = _ranges(hours, lambda hour: f"{hour:.0f}h", temporal=True)
        yield replace(aspect, change=f"time of day {aspect.change}")


def _rare_values(then: pl.Series, now: pl.Series, weights: Floats) -> Iterator[Aspect]:
    """The share of the rows that lack a column's dominant value, where that has changed severalfold.

    A rare flag can carry a model, yet its death hardly moves the index.
    """
    numeric = then.dtype.is_numeric() or then.dtype.is_temporal()
    then, now = map(_floats if numeric else as_text, (then, now))
    counts = _ValueCounts.of(then, now, weights)
    old, new = np.append(counts.then, counts.missing[0]), np.append(counts.now, counts.missing[1])
    usual = int(old.argmax())
    old, new = (np.array([each[usual], max(each.sum() - each[usual], 0)]) for each in (old, new))
    before, after = old[1] / old.sum(), new[1] / new.sum()
    if 0 < before < _FLAG_SHARE and not before / _FLAG_FACTOR < after < before * _FLAG_FACTOR:
        change = f"other than its usual value in {format_share(after)} of rows, was {format_share(before)}"
        yield replace(_aspect(["the usual value", _OTHERS], old, new), change=change, min_psi=0)


def _text_aspects(then: pl.Series, now: pl.Series, weights: Floats) -> Iterator[Aspect]:
    counts = _ValueCounts.of(then, now, weights)
    commonest = np.argsort(-counts.then, kind="stable")[:_MAX_CATEGORIES]
    common = commonest[counts.then[commonest] >= max(_COMMON_SHARE * weights.sum(), 2)]
    bursts = np.flatnonzero(counts.now >= max(_BURST_SHARE * len(now), _BURST_ROWS))
    own = list(dict.fromkeys([*common.tolist(), *bursts.tolist()]))
    bins = np.full(len(counts.values), len(own))
    bins[own] = range(len(own))
    yield counts.binned([*(_quoted(counts.values[i]) for i in own), _OTHERS if own else "filled"], bins)
    yield from _unseen(counts, "values")

    if np.count_nonzero(counts.holders) > _FEW_VALUES:
        lengths = [each.str.len_chars().cast(pl.Float64) for each in (then, now)]
        if lengths[0].drop_nulls().to_numpy().mean() >= _PROSE_LENGTH:
            aspect = _ranges(_ValueCounts.of(lengths[0], lengths[1], weights), _as_number)
            yield replace(aspect, change=f"length in characters {aspect.change}")
            kept = _at_most(_REFERENCE_TEXTS, len(then))
            old, new = (each.str.to_lowercase().str.extract_all(_WORD) for each in (then[kept], now))
            yield from _unseen(_ValueCounts.of(old, new, weights[kept]), "words")


def _unseen(counts: _ValueCounts, noun: str) -> Iterator[Aspect]:
    """The share of values that training never had. Those that it had once say what share to expect.

    That is Good and Turing's estimate. Only a rise counts: rows that were learned from hold nothing new.
    """
    is_new, totals = counts.holders == 0, np.array([counts.then.sum(), counts.now.sum()])
    unseen = np.array([counts.then[counts.holders == 1].sum(), counts.now[is_new].sum()])
    if totals.all() and (shares := unseen / totals)[1] > shares[0]:
        then, now = np.column_stack([(totals - unseen).clip(0), unseen])
        example = counts.values[int(np.argmax(counts.now * is_new))]
        change = (
            f"{format_share(shares[1])} of its {noun} are new, such as "
            f"{_quoted(example) if isinstance(example, str) else f'{example:.7g}'}; "
            f"{format_share(shares[0])} would be usual"
        )
        yield replace(_aspect([f"known {noun}", f"new {noun}"], then, now), change=change)


def _ranges(counts: _ValueCounts, show: Callable[[float], str], temporal: bool = False) -> Aspect:
    """A bin for each decile of the training rows, for each side beyond them, and for missing values."""
    values, is_known = counts.values.to_numpy(), counts.holders > 0
    if not is_known.any():
        return counts.filled()
    known, starts = values[is_known], stability.bin_starts(counts.then[is_known])
    lows, highs = known[starts], np.append(known[starts[1:] - 1], known[-1])
    labels = [" to ".join(dict.fromkeys(map(show, ends))) for ends in zip(lows, highs, strict=True)]
    below, above = ("before", "after") if temporal else ("below", "above")
    edges = np.r_[lows[0] - _SLACK * abs(lows[0]), highs[:-1] / 2 + lows[1:] / 2]
    bins = np.searchsorted(edges, values, "right") + (values > highs[-1] + _SLACK * abs(highs[-1]))
    aspect = counts.binned([f"{below} {show(lows[0])}", *labels, f"{above} {show(highs[-1])}"], bins)

    # A rank test sees a shift in fewer rows than a test of every bin does.
    sides = counts.then, counts.now
    then, now = (np.bincount(bins, each).astype(np.float64) for each in sides)
    p_value = stability.mean_p_value(np.cumsum(then + now) - (then + now) / 2, then, now)
    aspect = replace(aspect, p_values=(*aspect.p_values, p_value))
    if not now.any() or p_value > np.sqrt(aspect.p_values[0]) or aspect.change.startswith(_EMPTY):
        return aspect
    before, after = (np.quantile(values, 0.5, weights=each, method="inverted_cdf") for each in sides)
    what = "mean" if before == after else "median"
    if what == "mean":
        before, after = (values @ (each / each.sum()) for each in sides)
    direction = _direction(before, after, temporal)
    return replace(aspect, change=f"{direction}: {what} {show(after)}, was {show(before)}")


def _is_later(then: Floats, now: Floats, is_date: bool, name: str) -> bool:
    """Whether these are later dates, or years or serial numbers that go on from where training ended."""
    if not (len(then) and len(now)):
        return False
    if century_of(name) is not None:  # Later births are younger people.
        return False
    if is_date:  # A batch of events doesn't span decades, as dates of birth under another name do.
        has_jumped = np.median(now) - np.median(then) > _GENERATION and np.ptp(now) > _GENERATION
        return bool(np.median(now) > np.median(then) and not has_jumped)
    distinct = np.unique(then)
    if (now >= distinct[-1]).mean() < 0.9 or (np.concatenate([then, now]) % 1).any():
        return False
    are_years = distinct[0] >= 1900 and now.max() <= 2100
    if are_years or len(distinct) <= _FEW_VALUES:
        return bool(are_years)
    evenly_spread = np.corrcoef(distinct / np.abs(distinct).max(), np.arange(len(distinct)))[0, 1] > 0.99
    return bool((np.diff(then) >= 0).all() or (evenly_spread and len(distinct) > 0.9 * len(then)))


def _floats(column: pl.Series) -> pl.Series:
    """Dates and durations in microseconds."""
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us")
    elif column.dtype == pl.Duration:
        column = column.dt.total_microseconds()
    return column.to_physical().cast(pl.Float64).fill_nan(None)


def _formatter(column: pl.Series) -> Callable[[float], str]:
    """Undoes `_floats`, for one value."""
    if column.dtype.is_numeric():
        return _as_number
    unit = {pl.Time: pl.Time(), pl.Duration: pl.Duration("us")}.get(
        column.dtype.base_type(), pl.Datetime("us")
    )
    return lambda value: (
        str(pl.Series([int(value)]).cast(unit)[0]).partition(".")[0].removesuffix(" 00:00:00")
    )


def _direction(before: float, after: float, temporal: bool = False) -> str:
    return (("lower", "higher"), ("earlier", "later"))[temporal][bool(after > before)]


def _as_number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _quoted(text: str) -> str:
    return f"'{shortened(text, 40)}'"
