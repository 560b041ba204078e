"""The training samples as the members see them: in a canonical order, with duplicates merged into weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rarekin.arrays import Array, Booleans, Floats, Integers
from rarekin.engine.copies import pooled
from rarekin.scoring.splits import stratified_folds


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
        units = new_unit.cumsum() if groups is None else groups[order]
        is_first = new_unit | (np.diff(units, prepend=-1) != 0) | (np.diff(codes[order], prepend=-1) != 0)
        inverse = np.full(len(codes), -1)
        inverse[order] = is_first.cumsum() - 1
        merged = cls(
            rows[is_first],
            codes[order][is_first],
            pooled(weights[kept], inverse[kept]),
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


def _renumbered(numbers: Integers) -> Integers:
    return np.unique(numbers, return_inverse=True)[1].astype(np.int64)
