"""Compares new rows with the training rows that a model keeps, column by column and by their risk.

A column has one or more aspects, such as its values, the share of unseen ones, or the length of its text.
Each is binned. It has moved if its population stability index is large and also beyond chance, with
Bonferroni's correction over the columns and their tests.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from rarekin import notes
from rarekin.arrays import Booleans, Floats, Integers
from rarekin.errors import RarekinError, format_first_n
from rarekin.scoring import stability
from rarekin.tables.read import Batch
from rarekin.workflow.model import TableModel, TrainingRows

RISK = "risk"
MIN_PSI = 0.1
FALSE_ALARM_RATE = 0.02  # For a whole table.
MIN_RISK_CHANGE = 0.25  # Of the mean risk.
SAMPLED_ROWS = 10_000  # Enough to measure the index to within about 0.01.

_SAMPLED_CELLS = 5_000_000
_REFERENCE_ROWS, _REFERENCE_TEXTS = 100_000, 5_000
_COMMON_SHARE, _MAX_CATEGORIES = 0.02, 12  # Which categories get a bin of their own.
_BURST_SHARE, _BURST_ROWS = 0.1, 8  # So does one that is this frequent among the new rows.
_FEW_VALUES = 20
_PROSE_LENGTH = 15  # Characters, on average.
_DAY = 86_400e6  # Microseconds.
_EMPTY = "empty"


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

    def is_significant(self, level: float) -> bool:
        return min(self.p_values) * len(self.p_values) < level

    def has_moved(self, level: float) -> bool:
        return self.psi >= MIN_PSI and self.is_significant(level)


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


@dataclass(frozen=True)
class DriftReport:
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
        self._sample, self._keys = pl.DataFrame(), np.empty(0)

    def add(self, batch: Batch) -> None:
        # The key depends on the row's position alone, so the sample doesn't depend on the batches.
        keys = np.random.Generator(np.random.PCG64(0).advance(batch.start)).random(len(batch.frame))
        self._absorb(batch.frame, keys, len(keys))

    def merge(self, other: Self) -> None:
        self._absorb(other._sample, other._keys, other.n_rows)

    def report(self, model: TableModel) -> DriftReport:
        columns = _compare_columns(model, self._sample, _importances(model))
        name = RISK
        while name in model.features:
            name += " (model)"
        risk = _compare_risk(model, self._sample, name, _level(model))
        return DriftReport(columns, risk, self.n_rows, len(self._sample))

    def note(self, model: TableModel) -> None:
        """One note, if a column that matters to the model has moved."""
        if model.training is None or not self.n_rows:
            return
        importances = _importances(model)
        least = min(0.05, 0.5 / max(len(importances), 1))
        important = {name: share for name, share in importances.items() if share is None or share >= least}
        columns = _compare_columns(model, self._sample, important)
        if moved := [f"{each.column!r} ({each.detail})" for each in columns if each.moved]:
            notes.note(
                f"These rows differ from the training rows in {format_first_n(moved, 3)}, so the risks may "
                "be off. `rarekin drift` compares every column."
            )

    def _absorb(self, rows: pl.DataFrame, keys: Floats, n_rows: int) -> None:
        if not n_rows:
            return
        size = int(np.clip(_SAMPLED_CELLS // rows.width, SAMPLED_ROWS // 5, SAMPLED_ROWS))
        if self.n_rows:
            wanted = np.flatnonzero(keys < (self._keys[-1] if len(self._keys) == size else 1))
            rows = pl.concat([self._sample, rows[wanted]], how="vertical_relaxed")
            keys = np.concatenate([self._keys, keys[wanted]])
        kept = np.argsort(keys, kind="stable")[:size]
        self._sample, self._keys, self.n_rows = rows[kept], keys[kept], self.n_rows + n_rows


def require_training_rows(model: TableModel) -> TrainingRows:
    if model.training is None:
        raise RarekinError(
            "This model was saved from Python, so it lacks the training table with which to compare new "
            "rows. Make the model with `rarekin fit`."
        )
    return model.training


def _importances(model: TableModel) -> dict[str, float | None]:
    """Each input column's share, the largest first. None where the method doesn't say."""
    if (shares := model.adapter.importances) is None:
        return dict.fromkeys(model.features)
    return dict(sorted(zip(model.features, shares, strict=True), key=lambda item: -item[1]))


def _level(model: TableModel) -> float:
    return FALSE_ALARM_RATE / (len(model.features) + 1)


def _reference(model: TableModel, n_rows: int) -> tuple[pl.DataFrame, Floats]:
    training = require_training_rows(model)
    rows = _at_most(n_rows, len(training.frame))
    return training.frame[rows], training.weights[rows]


def _at_most(n_kept: int, n_rows: int) -> Integers:
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_kept, n_rows), replace=False))


def _compare_columns(
    model: TableModel, rows: pl.DataFrame, importances: dict[str, float | None]
) -> list[ColumnDrift]:
    (reference, weights), treatments = _reference(model, _REFERENCE_ROWS), model.adapter.treatments
    columns, level = [], _level(model)
    for name, importance in importances.items():
        is_code = "code" in treatments.get(name, "")
        aspects = list(_aspects(reference[name], rows[name], weights, is_code, level))
        moved = [aspect for aspect in aspects if aspect.has_moved(level / len(aspects))]
        columns.append(ColumnDrift(name, (moved or aspects)[0], bool(moved), importance))
    return sorted(columns, key=lambda each: (-(each.importance or 0), not each.moved))


def _compare_risk(model: TableModel, rows: pl.DataFrame, name: str, level: float) -> ColumnDrift:
    """The risk is judged by its mean. Held-out risks come from other fits, so their shape may differ."""

    def risks(frame: pl.DataFrame) -> Floats:
        predict = model.adapter.predict_proba if model.labels else model.adapter.predict_values
        return predict(frame[model.features])[:, model.rarest]

    now = risks(rows)
    if model.held_out is None or require_training_rows(model).are_most_of(rows[model.features]):
        reference, weights = _reference(model, SAMPLED_ROWS)
        with notes.collected():
            then = risks(reference)
    else:
        kept = _at_most(_REFERENCE_ROWS, len(model.held_out.weights))
        then, weights = model.held_out.proba[kept, model.rarest], model.held_out.weights[kept]

    show = _as_percent if model.labels else _as_number
    aspect = _ranges(then, now, weights, show)
    before, after = np.average(then, weights=weights), now.mean()
    scores, bins = np.unique(np.concatenate([then, now]), return_inverse=True)
    p_value = stability.mean_p_value(scores, *_counts(bins[: len(then)], bins[len(then) :], weights))
    means = f"mean {'risk' if model.labels else 'prediction'} {show(after)}, was {show(before)}"
    scale = min(before, after) if model.labels else then.std()
    if p_value < level / 2 and abs(after - before) >= MIN_RISK_CHANGE * scale:
        return ColumnDrift(name, replace(aspect, change=f"{_direction(before, after)}: {means}"), True)
    return ColumnDrift(name, replace(aspect, remark=means), False)


def _aspects(
    then: pl.Series, now: pl.Series, weights: Floats, is_code: bool, level: float
) -> Iterator[Aspect]:
    if not (then.dtype.is_numeric() or then.dtype.is_temporal()):
        yield from _text_aspects(then.cast(pl.String), now.cast(pl.String), weights)
        return
    old, new, is_date = _floats(then), _floats(now), then.dtype in (pl.Date, pl.Datetime)
    ranges = _ranges(old, new, weights, _formatter(then), then.dtype in (pl.Date, pl.Datetime, pl.Time))
    if ranges.has_moved(level) and _is_later(old[~np.isnan(old)], new[~np.isnan(new)], is_date):
        filled = _binned([_EMPTY, "filled"], ~np.isnan(old), ~np.isnan(new), weights)
        yield replace(filled, remark="later than the training rows, as expected")
    else:
        yield ranges
        if then.dtype.is_numeric() and (is_code or then.n_unique() <= _FEW_VALUES):
            # In single precision, since a file may hold them so.
            yield from _unseen_values(
                *(each.cast(pl.Float32).cast(pl.String) for each in (then, now)), weights
            )
    # In a shorter batch, the hours depend on where it was cut.
    if then.dtype == pl.Datetime and now.count() and np.nanmax(new) - np.nanmin(new) >= 3 * _DAY:
        hours = _ranges(old % _DAY // (_DAY / 24), new % _DAY // (_DAY / 24), weights, _as_number, True)
        yield replace(hours, change=f"the hour of the day is {hours.change}")


def _text_aspects(then: pl.Series, now: pl.Series, weights: Floats) -> Iterator[Aspect]:
    old = pl.DataFrame({"value": then, "n": weights}).drop_nulls().group_by("value").sum()
    new = now.drop_nulls().alias("value").value_counts(name="n")
    old, new = (each.sort("n", "value", descending=[True, False]) for each in (old, new))
    common = old.filter(pl.col("n") >= _COMMON_SHARE * weights.sum())["value"].head(_MAX_CATEGORIES)
    bursts = new.filter(pl.col("n") >= max(_BURST_SHARE * len(now), _BURST_ROWS))["value"]
    own = list(dict.fromkeys([*common, *bursts]))
    bins = [
        np.where(each.is_null(), len(own) + 1, each.replace_strict(own, range(len(own)), default=len(own)))
        for each in (then, now)
    ]
    yield _binned([*map(_quoted, own), "other values" if own else "filled", _EMPTY], *bins, weights)
    yield from _unseen_values(then, now, weights)

    old_lengths, new_lengths = (_floats(each.str.len_chars()) for each in (then, now))
    if len(old) > _FEW_VALUES and np.nanmean(old_lengths) >= _PROSE_LENGTH:
        lengths = _ranges(old_lengths, new_lengths, weights, lambda length: f"{length:,.0f} characters")
        yield replace(lengths, change=f"the length is {lengths.change}")
        kept = _at_most(_REFERENCE_TEXTS, len(then))
        words = (each.str.to_lowercase().str.extract_all(r"\p{L}+") for each in (then[kept], now))
        old_shares, new_shares, example = _unseen_shares(*words)
        yield from _unseen("mostly new words", old_shares > 0.5, new_shares > 0.5, weights[kept], example)


def _unseen_values(then: pl.Series, now: pl.Series, weights: Floats) -> Iterator[Aspect]:
    old_shares, new_shares, example = _unseen_shares(then, now)
    return _unseen("a new value", old_shares > 0, new_shares > 0, weights, example)


def _unseen_shares(then: pl.Series, now: pl.Series) -> tuple[Floats, Floats, str | None]:
    """The share of each row's items that no other training row has, and the commonest such among the new.

    Leaving a training row out makes it stand for a new one (Good and Turing).
    """

    def items(column: pl.Series) -> pl.DataFrame:
        rows = column.to_frame("item").with_row_index()
        return (rows.explode("item") if column.dtype == pl.List else rows).drop_nulls().unique()

    def shares(rows: pl.DataFrame, unseen: pl.Series, n_rows: int) -> Floats:
        index = rows["index"].to_numpy()
        return np.bincount(index, unseen.to_numpy(), n_rows) / np.bincount(index, minlength=n_rows).clip(1)

    old, new = items(then), items(now)
    unseen = ~new["item"].is_in(old["item"].implode())
    example = next(iter(new["item"].filter(unseen).mode().sort()), None)
    return shares(old, old["item"].is_unique(), len(then)), shares(new, unseen, len(now)), example


def _unseen(
    what: str, then: Booleans, now: Booleans, weights: Floats, example: str | None
) -> Iterator[Aspect]:
    """Only a rise counts: rows that were learned from, for one, hold nothing new."""
    if example is not None and now.mean() > np.average(then, weights=weights):
        aspect = _binned(["other rows", what], then, now, weights)
        _, expected, found = aspect.bins[-1]
        change = f"{what}, such as {_quoted(example)}, in {_as_percent(found)} of rows"
        yield replace(aspect, change=f"{change}; {_as_percent(expected)} would be usual")


def _ranges(
    then: Floats, now: Floats, weights: Floats, show: Callable[[float], str], temporal: bool = False
) -> Aspect:
    """Numbers, with NaN for missing values: a bin for each decile, for each side beyond them, and for NaN."""
    filled, new = ~np.isnan(then), now[~np.isnan(now)]
    if not filled.any():
        return _binned([_EMPTY, "filled"], filled, ~np.isnan(now), weights)
    edges, known = stability.bin_edges(then[filled], weights[filled]), np.unique(then[filled])
    spans = [(known[first], known[last - 1]) for first, last in pairwise(np.searchsorted(known, edges))]
    labels = [" to ".join(dict.fromkeys(map(show, span))) for span in spans]
    below, above = ("before", "after") if temporal else ("below", "above")
    labels = [f"{below} {show(known[0])}", *labels, f"{above} {show(known[-1])}", _EMPTY]
    bins = [
        np.where(np.isnan(each), len(edges) + 1, np.searchsorted(edges, each, "right"))
        for each in (then, now)
    ]
    aspect = _binned(labels, *bins, weights)

    # A rank test sees a shift in fewer rows than a test of every bin does.
    before, after = (counts[: len(edges) + 1] for counts in _counts(*bins, weights))
    p_value = stability.mean_p_value(np.cumsum(before + after) - (before + after) / 2, before, after)
    change = aspect.change
    if len(new) and p_value <= np.sqrt(aspect.p_values[0]) and not change.startswith(_EMPTY):
        what, old_centre, new_centre = "median", _median(then[filled], weights[filled]), _median(new)
        if old_centre == new_centre:
            what, old_centre, new_centre = (
                "mean",
                np.average(then[filled], weights=weights[filled]),
                new.mean(),
            )
        direction = _direction(old_centre, new_centre, temporal)
        change = f"{direction}: {what} {show(new_centre)}, was {show(old_centre)}"
    return replace(aspect, p_values=(*aspect.p_values, p_value), change=change)


def _binned(
    labels: list[str], then: Integers | Booleans, now: Integers | Booleans, weights: Floats
) -> Aspect:
    """From each row's index in `labels`."""
    before, after = _counts(then, now, weights)
    terms = stability.psi_terms(before, after)
    bins = list(map(Bin, labels, before / before.sum(), after / after.sum()))
    # A value that has taken over says more than those that it displaced.
    largest = max(
        zip(terms, bins, strict=True), key=lambda pair: pair[0] * (1 + 9 * (pair[1].now > pair[1].then))
    )[1]
    change = f"{largest.label} in {_as_percent(largest.now)} of rows, was {_as_percent(largest.then)}"
    p_value = stability.homogeneity_p_value(before, after)
    return Aspect([each for each in bins if each.then or each.now], float(terms.sum()), (p_value,), change)


