"""Euclidean distances from dot products of 16-bit integers: a quarter of the instructions of differences.

Each vector is quantized to whole multiples of a step of its own, and the distances are those between the
quantized vectors. x86 multiplies pairs of 16-bit integers at twice the rate of float32.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rarekin.arrays import Array
from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.distance_ops import accumulate
from rarekin.engine.kernels.scan import Tile, tile_distances
from rarekin.engine.kernels.simd import (
    CPU_FEATURES,
    Vector,
    VectorType,
    call,
    fma,
    intrinsic,
    item,
    lanes,
    load,
    maximum,
    on_vectors,
    shuffle,
    splat,
    sqrt,
    store,
)

# Named, since LLVM doesn't always select them for the portable form. It fuses the addition where it can.
_INSTRUCTIONS = {"+avx512bw": ("llvm.x86.avx512.pmaddw.d.512", 16), "+avx2": ("llvm.x86.avx2.pmadd.wd", 8)}


def _integers(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _add_pair_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    count = a.type.count
    name, native = next((found for key, found in _INSTRUCTIONS.items() if key in CPU_FEATURES), (None, count))
    if count > native:
        lanes = list(range(count))
        halves = [
            _add_pair_products(builder, *(shuffle(builder, whole, whole, half) for whole in (sums, a, b)))
            for half in (lanes[: count // 2], lanes[count // 2 :])
        ]
        return shuffle(builder, halves[0], halves[1], lanes)
    shorts = [builder.bitcast(pairs, _integers(16, 2 * count)) for pairs in (a, b)]
    if name:
        kind = ir.FunctionType(a.type, [shorts[0].type] * 2)
        return builder.add(
            sums, builder.call(cgutils.get_or_insert_function(builder.module, kind, name), shorts)
        )
    products = builder.mul(*(builder.sext(values, _integers(32, 2 * count)) for values in shorts))
    parts = (shuffle(builder, products, products, list(range(i, 2 * count, 2))) for i in (0, 1))
    return builder.add(sums, builder.add(*parts))


@intrinsic
def add_pair_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """In each lane, add the dot product of a's pair and b's to the 32-bit sum."""
    return sums(sums, a, b), on_vectors(_add_pair_products)


@intrinsic
def pack_int16_pairs(_: Any, a: Any, b: Any) -> Any:
    """Two float32 vectors, rounded to 16-bit integers, side by side in each lane."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        kind = _integers(32, a.type.count)
        low, high = (builder.fptosi(call(builder, "rint", values), kind) for values in (a, b))
        return builder.or_(
            builder.and_(low, kind([0xFFFF] * kind.count)), builder.shl(high, kind([16] * kind.count))
        )

    return VectorType(types.int32)(a, b), on_vectors(emit)


@intrinsic
def as_floats(_: Any, sums: Any) -> Any:
    def emit(builder: Any, sums: Any) -> Any:
        return builder.sitofp(sums, ir.VectorType(ir.FloatType(), sums.type.count))

    return VectorType(types.float32)(sums), on_vectors(emit)


# The length of a quantized vector. With room to spare, its entries fit 16 bits, and its products 32.
STEPS = 32_000
# A shorter vector, whose squares might underflow, takes the step of one this long.
MIN_LENGTH = 2.0**-50


class Quantized(NamedTuple):
    # Two columns in each int32: (chunks, pairs, lanes) for rows, (queries, pairs) for queries.
    pairs: Array
    steps: Array
    norms: Array


class QuantizedL2(NamedTuple):
    rows: Quantized
    queries: Quantized


@kernel
def quantize_chunks(coordinates: Array, first: int, end: int, quantized: Quantized) -> None:
    width, n_columns, n_pairs = lanes(coordinates), coordinates.shape[1], quantized.pairs.shape[1]
    for chunk in range(first, end):
        start = chunk * n_columns * width
        squares = zeros = splat(load(coordinates, start), 0.0)
        for column in range(n_columns):
            values = load(coordinates, start + column * width)
            squares = fma(values, values, squares)
        steps = maximum(sqrt(squares), MIN_LENGTH) / STEPS
        per_step, norms = 1.0 / steps, pack_int16_pairs(zeros, zeros)
        for pair in range(n_pairs):
            i = start + 2 * pair * width
            second = load(coordinates, i + width) if 2 * pair + 1 < n_columns else zeros
            pairs = pack_int16_pairs(load(coordinates, i) * per_step, second * per_step)
            store(quantized.pairs, (chunk * n_pairs + pair) * width, pairs)
            norms = add_pair_products(norms, pairs, pairs)
        store(quantized.steps, chunk * width, steps)
        store(quantized.norms, chunk * width, as_floats(norms) * steps * steps)


@variant_of(accumulate, QuantizedL2)
def _add_square(op: QuantizedL2, running: Vector, difference: Vector) -> Vector:
    return fma(difference, difference, running)


@inlined
def _distances(op: QuantizedL2, slot: int, query: int, products: Vector) -> Vector:
    rows, queries = op
    scaled = as_floats(products) * load(rows.steps, slot)
    return fma(scaled, -2 * item(queries.steps, query), load(rows.norms, slot) + item(queries.norms, query))


@variant_of(tile_distances, QuantizedL2)
def _tile_by_dot_products(
    op: QuantizedL2, coordinates: Array, chunk: int, points: Array, tile: Tile
) -> tuple[Vector, Vector, Vector, Vector]:
    rows, queries = op.rows.pairs, op.queries.pairs
    width, n_pairs = lanes(rows), rows.shape[1]
    a = b = c = d = splat(load(rows, 0), 0)
    for pair in range(n_pairs):
        values = load(rows, (chunk * n_pairs + pair) * width)
        a = add_pair_products(a, values, item(queries, tile[0] * n_pairs + pair))
        b = add_pair_products(b, values, item(queries, tile[1] * n_pairs + pair))
        c = add_pair_products(c, values, item(queries, tile[2] * n_pairs + pair))
        d = add_pair_products(d, values, item(queries, tile[3] * n_pairs + pair))
    slot = chunk * width
    return (
        _distances(op, slot, tile[0], a),
        _distances(op, slot, tile[1], b),
        _distances(op, slot, tile[2], c),
        _distances(op, slot, tile[3], d),
    )
