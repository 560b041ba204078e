"""The training samples as the members see them: in a canonical order, with duplicates merged into weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rarekin.arrays import Array, Booleans, Floats, Integers
from rarekin.engine.duplicates import group_sum
from rarekin.errors import RarekinError
from rarekin.notes import note
from rarekin.scoring.splits import MIN_CLASS_SIZE, NEVER_TESTED, make_folds, stratified_folds

# The largest share of a class that one group may hold and still be held out whole.
_LARGEST_GROUP = 0.4


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Rows of one unit are held out together: those of one group, or else those with the same values."""

    rows: Array
    codes: Integers
    weights: Floats
    units: Integers

    @classmethod
    def merge(
        cls, rows: Floats, codes: Integers, weights: Floats, groups: Integers | None
    ) -> tuple[Self, Integers]:
        """Also gives each row's index among the merged ones, or -1 if it weighs nothing.

        The order depends on the values alone, so nothing random that follows can depend on the rows' order.
        """
        kept = np.flatnonzero(weights)
        labels = [codes[kept]] if groups is None else [codes[kept], groups[kept]]
        order = kept[np.lexsort([*labels, *rows[kept].T])]
        rows = rows[order]
        new_unit = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]
        units = new_unit.cumsum()
        if groups is not None:
            units = np.where(groups[order] < 0, groups.max() + 1 + units, groups[order])
        is_first = new_unit | (np.diff(units, prepend=-1) != 0) | (np.diff(codes[order], prepend=-1) != 0)
        inverse = np.full(len(codes), -1)
        inverse[order] = is_first.cumsum() - 1
        merged = cls(
            rows[is_first],
            codes[order][is_first],
            group_sum(weights[kept], inverse[kept]),
            _renumbered(units[is_first]),
        )
        return merged, inverse

    def take(self, chosen: Booleans) -> Self:
        """These rows, with their classes and units numbered afresh."""
        codes, units = _renumbered(self.codes[chosen]), _renumbered(self.units[chosen])
        return type(self)(self.rows[chosen], codes, self.weights[chosen], units)

    @cached_property
    def class_sizes(self) -> Integers:
        return np.bincount(self.codes)

    @property
    def n_classes(self) -> int:
        return len(self.class_sizes)

    @cached_property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @cached_property
    def balanced_weights(self) -> Floats:
        """The weights, scaled to mean 1 in each class. More copies of a whole class teach nothing new."""
        means = np.bincount(self.codes, self.weights) / np.maximum(self.class_sizes, 1)
        return np.asarray(self.weights / means[self.codes])

    def units_by_class(self, n_classes: int) -> Integers:
        return np.bincount(np.unique(self.units * n_classes + self.codes) % n_classes, minlength=n_classes)

    @cached_property
    def _strata(self) -> Integers:
        """For each unit, the rank by size of the rarest class that it holds."""
        rank = self.units_by_class(self.n_classes).argsort(kind="stable").argsort()
        strata = np.full(self.n_units, self.n_classes)
        np.minimum.at(strata, self.units, rank[self.codes])
        return strata

    def folds(self, n_folds: int, random: np.random.Generator) -> Integers:
        """A fold for each row. Units stay whole, and each class is spread evenly."""
        return stratified_folds(self._strata, n_folds, random)[self.units]


def without_dominant(groups: Integers | None, codes: Integers, weights: Floats) -> Integers | None:
    """The groups, with each one that holds much of a class broken up into its rows.

    An ensemble whose folds left such a group out would lose most of what it has to learn from.
    """
    if groups is None:
        return None
    pairs, counts = np.unique(np.column_stack([groups, codes])[weights > 0], axis=0, return_counts=True)
    sizes, n_groups = np.bincount(pairs[:, 1], counts)[pairs[:, 1]], np.bincount(pairs[:, 1])[pairs[:, 1]]
    too_few = (n_groups < MIN_CLASS_SIZE) & (sizes >= MIN_CLASS_SIZE)
    dominant = np.isin(groups, pairs[too_few | (counts > np.maximum(_LARGEST_GROUP * sizes, 10)), 0])
    return np.where(dominant, -1, groups) if dominant.any() else groups


def group_splits(
    groups: Integers, codes: Integers, weights: Floats, seed: int
) -> list[tuple[Booleans, Booleans]]:
    """Masks of rows to fit and to score, with no group on both sides. If there are none, a note says why."""
    kept = np.flatnonzero(weights)
    kept = kept[np.lexsort([codes[kept], groups[kept]])]
    try:
        folds = make_folds(codes[kept], groups[kept], 5, 1, seed)
    except RarekinError:
        note(
            "Too few groups hold the rare class to leave any out, so there is no estimate of quality on new "
            "groups. The model learns from all rows, and its threshold comes from holding out single rows."
        )
        return []
    fold = np.full(len(codes), NEVER_TESTED)
    fold[kept] = folds.test_fold[0]
    return [(fold != number, fold == number) for number in range(folds.n_folds)]


def _renumbered(numbers: Integers) -> Integers:
    return np.unique(numbers, return_inverse=True)[1].astype(np.int64)
