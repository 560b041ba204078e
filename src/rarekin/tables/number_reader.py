"""Reads the number columns of a file, settling each one's decimal mark and unit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from rarekin.tables import dates, words
from rarekin.tables.cells import Cells
from rarekin.tables.columns import Column, kind_of
from rarekin.tables.conventions import Convention, TwoWays
from rarekin.tables.numbers import (
    CURRENCY,
    Numbers,
    hundredths,
    parse_numbers,
    plain_numbers,
    sizes,
    unit_key,
)
from rarekin.tables.options import DECIMALS
from rarekin.tables.written import REMEDY, WrittenColumns

_DATES_FOR_NUMBERS = (
    "which is a date, but the training rows had numbers there. If those were a spreadsheet's dates, format "
    "them as dates and fit again. If not, correct this cell."
)


class NumberReader:
    def __init__(self, written: WrittenColumns) -> None:
        self._written = written
        self._marks = Convention(written.options.decimal, "Give --decimal point or --decimal comma.")
        self._trust_others = not written.has_both({*DECIMALS})
        self._in_hundredths: dict[tuple[str, bool], bool] = {}
        self.seen: dict[str, Column] = {}

    def read(self, cells: Cells, names: Sequence[str]) -> Iterator[pl.Series]:
        """Each column as Float64. `seen` gains the marks and units that were met."""
        stored = {name: cells.frame[name] for name in names}
        texts = [
            words.as_text(column)
            for column in stored.values()
            if kind_of(column.dtype) not in ("number", "boolean")
        ]
        plain = plain_numbers(pl.DataFrame(texts))
        parsed = {text.name: plain.get(text.name) or self._parse(cells, text.name) for text in texts}
        self._marks.observe({name: numbers.values for name, numbers in parsed.items()})
        for name, column in stored.items():
            if name in parsed:
                yield self._settled(cells, name, parsed.pop(name))
            else:
                values = self._without_marked_gaps(name, column.cast(pl.Float64).fill_nan(None))
                yield self._on_learned_scale(cells, name, values, is_percent=False)

    def _parse(self, cells: Cells, name: str) -> Numbers:
        text = self._written.text(cells, name)
        numbers = parse_numbers(text)
        if (strays := text.is_not_null() & ~numbers.values.readable).any():
            are_dates = dates.parse_dates(text.filter(strays)).readable.all()
            if are_dates and self._written.columns[name].size is not None:
                cells.refuse(name, strays, _DATES_FOR_NUMBERS)
            cells.refuse(name, strays, f"which is not a number. {REMEDY}")
        return numbers

    def _settled(self, cells: Cells, name: str, numbers: Numbers) -> pl.Series:
        ways = numbers.values
        mark = self._marks.evident(name, self._trust_others) or self._likely_mark(cells, name, ways)
        values = self._without_marked_gaps(name, self._marks.read(cells, name, ways, mark))
        if len(ways.shown) > 1:
            remark = "with a decimal comma, though others have a point."
            self._written.note_once(cells, name, ways.only_by("comma"), remark)
        elif mark == "comma" and cells.origin.separator == "," and not self._marks.is_shown(name):
            # Between commas a decimal comma is rare, and another column's "1,2" may be a list.
            remark = f"and was read with a decimal comma, as other cells have one. {self._marks.advice}"
            self._written.note_once(cells, name, ways.doubtful, remark)
        unit = self._unit(cells, name, numbers.units, values)
        known = self.seen.get(name, self._written.columns[name])
        self.seen[name] = replace(known, style=mark, unit=unit or known.unit)
        return self._on_learned_scale(cells, name, values, is_percent=unit == "%")

    def _without_marked_gaps(self, name: str, values: pl.Series) -> pl.Series:
        """--missing -999 covers -999.0 too."""
        if not (gaps := self._written.marked_gaps(name)):
            return values
        marks = pl.Series(sorted(gaps)).cast(pl.Float64, strict=False).drop_nulls()
        return values.set(values.is_in(marks.implode()).fill_null(False), None)

    def _likely_mark(self, cells: Cells, name: str, ways: TwoWays) -> str | None:
        """The decimal mark of a column, in a file that doesn't show it."""
        column, separator = self._written.columns[name], cells.origin.separator
        if self._written.habit and column.style:
            return column.style
        if not ways.is_doubtful:
            return None
        has_commas = words.as_text(cells.frame[name]).filter(ways.doubtful).str.contains(",").any()
        if separator == "," or (separator != ";" and not has_commas):
            return "point"
        if column.size is None:
            return None
        mark = min(DECIMALS, key=lambda mark: _remoteness(ways.by(mark), column))
        remark = f"and was read with a decimal {mark}, which suits the training rows. {self._marks.advice}"
        self._written.note_once(cells, name, ways.doubtful, remark)
        return mark

    def _unit(self, cells: Cells, name: str, units: pl.Series | None, values: pl.Series) -> str | None:
        """The one sign or unit that the column's numbers carry."""
        if units is None or (units := units.set(values.is_null(), None)).count() == 0:
            return None
        unit: str = units.drop_nulls().mode().sort()[0]
        column = self.seen.get(name, self._written.columns[name])
        if column.unit and unit_key(column.unit) != unit_key(unit):
            cells.refuse(name, units == unit, f"but was in {column.unit} before. Write it in one unit.")
        keys = {found: unit_key(found) for found in units.drop_nulls().unique()}
        odd = units.replace(keys) != unit_key(unit)
        if not units.str.contains(f"^{CURRENCY}$").all():
            odd = odd.fill_null(values != 0)
            if unit != "%" and column.size and not column.unit:
                remark = "though the training rows had no unit. Check that they were in this one."
                self._written.note_once(cells, name, units == unit, remark)
        if odd.any():
            bare = units.is_null() & odd.fill_null(False)
            if 2 * bare.sum() > values.count():
                cells.refuse(name, units.is_not_null(), f"but its other numbers have no such sign. {REMEDY}")
            cells.refuse(name, odd, f"but its other numbers are in {unit}. Write them all in one unit.")
        return unit

    def _on_learned_scale(self, cells: Cells, name: str, values: pl.Series, is_percent: bool) -> pl.Series:
        """12% is 0.12. But if only one of two files has the sign, the other may say 0.12 or 12."""
        column = self._written.columns[name]
        if column.largest is None or is_percent == (column.unit == "%") or not (found := sizes(values)):
            return hundredths(values) if is_percent else values
        if (name, is_percent) not in self._in_hundredths:
            # Bare numbers that lie among the training values stand as they are, however few rows there are.
            is_open = is_percent or found.largest > 1.5 * column.largest
            divide = is_open and _remoteness(values / 100, column) < _remoteness(values, column)
            self._in_hundredths[name, is_percent] = divide
            if divide or is_percent:
                how = "hundredths" if divide else "if it had no per cent sign"
                remark = f"and was read as {how}, which suits the training rows."
                self._written.note_once(cells, name, values != 0, remark)
        return hundredths(values) if self._in_hundredths[name, is_percent] else values


def _remoteness(values: pl.Series, column: Column) -> float:
    found = sizes(values)
    return abs(math.log(found.median) - math.log(column.size)) if found and column.size else math.inf
