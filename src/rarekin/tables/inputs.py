"""One view of the columns of a pandas, polars or Arrow table, of an array or of dicts, as they are stored."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.forks import require_polars_threads
from rarekin.tables.parsing.strings import as_string
from rarekin.tables.schema import ColumnKind

# Times of day and durations count as numbers, of seconds.
EncodedKind = Literal["number", "boolean", "date", "text"]

_FEW_ROWS = 100
_MICROSECONDS_A_DAY = 86_400_000_000
_PLAIN = frozenset({str, float, int, bool, type(None)})
_BOOLEANS = (bool, np.bool_)
_DURATIONS = (dt.timedelta, np.timedelta64)
_NUMBERS = (Real, Decimal, dt.time, *_BOOLEANS, *_DURATIONS)
_DATES = (dt.date, np.datetime64)
_KINDS_OF_CELLS: dict[ColumnKind, tuple[type, ...]] = {
    "boolean": _BOOLEANS,
    "duration": _DURATIONS,
    "time": (dt.time,),
    "number": _NUMBERS,
    "date": _DATES,
}
_KINDS_OF_DTYPES: dict[object, ColumnKind] = {
    nw.Boolean: "boolean",
    nw.Date: "date",
    nw.Datetime: "date",
    nw.Time: "time",
    nw.Duration: "duration",
    nw.String: "text",
    nw.Categorical: "text",
    nw.Enum: "text",
}


class CodedStrings(NamedTuple):
    """Row `i` holds `values[codes[i]]`, which is None if it is missing. `values` may repeat or be unused."""

    values: list[str | None]
    codes: NDArray[np.integer]


class Columns(ABC):
    """Gives any column as numbers, as days or as strings. The methods here work cell by cell."""

    names: Sequence[str]
    has_names = True
    n_rows: int

    @abstractmethod
    def cells(self, column: int) -> list[Any]:
        """Python values, with None for every missing one."""

    def stored_kind(self, column: int) -> ColumnKind:
        return _kind_of_cells(frozenset(map(type, self.cells(column))))

    def kind(self, column: int) -> EncodedKind:
        kind = self.stored_kind(column)
        return kind if kind in ("boolean", "date", "text") else "number"

    def is_categorical(self, column: int) -> bool:
        """Whether its dtype declares its values to be categories."""
        return False

    def zones(self, column: int) -> set[bool]:
        """Whether its dates have a time zone: empty if it has no dates, and both answers for a mixture."""
        return {getattr(cell, "tzinfo", None) is not None for cell in self.cells(column) if cell is not None}

    def numbers(self, columns: Sequence[int]) -> Floats:
        """A new array of these columns, with NaN for missing values."""
        values = [self._converted(column, _as_number, "a number") for column in columns]
        return np.array(values, dtype=np.float64).reshape(len(columns), self.n_rows).T.copy()

    def plain_numbers(self, columns: Sequence[int]) -> Floats | None:
        """`numbers`, if it is evident at once that all these columns are stored as numbers."""
        return None

    def days(self, column: int) -> Floats:
        """Days since the start of 1970 in UTC, with NaN for missing values."""
        return np.asarray(self._converted(column, as_days, "a date"), dtype=np.float64)

    def words(self, column: int) -> list[str | None]:
        return [cell if cell is None or type(cell) is str else as_string(cell) for cell in self.cells(column)]

    def coded(self, column: int) -> CodedStrings:
        indices: dict[str | None, int] = {}
        codes = [indices.setdefault(value, len(indices)) for value in self.words(column)]
        return CodedStrings(list(indices), np.array(codes))

    def sample(self, column: int, step: int) -> list[str | None]:
        return self.words(column)[::step]

    def string_series(self, column: int) -> pl.Series:
        """`words` for polars, which can't hold half of a surrogate pair."""
        require_polars_threads()
        values, codes = self.coded(column)
        return pl.Series([v and v.encode(errors="replace").decode() for v in values], dtype=pl.String).gather(
            codes
        )

    def _converted(
        self, column: int, convert: Callable[[Any], float], expected: str
    ) -> Sequence[float] | Floats:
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
    has_names = False

    def __init__(self, array: Array) -> None:
        self._array, self._is_numeric = array, array.dtype.kind in "biuf"
        self.n_rows = len(array)
        self.names = _default_names(array.shape[1])

    def cells(self, column: int) -> list[Any]:
        values = self._array[:, column]
        # tolist() would turn nanoseconds into plain integers.
        return _with_none(list(values) if values.dtype.kind in "mM" else values.tolist())

    def stored_kind(self, column: int) -> ColumnKind:
        if self._is_numeric:
            return "boolean" if self._array.dtype.kind == "b" else "number"
        return super().stored_kind(column)

    def kind(self, column: int) -> EncodedKind:
        # NumPy turns numbers into strings when an array holds text as well.
        if self._array.dtype.kind in "UST" and all(map(_is_numeral, set(self.cells(column)) - {None})):
            return "number"
        return super().kind(column)

    def numbers(self, columns: Sequence[int]) -> Floats:
        return super().numbers(columns) if (values := self.plain_numbers(columns)) is None else values

    def plain_numbers(self, columns: Sequence[int]) -> Floats | None:
        if not self._is_numeric:
            return None
        chosen = self._array if len(columns) == len(self.names) else self._array[:, columns]
        return np.array(chosen, dtype=np.float64, order="C")

    def coded(self, column: int) -> CodedStrings:
        return coded_numbers(self._array[:, column]) if self._is_numeric else super().coded(column)


