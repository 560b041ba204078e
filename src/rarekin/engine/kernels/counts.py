"""Neighbourhoods as minima and counts, with no list of their rows: for KRNN and PNN, and then for DNN."""

import math
from typing import Any, NamedTuple

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.distance_ops import UnfusedSquaredL2
from rarekin.engine.kernels.layout import PANEL
from rarekin.engine.kernels.scan import TILE, reduce_panel, tile_distances
from rarekin.engine.kernels.simd import (
    item,
    lanes,
    load,
    lowest_bit,
    mask_le,
    maximum,
    minimum,
    prefetch,
    put,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_lt,
    splat,
    store,
)

_VALUES_PER_LINE, _VALUES_AHEAD = 8, 512


class RadiusCounts(NamedTuple):
    """A query's limit is the least distance beyond its radius so far, which ends as the border."""

    # By slot. 0 in the slots after the last row.
    weights: Array
    # By query.
    radii: Array
    inside: Array


@variant_of(reduce_panel, RadiusCounts)
def _count_in_radius(
    state: RadiusCounts, query: int, first_slot: int, distances: Array, member: int, limits: Array
) -> None:
    radius, inside = item(state.radii, query), splat(load(distances, 0), 0.0)
    beyond = splat(inside, item(limits, query))
    for index in range(0, PANEL, lanes(distances)):
        values = load(distances, member * PANEL + index)
        inside = inside + select_lt(radius, values, 0.0, load(state.weights, first_slot + index))
        beyond = minimum(beyond, select_lt(radius, values, values, math.inf))
    put(state.inside, query, item(state.inside, query) + reduce_sum(inside))
    put(limits, query, reduce_min(beyond))


class MappedRows(NamedTuple):
    """Rows by class, in float64 chunks. Zero-weight copies of a class's last row pad its last chunk."""

    coordinates: Array
    densities: Array
    weights: Array
    # The first slot of each class, then the end.
    starts: Array


class DNNCounts(NamedTuple):
    """One row for each query, and one column for each class that is taken as the positive one."""

    # Squared mapped distances: of the nearest positive, and of the first negative beyond it.
    nearest: Array
    borders: Array
    positives: Array
    negatives: Array


@inlined
def _copy_densities_of_matches(
    mapped: MappedRows, distances: Array, member: int, densities: Array, query: int
) -> None:
    """Give a query the mean of the densities of the rows that it equals."""
    width, n_slots, weight = lanes(distances), distances.shape[1], 0.0
    for start in range(0, n_slots, width):
        matches = mask_le(load(distances, member * n_slots + start), 0.0)
        while matches:
            lane = lowest_bit(matches)
            matches &= matches - 1
            added = mapped.weights[start + lane]
            for column in range(densities.shape[1] if added else 0):
                stored = mapped.densities[start // width, column, lane]
                step = (stored - densities[query, column]) * added / (weight + added)
                densities[query, column] = densities[query, column] + step if weight else stored
            weight += added


@inlined
def _to_mapped_space(mapped: MappedRows, distances: Array, member: int, densities: Array, query: int) -> None:
    """Turn a query's squared distances into squared distances in the mapped space."""
    width, n_slots, n_classes = lanes(distances), distances.shape[1], densities.shape[1]
    nearest = farthest = load(distances, member * n_slots)
    for i in range(member * n_slots, (member + 1) * n_slots, width):
        nearest, farthest = minimum(nearest, load(distances, i)), maximum(farthest, load(distances, i))
    if reduce_min(nearest) == 0:
        _copy_densities_of_matches(mapped, distances, member, densities, query)
    unit = 1 / reduce_max(maximum(farthest, 1e-300))
    for chunk in range(n_slots // width):
        sums = splat(nearest, 0.0)
        for column in range(n_classes):
            step = load(mapped.densities, (chunk * n_classes + column) * width) - densities[query, column]
            sums = sums + step * step
        i = member * n_slots + chunk * width
        # A distance that overflowed gives NaN here, and `minimum` then takes its second argument.
        store(distances, i, sums + minimum(load(distances, i) * unit, 1.0))


@inlined
def _count_in_border(
    mapped: MappedRows, distances: Array, member: int, positive: int, counts: DNNCounts, index: Any
) -> None:
    width, n_slots = lanes(distances), distances.shape[1]
    start, end, row = mapped.starts[positive], mapped.starts[positive + 1], member * n_slots
    nearest = borders = splat(load(distances, 0), math.inf)
    positives = negatives = splat(nearest, 0.0)
    for slot in range(start, end, width):
        nearest = minimum(nearest, load(distances, row + slot))
    first = reduce_min(nearest)
    for slot in range(0, n_slots, width):
        if not start <= slot < end:
            values = load(distances, row + slot)
            negatives = negatives + select_lt(first, values, 0.0, load(mapped.weights, slot))
            borders = minimum(borders, select_lt(first, values, values, math.inf))
    border = reduce_min(borders)
    for slot in range(start, end, width):
        positives = positives + select_lt(
            load(distances, row + slot), border, load(mapped.weights, slot), 0.0
        )
    counts.nearest[index], counts.borders[index] = first, border
    counts.positives[index], counts.negatives[index] = reduce_sum(positives), reduce_sum(negatives)


@kernel
def dnn_counts(
    mapped: MappedRows, queries: Array, densities: Array, classes: Array, distances: Array, counts: DNNCounts
) -> None:
    """`distances`, of shape (TILE, slots), keeps the last tile's. An exact match changes `densities`."""
    width, n_slots, last = lanes(distances), distances.shape[1], len(queries) - 1
    chunk_size = width * queries.shape[1]
    for first in range(0, len(queries), TILE):
        tile = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for chunk in range(n_slots // width):
            # A large table doesn't fit in the cache, and the hardware's own prefetching falls behind.
            for i in range(chunk * chunk_size, (chunk + 1) * chunk_size, _VALUES_PER_LINE):
                prefetch(mapped.coordinates, i + _VALUES_AHEAD)
            sums = tile_distances(UnfusedSquaredL2(2.0), mapped.coordinates, chunk, queries, tile)
            for member in range(TILE):
                store(distances, member * n_slots + chunk * width, sums[member])
        for query in range(first, tile[3] + 1):
            _to_mapped_space(mapped, distances, query - first, densities, query)
            for column in range(len(classes)):
                _count_in_border(mapped, distances, query - first, classes[column], counts, (query, column))
