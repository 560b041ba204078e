"""Looks forwards in a log: whether an entity's positive row follows, and whether it was warned of."""

import numpy as np
import polars as pl

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.engine.windows import window_starts
from rarekin.estimators.history.features import LABEL, TIME, by_group, codes_of, key, prefix_sums


def outcomes_ahead(log: pl.DataFrame, entity: str, horizon: float, end: float) -> Floats:
    """For each row of a sorted log: 1 if its entity has a positive row within `horizon`, else 0 or NaN.

    It is 0 only if the entity's log goes on that long, and all those rows have a label. Past the `end` of the
    whole log only the positives could be known, which would overstate their share, so none is.
    """
    groups = codes_of(log[key(entity)])
    order = by_group(groups)[::-1]  # With time reversed, the rows ahead are a trailing window.
    groups, times, labels = (
        groups[order],
        -log[TIME].to_numpy()[order],
        log[LABEL].fill_null(-1).to_numpy()[order],
    )
    now, far, last = (window_starts(groups, times, lag) for lag in (0, horizon, np.inf))
    positives, unknown = prefix_sums(labels == 1), prefix_sums(labels < 0)
    is_watched = (times - horizon >= times[last]) & (unknown[now] == unknown[far])
    found = np.where(positives[now] > positives[far], 1, np.where(is_watched, 0, np.nan))
    outcomes = np.empty(len(order))
    outcomes[order] = np.where((groups > 0) & (horizon - times <= end), found, np.nan)
    return outcomes


def warning_times(
    groups: Integers, times: Floats, is_failure: Booleans, is_flagged: Booleans, horizon: float
) -> tuple[Integers, Floats]:
    """The failures that have an earlier row within `horizon`, and how long before each its first flag came.

    That is NaN for a failure with no flag. Those of one group at one time count once.
    """
    order = np.lexsort([times, groups])
    groups, times, flags = groups[order], times[order], prefix_sums(is_flagged[order])
    now, far = (window_starts(groups, times, lag) for lag in (0, horizon))
    failures = np.flatnonzero(is_failure[order] & (now > far))
    failures = failures[np.unique(now[failures], return_index=True)[1]]
    first = flags.searchsorted(flags[far[failures]] + 1) - 1
    waits = times[failures] - times[np.minimum(first, failures)]
    return order[failures], np.where(first < now[failures], waits, np.nan)
