"""How rows lie in memory for the scan, and the loops that put them there.

Rows are ordered so that each run of 64, a panel, is compact, and so is each run of 64 panels, a group. A
row's place in that order is its slot. Arrays of shape (pieces, columns, lanes) hold one vector's worth of
rows or boxes in each piece, column by column.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.vectors import (
    Vector,
    greater,
    greatest,
    item,
    lanes,
    least,
    lesser,
    load_as_many,
    prefetch,
    put,
    rounded_for,
    store,
)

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
    panel_boxes: Boxes
    group_boxes: Boxes
    n_rows: int


@inlined
def framed(frame: Frame, value: float, column: int) -> float:
    moved: float = (value - frame.centre[column]) * frame.scale
    moved = moved if moved < frame.reach else frame.reach
    return moved if moved > -frame.reach else -frame.reach


@inlined
def _framed_piece(frame: Frame, staged: Array, column: int, place: int, like: Array) -> Vector:
    moved = (load_as_many(staged, column * (PANEL + 8) + place, like) - frame.centre[column]) * frame.scale
    return rounded_for(greater(lesser(moved, frame.reach), -frame.reach), like)


@inlined
def _widen(boxes: Boxes, box: int, column: int, low: float, high: float) -> None:
    place = (box // lanes(boxes.lows), column, box % lanes(boxes.lows))
    boxes.lows[place] = low if low < boxes.lows[place] else boxes.lows[place]
    boxes.highs[place] = high if high > boxes.highs[place] else boxes.highs[place]


@inlined
def fetch_row(rows: Array, row: int) -> None:
    """Ask for a row some time before it is read. The CPU follows a long one by itself."""
    n_columns = rows.shape[1]
    # A step known only at run time would cost two divisions, which are slow on Intel's CPUs.
    for column in range(0, min(n_columns, 256), lanes(rows)):
        prefetch(rows, row * n_columns + column)
    prefetch(rows, row * n_columns + n_columns - 1)


@kernel
def pack(
    rows: Array, order: Array, frame: Frame, span: tuple[int, int], panels: Panels, staged: Array
) -> None:
    """Fill these panels and widen their boxes. The last row of all is repeated to the end of its panel.

    `staged` is float64 scratch space, of shape (columns, PANEL + 8) so that its lines share no cache set.
    """
    coordinates = panels.coordinates
    width, n_columns, last = lanes(coordinates), rows.shape[1], len(order) - 1
    for panel in range(span[0], span[1]):
        for place in range(PANEL):
            slot = panel * PANEL + place
            fetch_row(rows, item(order, min(slot + 24, last)))
            start = item(order, min(slot, last)) * n_columns
            for column in range(n_columns):
                put(staged, column * (PANEL + 8) + place, item(rows, start + column))
        for column in range(n_columns):
            lows = highs = _framed_piece(frame, staged, column, 0, coordinates)
            for place in range(0, PANEL, width):
                values, slot = _framed_piece(frame, staged, column, place, coordinates), panel * PANEL + place
                store(coordinates, slot * n_columns + column * width, values)
                lows, highs = lesser(lows, values), greater(highs, values)
            low, high = least(lows), greatest(highs)
            _widen(panels.panel_boxes, panel, column, low, high)
            _widen(panels.group_boxes, panel // GROUP, column, low, high)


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
