"""Picking rows from any table, and an order for them that rests on their contents alone."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from rarekin.engine.duplicates import merge_duplicates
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


def content_order(values: Floats, codes: Integers, repeats: Floats) -> Integers:
    """The rows that weigh something, in an order that is the same however they were listed."""
    return distinct_rows(values, codes, repeats)[2]


def distinct_rows(
    values: Floats, codes: Integers, repeats: Floats
) -> tuple[Integers, Floats, Integers, Integers]:
    """One row of each set of equal ones; each set's weight; every row, in order; and the set of each."""
    rows, weights, inverse = merge_duplicates(values, repeats, [codes], sort=True)
    order = np.lexsort((repeats, inverse))[np.count_nonzero(inverse < 0) :]
    return rows, weights, order, inverse[order]


def summed(codes: Integers, weights: Floats, n_codes: int) -> Floats:
    return np.bincount(codes, weights, n_codes).astype(np.float64, copy=False)


def written_out(rows: Integers, repeats: Floats, who: str) -> Integers:
    """Each of `rows` as many times as its weight says, for a method that knows no weights."""
    if (repeats != np.floor(repeats)).any():
        raise RarekinError(f"{who} can take a weight only by repeating its row, so give whole numbers.")
    return np.repeat(rows, repeats.astype(np.int64))
