"""Interventional Shapley values of any model, by antithetic permutation sampling.

A walk starts at a background row and takes on the query's columns one at a time. Each column is credited with
the change in score that it causes, so the credits add up to the query's score minus the background row's.
Every background row has one fixed permutation, walked both ways, which is exact for interactions of two
columns. What error remains comes mostly from the choice of background, so the budget goes to more rows.
"""

from collections.abc import Callable

import numpy as np

from rarekin import progress
from rarekin.arrays import Booleans, Floats, Integers

# For hybrid rows: the query, the background row, and which columns come from the query. Gives a score each.
HybridScorer = Callable[[Integers, Integers, Booleans], Floats]

_HYBRIDS_PER_QUERY = 1024
_MIN_BACKGROUND, _MAX_BACKGROUND = 16, 96
_CANDIDATES_PER_STRATUM = 64
_MAX_HYBRIDS, _MAX_CELLS = 1 << 15, 1 << 20  # In one call of the scorer.


def choose_background(scores: Floats, n_columns: int, weights: Floats | None = None) -> Integers:
    """Positions of rows that count equally, and whose mean score is near the weighted mean of `scores`.

    Rows are cut by score into strata of equal weight, and each stratum gives the row nearest its own mean.
    The fewer the columns, the shorter a walk, and the more strata there are.
    """
    size = int(np.clip(_HYBRIDS_PER_QUERY // (2 * n_columns), _MIN_BACKGROUND, _MAX_BACKGROUND))
    order = np.argsort(scores, kind="stable")
    totals = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    n_candidates = size * _CANDIDATES_PER_STRATUM
    quantiles = (np.arange(n_candidates) + 0.5) / n_candidates
    strata = order[np.searchsorted(totals, quantiles * totals[-1])].reshape(size, -1)
    gaps = np.abs(scores[strata] - scores[strata].mean(axis=1, keepdims=True))
    return np.asarray(strata[np.arange(size), gaps.argmin(axis=1)], np.int64)


def shapley_values(
    n_queries: int,
    n_columns: int,
    background_scores: Floats,
    differs: Callable[[slice], Booleans],
    score: HybridScorer,
) -> Floats:
    """(queries, columns): each row adds up to the query's score minus the mean of `background_scores`.

    `differs` takes a slice of the queries, and gives (queries, background, columns): where their values
    differ. Other columns cost nothing and get exactly 0. A query's values don't depend on the other queries.
    """
    n_background = len(background_scores)
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(n_columns), (n_background, 1)), axis=1)
    places = np.argsort(orders, axis=1)
    batch_size = int(np.clip(_MAX_CELLS // n_columns, 1, _MAX_HYBRIDS))

    def scores_of(query: Integers, row: Integers, step: Integers, is_reversed: bool) -> Floats:
        """Of the hybrids that have the query's columns up to `step`, or else those after it."""
        scores = np.empty(len(query))
        for start in range(0, len(query), batch_size):
            at = slice(start, start + batch_size)
            scores[at] = score(query[at], row[at], (places[row[at]] <= step[at, None]) != is_reversed)
        return scores

    values, block_size = np.zeros((n_queries, n_columns)), max(batch_size // (n_background * n_columns), 1)
    with progress.task("Finding reasons", n_queries) as advance:
        for start in range(0, n_queries, block_size):
            block = slice(start, min(start + block_size, n_queries))
            queries = np.arange(block.start, block.stop)
            query, row, step = np.nonzero(np.take_along_axis(differs(block), orders[None], axis=2))
            walk = query * n_background + row
            is_first, is_last = np.diff(walk, prepend=-1) != 0, np.diff(walk, append=-1) != 0
            inner = queries[query[~is_last]], row[~is_last], step[~is_last]
            with progress.watched_by(None):
                ends = scores_of(queries, np.zeros_like(queries), np.full_like(queries, n_columns), False)
                # The reversed walk visits the complements of the forward walk's hybrids.
                whole = ends[query] - background_scores[row]
                after = whole.copy()
                after[~is_last] = scores_of(*inner, False) - scores_of(*inner, True)
            credits = (after - np.where(is_first, -whole, np.roll(after, 1))) / (2 * n_background)
            np.add.at(values, (queries[query], orders[row, step]), credits)
            advance(len(queries))
    return values
