"""Finds the features in which a fitted model's out-of-fold errors cluster.

Pairs of numbers are screened on grids, and the best are tried with a third number or a category. The few that
pass get their neighbours' rates, and are kept by what those add to the model's own out-of-fold log odds.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_expit, logit

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.estimators.rare.cross_fitting import N_FOLDS
from rarekin.estimators.rare.encoding import SupervisedEncoder
from rarekin.estimators.rare.features import ranks_of
from rarekin.estimators.rare.pockets import NeighborRates, Pockets
from rarekin.estimators.rare.training_set import TrainingSet
from rarekin.scoring.stacking import SoftmaxStacker

# With fewer samples, in all and of the class, the forest's small leaves do as well.
_MIN_SAMPLES, _MIN_RARE = 1000, 50
_MIN_VALUES = 8
# A cell of the two grids holds about this many samples. The screen reads about this many of the errors.
_IN_A_CELL, _MAX_SCREENED = (6, 40), 3000
# So many pairs are screened, and so many more for each number: those of the most important ones first.
_N_PAIRS, _PAIRS_A_NUMBER = 100, 5
# The z-scores from which a pair is tried with a third feature, and from which any candidate is tested.
_EXTENDED_Z, _TESTED_Z = 3.0, 5.0
_N_EXTENDED, _N_TESTED, _MAX_POCKETS = 2, 3, 3
# A pocket costs a second fit, so it must remove this share of the log loss.
_WORTHWHILE = 0.04
# A neighbour search is made only where a grid gains this share of what is needed.
_GRID_SHARE = 0.5
_COORDINATES = [re.compile(rf"(?<![a-z])({name})(?![a-z])") for name in ("lat|latitude", "lon|lng|longitude")]

Features = tuple[int, ...]


class Axes(NamedTuple):
    """The features that may span a pocket: numbers, each category's one-hot ones, and a map's two."""

    numbers: list[int]
    categories: list[Features]
    places: list[Features]

    @classmethod
    def of(cls, encoder: SupervisedEncoder) -> Self:
        plain, names = encoder.plain, [name.lower() for name in encoder.plain._names_in()]
        sources, is_indicator = plain.sources_[encoder.kept], plain.indicators_[encoder.kept]
        numbers = np.flatnonzero(~is_indicator).tolist()
        categories = [
            tuple(np.flatnonzero(is_indicator & (sources == column)).tolist())
            for column in np.unique(sources[is_indicator])
        ]
        found = ([at for at in numbers if pattern.search(names[sources[at]])] for pattern in _COORDINATES)
        return cls(numbers, categories, [(min(pair), max(pair)) for pair in zip(*found, strict=False)])


def find_pockets(
    train: TrainingSet,
    axes: Axes,
    *,
    code: int,
    risk: Floats,
    gains: Floats,
    folds: Integers,
    n_jobs: int | None,
) -> Pockets | None:
    """The pockets of the class `code`, or None if none pay.

    `risk` is the class's out-of-fold probability, and `gains` are the features' importances, in a model
    without pockets. A sample's neighbours come from the other `folds`.
    """
    truth = train.codes == code
    if len(truth) < _MIN_SAMPLES or min(truth.sum(), (~truth).sum()) < _MIN_RARE or len(axes.numbers) < 2:
        return None
    weights = train.weights / train.weights[truth].mean()
    screen = _Screen(ranks_of(train.rows), weights * (truth - risk), axes)
    candidates, n_screened = screen.candidates(gains)

    def loss(log_odds: Floats) -> float:
        return float(-weights @ log_expit(np.where(truth, log_odds, -log_odds)))

    def corrected(log_odds: Floats, own: Floats) -> Floats:
        scores = np.zeros((len(truth), 2, 1 + own.shape[1]))
        scores[:, 1] = np.column_stack([log_odds, (own - own.mean(axis=0)) / (own.std(axis=0) + 1e-9)])
        return np.asarray(
            np.diff(SoftmaxStacker.fit(scores, truth.astype(np.int64), weights).log_proba(scores))[:, 0]
        )

    log_odds, chosen = logit(risk.clip(1e-6, 1 - 1e-6)), dict[NeighborRates, Floats]()
    # Bonferroni's bound on a log likelihood ratio, doubled as two neighbours are evidence for each other.
    needed = max(2 * np.log(100 * n_screened), _WORTHWHILE * loss(log_odds))
    wanted = [own for own in candidates if screen.gain(own, weights, folds) >= _GRID_SHARE * needed]
    pockets = [NeighborRates(train, np.array(own), code) for own in dict.fromkeys(wanted + axes.places)]
    rates = {pocket: pocket.out_of_fold(folds, n_jobs) for pocket in pockets}
    while rates and len(chosen) < _MAX_POCKETS:
        tried = {pocket: corrected(log_odds, own) for pocket, own in rates.items()}
        best = min(tried, key=lambda pocket: loss(tried[pocket]))
        if loss(log_odds) - loss(tried[best]) < needed:
            break
        log_odds, chosen[best] = tried[best], rates.pop(best)
    return Pockets(list(chosen), np.hstack(list(chosen.values()), dtype=np.float32)) if chosen else None


@dataclass(frozen=True, eq=False)
class _Screen:
    """Tests on grids whether samples in one cell have errors of one sign."""

    ranks: Array
    errors: Floats
    axes: Axes

    def candidates(self, gains: Floats) -> tuple[list[Features], int]:
        """The best pairs and triples, and how many were screened."""
        ranks = self.ranks[self._drawn[0]]
        n_steps = np.count_nonzero(np.diff(np.sort(ranks[:, self.axes.numbers], axis=0), axis=0), axis=0)
        numbers = [at for at, n in zip(self.axes.numbers, n_steps, strict=True) if n >= _MIN_VALUES]
        numbers.sort(key=lambda at: -gains[at])
        budget = _N_PAIRS + _PAIRS_A_NUMBER * len(numbers)
        places = [(i, j) for j in range(len(numbers)) for i in range(min(j, budget // (j + 1) + 1))]
        places.sort(key=lambda place: (place[0] + 1) * (place[1] + 1))
        grids = [
            (_bins(ranks[:, numbers], size), size) for size in np.sqrt(self._n_cells).astype(int).tolist()
        ]
        pairs = {
            _sorted(numbers[i], numbers[j]): max(self._z(bins[i] * size + bins[j]) for bins, size in grids)
            for i, j in places[:budget]
        }
        triples = {
            _sorted(*pair, *third): max(map(self._z, self._cells(ranks, (*pair, *third))))
            for pair in _best(pairs, _N_EXTENDED, _EXTENDED_Z)
            for third in [*((at,) for at in numbers if at not in pair), *self.axes.categories]
        }
        least = max(_TESTED_Z, 0.8 * max(pairs.values(), default=0))
        best = _best(pairs, _N_TESTED, _TESTED_Z) + _best(triples, _N_EXTENDED, least)
        return best, 1 + len(pairs) + len(triples)

    def gain(self, features: Features, weights: Floats, folds: Integers) -> float:
        """About how much the log loss falls by each cell's mean error in the other folds: a score test."""
        found = [0.0]
        for cells in self._cells(self.ranks, features):
            own = cells * N_FOLDS + folds
            sums, sizes = (
                np.bincount(cells, w)[cells] - np.bincount(own, w)[own] for w in (self.errors, weights)
            )
            products = self.errors * sums / (sizes + weights.mean())
            found.append(max(float(products.sum()), 0) ** 2 / (2 * float(products @ products) + 1e-300))
        return max(found)

    def _cells(self, ranks: Array, features: Features) -> Iterator[Integers]:
        """Each sample's cell, in each of the two grids. A category's values are kept apart."""
        numbers = [at for at in features if at in self.axes.numbers]
        flags = ranks[:, [at for at in features if at not in numbers]]
        level = (flags > flags.min(axis=0)) @ np.arange(1, flags.shape[1] + 1)
        for n_cells in self._n_cells / np.count_nonzero(np.bincount(level)):
            cells, size = level, max(round(n_cells ** (1 / len(numbers))), 2)
            for bins in _bins(ranks[:, numbers], size):
                cells = cells * size + bins
            yield cells

    @cached_property
    def _n_cells(self) -> Floats:
        return np.asarray(min(len(self.errors), 10 * _MAX_SCREENED) / np.array(_IN_A_CELL))

    @cached_property
    def _drawn(self) -> tuple[Integers, Floats]:
        """Samples drawn in proportion to their errors, and the errors with that undone."""
        sizes = np.abs(self.errors)
        n_wanted = min(_MAX_SCREENED, 6 * int((self.errors > 0).sum()))
        chances = np.minimum(sizes * n_wanted / (sizes.sum() + 1e-300), 1)
        rows = np.flatnonzero(np.random.default_rng(0).random(len(sizes)) < chances)
        return rows, self.errors[rows] / chances[rows]

    @cached_property
    def _squares(self) -> tuple[Floats, float, float]:
        squares = self._drawn[1] ** 2
        return squares, float(squares.sum()), float(squares @ squares)

    def _z(self, cells: Integers) -> float:
        """The sum of the products of two errors in one cell, over its deviation under random signs."""
        squares, total, fourths = self._squares
        sums, masses = np.bincount(cells, self._drawn[1]), np.bincount(cells, squares)
        return float((sums @ sums - total) / np.sqrt(2 * max(float(masses @ masses) - fourths, 0) + 1e-9))


def _bins(ranks: Array, n_bins: int) -> Integers:
    """(features, samples): even bins."""
    own = np.ascontiguousarray(ranks.T)
    shares = (own - own.min(axis=1, keepdims=True)) / (np.ptp(own, axis=1, keepdims=True) * 1.0001 + 1e-9)
    return np.asarray(shares * n_bins, np.int64)


def _sorted(*features: int) -> Features:
    return tuple(sorted(features))


def _best(scores: dict[Features, float], n: int, least: float) -> list[Features]:
    return [own for own in sorted(scores, key=lambda own: -scores[own])[:n] if scores[own] >= least]
