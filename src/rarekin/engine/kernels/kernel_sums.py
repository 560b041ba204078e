"""Sums of kernels, kept for each query as (least exponent, sum in units of that term), so nothing underflows.

A row's term is 2 ** -(offset + rate * distance), with the distance squared for the Gaussian.
"""

import math
from typing import NamedTuple

from rarekin.engine.compiler import inlined, variant_of
from rarekin.engine.kernels.elementary import exp2, quarter_cosine
from rarekin.engine.kernels.layout import PANEL, Array
from rarekin.engine.kernels.scan import absorb
from rarekin.engine.kernels.vectors import (
    Vector,
    at_most,
    filled,
    float_bits,
    fma,
    item,
    lanes,
    least,
    lesser,
    load,
    put,
    root,
    store,
    total,
    where_below,
)

GAUSSIAN, EXPONENTIAL, TOPHAT, EPANECHNIKOV, LINEAR, COSINE = range(6)


class Terms(NamedTuple):
    shape: int
    # By slot. Infinite in the slots past the last row.
    offsets: Array
    # By slot: the rate, or the width for a kernel that ends.
    scales: Array
    # By query.
    left_out: Array
    least_exponents: Array
    sums: Array


class FadingSums(NamedTuple):
    terms: Terms
    # 1 / the least rate.
    reach_per_exponent: float
    # Rows whose terms are this many halvings below the sum so far can't matter even all together.
    margin: float


class EndingSums(NamedTuple):
    terms: Terms


@inlined
def _leave_out(terms: Terms, query: int, first_slot: int, distances: Array, member: int) -> None:
    place = item(terms.left_out, query) - first_slot
    if 0 <= place < PANEL:
        distances[member, place] = math.inf


@inlined
def _rebase(terms: Terms, query: int, exponents: Vector) -> bool:
    """Change the sum's unit if one of these terms is the largest yet, and say whether one was."""
    if not at_most(exponents, terms.least_exponents[query]):
        return False
    lowest = least(exponents)
    if lowest == terms.least_exponents[query]:
        return False
    terms.sums[query] *= 2.0 ** (lowest - terms.least_exponents[query])
    terms.least_exponents[query] = lowest
    return True


@variant_of(absorb, FadingSums)
def _add_fading(
    state: FadingSums, query: int, first_slot: int, distances: Array, member: int, limits: Array
) -> None:
    terms, width = state.terms, lanes(distances)
    _leave_out(terms, query, first_slot, distances, member)
    if terms.shape != GAUSSIAN:
        for at in range(member * PANEL, (member + 1) * PANEL, width):
            store(distances, at, root(load(distances, at)))
    # A new largest term is rare, so the panel is summed in the hope of none, and again if there was one.
    while True:
        unit, sums = item(terms.least_exponents, query), filled(load(distances, 0), 0.0)
        lowest = filled(sums, math.inf)
        for place in range(0, PANEL, width):
            lengths, slot = load(distances, member * PANEL + place), first_slot + place
            exponents = fma(lengths, load(terms.scales, slot), load(terms.offsets, slot))
            sums, lowest = sums + exp2(unit - exponents), lesser(exponents, lowest)
        if not _rebase(terms, query, lowest):
            break
    so_far = item(terms.sums, query) + total(sums)
    put(terms.sums, query, so_far)
    whole_log = (float_bits(so_far) >> 52) - 1023
    reach = (unit * (1 + 1e-6) - whole_log + state.margin) * state.reach_per_exponent
    put(limits, query, reach if terms.shape == GAUSSIAN else reach * reach)


@variant_of(absorb, EndingSums)
def _add_ending(
    state: EndingSums, query: int, first_slot: int, distances: Array, member: int, limits: Array
) -> None:
    terms = state.terms
    _leave_out(terms, query, first_slot, distances, member)
    for place in range(0, PANEL, lanes(distances)):
        lengths, slot = root(load(distances, member * PANEL + place)), first_slot + place
        share = lesser(lengths / load(terms.scales, slot), 1.0)
        if terms.shape == TOPHAT:
            heights = where_below(share, 1.0, 1.0, 0.0)
        elif terms.shape == EPANECHNIKOV:
            heights = (1.0 - share) * (1.0 + share)
        elif terms.shape == LINEAR:
            heights = 1.0 - share
        else:
            heights = quarter_cosine(share)
        exponents = where_below(share, 1.0, load(terms.offsets, slot), math.inf)
        _rebase(terms, query, exponents)
        terms.sums[query] += total(heights * exp2(terms.least_exponents[query] - exponents))
