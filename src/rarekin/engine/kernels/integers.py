"""Vector instructions on pairs of 16-bit integers. x86 multiplies those at twice the rate of float32."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rarekin.engine.kernels.vectors import CPU_FEATURES, VectorType, call, intrinsic, on_vectors, shuffle

# Named outright, since LLVM doesn't always find them in the portable form. It adds the fusion with a sum.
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
    parts = (shuffle(builder, products, products, list(range(at, 2 * count, 2))) for at in (0, 1))
    return builder.add(sums, builder.add(*parts))


@intrinsic
def add_pair_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """In each lane, add the dot product of a's pair and b's to the 32-bit sum."""
    return sums(sums, a, b), on_vectors(_add_pair_products)


@intrinsic
def rounded_pairs(_: Any, a: Any, b: Any) -> Any:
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
