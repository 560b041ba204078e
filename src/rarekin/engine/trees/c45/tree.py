"""A tree as plain arrays: growing it by gain ratio, and pruning it by pessimistic estimates of error."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rarekin.core import progress
from rarekin.core.arrays import Floats, Integers
from rarekin.engine.compiler import compiled, helper, read_only
from rarekin.engine.trees.c45.splits import TOLERANCE, Rows, best_split, descend, partition


class RowsAtNodes(NamedTuple):
    """Where rows end in a tree, and with how much of their weight."""

    rows: Integers
    nodes: Integers
    weights: Floats


class NodeRows(NamedTuple):
    """The rows at one node: one or more lists of them, and their weights in the order of the first."""

    lists: Rows
    weights: Floats


@dataclass(frozen=True)
class C45Data:
    table: Floats  # Columns by rows.
    n_values: Integers  # For each column, its number of nominal values; 0 if it is numeric.
    codes: Integers
    repeats: Floats
    n_classes: int

    def split(self, part: NodeRows, column: int, threshold: float) -> tuple[list[NodeRows], Floats]:
        """Each branch's rows, and its weight in each class."""
        starts, routed, weights, counts = partition(
            self.table[column], self.n_values[column], threshold, self.codes, self.n_classes, *part
        )
        n, ranges = len(part.lists), pairwise(starts.tolist())
        return [NodeRows(routed[a * n : b * n].reshape(n, b - a), weights[a:b]) for a, b in ranges], counts


@dataclass(frozen=True)
class C45Tree:
    """Node 0 is the root. A node's children stand side by side, after it."""

    n_values: Integers
    column: Integers  # -1 at a leaf.
    threshold: Floats
    first_child: Integers
    counts: Floats  # Nodes by classes: the training weight that got there.

    @classmethod
    def by_levels(cls, n_values: Integers, column: Integers, threshold: Floats, counts: Floats) -> "C45Tree":
        """A compact tree, from its nodes listed level by level."""
        tree = cls(n_values, column, threshold, np.empty_like(column), counts)
        tree.first_child[:] = 1 + np.cumsum(tree.widths()) - tree.widths()
        return tree

    def children(self, node: int) -> range:
        if self.column[node] < 0:
            return range(0)
        return range(self.first_child[node], self.first_child[node] + (self.n_values[self.column[node]] or 2))

    def compacted(self) -> "C45Tree":
        """Without the nodes that the root no longer leads to."""
        kept = [0]
        for node in kept:
            kept.extend(self.children(node))
        return C45Tree.by_levels(self.n_values, self.column[kept], self.threshold[kept], self.counts[kept])

    def apply_from(self, table: Floats, start: RowsAtNodes, reweight: bool = False) -> RowsAtNodes:
        """Where the rows end that begin at `start`; see `descend`."""
        node_weight = np.zeros(len(self.column)) if reweight else self.counts.sum(axis=1)
        table, n_values, column = read_only(table), read_only(self.n_values), read_only(self.column)
        threshold, first = read_only(self.threshold), read_only(self.first_child)
        return RowsAtNodes(*descend(table, n_values, column, threshold, first, node_weight, reweight, *start))

    def apply(self, table: Floats) -> RowsAtNodes:
        """Where each row of a table ends, from the root. The rows stay in order."""
        n = table.shape[1]
        return self.apply_from(table, RowsAtNodes(np.arange(n), np.zeros(n, np.int64), np.ones(n)))

    def widths(self) -> Integers:
        """Each node's number of children."""
        n_values = self.n_values[self.column]
        return np.where(self.column < 0, 0, np.where(n_values > 0, n_values, 2))

    def parents(self) -> Integers:
        """Each node's parent, and -1 for the root. The tree must be compact."""
        return np.append(-1, np.repeat(np.arange(len(self.column)), self.widths()))


