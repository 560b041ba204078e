"""A file's cells as they lie, before anything is known of the table among them."""

import re
from typing import NamedTuple

import polars as pl

LINE, WIDTH = "line", "width"
CELLS = pl.exclude(LINE, WIDTH)
FIGURE = re.compile(r"[^\w]*+\d[\W\d]*+([eE][+-]?\d+)?")

Row = list[str]


class Grid(NamedTuple):
    """Text columns named "0", "1" and so on, with each row's LINE in the file and its WIDTH in cells."""

    frame: pl.DataFrame
    share_read: float


def rows_of(grid: pl.DataFrame) -> list[Row]:
    return [[(cell or "").strip() for cell in row] for row in grid.select(CELLS).iter_rows()]
