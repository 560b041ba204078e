"""Finds the table in a grid of cells: its header, and the rows between that and any totals."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from rarekin.errors import RarekinError
from rarekin.notes import note
from rarekin.tables import names
from rarekin.tables.parsing import strings
from rarekin.tables.parsing.numbers import parse_numbers
from rarekin.tables.parsing.raw import Origin, RawTable, shown

LINE, WIDTH = "line", "width"
CELLS = pl.exclude(LINE, WIDTH)
FIGURE = re.compile(r"[^\w]*+\d[\W\d]*+([eE][+-]?\d+)?")

Row = list[str]


class CellGrid(NamedTuple):
    """Text columns named "0", "1" and so on, with each row's LINE in the file and its WIDTH in cells."""

    frame: pl.DataFrame
    share_read: float


def rows_of(grid: pl.DataFrame) -> list[Row]:
    return [[(cell or "").strip() for cell in row] for row in grid.select(CELLS).iter_rows()]


_BOTTOM_ROWS = 10
_TOTAL = re.compile(r"(?i)((grand |sub-?)?total(s|e|es)?|totaal|sum(me)?|gesamt(summe)?|average|mean)\W*")


def cells_under_header(
    grids: Iterator[CellGrid], origin: Origin, header: int | None, expected: Sequence[str]
) -> Iterator[RawTable]:
    """`header` is the header's line if the user gave it; `expected` are names that it should hold."""
    grids = (CellGrid(_without_empty_rows(grid.frame), grid.share_read) for grid in grids)
    body: _Body | None = None
    held, done, share_read = pl.DataFrame(), 0.0, 0.0
    for grid in grids:
        # A block is held until the next one shows that it isn't the last, where footnotes may stand.
        if len(grid.frame) and len(held) > TOP_ROWS + (header or 0):
            body = body or _Body(held, origin, header, expected)
            yield body.cells(held[:-_BOTTOM_ROWS], share_read - done)
            held, done = held[-_BOTTOM_ROWS:], share_read
        held = pl.concat([held, grid.frame], how="diagonal") if len(held) else grid.frame
        share_read = grid.share_read
    if held.is_empty():
        raise RarekinError(f"{origin.name} is empty.")
    body = body or _Body(held, origin, header, expected)
    yield body.cells(body.without_footer(held), 1 - done)


