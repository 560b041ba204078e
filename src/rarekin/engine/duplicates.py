"""Duplicate rows. Merging them keeps ties cheap and row order out of results."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.engine.compiler import read_only
from rarekin.engine.kernels.hashing import link_duplicates

_SAMPLE = 1024


class DuplicateLinks(NamedTuple):
    """Each array has an entry for every row looked at, and names rows by their indices among those."""

    hashes: Array
    first: Array
    next_duplicate: Array


def find_duplicates(rows: Array, subset: Array) -> DuplicateLinks:
    links = DuplicateLinks(np.empty(len(subset), np.int64), *np.empty((2, len(subset)), np.int32))
    table = np.full(2 << len(subset).bit_length(), -1, np.int32)
    link_duplicates(read_only(rows), read_only(subset), table, *links)
    return links


def has_many_duplicates(rows: Array, subset: Array) -> bool:
    """Whether a sample suggests that a typical row has enough duplicates to repay looking at every row."""
    if len(subset) <= _SAMPLE:
        return len(subset) > 64
    drawn = np.sort(np.arange(_SAMPLE) ** 2 * 2654435761 % len(subset))
    sample = subset[drawn[np.diff(drawn, prepend=-1) > 0]]
    repeated = np.count_nonzero(find_duplicates(rows, sample).next_duplicate >= 0)
    return bool(repeated > min(len(sample) ** 2 / len(subset), len(sample) / 16))


class DistinctRows(NamedTuple):
    """The sets of equal rows among those of positive weight."""

    # One row's number for each set.
    rows: Integers
    # Each set's summed weight.
    weights: Floats
    # Each row's set, or -1 for a row of zero weight.
    inverse: Integers


def merge_duplicates(
    X: Array, weights: Floats, labels: Sequence[Array] = (), *, sort: bool = False
) -> DistinctRows:
    """Merge the rows that agree in `X` and in each of `labels`. NaN equals NaN, and -0.0 equals 0.0.

    The order of the sets depends on their values alone, so random draws and sums over them don't depend on
    the order of the table. It is that of a hash or, with `sort`, of the bytes, labels first, which is slower.
    """
    kept = np.flatnonzero(weights)
    keys = np.column_stack([X, *labels]) if labels else X
    keys = np.ascontiguousarray(keys if len(kept) == len(keys) else keys[kept], np.float64)
    if np.isnan(keys).any():
        keys = np.where(np.isnan(keys), np.inf, keys)
    hashes, first, _ = find_duplicates(keys, every := np.arange(len(kept)))
    distinct = np.flatnonzero(first == every)
    sort_keys = hashes[distinct]
    if sort:
        labels_first = (np.roll(keys[distinct], len(labels), axis=1) + 0.0).astype(">f8")
        sort_keys = labels_first.view(f"S{labels_first[0].nbytes}")[:, 0]
    distinct = distinct[sort_keys.argsort()]
    set_of, inverse = np.empty(len(kept), np.int64), np.full(len(X), -1)
    set_of[distinct] = np.arange(len(distinct))
    inverse[kept] = set_of[first]
    return DistinctRows(kept[distinct], group_sum(weights[kept], inverse[kept]), inverse)


def order_by_value(distinct: DistinctRows, weights: Floats) -> Integers:
    """Every row of positive weight: set by set, and the lightest first in each."""
    return np.lexsort((weights, distinct.inverse))[np.count_nonzero(distinct.inverse < 0) :]


def group_sum(weights: Floats, indices: Integers, n_groups: int = 0) -> Floats:
    """The sum of the weights at each index, added from the lightest up so that row order can't round it."""
    order = np.argsort(weights, kind="stable")
    return np.bincount(indices[order], weights[order], n_groups).astype(np.float64, copy=False)
