"""From labelled rows to a fitted encoder and model, and the held-out scores that say how good they are."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from rarekin.core import progress
from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.estimators.choices import blanked
from rarekin.estimators.chunks import Chunk, Passes
from rarekin.estimators.rare.categories import Keys, column_keys, mixed, row_hashes
from rarekin.estimators.rare.columns import PlanOptions, id_columns
from rarekin.estimators.rare.cross_fitting import N_FOLDS, CrossFit
from rarekin.estimators.rare.encoding import Inputs, SupervisedEncoder, Unsampled
from rarekin.estimators.rare.ensemble import RareModel, single_threaded_blas
from rarekin.estimators.rare.pocket_search import Axes, find_pockets
from rarekin.estimators.rare.point_model import PointModel
from rarekin.estimators.rare.sampling import UnsampledRows
from rarekin.estimators.rare.training_set import MergedRows, group_splits, without_dominant
from rarekin.scoring.out_of_fold import Basis, HeldOut
from rarekin.scoring.splits import forward_splits, period_edges, scored_periods

# Each class that the encodings tell from the rest adds features.
_MAX_TARGETS = 12
_ROWS_IN_A_BLOCK = 4096
# Equal rows are very common from this share, and these numbers, of the positive rows or of all.
_COMMON_SHARE, _COMMON_ROWS = 0.02, (8, 100)

Splits = list[tuple[Booleans, Booleans]]
Model_co = TypeVar("Model_co", bound=PointModel, covariant=True)


class EncodedModel(NamedTuple):
    encoder: SupervisedEncoder
    model: PointModel

    def proba(self, inputs: Inputs, n_jobs: int | None, rows: Integers | None = None) -> Floats:
        """For these rows or else for all, which may overwrite the table's numbers."""
        chosen = np.arange(inputs.table.n_rows) if rows is None else rows

        def score(part: Inputs, n_jobs: int | None) -> Floats:
            return self.model.proba(self.model.features.transform(self.encoder.transform(part)), n_jobs)

        def score_block(block: slice) -> Floats:
            with progress.watched_by(None):
                return score(inputs.take(chosen[block]), 1)

        if len(chosen) <= _ROWS_IN_A_BLOCK:
            return score(inputs if rows is None else inputs.take(rows), n_jobs)
        # On this thread, where the notes on the strings are heard.
        inputs.take(np.arange(1))
        blocks = gen_batches(len(chosen), _ROWS_IN_A_BLOCK)
        return np.concatenate(run_blocks(score_block, blocks, n_jobs, "Scoring rows"))


class Learned(NamedTuple, Generic[Model_co]):
    """`oof` and `signatures` are for the samples of `merged`. `held_rows` locates those of `held_out`."""

    encoder: SupervisedEncoder
    model: Model_co
    merged: MergedRows
    held_out: HeldOut | None
    held_rows: Integers
    oof: Floats
    signatures: NDArray[np.uint32]

    @property
    def predictor(self) -> EncodedModel:
        return EncodedModel(self.encoder, self.model)

    @property
    def oof_by_row(self) -> Floats:
        """A row of no weight gets any value."""
        weights, parents = self.merged.train.weights, self.merged.parents
        sums = np.column_stack([np.bincount(parents, weights * own) for own in self.oof.T])
        return np.asarray((sums / np.bincount(parents, weights)[:, None])[self.merged.inverse])


class SampledTable(NamedTuple):
    """The whole table that the rows were drawn from, and the draw."""

    reduce: Passes
    n_rows: int
    sample: Chunk
    rows: UnsampledRows