class _RowColumns(Columns):
    """A few rows of a frame as Python values, since each call to its library costs more than they do."""

    def __init__(self, names: Sequence[object], rows: Sequence[Sequence[Any]]) -> None:
        self.names, self.n_rows, self._rows = list(map(str, names)), len(rows), rows

    def cells(self, column: int) -> list[Any]:
        return _with_none([row[column] for row in self._rows])

    def plain_numbers(self, columns: Sequence[int]) -> Floats | None:
        cells = [row[column] for row in self._rows for column in columns]
        if not {float, int, bool, type(None)}.issuperset(map(type, cells)):
            return None
        return np.array(cells, dtype=np.float64).reshape(self.n_rows, len(columns))


class _FrameColumns(Columns):
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self._frame, self._keys, self.n_rows = frame, frame.columns, len(frame)
        self.names = list(map(str, self._keys))
        self._dtypes: list[Any] = list(frame.schema.values())
        if frame.implementation.is_pandas_like():
            # narwhals judges a column of objects by its first rows, and row order must not matter.
            infer_dtype = nw.get_native_namespace(frame).api.types.infer_dtype
            for column, native in enumerate(frame.to_native().dtypes):
                if native == np.dtype(object):
                    is_text = infer_dtype(self._series(column).to_native()) == "string"
                    self._dtypes[column] = nw.String() if is_text else nw.Object()

    def _series(self, column: int) -> nw.Series[Any]:
        # Under its own name, polars would take a column called ^a$ for a pattern.
        return self._frame.get_column(self._keys[column]).alias("cells")

    def cells(self, column: int) -> list[Any]:
        return _with_none(self._series(column).to_list())

    def _factorized(self, column: int) -> tuple[Columns, Array] | None:
        """The distinct cells of a pandas column, then a missing one, and each row's index among them."""
        try:
            codes, distinct = self._series(column).to_native().factorize()
        except (AttributeError, TypeError, NotImplementedError):  # Not pandas, or cells that have no hash.
            return None
        return _ListColumn(self.names[column], [*distinct.tolist(), None]), codes % (len(distinct) + 1)

    def stored_kind(self, column: int) -> ColumnKind:
        dtype = self._dtypes[column]
        if dtype.is_nested():
            raise RarekinError(
                f"Column {self.names[column]!r} holds lists or records. "
                "Give each of their parts a column of its own, or drop the column."
            )
        return (
            "number"
            if dtype.is_numeric()
            else _KINDS_OF_DTYPES.get(type(dtype)) or super().stored_kind(column)
        )

    def is_categorical(self, column: int) -> bool:
        return self._dtypes[column] in (nw.Categorical, nw.Enum)

    def zones(self, column: int) -> set[bool]:
        if self._dtypes[column] not in (nw.Date, nw.Datetime):
            return super().zones(column)
        has_dates = self._series(column).null_count() < self.n_rows
        return {bool(getattr(self._dtypes[column], "time_zone", None))} if has_dates else set()

    def numbers(self, columns: Sequence[int]) -> Floats:
        values = np.empty((self.n_rows, len(columns)), order="F")
        for index, column in enumerate(columns):
            dtype, series = self._dtypes[column], self._series(column)
            if dtype in (nw.Decimal, nw.Time, nw.Int128, nw.UInt128):
                values[:, index] = as_floats(series.to_polars())
            elif dtype == nw.Duration:
                values[:, index] = series.to_numpy().astype("timedelta64[us]") / np.timedelta64(1, "s")
            elif dtype.is_numeric() or dtype == nw.Boolean:
                array = series.to_numpy()
                values[:, index] = series.cast(nw.Float64).to_numpy() if array.dtype == object else array
            else:
                values[:, index] = self._converted(column, _as_number, "a number")
        return np.ascontiguousarray(values)

    def days(self, column: int) -> Floats:
        dtype = self._dtypes[column]
        if dtype in (nw.Date, nw.Datetime):
            series = self._series(column)
            if getattr(dtype, "time_zone", None):
                series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            if (values := series.to_numpy()).dtype.kind == "M":
                return _days_of(values)
        return super().days(column)

    def coded(self, column: int) -> CodedStrings:
        dtype, series = self._dtypes[column], self._series(column)
        # Among objects, factorize would take 1 and True for one value, spelled as whichever comes first.
        if dtype != nw.Object and (found := self._factorized(column)):
            return CodedStrings(found[0].words(0), found[1])
        if dtype.is_float():
            return coded_numbers(series.to_numpy())
        if dtype.is_integer() or dtype in (nw.String, nw.Categorical, nw.Enum):
            if self._frame.implementation.is_polars():
                require_polars_threads()
            series = series.cast(nw.String)
            if distinct := series.drop_nulls().unique().to_list():
                indices = list(range(len(distinct)))
                codes = series.replace_strict(distinct, indices, default=len(distinct), return_dtype=nw.Int32)
                return CodedStrings([*distinct, None], codes.to_numpy())
        return super().coded(column)

    def sample(self, column: int, step: int) -> list[str | None]:
        return _ListColumn("", self._series(column).gather_every(step).to_list()).words(0)

    def string_series(self, column: int) -> pl.Series:
        series = self._series(column)
        is_in_arrow = (
            not series.implementation.is_pandas_like() or "Arrow" in type(series.to_native().array).__name__
        )
        if self._dtypes[column] != nw.String or not is_in_arrow:
            return super().string_series(column)
        require_polars_threads()
        return series.to_polars()

    def _converted(
        self, column: int, convert: Callable[[Any], float], expected: str
    ) -> Sequence[float] | Floats:
        if self.stored_kind(column) != "text" and (found := self._factorized(column)):
            return np.array(found[0]._converted(0, convert, expected))[found[1]]
        return super()._converted(column, convert, expected)


