"""A tree as plain arrays, and the table that it is grown on."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import read_only
from rarekin.trees.c45.routing import descend, partition
from rarekin.trees.c45.splits import Floats, Integers, Rows


class Reach(NamedTuple):
    """Where rows end in a tree, and with how much of their weight."""

    rows: Integers
    nodes: Integers
    weights: Floats


class Part(NamedTuple):
    """The rows at one node: one or more lists of them, and their weights in the order of the first."""

    lists: Rows
    weights: Floats


@dataclass(frozen=True)
class Training:
    table: Floats  # Columns by rows.
    n_values: Integers  # For each column, its number of nominal values; 0 if it is numeric.
    codes: Integers
    repeats: Floats
    n_classes: int

    def split(self, part: Part, column: int, threshold: float) -> tuple[list[Part], Floats]:
        """Each branch's rows, and its weight in each class."""
        starts, dealt, weights, counts = partition(
            self.table[column], self.n_values[column], threshold, self.codes, self.n_classes, *part
        )
        n, spans = len(part.lists), pairwise(starts.tolist())
        return [Part(dealt[a * n : b * n].reshape(n, b - a), weights[a:b]) for a, b in spans], counts


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root. A node's children stand side by side, after it."""

    n_values: Integers
    column: Integers  # -1 at a leaf.
    threshold: Floats
    first_child: Integers
    counts: Floats  # Nodes by classes: the training weight that got there.

    @classmethod
    def by_levels(cls, n_values: Integers, column: Integers, threshold: Floats, counts: Floats) -> "Tree":
        """A compact tree, from its nodes listed level by level."""
        tree = cls(n_values, column, threshold, np.empty_like(column), counts)
        tree.first_child[:] = 1 + np.cumsum(tree.widths()) - tree.widths()
        return tree

    def children(self, node: int) -> range:
        if self.column[node] < 0:
            return range(0)
        return range(self.first_child[node], self.first_child[node] + (self.n_values[self.column[node]] or 2))

    def compacted(self) -> "Tree":
        """Without the nodes that the root no longer leads to."""
        kept = [0]
        for node in kept:
            kept.extend(self.children(node))
        return Tree.by_levels(self.n_values, self.column[kept], self.threshold[kept], self.counts[kept])

    def follow(self, table: Floats, start: Reach, reweigh: bool = False) -> Reach:
        """Where the rows end that begin at `start`; see `descend`."""
        node_weight = np.zeros(len(self.column)) if reweigh else self.counts.sum(axis=1)
        ends = descend(
            read_only(table),
            read_only(self.n_values),
            read_only(self.column),
            read_only(self.threshold),
            read_only(self.first_child),
            node_weight,
            reweigh,
            *start,
        )
        return Reach(*ends)

    def reach(self, table: Floats) -> Reach:
        """Where each row of a table ends, from the root. The rows stay in order."""
        n = table.shape[1]
        return self.follow(table, Reach(np.arange(n), np.zeros(n, np.int64), np.ones(n)))

    def widths(self) -> Integers:
        """Each node's number of children."""
        n_values = self.n_values[self.column]
        return np.where(self.column < 0, 0, np.where(n_values > 0, n_values, 2))

    def parents(self) -> Integers:
        """Each node's parent, and -1 for the root. The tree must be compact."""
        return np.append(-1, np.repeat(np.arange(len(self.column)), self.widths()))
