"""Reads numbers as people write them: 1.234,5 and 1 234.5 and (12) and $5 and 7 %."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.tables.options import DECIMALS
from rarekin.tables.parsing import dates, strings
from rarekin.tables.parsing.locale import REMEDY, Candidates, ParseContext, StyleResolver
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.schema import ColumnSchema, kind_of

GROUP_OR_FRACTION = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
CURRENCY = (
    r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč|Rs\.?)"
)

_MEASURE = (
    r"(?:°[CF]?|(?i:[kmμ]?g|[kcmμ]?m[23]?|km/h|lbs?|m?s|min|h|m?l|k?hz|v|k?wh?|[kmg]b|days?|months?|years?))"
)
_PARTS = (
    rf"^(?P<open>\()?(?P<sign>[+-])? ?(?P<before>{CURRENCY}|%)? ?(?P<inner>[(-])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][+-]?\d+)?)"
    rf"(?P<close>[)-])? ?(?P<after>{CURRENCY}|%|{_MEASURE})?(?P<last>\))?$"
)
_CURRENCY_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "₹": "INR", "zł": "PLN", "Kč": "CZK"}
# A spreadsheet's accounting format shows 0 as a dash beside the currency.
_ACCOUNTING_ZERO = rf"^(?:({CURRENCY}) ?-|- ?({CURRENCY}))$"
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_WITH_POINT = rf"^(?:\d*\.?\d*{_EXPONENT}|[1-9]\d{{0,2}}(?:(?:,\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:\.\d*)?)$"
_WITH_COMMA = rf"^(?:\d*,?\d*{_EXPONENT}|[1-9]\d{{0,2}}(?:\.\d{{3}})+(?:,\d*)?)$"


class Numbers(NamedTuple):
    """The figures as written, by "point" and by "comma" for the decimal mark, and any sign beside each."""

    values: Candidates
    units: pl.Series | None


class Sizes(NamedTuple):
    median: float
    largest: float


class _PlainCandidates(Candidates):
    """Numbers with one decimal mark and no other sign. Their other reading is worked out only if needed."""

    def __init__(self, text: pl.Series, figures: pl.Series, mark: str, ambiguous: int, marked: int) -> None:
        self._text, self._figures, self._mark = text, figures, mark
        self.is_ambiguous, self.shown = ambiguous > 0, {mark} if marked > ambiguous else set()

    @cached_property
    def readings(self) -> dict[str, pl.Series]:  # type: ignore[override]
        grouped = (self._figures * 1000).round().set(~self._text.str.contains(GROUP_OR_FRACTION), None)
        other = grouped.zip_with(self._text.str.contains(".", literal=True), self._figures)
        return {mark: self._figures if mark == self._mark else other for mark in DECIMALS}

    def by(self, convention: str | None) -> pl.Series:
        return super().by(convention) if self.is_ambiguous and convention != self._mark else self._figures


def plain_numbers(texts: pl.DataFrame) -> dict[str, Numbers]:
    """The quick way, for all those columns in which every cell is a number as a program writes it."""
    found: dict[str, Numbers] = {}
    for mark in DECIMALS:
        if mark == "comma":
            texts = texts.drop(found).select(pl.all().str.replace_many([",", "."], [".", ","]))
        if not texts.width:
            break
        figures = texts.cast(pl.Float64, strict=False)
        gaps = zip(texts.columns, texts.null_count().row(0), figures.null_count().row(0), strict=True)
        if names := [name for name, before, after in gaps if before == after]:
            plain, figures = texts[names], figures[names].fill_nan(None)
            ambiguous = plain.select(pl.all().str.contains(GROUP_OR_FRACTION).sum()).row(0)
            marked = plain.select(pl.all().str.contains(".", literal=True).sum()).row(0)
            for text, values, *counts in zip(plain, figures, ambiguous, marked, strict=True):
                found[text.name] = Numbers(_PlainCandidates(text, values, mark, *counts), None)
    return found


def parse_numbers(text: pl.Series) -> Numbers:
    """`text` is trimmed, with null for gaps."""
    if plain := plain_numbers(text.to_frame("text")):
        return plain["text"]
    cell = (
        pl.col("text")
        .str.normalize("NFKC")
        .str.replace_many(["\u2212", "\u2013", "\u2019"], ["-", "-", "'"])
        .str.replace_all("  +", " ")
        .str.replace(_ACCOUNTING_ZERO, "0 $1$2")
    )
    marks = [pl.col(name) for name in ("open", "sign", "inner", "close", "last")]
    sign = pl.concat_str(marks, ignore_nulls=True).replace_strict(_SIGNS, default=None)
    digits = pl.col("digits")
    spaced = digits.str.contains(r"^\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?$")
    by_point = pl.when(digits.str.contains(_WITH_POINT)).then(digits.str.replace_all(",", "", literal=True))
    by_comma = pl.when(digits.str.contains(_WITH_COMMA)).then(digits.str.replace_many([".", ","], ["", "."]))
    infinite = pl.when(pl.col("text").str.contains(r"(?i)^[+-]?inf(inity)?$")).then("text")
    parsed = (
        text.to_frame("text")
        .with_columns(cell.str.extract_groups(_PARTS).alias("parts"))
        .unnest("parts")
        .with_columns(
            digits=pl.when(spaced).then(digits.str.replace_all("[ ']", "")).otherwise(digits), sign=sign
        )
        .select(
            point=pl.coalesce(pl.col("sign") + by_point, infinite).cast(pl.Float64, strict=False),
            comma=pl.coalesce(pl.col("sign") + by_comma, infinite).cast(pl.Float64, strict=False),
            unit=pl.concat_str("before", "after", ignore_nulls=True).replace("", None),
        )
    )
    units = parsed["unit"] if parsed["unit"].count() else None
    return Numbers(Candidates({"point": parsed["point"], "comma": parsed["comma"]}), units)


def hundredths(values: pl.Series) -> pl.Series:
    """Moves the point, since 12.3 / 100 is not the float that 0.123 is."""
    return (values.cast(pl.String) + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)


def sizes(values: pl.Series) -> Sizes | None:
    """Of the values other than 0, if there are any."""
    found = np.abs(values.to_numpy(), dtype=np.float64)
    found = found[(found > 0) & (found < np.inf)]
    if not len(found):
        return None
    middle = (len(found) - 1) // 2
    return Sizes(float(np.partition(found, middle)[middle]), float(found.max()))


def unit_key(unit: str) -> str:
    """The same for $ and USD, and for 1 day and 2 Days."""
    unit = _CURRENCY_CODES.get(unit, unit).lower()
    return unit.removesuffix("s") if len(unit) > 2 else unit


_DATES_FOR_NUMBERS = (
    "which is a date, but the training rows had numbers there. If those were a spreadsheet's dates, format "
    "them as dates and fit again. If not, correct this cell."
)


class NumberReader:
    def __init__(self, written: ParseContext) -> None:
        self._context = written
        self._marks = StyleResolver(written.options.decimal, "Give --decimal point or --decimal comma.")
        self._trust_others = not written.has_both({*DECIMALS})
        self._in_hundredths: dict[tuple[str, bool], bool] = {}
        self.seen: dict[str, ColumnSchema] = {}

    def read(self, cells: RawTable, names: Sequence[str]) -> Iterator[pl.Series]:
        """Each column as Float64. `seen` gains the marks and units that were met."""
        stored = {name: cells.frame[name] for name in names}
        texts = [
            strings.as_text(column)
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

    def _parse(self, cells: RawTable, name: str) -> Numbers:
        text = self._context.text(cells, name)
        numbers = parse_numbers(text)
        if (strays := text.is_not_null() & ~numbers.values.readable).any():
            are_dates = dates.parse_dates(text.filter(strays)).readable.all()
            if are_dates and self._context.columns[name].size is not None:
                cells.refuse(name, strays, _DATES_FOR_NUMBERS)
            cells.refuse(name, strays, f"which is not a number. {REMEDY}")
        return numbers

    def _settled(self, cells: RawTable, name: str, numbers: Numbers) -> pl.Series:
        ways = numbers.values
        mark = self._marks.evident(name, self._trust_others) or self._likely_mark(cells, name, ways)
        values = self._without_marked_gaps(name, self._marks.read(cells, name, ways, mark))
        if len(ways.shown) > 1:
            remark = "with a decimal comma, though others have a point."
            self._context.note_once(cells, name, ways.only_by("comma"), remark)
        elif mark == "comma" and cells.origin.separator == "," and not self._marks.is_shown(name):
            # Between commas a decimal comma is rare, and another column's "1,2" may be a list.
            remark = f"and was read with a decimal comma, as other cells have one. {self._marks.advice}"
            self._context.note_once(cells, name, ways.ambiguous, remark)
        unit = self._unit(cells, name, numbers.units, values)
        known = self.seen.get(name, self._context.columns[name])
        self.seen[name] = replace(known, style=mark, unit=unit or known.unit)
        return self._on_learned_scale(cells, name, values, is_percent=unit == "%")

    def _without_marked_gaps(self, name: str, values: pl.Series) -> pl.Series:
        """--missing -999 covers -999.0 too."""
        if not (gaps := self._context.missing_tokens(name)):
            return values
        marks = pl.Series(sorted(gaps)).cast(pl.Float64, strict=False).drop_nulls()
        return values.set(values.is_in(marks.implode()).fill_null(False), None)

    def _likely_mark(self, cells: RawTable, name: str, ways: Candidates) -> str | None:
        """The decimal mark of a column, in a file that doesn't show it."""
        column, separator = self._context.columns[name], cells.origin.separator
        if self._context.habit and column.style:
            return column.style
        if not ways.is_ambiguous:
            return None
        has_commas = strings.as_text(cells.frame[name]).filter(ways.ambiguous).str.contains(",").any()
        if separator == "," or (separator != ";" and not has_commas):
            return "point"
        if column.size is None:
            return None
        mark = min(DECIMALS, key=lambda mark: _remoteness(ways.by(mark), column))
        remark = f"and was read with a decimal {mark}, which suits the training rows. {self._marks.advice}"
        self._context.note_once(cells, name, ways.ambiguous, remark)
        return mark

    def _unit(self, cells: RawTable, name: str, units: pl.Series | None, values: pl.Series) -> str | None:
        """The one sign or unit that the column's numbers carry."""
        if units is None or (units := units.set(values.is_null(), None)).count() == 0:
            return None
        unit: str = units.drop_nulls().mode().sort()[0]
        column = self.seen.get(name, self._context.columns[name])
        if column.unit and unit_key(column.unit) != unit_key(unit):
            cells.refuse(name, units == unit, f"but was in {column.unit} before. Write it in one unit.")
        keys = {found: unit_key(found) for found in units.drop_nulls().unique()}
        odd = units.replace(keys) != unit_key(unit)
        if not units.str.contains(f"^{CURRENCY}$").all():
            odd = odd.fill_null(values != 0)
            if unit != "%" and column.size and not column.unit:
                remark = "though the training rows had no unit. Check that they were in this one."
                self._context.note_once(cells, name, units == unit, remark)
        if odd.any():
            bare = units.is_null() & odd.fill_null(False)
            if 2 * bare.sum() > values.count():
                cells.refuse(name, units.is_not_null(), f"but its other numbers have no such sign. {REMEDY}")
            cells.refuse(name, odd, f"but its other numbers are in {unit}. Write them all in one unit.")
        return unit

    def _on_learned_scale(self, cells: RawTable, name: str, values: pl.Series, is_percent: bool) -> pl.Series:
        """12% is 0.12. But if only one of two files has the sign, the other may say 0.12 or 12."""
        column = self._context.columns[name]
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
                self._context.note_once(cells, name, values != 0, remark)
        return hundredths(values) if self._in_hundredths[name, is_percent] else values


def _remoteness(values: pl.Series, column: ColumnSchema) -> float:
    found = sizes(values)
    return abs(math.log(found.median) - math.log(column.size)) if found and column.size else math.inf
