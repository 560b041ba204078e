"""Reads Weka's ARFF format, dense and sparse, and KEEL's dialect of it."""

import datetime as dt
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.tables import names
from rarekin.tables.formats.opening import Source
from rarekin.tables.parsing.dates import CENTURY_PIVOT
from rarekin.tables.parsing.raw import Origin, RawTable, shown

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_VALUE = re.compile(rf"""\s*+({QUOTED}|(?!['"])[^,%{{}}]*+)\s*+""")
_SPACED_VALUE = re.compile(rf"""{QUOTED}|[^\s,'"%{{}}]++""")
# Weka takes spaces and tabs for commas. KEEL doesn't, and leaves values with spaces unquoted.
_SPACED_VALUES = re.compile(rf"[\s,]*+(?:(?:{_SPACED_VALUE.pattern})(?:[\s,]++|(?=[%{{}}])|$))*+")
_SPECIAL = re.compile(r"""['"%{}]""")
_INDEX = re.compile("[0-9]{1,9}")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class _ParseError(Exception):
    """What is wrong with the line in hand."""


def split_values(text: str) -> tuple[list[str], str]:
    """The comma-separated values that `text` starts with, still in their quotes, and what follows them."""
    if not _SPECIAL.search(text):
        return list(map(str.strip, text.split(","))), ""
    tokens, position = [], 0
    while found := _VALUE.match(text, position):
        tokens.append(found[1].rstrip())
        if not text.startswith(",", found.end()):
            return tokens, text[found.end() :]
        position = found.end() + 1
    raise _ParseError("a quote is opened and never closed")


def split_spaced(text: str) -> tuple[list[str], str]:
    """Like `split_values`, where spaces separate values too."""
    end = found.end() if (found := _SPACED_VALUES.match(text)) else 0
    return _SPACED_VALUE.findall(text, 0, end), text[end:]


def dense_row(line: str, width: int) -> tuple[list[tuple[int, str]], str]:
    if line.count(",") >= limits.COLUMNS + limits.CELL_CHARACTERS:
        raise _ParseError(f"there are far more values than the {width} attributes")
    tokens, rest = split_values(line)
    if len(tokens) < width:
        tokens, rest = split_spaced(line)
    elif not tokens[-1] and (len(tokens) == width + 1 or rest.startswith("{")):
        tokens.pop()
    if len(tokens) != width:
        raise _ParseError(f"expected {width} values, one for each attribute, but found {len(tokens)}")
    return list(enumerate(tokens)), rest


def sparse_row(line: str, width: int) -> tuple[list[tuple[int, str]], str]:
    tokens, rest = split_spaced(line[1:])
    if len(tokens) % 2 or not rest.startswith("}") or not all(map(_INDEX.fullmatch, tokens[::2])):
        raise _ParseError("a sparse row must look like {0 2.5, 3 yes}")
    values: dict[int, str] = {}
    for index, token in zip(map(int, tokens[::2]), tokens[1::2], strict=True):
        if index >= width or index in values:
            raise _ParseError(f"the index {index} comes twice, or is above the last attribute's, {width - 1}")
        values[index] = token
    return list(values.items()), rest[1:].lstrip()


def require_end(rest: str) -> None:
    if rest.strip() and not rest.lstrip().startswith("%"):
        raise _ParseError(
            f"expected the end of the line, but found {shown(rest)}. Put such a value in quotes"
        )


def unquoted(token: str) -> str:
    if not token.startswith(("'", '"')):
        return token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])


