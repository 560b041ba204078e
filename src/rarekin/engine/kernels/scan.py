"""The one scan. It hands a reduction every panel that comes within a query's limit.

A reduction is a named tuple with a variant of `absorb`, which may lower the query's limit as it learns.
Whether a box is opened is decided for each query alone, so no result depends on the others in a block.
"""

from typing import Any, NamedTuple

from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.forms import Form, extend
from rarekin.engine.kernels.layout import GROUP, PANEL, Array, Boxes, Panels
from rarekin.engine.kernels.vectors import (
    Vector,
    at_most,
    fence,
    filled,
    fma,
    greater,
    item,
    lanes,
    lesser,
    load,
    lowest_bit,
    store,
)

TILE = 4

# After boxes that ruled out nothing, this many groups are scanned without a look at theirs.
_UNTESTED_GROUPS = 3


class Queries(NamedTuple):
    points: Array
    norms: Array
    homes: Array
    limits: Array


class Route(NamedTuple):
    first_group: int
    end_group: int
    # Groups are visited outwards from this one.
    start_group: int
    # Before that, each query sees this many panels around its home: a power of two, up to a group.
    seeds: int
    # Euclidean distances from dot products take half the instructions, and lose more to rounding.
    by_products: bool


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


@inlined
def tile_distances(
    form: Form, coordinates: Array, piece: int, points: Array, tile: tuple[int, int, int, int]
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
def _tile_products(
    panels: Panels, piece: int, queries: Queries, tile: tuple[int, int, int, int]
) -> tuple[Vector, Vector, Vector, Vector]:
    points, norms = queries.points, queries.norms
    width, n_columns = lanes(points), points.shape[1]
    a = b = c = d = load(panels.norm_terms, piece * width)
    for column in range(n_columns):
        values = load(panels.coordinates, (piece * n_columns + column) * width)
        a = fma(values, points[tile[0], column], a)
        b = fma(values, points[tile[1], column], b)
        c = fma(values, points[tile[2], column], c)
        d = fma(values, points[tile[3], column], d)
    a, b = fma(a, -2.0, norms[tile[0]]), fma(b, -2.0, norms[tile[1]])
    return a, b, fma(c, -2.0, norms[tile[2]]), fma(d, -2.0, norms[tile[3]])


@inlined
def _measure_tile(
    form: Form, panels: Panels, panel: int, queries: Queries, tile: Any, by_products: bool, distances: Array
) -> None:
    width = lanes(distances)
    for place in range(0, PANEL, width):
        piece = panel * (PANEL // width) + place // width
        if by_products:
            sums = _tile_products(panels, piece, queries, tile)
        else:
            sums = tile_distances(form, panels.coordinates, piece, queries.points, tile)
        for member in range(TILE):
            store(distances, member * PANEL + place, sums[member])


@inlined
def _measure_one(form: Form, panels: Panels, panel: int, points: Array, query: int, distances: Array) -> None:
    width, n_columns = lanes(distances), points.shape[1]
    for place in range(0, PANEL, width):
        sums = filled(load(distances, 0), 0.0)
        for column in range(n_columns):
            values = load(panels.coordinates, (panel * PANEL + place) * n_columns + column * width)
            sums = extend(form, sums, values - item(points, query * n_columns + column))
        store(distances, place, sums)


@inlined
def _has_row_within(distances: Array, member: int, limit: float) -> bool:
    nearest = load(distances, member * PANEL)
    for place in range(lanes(distances), PANEL, lanes(distances)):
        nearest = lesser(nearest, load(distances, member * PANEL + place))
    return bool(at_most(nearest, limit))


@inlined
def _visit_waiting(
    form: Form, panels: Panels, panel: int, queries: Queries, by_products: bool, work: Scratch, state: Any
) -> None:
    """Show a panel to the queries that wait for it, while it sits in the cache."""
    waiting, place, distances = work.waiting, panel % GROUP, work.distances
    first = place * waiting.shape[1]
    last, waiting[GROUP, place] = first + waiting[GROUP, place] - 1, 0
    for at in range(first, last + 1, TILE):
        if at == last:
            _measure_one(form, panels, panel, queries.points, item(waiting, at), distances)
        else:
            third, fourth = item(waiting, min(at + 2, last)), item(waiting, min(at + 3, last))
            tile = item(waiting, at), item(waiting, at + 1), third, fourth
            _measure_tile(form, panels, panel, queries, tile, by_products, distances)
        for member in range(min(TILE, last + 1 - at)):
            query = item(waiting, at + member)
            if _has_row_within(distances, member, item(queries.limits, query)):
                absorb(state, query, panel * PANEL, distances, member, queries.limits)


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
def scan(form: Form, panels: Panels, queries: Queries, route: Route, work: Scratch, state: Any) -> None:
    """Homes must lie on the route."""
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
            _visit_waiting(
                form, panels, group * GROUP + lowest_bit(wanted), queries, route.by_products, work, state
            )
            wanted &= wanted - 1
