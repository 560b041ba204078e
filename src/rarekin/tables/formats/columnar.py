"""Reads Parquet and Arrow files, and folders of Parquet files, in batches."""

import base64
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.tables import names
from rarekin.tables.formats.opening import Source
from rarekin.tables.parsing import dates
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.parsing.strings import as_text

BATCH_CELLS = 1 << 21
# The mark, then a page's header or, in a file with no rows, the footer.
PARQUET = rb"PAR1[\x15\x19\x26\0]"

_FOOTER_BYTES = 1 << 16
# What pandas and Dask call an index that has no name.
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_RANGE_INDEX = re.compile(rb'"index_columns": ?\[(\{.{0,1000}?\})\]')
# These keep deleted and replaced rows in their files, and only their logs say which.
_TABLE_FORMATS = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}


@dataclass(frozen=True)
class Part:
    """One file of a table. Any process that has it can read its rows, as the whole table gives them."""

    path: str  # Text, so that a worker on another system can unpickle it.
    stamp: tuple[int, int] | None
    is_arrow: bool
    n_rows: int
    stored: pl.Schema
    # The whole table's origin and types, and the number of its rows before this file.
    origin: Origin
    schema: pl.Schema
    start: int = 0
    # The values that the names of its folders give, as in year=2024.
    constants: tuple[tuple[str, Any], ...] = ()
    # A pandas index of evenly spaced integers, which only the file's metadata holds.
    indexes: tuple[tuple[str, range], ...] = ()

    def read(self, start: int, stop: int, columns: Sequence[str] | None = None) -> RawTable:
        """Rows `start` to `stop` of this file: every column, or those that may be one of `columns`."""
        if stamp_of(self.path) != self.stamp:
            raise RarekinError(
                f"{self.path} can't be read, or is not the file that it was. Leave it unchanged while it is "
                "being read. The workers of a cluster all need the same files."
            )
        _allow_stored_types(str(self.stored).encode())
        wanted = self.schema.names()
        if columns is not None:
            chosen = {*names.match(columns, wanted, self.origin.name).values(), *names.replacements(wanted)}
            wanted = [name for name in wanted if name in chosen]
        with _named_errors(self.origin.name):
            table = _scan(self.path, self.is_arrow, self.stored).slice(start, stop - start)
            if columns is not None:
                table = table.select(pl.nth([i for i, name in enumerate(self.stored) if name in chosen]))
            found = {column.name: plain(column, self.origin.name) for column in table.collect()}
            found |= {name: _counted(values[start:stop]) for name, values in self.indexes}
            constants, first = dict(self.constants), self.start + start + 1
            for name in wanted:
                dtype = self.schema[name]
                if name not in found:
                    found[name] = pl.repeat(constants.get(name), stop - start, dtype=dtype, eager=True)
                elif found[name].dtype != dtype:
                    found[name] = found[name].cast(dtype)
        frame = pl.DataFrame({name: found[name] for name in wanted})
        return RawTable(frame, pl.int_range(first, first + len(frame), eager=True), self.origin)


class Slice(NamedTuple):
    """Consecutive rows of a table, as spans of its files, or else `held` for a process that lacks those."""

    spans: Sequence[tuple[Part, int, int]]
    share: float  # Of the table.
    start: int  # The number of its rows before these.
    held: RawTable | None = None

    @property
    def n_rows(self) -> int:
        return len(self.held.frame) if self.held else sum(stop - start for _, start, stop in self.spans)

    def read(self, columns: Sequence[str] | None = None) -> RawTable:
        # polars' own batches read far ahead of a slow consumer. Slices touch only their row groups.
        raw = self.held or RawTable.joined([part.read(a, b, columns) for part, a, b in self.spans])
        return replace(raw, share=self.share)

    def loaded(self) -> "Slice":
        return self._replace(spans=(), held=self.read())


