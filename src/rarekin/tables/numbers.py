"""Reads numbers as people write them: 1.234,5 and 1 234.5 and (12) and $5 and 7 %."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.tables.conventions import TwoWays
from rarekin.tables.options import DECIMALS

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

    values: TwoWays
    units: pl.Series | None


class Sizes(NamedTuple):
    median: float
    largest: float


class _PlainWays(TwoWays):
    """Numbers with one decimal mark and no other sign. Their other reading is worked out only if needed."""

    def __init__(self, text: pl.Series, figures: pl.Series, mark: str, doubtful: int, marked: int) -> None:
        self._text, self._figures, self._mark = text, figures, mark
        self.is_doubtful, self.shown = doubtful > 0, {mark} if marked > doubtful else set()

    @cached_property
    def readings(self) -> dict[str, pl.Series]:  # type: ignore[override]
        grouped = (self._figures * 1000).round().set(~self._text.str.contains(GROUP_OR_FRACTION), None)
        other = grouped.zip_with(self._text.str.contains(".", literal=True), self._figures)
        return {mark: self._figures if mark == self._mark else other for mark in DECIMALS}

    def by(self, convention: str | None) -> pl.Series:
        return super().by(convention) if self.is_doubtful and convention != self._mark else self._figures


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
            doubtful = plain.select(pl.all().str.contains(GROUP_OR_FRACTION).sum()).row(0)
            marked = plain.select(pl.all().str.contains(".", literal=True).sum()).row(0)
            for text, values, *counts in zip(plain, figures, doubtful, marked, strict=True):
                found[text.name] = Numbers(_PlainWays(text, values, mark, *counts), None)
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
    return Numbers(TwoWays({"point": parsed["point"], "comma": parsed["comma"]}), units)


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
