"""The index that every search shares: rows in panels, under two levels of boxes."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rarekin.engine.compiler import read_only
from rarekin.engine.kernels.forms import Form
from rarekin.engine.kernels.layout import GROUP, PANEL, Array, Boxes, Frame, Panels, frame_queries, pack
from rarekin.engine.kernels.products import Products
from rarekin.engine.kernels.scan import TILE, Queries, Route, Scratch, scan
from rarekin.engine.kernels.splits import ROW_BITS, Splits, find_homes, split
from rarekin.engine.kernels.vectors import VECTOR_BYTES
from rarekin.engine.threads import run_blocks, spans, thread_count
from rarekin.errors import RarekinError

# In units of a typical row's distance from the centre. Squares of this still add up safely in float32.
SINGLE_REACH = 2.0**40
_DOUBLE_REACH = float(np.finfo(np.float64).max)

# Below this many values, starting threads costs more than it saves.
_SMALL_TABLE = 1 << 16


def as_rows(rows: ArrayLike) -> Array:
    """Contiguous float32 or float64, without a copy where they already are."""
    rows = np.asarray(rows)
    return read_only(np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64))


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


class Tree:
    """An order for the rows `among`, in which near rows share panels."""

    def __init__(self, rows: Array, among: Array, n_jobs: int | None) -> None:
        if not 0 < len(among) <= len(rows) < 1 << ROW_BITS:
            raise RarekinError(f"An index takes from 1 to {(1 << ROW_BITS) - 1:,} rows, not {len(among):,}.")
        self.n_rows, self.n_columns = len(among), rows.shape[1]
        self.n_panels = -(-self.n_rows // PANEL)
        self.n_groups = -(-self.n_panels // GROUP)
        self._n_jobs = n_jobs if self.n_rows * self.n_columns > _SMALL_TABLE else 1
        self._span = 1 << (self.n_panels - 1).bit_length()
        self._splits = Splits(np.zeros(self.n_panels, np.int64), np.zeros(self.n_panels))
        self.order = among.astype(np.int64)
        # The top levels go one at a time, until there are enough runs to keep the threads busy.
        span = self._span
        handover = min(max(self.n_panels // (2 * thread_count(self._n_jobs)), GROUP), 64 * GROUP)
        while span > 1:
            finest = span // 2 if span > handover else 1
            self._split_runs(rows, span, finest)
            span = finest
        self.order &= (1 << ROW_BITS) - 1

    def _split_runs(self, rows: Array, span: int, finest: int) -> None:
        def split_run(first_panel: int) -> None:
            split(rows, self.order, first_panel, span, finest, self._splits, np.empty((2, self.n_columns)))

        run_blocks(split_run, range(0, self.n_panels - finest, span), self._n_jobs, "Indexing")

    def homes(self, queries: Array) -> Array:
        homes = np.empty(len(queries), np.int64)
        find_homes(queries, self._splits, self._span, homes)
        return homes

    def single_layout(self, rows: Array) -> "Layout":
        """In float32: centred, and scaled by a power of two, both from a sample that outliers can't sway."""
        sample = rows[self.order[:: -(-self.n_rows // 64)]].astype(np.float64)
        centre = np.sort(sample, axis=0)[len(sample) // 2]
        sizes = np.sort(np.abs(sample / 2 - centre / 2).max(axis=1))
        sizes = sizes[sizes > 0]
        scale = _scale_for(sizes[len(sizes) // 2] if len(sizes) else 1.0)
        return self._layout(rows, Frame(centre, scale, SINGLE_REACH), np.float32)

    def double_layout(self, rows: Array, unit: float) -> "Layout":
        """In float64 and without rounding: only scaled, by the power of two nearest to 1 / `unit`."""
        return self._layout(
            rows, Frame(np.zeros(self.n_columns), _scale_for(unit), _DOUBLE_REACH), np.float64
        )

    def _layout(self, rows: Array, frame: Frame, dtype: type) -> "Layout":
        lanes = lanes_of(dtype)

        def boxes(count: int) -> Boxes:
            shape = (-(-count // lanes), self.n_columns, lanes)
            return Boxes(aligned(shape, dtype, math.inf), aligned(shape, dtype, -math.inf))

        n_slots = self.n_panels * PANEL
        coordinates = aligned((n_slots // lanes, self.n_columns, lanes), dtype)
        panels = Panels(coordinates, boxes(self.n_groups * GROUP), boxes(self.n_groups), self.n_rows)
        runs = spans(self.n_panels, GROUP * min(-(-self.n_groups // (2 * thread_count(self._n_jobs))), 16))
        run_blocks(
            lambda run: pack(
                rows, self.order, frame, (run.start, run.stop), panels, np.empty((self.n_columns, PANEL + 8))
            ),
            runs,
            self._n_jobs,
            "Indexing",
        )
        return Layout(panels, frame)


class Layout:
    """A tree's rows, packed in one precision."""

    def __init__(self, panels: Panels, frame: Frame) -> None:
        self.panels, self.frame = panels, frame
        self.dtype = panels.coordinates.dtype
        self._lanes = panels.coordinates.shape[2]
        self._group_slots = len(panels.group_boxes.lows) * self._lanes

    def framed(self, queries: Array, chosen: Array) -> tuple[Array, Array]:
        """The chosen queries as the rows are stored, and their squared lengths in float64."""
        points, norms = np.empty((len(chosen), queries.shape[1]), self.dtype), np.empty(len(chosen))
        frame_queries(queries, chosen, self.frame, points, norms)
        return points, norms

    def scan(self, form: Form | Products, queries: Queries, route: Route, state: Any) -> None:
        n_queries = len(queries.points)
        work = Scratch(
            aligned((TILE, PANEL), self.dtype),
            np.empty((n_queries, self._group_slots), self.dtype),
            # An odd number of cache lines a row keeps the rows out of each other's cache sets.
            np.empty((GROUP + 2, max(n_queries, GROUP) // 32 * 32 + 48), np.uint32),
        )
        scan(form, self.panels, queries, route, work, state)
