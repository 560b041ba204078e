"""Gradient boosting on the logistic loss, with oblivious trees: one split for each depth, as in CatBoost."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np

from rarekin.arrays import Array
from rarekin.engine.compiler import compiled, helper, read_only
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.state import SavedState
from rarekin.trees.rng import draw_index, draw_slope, uniform

# The largest Newton step of a leaf, in log odds.
_MAX_STEP = 5.0
# The model file's names for the fields of `ObliviousTrees`.
_SAVED_AS = ("columns", "partners", "slopes", "thresholds", "values")
# A leaf's number is one byte.
_MAX_DEPTH = 8
# Rows times trees: about a tenth of a second, after which Ctrl-C gets its turn.
_ROWS_IN_A_STAGE = 5_000_000


class ObliviousTrees(NamedTuple):
    """Depth d of tree t tests `x[columns[t, d]] + slopes[t, d] * x[partners[t, d]] > thresholds[t, d]`.

    The outcomes are the bits of a leaf's index, and `values[t, leaf]` is added to the log odds.
    """

    columns: Array
    partners: Array
    slopes: Array
    thresholds: Array
    values: Array


class BoostingParams(NamedTuple):
    """Each depth takes the best of `n_candidates` random splits, evaluated on about `subsample` samples.

    An `oblique_share` of them use two features. An `adaptive_share` of the features is drawn by gain so far.
    """

    learning_rate: float
    l2_regularization: float
    n_candidates: int
    subsample: int
    oblique_share: float
    adaptive_share: float


class BoostingData(NamedTuple):
    """Rows as a float32 `table` of (columns, rows), with the binary labels `truth`."""

    table: Array
    truth: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    trees: ObliviousTrees

    @classmethod
    def grow(
        cls,
        data_of: Callable[[int], BoostingData],
        seeds: list[int],
        shape: tuple[int, int],
        params: BoostingParams,
        feature_probs: Array,
        n_jobs: int | None,
    ) -> tuple[list[Self], Array]:
        """A run of `shape` (trees, depth) for each seed, and each column's gain in them all.

        Run i is fitted to `data_of(i)`. `feature_probs` are the first probabilities of trying each feature.
        """
        halt = Event()

        def run(number: int) -> tuple[Self, Array]:
            columns, partners = np.zeros((2, *shape), np.int32)
            slopes, thresholds = np.zeros((2, *shape), np.float32)
            values = np.zeros((shape[0], 1 << shape[1]), np.float32)
            trees = ObliviousTrees(columns, partners, slopes, thresholds, values)
            table, truth, weights = map(read_only, data_of(number))
            odds = np.full(len(truth), (weights[truth].sum() + 0.5) / (weights[~truth].sum() + 0.5))
            gains, state = np.zeros(len(table)), np.full(1, seeds[number])
            with _halting(halt):
                for stage in gen_batches(len(values), 1 + _ROWS_IN_A_STAGE // len(truth)):
                    if not halt.is_set():
                        part = ObliviousTrees(*(array[stage] for array in trees))
                        _boost(
                            table, truth, weights, read_only(feature_probs), params, state, part, odds, gains
                        )
            return cls(trees), gains

        with _halting(halt):
            runs, gains = zip(*run_blocks(run, range(len(seeds)), n_jobs, "Boosting trees"), strict=True)
        return list(runs), np.sum(gains, axis=0)

    def log_odds(self, queries: Array) -> Array:
        """How far the trees move the log odds from their start. `queries` is float32, (columns, queries)."""
        raw = np.zeros(queries.shape[1])
        _add_values(ObliviousTrees(*map(read_only, self.trees)), read_only(queries), raw)
        return raw

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.{key}": array for key, array in zip(_SAVED_AS, self.trees, strict=True)}

    @classmethod
    def restore(cls, state: SavedState, name: str, n_columns: int) -> Self:
        columns = state.indices(f"{name}.columns", (f"{name} trees", f"{name} depth"), n_columns, np.int32)
        n_trees, depth = columns.shape
        state.require(depth <= _MAX_DEPTH, f"{name}.columns", "make too deep a tree")
        trees = ObliviousTrees(
            columns,
            state.indices(f"{name}.partners", columns.shape, n_columns, np.int32),
            state.array(f"{name}.slopes", columns.shape, np.float32, low=-1, high=1),
            state.array(f"{name}.thresholds", columns.shape, np.float32),
            state.array(f"{name}.values", (n_trees, 1 << depth), np.float32, low=-10, high=10),
        )
        return cls(trees)


@contextmanager
def _halting(halt: Event) -> Iterator[None]:
    """Only the main thread hears Ctrl-C, in its own run or while it waits. It tells the other runs."""
    try:
        yield
    except KeyboardInterrupt:
        halt.set()
        raise


@helper
def _find_leaves(trees: ObliviousTrees, tree: int, table: Array, leaves: Array) -> None:
    for row in range(len(leaves)):
        leaves[row] = 0
    for depth in range(trees.columns.shape[1]):
        first, second = table[trees.columns[tree, depth]], table[trees.partners[tree, depth]]
        slope, threshold = trees.slopes[tree, depth], trees.thresholds[tree, depth]
        for row in range(len(leaves)):
            leaves[row] = 2 * leaves[row] + (first[row] + slope * second[row] > threshold)


@helper
def _derivatives(odds: Array, truth: Array, weights: Array, gradients: Array, hessians: Array) -> None:
    """The gradient of each sample's log likelihood, and the negated second derivative."""
    for row in range(len(odds)):
        against = 1 / (1 + odds[row])
        gradients[row] = weights[row] * (truth[row] - odds[row] * against)
        hessians[row] = weights[row] * odds[row] * against * against


