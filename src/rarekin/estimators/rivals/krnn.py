"""k rare-class nearest neighbours."""

from statistics import NormalDist
from typing import Any

import numpy as np

from rarekin.estimators.rivals.rows import Floats
from rarekin.estimators.rivals.walking import Side, WalkingRival, wilson_bound
from rarekin.estimators.validation import require_number


class KRNNClassifier(WalkingRival):
    """k rare-class nearest neighbours (Zhang et al. 2017), for two classes.

    The neighbourhood grows until it holds k positive rows, and then up to the next negative one. If positives
    are significantly commoner there than in the whole table, its negatives are discounted by the odds ratio.
    Rows at equal distances enter together.

    Parameters
    ----------
    n_neighbors : int, default=1
        k, the number of positive rows to take in; all of them if there are fewer.
    global_alpha, local_alpha : float, default=0.1
        The two-sided levels of the intervals for the positives' share of the table and of the neighbourhood.
    pos_label : label, default=None
        The positive class. None is the rarest.
    n_jobs : int, default=None
        The number of threads. None uses every CPU.

    Attributes
    ----------
    upper_share_ : float
        The upper end of the interval for the positives' share of the table.
    pos_label_ : label
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
    """

    def __init__(
        self,
        n_neighbors: int = 1,
        global_alpha: float = 0.1,
        local_alpha: float = 0.1,
        pos_label: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.global_alpha = global_alpha
        self.local_alpha = local_alpha
        self.pos_label = pos_label
        self.n_jobs = n_jobs

    def _prepare(self) -> None:
        require_number("global_alpha", self.global_alpha, most=1)
        require_number("local_alpha", self.local_alpha, most=1)
        super()._prepare()
        total = self._n_positive + self._n_negative
        share, z = self._n_positive / total, -NormalDist().inv_cdf(self.global_alpha / 2)
        self.upper_share_ = share + z * (share * (1 - share) / total) ** 0.5

    def _walk(self, queries: Floats) -> tuple[Side, Side]:
        k = min(self.n_neighbors, self._n_positive)
        kth = self._positives.weighted.kth(queries, k, n_jobs=self.n_jobs)
        negatives, border = self._negatives.counter.count(queries, kth, self.n_jobs)
        before_border = np.maximum(np.nextafter(border, 0), kth)
        return self._side(self._positives, queries, before_border), Side(kth, negatives)

    def _score(self, positives: Floats, negatives: Floats) -> Floats:
        size = positives + negatives
        lower_share = wilson_bound(positives / size, size, NormalDist().inv_cdf(self.local_alpha / 2))
        over_odds_ratio = (negatives / positives) * (self._n_positive / self._n_negative)
        negatives = negatives * np.where(lower_share > self.upper_share_, over_odds_ratio, 1)
        smoothing = 1 / (self._n_positive + self._n_negative)
        return (positives + smoothing) / (positives + negatives + 2 * smoothing)