def grow(data: C45Data, min_leaf: float) -> C45Tree:
    table, n_values, repeats = data.table, data.n_values, data.repeats
    all_sorted = np.empty(table.shape, np.int32)
    for column, values in enumerate(table):
        all_sorted[column] = np.argsort(values)
    # A column with nearly a value a row would lift the average gain above that of every useful column.
    many_valued = (n_values > 0) & (0.3 * repeats.sum() - n_values <= TOLERANCE)
    averaged = ~many_valued | many_valued.all()
    whole = np.arange(1.0, min(repeats.sum() + 1, 1 << 20))
    logs = np.append(0.0, whole * np.log2(whole))
    fixed = table, n_values, averaged, all_sorted, data.codes, repeats, data.n_classes, min_leaf, logs
    scratch = np.empty(len(repeats))

    counts = [np.bincount(data.codes, repeats, data.n_classes).tolist()]
    splits: dict[int, tuple[int, float, int]] = {}
    pending = [(0, NodeRows(all_sorted, repeats[all_sorted[0]]))]
    with progress.task("Growing the tree", float(repeats.sum())) as advance:
        while pending:
            node, part = pending.pop()
            weight, column, threshold = sum(counts[node]), -1, 0.0
            if 2 * min_leaf - weight <= TOLERANCE <= weight - max(counts[node]):
                column, threshold = best_split(*fixed, scratch, *part)
            if column < 0:
                advance(weight)
                continue
            splits[node] = (column, threshold, len(counts))
            parts, branch_counts = data.split(part, column, threshold)
            pending.extend(enumerate(parts, len(counts)))
            counts.extend(branch_counts.tolist())

    columns, thresholds, firsts = zip(
        *(splits.get(node, (-1, 0.0, 0)) for node in range(len(counts))), strict=True
    )
    tree = C45Tree(
        read_only(n_values), np.array(columns), np.array(thresholds), np.array(firsts), np.array(counts)
    )
    return _collapsed(tree)


def _collapsed(tree: C45Tree) -> C45Tree:
    """Without the splits that correct no training error."""
    own_errors = (tree.counts.sum(axis=1) - tree.counts.max(axis=1)).tolist()
    leaf_errors = own_errors.copy()
    for node in np.flatnonzero(tree.column >= 0)[::-1].tolist():
        leaf_errors[node] = sum(leaf_errors[child] for child in tree.children(node))
        if leaf_errors[node] >= own_errors[node] - 0.001:
            tree.column[node] = -1
    return tree.compacted()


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


def prune(tree: C45Tree, data: C45Data, confidence: float) -> C45Tree:
    """Replace subtrees by a leaf, or by their largest branch. The given tree is overwritten on the way."""
    z = NormalDist().inv_cdf(1 - confidence)
    estimates = np.empty(len(tree.column))

    def errors_below(node: int, part: NodeRows) -> float:
        """The estimate if all of `part` went down from `node`."""
        start = RowsAtNodes(part.lists[0].astype(np.int64), np.full(len(part.weights), node), part.weights)
        rows, nodes, weights = tree.apply_from(data.table, start, reweight=True)
        leaves, i = np.unique(nodes, return_inverse=True)
        cells = i * data.n_classes + data.codes[rows]
        counts = np.bincount(cells, weights, len(leaves) * data.n_classes).astype(np.float64)
        return expected_errors(counts.reshape(len(leaves), -1), confidence, z)

    root_rows = NodeRows(np.arange(len(data.codes), dtype=np.int32)[None], data.repeats.copy())
    pending = [(0, root_rows, False)]
    while pending:
        node, part, children_are_pruned = pending.pop()
        children = tree.children(node)
        if children and not children_are_pruned:
            parts, tree.counts[children] = data.split(part, tree.column[node], tree.threshold[node])
            pending.append((node, part, True))
            pending.extend((child, rows, False) for child, rows in zip(children, parts, strict=True))
            continue
        estimates[node] = as_leaf = expected_errors(tree.counts[node : node + 1], confidence, z)
        if not children:
            continue
        weights = tree.counts[children].sum(axis=1)
        largest_branch = children[np.flatnonzero(weights.max() - weights < TOLERANCE)[-1]]
        as_tree = estimates[children].sum()
        as_branch = errors_below(largest_branch, part) if tree.column[largest_branch] >= 0 else as_leaf
        if as_leaf - min(as_tree, as_branch) < MARGIN:
            tree.column[node] = -1
        elif as_branch - as_tree < MARGIN:
            for field in (tree.column, tree.threshold, tree.first_child):
                field[node] = field[largest_branch]
            pending.append((node, part, False))
        else:
            estimates[node] = as_tree
    return tree.compacted()
