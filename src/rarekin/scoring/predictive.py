"""What held-out scores foretell for a new batch of a given size: a posterior predictive check."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from rarekin.core.arrays import Floats, Integers
from rarekin.scoring.metrics import BinaryMetrics, Scores
from rarekin.scoring.out_of_fold import HeldOut

_TAIL = 0.01  # For each figure. They are correlated, so about 3% of batches fall short in any.
# The number of simulated batches, at least and at most, and the work that they may take in all.
_DRAWS = (100, 400)
_CELLS_DRAWN = 20_000_000


def predictive_bounds(
    held_out: HeldOut, decisions: Integers, codes: Sequence[int], n_rows: float, top: int | None = None
) -> tuple[Scores, Scores]:
    """The held-out scores, averaged over the classes `codes`, and their 1% quantiles in a batch of `n_rows`.

    Each simulated batch is a Poisson sample from a Bayesian bootstrap of the held-out samples, so the bounds
    allow for chance on both sides. With `top`, that many of a batch's samples are flagged instead.
    """
    # A bootstrap can't draw what it never saw, so it also gets one false alarm and one miss, at the extremes.
    problems = [
        BinaryMetrics(
            np.append(held_out.codes == code, [False, True]),
            np.append(decisions == code, [True, False]),
            np.append(held_out.proba[:, code], [2, -1]),
        )
        for code in codes
    ]
    own = np.arange(len(decisions)) if held_out.units is None else held_out.units
    units = np.append(own, own.max() + np.array([1, 2]))
    is_grouped = held_out.basis == "groups"
    weights = np.append(
        held_out.weights, [np.median(np.bincount(own, held_out.weights)) if is_grouped else 1] * 2
    )
    scale = n_rows / held_out.weights.sum()

    def batch() -> Floats:
        rates = scale * random.exponential(size=units.max() + 1)
        if is_grouped:  # New groups arrive whole.
            return np.asarray(weights * random.poisson(rates)[units])
        return np.asarray(random.poisson(weights * rates[units]), np.float64)

    random = np.random.default_rng(0)
    n_draws = int(np.clip(_CELLS_DRAWN // (len(units) * len(codes)), *_DRAWS))
    batches = chain([np.append(scale * held_out.weights, [0, 0])], (batch() for _ in range(n_draws)))
    scores = [[problem.scores(each, top) for problem in problems] for each in batches]
    means = np.ma.masked_invalid(scores).mean(axis=1)
    # A figure that is undefined in every batch has no bound.
    bounds = [np.quantile(draws.compressed(), _TAIL) if draws.count() else 0 for draws in means[1:].T]
    return Scores(*means[0].filled(np.nan).tolist()), Scores(*map(float, bounds))
