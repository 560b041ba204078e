"""Features for small, dense pockets of a class, which trees can't carve out: its rate among near samples.

A pocket is a few features, in whose ranks the neighbours are searched. `pocket_search` chooses them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.neighbors import NeighborIndex
from rarekin.engine.threads import gen_batches
from rarekin.estimators.rare.cross_fitting import N_FOLDS
from rarekin.estimators.rare.features import FeatureTransform, Points, ranks_of, values_of
from rarekin.estimators.rare.training_set import TrainingSet

# A neighbour's weight falls by e for every so many nearer samples. One more rate is that of the very point.
_SIZES = (1, 4, 12)
N_RATES = len(_SIZES) + 1
_N_NEIGHBORS = 32
_ROWS_IN_A_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class NeighborRates:
    """The rate of the class `code` near a point, by the ranks of these `features`.

    Samples that are equal in them form one site, so that ties among them favour none.
    """

    train: TrainingSet
    features: Integers
    code: int

    def rates(self, points: Points, n_jobs: int | None) -> Floats:
        """(points, N_RATES)."""
        found = []
        for block in gen_batches(len(points), _ROWS_IN_A_BLOCK):
            squares, sites = self._nearest(ranks_of(points[block])[:, self.features], n_jobs)
            found.append(self._smoothed(self._totals[:, sites], squares[:, 0] == 0))
        return np.concatenate(found)

    def out_of_fold(self, folds: Integers, n_jobs: int | None) -> Floats:
        """The samples' own rates, from the other folds."""
        index, site = self._sites
        cells = np.array(
            [np.bincount(site * N_FOLDS + folds, own, index.n_rows * N_FOLDS) for own in self._terms]
        )
        others = (self._totals.repeat(N_FOLDS, axis=1) - cells).clip(0)
        nearest = self._nearest(index.rows, n_jobs)[1] * N_FOLDS
        blocks = gen_batches(len(site), _ROWS_IN_A_BLOCK)
        return np.concatenate(
            [self._smoothed(others[:, nearest[site[block]] + folds[block, None]], True) for block in blocks]
        )

    def remoteness(self, points: Points) -> Floats:
        """(points, samples): the log of the distance, in units of the largest neighbourhood's radius."""
        distances = cdist(*(ranks_of(own)[:, self.features] for own in (points, self.train.rows)))
        last = min(_SIZES[-1], distances.shape[1]) - 1
        return np.asarray(np.log1p(distances / (np.partition(distances, last, axis=1)[:, [last]] + 1e-2)))

    def _nearest(self, queries: Array, n_jobs: int | None) -> tuple[Array, Array]:
        index = self._sites[0]
        return index.nearest(queries.astype(np.float64), min(_N_NEIGHBORS, index.n_rows), n_jobs)

    def _smoothed(self, totals: Floats, is_at_site: Any) -> Floats:
        """From the `_terms` of each point's nearest sites. The base rate counts as one more sample."""
        counts, weights, hits = totals
        nearer, prior = counts.cumsum(axis=1) - counts, self._base_rate
        rates = [(hits[:, 0] * is_at_site + prior) / (weights[:, 0] * is_at_site + 1)]
        for size in _SIZES:
            kernel = np.exp(nearer / -size)
            rates.append(((kernel * hits).sum(axis=1) + prior) / ((kernel * weights).sum(axis=1) + 1))
        return np.column_stack(rates)

    @cached_property
    def _sites(self) -> tuple[NeighborIndex, Integers]:
        """An index of the sites, and each sample's site."""
        places = ranks_of(self.train.rows)[:, self.features].astype(np.float64)
        order = np.lexsort(places.T)
        is_first = np.r_[True, np.diff(places[order], axis=0).any(axis=1)]
        site = np.empty(len(order), np.int64)
        site[order] = is_first.cumsum() - 1
        return NeighborIndex(places[order[is_first]], n_jobs=1), site

    @cached_property
    def _terms(self) -> Floats:
        """Each sample's count, weight and weight in the class."""
        weights = self.train.weights / self.train.weights.mean()
        return np.array([np.ones(len(weights)), weights, weights * (self.train.codes == self.code)])

    @cached_property
    def _totals(self) -> Floats:
        return np.array([np.bincount(self._sites[1], own) for own in self._terms])

    @cached_property
    def _base_rate(self) -> float:
        return float(self._terms[2].mean())


@dataclass(frozen=True, eq=False)
class Pockets:
    """Extends points with each pocket's rates. `oof` holds the training samples' own."""

    pockets: list[NeighborRates]
    oof: Points

    def extended(self, points: Points, n_jobs: int | None) -> Points:
        return self._joined(points, np.hstack([pocket.rates(points, n_jobs) for pocket in self.pockets]))

    @cached_property
    def train(self) -> TrainingSet:
        """The extended training samples."""
        train, code = self.pockets[0].train, self.pockets[0].code
        scored = np.append(train.scored_classes, [code] * self.oof.shape[1])
        return replace(train, rows=self._joined(train.rows, self.oof), scored_classes=scored)

    def split_gains(self, gains: Floats) -> tuple[Floats, Floats]:
        """The plain features' gains, with each pocket's shared among its own; and each pocket's share."""
        plain, extra = np.split(gains.copy(), [-self.oof.shape[1]])
        by_pocket = extra.reshape(-1, N_RATES).sum(axis=1)
        for pocket, gain in zip(self.pockets, by_pocket, strict=True):
            # By variance, so that a category's one-hot features together get about one share.
            spreads = np.minimum(values_of(pocket.train.rows)[:, pocket.features].var(axis=0), 1)
            plain[pocket.features] += gain * spreads / (spreads.sum() or 1)
        return plain, by_pocket / (gains.sum() or 1)

    def _joined(self, points: Points, rates: Array) -> Points:
        extra = self._transform.transform(rates)
        return np.hstack([values_of(points), values_of(extra), ranks_of(points), ranks_of(extra)])

    @cached_property
    def _transform(self) -> FeatureTransform:
        return FeatureTransform.fit(self.oof.astype(np.float64))

    def export(self) -> dict[str, Any]:
        features = [pocket.features.tolist() for pocket in self.pockets]
        return {"pockets": features, "pockets.class": self.pockets[0].code, "pockets.oof": self.oof}

    @classmethod
    def restore(cls, state: SavedState, train: TrainingSet) -> Self:
        lists, allowed = state.values("pockets", list), range(train.rows.shape[1] // 2)
        is_sound = all(own and all(type(at) is int and at in allowed for at in own) for own in lists)
        state.require(lists and is_sound, "pockets", "name unknown features")
        code = state.integer("pockets.class", high=train.n_classes - 1)
        oof = state.array("pockets.oof", (len(train.codes), N_RATES * len(lists)), np.float32, low=0, high=1)
        return cls([NeighborRates(train, np.array(own), code) for own in lists], oof)
