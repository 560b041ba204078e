"""The one scan. It hands a reduction every panel that comes within a query's limit.

A reduction is a named tuple with a variant of `absorb`, which may lower the query's limit as it learns.
Whether a box is opened is decided for each query alone, so no result depends on the others in a block.
"""

from typing import Any, NamedTuple

from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.forms import Form, extend
from rarekin.engine.kernels.layout import GROUP, PANEL, Array, Boxes, Panels
from rarekin.engine.kernels.vectors import (
    Vector,
    at_most,
    fence,
    filled,
    greater,
    item,
    lanes,
    load,
    lowest_bit,
    store,
)

TILE = 4
Tile = tuple[int, int, int, int]

# After boxes that ruled out nothing, this many groups are scanned without a look at theirs.
_UNTESTED_GROUPS = 3


class Queries(NamedTuple):
    points: Array
    homes: Array
    limits: Array


class Route(NamedTuple):
    first_group: int
    end_group: int
    # Groups are visited outwards from this one.
    start_group: int
    # Before that, each query sees this many panels around its home: a power of two, up to a group.
    seeds: int


class Scratch(NamedTuple):
    distances: Array  # (TILE, PANEL)
    group_gaps: Array  # (queries, groups rounded up to whole vectors)
    waiting: Array  # (GROUP + 2, max(queries, GROUP)): each panel's queries; their counts; tests to skip


def absorb(state: Any, query: int, first_slot: int, distances: Array, member: int, limits: Array) -> None:
    """Take in `distances[member]`, from a query to the panel at `first_slot`. Some are past the limit."""
    raise NotImplementedError("Only compiled code can call this.")


