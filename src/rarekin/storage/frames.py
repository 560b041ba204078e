"""A data frame as plain values for a model file, so that no library's own format is kept."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from rarekin.state import SavedState

_MICROSECONDS_A_DAY = 86_400_000_000
_LAST_DAY = 90_000_000  # From 1970, either way. Past it, polars can't print a date.

# Each kind's type in a frame, its type in the file, and the largest size that a value may have.
_KINDS: dict[str, tuple[pl.DataType, type, float]] = {
    "boolean": (pl.Boolean(), np.bool_, np.inf),
    "integer": (pl.Int64(), np.int64, np.inf),
    "number": (pl.Float64(), np.float64, np.inf),
    "date": (pl.Date(), np.int32, _LAST_DAY),
    "moment": (pl.Datetime("us"), np.int64, _LAST_DAY * _MICROSECONDS_A_DAY),
    "duration": (pl.Duration("us"), np.int64, _LAST_DAY * _MICROSECONDS_A_DAY),
    "time": (pl.Time(), np.int64, 1000 * _MICROSECONDS_A_DAY - 1),
}


def export_frame(frame: pl.DataFrame) -> list[dict[str, Any]]:
    return [{"name": column.name} | _export_column(column) for column in frame.iter_columns()]


def import_frame(state: SavedState, name: str, n_rows: int) -> pl.DataFrame:
    return pl.DataFrame([_import_column(SavedState(column), n_rows) for column in state.values(name, dict)])


def _export_column(column: pl.Series) -> dict[str, Any]:
    if isinstance(column.dtype, pl.Datetime | pl.Duration):
        column = column.cast(type(column.dtype)("us"))
    gaps = {"gaps": column.is_null().to_numpy()} if column.has_nulls() else {}
    for kind, (in_frame, in_file, _) in _KINDS.items():
        if column.dtype == in_frame:
            values = column.to_physical().fill_null(strategy="zero").to_numpy()
            return {"kind": kind, "values": values.astype(in_file, copy=False), **gaps}
    text = column.cast(pl.String).fill_null("")
    words = text.unique().sort()
    return {
        "kind": "text",
        "values": words.search_sorted(text).to_numpy().astype(np.int64),
        "utf8": np.frombuffer("".join(words).encode(), np.uint8),
        "ends": words.str.len_bytes().cast(pl.Int64).cum_sum().to_numpy(),
        **gaps,
    }


def _import_column(state: SavedState, n_rows: int) -> pl.Series:
    kind = state.value("kind", str)
    if kind == "text":
        utf8 = state.array("utf8", ("bytes",), np.uint8).tobytes()
        ends = state.array("ends", ("words",), np.int64, low=0, high=len(utf8))
        state.require((np.diff(ends) >= 0).all(), "ends", "is out of order")
        words = [utf8[start:end].decode() for start, end in pairwise([0, *ends.tolist()])]
        column = pl.Series(words, dtype=pl.String).gather(state.indices("values", (n_rows,), len(words)))
    else:
        state.require(kind in _KINDS, "kind", "is unknown")
        in_frame, in_file, largest = _KINDS[kind]
        values = state.array("values", (n_rows,), in_file, low=-largest, high=largest, finite=False)
        column = pl.Series(values).cast(in_frame)
    if state.has("gaps"):
        column = column.set(pl.Series(state.array("gaps", (n_rows,), np.bool_)), None)
    return column.alias(state.value("name", str))
