"""Finds a table's header among titles, export details and rows of units."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from rarekin.errors import RarekinError
from rarekin.notes import note
from rarekin.tables import names, words
from rarekin.tables.cells import Origin
from rarekin.tables.grids import FIGURE, LINE, WIDTH, Row, rows_of

TOP_ROWS = 100

_UNIT = re.compile(r"[(\[].*[)\]]|\D{1,7}[23]?")


def names_found(grid: pl.DataFrame, expected: Sequence[str]) -> int:
    """The most of the expected names that any of a grid's top rows holds."""
    return max(_hits(rows_of(grid.head(TOP_ROWS)), expected), default=0)


def _hits(rows: list[Row], expected: Sequence[str]) -> Iterator[int]:
    wanted = set(map(names.squeezed, expected))
    for row in rows:
        yield len(wanted.intersection(names.squeezed(cell) for cell in set(row) if cell)) if wanted else 0


def find_header(top: pl.DataFrame, origin: Origin, expected: Sequence[str]) -> int:
    rows = rows_of(top.head(max(10, 100_000 // top.width)))
    counts = [sum(map(bool, row)) for row in rows]
    place = _likeliest_header(rows, counts, top[WIDTH].to_list())
    hits = list(_hits(rows, expected))
    if any(hits):
        # A title may hold a wanted name too, so the fuller row wins a tie.
        if hits[place] < max(hits):
            place = max(range(len(rows)), key=lambda row: (hits[row], counts[row], -row))
    elif _holds_values(rows[place], rows[place + 1 :]):
        line = top[LINE][place]
        raise RarekinError(
            f"{origin.at(line)} seems to hold values, not the names of columns. Give --header 0 if there "
            f"are no names (they become column_1, column_2 and so on), or --header {line} if these are names."
        )
    header: int = top[LINE][place]
    if place:
        note(f"{origin.at(header)} was taken as the header, and what is above it left out. See --header.")
    return header


def _likeliest_header(rows: list[Row], counts: list[int], widths: list[int]) -> int:
    """The first row that is mostly filled, unless a fuller row of words heads the figures below it."""
    usual_width = Counter(reversed(widths[: len(rows)])).most_common(1)[0][0]
    places = [
        place
        for place, row in enumerate(rows)
        if widths[place] == usual_width or not row[0].startswith(("#", "%", "//"))
    ]
    fullest = max(counts[place] for place in places if widths[place] <= max(usual_width, widths[places[0]]))
    # pandas leaves the first column, its index, without a name.
    first = next(
        place
        for place in places
        if 2 * (counts[place] + (counts[place] == 1 and not rows[place][0])) > fullest
    )
    fuller = next((place for place in places if place > first and counts[place] > counts[first]), None)
    if fuller is not None and not any(map(FIGURE.fullmatch, rows[fuller])):
        below = [any(map(FIGURE.fullmatch, row)) for row in rows[fuller + 1 :]]
        if fuller - first < len(below) + 3 and 2 * sum(below) > len(below):
            return fuller
    return first


def _holds_values(row: Row, below: list[Row]) -> bool:
    figures = [cell for cell in row if FIGURE.fullmatch(cell)]
    labels = [(place, cell) for place, cell in enumerate(row) if cell and not FIGURE.fullmatch(cell)]
    if labels:
        recurring = sum(
            any(other[place] == cell for other in below if other != row) for place, cell in labels
        )
        return recurring > (0 if figures else max(1, len(labels) // 2))
    # Columns may be numbered, or named after years.
    start = int(figures[0]) if re.fullmatch("[01]|(19|20)[0-9][0-9]", figures[0]) else None
    return start is None or figures != [str(start + step) for step in range(len(figures))]


def starts_with_units(rows: list[Row]) -> bool:
    """Whether the first row has nothing but signs such as kg and (EUR), each above a column of figures."""
    if len(rows) < 2:
        return False
    signs = {place: cell for place, cell in enumerate(rows[0]) if cell}
    return (
        len(rows[0]) > 1
        and all(_UNIT.fullmatch(cell) and not FIGURE.fullmatch(cell) for cell in signs.values())
        and not words.ALL_GAPS.issuperset(map(str.lower, signs.values()))
        and all(2 * sum(bool(FIGURE.match(row[place])) for row in rows) >= len(rows) for place in signs)
    )


def distinct_names(header: Row) -> tuple[list[str], tuple[str, ...]]:
    """A name for each column, and the names that the header has more than once."""
    given = list(map(names.tidy, header))
    taken, distinct = set(given), dict[str, None]()
    for place, name in enumerate(given):
        if not name or name in distinct:
            name = f"column_{place + 1}"
            while name in taken:
                name += "_"
        distinct[name] = None
    return list(distinct), tuple(name for name, count in Counter(given).items() if name and count > 1)
