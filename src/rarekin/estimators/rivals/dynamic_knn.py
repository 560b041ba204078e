"""KRNN and PNN: neighbourhoods that grow until they hold a number of positive samples."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from sklearn.utils import Tags

from rarekin.core.arrays import Floats, Integers, Label
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.estimators.explanations import WeightedPairs
from rarekin.estimators.neighborhoods import PAIR_BUDGET
from rarekin.estimators.rivals.knn_base import IndexedSubset, NeighborRival
from rarekin.estimators.validation import require_number
from rarekin.scoring.metrics import wilson_interval


class ClassNeighborhood(NamedTuple):
    """For each query, the squared radius of its neighbourhood in one class, and the weight inside that."""

    radii: Floats
    weight: Floats


class DynamicKNN(NeighborRival):
    """Each class has its own index, so a neighbourhood is a few counts and minima, however large it is."""

    @abstractmethod
    def _neighborhoods(self, queries: Floats) -> tuple[ClassNeighborhood, ClassNeighborhood]:
        """The positive and the negative part of each query's neighbourhood."""

    @abstractmethod
    def _score(self, positives: Floats, negatives: Floats) -> Floats:
        """The positive class's score, from the weights in the neighbourhood."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _prepare(self) -> None:
        if len(self.classes_) > 2:
            raise RarekinError(
                f"Only binary classification is supported. The target has {len(self.classes_)} classes: "
                "set one against the rest, as --positive LABEL does."
            )
        super()._prepare()
        is_positive = self._codes[self._order] == self._positive
        self._positives = IndexedSubset(self._X, self._repeats, self._order[is_positive], self.n_jobs)
        self._negatives = IndexedSubset(self._X, self._repeats, self._order[~is_positive], self.n_jobs)
        self._n_positive = float(self._class_weights[self._positive])
        self._n_negative = float(self._class_weights[1 - self._positive])

    def _count_within(self, rows: IndexedSubset, queries: Floats, radii: Floats) -> ClassNeighborhood:
        return ClassNeighborhood(radii, rows.counter.count(queries, radii, self.n_jobs)[0])

    def _probabilities(self, queries: Floats) -> Floats:
        positive, negative = self._neighborhoods(queries)
        score = self._score(positive.weight, negative.weight)
        return np.column_stack([1 - score, score] if self._positive else [score, 1 - score])

    def _shares(self, queries: Floats, n: int | None) -> Iterator[WeightedPairs]:
        """A neighbourhood may hold most of the table, so only its `n` nearest of each class are fetched."""
        sides = self._neighborhoods(queries)
        sizes = (
            np.minimum(sides[0].weight + sides[1].weight, len(self._X))
            if n is None
            else min(2 * n, len(self._X))
        )
        ends = np.cumsum(np.broadcast_to(sizes, len(queries)))
        starts = np.flatnonzero(np.diff(ends // PAIR_BUDGET, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(queries)]):
            parts = []
            for rows, side in zip((self._positives, self._negatives), sides, strict=True):
                query, found, reduced = self._inside(rows, queries[start:stop], side.radii[start:stop], n)
                query += start
                parts.append((query, rows.rows[found], rows.repeats[found] / side.weight[query], reduced))
            query, row, share, reduced = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((reduced, query))
            yield query[order], row[order], share[order]

    def _inside(
        self, rows: IndexedSubset, queries: Floats, radii: Floats, n: int | None
    ) -> tuple[Integers, Integers, Floats]:
        """Pairs of a query and an index in `rows`, with their squared distances."""
        index = rows.weighted.index
        if n is None:
            bounds, found, reduced = index.within(queries, radii, self.n_jobs)
            return np.repeat(np.arange(len(queries)), np.diff(bounds)), found, reduced
        reduced, found = index.nearest(queries, min(n, index.n_rows), self.n_jobs)
        inside = reduced <= radii[:, None]
        return np.nonzero(inside)[0], found[inside], reduced[inside]


class KRNNClassifier(DynamicKNN):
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

    See Also
    --------
    PNNClassifier : An earlier rule of the same kind.
    rarekin.DNNClassifier : Grows its neighbourhood in a space of class densities.

    References
    ----------
    .. [1] X. Zhang, Y. Li, R. Kotagiri, L. Wu, Z. Tari and M. Cheriet, "KRNN: k rare-class nearest
       neighbour classification", Pattern Recognition 62, 2017.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [8], [9]], ["ok"] * 6 + ["fault"] * 2
    >>> KRNNClassifier().fit(X, y).predict([[1.5], [8.5]]).tolist()
    ['ok', 'fault']
    """

    def __init__(
        self,
        n_neighbors: int = 1,
        global_alpha: float = 0.1,
        local_alpha: float = 0.1,
        pos_label: Label | None = None,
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

    def _neighborhoods(self, queries: Floats) -> tuple[ClassNeighborhood, ClassNeighborhood]:
        k = min(self.n_neighbors, self._n_positive)
        kth = self._positives.weighted.kth(queries, k, n_jobs=self.n_jobs)
        negatives, border = self._negatives.counter.count(queries, kth, self.n_jobs)
        before_border = np.maximum(np.nextafter(border, 0), kth)
        return self._count_within(self._positives, queries, before_border), ClassNeighborhood(kth, negatives)

    def _score(self, positives: Floats, negatives: Floats) -> Floats:
        size = positives + negatives
        lower_share = wilson_interval(positives, size, -NormalDist().inv_cdf(self.local_alpha / 2))[0]
        over_odds_ratio = (negatives / positives) * (self._n_positive / self._n_negative)
        negatives = negatives * np.where(lower_share > self.upper_share_, over_odds_ratio, 1)
        smoothing = 1 / (self._n_positive + self._n_negative)
        return (positives + smoothing) / (positives + negatives + 2 * smoothing)


class PNNClassifier(DynamicKNN):
    """Positive-biased nearest neighbours (Zhang and Li 2013), for two classes.

    The neighbourhood grows until it holds enough positive rows for a majority of k. If its share of negatives
    is significantly below the whole table's, it counts as if it had only k rows. Rows at equal distances
    enter together.

    Parameters
    ----------
    n_neighbors : int, default=3
        k, which should be odd. It shrinks if the table has too few positive rows for a majority.
    alpha : float, default=0.1
        The one-sided level of the bounds on the share of negatives.
    pos_label : label, default=None
        The positive class. None is the rarest.
    n_jobs : int, default=None
        The number of threads. None uses every CPU.

    Attributes
    ----------
    upper_share_ : float
        The upper bound on the negatives' share of the table.
    pos_label_ : label
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    See Also
    --------
    KRNNClassifier : A later rule of the same kind.

    References
    ----------
    .. [1] X. Zhang and Y. Li, "A positive-biased nearest neighbour algorithm for imbalanced
       classification", 2013.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [8], [9]], ["ok"] * 6 + ["fault"] * 2
    >>> PNNClassifier().fit(X, y).predict([[1.5], [8.5]]).tolist()
    ['ok', 'fault']
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        alpha: float = 0.1,
        pos_label: Label | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.pos_label = pos_label
        self.n_jobs = n_jobs

    def _finish_fit(self) -> None:
        if self.n_neighbors % 2 == 0:
            note(
                f"With an even n_neighbors ({self.n_neighbors}), PNN's correction gives a score of exactly "
                "0.5, which flags nothing. Choose an odd number."
            )

    def _prepare(self) -> None:
        require_number("alpha", self.alpha, most=0.5)
        super()._prepare()
        total = self._n_positive + self._n_negative
        self._z = -NormalDist().inv_cdf(self.alpha)
        self.upper_share_ = float(wilson_interval(np.array(self._n_negative), np.array(total), self._z)[1])
        self._k: float = self.n_neighbors
        self._half: float = (self.n_neighbors + 1) // 2
        if self._half > self._n_positive:
            self._half, self._k = self._n_positive, max(2 * self._n_positive - 1, self._n_positive)

    def _neighborhoods(self, queries: Floats) -> tuple[ClassNeighborhood, ClassNeighborhood]:
        radii = self._positives.weighted.kth(queries, self._half, n_jobs=self.n_jobs)
        return self._count_within(self._positives, queries, radii), self._count_within(
            self._negatives, queries, radii
        )

    def _score(self, positives: Floats, negatives: Floats) -> Floats:
        size = positives + negatives
        corrected = (size > self._k) & (wilson_interval(negatives, size, self._z)[1] < self.upper_share_)
        # Ties can bring in more positives than were asked for, and the correction must never lower the score.
        return np.maximum(positives / size, np.where(corrected, self._half / self._k, 0))
