"""L2-regularised logistic regression on sparse rows, by stochastic dual coordinate ascent.

The models of all folds are fitted in one sweep, each in a lane of a vector, so a row is read once for them
all.
"""

import math
from typing import NamedTuple

from rarekin.core.arrays import Array
from rarekin.engine.compiler import kernel
from rarekin.engine.kernels.simd import SHORT, fma, item, load_short, store

LANES = SHORT


class LogisticProblem(NamedTuple):
    """Sample i is row `rows[i]` of a CSR matrix, with a label of 1 or -1. Its fold's model doesn't see it."""

    indptr: Array
    indices: Array
    data: Array
    rows: Array
    signs: Array
    costs: Array
    folds: Array
    offset: float


@kernel
def ascend(problem: LogisticProblem, order: Array, duals: Array, coef: Array, lane: Array) -> None:
    """One pass over the samples in `order`. `duals` is (samples, folds), as logits, and starts at -inf.

    `coef` is float32 (columns + 1, LANES), with the intercept last. `lane` is scratch space of LANES.
    """
    indptr, indices, data, last = problem.indptr, problem.indices, problem.data, (len(coef) - 1) * LANES
    for sample in order:
        row, sign, cost = problem.rows[sample], problem.signs[sample], problem.costs[sample]
        margins, square = load_short(coef, last), 1.0
        for at in range(indptr[row], indptr[row + 1]):
            value = item(data, at)
            margins = fma(load_short(coef, item(indices, at) * LANES), value, margins)
            square += value * value
        store(lane, 0, margins)
        for fold in range(duals.shape[1]):
            logit, curvature = duals[sample, fold], cost * square
            before = after = 1 / (1 + math.exp(-logit))
            if fold != problem.folds[sample]:
                # Solves logit + margin + curvature * sigmoid(logit) = 0. Below 0 that is convex, so
                # Newton's method doesn't overshoot.
                margin = sign * (lane[fold] + problem.offset) - curvature * before
                side = 1.0 if margin + curvature / 2 > 0 else -1.0
                margin = margin if side > 0 else -margin - curvature
                logit = min(-margin, 0.0)
                for _ in range(30):
                    after = 1 / (1 + math.exp(-logit))
                    step = (logit + margin + curvature * after) / (1 + curvature * after * (1 - after))
                    if step < 0.03:
                        break
                    logit -= step
                duals[sample, fold], after = side * logit, after if side > 0 else 1 - after
            lane[fold] = sign * cost * (after - before)
        steps = load_short(lane, 0)
        store(coef, last, load_short(coef, last) + steps)
        for at in range(indptr[row], indptr[row + 1]):
            offset = item(indices, at) * LANES
            store(coef, offset, fma(steps, item(data, at), load_short(coef, offset)))
