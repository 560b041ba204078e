"""Sorts rows by exact distance, the lower row first among equals, and picks the k nearest."""

import math

from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.vectors import item

NO_ROW = 2**62
_FEW = 160


@inlined
def _precedes(reduced: float, row: int, other_reduced: float, other_row: int) -> bool:
    return (reduced < other_reduced) | ((reduced == other_reduced) & (row < other_row))


@inlined
def _sink(heap: Array, rows: Array, base: int, size: int, at: int, reduced: float, row: int) -> None:
    """Put an entry at `at` or below, in the heap that starts at `base` and has its farthest entry on top."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        left, right = base + child, base + child + (child + 1 < size)
        child += _precedes(heap[left], rows[left], heap[right], rows[right])
        if not _precedes(reduced, row, heap[base + child], rows[base + child]):
            break
        heap[base + at], rows[base + at], at = heap[base + child], rows[base + child], child
    heap[base + at], rows[base + at] = reduced, row


@inlined
def _heapify(heap: Array, rows: Array, base: int, size: int) -> None:
    for at in range(size // 2 - 1, -1, -1):
        _sink(heap, rows, base, size, at, heap[base + at], rows[base + at])


@inlined
def _sort_heap(heap: Array, rows: Array, base: int, size: int) -> None:
    for last in range(size - 1, 0, -1):
        reduced, row = heap[base + last], rows[base + last]
        heap[base + last], rows[base + last] = heap[base], rows[base]
        _sink(heap, rows, base, last, 0, reduced, row)


@inlined
def _rank_by_counting(
    count: int, listed: Array, exact: Array, at: int, k: int, base: int, reduced: Array, rows: Array
) -> None:
    """An entry's place is the number that precede it. That is quadratic, but has no branch to mispredict."""
    first = at * listed.shape[1]
    for entry in range(first, first + count):
        distance, row, place = item(exact, entry), item(listed, entry), 0
        for other in range(first, first + count):
            place += _precedes(item(exact, other), item(listed, other), distance, row)
        if place < k:
            reduced[base + place], rows[base + place] = distance, row


@kernel
def sort_runs(counts: Array, rows: Array, reduced: Array) -> None:
    base = 0
    for size in counts:
        _heapify(reduced, rows, base, size)
        _sort_heap(reduced, rows, base, size)
        base += size


@kernel
def rank(
    chosen: Array,
    counts: Array,
    listed: Array,
    exact: Array,
    next_copy: Array,
    k: int,
    reduced: Array,
    rows: Array,
) -> None:
    """Fill each chosen query's k places in the flat `reduced` and `rows`; those left over get NO_ROW.

    `next_copy` leads from a listed row through its copies, to -1. It is empty where there are none.
    """
    for at in range(len(chosen)):
        base, size = chosen[at] * k, 0
        if k <= counts[at] <= _FEW and not len(next_copy):
            _rank_by_counting(counts[at], listed, exact, at, k, base, reduced, rows)
            continue
        for place in range(counts[at]):
            distance, row = exact[at, place], listed[at, place]
            while row >= 0:
                if size < k:
                    reduced[base + size], rows[base + size], size = distance, row, size + 1
                    _heapify(reduced, rows, base, size if size == k else 0)
                elif _precedes(distance, row, reduced[base], rows[base]):
                    _sink(reduced, rows, base, k, 0, distance, row)
                else:
                    break
                row = next_copy[row] if len(next_copy) else -1
        for place in range(size, k):
            reduced[base + place], rows[base + place] = math.inf, NO_ROW
        _heapify(reduced, rows, base, k if size < k else 0)
        _sort_heap(reduced, rows, base, k)
