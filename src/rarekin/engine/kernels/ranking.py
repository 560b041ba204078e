"""Sorts candidates by exact distance, the lower row first among ties, and sums the votes of the k nearest."""

import math
from typing import NamedTuple

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.simd import item

NO_ROW = 2**62
_MAX_RANKED_BY_COUNTING = 160


@inlined
def _precedes(reduced: float, row: int, other_reduced: float, other_row: int) -> bool:
    return (reduced < other_reduced) | ((reduced == other_reduced) & (row < other_row))


@inlined
def _sift_down(heap: Array, rows: Array, base: int, size: int, i: int, reduced: float, row: int) -> None:
    """Put an entry at `i` or below, in the heap that starts at `base` and has its farthest entry on top."""
    while 2 * i + 1 < size:
        child = 2 * i + 1
        left, right = base + child, base + child + (child + 1 < size)
        child += _precedes(heap[left], rows[left], heap[right], rows[right])
        if not _precedes(reduced, row, heap[base + child], rows[base + child]):
            break
        heap[base + i], rows[base + i], i = heap[base + child], rows[base + child], child
    heap[base + i], rows[base + i] = reduced, row


@inlined
def _heapify(heap: Array, rows: Array, base: int, size: int) -> None:
    for i in range(size // 2 - 1, -1, -1):
        _sift_down(heap, rows, base, size, i, heap[base + i], rows[base + i])


@inlined
def _sort_heap(heap: Array, rows: Array, base: int, size: int) -> None:
    for last in range(size - 1, 0, -1):
        reduced, row = heap[base + last], rows[base + last]
        heap[base + last], rows[base + last] = heap[base], rows[base]
        _sift_down(heap, rows, base, last, 0, reduced, row)


@inlined
def _rank_by_counting(
    count: int, listed: Array, exact: Array, i: int, k: int, base: int, reduced: Array, rows: Array
) -> None:
    """An entry's rank is the number that precede it. That is quadratic, but has no branch to mispredict."""
    first_row, first = i * listed.shape[1], i * exact.shape[1]
    for entry in range(count):
        distance, row, index = item(exact, first + entry), item(listed, first_row + entry), 0
        for other in range(count):
            index += _precedes(item(exact, first + other), item(listed, first_row + other), distance, row)
        if index < k:
            reduced[base + index], rows[base + index] = distance, row


@kernel
def sort_segments(counts: Array, rows: Array, reduced: Array) -> None:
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
    next_duplicate: Array,
    k: int,
    reduced: Array,
    rows: Array,
) -> None:
    """Fill each chosen query's k entries in the flat `reduced` and `rows`; those left over get NO_ROW.

    `next_duplicate` leads from a listed row through its duplicates, to -1. It is empty where there are none.
    """
    for i in range(len(chosen)):
        base, size = chosen[i] * k, 0
        if k <= counts[i] <= _MAX_RANKED_BY_COUNTING and not len(next_duplicate):
            _rank_by_counting(counts[i], listed, exact, i, k, base, reduced, rows)
            continue
        for index in range(counts[i]):
            distance, row = exact[i, index], listed[i, index]
            while row >= 0:
                if size < k:
                    reduced[base + size], rows[base + size], size = distance, row, size + 1
                    _heapify(reduced, rows, base, size if size == k else 0)
                elif _precedes(distance, row, reduced[base], rows[base]):
                    _sift_down(reduced, rows, base, k, 0, distance, row)
                else:
                    break
                row = next_duplicate[row] if len(next_duplicate) else -1
        for index in range(size, k):
            reduced[base + index], rows[base + index] = math.inf, NO_ROW
        _heapify(reduced, rows, base, k if size < k else 0)
        _sort_heap(reduced, rows, base, k)


class RankedNeighbors(NamedTuple):
    """Each of shape (queries, fetched), nearest first."""

    reduced: Array
    rows: Array
    weights: Array
    factors: Array


@kernel
def sum_votes(
    near: RankedNeighbors,
    columns: Array,
    amounts: Array,
    tie_index: Array,
    tie_sums: Array,
    ks: Array,
    sums: Array,
) -> None:
    """Fill `sums`, of shape (ks + 2, queries, columns); the last two are scratch space.

    Row r holds `amounts[r, i]` in column `columns[r, i]`. Where rows beyond those fetched tie with the last,
    `tie_index` counts from 1 to the weighted sums of all that do, then their weight. The ks ascend.
    """
    n_fetched, n_columns, inside, tied = near.rows.shape[1], sums.shape[2], len(ks), len(ks) + 1
    for query in range(len(near.rows)):
        for column in range(n_columns):
            sums[inside, query, column] = 0.0
        weight, end, next_k = 0.0, 0, 0
        while next_k < len(ks):
            start, tied_weight = end, 0.0
            for column in range(n_columns):
                sums[tied, query, column] = 0.0
            while end < n_fetched and near.reduced[query, end] == near.reduced[query, start]:
                row, row_weight = near.rows[query, end], near.weights[query, end]
                vote = row_weight * near.factors[query, end]
                for i in range(columns.shape[1]):
                    sums[tied, query, columns[row, i]] += vote * amounts[row, i]
                tied_weight, end = tied_weight + row_weight, end + 1
            if end == n_fetched and tie_index[query]:
                tied_weight = tie_sums[tie_index[query] - 1, n_columns]
                for column in range(n_columns):
                    sums[tied, query, column] = (
                        tie_sums[tie_index[query] - 1, column] * near.factors[query, start]
                    )
            while next_k < len(ks) and (ks[next_k] <= weight + tied_weight or end == n_fetched):
                left = ks[next_k] - weight
                for column in range(n_columns):
                    whole = sums[tied, query, column]
                    share = whole * left / tied_weight if left < tied_weight else whole
                    sums[next_k, query, column] = sums[inside, query, column] + share
                next_k += 1
            weight += tied_weight
            for column in range(n_columns):
                sums[inside, query, column] += sums[tied, query, column]
