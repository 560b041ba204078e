"""Builds the index: orders the rows by recursive splits near the median, and packs them for the scan.

In that order each 64 rows, a panel, lie close together, and so do each 64 panels, a group. A row's index in
that order is its slot. Arrays of shape (chunks, columns, lanes) hold one SIMD vector's worth of rows or
bounding boxes in each chunk, column by column.

A range of panels splits after the largest power of two below its length. So panels whose numbers share their
high bits lie close together, and a split is named by the first panel after it. Boxes are measured afterwards,
so an uneven split costs speed, never a neighbour.
"""

import math
from typing import NamedTuple

import numpy as np

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.simd import (
    VECTOR_BYTES,
    Vector,
    cast_like,
    float_bits,
    item,
    lanes,
    load_like,
    maximum,
    minimum,
    prefetch,
    put,
    reduce_max,
    reduce_min,
    store,
)

PANEL = 64
GROUP = 64
_CACHE_LINE = 64


class Scaling(NamedTuple):
    """A value is stored as (value - centre) * scale, and no further from 0 than `clip`."""

    centre: Array
    scale: float
    clip: float


class Boxes(NamedTuple):
    lows: Array
    highs: Array


class Panels(NamedTuple):
    coordinates: Array
    panel_boxes: Boxes
    group_boxes: Boxes
    n_rows: int


@inlined
def scaled(scaling: Scaling, value: float, column: int) -> float:
    moved: float = (value - scaling.centre[column]) * scaling.scale
    moved = moved if moved < scaling.clip else scaling.clip
    return moved if moved > -scaling.clip else -scaling.clip


@inlined
def _scaled_chunk(scaling: Scaling, staged: Array, column: int, index: int, like: Array) -> Vector:
    moved = (load_like(staged, column * (PANEL + 8) + index, like) - scaling.centre[column]) * scaling.scale
    return cast_like(maximum(minimum(moved, scaling.clip), -scaling.clip), like)


