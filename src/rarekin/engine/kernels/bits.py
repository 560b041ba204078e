"""Hamming and Jaccard distances, exactly, from the number of bits that two rows share. No box helps here."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from rarekin.core.arrays import Array
from rarekin.engine.compiler import kernel
from rarekin.engine.kernels.layout import PANEL
from rarekin.engine.kernels.scan import reduce_panel
from rarekin.engine.kernels.simd import (
    VectorType,
    call,
    intrinsic,
    item,
    lanes,
    load,
    mask_le,
    maximum,
    on_vectors,
    splat,
    store,
)


class BitRows(NamedTuple):
    # int64: (chunks, words, lanes) for rows, and (queries, words) for queries.
    words: Array
    # How many bits each has set, in float64.
    sizes: Array


@intrinsic
def add_shared_bits(_: Any, counts: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, counts: Any, a: Any, b: Any) -> Any:
        return builder.add(counts, call(builder, "ctpop", builder.and_(a, b)))

    return counts(counts, a, b), on_vectors(emit)


@intrinsic
def as_floats(_: Any, counts: Any) -> Any:
    """Through 32 bits, since only AVX-512 converts 64 in vectors."""

    def emit(builder: Any, counts: Any) -> Any:
        narrow = builder.trunc(counts, ir.VectorType(ir.IntType(32), counts.type.count))
        return builder.sitofp(narrow, ir.VectorType(ir.DoubleType(), counts.type.count))

    return VectorType(types.float64)(counts), on_vectors(emit)


@kernel
def scan_bits(
    rows: BitRows, queries: BitRows, n_columns: int, distances: Array, limits: Array, state: Any
) -> None:
    """A distance is the share of `n_columns` bits that are not shared; for 0, the share of the union."""
    width, n_words = lanes(rows.words), rows.words.shape[1]
    for first_slot in range(0, len(rows.sizes), PANEL):
        for query in range(len(limits)):
            near = 0
            for index in range(0, PANEL, width):
                slot, counts = first_slot + index, splat(load(rows.words, 0), 0)
                for word in range(n_words):
                    words = load(rows.words, slot * n_words + word * width)
                    counts = add_shared_bits(counts, words, item(queries.words, query * n_words + word))
                shared = as_floats(counts)
                union = load(rows.sizes, slot) + item(queries.sizes, query) - shared
                total = splat(shared, n_columns) if n_columns else union
                shares = (total - shared) / maximum(total, 1.0)
                store(distances, index, shares)
                near |= mask_le(shares, item(limits, query))
            if near:
                reduce_panel(state, query, first_slot, distances, 0, limits)
