"""Resolves cells that two styles read differently: 1,234 and 01/02/2024."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from rarekin.core.notes import note, option
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import strings
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.schema import ColumnSchema


class Candidates:
    """A column's values under each of two styles, with null where a style can't read a cell."""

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
        """The styles that some cell can only be read by."""
        return {style for style in self.readings if self._other(style).count() < self.readable.sum()}

    def only_by(self, style: str) -> pl.Series:
        return self.readable & self._other(style).is_null()

    def by(self, style: str | None) -> pl.Series:
        if style is None or style not in self.readings:
            style = next(iter(self.readings))
        return self.readings[style].fill_null(self._other(style))

    def filled_with(self, certain: pl.Series) -> "Candidates":
        return Candidates({style: values.fill_null(certain) for style, values in self.readings.items()})

    def _other(self, style: str) -> pl.Series:
        return next(values for name, values in self.readings.items() if name != style)


class StyleResolver:
    """Chooses between two styles for each column of one source, and holds the choice from batch to batch."""

    def __init__(self, context: "ParseContext", given: str | None, styles: set[str], advice: str) -> None:
        self._given, self.advice = given, advice
        # Where the training table mixed styles, one column says nothing about another.
        self._is_mixed = styles <= {column.style for column in context.columns.values()}
        self._shown: dict[str, set[str]] = {}
        self._in_source: set[str] = set()
        self._relied_on: dict[str, str] = {}

    def observe(self, columns: Mapping[str, Candidates]) -> None:
        for name, column in columns.items():
            self._shown.setdefault(name, set()).update(column.shown)
        self._in_source = set() if self._is_mixed else set().union(*self._shown.values())

    def is_shown(self, name: str) -> bool:
        """Whether the user or the column's own cells have settled it."""
        return bool(self._given or self._shown[name])

    def evident(self, name: str) -> str | None:
        """What the user said, or else the column shows, or else all the other columns do."""
        shown = self._shown.get(name) or self._in_source
        return self._given or self._relied_on.get(name) or (next(iter(shown)) if len(shown) == 1 else None)

    def read(self, raw: RawTable, name: str, column: Candidates, style: str | None) -> pl.Series:
        """The column's values by `style`. It is refused if an ambiguous cell would be a guess."""
        if not self._given and (name in self._relied_on or column.is_ambiguous):
            for contrary in sorted(column.shown - {style}) if style or len(column.shown) > 1 else ():
                remark = "which is written another way than other cells there, so some can be read two ways."
                raw.refuse(name, column.only_by(contrary), remark, self.advice)
            if style is None or self._shown[name] - {style}:
                raw.refuse(name, column.ambiguous, "which can be read two ways.", self.advice)
            elif name not in self._relied_on:
                self._relied_on[name] = style
        return column.by(style)


class ParseContext:
    """What the readers of one source share.

    Parameters
    ----------
    columns : mapping of str to ColumnSchema
        By the source's own names.
    options : ReadOptions
    same_source : bool
        Whether the source has the training table's separator, so that the learned styles hold unless it
        shows others.

    Attributes
    ----------
    seen : dict of str to ColumnSchema
        `columns`, with the styles, units and zones that were met.
    """

    def __init__(self, columns: Mapping[str, ColumnSchema], options: ReadOptions, same_source: bool) -> None:
        self.columns, self.options, self.same_source = columns, options, same_source
        self.seen = dict(columns)
        self._noted: set[tuple[str, str]] = set()

    def record(self, name: str, **found: Any) -> None:
        if any(getattr(self.seen[name], field) != value for field, value in found.items()):
            self.seen[name] = replace(self.seen[name], **found)

    def missing_tokens(self, name: str) -> set[str]:
        """The column's own markers of a missing value, and the user's."""
        return {*self.columns[name].missing, *self.options.missing_tokens}

    def text(self, raw: RawTable, name: str) -> pl.Series:
        """Trimmed, with null for every marker of a missing value."""
        missing = self.missing_tokens(name) | strings.ALL_MISSING
        return strings.trimmed(strings.as_text(raw.frame[name]), missing)

    def note_once(self, raw: RawTable, name: str, where: pl.Series, remark: str, advice: str = "") -> None:
        if (name, remark) not in self._noted and where.any():
            self._noted.add((name, remark))
            note(raw.message(name, where, remark, advice))


def refuse_unreadable(raw: RawTable, name: str, where: pl.Series, remark: str) -> None:
    """Refuse cells that are no values of the column's kind, and may be markers of a missing one."""
    if raw.origin.labels is not None:
        raw.refuse(name, where, f"{remark} Correct the value, or leave it missing.")
    raw.refuse(
        name, where, remark, f"Correct it, or give it with {option('missing')} if it stands for a gap."
    )
