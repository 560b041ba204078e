"""Picking rows from any table, and an order for them that rests on their contents alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarekin.engine.duplicates import merge_duplicates
from rarekin.errors import RarekinError
from rarekin.estimators.validation import as_table as as_table  # ALIAS
from rarekin.estimators.validation import take_rows as take_rows  # ALIAS

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def content_order(values: Floats, codes: Integers, repeats: Floats) -> Integers:
    """The rows that weigh something, in an order that is the same however they were listed."""
    return distinct_rows(values, codes, repeats)[2]


class Distinct(NamedTuple):
    rows: Integers
    weights: Floats
    order: Integers
    sets: Integers


def distinct_rows(values: Floats, codes: Integers, repeats: Floats) -> Distinct:
    """One row of each set of equal ones; each set's weight; every row, in order; and the set of each."""
    rows, weights, inverse = merge_duplicates(values, repeats, [codes], sort=True)
    order = np.lexsort((repeats, inverse))[np.count_nonzero(inverse < 0) :]
    return Distinct(rows, weights, order, inverse[order])


def summed(codes: Integers, weights: Floats, n_codes: int) -> Floats:
    return np.bincount(codes, weights, n_codes).astype(np.float64, copy=False)


def written_out(rows: Integers, repeats: Floats, who: str) -> Integers:
    """Each of `rows` as many times as its weight says, for a method that knows no weights."""
    if (repeats != np.floor(repeats)).any():
        raise RarekinError(f"{who} can take a weight only by repeating its row, so give whole numbers.")
    return np.repeat(rows, repeats.astype(np.int64))
