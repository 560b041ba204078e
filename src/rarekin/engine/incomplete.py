"""Distances for sparse rows and rows with NaN, as exact as those of dense rows.

Norms minus dot products lose every digit for near-copies and for rows far from the origin. Here they only
give lower bounds, and what those can't rule out is measured by differences.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from rarekin.core.arrays import Array
from rarekin.engine.error_bounds import DOUBLE_ROUNDOFF
from rarekin.engine.kernels.incomplete import SparseRows, add_products, measure_sparse, measure_with_gaps
from rarekin.engine.metrics import COSINE, SpatialMetric
from rarekin.engine.neighbors import select_nearest

# Squared lengths beyond this could overflow in a sum, and sums below its inverse can have underflowed.
_LARGEST = 1e300
_SEGMENTS = 16  # For each neighbour.


def nan_euclidean(
    queries: Array, rows: Array, squared: bool = False, missing_values: float = math.nan, copy: bool = True
) -> Array:
    """scikit-learn's `nan_euclidean_distances`, by differences. It takes the same arguments."""
    queries, columns = (
        np.ascontiguousarray(np.where(part == missing_values, np.nan, part), np.float64)
        for part in (queries, rows.T)
    )
    squares = np.empty((len(queries), len(rows)))
    measure_with_gaps(queries, columns, np.empty(len(rows)), squares)
    return squares if squared else np.sqrt(squares, out=squares)


class SparseFilter:
    """Shortlists sparse rows by the Euclidean or the cosine metric. Distances in and out are reduced ones."""

    def __init__(self, rows: Any, metric: SpatialMetric) -> None:
        self._metric, self._rows = metric, _as_sparse_rows(rows := _canonical(rows))
        self._longest = int(np.diff(rows.indptr).max())
        # A column with an offset is stored in most rows. Centring it keeps the bounds tight, and rows sparse.
        sample = rows[:: -(-rows.shape[0] // 64)]
        full = np.flatnonzero(2 * np.bincount(sample.indices) > sample.shape[0])
        medians = np.quantile(sample[:, full].toarray(), 0.5, axis=0, method="lower")
        self._centre = sparse.csr_array((medians, full, [0, len(full)]), (1, rows.shape[1]))
        points, self._squares = self._embedded(rows)
        self._by_column = _as_sparse_rows((points * -2).T.tocsr())

    def candidates(self, queries: Any, k: int, radii: Array | None) -> tuple[Array, Array]:
        """(reduced, rows), a line for each query, padded with inf and row 0.

        A line has at least the rows within the query's radius or, without `radii`, its k nearest.
        """
        points, squares = self._embedded(queries := _canonical(queries))
        # Adding a query's own square makes these lower bounds on its distances.
        bounds, every = np.tile(self._squares, (len(squares), 1)), np.arange(len(squares))
        add_products(_as_sparse_rows(points), self._by_column, bounds)
        if radii is None:
            # Any k rows give a radius, and the best of each segment are nearly the nearest.
            width = max(bounds.shape[1] // (_SEGMENTS * k), 1)
            starts = np.arange(bounds.shape[1] // width) * width
            best = starts + bounds[:, : len(starts) * width].reshape(len(every), -1, width).argmin(axis=2)
            likely = select_nearest(np.take_along_axis(bounds, best, axis=1), best, k)[1]
            radii = self._measure(queries, every.repeat(k), likely.ravel()).reshape(-1, k).max(axis=1)
        is_near = bounds <= (radii - squares + 1 / _LARGEST)[:, None]
        query, row = np.divmod(np.flatnonzero(is_near), bounds.shape[1])
        counts = np.bincount(query, minlength=len(every))
        filled = np.arange(counts.max()) < counts[:, None]
        reduced, rows = np.full(filled.shape, math.inf), np.zeros(filled.shape, np.int64)
        reduced[filled], rows[filled] = self._measure(queries, query, row), row
        return reduced, rows

    def _embedded(self, vectors: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
        """Points and squares such that two squares, less twice the points' product, bound a distance below.

        Centring, the squares, the product and the exact sum each lose under 2 d + 8 roundings of the squares.
        """
        count = vectors.shape[0]
        if self._metric != COSINE:
            vectors = vectors - self._centre[np.zeros(count, int)]
        owners = np.arange(count).repeat(np.diff(vectors.indptr))
        if self._metric == COSINE:
            values = vectors.data / abs(vectors).max(axis=1).toarray().ravel()[owners]
            values /= np.sqrt(2 * np.bincount(owners, values**2))[owners]
            squares = np.full(count, 0.5)
        else:
            with np.errstate(over="ignore"):
                squares = np.bincount(owners, vectors.data**2, count)
            squares = np.where(squares < _LARGEST, squares, -math.inf)
            values = np.where(np.isfinite(squares)[owners], vectors.data, 0)
        points = sparse.csr_array((values, vectors.indices, vectors.indptr), vectors.shape)
        return points, squares * (1 - 8 * (vectors.shape[1] + 4) * DOUBLE_ROUNDOFF)

    def _measure(self, queries: sparse.csr_array, query: Array, row: Array) -> Array:
        merged, reduced = np.empty((2, self._longest + np.diff(queries.indptr).max())), np.empty(len(row))
        pairs = np.column_stack([query, row])
        measure_sparse(self._metric.exact, self._rows, _as_sparse_rows(queries), pairs, merged, reduced)
        return reduced


def _canonical(vectors: Any) -> sparse.csr_array:
    """A copy in float64, with ascending columns, no column twice and no stored zero."""
    vectors = sparse.csr_array(vectors, dtype=np.float64, copy=True)
    vectors.sum_duplicates()
    vectors.eliminate_zeros()
    return vectors


def _as_sparse_rows(vectors: sparse.csr_array) -> SparseRows:
    return SparseRows(vectors.data, vectors.indices.astype(np.int64), vectors.indptr.astype(np.int64))
