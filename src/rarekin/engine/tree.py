"""The index that every search shares: rows in panels, under two levels of boxes."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError
from rarekin.engine.compiler import read_only
from rarekin.engine.kernels.distance_ops import DistanceOp
from rarekin.engine.kernels.layout import (
    GROUP,
    MAX_BUCKETS,
    PANEL,
    ROW_BITS,
    Boxes,
    Panels,
    Scaling,
    SortScratch,
    SplitPlanes,
    find_homes,
    pack,
    scale_queries,
    split,
    split_many_ways,
)
from rarekin.engine.kernels.quantization import PrefilteredL2
from rarekin.engine.kernels.scan import TILE, QueryBlock, ScanOrder, ScanScratch, scan
from rarekin.engine.kernels.simd import VECTOR_BYTES
from rarekin.engine.threads import gen_batches, run_blocks, thread_count

# In units of a typical row's distance from the centre. Squares of this still add up safely in float32.
SINGLE_CLIP = 2.0**40
_DOUBLE_CLIP = float(np.finfo(np.float64).max)

# Below this many values, starting threads costs more than it saves.
_SMALL_TABLE = 1 << 16
# Up to this many columns, a range is split this many ways at once. With more, the boxes get too long.
_FEW_COLUMNS, _WAYS = 3, 8


def as_rows(rows: ArrayLike) -> Array:
    """Contiguous float32 or float64, without a copy where they already are."""
    rows = np.asarray(rows)
    return read_only(
        np.ascontiguousarray(rows, np.float32 if rows.dtype in (np.float32, bool) else np.float64)
    )


def as_queries(queries: ArrayLike, n_columns: int) -> Array:
    queries = np.ascontiguousarray(queries, np.float64)
    if queries.ndim != 2 or queries.shape[1] != n_columns:
        raise RarekinError(f"The queries have shape {queries.shape}, and the rows have {n_columns} columns.")
    return read_only(queries)


def lanes_of(dtype: DTypeLike) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def aligned(shape: tuple[int, ...], dtype: DTypeLike, fill: float | None = None) -> Array:
    """An array that starts on a cache line: a vector load that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    array: Array = np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)
    if fill is not None:
        array.fill(fill)
    return array


def _scale_for(unit: float) -> float:
    return math.ldexp(1.0, -min(max(math.frexp(unit)[1], -1000), 1000))


