"""Rows that hold the same values. Treating them as one keeps ties cheap and row order out of results."""

from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import read_only
from rarekin.engine.kernels.hashing import link_copies
from rarekin.engine.kernels.layout import Array

_SAMPLE = 1024


class Copies(NamedTuple):
    """Each array has an entry for every row looked at, and names rows by their places among those."""

    hashes: Array
    first: Array
    next_copy: Array


def find_copies(rows: Array, among: Array) -> Copies:
    copies = Copies(np.empty(len(among), np.int64), *np.empty((2, len(among)), np.int32))
    table = np.full(2 << len(among).bit_length(), -1, np.int32)
    link_copies(read_only(rows), read_only(among), table, *copies)
    return copies


def has_many_copies(rows: Array, among: Array) -> bool:
    """Whether a sample suggests that a typical row has enough copies to repay looking at every row."""
    if len(among) <= _SAMPLE:
        return len(among) > 64
    sample = among[np.unique(np.arange(_SAMPLE) ** 2 * 2654435761 % len(among))]
    repeated = np.count_nonzero(find_copies(rows, sample).next_copy >= 0)
    return bool(repeated > min(len(sample) ** 2 / len(among), len(sample) / 16))


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """One row number for each distinct row, in an order set by their values; and each row's place in that."""
    every = np.arange(len(rows))
    hashes, first, _ = find_copies(np.ascontiguousarray(rows), every)
    leaders = np.flatnonzero(first == every)
    leaders = leaders[np.argsort(hashes[leaders])]
    places = np.empty(len(rows), np.int64)
    places[leaders] = np.arange(len(leaders))
    return leaders, places[first]


def pooled(weights: Array, places: Array) -> Array:
    """The sum of the weights at each place, added from the lightest up so that row order can't round it."""
    order = np.argsort(weights, kind="stable")
    return np.bincount(places[order], weights[order])
