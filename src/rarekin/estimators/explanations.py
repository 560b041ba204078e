"""The tidy frame that every classifier's `explain` returns.

It is computed in NumPy, since polars' queries hang in a forked process.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.estimators.validation import require_count

if TYPE_CHECKING:
    import polars as pl

# Pairs of a query and a training row, and the row's weight in that query's answer.
WeightedPairs = tuple[Integers, Integers, Floats]


def top_pairs(pairs: WeightedPairs, codes: Integers, n: int | None) -> WeightedPairs:
    """Each query's `n` heaviest rows of each class, heaviest first. Equal weights stay in their order."""
    if n is not None:
        require_count("n, unless it is None,", n)
    query, row, weight = pairs
    order = np.lexsort((-weight, query))
    order = order[weight[order] > 0]
    if n is not None and len(order):
        cells = codes[row[order]] * (query.max() + 1) + query[order]
        by_cell = cells.argsort(kind="stable")
        ranks = np.arange(len(order)) - cells[by_cell].searchsorted(cells[by_cell])
        order = order[np.sort(by_cell[ranks < n])]
    return query[order], row[order], weight[order]


def explanation(
    batches: Iterable[WeightedPairs], codes: Integers, classes: Array | None, n: int | None
) -> "pl.DataFrame":
    """The `top_pairs` of batches that each hold whole queries, in order. Only one is held whole at a time.

    `codes` has every training row's index in `classes`. Without classes, there is no `label` column.
    """
    import polars as pl

    kept = [top_pairs(pairs, codes, n) for pairs in batches]
    query, row, weight = map(np.concatenate, zip(*kept, strict=True))
    labels = {}
    if classes is not None:
        labels["label"] = pl.Series(classes[codes[row]].tolist(), dtype=pl.Series(classes.tolist()).dtype)
    return pl.DataFrame({"query": query, "row": row, **labels, "weight": weight})
