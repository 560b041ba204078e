"""Sends queries down the trees, and counts the rows that they meet in the leaves."""

from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import inlined, kernel
from rarekin.trees.forest.chance import Array
from rarekin.trees.forest.growing import LEAF


class Nodes(NamedTuple):
    """All the trees, end to end. Leaf i holds `members[bounds[i] : bounds[i + 1]]`, sorted by class."""

    roots: Array
    columns: Array
    partners: Array
    slopes: Array
    thresholds: Array
    links: Array
    bounds: Array
    members: Array


@inlined
def _span(nodes: Nodes, node: int, queries: Array, query: int) -> tuple[int, int]:
    while nodes.columns[node] != LEAF:
        second = np.float32(nodes.slopes[node]) * queries[query, nodes.partners[node]]
        node = nodes.links[node] + (queries[query, nodes.columns[node]] + second > nodes.thresholds[node])
    return nodes.bounds[nodes.links[node]], nodes.bounds[nodes.links[node] + 1]


@inlined
def _weight(nodes: Nodes, weights: Array, start: int, stop: int) -> float:
    total = 0.0
    for at in range(start, stop):
        total += weights[nodes.members[at]]
    return total


@kernel
def add_class_votes(
    nodes: Nodes, codes: Array, weights: Array, queries: Array, asked: Array, votes: Array
) -> None:
    """Each tree that is `asked[tree, query]` spreads one vote over the classes in the query's leaf."""
    for tree in range(len(nodes.roots)):
        for query in range(len(queries)):
            if not asked[tree, query]:
                continue
            start, stop = _span(nodes, nodes.roots[tree], queries, query)
            code = codes[nodes.members[start]]
            if code == codes[nodes.members[stop - 1]]:
                votes[query, code] += 1.0
                continue
            total = _weight(nodes, weights, start, stop)
            for at in range(start, stop):
                votes[query, codes[nodes.members[at]]] += weights[nodes.members[at]] / total


@kernel
def add_row_votes(nodes: Nodes, weights: Array, queries: Array, votes: Array) -> None:
    """Each tree spreads one vote over the rows in the query's leaf."""
    for query in range(len(queries)):
        for root in nodes.roots:
            start, stop = _span(nodes, root, queries, query)
            total = _weight(nodes, weights, start, stop)
            for at in range(start, stop):
                votes[query, nodes.members[at]] += weights[nodes.members[at]] / total
