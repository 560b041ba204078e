"""Two-sample comparisons: the population stability index, and tests that hold for small, skewed samples.

Counts may be fractional. A weighted sample is first scaled to its effective size.
"""

import numpy as np
from scipy.special import chdtrc, xlogy

from rarekin.core.arrays import Floats, Integers

N_BINS = 10

_TILTS = np.outer([-1, 1], np.geomspace(1e-3, 30, 32)).ravel()


def effective_weights(weights: Floats) -> Floats:
    """The weights, scaled so that they sum to Kish's effective sample size."""
    relative = weights / weights.max()
    return np.asarray(relative * relative.sum() / (relative**2).sum())


def bin_starts(counts: Floats) -> Integers:
    """Given the counts of sorted values: the index at which each of up to `N_BINS` equal bins starts.

    A dominant value, such as the 0 of most debts, counts for little, so the others still fill several bins.
    """
    others = np.sort(counts)[:-1].sum()
    capped = np.minimum(counts, others / (N_BINS - 2)) if others else counts
    centres = (capped.cumsum() - capped / 2) / capped.sum()
    return np.flatnonzero(np.diff(np.floor(centres * N_BINS), prepend=-1))


def psi_terms(reference: Floats, current: Floats) -> Floats:
    """Each bin's part in the population stability index, from the two samples' counts.

    An empty bin counts as half a row, or as the other sample's share if that is less.
    """
    p, q = reference / reference.sum(), current / current.sum()
    p, q = (
        np.maximum(p, np.minimum(0.5 / max(reference.sum(), 1), q)),
        np.maximum(q, np.minimum(0.5 / max(current.sum(), 1), p)),
    )
    return np.asarray(xlogy(q - p, q) - xlogy(q - p, p))


def homogeneity_p_value(reference: Floats, current: Floats) -> float:
    """The G-test that two samples' counts come from one distribution."""
    table = np.array([reference, current])[:, reference + current > 0]
    if table.shape[1] < 2:
        return 1.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(chdtrc(table.shape[1] - 1, max(0, 2 * xlogy(table, table / expected).sum())))


def mean_p_value(scores: Floats, reference: Floats, current: Floats) -> float:
    """The test that two samples, given as counts of each score, have one mean.

    It is the likelihood ratio of exponential tilts of the pooled sample. Unlike the t-test it keeps its
    level far into the tail when the scores are skewed, as the risks of a rare class are.
    """
    scores, reference, current = (each[reference + current > 0] for each in (scores, reference, current))
    if not (reference.any() and current.any() and np.ptp(scores)):
        return 1.0
    pooled = (reference + current) / (reference + current).sum()
    centred = scores / np.abs(scores).max()
    centred -= pooled @ centred
    standard = centred / np.sqrt(pooled @ centred**2)
    exponents = np.outer(_TILTS, standard)
    largest = exponents.max(axis=1)
    cumulants = largest + np.log(np.exp(exponents - largest[:, None]) @ pooled)
    statistic = sum(
        2 * max(0, (_TILTS * (counts @ standard) - counts.sum() * cumulants).max())
        for counts in (reference, current)
    )
    return float(chdtrc(1, statistic))
