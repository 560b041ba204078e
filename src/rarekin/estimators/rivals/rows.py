"""Picking rows from any table, and an order for them that rests on their contents alone."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from rarekin.errors import RarekinError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def as_table(X: Any) -> Any:
    """A frame as it is, and anything else as an array whose numbers are still numbers."""
    if nw.dependencies.is_into_dataframe(X):
        return X
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return np.array(X, dtype=object) if array.dtype.kind == "U" else array


def take_rows(table: Any, rows: Integers) -> Any:
    """These rows of an array, a frame or a series, in the same kind of container."""
    if isinstance(table, np.ndarray):
        return table[rows]
    return nw.maybe_reset_index(nw.from_native(table, allow_series=True)[rows]).to_native()


def content_order(values: Floats, codes: Integers, repeats: Floats | None = None) -> Integers:
    """The rows that weigh something, in an order that is the same however they were listed.

    Random draws and floating-point sums made in this order can't depend on the order of the table.
    """
    rows = np.arange(len(codes)) if repeats is None else np.flatnonzero(repeats)
    if repeats is not None:
        rows = rows[np.argsort(repeats[rows], kind="stable")]
    return rows[np.argsort(_as_bytes(values, codes)[rows], kind="stable")]


class Distinct(NamedTuple):
    """Sets of equal rows that weigh something, in content order."""

    rows: Integers  # One row of each set.
    weights: Floats  # Each set's summed weight.
    order: Integers  # Every row of every set.
    sets: Integers  # The set of each row in `order`.


def distinct_rows(values: Floats, codes: Integers, repeats: Floats) -> Distinct:
    order = content_order(values, codes, repeats)
    keys = _as_bytes(values, codes)[order]
    is_first = np.append(True, keys[1:] != keys[:-1])
    weights = np.add.reduceat(repeats[order], np.flatnonzero(is_first))
    return Distinct(order[is_first], weights, order, np.cumsum(is_first) - 1)


def summed(codes: Integers, weights: Floats, n_codes: int) -> Floats:
    return np.bincount(codes, weights, n_codes).astype(np.float64, copy=False)


def written_out(rows: Integers, repeats: Floats, who: str) -> Integers:
    """Each of `rows` as many times as its weight says, for a method that knows no weights."""
    if (repeats != np.floor(repeats)).any():
        raise RarekinError(f"{who} can take a weight only by repeating its row, so give whole numbers.")
    return np.repeat(rows, repeats.astype(np.int64))


def _as_bytes(values: Floats, codes: Integers) -> NDArray[np.bytes_]:
    # One comparison of bytes stands for one a column. Adding 0 turns -0 into 0; infinity stands for any NaN.
    keys = np.empty((len(codes), 1 + values.shape[1]), dtype=">f8")
    keys[:, 0], keys[:, 1:] = codes, np.where(np.isnan(values), np.inf, values + 0.0)
    return keys.view(f"S{keys[0].nbytes}")[:, 0]
