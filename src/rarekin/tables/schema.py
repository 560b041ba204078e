"""How each column of a table is read. A model saves this, and reads later tables by it."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, Self, get_args

import polars as pl

from rarekin import limits
from rarekin.errors import RarekinError, did_you_mean
from rarekin.tables.options import DATE_ORDERS, DECIMALS
from rarekin.tables.parsing import strings

# An "id" is text that is never tidied. "other" is a type that only Parquet has, left as it is.
ColumnKind = Literal["number", "boolean", "date", "time", "text", "label", "id", "other"]

MAX_CATEGORIES = 10_000

_KINDS: dict[ColumnKind, str] = {
    "boolean": "true or false",
    "time": "time of day",
    "id": "text, exactly as written",
    "other": "as stored",
}
_STYLES = {
    "comma": "with a decimal comma",
    "dmy": "day first",
    "mdy": "month first",
    "ymd": "year first",
}


@dataclass(frozen=True)
class ColumnSchema:
    kind: ColumnKind
    # The decimal mark of a number or the order of a date, if the file showed one.
    style: str | None = None
    # A number's "%", currency or unit, and the median and the largest of its sizes.
    unit: str | None = None
    size: float | None = None
    largest: float | None = None
    # The spelling of each category, the commonest first.
    categories: tuple[str, ...] = ()
    # Further words, in lower case, that stand for a gap.
    missing: tuple[str, ...] = ()

    def describe(self) -> str:
        parts = [_KINDS.get(self.kind, self.kind)]
        if self.style in _STYLES:
            parts.append(_STYLES[self.style])
        if self.unit:
            parts.append("in per cent (5% is 0.05)" if self.unit == "%" else f"in {self.unit}")
        return ", ".join(parts)


def kind_of(dtype: pl.DataType) -> ColumnKind:
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_numeric() or dtype == pl.Null:
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype == pl.Time:
        return "time"
    return "text" if dtype in (pl.String, pl.Categorical, pl.Enum) else "other"


@dataclass(frozen=True)
class TableSchema:
    columns: dict[str, ColumnSchema]
    separator: str | None = None

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Self:
        """The schema that a frame's types imply."""
        columns = {}
        for series in frame:
            kind = kind_of(series.dtype)
            columns[series.name] = ColumnSchema(
                kind, categories=_categories(series) if kind == "text" else ()
            )
        return cls(columns)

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
        label: str | None = strings.respelled(pl.Series([typed]), known, ())[0]
        if label is None or label not in known:
            raise RarekinError(f"Column {target!r} has no class {typed!r}." + did_you_mean(typed, known))
        return label

    def to_json(self) -> dict[str, Any]:
        columns = [
            {"name": name}
            | {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in asdict(column).items()
            }
            for name, column in self.columns.items()
        ]
        return {"separator": self.separator, "columns": columns}

    @classmethod
    def from_json(cls, saved: object) -> Self:
        if not (
            isinstance(saved, dict)
            and isinstance(entries := saved.get("columns"), list)
            and len(entries) <= limits.COLUMNS
            and isinstance(separator := saved.get("separator"), str | None)
            and all(map(_is_column, entries))
            and len({entry["name"] for entry in entries}) == len(entries)
        ):
            raise RarekinError("The record of how the columns were read is damaged.")
        columns = {}
        for entry in entries:
            saved_fields = entry | {key: tuple(entry[key]) for key in ("categories", "missing")}
            name = saved_fields.pop("name")
            columns[name] = ColumnSchema(**saved_fields)
        return cls(columns, separator)


def _categories(column: pl.Series) -> tuple[str, ...]:
    return tuple(strings.spellings(strings.as_text(column.alias("")))["word"].head(MAX_CATEGORIES))


def _is_column(entry: object) -> bool:
    if not isinstance(entry, dict) or entry.keys() != {
        "name",
        *(field.name for field in fields(ColumnSchema)),
    }:
        return False
    sizes, lists = (entry["size"], entry["largest"]), (entry["categories"], entry["missing"])
    return (
        _is_text(entry["name"])
        and entry["kind"] in get_args(ColumnKind)
        and entry["style"] in (None, *{"number": DECIMALS, "date": DATE_ORDERS}.get(entry["kind"], ()))
        and (entry["unit"] is None or _is_text(entry["unit"]))
        and all(size is None or (isinstance(size, float) and 0 < size < math.inf) for size in sizes)
        and all(isinstance(found, list) and all(map(_is_text, found)) for found in lists)
    )


def _is_text(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which polars can't hold."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value