@inlined
def _expand_box(boxes: Boxes, box: int, column: int, low: float, high: float) -> None:
    index = (box // lanes(boxes.lows), column, box % lanes(boxes.lows))
    boxes.lows[index] = low if low < boxes.lows[index] else boxes.lows[index]
    boxes.highs[index] = high if high > boxes.highs[index] else boxes.highs[index]


@inlined
def prefetch_row(rows: Array, row: int) -> None:
    """Prefetch a row's first cache lines, and its last. The hardware covers the rest of a long one."""
    n_columns = rows.shape[1]
    # A step known only at run time would cost two divisions, which are slow on Intel's CPUs.
    for column in range(0, min(n_columns, 256), lanes(rows) * _CACHE_LINE // VECTOR_BYTES):
        prefetch(rows, row * n_columns + column)
    prefetch(rows, row * n_columns + n_columns - 1)


@kernel
def pack(
    rows: Array, order: Array, scaling: Scaling, span: tuple[int, int], panels: Panels, staged: Array
) -> None:
    """Fill these panels and widen their boxes. The last row of all is repeated to the end of its panel.

    `staged` is float64 scratch space, of shape (columns, PANEL + 8) so that its lines share no cache set.
    """
    coordinates = panels.coordinates
    width, n_columns, last = lanes(coordinates), rows.shape[1], len(order) - 1
    for panel in range(span[0], span[1]):
        for index in range(PANEL):
            slot = panel * PANEL + index
            prefetch_row(rows, item(order, min(slot + 24, last)))
            start = item(order, min(slot, last)) * n_columns
            for column in range(n_columns):
                put(staged, column * (PANEL + 8) + index, item(rows, start + column))
        for column in range(n_columns):
            lows = highs = _scaled_chunk(scaling, staged, column, 0, coordinates)
            for index in range(0, PANEL, width):
                values = _scaled_chunk(scaling, staged, column, index, coordinates)
                slot = panel * PANEL + index
                store(coordinates, slot * n_columns + column * width, values)
                lows, highs = minimum(lows, values), maximum(highs, values)
            low, high = reduce_min(lows), reduce_max(highs)
            _expand_box(panels.panel_boxes, panel, column, low, high)
            _expand_box(panels.group_boxes, panel // GROUP, column, low, high)


@kernel
def scale_queries(queries: Array, chosen: Array, scaling: Scaling, points: Array, norms: Array) -> None:
    """Store the chosen queries as the rows are stored, with their squared lengths."""
    for i in range(len(chosen)):
        norm = 0.0
        for column in range(queries.shape[1]):
            value = scaled(scaling, queries[chosen[i], column], column)
            points[i, column] = value
            norm += value * value
        norms[i] = norm


ROW_BITS = 31
_ROW_MASK = (1 << ROW_BITS) - 1


class SplitPlanes(NamedTuple):
    columns: Array
    thresholds: Array


@inlined
def _widest_column(rows: Array, keys: Array, start: int, end: int, moments: Array) -> int:
    """The column that varies most in a sample. Its mean and variance there are left in `moments`."""
    n_sampled = 16 if end - start <= 512 else 32 if end - start <= 4096 else 128
    n_columns, stride, origin = rows.shape[1], (end - start) // n_sampled, keys[end - 1] & _ROW_MASK
    for column in range(n_columns):
        moments[0, column] = moments[1, column] = 0.0
    for i in range(n_sampled):
        row = keys[start + i * stride] & _ROW_MASK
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
    moments[1, widest] = most / (n_sampled * n_sampled)
    return widest


@inlined
def _key_by_column(rows: Array, keys: Array, start: int, end: int, column: int, mean: float) -> None:
    """A loop of its own, so that many reads can wait for memory at once. A key is negative below the mean."""
    n_columns = rows.shape[1]
    for i in range(start, end):
        row = item(keys, i) & _ROW_MASK
        bits = float_bits(item(rows, row * n_columns + column) - mean)
        put(keys, i, (bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)) & ~_ROW_MASK | row)


@inlined
def _partition_step(keys: Array, i: int, cut: int, key: int, pivot: int) -> int:
    """One step of a partition. Swapping every key, not only the low ones, leaves no branch to mispredict."""
    put(keys, i, item(keys, cut))
    put(keys, cut, key)
    return cut + (key < pivot)


@inlined
def _partition(keys: Array, start: int, end: int, pivot: int) -> int:
    cut, whole = start, end - (end - start) % 8
    for i in range(start, whole, 8):
        # Read ahead: some CPUs hold each read back until they know where every earlier write goes.
        a, b, c, d = item(keys, i), item(keys, i + 1), item(keys, i + 2), item(keys, i + 3)
        e, f, g, h = item(keys, i + 4), item(keys, i + 5), item(keys, i + 6), item(keys, i + 7)
        for step in range(8):
            cut = _partition_step(keys, i + step, cut, (a, b, c, d, e, f, g, h)[step], pivot)
    for i in range(whole, end):
        cut = _partition_step(keys, i, cut, item(keys, i), pivot)
    return cut


@inlined
def _pivot(keys: Array, start: int, end: int, index: int) -> int:
    """Of five keys, one that likely leaves `index` in the smaller part."""
    step = (end - start) // 5
    sample: tuple[int, ...] = (
        item(keys, start),
        item(keys, start + step),
        item(keys, start + 2 * step),
        item(keys, start + 3 * step),
        item(keys, end - 1),
    )
    a, b, c, d, e = sample
    if index - start < step:
        return min(min(min(a, b), min(c, d)), e) + 1
    if end - index < step:
        return max(max(max(a, b), max(c, d)), e)
    return max(min(b, c), min(max(b, c), d))


@inlined
def _select(keys: Array, start: int, cut: int, end: int, index: int) -> None:
    """Quickselect from a first cut, stopped when few keys are still on the wrong side of `index`."""
    enough = 4 + (end - start) // 256
    for _ in range(64):
        start, end = (cut, end) if cut <= index else (start, cut)
        if end - start <= enough or index == start:
            return
        cut = _partition(keys, start, end, _pivot(keys, start, end, index))


@kernel
def split(
    rows: Array, keys: Array, first_panel: int, span: int, finest: int, splits: SplitPlanes, moments: Array
) -> None:
    """Split the `span` panels from `first_panel` into ranges of `finest`. Both are powers of two.

    The low bits of each key are a row's number. The high bits are scratch space for the value to sort by.
    """
    for panel in range(first_panel, first_panel + span, finest):
        # Depth first, so that a range's rows are still in the cache when its halves are split.
        size = span if panel == first_panel else panel & -panel
        while size > finest:
            start, end, middle = panel * PANEL, (panel + size) * PANEL, panel + size // 2
            end, size = end if end < len(keys) else len(keys), size // 2
            if middle * PANEL >= end:
                continue
            column = _widest_column(rows, keys, start, end, moments)
            _key_by_column(rows, keys, start, end, column, moments[0, column])
            _select(keys, start, _partition(keys, start, end, 0), end, middle * PANEL)
            splits.columns[middle] = column
            splits.thresholds[middle] = rows[keys[middle * PANEL] & _ROW_MASK, column]


MAX_BUCKETS = 2048


class SortScratch(NamedTuple):
    moments: Array  # (2, columns)
    ends: Array  # (MAX_BUCKETS,), int32
    rows: Array  # As long as the keys, int32


@inlined
def _sort_into_buckets(
    rows: Array, keys: Array, start: int, end: int, column: int, work: SortScratch
) -> None:
    """A counting sort into even buckets, over three standard deviations each way. Fills `work.ends`."""
    n_columns, n_buckets, ends = rows.shape[1], min((end - start) // 2, MAX_BUCKETS), work.ends
    mean, scale = work.moments[0, column], n_buckets / (6 * math.sqrt(work.moments[1, column]))
    middle, last = n_buckets / 2, n_buckets - 1.0
    for bucket in range(n_buckets):
        put(ends, bucket, 0)
    for i in range(start, end):
        row = item(keys, i) & _ROW_MASK
        place = (item(rows, row * n_columns + column) - mean) * scale + middle
        place = place if place > 0.0 else 0.0
        bucket = int(place if place < last else last)
        put(keys, i, bucket << ROW_BITS | row)
        put(ends, bucket, item(ends, bucket) + 1)
    total = start
    for bucket in range(n_buckets):
        total += item(ends, bucket)
        put(ends, bucket, total - item(ends, bucket))
    for i in range(start, end):
        key = item(keys, i)
        slot = item(ends, key >> ROW_BITS)
        put(ends, key >> ROW_BITS, slot + 1)
        put(work.rows, slot, key & _ROW_MASK)
    for i in range(start, end):
        put(keys, i, item(work.rows, i))


@kernel
def split_many_ways(
    rows: Array, keys: Array, panels: tuple[int, int], spans: Array, splits: SplitPlanes, work: SortScratch
) -> None:
    """Split each range of `spans[0]` panels along one column into ranges of `spans[1]`, and so on.

    With few columns each is split many times anyway, and one counting sort does the work of several splits.
    """
    for level in range(len(spans) - 1):
        span, part = spans[level], spans[level + 1]
        for panel in range(panels[0], panels[1], span):
            start, end = panel * PANEL, min((panel + span) * PANEL, len(keys))
            if start + part * PANEL >= end:
                continue
            column, bucket = _widest_column(rows, keys, start, end, work.moments), 0
            _sort_into_buckets(rows, keys, start, end, column, work)
            for cut in range(start + part * PANEL, end, part * PANEL):
                while work.ends[bucket] <= cut:
                    bucket += 1
                low = max(work.ends[bucket - 1] if bucket else start, cut - part * PANEL)
                high = work.ends[bucket]
                # Outliers and clusters crowd a few buckets.
                if high - low > 12 + 4 * part:
                    _key_by_column(rows, keys, low, high, column, rows[keys[cut] & _ROW_MASK, column])
                    _select(keys, low, low, high, cut)
                splits.columns[cut // PANEL] = column
                splits.thresholds[cut // PANEL] = rows[keys[cut] & _ROW_MASK, column]


@kernel
def find_homes(queries: Array, splits: SplitPlanes, span: int, homes: Array) -> None:
    for query in range(len(queries)):
        homes[query] = 0
    step = span // 2
    while step:
        for query in range(len(queries)):
            middle = homes[query] + step
            if middle < len(splits.columns):
                homes[query] += step * (queries[query, splits.columns[middle]] >= splits.thresholds[middle])
        step //= 2
