"""Reads numbers as people write them: 1.234,5 and 1 234.5 and (12) and $5 and 7 %."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Array
from rarekin.core.notes import option
from rarekin.tables.options import DECIMALS
from rarekin.tables.parsing import dates, patterns, strings
from rarekin.tables.parsing.locale import Candidates, ParseContext, StyleResolver, refuse_unreadable
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.schema import ColumnSchema, kind_of

GROUP_OR_FRACTION = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
CURRENCY = (
    r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč|Rs\.?)"
)

_MEASURE = (
    r"(?:°[CF]?|(?i:[kmμ]?g|[kcmμ]?m[23]?|km/h|lbs?|m?s|min|h|m?l|k?hz|v|k?wh?|[kmg]b|days?|months?|years?))"
)
# Beside an unknown word a dash is a hyphen, as in 5-star.
_PARTS, _PARTS_WITH_ANY_UNIT = (
    rf"^(?P<open>\()?(?P<sign>[+-])? ?(?P<before>{CURRENCY}|%{before})? ?(?P<inner>[({dash}])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][+-]?\d+)?)"
    rf"(?P<close>[){dash}])? ?(?P<after>{CURRENCY}|%|{after})?(?P<last>\))?$"
    for before, dash, after in (("", "-", _MEASURE), (r"|\p{L}[\p{L}\p{M}]{0,15}\.?", "", patterns.UNIT))
)
_CURRENCY_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "₹": "INR", "zł": "PLN", "Kč": "CZK"}
# A spreadsheet's accounting format shows 0 as a dash beside the currency.
_ACCOUNTING_ZERO = rf"^(?:({CURRENCY}) ?-|- ?({CURRENCY}))$"
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_WITH_POINT = rf"^(?:\d*\.?\d*{_EXPONENT}|[1-9]\d{{0,2}}(?:(?:,\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:\.\d*)?)$"
_WITH_COMMA = rf"^(?:\d*,?\d*{_EXPONENT}|[1-9]\d{{0,2}}(?:\.\d{{3}})+(?:,\d*)?)$"


class Numbers(NamedTuple):
    """The numbers as written, by "point" and by "comma" for the decimal mark, and any unit beside each."""

    values: Candidates
    units: pl.Series | None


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

    def by(self, style: str | None) -> pl.Series:
        return super().by(style) if self.is_ambiguous and style != self._mark else self._figures


def plain_numbers(texts: pl.DataFrame) -> dict[str, Numbers]:
    """The fast path, for all those columns in which every cell is a number as a program writes it."""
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


def parse_numbers(text: pl.Series, any_unit: bool = False) -> Numbers:
    """`text` is trimmed, with null for missing values. With `any_unit`, any word by a figure is a unit."""
    if plain := plain_numbers(text.to_frame("text")):
        return plain["text"]
    cell = (
        pl.col("cell")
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
    distinct = text.unique()
    parsed = (
        pl.DataFrame({"text": distinct, "cell": strings.normalized(distinct)})
        .with_columns(cell.str.extract_groups(_PARTS_WITH_ANY_UNIT if any_unit else _PARTS).alias("parts"))
        .unnest("parts")
        .with_columns(
            digits=pl.when(spaced).then(digits.str.replace_all("[ ']", "")).otherwise(digits), sign=sign
        )
        .select(
            "text",
            point=pl.coalesce(pl.col("sign") + by_point, infinite).cast(pl.Float64, strict=False),
            comma=pl.coalesce(pl.col("sign") + by_comma, infinite).cast(pl.Float64, strict=False),
            unit=pl.concat_str("before", "after", ignore_nulls=True).replace("", None),
        )
    )
    parsed = text.to_frame("text").join(parsed, on="text", how="left", maintain_order="left")
    units = parsed["unit"] if parsed["unit"].count() else None
    return Numbers(Candidates({"point": parsed["point"], "comma": parsed["comma"]}), units)


def hundredths(values: pl.Series) -> pl.Series:
    """Moves the point, since 12.3 / 100 is not the float that 0.123 is."""
    return (values.cast(pl.String) + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)


def magnitudes(values: Array) -> dict[str, Any]:
    """A schema's `size` and `largest`: of the absolute values other than 0. Empty if there are none."""
    found = np.abs(values, dtype=np.float64)
    found = found[(found > 0) & (found < np.inf)]
    if not len(found):
        return {}
    middle = (len(found) - 1) // 2
    return {"size": float(np.partition(found, middle)[middle]), "largest": float(found.max())}


