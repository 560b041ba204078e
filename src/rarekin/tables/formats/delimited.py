"""Reads text with a row on each line: CSV, TSV, space-separated values and JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest
from typing import Any

import polars as pl

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.tables.formats.layout import FIGURE, LINE, WIDTH, CellGrid, Row, count_names, rows_under_header
from rarekin.tables.formats.opening import Source
from rarekin.tables.parsing.dates import parse_dates
from rarekin.tables.parsing.patterns import written_dates
from rarekin.tables.parsing.raw import Origin, RawTable

BLOCK_CHARACTERS = 2 << 20
AS_JSON_LINES = "Save the table as JSON Lines, with one object for each row on a line of its own, or as CSV."

# In a tie the comma loses, being the likeliest to stand inside a cell.
_SEPARATORS = "\t;|,"
# Cells rarely hold these, so many programs write them with no quoting.
_UNQUOTED = "\t|"
_SAMPLE_ROWS = 200


def read_delimited(source: Source) -> Iterator[RawTable]:
    start, separator = source.start, source.options.separator
    if declared := re.match(r'"?sep=([\t -~])"?(?=[\r\n])', start):  # Excel's way to declare it
        separator, start = separator or declared[1], start[declared.end() :]
    separator = separator or _detect_separator(source, start)
    origin = Origin(source.name, separator=separator)
    grids = _Splitter(source, origin, separator, _is_padded(start, separator)).grids(start)
    return rows_under_header(grids, origin, source.options.header, source.hints)


def _detect_separator(source: Source, block: str) -> str:
    samples = {mark: _sample(block, mark) for mark in _SEPARATORS}
    best = max(
        samples,
        key=lambda mark: (_regularity(samples[mark]), mark == "," and not _regularity(samples[mark])[0]),
    )
    n_regular, width = _regularity(samples[best])

    def n_names(rows: list[Row]) -> int:
        return max(count_names(rows[:100], source.hints.names), default=0)

    if (learned := source.hints.layout.separator) not in (None, best):
        rows = _sample(block, learned)
        if _regularity(rows)[0] and (n_names(rows), _regularity(rows)[1]) >= (n_names(samples[best]), width):
            return learned
    # Spaces also stand inside cells, so they are tried last: where nothing else cuts the header or the rows.
    is_aligned = (
        best == "\t" and 2 * sum(bool(re.search(r"\d  +-?\d", row[0])) for row in samples[best]) > n_regular
    )
    if n_regular and len(samples[best][0]) > 1 and not is_aligned:
        return best
    rows = _sample(block, " ")
    n_spaced, width = _regularity(rows)
    n_spaced += block.startswith('"') and len(rows) > 1 and len(rows[0]) == width - 1  # R's header
    figures = [sum(bool(FIGURE.fullmatch(cell)) for cell in row) for row in rows]
    looks_spaced = 2 * sum(count >= (1 if width > 2 else 2) for count in figures) >= len(rows) - 1
    if n_spaced < max(0.8 * len(rows), n_regular + (not is_aligned), 2) or n_names(rows) < n_names(
        samples[best]
    ):
        return best
    last = pl.Series([" ".join(row) for row in rows[1:][-5:]])
    are_dates = parse_dates(last).readable.all() or (
        width == 3 and written_dates(last) and last[0].endswith(".")
    )
    if are_dates or not (looks_spaced or n_names(rows) > n_names(samples[best])):
        return best
    note(f"{source.name} was split at spaces. If that is wrong, give its {option('separator')}.")
    return " "


def _spaced(text: str) -> str:
    """Where spaces separate cells, so do tabs, and those at the end of a line start no cell."""
    return re.sub(r"(?<! ) ++(?=[\r\n]|$)", "", text.replace("\t", " "))


def _sample(block: str, separator: str, is_quoted: bool = True) -> list[Row]:
    """The first rows. Where a stray quote seems to swallow some, they are also split with no quoting."""
    rows: list[Row] = []
    lines: Iterator[str] = io.StringIO(block, newline="")
    is_spaced = separator == " "
    reader = csv.reader(
        map(_spaced, lines) if is_spaced else lines,
        delimiter=separator,
        skipinitialspace=is_spaced,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
    )
    try:
        rows.extend(islice((row for row in reader if "".join(row).strip()), _SAMPLE_ROWS))
        swallows = separator in _UNQUOTED and any(separator in c and "\n" in c for row in rows for c in row)
    except csv.Error:
        swallows = separator in _UNQUOTED
    if swallows and is_quoted:
        return max(rows, _sample(block, separator, is_quoted=False), key=lambda found: _regularity(found)[0])
    return rows


def _regularity(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number. Zeros if too few have several."""
    widths = Counter(map(len, rows))
    count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
    return (count, width) if 4 * count > len(rows) else (0, 0)


