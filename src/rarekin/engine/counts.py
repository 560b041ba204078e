"""The weight inside neighbourhoods that may take in most of the table, and their borders: DNN, KRNN, PNN."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rarekin.core.arrays import Array
from rarekin.engine.kernels.counts import DNNCounts, MappedRows, RadiusCounts, dnn_counts
from rarekin.engine.kernels.distance_ops import UnfusedSquaredL2
from rarekin.engine.kernels.layout import PANEL
from rarekin.engine.kernels.scan import TILE, QueryBlock, ScanOrder
from rarekin.engine.threads import block_size, gen_batches, run_blocks
from rarekin.engine.tree import BoxTree, aligned, as_queries, as_rows, lanes_of

# Unfused float64 takes about as long, for each value, as this many float32 scans.
_COST = 4


class RadiusCounter:
    """Scans in float64, so its squared distances are the very ones that `NeighborIndex` reports."""

    def __init__(self, rows: ArrayLike, weights: Array, n_jobs: int | None = None) -> None:
        rows = as_rows(rows)
        self._arguments = rows, weights
        self._tree = BoxTree(rows, np.arange(len(rows)), n_jobs)
        self._layout = self._tree.double_layout(rows, unit=0.5)  # That unit leaves the values unscaled.
        self._weights = aligned((self._tree.n_panels * PANEL,), np.float64, 0)
        self._weights[: len(rows)] = weights[self._tree.order]

    def __reduce__(self) -> tuple[Any, ...]:
        # The layout depends on the CPU, and is quick to rebuild.
        return type(self), self._arguments

    def count(self, queries: ArrayLike, radii: Array, n_jobs: int | None = None) -> tuple[Array, Array]:
        """The weight within or on each squared radius, and the least squared distance beyond it, or inf."""
        tree, queries = self._tree, as_queries(queries, self._tree.n_columns)
        homes = tree.homes(queries)
        order, (inside, borders) = homes.argsort(), np.empty((2, len(queries)))

        def count_block(block: slice) -> None:
            chosen = order[block]
            points = self._layout.scale_queries(queries, chosen)[0]
            limits, counts = np.full(len(chosen), math.inf), np.zeros(len(chosen))
            self._layout.scan(
                UnfusedSquaredL2(),
                QueryBlock(points, homes[chosen], limits),
                ScanOrder(0, tree.n_groups, 0, 1),
                RadiusCounts(self._weights, radii[chosen], counts),
            )
            inside[chosen], borders[chosen] = counts, limits

        size = block_size(len(queries), tree.n_rows * tree.n_columns * _COST)
        run_blocks(count_block, gen_batches(len(queries), size), n_jobs, "Counting")
        return inside, borders


# DNN's counts take about as long, for each value, as this many float32 scans.
_DNN_COST = 8


class MappedSpace:
    """Rows with their class densities. A query adds the last coordinate: its distance over the greatest.

    Rows come sorted by class; `sizes` has each class's number of rows, none of them 0.
    """

    def __init__(self, rows: Array, densities: Array, weights: Array, sizes: Array) -> None:
        self._arguments = rows, densities, weights, sizes
        lanes, ends = lanes_of(np.float64), sizes.cumsum()
        padded = -(-sizes // lanes) * lanes
        starts = np.concatenate([[0], padded.cumsum()])
        self._slots = np.arange(len(rows)) + np.repeat(starts[:-1] - (ends - sizes), sizes)
        order = np.repeat(ends - 1, padded)
        order[self._slots] = np.arange(len(rows))

        def in_chunks(values: Array) -> Array:
            chunks = aligned((len(order) // lanes, values.shape[1], lanes), np.float64)
            chunks[:] = values[order].reshape(-1, lanes, values.shape[1]).transpose(0, 2, 1)
            return chunks

        self._mapped = MappedRows(
            in_chunks(rows), in_chunks(densities), aligned(order.shape, np.float64, 0), starts
        )
        self._mapped.weights[self._slots] = weights

    def __reduce__(self) -> tuple[Any, ...]:
        # The layout depends on the CPU, and is quick to rebuild.
        return type(self), self._arguments

    def counts(self, queries: ArrayLike, densities: Array, classes: Array, n_jobs: int | None) -> DNNCounts:
        """Each query's neighbourhood, with each of `classes` in turn as the positive one."""
        queries = as_queries(queries, self._mapped.coordinates.shape[1])
        densities, classes = np.array(densities, np.float64, order="C"), np.array(classes, np.int64)
        counts = DNNCounts(*np.empty((4, len(queries), len(classes))))

        def count_block(block: slice) -> None:
            parts = DNNCounts(*(part[block] for part in counts))
            dnn_counts(
                self._mapped, queries[block], densities[block], classes, self._distance_buffer(), parts
            )

        values = len(self._slots) * (queries.shape[1] + densities.shape[1] + len(classes))
        size = block_size(len(queries), values * _DNN_COST)
        run_blocks(count_block, gen_batches(len(queries), size), n_jobs, "Finding neighbourhoods")
        return counts

    def trace(self, query: Array, densities: Array, classes: Array) -> tuple[DNNCounts, Array, Array]:
        """For one query: its counts, its densities as used, and its squared mapped distance to each row."""
        queries = as_queries(query[None], self._mapped.coordinates.shape[1])
        densities, distances = np.array(densities[None], np.float64, order="C"), self._distance_buffer()
        counts = DNNCounts(*np.empty((4, 1, len(classes))))
        dnn_counts(self._mapped, queries, densities, np.array(classes, np.int64), distances, counts)
        return counts, densities[0], distances[0, self._slots]

    def _distance_buffer(self) -> Array:
        return aligned((TILE, len(self._mapped.weights)), np.float64)
