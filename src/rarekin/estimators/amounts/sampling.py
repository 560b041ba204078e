"""Thins a long table by the classifier's sampling, with bands of the amounts for its classes.

The bands are narrower towards the extremes, and small classes are kept whole. So the bulk is thinned first.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from operator import add
from typing import TypeVar, cast

import numpy as np
import polars as pl

from rarekin.core.arrays import Floats, Integers
from rarekin.estimators.amounts.inputs import checked_amounts
from rarekin.estimators.amounts.scale import quantiles_of
from rarekin.estimators.chunks import Chunk, Passes, in_memory
from rarekin.estimators.rare import sampling

T = TypeVar("T")

_LOW_LEVELS, _HIGH_LEVELS = (0.001, 0.01), (0.9, 0.99, 0.999)
# The bands' edges are found among amounts that are rounded to this many bits.
_BITS = 12
_AMOUNT = "\0amount"


def draw(reduce: Passes, seed: int) -> sampling.Sample:
    """The chunks' `y` holds amounts, and so does the sample's."""
    edges = _edges(reduce(_histogram, add, "Measuring the amounts"))

    def banded(function: Callable[[Chunk], T], merge: Callable[[T, T], T], title: str) -> T:
        return reduce(partial(_on_bands, function, edges), merge, title)

    sample = sampling.draw(banded, seed)
    if isinstance(extra := sample.chunk.extra, pl.DataFrame):
        return sample._replace(
            chunk=sample.chunk._replace(y=extra[_AMOUNT].to_numpy(), extra=extra.drop(_AMOUNT))
        )
    return sample._replace(chunk=sample.chunk._replace(y=extra, extra=None))


def drawn_from(whole: Chunk, seed: int) -> sampling.Sample:
    """For a table in memory, which is left as it is unless it is long."""
    sizes = np.bincount(_bands(whole.y, _edges(_histogram(whole))), cast(Floats, whole.sample_weight) > 0)
    if sampling.budgets(sizes[sizes > 0].astype(np.int64)) is None:
        return sampling.Sample(whole, None, len(whole.rows))
    return draw(in_memory(whole), seed)


def _rounded(amounts: Floats) -> Floats:
    mantissas, exponents = np.frexp(amounts)
    return np.asarray(np.ldexp(np.trunc(np.ldexp(mantissas, _BITS)), exponents - _BITS))


def _histogram(chunk: Chunk) -> Counter[float]:
    amounts = checked_amounts(chunk.y)
    amounts = amounts if chunk.sample_weight is None else amounts[chunk.sample_weight > 0]
    values, sizes = np.unique(_rounded(amounts), return_counts=True)
    return Counter(dict(zip(values.tolist(), sizes.tolist(), strict=True)))


def _edges(histogram: Counter[float]) -> Floats:
    """A band holds the rounded amounts up to and including its edge."""
    values, sizes = np.array(list(histogram.items()) or [(0, 1)], np.float64).T
    low, high = (quantiles_of(values, sizes, levels) for levels in (_LOW_LEVELS, _HIGH_LEVELS))
    return np.append(np.nextafter(low, -np.inf), high)


def _bands(amounts: Floats, edges: Floats) -> Integers:
    return edges.searchsorted(_rounded(amounts))


def _on_bands(function: Callable[[Chunk], T], edges: Floats, chunk: Chunk) -> T:
    """The amounts travel in `extra`."""
    amounts = checked_amounts(chunk.y)
    extra = amounts if chunk.extra is None else chunk.extra.hstack([pl.Series(_AMOUNT, amounts)])
    return function(chunk._replace(y=_bands(amounts, edges), extra=extra))
