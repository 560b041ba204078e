"""Turns a file's cells into the values of columns whose kinds are known."""

import math
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from rarekin.tables import dates, words
from rarekin.tables.cells import Cells, note
from rarekin.tables.columns import Column, kind_of
from rarekin.tables.conventions import Convention, TwoWays
from rarekin.tables.numbers import CURRENCY, Numbers, hundredths, parse_numbers, plain_numbers, typical_size
from rarekin.tables.options import ReadOptions

_REMEDY = "Correct it, or give it with --missing if it stands for a gap."


class Converter:
    """Converts the batches of one file, and reads them all alike.

    `columns` go by the file's own names. `habit` says that the file has the separator of the one that they
    were learned from, so that their styles hold unless it shows others.
    """

    def __init__(self, columns: Mapping[str, Column], options: ReadOptions, habit: bool = False) -> None:
        self._columns, self._options, self._habit = columns, options, habit
        self._decimals = Convention(options.decimal, "Give --decimal point or --decimal comma.")
        self._orders = Convention(options.dates, "Give --dates dmy (day first) or --dates mdy (month first).")
        # Where the first file mixed styles, one column says nothing about another.
        styles = {column.style for column in columns.values()}
        self._one_mark, self._one_order = not styles >= {"point", "comma"}, not styles >= {"dmy", "mdy"}
        self._in_hundredths: dict[tuple[str, bool], bool] = {}
        self._noted: set[tuple[str, str]] = set()
        self.seen = dict(columns)

    def convert(self, cells: Cells) -> pl.DataFrame:
        """Numbers become Float64 and dates Datetime. `seen` gains the styles and units that were met."""
        written = {
            name: column
            for name, column in self._columns.items()
            if kind_of(cells.frame[name].dtype) == "text"
        }
        numbers = {
            name: self._parse_numbers(cells, name) for name in written if written[name].kind == "number"
        }
        moments = {name: self._parse_dates(cells, name) for name in written if written[name].kind == "date"}
        self._decimals.observe({name: parsed.values for name, parsed in numbers.items()})
        self._orders.observe(moments)

        converted = []
        for name in self._columns:
            if name in numbers:
                values = self._written_numbers(cells, name, numbers.pop(name))
            elif name in moments:
                values = self._written_dates(cells, name, moments.pop(name))
            else:
                values = self._plain(cells, name)
            converted.append(values.alias(name))
        return pl.DataFrame(converted)

    def _own_gaps(self, name: str) -> set[str]:
        return {*self._columns[name].missing, *(word.strip().lower() for word in self._options.missing)}

    def _gaps(self, name: str) -> set[str]:
        return self._own_gaps(name) | words.GAPS | words.DOUBTFUL_GAPS

    def _text(self, cells: Cells, name: str) -> pl.Series:
        return words.trimmed(words.as_text(cells.frame[name]), self._gaps(name))

    def _note(self, cells: Cells, name: str, where: pl.Series, remark: str) -> None:
        if (name, remark) not in self._noted and where.any():
            self._noted.add((name, remark))
            note(f"{cells.quote(name, where)}, {remark}")

    def _plain(self, cells: Cells, name: str) -> pl.Series:
        """A column that can be read in one way only."""
        column, stored = self._columns[name], cells.frame[name]
        stored_kind = kind_of(stored.dtype)
        if column.kind == "other":
            return stored
        if column.kind == "id":
            return words.as_text(stored).replace("", None)
        if column.kind in ("text", "label"):
            gaps = self._gaps(name) if column.kind == "text" else self._own_gaps(name) | words.GAPS
            return words.respelled(words.as_text(stored), column.categories, gaps)
        if column.kind == "number" and stored_kind in ("number", "boolean"):
            values = self._without_marked_gaps(name, stored.cast(pl.Float64).fill_nan(None))
            return self._on_learned_scale(cells, name, values, is_percent=False)
        if column.kind == "date" and stored_kind == "date":
            if getattr(stored.dtype, "time_zone", None):
                stored = stored.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return stored.cast(dates.MOMENT)
        if column.kind == stored_kind:
            return stored

        text = self._text(cells, name)
        if column.kind == "date":
            return self._parse_dates(cells, name).by(None)
        if column.kind == "boolean":
            values = text.str.to_lowercase().replace_strict(
                words.LOOSE_BOOLEANS, default=None, return_dtype=pl.Boolean
            )
        else:
            values = dates.parse_times(text) if column.kind == "time" else text.cast(pl.Float64, strict=False)
        wanted = {"boolean": "true or false", "time": "a time of day"}.get(column.kind, "a number")
        cells.refuse(name, text.is_not_null() & values.is_null(), f"which is not {wanted}. {_REMEDY}")
        return values

    def _without_marked_gaps(self, name: str, values: pl.Series) -> pl.Series:
        """--missing -999 covers -999.0 too."""
        if not (gaps := self._own_gaps(name)):
            return values
        marks = pl.Series(sorted(gaps)).cast(pl.Float64, strict=False).drop_nulls()
        return values.set(values.is_in(marks.implode()).fill_null(False), None)

    def _parse_numbers(self, cells: Cells, name: str) -> Numbers:
        if plain := plain_numbers(words.as_text(cells.frame[name])):
            return plain
        text = self._text(cells, name)
        numbers = parse_numbers(text)
        cells.refuse(name, text.is_not_null() & ~numbers.values.readable, f"which is not a number. {_REMEDY}")
        return numbers

    def _written_numbers(self, cells: Cells, name: str, numbers: Numbers) -> pl.Series:
        ways = numbers.values
        mark = self._decimals.evident(name, self._one_mark) or self._likely_mark(cells, name, ways)
        values = self._without_marked_gaps(name, self._decimals.read(cells, name, ways, mark))
        if len(ways.shown) > 1:
            self._note(
                cells, name, ways.only_by("comma"), "with a decimal comma, though others have a point."
            )
        unit = self._unit(cells, name, numbers.units, values)
        self.seen[name] = replace(self._columns[name], style=mark, unit=unit)
        return self._on_learned_scale(cells, name, values, is_percent=unit == "%")

    def _likely_mark(self, cells: Cells, name: str, ways: TwoWays) -> str | None:
        """The decimal mark of a column, in a file that doesn't show it."""
        column, separator = self._columns[name], cells.origin.separator
        if self._habit and column.style:
            return column.style
        if not ways.doubtful.any():
            return None
        has_commas = words.as_text(cells.frame[name]).filter(ways.doubtful).str.contains(",").any()
        if separator == "," or (separator != ";" and not has_commas):
            return "point"
        if column.size is None:
            return None
        mark = min(("point", "comma"), key=lambda mark: _remoteness(ways.by(mark), column.size))
        remark = f"and was read with a decimal {mark}, which suits the training rows. {self._decimals.advice}"
        self._note(cells, name, ways.doubtful, remark)
        return mark

    def _unit(self, cells: Cells, name: str, units: pl.Series | None, values: pl.Series) -> str | None:
        """The one sign or unit that the column's numbers carry."""
        if units is None or (units := units.set(values.is_null(), None)).count() == 0:
            return None
        unit: str = units.drop_nulls().mode().sort()[0]
        learned = self.seen[name].unit
        if learned and learned.lower() != unit.lower():
            cells.refuse(name, units == unit, f"but was in {learned} before. Write it in one unit.")
        odd = units.str.to_lowercase().str.strip_suffix("s") != unit.lower().removesuffix("s")
        if not units.str.contains(f"^{CURRENCY}$").all():
            odd = odd.fill_null(values != 0)
        if odd.any():
            bare = units.is_null() & odd.fill_null(False)
            if 2 * bare.sum() > values.count():
                cells.refuse(name, units.is_not_null(), f"but its other numbers have no such sign. {_REMEDY}")
            cells.refuse(name, odd, f"but its other numbers are in {unit}. Write them all in one unit.")
        return unit

    def _on_learned_scale(self, cells: Cells, name: str, values: pl.Series, is_percent: bool) -> pl.Series:
        """12% is 0.12. But if only one of two files has the sign, the other may say 0.12 or 12."""
        column = self._columns[name]
        if column.size is None or is_percent == (column.unit == "%") or typical_size(values) is None:
            return hundredths(values) if is_percent else values
        if (name, is_percent) not in self._in_hundredths:
            divide = _remoteness(values / 100, column.size) < _remoteness(values, column.size)
            self._in_hundredths[name, is_percent] = divide
            if divide or is_percent:
                how = "hundredths" if divide else "if it had no per cent sign"
                self._note(cells, name, values != 0, f"and was read as {how}, which suits the training rows.")
        return hundredths(values) if self._in_hundredths[name, is_percent] else values

    def _parse_dates(self, cells: Cells, name: str) -> TwoWays:
        text = self._text(cells, name)
        order = self._options.dates or self._columns[name].style
        ways = dates.parse_dates(text, year_first=order == "ymd")
        if ways.readable.sum() < text.count():
            counted = dates.from_numbers(text.str.replace(",", ".").cast(pl.Float64, strict=False))
            self._note(cells, name, counted.is_not_null(), "and such numbers were read as dates.")
            ways = ways.filled_with(counted)
            cells.refuse(name, text.is_not_null() & ~ways.readable, f"which is not a date. {_REMEDY}")
        if order is None and (short := text.str.contains(r"^\d\d[-/.]\d\d?[-/.]\d\d\b")).any():
            remark = (
                f"and was read with the year last, from 19{dates.CENTURY_PIVOT} on. "
                "If the year comes first, give --dates ymd."
            )
            self._note(cells, name, short, remark)
        return ways

    def _written_dates(self, cells: Cells, name: str, ways: TwoWays) -> pl.Series:
        learned = self._columns[name].style
        order = self._orders.evident(name, self._one_order)
        if order is None and ways.doubtful.any():
            # Nobody who writes dates with dots puts the month first.
            dotted = self._text(cells, name).filter(ways.doubtful).str.contains(r"^\d+\.").all()
            order = "dmy" if dotted and not (self._habit and learned) else learned
        if order == "ymd":
            cells.refuse(name, ways.doubtful, f"which can be read two ways. {self._orders.advice}")
        if len(ways.shown) > 1:
            complaint = "with the month first, though others have the day first. Write them all one way."
            cells.refuse(name, ways.only_by("mdy"), complaint)
        self.seen[name] = replace(self._columns[name], style=order)
        return self._orders.read(cells, name, ways, order)


def _remoteness(values: pl.Series, size: float | None) -> float:
    found = typical_size(values)
    return abs(math.log(found) - math.log(size)) if found and size else math.inf
