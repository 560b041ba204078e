"""The time axis of a log: its durations as users write and read them, and windows that suit its pace."""

import datetime as dt
import math
import re
from dataclasses import dataclass
from numbers import Real

import numpy as np

from rarekin.core.arrays import Floats
from rarekin.core.errors import RarekinError
from rarekin.core.notes import option

# Dates are held as microseconds since 1970, which float64 represents exactly.
SECOND = 1e6
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
YEAR = 366 * DAY  # So that a window of a year always reaches the same date of the year before.

_UNITS = {  # With the round multiples from which windows are chosen.
    "millisecond": (1e3, (1, 3, 10, 30, 100, 300)),
    "second": (SECOND, (1, 3, 10, 30)),
    "minute": (MINUTE, (1, 3, 10, 30)),
    "hour": (HOUR, (1, 3, 6, 12)),
    "day": (DAY, (1, 3, 7, 14, 30, 90, 180)),
    "year": (YEAR, (1, 2, 3, 5, 10, 20, 50, 100)),
}
_ROUND_DURATIONS = np.array([size * n for size, multiples in _UNITS.values() for n in multiples])
_ROUND_NUMBERS = np.array([float(f"{n}e{power}") for power in range(-12, 19) for n in (1, 2, 3, 5)])
_DELAY_UNITS = {"second": SECOND, "minute": MINUTE, "hour": HOUR, "day": DAY, "week": 7 * DAY}
_DELAY = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([A-Za-z]*)\s*")

_MEANINGS = {"label_delay": "how long a label takes to be known", "horizon": "how far to look ahead"}

_SHORTEST_IN_GAPS = 3
_LONGEST_IN_GAPS = 10_000
_LONGEST_IN_SPANS = 0.75

Delay = str | float | dt.timedelta | np.timedelta64


@dataclass(frozen=True)
class Clock:
    """Times are dates, in microseconds, or else plain numbers in the unit of their column."""

    column: str
    is_dated: bool

    def delay(self, given: Delay, argument: str = "label_delay") -> float:
        """A label delay or a horizon in this clock's unit."""
        name = option(argument)
        amount, unit = math.nan, None
        if isinstance(given, dt.timedelta | np.timedelta64):
            amount, unit = float(np.timedelta64(given) / np.timedelta64(1, "us")), 1.0
        elif isinstance(given, Real) and not isinstance(given, bool):
            amount = float(given)
        elif isinstance(given, str) and (match := _DELAY.fullmatch(given)):
            # A capital M may mean months, which have no fixed length.
            letters = "?" if match[2] == "M" else match[2].lower()
            units = [size for word, size in _DELAY_UNITS.items() if f"{word}s".startswith(letters)]
            amount, unit = (float(match[1]), units[0] if letters else None) if units else (amount, unit)
        if not 0 <= amount < 1e30:
            raise RarekinError(
                f"{name} is {_MEANINGS[argument]}: a number with s, m, h or d, such as 7d or "
                f"90m; got {given!r}."
            )
        if amount and self.is_dated and unit is None:
            raise RarekinError(f"{name} needs a unit, as in {amount:g}d: s, m, h or d.")
        if amount and not self.is_dated and unit is not None:
            raise RarekinError(
                f"Column {self.column!r} holds numbers, not dates, so give {name} as a plain number in that "
                "column's own unit. If they stand for dates, write them like 2024-01-31."
            )
        return float(round(amount * unit)) if unit else amount

    def windows(self, gaps: Floats, span: float) -> list[float]:
        """Up to four round lengths, spread geometrically from a few typical gaps to most of the log's span.

        `gaps` are the positive differences between the consecutive times of each entity.
        """
        lengths = _ROUND_DURATIONS if self.is_dated else _ROUND_NUMBERS
        gaps = gaps if len(gaps) else np.array([span])
        # A window shorter than nearly every gap would be empty, as an hour is among plain dates.
        first = min(int(lengths.searchsorted(np.quantile(gaps, 0.01))), len(lengths) - 1)
        lengths = lengths[first:]
        few_gaps = _SHORTEST_IN_GAPS * np.median(gaps)
        limit = max(min(_LONGEST_IN_SPANS * span, _LONGEST_IN_GAPS * gaps.mean()), min(few_gaps, span))
        longest = lengths[max(lengths.searchsorted(limit, "right") - 1, 0)]
        shortest = max(min(few_gaps, longest / 20), lengths[0])
        wanted = np.geomspace(shortest, longest, 3 if longest <= 100 * shortest else 4)
        nearest = np.abs(np.log(lengths / wanted[:, None])).argmin(axis=1)
        return sorted(set(lengths[nearest].tolist()))

    def duration(self, length: float, *, as_adjective: bool = False) -> str:
        """Such as "30 days", or "30-day"."""
        size = 1.0
        unit = self.column.lower() if self.column.lower() in ("year", "month", "week", "day") else "unit"
        if self.is_dated:
            fitting = [(size, name) for name, (size, _) in _UNITS.items() if size <= length]
            size, unit = max(fitting, default=(SECOND, "second"))
        amount = format_number(length / size)
        return f"{amount}-{unit}" if as_adjective else f"{amount} {unit}{'s' * (amount != '1')}"

    def moment(self, time: float) -> str:
        if not self.is_dated:
            return f"{self.column} {time:.15g}"
        return str(np.datetime64(int(time // SECOND), "s")).replace("T", " ").removesuffix(" 00:00:00")


def format_number(value: float) -> str:
    """Two significant digits, and all those before the point."""
    return f"{value:,.0f}" if 10 <= abs(value) < 1e15 else f"{value:.2g}"
