"""The one scan. It hands a reduction every panel that comes within a query's limit.

A reduction is a named tuple with a variant of `reduce_panel`, which may lower the query's limit as it learns.
Boxes are pruned for each query alone, so no result depends on the others in a block. A query's home is the
panel that the splits lead it to. A tile is four queries, its members, that share each load of the rows.
"""

from typing import Any, NamedTuple

import numpy as np

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.distance_ops import DistanceOp, accumulate
from rarekin.engine.kernels.layout import GROUP, PANEL, Boxes, Panels
from rarekin.engine.kernels.simd import (
    Vector,
    count_bits,
    fence,
    item,
    lanes,
    load,
    lowest_bit,
    mask_le,
    maximum,
    splat,
    store,
)

TILE = 4
Tile = tuple[int, int, int, int]

# Boxes that leave this many of a group's panels have cost more than they saved.
_NEARLY_ALL = 60


class QueryBlock(NamedTuple):
    points: Array
    homes: Array
    limits: Array


class ScanOrder(NamedTuple):
    first_group: int
    end_group: int
    # Groups are visited outwards from this one.
    start_group: int
    # Before that, each query scans this many panels around its home: a power of two, up to a group.
    seeds: int


class ScanScratch(NamedTuple):
    distances: Array  # (TILE, PANEL)
    group_distances: Array  # (queries, groups rounded up to whole vectors)
    queues: Array  # (GROUP + 2, max(queries, GROUP)): each panel's queries; their counts; unpruned runs


def reduce_panel(
    state: Any, query: int, first_slot: int, distances: Array, member: int, limits: Array
) -> None:
    """Reduce `distances[member]`, from a query to the panel at `first_slot`. Some are above the limit."""
    raise NotImplementedError("Only compiled code can call this.")


