"""The float32 filter: for each query, the slots that could be among its k nearest, or within its radius."""

import math
from typing import NamedTuple

from rarekin.engine.compiler import inlined, variant_of
from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.scan import absorb, low_bits
from rarekin.engine.kernels.vectors import (
    SHORT,
    at_most,
    filled,
    greater,
    lanes,
    lesser,
    load,
    load_short,
    lowest_bit,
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
    # Rows at or below a query's floor are listed, but don't count towards its k.
    floors: Array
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
        store(best, at, lesser(run, greater(shifted_up(below, run), value)))
        below = run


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
    width, count, capacity = lanes(distances), lists.counts[query], lists.slots.shape[1]
    near = at_most(load(distances, member * width), limits[query]) & low_bits(lists.n_rows - first_slot)
    if count + width > capacity:
        count = _drop_beyond(lists, query, limits[query])
        if count + width > capacity - capacity // 8:
            lists.counts[query], limits[query] = OVERFLOWED, -math.inf
            return
    while near:
        lane = lowest_bit(near)
        near &= near - 1
        rough = distances[member, lane]
        lists.roughs[query, count], lists.slots[query, count] = rough, first_slot + lane
        count += 1
        if rough > lists.floors[query]:
            _insert(lists.best, query, rough)
    lists.counts[query] = count
    kth = lists.best[query, lists.k - 1] if lists.k else math.inf
    if kth < lists.ceiling:
        exact_bound = lists.growth * (kth if kth > 0 else 0.0) + lists.slacks[query]
        limits[query] = lists.growth * exact_bound + lists.slacks[query]
