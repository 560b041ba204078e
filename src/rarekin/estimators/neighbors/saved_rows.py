"""Training rows, dense or sparse, as a model file holds them."""

from typing import Any

import numpy as np
from scipy import sparse

from rarekin.state import SavedState


def export_rows(rows: Any) -> dict[str, Any]:
    if not sparse.issparse(rows):
        return {"rows": rows}
    return {
        "values": rows.data,
        "columns": rows.indices.astype(np.int64),
        "starts": rows.indptr.astype(np.int64),
    }


def import_rows(state: SavedState, n_columns: int, finite: bool) -> Any:
    def numbers(name: str, *shape: int | str) -> Any:
        dtype = state.value(name, np.ndarray).dtype
        return state.array(
            name, shape, dtype if dtype in (np.float32, np.bool_) else np.float64, finite=finite
        )

    if state.has("rows"):
        rows = numbers("rows", "rows", n_columns)
        state.require(len(rows), "rows", "is empty")
        return rows
    values, columns = numbers("values", "values"), state.indices("columns", ("values",), n_columns)
    starts = state.indices("starts", ("starts",), len(values) + 1)
    in_order = len(starts) > 1 and starts[0] == 0 and starts[-1] == len(values) and np.diff(starts).min() >= 0
    state.require(in_order, "starts", "is out of order")
    return sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, n_columns))
