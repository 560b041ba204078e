"""Counts the rows in Euclidean neighbourhoods that may take in most of the table."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rarekin.engine.kernels.counts import Counts
from rarekin.engine.kernels.forms import UnfusedSquares
from rarekin.engine.kernels.layout import PANEL, Array
from rarekin.engine.kernels.scan import Queries, Route
from rarekin.engine.threads import block_size, run_blocks, spans
from rarekin.engine.tree import Tree, aligned, as_queries, as_rows

# Unfused float64 takes about as long, for each value, as this many float32 scans.
_COST = 4


class RowCounter:
    """Scans in float64, so its squared distances are the very ones that `NeighbourIndex` reports."""

    def __init__(self, rows: ArrayLike, weights: Array, n_jobs: int | None = None) -> None:
        rows = as_rows(rows)
        self._arguments = rows, weights
        self._tree = Tree(rows, np.arange(len(rows)), n_jobs)
        self._layout = self._tree.double_layout(rows, unit=0.5)  # That unit leaves the values unscaled.
        self._weights = aligned((self._tree.n_panels * PANEL,), np.float64, 0)
        self._weights[: len(rows)] = weights[self._tree.order]

    def __reduce__(self) -> tuple[Any, ...]:
        # The panels suit one kind of CPU, and are quick to make again.
        return type(self), self._arguments

    def count(self, queries: ArrayLike, radii: Array, n_jobs: int | None = None) -> tuple[Array, Array]:
        """The weight within or on each squared radius, and the least squared distance beyond it, or inf."""
        tree, queries = self._tree, as_queries(queries, self._tree.n_columns)
        homes = tree.homes(queries)
        order, (inside, borders) = homes.argsort(), np.empty((2, len(queries)))

        def count_block(block: slice) -> None:
            chosen = order[block]
            points = self._layout.framed(queries, chosen)[0]
            limits, counts = np.full(len(chosen), math.inf), np.zeros(len(chosen))
            self._layout.scan(
                UnfusedSquares(),
                Queries(points, homes[chosen], limits),
                Route(0, tree.n_groups, 0, 1),
                Counts(self._weights, radii[chosen], counts),
            )
            inside[chosen], borders[chosen] = counts, limits

        size = block_size(len(queries), tree.n_rows * tree.n_columns * _COST)
        run_blocks(count_block, spans(len(queries), size), n_jobs, "Counting")
        return inside, borders
