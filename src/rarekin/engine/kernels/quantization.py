"""A prefilter for Euclidean scans: lower bounds on distances, from dot products of 8-bit integers.

Each group has a grid of its own, with a centre and one step for all columns. Rows and queries are clipped to
its cube, which brings no two vectors further apart, and rounded to it, which moves each by a measured length.
So, in steps, a distance is at least that between the grid points less those two lengths. Only the rows that
this leaves within a query's limit are measured. A grid that fits badly costs time, never a neighbour.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.distance_ops import accumulate
from rarekin.engine.kernels.layout import GROUP, PANEL, Panels, prefetch_row
from rarekin.engine.kernels.scan import (
    TILE,
    QueryBlock,
    ScanScratch,
    Tile,
    enter_group,
    low_bits,
    panel_distances_one,
    reduce_panel,
    scan_panel,
)
from rarekin.engine.kernels.simd import (
    CPU_FEATURES,
    SHORT,
    Vector,
    VectorType,
    cast_like,
    count_bits,
    fence,
    fma,
    intrinsic,
    item,
    lanes,
    load,
    load_short,
    lowest_bit,
    mask_le,
    maximum,
    minimum,
    on_vectors,
    put,
    reduce_max,
    reduce_sum,
    rint,
    select_lt,
    shuffle,
    splat,
    store,
)

# LLVM selects none of these instructions for the portable form, so they are named.
_HAS_512, _HAS_256 = "+avx512bw" in CPU_FEATURES, "+avx2" in CPU_FEATURES
_HAS_VNNI = ("+avx512vnni" if _HAS_512 else "+avxvnni") in CPU_FEATURES
_NATIVE_LANES = 16 if _HAS_512 else 8 if _HAS_256 else 4
_PMADDUBSW = "avx512.pmaddubs.w.512" if _HAS_512 else "avx2.pmadd.ub.sw"
_PMADDWD = "avx512.pmaddw.d.512" if _HAS_512 else "avx2.pmadd.wd"

# The grid runs from -LEVELS to LEVELS. Without VNNI, four products must add up within 16 bits.
LEVELS = 127 if _HAS_VNNI else 63
# With more rows of a panel left than this, measuring all of them column by column is quicker.
_MAX_MEASURED_SINGLY = 8


def _integers(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _x86(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), values)


def _pair_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """The sums of the products of neighbouring bytes, in 16 bits."""
    shorts = _integers(16, 2 * unsigned.type.count)
    if _HAS_256:
        as_bytes = (builder.bitcast(value, _integers(8, 2 * shorts.count)) for value in (unsigned, signed))
        return _x86(builder, _PMADDUBSW, shorts, *as_bytes)
    unsigned, signed, eight = builder.bitcast(unsigned, shorts), builder.bitcast(signed, shorts), shorts(8)
    low = builder.mul(builder.and_(unsigned, shorts(255)), builder.ashr(builder.shl(signed, eight), eight))
    return builder.add(low, builder.mul(builder.lshr(unsigned, eight), builder.ashr(signed, eight)))


def _add_byte_products(builder: Any, sums: Any, *factors: Any) -> Any:
    kind = sums.type
    if kind.count > _NATIVE_LANES:
        lanes = list(range(kind.count))
        halves = [
            _add_byte_products(builder, *(shuffle(builder, whole, whole, half) for whole in (sums, *factors)))
            for half in (lanes[: kind.count // 2], lanes[kind.count // 2 :])
        ]
        return shuffle(builder, halves[0], halves[1], lanes)
    if _HAS_VNNI:
        for pair in factors[:2], factors[2:]:
            sums = _x86(builder, f"avx512.vpdpbusd.{32 * kind.count}", kind, sums, *pair)
        return sums
    shorts = builder.add(_pair_products(builder, *factors[:2]), _pair_products(builder, *factors[2:]))
    if _HAS_256:
        return builder.add(sums, _x86(builder, _PMADDWD, kind, shorts, shorts.type(1)))
    pairs, sixteen = builder.bitcast(shorts, kind), kind(16)
    low, high = builder.ashr(builder.shl(pairs, sixteen), sixteen), builder.ashr(pairs, sixteen)
    return builder.add(sums, builder.add(low, high))


@intrinsic
def add_byte_products(_: Any, sums: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """In each 32-bit lane, add the dot products of four bytes a · b and c · d. Only b and d have signs."""
    return sums(sums, a, b, c, d), on_vectors(_add_byte_products)


@intrinsic
def shift_in_byte(_: Any, words: Any, numbers: Any) -> Any:
    """Move each lane down by a byte, and put a whole number from 0 to 255 in its highest."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = values[0].type
        return builder.or_(
            builder.lshr(values[0], kind(8)), builder.shl(builder.fptosi(values[1], kind), kind(24))
        )

    return VectorType(types.int32)(words, numbers), generate