@inlined
def low_bits(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1 if count > 0 else 0


@inlined
def _box_gaps(form: Form, boxes: Boxes, piece: int, points: Array, query: int) -> Vector:
    width, n_columns = lanes(points), points.shape[1]
    gaps = filled(load(boxes.lows, 0), 0.0)
    for column in range(n_columns):
        at, value = (piece * n_columns + column) * width, points[query, column]
        outside = greater(load(boxes.lows, at) - value, value - load(boxes.highs, at))
        gaps = extend(form, gaps, greater(outside, 0.0))
    return gaps


def measure(form: Form, coordinates: Array, piece: int, points: Array, tile: Tile) -> tuple[Vector, ...]:
    """The distances from each query of a tile to a piece of rows."""
    raise NotImplementedError("Only compiled code can call this.")


@variant_of(measure, Form)
def _measure_by_differences(
    form: Form, coordinates: Array, piece: int, points: Array, tile: Tile
) -> tuple[Vector, Vector, Vector, Vector]:
    width, n_columns = lanes(points), points.shape[1]
    a = b = c = d = filled(load(coordinates, 0), 0.0)
    for column in range(n_columns):
        values = load(coordinates, (piece * n_columns + column) * width)
        a = extend(form, a, values - points[tile[0], column])
        b = extend(form, b, values - points[tile[1], column])
        c = extend(form, c, values - points[tile[2], column])
        d = extend(form, d, values - points[tile[3], column])
        fence()
    return a, b, c, d


@inlined
def _measure_tile(
    form: Form, panels: Panels, panel: int, queries: Queries, tile: Tile, distances: Array
) -> int:
    """Returns a bit for each member that has a row within its limit."""
    width, limits, a, b, c, d = lanes(distances), queries.limits, 0, 0, 0, 0
    for place in range(0, PANEL, width):
        piece = panel * (PANEL // width) + place // width
        sums = measure(form, panels.coordinates, piece, queries.points, tile)
        for member in range(TILE):
            store(distances, member * PANEL + place, sums[member])
        a, b = a | at_most(sums[0], item(limits, tile[0])), b | at_most(sums[1], item(limits, tile[1]))
        c, d = c | at_most(sums[2], item(limits, tile[2])), d | at_most(sums[3], item(limits, tile[3]))
    return (a != 0) | (b != 0) << 1 | (c != 0) << 2 | (d != 0) << 3


@inlined
def _measure_one(
    form: Form, panels: Panels, panel: int, queries: Queries, query: int, distances: Array
) -> int:
    width, n_columns, near = lanes(distances), queries.points.shape[1], 0
    for place in range(0, PANEL, width):
        sums = filled(load(distances, 0), 0.0)
        for column in range(n_columns):
            values = load(panels.coordinates, (panel * PANEL + place) * n_columns + column * width)
            sums = extend(form, sums, values - item(queries.points, query * n_columns + column))
        store(distances, place, sums)
        near |= at_most(sums, item(queries.limits, query))
    return int(near != 0)


@inlined
def _visit_waiting(
    form: Form, panels: Panels, panel: int, queries: Queries, work: Scratch, state: Any
) -> None:
    """Show a panel to the queries that wait for it, while it sits in the cache."""
    waiting, place, distances = work.waiting, panel % GROUP, work.distances
    first = place * waiting.shape[1]
    last, waiting[GROUP, place] = first + waiting[GROUP, place] - 1, 0
    for at in range(first, last + 1, TILE):
        if at == last:
            members = _measure_one(form, panels, panel, queries, item(waiting, at), distances)
        else:
            third, fourth = item(waiting, min(at + 2, last)), item(waiting, min(at + 3, last))
            tile = item(waiting, at), item(waiting, at + 1), third, fourth
            members = _measure_tile(form, panels, panel, queries, tile, distances)
        members &= (1 << min(TILE, last + 1 - at)) - 1
        while members:
            member, members = lowest_bit(members), members & members - 1
            absorb(state, item(waiting, at + member), panel * PANEL, distances, member, queries.limits)


@inlined
def _enlist(query: int, places: int, waiting: Array) -> None:
    while places:
        place = lowest_bit(places)
        places &= places - 1
        waiting[place, waiting[GROUP, place]] = query
        waiting[GROUP, place] += 1


@inlined
def _panels_in_reach(
    form: Form, panels: Panels, group: int, queries: Queries, query: int, waiting: Array
) -> int:
    if waiting[GROUP + 1, query]:
        waiting[GROUP + 1, query] -= 1
        return -1
    width, places = lanes(queries.points), 0
    for part in range(GROUP // width):
        gaps = _box_gaps(form, panels.panel_boxes, group * (GROUP // width) + part, queries.points, query)
        places |= at_most(gaps, queries.limits[query]) << part * width
    if places == -1:
        waiting[GROUP + 1, query] = _UNTESTED_GROUPS
    return places


@kernel
def scan(form: Any, panels: Panels, queries: Queries, route: Route, work: Scratch, state: Any) -> None:
    """The form needs variants of `measure` and `extend`. Homes must lie on the route."""
    width, n_queries, n_panels = lanes(queries.points), len(queries.homes), -(-panels.n_rows // PANEL)
    for place in range(work.waiting.shape[1]):
        work.waiting[GROUP, place] = work.waiting[GROUP + 1, place] = 0
    for query in range(n_queries):
        for piece in range(route.first_group // width, -(-route.end_group // width)):
            gaps = _box_gaps(form, panels.group_boxes, piece, queries.points, query)
            store(work.group_gaps, query * work.group_gaps.shape[1] + piece * width, gaps)
    span = 1
    while span < route.end_group:
        span *= 2

    # The first round seeds the limits from each query's home; the second visits whatever is then in reach.
    for step in range(2 * span):
        group, seeding, wanted = route.start_group ^ step % span, step < span, 0
        if not route.first_group <= group < route.end_group:
            continue
        present = low_bits(n_panels - group * GROUP)
        for query in range(n_queries):
            home = queries.homes[query] - group * GROUP
            places = seeds = low_bits(route.seeds) << (home & -route.seeds) if 0 <= home < GROUP else 0
            if not seeding:
                if work.group_gaps[query, group] > queries.limits[query]:
                    continue
                places = _panels_in_reach(form, panels, group, queries, query, work.waiting) & ~seeds
            _enlist(query, places & present, work.waiting)
            wanted |= places & present
        while wanted:
            _visit_waiting(form, panels, group * GROUP + lowest_bit(wanted), queries, work, state)
            wanted &= wanted - 1
