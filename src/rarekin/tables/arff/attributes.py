"""What an @attribute line declares, and the column that is collected under it."""

import datetime as dt
import math
import re
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from rarekin.tables.arff.tokens import QUOTED, Fault, require_end, split_values, unquoted
from rarekin.tables.cells import shown

_ATTRIBUTE = re.compile(rf"""({QUOTED}|[^\s{{'"][^\s{{]*+)\s*+(.*)""")
_SPACED_ATTRIBUTE = re.compile(r"(?i)([^{\[%]*?\S)\s++((?:numeric|real|integer)\s*+(?:\[.*)?|\{.*)")
_TYPE = re.compile(r"(?i)(numeric|real|integer|string|date|relational)\b\s*+(.*)")
_NUMBER = re.compile(r"(?i)[+-]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[+-]?+[0-9]++)?+|inf(?:inity)?+|nan)")
_GAPS = ("?", "<null>", "")
_DATE_CODES = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%m",
    "dd": "%d",
    "d": "%d",
    "HH": "%H",
    "H": "%H",
    "hh": "%I",
    "h": "%I",
    "mm": "%M",
    "m": "%M",
    "ss": "%S",
    "s": "%S",
    "SSS": "%f",
    "a": "%p",
    "EEEE": "%A",
    "EEE": "%a",
    "Z": "%z",
    "X": "%z",
    "XX": "%z",
    "XXX": "%z",
}


@dataclass
class Attribute:
    name: str
    kind: str
    declared: dict[str, None] = field(default_factory=dict)
    date_format: str | None = None
    # The cells that the file spells out, and their rows.
    rows: list[int] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)

    def add(self, row: int, token: str) -> None:
        self.rows.append(row)
        self.values.append(None if token in _GAPS else self._parse(unquoted(token)))

    def _parse(self, text: str) -> Any:
        if self.kind == "nominal":
            if text not in self.declared:
                raise self._unlike(text, "one of the values that its @attribute line lists")
        elif self.kind == "date":
            return self._moment(text)
        elif self.kind != "string":
            if not _NUMBER.fullmatch(text):
                raise self._unlike(text, "a number")
            return None if math.isnan(number := float(text)) else number
        return text

    def _moment(self, text: str) -> dt.datetime:
        try:
            moment = (
                dt.datetime.strptime(text, self.date_format)
                if self.date_format
                else dt.datetime.fromisoformat(text)
            )
            return moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment
        except (ValueError, OverflowError, re.error):
            raise self._unlike(text, "a date in the format that its @attribute line gives") from None

    def _unlike(self, text: str, wanted: str) -> Fault:
        return Fault(f"column {self.name!r} holds {shown(text)}, which is not {wanted}. A gap is written ?")

    def series(self, n_rows: int) -> pl.Series:
        dtype, omitted = {
            "nominal": (pl.String(), next(iter(self.declared), None)),
            "string": (pl.String(), None),
            "date": (pl.Datetime("us"), dt.datetime(1970, 1, 1)),
        }.get(self.kind, (pl.Float64(), 0.0))
        series = pl.Series(self.values, dtype=dtype)
        if len(series) < n_rows:
            # The omitted value goes last, and every row that the file skipped points at it.
            places = pl.repeat(len(series), n_rows, dtype=pl.UInt32, eager=True)
            places.scatter(pl.Series(self.rows, dtype=pl.UInt32), pl.int_range(len(series), eager=True))
            series = series.append(pl.Series([omitted], dtype=dtype)).gather(places)
        if self.kind == "integer" and ((series == series.floor()) & (series.abs() < 2**53)).all():
            return series.cast(pl.Int64)
        return series


def declared_attribute(text: str) -> Attribute:
    found = _ATTRIBUTE.fullmatch(text)
    if found and not (found[2].startswith("{") or _TYPE.fullmatch(found[2])) and text[0] not in "'\"":
        found = _SPACED_ATTRIBUTE.fullmatch(text) or found  # KEEL leaves names with spaces unquoted.
    if not found or not (name := unquoted(found[1])):
        raise Fault("@attribute must be followed by a name and a type")
    if found[2].startswith("{"):
        tokens, rest = split_values(found[2][1:])
        if not rest.startswith("}"):
            raise Fault(f"the values of {name!r} must be separated by commas and end with }}")
        require_end(rest[1:])
        return Attribute(name, "nominal", dict.fromkeys(unquoted(token) for token in tokens if token))
    declared = _TYPE.fullmatch(found[2])
    if not declared or (kind := declared[1].lower()) == "relational":
        raise Fault(
            f"the type of {name!r} is {shown(found[2])}, but must be numeric, real, integer, string, date "
            "or a list of values in braces"
        )
    pattern = unquoted(split_values(declared[2])[0][0]) if kind == "date" else ""
    return Attribute(name, kind, date_format=_date_format(pattern) if pattern else None)


def _date_format(pattern: str) -> str:
    """Java's SimpleDateFormat in the terms of strptime."""

    def translate(found: re.Match[str]) -> str:
        if found[2] is None:
            return (found[1] or found[0].replace("''", "'")).replace("%", "%%")
        if found[0] not in _DATE_CODES:
            raise Fault(f"rarekin doesn't know {shown(found[0])} in the date format {shown(pattern)}")
        return _DATE_CODES[found[0]]

    return re.sub(r"'([^']*+)'|([A-Za-z])\2*+|%", translate, pattern)
