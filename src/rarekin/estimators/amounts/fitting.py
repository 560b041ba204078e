"""From rows with amounts to a fitted encoder and model, and the held-out predictions that judge them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.estimators.amounts.cross_fitting import FractionalCrossFit
from rarekin.estimators.amounts.distribution import ConditionalDistribution
from rarekin.estimators.amounts.ensemble import AmountModel
from rarekin.estimators.amounts.scale import AmountScale, quantiles_of
from rarekin.estimators.rare.cross_fitting import N_FOLDS
from rarekin.estimators.rare.encoding import SupervisedEncoder
from rarekin.estimators.rare.ensemble import single_threaded_blas
from rarekin.estimators.rare.fitting import FitProblem, Learned, Splits
from rarekin.estimators.rare.training_set import MergedRows, TrainingSet, group_splits, without_dominant
from rarekin.scoring.amounts import HeldOutAmounts
from rarekin.scoring.splits import LATEST_SHARE, period_edges, scored_periods

# The folds are stratified by the bands between these quantiles of the targets.
_BANDS = (0.5, 0.9, 0.99)
# Equal rows are independent if the columns allow so few that each is seen this often.
_SATURATED = 20


class AmountFit(NamedTuple):
    """A fitted model, and its samples with their amounts, targets and out-of-fold index."""

    learned: Learned[AmountModel]
    train: TrainingSet
    amounts: Floats
    targets: Floats
    oof_index: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class AmountProblem(FitProblem):
    """A `FitProblem` whose positive class, 1, is the `outstanding` amounts. That guides only its splits."""

    amounts: Floats

    def estimated(self) -> tuple[AmountFit, HeldOutAmounts | None]:
        """The model of all rows, and predictions for rows that are held out as its time or groups demand."""
        splits = None if self.times is None else self.forward_splits()
        fit, groups = self.fit(self.weights), self.groups
        if splits is not None:
            return fit, self.validated(splits, self.times)
        if groups is None or without_dominant(groups, self.codes, self.weights) is groups:
            merged = fit.learned.merged
            held_out = HeldOutAmounts(
                predicted=fit.learned.oof[:, 0],
                amounts=fit.amounts,
                weights=merged.train.weights,
                units=merged.train.units,
                basis="rows" if groups is None else "groups",
            )
            return fit, held_out
        splits = group_splits(groups, self.codes, self.weights, self.seed)
        return fit, self.validated(splits, None) if splits else None

    def validated(self, splits: Splits, times: Floats | None) -> HeldOutAmounts:
        """Predictions for each split's tested rows by a model of its fitted ones: forwards, or by group."""
        predicted, is_tested = np.zeros(len(self.amounts)), np.zeros(len(self.amounts), bool)
        for fitted, tested in splits:
            predictor = self.fit(self.weights * fitted).learned.predictor
            predicted[tested] = predictor.proba(self._inputs, self.n_jobs, np.flatnonzero(tested))[:, 0]
            is_tested |= tested
        rows = np.flatnonzero(is_tested & (self.weights > 0))
        weights = self.weights * self.factors
        rows = rows[np.lexsort([own[rows] for own in (weights, self.amounts, predicted, self.hashes)])]
        units = np.arange(len(rows)) if self.groups is None else self.groups[rows]
        return HeldOutAmounts(
            predicted=predicted[rows],
            amounts=self.amounts[rows],
            weights=weights[rows],
            units=np.unique(units, return_inverse=True)[1],
            basis="groups" if times is None else "time",
            periods=None if times is None else scored_periods(times[rows], weights[rows]),
        )

    def fit(self, weights: Floats) -> AmountFit:
        """A model of the rows that have these weights, with its own out-of-fold predictions."""
        random, units = np.random.default_rng(self.seed), self.groups
        if self.times is not None and units is None:
            # Neighbours in time share passing conditions, which later rows won't.
            units = period_edges(self.times[(self.codes == 1) & (weights > 0)]).searchsorted(self.times)
        merged = self._samples(weights, without_dominant(units, self.codes, weights))
        rows, shares = merged.train.rows, merged.train.weights / merged.train.weights.mean()
        amounts, times = self.amounts[rows], None if self.times is None else self.times[rows]
        scale = AmountScale.fit(amounts, shares)
        targets = scale.targets(amounts)
        bands = quantiles_of(targets, shares, _BANDS).searchsorted(targets)
        train = replace(merged.train, codes=np.unique(bands, return_inverse=True)[1], weights=shares)
        with single_threaded_blas():
            labels = np.column_stack([mid_ranks(targets, shares), np.sqrt(targets)])
            cross_fit = FractionalCrossFit.of(
                labels, shares, train.folds(N_FOLDS, random), has_units=units is not None
            )
            encoder, features, scored, signatures = SupervisedEncoder.fit(
                self._inputs.take(rows), self.names, cross_fit, self._ids, times, None, self.options
            )
            train = replace(train, rows=features, scored_classes=scored)
            is_latest = None if times is None else times >= quantiles_of(times, shares, 1 - LATEST_SHARE)
            model, index = AmountModel.fit(train, amounts, scale, is_latest, random, self.n_jobs)
        learned = Learned(
            encoder=encoder,
            model=model,
            merged=merged,
            held_out=None,
            held_rows=rows,
            oof=model.stacker.expected(index)[:, None],
            signatures=signatures,
        )
        return AmountFit(
            learned=learned,
            train=replace(train, rows=model.train.rows),
            amounts=amounts,
            targets=targets,
            oof_index=index,
        )

    def distribution(self, fit: AmountFit) -> ConditionalDistribution:
        with single_threaded_blas():
            random = np.random.default_rng(self.seed + 1)
            return ConditionalDistribution.fit(
                fit.train, fit.amounts, fit.targets, fit.oof_index, random, self.n_jobs
            )

    def _samples(self, weights: Floats, units: Integers | None) -> MergedRows:
        """The rows in an order that depends on their values alone, with mere duplicates merged.

        A row is never split, whatever its weight: an exposure of 365 days is one observation.
        """
        kept, totals = np.flatnonzero(weights), weights * self.factors
        keys = [own for own in (self.amounts, units, self.hashes) if own is not None]
        order = kept[np.lexsort([own[kept] for own in (totals, self.times, *keys) if own is not None])]
        changes = [np.r_[True, own[order][1:] != own[order][:-1]] for own in keys]
        is_first, patterns = np.any(changes, axis=0), changes[-1].cumsum() - 1
        is_natural = _repeat_naturally(self.amounts[order], patterns, is_first)
        if is_natural:
            is_first, patterns = np.ones(len(order), bool), np.arange(len(order))
        if units is not None:
            patterns = np.where(units[order] < 0, units.max() + 1 + patterns, units[order])
        inverse, n_samples = np.full(len(weights), -1), int(is_first.sum())
        inverse[order] = is_first.cumsum() - 1
        train = TrainingSet(
            rows=order[is_first],
            codes=np.zeros(n_samples, np.int64),
            weights=np.add.reduceat(totals[order], np.flatnonzero(is_first)),
            units=np.unique(patterns[is_first], return_inverse=True)[1],
        )
        return MergedRows(
            train=train,
            inverse=inverse,
            parents=np.arange(n_samples),
            counts=np.ones(n_samples),
            class_scales=np.ones(1),
            is_natural=is_natural,
            copies=None,
        )