class _Body:
    """The rows below the header."""

    def __init__(
        self, top: pl.DataFrame, origin: Origin, header: int | None, expected: Sequence[str]
    ) -> None:
        if header is None:
            header = find_header(top.head(TOP_ROWS), origin, expected)
        self._header_line = header
        found = top.filter(pl.col(LINE) == header) if header else top.head(1)
        if found.is_empty():
            raise RarekinError(f"{origin.at(header)} is empty, so --header can't name it.")
        self._width: int = found[WIDTH][0]
        self._header = rows_of(found)[0][: self._width] if header else [""] * self._width
        named = [place for place, name in enumerate(self._header) if name]
        self._least_width = named[-1] + 1 if named else self._width
        self._names, repeated = distinct_names(self._header)
        unnamed = frozenset(name for name, given in zip(self._names, self._header, strict=True) if not given)
        self._origin = replace(origin, unnamed=unnamed, repeated_names=repeated)
        below = top.filter(pl.col(LINE) > header).head(_BOTTOM_ROWS)
        if header and starts_with_units(rows_of(below)):
            self._header_line = below[LINE][0]
            note(f"{origin.at(self._header_line)} was left out, as the units of the columns.")

    def cells(self, grid: pl.DataFrame, share: float) -> RawTable:
        grid = self._without_interruptions(grid.filter(pl.col(LINE) > self._header_line))
        self._refuse_ragged(grid)
        found, empty = grid.to_dict(), pl.repeat(None, len(grid), dtype=pl.String, eager=True)
        frame = pl.DataFrame({name: found.get(str(place), empty) for place, name in enumerate(self._names)})
        return RawTable(frame, grid[LINE], self._origin, share)

    def without_footer(self, grid: pl.DataFrame) -> pl.DataFrame:
        end = len(grid)
        for row in reversed(rows_of(grid.tail(_BOTTOM_ROWS))):
            line, is_second = grid[LINE][end - 1], end < 2 or grid[LINE][end - 2] <= self._header_line
            if is_second or not self._is_footer(row, grid.head(end)):
                break
            first = shown(next(filter(None, row)))
            note(f"{self._origin.at(line)} ({first}) was left out, as a total or a footnote.")
            end -= 1
        return grid.head(end)

    def _is_footer(self, row: Row, grid: pl.DataFrame) -> bool:
        """`row` is the last of `grid`."""
        (place, first), *others = [(place, cell) for place, cell in enumerate(row) if cell] or [(0, "")]
        if (grid[str(place)].str.strip_chars() == first).sum() > 1:
            return False
        if _TOTAL.fullmatch(first):
            if not others or not all(FIGURE.fullmatch(cell) for _, cell in others):
                return False
            # A full row may belong to a category named "total" or "average", unless its figures bear it out.
            is_full = 1 + len(others) >= sum(map(bool, self._header))
            above = grid.filter(pl.col(LINE) > self._header_line)
            return not is_full or len(above) > TOP_ROWS or any(_adds_up(above[str(at)]) for at, _ in others)
        if others or self._least_width < 2 or FIGURE.fullmatch(first):
            return False
        stands_apart = grid[LINE][-1] > grid[LINE][-2] + 1 or grid[WIDTH][-1] == 1
        return stands_apart and (" " in first or not first[:1].isalnum())

    def _without_interruptions(self, grid: pl.DataFrame) -> pl.DataFrame:
        """Leave out comments, rows of dashes, and the header where it comes again."""
        if self._least_width < 2 or grid.is_empty():
            return grid
        first = pl.col("0").fill_null("").str.strip_chars()
        suspects = grid.filter(first.str.contains("^(#|-*$)") | (first == self._header[0]))
        if suspects.is_empty():
            return grid
        cells = pl.concat_str(CELLS.fill_null("").str.strip_chars())
        odd = (
            (first.str.starts_with("#") & (pl.col(WIDTH) == 1))
            | cells.str.contains("^-+$")
            | (cells == "".join(self._header))
        )
        lines = suspects.filter(odd)[LINE]
        if len(lines):
            more = f", like {len(lines) - 1:,} more" if len(lines) > 1 else ""
            note(
                f"{self._origin.at(lines[0])} was left out{more}: it is a comment, dashes or a second header."
            )
        return grid.filter(~pl.col(LINE).is_in(lines.implode()))

    def _refuse_ragged(self, grid: pl.DataFrame) -> None:
        beyond = [name for name in grid.columns if name.isdigit() and int(name) >= self._width]
        too_long = _filled(pl.col(beyond)) if beyond else pl.lit(False)
        ragged = grid.filter(too_long | (pl.col(WIDTH) < self._least_width))
        if len(ragged):
            line, width = ragged[LINE][0], ragged[WIDTH][0]
            advice = (
                f"Put quotes around any cell that holds {self._origin.separator!r}"
                if width > self._width
                else "Complete the line or remove it"
            )
            raise RarekinError(
                f"{self._origin.at(line)} has {width} cell{'s' * (width > 1)}, but the header has "
                f"{self._width}. {advice}; or, if the layout was misjudged, give --separator or --header."
            )


def _adds_up(column: pl.Series) -> bool:
    """Whether the last figure is the sum or the mean of the others."""
    for figures in parse_numbers(strings.trimmed(column)).values.readings.values():
        above, last = figures[:-1], figures[-1]
        if (
            last
            and above.count() > 1
            and any(math.isclose(last, above.sum() / n, rel_tol=0.002) for n in (1, above.count()))
        ):
            return True
    return False


def _filled(cells: pl.Expr) -> pl.Expr:
    return pl.any_horizontal(cells.str.contains(r"[^\s\x1a\x1c-\x1f]")).fill_null(False)


def _without_empty_rows(grid: pl.DataFrame) -> pl.DataFrame:
    first_is_filled = grid.select(_filled(pl.col("0")).all()).item()
    return grid if first_is_filled else grid.filter(_filled(CELLS))


TOP_ROWS = 100

_UNIT = re.compile(r"[(\[].*[)\]]|\D{1,7}[23]?")


def names_found(grid: pl.DataFrame, expected: Sequence[str]) -> int:
    """The most of the expected names that any of a grid's top rows holds."""
    return max(_hits(rows_of(grid.head(TOP_ROWS)), expected), default=0)


def _hits(rows: list[Row], expected: Sequence[str]) -> Iterator[int]:
    wanted = set(map(names.normalize_name, expected))
    for row in rows:
        yield (
            len(wanted.intersection(names.normalize_name(cell) for cell in set(row) if cell)) if wanted else 0
        )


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
        and not strings.ALL_MISSING.issuperset(map(str.lower, signs.values()))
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
