"""Splits CSV and TSV text into a grid of cells, a block at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, zip_longest

import polars as pl

from rarekin import limits
from rarekin.errors import RarekinError
from rarekin.tables.formats.layout import LINE, WIDTH, CellGrid, cells_under_header
from rarekin.tables.formats.sources import Text
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.raw import Origin, RawTable

BLOCK_CHARACTERS = 2 << 20

# In a tie the comma loses, being the likeliest to stand inside a cell.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200


def read_delimited(
    text: Text, start: str, options: ReadOptions, expected: Sequence[str]
) -> Iterator[RawTable]:
    """`start` is the block that has been taken from `text` already."""
    separator = options.separator
    if hint := re.match(r'"?sep=([\t -~])"?(?=[\r\n])', start):  # Excel's way to declare it
        separator, start = separator or hint[1], start[hint.end() :]
    separator = separator or max(_SEPARATORS, key=lambda mark: _regularity(start, mark))
    origin = Origin(text.source.name, separator=separator)
    splitter = _Splitter(text, origin, separator, _is_padded(start, separator))
    return cells_under_header(splitter.grids(start), origin, options.header, expected)


def _sample(block: str, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        reader = csv.reader(io.StringIO(block, newline=""), delimiter=separator)
        rows.extend(islice((row for row in reader if "".join(row).strip()), _SAMPLE_ROWS))
    return rows


def _regularity(block: str, separator: str) -> tuple[int, int]:
    """How many rows this separator cuts into one number of cells, and that number."""
    widths = Counter(map(len, _sample(block, separator)))
    rows, width = max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))
    return (rows, width) if 4 * rows > widths.total() else (0, separator == ",")


def _is_padded(block: str, separator: str) -> bool:
    """Whether a space follows the separator by habit, and so is no part of an id."""
    rows = [row for row in _sample(block, separator) if len(row) > 1 and row[1]]
    return separator == " " or 2 * sum(row[1].startswith(" ") for row in rows) > len(rows)


class _Splitter:
    """polars splits regular blocks. It can't say which line is ragged, so the csv module takes the rest."""

    def __init__(self, text: Text, origin: Origin, separator: str, padded: bool) -> None:
        self._text, self._origin, self._separator, self._padded = text, origin, separator, padded
        self._lines_done = 0

    def grids(self, block: str) -> Iterator[CellGrid]:
        while block:
            regular = None if self._padded else self._split_regular(block)
            for frame in self._split_any(block) if regular is None else [regular]:
                yield CellGrid(frame, self._text.source.share_read())
            block = self._text.block(BLOCK_CHARACTERS)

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
        self._require_width(widths[0])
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

    def _split_any(self, block: str) -> Iterator[pl.DataFrame]:
        rows: list[list[str]] = []
        numbers: list[int] = []
        widest = 0
        for number, row in self._records(block):
            self._require_width(len(row))
            rows.append(row)
            numbers.append(number)
            widest = max(widest, len(row))
            if widest * len(rows) > BLOCK_CHARACTERS:
                yield _frame_of(rows, numbers)
                rows, numbers, widest = [], [], 0
        if rows:
            yield _frame_of(rows, numbers)

    def _records(self, block: str) -> Iterator[tuple[int, list[str]]]:
        lines = io.StringIO(block, newline="").readlines()
        in_block = len(lines)

        def overrun() -> Iterator[str]:
            """A quoted line break may carry the last record past the block."""
            for line in iter(self._text.line, ""):
                lines.append(line)
                yield line

        reader_of = partial(csv.reader, delimiter=self._separator, skipinitialspace=self._padded)
        # The extra line end shows up a quote that is still open in the file's last line.
        reader = reader_of(chain(lines[:], overrun(), ["\n"]))
        start = 0
        try:
            while start < in_block:
                row = next(reader)
                if reader.line_num > start + 1:
                    # Leniency within a line is harmless. Across lines, a stray quote would swallow rows.
                    next(reader_of(lines[start : reader.line_num], strict=True))
                if row:
                    yield self._lines_done + start + 1, row
                start = reader.line_num
        except csv.Error as error:
            fault = 'opens a quote (") that is never closed properly. Close it, or remove it'
            if "field limit" in str(error):
                fault = f"is longer than rarekin's limit of {limits.CELL_CHARACTERS:,} characters, or {fault}"
            raise RarekinError(f"{self._origin.at(self._lines_done + start + 1)}: a cell {fault}.") from None
        self._lines_done += start

    def _require_width(self, width: int) -> None:
        if width > limits.COLUMNS:
            limits.require(width, limits.COLUMNS, f"The number of columns in {self._origin.name}")


def _frame_of(rows: list[list[str]], numbers: list[int]) -> pl.DataFrame:
    columns = [pl.Series(str(place), cells, pl.String) for place, cells in enumerate(zip_longest(*rows))]
    return pl.DataFrame([*columns, pl.Series(LINE, numbers), pl.Series(WIDTH, list(map(len, rows)))])
