"""Sums of kernels, kept for each query as (least exponent, sum in units of that term), so nothing underflows.

A row's term is 2 ** -(offset + rate * distance), with the distance squared for the Gaussian.
"""

import math
from typing import NamedTuple

from rarekin.engine.compiler import inlined, variant_of
from rarekin.engine.kernels.elementary import exp2, quarter_cosine
from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.scan import absorb
from rarekin.engine.kernels.vectors import (
    Vector,
    at_most,
    fma,
    lanes,
    least,
    lesser,
    load,
    root,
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
    least_rate: float
    # Rows whose exponents, offsets aside, pass the least one by this much can't matter even all together.
    margin: float


class EndingSums(NamedTuple):
    terms: Terms


@inlined
def _distances_of_others(terms: Terms, query: int, first_slot: int, distances: Array, member: int) -> Vector:
    lane = terms.left_out[query] - first_slot
    if 0 <= lane < lanes(distances):
        distances[member, lane] = math.inf
    return load(distances, member * lanes(distances))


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
    terms = state.terms
    squares = _distances_of_others(terms, query, first_slot, distances, member)
    lengths = squares if terms.shape == GAUSSIAN else root(squares)
    exponents = fma(lengths, load(terms.scales, first_slot), load(terms.offsets, first_slot))
    if _rebase(terms, query, exponents):
        reach = (terms.least_exponents[query] * (1 + 1e-6) + state.margin) / state.least_rate
        limits[query] = reach if terms.shape == GAUSSIAN else reach * reach
    terms.sums[query] += total(exp2(terms.least_exponents[query] - exponents))


@variant_of(absorb, EndingSums)
def _add_ending(
    state: EndingSums, query: int, first_slot: int, distances: Array, member: int, limits: Array
) -> None:
    terms = state.terms
    lengths = root(_distances_of_others(terms, query, first_slot, distances, member))
    share = lesser(lengths / load(terms.scales, first_slot), 1.0)
    if terms.shape == TOPHAT:
        heights = where_below(share, 1.0, 1.0, 0.0)
    elif terms.shape == EPANECHNIKOV:
        heights = (1.0 - share) * (1.0 + share)
    elif terms.shape == LINEAR:
        heights = 1.0 - share
    else:
        heights = quarter_cosine(share)
    exponents = where_below(share, 1.0, load(terms.offsets, first_slot), math.inf)
    _rebase(terms, query, exponents)
    terms.sums[query] += total(heights * exp2(terms.least_exponents[query] - exponents))