class _ListColumn(Columns):
    def __init__(self, name: str, cells: list[Any]) -> None:
        self.names, self.n_rows, self._cells = [name], len(cells), cells

    def cells(self, column: int) -> list[Any]:
        return _with_none(self._cells)


def columns_of(X: Any) -> Columns:
    """The view of a frame of any library, or of anything that NumPy takes for a two-dimensional array."""
    if not isinstance(X, np.ndarray):
        frame = nw.from_native(dicts_as_frame(X), pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise RarekinError("X is a lazy frame. Collect or compute it first.")
        if isinstance(frame, nw.DataFrame):
            if 0 in frame.shape:
                raise RarekinError(f"X has shape {frame.shape}; at least one row and one column are needed.")
            return _FrameColumns(frame)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
        array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        mixed_lists = isinstance(X, list | tuple) and array.dtype.kind in "US"
        X = np.array(X, dtype=object) if mixed_lists else array
    return _ArrayColumns(X)


def dicts_as_frame(X: Any, names: Sequence[str] | None = None) -> Any:
    """Dicts as a polars frame with these columns, or else with all their keys. Anything else as it is."""
    if (view := _dicts_of(X, names)) is None:
        return X
    columns = {}
    for index, name in enumerate(view.names):
        cells = view.words(index) if view.stored_kind(index) == "text" else view.cells(index)
        columns[name] = pl.Series(cells, strict=False)
    return pl.DataFrame(columns)


def _dicts_of(X: Any, names: Sequence[str] | None) -> Columns | None:
    """A view of one row as a dict, of a list of such rows, or of a dict of columns."""
    if isinstance(X, Mapping) and not issparse(X):
        lengths = {
            len(cells) if np.ndim(cells) else None for cells in X.values() if type(cells) not in _PLAIN
        }
        if lengths <= {None}:
            X = [X]
        elif len(lengths) == 1 and all(map(np.ndim, X.values())):
            X = [dict(zip(X, row, strict=True)) for row in zip(*X.values(), strict=True)]
        else:
            raise RarekinError("X is a dict, so it needs one value for each key, or lists of one length.")
    if not (isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X)):
        return None
    keys = {str(key): key for row in X for key in row}
    for name in names or ():
        if name not in keys:
            raise RarekinError(f"X has no key {name!r}. Give every column, with None for an unknown value.")
    chosen = [keys[name] for name in names or keys]
    return _RowColumns(chosen, [[row.get(key) for key in chosen] for row in X])


