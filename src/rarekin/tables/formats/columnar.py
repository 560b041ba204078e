"""Reads a Parquet file, or a folder of them, in batches."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from rarekin import limits
from rarekin.errors import RarekinError
from rarekin.tables.parsing.raw import Origin, RawTable

BATCH_CELLS = 1 << 21

# What pandas and Dask call an index that has no name.
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def parts_of(folder: Path) -> list[Path]:
    """A folder's Parquet files, with part.2 before part.10."""

    def natural(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())

    parts = [path for path in folder.rglob("*.parquet") if path.is_file() and path.name[0] not in "._"]
    if not parts:
        raise RarekinError(f"{folder} is a folder with no Parquet files. Give the name of a file.")
    return sorted(parts, key=natural)


def read_parquet(parts: list[Path] | IO[bytes], name: str) -> Iterator[RawTable]:
    with refusing_damage(name):
        if isinstance(parts, list):
            table = pl.scan_parquet(parts, glob=False, hive_partitioning=parts[0].parent != parts[-1].parent)
        else:
            table = pl.scan_parquet(parts)
        schema = table.collect_schema()
        origin = Origin(name, unit="row", typed=True, unnamed=frozenset(filter(_INDEX.fullmatch, schema)))
        width = len(schema)
        limits.require(width, limits.COLUMNS, f"The number of columns in {name}")
        total, step = table.select(pl.len()).collect().item(), BATCH_CELLS // max(width, 1)
        # polars' own batches read far ahead of a slow consumer. Slices touch only their row groups.
        for start in range(0, max(total, 1), step):
            frame = table.slice(start, step).collect()
            rows = pl.int_range(start + 1, start + len(frame) + 1, eager=True)
            yield RawTable(frame, rows, origin, len(frame) / total if total else 1.0)


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise RarekinError(
            f"{name} can't be read as Parquet; it may be damaged or cut short: {reason}"
        ) from error