def stamp_of(path: str) -> tuple[int, int] | None:
    """A file's size, and a checksum of its end, where Parquet keeps its counts and ranges."""
    try:
        with Path(path).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _FOOTER_BYTES))
            return size, zlib.crc32(file.read())
    except OSError:
        return None


def batch_rows(n_columns: int) -> int:
    """A wide table gets larger batches, since each costs something for every column."""
    return BATCH_CELLS // min(max(n_columns, 1), 2000)


def parts_in(path: Path) -> list[Part]:
    """The parts of a Parquet file or folder, in the order of their rows."""
    if not path.is_dir():
        return [_part(os.fspath(path.absolute()), path.name)]
    name, files = path.absolute().name, parts_of(path)
    parts = [
        _part(os.fspath(file.absolute()), f"{name}/{file.relative_to(path).as_posix()}") for file in files
    ]
    # Only folders below `path` give columns, and a file's own column comes first.
    keys = [_partition_keys(file.relative_to(path).parent) for file in files]
    in_paths = {
        key: _partition_values([found.get(key) for found in keys]) for key in dict.fromkeys(chain(*keys))
    }
    schema = _common_schema(name, [part for part in parts if part.n_rows] or parts)
    schema.update({key: values.dtype for key, values in in_paths.items() if key not in schema})
    origin, start = _origin(name, schema), 0
    for index, part in enumerate(parts):
        constants = tuple((key, values[index]) for key, values in in_paths.items())
        parts[index] = replace(part, origin=origin, schema=schema, start=start, constants=constants)
        start += part.n_rows
    return parts


