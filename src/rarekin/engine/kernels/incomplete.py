"""Exact distances between rows that lack values: sparse rows, and rows with NaN."""

import math
from typing import NamedTuple

from rarekin.core.arrays import Array
from rarekin.engine.compiler import kernel
from rarekin.engine.kernels.distance_ops import ExactDistance, exact_distance
from rarekin.engine.kernels.simd import item


class SparseRows(NamedTuple):
    """In CSR form, with each row's columns ascending and distinct."""

    values: Array
    columns: Array
    starts: Array


@kernel
def add_products(queries: SparseRows, by_column: SparseRows, sums: Array) -> None:
    """Add each query's dot product with each row. `by_column` is the rows' transpose."""
    for query in range(len(sums)):
        line = sums[query]
        for i in range(queries.starts[query], queries.starts[query + 1]):
            column, value = queries.columns[i], queries.values[i]
            for j in range(by_column.starts[column], by_column.starts[column + 1]):
                line[item(by_column.columns, j)] += value * item(by_column.values, j)


@kernel
def measure_sparse(
    exact: ExactDistance, rows: SparseRows, queries: SparseRows, pairs: Array, merged: Array, reduced: Array
) -> None:
    """Fill in the distance of each (query, row) in `pairs`. `merged` is (2, the most values in a pair).

    The dense formula runs on the columns that either of the two has. The others would add exactly 0.
    """
    for pair in range(len(pairs)):
        i, query_end = queries.starts[pairs[pair, 0]], queries.starts[pairs[pair, 0] + 1]
        j, row_end, size = rows.starts[pairs[pair, 1]], rows.starts[pairs[pair, 1] + 1], 0
        while i < query_end or j < row_end:
            in_query = j == row_end or (i < query_end and item(queries.columns, i) <= item(rows.columns, j))
            in_row = i == query_end or (j < row_end and item(rows.columns, j) <= item(queries.columns, i))
            merged[0, size] = item(queries.values, i) if in_query else 0.0
            merged[1, size] = item(rows.values, j) if in_row else 0.0
            i, j, size = i + in_query, j + in_row, size + 1
        reduced[pair] = exact_distance(exact, merged[:, :size], 1, merged[:, :size], 0)


@kernel
def measure_with_gaps(queries: Array, columns: Array, counts: Array, squares: Array) -> None:
    """Squared Euclidean distances over the columns that both have, scaled up to all columns; NaN for none.

    `columns` is the rows' transpose, and `counts` is scratch space for each row.
    """
    n_columns, n_rows = columns.shape
    for query in range(len(queries)):
        for row in range(n_rows):
            squares[query, row] = counts[row] = 0.0
        for column in range(n_columns):
            value = queries[query, column]
            for row in range(n_rows):
                step = columns[column, row] - value
                squares[query, row] += 0.0 if math.isnan(step) else step * step
                counts[row] += 0.0 if math.isnan(step) else 1.0
        for row in range(n_rows):
            squares[query, row] *= n_columns / counts[row]
