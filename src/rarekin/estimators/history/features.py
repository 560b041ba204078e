"""Window aggregates over each entity's earlier rows: their values, and their names.

A log is a frame sorted by `TIME`, with a `LABEL` of 1, 0 or null, and the user's columns under `key(name)`,
as floats or text. `ROW` is the position in their own table of the rows that want features.
Once it is sorted by entity too, every window is a range of rows that ends before the row's own time. Each
aggregate takes one pass over those ranges, so the cost doesn't depend on the windows' lengths.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.engine.threads import run_blocks
from rarekin.engine.windows import window_moments, window_starts
from rarekin.estimators.history.clock import DAY, HOUR, Clock, format_number

TIME, LABEL, ROW = "time", "label", "row"

# A count is extrapolated from the part of its window that the log covers, unless that is less than this.
_MIN_COVERAGE = 0.25
_MAX_SCORE, _MAX_RATIO = 100.0, 1000.0
_BLOCK_ROWS = 32_000  # So that the intermediate arrays stay in the cache.
_LARGE_BLOCK = 500_000
_RANKED_ROWS = 1000
_ROUNDING = 1e-12
_LAST_LABELS = 3
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class _Wording(NamedTuple):
    name: str
    value: str
    missing: str = "this {entity} has too few earlier values of {column} to compare with"
    zero: str | None = None


_WORDING = {
    "hour": _Wording("{column}: hour of day", "the time of day is {time_of_day}", "{column} is missing"),
    "weekday": _Wording("{column}: weekday", "it is a {weekday}", "{column} is missing"),
    "count": _Wording(
        "{entity}: rows in {window}",
        "this {entity} had {rows} in the {last}",
        "this {entity}'s history is unknown",
        "this {entity} had no rows in the {last}",
    ),
    "gap": _Wording(
        "{entity}: {unit} since last row",
        "this {entity}'s previous row was {duration} earlier",
        "this {entity} had no rows in the {last}",
    ),
    "score": _Wording(
        "{entity}: {column} z-score in {window}",
        "{column} is {size} standard deviations {side} this {entity}'s {long} mean",
        zero="{column} equals this {entity}'s {long} mean",
    ),
    "ratio": _Wording(
        "{entity}: {column} over {long} mean",
        "{column} is {number} times this {entity}'s {long} mean",
        "this {entity} has no positive {long} mean of {column} to compare with",
    ),
    "change": _Wording(
        "{entity}: {column} change since last row",
        "{column} is {size} {side} this {entity}'s previous one",
        zero="{column} equals this {entity}'s previous one",
    ),
    "mean": _Wording(
        "{entity}: {long} mean {column}",
        "this {entity}'s {long} mean {column} is {precise}",
        "this {entity} had no {column} in the {last}",
    ),
    "trend": _Wording(
        "{entity}: {long} trend of {column}",
        "this {entity}'s {long} mean {column} is {size} standard deviations {side} its usual level",
        "this {entity} has too few values of {column} in the {last}",
        "this {entity}'s {long} mean {column} is at its usual level",
    ),
    "spread": _Wording(
        "{entity}: {long} spread of {column}",
        "this {entity}'s {column} varied {number} times as much as usual in the {last}",
        "this {entity} has too few values of {column} in the {last}",
    ),
    "repeat": _Wording(
        "{entity}: share with same {column} in {window}",
        "{share} of this {entity}'s rows in the {last} had the same {column}",
        "this {entity} has no earlier {column} to compare with",
        "this {column} is new for this {entity} in the {last}",
    ),
    "rate": _Wording(
        "{entity}: positive share in {window}",
        "{share} of this {entity}'s {last} of known outcomes were {positive}",
        "this {entity} has no known outcome in its {last}",
        "none of this {entity}'s {last} of known outcomes were {positive}",
    ),
    "latest": _Wording(
        f"{{entity}}: positive share of last {_LAST_LABELS} labels",
        "{share} of this {entity}'s latest known outcomes were {positive}",
        "this {entity} has no known outcome",
        "none of this {entity}'s latest known outcomes were {positive}",
    ),
    "recency": _Wording(
        "{entity}: {unit} since last positive",
        "this {entity}'s last known {positive} was {duration} earlier",
        "this {entity} has no {positive} in its {last} of known outcomes",
    ),
    "run": _Wording(
        "{entity}: {unit} of unbroken positives",
        "this {entity}'s known outcomes have all been {positive} for {duration}",
        "this {entity}'s history is unknown",
        "this {entity} is not in a run of {positive}",
    ),
}
KINDS = frozenset(_WORDING)
OF_THE_CLOCK = frozenset({"hour", "weekday"})
OF_NUMBERS = frozenset({"score", "ratio", "change", "mean", "trend", "spread"})
_DURATIONS = frozenset({"gap", "recency", "run"})


class Feature(NamedTuple):
    """One output column. The names of the kinds are values in model files."""

    kind: str
    entity: str = ""
    column: str = ""
    window: float = 0.0

    def name(self, clock: Clock) -> str:
        unit = "days" if clock.is_dated else clock.column
        return _WORDING[self.kind].name.format(unit=unit, **self._terms(clock))

    def phrase(self, clock: Clock, value: float | None, positive: str) -> str:
        """What the value says of its row, as a clause."""
        wording, terms = _WORDING[self.kind], self._terms(clock) | {"positive": positive}
        if value is None or np.isnan(value):
            return wording.missing.format(**terms)
        if value == 0 and wording.zero:
            return wording.zero.format(**terms)
        hours, minutes = divmod(int(value * 60 + 1e-3), 60)
        return wording.value.format(
            number=format_number(value),
            size=format_number(abs(value)),
            precise=f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}",
            side="above" if value > 0 else "below",
            share=f"{format_number(100 * value)}%",
            rows=f"{value:,.0f} row{'s' * (round(value) != 1)}",
            duration=clock.duration(float(f"{value * DAY:.4g}") if clock.is_dated else value),
            time_of_day=f"{hours:02}:{minutes:02}",
            weekday=_WEEKDAYS[int(value) % 7],
            **terms,
        )

    def _terms(self, clock: Clock) -> dict[str, str]:
        window, long = (clock.duration(self.window, as_adjective=form) for form in (False, True))
        last = "last " + window.removeprefix("1 ")
        return {"entity": self.entity, "column": self.column, "window": window, "long": long, "last": last}


def key(name: str) -> str:
    """A user's column in the log, under a name that polars can't take for a pattern or for one of ours."""
    return f":{name}"


def compute_features(
    log: pl.DataFrame, features: Sequence[Feature], clock: Clock, start: float, delay: float
) -> Array:
    """A float32 array (features, rows), filled at the log's `ROW`. At `start` the log began.

    The features are those of one entity, and perhaps of the clock.
    """
    n_rows, times = log[ROW].count(), log[TIME].to_numpy()
    # The last entry takes the values of the rows that are only history.
    matrix, places = (
        np.full((len(features), n_rows + 1), np.nan, np.float32),
        log[ROW].fill_null(n_rows).to_numpy(),
    )
    results = dict(zip(features, matrix, strict=True))
    for feature in features:
        if feature.kind == "hour":
            results[feature][places] = time_of_day(times) / HOUR
        elif feature.kind == "weekday":  # 1970 began on a Thursday.
            results[feature][places] = (np.floor(times / DAY).astype(np.int64) + 3) % 7

    own = [feature for feature in features if feature.entity]
    arrays = _Arrays(
        groups=codes_of(log[key(own[0].entity)]),
        times=times,
        labels=log[LABEL].fill_null(-1).to_numpy(),
        numbers={name: log[key(name)].to_numpy() for name in {f.column for f in own if f.kind in OF_NUMBERS}},
        categories={f.column: codes_of(log[key(f.column)]) for f in own if f.kind == "repeat"},
    )

    def fill(rows: Integers) -> None:
        block = _Block(arrays, rows, max(feature.window for feature in own), start, delay)
        destinations = places[rows]
        with np.errstate(all="ignore"):
            for feature in own:
                values = getattr(block, feature.kind)(feature)
                unit = DAY if feature.kind in _DURATIONS and clock.is_dated else 1
                results[feature][destinations] = (values / unit).clip(-1e38, 1e38).astype(np.float32)

    run_blocks(fill, _blocks(arrays.groups), None, f"Following each {own[0].entity}")
    return matrix[:, :-1]


def time_of_day(times: Floats) -> Floats:
    return times - np.floor(times / DAY) * DAY


def _blocks(groups: Integers) -> list[Integers]:
    """The rows that name an entity, by entity and then by time, in blocks of whole entities."""
    order, ends = by_group(groups), np.bincount(groups, minlength=1).cumsum()
    cuts = np.unique(ends[ends.searchsorted(np.arange(0, len(groups), _BLOCK_ROWS))])
    return [rows for rows in np.split(order, cuts)[1:] if len(rows)]


class _Arrays(NamedTuple):
    """What one entity's features are made from, in the order of the log."""

    groups: Integers
    times: Floats
    labels: Array  # -1 where unknown.
    numbers: dict[str, Floats]
    categories: dict[str, Integers]


