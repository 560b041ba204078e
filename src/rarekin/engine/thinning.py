"""Weighted samples of rows, whose kernel sums are unbiased estimates of those of all the rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rarekin.core.arrays import Array
from rarekin.engine.tree import BoxTree, as_rows

_FIRST_SIZE = 4096
# Up to this many rows, every pair is affordable.
_SMALL_TABLE = 20_000
_DEFAULT_RTOL = 1e-4


class Coreset(NamedTuple):
    # What each row's mass is multiplied by: 0 if the row wasn't drawn.
    multipliers: Array
    # The mass that one draw stands for. As kernels are at most 1, a sum S has a variance of at most this · S.
    step: float


def may_thin(n_rows: int, rtol: float) -> bool:
    """Only large tables are thinned, and never for a tolerance that is tighter than the default."""
    return n_rows > _SMALL_TABLE and rtol >= _DEFAULT_RTOL


def growing_samples(rows: Array, masses: Array, growth: int, n_jobs: int | None) -> Iterator[Coreset]:
    """Each is `growth` times the size of the last, up to half of the rows. `masses` must be positive.

    Rows heavier than a step are kept as they are. The others are put in the order of a k-d tree, and cut into
    strata of equal mass that give one row each, so the sample is spread far more evenly than a random one.
    """
    if 2 * (size := _FIRST_SIZE) > len(rows):
        return
    order = BoxTree(as_rows(rows), np.arange(len(rows)), n_jobs).order
    lightest_first, random = np.argsort(masses, kind="stable"), np.random.default_rng(0)
    without_heaviest = masses[lightest_first].cumsum()[::-1]
    while 2 * size <= len(rows):
        n_kept = int((without_heaviest[:size] / np.arange(size, 0, -1)).argmin())
        is_kept, n_draws = np.zeros(len(rows), bool), size - n_kept
        is_kept[lightest_first[len(rows) - n_kept :]] = True
        others = order[~is_kept[order]]
        totals = masses[others].cumsum()
        step = totals[-1] / n_draws
        drawn = others[totals[:-1].searchsorted((np.arange(n_draws) + random.random(n_draws)) * step)]
        yield Coreset(is_kept + np.bincount(drawn, step / masses[drawn], len(rows)), float(step))
        size *= growth
