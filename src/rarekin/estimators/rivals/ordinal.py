"""Encodes a table as Weka sees one: numeric and nominal columns, either of which may have missing values."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from rarekin.core.arrays import Floats, Integers, TableLike
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.core.state import SavedState
from rarekin.tables.frames import ConformedTable, FrameReader, count_strings
from rarekin.tables.inputs import CodedStrings, EncodedKind, coded_numbers, columns_of


@dataclass(frozen=True)
class OrdinalEncoding:
    """Nominal values become their indices, and dates become days. Missing and unseen values become NaN."""

    reader: FrameReader
    # Each nominal column's categories, in order.
    nominal: dict[int, list[str]]

    @classmethod
    def fit(
        cls, X: TableLike, categorical_features: Any = None, repeats: Floats | None = None
    ) -> tuple[Self, Floats]:
        """Also encodes `X`. Text, booleans and named columns are nominal. Zero weights add no category."""
        table = FrameReader.fit(X)
        named, declared = _column_indices(categorical_features, table.reader.names), _declared_categories(X)
        nominal = {}
        for column, kind in enumerate(table.reader.kinds):
            if kind in ("text", "boolean") or column in named:
                seen = [
                    value for value in count_strings(_strings(table, column), repeats) if value is not None
                ]
                # A column of only missing values still needs a category, to be told from a numeric one.
                nominal[column] = declared.get(column) or sorted(seen) or [""]
        encoding = cls(table.reader, nominal)
        return encoding, encoding._encode(table)

    def transform(self, X: TableLike, estimator: object = None) -> Floats:
        return self._encode(self.reader.read(X, estimator))

    @property
    def n_values(self) -> Integers:
        """For each column, its number of categories; 0 if it is numeric."""
        return np.array([len(self.nominal.get(c, ())) for c in range(len(self.reader.kinds))], np.int64)

    def columns(self, kind: EncodedKind) -> list[int]:
        """The numbers or the dates that are not nominal."""
        return [c for c, found in enumerate(self.reader.kinds) if found == kind and c not in self.nominal]

    def _encode(self, table: ConformedTable) -> Floats:
        values = np.empty((table.n_rows, len(self.reader.kinds)))
        values[:, self.reader.number_columns] = table.numbers
        for column, days in table.days.items():
            values[:, column] = days
        for column, categories in self.nominal.items():
            indices: dict[str | None, int] = {category: index for index, category in enumerate(categories)}
            strings, codes = _strings(table, column)
            values[:, column] = np.take([indices.get(string, np.nan) for string in strings], codes)
        return values

    def export(self) -> dict[str, Any]:
        columns = np.array(list(self.nominal), dtype=np.int64)
        categories = list(self.nominal.values())
        return {"reader": self.reader.export(), "nominal_columns": columns, "nominal_values": categories}

    @classmethod
    def restore(cls, state: SavedState, estimator: Any) -> Self:
        n_columns, categories = estimator.n_features_in_, state.values("nominal_values", list)
        all_text = all(values and all(isinstance(value, str) for value in values) for values in categories)
        state.require(all_text, "nominal_values", "are no lists of text")
        columns = state.indices("nominal_columns", (len(categories),), n_columns).tolist()
        nominal = dict(zip(columns, categories, strict=True))
        reader = FrameReader.restore(SavedState(state.value("reader", dict)), n_columns)
        texts = {column for column, kind in enumerate(reader.kinds) if kind == "text"}
        state.require(texts <= nominal.keys(), "nominal_columns", "miss a column of text")
        return cls(reader, nominal)


def saved_reader(state: SavedState, n_columns: int) -> FrameReader | None:
    return (
        FrameReader.restore(SavedState(state.value("reader", dict)), n_columns)
        if state.has("reader")
        else None
    )


def refuse_missing(values: Floats, names: list[str]) -> None:
    if np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0].tolist()
        raise RarekinError(
            f"Column {names[column]!r} has a missing value (NaN) in row {row} (counted from 0), and no "
            "distance can be measured to it. Impute it first, as TableEncoder does."
        )


def format_days(days: float) -> str:
    return str(np.datetime_as_string(np.datetime64(round(days * 86400), "s"), unit="auto"))


def _strings(table: ConformedTable, column: int) -> CodedStrings:
    kind = table.reader.kinds[column]
    strings, codes = coded_numbers(table.days[column]) if kind == "date" else table.strings(column)
    if kind == "date":
        strings = [string and format_days(float(string)) for string in strings]
    elif kind == "boolean":
        strings = [string and {"0": "False", "1": "True"}.get(string) for string in strings]
    return CodedStrings(strings, codes)


def _column_indices(columns: Any, names: list[str]) -> set[int]:
    indices = set()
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


def _declared_categories(X: Any) -> dict[int, list[str]]:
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
