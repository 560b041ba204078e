"""DNN's neighbourhoods: how far each reaches in the mapped space, and the weight inside it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rarekin.engine.kernels.borders import MappedRows, Walks, walk
from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.scan import TILE
from rarekin.engine.threads import block_size, run_blocks, spans
from rarekin.engine.tree import aligned, as_queries, lanes_of

# A walk takes about as long, for each value, as this many float32 scans.
_WALK_COST = 8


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

        def in_pieces(values: Array) -> Array:
            pieces = aligned((len(order) // lanes, values.shape[1], lanes), np.float64)
            pieces[:] = values[order].reshape(-1, lanes, values.shape[1]).transpose(0, 2, 1)
            return pieces

        self._mapped = MappedRows(
            in_pieces(rows), in_pieces(densities), aligned(order.shape, np.float64, 0), starts
        )
        self._mapped.weights[self._slots] = weights

    def __reduce__(self) -> tuple[Any, ...]:
        # The pieces suit one kind of CPU, and are quick to make again.
        return type(self), self._arguments

    def walks(self, queries: ArrayLike, densities: Array, classes: Array, n_jobs: int | None) -> Walks:
        """Each query's neighbourhood, with each of `classes` in turn as the positive one."""
        queries = as_queries(queries, self._mapped.coordinates.shape[1])
        densities, classes = np.array(densities, np.float64, order="C"), np.array(classes, np.int64)
        walks = Walks(*np.empty((4, len(queries), len(classes))))

        def walk_block(block: slice) -> None:
            parts = Walks(*(part[block] for part in walks))
            walk(self._mapped, queries[block], densities[block], classes, self._room_for_distances(), parts)

        values = len(self._slots) * (queries.shape[1] + densities.shape[1] + len(classes))
        size = block_size(len(queries), values * _WALK_COST)
        run_blocks(walk_block, spans(len(queries), size), n_jobs, "Finding neighbourhoods")
        return walks

    def trace(self, query: Array, densities: Array, classes: Array) -> tuple[Walks, Array, Array]:
        """For one query: its walks, its densities as used, and its squared mapped distance to each row."""
        queries = as_queries(query[None], self._mapped.coordinates.shape[1])
        densities, distances = np.array(densities[None], np.float64, order="C"), self._room_for_distances()
        walks = Walks(*np.empty((4, 1, len(classes))))
        walk(self._mapped, queries, densities, np.array(classes, np.int64), distances, walks)
        return walks, densities[0], distances[0, self._slots]

    def _room_for_distances(self) -> Array:
        return aligned((TILE, len(self._mapped.weights)), np.float64)
