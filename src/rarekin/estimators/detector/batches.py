"""Chooses a batch of rows to review: the most suspect, spread over different cases."""

from collections.abc import Callable

import numpy as np

from rarekin.core.arrays import Floats, Integers

# Each listed row takes so much off the log odds of its near-copies: rows within about this distance.
_COPY_PENALTY, _COPY_DISTANCE = 1.0, 0.05
# While exploring, it takes this much more off all rows within about this share of the median distance.
_EXPLORING_PENALTY, _EXPLORING_DISTANCE = 2.0, 0.45
# Exploring stops at this share of positives among the verdicts, and is halved by this many positives.
_GOOD_SHARE, _MANY_POSITIVES = 0.5, 30
# Distances are measured from this many rows at a time, so that a long list needs no square matrix.
_AT_ONCE = 100


def exploration(verdicts: Integers) -> float:
    """1 until a positive is known. It falls as the verdicts say yes."""
    n_positives, n_verdicts = np.count_nonzero(verdicts == 1), np.count_nonzero(verdicts >= 0)
    shortfall = max(1 - n_positives / (n_verdicts + 1) / _GOOD_SHARE, 0)
    return float(shortfall / (1 + n_positives / _MANY_POSITIVES))


def diverse_batch(
    log_odds: Floats, distances: Callable[[Integers], Floats], n: int, exploring: float
) -> Integers:
    """Greedy selection with local penalties. `distances` gives those from some of the rows to all of them."""
    values, chosen = log_odds.copy(), np.empty(min(n, len(log_odds)), np.int64)
    some = np.arange(0, len(values), 1 + len(values) // _AT_ONCE)
    reach = _EXPLORING_DISTANCE * np.median(distances(some)) + 1e-9
    known: dict[int, Floats] = {}
    for at in range(len(chosen)):
        chosen[at] = best = int(values.argmax())
        if best not in known:
            likely = np.argsort(-values, kind="stable")[:_AT_ONCE]
            known = dict(zip(likely.tolist(), distances(likely), strict=True))
        values -= _COPY_PENALTY * np.exp(-((known[best] / _COPY_DISTANCE) ** 2))
        values -= exploring * _EXPLORING_PENALTY * np.exp(-((known[best] / reach) ** 2))
        values[best] = -np.inf
    return chosen
