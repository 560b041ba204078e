"""The weight of the rows within a radius, and the nearest row beyond it, without listing either."""

import math
from typing import NamedTuple

from rarekin.engine.compiler import variant_of
from rarekin.engine.kernels.layout import PANEL, Array
from rarekin.engine.kernels.scan import absorb
from rarekin.engine.kernels.vectors import filled, item, lanes, least, lesser, load, put, total, where_below


class Counts(NamedTuple):
    """A query's limit is the least distance beyond its radius so far, which ends as the border."""

    # By slot. 0 in the slots past the last row.
    weights: Array
    # By query.
    radii: Array
    inside: Array


@variant_of(absorb, Counts)
def _count(state: Counts, query: int, first_slot: int, distances: Array, member: int, limits: Array) -> None:
    radius, inside = item(state.radii, query), filled(load(distances, 0), 0.0)
    beyond = filled(inside, item(limits, query))
    for place in range(0, PANEL, lanes(distances)):
        values = load(distances, member * PANEL + place)
        inside = inside + where_below(radius, values, 0.0, load(state.weights, first_slot + place))
        beyond = lesser(beyond, where_below(radius, values, values, math.inf))
    put(state.inside, query, item(state.inside, query) + total(inside))
    put(limits, query, least(beyond))