def _is_padded(block: str, separator: str) -> bool:
    """Whether a space follows the separator throughout, and so is no part of an id."""
    rows = [row for row in _sample(block, separator) if len(row) > 1 and row[1]]
    return separator == " " or 2 * sum(row[1].startswith(" ") for row in rows) > len(rows)


class _Splitter:
    """polars splits regular blocks. It can't say which line is ragged, so the csv module takes the rest."""

    def __init__(self, source: Source, origin: Origin, separator: str, padded: bool) -> None:
        self._source, self._origin, self._separator, self._padded = source, origin, separator, padded
        self._lines_done, self._width, self._has_strays = 0, 0, False
        self._reader = partial(csv.reader, delimiter=separator, skipinitialspace=padded)

    def grids(self, block: str) -> Iterator[CellGrid]:
        # Each batch costs something for every column, so a wide table gets larger ones.
        self._width = _regularity(_sample(block[: 1 << 18], self._separator))[1]
        size = BLOCK_CHARACTERS * min(1 + self._width // 300, 16)
        if size > BLOCK_CHARACTERS:
            block += self._source.block(size)
        while block:
            regular = None if self._padded else self._split_regular(block)
            for frame in self._split_any(block, size) if regular is None else [regular]:
                yield CellGrid(frame, self._source.share_read())
            block = self._source.block(size)

    def _split_regular(self, block: str) -> pl.DataFrame | None:
        mark = f"\\x{ord(self._separator):02x}"
        cell = f'(?:"(?:[^"]|"")*"|[^"\\r{mark}]*)'
        lines = pl.Series([block.removesuffix("\n")]).str.split("\n")[0]
        if not lines.str.contains(f"^{cell}(?:{mark}{cell})*\\r?$").all():
            return None
        bare = lines.str.replace_all('"[^"]*"', "") if '"' in block else lines
        widths = bare.str.count_matches(self._separator, literal=True).cast(pl.Int64) + 1
        if widths.n_unique() > 1 or widths[0] == 1:
            return None
        _require_width(widths[0], self._origin)
        frame = pl.read_csv(
            # The mark keeps polars from taking text that starts like a zlib stream for one.
            block.encode("utf-8-sig", errors="replace"),
            has_header=False,
            separator=self._separator,
            schema={str(column): pl.String for column in range(widths[0])},
        )
        first = self._lines_done + 1
        self._lines_done += len(lines)
        return frame.with_columns(pl.int_range(first, self._lines_done + 1).alias(LINE), widths.alias(WIDTH))

    def _split_any(self, block: str, most_cells: int) -> Iterator[pl.DataFrame]:
        rows: list[Row] = []
        numbers: list[int] = []
        widest = 0
        for number, row in self._records(block):
            _require_width(len(row), self._origin)
            rows.append(row)
            numbers.append(number)
            widest = max(widest, len(row))
            if widest * len(rows) > min(most_cells, 2 * BLOCK_CHARACTERS):
                yield _frame_of(rows, numbers)
                rows, numbers, widest = [], [], 0
        if rows:
            yield _frame_of(rows, numbers)

    def _records(self, block: str) -> Iterator[tuple[int, Row]]:
        lines = io.StringIO(_spaced(block) if self._separator == " " else block, newline="").readlines()

        def lines_from(start: int) -> Iterator[str]:
            yield from map(lines.__getitem__, range(start, len(lines)))
            # A quoted line break may carry the last record past the block.
            for line in iter(self._source.line, ""):
                lines.append(line)
                yield line
            yield "\n"  # It shows up a quote that is still open in the file's last line.

        start, reader = 0, self._reader(lines_from(0))
        while start < len(lines):
            before, fault = reader.line_num, None
            try:
                row = next(reader)
                if reader.line_num > before + 1:
                    # Leniency within a line is harmless. Across lines, a stray quote would swallow rows.
                    next(self._reader(lines[start : start + reader.line_num - before], strict=True))
            except csv.Error as error:
                row, fault = [], error
            number, n_lines = self._lines_done + start + 1, reader.line_num - before
            is_odd = n_lines > 1 or len(row) != self._width
            if is_odd and self._has_stray_quote(lines[start : start + n_lines], is_closed=not fault):
                if not self._has_strays:
                    note(f'{self._origin.at(number)} has a stray quote ("), which was read as text.')
                self._has_strays = True
                row, n_lines, reader = self._unquoted(lines[start]), 1, self._reader(lines_from(start + 1))
            elif fault:
                cause = 'opens a quote (") that is never closed properly. Close it, or remove it'
                if "field limit" in str(fault):
                    cause = (
                        f"is longer than rarekin's limit of {limits.CELL_CHARACTERS:,} characters, or {cause}"
                    )
                raise RarekinError(f"{self._origin.at(number)}: a cell {cause}.")
            if row:
                yield number, row
            start += n_lines
        self._lines_done += start

    def _has_stray_quote(self, lines: list[str], is_closed: bool) -> bool:
        """Whether the lines that quoting makes one record are whole rows if quotes are plain characters."""
        if '"' not in lines[0] or len(self._unquoted(lines[0])) != self._width:
            return False
        rows = [row for row in map(self._unquoted, lines) if len(row) == self._width]
        if self._separator in _UNQUOTED:
            return not is_closed or 2 * len(rows) > len(lines)
        # Lines of prose may hold the right number of commas, but not a column of figures.
        has_figures = any(all(map(FIGURE.fullmatch, column)) for column in zip(*rows, strict=True))
        return is_closed and has_figures and 2 * len(rows) > max(len(lines), 4)

    def _unquoted(self, line: str) -> Row:
        return line.rstrip("\r\n").split(self._separator)


def _require_width(width: int, origin: Origin) -> None:
    if width > limits.COLUMNS:
        limits.require(width, limits.COLUMNS, f"The number of columns in {origin.name}")


def _frame_of(rows: list[Row], numbers: list[int]) -> pl.DataFrame:
    columns = [pl.Series(str(index), cells, pl.String) for index, cells in enumerate(zip_longest(*rows))]
    return pl.DataFrame([*columns, pl.Series(LINE, numbers), pl.Series(WIDTH, list(map(len, rows)))])


def read_json_lines(source: Source) -> Iterator[RawTable]:
    """Each batch has a column for every key so far. polars' reader refuses NaN, and can't name a bad line."""
    origin, keys, done = Origin(source.name), dict[str, Any](), 0.0
    lines = source.numbered_lines()
    while True:
        rows: dict[int, dict[str, Any]] = {}
        size = 0
        for number, line in lines:
            try:
                rows[number] = row = json.loads(line)
                keys.update(row.items())
            except (ValueError, AttributeError, RecursionError):
                raise RarekinError(f"{origin.at(number)} is no JSON object. {AS_JSON_LINES}") from None
            _require_width(len(keys), origin)
            size += len(line)
            if max(size / 4, len(keys) * len(rows)) > BLOCK_CHARACTERS:
                break
        if not rows:
            return
        if len(rows) == 1 and not done and all(isinstance(value, dict | list) for value in keys.values()):
            raise RarekinError(f"{source.name} is one JSON document. {AS_JSON_LINES}")
        frame = pl.DataFrame({key: _json_column([row.get(key) for row in rows.values()]) for key in keys})
        yield RawTable(frame, pl.Series(list(rows)), origin, source.share_read() - done)
        done = source.share_read()


def _json_column(cells: list[Any]) -> pl.Series:
    """Numbers as numbers. Anything else as text, to be inferred like the cells of a CSV file."""
    types = set(map(type, cells)) - {type(None)}
    if types <= {int, float}:
        with suppress(OverflowError, TypeError):
            return pl.Series(cells, dtype=pl.Float64 if float in types else pl.Int64)
    text = [c if c is None or type(c) is str else json.dumps(c, ensure_ascii=False) for c in cells]
    return pl.Series(text, dtype=pl.String)
