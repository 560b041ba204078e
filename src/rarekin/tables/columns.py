"""How one column is read."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

# An "id" is text that is never tidied. "other" is a type that only Parquet has, left as it is.
Kind = Literal["number", "boolean", "date", "time", "text", "label", "id", "other"]

MOST_CATEGORIES = 10_000

_KINDS: dict[Kind, str] = {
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
class Column:
    kind: Kind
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


def kind_of(dtype: pl.DataType) -> Kind:
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_numeric() or dtype == pl.Null:
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype == pl.Time:
        return "time"
    return "text" if dtype in (pl.String, pl.Categorical, pl.Enum) else "other"