def parts_of(folder: Path) -> list[Path]:
    """A folder's Parquet files, with part.2 before part.10. What is hidden or unfinished is left out."""
    root = folder.absolute()
    while "=" in root.name:
        root = root.parent
    for table_format, log in _TABLE_FORMATS.items():
        if (
            any(folder.glob(log))
            or any(root.glob(log))
            or any(folder.glob(f"*/{log}"))
            or (root.name == "data" and any(root.parent.glob(log)))
        ):
            raise RarekinError(
                f"{folder} is a {table_format} table, whose files hold deleted rows too. Export its current "
                "rows as plain Parquet or CSV."
            )
    files = []
    for path in folder.rglob("*"):
        *folders, name = path.relative_to(folder).parts
        is_hidden = name[0] in "._" or any(f[0] == "." or (f[0] == "_" and "=" not in f) for f in folders)
        # Hive and Athena give their files no extension.
        if not is_hidden and path.is_file() and (name.lower().endswith(".parquet") or is_parquet(path)):
            files.append(path)
    if not files:
        raise RarekinError(f"{folder} is a folder with no Parquet files. Give the name of a file.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()))


def is_parquet(path: Path) -> bool:
    with _named_errors(path.name), path.open("rb") as file:
        return bool(re.match(PARQUET, file.read(5)))


def read_file(source: Source) -> Iterator[RawTable]:
    is_arrow = source.head(6) == b"ARROW1"
    with source.as_file() as path:
        yield from map(Slice.read, slices_of([_part(path, source.name, is_arrow)]))


def read_arrow_stream(source: Source) -> Iterator[RawTable]:
    """A stream has no index of its rows, so it is read whole."""
    _allow_stored_types(metadata := source.head(1 << 20))
    with source.as_file() as path, _named_errors(source.name):
        frame = pl.read_ipc_stream(path)
    indexes = {name: _counted(values) for name, values in _range_indexes(metadata, frame.schema, len(frame))}
    frame = pl.DataFrame({column.name: plain(column, source.name) for column in frame} | indexes)
    yield RawTable(frame, pl.int_range(1, len(frame) + 1, eager=True), _origin(source.name, frame.schema))


def slices_of(parts: Sequence[Part], most_rows: int = sys.maxsize) -> list[Slice]:
    """Small files are joined, and large ones are cut."""
    total, size = sum(part.n_rows for part in parts), min(batch_rows(len(parts[0].schema)), most_rows)
    slices, spans, first = [], [], 0
    for part in parts:
        for start in range(0, part.n_rows, size):
            spans.append((part, start, stop := min(start + size, part.n_rows)))
            if 2 * (n_rows := part.start + stop - first) > size or first + n_rows == total:
                slices.append(Slice(spans, n_rows / total, first))
                spans, first = [], first + n_rows
    return slices or [Slice([(parts[0], 0, 0)], 1.0, 0)]


def parquet_slices(path: Path, most_rows: int = sys.maxsize) -> list[Slice] | None:
    """The slices of a plain Parquet file or a folder of them. None for any other source."""
    is_stored = str(path) != "-" and (path.is_dir() or (path.is_file() and is_parquet(path)))
    return slices_of(parts_in(path), most_rows) if is_stored else None


def plain(column: pl.Series, table: str) -> pl.Series:
    """A column in the types that the rest of the package knows. Dates that Python can't hold become null."""
    if extension := getattr(column.dtype, "ext_name", None):
        metadata, column = column.dtype.ext_metadata(), column.ext.storage()  # type: ignore[attr-defined]
        if extension() == "pandas.period":
            column = dates.from_periods(column, json.loads(metadata)["freq"])
        elif extension() == "arrow.bool8":
            column = column != 0
    if column.dtype in (pl.Date, pl.Datetime):
        if (beyond := dates.is_out_of_range(column)).any():
            note(f"Column {column.name!r} of {table} has dates outside the years 1 to 9999, read as missing.")
            column = column.set(beyond, None)
        if isinstance(column.dtype, pl.Datetime):
            column = column.cast(pl.Datetime("us", column.dtype.time_zone and "UTC"))
    return column


def _scan(path: str, is_arrow: bool, stored: pl.Schema | None = None) -> pl.LazyFrame:
    if is_arrow:
        return pl.scan_ipc(path, glob=False, hive_partitioning=False)
    # Spark's INT96 timestamps are taken for nanoseconds, which end in 2262, unless asked for otherwise.
    schema = stored and {
        name: pl.Datetime("us", dtype.time_zone)
        if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns"
        else dtype
        for name, dtype in stored.items()
    }
    casts = pl.ScanCastOptions(datetime_cast="nanosecond-downcast")
    schema = None if schema == stored else schema
    return pl.scan_parquet(path, glob=False, hive_partitioning=False, schema=schema, cast_options=casts)


def _part(path: str, name: str, is_arrow: bool = False) -> Part:
    with _named_errors(name), Path(path).open("rb") as file:
        if is_arrow:
            metadata = file.read(1 << 20)
        else:
            found = pl.read_parquet_metadata(file)
            metadata = base64.b64decode(found.get("ARROW:schema", "")) or found.get("pandas", "").encode()
        _allow_stored_types(metadata)
        table = _scan(path, is_arrow)
        stored = table.collect_schema()
        origin = _origin(name, stored)
        n_rows = table.select(pl.len()).collect().item()
    schema = pl.Schema(stored, check_dtypes=False)
    for column, dtype in stored.items():
        if dtype == pl.Datetime or hasattr(dtype, "ext_name"):
            schema[column] = plain(pl.Series(dtype=dtype), name).dtype
        elif isinstance(dtype, pl.Decimal) and dtype.precision > 38:
            raise RarekinError(
                f"Column {column!r} of {name} holds decimals of over 38 digits. Store it as floats."
            )
    indexes = _range_indexes(metadata, stored, n_rows)
    schema.update({column: pl.Int64() for column, _ in indexes})
    return Part(
        path=path,
        stamp=stamp_of(path),
        is_arrow=is_arrow,
        n_rows=n_rows,
        stored=stored,
        origin=origin,
        schema=schema,
        indexes=indexes,
    )


def _range_indexes(metadata: bytes, stored: pl.Schema, n_rows: int) -> tuple[tuple[str, range], ...]:
    """The name and values of pandas' RangeIndex, if it has a name and still describes the file's rows."""
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        for entry in map(json.loads, _RANGE_INDEX.findall(metadata)[:1]):
            name, values = entry["name"], range(entry["start"], entry["stop"], entry["step"])
            fits = len(values) == n_rows and max(abs(values.start), abs(values.stop)) < 2**63
            if fits and name is not None and str(name) not in stored:
                return ((str(name), values),)
    return ()


def _counted(values: range) -> pl.Series:
    return pl.int_range(values.start, values.stop, values.step, eager=True)


def _allow_stored_types(schema: bytes) -> None:
    """polars panics at the zone +05:30 unless told not to check zones. `plain` then changes it to UTC."""
    if re.search(rb"[+-]\d\d:?(?:15|30|45)[\0']", schema):
        os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    # Before version 2, polars gives a period as a bare number unless its type is registered.
    for name in re.findall(rb"pandas\.period|arrow\.(?:bool8|json|uuid)", schema):
        with suppress(pl.exceptions.PolarsError):  # It is registered already.
            pl.register_extension_type(name.decode(), pl.Extension)


def _origin(name: str, schema: pl.Schema) -> Origin:
    limits.require(len(schema), limits.COLUMNS, f"The number of columns in {name}")
    return Origin(name, unit="row", typed=True, unnamed=frozenset(filter(_INDEX.fullmatch, schema)))


def _common_schema(table: str, parts: list[Part]) -> pl.Schema:
    """Every column of any part, in a type that holds all its values."""
    schema = pl.Schema(parts[0].schema)
    for part in parts[1:]:
        if 2 * len(schema.keys() & part.schema.keys()) < len(part.schema):
            raise RarekinError(
                f"{part.origin.name} has other columns than {parts[0].origin.name}. Give one table."
            )
        for name, dtype in part.schema.items():
            if schema.setdefault(name, dtype) != dtype:
                both = [pl.DataFrame(schema={"": found}) for found in (schema[name], dtype)]
                try:
                    if schema[name].is_temporal() != dtype.is_temporal() and pl.Null not in (
                        schema[name],
                        dtype,
                    ):
                        raise pl.exceptions.SchemaError
                    schema[name] = pl.concat(both, how="vertical_relaxed").dtypes[0]
                except pl.exceptions.PolarsError:
                    raise RarekinError(
                        f"Column {name!r} is stored as {dtype} in {part.origin.name}, and as {schema[name]} "
                        "in an earlier file. Give it one type."
                    ) from None
    for name in [name for name in schema if any(name not in part.schema for part in parts)][:5]:
        note(f"Only some files of {table} have the column {name!r}. In the others' rows it is missing.")
    return schema


def _partition_keys(folder: Path) -> dict[str, str]:
    pairs = (name.partition("=") for name in folder.parts)
    return {unquote(key): unquote(value) for key, sign, value in pairs if sign}


def _partition_values(written: list[str | None]) -> pl.Series:
    text = pl.Series(written, dtype=pl.String).replace(["__HIVE_DEFAULT_PARTITION__", ""], None)
    if text.count() and text.str.contains("(?i)^(true|false)$").all():
        return text.str.to_lowercase() == "true"
    with suppress(pl.exceptions.PolarsError):
        if text.str.contains(r"^\d{4}-\d\d-\d\d").all():
            return (
                text.str.to_date("%Y-%m-%d") if (text.str.len_bytes() == 10).all() else text.str.to_datetime()
            )
        numbers = text.cast(pl.Float64 if text.str.contains(r"^-?\d+\.").any() else pl.Int64)
        # Codes such as 007 and 1.10 would lose their spelling.
        if ((numbers.cast(pl.String) == text) | (as_text(numbers) == text)).all():
            return numbers
    return text


@contextmanager
def _named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.DuplicateError as error:
        raise RarekinError(f"{name} has two columns of one name: {error}. Rename or remove one.") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise RarekinError(f"{name} can't be read; it may be damaged or cut short: {reason}") from error
