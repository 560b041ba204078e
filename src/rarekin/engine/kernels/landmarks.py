"""Distances from many rows to a few landmarks, in float32, with one query in each lane of a vector.

A query's sums run in a fixed order within its lane, so its result doesn't depend on the other queries.
"""

from typing import Any

import numpy as np

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined, kernel, read_only
from rarekin.engine.kernels.simd import (
    VECTOR_BYTES,
    fma,
    item,
    load,
    maximum,
    minimum,
    put,
    select_lt,
    splat,
    sqrt,
    store,
)

# Landmarks are measured this many at a time, so a run holds a multiple of it.
STEP = 4
# Below this squared distance, two rows differ only by rounding.
SAME = 1e-10
_LANES = VECTOR_BYTES // 4
_FAR = 1e30


def mean_nearest(queries: Array, runs: Array, is_single: Array, values: Array) -> tuple[Array, Array]:
    """Each query's mean distance to the nearest landmark of every run, and the mean of those ones' `values`.

    `runs` is (runs, landmarks, columns), and the other two are (runs, landmarks). A query passes over a
    landmark that equals it and `is_single`, so that a training row doesn't find itself.
    """
    means = np.empty((2, len(queries) + _LANES), np.float32)
    _mean_nearest(*_arguments(means, queries, runs, np.where(is_single, SAME, -1.0), values))
    return means[0, : len(queries)], means[1, : len(queries)]


def kernel_sums(queries: Array, landmarks: Array, weights: Array, if_equal: Array) -> Array:
    """Each query's sum of `weights / (1 + squared distance) ** 2`, plus `if_equal` where that is 0."""
    sums, padding = np.empty(len(queries) + _LANES, np.float32), (0, -len(landmarks) % STEP)
    if any(padding):
        landmarks = np.pad(landmarks, [padding, (0, 0)])
        weights, if_equal = np.pad(weights, padding), np.pad(if_equal, padding)
    _kernel_sums(*_arguments(sums, queries, landmarks, weights, if_equal))
    return sums[: len(queries)]


def interpolated_ranks(rows: Array, knots: Array) -> Array:
    """From 0 to 1, given each column's evenly spaced quantiles as `knots`. Ties get their middle rank."""
    ranks = np.empty(rows.shape, np.float32)
    slopes = 1 / np.maximum(np.diff(knots, axis=0), 1e-15)
    _ranks(*_arguments(ranks, rows, knots[:-1] / 2 + knots[1:] / 2, slopes))
    return ranks


def _arguments(out: Array, *inputs: Array) -> list[Array]:
    """The inputs, of which the first is the queries, then room for a tile of those, then `out`."""
    tile = np.zeros((inputs[0].shape[1], _LANES), np.float32)
    return [*(read_only(np.ascontiguousarray(own, np.float32)) for own in inputs), tile, out]


@inlined
def _fill(tile: Array, queries: Array, start: int) -> None:
    width = len(tile)
    for lane in range(min(_LANES, len(queries) - start)):
        for column in range(width):
            put(tile, column * _LANES + lane, item(queries, (start + lane) * width + column))


@inlined
def _squares(tile: Array, landmarks: Array, at: int) -> tuple[Array, Array, Array, Array]:
    """The squared distances to four landmarks. Four running sums hide the latency of each."""
    width = len(tile)
    a = b = c = d = splat(load(tile, 0), 0.0)
    for column in range(width):
        own, first = load(tile, column * _LANES), at * width + column
        gap = own - item(landmarks, first)
        a = fma(gap, gap, a)
        gap = own - item(landmarks, first + width)
        b = fma(gap, gap, b)
        gap = own - item(landmarks, first + 2 * width)
        c = fma(gap, gap, c)
        gap = own - item(landmarks, first + 3 * width)
        d = fma(gap, gap, d)
    return a, b, c, d


@inlined
def _nearer(square: Array, floor: float, value: float, least: Array, found: Array) -> tuple[Array, Array]:
    square = select_lt(square, floor, _FAR, square)
    return select_lt(square, least, square, least), select_lt(square, least, value, found)


@inlined
def _term(square: Array, weight: float, if_equal: float) -> Any:
    base = square + 1.0
    return weight / (base * base) + select_lt(square, SAME, if_equal, 0.0)


@kernel
def _mean_nearest(
    queries: Array, runs: Array, floors: Array, values: Array, tile: Array, means: Array
) -> None:
    n_runs, size, _ = runs.shape
    for start in range(0, len(queries), _LANES):
        _fill(tile, queries, start)
        zero = distances = total = splat(load(tile, 0), 0.0)
        for run in range(n_runs):
            least, found = splat(zero, _FAR), zero
            for at in range(run * size, (run + 1) * size, STEP):
                a, b, c, d = _squares(tile, runs, at)
                least, found = _nearer(a, item(floors, at), item(values, at), least, found)
                least, found = _nearer(b, item(floors, at + 1), item(values, at + 1), least, found)
                least, found = _nearer(c, item(floors, at + 2), item(values, at + 2), least, found)
                least, found = _nearer(d, item(floors, at + 3), item(values, at + 3), least, found)
            distances, total = distances + sqrt(select_lt(least, _FAR, least, 0.0)), total + found
        store(means, start, distances / n_runs)
        store(means, means.shape[1] + start, total / n_runs)


@kernel
def _kernel_sums(
    queries: Array, landmarks: Array, weights: Array, if_equal: Array, tile: Array, sums: Array
) -> None:
    for start in range(0, len(queries), _LANES):
        _fill(tile, queries, start)
        total = splat(load(tile, 0), 0.0)
        for at in range(0, len(landmarks), STEP):
            a, b, c, d = _squares(tile, landmarks, at)
            total = total + _term(a, item(weights, at), item(if_equal, at))
            total = total + _term(b, item(weights, at + 1), item(if_equal, at + 1))
            total = total + _term(c, item(weights, at + 2), item(if_equal, at + 2))
            total = total + _term(d, item(weights, at + 3), item(if_equal, at + 3))
        store(sums, start, total)


@kernel
def _ranks(rows: Array, middles: Array, slopes: Array, tile: Array, ranks: Array) -> None:
    """A sum of ramps, one between each two knots, since a binary search would branch at every step."""
    n_ramps, width = middles.shape
    for start in range(0, len(rows), _LANES):
        _fill(tile, rows, start)
        for column in range(width):
            own = load(tile, column * _LANES)
            total = splat(own, 0.0)
            for at in range(column, n_ramps * width, width):
                total = total + minimum(maximum((own - item(middles, at)) * item(slopes, at), -0.5), 0.5)
            store(tile, column * _LANES, total / n_ramps + 0.5)
        for lane in range(min(_LANES, len(rows) - start)):
            for column in range(width):
                put(ranks, (start + lane) * width + column, item(tile, column * _LANES + lane))
