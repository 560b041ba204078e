"""What each query's k nearest rows hold, added up for several k at once."""

from typing import NamedTuple

import numpy as np

from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.tallies import Neighbours, tally

__all__ = ["Neighbours", "Shells", "tallies"]


class Shells(NamedTuple):
    """For queries whose last neighbour ties with rows beyond: the sums of all that tie, then their weight."""

    queries: Array
    sums: Array


def tallies(
    near: Neighbours, columns: Array, amounts: Array, n_columns: int, shells: Shells, ks: Array
) -> Array:
    """Of shape (ks, queries, columns). Row r holds `amounts[r, i]` in column `columns[r, i]`."""
    shell_of, sums = np.zeros(len(near.rows), np.int64), np.empty((len(ks) + 2, len(near.rows), n_columns))
    if len(shells.queries):
        shell_of[shells.queries] = np.arange(1, len(shells.queries) + 1)
    tally(near, columns, amounts, shell_of, shells.sums, ks, sums)
    return sums[:-2]
