"""The float32 filter: for each query, the slots that could be among its k nearest, or within its radius."""

import math
from typing import NamedTuple

from rarekin.engine.compiler import inlined, variant_of
from rarekin.engine.kernels.layout import PANEL, Array
from rarekin.engine.kernels.scan import absorb, low_bits
from rarekin.engine.kernels.vectors import (
    SHORT,
    at_most,
    filled,
    greater,
    item,
    lanes,
    lesser,
    load,
    load_short,
    lowest_bit,
    put,
    shifted_up,
    store,
)

OVERFLOWED = -1


class Shortlists(NamedTuple):
    """An exact distance is at most `growth * rough + slack`, and the other way round: see `rounding`."""

    n_rows: int
    # 0 leaves each limit where it starts.
    k: int
    growth: float
    slacks: Array
    # A rough distance from here up says only that the row is far.
    ceiling: float
    # The least rough distances so far, ascending; (queries, k rounded up to short vectors).
    best: Array
    counts: Array
    slots: Array
    roughs: Array


@inlined
def _insert(best: Array, query: int, value: float) -> None:
    below = filled(load_short(best, 0), -math.inf)
    for at in range(query * best.shape[1], (query + 1) * best.shape[1], SHORT):
        run = load_short(best, at)
        # With `lesser` outermost, LLVM emits a masked store, which AMD's CPUs take slowly.
        store(best, at, greater(shifted_up(below, run), lesser(run, value)))
        below = run


@inlined
def _within(distances: Array, member: int, limit: float) -> int:
    places = 0
    for place in range(0, PANEL, lanes(distances)):
        places |= at_most(load(distances, member * PANEL + place), limit) << place
    return places


@inlined
def _drop_beyond(lists: Shortlists, query: int, limit: float) -> int:
    kept = 0
    for at in range(lists.counts[query]):
        rough = lists.roughs[query, at]
        lists.roughs[query, kept], lists.slots[query, kept] = rough, lists.slots[query, at]
        kept += rough <= limit
    return kept


@variant_of(absorb, Shortlists)
def _list_near_rows(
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
        # The limit falls fastest at first, so after each few rows the rest are sifted again.
        for _ in range(SHORT):
            place = lowest_bit(near)
            rough = item(distances, member * PANEL + place)
            put(lists.roughs, end, rough)
            put(lists.slots, end, first_slot + place)
            end, near = end + 1, near & near - 1
            _insert(lists.best, query, rough)
            if not near:
                break
        kth = lists.best[query, lists.k - 1] if lists.k else math.inf
        if kth < lists.ceiling:
            exact_bound = lists.growth * (kth if kth > 0 else 0.0) + slack
            limits[query] = lists.growth * exact_bound + slack
            near &= _within(distances, member, limits[query])
    lists.counts[query] = end - query * capacity