@helper
def _sum_by_leaf(leaves: Array, gradients: Array, hessians: Array, sums: Array) -> None:
    for leaf in range(len(sums)):
        sums[leaf, 0] = sums[leaf, 1] = 0.0
    for row in range(len(leaves)):
        sums[leaves[row], 0] += gradients[row]
        sums[leaves[row], 1] += hessians[row]


@helper
def _update_odds(odds: Array, leaves: Array, values: Array) -> None:
    factors = np.empty(len(values))
    for leaf in range(len(values)):
        factors[leaf] = math.exp(values[leaf])
    for row in range(len(odds)):
        odds[row] *= factors[leaves[row]]


@helper
def _sample(
    gradients: Array, hessians: Array, weights: Array, n_wanted: int, state: Array, rows: Array, scales: Array
) -> int:
    """Minimal variance sampling: draws samples by gradient, with inverse weights. Returns how many."""
    total = 1e-300
    for row in range(len(gradients)):
        scales[row] = math.sqrt(gradients[row] ** 2 + 0.1 * weights[row] * hessians[row])
        total += scales[row]
    factor, total = n_wanted / total, 1e-300
    for row in range(len(gradients)):
        total += min(1.0, factor * scales[row])
    factor *= n_wanted / total
    n_drawn, gap = 0, uniform(state)
    for row in range(len(gradients)):
        probability = min(1.0, factor * scales[row])
        gap -= probability
        if gap < 0:
            rows[n_drawn], scales[n_drawn] = row, 1 / probability
            n_drawn, gap = n_drawn + 1, max(gap + 0.5 + uniform(state), 0.0)
    return n_drawn


