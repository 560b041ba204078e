"""Reads dates, times of day and durations in their usual spellings."""

import datetime as dt
from collections.abc import Iterator, Sequence

import polars as pl

from rarekin.core.notes import option
from rarekin.tables.parsing import patterns, strings
from rarekin.tables.parsing.locale import Candidates, ParseContext, StyleResolver, refuse_unreadable
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.schema import kind_of

DATETIME = pl.Datetime("us")
# Two-digit years below this are in the 2000s.
CENTURY_PIVOT = 40
# By whether the training rows had a zone.
OTHER_ZONE = {
    True: "with no time zone, read as UTC. The training rows had a zone, so give it here too.",
    False: "with a time zone, read in UTC. The model learned from times with none: check those were UTC.",
}

MONTHS = {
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
_HAS_ZONE = r"(?i):\d\d(?:[.,]\d+)? *(?:[ap]\.?m\.?)? *(?:z|utc|gmt|[+-]\d)"
# Two digits end the date, and it has no four in a row.
_SHORT_YEAR = r"^(?:\D*\d\d?\D+|\p{L}+\W+)(?:\d\d?\D+)?\d\d(?:$|(?:T|,? +)\d\d?:)"
_YEAR = r"(?:19|20)\d\d"
_MONTH_AND_YEAR = (
    rf"^(?:(?P<year>{_YEAR})(?:[-/m](?P<month>\d\d)|[- ](?P<name>\p{{L}}{{3,10}})|[- ]?q(?P<quarter>[1-4]))"
    rf"|(?:(?P<month2>\d\d?)[-/]|(?P<name2>\p{{L}}{{3,10}})\.?[-/, ]*|q(?P<quarter2>[1-4])[-/ ])"
    rf"(?P<year2>{_YEAR})"
    r"|(?P<name3>\p{L}{3,10})(?:-| ?')(?P<year3>\d\d))$"
)
_DURATION = (
    # As pandas, Python and spreadsheets write them, or by ISO 8601.
    r"^(?:(?:(?P<days>-?\d{1,7}) days?,? \+?|(?P<minus>-))?"
    r"(?P<hours>\d{1,7}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
    r"|(?P<days2>-?\d{1,7}) days?"
    r"|(?P<minus2>-)?p(?:(?P<days3>-?\d{1,7})d)?"
    r"(?:t(?:(?P<hours2>\d{1,7})h)?(?:(?P<minutes2>\d{1,9})m)?(?:(?P<seconds2>\d{1,11}(?:\.\d+)?)s)?)?)$"
)
_ISO = r"^[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d:[0-5]\d(?:\.\d{1,6})?)?$"
_SERIAL_ZERO = pl.datetime(1899, 12, 30)


def parse_dates(text: pl.Series, year_first: bool = False) -> Candidates:
    """Each cell by "dmy" and by "mdy", in UTC if it has an offset. `year_first` is for 24/01/31."""
    # The fast path: a log's timestamps are all distinct, and the general pattern is far slower.
    if text.str.contains(_ISO).all() and (first := text.drop_nulls().first()):
        pattern = "%Y-%m-%d" + (f"{str(first)[10]}%H:%M:%S%.f" if len(str(first)) > 10 else "")
        if (
            values := text.str.strptime(DATETIME, pattern, strict=False, cache=False)
        ).count() == text.count():
            return Candidates({"dmy": values, "mdy": values})
    a, b, c = (pl.col(part).cast(pl.Int32, strict=False) for part in "abc")
    a_month, b_month = (
        pl.col(part).replace_strict(MONTHS, default=None, return_dtype=pl.Int32) for part in "ab"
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
    zone = _integer("zone_hours").fill_null(0) * 60 + _integer("zone_minutes").fill_null(0)
    offset = pl.when(pl.col("side") == "-").then(-zone).otherwise(zone) * 60_000_000
    time = pl.duration(microseconds=_clock_microseconds() - offset)

    distinct = _parts(text.drop_nulls().unique(), _DATE).with_columns(known=known, time=time)
    parsed = distinct.select(
        "text",
        **{
            order: pl.coalesce("known", pl.when(~starts_with_year).then(day)).cast(DATETIME) + pl.col("time")
            for order, day in by_order.items()
        },
    )
    cells = text.to_frame("text").join(parsed, on="text", how="left", maintain_order="left")
    return Candidates({order: cells[order] for order in by_order})


def starts_with_short_year(text: pl.Series) -> bool:
    return text.str.contains(r"^\d\d年").any()


def parse_months(text: pl.Series) -> pl.Series:
    """The first day of a month or a quarter: 2011-12, 12/2011, Dec-2011, Dec-11, 2011Q4. Else null."""
    name = pl.coalesce("name", "name2", "name3").replace_strict(MONTHS, default=None, return_dtype=pl.Int64)
    month = pl.coalesce(_integer("month", "month2"), name, 3 * _integer("quarter", "quarter2") - 2)
    year = pl.coalesce(_integer("year", "year2"), _full_year(_integer("year3"), pl.lit(2)))
    return _parts(text, _MONTH_AND_YEAR).select(_day(year, month, pl.lit(1)).cast(DATETIME)).to_series()


def parse_durations(text: pl.Series) -> pl.Series:
    """26:30:00, 1 days 02:30:00 or P1DT2H30M. Else null."""
    parts = [
        _integer("days", "days2", "days3") * 86_400_000_000,
        _integer("hours", "hours2") * 3_600_000_000,
        _integer("minutes", "minutes2") * 60_000_000,
        _microseconds(pl.coalesce("seconds", "seconds2")),
    ]
    sign = pl.when(pl.coalesce("minus", "minus2").is_null()).then(1).otherwise(-1)
    total = pl.when(pl.coalesce(parts).is_not_null()).then(sign * pl.sum_horizontal(parts))
    return _parts(text, _DURATION).select(total.cast(pl.Duration("us"))).to_series()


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
            .then(whole.cast(pl.String).str.to_date("%Y%m%d", strict=False).cast(DATETIME))
        )
        .to_series()
    )


