"""The compiled work at a node: choosing its split, and sending rows down its branches.

A row with a missing value takes every branch, with a share of its weight.
"""

import numpy as np
from numpy.typing import NDArray

from rarekin.core.arrays import Floats, Integers
from rarekin.engine.compiler import compiled, helper, inlined

Rows = NDArray[np.int32]

TOLERANCE = 1e-6  # Numbers closer than this count as equal, as in J48.
MIN_SEPARATION = 1e-5  # No cut falls between values closer than this.


@inlined
def _x_log_x(x: float, known: Floats) -> float:
    # Weights are whole numbers unless a missing value has split a row, and a lookup beats the logarithm.
    if 0 <= x < len(known) and x == int(x):
        return float(known[int(x)])
    return 0.0 if x < TOLERANCE else float(x * np.log2(x))


@inlined
def _total(weights: Floats) -> float:
    total = 0.0
    for weight in weights:
        total += weight
    return total


@inlined
def _information(weights: Floats, logs: Floats) -> float:
    """The entropy of the shares, in bits, times the total weight."""
    bits = _x_log_x(_total(weights), logs)
    for weight in weights:
        bits -= _x_log_x(weight, logs)
    return bits


@inlined
def _gain_ratio(gain: float, branch_bits: float, known: float, total: float, logs: Floats) -> float:
    """`branch_bits` sums x log x over the branches' weights. Missing values count as one more branch."""
    bits = _x_log_x(total, logs) - branch_bits - _x_log_x(total - known, logs)
    return 0.0 if abs(bits) < TOLERANCE else gain * total / bits


@inlined
def _score_nominal(
    values: Floats,
    rows: Rows,
    codes: Integers,
    weight_of: Floats,
    classes: Floats,
    branch: Floats,
    total: float,
    min_leaf: float,
    logs: Floats,
) -> tuple[float, float]:
    """The gain, NaN if the column can't be split, and the ratio. `rows` are sorted and have known values."""
    bits, branch_bits, large_branches = _information(classes, logs), 0.0, 0
    for i in range(len(rows)):
        row = rows[i]
        branch[codes[row]] += weight_of[row]
        if i + 1 == len(rows) or values[rows[i + 1]] != values[row]:
            weight = _total(branch)
            large_branches += min_leaf - weight < TOLERANCE
            bits -= _information(branch, logs)
            branch_bits += _x_log_x(weight, logs)
            for code in range(len(branch)):
                branch[code] = 0.0
    if large_branches < 2:
        return np.nan, 0.0
    return bits / total, _gain_ratio(bits / total, branch_bits, _total(classes), total, logs)


@inlined
def _score_numeric(
    values: Floats,
    rows: Rows,
    codes: Integers,
    weight_of: Floats,
    classes: Floats,
    left: Floats,
    total: float,
    smallest_side: float,
    logs: Floats,
) -> tuple[float, float, float]:
    """As `_score_nominal`, and the midpoint of the best cut."""
    known, bits_before = _total(classes), _information(classes, logs)
    left_weight, cuts = 0.0, 0
    best_gain, best_left, best_i = 0.0, 0.0, 0
    for i in range(len(rows) - 1):
        row = rows[i]
        left[codes[row]] += weight_of[row]
        left_weight += weight_of[row]
        if not values[row] + MIN_SEPARATION < values[rows[i + 1]]:
            continue
        if smallest_side - min(left_weight, known - left_weight) >= TOLERANCE:
            continue
        cuts += 1
        bits = bits_before - _x_log_x(left_weight, logs) - _x_log_x(known - left_weight, logs)
        for code in range(len(left)):
            bits += _x_log_x(left[code], logs) + _x_log_x(classes[code] - left[code], logs)
        if bits / total - best_gain > TOLERANCE:
            best_gain, best_left, best_i = bits / total, left_weight, i
    gain = best_gain - np.log2(max(cuts, 1)) / total
    if gain < TOLERANCE:
        return np.nan, 0.0, 0.0
    lower, upper = values[rows[best_i]], values[rows[best_i + 1]]
    midpoint = lower / 2 + upper / 2
    branch_bits = _x_log_x(best_left, logs) + _x_log_x(known - best_left, logs)
    return gain, _gain_ratio(gain, branch_bits, known, total, logs), midpoint if midpoint < upper else lower


