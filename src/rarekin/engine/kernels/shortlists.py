"""The filter: for each query, the slots that could be among its k nearest, or within its radius."""

import math
from typing import NamedTuple

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.distance_ops import ExactDistance, exact_distance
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


class Margins(NamedTuple):
    """How far the scan's values can be from exact ones. `error_bounds` proves them, and defines the terms."""

    p: float = 1.0
    growth: float = 1.0
    floor: float = 0.0
    ceiling: float = math.inf


class Shortlists(NamedTuple):
    n_rows: int
    # 0 leaves each limit where it starts.
    k: int
    margins: Margins
    slacks: Array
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
    first: int = query * lists.slots.shape[1]
    kept = first
    for i in range(first, first + lists.counts[query]):
        value = item(lists.approx, i)
        put(lists.approx, kept, value)
        put(lists.slots, kept, item(lists.slots, i))
        kept += value <= limit
    return kept - first


@inlined
def _limit(margins: Margins, kth: float, slack: float) -> float:
    """The most that the scan can give for a row that is truly as near as one for which it gave `kth`."""
    p, growth, floor, ceiling = margins
    value = kth + floor
    exact_length = (
        growth * (math.sqrt(value) if p == 2 else value if p == 1 else math.pow(value, 1 / p)) + slack
    )
    if not exact_length < ceiling:
        return math.inf
    length = growth * exact_length + slack
    return (length * length if p == 2 else length if p == 1 else math.pow(length, p)) + floor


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
        if lists.k:
            limits[query] = _limit(lists.margins, lists.best[query, lists.k - 1], slack)
            near &= _within(distances, member, limits[query])
    lists.counts[query] = end - query * capacity


@kernel
def trim(lists: Shortlists, limits: Array, order: Array) -> None:
    """Cut each list to what lies within its final limit, with rows in place of slots."""
    for i in range(len(limits)):
        if lists.counts[i] > 0:
            lists.counts[i] = _drop_beyond(lists, i, limits[i])
    for i in range(len(limits)):
        for index in range(lists.counts[i]):
            lists.slots[i, index] = order[lists.slots[i, index]]


class CandidateRows(NamedTuple):
    """For some of the queries: `counts[i]` rows in `rows[i]`, in no order, and their reduced distances."""

    queries: Array
    counts: Array
    rows: Array
    reduced: Array


@kernel
def recheck(exact: ExactDistance, rows: Array, queries: Array, found: CandidateRows) -> None:
    """Fill in the exact distances."""
    last = len(found.queries) - 1
    for i in range(last + 1):
        ahead = i + 2 if i + 2 < last else last
        for index in range(min(found.counts[ahead], 32)):
            prefetch_row(rows, found.rows[ahead, index])
        for index in range(found.counts[i]):
            found.reduced[i, index] = exact_distance(
                exact, rows, found.rows[i, index], queries, found.queries[i]
            )
