"""Pruning by pessimistic estimates of error: a subtree may give way to a leaf or to its heaviest branch."""

from statistics import NormalDist

import numpy as np

from rarekin.engine.compiler import compiled, helper
from rarekin.trees.c45.splits import TOLERANCE, Floats
from rarekin.trees.c45.tree import Part, Reach, Training, Tree

MARGIN = 0.1 + TOLERANCE  # The smaller tree wins unless it is expected to make this many more errors.


@helper
def _added_errors(n: float, errors: float, z: float) -> float:
    if errors + 0.5 >= n:
        return max(n - errors, 0.0)
    q = (errors + 0.5) / n
    upper = (q + z * z / (2 * n) + z * np.sqrt(q * (1 - q) / n + z * z / (4 * n * n))) / (1 + z * z / n)
    return float(n * upper - errors)


@compiled
def expected_errors(leaves: Floats, confidence: float, z: float) -> float:
    """The summed upper limits on the errors of leaves with these weights in each class."""
    estimate = 0.0
    for counts in leaves:
        n, largest = 0.0, 0.0
        for count in counts:
            n, largest = n + count, max(largest, count)
        errors = n - largest
        if n < TOLERANCE:
            continue
        if errors < 1:  # The normal approximation is poor here, so go in a line from the exact limit at 0.
            at_zero = n * (1 - confidence ** (1 / n))
            estimate += errors + at_zero + errors * (_added_errors(n, 1.0, z) - at_zero)
        else:
            estimate += errors + _added_errors(n, errors, z)
    return estimate


def prune(tree: Tree, training: Training, confidence: float) -> Tree:
    """The pruned tree. The given one is overwritten on the way."""
    z = NormalDist().inv_cdf(1 - confidence)
    estimates = np.empty(len(tree.column))

    def errors_below(node: int, part: Part) -> float:
        """The estimate if all of `part` went down from `node`."""
        start = Reach(part.lists[0].astype(np.int64), np.full(len(part.weights), node), part.weights)
        rows, nodes, weights = tree.follow(training.table, start, reweigh=True)
        leaves, place = np.unique(nodes, return_inverse=True)
        cells = place * training.n_classes + training.codes[rows]
        counts = np.bincount(cells, weights, len(leaves) * training.n_classes).astype(np.float64)
        return expected_errors(counts.reshape(len(leaves), -1), confidence, z)

    everything = Part(np.arange(len(training.codes), dtype=np.int32)[None], training.repeats.copy())
    pending = [(0, everything, False)]
    while pending:
        node, part, children_are_pruned = pending.pop()
        children = tree.children(node)
        if children and not children_are_pruned:
            parts, tree.counts[children] = training.split(part, tree.column[node], tree.threshold[node])
            pending.append((node, part, True))
            pending.extend((child, rows, False) for child, rows in zip(children, parts, strict=True))
            continue
        estimates[node] = as_leaf = expected_errors(tree.counts[node : node + 1], confidence, z)
        if not children:
            continue
        weights = tree.counts[children].sum(axis=1)
        heaviest = children[np.flatnonzero(weights.max() - weights < TOLERANCE)[-1]]
        as_tree = estimates[children].sum()
        as_branch = errors_below(heaviest, part) if tree.column[heaviest] >= 0 else as_leaf
        if as_leaf - min(as_tree, as_branch) < MARGIN:
            tree.column[node] = -1
        elif as_branch - as_tree < MARGIN:
            for field in (tree.column, tree.threshold, tree.first_child):
                field[node] = field[heaviest]
            pending.append((node, part, False))
        else:
            estimates[node] = as_tree
    return tree.compacted()
