"""Cuts Dask arrays and frames, and tables in memory, into runs of whole rows."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from rarekin.arrays import Array
from rarekin.errors import RarekinError


class Block(NamedTuple):
    rows: Delayed
    length: int


def whole_rows(table: Any) -> Any:
    """A Dask array or frame in which each partition has all the columns."""
    return table.rechunk({1: -1}) if isinstance(table, da.Array) and table.ndim == 2 else table


def require_table(X: Any) -> None:
    if X.ndim != 2:
        raise RarekinError(f"X must be a table of rows and columns, with 2 dimensions; it has {X.ndim}.")


def partitions_of(values: Any) -> list[Delayed]:
    parts = whole_rows(values).to_delayed()
    return list(parts.ravel() if isinstance(values, da.Array) else parts)


def blocks_of(values: Any) -> list[Block]:
    """One for each partition. Where their lengths aren't known, this computes them."""
    if not dask.is_dask_collection(values):
        values = np.asarray(values)
        return [Block(dask.delayed(values, traverse=False), len(values))]
    parts = partitions_of(values)
    lengths: Any = values.chunks[0] if isinstance(values, da.Array) else [math.nan]
    if math.isnan(sum(lengths)):
        lengths = dask.compute(*map(dask.delayed(len), parts))
    return list(map(Block, parts, lengths))


def beside(values: Any, name: str, blocks: Sequence[Block]) -> list[Delayed | None]:
    """`values`, however they are partitioned, as an array for each of the blocks, none of which is empty."""
    if values is None:
        return [None] * len(blocks)
    given = [block for block in blocks_of(values) if block.length]
    have, want = (np.cumsum([0, *(block.length for block in some)]) for some in (given, blocks))
    if have[-1] != want[-1]:
        raise RarekinError(f"X has {want[-1]:,} rows, and {name} has {have[-1]:,}. Give one for each row.")
    arrays = []
    for start, stop in pairwise(want.tolist()):
        first, last = have.searchsorted(start, "right") - 1, have.searchsorted(stop)
        parts = [block.rows for block in given[first:last]]
        arrays.append(dask.delayed(_joined)(parts, int(start - have[first]), stop - start))
    return arrays


def _joined(parts: list[Any], start: int, length: int) -> Array:
    arrays = [np.asarray(part) for part in parts]
    whole = np.concatenate(arrays) if arrays[1:] else arrays[0]
    return whole[start : start + length].copy()
