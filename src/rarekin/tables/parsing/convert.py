"""Turns a file's cells into the values of columns whose kinds are known."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

import polars as pl

from rarekin.errors import RarekinError
from rarekin.tables import names
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import dates, strings
from rarekin.tables.parsing.dates import DateReader
from rarekin.tables.parsing.locale import REMEDY, ParseContext
from rarekin.tables.parsing.numbers import NumberReader
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.schema import ColumnSchema, TableSchema, kind_of


class Converter:
    """Converts the batches of one file, and reads them all alike. The arguments are `ParseContext`'."""

    def __init__(
        self, columns: Mapping[str, ColumnSchema], options: ReadOptions, habit: bool = False
    ) -> None:
        self._context = ParseContext(columns, options, habit)
        self._numbers, self._dates = NumberReader(self._context), DateReader(self._context)

    @property
    def seen(self) -> dict[str, ColumnSchema]:
        """The columns, with the styles and units that were met."""
        return {**self._context.columns, **self._numbers.seen, **self._dates.seen}

    def convert(self, cells: RawTable) -> pl.DataFrame:
        columns = self._context.columns
        values: dict[str, pl.Series] = {}
        for kind, read in (("number", self._numbers.read), ("date", self._dates.read)):
            names = [name for name, column in columns.items() if column.kind == kind]
            values.update(zip(names, read(cells, names), strict=True))
        return pl.DataFrame(
            {name: values[name] if name in values else self._plain(cells, name) for name in columns}
        )

    def _plain(self, cells: RawTable, name: str) -> pl.Series:
        """A column that can be read in one way only."""
        column, stored = self._context.columns[name], cells.frame[name]
        if column.kind == "id":
            return strings.as_text(stored).replace("", None)
        if column.kind in ("text", "label"):
            gaps = self._context.missing_tokens(name) | (
                strings.ALL_MISSING if column.kind == "text" else strings.MISSING
            )
            return strings.respelled(strings.as_text(stored), column.categories, gaps)
        if column.kind in ("other", kind_of(stored.dtype)):
            return stored

        text = self._context.text(cells, name)
        values = strings.as_booleans(text) if column.kind == "boolean" else dates.parse_times(text)
        wanted = "true or false" if column.kind == "boolean" else "a time of day"
        cells.refuse(name, text.is_not_null() & values.is_null(), f"which is not {wanted}. {REMEDY}")
        return values


class SchemaReader:
    """Reads the batches of one table, of which `first` is the first, by a `TableSchema`."""

    def __init__(
        self, schema: TableSchema, first: RawTable, options: ReadOptions, optional: Collection[str]
    ) -> None:
        origin, present = first.origin, first.frame.columns
        found = names.match(schema.names, present, origin.name)
        if absent := [name for name in schema.names if name not in found and name not in optional]:
            spare = sorted(set(present) - set(found.values()))
            raise RarekinError(_lacking(origin.name, absent, spare))
        refuse_repeated_names(origin, found.values())
        self._names = {found[name]: name for name in schema.names if name in found}
        columns = {spelled: schema.columns[name] for spelled, name in self._names.items()}
        self._converter = Converter(columns, options, habit=origin.separator == schema.separator)

    def convert(self, cells: RawTable) -> pl.DataFrame:
        frame = self._converter.convert(cells)
        refuse_infinite(cells, frame)
        frame.columns = list(self._names.values())
        return frame


def refuse_infinite(cells: RawTable, frame: pl.DataFrame) -> None:
    for found in frame.select(pl.selectors.float().is_infinite().any()):
        if found[0]:
            complaint = "which is infinite. Replace it with a finite number, or leave the cell empty."
            cells.refuse(found.name, frame[found.name].is_infinite(), complaint)


def refuse_repeated_names(origin: Origin, used: Iterable[str]) -> None:
    for name in sorted(set(origin.repeated_names).intersection(used)):
        raise RarekinError(f"{origin.name} has more than one column named {name!r}. Rename or remove one.")


def _lacking(table: str, absent: list[str], spare: list[str]) -> str:
    listed = ", ".join(map(repr, absent[:8])) + (f" and {len(absent) - 8:,} more" if len(absent) > 8 else "")
    message = f"{table} has no column{'s' * (len(absent) > 1)} {listed}, which the model needs."
    if nearest := get_close_matches(absent[0], spare, n=1):
        return f"{message} If {nearest[0]!r} is {absent[0]!r}, rename it."
    return f"{message} Add {'them' if len(absent) > 1 else 'it'}, with empty cells where values are unknown."
