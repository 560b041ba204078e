"""Reads the date columns of a file, settling whether each has the day or the month first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from rarekin.tables import dates
from rarekin.tables.cells import Cells
from rarekin.tables.columns import Column, kind_of
from rarekin.tables.conventions import Convention, TwoWays
from rarekin.tables.written import REMEDY, WrittenColumns


class DateReader:
    def __init__(self, written: WrittenColumns) -> None:
        self._written = written
        advice = "Give --dates dmy (day first) or --dates mdy (month first)."
        self._orders = Convention(written.options.dates, advice)
        self._trust_others = not written.has_both({"dmy", "mdy"})
        self.seen: dict[str, Column] = {}

    def read(self, cells: Cells, names: Sequence[str]) -> Iterator[pl.Series]:
        """Each column as Datetime, in UTC if it has a zone. `seen` gains the orders that were met."""
        stored = {name: cells.frame[name] for name in names}
        parsed = {name: self._parse(cells, name) for name in names if kind_of(stored[name].dtype) != "date"}
        self._orders.observe(parsed)
        for name, column in stored.items():
            if name in parsed:
                yield self._settled(cells, name, parsed.pop(name))
            elif getattr(column.dtype, "time_zone", None):
                yield column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).cast(dates.MOMENT)
            else:
                yield column.cast(dates.MOMENT)

    def _parse(self, cells: Cells, name: str) -> TwoWays:
        text = self._written.text(cells, name)
        order = self._written.options.dates or self._written.columns[name].style
        ways = dates.parse_dates(text, year_first=order == "ymd")
        if ways.readable.sum() < text.count():
            counted = dates.from_numbers(text.str.replace(",", ".").cast(pl.Float64, strict=False))
            ways = ways.filled_with(counted)
            cells.refuse(name, text.is_not_null() & ~ways.readable, f"which is not a date. {REMEDY}")
            self._written.note_once(
                cells, name, counted.is_not_null(), "and such numbers were read as dates."
            )
        if order is None:
            remark = (
                f"and was read with the year last, from 19{dates.CENTURY_PIVOT} on. "
                "If the year comes first, give --dates ymd."
            )
            self._written.note_once(cells, name, text.str.contains(r"^\d\d[-/.]\d\d?[-/.]\d\d\b"), remark)
        return ways

    def _settled(self, cells: Cells, name: str, ways: TwoWays) -> pl.Series:
        column = self._written.columns[name]
        order = self._orders.evident(name, self._trust_others)
        if order is None and ways.is_doubtful:
            order = self._likely_order(cells, name, ways)
        if order == "ymd":
            cells.refuse(name, ways.doubtful, f"which can be read two ways. {self._orders.advice}")
        if len(ways.shown) > 1:
            complaint = "with the month first, though others have the day first. Write them all one way."
            cells.refuse(name, ways.only_by("mdy"), complaint)
        self.seen[name] = replace(column, style=order)
        return self._orders.read(cells, name, ways, order)

    def _likely_order(self, cells: Cells, name: str, ways: TwoWays) -> str | None:
        """The order of a column, in a file that doesn't show it."""
        # Nobody who writes dates with dots puts the month first.
        dotted = self._written.text(cells, name).filter(ways.doubtful).str.contains(r"^\d+\.").all()
        learned = self._written.columns[name].style
        if learned is None:
            return "dmy" if dotted else None
        order = "dmy" if dotted and not self._written.habit else learned
        if order != "ymd" and (not self._written.habit or (dotted and order == "mdy")):
            first = "day" if order == "dmy" else "month"
            remark = f"and was read with the {first} first. {self._orders.advice}"
            self._written.note_once(cells, name, ways.doubtful, remark)
        return order
