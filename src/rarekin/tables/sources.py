"""Where a table comes from: a file, a frame in memory, or a database. Each gives batches of raw cells."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import narwhals.stable.v2 as nw
import polars as pl

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.files import PUBLIC, Access, name_of
from rarekin.core.forks import require_polars_threads
from rarekin.tables.formats import checked, columnar, estimated_shape, read_raw
from rarekin.tables.inputs import dicts_as_frame
from rarekin.tables.options import Hints, ReadOptions
from rarekin.tables.parsing.cells import convert_cells
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.parsing.strings import as_string
from rarekin.tables.schema import TableSchema

# A path, a pandas, polars or Arrow table, a dict or a list of dicts, a `TableSource`, or a list of those.
Source = Any

FEW_ROWS = 10

_NO_OPTIONS = ReadOptions()


class TableSource(ABC):
    """A table that can be read in batches. `name` is what messages call it."""

    name: str
    options: ReadOptions = _NO_OPTIONS

    @abstractmethod
    def batches(self, hints: Hints) -> Generator[RawTable]:
        """The rows in order. No batch is empty."""

    def slices(self, most_rows: int = sys.maxsize) -> list[columnar.Slice] | None:
        """Parts that any process can read by itself, if the source has such."""
        return None

    def shape(self, hints: Hints) -> tuple[int, int]:
        """About how many rows and columns it has. Zeros if it is not to be read more than once."""
        return 0, 0

    def converted(self, schema: TableSchema, optional: Collection[str]) -> pl.DataFrame | None:
        """All the rows as the schema reads them, if there is a shortcut."""
        return None

    def spooled(self, folder: Path) -> "TableSource":
        """The same rows, cheap to read again. A copy may be kept in the new `folder`."""
        return self

    @property
    def path(self) -> Path | None:
        """The file or folder that holds it."""
        return None

    @property
    def access(self) -> Access:
        return PUBLIC if self.path is None else Access.of(self.path)

    def with_defaults(self, options: ReadOptions) -> Self:
        """With these options, where it has none of its own."""
        own = {name: value for name, value in vars(self.options).items() if value not in (None, ())}
        source = copy(self)
        source.options = replace(options, **own) if own else options
        return source


class File(TableSource):
    """A table in a file, with options of its own. Without such options, a plain path will do.

    Parameters
    ----------
    path : str or path-like
        The file, a folder of Parquet files, or "-" for standard input.
    **options
        As for `read_table`: `sheet`, `header`, `separator`, `encoding`, `decimal`, `dates` and `missing`.

    See Also
    --------
    Sql : A table from a database.

    Examples
    --------
    >>> File("claims.xlsx", sheet="2025").name
    'claims.xlsx'
    """

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        self._path, self.name, self.options = Path(path), name_of(path), ReadOptions(**options)
        self.is_standard_input = os.fspath(path) == "-"

    def __fspath__(self) -> str:
        return os.fspath(self._path)

    def batches(self, hints: Hints) -> Generator[RawTable]:
        return read_raw(self._path, self.options, hints)

    def slices(self, most_rows: int = sys.maxsize) -> list[columnar.Slice] | None:
        return columnar.parquet_slices(self._path, most_rows)

    def shape(self, hints: Hints) -> tuple[int, int]:
        is_stored = not self.is_standard_input and (self._path.is_file() or self._path.is_dir())
        return estimated_shape(self._path, self.options, hints) if is_stored else (0, 0)

    @property
    def path(self) -> Path | None:
        return None if self.is_standard_input else self._path

    @property
    def access(self) -> Access:
        if self.is_standard_input:
            return Access.of(0)
        parts = self._path.rglob("*.parquet") if os.path.isdir(self._path) else ()  # noqa: PTH112
        return Access.shared_by(map(Access.of, [self._path, *parts]))


class InMemory(TableSource):
    """Rows that are at hand. Without an `origin`, they are typed as a Parquet file's are."""

    def __init__(self, frame: pl.DataFrame, origin: Origin | None = None) -> None:
        self.frame, self._origin = frame, origin or Origin("the table", unit="row", typed=True)
        self.name = self._origin.name

    def with_frame(self, frame: pl.DataFrame) -> "InMemory":
        return InMemory(frame, self._origin).with_defaults(self.options)

    def batches(self, hints: Hints) -> Generator[RawTable]:
        frame, step = self.frame, columnar.batch_rows(self.frame.width)
        if 0 in frame.shape:
            raise RarekinError(f"There are no rows in {self.name}.")
        limits.require(frame.width, limits.COLUMNS, f"The number of columns in {self.name}")
        for start in range(0, len(frame), step):
            yield typed_batch(frame.slice(start, step), start, self._origin, len(frame))


