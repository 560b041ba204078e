"""The training rows as the members see them: in a set order, with copies merged into weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rarekin.arrays import Floats
from rarekin.engine.copies import pooled

Codes = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows of one unit are held out together: those of one group, or else those with the same values."""

    rows: NDArray[np.floating]
    codes: Codes
    weights: Floats
    units: Codes

    @classmethod
    def merge(cls, rows: Floats, codes: Codes, weights: Floats, groups: Codes | None) -> tuple[Self, Codes]:
        """Also gives each row's place among the merged ones, or -1 if it weighs nothing.

        The order depends on the values alone, so nothing random that follows can depend on the rows' order.
        """
        kept = np.flatnonzero(weights)
        labels = [codes[kept]] if groups is None else [codes[kept], groups[kept]]
        order = kept[np.lexsort([*labels, *rows[kept].T])]
        rows = rows[order]
        new_unit = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]
        units = new_unit.cumsum() if groups is None else groups[order]
        leads = new_unit | (np.diff(units, prepend=-1) != 0) | (np.diff(codes[order], prepend=-1) != 0)
        places = np.full(len(codes), -1)
        places[order] = leads.cumsum() - 1
        merged = cls(
            rows[leads], codes[order][leads], pooled(weights[kept], places[kept]), _renumbered(units[leads])
        )
        return merged, places

    def take(self, chosen: NDArray[np.bool_]) -> Self:
        """These rows, with their classes and units numbered afresh."""
        codes, units = _renumbered(self.codes[chosen]), _renumbered(self.units[chosen])
        return type(self)(self.rows[chosen], codes, self.weights[chosen], units)

    @cached_property
    def class_sizes(self) -> Codes:
        return np.bincount(self.codes)

    @property
    def n_classes(self) -> int:
        return len(self.class_sizes)

    @cached_property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @cached_property
    def even_weights(self) -> Floats:
        """The weights, scaled to mean 1 in each class. More copies of a whole class teach nothing new."""
        means = np.bincount(self.codes, self.weights) / np.maximum(self.class_sizes, 1)
        return np.asarray(self.weights / means[self.codes])

    def units_by_class(self, n_classes: int) -> Codes:
        return np.bincount(np.unique(self.units * n_classes + self.codes) % n_classes, minlength=n_classes)

    @cached_property
    def _strata(self) -> Codes:
        """For each unit, the rank by size of the rarest class that it holds."""
        rank = self.units_by_class(self.n_classes).argsort(kind="stable").argsort()
        strata = np.full(self.n_units, self.n_classes)
        np.minimum.at(strata, self.units, rank[self.codes])
        return strata

    def folds(self, n_folds: int, random: np.random.Generator) -> Codes:
        """A fold for each row. Units stay whole, and each class is dealt out evenly."""
        fold = np.empty(self.n_units, np.int64)
        fold[np.argsort(self._strata + random.random(self.n_units))] = np.arange(self.n_units) % n_folds
        return fold[self.units]


def _renumbered(numbers: Codes) -> Codes:
    return np.unique(numbers, return_inverse=True)[1].astype(np.int64)