@inlined
def _largest_up_to(values: Floats, sorted_rows: Rows, limit: float) -> float:
    low, high = 0, len(sorted_rows)
    while high - low > 1:
        middle = (low + high) // 2
        if values[sorted_rows[middle]] - limit < TOLERANCE:
            low = middle
        else:
            high = middle
    return float(values[sorted_rows[low]])


@compiled
def best_split(
    table: Floats,
    n_values: Integers,
    averaged: NDArray[np.bool_],
    all_sorted: Rows,
    codes: Integers,
    repeats: Floats,
    n_classes: int,
    min_leaf: float,
    logs: Floats,
    weight_of: Floats,
    sorted_rows: Rows,
    weights: Floats,
) -> tuple[int, float]:
    """The column to split on, or -1 for a leaf, and the threshold if the column is numeric.

    `sorted_rows` lists the node's rows once for each column, in that column's order with missing values last,
    and `weights` follows its first list. `all_sorted` is the same for the root. `weight_of` is scratch space.
    """
    for i in range(len(weights)):
        weight_of[sorted_rows[0, i]] = weights[i]
    total = _total(weights)
    gains, ratios, midpoints = np.empty(len(table)), np.empty(len(table)), np.empty(len(table))
    classes, part = np.empty(n_classes), np.empty(n_classes)
    gain_sum, n_averaged = 0.0, 0
    for column in range(len(table)):
        values = table[column]
        for code in range(n_classes):
            classes[code] = part[code] = 0.0
        n_known, copies = 0, 0.0
        for row in sorted_rows[column]:
            if np.isnan(values[row]):
                break
            classes[codes[row]] += weight_of[row]
            copies += repeats[row]
            n_known += 1
        rows = sorted_rows[column, :n_known]
        side = 0.1 * _total(classes) / n_classes
        side = min_leaf if side - min_leaf < TOLERANCE else min(side, 25.0)
        gains[column] = np.nan
        if n_values[column]:
            gains[column], ratios[column] = _score_nominal(
                values, rows, codes, weight_of, classes, part, total, min_leaf, logs
            )
        elif 2 * side - copies <= TOLERANCE:
            gains[column], ratios[column], midpoints[column] = _score_numeric(
                values, rows, codes, weight_of, classes, part, total, side, logs
            )
        if averaged[column] and not np.isnan(gains[column]):
            gain_sum += gains[column]
            n_averaged += 1

    best, best_ratio = -1, 0.0
    for column in range(len(table) if n_averaged else 0):
        if gains[column] >= gain_sum / n_averaged - 0.001 and ratios[column] - best_ratio > TOLERANCE:
            best, best_ratio = column, ratios[column]
    if best < 0 or n_values[best]:
        return best, 0.0
    return best, _largest_up_to(table[best], all_sorted[best], midpoints[best])


@helper
def _branch(value: float, n_values: int, threshold: float) -> int:
    """The branch for a value, or -1 for a missing one."""
    if np.isnan(value):
        return -1
    if n_values:
        return int(value) if 0 <= value < n_values else -1
    return 0 if value - threshold < TOLERANCE else 1


