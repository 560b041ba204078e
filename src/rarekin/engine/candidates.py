"""Filter and refine: a low-precision scan shortlists candidates, which are then measured exactly."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from rarekin.core.arrays import Array
from rarekin.engine.compiler import read_only
from rarekin.engine.error_bounds import ErrorBound
from rarekin.engine.kernels.bits import BitRows, scan_bits
from rarekin.engine.kernels.distance_ops import MinkowskiPower, SquaredL2
from rarekin.engine.kernels.layout import GROUP, PANEL
from rarekin.engine.kernels.quantization import (
    LEVELS,
    PrefilteredL2,
    QuantizedQueries,
    QuantizedRows,
    UnscaledRows,
    quantize_group,
)
from rarekin.engine.kernels.scan import TILE, QueryBlock, ScanOrder
from rarekin.engine.kernels.shortlists import OVERFLOWED, CandidateRows, Margins, Shortlists, recheck, trim
from rarekin.engine.kernels.simd import SHORT
from rarekin.engine.metrics import BitMetric, Embedded, Metric, SpatialMetric
from rarekin.engine.threads import block_size, gen_batches, run_blocks, thread_count
from rarekin.engine.tree import BoxTree, PackedRows, aligned, lanes_of

# A block's lists hold at most this many rows, unless one query needs more.
_LIST_BUDGET = 1 << 19
# The 8-bit prefilter repays quantizing the rows from this many queries and values, at these widths.
_PREFILTER_QUERIES, _PREFILTER_VALUES, _PREFILTER_COLUMNS = 8, 1 << 16, range(SHORT, 1 << 13)
# A scan in float64 repays its layout, and compiling it, from this many queries times values.
_DOUBLE_WORK = 1 << 24
# With fewer queries than this, on at least this many values that boxes can't skip, threads split the rows.
_FEW_QUERIES, _MANY_VALUES, _MANY_COLUMNS = 8, 1 << 22, 16

Callback = Callable[[CandidateRows], None]
# Takes the numbers of some queries, and the most rows to list for each.
Shortlister = Callable[[Array, int], CandidateRows]


class SearchSpec(NamedTuple):
    """The k nearest, or every row within each radius, or with neither every row."""

    k: int = 0
    radii: Array | None = None
    groups: range | None = None

    @property
    def is_everything(self) -> bool:
        return not self.k and (self.radii is None or bool(np.isinf(self.radii).all()))


def _search_in_rounds(
    shortlister_for: Callable[[int, int, int], Shortlister],
    pending: Array,
    spec: SearchSpec,
    shape: tuple[int, int],
    callback: Callback,
    n_jobs: int | None,
) -> None:
    """Call `callback`, on any thread, so that it sees each query once.

    Ties and loose bounds can overflow a list. Such queries are scanned again with longer lists, by what
    `shortlister_for(earlier rounds, capacity, number of queries)` gives.
    """

    def search_block(shortlist: Shortlister, capacity: int, chosen: Array) -> Array:
        found = shortlist(chosen, capacity)
        overflowed = found.counts == OVERFLOWED
        again: Array = chosen[overflowed]
        if len(again) < len(chosen):
            callback(CandidateRows(*(part[~overflowed] for part in found)) if len(again) else found)
        return again

    n_rounds, full_capacity = 0, shape[0] + PANEL
    capacity = full_capacity if spec.is_everything else min(2 * spec.k + 3 * PANEL, full_capacity)
    while len(pending):
        work = partial(search_block, shortlister_for(n_rounds, capacity, len(pending)), capacity)
        n_blocks = 4 * thread_count(n_jobs) if len(pending) > 1 else 1
        size = block_size(len(pending), math.prod(shape), _LIST_BUDGET // capacity, n_blocks)
        blocks = [pending[batch] for batch in gen_batches(len(pending), size)]
        pending = np.concatenate(run_blocks(work, blocks, n_jobs, "Searching"))
        n_rounds, capacity = n_rounds + 1, min(8 * capacity, full_capacity)


def _empty_lists(
    n_rows: int, k: int, margins: Margins, slacks: Array, capacity: int, dtype: Any
) -> Shortlists:
    count = len(slacks)
    best = aligned((count, -(-k // SHORT) * SHORT), dtype, math.inf)
    slots, approx = np.empty((count, capacity), np.int32), np.empty((count, capacity), dtype)
    return Shortlists(n_rows, k, margins, slacks, best, np.zeros(count, np.int64), slots, approx)


class _Stage(NamedTuple):
    layout: PackedRows
    bound: ErrorBound


class _Search(NamedTuple):
    queries: Array
    embedded: Embedded
    homes: Array
    spec: SearchSpec
    groups: range


class TreeFilter:
    """Scans in float32, wide Euclidean rows behind an 8-bit prefilter; and in float64 where that fails."""

    def __init__(self, rows: Array, subset: Array, metric: SpatialMetric, n_jobs: int | None) -> None:
        self._rows, self._metric, self._embed = rows, metric, metric.embedding(rows)
        self._points = read_only(self._embed(rows).points)
        self._tree, self.n_rows = BoxTree(self._points, subset, n_jobs, any_order=True), len(subset)
        self._single = self._stage(self._tree.single_layout(self._points))
        self._n_values = self.n_rows * self._tree.n_columns
        is_large = self._tree.n_columns in _PREFILTER_COLUMNS and self._n_values >= _PREFILTER_VALUES
        self._prefilter_pays = is_large and isinstance(metric.op, SquaredL2)
        self._quantized: QuantizedRows | None = None

    def _stage(self, layout: PackedRows) -> _Stage:
        return _Stage(layout, ErrorBound(self._metric.op, layout, self._metric.relative_error))

    @cached_property
    def _double(self) -> _Stage:
        return self._stage(self._tree.double_layout(self._points, unit=0.5))  # That unit scales nothing.

    def groups_by_thread(self, n_queries: int, n_jobs: int | None) -> list[range]:
        """Where threads had better split the rows than the queries, each one's groups."""
        if n_queries >= _FEW_QUERIES or self._tree.n_columns < _MANY_COLUMNS or self._n_values < _MANY_VALUES:
            return []
        parts = gen_batches(self._tree.n_groups, -(-self._tree.n_groups // thread_count(n_jobs)))
        return [range(part.start, part.stop) for part in parts]

    def search(self, queries: Array, spec: SearchSpec, callback: Callback, n_jobs: int | None) -> None:
        tree, embedded = self._tree, self._embed(queries)
        embedded = embedded._replace(points=read_only(embedded.points))
        homes, groups = tree.homes(embedded.points), spec.groups or range(tree.n_groups)
        if spec.groups:
            homes = homes.clip(groups.start * GROUP, min(groups.stop * GROUP, tree.n_panels) - 1)
        shortlist = partial(self._shortlist, _Search(queries, embedded, homes, spec, groups))

        def shortlister_for(n_rounds: int, capacity: int, n_queries: int) -> Shortlister:
            # Lists that keep overflowing, or would hold much of the table, may be beyond float32's digits.
            is_stuck = n_rounds > 1 or (n_rounds == 1 and 16 * capacity > self.n_rows)
            has_double = not isinstance(self._metric.op, MinkowskiPower)
            if is_stuck and has_double and n_queries * self._n_values >= _DOUBLE_WORK:
                return partial(shortlist, self._double, None)
            if not self._prefilter_pays or n_queries < _PREFILTER_QUERIES or spec.is_everything:
                return partial(shortlist, self._single, None)
            self._quantized = self._quantized or _quantize(self._single.layout, n_jobs)
            return partial(shortlist, self._single, self._quantized)

        _search_in_rounds(
            shortlister_for, homes.argsort(), spec, (self.n_rows, tree.n_columns), callback, n_jobs
        )

    def _shortlist(
        self, search: _Search, stage: _Stage, quantized: QuantizedRows | None, chosen: Array, capacity: int
    ) -> CandidateRows:
        (layout, bound), spec, metric = stage, search.spec, self._metric
        points, norms = layout.scale_queries(search.embedded.points, chosen)
        slacks = bound.slacks(norms, search.embedded.errors[chosen])
        limits = np.full(len(chosen), math.inf, layout.dtype)
        if spec.radii is not None:
            with np.errstate(over="ignore"):
                limits[:] = bound.limits(metric.lengths(np.maximum(spec.radii[chosen], 0)), slacks)
        lists = _empty_lists(self.n_rows, spec.k, bound.margins, slacks, capacity, layout.dtype)
        homes, seeds = search.homes[chosen], min(1 << (2 * spec.k // PANEL).bit_length(), GROUP)
        scan_order = ScanOrder(
            search.groups.start, search.groups.stop, int(homes[len(homes) // 2]) // GROUP, seeds
        )
        exact_op = metric.exact_op if layout.dtype == np.float64 else None
        op = self._prefiltered(quantized, search.embedded.points[chosen], points) if quantized else metric.op
        layout.scan(exact_op or op, QueryBlock(points, homes, limits), scan_order, lists)
        trim(lists, limits, self._tree.order)
        if exact_op:
            return CandidateRows(chosen, lists.counts, lists.slots, lists.approx)
        found = CandidateRows(
            chosen, lists.counts, lists.slots, np.empty((len(chosen), lists.counts.max(initial=0)))
        )
        recheck(metric.exact, self._rows, search.queries, found)
        return found

    def _prefiltered(self, rows: QuantizedRows, unscaled: Array, points: Array) -> PrefilteredL2:
        count, n_columns = points.shape
        padded = aligned((count, rows.centres.shape[1]), np.float32, 0)
        padded[:, :n_columns] = points
        coordinates, thresholds = aligned(padded.shape, np.int8), np.empty(count, np.int32)
        queries = QuantizedQueries(
            padded, coordinates, coordinates.view(np.int32), np.empty(count), np.empty(count), thresholds
        )
        tail, scale = 1.0 * (np.arange(SHORT) >= -n_columns % SHORT), self._single.layout.scaling.scale
        exact = UnscaledRows(self._points, self._tree.order, unscaled, scale, tail)
        return PrefilteredL2(rows, queries, exact, np.empty((2, count + TILE), np.int64))


def _quantize(layout: PackedRows, n_jobs: int | None) -> QuantizedRows:
    """Each group's grid is centred on the medians of a sample, and takes in most of that sample."""
    coordinates = layout.panels.coordinates
    n_chunks, n_columns, lanes = coordinates.shape
    n_groups = -(-n_chunks * lanes // (GROUP * PANEL))
    rows = QuantizedRows(
        np.zeros((n_groups, -(-n_columns // SHORT) * SHORT), np.float32),
        np.empty(n_groups, np.float32),
        np.empty(n_groups),
        aligned((n_chunks, -(-n_columns // 8) * 2, lanes), np.int32),
        aligned((n_chunks * lanes,), np.int32),
    )
    edges = np.minimum(np.arange(n_groups + 1) * GROUP * PANEL, layout.panels.n_rows)
    slots = edges[:-1, None] + np.diff(edges)[:, None] * np.arange(32) // 32
    sample = coordinates[slots // lanes, :, slots % lanes]
    rows.centres[:, :n_columns] = centres = np.sort(sample, axis=1)[:, 16]
    spreads = np.sort(np.abs(sample - centres[:, None]).max(axis=2), axis=1)[:, 28]
    rows.densities[:] = LEVELS / np.maximum(spreads, 2.0**-40)
    run_blocks(lambda group: quantize_group(coordinates, group, rows), range(n_groups), n_jobs, "Indexing")
    return rows


class BitFilter:
    """Counts bits for every row. Those distances are exact, so nothing is measured again."""

    def __init__(self, rows: Array, subset: Array, metric: BitMetric) -> None:
        self._encode, self._subset, self.n_rows = metric.encoding(rows), subset.astype(np.int64), len(subset)
        self._n_columns, lanes = rows.shape[1] * metric.is_hamming, lanes_of(np.int64)
        slots = subset[np.arange(-(-len(subset) // PANEL) * PANEL).clip(max=len(subset) - 1)]
        words, sizes = self._as_bits(rows)
        chunks = aligned((len(slots) // lanes, words.shape[1], lanes), np.int64)
        chunks[:] = words[slots].reshape(len(chunks), lanes, -1).transpose(0, 2, 1)
        self._bits = BitRows(chunks, sizes[slots])

    def _as_bits(self, vectors: Array) -> BitRows:
        packed = self._encode(vectors)
        words = np.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)]).view(np.uint64)
        return BitRows(words.view(np.int64), np.bitwise_count(words).sum(axis=1, dtype=np.float64))

    def groups_by_thread(self, n_queries: int, n_jobs: int | None) -> list[range]:
        return []

    def search(self, queries: Array, spec: SearchSpec, callback: Callback, n_jobs: int | None) -> None:
        words, sizes = self._as_bits(queries)

        def shortlist(chosen: Array, capacity: int) -> CandidateRows:
            limits = np.full(len(chosen), math.inf) if spec.radii is None else spec.radii[chosen]
            lists = _empty_lists(self.n_rows, spec.k, Margins(), np.zeros(len(chosen)), capacity, np.float64)
            distances = aligned((1, PANEL), np.float64)
            scan_bits(
                self._bits, BitRows(words[chosen], sizes[chosen]), self._n_columns, distances, limits, lists
            )
            trim(lists, limits, self._subset)
            return CandidateRows(chosen, lists.counts, lists.slots, lists.approx)

        # A word costs about as much as 8 columns.
        shape = self.n_rows, 8 * words.shape[1]
        _search_in_rounds(lambda *_: shortlist, np.arange(len(queries)), spec, shape, callback, n_jobs)


def make_filter(rows: Array, subset: Array, metric: Metric, n_jobs: int | None) -> TreeFilter | BitFilter:
    if isinstance(metric, BitMetric):
        return BitFilter(rows, subset, metric)
    assert isinstance(metric, SpatialMetric)
    return TreeFilter(rows, subset, metric, n_jobs)
