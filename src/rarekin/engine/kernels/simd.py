"""A SIMD vector type for compiled code: its instructions, and exp2, log2 and cos by series.

LLVM lowers them to whatever the CPU has. Vectors take + - * / and abs, with each other and with scalars. Only
`fma` fuses, and nothing is reordered.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

from rarekin.engine.compiler import inlined

Vector = Any
Emit = Callable[..., Any]

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
CPU_FEATURES = _FEATURES.split(",")


def _vector_bytes() -> int:
    """As wide as lets four running sums fill half of the registers."""
    if "+avx512f" in CPU_FEATURES:
        return 256
    return 64 if "+avx" in CPU_FEATURES or _TRIPLE.startswith(("aarch64", "arm64")) else 32


VECTOR_BYTES = _vector_bytes()
SHORT = 16


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype, self.count = dtype, count or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count)
        )


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return extending.intrinsic(definition)  # type: ignore[no-any-return]


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _vector_among(kinds: tuple[Any, ...]) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def on_vectors(emit: Emit) -> Emit:
    """Code generation that first broadcasts each scalar to all lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, spread = _vector_among(signature.args), []
        for value, kind in zip(values, signature.args, strict=True):
            if not isinstance(kind, VectorType):
                number = context.cast(builder, value, kind, vector.dtype)
                empty = context.get_value_type(vector)(ir.Undefined)
                value = builder.insert_element(empty, number, ir.IntType(32)(0))
                value = shuffle(builder, value, value, [0] * vector.count)
            spread.append(value)
        return emit(builder, *spread)

    return generate


def _lanewise(emit: Emit, *kinds: Any) -> tuple[Any, Emit]:
    return _vector_among(kinds)(*kinds), on_vectors(emit)


def call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    declared = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(kind, [kind] * len(values)), name
    )
    return builder.call(declared, values)


def _define_operator(symbol: Any, emit: Emit) -> None:
    type_callable(symbol)(lambda _: lambda first, second: _vector_among((first, second)))
    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(symbol, *kinds)(on_vectors(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
type_callable(abs)(lambda _: lambda value: _vector_among((value,)))
lower_builtin(abs, VectorType)(on_vectors(lambda builder, value: call(builder, "fabs", value)))


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_minimum, a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_maximum, a, b)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one rounding where the CPU can."""
    return _lanewise(lambda builder, *values: call(builder, "fmuladd", *values), a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, value: call(builder, "sqrt", value), a)


@intrinsic
def rint(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, value: call(builder, "rint", value), a)


@intrinsic
def select_lt(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


@intrinsic
def mask_le(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i is set where lane i of a is at most that of b."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        compare = builder.icmp_signed if isinstance(a.type.element, ir.IntType) else builder.fcmp_ordered
        bits = builder.bitcast(compare("<=", a, b), ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), on_vectors(emit)


def _horizontal(combine: Emit, vector: Any) -> tuple[Any, Emit]:
    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            halves = (shuffle(builder, value, value, list(range(i, i + half))) for i in (0, half))
            value = combine(builder, *halves)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), on_vectors(emit)


@intrinsic
def reduce_sum(_: Any, a: Any) -> Any:
    return _horizontal(ir.IRBuilder.fadd, a)


@intrinsic
def reduce_min(_: Any, a: Any) -> Any:
    return _horizontal(_minimum, a)


@intrinsic
def reduce_max(_: Any, a: Any) -> Any:
    return _horizontal(_maximum, a)


@intrinsic
def shift_lanes_up(_: Any, below: Any, a: Any) -> Any:
    """The last lane of `below`, then all but the last of `a`."""

    def emit(builder: Any, below: Any, a: Any) -> Any:
        return shuffle(builder, below, a, list(range(a.type.count - 1, 2 * a.type.count - 1)))

    return _lanewise(emit, below, a)


def _as_integers(builder: Any, value: Any) -> tuple[Any, Any]:
    """The lanes' bits, and how many of them lie below the exponent."""
    size, fraction = (32, 23) if isinstance(value.type.element, ir.FloatType) else (64, 52)
    kind = ir.VectorType(ir.IntType(size), value.type.count)
    return builder.bitcast(value, kind), kind([fraction] * kind.count)


@intrinsic
def add_to_exponent(_: Any, a: Any, steps: Any) -> Any:
    """Add the lowest bits of `steps`, as a signed integer, to the binary exponent of `a`."""

    def emit(builder: Any, a: Any, steps: Any) -> Any:
        raised = builder.shl(*_as_integers(builder, steps))
        return builder.bitcast(builder.add(_as_integers(builder, a)[0], raised), a.type)

    return _lanewise(emit, a, steps)


@intrinsic
def biased_exponent(_: Any, a: Any) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        return builder.sitofp(builder.lshr(*_as_integers(builder, a)), a.type)

    return _lanewise(emit, a)


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    index = _item_address(context, builder, signature, values)
    return builder.bitcast(index, context.get_value_type(vector).as_pointer())


def _loading(array: Any, vector: VectorType, *others: Any) -> tuple[Any, Emit]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, vector)
        return builder.load(address, align=4, typ=context.get_value_type(vector))

    return vector(array, types.intp, *others), generate


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector that starts `offset` items into a contiguous array of any shape."""
    return _loading(array, VectorType(array.dtype))


@intrinsic
def load_short(_: Any, array: Any, offset: Any) -> Any:
    return _loading(array, VectorType(array.dtype, SHORT))


@intrinsic
def load_like(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """As many items as a vector from the array `like` holds."""
    return _loading(array, VectorType(array.dtype, VectorType(like.dtype).count), like)


@intrinsic
def cast_like(_: Any, vector: Any, array: Any) -> Any:
    """A vector of the array's type of number. Floats become integers by truncation."""
    kind = VectorType(array.dtype, vector.count)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        narrower = array.dtype.bitwidth < vector.dtype.bitwidth
        between_floats = builder.fptrunc if narrower else builder.fpext
        convert = builder.fptosi if isinstance(array.dtype, types.Integer) else between_floats
        return convert(values[0], context.get_value_type(kind))

    return kind(vector, array), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=4)

    return types.void(array, types.intp, vector), generate


