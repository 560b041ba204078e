"""Makes SMOTE's new rows, and adds them to a table of any kind."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from rarekin.engine.neighbors import NeighborIndex
from rarekin.estimators.neighborhoods import WeightedIndex
from rarekin.estimators.rivals.nominal import Schema
from rarekin.estimators.rivals.rows import Floats, Integers, distinct_rows, take_rows


class _Neighbours(NamedTuple):
    chosen: Integers  # For each new row, the neighbour that it moves towards.
    commonest: Integers  # For each rare row and nominal column, the value that wins the vote.


def extended(
    X: Any, schema: Schema, values: Floats, codes: Integers, rare: int, percentage: float, k: int, random: Any
) -> tuple[Any, Integers]:
    """The table with new rows of the class `rare` at its end, and the input row behind every row.

    `values` is the table as `schema` encodes it. A new row has its parent's gaps, and a lone row is copied.
    """
    members = np.flatnonzero(codes == rare)
    # Equal rows are searched once, so a class that is mostly copies costs no more than its distinct rows.
    rows, copies, order, sets = distinct_rows(values[members], codes[members], np.ones(len(members)))
    rows, each = members[rows], np.full(len(members), int(percentage // 100))
    each[random.choice(len(each), int(percentage % 100 * len(each) / 100), replace=False)] += 1
    origins = np.append(np.arange(len(codes)), np.repeat(members[order], each))
    if len(rows) == 1:
        return take_rows(X, origins), origins

    parents, numbers = np.repeat(sets, each), schema.number_columns(values.shape[1])
    # A gap in a nominal column is one more value, after those declared.
    nominal = np.zeros((len(values), len(schema.nominal)), dtype=np.int64)
    for place, (column, words) in enumerate(schema.nominal.items()):
        nominal[:, place] = np.nan_to_num(values[:, column], nan=len(words))
    points = np.hstack(
        [_filled(values[rows][:, numbers + schema.dates]), *(_spaced(v, codes, rows) for v in nominal.T)]
    )
    near = _neighbours(points, copies, min(k, len(members) - 1), nominal[rows], parents, random)

    start, end = values[rows[parents]][:, numbers], values[rows[near.chosen]][:, numbers]
    moved = start + random.random_sample(start.shape) * np.nan_to_num(end - start)
    new_numbers = dict(zip(numbers, np.vstack([values[:, numbers], moved]).T, strict=True))
    donors = {}
    for column, codes_of_rows, winners in zip(schema.nominal, nominal[rows].T, near.commonest.T, strict=True):
        seen, firsts = np.unique(codes_of_rows, return_index=True)
        donors[column] = np.append(
            np.arange(len(codes)), rows[firsts[np.searchsorted(seen, winners[parents])]]
        )
    return _assembled(X, origins, new_numbers, donors), origins


def _filled(numbers: Floats) -> Floats:
    """With the median in each gap, for the search alone. One column of zeros stands in for none."""
    numbers = numbers[:, ~np.isnan(numbers).all(axis=0)]
    if not numbers.size:
        return np.zeros((len(numbers), 1))
    gaps = np.isnan(numbers)
    return np.where(gaps, np.nanmedian(numbers, axis=0), numbers) if gaps.any() else numbers


def _spaced(column: Integers, codes: Integers, rows: Integers) -> Floats:
    """Coordinates for `rows` whose squared distance is the sum of |P(class | a) - P(class | b)|.

    Each class's shares lie along a line. With one coordinate for each step between neighbouring shares, set
    to the step's root once the value is past it, the squares of the differences add up to the gap.
    """
    counts = np.zeros((column.max() + 1, codes.max() + 1))
    np.add.at(counts, (column, codes), 1)
    coordinates = []
    for shares in (counts[column[rows]] / counts[column[rows]].sum(axis=1, keepdims=True)).T:
        levels = np.unique(shares)
        coordinates.append((shares[:, None] > levels[:-1]) * np.sqrt(np.diff(levels)))
    return np.hstack(coordinates)


def _neighbours(
    points: Floats, copies: Floats, k: int, nominal: Integers, parents: Integers, random: Any
) -> _Neighbours:
    """Draw and vote among each row's k nearest others. Rows tied at the k-th distance share what is left."""
    draws = random.random_sample(len(parents))
    found = _Neighbours(np.empty(len(parents), np.int64), np.empty_like(nominal))
    for batch in WeightedIndex(NeighborIndex(points), copies).pairs(points, k + 1):
        own = batch.queries.start + batch.query
        # The row is among its own k + 1 nearest. Take one copy of it out of the rows at distance 0.
        twins = batch.distance == 0
        others = np.bincount(batch.query, twins * copies[batch.row])[batch.query] - 1
        shared = (copies[batch.row] - (batch.row == own)) * np.minimum(1, k / np.maximum(others, 1))
        share = np.where(twins, shared, batch.share)

        # Sorted by row, so that the draws can't depend on how the search lists its results.
        shape = (batch.query.max() + 1, len(points))
        shares = sparse.csr_array((share, (batch.query, batch.row)), shape=shape)
        shares.eliminate_zeros()
        new = slice(*np.searchsorted(parents, [batch.queries.start, batch.queries.stop]))
        parent = parents[new] - batch.queries.start
        place = np.searchsorted(np.cumsum(shares.data), (parent + draws[new]) * k)
        found.chosen[new] = shares.indices[
            np.clip(place, shares.indptr[parent], shares.indptr[parent + 1] - 1)
        ]

        voter, queries = np.append(batch.query, np.arange(shape[0])), np.arange(len(points))[batch.queries]
        for column, value in enumerate(nominal.T):
            accumulator = np.append(share, np.ones(shape[0])), (voter, value[np.append(batch.row, queries)])
            votes = sparse.csr_array(accumulator)
            votes.data = votes.data.round(9)  # So that a tie between sums of shares goes to the first value.
            found.commonest[batch.queries, column] = votes.argmax(axis=1)
    return found


def _assembled(X: Any, origins: Integers, numbers: dict[int, Floats], donors: dict[int, Integers]) -> Any:
    """The rows `origins`, with some columns given as numbers and some taken from other rows."""
    if isinstance(X, np.ndarray):
        table = X[origins].astype(X.dtype if X.dtype.kind in "fO" or not numbers else np.float64)
        for column, values in numbers.items():
            table[:, column] = values
        for column, rows in donors.items():
            table[:, column] = X[rows, column]
        return table
    frame, original = (
        nw.from_native(take_rows(X, origins), eager_only=True),
        nw.from_native(X, eager_only=True),
    )
    names = frame.columns
    columns = [nw.new_series(names[c], v, backend=frame.implementation) for c, v in numbers.items()]
    columns += [nw.maybe_reset_index(original.get_column(names[c])[rows]) for c, rows in donors.items()]
    return frame.with_columns(*columns).to_native()
