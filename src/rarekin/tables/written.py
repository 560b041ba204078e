"""The columns of one file as text, for the readers that turn them into values."""

from collections.abc import Mapping

import polars as pl

from rarekin.notes import note
from rarekin.tables import words
from rarekin.tables.cells import Cells
from rarekin.tables.columns import Column
from rarekin.tables.options import ReadOptions

REMEDY = "Correct it, or give it with --missing if it stands for a gap."


class WrittenColumns:
    """`columns` go by the file's own names.

    `habit` says that the file has the separator of the one that they were learned from, so that their styles
    hold unless it shows others.
    """

    def __init__(self, columns: Mapping[str, Column], options: ReadOptions, habit: bool) -> None:
        self.columns, self.options, self.habit = columns, options, habit
        self._noted: set[tuple[str, str]] = set()

    def marked_gaps(self, name: str) -> set[str]:
        """The words for a gap that are this column's own, or the user's."""
        return {*self.columns[name].missing, *self.options.gap_words}

    def text(self, cells: Cells, name: str) -> pl.Series:
        return words.trimmed(words.as_text(cells.frame[name]), self.marked_gaps(name) | words.ALL_GAPS)

    def has_both(self, styles: set[str]) -> bool:
        """Where the first file mixed styles, one column says nothing about another."""
        return styles <= {column.style for column in self.columns.values()}

    def note_once(self, cells: Cells, name: str, where: pl.Series, remark: str) -> None:
        if (name, remark) not in self._noted and where.any():
            self._noted.add((name, remark))
            note(f"{cells.quote(name, where)}, {remark}")
