"""Weighted summaries of a column that are the same, bit for bit, in any row order."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Summary(NamedTuple):
    median: float
    mean: float
    deviation: float
    varies: bool
    has_gaps: bool


def summarise(values: Floats, weights: Floats | None) -> Summary:
    """The median, and the mean and standard deviation once the median fills the gaps."""
    mass: NDArray[Any]
    if weights is None:
        distinct, counts = np.unique(values, return_counts=True)
        mass = counts.astype(np.float64)
    else:
        order = np.argsort(weights)
        distinct, places = np.unique(values[order], return_inverse=True)
        mass = np.bincount(places, weights[order])
    has_gaps = bool(np.isnan(distinct[-1]))
    known = len(distinct) - has_gaps
    if known < 2:
        only = float(distinct[0]) if known else 0.0
        return Summary(only, only, 1.0, False, has_gaps and known > 0)

    below = np.cumsum(mass[:known])
    lower = distinct[np.searchsorted(below, below[-1] / 2, side="left")]
    upper = distinct[np.searchsorted(below, below[-1] / 2, side="right")]
    median = float(lower / 2 + upper / 2)
    distinct[known:] = median

    # In units of the largest value, so that squares neither overflow nor vanish.
    unit = max(-distinct[0], distinct[known - 1])
    scaled, shares = distinct / unit, mass / mass.sum()
    mean = (scaled * shares).sum()
    deviation = np.sqrt(((scaled - mean) ** 2 * shares).sum())
    return Summary(median, float(mean * unit), float(deviation * unit) or 1.0, True, has_gaps)


def count_words(
    words: list[str | None], codes: NDArray[np.integer], weights: Floats | None
) -> dict[str | None, float]:
    """The weight of each of `words` that occurs, where `codes` are places among them."""
    if weights is not None:
        order = np.argsort(weights)
        codes, weights = codes[order], weights[order]
    counts: dict[str | None, float] = {}
    for word, count in zip(words, np.bincount(codes, weights, len(words)).tolist(), strict=True):
        if count:
            counts[word] = counts.get(word, 0) + count
    return counts


def commonest(counts: dict[str, float], most: int) -> list[str]:
    """At most `most` words, sorted. Those tied at the cut all go, so a column of ids keeps none."""
    cut = sorted(counts.values(), reverse=True)[most] if len(counts) > most else 0
    return sorted(word for word, count in counts.items() if count > cut)
