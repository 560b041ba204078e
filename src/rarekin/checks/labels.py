"""Finds the training labels that are likeliest to be wrong."""

from typing import NamedTuple

import numpy as np
from sklearn.isotonic import IsotonicRegression

from rarekin.core.arrays import Floats, Integers

_TIE_BREAK = 0.001


_CONFIDENT = 0.95


class LabelIssues(NamedTuple):
    """The samples whose labels are in doubt, the most doubtful first."""

    samples: Integers
    likelier: Integers  # The class that each looks like.
    confidence: Floats  # The out-of-fold probability of its own label.


def isotonic_calibration(proba: Floats, codes: Integers, weights: Floats | None = None) -> Floats:
    """Each class's probability as the rate at which it is really the label. Rows of NaN stay so.

    Where a class turns up at any score, even its lowest-scoring samples are no great surprise.
    """
    rows, calibrated = ~np.isnan(proba).any(axis=1), np.array(proba, dtype=np.float64)
    for code, scores in enumerate(calibrated[rows].T):
        rates = IsotonicRegression().fit_transform(
            scores, codes[rows] == code, sample_weight=None if weights is None else weights[rows]
        )
        calibrated[rows, code] = rates + _TIE_BREAK * scores
    return np.asarray(calibrated / calibrated.sum(axis=1, keepdims=True))


def label_issues(oof_proba: Floats, codes: Integers, weights: Floats | None = None) -> LabelIssues:
    """Samples that look like another class, ranked by self-confidence. Rows of NaN are passed over.

    As in confident learning (Northcutt, Jiang and Chuang, 2021), a sample looks like another class if that
    gets at least the mean probability of its own samples, or 0.95. It must also be the likeliest class.
    """
    rows = np.flatnonzero(~np.isnan(oof_proba).any(axis=1))
    proba, codes = oof_proba[rows], codes[rows]
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    own, likeliest = proba[np.arange(len(rows)), codes], proba.argmax(axis=1)
    totals = np.bincount(codes, weights, proba.shape[1])
    means = np.bincount(codes, weights * own, proba.shape[1]) / np.maximum(totals, 1e-300)
    found = np.flatnonzero(
        (proba.max(axis=1) > own) & (proba.max(axis=1) >= means.clip(max=_CONFIDENT)[likeliest])
    )
    found = found[np.argsort(own[found], kind="stable")]
    return LabelIssues(rows[found], likeliest[found], own[found])
