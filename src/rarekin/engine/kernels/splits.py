"""Orders rows by recursive splits near the median, and finds the panel that a query falls in.

A run of panels splits after the largest power of two below its length. So panels whose numbers share their
high bits lie close together, and a split is named by the first panel after it. Boxes are measured afterwards:
a rough split costs speed, never a neighbour.
"""

from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.layout import PANEL, Array
from rarekin.engine.kernels.vectors import float_bits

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
            step = np.float64(rows[row, column]) - rows[origin, column]
            moments[0, column] += step
            moments[1, column] += step * step
    widest, most = 0, 0.0
    for column in range(n_columns):
        spread = moments[1, column] * n_sampled - moments[0, column] * moments[0, column]
        if spread > most:
            widest, most = column, spread
    moments[0, widest] = rows[origin, widest] + moments[0, widest] / n_sampled
    return widest


@inlined
def _select(keys: Array, start: int, end: int, place: int) -> None:
    """Quickselect, stopped when few keys around `place` are still on the wrong side of it."""
    enough = 4 + (end - start) // 256
    for _ in range(64):
        size = end - start
        if size <= enough or place in (start, end):
            return
        a, b, c = keys[start + size // 4], keys[start + size // 2], keys[end - 1 - size // 4]
        a, b = (a, b) if a < b else (b, a)
        pivot = a if c < a else b if c > b else c
        # Swapping every key, not only the low ones, leaves no branch to mispredict.
        cut = np.uint64(start)
        for at in range(np.uint64(start), np.uint64(end)):
            key = keys[at]
            keys[at] = keys[cut]
            keys[cut] = key
            cut += np.uint64(key < pivot)
        middle: int = np.int64(cut)  # type: ignore[assignment]
        start, end = (middle, end) if middle <= place else (start, middle)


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
            mean = moments[0, column]
            for at in range(np.uint64(start), np.uint64(end)):
                row = keys[at] & _ROW_MASK
                bits = float_bits(rows[row, np.uint64(column)] - mean)
                keys[at] = (bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)) & ~_ROW_MASK | row
            _select(keys, start, end, middle * PANEL)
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