class _FewRows(TableSource):
    """Rows as dicts, which become a frame only if they need parsing."""

    name = "the table"

    def __init__(self, table: Any, rows: Sequence[Mapping[Any, Any]]) -> None:
        self._table, self._rows = table, rows

    def converted(self, schema: TableSchema, optional: Collection[str]) -> pl.DataFrame | None:
        return convert_cells(self._rows, schema, optional) if self.options is _NO_OPTIONS else None

    def batches(self, hints: Hints) -> Generator[RawTable]:
        return InMemory(_as_polars(self._table)).batches(hints)


def typed_batch(frame: pl.DataFrame, start: int, origin: Origin, n_rows: float) -> RawTable:
    """The rows from `start` on of a table of `n_rows`, in the types that the parsers know."""
    frame = pl.DataFrame({column.name: columnar.plain(column, origin.name) for column in frame})
    lines = pl.int_range(start + 1, start + 1 + len(frame), eager=True)
    return checked(RawTable(frame, lines, origin, len(frame) / n_rows))


def as_source(source: Source, options: ReadOptions = _NO_OPTIONS) -> TableSource:
    if isinstance(source, TableSource):
        found = source
    elif isinstance(source, str | os.PathLike):
        if "://" in os.fspath(source):
            raise RarekinError("A database needs a query: give Sql(query, url) in place of its URL.")
        found = File(source)
    else:
        rows = _few_dicts(source)
        found = _FewRows(source, rows) if rows else InMemory(_as_polars(source))
    return found if options is _NO_OPTIONS or options == _NO_OPTIONS else found.with_defaults(options)


def as_sources(source: Source, options: ReadOptions = _NO_OPTIONS) -> list[TableSource]:
    """One or more tables. A list of dicts is one table."""
    is_several = isinstance(source, list | tuple) and not (source and isinstance(source[0], Mapping))
    if not (sources := [as_source(each, options) for each in (source if is_several else [source])]):
        raise RarekinError("There are no rows: the list is empty.")
    return sources


def access_of(sources: Iterable[TableSource | None]) -> Access:
    return Access.shared_by(source.access for source in sources if source is not None)


def series_of(name: str, cells: Sequence[Any]) -> pl.Series:
    """Python values as a column. Where they have no common type, they become text."""
    kinds = set(map(type, cells)) - {type(None)}
    try:
        column = pl.Series(name, cells, pl.Float64 if kinds == {int, float} else None)
        is_plain = not (column.dtype.is_nested() or column.dtype == pl.Object)
        if is_plain and (len(kinds) == 1 or kinds <= {int, float}):
            return column
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        pass
    return pl.Series(name, [None if cell is None else as_string(cell) for cell in cells], pl.String)


def _few_dicts(table: Any) -> Sequence[Mapping[Any, Any]]:
    if isinstance(table, dict):
        return [table]
    if isinstance(table, list) and len(table) <= FEW_ROWS and all(isinstance(row, dict) for row in table):
        return table
    if isinstance(table, pl.DataFrame) and len(table) <= FEW_ROWS:
        return table.to_dicts()
    if (
        nw.dependencies.is_pandas_dataframe(table)
        and len(table) <= FEW_ROWS
        and table.columns.is_unique
        and table.index.names == [None]
    ):
        return [dict(zip(table.columns, row, strict=True)) for row in table.to_numpy(object).tolist()]
    return []


def _as_polars(table: Any) -> pl.DataFrame:
    require_polars_threads()
    table = dicts_as_frame(table)
    if isinstance(table, pl.DataFrame):
        return table
    try:
        frame = nw.from_native(table, pass_through=True)
    except ValueError as error:  # Two columns have one name.
        raise RarekinError(f"The table can't be read: {error}") from None
    if not isinstance(frame, nw.DataFrame):
        raise RarekinError(
            "A table is a path, a pandas, polars or Arrow table, a list of dicts, a File or a Sql; got "
            f"a {type(table).__name__}.{' Collect it first.' * isinstance(frame, nw.LazyFrame)}"
        )
    if not frame.implementation.is_pandas_like():
        return frame.to_polars()
    if named := [name for name in table.index.names if name is not None and name not in table.columns]:
        table = table.reset_index(named)  # As it would be in a file.
    return pl.DataFrame([_from_pandas(str(name), table.iloc[:, at]) for at, name in enumerate(table.columns)])


def _from_pandas(name: str, column: Any) -> pl.Series:
    """By column, since polars' own conversion needs pyarrow and refuses objects of mixed types."""
    if (values := column.to_numpy()).dtype.kind in "biufmM":
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]")
        return pl.Series(name, values, nan_to_null=values.dtype.kind == "f")
    return series_of(name, column.astype(object).where(column.notna(), None).tolist())