_ATTRIBUTE = re.compile(rf"""({QUOTED}|[^\s{{'"][^\s{{]*+)\s*+(.*)""")
_SPACED_ATTRIBUTE = re.compile(r"(?i)([^{\[%]*?\S)\s++((?:numeric|real|integer)\s*+(?:\[.*)?|\{.*)")
_TYPE = re.compile(r"(?i)(numeric|real|integer|string|date|relational)\b\s*+(.*)")
_NUMBER = re.compile(r"(?i)[+-]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[+-]?+[0-9]++)?+|inf(?:inity)?+|nan)")
_MISSING = ("?", "<null>", "")
# By a pattern's letter, or by the whole code where its length matters.
_DATE_CODES = {
    **dict(
        zip(
            "yMdDHhmsSaEZXz",
            ["%Y", "%m", "%d", "%j", "%H", "%I", "%M", "%S", "%f", "%p", "%a", "%z", "%z", "%z"],
            strict=True,
        )
    ),
    "yy": "%y",
    "MMM": "%b",
    "MMMM": "%B",
    "EEEE": "%A",
}
_ZONE_HOURS = {
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONE = re.compile(rf"(?<![A-Z])({'|'.join(_ZONE_HOURS)})(?![A-Z])([+-]\d\d:?\d\d)?")


@dataclass
class Attribute:
    name: str
    kind: str
    declared: dict[str, None] = field(default_factory=dict)
    date_format: str | None = None
    is_zoned: bool = False
    # The cells that the file spells out, and their rows.
    rows: list[int] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)

    def add(self, row: int, token: str) -> None:
        self.rows.append(row)
        self.values.append(None if token in _MISSING else self._parse(unquoted(token)))

    def _parse(self, text: str) -> Any:
        if self.kind == "nominal":
            if text not in self.declared:
                raise self._unlike(text, "one of the values that its @attribute line lists")
        elif self.kind == "date":
            return self._date(text)
        elif self.kind != "string":
            if not _NUMBER.fullmatch(text):
                raise self._unlike(text, "a number")
            return None if math.isnan(number := float(text)) else number
        return text

    def _date(self, text: str) -> dt.datetime:
        try:
            date = (
                _parsed_date(text, self.date_format) if self.date_format else dt.datetime.fromisoformat(text)
            )
            self.is_zoned |= date.tzinfo is not None
            return date.astimezone(dt.UTC).replace(tzinfo=None) if date.tzinfo else date
        except (ValueError, OverflowError, re.error):
            raise self._unlike(text, "a date in the format that its @attribute line gives") from None

    def _unlike(self, text: str, wanted: str) -> _ParseError:
        return _ParseError(
            f"column {self.name!r} holds {shown(text)}, which is not {wanted}. A gap is written ?"
        )

    def series(self, n_rows: int) -> pl.Series:
        dtype, omitted = {
            "nominal": (pl.String(), next(iter(self.declared), None)),
            "string": (pl.String(), None),
            "date": (pl.Datetime("us"), dt.datetime(1970, 1, 1)),
        }.get(self.kind, (pl.Float64(), 0.0))
        series = pl.Series(self.values, dtype=dtype)
        if len(series) < n_rows:
            # The omitted value goes last, and every row that the file skipped points at it.
            indices = pl.repeat(len(series), n_rows, dtype=pl.UInt32, eager=True)
            indices.scatter(pl.Series(self.rows, dtype=pl.UInt32), pl.int_range(len(series), eager=True))
            series = series.append(pl.Series([omitted], dtype=dtype)).gather(indices)
        if self.kind == "integer" and ((series == series.floor()) & (series.abs() < 2**53)).all():
            return series.cast(pl.Int64)
        if self.is_zoned:
            return series.dt.replace_time_zone("UTC")
        # Categorical, so that the declared values {1,2,3} are never taken for numbers.
        return series.cast(pl.Categorical) if dtype == pl.String else series


def declared_attribute(text: str) -> Attribute:
    found = _ATTRIBUTE.fullmatch(text)
    if found and not (found[2].startswith("{") or _TYPE.fullmatch(found[2])) and text[0] not in "'\"":
        found = _SPACED_ATTRIBUTE.fullmatch(text) or found  # KEEL leaves names with spaces unquoted.
    if not found or not (name := unquoted(found[1])):
        raise _ParseError("@attribute must be followed by a name and a type")
    if found[2].startswith("{"):
        splits = [
            split for split in (split_spaced(found[2][1:]), split_values(found[2][1:])) if split[1][:1] == "}"
        ]
        if not splits:
            raise _ParseError(f"the values of {name!r} must be separated by commas and end with }}")
        require_end(splits[0][1][1:])
        return Attribute(
            name, "nominal", {unquoted(token): None for split in splits for token in split[0] if token}
        )
    declared = _TYPE.fullmatch(found[2])
    if not declared or (kind := declared[1].lower()) == "relational":
        raise _ParseError(
            f"the type of {name!r} is {shown(found[2])}, but must be numeric, real, integer, string, date "
            "or a list of values in braces"
        )
    pattern = unquoted(split_values(declared[2])[0][0]) if kind == "date" else ""
    return Attribute(name, kind, date_format=_date_format(pattern) if pattern else None)


def _parsed_date(text: str, pattern: str) -> dt.datetime:
    if "%z" in pattern:
        text = _ZONE.sub(lambda zone: zone[2] or f"{_ZONE_HOURS[zone[1]]:+03}00", text)
    date = dt.datetime.strptime(text, pattern)
    # Java counts milliseconds, so .5 is .005.
    if "%f" in pattern and (short := re.search(r":\d\d[.,:](\d\d?)(?![\d.,:])", text[text.find(":") :])):
        date = date.replace(microsecond=1000 * int(short[1]))
    return (
        date.replace(year=date.year - 100) if "%y" in pattern and date.year >= 2000 + CENTURY_PIVOT else date
    )