def _counts(then: Integers | Booleans, now: Integers | Booleans, weights: Floats) -> tuple[Floats, Floats]:
    n_bins = int(max(then.max(), now.max())) + 1
    before = np.bincount(then, stability.effective_weights(weights), n_bins)
    return before.astype(np.float64), np.bincount(now, minlength=n_bins).astype(np.float64)


def _is_later(then: Floats, now: Floats, is_date: bool) -> bool:
    """Whether these are later dates, or years or serial numbers that go on from where training ended."""
    if not (len(then) and len(now)):
        return False
    if is_date:
        return _median(now) > _median(then)
    distinct = np.unique(then)
    if (now >= distinct[-1]).mean() < 0.9 or (np.concatenate([then, now]) % 1).any():
        return False
    are_years = distinct[0] >= 1900 and now.max() <= 2100
    if are_years or len(distinct) <= _FEW_VALUES:
        return bool(are_years)
    evenly_spread = np.corrcoef(distinct / np.abs(distinct).max(), np.arange(len(distinct)))[0, 1] > 0.99
    return bool((np.diff(then) >= 0).all() or (evenly_spread and len(distinct) > 0.9 * len(then)))


def _median(values: Floats, weights: Floats | None = None) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _floats(column: pl.Series) -> Floats:
    """Dates and durations in microseconds, and NaN for missing values."""
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us")
    elif column.dtype == pl.Duration:
        column = column.dt.total_microseconds()
    return column.to_physical().cast(pl.Float64).to_numpy()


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


def _as_percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%" if share >= 1e-5 else "0%"


def _quoted(text: str) -> str:
    return f"'{text}'" if len(text) <= 40 else f"'{text[:39]}…'"
