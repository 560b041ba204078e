"""The rows that a model keeps of its table, as the user knows them."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rarekin.core.arrays import Floats, Integers
from rarekin.core.state import SavedState
from rarekin.storage.codec import export_frame, import_frame
from rarekin.tables.labeled import Totals
from rarekin.tables.parsing.convert import narrowed

# How a row came by its label: with its table, because a model listed it, or by a random audit.
GIVEN, LISTED, AUDITED = range(3)


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The training samples as the user knows them: all of them or, of a large table, those that were kept."""

    frame: pl.DataFrame  # The features and every column that has a role, as they were read.
    numbers: Integers  # Each row's number in its table, counted from 1.
    codes: Integers  # Each row's index in `totals`.
    weights: Floats  # How many rows each stands for, by the sampling, the weight column and the base rate.
    totals: Totals
    # Each row's position among those that the estimator was fitted on. None if it kept them all.
    positions: Integers | None = None
    # The rows outside the sample and their numbers, if they take little room. Only `update` needs them.
    others: tuple[pl.DataFrame, Integers] | None = None
    # By a row's number: `LISTED` or `AUDITED`. Listed rows are a biased sample.
    origins: dict[int, int] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        """Of the whole table."""
        return int(self.totals.rows.sum())

    @property
    def is_sample(self) -> bool:
        return self.n_rows > len(self.frame)

    def at(self, rows: ArrayLike) -> Self:
        """The samples that the estimator's `explain` means by these values of `row`."""
        index = np.asarray(rows, dtype=np.int64)
        if self.positions is not None:
            index = np.searchsorted(self.positions, index)
        return type(self)(
            frame=self.frame[index],
            numbers=self.numbers[index],
            codes=self.codes[index],
            weights=self.weights[index],
            totals=self.totals,
        )

    def origins_of(self, numbers: Integers) -> Integers:
        found = pl.Series(numbers).replace_strict(self.origins, default=GIVEN, return_dtype=pl.Int64)
        return found.to_numpy() if self.origins else np.full(len(numbers), GIVEN)

    def row_counts(self, weight: str | None) -> Floats:
        """How many of the table's rows each kept one stands for, whatever its `weight` or a base rate."""
        counts = (
            self.weights if weight is None else self.weights / self.frame[weight].cast(pl.Float64).to_numpy()
        )
        return np.asarray(counts * self.totals.rows[self.codes] / np.bincount(self.codes, counts)[self.codes])

    def with_same_dtypes(self, rows: pl.DataFrame) -> pl.DataFrame:
        """New rows with integers and plain dates where the training rows have them, if nothing is lost."""
        columns = []
        for column in rows.iter_columns():
            dtype = self.frame.schema.get(column.name)
            columns.append(narrowed(column, dtype) if dtype in (pl.Int64, pl.Date) else column)
        return pl.DataFrame(columns)

    def are_most_of(self, rows: pl.DataFrame, target: str) -> bool:
        """Whether `rows` are mostly labelled training rows, and those don't repeat each other anyway."""
        own = self.frame.drop_nulls(target)[rows.columns]
        hashes = pl.concat([own, rows], how="vertical_relaxed").hash_rows()
        old, new = hashes[: len(own)], hashes[len(own) :]
        return old.is_unique().sum() > len(old) / 2 and new.is_in(old.implode()).sum() > len(new) / 2

    def export(self) -> dict[str, Any]:
        saved = {"columns": export_frame(self.frame), "numbers": self.numbers, "codes": self.codes}
        if self.is_sample or self.positions is not None or (self.weights != 1).any():
            saved |= {"weights": self.weights, "positions": self.positions}
            saved |= {"total_rows": self.totals.rows, "total_weights": self.totals.weights}
        if self.others is not None:
            saved |= {"others": self.others[0], "other_numbers": self.others[1]}
        if self.origins:
            saved["origins"] = np.array(sorted(self.origins.items()), np.int64)
        return saved

    @classmethod
    def restore(cls, state: SavedState, columns: list[str], n_codes: int) -> Self:
        numbers = state.array("numbers", ("rows",), np.int64, low=1)
        frame, codes = (
            import_frame(state, "columns", len(numbers)),
            state.indices("codes", ("rows",), n_codes),
        )
        state.require(frame.columns == columns, "columns", "are not those of the model")
        counts = np.bincount(codes, minlength=n_codes)
        optional: dict[str, Any] = {
            "weights": np.ones(len(codes)),
            "totals": Totals(counts, counts.astype(float)),
        }
        if state.has("weights"):
            optional["weights"] = state.array("weights", ("rows",), low=5e-324, high=1e100)
            optional["totals"] = Totals(
                state.array("total_rows", counts.shape, np.int64, low=0, high=2**53),
                state.array("total_weights", counts.shape, low=0, high=1e100),
            )
        if state.has("positions"):
            optional["positions"] = state.array("positions", ("rows",), np.int64, low=0)
            state.require((np.diff(optional["positions"]) > 0).all(), "positions", "are out of order")
        if (others := state.optional("others", pl.DataFrame)) is not None:
            state.require(others.schema == frame.schema, "others", "have other columns")
            optional["others"] = others, state.array("other_numbers", (len(others),), np.int64, low=1)
        if state.has("origins"):
            optional["origins"] = dict(state.array("origins", ("origins", 2), np.int64, low=1).tolist())
        return cls(frame=frame, numbers=numbers, codes=codes, **optional)
