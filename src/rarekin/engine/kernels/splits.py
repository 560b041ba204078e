"""Orders rows by recursive splits near the median, and finds the panel that a query falls in.

A run of panels splits after the largest power of two below its length. So panels whose numbers share their
high bits lie close together, and a split is named by the first panel after it. Boxes are measured afterwards:
a rough split costs speed, never a neighbour.
"""

from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.layout import PANEL, Array
from rarekin.engine.kernels.vectors import float_bits, item, put

ROW_BITS = 31
_ROW_MASK = (1 << ROW_BITS) - 1


class Splits(NamedTuple):
    columns: Array
    thresholds: Array


@inlined
def _widest_column(rows: Array, keys: Array, start: int, end: int, moments: Array) -> int:
    """The column that varies most in a sample. Its mean there is left in moments[0]."""
    n_sampled = 16 if end - start <= 512 else 32 if end - start <= 4096 else 128
    n_columns, stride, origin = rows.shape[1], (end - start) // n_sampled, keys[end - 1] & _ROW_MASK
    for column in range(n_columns):
        moments[0, column] = moments[1, column] = 0.0
    for at in range(n_sampled):
        row = keys[start + at * stride] & _ROW_MASK
        for column in range(n_columns):
            step = np.float64(item(rows, row * n_columns + column)) - item(rows, origin * n_columns + column)
            put(moments, column, item(moments, column) + step)
            put(moments, n_columns + column, item(moments, n_columns + column) + step * step)
    widest, most = 0, 0.0
    for column in range(n_columns):
        spread = moments[1, column] * n_sampled - moments[0, column] * moments[0, column]
        if spread > most:
            widest, most = column, spread
    moments[0, widest] = rows[origin, widest] + moments[0, widest] / n_sampled
    return widest


@inlined
def _file(keys: Array, at: int, cut: int, key: int, pivot: int) -> int:
    """One step of a partition. Swapping every key, not only the low ones, leaves no branch to mispredict."""
    put(keys, at, item(keys, cut))
    put(keys, cut, key)
    return cut + (key < pivot)


@inlined
def _partition(keys: Array, start: int, end: int, pivot: int) -> int:
    cut, whole = start, end - (end - start) % 8
    for at in range(start, whole, 8):
        # Read ahead: some CPUs hold each read back until they know where every earlier write goes.
        a, b, c, d = item(keys, at), item(keys, at + 1), item(keys, at + 2), item(keys, at + 3)
        e, f, g, h = item(keys, at + 4), item(keys, at + 5), item(keys, at + 6), item(keys, at + 7)
        for step in range(8):
            cut = _file(keys, at + step, cut, (a, b, c, d, e, f, g, h)[step], pivot)
    for at in range(whole, end):
        cut = _file(keys, at, cut, item(keys, at), pivot)
    return cut


@inlined
def _pivot(keys: Array, start: int, end: int, place: int) -> int:
    """Of five keys, one that likely leaves `place` in the smaller part."""
    step = (end - start) // 5
    sample: tuple[int, ...] = (
        item(keys, start),
        item(keys, start + step),
        item(keys, start + 2 * step),
        item(keys, start + 3 * step),
        item(keys, end - 1),
    )
    a, b, c, d, e = sample
    if place - start < step:
        return min(min(min(a, b), min(c, d)), e) + 1
    if end - place < step:
        return max(max(max(a, b), max(c, d)), e)
    return max(min(b, c), min(max(b, c), d))


@inlined
def _select(keys: Array, start: int, cut: int, end: int, place: int) -> None:
    """Quickselect from a first cut, stopped when few keys are still on the wrong side of `place`."""
    enough = 4 + (end - start) // 256
    for _ in range(64):
        start, end = (cut, end) if cut <= place else (start, cut)
        if end - start <= enough or place == start:
            return
        cut = _partition(keys, start, end, _pivot(keys, start, end, place))


@kernel
def split(
    rows: Array, keys: Array, first_panel: int, span: int, finest: int, splits: Splits, moments: Array
) -> None:
    """Split the `span` panels from `first_panel` into runs of `finest`. Both are powers of two.

    The low bits of each key are a row's number. The high bits are scratch space for the value to sort by.
    """
    for panel in range(first_panel, first_panel + span, finest):
        # Depth first, so that a run's rows are still in the cache when its halves are split.
        run = span if panel == first_panel else panel & -panel
        while run > finest:
            start, end, middle = panel * PANEL, (panel + run) * PANEL, panel + run // 2
            end, run = end if end < len(keys) else len(keys), run // 2
            if middle * PANEL >= end:
                continue
            column = _widest_column(rows, keys, start, end, moments)
            mean, n_columns = moments[0, column], rows.shape[1]
            # Reading comes first, in a loop of its own, so that many reads can wait for memory at once.
            for at in range(start, end):
                row = item(keys, at) & _ROW_MASK
                bits = float_bits(item(rows, row * n_columns + column) - mean)
                put(keys, at, (bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)) & ~_ROW_MASK | row)
            _select(keys, start, _partition(keys, start, end, 0), end, middle * PANEL)
            splits.columns[middle] = column
            splits.thresholds[middle] = rows[keys[middle * PANEL] & _ROW_MASK, column]


@kernel
def find_homes(queries: Array, splits: Splits, span: int, homes: Array) -> None:
    for query in range(len(queries)):
        homes[query] = 0
    step = span // 2
    while step:
        for query in range(len(queries)):
            middle = homes[query] + step
            if middle < len(splits.columns):
                homes[query] += step * (queries[query, splits.columns[middle]] >= splits.thresholds[middle])
        step //= 2
