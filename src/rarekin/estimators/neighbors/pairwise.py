"""The plain search, for sparse rows, precomputed distances and the metrics that the engine lacks."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rarekin import progress
from rarekin.engine.metrics import MANHATTAN
from rarekin.engine.threads import gen_batches
from rarekin.estimators.distances import Distance
from rarekin.estimators.voting import Array

_BLOCK_PAIRS = 1 << 21


class PairwiseIndex:
    """Answers as the engine's index does. Rows that a sparse graph doesn't list are infinitely far."""

    # Like Manhattan distances, these have no root to take.
    metric = MANHATTAN

    def __init__(self, rows: Any, distance: Distance, among: Array | None) -> None:
        self.rows, self._distance = rows, distance
        self._among = np.arange(rows.shape[0]) if among is None else among
        self.n_rows = len(self._among)
        self._searched = rows if among is None or distance.metric == "precomputed" else rows[among]

    def nearest(self, queries: Any, k: int, n_jobs: int | None = None) -> tuple[Array, Array]:
        nearest, rows = np.empty((queries.shape[0], k)), np.empty((queries.shape[0], k), np.int64)
        for block, distances, listed in self._blocks(queries, k):
            query, place = np.nonzero(distances <= np.partition(distances, k - 1)[:, k - 1, None])
            order = np.lexsort((distances[query, place], query))
            places = place[order[query.searchsorted(np.arange(len(distances)))[:, None] + np.arange(k)]]
            nearest[block], rows[block] = (
                np.take_along_axis(part, places, 1) for part in (distances, listed)
            )
        return nearest, rows

    def within(self, queries: Any, radii: ArrayLike, n_jobs: int | None = None) -> tuple[Array, Array, Array]:
        parts: list[tuple[Array, Array, Array]] = []

        def take(chosen: Array, query: Array, row: Array, distance: Array) -> None:
            order = np.lexsort((distance, query))
            parts.append((np.bincount(query, minlength=len(chosen)), row[order], distance[order]))

        self.for_each_in_radius(queries, radii, take)
        counts, rows, distances = map(np.concatenate, zip(*parts, strict=True))
        return np.concatenate([[0], counts.cumsum()]), rows, distances

    def for_each_in_radius(
        self, queries: Any, radii: ArrayLike, take: Callable[..., None], n_jobs: int | None = None
    ) -> None:
        radii = np.broadcast_to(np.minimum(radii, np.finfo(np.float64).max), queries.shape[0])
        for block, distances, listed in self._blocks(queries, 1):
            pairs = np.nonzero(distances <= radii[block, None])
            take(np.arange(block.start, block.stop), pairs[0], listed[pairs], distances[pairs])

    def representatives_of(self, rows: Array) -> Array:
        return rows

    def sum_duplicates(self, values: Any) -> Any:
        return values

    def _blocks(self, queries: Any, least_width: int) -> Iterator[tuple[slice, Array, Array]]:
        """Runs of queries, with their distances and the rows that those are to, in ascending order of row."""
        is_precomputed = self._distance.metric == "precomputed"
        is_graph = is_precomputed and sparse.issparse(queries)
        width = max(np.diff(queries.indptr).max(), least_width) if is_graph else self.n_rows
        with progress.task("Searching", queries.shape[0]) as advance:
            for block in gen_batches(queries.shape[0], max(1, _BLOCK_PAIRS // width)):
                if is_graph:
                    yield block, *self._listed(queries[block], width)
                else:
                    distances = (
                        queries[block][:, self._among].astype(np.float64)
                        if is_precomputed
                        else self._distance.between(queries[block], self._searched)
                    )
                    distances[np.isnan(distances)] = math.inf
                    yield block, distances, np.broadcast_to(self._among, distances.shape)
                advance(block.stop - block.start)

    def _listed(self, graph: Any, width: int) -> tuple[Array, Array]:
        graph = graph.sorted_indices()
        filled = np.arange(width) < np.diff(graph.indptr)[:, None]
        distances, rows = np.full(filled.shape, math.inf), np.full(filled.shape, self._among[0])
        rows[filled] = graph.indices
        distances[filled] = np.where(np.isin(graph.indices, self._among), graph.data, math.inf)
        return distances, rows