def from_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """The starts of pandas' periods, which it stores as counts from 1970. Unknown kinds stay counts."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    count = pl.col("count")
    if months := {"M": 1, "Q": 3, "Y": 12, "A": 12}.get(unit):
        # A financial year is named after the year in which it ends.
        month = count * months + MONTHS.get(end.lower(), 12) - 12
        start = _day(1970 + month // 12, month % 12 + 1, pl.lit(1))
    elif unit == "W":
        start = (7 * count - 10 + "SUN MON TUE WED THU FRI SAT".find(end) // 4).cast(pl.Date, strict=False)
    elif seconds := {"D": 86400, "h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}.get(unit):
        start = (count * seconds * 1_000_000).cast(DATETIME).cast(pl.Date if unit == "D" else DATETIME)
    else:
        return ordinals
    return ordinals.to_frame("count").select(start.alias(ordinals.name)).to_series()


def is_out_of_range(column: pl.Series) -> pl.Series:
    """Which dates lie outside the years 1 to 9999, which are all that Python can hold."""
    per_day = {"ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}
    days = column.to_physical() // per_day.get(getattr(column.dtype, "time_unit", ""), 1)
    return ~days.is_between(-719_162, 2_932_896).fill_null(True)


def format_durations(column: pl.Series) -> pl.Series:
    """As spreadsheets write and read them: 26:30:00."""
    size = pl.col("value").dt.total_microseconds().abs()
    minutes, seconds = ((size // (n * 1_000_000) % 60).cast(pl.String).str.zfill(2) for n in (60, 1))
    fraction = ("." + (size % 1_000_000).cast(pl.String).str.zfill(6)).str.replace(r"\.?0*$", "")
    sign = pl.when(pl.col("value").to_physical() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    text = sign + (size // 3_600_000_000).cast(pl.String) + ":" + minutes + ":" + seconds + fraction
    return column.to_frame("value").select(text.alias(column.name)).to_series()


def _parts(text: pl.Series, pattern: str) -> pl.DataFrame:
    """The pattern's groups for each cell. Each distinct cell is matched once."""
    cell = pl.col("cell").str.to_lowercase().str.replace_all(" +(del? )?", " ")
    cell = cell.str.replace(r"^(\d\d)([a-z]{3})(\d{4})\b", "$1 $2 $3")  # 31JAN2024, from SAS
    cells = text.to_frame("text")
    distinct = text.unique()
    parts = pl.DataFrame({"text": distinct, "cell": strings.normalized(distinct)})
    parts = parts.select("text", parts=cell.str.extract_groups(pattern)).unnest("parts")
    return cells.join(parts, on="text", how="left", maintain_order="left")


