"""Filter and refine: a low-precision scan shortlists candidates, which are then measured exactly."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rarekin.arrays import Array
from rarekin.engine.compiler import read_only
from rarekin.engine.error_bounds import ErrorBound
from rarekin.engine.kernels.distance_ops import COSINE, ExactRows, SquaredL2
from rarekin.engine.kernels.layout import GROUP, PANEL
from rarekin.engine.kernels.quantization import Quantized, QuantizedL2, quantize_chunks
from rarekin.engine.kernels.scan import QueryBlock, ScanOrder
from rarekin.engine.kernels.shortlists import OVERFLOWED, Shortlists, recheck
from rarekin.engine.kernels.simd import SHORT
from rarekin.engine.metrics import Metric, normalized
from rarekin.engine.threads import block_size, gen_batches, run_blocks, thread_count
from rarekin.engine.tree import BoxTree, aligned, lanes_of

# A block's lists hold at most this many rows, unless one query needs more.
_LIST_BUDGET = 1 << 19
_QUANTIZED_BLOCK_VALUES = 1 << 19
# Dot products of integers repay quantizing the rows from this many queries and values, at these widths.
_INT16_MIN_QUERIES, _INT16_MIN_VALUES, _INT16_COLUMNS = 8, 1 << 16, range(16, 1 << 14)


class Candidates(NamedTuple):
    """For some of the queries: `counts[i]` rows in `rows[i]`, in no order, and their reduced distances."""

    queries: Array
    counts: Array
    rows: Array
    reduced: Array

    def pairs(self) -> tuple[Array, Array, Array]:
        """Flat arrays: the index in `queries`, the row and the reduced distance."""
        listed = np.arange(self.rows.shape[1]) < self.counts[:, None]
        return np.repeat(np.arange(len(self.counts)), self.counts), self.rows[listed], self.reduced[listed]


class SearchSpec(NamedTuple):
    """The k nearest, or every row within each radius, or with neither every row."""

    k: int = 0
    radii: Array | None = None
    groups: range | None = None


class _Search(NamedTuple):
    queries: Array
    # As the filter takes them: normalized, for the cosine.
    points: Array
    unfilterable: Array | None
    homes: Array
    spec: SearchSpec
    groups: range
    callback: Callable[[Candidates], None]


class CandidateFilter:
    def __init__(self, rows: Array, subset: Array, metric: Metric, n_jobs: int | None) -> None:
        self._metric = metric
        self._spare_column = metric.code == COSINE and not rows.any(axis=1).all()
        points = self._points(rows)[0]
        self.tree = BoxTree(points, subset, n_jobs)
        self._layout = self.tree.single_layout(points)
        self._exact = ExactRows(metric.code, metric.op.p, rows, self.tree.order)
        n_columns, scale = self.tree.n_columns, self._layout.scaling.scale
        self._bounds = [ErrorBound(metric.op.p, n_columns, scale, use_int16) for use_int16 in (False, True)]
        large = n_columns in _INT16_COLUMNS and len(subset) * n_columns >= _INT16_MIN_VALUES
        self._int16_pays = large and isinstance(metric.op, SquaredL2)
        self._quantized: Quantized | None = None

    def _points(self, vectors: Array) -> tuple[Array, Array | None]:
        if self._metric.code != COSINE:
            return vectors, None
        units, zero = normalized(vectors, self._spare_column)
        return read_only(units), zero

    def search(
        self, queries: Array, spec: SearchSpec, callback: Callable[[Candidates], None], n_jobs: int | None
    ) -> None:
        """Call `callback`, on any thread, so that it sees each query once.

        Ties and loose bounds can overflow a list. Such queries are scanned again with longer lists.
        """
        points, unfilterable = self._points(queries)
        homes, groups = self.tree.homes(points), spec.groups or range(self.tree.n_groups)
        if spec.groups:
            homes = homes.clip(groups.start * GROUP, min(groups.stop * GROUP, self.tree.n_panels) - 1)
        search = _Search(queries, points, unfilterable, homes, spec, groups, callback)
        pending, full_capacity = homes.argsort(), self.tree.n_rows + PANEL
        everything = not spec.k and (spec.radii is None or np.isinf(spec.radii).all())
        capacity = full_capacity if everything else min(2 * spec.k + 3 * PANEL, full_capacity)
        use_int16 = self._int16_pays and len(queries) >= _INT16_MIN_QUERIES and not everything
        if use_int16 and self._quantized is None:
            self._quantized = _quantize_rows(self._layout.panels.coordinates, n_jobs)
        while len(pending):
            pending = self._round(search, pending, capacity, use_int16, n_jobs)
            capacity, use_int16 = min(8 * capacity, full_capacity), False

    def _round(
        self, search: _Search, pending: Array, capacity: int, use_int16: bool, n_jobs: int | None
    ) -> Array:
        values = self.tree.n_rows * self.tree.n_columns
        n_blocks = 4 * thread_count(n_jobs) if len(pending) > 1 else 1
        size = block_size(len(pending), values, _LIST_BUDGET // capacity, n_blocks)
        if len(pending) <= size:
            return self._block(search, pending, capacity, use_int16)
        blocks = [pending[start : start + size] for start in range(0, len(pending), size)]
        return np.concatenate(
            run_blocks(
                lambda block: self._block(search, block, capacity, use_int16), blocks, n_jobs, "Searching"
            )
        )

    def _block(self, search: _Search, chosen: Array, capacity: int, use_int16: bool) -> Array:
        """Returns the queries whose lists overflowed."""
        bound, k, count = self._bounds[use_int16], search.spec.k, len(chosen)
        points, norms = self._layout.scale_queries(search.points, chosen)
        slacks = bound.slacks(norms)
        if search.unfilterable is not None:
            slacks[search.unfilterable[chosen]] = math.inf
        limits = np.full(count, math.inf, np.float32)
        if search.spec.radii is not None:
            with np.errstate(over="ignore"):
                limits[:] = self._in_filter_units(search.spec.radii[chosen]) * bound.growth + slacks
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
        scan_order = ScanOrder(
            search.groups.start, search.groups.stop, int(homes[count // 2]) // GROUP, seeds
        )
        quantized = self._quantized if use_int16 else None
        op = self._metric.op if quantized is None else QuantizedL2(quantized, _quantize_queries(points))
        self._layout.scan(op, QueryBlock(points, homes, limits), scan_order, lists)

        found = Candidates(chosen, lists.counts, lists.slots, np.empty((count, capacity)))
        recheck(self._exact, search.queries, chosen, lists, limits, found.reduced)
        overflowed = lists.counts == OVERFLOWED
        again: Array = chosen[overflowed]
        if len(again) < count:
            search.callback(Candidates(*(part[~overflowed] for part in found)) if len(again) else found)
        return again

    def _in_filter_units(self, reduced: Array) -> Array:
        p = self._metric.op.p
        lengths = (np.maximum(reduced, 0) * (2 if self._metric.code == COSINE else 1)) ** (1 / p)
        scaled: Array = (lengths * self._layout.scaling.scale) ** p
        return scaled


def _quantize_rows(coordinates: Array, n_jobs: int | None) -> Quantized:
    n_chunks, n_columns, lanes = coordinates.shape
    steps, norms = (aligned((n_chunks * lanes,), np.float32) for _ in range(2))
    quantized = Quantized(aligned((n_chunks, -(-n_columns // 2), lanes), np.int32), steps, norms)
    batches = gen_batches(n_chunks, -(-_QUANTIZED_BLOCK_VALUES // (n_columns * lanes)))
    run_blocks(
        lambda batch: quantize_chunks(coordinates, batch.start, batch.stop, quantized),
        batches,
        n_jobs,
        "Indexing",
    )
    return quantized


def _quantize_queries(points: Array) -> Quantized:
    """They are quantized as chunks of rows would be, and then stored row by row."""
    (count, n_columns), lanes = points.shape, lanes_of(np.float32)
    padded = np.zeros((-(-count // lanes) * lanes, n_columns), np.float32)
    padded[:count] = points
    pairs, steps, norms = _quantize_rows(padded.reshape(-1, lanes, n_columns).transpose(0, 2, 1).copy(), 1)
    return Quantized(pairs.transpose(0, 2, 1).copy().reshape(len(padded), -1), steps, norms)
