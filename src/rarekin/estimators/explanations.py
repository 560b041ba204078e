"""The tidy frame that every classifier's `explain` returns."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rarekin.errors import RarekinError

if TYPE_CHECKING:
    import polars as pl


def heaviest_rows(
    query: NDArray[np.int64],
    row: NDArray[np.int64],
    weight: NDArray[np.float64],
    codes: NDArray[np.int64],
    classes: NDArray[Any],
    n: int | None,
) -> "pl.DataFrame":
    """Keep each query's `n` heaviest rows of each class (None keeps all), heaviest first.

    `query`, `row` and `weight` list the pairs. `codes` gives every training row's place in `classes`.
    """
    import polars as pl

    if n is not None and (not isinstance(n, Integral) or n < 1):
        raise RarekinError(f"n must be a whole number from 1 up, or None for every row; got {n!r}.")
    pairs = pl.DataFrame({"query": query, "row": row, "label": codes[row], "weight": weight})
    pairs = pairs.filter(pl.col("weight") > 0).sort("query", "weight", "row", descending=[False, True, False])
    if n is not None:
        pairs = pairs.filter(pl.int_range(pl.len()).over("query", "label") < n)
    return pairs.with_columns(pl.Series("label", classes.tolist()).gather(pairs["label"]))
