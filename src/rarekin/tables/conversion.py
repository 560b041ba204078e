"""Turns a file's cells into the values of columns whose kinds are known."""

from collections.abc import Mapping

import polars as pl

from rarekin.tables import dates, words
from rarekin.tables.cells import Cells
from rarekin.tables.columns import Column, kind_of
from rarekin.tables.date_reader import DateReader
from rarekin.tables.number_reader import NumberReader
from rarekin.tables.options import ReadOptions
from rarekin.tables.written import REMEDY, WrittenColumns


class Converter:
    """Converts the batches of one file, and reads them all alike. The arguments are `WrittenColumns`'."""

    def __init__(self, columns: Mapping[str, Column], options: ReadOptions, habit: bool = False) -> None:
        self._written = WrittenColumns(columns, options, habit)
        self._numbers, self._dates = NumberReader(self._written), DateReader(self._written)

    @property
    def seen(self) -> dict[str, Column]:
        """The columns, with the styles and units that were met."""
        return {**self._written.columns, **self._numbers.seen, **self._dates.seen}

    def convert(self, cells: Cells) -> pl.DataFrame:
        columns = self._written.columns
        values: dict[str, pl.Series] = {}
        for kind, read in (("number", self._numbers.read), ("date", self._dates.read)):
            names = [name for name, column in columns.items() if column.kind == kind]
            values.update(zip(names, read(cells, names), strict=True))
        return pl.DataFrame(
            {name: values[name] if name in values else self._plain(cells, name) for name in columns}
        )

    def _plain(self, cells: Cells, name: str) -> pl.Series:
        """A column that can be read in one way only."""
        column, stored = self._written.columns[name], cells.frame[name]
        if column.kind == "id":
            return words.as_text(stored).replace("", None)
        if column.kind in ("text", "label"):
            gaps = self._written.marked_gaps(name) | (words.ALL_GAPS if column.kind == "text" else words.GAPS)
            return words.respelled(words.as_text(stored), column.categories, gaps)
        if column.kind in ("other", kind_of(stored.dtype)):
            return stored

        text = self._written.text(cells, name)
        values = words.as_booleans(text) if column.kind == "boolean" else dates.parse_times(text)
        wanted = "true or false" if column.kind == "boolean" else "a time of day"
        cells.refuse(name, text.is_not_null() & values.is_null(), f"which is not {wanted}. {REMEDY}")
        return values
