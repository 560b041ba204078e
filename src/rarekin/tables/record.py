"""The record of how a table was read, by which later tables are read the same way."""

import math
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, Self, get_args

import polars as pl

from rarekin import limits
from rarekin.errors import RarekinError, did_you_mean
from rarekin.tables import names, words
from rarekin.tables.cells import Cells, Origin
from rarekin.tables.columns import MOST_CATEGORIES, Column, Kind, kind_of
from rarekin.tables.conversion import Converter
from rarekin.tables.options import DATE_ORDERS, DECIMALS, ReadOptions


@dataclass(frozen=True)
class Reading:
    columns: dict[str, Column]
    separator: str | None = None

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Self:
        """The reading that a frame's types imply."""
        columns = {}
        for series in frame:
            kind = kind_of(series.dtype)
            columns[series.name] = Column(kind, categories=_categories(series) if kind == "text" else ())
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
        label: str | None = words.respelled(pl.Series([typed]), known, ())[0]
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
            columns[name] = Column(**saved_fields)
        return cls(columns, separator)


class Rereader:
    """Reads the batches of one table, of which `first` is the first, by a `Reading`."""

    def __init__(
        self, reading: Reading, first: Cells, options: ReadOptions, optional: Collection[str]
    ) -> None:
        origin, present = first.origin, first.frame.columns
        found = names.match(reading.names, present, origin.name)
        if absent := [name for name in reading.names if name not in found and name not in optional]:
            spare = sorted(set(present) - set(found.values()))
            raise RarekinError(_lacking(origin.name, absent, spare))
        refuse_repeated_names(origin, found.values())
        self._names = {found[name]: name for name in reading.names if name in found}
        columns = {spelled: reading.columns[name] for spelled, name in self._names.items()}
        self._converter = Converter(columns, options, habit=origin.separator == reading.separator)

    def convert(self, cells: Cells) -> pl.DataFrame:
        frame = self._converter.convert(cells)
        refuse_infinite(cells, frame)
        frame.columns = list(self._names.values())
        return frame


def refuse_infinite(cells: Cells, frame: pl.DataFrame) -> None:
    for found in frame.select(pl.selectors.float().is_infinite().any()):
        if found[0]:
            complaint = "which is infinite. Replace it with a finite number, or leave the cell empty."
            cells.refuse(found.name, frame[found.name].is_infinite(), complaint)


def refuse_repeated_names(origin: Origin, used: Iterable[str]) -> None:
    for name in sorted(set(origin.repeated_names).intersection(used)):
        raise RarekinError(f"{origin.name} has more than one column named {name!r}. Rename or remove one.")


def _categories(column: pl.Series) -> tuple[str, ...]:
    return tuple(words.spellings(words.as_text(column.alias("")))["word"].head(MOST_CATEGORIES))


def _lacking(table: str, absent: list[str], spare: list[str]) -> str:
    listed = ", ".join(map(repr, absent[:8])) + (f" and {len(absent) - 8:,} more" if len(absent) > 8 else "")
    message = f"{table} has no column{'s' * (len(absent) > 1)} {listed}, which the model needs."
    if nearest := get_close_matches(absent[0], spare, n=1):
        return f"{message} If {nearest[0]!r} is {absent[0]!r}, rename it."
    return f"{message} Add {'them' if len(absent) > 1 else 'it'}, with empty cells where values are unknown."


def _is_column(entry: object) -> bool:
    if not isinstance(entry, dict) or entry.keys() != {"name", *(field.name for field in fields(Column))}:
        return False
    sizes, lists = (entry["size"], entry["largest"]), (entry["categories"], entry["missing"])
    return (
        _is_text(entry["name"])
        and entry["kind"] in get_args(Kind)
        and entry["style"] in (None, *{"number": DECIMALS, "date": DATE_ORDERS}.get(entry["kind"], ()))
        and (entry["unit"] is None or _is_text(entry["unit"]))
        and all(size is None or (isinstance(size, float) and 0 < size < math.inf) for size in sizes)
        and all(isinstance(found, list) and all(map(_is_text, found)) for found in lists)
    )


def _is_text(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which polars can't hold."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value
