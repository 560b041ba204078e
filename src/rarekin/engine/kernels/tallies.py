"""Adds up what each query's k nearest rows hold, for several k at once. Ties share the last places."""

from typing import NamedTuple

from rarekin.engine.compiler import kernel
from rarekin.engine.kernels.layout import Array


class Neighbours(NamedTuple):
    """Each of shape (queries, fetched), nearest first."""

    reduced: Array
    rows: Array
    repeats: Array
    factors: Array


@kernel
def tally(
    near: Neighbours, columns: Array, amounts: Array, shell_of: Array, shells: Array, ks: Array, sums: Array
) -> None:
    """Fill `sums`, of shape (ks + 2, queries, columns); the last two are scratch space.

    Row r holds `amounts[r, i]` in column `columns[r, i]`. Where rows beyond those fetched tie with the last,
    `shell_of` counts from 1 to the weighted sums of all that do, then their weight. The ks ascend.
    """
    n_fetched, n_columns, inside, tied = near.rows.shape[1], sums.shape[2], len(ks), len(ks) + 1
    for query in range(len(near.rows)):
        for column in range(n_columns):
            sums[inside, query, column] = 0.0
        weight, end, next_k = 0.0, 0, 0
        while next_k < len(ks):
            start, tied_weight = end, 0.0
            for column in range(n_columns):
                sums[tied, query, column] = 0.0
            while end < n_fetched and near.reduced[query, end] == near.reduced[query, start]:
                row, repeats = near.rows[query, end], near.repeats[query, end]
                vote = repeats * near.factors[query, end]
                for item in range(columns.shape[1]):
                    sums[tied, query, columns[row, item]] += vote * amounts[row, item]
                tied_weight, end = tied_weight + repeats, end + 1
            if end == n_fetched and shell_of[query]:
                tied_weight = shells[shell_of[query] - 1, n_columns]
                for column in range(n_columns):
                    sums[tied, query, column] = (
                        shells[shell_of[query] - 1, column] * near.factors[query, start]
                    )
            while next_k < len(ks) and (ks[next_k] <= weight + tied_weight or end == n_fetched):
                left = ks[next_k] - weight
                for column in range(n_columns):
                    whole = sums[tied, query, column]
                    share = whole * left / tied_weight if left < tied_weight else whole
                    sums[next_k, query, column] = sums[inside, query, column] + share
                next_k += 1
            weight += tied_weight
            for column in range(n_columns):
                sums[inside, query, column] += sums[tied, query, column]