def _unit_key(unit: str) -> str:
    unit = _CURRENCY_CODES.get(unit, unit).lower().removesuffix(".")
    return unit.removesuffix("s") if len(unit) > 2 else unit


def is_same_unit(one: str, other: str) -> bool:
    """True of $ and USD, and of a word with another ending, as in Jahr and Jahre, or anno and anni."""
    short, long = sorted(map(_unit_key, (one, other)), key=len)
    stem = short[:-1] if len(short) > 3 else short
    is_inflected = long.isalpha() and len(stem) > 2 and long.startswith(stem) and len(long) <= len(short) + 2
    return short == long or (is_inflected and one.upper() != one)


class NumberReader:
    """Reads the number columns of a source, resolving each one's decimal mark and unit."""

    def __init__(self, context: ParseContext) -> None:
        self._context = context
        advice = f"Give {option('decimal', 'point')} or {option('decimal', 'comma')}."
        self._marks = StyleResolver(context, context.options.decimal, {*DECIMALS}, advice)
        self._in_hundredths: dict[tuple[str, bool], bool] = {}

    def read(self, raw: RawTable, names: Sequence[str]) -> Iterator[pl.Series]:
        """Each column as Float64."""
        stored = {name: raw.frame[name] for name in names}
        texts = [
            strings.as_text(column)
            for column in stored.values()
            if kind_of(column.dtype) not in ("number", "boolean")
        ]
        plain = plain_numbers(pl.DataFrame(texts))
        parsed = {text.name: plain.get(text.name) or self._parse(raw, text.name) for text in texts}
        self._marks.observe({name: numbers.values for name, numbers in parsed.items()})
        for name, column in stored.items():
            if name in parsed:
                yield self._resolved(raw, name, parsed.pop(name))
            else:
                values = self._without_missing_tokens(name, column.cast(pl.Float64).fill_nan(None))
                yield self._on_learned_scale(raw, name, values, is_percent=False)

    def _parse(self, raw: RawTable, name: str) -> Numbers:
        text = self._context.text(raw, name)
        numbers, column = parse_numbers(text), self._context.columns[name]
        # Where the training numbers were bare, "about 5" is a slip and not a figure with a unit.
        if numbers.values.readable.sum() < text.count() and (column.unit or column.size is None):
            worded = parse_numbers(text, any_unit=True)
            if worded.units is not None and worded.units.count() >= (worded.values.by(None) != 0).sum():
                numbers = worded
        if (strays := text.is_not_null() & ~numbers.values.readable).any():
            # A flag of 0 and 1 comes back from a spreadsheet as FALSE and TRUE.
            if column.largest == 1 and text.str.contains("(?i)^(true|false)$").all():
                return parse_numbers(strings.as_booleans(text).cast(pl.Int8).cast(pl.String))
            if column.size and dates.parse_dates(text.filter(strays)).readable.all():
                remark = (
                    "which is a date, but the training rows had numbers there. If those were a spreadsheet's "
                    "dates, format them as dates and fit again. If not, correct this cell."
                )
                raw.refuse(name, strays, remark)
            refuse_unreadable(raw, name, strays, "which is not a number.")
        return numbers

    def _resolved(self, raw: RawTable, name: str, numbers: Numbers) -> pl.Series:
        candidates, context = numbers.values, self._context
        mark = self._marks.evident(name) or self._likely_mark(raw, name, candidates)
        values = self._without_missing_tokens(name, self._marks.read(raw, name, candidates, mark))
        if len(candidates.shown) > 1:
            remark = "with a decimal comma, though others have a point."
            context.note_once(raw, name, candidates.only_by("comma"), remark)
        elif mark == "comma" and raw.origin.separator == "," and not self._marks.is_shown(name):
            # Between commas a decimal comma is rare, and another column's "1,2" may be a list.
            remark = "and was read with a decimal comma, as other cells have one."
            context.note_once(raw, name, candidates.ambiguous, remark, self._marks.advice)
        unit = self._unit(raw, name, numbers.units, values)
        context.record(name, style=mark, unit=unit or context.seen[name].unit)
        return self._on_learned_scale(raw, name, values, is_percent=unit == "%")

    def _without_missing_tokens(self, name: str, values: pl.Series) -> pl.Series:
        """The token -999 covers -999.0 too."""
        if not (tokens := self._context.missing_tokens(name)):
            return values
        markers = pl.Series(sorted(tokens)).cast(pl.Float64, strict=False).drop_nulls()
        return values.set(values.is_in(markers.implode()).fill_null(False), None)

    def _likely_mark(self, raw: RawTable, name: str, candidates: Candidates) -> str | None:
        """The decimal mark of a column, in a source that doesn't show it."""
        column, separator = self._context.columns[name], raw.origin.separator
        if self._context.same_source and column.style:
            return column.style
        if not candidates.is_ambiguous:
            return None
        has_commas = strings.as_text(raw.frame[name]).filter(candidates.ambiguous).str.contains(",").any()
        if separator == "," or (separator != ";" and not has_commas):
            return "point"
        if column.size is None and not raw.origin.typed:
            return None
        # With no training values either, the point wins the tie.
        mark = min(DECIMALS, key=lambda mark: _log_distance(candidates.by(mark), column))
        remark = f"and was read with a decimal {mark}{', which suits the training rows' * bool(column.size)}."
        self._context.note_once(raw, name, candidates.ambiguous, remark, self._marks.advice)
        return mark

    def _unit(self, raw: RawTable, name: str, units: pl.Series | None, values: pl.Series) -> str | None:
        """The one currency or unit that the column's numbers carry."""
        if units is None or (units := units.set(values.is_null(), None)).count() == 0:
            return None
        unit: str = units.drop_nulls().mode().sort()[0]
        column = self._context.seen[name]
        if column.unit and not is_same_unit(column.unit, unit):
            raw.refuse(name, units == unit, f"but was in {column.unit} before. Write it in one unit.")
        odd = units.is_in([found for found in units.drop_nulls().unique() if not is_same_unit(found, unit)])
        if not units.str.contains(f"^{CURRENCY}$").all():
            odd = odd.fill_null(values != 0)
            if unit != "%" and column.size and not column.unit:
                remark = "though the training rows had no unit. Check that they were in this one."
                self._context.note_once(raw, name, units == unit, remark)
        if odd.any():
            bare = units.is_null() & odd.fill_null(False)
            if 2 * bare.sum() > values.count():
                refuse_unreadable(raw, name, units.is_not_null(), "but its other numbers have no such sign.")
            raw.refuse(name, odd, f"but its other numbers are in {unit}. Write them all in one unit.")
        return unit

    def _on_learned_scale(self, raw: RawTable, name: str, values: pl.Series, is_percent: bool) -> pl.Series:
        """12% is 0.12. But if only one of two tables has the sign, the other may say 0.12 or 12."""
        column = self._context.columns[name]
        if (
            column.largest is None
            or is_percent == (column.unit == "%")
            or not (found := magnitudes(values.to_numpy()))
        ):
            return hundredths(values) if is_percent else values
        if (name, is_percent) not in self._in_hundredths:
            # Bare numbers that lie among the training values stand as they are, however few rows there are.
            is_open = is_percent or found["largest"] > 1.5 * column.largest
            divide = is_open and _log_distance(values / 100, column) < _log_distance(values, column)
            self._in_hundredths[name, is_percent] = divide
            if divide or is_percent:
                how = "hundredths" if divide else "if it had no per cent sign"
                remark = f"and was read as {how}, which suits the training rows."
                self._context.note_once(raw, name, values != 0, remark)
        return hundredths(values) if self._in_hundredths[name, is_percent] else values


def _log_distance(values: pl.Series, column: ColumnSchema) -> float:
    """Between the median magnitudes of `values` and of the training values."""
    found = magnitudes(values.to_numpy())
    return abs(math.log(found["size"]) - math.log(column.size)) if found and column.size else math.inf
