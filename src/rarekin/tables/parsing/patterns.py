"""Reads columns whose cells share one pattern of digits and fixed characters, in any script.

A cell's shape has a 0 for each run of digits. One run and a word, as in `34歳`, is a number with a unit.
Several may be a date, whose pattern is written as for strptime: `%Y년%m월%d일`, or `%d%m%Y` if it is packed.
"""

import re
from functools import cache

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.notes import option
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.parsing.strings import as_text, normalized

# A word or two in any script, perhaps with a power: años, km², 万円.
UNIT = r"[\p{L}°][\p{L}\p{M}/°.]{0,15}(?: [\p{L}\p{M}/.]{1,15})?[23]?"

# {0} is a leading zero, which only a field in the middle of a run of digits needs.
_FIELDS = {
    "Y": r"(?:19|20)\d\d",
    "y": r"{0}\d|[1-9]\d",
    "m": r"{0}[1-9]|1[0-2]",
    "d": r"{0}[1-9]|[12]\d|3[01]",
    "H": r"{0}\d|1\d|2[0-3]",
    "M": r"{0}\d|[1-5]\d",
    "S": r"{0}\d|[1-5]\d",
}
_FULL, _SHORT = ("Ymd", "dmY", "mdY"), ("ymd", "dmy", "mdy")
_PACKED = [
    "".join(f"%{field}" for field in fields)
    for fields in (*(date + time for date in _FULL for time in ("", "H", "HM", "HMS")), "Ym", *_SHORT)
]
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_WORDS = {"y": "year", "m": "month", "d": "day"}


def _tidy(text: pl.Series) -> pl.Series:
    """Without the spaces beside fixed characters, and without a weekday in brackets."""
    text = normalized(text)
    if not text.str.contains("[ (]").any():
        return text.str.zfill(6)  # As an integer, the date 000131 is 131.
    return text.str.replace(r"\(\p{L}+\)", " ").str.strip_chars().str.replace_all(r" *([^\d ]) *", "$1")


def commonest_shape(text: pl.Series) -> tuple[str, pl.Series]:
    """The shape that most cells have, and which cells have it."""
    shapes = _tidy(text).str.replace_all(r"\d+", "0")
    shape: str = shapes.drop_nulls().mode().sort()[0]
    return shape, (shapes == shape).fill_null(False)


@cache
def _regex(pattern: str) -> str:
    parts = re.split("%(.)", pattern)
    regex = ""
    for before, field in zip(parts[:-1:2], parts[1::2], strict=True):
        values = _FIELDS[field].format("0" if regex and not before else "0?")
        regex += f"{pl.escape_regex(before)}(?P<{field}>{values})"
    return f"^{regex}{pl.escape_regex(parts[-1])}$"


def fits(text: pl.Series, pattern: str) -> pl.Series:
    return _tidy(text).str.contains(_regex(pattern)).fill_null(False)


def _fields(text: pl.Series, pattern: str) -> pl.DataFrame:
    return _tidy(text).str.extract_groups(_regex(pattern)).struct.unnest()


def respelled(text: pl.Series, pattern: str) -> pl.Series:
    """With the cells that fit `pattern` in a spelling that `parse_dates` reads in one way only."""
    fields = _fields(text, pattern)
    y, m, d, hour, minute, second = (
        pl.col(name).str.zfill(2) if name in fields else pl.lit("01" if name == "d" else "00")
        for name in "ymdHMS"
    )
    if "Y" in fields:
        date = pl.concat_str("Y", m, d, separator="-")
    else:  # The century is left to the reader of all two-digit years.
        month = m.replace({f"{number:02}": name for number, name in enumerate(_MONTHS, 1)})
        date = pl.concat_str(month, d, y, separator=" ")
    moment = date + " " + pl.concat_str(hour, minute, second, separator=":")
    return fields.select(moment.alias(text.name)).to_series().fill_null(text)


def _best(text: pl.Series, patterns: list[str], order: str | None) -> list[str]:
    """Those that fit the most cells, if that is over half. `order` is the user's, and breaks a tie."""
    cells = _tidy(text.drop_nulls().unique())
    counts = {pattern: cells.str.contains(_regex(pattern)).sum() for pattern in patterns}
    best = [p for p, count in counts.items() if count == max(counts.values()) and 2 * count > len(cells)]
    # 201101 to 201212 are two years of months, not twelve days of each of two months.
    if (
        "%Y%m" in best
        and _fields(cells, "%Y%m").drop_nulls().select(pl.all().n_unique()).min_horizontal()[0] > 1
    ):
        return ["%Y%m"]
    return [pattern for pattern in best if order_of(pattern) == order] or best


