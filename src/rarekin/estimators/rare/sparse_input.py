"""A wide sparse matrix, as a table of its fullest columns and a matrix of the others for a linear model."""

from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.utils import check_array

from rarekin.core.arrays import Array, Integers
from rarekin.estimators.rare.encoding import Inputs
from rarekin.tables.frames import FrameReader

# A sparse matrix with up to this many columns is made dense. A wider one keeps up to the second number.
MAX_DENSE, _N_FULLEST = 200, 64
OTHERS = "other columns"


def read_for_fit(X: Any) -> tuple[Inputs, tuple[Integers, Integers] | None]:
    """Any table or matrix. For a wide sparse one, also the columns by which it is split."""
    if not sparse.issparse(X):
        return Inputs(FrameReader.fit(X)), None
    matrix = checked(X)
    if matrix.shape[1] <= MAX_DENSE:
        return Inputs(FrameReader.fit(matrix.toarray())), None
    columns = fullest_columns(matrix)
    table, rest = split(matrix, *columns)
    return Inputs(FrameReader.fit(table), rest), columns


def checked(X: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(
        check_array(X, "csr", dtype=np.float64, ensure_all_finite="allow-nan", copy=True)
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def fullest_columns(matrix: sparse.csr_array) -> tuple[Integers, Integers]:
    """The columns with the most entries, and those of them that are filled in most rows, as amounts are."""
    sizes = np.bincount(matrix.indices, minlength=matrix.shape[1])
    fullest = np.sort(np.argsort(-sizes, kind="stable")[:_N_FULLEST])
    fullest = fullest[sizes[fullest] >= min(matrix.shape[0] / 20, sizes.max())]
    is_amount = 2 * sizes > matrix.shape[0]
    return fullest, fullest[is_amount[fullest]]


def split(
    matrix: sparse.csr_array, fullest: Integers, amounts: Integers
) -> tuple[pl.DataFrame, sparse.csr_array]:
    """The table ends with a constant column that stands for the matrix, whose rows get a norm of 1."""
    values: Array = np.column_stack([matrix[:, fullest].toarray(), np.zeros(matrix.shape[0])])
    table = pl.DataFrame(values, [*(f"x{column}" for column in fullest), OTHERS], orient="row")
    data = np.nan_to_num(np.sign(matrix.data) * np.log1p(np.abs(matrix.data))) * ~np.isin(
        matrix.indices, amounts
    )
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    data /= np.sqrt(np.bincount(rows, data**2))[rows] + 1e-300
    return table, sparse.csr_array((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)
