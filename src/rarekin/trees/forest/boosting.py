"""Boosts level trees on the logistic loss. A level tree asks all rows at one depth the same question."""

import math
from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import compiled, helper
from rarekin.trees.forest.chance import Array, draw, draw_place, draw_slope

# No leaf takes a longer Newton step, in log odds, however sure and wrong its rows are.
_LONGEST_STEP = 5.0


class Levels(NamedTuple):
    """Level l of tree t asks: is `x[columns[t, l]] + slopes[t, l] * x[partners[t, l]] > thresholds[t, l]`?

    The answers are the bits of a leaf's number, and `values[t, leaf]` is added to the log odds.
    """

    columns: Array
    partners: Array
    slopes: Array
    thresholds: Array
    values: Array


class Pace(NamedTuple):
    """Each level takes the best of `n_tried` random questions, as judged on about `n_judged` rows.

    A `paired_share` of them are about two columns. An `adapt` share of the columns is drawn by gain so far.
    """

    rate: float
    damping: float
    n_tried: int
    n_judged: int
    paired_share: float
    adapt: float


@helper
def _find_leaves(levels: Levels, tree: int, table: Array, leaves: Array) -> None:
    for row in range(len(leaves)):
        leaves[row] = 0
    for level in range(levels.columns.shape[1]):
        first, second = table[levels.columns[tree, level]], table[levels.partners[tree, level]]
        slope, threshold = levels.slopes[tree, level], levels.thresholds[tree, level]
        for row in range(len(leaves)):
            leaves[row] = 2 * leaves[row] + (first[row] + slope * second[row] > threshold)


@helper
def _find_pulls(odds: Array, truth: Array, weights: Array, pulls: Array, stiffness: Array) -> None:
    """The first and second derivatives of each row's log likelihood."""
    for row in range(len(odds)):
        against = 1 / (1 + odds[row])
        pulls[row] = weights[row] * (truth[row] - odds[row] * against)
        stiffness[row] = weights[row] * odds[row] * against * against


@helper
def _sum_by_leaf(leaves: Array, pulls: Array, stiffness: Array, sums: Array) -> None:
    for leaf in range(len(sums)):
        sums[leaf, 0] = sums[leaf, 1] = 0.0
    for row in range(len(leaves)):
        sums[leaves[row], 0] += pulls[row]
        sums[leaves[row], 1] += stiffness[row]


@helper
def _move(odds: Array, leaves: Array, values: Array) -> None:
    factors = np.empty(len(values))
    for leaf in range(len(values)):
        factors[leaf] = math.exp(values[leaf])
    for row in range(len(odds)):
        odds[row] *= factors[leaves[row]]


@helper
def _sample(
    pulls: Array, stiffness: Array, weights: Array, n_wanted: int, state: Array, rows: Array, scales: Array
) -> int:
    """Draws rows, the hard ones more often, and gives each the inverse of its chance. Returns how many."""
    total = 1e-300
    for row in range(len(pulls)):
        scales[row] = math.sqrt(pulls[row] ** 2 + 0.1 * weights[row] * stiffness[row])
        total += scales[row]
    factor, total = n_wanted / total, 1e-300
    for row in range(len(pulls)):
        total += min(1.0, factor * scales[row])
    factor *= n_wanted / total
    n_drawn, gap = 0, draw(state)
    for row in range(len(pulls)):
        chance = min(1.0, factor * scales[row])
        gap -= chance
        if gap < 0:
            rows[n_drawn], scales[n_drawn] = row, 1 / chance
            n_drawn, gap = n_drawn + 1, max(gap + 0.5 + draw(state), 0.0)
    return n_drawn


