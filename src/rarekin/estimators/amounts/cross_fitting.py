"""The classifier's cross-fitted encodings, for labels that are fractions from 0 to 1."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from rarekin.core.arrays import Floats, Integers
from rarekin.estimators.rare.cross_fitting import CategoryTotals, CrossFit, Fitted


@dataclass(frozen=True, eq=False)
class FractionalCrossFit(CrossFit):
    """A sample with the label t counts as t of a positive sample and 1 - t of a negative one.

    This is the quasi-binomial model. `fractions` has a column for each target, and `codes` plays no part.
    """

    fractions: Floats

    @classmethod
    def of(cls, labels: Floats, weights: Floats, folds: Integers, *, has_units: bool) -> Self:
        """Each column of `labels` is rescaled to fractions. The weights have a mean of 1.

        If it `has_units`, a sample's whole fold is left out of its category's count.
        """
        spans, ones = np.ptp(labels, axis=0), np.ones(len(folds))
        return cls(
            codes=np.zeros(len(folds), np.int64),
            counts=ones,
            weights=weights,
            own_counts=None if has_units else ones,
            folds=folds,
            targets=list(range(labels.shape[1])),
            fractions=np.where(spans > 0, (labels - labels.min(axis=0)) / np.maximum(spans, 1e-300), 0.5),
        )

    @cached_property
    def truths(self) -> Floats:
        return self.fractions

    @cached_property
    def _dispersions(self) -> Floats:
        """Each target's variance, over that of 0s and 1s with the same mean."""
        variances = np.average((self.fractions - self.rates) ** 2, axis=0, weights=self.weights)
        return np.asarray(np.maximum(variances / (self.rates * (1 - self.rates)), 1e-3))

    def excess_chi_square(self, index: Integers) -> float:
        n_filled = np.count_nonzero(np.bincount(index))
        return float((super().excess_chi_square(index) + n_filled) / self._dispersions[0] - n_filled)

    def threshold_gain(self, place: Integers) -> float:
        return float(super().threshold_gain(place) / self._dispersions[0])

    def log_odds(
        self,
        index: Integers,
        tally: CategoryTotals | None = None,
        n_targets: int | None = None,
        *,
        jitter: bool = False,
    ) -> Fitted:
        """The statistics always come from the samples, whose weights undo any sampling."""
        oof, coef = [], []
        for halves, dispersion in zip(self._halves[:n_targets], self._dispersions, strict=False):
            both = CategoryTotals(np.tile(index, 2), halves.folds, halves.codes, halves.weights / dispersion)
            fitted = self._binary.log_odds(index, both, jitter=jitter)
            oof.append(fitted.oof)
            coef.append(fitted.coef)
        return Fitted(np.hstack(oof), np.hstack(coef))

    def logistic(self, matrix: sparse.csr_array, rows: Integers, strength: float) -> Fitted:
        fits = [halves.logistic(matrix, np.tile(rows, 2), strength) for halves in self._halves]
        return Fitted(
            np.hstack([fit.oof[: len(rows)] for fit in fits]), np.hstack([fit.coef for fit in fits])
        )

    @cached_property
    def _binary(self) -> CrossFit:
        return CrossFit(self.codes, self.counts, self.weights, None, self.folds, [1])

    @cached_property
    def _halves(self) -> list[CrossFit]:
        """For each target, the samples' positive parts and then their negative parts."""
        codes, folds = np.repeat([1, 0], len(self.folds)), np.tile(self.folds, 2)
        parts = (np.r_[self.weights * own, self.weights * (1 - own)] for own in self.fractions.T)
        return [CrossFit(codes, weights, weights, None, folds, [1]) for weights in parts]
