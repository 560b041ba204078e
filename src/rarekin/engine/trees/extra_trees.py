"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) that keep the samples in their leaves."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rarekin.core.arrays import Array
from rarekin.core.state import SavedState
from rarekin.engine.compiler import compiled, helper, inlined, kernel, read_only
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.engine.trees.rng import draw_index, draw_slope, uniform

LEAF = -1
# A larger node evaluates its candidate splits on about this many samples of each class.
_SUBSAMPLE = 512
_QUERIES_IN_A_BLOCK = 256
_LANES = 16
_ROWS_IN_A_BLOCK = 50_000
# The model file's names for the fields of `Nodes`.
_SAVED_AS = ("roots", "columns", "partners", "slopes", "thresholds", "links", "bounds", "members")


class SplitParams(NamedTuple):
    """A node takes the best of `n_candidates` random splits. An `oblique_share` add or subtract a partner.

    The features come in blocks as long as `partner_cdf`. A partner is drawn from the same block.
    """

    n_candidates: int
    oblique_share: float
    partner_cdf: Array
    # For each feature, a class whose share no split may lower as the feature rises, or -1.
    rising_classes: Array
    # A node with fewer samples is a leaf.
    min_samples_split: int = 2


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


class _Walk(NamedTuple):
    """`Nodes`, such that a leaf is its own left child and no value is above its threshold.

    Each node is a row of `indices` (column, partner, child), and the same row of `values`, which views the
    same memory, ends with its slope and threshold. So a step mostly reads one cache line.
    """

    roots: Array
    indices: Array
    values: Array
    links: Array


class LeafShares(NamedTuple):
    """Leaf i gives the share `values[j]` of its vote to `targets[j]`, for j from `bounds[i]` to the next."""

    bounds: Array
    targets: Array
    values: Array


