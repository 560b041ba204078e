"""Converts a few rows of Python values by a schema, where every cell is plainly of its column's kind.

One request's row would otherwise spend several times as long in polars' parsers as in the model.
"""

import datetime as dt
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl

from rarekin.tables.parsing import strings
from rarekin.tables.schema import ColumnSchema, TableSchema

_DTYPES: dict[str, Any] = {
    "number": pl.Float64,
    "boolean": pl.Boolean,
    "date": pl.Datetime("us"),
    "text": pl.String,
    "label": pl.String,
    "id": pl.String,
}
_ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d)?")
_LONGEST_TEXT = 10_000


def convert_cells(
    rows: Sequence[Mapping[Any, Any]], schema: TableSchema, optional: Collection[str]
) -> pl.DataFrame | None:
    """What `SchemaReader` gives for these rows, or None if it takes that reader to say."""
    columns = {name: column for name, column in schema.columns.items() if name in rows[0]}
    if len(columns) < len(schema.columns):
        has_others = any(len(row) > len(columns) for row in rows)  # One may be the same, spelled otherwise.
        if has_others or not set(optional).issuperset(schema.columns.keys() - columns.keys()):
            return None
    try:
        dtypes = {name: _DTYPES[column.kind] for name, column in columns.items()}
        cells = [[_cell(row[name], column) for name, column in columns.items()] for row in rows]
    except (KeyError, ValueError):
        return None
    return pl.DataFrame(cells, dtypes, orient="row")


def _cell(cell: Any, column: ColumnSchema) -> Any:
    kind, stored = column.kind, type(cell)
    if cell is None or (stored is float and cell != cell):
        return None
    if kind == "number":
        if stored in (int, float) and abs(cell) < 2**53 and column.unit != "%" and not column.missing:
            return float(cell)
    elif kind == "id":
        if stored is int or (stored is str and 0 < len(cell) < _LONGEST_TEXT):
            return str(cell)
    elif kind in ("text", "label"):
        if stored is str and cell in column.vocabulary.known:
            return cell
        if stored is str and len(cell) < _LONGEST_TEXT and cell == strings.stripped(cell):
            return column.vocabulary.respell(
                cell, {*(strings.ALL_MISSING if kind == "text" else strings.MISSING), *column.missing}
            )
    elif kind == "boolean" and stored is bool:
        return cell
    elif kind == "date" and not column.zoned and not column.missing:
        if stored is dt.date or (stored is str and _ISO_DATE.fullmatch(cell)):
            return dt.datetime.fromisoformat(str(cell))
        if stored is dt.datetime and cell.tzinfo is None:
            return cell
    raise ValueError(cell)