@compiled
def _boost(
    table: Array,
    truth: Array,
    weights: Array,
    feature_probs: Array,
    params: BoostingParams,
    state: Array,
    trees: ObliviousTrees,
    odds: Array,
    gains: Array,
) -> None:
    """Fills in `trees`, moves each row's `odds` on from their start, and adds up each column's `gains`.

    `table` is float32, (columns, rows). A row of weight 0 is scored, and has no part in the trees.
    A later call with the same `state`, `odds` and `gains` goes on where this one stopped.
    """
    n_rows = len(odds)
    gradients, hessians, scales = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows)
    sampled_gradients, sampled_hessians = np.empty(n_rows), np.empty(n_rows)
    leaves, candidate_leaves, sampled = (
        np.empty(n_rows, np.uint8),
        np.empty(n_rows, np.uint8),
        np.empty(n_rows, np.uint32),
    )
    sums, cumulative = np.empty((trees.values.shape[1], 2)), np.empty(len(table))
    all_gains = gains.sum() + 1e-300
    for tree in range(len(trees.values)):
        # Columns that have helped are tried more often.
        total = 0.0
        for column in range(len(table)):
            total += (1 - params.adaptive_share) * feature_probs[column] + params.adaptive_share * gains[
                column
            ] / all_gains
            cumulative[column] = total
        _derivatives(odds, truth, weights, gradients, hessians)
        n_sampled = _sample(gradients, hessians, weights, params.subsample, state, sampled, scales)
        for at in range(n_sampled):
            sampled_gradients[at] = gradients[sampled[at]] * scales[at]
            sampled_hessians[at], leaves[at] = hessians[sampled[at]] * scales[at], 0

        before = 0.0
        for depth in range(trees.columns.shape[1] if n_sampled else 0):
            best = -1.0
            for _ in range(params.n_candidates):
                column, partner = draw_index(state, cumulative), draw_index(state, cumulative)
                slope = draw_slope(state, params.oblique_share * (column != partner))
                first, second = table[column], table[partner if slope else column]
                row = sampled[int(uniform(state) * n_sampled)]
                one = other = first[row] + slope * second[row]
                for _ in range(6):
                    if other == one:
                        row = sampled[int(uniform(state) * n_sampled)]
                        other = first[row] + slope * second[row]
                threshold = np.float32(one + uniform(state) * (other - one))
                for at in range(n_sampled):
                    candidate_leaves[at] = 2 * leaves[at] + (
                        first[sampled[at]] + slope * second[sampled[at]] > threshold
                    )
                _sum_by_leaf(
                    candidate_leaves[:n_sampled], sampled_gradients, sampled_hessians, sums[: 2 << depth]
                )
                score = 0.0
                for leaf in range(2 << depth):
                    score += sums[leaf, 0] ** 2 / (sums[leaf, 1] + params.l2_regularization)
                if score > best:
                    best, trees.slopes[tree, depth], trees.thresholds[tree, depth] = score, slope, threshold
                    trees.columns[tree, depth] = column
                    trees.partners[tree, depth] = partner if slope else column
            column, partner = trees.columns[tree, depth], trees.partners[tree, depth]
            slope, threshold = trees.slopes[tree, depth], trees.thresholds[tree, depth]
            for at in range(n_sampled):
                value = table[column, sampled[at]] + slope * table[partner, sampled[at]]
                leaves[at] = 2 * leaves[at] + (value > threshold)
            gain, before = max(best - before, 0.0), best
            gains[column] += gain / 2
            gains[partner] += gain / 2
            all_gains += gain

        _find_leaves(trees, tree, table, leaves)
        _sum_by_leaf(leaves, gradients, hessians, sums)
        for leaf in range(len(sums)):
            step = sums[leaf, 0] / (sums[leaf, 1] + params.l2_regularization)
            trees.values[tree, leaf] = params.learning_rate * min(max(step, -_MAX_STEP), _MAX_STEP)
        _update_odds(odds, leaves, trees.values[tree])


@compiled
def _add_values(trees: ObliviousTrees, queries: Array, log_odds: Array) -> None:
    """Adds the value of each query's leaf in every tree. `queries` is float32, (columns, queries)."""
    leaves = np.empty(len(log_odds), np.uint8)
    for tree in range(len(trees.values)):
        _find_leaves(trees, tree, queries, leaves)
        for query in range(len(leaves)):
            log_odds[query] += trees.values[tree, leaves[query]]