@dataclass(frozen=True, eq=False)
class FitProblem:
    """The rows to learn from. `weights` are their own, and `factors` undo a draw from the `source`."""

    inputs: Inputs
    names: list[str] | None
    codes: Integers
    weights: Floats
    factors: Floats
    groups: Integers | None
    times: Floats | None
    n_classes: int
    positive: int
    source: SampledTable | None
    seed: int
    n_jobs: int | None
    options: PlanOptions = field(default_factory=PlanOptions)
    # The times by which rows are put in folds, if not their own.
    fold_times: Floats | None = None

    def solve(self) -> tuple[Learned[RareModel], bool]:
        """The model of all rows, and whether its held-out scores foretell the quality on new ones."""
        codes, weights, groups = self.codes, self.weights, self.groups
        if self.times is not None:
            splits = self.forward_splits()
            return self.backtested(self.learn(weights), splits), True
        learned = self.learn(weights)
        if groups is None or learned.held_out is None:
            return learned, True
        if without_dominant(groups, codes, weights) is groups:
            return learned._replace(held_out=replace(learned.held_out, basis="groups")), True
        if not (splits := group_splits(groups, codes, weights, self.seed)):
            return learned, False
        held_out, rows = self._validated(splits, "groups")
        return learned._replace(held_out=held_out, held_rows=rows), True

    def forward_splits(self) -> Splits:
        times, is_positive = cast(Floats, self.times), self.codes == self.positive
        kept, splits = np.flatnonzero(self.weights), []
        groups = None if self.groups is None else self.groups[kept]
        weights = (self.weights * self.factors)[kept]
        for masks in forward_splits(times[kept], is_positive[kept], weights, groups, self.options.gap):
            fitted, tested = np.zeros((2, len(times)), bool)
            fitted[kept], tested[kept] = masks
            splits.append((fitted, tested))
        return splits

    def backtested(self, learned: Learned[RareModel], splits: Splits) -> Learned[RareModel]:
        """With held-out scores from models of earlier rows."""
        held_out, rows = self._validated(splits, "time")
        if self.n_classes == 2 and learned.held_out is not None:
            final = learned.oof_by_row[rows, self.positive]
            held_out = on_the_scale_of(final, held_out.weights, held_out, self.positive)
        periods = scored_periods(cast(Floats, self.times)[rows], held_out.weights)
        return learned._replace(held_out=replace(held_out, periods=periods), held_rows=rows)

    def with_ties(self, learned: Learned[RareModel]) -> Learned[RareModel]:
        """With the final model's own answer, for decisions, on the held-out rows of very common values."""
        if (held_out := learned.held_out) is None:
            return learned
        rows = learned.held_rows
        unused = np.flatnonzero(~learned.encoder.used_columns).tolist()
        hashes = self.hashes if set(unused) <= set(self._ids) else self._hashes_without(unused)
        _, first, index = np.unique(hashes[rows], return_index=True, return_inverse=True)
        counts = np.ones(len(rows)) if held_out.copies is None else held_out.copies
        is_common = np.zeros(len(first), bool)
        for own, least in zip((held_out.codes == self.positive, True), _COMMON_ROWS, strict=True):
            sizes = np.bincount(index, held_out.weights * own)
            is_common |= (sizes >= _COMMON_SHARE * sizes.sum()) & (np.bincount(index, counts * own) >= least)
        if not is_common.any():
            return learned
        answers = np.zeros((len(first), self.n_classes))
        answers[is_common] = learned.predictor.proba(self._inputs, self.n_jobs, rows[first[is_common]])
        tied = np.where(is_common[index, None], answers[index], held_out.proba)
        return learned._replace(held_out=replace(held_out, tied=tied))

    def _validated(self, splits: Splits, basis: Basis) -> tuple[HeldOut, Integers]:
        weights = self.weights * sum(tested for _, tested in splits)
        units = self.groups
        if self.times is not None and units is None:
            # Equal rows of different times are scored by different models, so they aren't merged.
            units = np.unique(self.times, return_inverse=True)[1]
        scored = self._merged(weights, units, np.random.default_rng(0))
        train, proba = scored.train, np.zeros((len(scored.parents), self.n_classes))
        for fitted, tested in splits:
            predictor, own = self.learn(self.weights * fitted).predictor, tested[train.rows]
            proba[own] = predictor.proba(self._inputs, self.n_jobs, train.rows[own])
        is_grouped = self.groups is not None
        held_out = HeldOut(
            proba=proba,
            codes=train.codes,
            weights=train.weights,
            basis=basis,
            units=train.units if is_grouped else None,
            copies=scored.counts if scored.is_natural and not is_grouped else None,
        )
        return held_out, train.rows

    def learn(self, weights: Floats) -> Learned[RareModel]:
        """A model of the rows that have these weights, with its own out-of-fold scores."""
        random, units, edges = np.random.default_rng(self.seed), self.groups, None
        if self.times is not None and units is None:
            # Neighbours in time share passing conditions, which later rows won't.
            when = self.times if self.fold_times is None else self.fold_times
            edges = period_edges(when[(self.codes == self.positive) & (weights > 0)])
            units = edges.searchsorted(when)
        units = without_dominant(units, self.codes, weights)
        merged = self._merged(weights, units, random)
        train, times, until = merged.train, None, np.inf
        if self.times is not None:
            times, until = self.times[train.rows], self.times[weights > 0].max()
        with single_threaded_blas():
            fit = self._cross_fit(merged, random)
            unsampled = self._unsampled(merged, fit.folds, units, edges, until)
            encoder, rows, scored, signatures = SupervisedEncoder.fit(
                self._inputs.take(train.rows), self.names, fit, self._ids, times, unsampled, self.options
            )
        train = replace(
            train, rows=rows, scored_classes=scored, is_encoded=encoder.leans_on_labels(rows, fit)
        )
        model, oof, held_out = RareModel.fit(train, merged.class_scales, random, self.n_jobs)
        if held_out is not None and model.learned.all():
            model, oof = self._with_pockets(encoder, model, oof, fit.folds, merged, random)
            held_out = replace(held_out, proba=oof)
        is_held = model.learned[train.codes]
        if held_out is not None and merged.copies is not None:
            held_out = replace(held_out, copies=merged.copies[is_held])
        return Learned(
            encoder=encoder,
            model=model,
            merged=merged,
            held_out=held_out,
            held_rows=merged.train.rows[is_held],
            oof=oof,
            signatures=signatures,
        )

    def _with_pockets(
        self,
        encoder: SupervisedEncoder,
        model: RareModel,
        oof: Floats,
        folds: Integers,
        merged: MergedRows,
        random: np.random.Generator,
    ) -> tuple[RareModel, Floats]:
        """The model fitted again with the pockets in its errors, if it has any and that lowers its loss."""
        with single_threaded_blas():
            found = find_pockets(
                model.train,
                Axes.of(encoder),
                code=self.positive,
                risk=oof[:, self.positive],
                gains=model.column_gains,
                folds=folds,
                n_jobs=self.n_jobs,
            )
        if found is None:
            return model, oof
        second, second_oof = model.with_pockets(found, merged.class_scales, random, self.n_jobs)
        own_class = np.arange(len(oof)), model.train.codes
        gain = model.train.weights @ np.log((second_oof[own_class] + 1e-12) / (oof[own_class] + 1e-12))
        return (second, second_oof) if gain > 0 else (model, oof)

    def _merged(self, weights: Floats, units: Integers | None, random: np.random.Generator) -> MergedRows:
        def n_cells() -> float:
            table = self.inputs.table.take(np.flatnonzero(weights))
            keys = column_keys(table, [c for c in range(len(table.reader.kinds)) if c not in self._ids])
            sizes = [float(len(np.unique(own))) for own in keys]
            return float(np.exp(min(np.log(sizes).sum(), 100))) if self.inputs.rest is None else np.inf

        return MergedRows.of(
            self.hashes,
            self.codes,
            self.n_classes,
            weights,
            self.factors,
            units,
            self.times,
            n_cells,
            random,
        )

    def _cross_fit(self, merged: MergedRows, random: np.random.Generator) -> CrossFit:
        train, counts = merged.train, merged.counts
        totals = np.bincount(train.codes, counts, self.n_classes)
        weights = train.weights * totals[train.codes] / np.bincount(train.codes, train.weights)[train.codes]
        own_counts: Array | None = None
        if self.groups is None and self.times is None:
            own_counts = (
                np.ones(len(counts)) if merged.is_natural else np.bincount(train.units, counts)[train.units]
            )
        present = sorted(
            np.flatnonzero(totals).tolist(), key=lambda code: (code != self.positive, -totals[code])
        )
        targets = present[: 1 if len(present) == 2 else _MAX_TARGETS]
        return CrossFit(train.codes, counts, weights, own_counts, train.folds(N_FOLDS, random), targets)

    def _unsampled(
        self, merged: MergedRows, folds: Integers, units: Integers | None, edges: Floats | None, until: float
    ) -> Unsampled | None:
        if (source := self.source) is None:
            return None
        scales = source.rows.scales * merged.class_scales
        rows = replace(source.rows, scales=scales, until=until)
        if units is not None:
            by_row = np.where(merged.inverse < 0, -1, np.where(units < 0, N_FOLDS, folds[merged.inverse]))
            rows = rows.with_folds(source.sample, by_row, edges)
        return partial(rows.tally, source.reduce, source.n_rows)

    @cached_property
    def whole_hashes(self) -> Keys:
        return self._with_rest(row_hashes(self.inputs.table))

    @cached_property
    def _ids(self) -> list[int]:
        """The columns that are left out before any test of their gain."""
        found, kept = set(self.options.left_out), np.flatnonzero(self.weights)
        if "text" in self.inputs.table.reader.kinds:
            # A code that is the only column tells all distinct rows apart too, but it repeats.
            n_distinct = len(np.unique(self.whole_hashes[kept] + self.codes[kept].astype(np.uint64)))
            found.update(id_columns(self.inputs.table.take(kept), max(n_distinct, len(kept) // 2)))
        return sorted(found - self.options.keep)

    @cached_property
    def _inputs(self) -> Inputs:
        return self.inputs._replace(table=blanked(self.inputs.table, self._ids))

    @cached_property
    def hashes(self) -> Keys:
        """Rows that differ only in their ids are equal."""
        return self._hashes_without(self._ids) if self._ids else self.whole_hashes

    def _hashes_without(self, columns: list[int]) -> Keys:
        return self._with_rest(row_hashes(blanked(self.inputs.table, columns), columns))

    def _with_rest(self, hashes: Keys) -> Keys:
        if (rest := self.inputs.rest) is None:
            return hashes
        entries = mixed(rest.indices.astype(np.uint64) << 32 | rest.data.view(np.uint32))
        return np.asarray(hashes + np.diff(np.r_[np.uint64(0), entries.cumsum()][rest.indptr]))


def on_the_scale_of(final: Floats, weights: Floats, held_out: HeldOut, positive: int) -> HeldOut:
    """Other models' scores of two classes, in their order, with the quantiles of the final model's risks.

    A threshold that is chosen on these then flags the same share of rows under the final model.
    """
    levels = expit(np.linspace(-7, 7, 57))
    own, wanted = (logit(np.clip(risk, 1e-12, 1 - 1e-12)) for risk in (held_out.proba[:, positive], final))
    quantiles = partial(np.quantile, q=levels, method="inverted_cdf")
    knots, first = np.unique(quantiles(own, weights=held_out.weights), return_index=True)
    values = np.add.reduceat(quantiles(wanted, weights=weights), first) / np.diff(first, append=len(levels))
    risk = expit(np.interp(own, knots, values) + 1e-3 * (own - np.median(own)))
    return replace(held_out, proba=np.where(np.arange(2) == positive, risk[:, None], 1 - risk[:, None]))
