"""Rows as a model reads them, as JSON for the store, and as digests that name them there."""

import hashlib
import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.tables.parsing.strings import as_text
from rarekin.tables.read import read_batches
from rarekin.tables.sources import Source
from rarekin.tables.write import with_plain_cells
from rarekin.workflow.model import Model

Cells = dict[str, Any]


def read_rows(model: Model, source: Source, others: bool = True, limit: int = sys.maxsize) -> pl.DataFrame:
    """The model's columns under its names and types. With `others`, the rest come too, as text."""
    schema = model.schema.select(name for name in model.schema.names if name not in model.targets)
    optional = [name for name in schema.names if name not in model.inputs or name == model.roles.time]
    if model.history is not None:
        schema, optional = model.history.inputs(schema, optional)
    frames = []
    for frame, start, _ in read_batches(source, schema, optional=optional, others=others):
        if start + len(frame) > limit:
            raise RarekinError(f"A batch holds at most {limit:,} rows. Add this one in parts.")
        frames.append(frame.with_columns(as_text(each) for each in frame if each.name not in schema.columns))
    return stacked(frames)


def read_cells(model: Model, rows: Sequence[Cells]) -> pl.DataFrame:
    """Rows from the store, which may be of several tables, and lack columns that the model has gained."""
    return read_rows(model, aligned(rows, [*model.inputs, *model.log_keys]))


def aligned(rows: Sequence[Cells], needed: Iterable[str] = ()) -> list[Cells]:
    """With the same columns in each."""
    empty = dict.fromkeys([*(name for row in rows for name in row), *needed])
    return [empty | row for row in rows]


def stacked(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    parts = list(frames)
    return parts[0] if len(parts) == 1 else pl.concat(parts, how="diagonal_relaxed")


def cells_of(frame: pl.DataFrame) -> list[Cells]:
    return list(json.loads(with_plain_cells(frame).write_json()))


def keys_of(model: Model, rows: Iterable[Cells]) -> list[str]:
    """A digest of each row's id and inputs. Equal rows are told apart by their order."""
    columns = sorted({*filter(None, [model.id]), *model.inputs, *model.log_keys})
    keys, copies = [], Counter[str]()
    for row in rows:
        copies[key := digest([row.get(name) for name in columns])] += 1
        keys.append(key if copies[key] == 1 else f"{key}-{copies[key]}")
    return keys


def digest(values: Iterable[object]) -> str:
    """The same for 3 and 3.0."""
    plain = [int(each) if isinstance(each, float) and each.is_integer() else each for each in values]
    return hashlib.blake2b(ascii(plain).encode(), digest_size=12).hexdigest()
