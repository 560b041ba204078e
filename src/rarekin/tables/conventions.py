"""Settles how to read what two conventions read differently: 1,234 and 01/02/2024."""

from collections.abc import Mapping
from functools import cached_property

import polars as pl

from rarekin.tables.cells import Cells


class TwoWays:
    """A column under each of two conventions, with null where one can't read a cell."""

    def __init__(self, readings: Mapping[str, pl.Series]) -> None:
        self.readings = readings

    @cached_property
    def readable(self) -> pl.Series:
        return self.by(None).is_not_null()

    @cached_property
    def doubtful(self) -> pl.Series:
        first, second = self.readings.values()
        return (first != second).fill_null(False)

    @cached_property
    def is_doubtful(self) -> bool:
        return self.doubtful.any()

    @cached_property
    def shown(self) -> set[str]:
        """The conventions that some cell can only be read by."""
        return {name for name in self.readings if self._other(name).count() < self.readable.sum()}

    def only_by(self, convention: str) -> pl.Series:
        return self.readable & self._other(convention).is_null()

    def by(self, convention: str | None) -> pl.Series:
        if convention is None or convention not in self.readings:
            convention = next(iter(self.readings))
        return self.readings[convention].fill_null(self._other(convention))

    def filled_with(self, certain: pl.Series) -> "TwoWays":
        return TwoWays({name: values.fill_null(certain) for name, values in self.readings.items()})

    def _other(self, convention: str) -> pl.Series:
        return next(values for name, values in self.readings.items() if name != convention)


class Convention:
    """One choice, made for each column of one file and held from batch to batch."""

    def __init__(self, given: str | None, advice: str) -> None:
        self._given, self.advice = given, advice
        self._shown: dict[str, set[str]] = {}
        self._in_file: set[str] = set()
        self._relied_on: dict[str, str] = {}

    def observe(self, columns: Mapping[str, TwoWays]) -> None:
        for name, column in columns.items():
            self._shown.setdefault(name, set()).update(column.shown)
        self._in_file = set().union(*self._shown.values())

    def is_shown(self, name: str) -> bool:
        """Whether the user or the column's own cells have settled it."""
        return bool(self._given or self._shown[name])

    def evident(self, name: str, trust_others: bool = True) -> str | None:
        """What the user said, or else the column shows, or else all the other columns do."""
        shown = self._shown.get(name) or (self._in_file if trust_others else set())
        return self._given or self._relied_on.get(name) or (next(iter(shown)) if len(shown) == 1 else None)

    def read(self, cells: Cells, name: str, column: TwoWays, choice: str | None) -> pl.Series:
        """The column's values by `choice`. It is refused if a doubtful cell would be a guess."""
        if not self._given and (name in self._relied_on or column.is_doubtful):
            for contrary in sorted(column.shown - {choice}) if choice or len(column.shown) > 1 else ():
                complaint = (
                    "which is written another way than other cells there, so some can be read two ways."
                )
                cells.refuse(name, column.only_by(contrary), f"{complaint} {self.advice}")
            if choice is None or self._shown[name] - {choice}:
                cells.refuse(name, column.doubtful, f"which can be read two ways. {self.advice}")
            elif name not in self._relied_on:
                self._relied_on[name] = choice
        return column.by(choice)
