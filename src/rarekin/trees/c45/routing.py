"""Sending rows down the branches. A row with a gap takes every branch, with a share of its weight."""

import numpy as np

from rarekin.engine.compiler import compiled, helper
from rarekin.trees.c45.splits import TOLERANCE, Floats, Integers, Rows


@helper
def _branch(value: float, n_values: int, threshold: float) -> int:
    """The branch for a value, or -1 for a gap."""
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
    """Deal a node's lists of rows among its branches, keeping their order.

    Returns where each branch starts, its lists end to end, its weights, and its weight in each class.
    """
    n_branches, n_lists = n_values or 2, len(sorted_rows)
    shares, sizes = np.zeros(n_branches), np.zeros(n_branches, np.int64)
    known, n_gaps = 0.0, 0
    for place in range(len(weights)):
        branch = _branch(values[sorted_rows[0, place]], n_values, threshold)
        if branch < 0:
            n_gaps += 1
        else:
            shares[branch] += weights[place]
            known += weights[place]
            sizes[branch] += 1
    starts = np.zeros(n_branches + 1, np.int64)
    for branch in range(n_branches):
        shares[branch] = shares[branch] / known if known > TOLERANCE else 1 / n_branches
        sizes[branch] += n_gaps if shares[branch] > TOLERANCE else 0
        starts[branch + 1] = starts[branch] + sizes[branch]

    dealt, dealt_weights = np.empty(starts[-1] * n_lists, np.int32), np.empty(starts[-1])
    counts, ends = np.zeros((n_branches, n_classes)), np.zeros(n_branches, np.int64)
    for nth in range(n_lists):
        for branch in range(n_branches):
            ends[branch] = starts[branch] * n_lists + nth * sizes[branch]
        for place in range(len(weights)):
            row = sorted_rows[nth, place]
            own = _branch(values[row], n_values, threshold)
            for branch in range(max(own, 0), own + 1 if own >= 0 else n_branches):
                if own < 0 and shares[branch] <= TOLERANCE:
                    continue
                if nth == 0:
                    weight = weights[place] * (shares[branch] if own < 0 else 1.0)
                    dealt_weights[ends[branch] - starts[branch] * (n_lists - 1)] = weight
                    counts[branch, codes[row]] += weight
                dealt[ends[branch]] = row
                ends[branch] += 1
    return starts, dealt, dealt_weights, counts


@compiled
def descend(
    table: Floats,
    n_values: Integers,
    column: Integers,
    threshold: Floats,
    first_child: Integers,
    node_weight: Floats,
    reweigh: bool,
    rows: Integers,
    nodes: Integers,
    weights: Floats,
) -> tuple[Integers, Integers, Floats]:
    """Move weighted rows from their nodes to where they end, a level at a time.

    Gaps are shared by `node_weight`, and a row whose branch has no weight ends at the node above. With
    `reweigh`, `node_weight` starts as zeros, and the shares are those of these rows' own known values.
    """
    moving = True
    while moving:
        moving, room = False, 0
        for entry in range(len(rows)):
            node = nodes[entry]
            room += 1
            if node >= 0 and column[node] >= 0:
                moving, n = True, n_values[column[node]]
                own = _branch(table[column[node], rows[entry]], n, threshold[node])
                if own < 0:
                    room += n or 2
                elif reweigh:
                    node_weight[first_child[node] + own] += weights[entry]

        next_rows, next_nodes = np.empty(room, np.int64), np.empty(room, np.int64)
        next_weights, end = np.empty(room), 0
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
