"""Encodes a table as Weka sees one: numeric and nominal columns, either of which may have missing values."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from rarekin import limits
from rarekin.arrays import Floats, Integers
from rarekin.errors import RarekinError, did_you_mean
from rarekin.state import SavedState
from rarekin.tables.inputs import Columns, columns_of


@dataclass(frozen=True)
class OrdinalEncoding:
    """Which columns are nominal, with their values in order, and which are dates. The rest are numbers."""

    nominal: dict[int, list[str]]
    dates: list[int]

    @classmethod
    def of(cls, X: Any, categorical_features: Any = None, repeats: Floats | None = None) -> Self:
        """Text and booleans are nominal, and so are the columns named. Weightless rows add no value."""
        table = columns_of(X)
        limits.require(len(table.names), limits.COLUMNS, "The number of columns")
        kinds = [table.kind(column) for column in range(len(table.names))]
        named, declared = _column_indices(categorical_features, table), _declared_values(X)
        nominal = {}
        for column, kind in enumerate(kinds):
            if kind in ("text", "boolean") or column in named:
                categories = np.array(table.words(column), dtype=object)
                seen = set((categories if repeats is None else categories[repeats > 0]).tolist()) - {None}
                # A column of nothing but missing values still needs a value, to be told from a numeric one.
                nominal[column] = declared.get(column) or sorted(seen) or [""]
        return cls(nominal, [c for c, kind in enumerate(kinds) if kind == "date" and c not in nominal])

    def n_values(self, n_columns: int) -> Integers:
        """For each column, its number of nominal values; 0 if it is numeric."""
        return np.array([len(self.nominal.get(column, ())) for column in range(n_columns)], dtype=np.int64)

    def number_columns(self, n_columns: int) -> list[int]:
        return sorted(set(range(n_columns)) - {*self.nominal, *self.dates})

    def encode(self, X: Any) -> Floats:
        """Dates become days, and nominal values their indices. Missing and unseen values become NaN."""
        table = columns_of(X)
        values = np.empty((table.n_rows, len(table.names)))
        numbers = self.number_columns(len(table.names))
        values[:, numbers] = table.numbers(numbers)
        if np.isinf(values[:, numbers]).any():
            row, index = np.argwhere(np.isinf(values[:, numbers]))[0]
            raise RarekinError(
                f"Column {table.names[numbers[index]]!r} holds an infinite value in row {row} "
                "(counted from 0). Replace it with a finite number, or leave it missing."
            )
        for column in self.dates:
            values[:, column] = table.days(column)
        for column, categories in self.nominal.items():
            indices: dict[str | None, int] = {category: index for index, category in enumerate(categories)}
            values[:, column] = [indices.get(category, np.nan) for category in table.words(column)]
        return values

    def export(self) -> dict[str, Any]:
        return {
            "nominal_columns": np.array(list(self.nominal), dtype=np.int64),
            "nominal_values": list(self.nominal.values()),
            "date_columns": np.array(self.dates, dtype=np.int64),
        }

    @classmethod
    def restored(cls, state: SavedState, n_columns: int) -> Self:
        values = state.values("nominal_values", list)
        all_text = all(
            categories and all(isinstance(category, str) for category in categories) for categories in values
        )
        state.require(all_text, "nominal_values", "are no lists of text")
        columns = state.indices("nominal_columns", (len(values),), n_columns).tolist()
        dates = state.indices("date_columns", ("dates",), n_columns).tolist()
        return cls(dict(zip(columns, values, strict=True)), dates)


def _column_indices(columns: Any, table: Columns) -> set[int]:
    names, indices = list(table.names), set()
    given = [] if columns is None else np.array(columns, dtype=object, ndmin=1).tolist()
    if len(given) == len(names) and all(isinstance(entry, bool | np.bool_) for entry in given):
        given = np.flatnonzero(given).tolist()
    for column in given:
        if isinstance(column, Integral) and 0 <= int(column) < len(names):
            indices.add(int(column))
        elif column in names:
            indices.add(names.index(column))
        else:
            raise RarekinError(
                f"categorical_features names {column!r}, which is no column."
                + did_you_mean(str(column), names)
            )
    return indices


def _declared_values(X: Any) -> dict[int, list[str]]:
    """The values that a column's type lists, as an ARFF header does: polars' Enum and pandas' category."""
    if not nw.dependencies.is_into_dataframe(X):
        return {}
    frame = nw.from_native(X, eager_only=True)
    declared = {}
    for column, (name, dtype) in enumerate(frame.schema.items()):
        if dtype == nw.Enum or (dtype == nw.Categorical and frame.implementation.is_pandas_like()):
            listed = dtype.categories if isinstance(dtype, nw.Enum) else frame[name].cat.get_categories()
            if len(listed):
                categories = columns_of(np.array(list(listed), dtype=object)[:, None]).words(0)
                declared[column] = [category for category in categories if category is not None]
    return declared
