"""Chooses the features that a log can support, from statistics of its slices and of its partitions."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.estimators.history.clock import DAY, Clock
from rarekin.estimators.history.features import TIME, Feature, by_group, codes_of, key, time_of_day
from rarekin.estimators.history.partitions import PartitionedLog
from rarekin.tables.parsing.patterns import refuse_packed_times

_MAX_CATEGORIES = 12
# An entity's features of numbers. With many numeric columns, each gets only its first few, and at least one.
_NUMERIC_BUDGET = 28
_CLOCK_CORRELATION = 0.97
_KEPT_HASHES = 1 << 18


class DistinctValues:
    """Counts them by their smallest hashes: exactly up to `_KEPT_HASHES`, and beyond that to about 0.2%."""

    def __init__(self) -> None:
        self._hashes, self.n_filled = pl.Series(dtype=pl.UInt64), 0

    def add(self, column: pl.Series) -> None:
        hashes = column.drop_nulls().hash()
        self.n_filled += len(hashes)
        if len(self._hashes) == _KEPT_HASHES:
            hashes = hashes.filter(hashes < self._hashes[-1])
        self._hashes = pl.concat([hashes, self._hashes]).unique().sort().head(_KEPT_HASHES)

    @property
    def count(self) -> float:
        found = len(self._hashes)
        return found if found < _KEPT_HASHES else min(found * 2.0**64 / self._hashes[-1], self.n_filled)


class LogSpan(NamedTuple):
    """A log's times. Its ends leave out the extremes, so that a mistyped year doesn't stretch the windows."""

    n_rows: int
    first: float
    begin: float
    end: float
    last: float
    recent: float  # That of the first of the latest few rows.
    longest_pause: float
    late_pause: float  # The longest in its second half.


class LogProfile:
    """What the slices of a log show of its times and of its `columns`."""

    def __init__(self, clock: Clock, columns: Sequence[str]) -> None:
        self._clock, self._columns = clock, columns
        self._times: list[Floats] = []
        self._times_of_day: set[float] = set()
        self._distinct = {name: DistinctValues() for name in columns}
        self._moments: dict[str, list[list[float]]] = defaultdict(list)
        self._floats: set[str] = set()
        self._fractions: set[str] = set()

    def add(self, log: pl.DataFrame) -> None:
        self._times.append(times := log[TIME].to_numpy())
        if len(times):
            self._times_of_day |= {(hours := time_of_day(times)).min(), hours.max()}
        for name in self._columns:
            self._distinct[name].add(column := log[key(name)])
            self._floats |= {name} if column.dtype.is_float() else set()
            if name in self._floats and column.count():
                self._fractions |= {name} if (column % 1).max() else set()
                values, own = column.drop_nulls().to_numpy(), times[column.is_not_null().to_numpy()]
                x, t = values - values.mean(), own - own.mean()
                self._moments[name].append([len(x), values.mean(), own.mean(), x @ x, t @ t, x @ t])

    def timeline(self, n_recent: int) -> LogSpan:
        """Once, after the last slice. This alone takes memory by the row."""
        times, self._times = np.concatenate(self._times), []
        times.sort()
        if not self._clock.is_dated:
            refuse_packed_times(pl.Series(times), self._clock.column)
        if not len(times) or times[0] == times[-1]:
            raise RarekinError(
                f"A history needs earlier and later rows, but {self._clock.column!r} never differs."
            )
        n_rows, pauses = len(times), np.diff(times)
        return LogSpan(
            n_rows=n_rows,
            first=float(times[0]),
            begin=float(times[n_rows // 1000]),
            end=float(times[-1 - n_rows // 1000]),
            last=float(times[-1]),
            recent=float(times[-n_recent:][0]),
            longest_pause=float(pauses.max()),
            late_pause=float(pauses[n_rows // 2 - 1 : len(pauses) - n_rows // 1000].max()),
        )

    def features(self, log: PartitionedLog, timeline: LogSpan, has_labels: bool) -> list[Feature]:
        """This looks at no label."""
        clock, span, features = self._clock, timeline.end - timeline.begin, []
        if clock.is_dated and len(self._times_of_day) > 1 and span >= 3 * DAY:
            features.append(Feature("hour", column=clock.column))
        if clock.is_dated and span >= 21 * DAY and timeline.longest_pause < 7 * DAY:
            features.append(Feature("weekday", column=clock.column))

        distinct = {
            name: found.count for name, found in self._distinct.items() if not self._follows_time(name)
        }
        numbers = [name for name in distinct if name in self._floats and distinct[name] > 2]
        is_code = {  # Whole numbers may be either. Ids and prose hardly repeat.
            name: 2 * n_values <= timeline.n_rows and not (name in numbers and name in self._fractions)
            for name, n_values in distinct.items()
        }
        for entity in log.entities:
            others = [name for name in distinct if name != entity and (name in numbers or is_code[name])]
            gaps, varies, repeats = zip(
                *log.map(entity, partial(_pace, entity, others), f"Timing each {entity}"), strict=True
            )
            if not any(repeats):
                note(f"No value of {entity!r} occurs twice, so it has no history. Is it the right entity?")
            gaps = np.concatenate(gaps)  # type: ignore[assignment]
            windows = clock.windows(np.asarray(gaps), span)
            short, middle, long = windows[0], windows[(len(windows) - 1) // 2], windows[-1]
            features += [
                *(Feature("count", entity, "", w) for w in windows),
                Feature("gap", entity, "", long),
            ]

            varying = [name for name in others if any(name in found for found in varies)]
            ranked = [("score", long), ("trend", middle), ("change", long), ("ratio", long), ("mean", middle)]
            ranked += [("trend", short), ("spread", middle)]
            ranked = [
                pair for pair in dict.fromkeys(ranked) if pair not in (("trend", long), ("spread", long))
            ]
            compared = [name for name in varying if name in numbers]
            n_each = max(_NUMERIC_BUDGET // max(len(compared), 1), 1)
            features += [Feature(kind, entity, name, w) for name in compared for kind, w in ranked[:n_each]]
            codes = sorted((name for name in varying if is_code[name]), key=numbers.__contains__)
            features += [Feature("repeat", entity, name, long) for name in codes[:_MAX_CATEGORIES]]
            if has_labels:
                features += [Feature("rate", entity, "", w) for w in windows]
                features += [Feature(kind, entity, "", long) for kind in ("latest", "recency", "run")]
        return features

    def _follows_time(self, name: str) -> bool:
        """Whether it is a serial number or another clock, whose history would only tell the log's age."""
        if not self._moments[name]:
            return False
        n, x, t, xx, tt, xt = np.array(self._moments[name]).T
        x, t = x - np.average(x, weights=n), t - np.average(t, weights=n)
        spreads = np.sqrt((xx + n * x * x).sum()) * np.sqrt((tt + n * t * t).sum())
        return bool(abs((xt + n * x * t).sum()) > _CLOCK_CORRELATION * spreads)


def _pace(entity: str, others: Sequence[str], log: pl.DataFrame) -> tuple[Floats, set[str], bool]:
    """The positive gaps between an id's rows, the columns that vary within one, and whether any repeats."""
    groups = codes_of(log[key(entity)])
    order = by_group(groups)[np.count_nonzero(groups == 0) :]
    groups = groups[order]
    gaps = np.diff(log[TIME].to_numpy()[order])[np.diff(groups) == 0]
    return (
        gaps[gaps > 0],
        {name for name in others if _varies(log[key(name)], order, groups)},
        bool(len(gaps)),
    )


def _varies(column: pl.Series, order: Integers, groups: Integers) -> bool:
    """Whether any group has two different values. `groups` are those of the rows in `order`."""
    filled = column.is_not_null().to_numpy()[order]
    values = (column if column.dtype.is_float() else column.hash()).to_numpy()[order[filled]]
    return bool(((values[1:] != values[:-1]) & (np.diff(groups[filled]) == 0)).any())
