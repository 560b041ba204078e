"""Turns raw cells into the values of columns whose kinds are known."""

from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_first_n
from rarekin.tables import names
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import dates, strings
from rarekin.tables.parsing.dates import DateReader
from rarekin.tables.parsing.locale import ParseContext, refuse_unreadable
from rarekin.tables.parsing.numbers import NumberReader
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.schema import ColumnSchema, TableSchema, kind_of

_PARSERS: dict[str, tuple[Callable[[pl.Series], pl.Series], str]] = {
    "boolean": (strings.as_booleans, "true or false"),
    "time": (dates.parse_times, "a time of day"),
    "duration": (dates.parse_durations, "a duration such as 26:30:00"),
}


class Converter:
    """Converts the batches of one source, and reads them all alike. The arguments are `ParseContext`'s."""

    def __init__(
        self, columns: Mapping[str, ColumnSchema], options: ReadOptions, same_source: bool = False
    ) -> None:
        self.context = ParseContext(columns, options, same_source)
        self._readers = {"number": NumberReader(self.context).read, "date": DateReader(self.context).read}

    def convert(self, raw: RawTable) -> pl.DataFrame:
        columns = self.context.columns
        values: dict[str, pl.Series] = {}
        for kind, read in self._readers.items():
            of_kind = [name for name, column in columns.items() if column.kind == kind]
            values.update(zip(of_kind, read(raw, of_kind), strict=True))
        return pl.DataFrame(
            {name: values[name] if name in values else self._unambiguous(raw, name) for name in columns}
        )

    def _unambiguous(self, raw: RawTable, name: str) -> pl.Series:
        """A column that can be read in one way only."""
        column, stored = self.context.columns[name], raw.frame[name]
        if column.kind == "id":
            return strings.as_text(stored).replace("", None)
        if column.kind in ("text", "label"):
            missing = strings.ALL_MISSING if column.kind == "text" else strings.MISSING
            missing |= self.context.missing_tokens(name)
            return column.vocabulary.respell_all(strings.as_text(stored), missing)
        if column.kind in ("other", kind_of(stored.dtype)):
            return stored

        text, (parse, wanted) = self.context.text(raw, name), _PARSERS[column.kind]
        values = parse(text)
        refuse_unreadable(raw, name, text.is_not_null() & values.is_null(), f"which is not {wanted}.")
        return values


class SchemaReader:
    """Reads the batches of one table, of which `first` is the first, by a `TableSchema`.

    With `verbatim`, categories are not respelled, as those of a typed training table aren't.
    """

    def __init__(
        self,
        schema: TableSchema,
        first: RawTable,
        options: ReadOptions,
        optional: Collection[str],
        verbatim: bool = False,
    ) -> None:
        origin, present = first.origin, first.frame.columns
        found = names.match(schema.names, present, origin.name)
        if absent := [name for name in schema.names if name not in found and name not in optional]:
            spare = sorted(set(present) - set(found.values()))
            raise RarekinError(_lacking(origin.name, absent, spare))
        refuse_repeated_names(origin, found.values())
        self._names = {found[name]: name for name in schema.names if name in found}
        columns = {spelled: schema.columns[name] for spelled, name in self._names.items()}
        self._verbatim = [name for name, c in columns.items() if verbatim and c.kind in ("text", "label")]
        columns |= dict.fromkeys(self._verbatim, ColumnSchema("other"))
        self._converter = Converter(columns, options, same_source=origin.separator == schema.separator)
        self._huge = [name for name, column in columns.items() if (column.largest or 0) >= 2**53]
        self._zoned = [name for name, column in columns.items() if column.zoned and schema.keeps_zones]

    def convert(self, raw: RawTable) -> pl.DataFrame:
        frame = self._converter.convert(raw)
        frame = frame.with_columns(strings.as_text(raw.frame[name]) for name in self._verbatim)
        refuse_infinite(raw, frame)
        # Whole numbers may be codes, whose last digits a float would lose.
        frame = frame.with_columns(exact_integers(raw.frame[name], frame[name]) for name in self._huge)
        if self._zoned:
            frame = frame.with_columns(pl.col(self._zoned).dt.replace_time_zone("UTC"))
        frame.columns = list(self._names.values())
        return frame


def reads_in_any_order(schema: TableSchema, raw: RawTable) -> bool:
    """Earlier rows decide what the text 1,234 or 01/02/03 is, and whether 5 among per cents is 0.05."""
    return all(
        column.kind not in ("number", "date")
        or (kind_of(raw.frame[spelled].dtype) == column.kind and column.unit != "%")
        for name, spelled in names.match(schema.names, raw.frame.columns, raw.origin.name).items()
        for column in [schema.columns[name]]
    )


def exact_integers(stored: pl.Series, values: pl.Series) -> pl.Series:
    """The integers that `stored` holds or spells, if those are the floats `values`. Otherwise `values`."""
    if stored.dtype != pl.String and not stored.dtype.is_integer():
        return values
    whole = stored.cast(pl.Int64, strict=False).set(values.is_null(), None)
    return whole if whole.cast(pl.Float64).equals(values) else values


def narrowed(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """In that type, if no value changes."""
    cast = column.cast(dtype, strict=False)
    return cast if cast.cast(column.dtype).equals(column) else column


def refuse_infinite(raw: RawTable, frame: pl.DataFrame) -> None:
    for found in frame.select(pl.selectors.float().is_infinite().any()):
        if found[0]:
            remark = "which is infinite. Replace it with a finite number, or leave the cell empty."
            raw.refuse(found.name, frame[found.name].is_infinite(), remark)


def refuse_repeated_names(origin: Origin, used: Iterable[str]) -> None:
    for name in sorted(set(origin.repeated_names).intersection(used)):
        raise RarekinError(f"{origin.name} has more than one column named {name!r}. Rename or remove one.")


def _lacking(table: str, absent: list[str], spare: list[str]) -> str:
    listed = format_first_n(list(map(repr, absent)), 8)
    message = f"{table} has no column{'s' * (len(absent) > 1)} {listed}, which the model needs."
    if nearest := get_close_matches(absent[0], spare, n=1):
        return f"{message} If {nearest[0]!r} is {absent[0]!r}, rename it."
    return f"{message} Add {'them' if len(absent) > 1 else 'it'}, with empty cells where values are unknown."
