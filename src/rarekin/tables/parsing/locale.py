"""Settles how to read what two conventions read differently: 1,234 and 01/02/2024."""

from collections.abc import Mapping
from functools import cached_property

import polars as pl

from rarekin.notes import note
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import strings
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.schema import ColumnSchema


class Candidates:
    """A column under each of two conventions, with null where one can't read a cell."""

    def __init__(self, readings: Mapping[str, pl.Series]) -> None:
        self.readings = readings

    @cached_property
    def readable(self) -> pl.Series:
        return self.by(None).is_not_null()

    @cached_property
    def ambiguous(self) -> pl.Series:
        first, second = self.readings.values()
        return (first != second).fill_null(False)

    @cached_property
    def is_ambiguous(self) -> bool:
        return self.ambiguous.any()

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

    def filled_with(self, certain: pl.Series) -> "Candidates":
        return Candidates({name: values.fill_null(certain) for name, values in self.readings.items()})

    def _other(self, convention: str) -> pl.Series:
        return next(values for name, values in self.readings.items() if name != convention)


class StyleResolver:
    """One choice, made for each column of one file and held from batch to batch."""

    def __init__(self, given: str | None, advice: str) -> None:
        self._given, self.advice = given, advice
        self._shown: dict[str, set[str]] = {}
        self._in_file: set[str] = set()
        self._relied_on: dict[str, str] = {}

    def observe(self, columns: Mapping[str, Candidates]) -> None:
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

    def read(self, cells: RawTable, name: str, column: Candidates, choice: str | None) -> pl.Series:
        """The column's values by `choice`. It is refused if a ambiguous cell would be a guess."""
        if not self._given and (name in self._relied_on or column.is_ambiguous):
            for contrary in sorted(column.shown - {choice}) if choice or len(column.shown) > 1 else ():
                complaint = (
                    "which is written another way than other cells there, so some can be read two ways."
                )
                cells.refuse(name, column.only_by(contrary), f"{complaint} {self.advice}")
            if choice is None or self._shown[name] - {choice}:
                cells.refuse(name, column.ambiguous, f"which can be read two ways. {self.advice}")
            elif name not in self._relied_on:
                self._relied_on[name] = choice
        return column.by(choice)


REMEDY = "Correct it, or give it with --missing if it stands for a gap."


class ParseContext:
    """`columns` go by the file's own names.

    `habit` says that the file has the separator of the one that they were learned from, so that their styles
    hold unless it shows others.
    """

    def __init__(self, columns: Mapping[str, ColumnSchema], options: ReadOptions, habit: bool) -> None:
        self.columns, self.options, self.habit = columns, options, habit
        self._noted: set[tuple[str, str]] = set()

    def missing_tokens(self, name: str) -> set[str]:
        """The words for a gap that are this column's own, or the user's."""
        return {*self.columns[name].missing, *self.options.missing_tokens}

    def text(self, cells: RawTable, name: str) -> pl.Series:
        return strings.trimmed(
            strings.as_text(cells.frame[name]), self.missing_tokens(name) | strings.ALL_MISSING
        )

    def has_both(self, styles: set[str]) -> bool:
        """Where the first file mixed styles, one column says nothing about another."""
        return styles <= {column.style for column in self.columns.values()}

    def note_once(self, cells: RawTable, name: str, where: pl.Series, remark: str) -> None:
        if (name, remark) not in self._noted and where.any():
            self._noted.add((name, remark))
            note(f"{cells.quote(name, where)}, {remark}")
