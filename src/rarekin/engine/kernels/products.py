"""Euclidean distances from dot products of 16-bit integers: a quarter of the instructions of differences.

Each vector is rounded to whole multiples of a step of its own, and the distances are the rounded vectors'.
"""

from typing import NamedTuple

from rarekin.engine.compiler import inlined, kernel, variant_of
from rarekin.engine.kernels.forms import extend
from rarekin.engine.kernels.integers import add_pair_products, as_floats, rounded_pairs
from rarekin.engine.kernels.layout import Array
from rarekin.engine.kernels.scan import Tile, measure
from rarekin.engine.kernels.vectors import Vector, filled, fma, greater, item, lanes, load, root, store

# The length of a rounded vector. With room to spare, its entries fit 16 bits, and its products 32.
STEPS = 32_000
# A shorter vector, whose squares might underflow, takes the step of one this long.
SHORTEST = 2.0**-50


class Rounded(NamedTuple):
    # Two columns in each int32: (pieces, pairs, lanes) for rows, (queries, pairs) for queries.
    pairs: Array
    steps: Array
    norms: Array


class Products(NamedTuple):
    rows: Rounded
    queries: Rounded


@kernel
def round_pieces(coordinates: Array, first: int, end: int, rounded: Rounded) -> None:
    width, n_columns, n_pairs = lanes(coordinates), coordinates.shape[1], rounded.pairs.shape[1]
    for piece in range(first, end):
        start = piece * n_columns * width
        squares = zeros = filled(load(coordinates, start), 0.0)
        for column in range(n_columns):
            values = load(coordinates, start + column * width)
            squares = fma(values, values, squares)
        steps = greater(root(squares), SHORTEST) / STEPS
        per_step, norms = 1.0 / steps, rounded_pairs(zeros, zeros)
        for pair in range(n_pairs):
            at = start + 2 * pair * width
            second = load(coordinates, at + width) if 2 * pair + 1 < n_columns else zeros
            pairs = rounded_pairs(load(coordinates, at) * per_step, second * per_step)
            store(rounded.pairs, (piece * n_pairs + pair) * width, pairs)
            norms = add_pair_products(norms, pairs, pairs)
        store(rounded.steps, piece * width, steps)
        store(rounded.norms, piece * width, as_floats(norms) * steps * steps)


@variant_of(extend, Products)
def _add_square(form: Products, so_far: Vector, difference: Vector) -> Vector:
    return fma(difference, difference, so_far)


@inlined
def _distances(form: Products, slot: int, query: int, products: Vector) -> Vector:
    rows, queries = form
    scaled = as_floats(products) * load(rows.steps, slot)
    return fma(scaled, -2 * item(queries.steps, query), load(rows.norms, slot) + item(queries.norms, query))


@variant_of(measure, Products)
def _measure_by_products(
    form: Products, coordinates: Array, piece: int, points: Array, tile: Tile
) -> tuple[Vector, Vector, Vector, Vector]:
    rows, queries = form.rows.pairs, form.queries.pairs
    width, n_pairs = lanes(rows), rows.shape[1]
    a = b = c = d = filled(load(rows, 0), 0)
    for pair in range(n_pairs):
        values = load(rows, (piece * n_pairs + pair) * width)
        a = add_pair_products(a, values, item(queries, tile[0] * n_pairs + pair))
        b = add_pair_products(b, values, item(queries, tile[1] * n_pairs + pair))
        c = add_pair_products(c, values, item(queries, tile[2] * n_pairs + pair))
        d = add_pair_products(d, values, item(queries, tile[3] * n_pairs + pair))
    slot = piece * width
    return (
        _distances(form, slot, tile[0], a),
        _distances(form, slot, tile[1], b),
        _distances(form, slot, tile[2], c),
        _distances(form, slot, tile[3], d),
    )
