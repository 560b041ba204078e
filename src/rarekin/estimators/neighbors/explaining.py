"""Each voter's vote by itself, where `Ballots` gives only their sums."""

import numpy as np

from rarekin.estimators.neighbors.weighting import Weights, vote_factors
from rarekin.estimators.voting import Array, Pairs, Voters


def pair_votes(voters: Voters, pairs: Pairs, weights: Weights, k: int) -> Array:
    """Only each query's first rows are weighed: the rest tie with the last of those."""
    counts = np.bincount(pairs.query)
    starts, ranks = counts.cumsum() - counts, np.arange(voters.rows_for(k))
    places = starts[:, None] + np.minimum(ranks, counts[:, None] - 1)
    factors = vote_factors(weights, pairs.distance[places], voters.repeats[pairs.row[places]], k)
    rank = np.minimum(np.arange(len(pairs.row)) - starts[pairs.query], ranks[-1])
    votes: Array = pairs.share * factors[pairs.query, rank]
    return votes