def _integer(*parts: str) -> pl.Expr:
    return pl.coalesce(parts).cast(pl.Int64, strict=False)


def _microseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds.str.replace(",", ".").cast(pl.Float64, strict=False) * 1e6).round().cast(pl.Int64)


def _full_year(year: pl.Expr, digits: pl.Expr) -> pl.Expr:
    return year + pl.when(digits == 4).then(0).when(year < CENTURY_PIVOT).then(2000).otherwise(1900)


def _day(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    # Through text, since pl.date raises on a day that doesn't exist.
    year = pl.when(year > 0).then(year).cast(pl.String).str.zfill(4)
    return pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)


def _clock_microseconds() -> pl.Expr:
    hour, half = _integer("hour").fill_null(0), pl.col("half")
    hours = (
        pl.when(half.is_null() & (hour < 24))
        .then(hour)
        .when(half.is_not_null() & (hour <= 12))
        .then(hour % 12 + 12 * half.str.starts_with("p").cast(pl.Int64))
    )
    return (hours * 60 + _integer("minute").fill_null(0)) * 60_000_000 + _microseconds(
        pl.col("second")
    ).fill_null(0)


class DateReader:
    """Reads the date columns of a source, resolving each one's order of day and month, century and zone."""

    def __init__(self, context: ParseContext) -> None:
        self._context = context
        advice = f"Give {option('dates', 'dmy')} (day first) or {option('dates', 'mdy')} (month first)."
        self._orders = StyleResolver(context, context.options.dates, {"dmy", "mdy"}, advice)
        # The columns whose pattern this source has shown, and those whose cells say which field is the year.
        self._patterned: set[str] = set()
        self._labelled_orders: dict[str, str] = {}

    def read(self, raw: RawTable, names: Sequence[str]) -> Iterator[pl.Series]:
        """Each column as Datetime without a zone. Values that had one are in UTC."""
        stored = {name: raw.frame[name] for name in names}
        texts, parsed = {}, {}
        for name in names:
            if kind_of(stored[name].dtype) != "date":
                texts[name], parsed[name] = self._parse(raw, name)
        self._orders.observe(parsed)
        for name, column in stored.items():
            if name in parsed:
                values = self._resolved(raw, name, texts[name], parsed.pop(name))
                self._check_zones(raw, name, texts[name].str.contains(_HAS_ZONE))
                yield self._in_century(raw, name, texts.pop(name), values)
            else:
                has_zone = pl.repeat(bool(getattr(column.dtype, "time_zone", None)), len(column), eager=True)
                self._check_zones(raw, name, has_zone.set(column.is_null(), None))
                yield column.cast(DATETIME)  # A zoned value is stored in UTC, so this only drops the zone.

    def _parse(self, raw: RawTable, name: str, may_adopt: bool = True) -> tuple[pl.Series, Candidates]:
        """The cells, respelled if they follow the column's pattern, and their readings."""
        context = self._context
        text = written = context.text(raw, name)
        given, pattern = context.options.dates, context.seen[name].pattern
        if pattern:
            # The user's order holds where the training rows' would read the same cells another way.
            others = (
                patterns.date_patterns(text, given) if given and given != patterns.order_of(pattern) else []
            )
            text = patterns.respelled(
                text, next((p for p in others if patterns.order_of(p) == given), pattern)
            )
        order = given or context.columns[name].style
        if order is None and starts_with_short_year(text):
            order = self._labelled_orders[name] = "ymd"
        candidates = parse_dates(text, year_first=order == "ymd")
        if candidates.readable.sum() < text.count():
            counted = from_numbers(text.str.replace(",", ".").cast(pl.Float64, strict=False))
            candidates = candidates.filled_with(counted).filled_with(parse_months(text))
            is_stray = text.is_not_null() & ~candidates.readable
            # A source has one pattern for each column, which need not be the training table's.
            if may_adopt and is_stray.any() and name not in self._patterned:
                is_open = is_stray | counted.is_not_null() | (text != written)
                if found := patterns.date_patterns(written.filter(is_open), given):
                    context.record(name, pattern=patterns.settled(raw, name, written, found))
                    return self._parse(raw, name, may_adopt=False)
            refuse_unreadable(raw, name, is_stray, "which is not a date.")
            context.note_once(raw, name, counted.is_not_null(), "and such numbers were read as dates.")
        if pattern and (text != written).any():
            self._patterned.add(name)
        if order is None:
            context.note_once(
                raw,
                name,
                text.str.contains(r"^\d\d[-/.]\d\d?[-/.]\d\d\b") & (context.columns[name].century is None),
                "and was read with the year last.",
                f"If the year comes first, give {option('dates', 'ymd')}.",
            )
        return text, candidates

    def _resolved(self, raw: RawTable, name: str, text: pl.Series, candidates: Candidates) -> pl.Series:
        order = self._labelled_orders.get(name) or self._orders.evident(name)
        if order is None and candidates.is_ambiguous:
            order = self._likely_order(raw, name, text, candidates)
        if order == "ymd":
            raw.refuse(name, candidates.ambiguous, "which can be read two ways.", self._orders.advice)
        if len(candidates.shown) > 1:
            remark = "with the month first, though others have the day first. Write them all one way."
            raw.refuse(name, candidates.only_by("mdy"), remark)
        self._context.record(name, style=order)
        return self._orders.read(raw, name, candidates, order)

    def _likely_order(self, raw: RawTable, name: str, text: pl.Series, candidates: Candidates) -> str | None:
        """The order of a column, in a source that doesn't show it."""
        # Nobody who writes dates with dots puts the month first.
        dotted = text.filter(candidates.ambiguous).str.contains(r"^\d+\.").all()
        learned, same_source = self._context.columns[name].style, self._context.same_source
        if learned is None:
            return "dmy" if dotted else None
        order = "dmy" if dotted and not same_source else learned
        if order != "ymd" and (not same_source or (dotted and order == "mdy")):
            remark = f"and was read with the {'day' if order == 'dmy' else 'month'} first."
            self._context.note_once(raw, name, candidates.ambiguous, remark, self._orders.advice)
        return order

    def _check_zones(self, raw: RawTable, name: str, has_zone: pl.Series) -> None:
        """`has_zone` is null for a missing value."""
        if self._context.seen[name].zoned is None and has_zone.count():
            self._context.record(name, zoned=has_zone.any())
        zoned = bool(self._context.seen[name].zoned)
        self._context.note_once(raw, name, has_zone != zoned, OTHER_ZONE[zoned])

    def _in_century(self, raw: RawTable, name: str, text: pl.Series, values: pl.Series) -> pl.Series:
        """Move two-digit years of birth out of the future, and tell of other doubtful ones."""
        is_short = text.str.contains(_SHORT_YEAR)
        if not is_short.any():
            return values
        century, is_future = self._context.columns[name].century, is_short & (values > dt.datetime.now())
        if century == "past":
            return values.dt.offset_by("-100y").zip_with(is_future.fill_null(False), values)
        if century is None:
            self._context.record(name, century="window")
            self._context.note_once(
                raw,
                name,
                is_future | (is_short & (values.dt.year() < 1970)) | text.str.contains(r"^\p{L}+\W+\d\d$"),
                f"whose two-digit year was read as one of 19{CENTURY_PIVOT} to 20{CENTURY_PIVOT - 1}. If "
                "that is wrong, write the dates in full.",
            )
        return values
