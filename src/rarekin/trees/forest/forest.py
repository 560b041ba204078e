"""A forest: its growth on threads, its votes, and its saved form."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rarekin.engine.compiler import read_only
from rarekin.engine.threads import run_blocks, spans
from rarekin.state import SavedState
from rarekin.trees.forest.chance import Array
from rarekin.trees.forest.growing import LEAF, Trials, grow
from rarekin.trees.forest.walking import Nodes, add_class_votes, add_row_votes

_QUERIES_IN_A_BLOCK = 2048
_ROWS_IN_A_BLOCK = 50_000


@dataclass(frozen=True, eq=False)
class Forest:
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
        trials: Trials,
        random: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, Array]:
        """A tree for each row mask in `bags`, and the columns' gains."""
        table = read_only(np.ascontiguousarray(rows.T, np.float32))
        codes, weights, n_classes = read_only(codes), read_only(weights), int(codes.max()) + 1
        by_class = np.argsort(codes, kind="stable").astype(np.uint32)
        seeds = random.integers(1 << 62, size=len(bags)).tolist()

        def tree(number: int) -> tuple[Array, ...]:
            members = by_class[bags[number][by_class]]
            return members, *grow(table, codes, weights, members, n_classes, trials, seeds[number])

        blocks = spans(len(bags), 1 + _ROWS_IN_A_BLOCK // len(rows))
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

    def class_votes(self, queries: Array, n_jobs: int | None, asked: Array | None = None) -> Array:
        """(queries, classes): one vote from each tree, or each in the mask `asked` (trees, queries)."""
        votes, fixed = np.zeros((len(queries), self.n_classes)), self._fixed()

        def vote(block: slice) -> None:
            points = read_only(np.ascontiguousarray(queries[block], np.float32))
            mask = (
                np.ones((len(self.nodes.roots), len(points)), bool)
                if asked is None
                else asked[:, block].copy()
            )
            add_class_votes(*fixed, points, mask, votes[block])

        run_blocks(vote, spans(len(queries), _QUERIES_IN_A_BLOCK), n_jobs, "Walking trees")
        return votes

    def row_votes(self, queries: Array) -> Array:
        """(queries, training rows): the same votes, by the row that cast them."""
        votes, (nodes, _, weights) = np.zeros((len(queries), len(self.codes))), self._fixed()
        add_row_votes(nodes, weights, read_only(np.ascontiguousarray(queries, np.float32)), votes)
        return votes

    def _fixed(self) -> tuple[Nodes, Array, Array]:
        return Nodes(*map(read_only, self.nodes)), read_only(self.codes), read_only(self.weights)

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.{part}": array for part, array in self.nodes._asdict().items()}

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
        state.require((np.diff(nodes.bounds) > 0).all(), f"{name}.bounds", "are out of order")
        return cls(nodes, codes, weights, int(codes.max()) + 1)
