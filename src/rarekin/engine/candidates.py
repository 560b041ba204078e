"""Narrows the rows down, for each query, to a short list with exact distances that holds every answer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import read_only
from rarekin.engine.kernels.exact import COSINE, Originals, recheck
from rarekin.engine.kernels.forms import Squares
from rarekin.engine.kernels.layout import GROUP, PANEL, Array
from rarekin.engine.kernels.products import Products, Rounded
from rarekin.engine.kernels.scan import Queries, Route
from rarekin.engine.kernels.shortlists import OVERFLOWED, Shortlists
from rarekin.engine.kernels.vectors import SHORT
from rarekin.engine.metrics import Metric, directions
from rarekin.engine.products import rounded_queries, rounded_rows
from rarekin.engine.rounding import Bound
from rarekin.engine.threads import block_size, run_blocks, thread_count
from rarekin.engine.tree import Tree, aligned

# A block's lists hold at most this many rows, unless one query needs more.
_LIST_BUDGET = 1 << 19
# Dot products of integers repay the rounding of the rows from this many queries and values, at these widths.
_PRODUCT_QUERIES, _PRODUCT_VALUES, _PRODUCT_COLUMNS = 8, 1 << 16, range(16, 1 << 14)


class Candidates(NamedTuple):
    """For some of the queries: `counts[i]` rows in `rows[i]`, in no order, and their reduced distances."""

    queries: Array
    counts: Array
    rows: Array
    reduced: Array

    def pairs(self) -> tuple[Array, Array, Array]:
        """Flat arrays: the place in `queries`, the row and the reduced distance."""
        listed = np.arange(self.rows.shape[1]) < self.counts[:, None]
        return np.repeat(np.arange(len(self.counts)), self.counts), self.rows[listed], self.reduced[listed]


class Wanted(NamedTuple):
    """The k nearest, or every row within each radius, or with neither every row."""

    k: int = 0
    radii: Array | None = None
    groups: range | None = None


class _Search(NamedTuple):
    queries: Array
    # Where the filter sees them.
    points: Array
    unfilterable: Array | None
    homes: Array
    wanted: Wanted
    groups: range
    take: Callable[[Candidates], None]


class Filter:
    def __init__(self, rows: Array, among: Array, metric: Metric, n_jobs: int | None) -> None:
        self._metric = metric
        self._spare_column = metric.code == COSINE and not rows.any(axis=1).all()
        points = self._points(rows)[0]
        self.tree = Tree(points, among, n_jobs)
        self._layout = self.tree.single_layout(points)
        self._originals = Originals(metric.code, metric.form.p, rows, self.tree.order)
        n_columns, scale = self.tree.n_columns, self._layout.frame.scale
        self._bounds = [Bound(metric.form.p, n_columns, scale, by_products) for by_products in (False, True)]
        large = n_columns in _PRODUCT_COLUMNS and len(among) * n_columns >= _PRODUCT_VALUES
        self._products_pay = large and isinstance(metric.form, Squares)
        self._rounded: Rounded | None = None

    def _points(self, vectors: Array) -> tuple[Array, Array | None]:
        if self._metric.code != COSINE:
            return vectors, None
        units, zero = directions(vectors, self._spare_column)
        return read_only(units), zero

    def search(
        self, queries: Array, wanted: Wanted, take: Callable[[Candidates], None], n_jobs: int | None
    ) -> None:
        """Call `take`, on any thread, so that it sees each query once.

        Ties and loose bounds can overflow a list. Such queries go round again with more room.
        """
        points, unfilterable = self._points(queries)
        homes, groups = self.tree.homes(points), wanted.groups or range(self.tree.n_groups)
        if wanted.groups:
            homes = homes.clip(groups.start * GROUP, min(groups.stop * GROUP, self.tree.n_panels) - 1)
        search = _Search(queries, points, unfilterable, homes, wanted, groups, take)
        pending, room_for_all = homes.argsort(), self.tree.n_rows + PANEL
        everything = not wanted.k and (wanted.radii is None or np.isinf(wanted.radii).all())
        capacity = room_for_all if everything else min(2 * wanted.k + 3 * PANEL, room_for_all)
        by_products = self._products_pay and len(queries) >= _PRODUCT_QUERIES and not everything
        if by_products and self._rounded is None:
            self._rounded = rounded_rows(self._layout.panels.coordinates, n_jobs)
        while len(pending):
            pending = self._round(search, pending, capacity, by_products, n_jobs)
            capacity, by_products = min(8 * capacity, room_for_all), False

    def _round(
        self, search: _Search, pending: Array, capacity: int, by_products: bool, n_jobs: int | None
    ) -> Array:
        values = self.tree.n_rows * self.tree.n_columns
        n_blocks = 4 * thread_count(n_jobs) if len(pending) > 1 else 1
        size = block_size(len(pending), values, _LIST_BUDGET // capacity, n_blocks)
        if len(pending) <= size:
            return self._block(search, pending, capacity, by_products)
        blocks = [pending[start : start + size] for start in range(0, len(pending), size)]
        return np.concatenate(
            run_blocks(
                lambda block: self._block(search, block, capacity, by_products), blocks, n_jobs, "Searching"
            )
        )

    def _block(self, search: _Search, chosen: Array, capacity: int, by_products: bool) -> Array:
        """Returns the queries whose lists overflowed."""
        bound, k, count = self._bounds[by_products], search.wanted.k, len(chosen)
        points, norms = self._layout.framed(search.points, chosen)
        slacks = bound.slacks(norms)
        if search.unfilterable is not None:
            slacks[search.unfilterable[chosen]] = math.inf
        limits = np.full(count, math.inf, np.float32)
        if search.wanted.radii is not None:
            with np.errstate(over="ignore"):
                limits[:] = self._in_filter_units(search.wanted.radii[chosen]) * bound.growth + slacks
        lists = Shortlists(
            self.tree.n_rows,
            k,
            bound.growth,
            slacks,
            bound.ceiling,
            aligned((count, -(-k // SHORT) * SHORT), np.float32, math.inf),
            np.zeros(count, np.int64),
            np.empty((count, capacity), np.int32),
            np.empty((count, capacity), np.float32),
        )
        homes = search.homes[chosen]
        seeds = min(1 << (2 * k // PANEL).bit_length(), GROUP)
        route = Route(search.groups.start, search.groups.stop, int(homes[count // 2]) // GROUP, seeds)
        rounded = self._rounded if by_products else None
        form = self._metric.form if rounded is None else Products(rounded, rounded_queries(points))
        self._layout.scan(form, Queries(points, homes, limits), route, lists)

        found = Candidates(chosen, lists.counts, lists.slots, np.empty((count, capacity)))
        recheck(self._originals, search.queries, chosen, lists, limits, found.reduced)
        overflowed = lists.counts == OVERFLOWED
        again: Array = chosen[overflowed]
        if len(again) < count:
            search.take(Candidates(*(part[~overflowed] for part in found)) if len(again) else found)
        return again

    def _in_filter_units(self, reduced: Array) -> Array:
        p = self._metric.form.p
        lengths = (np.maximum(reduced, 0) * (2 if self._metric.code == COSINE else 1)) ** (1 / p)
        scaled: Array = (lengths * self._layout.frame.scale) ** p
        return scaled
