"""Streaming log-sum-exp of kernels. A query keeps (least exponent, sum in units of that term).

A row's term is 2 ** -(offset + rate * distance), with the distance squared for the Gaussian.
"""

import math
from typing import NamedTuple

from rarekin.core.arrays import Array
from rarekin.engine.compiler import inlined, variant_of
from rarekin.engine.kernels.layout import PANEL
from rarekin.engine.kernels.scan import reduce_panel
from rarekin.engine.kernels.simd import (
    Vector,
    exp2,
    float_bits,
    fma,
    item,
    lanes,
    load,
    mask_le,
    minimum,
    put,
    quarter_cosine,
    reduce_min,
    reduce_sum,
    select_lt,
    splat,
    sqrt,
    store,
)

GAUSSIAN, EXPONENTIAL, TOPHAT, EPANECHNIKOV, LINEAR, COSINE = range(6)


class KernelTerms(NamedTuple):
    shape: int
    # By slot. Infinite in the slots after the last row.
    offsets: Array
    # By slot: the rate, or the width for a kernel of compact support.
    scales: Array
    # By query.
    left_out: Array
    min_exponents: Array
    sums: Array


class InfiniteSupportSums(NamedTuple):
    terms: KernelTerms
    # 1 / the least rate.
    limit_per_exponent: float
    # Rows whose terms are this many halvings below the sum so far can't matter even all together.
    margin: float


class CompactSupportSums(NamedTuple):
    terms: KernelTerms


@inlined
def _leave_out(terms: KernelTerms, query: int, first_slot: int, distances: Array, member: int) -> None:
    index = item(terms.left_out, query) - first_slot
    if 0 <= index < PANEL:
        distances[member, index] = math.inf


@inlined
def _rescale(terms: KernelTerms, query: int, exponents: Vector) -> bool:
    """Change the sum's unit if one of these terms is the largest yet, and say whether one was."""
    if not mask_le(exponents, terms.min_exponents[query]):
        return False
    lowest = reduce_min(exponents)
    if lowest == terms.min_exponents[query]:
        return False
    terms.sums[query] *= 2.0 ** (lowest - terms.min_exponents[query])
    terms.min_exponents[query] = lowest
    return True


@variant_of(reduce_panel, InfiniteSupportSums)
def _add_infinite_support(
    state: InfiniteSupportSums, query: int, first_slot: int, distances: Array, member: int, limits: Array
) -> None:
    terms, width = state.terms, lanes(distances)
    _leave_out(terms, query, first_slot, distances, member)
    if terms.shape != GAUSSIAN:
        for i in range(member * PANEL, (member + 1) * PANEL, width):
            store(distances, i, sqrt(load(distances, i)))
    # A new largest term is rare, so the panel is summed with the old unit, and again if that changed.
    while True:
        unit, sums = item(terms.min_exponents, query), splat(load(distances, 0), 0.0)
        lowest = splat(sums, math.inf)
        for index in range(0, PANEL, width):
            lengths, slot = load(distances, member * PANEL + index), first_slot + index
            exponents = fma(lengths, load(terms.scales, slot), load(terms.offsets, slot))
            sums, lowest = sums + exp2(unit - exponents), minimum(exponents, lowest)
        if not _rescale(terms, query, lowest):
            break
    running = item(terms.sums, query) + reduce_sum(sums)
    put(terms.sums, query, running)
    whole_log = (float_bits(running) >> 52) - 1023
    clip = (unit * (1 + 1e-6) - whole_log + state.margin) * state.limit_per_exponent
    put(limits, query, clip if terms.shape == GAUSSIAN else clip * clip)


@variant_of(reduce_panel, CompactSupportSums)
def _add_compact_support(
    state: CompactSupportSums, query: int, first_slot: int, distances: Array, member: int, limits: Array
) -> None:
    terms = state.terms
    _leave_out(terms, query, first_slot, distances, member)
    for index in range(0, PANEL, lanes(distances)):
        lengths, slot = sqrt(load(distances, member * PANEL + index)), first_slot + index
        share = minimum(lengths / load(terms.scales, slot), 1.0)
        if terms.shape == TOPHAT:
            heights = select_lt(share, 1.0, 1.0, 0.0)
        elif terms.shape == EPANECHNIKOV:
            heights = (1.0 - share) * (1.0 + share)
        elif terms.shape == LINEAR:
            heights = 1.0 - share
        else:
            heights = quarter_cosine(share)
        exponents = select_lt(share, 1.0, load(terms.offsets, slot), math.inf)
        _rescale(terms, query, exponents)
        terms.sums[query] += reduce_sum(heights * exp2(terms.min_exponents[query] - exponents))