@compiled
def boost(
    table: Array,
    truth: Array,
    weights: Array,
    column_odds: Array,
    pace: Pace,
    state: Array,
    levels: Levels,
    odds: Array,
    gains: Array,
) -> None:
    """Fills in `levels`, moves each row's `odds` on from their start, and adds up each column's `gains`.

    `table` is float32, (columns, rows). A row of weight 0 is scored, and has no part in the trees.
    A later call with the same `state`, `odds` and `gains` goes on where this one stopped.
    """
    n_rows = len(odds)
    pulls, stiffness, scales = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows)
    judged_pulls, judged_stiffness = np.empty(n_rows), np.empty(n_rows)
    leaves, trial, judged = (
        np.empty(n_rows, np.uint8),
        np.empty(n_rows, np.uint8),
        np.empty(n_rows, np.uint32),
    )
    sums, running_odds = np.empty((levels.values.shape[1], 2)), np.empty(len(table))
    all_gains = gains.sum() + 1e-300
    for tree in range(len(levels.values)):
        # Columns that have helped are tried more often.
        total = 0.0
        for column in range(len(table)):
            total += (1 - pace.adapt) * column_odds[column] + pace.adapt * gains[column] / all_gains
            running_odds[column] = total
        _find_pulls(odds, truth, weights, pulls, stiffness)
        n_judged = _sample(pulls, stiffness, weights, pace.n_judged, state, judged, scales)
        for at in range(n_judged):
            judged_pulls[at] = pulls[judged[at]] * scales[at]
            judged_stiffness[at], leaves[at] = stiffness[judged[at]] * scales[at], 0

        before = 0.0
        for level in range(levels.columns.shape[1] if n_judged else 0):
            best = -1.0
            for _ in range(pace.n_tried):
                column, partner = draw_place(state, running_odds), draw_place(state, running_odds)
                slope = draw_slope(state, pace.paired_share * (column != partner))
                first, second = table[column], table[partner if slope else column]
                row = judged[int(draw(state) * n_judged)]
                one = other = first[row] + slope * second[row]
                for _ in range(6):
                    if other == one:
                        row = judged[int(draw(state) * n_judged)]
                        other = first[row] + slope * second[row]
                threshold = np.float32(one + draw(state) * (other - one))
                for at in range(n_judged):
                    trial[at] = 2 * leaves[at] + (first[judged[at]] + slope * second[judged[at]] > threshold)
                _sum_by_leaf(trial[:n_judged], judged_pulls, judged_stiffness, sums[: 2 << level])
                fit = 0.0
                for leaf in range(2 << level):
                    fit += sums[leaf, 0] ** 2 / (sums[leaf, 1] + pace.damping)
                if fit > best:
                    best, levels.slopes[tree, level], levels.thresholds[tree, level] = fit, slope, threshold
                    levels.columns[tree, level] = column
                    levels.partners[tree, level] = partner if slope else column
            column, partner = levels.columns[tree, level], levels.partners[tree, level]
            slope, threshold = levels.slopes[tree, level], levels.thresholds[tree, level]
            for at in range(n_judged):
                value = table[column, judged[at]] + slope * table[partner, judged[at]]
                leaves[at] = 2 * leaves[at] + (value > threshold)
            gain, before = max(best - before, 0.0), best
            gains[column] += gain / 2
            gains[partner] += gain / 2
            all_gains += gain

        _find_leaves(levels, tree, table, leaves)
        _sum_by_leaf(leaves, pulls, stiffness, sums)
        for leaf in range(len(sums)):
            step = sums[leaf, 0] / (sums[leaf, 1] + pace.damping)
            levels.values[tree, leaf] = pace.rate * min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
        _move(odds, leaves, levels.values[tree])


@compiled
def add_values(levels: Levels, queries: Array, log_odds: Array) -> None:
    """Adds the value of each query's leaf in every tree. `queries` is float32, (columns, queries)."""
    leaves = np.empty(len(log_odds), np.uint8)
    for tree in range(len(levels.values)):
        _find_leaves(levels, tree, queries, leaves)
        for query in range(len(leaves)):
            log_odds[query] += levels.values[tree, leaves[query]]