class QuantizedRows(NamedTuple):
    # By group: (groups, columns rounded up to short vectors), then steps per unit of length.
    centres: Array
    densities: Array
    # By group: the largest squared length, in steps, by which rounding moved a row.
    errors: Array
    # Grid coordinates plus LEVELS, four columns in each int32: (chunks, an even number of words, lanes).
    words: Array
    # By slot: minus half of the grid point's squared length.
    offsets: Array


class QuantizedQueries(NamedTuple):
    # As the layout stores them, with zeros up to the centres' width.
    points: Array
    # The rest is for the group at hand. The coordinates are int8, and `words` views them as int32.
    coordinates: Array
    words: Array
    errors: Array
    offsets: Array
    # A row is within the limit only if its offset plus the dot product reaches this.
    thresholds: Array


class UnscaledRows(NamedTuple):
    """The vectors that the layout was made from. They lie row by row, so one alone is quick to measure."""

    rows: Array
    order: Array
    queries: Array
    scale: float
    # 1 in the lanes of a row's last short vector that the ones before it don't cover, and 0 in the others.
    tail: Array


class PrefilteredL2(NamedTuple):
    rows: QuantizedRows
    queries: QuantizedQueries
    unscaled: UnscaledRows
    # Scratch space, (2, queries + TILE): the queries that have rows left in a panel, and a bit for each row.
    hits: Array


@inlined
def _in_steps(moved: Vector, density: float) -> Vector:
    return maximum(minimum(moved * density, LEVELS), -LEVELS)