def _item_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """One number, by its offset in a contiguous array. Plain indexing spends time on negative indices."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_item_address(context, builder, signature, values))

    return array.dtype(array, types.intp), generate


@intrinsic
def put(_: Any, array: Any, offset: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _item_address(context, builder, signature, values))

    return types.void(array, types.intp, array.dtype), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring an item into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_item_address(context, builder, signature, values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        declared = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, to keep, as data.
        builder.call(declared, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, types.intp), generate


@intrinsic
def fence(_: Any) -> Any:
    """Emits nothing, but LLVM moves no work across it. Mixed rounds of a loop can spill registers."""

    def generate(_: Any, builder: Any, *__: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), generate


@intrinsic
def splat(_: Any, like: Any, number: Any) -> Any:
    """A vector of the same type as `like`, with `number` in every lane."""
    return _lanewise(lambda _, like, number: number, like, number)


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's items a vector holds, as a constant."""
    return types.intp(array), lambda context, *_: context.get_constant(
        types.intp, VectorType(array.dtype).count
    )


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def float_bits(_: Any, number: Any) -> Any:
    return types.int64(types.float64), lambda _, builder, __, values: builder.bitcast(
        values[0], ir.IntType(64)
    )


@intrinsic
def is_float32(_: Any, vector: Any) -> Any:
    """Whether the lanes are float32, as a constant."""
    return types.boolean(vector), lambda *_: ir.IntType(1)(vector.dtype == types.float32)


_EXP2_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(14))
_COSINE_SERIES = tuple(
    (-1) ** n * (math.pi / 2) ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(11)
)
_ATANH_SERIES = tuple(2 / math.log(2) / n for n in (1, 3, 5, 7))

# Adding one of these rounds a number to an integer, and leaves that in the sum's lowest bits.
_SINGLE_ROUNDER, _DOUBLE_ROUNDER = 1.5 * 2.0**23, 1.5 * 2.0**52


@inlined
def _polynomial(x: Vector, coefficients: tuple[float, ...], degree: int) -> Vector:
    value = splat(x, coefficients[degree])
    for power in range(degree - 1, -1, -1):
        value = fma(value, x, coefficients[power])
    return value


@inlined
def exp2(x: Vector) -> Vector:
    """2 ** x for x up to 120, within 4e-6 in float32 and a few ulps in float64. x is clipped at -120."""
    rounder, degree = (_SINGLE_ROUNDER, 5) if is_float32(x) else (_DOUBLE_ROUNDER, 13)
    x = maximum(x, -120.0)
    whole = x + rounder
    return add_to_exponent(_polynomial(x - (whole - rounder), _EXP2_SERIES, degree), whole)


@inlined
def log2(x: Vector) -> Vector:
    """For float32 from 0 up, within 3e-7 and a rounding. The result is clipped at -120."""
    x = maximum(x, 2.0**-120)
    whole = biased_exponent(x * math.sqrt(2)) - 127.0
    near_one = add_to_exponent(x, _SINGLE_ROUNDER - whole)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return fma(_polynomial(ratio * ratio, _ATANH_SERIES, 3), ratio, whole)


@inlined
def quarter_cosine(x: Vector) -> Vector:
    """cos(x * pi / 2) for x from 0 to 1. As a sine of 1 - x, it keeps its digits where it nears 0."""
    rest = 1.0 - x
    return _polynomial(rest * rest, _COSINE_SERIES, 10) * rest