@inlined
def low_bits(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1 if count > 0 else 0


@inlined
def _box_distances(op: DistanceOp, boxes: Boxes, chunk: int, points: Array, query: int) -> Vector:
    width, n_columns = lanes(points), points.shape[1]
    box_distances = splat(load(boxes.lows, 0), 0.0)
    for column in range(n_columns):
        i, value = (chunk * n_columns + column) * width, points[query, column]
        outside = maximum(load(boxes.lows, i) - value, value - load(boxes.highs, i))
        box_distances = accumulate(op, box_distances, maximum(outside, 0.0))
    return box_distances


@inlined
def tile_distances(
    op: DistanceOp, coordinates: Array, chunk: int, points: Array, tile: Tile
) -> tuple[Vector, Vector, Vector, Vector]:
    """The distances from each query of a tile to a chunk of rows."""
    width, n_columns = lanes(points), points.shape[1]
    a = b = c = d = splat(load(coordinates, 0), 0.0)
    for column in range(n_columns):
        values = load(coordinates, (chunk * n_columns + column) * width)
        a = accumulate(op, a, values - points[tile[0], column])
        b = accumulate(op, b, values - points[tile[1], column])
        c = accumulate(op, c, values - points[tile[2], column])
        d = accumulate(op, d, values - points[tile[3], column])
        fence()
    return a, b, c, d


@inlined
def _panel_distances(
    op: DistanceOp, panels: Panels, panel: int, queries: QueryBlock, tile: Tile, distances: Array
) -> int:
    """Returns a bit for each member that has a row within its limit."""
    width, limits, a, b, c, d = lanes(distances), queries.limits, 0, 0, 0, 0
    for index in range(0, PANEL, width):
        chunk = panel * (PANEL // width) + index // width
        sums = tile_distances(op, panels.coordinates, chunk, queries.points, tile)
        for member in range(TILE):
            store(distances, member * PANEL + index, sums[member])
        a, b = a | mask_le(sums[0], item(limits, tile[0])), b | mask_le(sums[1], item(limits, tile[1]))
        c, d = c | mask_le(sums[2], item(limits, tile[2])), d | mask_le(sums[3], item(limits, tile[3]))
    return (a != 0) | (b != 0) << 1 | (c != 0) << 2 | (d != 0) << 3


@inlined
def panel_distances_one(
    op: Any, panels: Panels, panel: int, queries: QueryBlock, query: int, distances: Array
) -> int:
    width, n_columns, near = lanes(distances), queries.points.shape[1], 0
    for index in range(0, PANEL, width):
        sums = splat(load(distances, 0), 0.0)
        for column in range(n_columns):
            values = load(panels.coordinates, (panel * PANEL + index) * n_columns + column * width)
            sums = accumulate(op, sums, values - item(queries.points, query * n_columns + column))
        store(distances, index, sums)
        near |= mask_le(sums, item(queries.limits, query))
    return int(near != 0)


def scan_panel(
    op: Any, panels: Panels, panel: int, queries: QueryBlock, work: ScanScratch, state: Any
) -> None:
    """Scan a panel for all the queries in its queue, while it is in the cache."""
    raise NotImplementedError("Only compiled code can call this.")


def enter_group(op: Any, group: int, queries: QueryBlock, query: int) -> None:
    """Called before a query is queued for some of a group's panels."""
    raise NotImplementedError("Only compiled code can call this.")


@variant_of(enter_group, DistanceOp)
def _prepare_nothing(op: DistanceOp, group: int, queries: QueryBlock, query: int) -> None:
    pass


@variant_of(scan_panel, DistanceOp)
def _scan_by_differences(
    op: DistanceOp, panels: Panels, panel: int, queries: QueryBlock, work: ScanScratch, state: Any
) -> None:
    queues, distances = work.queues, work.distances
    first = panel % GROUP * queues.shape[1]
    last = first + queues[GROUP, panel % GROUP] - 1
    for i in range(first, last + 1, TILE):
        if i == last:
            members = panel_distances_one(op, panels, panel, queries, item(queues, i), distances)
        else:
            third, fourth = item(queues, min(i + 2, last)), item(queues, min(i + 3, last))
            tile = item(queues, i), item(queues, i + 1), third, fourth
            members = _panel_distances(op, panels, panel, queries, tile, distances)
        members &= (1 << min(TILE, last + 1 - i)) - 1
        while members:
            member, members = lowest_bit(members), members & members - 1
            reduce_panel(state, item(queues, i + member), panel * PANEL, distances, member, queries.limits)


@inlined
def _enqueue(query: int, mask: int, queues: Array) -> None:
    while mask:
        index = lowest_bit(mask)
        mask &= mask - 1
        queues[index, queues[GROUP, index]] = query
        queues[GROUP, index] += 1


@inlined
def _panels_within_limit(
    op: DistanceOp, panels: Panels, group: int, queries: QueryBlock, query: int, queues: Array
) -> int:
    """While boxes prune next to nothing, they are tested less and less often, down to every 16th group."""
    unpruned = np.int64(queues[GROUP + 1, query])
    queues[GROUP + 1, query] = unpruned + 1
    if unpruned & unpruned - 1 & 15:
        return -1
    width, mask = lanes(queries.points), 0
    for part in range(GROUP // width):
        box_distances = _box_distances(
            op, panels.panel_boxes, group * (GROUP // width) + part, queries.points, query
        )
        mask |= mask_le(box_distances, queries.limits[query]) << part * width
    if count_bits(mask) < _NEARLY_ALL:
        queues[GROUP + 1, query] = 0
    return mask


@kernel
def scan(
    op: Any, panels: Panels, queries: QueryBlock, scan_order: ScanOrder, work: ScanScratch, state: Any
) -> None:
    """`op` needs variants of `accumulate`, `enter_group` and `scan_panel`. Homes lie in the given groups."""
    width, n_queries, n_panels = lanes(queries.points), len(queries.homes), -(-panels.n_rows // PANEL)
    for index in range(work.queues.shape[1]):
        work.queues[GROUP, index] = work.queues[GROUP + 1, index] = 0
    for query in range(n_queries):
        for chunk in range(scan_order.first_group // width, -(-scan_order.end_group // width)):
            box_distances = _box_distances(op, panels.group_boxes, chunk, queries.points, query)
            store(work.group_distances, query * work.group_distances.shape[1] + chunk * width, box_distances)
    span = 1
    while span < scan_order.end_group:
        span *= 2

    # The first round seeds the limits from each query's home; the second visits the boxes within them.
    for step in range(2 * span):
        group, seeding, queued = scan_order.start_group ^ step % span, step < span, 0
        if not scan_order.first_group <= group < scan_order.end_group:
            continue
        present = low_bits(n_panels - group * GROUP)
        for query in range(n_queries):
            home = queries.homes[query] - group * GROUP
            mask = seeds = (
                low_bits(scan_order.seeds) << (home & -scan_order.seeds) if 0 <= home < GROUP else 0
            )
            if not seeding:
                if work.group_distances[query, group] > queries.limits[query]:
                    continue
                mask = _panels_within_limit(op, panels, group, queries, query, work.queues) & ~seeds
            if mask & present:
                enter_group(op, group, queries, query)
                _enqueue(query, mask & present, work.queues)
                queued |= mask & present
        while queued:
            index, queued = lowest_bit(queued), queued & queued - 1
            scan_panel(op, panels, group * GROUP + index, queries, work, state)
            work.queues[GROUP, index] = 0
