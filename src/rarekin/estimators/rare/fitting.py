"""From labelled rows to a fitted encoder and model, and the held-out scores that say how good they are."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from rarekin.core import progress
from rarekin.core.arrays import Array, Floats, Integers
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.estimators.chunks import Chunk, Passes
from rarekin.estimators.rare.categories import Keys, column_keys, mixed, row_hashes
from rarekin.estimators.rare.columns import id_columns
from rarekin.estimators.rare.cross_fitting import N_FOLDS, CrossFit
from rarekin.estimators.rare.encoding import Inputs, SupervisedEncoder, Unsampled
from rarekin.estimators.rare.ensemble import RareModel, single_threaded_blas
from rarekin.estimators.rare.sampling import UnsampledRows
from rarekin.estimators.rare.training_set import MergedRows, group_splits, without_dominant
from rarekin.scoring.out_of_fold import Basis, HeldOut
from rarekin.scoring.splits import period_edges, time_split

# Each class that the encodings tell from the rest adds features.
_MAX_TARGETS = 12
_ROWS_IN_A_BLOCK = 4096


class EncodedModel(NamedTuple):
    encoder: SupervisedEncoder
    model: RareModel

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


class Learned(NamedTuple):
    """`oof` and `signatures` are for the samples of `merged`."""

    predictor: EncodedModel
    merged: MergedRows
    held_out: HeldOut | None
    oof: Floats
    signatures: NDArray[np.uint32]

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

    def solve(self) -> tuple[Learned, bool]:
        """Also says whether the held-out scores foretell the quality on new groups or later rows."""
        codes, weights, groups, splits = self.codes, self.weights, self.groups, []
        if self.times is not None:
            splits = [time_split(self.times, codes == self.positive, weights * self.factors, groups)]
        learned = self._learn(weights)
        if self.times is None and groups is not None and learned.held_out is not None:
            if without_dominant(groups, codes, weights) is groups:
                return learned._replace(held_out=replace(learned.held_out, basis="groups")), True
            if not (splits := group_splits(groups, codes, weights, self.seed)):
                return learned, False
        if not splits:
            return learned, True

        scored = self._merged(weights * sum(tested for _, tested in splits), groups, np.random.default_rng(0))
        rows, proba = scored.train.rows, np.zeros((len(scored.parents), self.n_classes))
        for fitted, tested in splits:
            predictor = self._learn(weights * fitted).predictor
            proba[tested[rows]] = predictor.proba(self.inputs, self.n_jobs, rows[tested[rows]])
        if self.times is not None and self.n_classes == 2 and learned.held_out is not None:
            final = learned.oof_by_row[rows, self.positive]
            risk = _on_the_scale_of(final, proba[:, self.positive], scored.train.weights)
            proba[:, self.positive], proba[:, 1 - self.positive] = risk, 1 - risk
        basis: Basis = "groups" if self.times is None else "time"
        train = scored.train
        return learned._replace(
            held_out=HeldOut(proba, train.codes, train.weights, basis, train.units, scored.copies)
        ), True

    def _learn(self, weights: Floats) -> Learned:
        random, units, edges = np.random.default_rng(self.seed), self.groups, None
        if self.times is not None and units is None:
            # Neighbours in time share passing conditions, which later rows won't.
            edges = period_edges(self.times[(self.codes == self.positive) & (weights > 0)])
            units = edges.searchsorted(self.times)
        units = without_dominant(units, self.codes, weights)
        merged = self._merged(weights, units, random)
        train, times, until = merged.train, None, np.inf
        if self.times is not None:
            times, until = self.times[train.rows], self.times[weights > 0].max()
        with single_threaded_blas():
            fit = self._cross_fit(merged, random)
            unsampled = self._unsampled(merged, fit.folds, units, edges, until)
            encoder, rows, scored, signatures = SupervisedEncoder.fit(
                self.inputs.take(train.rows), self.names, fit, self._ids, times, unsampled
            )
        train = replace(
            train, rows=rows, scored_classes=scored, is_encoded=encoder.leans_on_labels(rows, fit)
        )
        model, oof, held_out = RareModel.fit(train, merged.class_scales, random, self.n_jobs)
        if held_out is not None and merged.copies is not None:
            held_out = replace(held_out, copies=merged.copies[model.learned[train.codes]])
        return Learned(EncodedModel(encoder, model), merged, held_out, oof, signatures)

    def _merged(self, weights: Floats, units: Integers | None, random: np.random.Generator) -> MergedRows:
        def n_cells() -> float:
            table = self.inputs.table.take(np.flatnonzero(weights))
            keys = column_keys(table, [c for c in range(len(table.reader.kinds)) if c not in self._ids])
            sizes = [float(len(np.unique(own))) for own in keys]
            return float(np.exp(min(np.log(sizes).sum(), 100))) if self.inputs.rest is None else np.inf

        return MergedRows.of(
            self._hashes,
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
    def _whole_hashes(self) -> Keys:
        return self._with_rest(row_hashes(self.inputs.table))

    @cached_property
    def _ids(self) -> list[int]:
        if "text" not in self.inputs.table.reader.kinds:
            return []
        kept = np.flatnonzero(self.weights)
        return id_columns(self.inputs.table.take(kept), len(np.unique(self._whole_hashes[kept])))

    @cached_property
    def _hashes(self) -> Keys:
        """Rows that differ only in their ids are equal."""
        return row_hashes(self.inputs.table, self._ids) if self._ids else self._whole_hashes

    def _with_rest(self, hashes: Keys) -> Keys:
        if (rest := self.inputs.rest) is None:
            return hashes
        entries = mixed(rest.indices.astype(np.uint64) << 32 | rest.data.view(np.uint32))
        return np.asarray(hashes + np.diff(np.r_[np.uint64(0), entries.cumsum()][rest.indptr]))


def _on_the_scale_of(final: Floats, earlier: Floats, weights: Floats) -> Floats:
    """An earlier model's scores, in their order, with the quantiles of the final model's for the same rows.

    A threshold that is chosen on these then flags the same share of rows under the final model.
    """
    levels = expit(np.linspace(-7, 7, 57))
    own, wanted = (logit(np.clip(proba, 1e-12, 1 - 1e-12)) for proba in (earlier, final))
    quantiles = partial(np.quantile, q=levels, weights=weights, method="inverted_cdf")
    knots, first = np.unique(quantiles(own), return_index=True)
    values = np.add.reduceat(quantiles(wanted), first) / np.diff(first, append=len(levels))
    return np.asarray(expit(np.interp(own, knots, values) + 1e-3 * (own - np.median(own))))
