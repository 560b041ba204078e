"""Finds the table in a grid of cells: its header, and its rows apart from comments, totals and footnotes.

A line below the header is a row unless there is strong evidence against it.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.tables import names
from rarekin.tables.options import Hints
from rarekin.tables.parsing import strings
from rarekin.tables.parsing.numbers import parse_numbers
from rarekin.tables.parsing.raw import Origin, RawTable, shown

LINE, WIDTH = "line", "width"
FIGURE = re.compile(r"[^\w]*+\d[\W\d]*+([eE][+-]?\d+)?")
TOP_ROWS = 100

_CELLS = pl.exclude(LINE, WIDTH)
_BOTTOM_ROWS = 30
_UNIT = re.compile(r"[(\[].*[)\]]|\D{1,7}[23]?")
_SUM = r"(?:(?:grand |sub[- ]?)?total(?:s|e|es)?|totaal|sum|(?:zwischen|gesamt)?summe|gesamt|insgesamt)"
_STATISTIC = (
    rf"(?:{_SUM}|average|avg|mean|median|min(?:imum)?|max(?:imum)?|count|std(?:ev| dev)?|all|overall)"
)
_TOTAL = re.compile(rf"(?i){_STATISTIC}\W*")
# "Total Energies" is a customer, so these need more evidence.
_MAY_BE_TOTAL = re.compile(rf"(?i){_STATISTIC}\b.*|.* {_SUM}\W*")
# The significant digits of matching sums that rule out chance, in a row that is not plainly labelled.
_CONVINCING_DIGITS = 4
_REMARK = re.compile(
    rf"(?i)(?:{_SUM}|notes?|sources?|generated|exported|printed|end of|copyright)\b.*[:\d]|[*†©]"
)

Row = list[str]


class CellGrid(NamedTuple):
    """Text columns named "0", "1" and so on, with each row's LINE in the file and its WIDTH in cells."""

    frame: pl.DataFrame
    share_read: float


def rows_under_header(
    grids: Iterator[CellGrid], origin: Origin, header: int | None, hints: Hints
) -> Iterator[RawTable]:
    """The table's rows in batches. `header` is the header's line, if the user gave it."""
    body: _Body | None = None
    held, done, share_read = pl.DataFrame(), 0.0, 0.0
    empty = pl.DataFrame(schema={LINE: pl.Int64, WIDTH: pl.Int64})
    for grid in grids:
        frame = without_empty_rows(grid.frame)
        # A block is held until the next one shows that it isn't the last, where footnotes may stand.
        if len(frame) and len(held) > TOP_ROWS + (header or hints.layout.header or 0):
            body = body or _Body(held, origin, header, hints)
            is_before = pl.col(LINE) < held[LINE][-_BOTTOM_ROWS]
            yield body.rows(held.filter(is_before), empty.filter(is_before), share_read - done)
            held, empty, done = held[-_BOTTOM_ROWS:], empty.filter(~is_before), share_read
        if len(frame) < len(grid.frame):
            places = grid.frame.select(LINE, WIDTH).cast(pl.Int64)
            empty = pl.concat([empty, places.filter(~pl.col(LINE).is_in(frame[LINE].implode()))])
        held = pl.concat([held, frame], how="diagonal") if len(held) else frame
        share_read = grid.share_read
    if held.is_empty():
        raise RarekinError(f"{origin.name} is empty.")
    body = body or _Body(held, origin, header, hints)
    yield body.rows(*body.without_footer(held, empty), 1 - done)