@kernel
def quantize_group(coordinates: Array, group: int, rows: QuantizedRows) -> None:
    width, n_columns, n_words = lanes(coordinates), coordinates.shape[1], rows.words.shape[1]
    largest = zeros = splat(load(coordinates, 0), 0.0)
    word, n_chunks = cast_like(zeros, rows.words), GROUP * PANEL // width
    for chunk in range(group * n_chunks, min((group + 1) * n_chunks, len(coordinates))):
        squares = errors = zeros
        for column in range(4 * n_words):
            steps = zeros
            if column < n_columns:
                values = load(coordinates, (chunk * n_columns + column) * width)
                steps = _in_steps(values - rows.centres[group, column], rows.densities[group])
            whole = rint(steps)
            squares, errors = fma(whole, whole, squares), fma(steps - whole, steps - whole, errors)
            word = shift_in_byte(word, whole + LEVELS)
            if column % 4 == 3:
                store(rows.words, (chunk * n_words + column // 4) * width, word)
        store(rows.offsets, chunk * width, cast_like(squares * -0.5, rows.offsets))
        largest = maximum(largest, errors)
    rows.errors[group] = reduce_max(largest)


@inlined
def _set_threshold(op: PrefilteredL2, group: int, query: int, limit: float) -> None:
    """From |x - q|² = |x|² + |q|² - 2 x · q <= reach², in which x · q = (x + LEVELS) · q - LEVELS Σ q."""
    reach = math.sqrt(np.float64(limit)) * item(op.rows.densities, group) + item(op.queries.errors, query)
    threshold = item(op.queries.offsets, query) - 0.5 * reach * reach
    # The limit of a query that has overflowed is negative, and leaves no row.
    put(op.queries.thresholds, query, 2**31 - 1 if limit < 0 else int(max(threshold, -(2.0**31))))


@variant_of(enter_group, PrefilteredL2)
def _quantize_query(op: PrefilteredL2, group: int, queries: QueryBlock, query: int) -> None:
    rows, own, n_columns = op.rows, op.queries, op.queries.points.shape[1]
    offsets = errors = splat(load_short(own.points, 0), 0.0)
    for column in range(0, n_columns, SHORT):
        i = query * n_columns + column
        moved = load_short(own.points, i) - load_short(rows.centres, group * n_columns + column)
        steps = _in_steps(moved, item(rows.densities, group))
        whole = rint(steps)
        offsets = fma(whole, fma(whole, 0.5, LEVELS), offsets)
        errors = fma(steps - whole, steps - whole, errors)
        store(own.coordinates, i, cast_like(whole, own.coordinates))
    # float32 misplaces a coordinate by under 2 ** -15 steps. Its sum of d terms, each under 2 ** 15 for a
    # query and 2 ** 13 for a row, loses under d * 2 ** -24 of their size; and truncation to integers, 2.
    moved_by = math.sqrt(np.float64(reduce_sum(errors))) + math.sqrt(item(rows.errors, group))
    put(own.errors, query, 1.001 * moved_by + n_columns * 2.0**-14)
    put(own.offsets, query, reduce_sum(offsets) - n_columns * n_columns * 2.0**-8 - 2)
    _set_threshold(op, group, query, item(queries.limits, query))


@variant_of(accumulate, PrefilteredL2)
def _add_square(op: PrefilteredL2, running: Vector, difference: Vector) -> Vector:
    return fma(difference, difference, running)


@inlined
def _rows_left(op: PrefilteredL2, panel: int, tile: Tile) -> Tile:
    """For each member, a bit for each of the panel's rows that may be within its limit."""
    rows, queries, thresholds = op.rows.words, op.queries.words, op.queries.thresholds
    width, n_words, stride = lanes(rows), rows.shape[1], queries.shape[1]
    h, i, j, k = tile[0] * stride, tile[1] * stride, tile[2] * stride, tile[3] * stride
    left = 0, 0, 0, 0
    for index in range(0, PANEL, width):
        a = b = c = d = load(op.rows.offsets, panel * PANEL + index)
        start = (panel * PANEL + index) * n_words
        for word in range(0, n_words, 2):
            x, y = load(rows, start + word * width), load(rows, start + (word + 1) * width)
            a = add_byte_products(a, x, item(queries, h + word), y, item(queries, h + word + 1))
            b = add_byte_products(b, x, item(queries, i + word), y, item(queries, i + word + 1))
            c = add_byte_products(c, x, item(queries, j + word), y, item(queries, j + word + 1))
            d = add_byte_products(d, x, item(queries, k + word), y, item(queries, k + word + 1))
            fence()
        left = (
            left[0] | mask_le(item(thresholds, tile[0]), a) << index,
            left[1] | mask_le(item(thresholds, tile[1]), b) << index,
            left[2] | mask_le(item(thresholds, tile[2]), c) << index,
            left[3] | mask_le(item(thresholds, tile[3]), d) << index,
        )
    return left


@inlined
def _measure(unscaled: UnscaledRows, slot: int, query: int) -> float:
    rows, order, queries, scale, tail = unscaled
    n_columns = rows.shape[1]
    i, j, last = item(order, slot) * n_columns, query * n_columns, n_columns - SHORT
    steps = cast_like(load_short(rows, i + last), queries) - load_short(queries, j + last)
    sums = select_lt(0.0, load_short(tail, 0), steps * steps, 0.0)
    for column in range(0, last, SHORT):
        steps = cast_like(load_short(rows, i + column), queries) - load_short(queries, j + column)
        sums = fma(steps, steps, sums)
    squares: float = reduce_sum(sums) * scale * scale
    return squares


@variant_of(scan_panel, PrefilteredL2)
def _scan_by_lower_bounds(
    op: PrefilteredL2, panels: Panels, panel: int, queries: QueryBlock, work: ScanScratch, state: Any
) -> None:
    queues, distances, hits, masks, n_hits = work.queues, work.distances, op.hits, op.hits.shape[1], 0
    first, present = panel % GROUP * queues.shape[1], low_bits(panels.n_rows - panel * PANEL)
    last = first + queues[GROUP, panel % GROUP] - 1
    for i in range(first, last + 1, TILE):
        second, third = item(queues, min(i + 1, last)), item(queues, min(i + 2, last))
        tile = item(queues, i), second, third, item(queues, min(i + 3, last))
        left = _rows_left(op, panel, tile)
        # Most tiles leave one row or none. Fetching the panel's last for none saves a branch.
        slot = panel * PANEL + lowest_bit(left[0] | left[1] | left[2] | left[3] | 1 << 63)
        slot = slot if slot < panels.n_rows else 0
        prefetch_row(op.unscaled.rows, item(op.unscaled.order, slot))
        for member in range(TILE):
            put(hits, n_hits, tile[member])
            put(hits, masks + n_hits, left[member] & present)
            n_hits += (left[member] & present != 0) & (i + member <= last)

    for hit in range(n_hits):
        query, mask, near = item(hits, hit), item(hits, masks + hit), 0
        limit = item(queries.limits, query)
        # An infinite limit would let in the rows that are marked as left out.
        if count_bits(mask) > _MAX_MEASURED_SINGLY or limit == math.inf:
            near = panel_distances_one(op, panels, panel, queries, query, distances)
        else:
            for index in range(0, PANEL, lanes(distances)):
                store(distances, index, splat(load(panels.coordinates, 0), math.inf))
            while mask:
                index, mask = lowest_bit(mask), mask & mask - 1
                value = np.float32(_measure(op.unscaled, panel * PANEL + index, query))
                put(distances, index, value)
                near |= value <= limit
        if near:
            reduce_panel(state, query, panel * PANEL, distances, 0, queries.limits)
            _set_threshold(op, panel // GROUP, query, item(queries.limits, query))