@dataclass(frozen=True, eq=False)
class ExtraTrees:
    """Trees over training rows that have these class `codes` and `weights`."""

    nodes: Nodes
    codes: Array
    weights: Array
    n_classes: int

    @classmethod
    def grow(
        cls,
        rows: Array,
        codes: Array,
        weights: Array,
        bags: Array,
        params: SplitParams,
        random: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, Array]:
        """A tree for each sample mask in `bags`, and each feature's impurity decrease."""
        table = read_only(np.ascontiguousarray(rows.T, np.float32))
        codes, weights, n_classes = read_only(codes), read_only(weights), int(codes.max()) + 1
        by_class = np.argsort(codes, kind="stable").astype(np.uint32)
        seeds = random.integers(1 << 62, size=len(bags)).tolist()

        def tree(number: int) -> tuple[Array, ...]:
            members = by_class[bags[number][by_class]]
            return members, *_grow_tree(table, codes, weights, members, n_classes, params, seeds[number])

        blocks = gen_batches(len(bags), 1 + _ROWS_IN_A_BLOCK // len(rows))
        grown = run_blocks(
            lambda block: list(map(tree, range(len(bags))[block])), blocks, n_jobs, "Growing trees"
        )
        members, columns, partners, slopes, thresholds, links, ends, gains = zip(
            *(tree for trees in grown for tree in trees), strict=True
        )

        def starts(parts: tuple[Array, ...], among: tuple[Array, ...]) -> Array:
            """For each entry of `among`, how many entries of `parts` the earlier trees have."""
            return np.repeat(np.cumsum([0, *map(len, parts[:-1])]), list(map(len, among)))

        column = np.concatenate(columns)
        link = np.concatenate(links) + np.where(column == LEAF, starts(ends, links), starts(links, links))
        nodes = Nodes(
            np.cumsum([0, *map(len, links[:-1])], dtype=np.int64),
            column,
            np.concatenate(partners),
            np.concatenate(slopes),
            np.concatenate(thresholds),
            link.astype(np.int32),
            np.r_[0, np.concatenate(ends) + starts(members, ends)].astype(np.int32),
            np.concatenate(members),
        )
        return cls(nodes, codes, weights, n_classes), np.sum(gains, axis=0)

    def class_votes(self, queries: Array, n_jobs: int | None, active: Array | None = None) -> Array:
        """(queries, classes): one vote from each tree, or each in the mask `active` (trees, queries)."""
        return self._votes(self._class_shares, self.n_classes, queries, n_jobs, active)

    def row_votes(self, queries: Array) -> Array:
        """(queries, training rows): the same votes, by the row that cast them."""
        return self._votes(self._row_shares, len(self.codes), queries, 1, None)

    def _votes(
        self, shares: LeafShares, width: int, queries: Array, n_jobs: int | None, active: Array | None
    ) -> Array:
        votes = np.zeros((len(queries), width))

        def vote(block: slice) -> None:
            points = read_only(np.ascontiguousarray(queries[block], np.float32))
            mask = np.ones((1, len(points)), bool) if active is None else active[:, block].copy()
            scratch = np.empty((2, len(points) + _LANES), np.uint32)
            _add_votes(self._walk, shares, points, mask, scratch, votes[block])

        run_blocks(vote, gen_batches(len(queries), _QUERIES_IN_A_BLOCK), n_jobs, "Applying trees")
        return votes

    @cached_property
    def _walk(self) -> _Walk:
        roots, columns, partners, slopes, thresholds, links, *_ = self.nodes
        is_leaf, indices = columns == LEAF, np.empty((len(links), 5), np.uint32)
        values, children = indices.view(np.float32), np.where(is_leaf, np.arange(len(links)), links)
        indices[:, 0], indices[:, 1], indices[:, 2] = np.maximum(columns, 0), partners, children
        values[:, 3], values[:, 4] = slopes, np.where(is_leaf, np.inf, thresholds)
        return _Walk(roots.astype(np.uint32), indices, values, links.astype(np.uint32))

    @cached_property
    def _row_shares(self) -> LeafShares:
        bounds, members = self.nodes.bounds, self.nodes.members
        weights = self.weights[members]
        weights /= np.repeat(np.add.reduceat(weights, bounds[:-1]), np.diff(bounds))
        return LeafShares(*map(read_only, (bounds.astype(np.uint32), members, weights)))

    @cached_property
    def _class_shares(self) -> LeafShares:
        bounds, members = self.nodes.bounds, self.nodes.members
        codes = self.codes.astype(np.uint32)[members]
        is_first = np.r_[True, codes[1:] != codes[:-1]]
        is_first[bounds[:-1]] = True
        starts = np.flatnonzero(is_first)
        sums, bounds = np.add.reduceat(self.weights[members], starts), starts.searchsorted(bounds)
        sums /= np.repeat(np.add.reduceat(sums, bounds[:-1]), np.diff(bounds))
        return LeafShares(*map(read_only, (bounds.astype(np.uint32), codes[starts], sums)))

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.{key}": array for key, array in zip(_SAVED_AS, self.nodes, strict=True)}

    @classmethod
    def restore(cls, state: SavedState, name: str, codes: Array, weights: Array, n_columns: int) -> Self:
        columns = state.array(f"{name}.columns", (f"{name} nodes",), np.int32, low=LEAF, high=n_columns - 1)
        members = state.indices(f"{name}.members", (f"{name} members",), len(codes), np.uint32)
        nodes = Nodes(
            state.indices(f"{name}.roots", (f"{name} trees",), len(columns)),
            columns,
            state.indices(f"{name}.partners", columns.shape, n_columns, np.int32),
            state.array(f"{name}.slopes", columns.shape, np.int8, low=-1, high=1),
            state.array(f"{name}.thresholds", columns.shape, np.float32),
            state.array(f"{name}.links", columns.shape, np.int32, low=0),
            state.indices(f"{name}.bounds", (f"{name} bounds",), len(members) + 1, np.int32),
            members,
        )
        # Links that only lead onwards make every walk end at a leaf.
        onwards = (nodes.links > np.arange(len(columns))) & (nodes.links < len(columns) - 1)
        sound = np.where(columns == LEAF, nodes.links < len(nodes.bounds) - 1, onwards)
        state.require(sound.all() and len(nodes.roots), f"{name}.links", "don't form trees")
        covers = nodes.bounds[:1].tolist() == [0] and nodes.bounds[-1] == len(members)
        state.require(covers and (np.diff(nodes.bounds) > 0).all(), f"{name}.bounds", "are out of order")
        return cls(nodes, codes, weights, int(codes.max()) + 1)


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
def _grow_tree(
    table: Array, codes: Array, weights: Array, rows: Array, n_classes: int, params: SplitParams, seed: int
) -> tuple[Array, Array, Array, Array, Array, Array, Array]:
    """Split `rows` until each leaf is pure or small. `table` is float32, (columns, rows).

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
    subsample, subsample_weights = np.empty(n_rows, rows.dtype), np.empty(n_rows)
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
        n_present = n_sampled = 0
        if codes[rows[start]] != codes[rows[stop - 1]] and stop - start >= params.min_samples_split:
            first = start
            while first < stop:
                last = first
                while last < stop and codes[rows[last]] == codes[rows[first]]:
                    last += 1
                stride = 1 + (last - first) // _SUBSAMPLE
                totals[n_present] = 0.0
                for at in range(first + int(uniform(state) * stride), last, stride):
                    subsample[n_sampled], subsample_weights[n_sampled] = rows[at], weights[rows[at]] * stride
                    totals[n_present] += subsample_weights[n_sampled]
                    n_sampled += 1
                class_ends[n_present], first = n_sampled, last
                n_present += 1

        n_drawn, n_varying = n_constant, 0
        while n_present and n_varying < params.n_candidates and n_drawn < n_columns:
            pick = n_drawn + int(uniform(state) * (n_columns - n_drawn))
            column = order[pick]
            order[pick], order[n_drawn] = order[n_drawn], column
            n_drawn += 1
            low = high = table[column, subsample[0]]
            for at in range(n_sampled):
                values[at] = value = table[column, subsample[at]]
                low, high = min(low, value), max(high, value)
            if low == high:
                if n_sampled == stop - start:
                    order[n_drawn - 1], order[n_constant] = order[n_constant], column
                    n_constant += 1
                continue
            n_varying += 1
            partner = column - column % len(params.partner_cdf) + draw_index(state, params.partner_cdf)
            slope = draw_slope(state, params.oblique_share * (partner != column) * (n_varying > 1))
            rising, other = params.rising_classes[column], params.rising_classes[partner]
            # A split can't serve two constraints that oppose each other.
            slope = np.float32(0) if rising == other >= 0 and slope < 0 else slope
            rising, direction = (other, slope) if rising < 0 else (rising, np.float32(1))
            if slope:
                low = high = values[0] + slope * table[partner, subsample[0]]
                for at in range(n_sampled):
                    values[at] = value = values[at] + slope * table[partner, subsample[at]]
                    low, high = min(low, value), max(high, value)
                if low == high:
                    continue
            threshold = np.float32(low + uniform(state) * (high - low))
            threshold = threshold if threshold < high else low
            first, all_below, all_above, own_below, own_above = 0, 0.0, 0.0, 0.0, 0.0
            for present in range(n_present):
                weight = 0.0
                for at in range(first, class_ends[present]):
                    weight += subsample_weights[at] * (values[at] <= threshold)
                below[present], above[present], first = weight, totals[present] - weight, class_ends[present]
                all_below, all_above = all_below + weight, all_above + above[present]
                if codes[subsample[first - 1]] == rising:
                    own_below, own_above = weight, above[present]
            if direction * (own_above * all_below - own_below * all_above) < 0:
                continue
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
            goes_right = table[best, row] + best_slope * table[best_partner, row] > best_threshold
            middle, n_moved = middle + 1 - goes_right, n_moved + goes_right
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


@inlined
def _descend(walk: _Walk, queries: Array, rows: Array, nodes: Array) -> None:
    """Move each of these rows from its node to a leaf.

    They take each step together and without branches, so that the processor overlaps their loads.
    """
    moved = 1
    while moved:
        moved = 0
        for at in range(len(rows)):
            node, values = nodes[at], queries[rows[at]]
            value = values[walk.indices[node, 0]] + walk.values[node, 3] * values[walk.indices[node, 1]]
            nodes[at] = child = np.uint32(walk.indices[node, 2] + (value > walk.values[node, 4]))
            moved |= child ^ node


@kernel
def _add_votes(
    walk: _Walk, shares: LeafShares, queries: Array, active: Array, scratch: Array, votes: Array
) -> None:
    """Each tree that is `active[tree, query]` adds the shares of the query's leaf to the query's votes."""
    rows, nodes, n_rows = scratch[0], scratch[1], 0
    for tree in range(len(walk.roots)):
        for query in range(len(queries)):
            rows[n_rows], nodes[n_rows] = query, walk.roots[tree]
            n_rows += active[min(tree, len(active) - 1), query]
        # With few queries, several trees fill the lanes.
        if n_rows < _LANES and tree < len(walk.roots) - 1:
            continue
        for start in range(0, n_rows, _LANES):
            stop = min(start + _LANES, n_rows)
            _descend(walk, queries, rows[start:stop], nodes[start:stop])
        for at in range(n_rows):
            leaf, own = walk.links[nodes[at]], votes[rows[at]]
            for entry in range(shares.bounds[leaf], shares.bounds[leaf + 1]):
                own[shares.targets[entry]] += shares.values[entry]
        n_rows = 0