def top_rows(grid: pl.DataFrame) -> list[Row]:
    """The rows among which a header is looked for."""
    return _rows_of(grid.head(min(TOP_ROWS, max(10, 100_000 // grid.width))))


def count_names(rows: list[Row], expected: Sequence[str]) -> list[int]:
    """How many of the expected names each row holds."""
    wanted = set(map(names.normalize_name, expected))
    # Only a figure that is wanted can be a name, and most cells are figures.
    has_figures = any(map(FIGURE.fullmatch, expected))
    return [
        len(
            wanted.intersection(
                names.normalize_name(cell)
                for cell in set(row)
                if cell and (has_figures or not FIGURE.fullmatch(cell))
            )
        )
        if wanted
        else 0
        for row in rows
    ]


def likeliest_header(rows: list[Row], widths: list[int]) -> int:
    """The first row that is mostly filled, unless a fuller row of words heads the figures below it."""
    counts = [sum(map(bool, row)) for row in rows]
    usual_width = Counter(reversed(widths[: len(rows)])).most_common(1)[0][0]
    indices = [
        i for i, row in enumerate(rows) if widths[i] == usual_width or not row[0].startswith(("#", "%", "//"))
    ]
    fullest = max(counts[i] for i in indices if widths[i] <= max(usual_width, widths[indices[0]]))
    # pandas leaves the first column, its index, without a name.
    first = next(i for i in indices if 2 * (counts[i] + (counts[i] == 1 and not rows[i][0])) > fullest)
    fuller = next((i for i in indices if i > first and counts[i] > counts[first]), None)
    if fuller is not None and not any(map(FIGURE.fullmatch, rows[fuller])):
        below = [any(map(FIGURE.fullmatch, row)) for row in rows[fuller + 1 :]]
        if fuller - first < len(below) + 3 and 2 * sum(below) > len(below):
            return fuller
    return first


def without_empty_rows(grid: pl.DataFrame) -> pl.DataFrame:
    first_is_filled = grid.select(_filled(pl.col("0")).all()).item()
    return grid if first_is_filled else grid.filter(_filled(_CELLS))


class _Body:
    """The rows below the header."""

    def __init__(self, top: pl.DataFrame, origin: Origin, header: int | None, hints: Hints) -> None:
        if header is None:
            header = _find_header(top, origin, hints)
        n_titles = 0 if header else _n_titles(top, origin)
        found = top.filter(pl.col(LINE) == header) if header else top[n_titles]
        if found.is_empty():
            raise RarekinError(f"{origin.at(header)} is empty, so {option('header')} can't name it.")
        self._header_line = found[LINE][0] - 1 if n_titles else header
        self._width: int = found[WIDTH][0]
        self._header = _rows_of(found)[0][: self._width] if header else [""] * self._width
        below = top.filter(pl.col(LINE) > self._header_line).head(TOP_ROWS)
        if header and _has_row_names(below, self._header):
            note(f"{origin.at(header)} is one cell short, so the rows' first cells were taken as row names.")
            self._width, self._header = self._width + 1, ["", *self._header]
        named = [index for index, name in enumerate(self._header) if name]
        self._least_width = named[-1] + 1 if named else self._width
        self._names, repeated = _distinct_names(self._header)
        unnamed = frozenset(name for name, given in zip(self._names, self._header, strict=True) if not given)
        self._origin = replace(origin, unnamed=unnamed, repeated_names=repeated)
        if header and _starts_with_units(_rows_of(below.head(10))):
            self._header_line = below[LINE][0]
            note(f"{origin.at(self._header_line)} was left out, as the units of the columns.")
        # A program writes a case with no known values as an empty row. A person spaces a table out with them.
        self._is_laid_out = top[LINE][0] < found[LINE][0] or _is_spaced_out(below)

    def rows(self, grid: pl.DataFrame, empty: pl.DataFrame, share: float) -> RawTable:
        """`empty` has the LINE and WIDTH of the empty rows among those of `grid`."""
        grid = grid.filter(pl.col(LINE) > self._header_line)
        n_lines = len(grid)
        if self._least_width > 1 and len(grid):
            grid = self._without(grid, self._interruptions(grid), "a comment, dashes or a second header")
            grid = self._without(grid, _subtotals(grid), "a total")
        self._refuse_ragged(grid)
        lines = self._whole_lines(empty)
        if self._is_laid_out or len(grid) < n_lines:
            self._without(grid, lines, "an empty row that spaces out the table")
        elif len(lines):
            more = f", like {len(lines) - 1:,} more," if len(lines) > 1 else ""
            note(f"{self._origin.at(lines[0])}{more} has only empty cells, and was read as a row of gaps.")
            grid = pl.concat([grid, lines.to_frame()], how="diagonal").sort(LINE)
        found, gaps = grid.to_dict(), pl.repeat(None, len(grid), dtype=pl.String, eager=True)
        frame = pl.DataFrame({name: found.get(str(index), gaps) for index, name in enumerate(self._names)})
        return RawTable(frame, grid[LINE], self._origin, share)

    def _whole_lines(self, empty: pl.DataFrame) -> pl.Series:
        """The lines of those empty rows that have a cell for each column."""
        return empty.filter(pl.col(LINE) > self._header_line, pl.col(WIDTH) >= self._least_width)[LINE]

    def without_footer(self, grid: pl.DataFrame, empty: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The filled and the empty rows, without the totals, footnotes and padding at the end."""
        grid = grid.filter(pl.col(LINE) > self._header_line)
        rows, lines = _rows_of(grid.tail(_BOTTOM_ROWS)), grid[LINE].tail(_BOTTOM_ROWS).to_list()
        n_above = len(grid) - len(rows)
        # The footer starts at the first row that is no case by its own evidence, if none follows that may be.
        start = len(rows)
        for index in reversed(range(len(rows))):
            filled = [cell for cell in rows[index] if cell]
            if not n_above + index or not filled:
                break
            if self._is_footer(rows[index], grid.head(n_above + index + 1)):
                start = index
            elif (
                not (len(filled) == 1 < self._least_width - 1 or _MAY_BE_TOTAL.fullmatch(filled[0]))
                or (grid[str(rows[index].index(filled[0]))].str.strip_chars() == filled[0]).sum() > 1
            ):
                break
        for row, line in zip(rows[start:], lines[start:], strict=True):
            first = shown(next(filter(None, row)))
            note(f"{self._origin.at(line)} ({first}) was left out, as a total or a footnote.")
        grid = grid.head(n_above + start)
        is_after = pl.col(LINE) > (grid[LINE][-1] if len(grid) else 0)
        if start < len(rows):
            empty = empty.filter(~is_after)
        elif len(padding := self._whole_lines(empty.filter(is_after))) > 1:
            empty = self._without(empty, padding, "an empty row after the table")
        return grid, empty

    def _is_footer(self, row: Row, grid: pl.DataFrame) -> bool:
        """`row` is the last of `grid`."""
        (index, first), *others = filled = [(index, cell) for index, cell in enumerate(row) if cell]
        is_full = len(filled) >= sum(map(bool, self._header))
        if all(FIGURE.fullmatch(cell) for _, cell in filled):
            return _are_totals(grid, [at for at, _ in filled])
        column = grid[str(index)].str.strip_chars()
        if (column == first).sum() > 1:
            return False
        above = [cell for cell in column.tail(TOP_ROWS).to_list()[:-1] if cell]
        # A word below figures, or a sentence below codes. A name of two words below single ones is a name.
        is_out_of_place = len(above) > 2 and (
            all(map(FIGURE.fullmatch, above))
            or (first.count(" ") > 1 and all(re.fullmatch(r"\S*\d\S*", cell) for cell in above))
        )
        n_breaks = "".join(_rows_of(grid[-2])[0]).count("\n") if self._origin.separator else 0
        stands_apart = grid[LINE][-1] > grid[LINE][-2] + n_breaks + 1
        is_sum = bool(re.fullmatch(rf"(?i){_SUM}\W*", first))
        if not others:
            if self._least_width < 2:
                return False
            is_phrase = " " in first or not first[:1].isalnum()
            is_marked = stands_apart or grid[WIDTH][-1] == 1 or is_out_of_place or _REMARK.match(first)
            return is_sum or bool(is_phrase and is_marked)
        figures = [at for at, cell in others if re.search(r"\d", cell)]
        if not _MAY_BE_TOTAL.fullmatch(first) or not figures:
            return False
        if all(FIGURE.fullmatch(cell) or cell.lower() in strings.ALL_MISSING for _, cell in others):
            # A full row may belong to a category named "total" or "average", unless its figures bear it out.
            if is_out_of_place or (not is_full and (is_sum or stands_apart)):
                return True
            # Of a long table only the last batch is at hand, so its sums can't be checked.
            if is_sum and len(grid) > TOP_ROWS and any(_ends_highest(grid[str(at)]) for at in figures[:10]):
                return True
        elif is_out_of_place and _TOTAL.fullmatch(first):
            return True
        return _are_totals(grid, figures, first)

    def _interruptions(self, grid: pl.DataFrame) -> pl.Series:
        """The lines of comments, rows of dashes, and the header where it comes again."""
        first = pl.col("0").fill_null("").str.strip_chars()
        suspects = grid.filter(first.str.contains("^(#|-*$)") | (first == self._header[0]))
        if suspects.is_empty():
            return suspects[LINE]
        cells = pl.concat_str(_CELLS.fill_null("").str.strip_chars())
        # A spreadsheet pads a comment with empty cells, and #12 alone may be an id.
        is_comment = first.str.starts_with("#") & (
            (pl.col(WIDTH) == 1) | (first.str.starts_with("# ") & (cells == first))
        )
        # Single dashes are gaps.
        is_rule = cells.str.contains("^-+$") & (
            pl.any_horizontal(_CELLS.str.contains("--")) | (pl.col(WIDTH) < self._least_width)
        )
        return suspects.filter(is_comment | is_rule | (cells == "".join(self._header)))[LINE]

    def _without(self, grid: pl.DataFrame, lines: pl.Series, what: str) -> pl.DataFrame:
        if lines.is_empty():
            return grid
        more = f", like {len(lines) - 1:,} more" if len(lines) > 1 else ""
        note(f"{self._origin.at(lines[0])} was left out{more}: it is {what}.")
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
                f"{self._width}. {advice}; or, if the layout was misjudged, give {option('separator')} or "
                f"{option('header')}."
            )


def _subtotals(grid: pl.DataFrame) -> pl.Series:
    """The lines of totals among the rows: "Subtotal", or "North Total" below North's rows.

    A category may be called Total. But totals hold only figures, and leave empty a column that cases fill.
    """
    for name in grid.columns[: min(3, grid.width - 2)]:
        if not grid[name].str.contains(f"(?i){_SUM}").any():
            continue
        cell = pl.col(name).str.strip_chars()
        group = cell.str.extract(rf"(?i)^(?:{_SUM}\W*(.*)|.*)$").fill_null(
            cell.str.extract(rf"(?i)^(.*?)\W+{_SUM}\W*$")
        )
        is_total = grid.select((group == "") | (group == cell.shift())).to_series().fill_null(False)
        totals, cases = grid.filter(is_total).drop(name), grid.filter(~is_total).drop(name)
        if 0 < len(totals) < len(cases):
            n_filled = [rows.select(_CELLS.str.contains(r"\S").sum()).row(0) for rows in (totals, cases)]
            has_words = totals.select(pl.any_horizontal(_CELLS.str.contains(r"^\W*\p{L}").any())).item()
            if not has_words and any(a == 0 and b > 0.9 * len(cases) for a, b in zip(*n_filled, strict=True)):
                return totals[LINE]
    return grid[LINE].clear()


def _are_totals(grid: pl.DataFrame, columns: list[int], label: str = "") -> bool:
    """Whether the last row's figures in `columns` are the others' sums, or their means if `label` says so."""
    is_mean = bool(re.match("(?i)average|avg|mean", label))
    is_plain = bool(re.fullmatch(rf"(?i)(?:{_SUM}|average|avg|mean)\W*", label))
    digits = [_matching_digits(grid[str(at)], is_mean, is_plain) for at in columns[:10]]
    if is_plain and not is_mean:
        return any(digits)
    return (is_plain or sum(digits) >= _CONVINCING_DIGITS) and 2 * sum(map(bool, digits)) >= len(digits)


def _matching_digits(column: pl.Series, is_mean: bool, is_plain: bool) -> int:
    """The significant digits of the last figure if it is the sum, or the mean, of the others. Else 0."""
    for figures in parse_numbers(strings.trimmed(column)).values.readings.values():
        above, last = figures[:-1], figures[-1]
        # Totals are rounded. But with no plain label, only an exact one of several figures is evidence.
        fewest, tolerance = (2, 0.002) if is_plain else (3, 1e-6)
        if last and (n_terms := (above != 0).sum()) >= fewest:
            expected = above.sum() / (above.count() if is_mean else 1)
            if math.isclose(last, expected, rel_tol=tolerance):
                is_far_out = n_terms >= 10 and (above.abs() < abs(last)).all()
                return _CONVINCING_DIGITS if is_far_out else len(re.sub(r"\D", "", f"{last:.12g}").strip("0"))
    return 0


def _ends_highest(column: pl.Series) -> bool:
    sizes = parse_numbers(strings.trimmed(column)).values.by(None).abs()
    return bool(sizes[-1] and (sizes[:-1] < sizes[-1]).all())


def _n_titles(top: pl.DataFrame, origin: Origin) -> int:
    """The number of titles and remarks above rows that have no header."""
    rows = top_rows(top)
    widths, lines = top[WIDTH].head(len(rows)).to_list(), top[LINE]
    usual_width = Counter(reversed(widths)).most_common(1)[0][0]
    figures = [{index for index, cell in enumerate(row) if FIGURE.fullmatch(cell)} for row in rows]
    numeric = set.intersection(*figures[len(rows) // 2 :][:10]) if len(rows) > 2 else set()

    def is_title(index: int) -> bool:
        filled = {
            at for at, cell in enumerate(rows[index]) if cell and cell.lower() not in strings.ALL_MISSING
        }
        has_odd_words = bool(numeric & filled - figures[index])
        if widths[index] != usual_width:
            return has_odd_words or (len(filled) == 1 and not figures[index])
        return len(filled) == 1 < usual_width and (has_odd_words or lines[index + 1] > lines[index] + 1)

    count = next((index for index in range(len(rows) - 1) if not is_title(index)), len(rows) - 1)
    if count:
        note(f"{origin.at(lines[count])} was taken as the first row, and the text above it left out.")
    return count


def _has_row_names(below: pl.DataFrame, header: Row) -> bool:
    """Whether each row starts with a name of its own that the header has no cell for, as R writes them."""
    rows = below.filter(pl.col(WIDTH) > 1)
    if len(rows) < 2 or not (rows[WIDTH] == len(header) + 1).all():
        return False
    first, second, last = (strings.trimmed(rows[str(at)]).drop_nulls() for at in (0, 1, len(header)))
    # Under a header that starts with an id, the extra cell more likely comes from an unquoted separator.
    names_the_first = re.search(r"(?i)(?<![a-z])id$", header[0]) and second.n_unique() < len(rows)
    return first.n_unique() == len(rows) and len(last) > 0 and not names_the_first


def _is_spaced_out(rows: pl.DataFrame) -> bool:
    """Whether an empty row can't be a case: every case starts with an id, or every other row is empty."""
    if len(rows) > 5 and (rows[LINE].diff() > 1).all():
        return True
    first = rows["0"].fill_null("").str.strip_chars()
    if len(rows) < 3 or not first.str.contains(r"^[\w-]*\d[\w-]*$").all() or first.is_duplicated().any():
        return False
    if first.str.contains(r"^0\d|^\p{L}").any():
        return True
    return len(rows) >= 10 and (first.cast(pl.Int64, strict=False).diff() == 1).sum() > len(rows) // 2


def _find_header(top: pl.DataFrame, origin: Origin, hints: Hints) -> int:
    rows, learned = top_rows(top), hints.layout.header
    index = likeliest_header(rows, top[WIDTH].head(len(rows)).to_list())
    hits = count_names(rows, hints.names)
    # The line that `fit` was given holds, unless the names stand elsewhere.
    if learned == 0 and not any(hits):
        return 0
    in_learned = count_names(_rows_of(top.filter(pl.col(LINE) == learned)), hints.names) if learned else []
    if learned and sum(in_learned) >= max(1, *hits):
        return learned
    if any(hits):
        # A title may hold a wanted name too, so the fuller row wins a tie.
        if hits[index] < max(hits):
            index = max(range(len(rows)), key=lambda i: (hits[i], sum(map(bool, rows[i])), -i))
    elif _holds_values(rows[index], rows[index + 1 :]):
        line = top[LINE][index]
        raise RarekinError(
            f"{origin.at(line)} seems to hold values, not the names of columns. Give {option('header', 0)} "
            f"if there are no names (they become column_1, column_2 and so on), or {option('header', line)} "
            "if these are names."
        )
    header: int = top[LINE][index]
    if index:
        advice = f"If that is wrong, give {option('header')}."
        note(f"{origin.at(header)} was taken as the header, and what is above it left out. {advice}")
    return header


def _holds_values(row: Row, below: list[Row]) -> bool:
    figures = [cell for cell in row if FIGURE.fullmatch(cell)]
    labels = [(index, cell) for index, cell in enumerate(row) if cell and not FIGURE.fullmatch(cell)]
    if labels:
        others = [other for other in below if other != row]
        recurring = sum(any(other[index] == cell for other in others) for index, cell in labels)
        return recurring > (0 if figures else max(1, len(labels) // 2))
    # Columns may be numbered, or named after years.
    start = int(figures[0]) if re.fullmatch("[01]|(19|20)[0-9][0-9]", figures[0]) else None
    return start is None or figures != [str(start + step) for step in range(len(figures))]


def _starts_with_units(rows: list[Row]) -> bool:
    """Whether the first row has nothing but units such as kg and (EUR), each above a column of figures."""
    if len(rows) < 2:
        return False
    units = {index: cell for index, cell in enumerate(rows[0]) if cell}
    return (
        len(rows[0]) > 1
        and all(_UNIT.fullmatch(cell) and not FIGURE.fullmatch(cell) for cell in units.values())
        and not strings.ALL_MISSING.issuperset(map(str.lower, units.values()))
        and all(2 * sum(bool(FIGURE.match(row[index])) for row in rows) >= len(rows) for index in units)
    )


def _distinct_names(header: Row) -> tuple[list[str], tuple[str, ...]]:
    """A name for each column, and the names that the header has more than once."""
    given = list(map(names.tidy, header))
    taken, distinct = set(given), dict[str, None]()
    for index, name in enumerate(given):
        if not name or name in distinct:
            name = f"column_{index + 1}"
            while name in taken:
                name += "_"
        distinct[name] = None
    return list(distinct), tuple(name for name, count in Counter(given).items() if name and count > 1)


def _rows_of(grid: pl.DataFrame) -> list[Row]:
    return [[(cell or "").strip() for cell in row] for row in grid.drop(LINE, WIDTH).iter_rows()]


def _filled(cells: pl.Expr) -> pl.Expr:
    return pl.any_horizontal(cells.str.contains(r"[^\s\x1a\x1c-\x1f]")).fill_null(False)
