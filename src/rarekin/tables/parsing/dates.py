"""Reads dates and times of day in their usual spellings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from rarekin.tables.parsing.locale import REMEDY, Candidates, ParseContext, StyleResolver
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.schema import ColumnSchema, kind_of

MOMENT = pl.Datetime("us")
# Two-digit years below this are in the 2000s.
CENTURY_PIVOT = 40

_MONTHS = {
    name: number
    for number, spellings in enumerate(
        [
            "jan january januar janvier janv enero ene",
            "feb february februar février févr febrero",
            "mar march märz mär mrz mars marzo",
            "apr april avril avr abril abr",
            "may mai mayo",
            "jun june juni juin junio",
            "jul july juli juillet juil julio",
            "aug august août agosto ago",
            "sep sept september septembre septiembre",
            "oct october oktober okt octobre octubre",
            "nov november novembre noviembre",
            "dec december dezember dez décembre déc diciembre dic",
        ],
        1,
    )
    for name in spellings.split()
}
_CLOCK = r"(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]\.?m\.?)?"
_ZONE = r"(?:z|utc|gmt)?(?:(?P<side>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|\p{L}{3,10})(?:st|nd|rd|th|er)?(?P<mark>[-/ 年]|\. ?)"
    r"(?P<b>\d{1,2}|\p{L}{3,10})(?:st|nd|rd|th)?(?:[-/月]|\.?,? ?\b)"
    rf"(?P<c>\d{{4}}|\d{{1,2}})日?(?:(?:t|,? ){_CLOCK} ?{_ZONE})?$"
)
_SERIAL_ZERO = pl.datetime(1899, 12, 30)


def parse_dates(text: pl.Series, year_first: bool = False) -> Candidates:
    """Each cell by "dmy" and by "mdy", in UTC if it has an offset. `year_first` is for 24/01/31."""
    a, b, c = (pl.col(part).cast(pl.Int32, strict=False) for part in "abc")
    a_month, b_month = (
        pl.col(part).replace_strict(_MONTHS, default=None, return_dtype=pl.Int32) for part in "ab"
    )
    a_length, c_length = (pl.col(part).str.len_chars() for part in "ac")
    starts_with_year = a.is_not_null() & (c_length <= 2) & ((a_length == 4) | ((a_length == 2) & year_first))
    # 1.2.10 is a version.
    is_version = (pl.col("mark") == ".") & (c_length == 2) & (pl.col("b").str.len_chars() == 1)
    last_year = pl.when((c_length >= 2) & ~is_version).then(_full_year(c, c_length))
    known = (
        pl.when(starts_with_year)
        .then(_day(_full_year(a, a_length), pl.coalesce(b, b_month), c))
        .otherwise(_day(last_year, pl.coalesce(a_month, b_month), pl.coalesce(a, b)))
    )
    by_order = {"dmy": _day(last_year, b, a), "mdy": _day(last_year, a, b)}
    zone = _number("zone_hours") * 60 + _number("zone_minutes")
    offset = pl.when(pl.col("side") == "-").then(-zone).otherwise(zone) * 60_000_000
    time = pl.duration(microseconds=_clock_microseconds() - offset)

    distinct = _parts(text.drop_nulls().unique(), _DATE).with_columns(known=known, time=time)
    parsed = distinct.select(
        "text",
        **{
            order: pl.coalesce("known", pl.when(~starts_with_year).then(day)).cast(MOMENT) + pl.col("time")
            for order, day in by_order.items()
        },
    )
    cells = text.to_frame("text").join(parsed, on="text", how="left", maintain_order="left")
    return Candidates({order: cells[order] for order in by_order})


def parse_times(text: pl.Series) -> pl.Series:
    since_midnight = pl.when(pl.col("hour").is_not_null()).then(_clock_microseconds())
    return _parts(text, f"^{_CLOCK}$").select((since_midnight * 1000).cast(pl.Time, strict=False)).to_series()


def from_numbers(values: pl.Series) -> pl.Series:
    """Dates from 20240131, and from a spreadsheet's count of days between 1927 and 2119; else null."""
    number = pl.col("number")
    whole = number.cast(pl.Int64, strict=False)
    seconds = (number * 86400).round().cast(pl.Int64, strict=False)
    return (
        values.cast(pl.Float64)
        .to_frame("number")
        .select(
            pl.when(number.is_between(10_000, 80_000))
            .then(_SERIAL_ZERO + pl.duration(seconds=seconds.clip(0, 80_000 * 86400)))
            .when(number.is_between(1900_01_01, 2199_12_31) & (number == whole))
            .then(whole.cast(pl.String).str.to_date("%Y%m%d", strict=False).cast(MOMENT))
        )
        .to_series()
    )