def order_of(pattern: str) -> str:
    return "".join(re.findall("%([Yymd])", pattern)).lower()


def packed_dates(column: pl.Series, order: str | None = None) -> list[str]:
    """The patterns by which a column's digits may be dates, such as 20240131, 31012024 and 240131."""
    # In Python, to spare most columns of numbers the cost of polars' expressions.
    cells = as_text(column.drop_nulls().gather_every(1 + column.count() // 20))
    sample = set(cells.drop_nulls().to_list())
    likely = [
        pattern
        for pattern in (_PACKED if any(len(cell) > 4 and cell.isdigit() for cell in sample) else ())
        if 2 * sum(bool(re.match(_regex(pattern), cell.zfill(6))) for cell in sample) > len(sample)
    ]
    return _best(as_text(column), likely, order) if likely else []


def is_beyond_chance(column: pl.Series, pattern: str) -> bool:
    """Whether a column has too many of these packed dates, and too far apart, to be a run of ids."""
    fields = _fields(as_text(column.unique()), pattern).drop_nulls()
    # The postcodes 60601 to 60661 would be one day of the year, in 61 years.
    if "y" in fields and fields["y"].n_unique() > max(fields.select("m", "d").n_unique(), 2):
        return False
    periods = fields.drop("d" if "d" in fields else "m").n_unique()
    return periods > 1 and len(fields) >= (5 if "Y" in fields and "d" in fields else 10)


def refuse_packed_times(times: pl.Series, name: str) -> None:
    """Refuse a time column of numbers that are packed dates, whose differences are no lengths of time."""
    for pattern in packed_dates(times)[:1]:
        cells, is_full = as_text(times.drop_nulls().unique().sort()), "%Y" in pattern and "%d" in pattern
        if fits(cells, pattern).all() and (is_full or is_beyond_chance(cells, pattern)):
            raise RarekinError(
                f"Column {name!r} holds numbers that look like dates, such as {cells[0]}. As numbers they "
                "jump at the end of each month or year. Write them like 2024-01-31, or as a count of days."
            )


def written_dates(text: pl.Series, order: str | None = None) -> list[str]:
    """The patterns by which most cells may be dates with fixed characters between their fields."""
    shape, has_shape = commonest_shape(text)
    start, *marks = shape.split("0")
    has_words = [any(map(str.isalpha, mark)) for mark in marks]
    if "%" in shape or len(shape) > 60 or not 2 <= len(marks) <= 6 or ":" in "".join(marks[:2]):
        return []
    if start and not (start.isalpha() and all(has_words[:2])):  # Such as INV-2024-01-31.
        return []
    if len(marks) in (2, 4) and not has_words[-1]:  # Such as the season 2011-12, or the id 2024-01-31-07.
        return []
    # Two digits may count the years of an era, so they need the user's word.
    dates = (
        ["Ym"]
        if len(marks) == 2
        else [*_FULL, *([order] if order and not start and all(has_words[:3]) else [])]
    )
    patterns = [
        start + "".join(f"%{field}{mark}" for field, mark in zip(f"{d}HMS", marks, strict=False))
        for d in dates
    ]
    best = _best(text.filter(has_shape), patterns, order)
    if best and len(marks) == 2:  # Up to 4, they may be quarters.
        return best if _exceeds(text, best[0], "m", 4) else []
    # A word beside the time may mean "p.m.", unless the clock has 24 hours.
    if best and len(marks) > 3 and any(sum(map(str.isalpha, marks[at])) > 1 for at in (2, -1)):
        return best if _exceeds(text, best[0], "H", 12) else []
    return best


def date_patterns(text: pl.Series, order: str | None) -> list[str]:
    return (packed_dates(text, order) or written_dates(text, order)) if text.count() else []


def _exceeds(text: pl.Series, pattern: str, field: str, limit: int) -> bool:
    return (_fields(text, pattern)[field].cast(pl.Int64) > limit).any()


def settled(raw: RawTable, name: str, text: pl.Series, patterns: list[str]) -> str:
    """The only one of `patterns`. A column that several fit is refused."""
    first, *others = patterns
    # Nobody who writes dates with dots puts the month first.
    if others and not first.startswith("%d."):
        orders = [order_of(pattern) for pattern in patterns]
        readings = " or as ".join("-".join(_WORDS[field] for field in order) for order in orders)
        flags = " or ".join(option("dates", order) for order in orders if len(order) == 3)
        advice = (
            f"Give {flags}, or write it like 2024-01-31; or give {option('number', [name])} if it is no date."
        )
        raw.refuse(name, fits(text, first), f"which can be read as {readings}.", advice)
    return first
