"""One view of the columns of whatever `TableEncoder` is given: a frame of any library, or an array."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from rarekin.errors import RarekinError
from rarekin.notes import note

Kind = Literal["number", "boolean", "date", "text"]
Floats = NDArray[np.float64]

_FEW_ROWS = 8
_EPOCH = np.datetime64(0, "us")
_BOOLEANS = (bool, np.bool_)
_DURATIONS = (dt.timedelta, np.timedelta64)
_NUMBERS = (Real, Decimal, dt.time, *_BOOLEANS, *_DURATIONS)
_DATES = (dt.date, np.datetime64)


class Columns(ABC):
    """Gives any column as numbers, as days or as words. The methods here work cell by cell."""

    names: Sequence[str]
    n_rows: int

    @abstractmethod
    def cells(self, column: int) -> list[Any]:
        """Python values, with None for every gap."""

    def kind(self, column: int) -> Kind:
        types = set(map(type, self.cells(column))) - {type(None)}
        if types and all(issubclass(found, _BOOLEANS) for found in types):
            return "boolean"
        if all(issubclass(found, _NUMBERS) for found in types):
            return "number"
        if all(issubclass(found, _DATES) for found in types):
            return "date"
        return "text"

    def numbers(self, columns: Sequence[int]) -> Floats:
        """A new array of these columns, with NaN for gaps."""
        values = [self._converted(column, _as_number, "a number") for column in columns]
        return np.array(values, dtype=np.float64).reshape(len(columns), self.n_rows).T.copy()

    def days(self, column: int) -> Floats:
        """Days since the start of 1970 in UTC, with NaN for gaps."""
        return np.array(self._converted(column, _as_days, "a date"), dtype=np.float64)

    def words(self, column: int) -> list[str | None]:
        return [cell if cell is None or type(cell) is str else _as_word(cell) for cell in self.cells(column)]

    def coded(self, column: int) -> tuple[list[str | None], NDArray[np.integer]]:
        """Words, which may repeat, and for each row the place of its own among them."""
        places: dict[str | None, int] = {}
        codes = [places.setdefault(word, len(places)) for word in self.words(column)]
        return list(places), np.array(codes)

    def _converted(self, column: int, convert: Any, expected: str) -> list[float]:
        values = []
        for row, cell in enumerate(self.cells(column)):
            try:
                values.append(np.nan if cell is None else convert(cell))
            except (TypeError, ValueError, OverflowError):
                raise RarekinError(
                    f"Column {self.names[column]!r} holds {cell!r:.60} in row {row} (counted from 0), "
                    f"where {expected} is expected. Correct the value, or leave it missing."
                ) from None
        return values


class _ArrayColumns(Columns):
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.n_rows = len(array)
        self.names = [f"x{column}" for column in range(array.shape[1])]

    def cells(self, column: int) -> list[Any]:
        values = self._array[:, column]
        # tolist() would turn nanoseconds into plain integers.
        return _with_gaps(list(values) if values.dtype.kind in "mM" else values.tolist())

    def kind(self, column: int) -> Kind:
        code = self._array.dtype.kind
        if code in "biuf":
            return "boolean" if code == "b" else "number"
        # NumPy spells the numbers out when an array holds text as well.
        if code in "UST" and all(map(_is_numeral, set(self.cells(column)) - {None})):
            return "number"
        return super().kind(column)

    def numbers(self, columns: Sequence[int]) -> Floats:
        if self._array.dtype.kind not in "biuf":
            return super().numbers(columns)
        chosen = self._array if len(columns) == len(self.names) else self._array[:, columns]
        return np.array(chosen, dtype=np.float64, order="C")


class _RowColumns(Columns):
    """A few rows of a frame as Python values, since each call to its library costs more than they do."""

    def __init__(self, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self.names, self.n_rows, self._rows = names, len(rows), rows

    def cells(self, column: int) -> list[Any]:
        return _with_gaps([row[column] for row in self._rows])


class _FrameColumns(Columns):
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self._frame = frame
        self._keys = frame.columns
        self.n_rows = len(frame)
        self.names = [str(key) for key in self._keys]
        self._dtypes: list[Any] = list(frame.schema.values())
        if frame.implementation.is_pandas_like():
            # narwhals judges a column of objects by its first rows, and row order must not matter.
            for column, native in enumerate(frame.to_native().dtypes):
                if native == np.dtype(object):
                    self._dtypes[column] = nw.Object()

    def _series(self, column: int) -> nw.Series[Any]:
        # Under its own name, polars would take a column called ^a$ for a pattern.
        return self._frame.get_column(self._keys[column]).alias("cells")

    def cells(self, column: int) -> list[Any]:
        return _with_gaps(self._series(column).to_list())

    def kind(self, column: int) -> Kind:
        dtype = self._dtypes[column]
        if dtype.is_nested():
            raise RarekinError(
                f"Column {self.names[column]!r} holds lists or records. "
                "Give each of their parts a column of its own, or drop the column."
            )
        if dtype == nw.Boolean:
            return "boolean"
        if dtype.is_numeric():
            return "number"
        if dtype in (nw.Date, nw.Datetime):
            return "date"
        if dtype in (nw.String, nw.Categorical, nw.Enum):
            return "text"
        return super().kind(column)

    def numbers(self, columns: Sequence[int]) -> Floats:
        values = np.empty((self.n_rows, len(columns)), order="F")
        for place, column in enumerate(columns):
            dtype = self._dtypes[column]
            if dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean:
                series = self._series(column)
                array = series.to_numpy()
                values[:, place] = series.cast(nw.Float64).to_numpy() if array.dtype == object else array
            else:
                values[:, place] = super().numbers([column])[:, 0]
        return np.ascontiguousarray(values)

    def coded(self, column: int) -> tuple[list[str | None], NDArray[np.integer]]:
        if self._dtypes[column] not in (nw.String, nw.Categorical, nw.Enum):
            return super().coded(column)
        series = self._series(column)
        if self._frame.implementation.is_pandas():
            codes, distinct = series.to_native().factorize()
        else:
            series = series.cast(nw.String)
            distinct = series.drop_nulls().unique().to_list()
            if not distinct:
                return super().coded(column)
            places = list(range(len(distinct)))
            codes = series.replace_strict(distinct, places, default=-1, return_dtype=nw.Int32).to_numpy()
        return [*map(_as_word, distinct), None], codes % (len(distinct) + 1)

    def days(self, column: int) -> Floats:
        dtype = self._dtypes[column]
        if dtype in (nw.Date, nw.Datetime):
            series = self._series(column)
            if getattr(dtype, "time_zone", None):
                series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            moments = series.to_numpy()
            if moments.dtype.kind == "M":
                days: Floats = (moments.astype("datetime64[us]") - _EPOCH) / np.timedelta64(1, "D")
                return days
        return super().days(column)


def columns_of(X: Any) -> Columns:
    if not isinstance(X, np.ndarray):
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise RarekinError("X is a lazy frame. Collect or compute it first.")
        if isinstance(frame, nw.DataFrame):
            if 0 in frame.shape:
                raise RarekinError(f"X has shape {frame.shape}; at least one row and one column are needed.")
            return _FrameColumns(frame)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
        array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        mixed_lists = isinstance(X, list | tuple) and array.dtype.kind == "U"
        X = np.array(X, dtype=object) if mixed_lists else array
    return _ArrayColumns(X)


def few_rows_of(X: Any) -> Columns | None:
    """A quicker view of a short frame. It tells kinds by cell, so it is not for fitting."""
    if nw.dependencies.is_polars_dataframe(X) and 0 < len(X) <= _FEW_ROWS:
        return _RowColumns(X.columns, X.rows())
    if nw.dependencies.is_pandas_dataframe(X) and 0 < len(X) <= _FEW_ROWS:
        return _RowColumns(X.columns.tolist(), X.to_numpy(dtype=object).tolist())
    if nw.dependencies.is_pyarrow_table(X) and 0 < len(X) <= _FEW_ROWS:
        return _RowColumns(
            X.column_names, list(zip(*(cells.to_pylist() for cells in X.columns), strict=True))
        )
    return None


def warn_of_stray_words(name: str, counts: dict[str, float]) -> None:
    """Say so when a few words have made categories out of a column of numbers."""
    strays = [word for word in counts if not _is_numeral(word)]
    numerals = len(counts) - len(strays)
    if (
        strays
        and numerals > 2 * len(strays)
        and sum(map(counts.__getitem__, strays)) < sum(counts.values()) / 2
    ):
        note(
            f"Column {name!r} holds numbers and also text such as {min(strays)!r:.60}, so each of its values "
            "is taken as a category. If it is a column of numbers, make that text missing."
        )


def _with_gaps(cells: list[Any]) -> list[Any]:
    return [cell if type(cell) is str or not _is_gap(cell) else None for cell in cells]


def _is_gap(cell: Any) -> bool:
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # pandas' NA has no truth value.
        return True
    except ValueError:  # Nor has an array.
        return False


def _is_numeral(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _as_number(cell: Any) -> float:
    if type(cell) in (float, int):
        return float(cell)
    if isinstance(cell, _DURATIONS):
        return float(np.timedelta64(cell, "us") / np.timedelta64(1, "s"))
    if isinstance(cell, dt.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if isinstance(cell, _DATES):
        raise TypeError
    return float(cell)


def _as_days(cell: Any) -> float:
    if isinstance(cell, str):
        cell = dt.datetime.fromisoformat(cell)
    if not isinstance(cell, _DATES):
        raise TypeError
    if isinstance(cell, dt.datetime) and cell.tzinfo is not None:
        cell = cell.astimezone(dt.UTC).replace(tzinfo=None)
    return float((np.datetime64(cell, "us") - _EPOCH) / np.timedelta64(1, "D"))


def _as_word(cell: Any) -> str:
    """A code is the same category whether a gap beside it made it 7.0 or left it 7."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell)
