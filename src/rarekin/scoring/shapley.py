"""Interventional Shapley values of any model, by antithetic permutation sampling.

A walk starts at a background row and takes on the query's columns one at a time. Each column is credited with
the change in score that it causes, so the credits add up to the query's score minus the background row's.
Every background row has one fixed permutation, walked both ways, which is exact for interactions of two
columns. What error remains comes mostly from the choice of background, so the budget goes to more rows.

A score costs time in proportion to the columns, so a long walk is scored at a bounded number of steps: evenly
spaced ones, and then, round by round, those on each side of the columns that seem to matter most. These
columns get the credit that a whole walk would give. The others share the change between two scored steps.
"""

from collections.abc import Callable

import numpy as np

from rarekin.core import progress
from rarekin.core.arrays import Array, Booleans, Floats, Integers

# For hybrid rows: the query, the background row, and which columns come from the query. Gives a score each.
HybridScorer = Callable[[Integers, Integers, Booleans], Floats]

_HYBRIDS_PER_QUERY = 1024
_MIN_BACKGROUND, _MAX_BACKGROUND = 16, 96
_CANDIDATES_PER_STRATUM = 64
_BALANCED_FEATURES, _QUANTILES = 24, (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)
_SCORE_WEIGHT, _EXCHANGE_ROUNDS = 3.0, 3
_MAX_HYBRIDS, _MAX_CELLS = 1 << 15, 1 << 20  # In one call of the scorer.
_EVEN_STEPS, _ROUNDS, _COLUMNS_PER_ROUND = 48, 9, 8
_MAX_STEPS = _EVEN_STEPS + 2 * _ROUNDS * _COLUMNS_PER_ROUND


def choose_background(
    scores: Floats, features: Array, n_columns: int, weights: Floats | None = None
) -> Integers:
    """Positions of rows that count equally, and are like all the rows in mean score and in their `features`.

    Rows are cut by score into strata of equal weight, and each stratum gives one. The fewer the columns, the
    shorter a walk, and the more strata there are. The rows are exchanged within their strata until the shares
    above the main features' quantiles are balanced too, which halves the error of the Shapley values.
    """
    size = int(np.clip(_HYBRIDS_PER_QUERY // (2 * n_columns), _MIN_BACKGROUND, _MAX_BACKGROUND))
    order = np.argsort(scores, kind="stable")
    totals = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    n_candidates = size * _CANDIDATES_PER_STRATUM
    quantiles = (np.arange(n_candidates) + 0.5) / n_candidates
    strata = order[np.searchsorted(totals, quantiles * totals[-1])].reshape(size, -1)
    moments = _moments(scores, features)[strata]
    gaps, each = moments - moments.mean(axis=1, keepdims=True), np.arange(size)
    chosen = np.abs(gaps[:, :, 0]).argmin(axis=1)
    for stratum in np.tile(each, _EXCHANGE_ROUNDS):
        others = gaps[each, chosen].sum(axis=0) - gaps[stratum, chosen[stratum]]
        # Rounded, so that ties fall alike on every CPU.
        chosen[stratum] = ((gaps[stratum] + others) ** 2).sum(axis=1).round(9).argmin()
    return np.asarray(strata[each, chosen], np.int64)


def _moments(scores: Floats, features: Array) -> Floats:
    """The score, then whether each of the features that follow it most is above each of its quantiles."""
    scores = (scores - scores.mean()) / (scores.std() + 1e-12)
    centred = features - features.mean(axis=0, dtype=np.float64)
    strengths = np.abs(scores @ centred) / (np.linalg.norm(centred, axis=0) + 1e-12)
    main = features[:, np.argsort(-strengths.round(6), kind="stable")[:_BALANCED_FEATURES]]
    is_above = (main[:, None] > np.quantile(main, _QUANTILES, axis=0, method="nearest")).reshape(
        len(main), -1
    )
    return np.column_stack([_SCORE_WEIGHT * scores, is_above / np.sqrt(is_above.var(axis=0).sum() or 1)])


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

    def values_of(block: slice) -> Floats:
        queries = np.arange(block.start, block.stop)
        query, row, step = np.nonzero(np.take_along_axis(differs(block), orders[None], axis=2))
        walk, cell = query * n_background + row, query * n_columns + orders[row, step]
        is_first, is_last = np.diff(walk, prepend=-1) != 0, np.diff(walk, append=-1) != 0
        ends = scores_of(queries, np.zeros_like(queries), np.full_like(queries, n_columns), False)
        whole = ends[query] - background_scores[row]

        def by_column(amounts: Floats) -> Array:
            return np.bincount(cell, amounts, len(queries) * n_columns).reshape(-1, n_columns)

        after, is_scored, is_wanted = whole.copy(), is_last, _even_steps(walk)
        for _ in range(1 + _ROUNDS):
            new = is_wanted & ~is_scored
            inner, is_scored = (queries[query[new]], row[new], step[new]), is_scored | new
            # The reversed walk visits the complements of the forward walk's hybrids.
            after[new] = scores_of(*inner, False) - scores_of(*inner, True)
            stops = np.flatnonzero(is_scored)
            sizes = np.diff(stops, prepend=-1)
            before = np.where(is_first[stops + 1 - sizes], -whole[stops], np.roll(after[stops], 1))
            credits = ((after[stops] - before) / (2 * n_background * sizes)).repeat(sizes)
            if is_scored.all():
                break
            shared = by_column(credits * (sizes > 1).repeat(sizes))
            is_chosen = _largest(np.abs(shared)).ravel()[cell]
            is_wanted = is_chosen | np.roll(is_chosen, -1)
        return by_column(credits)

    values, block_size = np.zeros((n_queries, n_columns)), max(batch_size // (n_background * n_columns), 1)
    with progress.task("Finding reasons", n_queries) as advance:
        for start in range(0, n_queries, block_size):
            block = slice(start, min(start + block_size, n_queries))
            with progress.watched_by(None):
                values[block] = values_of(block)
            advance(block.stop - start)
    return values


def _even_steps(walk: Integers) -> Booleans:
    """Every step of a short walk, and evenly spaced ones of a long one. `walk` has each step's, ascending."""
    lengths, position = np.bincount(walk)[walk], np.arange(len(walk)) - walk.searchsorted(walk)
    return np.asarray((lengths <= _MAX_STEPS) | ((position + 1) * _EVEN_STEPS % lengths < _EVEN_STEPS))


def _largest(amounts: Floats) -> Booleans:
    """Marks one round's columns for each query, leaving out those whose amount is 0."""
    ranks = np.argsort(-amounts, axis=1, kind="stable").argsort(axis=1)
    return np.asarray((ranks < _COLUMNS_PER_ROUND) & (amounts > 0))
