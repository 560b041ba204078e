"""Grows one extremely randomised tree (Geurts, Ernst and Wehenkel, 2006)."""

import math
from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import compiled, helper
from rarekin.trees.forest.chance import Array, draw, draw_place, draw_slope

LEAF = -1
# A larger node judges its candidate splits on about this many rows of each class.
_ROWS_JUDGED = 512


class Trials(NamedTuple):
    """A node takes the best of `n_tried` random splits. A `paired_share` of them add or subtract a partner.

    The columns come in blocks as long as `partner_odds`, a running sum. A partner is from the same block.
    """

    n_tried: int
    paired_share: float
    partner_odds: Array


@helper
def _entropy(counts: Array) -> float:
    """The entropy of the classes, times their weight."""
    total = terms = 0.0
    for count in counts:
        if count > 0:
            total += count
            terms += count * math.log(count)
    return total * math.log(total) - terms if total > 0 else 0.0


@compiled
def grow(
    table: Array, codes: Array, weights: Array, rows: Array, n_classes: int, trials: Trials, seed: int
) -> tuple[Array, Array, Array, Array, Array, Array, Array]:
    """Split `rows` until each leaf is pure. `table` is float32, (columns, rows).

    Returns each node's column, partner, slope, threshold and link; where each leaf's rows end; and each
    column's gain.
    A split links to its two children, which are adjacent, and a leaf to its number among the leaves.
    `rows` comes sorted by class, and is left in the order of the leaves, each still sorted by class.
    """
    n_columns, n_rows = len(table), len(rows)
    columns, links = np.empty(2 * n_rows, np.int32), np.empty(2 * n_rows, np.int32)
    partners, slopes = np.zeros(2 * n_rows, np.int32), np.zeros(2 * n_rows, np.int8)
    thresholds, ends = np.zeros(2 * n_rows, np.float32), np.empty(n_rows, np.int32)
    gains, order, state = np.zeros(n_columns), np.arange(n_columns), np.full(1, seed)
    values, moved = np.empty(n_rows, np.float32), np.empty(n_rows, rows.dtype)
    judged, judged_weights = np.empty(n_rows, rows.dtype), np.empty(n_rows)
    class_ends = np.empty(n_classes, np.int64)
    below, above, totals = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    # A node, the span of its rows, and how many columns at the front of `order` are known to be constant.
    stack = np.empty((n_rows + 1, 4), np.int64)
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, 0, n_rows, 0
    depth, n_nodes, n_leaves = 1, 1, 0
    while depth:
        depth -= 1
        node, start, stop, n_constant = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
        best, best_threshold, least = LEAF, np.float32(0), math.inf
        best_partner, best_slope = 0, np.float32(0)
        n_present = n_judged = 0
        if codes[rows[start]] != codes[rows[stop - 1]]:
            first = start
            while first < stop:
                last = first
                while last < stop and codes[rows[last]] == codes[rows[first]]:
                    last += 1
                stride = 1 + (last - first) // _ROWS_JUDGED
                totals[n_present] = 0.0
                for at in range(first + int(draw(state) * stride), last, stride):
                    judged[n_judged], judged_weights[n_judged] = rows[at], weights[rows[at]] * stride
                    totals[n_present] += judged_weights[n_judged]
                    n_judged += 1
                class_ends[n_present], first = n_judged, last
                n_present += 1

        n_drawn, n_varying = n_constant, 0
        while n_present and n_varying < trials.n_tried and n_drawn < n_columns:
            pick = n_drawn + int(draw(state) * (n_columns - n_drawn))
            column = order[pick]
            order[pick], order[n_drawn] = order[n_drawn], column
            n_drawn += 1
            low = high = table[column, judged[0]]
            for at in range(n_judged):
                values[at] = value = table[column, judged[at]]
                low, high = min(low, value), max(high, value)
            if low == high:
                if n_judged == stop - start:
                    order[n_drawn - 1], order[n_constant] = order[n_constant], column
                    n_constant += 1
                continue
            n_varying += 1
            partner = column - column % len(trials.partner_odds) + draw_place(state, trials.partner_odds)
            slope = draw_slope(state, trials.paired_share * (partner != column) * (n_varying > 1))
            if slope:
                low = high = values[0] + slope * table[partner, judged[0]]
                for at in range(n_judged):
                    values[at] = value = values[at] + slope * table[partner, judged[at]]
                    low, high = min(low, value), max(high, value)
                if low == high:
                    continue
            threshold = np.float32(low + draw(state) * (high - low))
            threshold = threshold if threshold < high else low
            first = 0
            for present in range(n_present):
                weight = 0.0
                for at in range(first, class_ends[present]):
                    weight += judged_weights[at] * (values[at] <= threshold)
                below[present], above[present], first = weight, totals[present] - weight, class_ends[present]
            impurity = _entropy(below[:n_present]) + _entropy(above[:n_present])
            if impurity < least:
                best, best_threshold, least = column, threshold, impurity
                best_partner, best_slope = partner if slope else column, slope

        columns[node] = best
        if best == LEAF:
            links[node], ends[n_leaves] = n_leaves, stop
            n_leaves += 1
            continue
        middle, n_moved = start, 0
        for at in range(start, stop):
            rows[middle] = moved[n_moved] = row = rows[at]
            goes_on = table[best, row] + best_slope * table[best_partner, row] > best_threshold
            middle, n_moved = middle + 1 - goes_on, n_moved + goes_on
        for at in range(n_moved):
            rows[middle + at] = moved[at]
        gain = max(_entropy(totals[:n_present]) - least, 0.0)
        gains[best] += gain / 2
        gains[best_partner] += gain / 2
        partners[node], slopes[node] = best_partner, best_slope
        thresholds[node], links[node] = best_threshold, n_nodes
        for child, first, last in ((n_nodes + 1, middle, stop), (n_nodes, start, middle)):
            stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = (
                child,
                first,
                last,
                n_constant,
            )
            depth += 1
        n_nodes += 2
    return (
        columns[:n_nodes].copy(),
        partners[:n_nodes].copy(),
        slopes[:n_nodes].copy(),
        thresholds[:n_nodes].copy(),
        links[:n_nodes].copy(),
        ends[:n_leaves].copy(),
        gains,
    )
