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
    in_order: bool = False,
) -> "pl.DataFrame":
    """Keep each query's `n` heaviest rows of each class (None keeps all), heaviest first.

    `query`, `row` and `weight` list the pairs. `codes` gives every training row's place in `classes`. Equal
    weights go by row number, or stay as they are listed if that is `in_order`.
    """
    import polars as pl

    if n is not None and (not isinstance(n, Integral) or n < 1):
        raise RarekinError(f"n must be a whole number from 1 up, or None for every row; got {n!r}.")
    pairs = pl.DataFrame({"query": query, "row": row, "label": codes[row], "weight": weight})
    pairs = pairs.filter(pl.col("weight") > 0)
    keys = ["query", -pl.col("weight"), *([] if in_order else ["row"])]
    pairs = pairs.sort(keys, maintain_order=in_order)
    if n is not None:
        pairs = pairs.filter(pl.int_range(pl.len()).over("query", "label") < n)
    return pairs.with_columns(pl.Series("label", classes.tolist()).gather(pairs["label"]))
