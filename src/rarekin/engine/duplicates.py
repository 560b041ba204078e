"""Duplicate rows. Merging them keeps ties cheap and row order out of results."""

from typing import NamedTuple

import numpy as np

from rarekin.arrays import Array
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
    sample = subset[np.unique(np.arange(_SAMPLE) ** 2 * 2654435761 % len(subset))]
    repeated = np.count_nonzero(find_duplicates(rows, sample).next_duplicate >= 0)
    return bool(repeated > min(len(sample) ** 2 / len(subset), len(sample) / 16))


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """One row number for each distinct row, in an order set by their values; and each row's place in that."""
    every = np.arange(len(rows))
    hashes, first, _ = find_duplicates(np.ascontiguousarray(rows), every)
    representatives = np.flatnonzero(first == every)
    representatives = representatives[np.argsort(hashes[representatives])]
    indices = np.empty(len(rows), np.int64)
    indices[representatives] = np.arange(len(representatives))
    return representatives, indices[first]


def group_sum(weights: Array, indices: Array) -> Array:
    """The sum of the weights at each index, added from the lightest up so that row order can't round it."""
    order = np.argsort(weights, kind="stable")
    return np.bincount(indices[order], weights[order])