def outstanding(amounts: Floats, weights: Floats) -> Booleans:
    """The tenth of the amounts that lie farthest from the median, or else all that differ from it."""
    distances = np.abs(amounts / 2 - quantiles_of(amounts, weights, 0.5) / 2)
    least = quantiles_of(distances, weights, 0.9)
    is_beyond = distances > least
    return np.asarray(is_beyond if is_beyond[weights > 0].any() else amounts == amounts[weights > 0].max())


def mid_ranks(values: Floats, weights: Floats) -> Floats:
    """Each value's share of the weight below it, with half of that of its equals."""
    index = np.unique(values, return_inverse=True)[1]
    masses = np.bincount(index, weights / weights.sum())
    return np.asarray((masses.cumsum() - masses / 2)[index])


def _repeat_naturally(amounts: Floats, patterns: Integers, is_first: Booleans) -> bool:
    """Whether equal rows are independent observations, and not copies of one.

    They are if the columns allow few rows. Otherwise, the rows that repeat with an amount other than the
    commonest must mostly have others beside them that differ only in the amount.
    """
    n_patterns, starts = patterns[-1] + 1, np.flatnonzero(is_first)
    values, sizes = np.unique(amounts[starts], return_counts=True)
    is_repeated = (np.diff(starts, append=len(amounts)) > 1) & (amounts[starts] != values[sizes.argmax()])
    first_of_pattern = patterns.searchsorted(np.arange(n_patterns))
    is_mixed = np.maximum.reduceat(amounts, first_of_pattern) > np.minimum.reduceat(amounts, first_of_pattern)
    n_mixed = is_mixed[patterns[starts[is_repeated]]].sum()
    return bool(
        len(amounts) >= _SATURATED * n_patterns or (is_mixed.any() and 2 * n_mixed >= is_repeated.sum())
    )
