"""What KRNN and PNN share: a walk outwards from the query that ends at a number of positive rows."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.utils import Tags

from rarekin.errors import RarekinError
from rarekin.estimators.rivals.neighbourly import Electorate, NeighbourRival, Shares
from rarekin.estimators.rivals.rows import Floats, Integers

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
        return Side(reach, rows.counter.count(queries, reach, self.n_jobs)[0])

    def _probabilities(self, queries: Floats) -> Floats:
        positive, negative = self._walk(queries)
        score = self._score(positive.weight, negative.weight)
        return np.column_stack([1 - score, score] if self._positive else [score, 1 - score])

    def _shares(self, queries: Floats, n: int | None) -> Iterator[Shares]:
        """A neighbourhood may hold most of the table, so only its `n` nearest of each class are fetched."""
        sides = self._walk(queries)
        sizes = (
            np.minimum(sides[0].weight + sides[1].weight, len(self._X))
            if n is None
            else min(2 * n, len(self._X))
        )
        ends = np.cumsum(np.broadcast_to(sizes, len(queries)))
        starts = np.flatnonzero(np.diff(ends // _PAIRS_AT_ONCE, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(queries)]):
            parts = []
            for rows, side in zip((self._positives, self._negatives), sides, strict=True):
                query, found, reduced = self._inside(rows, queries[start:stop], side.reach[start:stop], n)
                query += start
                parts.append((query, rows.rows[found], rows.repeats[found] / side.weight[query], reduced))
            query, row, share, reduced = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((reduced, query))
            yield Shares(query[order], row[order], share[order])

    def _inside(
        self, rows: Electorate, queries: Floats, reach: Floats, n: int | None
    ) -> tuple[Integers, Integers, Floats]:
        """Pairs of a query and a place in `rows`, with their squared distances."""
        index = rows.weighted.index
        if n is None:
            bounds, found, reduced = index.within(queries, reach, self.n_jobs)
            return np.repeat(np.arange(len(queries)), np.diff(bounds)), found, reduced
        reduced, found = index.nearest(queries, min(n, index.n_rows), self.n_jobs)
        inside = reduced <= reach[:, None]
        return np.nonzero(inside)[0], found[inside], reduced[inside]
