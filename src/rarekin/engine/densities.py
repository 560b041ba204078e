"""Logarithms of kernel sums, within a stated tolerance of float64, however far the query is."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rarekin.core.arrays import Array
from rarekin.engine.error_bounds import MAX_QUERY_NORM, UNIT_ROUNDOFF
from rarekin.engine.kernels import kernel_sums
from rarekin.engine.kernels.distance_ops import SquaredL2, UnfusedSquaredL2
from rarekin.engine.kernels.kernel_sums import CompactSupportSums, InfiniteSupportSums, KernelTerms
from rarekin.engine.kernels.layout import GROUP, PANEL
from rarekin.engine.kernels.scan import QueryBlock, ScanOrder
from rarekin.engine.threads import block_size, gen_batches, run_blocks
from rarekin.engine.tree import BoxTree, PackedRows, aligned, as_queries, as_rows

SHAPES = {
    "gaussian": kernel_sums.GAUSSIAN,
    "exponential": kernel_sums.EXPONENTIAL,
    "tophat": kernel_sums.TOPHAT,
    "epanechnikov": kernel_sums.EPANECHNIKOV,
    "linear": kernel_sums.LINEAR,
    "cosine": kernel_sums.COSINE,
}

# The share of the tolerance that skipped rows may take up. Rounding gets the rest.
_SKIPPED_SHARE = 0.1
# What float32's series for the exponential and its sum across a vector can lose.
_SERIES_ERROR = 5e-6
# Up to this many rows, float64 costs too little to be worth avoiding.
_FEW_ROWS = 512
# Batches of this many groups are summed apart and merged in order, on whatever threads.
_BATCH_GROUPS = 64


class _Packed(NamedTuple):
    layout: PackedRows
    offsets: Array
    scales: Array
    min_scale: float
    max_scale: float


class KernelIndex:
    """Gives log Σ weight_i K(|query - row_i| / width_i), with Euclidean distances and K(0) = 1.

    `width` is one number or one for each row. Give `weights`, or `log_weights` where they could overflow.
    Sums are taken in float32 where a bound proves them within `rtol`, and otherwise in float64.
    """

    def __init__(
        self,
        rows: ArrayLike,
        weights: Array | None = None,
        kernel: str = "gaussian",
        width: float | Array = 1.0,
        rtol: float = 1e-4,
        *,
        log_weights: Array | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._rows, self._shape, self._rtol = as_rows(rows), SHAPES[kernel], rtol
        if log_weights is None:
            with np.errstate(divide="ignore"):
                log_weights = (
                    np.zeros(len(self._rows)) if weights is None else np.log(weights, dtype=np.float64)
                )
        self._log_weights = log_weights
        self._widths = np.broadcast_to(width, len(self._rows)).astype(np.float64)
        self._unbounded = self._shape in (kernel_sums.GAUSSIAN, kernel_sums.EXPONENTIAL)
        self._max_log_weight = float(log_weights.max(initial=-math.inf))
        self._n_jobs = n_jobs

    def __getstate__(self) -> dict[str, Any]:
        # The layout depends on the CPU, and is quick to rebuild.
        return {name: value for name, value in vars(self).items() if name not in ("_single", "_double")}

    def log_sums(
        self, queries: ArrayLike, leave_out: Array | None = None, n_jobs: int | None = None
    ) -> Array:
        """`leave_out` has, for each query, a row to omit or -1. Where nothing is left, the result is -inf."""
        queries = as_queries(queries, self._rows.shape[1])
        sums = np.full(len(queries), -math.inf)
        if self._max_log_weight == -math.inf or not len(queries):
            return sums
        left_out = np.full(len(queries), -1) if leave_out is None else self._slots[leave_out]
        homes = self._tree.homes(queries)
        pending = homes.argsort()
        if self._float32_is_usable:
            sums[pending], norms = self._sum(self._single, queries, pending, homes, left_out, n_jobs)
            pending = pending[~self._is_proven(sums[pending], norms)]
        if len(pending):
            sums[pending] = self._sum(self._double, queries, pending, homes, left_out, n_jobs)[0]
        sums += self._max_log_weight
        return sums

    @cached_property
    def _tree(self) -> BoxTree:
        return BoxTree(self._rows, np.flatnonzero(self._log_weights > -math.inf), self._n_jobs)

    @cached_property
    def _slots(self) -> Array:
        """Each row's slot, and a last entry so that -1 stays -1."""
        slots = np.full(len(self._rows) + 1, -1)
        slots[self._tree.order] = np.arange(self._tree.n_rows)
        return slots

    @cached_property
    def _float32_is_usable(self) -> bool:
        min_error = _SERIES_ERROR + (self._tree.n_columns + 12) * UNIT_ROUNDOFF
        if not self._unbounded or self._tree.n_rows <= _FEW_ROWS or self._rtol < 4 * min_error:
            return False
        # Within these rates, nothing that underflows or is cut off can matter to a sum that passes the proof.
        return self._single.min_scale > 1e-12 and self._single.max_scale < 1e12

    @cached_property
    def _single(self) -> _Packed:
        return self._pack(self._tree.single_layout(self._rows))

    @cached_property
    def _double(self) -> _Packed:
        return self._pack(self._tree.double_layout(self._rows, self._widths.max()))

    def _pack(self, layout: PackedRows) -> _Packed:
        order, n_slots = self._tree.order, self._tree.n_panels * PANEL
        offsets, scales = aligned((n_slots,), layout.dtype, math.inf), aligned((n_slots,), layout.dtype, 1.0)
        with np.errstate(over="ignore", divide="ignore"):
            by_row = self._widths[order] * layout.scaling.scale
            if self._unbounded:
                by_row = math.log2(math.e) / (
                    2 * by_row**2 if self._shape == kernel_sums.GAUSSIAN else by_row
                )
            scales[: len(order)] = by_row = by_row.clip(1e-300, 1e300)
            offsets[: len(order)] = (self._max_log_weight - self._log_weights[order]) * math.log2(math.e)
        return _Packed(layout, offsets, scales, float(by_row.min()), float(by_row.max()))

    def _sum(
        self,
        packed: _Packed,
        queries: Array,
        chosen: Array,
        homes: Array,
        left_out: Array,
        n_jobs: int | None,
    ) -> tuple[Array, Array]:
        """The chosen queries' log sums, and their squared lengths in the layout."""
        tree, batches = self._tree, gen_batches(self._tree.n_groups, _BATCH_GROUPS)
        sums, norms = np.empty((len(batches), len(chosen))), np.empty(len(chosen))
        skipped = max(self._rtol * _SKIPPED_SHARE, 2.0**-56)
        margin = math.log2(tree.n_rows / skipped) + 1

        def sum_block(task: tuple[slice, int]) -> None:
            block, batch = chosen[task[0]], batches[task[1]]
            points, norms[task[0]] = packed.layout.scale_queries(queries, block)
            exponents, scaled = np.full(len(block), math.inf, points.dtype), np.zeros(len(block))
            terms = KernelTerms(
                self._shape, packed.offsets, packed.scales, left_out[block], exponents, scaled
            )
            limit = math.inf if self._unbounded else packed.max_scale**2 * (1 + 1e-9)
            clipped_homes = homes[block].clip(batch.start * GROUP, min(batch.stop * GROUP, tree.n_panels) - 1)
            packed.layout.scan(
                SquaredL2() if self._unbounded else UnfusedSquaredL2(),
                QueryBlock(points, clipped_homes, np.full(len(block), limit, points.dtype)),
                ScanOrder(batch.start, batch.stop, batch.start, 1),
                InfiniteSupportSums(terms, 1 / packed.min_scale, margin)
                if self._unbounded
                else CompactSupportSums(terms),
            )
            with np.errstate(divide="ignore"):
                sums[task[1], task[0]] = np.log(scaled) - exponents.astype(np.float64) * math.log(2)

        # An exponential costs about as much as 16 columns.
        size = block_size(
            len(chosen), min(tree.n_rows, _BATCH_GROUPS * GROUP * PANEL) * (tree.n_columns + 16)
        )
        tasks = [(block, batch) for block in gen_batches(len(chosen), size) for batch in range(len(batches))]
        run_blocks(sum_block, tasks, n_jobs, "Summing kernels")
        return np.logaddexp.reduce(sums), norms

    def _is_proven(self, log_sums: Array, norms: Array) -> Array:
        """Whether float32 can't have been off by more than its share of the tolerance.

        A term exp(-t) has t off by at most (d + 12) u t, from the arithmetic, plus what t gains when the
        distance moves by 2 u |query|, from the stored coordinates. Weighted by the terms, the mean of t is at
        most log(rows / sum), since entropy is at most log(rows).
        """
        mean_exponent = math.log(self._tree.n_rows) - log_sums
        rate, moved = self._single.max_scale * math.log(2), 2 * UNIT_ROUNDOFF * np.sqrt(norms)
        with np.errstate(invalid="ignore"):
            if self._shape == kernel_sums.GAUSSIAN:
                error = (self._tree.n_columns + 12) * UNIT_ROUNDOFF * mean_exponent
                error += 2 * np.sqrt(rate * (mean_exponent + 1)) * moved + rate * moved**2
            else:
                error = (self._tree.n_columns / 2 + 12) * UNIT_ROUNDOFF * mean_exponent + rate * moved
            allowed = min(self._rtol, 1e-2) * (1 - _SKIPPED_SHARE)
            proven: Array = (1.05 * error + _SERIES_ERROR <= allowed) & (norms < MAX_QUERY_NORM)
        return proven
