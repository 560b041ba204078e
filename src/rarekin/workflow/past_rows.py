"""The training rows as the user knows them, which a model keeps so that it can show them as reasons."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin.state import SavedState
from rarekin.storage.codec import export_frame, import_frame


@dataclass(frozen=True, eq=False)
class PastRows:
    frame: pl.DataFrame  # The id, the features and the targets, as they were read.
    numbers: NDArray[np.int64]  # Each row's number in its table, counted from 1.
    codes: NDArray[np.int64] | None  # Each row's place among the model's classes.

    def typed_alike(self, rows: pl.DataFrame) -> pl.DataFrame:
        """New rows with whole numbers and plain dates where the past rows have them, if nothing is lost."""
        columns = []
        for column in rows.iter_columns():
            dtype = self.frame[column.name].dtype
            narrowed = column.cast(dtype, strict=False) if dtype in (pl.Int64, pl.Date) else column
            columns.append(narrowed if narrowed.cast(column.dtype).equals(column) else column)
        return pl.DataFrame(columns)

    def are_most_of(self, rows: pl.DataFrame) -> bool:
        """Whether `rows` are mostly past rows. Where those repeat each other, new ones would as well."""
        own = self.frame[rows.columns]
        hashes = pl.concat([own, rows], how="vertical_relaxed").hash_rows()
        past, new = hashes[: len(own)], hashes[len(own) :]
        return past.is_unique().sum() > len(past) / 2 and new.is_in(past.implode()).sum() > len(new) / 2

    def export(self) -> dict[str, Any]:
        return {"columns": export_frame(self.frame), "numbers": self.numbers, "codes": self.codes}

    @classmethod
    def restored(cls, state: SavedState, columns: list[str], n_classes: int) -> Self:
        numbers = state.array("numbers", ("rows",), np.int64, low=1)
        frame = import_frame(state, "columns", len(numbers))
        state.require(frame.columns == columns, "columns", "are not those of the model")
        return cls(frame, numbers, state.indices("codes", ("rows",), n_classes) if n_classes else None)
