"""The training samples as the members see them: in a canonical order, with duplicates merged into weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rarekin.core.arrays import Array, Booleans, Floats, Integers, are_counts
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.engine.duplicates import group_sum
from rarekin.estimators.rare.categories import Keys
from rarekin.scoring.splits import MIN_CLASS_SIZE, NEVER_TESTED, make_folds, stratified_folds

# The largest share of a class that one group may hold and still be held out whole.
_LARGEST_GROUP = 0.4
# However heavy or light, a row that doesn't repeat naturally is about one observation.
_COUNTS_OF_A_ROW = (0.01, 10.0)
# Natural repeats are split into the most parts that leave at most this many samples.
_PARTS_AND_SAMPLES = ((1024, 8000), (128, 8000), (32, 100_000), (10, 100_000), (5, np.inf))


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Rows of one unit are held out together: those of one group or period, or else equal ones."""

    rows: Array
    codes: Integers
    weights: Floats
    units: Integers
    # The part of each weight that undoes a sampling.
    factors: Floats | None = None
    # For each feature that is a cross-fitted score of a class, that class; for the others, -1. Within a
    # category such a score is lowest in the fold that holds most of the class. A member that may fall as the
    # score rises reads the labels off that, and its out-of-fold scores flatter it.
    scored_classes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    # Whether those features carry the signal. A member that resolves them finely then gains little but noise.
    is_encoded: bool = False

    def take(self, chosen: Booleans) -> Self:
        """These rows, with their classes and units numbered afresh."""
        present, codes = np.unique(self.codes[chosen], return_inverse=True)
        factors = None if self.factors is None else self.factors[chosen]
        scored = np.where(
            np.isin(self.scored_classes, present), present.searchsorted(self.scored_classes), -1
        )
        rows, weights, units = self.rows[chosen], self.weights[chosen], _renumbered(self.units[chosen])
        return type(self)(rows, codes.astype(np.int64), weights, units, factors, scored, self.is_encoded)

    def clipped(self, rows: Array) -> Array:
        """A value beyond the training range counts as the end of that range."""
        return np.asarray(np.minimum(np.maximum(rows, self._range[0]), self._range[1]))

    @cached_property
    def _range(self) -> tuple[Array, Array]:
        return self.rows.min(axis=0), self.rows.max(axis=0)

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
        """The weights, scaled to mean 1 in each class. More copies of a whole class teach nothing new.

        A sampling is only half undone, since the hard samples that it favours are those that matter most. The
        stacker has the whole weights, and corrects the probabilities.
        """
        weights = self.weights if self.factors is None else self.weights / np.sqrt(self.factors)
        means = np.bincount(self.codes, weights) / np.maximum(self.class_sizes, 1)
        return np.asarray(weights / means[self.codes])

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


class MergedRows(NamedTuple):
    """Equal rows of one class and group as one. `train.rows` holds the position of one such row.

    Where rows repeat naturally and have no groups, a merged row is split at random into several samples,
    which are held out apart: new rows will repeat the training rows too.
    """

    train: TrainingSet
    # Each row's merged row, or -1 if it weighs nothing; and each sample's merged row.
    inverse: Integers
    parents: Integers
    # How many observations each sample is, and the weight of one observation in each class.
    counts: Floats
    class_scales: Floats
    is_natural: bool
    # `counts` again, where a sample is several independent rows.
    copies: Floats | None

    @classmethod
    def of(
        cls,
        hashes: Keys,
        codes: Integers,
        n_classes: int,
        weights: Floats,
        factors: Floats,
        groups: Integers | None,
        times: Floats | None,
        n_cells: Callable[[], float],
        random: np.random.Generator,
    ) -> Self:
        """`factors` undo a sampling, and `n_cells` gives the product of the columns' numbers of values.

        The order depends on the values alone, so nothing random that follows can depend on the rows' order.
        """
        kept = np.flatnonzero(weights)
        keys = [key[kept] for key in (times, codes, groups, hashes) if key is not None]
        order = kept[np.lexsort(keys)]
        new_pattern = np.r_[True, np.diff(hashes[order]) != 0]
        units = patterns = new_pattern.cumsum() - 1
        if groups is not None:
            units = np.where(groups[order] < 0, groups.max() + 1 + patterns, groups[order])
        is_first = new_pattern | (np.diff(units, prepend=-1) != 0) | (np.diff(codes[order], prepend=-1) != 0)
        inverse = np.full(len(codes), -1)
        inverse[order] = is_first.cumsum() - 1
        rows, units, parents = order[is_first], units[is_first], np.arange(is_first.sum())
        given, totals = (group_sum(own[kept], inverse[kept]) for own in (weights, weights * factors))
        repeats = (given if are_counts(weights) else np.bincount(inverse[kept])).astype(np.int64)
        copies = _natural_copies(repeats, patterns[is_first], codes[rows], n_cells)

        drawn = totals / given
        classes, scales = codes[rows], np.ones(n_classes)
        for code in np.unique(classes):
            own = classes == code
            scales[code] = np.median(given[own]) if copies is None else given[own].sum() / copies[own].sum()
        counts = given / scales[classes]
        counts = counts.clip(*_COUNTS_OF_A_ROW) if copies is None else counts
        is_split = copies is not None and groups is None
        if copies is not None and is_split:
            n_parts = next(n for n, most in _PARTS_AND_SAMPLES if np.minimum(copies, n).sum() <= most)
            split = random.multinomial(copies, np.full(n_parts, 1 / n_parts))
            parents, part = np.nonzero(split)
            shares = split[parents, part] / copies[parents]
            units = units[parents] * n_parts + part
            counts = counts[parents] * shares
            totals = totals[parents] * shares
        undone = None if (factors == 1).all() else drawn[parents]
        train = TrainingSet(rows[parents], classes[parents], totals, _renumbered(units), undone)
        return cls(train, inverse, parents, counts, scales, copies is not None, counts if is_split else None)


def _natural_copies(
    repeats: Integers, patterns: Integers, codes: Integers, n_cells: Callable[[], float]
) -> Integers | None:
    """How many independent observations each merged row is, or None if its repeats are mere duplicates.

    Repeats are natural if the columns allow few rows, or if equal rows often differ in class and the rare
    classes repeat no more than the majority does. A factor that is common to a whole class is taken for
    oversampling.
    """
    divisors = np.zeros(codes.max() + 1, np.int64)
    np.gcd.at(divisors, codes, repeats)
    total = repeats.sum()
    if total >= 20 * (patterns[-1] + 1) and total >= 20 * n_cells():
        return np.asarray(repeats // (divisors // np.gcd.reduce(divisors))[codes])
    copies = repeats // divisors[codes]
    in_majority = codes == np.bincount(codes).argmax()
    majority, others = (
        np.average(copies[own] > 1, weights=copies[own]) for own in (in_majority, ~in_majority)
    )
    repeated = patterns[(np.bincount(patterns, copies) > 1)[patterns] & ~in_majority]
    n_mixed = np.isin(repeated, patterns[in_majority]).sum()
    is_frequent = n_mixed > max(len(repeated) / 5, (~in_majority).sum() / 20)
    return copies if is_frequent and others <= 2 * majority + 0.05 else None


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