@compiled
def partition(
    values: Floats,
    n_values: int,
    threshold: float,
    codes: Integers,
    n_classes: int,
    sorted_rows: Rows,
    weights: Floats,
) -> tuple[Integers, Rows, Floats, Floats]:
    """Partition a node's lists of rows among its branches, keeping their order.

    Returns where each branch starts, its lists end to end, its weights, and its weight in each class.
    """
    n_branches, n_lists = n_values or 2, len(sorted_rows)
    shares, sizes = np.zeros(n_branches), np.zeros(n_branches, np.int64)
    known, n_missing = 0.0, 0
    for i in range(len(weights)):
        branch = _branch(values[sorted_rows[0, i]], n_values, threshold)
        if branch < 0:
            n_missing += 1
        else:
            shares[branch] += weights[i]
            known += weights[i]
            sizes[branch] += 1
    starts = np.zeros(n_branches + 1, np.int64)
    for branch in range(n_branches):
        shares[branch] = shares[branch] / known if known > TOLERANCE else 1 / n_branches
        sizes[branch] += n_missing if shares[branch] > TOLERANCE else 0
        starts[branch + 1] = starts[branch] + sizes[branch]

    routed, routed_weights = np.empty(starts[-1] * n_lists, np.int32), np.empty(starts[-1])
    counts, ends = np.zeros((n_branches, n_classes)), np.zeros(n_branches, np.int64)
    for nth in range(n_lists):
        for branch in range(n_branches):
            ends[branch] = starts[branch] * n_lists + nth * sizes[branch]
        for i in range(len(weights)):
            row = sorted_rows[nth, i]
            own = _branch(values[row], n_values, threshold)
            for branch in range(max(own, 0), own + 1 if own >= 0 else n_branches):
                if own < 0 and shares[branch] <= TOLERANCE:
                    continue
                if nth == 0:
                    weight = weights[i] * (shares[branch] if own < 0 else 1.0)
                    routed_weights[ends[branch] - starts[branch] * (n_lists - 1)] = weight
                    counts[branch, codes[row]] += weight
                routed[ends[branch]] = row
                ends[branch] += 1
    return starts, routed, routed_weights, counts


@compiled
def descend(
    table: Floats,
    n_values: Integers,
    column: Integers,
    threshold: Floats,
    first_child: Integers,
    node_weight: Floats,
    reweight: bool,
    rows: Integers,
    nodes: Integers,
    weights: Floats,
) -> tuple[Integers, Integers, Floats]:
    """Move weighted rows from their nodes to where they end, a level at a time.

    Missing values are shared by `node_weight`, and a row whose branch has no weight ends at the node above.
    With `reweight`, `node_weight` starts as zeros, and the shares are those of these rows' known values.
    """
    moving = True
    while moving:
        moving, capacity = False, 0
        for entry in range(len(rows)):
            node = nodes[entry]
            capacity += 1
            if node >= 0 and column[node] >= 0:
                moving, n = True, n_values[column[node]]
                own = _branch(table[column[node], rows[entry]], n, threshold[node])
                if own < 0:
                    capacity += n or 2
                elif reweight:
                    node_weight[first_child[node] + own] += weights[entry]

        next_rows, next_nodes = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
        next_weights, end = np.empty(capacity), 0
        for entry in range(len(rows)):
            row, node, weight = rows[entry], nodes[entry], weights[entry]
            if node >= 0 and column[node] >= 0:
                first, n = first_child[node], n_values[column[node]]
                own = _branch(table[column[node], row], n, threshold[node])
                if own < 0:
                    known = 0.0
                    for child in range(first, first + (n or 2)):
                        known += node_weight[child]
                    for child in range(first, first + (n or 2)):
                        share = node_weight[child] / known if known > TOLERANCE else 1 / (n or 2)
                        if share > 0:
                            next_rows[end], next_nodes[end], next_weights[end] = row, child, weight * share
                            end += 1
                    continue
                # A row that has ended above a leaf carries the complement of its node until the last pass.
                node = first + own if node_weight[first + own] > 0 else ~node
            next_rows[end], next_nodes[end], next_weights[end] = (
                row,
                node if moving else max(node, ~node),
                weight,
            )
            end += 1
        rows, nodes, weights = next_rows[:end], next_nodes[:end], next_weights[:end]
    return rows, nodes, weights
