"""How each column of a table is read. A model saves this, and reads later tables by it."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

import polars as pl

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.tables.options import DATE_ORDERS, DECIMALS, LAYOUT, ReadOptions
from rarekin.tables.parsing import strings

# An "id" is text that is never tidied. "other" is a nested type, left as it is.
ColumnKind = Literal["number", "boolean", "date", "time", "duration", "text", "label", "id", "other"]

MAX_CATEGORIES = 10_000

_DESCRIPTIONS = {
    "boolean": "true or false",
    "time": "time of day",
    "id": "text, exactly as written",
    "other": "as stored",
}
_STYLES = {"comma": "with a decimal comma", "dmy": "day first", "mdy": "month first", "ymd": "year first"}
_FIELD_NAMES = {"Y": "YYYY", "y": "YY", "m": "MM", "d": "DD", "H": "hh", "M": "mm", "S": "ss"}


@dataclass(frozen=True)
class ColumnSchema:
    """What the training table showed of one column. The names of the fields are keys in model files."""

    kind: ColumnKind
    # The decimal mark of a number or the order of a date, if the table showed one.
    style: str | None = None
    # A number's "%", currency or unit, and the median and the largest of its absolute values other than 0.
    unit: str | None = None
    size: float | None = None
    largest: float | None = None
    # The spelling of each category, the commonest first.
    categories: tuple[str, ...] = ()
    # Further markers of a missing value, in lower case.
    missing: tuple[str, ...] = ()
    # Whether its dates had a time zone, if that is known.
    zoned: bool | None = None
    # Two-digit years lie in the "past", as births do, or in the usual "window". None if there were none.
    century: str | None = None
    # How its dates are written, as for strptime, if they are packed or in no common spelling.
    pattern: str | None = None

    @cached_property
    def vocabulary(self) -> strings.Vocabulary:
        return strings.Vocabulary(self.categories)

    def describe(self) -> str:
        parts = [_DESCRIPTIONS.get(self.kind, self.kind)]
        if self.style in _STYLES:
            parts.append(_STYLES[self.style])
        if self.pattern:
            parts.append(f"written as {re.sub('%(.)', lambda field: _FIELD_NAMES[field[1]], self.pattern)}")
        if self.unit:
            parts.append("in per cent (5% is 0.05)" if self.unit == "%" else f"in {self.unit}")
        return ", ".join(parts)


def kind_of(dtype: pl.DataType) -> ColumnKind:
    if dtype.is_numeric() or dtype == pl.Null:
        return "number"
    return _KINDS_OF_TYPES.get(dtype.base_type(), "other")


_KINDS_OF_TYPES: dict[object, ColumnKind] = {
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time",
    pl.Duration: "duration",
    pl.String: "text",
    pl.Categorical: "text",
    pl.Enum: "text",
    pl.Binary: "text",
}


@dataclass(frozen=True)
class TableSchema:
    """The schemas of a table's columns, by name, with its file's separator and the options that found it."""

    columns: dict[str, ColumnSchema]
    separator: str | None = None
    layout: ReadOptions = field(default_factory=ReadOptions)
    # Files give zoned dates in UTC, without the zone. An estimator that was fitted in Python expects it.
    keeps_zones: bool = False

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def select(self, chosen: Iterable[str]) -> Self:
        return replace(self, columns={name: self.columns[name] for name in chosen})

    def describe(self) -> dict[str, str]:
        return {name: column.describe() for name, column in self.columns.items()}

    def label(self, target: str, typed: str) -> str:
        """The class of `target` that the user means by `typed`."""
        known = self.columns[target].categories
        label = self.columns[target].vocabulary.respell(typed)
        if label is None or label not in known:
            raise RarekinError(f"Column {target!r} has no class {typed!r}." + did_you_mean(typed, known))
        return label

    def to_json(self) -> dict[str, Any]:
        columns = [
            {"name": name}
            | {key: list(v) if isinstance(v := getattr(column, key), tuple) else v for key in _IS_VALID}
            for name, column in self.columns.items()
        ]
        layout = {key: value for key in LAYOUT if (value := getattr(self.layout, key)) is not None}
        return {"separator": self.separator, "layout": layout, "columns": columns}

    @classmethod
    def from_json(cls, saved: object) -> Self:
        if not (
            isinstance(saved, dict)
            and isinstance(entries := saved.get("columns"), list)
            and len(entries) <= limits.COLUMNS
            and isinstance(separator := saved.get("separator"), str | None)
            and isinstance(layout := saved.get("layout", {}), dict)
            and all(isinstance(value, LAYOUT.get(key, ())) for key, value in layout.items())
            and all(map(_is_column, entries))
            and len({entry["name"] for entry in entries}) == len(entries)
        ):
            raise RarekinError("The record of how the columns were read is damaged.")
        columns = {}
        for entry in entries:
            fields: dict[str, Any] = {
                k: tuple(v) if isinstance(v := entry.get(k), list) else v for k in _IS_VALID
            }
            columns[entry["name"]] = ColumnSchema(**fields)
        return cls(columns, separator, ReadOptions(**layout))


def is_text(value: object) -> bool:
    """Python and JSON can spell half of a surrogate pair, which polars can't hold."""
    return isinstance(value, str) and (value.isascii() or value.encode(errors="replace").decode() == value)


def _is_size(value: object) -> bool:
    return value is None or (isinstance(value, float) and 0 < value < math.inf)


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and all(map(is_text, value))


def _is_pattern(value: Any) -> bool:
    fields = "".join(re.findall("(?s)%(.|$)", f"{value} ")) if is_text(value) and len(value) < 200 else ""
    return value is None or bool(re.fullmatch("Ym|([Yy]md|dm[Yy]|md[Yy])(H|HM|HMS)?", fields))


# The saved fields of a column. One that a file lacks is None.
_IS_VALID: dict[str, Callable[[Any], bool]] = {
    "kind": get_args(ColumnKind).__contains__,
    "style": (None, *DECIMALS, *DATE_ORDERS).__contains__,
    "unit": lambda unit: unit is None or is_text(unit),
    "size": _is_size,
    "largest": _is_size,
    "categories": _is_texts,
    "missing": _is_texts,
    "zoned": lambda zoned: isinstance(zoned, bool | None),
    "century": (None, "past", "window").__contains__,
    "pattern": _is_pattern,
}


def _is_column(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and is_text(entry.get("name"))
        and all(is_valid(entry.get(key)) for key, is_valid in _IS_VALID.items())
        and entry.get("style") in (None, *{"number": DECIMALS, "date": DATE_ORDERS}.get(entry["kind"], ()))
    )