def _date_format(pattern: str) -> str:
    """Java's SimpleDateFormat in the terms of strptime."""

    def translate(found: re.Match[str]) -> str:
        if found[2] is None:
            return (found[1] or found[0].replace("''", "'")).replace("%", "%%")
        if found[2] not in _DATE_CODES:
            raise _ParseError(f"rarekin doesn't know {shown(found[0])} in the date format {shown(pattern)}")
        return _DATE_CODES.get(found[0]) or _DATE_CODES[found[2]]

    return re.sub(r"'([^']*+)'|([A-Za-z])\2*+|%", translate, pattern)


_WEIGHT = re.compile(r",?\s*+\{[^{}]*+\}")


class _Header(NamedTuple):
    attributes: list[Attribute]
    targets: tuple[str, ...]
    unused: tuple[str, ...]


def read_arff(source: Source) -> Iterator[RawTable]:
    parser = _Parser(source)
    try:
        yield parser.table()
    except _ParseError as error:
        raise RarekinError(f"{source.name}, line {parser.line_number}: {error}.") from None


class _Parser:
    def __init__(self, source: Source) -> None:
        self._name, self._share_read = source.name, source.share_read
        self.line_number = 0
        self._lines = self._without_comments(source)

    def _without_comments(self, source: Source) -> Iterator[str]:
        for self.line_number, line in source.numbered_lines():
            if line[0] != "%":
                yield line

    def table(self) -> RawTable:
        attributes, targets, unused = self._header()
        numbers: list[int] = []
        weighted = False
        for row, line in enumerate(self._lines):
            if (row + 1) * len(attributes) > limits.ARFF_CELLS * self._share_read():
                raise _ParseError(
                    f"at this rate, the table grows above rarekin's limit of {limits.ARFF_CELLS:,} cells"
                )
            tokens, rest = (sparse_row if line[0] == "{" else dense_row)(line, len(attributes))
            if weight := _WEIGHT.match(rest):
                weighted, rest = True, rest[weight.end() :]
            require_end(rest)
            for index, token in tokens:
                attributes[index].add(row, token)
            numbers.append(self.line_number)
        if weighted:
            note(f"{self._name} gives its rows weights, which are not used.")
        frame = pl.DataFrame({attribute.name: attribute.series(len(numbers)) for attribute in attributes})
        origin = Origin(self._name, typed=True, targets=targets, unused=unused)
        return RawTable(frame, pl.Series(numbers, dtype=pl.Int64), origin)

    def _header(self) -> _Header:
        attributes: dict[str, Attribute] = {}
        roles: dict[str, list[str]] = {"@input": [], "@output": []}
        for line in self._lines:
            keyword, rest = [*line.split(None, 1), ""][:2]
            keyword = keyword.lower()
            if keyword == "@data":
                require_end(rest)
                break
            if keyword == "@attribute":
                attribute = declared_attribute(rest)
                if attributes.setdefault(attribute.name, attribute) is not attribute:
                    raise _ParseError(f"the attribute {attribute.name!r} is declared twice. Rename one")
                if len(attributes) > limits.COLUMNS:
                    raise _ParseError(f"the attributes pass rarekin's limit of {limits.COLUMNS:,} columns")
            elif (role := keyword.removesuffix("s")) in roles:
                roles[role] += self._listed(rest, list(attributes))
            elif keyword != "@relation" and line[0] != "#":
                raise _ParseError(f"expected @attribute or @data, but found {shown(line)}")
        else:
            raise _ParseError("the file ends before its @data line")
        if not attributes:
            raise _ParseError("@data comes before any @attribute")
        targets = tuple(dict.fromkeys(roles["@output"])) or (list(attributes)[-1],)
        used = {*(roles["@input"] or attributes), *targets}
        return _Header(
            list(attributes.values()), targets, tuple(name for name in attributes if name not in used)
        )

    def _listed(self, text: str, attributes: list[str]) -> list[str]:
        tokens, rest = split_values(text)
        require_end(rest)
        listed = [unquoted(token) for token in tokens if token]
        found = names.match(listed, attributes, self._name)
        for name in listed:
            if name not in found:
                raise _ParseError(f"{shown(name)} is listed, but no @attribute line above declares it")
        return [found[name] for name in listed]
