"""DNN's walk outwards, as minima and counts over each query's distances in the mapped space."""

import math
from typing import Any, NamedTuple

from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.forms import UnfusedSquares
from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.scan import TILE, measure
from rarekin.engine.kernels.vectors import (
    at_most,
    filled,
    greater,
    greatest,
    lanes,
    least,
    lesser,
    load,
    lowest_bit,
    store,
    total,
    where_below,
)


class MappedRows(NamedTuple):
    """Rows by class, in float64 pieces. Weightless copies of a class's last row fill its last piece."""

    coordinates: Array
    densities: Array
    weights: Array
    # The first slot of each class, then the end.
    starts: Array


class Walks(NamedTuple):
    """One row for each query, and one column for each class that is taken as the positive one."""

    # Squared mapped distances: of the nearest positive, and of the first negative beyond it.
    nearest: Array
    borders: Array
    positives: Array
    negatives: Array


@inlined
def _adopt_twins(mapped: MappedRows, distances: Array, member: int, densities: Array, query: int) -> None:
    """Give a query the mean of the densities of the rows that it equals."""
    width, n_slots, weight = lanes(distances), distances.shape[1], 0.0
    for start in range(0, n_slots, width):
        twins = at_most(load(distances, member * n_slots + start), 0.0)
        while twins:
            lane = lowest_bit(twins)
            twins &= twins - 1
            added = mapped.weights[start + lane]
            for column in range(densities.shape[1] if added else 0):
                stored = mapped.densities[start // width, column, lane]
                step = (stored - densities[query, column]) * added / (weight + added)
                densities[query, column] = densities[query, column] + step if weight else stored
            weight += added


@inlined
def _map(mapped: MappedRows, distances: Array, member: int, densities: Array, query: int) -> None:
    """Turn a query's squared distances into squared distances in the mapped space."""
    width, n_slots, n_classes = lanes(distances), distances.shape[1], densities.shape[1]
    nearest = farthest = load(distances, member * n_slots)
    for at in range(member * n_slots, (member + 1) * n_slots, width):
        nearest, farthest = lesser(nearest, load(distances, at)), greater(farthest, load(distances, at))
    if least(nearest) == 0:
        _adopt_twins(mapped, distances, member, densities, query)
    unit = 1 / greatest(greater(farthest, 1e-300))
    for piece in range(n_slots // width):
        sums = filled(nearest, 0.0)
        for column in range(n_classes):
            step = load(mapped.densities, (piece * n_classes + column) * width) - densities[query, column]
            sums = sums + step * step
        at = member * n_slots + piece * width
        # A distance that overflowed gives NaN here, and `lesser` then takes its second argument.
        store(distances, at, sums + lesser(load(distances, at) * unit, 1.0))


@inlined
def _count(
    mapped: MappedRows, distances: Array, member: int, positive: int, walks: Walks, place: Any
) -> None:
    width, n_slots = lanes(distances), distances.shape[1]
    start, end, row = mapped.starts[positive], mapped.starts[positive + 1], member * n_slots
    nearest = borders = filled(load(distances, 0), math.inf)
    positives = negatives = filled(nearest, 0.0)
    for slot in range(start, end, width):
        nearest = lesser(nearest, load(distances, row + slot))
    first = least(nearest)
    for slot in range(0, n_slots, width):
        if not start <= slot < end:
            values = load(distances, row + slot)
            negatives = negatives + where_below(first, values, 0.0, load(mapped.weights, slot))
            borders = lesser(borders, where_below(first, values, values, math.inf))
    border = least(borders)
    for slot in range(start, end, width):
        positives = positives + where_below(
            load(distances, row + slot), border, load(mapped.weights, slot), 0.0
        )
    walks.nearest[place], walks.borders[place] = first, border
    walks.positives[place], walks.negatives[place] = total(positives), total(negatives)


@kernel
def walk(
    mapped: MappedRows, queries: Array, densities: Array, classes: Array, distances: Array, walks: Walks
) -> None:
    """`distances`, of shape (TILE, slots), keeps the last tile's. Twins change `densities` in place."""
    width, n_slots, last = lanes(distances), distances.shape[1], len(queries) - 1
    for first in range(0, len(queries), TILE):
        tile = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for piece in range(n_slots // width):
            sums = measure(UnfusedSquares(2.0), mapped.coordinates, piece, queries, tile)
            for member in range(TILE):
                store(distances, member * n_slots + piece * width, sums[member])
        for query in range(first, tile[3] + 1):
            _map(mapped, distances, query - first, densities, query)
            for column in range(len(classes)):
                _count(mapped, distances, query - first, classes[column], walks, (query, column))
