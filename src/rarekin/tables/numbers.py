"""Reads numbers as people write them: 1.234,5 and 1 234.5 and (12) and $5 and 7 %."""

from typing import NamedTuple

import polars as pl

from rarekin.tables.conventions import TwoWays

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
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_WITH_POINT = rf"^(?:\d*\.?\d*{_EXPONENT}|[1-9]\d{{0,2}}(?:(?:,\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:\.\d*)?)$"
_WITH_COMMA = rf"^(?:\d*,?\d*{_EXPONENT}|[1-9]\d{{0,2}}(?:\.\d{{3}})+(?:,\d*)?)$"


class Numbers(NamedTuple):
    """The figures as written, by "point" and by "comma" for the decimal mark, and any sign beside each."""

    values: TwoWays
    units: pl.Series | None


def plain_numbers(text: pl.Series) -> Numbers | None:
    """The quick way, if every cell is a number as a program writes it."""
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        return None
    values = values.fill_nan(None)
    has_point = text.str.contains(".", literal=True)
    by_comma = values
    if has_point.any():
        by_comma = pl.select(
            pl.when(~has_point)
            .then(values)
            .when(text.str.contains(GROUP_OR_FRACTION))
            .then((values * 1000).round())
        ).to_series()
    return Numbers(TwoWays({"point": values, "comma": by_comma}), None)


def parse_numbers(text: pl.Series) -> Numbers:
    """`text` is trimmed, with null for gaps."""
    if plain := plain_numbers(text):
        return plain
    cell = (
        pl.col("text").str.normalize("NFKC").str.replace_many(["\u2212", "\u2013", "\u2019"], ["-", "-", "'"])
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


def typical_size(values: pl.Series) -> float | None:
    sizes = values.cast(pl.Float64).abs()
    median = sizes.filter((sizes > 0) & sizes.is_finite()).quantile(0.5, "lower")
    return median if isinstance(median, float) else None
