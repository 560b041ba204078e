"""Splits samples for validation: into stratified folds, by group, or by time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_first_n

NEVER_TESTED = -1
# With fewer samples of a class, leaving one out leaves nothing to learn the class from.
MIN_CLASS_SIZE = 3
LATEST_SHARE = 0.25
_N_PERIODS = 20
# Forward validation fits a model at each of these shares of the rows, which scores the rows up to the next.
_ORIGINS = (0.5, 0.75)
_SCORED_PERIODS = 6


class Folds(NamedTuple):
    n_folds: int
    test_fold: Integers  # (repeats, samples): the fold in which each sample is tested.
    notes: list[str]  # How these differ from the folds that were asked for.


def make_folds(y: Array, groups: Integers | None, n_folds: int, repeats: int, seed: int) -> Folds:
    """scikit-learn's shuffled, stratified folds, with the seeds `seed`, `seed + 1` and so on for the repeats.

    With fewer rare rows than folds there are fewer folds: one without a rare row has no AUC, and an F1 of 0.
    """
    classes, codes = np.unique(y, return_inverse=True)
    labels, unit = classes.tolist(), "row" if groups is None else "group"
    if len(labels) < 2:
        raise RarekinError(f"every row is of one class ({labels[0]!r}), so there is nothing to tell apart.")
    members = np.arange(len(y)) if groups is None else groups
    sizes = np.bincount(np.unique(members * len(labels) + codes) % len(labels))
    lone = format_first_n([repr(labels[code]) for code in np.flatnonzero(sizes == 1)], 5)
    if (sizes > 1).sum() < 2:
        raise RarekinError(
            f"only one {unit} holds {lone}, and it can't be both learned from and tested. Two are needed."
        )
    notes = [f"only one {unit} holds {lone}, so it is always learned from and never tested."] if lone else []
    tested = np.flatnonzero(sizes[codes] > 1)
    if groups is not None:  # A group that is in every training fold can't be in a test fold too.
        tested = np.flatnonzero(~np.isin(groups, groups[sizes[codes] == 1]))
    present = np.unique(codes[tested])
    rarest = min(present.tolist(), key=sizes.__getitem__, default=0)

    for n in range(min(n_folds, sizes[rarest], len(np.unique(members[tested]))), 1, -1):
        test_fold = np.full((repeats, len(y)), NEVER_TESTED)
        for repeat in range(repeats):
            test_fold[repeat, tested] = _assign(
                codes[tested], groups if groups is None else groups[tested], n, seed + repeat
            )
        filled = [len(np.unique(row[tested] * len(labels) + codes[tested])) for row in test_fold]
        if len(present) > 1 and min(filled) == n * len(present):
            if n < n_folds:
                notes.append(
                    f"used {n} folds, not {n_folds}, so that each can test every class: "
                    f"only {sizes[rarest]} {unit}s hold {labels[rarest]!r}."
                )
            return Folds(n, test_fold, notes)
    raise RarekinError("its groups can't be split into even two folds that each hold every class.")


def _assign(codes: Integers, groups: Integers | None, n_folds: int, seed: int) -> Integers:
    splitter = StratifiedKFold(n_folds, shuffle=True, random_state=seed)
    if groups is not None:
        # Shuffled here, as scikit-learn 1.9 does it. In 1.6, its own shuffle undoes the stratification.
        distinct, groups = np.unique(groups, return_inverse=True)
        groups = np.argsort(np.random.RandomState(seed).permutation(len(distinct)))[groups]
        splitter = StratifiedGroupKFold(n_folds)
    test_fold = np.empty(len(codes), dtype=np.int64)
    for fold, (_, held) in enumerate(splitter.split(codes, codes, groups)):
        test_fold[held] = fold
    return test_fold


def stratified_folds(strata: Integers, n_folds: int, random: np.random.Generator) -> Integers:
    """A fold for each unit, such that each stratum is spread evenly. Quick enough to call for each tree."""
    fold = np.empty(len(strata), np.int64)
    fold[np.argsort(strata + random.random(len(strata)))] = np.arange(len(strata)) % n_folds
    return fold


def period_edges(rare_times: Floats) -> Floats:
    """Times that cut a table into periods, each up to and including its edge, with equally many rare rows."""
    levels = np.arange(1, _N_PERIODS) / _N_PERIODS
    edges = np.unique(np.quantile(rare_times, levels, method="lower")) if len(rare_times) else np.zeros(0)
    return np.asarray(edges[edges < rare_times.max(initial=-np.inf)])


def time_split(
    when: Floats,
    is_positive: Booleans,
    weights: Floats,
    groups: Integers | None = None,
    gap: float = 0.0,
) -> tuple[Booleans, Booleans]:
    """Masks of the earlier rows to learn from, and of the latest quarter to score.

    Rows with equal times stay together, and no group is on both sides. The cut moves as far as it must to
    leave a few positive and a few other rows on each side. The earlier rows end `gap` before the latest.
    """
    times, step = np.unique(when, return_inverse=True)
    usable = np.ones(len(times), dtype=bool)
    for side in (is_positive, ~is_positive):
        so_far = np.bincount(step[side], minlength=len(times)).cumsum()
        usable &= (so_far >= MIN_CLASS_SIZE) & (so_far[-1] - so_far >= MIN_CLASS_SIZE)
    share = np.bincount(step, weights).cumsum() / weights.sum()
    earlier = step <= np.where(usable, np.abs(1 - LATEST_SHARE - share), np.inf).argmin()
    earlier, latest = _kept_apart(when, earlier, ~earlier, groups, gap)
    if not (_has_both(earlier, is_positive) and _has_both(latest, is_positive)):
        raise RarekinError(
            f"No time split leaves {MIN_CLASS_SIZE} rare and {MIN_CLASS_SIZE} other rows on both sides"
            f"{' of the gap' * (gap > 0)}{'' if groups is None else ', in different groups'}, so the "
            "latest rows can't be held out. Fit without the time, or add rows."
        )
    return earlier, latest


def forward_splits(
    when: Floats, is_positive: Booleans, weights: Floats, groups: Integers | None = None, gap: float = 0.0
) -> list[tuple[Booleans, Booleans]]:
    """Rolling-origin validation: for consecutive later stretches, masks of the rows to learn from and score.

    Where the rare rows are too few for that, there is the one `time_split`.
    """
    cuts = np.unique(np.quantile(when, _ORIGINS, weights=weights, method="inverted_cdf"))
    splits = [
        _kept_apart(when, when <= start, (when > start) & (when <= end), groups, gap)
        for start, end in pairwise([*cuts, np.inf])
    ]
    splits = [
        (fitted, tested) for fitted, tested in splits if _has_both(fitted, is_positive) and tested.any()
    ]
    if splits and _has_both(np.any([tested for _, tested in splits], axis=0), is_positive):
        return splits
    return [time_split(when, is_positive, weights, groups, gap)]


def scored_periods(when: Floats, weights: Floats) -> Integers:
    """Numbers a few consecutive periods of about equal weight, by which to judge how much scores vary."""
    levels = np.arange(1, _SCORED_PERIODS) / _SCORED_PERIODS
    edges = np.quantile(when, levels, weights=weights, method="inverted_cdf")
    return np.unique(edges.searchsorted(when), return_inverse=True)[1].astype(np.int64)


def _kept_apart(
    when: Floats, earlier: Booleans, later: Booleans, groups: Integers | None, gap: float
) -> tuple[Booleans, Booleans]:
    if gap and later.any():
        earlier = earlier & (when <= when[later].min() - gap)
    if groups is None:
        return earlier, later
    scored = np.unique(groups[later])
    # Where most groups run through the whole period, half of them stay behind to learn from.
    if 2 * np.isin(groups[earlier], scored).sum() > earlier.sum():
        scored = scored[::2]
    return earlier & ~np.isin(groups, scored), later & np.isin(groups, scored)


def _has_both(rows: Booleans, is_positive: Booleans) -> bool:
    return bool(min((rows & is_positive).sum(), (rows & ~is_positive).sum()) >= MIN_CLASS_SIZE)
