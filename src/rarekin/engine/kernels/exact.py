"""The float64 distances that define who is near, and the recheck of shortlists against them."""

import math
from typing import NamedTuple

import numpy as np

from rarekin.engine.compiler import inlined, kernel
from rarekin.engine.kernels.layout import Array, fetch_row
from rarekin.engine.kernels.shortlists import Shortlists

EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE = range(5)

# Below this, 1 - cos has lost too many digits to cancellation.
_NEARLY_PARALLEL = 1e-6


class Originals(NamedTuple):
    metric: int
    p: float
    rows: Array
    # The row in each slot.
    order: Array


@inlined
def _size(vectors: Array, at: int) -> tuple[float, float]:
    """The largest entry, and the length in units of it: neither can overflow."""
    largest = squares = 0.0
    for column in range(vectors.shape[1]):
        size = abs(np.float64(vectors[at, column]))
        largest = size if size > largest else largest
    for column in range(vectors.shape[1]):
        squares += (vectors[at, column] / largest) * (vectors[at, column] / largest)
    return largest, math.sqrt(squares)


@kernel
def find_directions(vectors: Array, directions: Array) -> None:
    """Scale each vector to length 1. A zero vector gives NaN."""
    for at in range(len(vectors)):
        largest, length = _size(vectors, at)
        for column in range(vectors.shape[1]):
            directions[at, column] = vectors[at, column] / largest / length


@inlined
def _cosine(rows: Array, row: int, queries: Array, query: int) -> float:
    product = row_squares = query_squares = 0.0
    for column in range(rows.shape[1]):
        a, b = np.float64(rows[row, column]), queries[query, column]
        product, row_squares, query_squares = product + a * b, row_squares + a * a, query_squares + b * b
    distance = 1.0 - product / (math.sqrt(row_squares) * math.sqrt(query_squares))
    if not (distance > _NEARLY_PARALLEL and 1e-280 < row_squares < 1e280 and 1e-280 < query_squares < 1e280):
        (row_largest, row_length), (largest, length) = _size(rows, row), _size(queries, query)
        if row_largest == 0 or largest == 0:
            return 1.0
        distance = 0.0
        for column in range(rows.shape[1]):
            step = rows[row, column] / row_largest / row_length - queries[query, column] / largest / length
            distance += 0.5 * step * step
    return distance if distance < 2.0 else 2.0


@inlined
def _reduced_distance(originals: Originals, row: int, queries: Array, query: int) -> float:
    rows, reduced = originals.rows, 0.0
    if originals.metric == COSINE:
        return _cosine(rows, row, queries, query)
    if originals.metric == EUCLIDEAN:
        for column in range(rows.shape[1]):
            step = rows[row, column] - queries[query, column]
            reduced += step * step
        return reduced
    for column in range(rows.shape[1]):
        step = abs(rows[row, column] - queries[query, column])
        if originals.metric == CHEBYSHEV:
            reduced = step if step > reduced else reduced
        else:
            reduced += step if originals.metric == MANHATTAN else math.pow(step, originals.p)
    return reduced


@kernel
def recheck(
    originals: Originals, queries: Array, chosen: Array, lists: Shortlists, limits: Array, reduced: Array
) -> None:
    """Cut each list to what lies within its final limit, as rows in place of slots, with exact distances."""
    for at in range(len(chosen)):
        if lists.counts[at] > 0:
            kept = 0
            for place in range(lists.counts[at]):
                lists.slots[at, kept] = lists.slots[at, place]
                kept += lists.roughs[at, place] <= limits[at]
            lists.counts[at] = kept
    for at in range(len(chosen)):
        for place in range(lists.counts[at]):
            lists.slots[at, place] = originals.order[lists.slots[at, place]]
    for at in range(len(chosen)):
        ahead = min(at + 2, len(chosen) - 1)
        for place in range(min(lists.counts[ahead], 32)):
            fetch_row(originals.rows, lists.slots[ahead, place])
        for place in range(lists.counts[at]):
            reduced[at, place] = _reduced_distance(originals, lists.slots[at, place], queries, chosen[at])