def _parts(text: pl.Series, pattern: str) -> pl.DataFrame:
    cell = pl.col("text").str.normalize("NFKC").str.to_lowercase().str.replace_all(" +(del? )?", " ")
    cell = cell.str.replace(r"^(\d\d)([a-z]{3})(\d{4})\b", "$1 $2 $3")  # 31JAN2024, from SAS
    return text.to_frame("text").with_columns(parts=cell.str.extract_groups(pattern)).unnest("parts")


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Int64, strict=False).fill_null(0)


def _full_year(year: pl.Expr, digits: pl.Expr) -> pl.Expr:
    return year + pl.when(digits == 4).then(0).when(year < CENTURY_PIVOT).then(2000).otherwise(1900)


def _day(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    # Through text, since pl.date raises on a day that doesn't exist.
    year = pl.when(year > 0).then(year).cast(pl.String).str.zfill(4)
    return pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)


def _clock_microseconds() -> pl.Expr:
    hour, half = _number("hour"), pl.col("half")
    hours = (
        pl.when(half.is_null() & (hour < 24))
        .then(hour)
        .when(half.is_not_null() & (hour <= 12))
        .then(hour % 12 + 12 * half.str.starts_with("p").cast(pl.Int64))
    )
    seconds = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
    return (hours * 60 + _number("minute")) * 60_000_000 + (seconds * 1e6).round().cast(pl.Int64)


class DateReader:
    def __init__(self, written: ParseContext) -> None:
        self._context = written
        advice = "Give --dates dmy (day first) or --dates mdy (month first)."
        self._orders = StyleResolver(written.options.dates, advice)
        self._trust_others = not written.has_both({"dmy", "mdy"})
        self.seen: dict[str, ColumnSchema] = {}

    def read(self, cells: RawTable, names: Sequence[str]) -> Iterator[pl.Series]:
        """Each column as Datetime, in UTC if it has a zone. `seen` gains the orders that were met."""
        stored = {name: cells.frame[name] for name in names}
        parsed = {name: self._parse(cells, name) for name in names if kind_of(stored[name].dtype) != "date"}
        self._orders.observe(parsed)
        for name, column in stored.items():
            if name in parsed:
                yield self._settled(cells, name, parsed.pop(name))
            elif getattr(column.dtype, "time_zone", None):
                yield column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).cast(MOMENT)
            else:
                yield column.cast(MOMENT)

    def _parse(self, cells: RawTable, name: str) -> Candidates:
        text = self._context.text(cells, name)
        order = self._context.options.dates or self._context.columns[name].style
        ways = parse_dates(text, year_first=order == "ymd")
        if ways.readable.sum() < text.count():
            counted = from_numbers(text.str.replace(",", ".").cast(pl.Float64, strict=False))
            ways = ways.filled_with(counted)
            cells.refuse(name, text.is_not_null() & ~ways.readable, f"which is not a date. {REMEDY}")
            self._context.note_once(
                cells, name, counted.is_not_null(), "and such numbers were read as dates."
            )
        if order is None:
            remark = (
                f"and was read with the year last, from 19{CENTURY_PIVOT} on. "
                "If the year comes first, give --dates ymd."
            )
            self._context.note_once(cells, name, text.str.contains(r"^\d\d[-/.]\d\d?[-/.]\d\d\b"), remark)
        return ways

    def _settled(self, cells: RawTable, name: str, ways: Candidates) -> pl.Series:
        column = self._context.columns[name]
        order = self._orders.evident(name, self._trust_others)
        if order is None and ways.is_ambiguous:
            order = self._likely_order(cells, name, ways)
        if order == "ymd":
            cells.refuse(name, ways.ambiguous, f"which can be read two ways. {self._orders.advice}")
        if len(ways.shown) > 1:
            complaint = "with the month first, though others have the day first. Write them all one way."
            cells.refuse(name, ways.only_by("mdy"), complaint)
        self.seen[name] = replace(column, style=order)
        return self._orders.read(cells, name, ways, order)

    def _likely_order(self, cells: RawTable, name: str, ways: Candidates) -> str | None:
        """The order of a column, in a file that doesn't show it."""
        # Nobody who writes dates with dots puts the month first.
        dotted = self._context.text(cells, name).filter(ways.ambiguous).str.contains(r"^\d+\.").all()
        learned = self._context.columns[name].style
        if learned is None:
            return "dmy" if dotted else None
        order = "dmy" if dotted and not self._context.habit else learned
        if order != "ymd" and (not self._context.habit or (dotted and order == "mdy")):
            first = "day" if order == "dmy" else "month"
            remark = f"and was read with the {first} first. {self._orders.advice}"
            self._context.note_once(cells, name, ways.ambiguous, remark)
        return order
