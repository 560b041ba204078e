"""What KRNN and PNN share: a walk outwards from the query that ends at a number of positive rows."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.utils import Tags

from rarekin.errors import RarekinError
from rarekin.estimators.rivals.neighbourly import Electorate, NeighbourRival, Votes
from rarekin.estimators.rivals.rows import Floats

_PAIRS_AT_ONCE = 2_000_000


class Side(NamedTuple):
    """For each query, how far its neighbourhood reaches into one class, and the weight that it takes in."""

    reach: Floats
    weight: Floats


def wilson_bound(share: Floats | float, n: Floats | float, z: float) -> Floats:
    """The upper end of Wilson's interval for a share of n rows; the lower end if z is negative."""
    spread = np.sqrt(share * (1 - share) / n + z * z / (4 * n * n))
    return np.asarray((share + z * z / (2 * n) + z * spread) / (1 + z * z / n))


class WalkingRival(NeighbourRival):
    """Each class has its own index, so a walk is a few counts and minima, however many rows it passes."""

    @abstractmethod
    def _walk(self, queries: Floats) -> tuple[Side, Side]:
        """The positive and the negative side of each query's neighbourhood."""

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
        self._positives = Electorate(self._X, self._repeats, self._order[is_positive], self.n_jobs)
        self._negatives = Electorate(self._X, self._repeats, self._order[~is_positive], self.n_jobs)
        self._n_positive = float(self._class_weights[self._positive])
        self._n_negative = float(self._class_weights[1 - self._positive])

    def _side(self, rows: Electorate, queries: Floats, reach: Floats) -> Side:
        inside, on = rows.index.sums_within(queries, reach, rows.repeats[:, None], n_jobs=self.n_jobs)
        return Side(reach, (inside + on)[:, 0])

    def _probabilities(self, queries: Floats) -> Floats:
        positive, negative = self._walk(queries)
        score = self._score(positive.weight, negative.weight)
        return np.column_stack([1 - score, score] if self._positive else [score, 1 - score])

    def _votes(self, queries: Floats) -> Iterator[Votes]:
        sides = self._walk(queries)
        sizes = np.minimum(sides[0].weight + sides[1].weight, len(self._X))
        starts = np.flatnonzero(np.diff(np.cumsum(sizes) // _PAIRS_AT_ONCE, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(queries)]):
            run, query, row = slice(start, stop), [], []
            for rows, side in zip((self._positives, self._negatives), sides, strict=True):
                bounds, found, _ = rows.index.within(queries[run], side.reach[run], n_jobs=self.n_jobs)
                query.append(np.repeat(np.arange(stop - start), np.diff(bounds)))
                row.append(rows.rows[found])
            voters = np.concatenate(row)
            yield Votes(run, np.concatenate(query), voters, self._repeats[voters])
