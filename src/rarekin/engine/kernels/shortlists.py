"""The float32 filter: for each query, the slots that could be among its k nearest, or within its radius."""

import math
from typing import NamedTuple

from rarekin.arrays import Array
from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.distance_ops import ExactRows, exact_distance
from rarekin.engine.kernels.layout import PANEL, prefetch_row
from rarekin.engine.kernels.scan import low_bits, reduce_panel
from rarekin.engine.kernels.simd import (
    SHORT,
    item,
    lanes,
    load,
    load_short,
    lowest_bit,
    mask_le,
    maximum,
    minimum,
    put,
    shift_lanes_up,
    splat,
    store,
)

OVERFLOWED = -1


class Shortlists(NamedTuple):
    """An exact distance is at most `growth * approximate + slack`, and conversely: see `error_bounds`."""

    n_rows: int
    # 0 leaves each limit where it starts.
    k: int
    growth: float
    slacks: Array
    # An approximate distance from here up says only that the row is far.
    ceiling: float
    # The least approximate distances so far, ascending; (queries, k rounded up to short vectors).
    best: Array
    counts: Array
    slots: Array
    approx: Array


@inlined
def _insert(best: Array, query: int, value: float) -> None:
    below = splat(load_short(best, 0), -math.inf)
    for i in range(query * best.shape[1], (query + 1) * best.shape[1], SHORT):
        run = load_short(best, i)
        # With `minimum` outermost, LLVM emits a masked store, which AMD's CPUs take slowly.
        store(best, i, maximum(shift_lanes_up(below, run), minimum(run, value)))
        below = run


@inlined
def _within(distances: Array, member: int, limit: float) -> int:
    mask = 0
    for index in range(0, PANEL, lanes(distances)):
        mask |= mask_le(load(distances, member * PANEL + index), limit) << index
    return mask


@inlined
def _drop_beyond(lists: Shortlists, query: int, limit: float) -> int:
    kept = 0
    for i in range(lists.counts[query]):
        value = lists.approx[query, i]
        lists.approx[query, kept], lists.slots[query, kept] = value, lists.slots[query, i]
        kept += value <= limit
    return kept


@variant_of(reduce_panel, Shortlists)
def _add_candidates(
    lists: Shortlists, query: int, first_slot: int, distances: Array, member: int, limits: Array
) -> None:
    count, capacity, limit = lists.counts[query], lists.slots.shape[1], limits[query]
    if count + PANEL > capacity:
        count = _drop_beyond(lists, query, limit)
        if count + PANEL > capacity - capacity // 8 and capacity < lists.n_rows + PANEL:
            lists.counts[query], limits[query] = OVERFLOWED, -math.inf
            return
    near = _within(distances, member, limit) & low_bits(lists.n_rows - first_slot)
    slack, end = lists.slacks[query], query * capacity + count
    while near:
        # The limit falls fastest at first, so after each few rows the rest are tested again.
        for _ in range(SHORT):
            index = lowest_bit(near)
            value = item(distances, member * PANEL + index)
            put(lists.approx, end, value)
            put(lists.slots, end, first_slot + index)
            end, near = end + 1, near & near - 1
            _insert(lists.best, query, value)
            if not near:
                break
        kth = lists.best[query, lists.k - 1] if lists.k else math.inf
        if kth < lists.ceiling:
            exact_bound = lists.growth * (kth if kth > 0 else 0.0) + slack
            limits[query] = lists.growth * exact_bound + slack
            near &= _within(distances, member, limits[query])
    lists.counts[query] = end - query * capacity


@kernel
def recheck(
    exact: ExactRows, queries: Array, chosen: Array, lists: Shortlists, limits: Array, reduced: Array
) -> None:
    """Cut each list to what lies within its final limit, as rows in place of slots, with exact distances."""
    for i in range(len(chosen)):
        if lists.counts[i] > 0:
            kept = 0
            for index in range(lists.counts[i]):
                lists.slots[i, kept] = lists.slots[i, index]
                kept += lists.approx[i, index] <= limits[i]
            lists.counts[i] = kept
    for i in range(len(chosen)):
        for index in range(lists.counts[i]):
            lists.slots[i, index] = exact.order[lists.slots[i, index]]
    for i in range(len(chosen)):
        ahead = min(i + 2, len(chosen) - 1)
        for index in range(min(lists.counts[ahead], 32)):
            prefetch_row(exact.rows, lists.slots[ahead, index])
        for index in range(lists.counts[i]):
            reduced[i, index] = exact_distance(exact, lists.slots[i, index], queries, chosen[i])
