"""How rows lie in memory for the scan, and the loops that put them there.

Rows are ordered so that each run of 64, a panel, is compact, and so is each run of 64 panels, a group. A
row's place in that order is its slot. Arrays of shape (pieces, columns, lanes) hold one vector's worth of
rows or boxes in each piece, column by column.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.vectors import filled, fma, greatest, lanes, least, load, store

Array = NDArray[Any]

PANEL = 64
GROUP = 64


class Frame(NamedTuple):
    """A value is stored as (value - centre) * scale, and no further from 0 than `reach`."""

    centre: Array
    scale: float
    reach: float


class Boxes(NamedTuple):
    lows: Array
    highs: Array


class Panels(NamedTuple):
    coordinates: Array
    # Minus half of each row's squared length.
    norm_terms: Array
    panel_boxes: Boxes
    group_boxes: Boxes
    n_rows: int


@inlined
def framed(frame: Frame, value: float, column: int) -> float:
    moved: float = (value - frame.centre[column]) * frame.scale
    moved = moved if moved < frame.reach else frame.reach
    return moved if moved > -frame.reach else -frame.reach


@inlined
def _widen(boxes: Boxes, box: int, column: int, low: float, high: float) -> None:
    place = (box // lanes(boxes.lows), column, box % lanes(boxes.lows))
    boxes.lows[place] = low if low < boxes.lows[place] else boxes.lows[place]
    boxes.highs[place] = high if high > boxes.highs[place] else boxes.highs[place]


@kernel
def pack(rows: Array, order: Array, frame: Frame, first_panel: int, end_panel: int, panels: Panels) -> None:
    """Fill these panels and widen their boxes. The last row of all is repeated to the end of its panel."""
    coordinates = panels.coordinates
    width, n_columns, last = lanes(coordinates), rows.shape[1], len(order) - 1
    for piece in range(first_panel * PANEL // width, end_panel * PANEL // width):
        for lane in range(width):
            slot = piece * width + lane
            row = order[slot if slot < last else last]
            for column in range(n_columns):
                coordinates[piece, column, lane] = framed(frame, rows[row, column], column)
        panel = piece * width // PANEL
        norms = filled(load(coordinates, 0), 0.0)
        for column in range(n_columns):
            values = load(coordinates, (piece * n_columns + column) * width)
            norms = fma(values, values, norms)
            low, high = least(values), greatest(values)
            _widen(panels.panel_boxes, panel, column, low, high)
            _widen(panels.group_boxes, panel // GROUP, column, low, high)
        store(panels.norm_terms, piece * width, norms * -0.5)


@kernel
def frame_queries(queries: Array, chosen: Array, frame: Frame, points: Array, norms: Array) -> None:
    """Store the chosen queries as the rows are stored, with their squared lengths."""
    for at in range(len(chosen)):
        norm = 0.0
        for column in range(queries.shape[1]):
            value = framed(frame, queries[chosen[at], column], column)
            points[at, column] = value
            norm += value * value
        norms[at] = norm