class _Labels(NamedTuple):
    """An entity's labelled rows, numbered among themselves."""

    values: Array
    rows: Integers  # Each one's index among all rows, and a spare entry, for empty ranges at the end.
    before: Integers  # For each row: how many labels stand before it.
    positives: Integers  # Prefix sums.
    end: Integers  # For each row: the end of the labels that are old enough.


class _Block:
    """Some entities' rows, sorted by entity and then by time, with a method for each kind of feature."""

    def __init__(self, arrays: _Arrays, rows: Integers, longest: float, start: float, delay: float) -> None:
        self._arrays, self._rows = arrays, rows
        self._longest, self._start, self._delay = longest, start, delay
        self._groups, self._times = arrays.groups[rows], arrays.times[rows]
        # An id with very many rows is one block, and its bounds are then found again to save room.
        self._since = lru_cache(None if len(rows) < _LARGE_BLOCK else 1)(
            partial(window_starts, self._groups, self._times)
        )
        self._now = self._since(0)  # The end of every window: the first row of each row's own time.
        self._column: str | None = None

    def count(self, feature: Feature) -> Floats:
        coverage = np.minimum((self._times - self._start) / feature.window, 1)
        counts = self._now - self._since(feature.window)
        return np.where(coverage >= _MIN_COVERAGE, counts / coverage, np.nan)

    def gap(self, feature: Feature) -> Floats:
        return self._age(self._now - 1, self._now > self._since(feature.window))

    def score(self, feature: Feature) -> Floats:
        return self._standardized(self._values(feature))

    def ratio(self, feature: Feature) -> Floats:
        ratios = (self._values(feature) / self._mean).clip(-_MAX_RATIO, _MAX_RATIO)
        return np.where(self._mean > _ROUNDING * np.fmax(self._deviation, 0), ratios, np.nan)

    def change(self, feature: Feature) -> Floats:
        """From the mean of the rows at the entity's previous time."""
        values = self._values(feature)
        starts = np.where(self._now > self._since(feature.window), self._now[self._now - 1], self._now)
        return _difference(values, window_moments(values, starts, self._now)[0])

    def mean(self, feature: Feature) -> Floats:
        return window_moments(self._values(feature), self._since(feature.window), self._now)[0]

    def trend(self, feature: Feature) -> Floats:
        return self._standardized(self.mean(feature))

    def spread(self, feature: Feature) -> Floats:
        deviation = window_moments(self._values(feature), self._since(feature.window), self._now)[1]
        return np.asarray(deviation / self._deviation)

    def repeat(self, feature: Feature) -> Floats:
        codes = self._arrays.categories[feature.column][self._rows]
        order = by_group(codes)  # By value, then by entity, then by time.
        pairs, times = codes[order] * (self._groups[-1] + 1) + self._groups[order], self._times[order]
        same = np.empty(len(order))
        same[order] = window_starts(pairs, times, 0) - window_starts(pairs, times, feature.window)
        filled = prefix_sums(codes > 0)
        return np.where(codes > 0, same / (filled[self._now] - filled[self._since(feature.window)]), np.nan)

    def rate(self, feature: Feature) -> Floats:
        return self._positive_share(self._known(feature.window))

    def latest(self, feature: Feature) -> Floats:
        """Of the last few known labels, and of those that are tied in time with the earliest of them."""
        labels, first = self._labels, self._known(feature.window)
        earliest = np.maximum(labels.end - _LAST_LABELS, first)
        tied = labels.before[self._now[labels.rows[earliest]]]
        return self._positive_share(np.where(first < labels.end, tied, first))

    def recency(self, feature: Feature) -> Floats:
        last = self._last_with(1)
        return self._age(self._labels.rows[last], last >= self._known(feature.window))

    def run(self, feature: Feature) -> Floats:
        """Since the first positive that is later than every known negative; 0 if there is none."""
        labels, first, negative = self._labels, self._known(feature.window), self._last_with(0)
        # Positives that are tied in time with the last negative don't start a run.
        is_new = np.diff(self._now[labels.rows[:-1]], prepend=-1, append=-1) != 0
        next_time = np.append(np.flatnonzero(is_new), 0)[is_new.cumsum()]
        first = np.where(negative >= first, next_time[negative], first)
        return np.where(first < labels.end, self._times - self._times[labels.rows[first]], 0)

    def _age(self, rows: Integers, exists: Array) -> Floats:
        return np.where(exists, self._times - self._times[rows], np.nan)

    def _values(self, feature: Feature) -> Floats:
        """The latest column is kept, with its mean and its deviation over the longest window."""
        if self._column != feature.column:
            self._column, self._kept = feature.column, self._arrays.numbers[feature.column][self._rows]
            self._mean, self._deviation = window_moments(self._kept, self._since(self._longest), self._now)
        return self._kept

    def _standardized(self, values: Floats) -> Floats:
        difference = _difference(values, self._mean)
        unchanged = (difference == 0) & (self._deviation == 0)
        return np.where(unchanged, 0, difference / self._deviation).clip(-_MAX_SCORE, _MAX_SCORE)

    @cached_property
    def _labels(self) -> _Labels:
        labels = self._arrays.labels[self._rows]
        rows, before = np.flatnonzero(labels >= 0), prefix_sums(labels >= 0)
        end = before[self._since(self._delay, strictly=True)]
        return _Labels(labels[rows], np.append(rows, 0), before, prefix_sums(labels[rows]), end)

    def _known(self, window: float) -> Integers:
        """The first label of a window that ends the delay before each row."""
        return self._labels.before[self._since(self._delay + window)]

    def _positive_share(self, start: Integers) -> Floats:
        labels = self._labels
        return np.asarray((labels.positives[labels.end] - labels.positives[start]) / (labels.end - start))

    def _last_with(self, label: int) -> Integers:
        """The last known label of this value, in any group, or -1."""
        values = self._labels.values
        last = np.maximum.accumulate(np.where(values == label, np.arange(len(values)), -1))
        return np.append(-1, last)[self._labels.end]


def codes_of(column: pl.Series) -> Integers:
    """A small number for each value, and 0 for a missing one."""
    if column.dtype.is_float() or len(column) < _RANKED_ROWS:
        codes = column.rank("dense")
    else:  # Categories of its own, since those that all columns share would grow with each partition.
        codes = column.cast(pl.Categorical(pl.Categories.random())).to_physical() + 1
    return codes.fill_null(0).cast(pl.Int64).to_numpy()


def by_group(codes: Integers) -> Integers:
    """A stable argsort. NumPy sorts plain integers several times faster."""
    return np.sort(codes << 32 | np.arange(len(codes))) & 0xFFFFFFFF


def prefix_sums(values: Array) -> Integers:
    return np.append(0, np.cumsum(values, dtype=np.int64))


def _difference(values: Floats, means: Floats) -> Floats:
    """0 where the two differ only by the rounding of a mean."""
    difference = values - means
    difference[np.abs(difference) <= _ROUNDING * np.abs(means)] = 0
    return difference
