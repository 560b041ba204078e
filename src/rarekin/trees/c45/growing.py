"""Growing a tree until no split gains anything, then undoing the splits that correct no error."""

import numpy as np

from rarekin import progress
from rarekin.engine.compiler import read_only
from rarekin.trees.c45.splits import TOLERANCE, best_split
from rarekin.trees.c45.tree import Part, Training, Tree


def grow(training: Training, min_leaf: float) -> Tree:
    table, n_values, repeats = training.table, training.n_values, training.repeats
    all_sorted = np.empty(table.shape, np.int32)
    for column, values in enumerate(table):
        all_sorted[column] = np.argsort(values)
    # A column with nearly a value a row would lift the average gain above that of every useful column.
    many_valued = (n_values > 0) & (0.3 * repeats.sum() - n_values <= TOLERANCE)
    averaged = ~many_valued | many_valued.all()
    whole = np.arange(1.0, min(repeats.sum() + 1, 1 << 20))
    logs = np.append(0.0, whole * np.log2(whole))
    fixed = (
        table,
        n_values,
        averaged,
        all_sorted,
        training.codes,
        repeats,
        training.n_classes,
        min_leaf,
        logs,
    )
    scratch = np.empty(len(repeats))

    counts = [np.bincount(training.codes, repeats, training.n_classes).tolist()]
    tests: dict[int, tuple[int, float, int]] = {}
    pending = [(0, Part(all_sorted, repeats[all_sorted[0]]))]
    with progress.task("Growing the tree", float(repeats.sum())) as advance:
        while pending:
            node, part = pending.pop()
            weight, column, threshold = sum(counts[node]), -1, 0.0
            if 2 * min_leaf - weight <= TOLERANCE <= weight - max(counts[node]):
                column, threshold = best_split(*fixed, scratch, *part)
            if column < 0:
                advance(weight)
                continue
            tests[node] = (column, threshold, len(counts))
            parts, branch_counts = training.split(part, column, threshold)
            pending.extend(enumerate(parts, len(counts)))
            counts.extend(branch_counts.tolist())

    columns, thresholds, firsts = zip(
        *(tests.get(node, (-1, 0.0, 0)) for node in range(len(counts))), strict=True
    )
    tree = Tree(
        read_only(n_values), np.array(columns), np.array(thresholds), np.array(firsts), np.array(counts)
    )
    return _collapsed(tree)


def _collapsed(tree: Tree) -> Tree:
    own_errors = (tree.counts.sum(axis=1) - tree.counts.max(axis=1)).tolist()
    leaf_errors = own_errors.copy()
    for node in np.flatnonzero(tree.column >= 0)[::-1].tolist():
        leaf_errors[node] = sum(leaf_errors[child] for child in tree.children(node))
        if leaf_errors[node] >= own_errors[node] - 0.001:
            tree.column[node] = -1
    return tree.compacted()
