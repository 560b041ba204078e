"""Finds the leaks that a table brings with it, which no way of dealing the folds can stop."""

from collections.abc import Iterator

import numpy as np

from rarekin.errors import RarekinError, format_first_n
from rarekin.estimators.rivals.nominal import Schema
from rarekin.estimators.rivals.rows import Floats, Integers, distinct_rows
from rarekin.evaluation.data_sets import DataSet
from rarekin.tables.inputs import columns_of

_FEWEST_ROWS = 20  # In a class. With fewer, either sign comes about by chance.


def leaks(data: DataSet) -> Iterator[str]:
    """A remark on each, with what to do about it."""
    try:
        values = Schema.of(data.X).encode(data.X)
    except RarekinError:  # The methods that can't read the table will say so.
        return
    classes, codes, sizes = np.unique(data.y, return_inverse=True, return_counts=True)
    if data.groups is None:
        copies = sizes - np.bincount(codes[distinct_rows(values, codes, np.ones(len(codes))).rows])
        for code in _oversampled(sizes, copies):
            yield (
                f"{copies[code]:,} of the {sizes[code]:,} rows of {classes.tolist()[code]!r} are copies, so "
                "methods are tested on rows that they learned. If it was oversampled, use the original."
            )
    if len(classes) == 2 and sizes.min() >= _FEWEST_ROWS:
        names = columns_of(data.X).names
        if telling := [repr(names[column]) for column in _separating(values, codes)]:
            yield (
                f"a single column separates the classes perfectly ({format_first_n(telling, 5)}). If "
                "it numbers the rows, or is filled in only once the outcome is known, drop it."
            )


def _oversampled(sizes: Integers, copies: Integers) -> Integers:
    """The classes that are no larger than another, and hold far more copies than the rest of the table."""
    shares, elsewhere = copies / sizes, (copies.sum() - copies) / np.maximum(sizes.sum() - sizes, 1)
    is_rare = sizes <= (np.sort(sizes)[-2] if len(sizes) > 1 else 0)
    return np.flatnonzero(is_rare & (sizes >= _FEWEST_ROWS) & (shares >= 0.5) & (shares > 3 * elsewhere))


def _separating(values: Floats, codes: Integers) -> Integers:
    """The columns without gaps in which the ranges of the two classes don't meet."""
    first, second = values[codes == 0], values[codes == 1]
    return np.flatnonzero((first.max(axis=0) < second.min(axis=0)) | (second.max(axis=0) < first.min(axis=0)))
