"""A kernel expansion: signed sums of exp(-distance) over centres that are too few to repay an index."""

import math

from rarekin.core.arrays import Array
from rarekin.engine.compiler import kernel
from rarekin.engine.kernels.simd import VECTOR_BYTES, exp2, fma, item, load, reduce_sum, splat, sqrt, store

LANES = VECTOR_BYTES // 8


@kernel
def expand(queries: Array, centres: Array, coef: Array, partial: Array, sums: Array) -> None:
    """Fills in `sums`, of (queries, outputs). All are float64, and `partial` is scratch of (outputs, LANES).

    `centres` is (panels, columns, LANES) and `coef` is (panels, outputs, LANES), padded with zeros.
    """
    n_panels, n_columns, n_outputs = len(centres), centres.shape[1], coef.shape[1]
    zeros = splat(load(centres, 0), 0.0)
    for query in range(len(queries)):
        for output in range(n_outputs):
            store(partial, output * LANES, zeros)
        for panel in range(n_panels):
            squares = zeros
            for column in range(n_columns):
                gaps = load(centres, (panel * n_columns + column) * LANES) - item(
                    queries, query * n_columns + column
                )
                squares = fma(gaps, gaps, squares)
            terms = exp2(sqrt(squares) * (-1 / math.log(2)))
            for output in range(n_outputs):
                own = load(coef, (panel * n_outputs + output) * LANES)
                store(partial, output * LANES, fma(own, terms, load(partial, output * LANES)))
        for output in range(n_outputs):
            sums[query, output] = reduce_sum(load(partial, output * LANES))
