"""Trailing windows over rows that are sorted by group and then by time, in time linear in the rows."""

import numpy as np

from rarekin.core.arrays import Floats, Integers
from rarekin.engine.compiler import inlined, kernel, read_only

# A count, a mean, and the sum of squared deviations from it.
_Moments = tuple[float, float, float]


def window_starts(groups: Integers, times: Floats, lag: float, strictly: bool = False) -> Integers:
    """For each row, the first of its group that is at most `lag` older, or `strictly` less than that.

    It is never later than the first row of the row's own time.
    """
    starts = np.empty(len(times), np.int64)
    _find_starts(read_only(groups), read_only(times), float(lag), strictly, starts)
    return starts


def window_moments(values: Floats, starts: Integers, ends: Integers) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of each `values[start:end]`, without its NaN. No bound may fall.

    The mean of no values is NaN, and so is the deviation of fewer than two.
    """
    means, deviations = np.empty(len(starts)), np.empty(len(starts))
    suffixes = np.empty(((ends - starts).max(initial=0) + 1, 3))
    _slide(read_only(values), read_only(starts), read_only(ends), suffixes, means, deviations)
    return means, deviations


@kernel
def _find_starts(groups: Integers, times: Floats, lag: float, strictly: bool, starts: Integers) -> None:
    start = 0
    for row in range(len(times)):
        if groups[start] != groups[row]:
            start = row
        limit = times[row] - lag
        while times[start] < limit or (strictly and times[start] == limit and limit < times[row]):
            start += 1
        starts[row] = start


@inlined
def _merge(one: _Moments, other: _Moments) -> _Moments:
    """The pairwise update of Chan, Golub and LeVeque. Equal values give exactly their mean, and no spread."""
    if other[0] == 0 or np.isnan(other[1]):
        return one
    if one[0] == 0:
        return other
    count, step = one[0] + other[0], other[1] - one[1]
    share = other[0] / count
    return count, one[1] + step * share, one[2] + other[2] + step * step * one[0] * share


@kernel
def _slide(
    values: Floats, starts: Integers, ends: Integers, suffixes: Floats, means: Floats, deviations: Floats
) -> None:
    """A queue of two stacks: the moments of each suffix of the rows before `split`, and those of the rest.

    Nothing is ever subtracted, so a huge value leaves no rounding error behind when it leaves the window.
    """
    split = end = 0
    newer = (0.0, 0.0, 0.0)
    suffixes[0, 0] = suffixes[0, 1] = suffixes[0, 2] = 0.0
    for row in range(len(starts)):
        if starts[row] > split:
            split = end = ends[row]
            older = newer = (0.0, 0.0, 0.0)
            for length in range(1, split - starts[row] + 1):
                older = _merge(older, (1.0, values[split - length], 0.0))
                suffixes[length, 0], suffixes[length, 1], suffixes[length, 2] = older
        while end < ends[row]:
            newer = _merge(newer, (1.0, values[end], 0.0))
            end += 1
        length = split - starts[row]
        count, mean, squares = _merge((suffixes[length, 0], suffixes[length, 1], suffixes[length, 2]), newer)
        means[row] = mean if count > 0 else np.nan
        deviations[row] = np.sqrt(squares / count) if count > 1 else np.nan
