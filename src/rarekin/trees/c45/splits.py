"""Choosing the test at one node."""

import numpy as np
from numpy.typing import NDArray

from rarekin.engine.compiler import compiled, inlined

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Rows = NDArray[np.int32]

TOLERANCE = 1e-6  # Numbers closer than this count as equal, as in J48.
SMALLEST_GAP = 1e-5  # No cut falls between values closer than this.


@inlined
def _x_log_x(x: float, known: Floats) -> float:
    # Weights are whole numbers unless a gap has split a row, and a table is far quicker than the logarithm.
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
    """`branch_bits` sums x log x over the branches' weights. The rows with a gap count as one more branch."""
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
    """The gain, NaN if the column can't be split, and the ratio. `rows` are sorted and have no gaps."""
    bits, branch_bits, large_branches = _information(classes, logs), 0.0, 0
    for place in range(len(rows)):
        row = rows[place]
        branch[codes[row]] += weight_of[row]
        if place + 1 == len(rows) or values[rows[place + 1]] != values[row]:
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
    best_gain, best_left, best_place = 0.0, 0.0, 0
    for place in range(len(rows) - 1):
        row = rows[place]
        left[codes[row]] += weight_of[row]
        left_weight += weight_of[row]
        if not values[row] + SMALLEST_GAP < values[rows[place + 1]]:
            continue
        if smallest_side - min(left_weight, known - left_weight) >= TOLERANCE:
            continue
        cuts += 1
        bits = bits_before - _x_log_x(left_weight, logs) - _x_log_x(known - left_weight, logs)
        for code in range(len(left)):
            bits += _x_log_x(left[code], logs) + _x_log_x(classes[code] - left[code], logs)
        if bits / total - best_gain > TOLERANCE:
            best_gain, best_left, best_place = bits / total, left_weight, place
    gain = best_gain - np.log2(max(cuts, 1)) / total
    if gain < TOLERANCE:
        return np.nan, 0.0, 0.0
    lower, upper = values[rows[best_place]], values[rows[best_place + 1]]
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
    """The column to test, or -1 for a leaf, and the threshold if the column is numeric.

    `sorted_rows` lists the node's rows once for each column, in that column's order with gaps last, and
    `weights` follows its first list. `all_sorted` is the same for the root. `weight_of` is scratch space.
    """
    for place in range(len(weights)):
        weight_of[sorted_rows[0, place]] = weights[place]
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