def few_rows_of(X: Any, names: Sequence[str] | None) -> Columns | None:
    """A quicker view of a short frame, or of dicts with these keys. It has no dtypes to fit by."""
    if nw.dependencies.is_polars_dataframe(X) and 0 < len(X) <= _FEW_ROWS:
        return _RowColumns(X.columns, X.rows())
    if nw.dependencies.is_pandas_dataframe(X) and 0 < len(X) <= _FEW_ROWS:
        return _RowColumns(X.columns.tolist(), X.to_numpy(dtype=object).tolist())
    if nw.dependencies.is_pyarrow_table(X) and 0 < len(X) <= _FEW_ROWS:
        return _RowColumns(
            X.column_names, list(zip(*(cells.to_pylist() for cells in X.columns), strict=True))
        )
    return _dicts_of(X, names)


def coded_numbers(values: Array) -> CodedStrings:
    distinct, codes = np.unique(values, return_inverse=True)
    return CodedStrings(_ListColumn("", distinct.tolist()).words(0), codes)


def as_floats(column: pl.Series) -> Floats:
    """Numbers as they are, dates as days, and times and durations as seconds."""
    if column.dtype == pl.Datetime:
        return _days_of(column.to_numpy())
    if column.dtype == pl.Duration:
        return np.asarray(column.to_numpy() / np.timedelta64(1, "s"))
    if column.dtype == pl.Time:
        seconds, nanoseconds = np.divmod(column.to_physical().to_numpy(), 1e9)
        return np.asarray(seconds + nanoseconds // 1000 / 1e6)
    # Through text, so that a decimal is rounded once, as Python rounds it.
    return (column.cast(pl.String) if column.dtype == pl.Decimal else column).cast(pl.Float64).to_numpy()


def as_days(cell: Any) -> float:
    if isinstance(cell, np.datetime64):
        return float(_days_of(cell))
    if isinstance(cell, str):
        cell = dt.datetime.fromisoformat(cell)
    elif _is_period(type(cell)):
        cell = cell.start_time
    if not isinstance(cell, dt.date):
        raise TypeError
    microseconds = (cell.toordinal() - 719_163) * _MICROSECONDS_A_DAY
    if isinstance(cell, dt.datetime):
        microseconds += (3600 * cell.hour + 60 * cell.minute + cell.second) * 1_000_000 + cell.microsecond
        if offset := cell.utcoffset():
            microseconds -= offset // dt.timedelta(microseconds=1)
    return float(microseconds) / _MICROSECONDS_A_DAY


def _days_of(values: Any) -> Floats:
    days: Floats = (values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return days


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


@lru_cache(256)
def _kind_of_cells(types: frozenset[type]) -> ColumnKind:
    types = frozenset(dt.date if _is_period(found) else found for found in types - {type(None)})
    for kind, allowed in _KINDS_OF_CELLS.items():
        if types and all(issubclass(found, allowed) for found in types):
            return kind
    return "text" if types else "number"


def _is_period(cell_type: type) -> bool:
    return hasattr(cell_type, "start_time") and hasattr(cell_type, "freqstr")


@lru_cache(8)
def _default_names(n_columns: int) -> list[str]:
    return [f"x{column}" for column in range(n_columns)]


def _with_none(cells: list[Any]) -> list[Any]:
    return [cell if type(cell) is str or not _is_missing(cell) else None for cell in cells]


def _is_missing(cell: Any) -> bool:
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # pandas' NA has no truth value.
        return True
    except ValueError:  # Nor has an array.
        return False


def _is_numeral(value: str) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True


def as_table(X: Any, names: list[str] | None = None) -> Any:
    """A frame as it is, dicts as a frame of `names`, and anything else as an array that keeps numbers."""
    if nw.dependencies.is_into_dataframe(X := dicts_as_frame(X, names)):
        return X
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return np.array(X, dtype=object) if array.dtype.kind == "U" else array


def take_rows(table: Any, rows: Integers) -> Any:
    """These rows of an array, a frame or a series, in the same kind of container."""
    if isinstance(table, np.ndarray):
        return table[rows]
    return nw.maybe_reset_index(nw.from_native(table, allow_series=True)[rows]).to_native()