class BoxTree:
    """An order for the rows `subset`, in which near rows share panels.

    `any_order` allows a quicker build. It is for exact results: a kernel sum's last digits follow the order.
    """

    def __init__(self, rows: Array, subset: Array, n_jobs: int | None, any_order: bool = False) -> None:
        if not 0 < len(subset) <= len(rows) < 1 << ROW_BITS:
            raise RarekinError(f"An index takes from 1 to {(1 << ROW_BITS) - 1:,} rows, not {len(subset):,}.")
        self.n_rows, self.n_columns = len(subset), rows.shape[1]
        self.n_panels = -(-self.n_rows // PANEL)
        self.n_groups = -(-self.n_panels // GROUP)
        self._n_jobs = n_jobs if self.n_rows * self.n_columns > _SMALL_TABLE else 1
        self._span = 1 << (self.n_panels - 1).bit_length()
        self._splits = SplitPlanes(np.zeros(self.n_panels, np.int64), np.zeros(self.n_panels))
        self.order = subset.astype(np.int64)
        if any_order and self.n_columns <= _FEW_COLUMNS and self.n_groups > 1:
            self._split_many_ways(rows)
        else:
            self._split_in_halves(rows)
        self.order &= (1 << ROW_BITS) - 1

    def _split_many_ways(self, rows: Array) -> None:
        spans, spare = [self._span], np.empty(self.n_rows, np.int32)
        while spans[-1] > 1:
            spans.append(max(spans[-1] // _WAYS, 1))

        def split_range(panels: slice, spans: list[int]) -> None:
            work = SortScratch(np.empty((2, self.n_columns)), np.empty(MAX_BUCKETS, np.int32), spare)
            split_many_ways(
                rows, self.order, (panels.start, panels.stop), np.array(spans), self._splits, work
            )

        split_range(slice(0, self.n_panels), spans[:2])
        batches = gen_batches(self.n_panels, spans[1])
        run_blocks(lambda panels: split_range(panels, spans[1:]), batches, self._n_jobs, "Indexing")

    def _split_in_halves(self, rows: Array) -> None:
        # The top levels go one at a time, until there are enough subtrees to keep the threads busy.
        span = self._span
        handover = min(max(self.n_panels // (2 * thread_count(self._n_jobs)), GROUP), 64 * GROUP)
        while span > 1:
            finest = span // 2 if span > handover else 1
            self._split_level(rows, span, finest)
            span = finest

    def _split_level(self, rows: Array, span: int, finest: int) -> None:
        def split_subtree(first_panel: int) -> None:
            split(rows, self.order, first_panel, span, finest, self._splits, np.empty((2, self.n_columns)))

        run_blocks(split_subtree, range(0, self.n_panels - finest, span), self._n_jobs, "Indexing")

    def homes(self, queries: Array) -> Array:
        homes = np.empty(len(queries), np.int64)
        find_homes(queries, self._splits, self._span, homes)
        return homes

    def single_layout(self, rows: Array) -> "PackedRows":
        """In float32: centred, and scaled by a power of two, both from medians of a sample."""
        sample = rows[self.order[:: -(-self.n_rows // 64)]].astype(np.float64)
        centre = np.sort(sample, axis=0)[len(sample) // 2]
        sizes = np.sort(np.abs(sample / 2 - centre / 2).max(axis=1))
        sizes = sizes[sizes > 0]
        scale = _scale_for(sizes[len(sizes) // 2] if len(sizes) else 1.0)
        return self._layout(rows, Scaling(centre, scale, SINGLE_CLIP), np.float32)

    def double_layout(self, rows: Array, unit: float) -> "PackedRows":
        """In float64 and without rounding: only scaled, by the power of two nearest to 1 / `unit`."""
        return self._layout(
            rows, Scaling(np.zeros(self.n_columns), _scale_for(unit), _DOUBLE_CLIP), np.float64
        )

    def _layout(self, rows: Array, scaling: Scaling, dtype: type) -> "PackedRows":
        lanes = lanes_of(dtype)

        def boxes(count: int) -> Boxes:
            shape = (-(-count // lanes), self.n_columns, lanes)
            return Boxes(aligned(shape, dtype, math.inf), aligned(shape, dtype, -math.inf))

        n_slots = self.n_panels * PANEL
        coordinates = aligned((n_slots // lanes, self.n_columns, lanes), dtype)
        panels = Panels(coordinates, boxes(self.n_groups * GROUP), boxes(self.n_groups), self.n_rows)
        batches = gen_batches(
            self.n_panels, GROUP * min(-(-self.n_groups // (2 * thread_count(self._n_jobs))), 16)
        )
        run_blocks(
            lambda batch: pack(
                rows,
                self.order,
                scaling,
                (batch.start, batch.stop),
                panels,
                np.empty((self.n_columns, PANEL + 8)),
            ),
            batches,
            self._n_jobs,
            "Indexing",
        )
        return PackedRows(panels, scaling)


class PackedRows:
    """A tree's rows, packed in one precision."""

    def __init__(self, panels: Panels, scaling: Scaling) -> None:
        self.panels, self.scaling = panels, scaling
        self.dtype = panels.coordinates.dtype
        self._lanes = panels.coordinates.shape[2]
        self._group_slots = len(panels.group_boxes.lows) * self._lanes

    def scale_queries(self, queries: Array, chosen: Array) -> tuple[Array, Array]:
        """The chosen queries as the rows are stored, and their squared lengths in float64."""
        points, norms = np.empty((len(chosen), queries.shape[1]), self.dtype), np.empty(len(chosen))
        scale_queries(queries, chosen, self.scaling, points, norms)
        return points, norms

    def scan(
        self, op: DistanceOp | PrefilteredL2, queries: QueryBlock, scan_order: ScanOrder, state: Any
    ) -> None:
        n_queries = len(queries.points)
        work = ScanScratch(
            aligned((TILE, PANEL), self.dtype),
            np.empty((n_queries, self._group_slots), self.dtype),
            # An odd number of cache lines a row keeps the rows out of each other's cache sets.
            np.empty((GROUP + 2, max(n_queries, GROUP) // 32 * 32 + 48), np.uint32),
        )
        scan(op, self.panels, queries, scan_order, work, state)
