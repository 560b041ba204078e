"""Explains a fitted model's answers: Shapley values over the table's columns, and similar rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarekin.core import progress
from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches
from rarekin.estimators.explanations import WeightedPairs
from rarekin.estimators.rare.categories import Keys, mixed
from rarekin.estimators.rare.encoding import Inputs, Terms
from rarekin.estimators.rare.features import FeatureTransform, Points, ranks_of, values_of
from rarekin.estimators.rare.fitting import EncodedModel, Learned
from rarekin.estimators.rare.point_model import PointModel
from rarekin.estimators.rare.text import SIGNATURE
from rarekin.scoring.shapley import choose_background, shapley_values

_CELLS_IN_A_BLOCK = 2_000_000
_N_CANDIDATES = 1024
# How much nearer a row is, in standard deviations of its column, for the same code or all the same n-grams.
_SAME_CODE, _SAME_TEXT = 2.0, 6.0


@dataclass(frozen=True, eq=False)
class Attribution:
    """Shapley values, against a background chosen from evenly spaced samples, the `candidates`.

    `keys` and `addends` are the candidates' inputs to the encoder's second stage.
    """

    predictor: EncodedModel
    positive: int
    candidates: Integers
    keys: Keys
    addends: Floats

    @classmethod
    def of(cls, learned: Learned[PointModel], inputs: Inputs, positive: int) -> Self:
        encoder, train = learned.encoder, learned.merged.train
        candidates = _spaced(np.argsort(learned.oof[:, positive], kind="stable"), train.weights)
        if not encoder.combines:
            return cls._plain(learned.predictor, positive, candidates)
        return cls(
            learned.predictor, positive, candidates, *encoder.terms(inputs.take(train.rows[candidates]))[1:]
        )

    @classmethod
    def _plain(cls, predictor: EncodedModel, positive: int, candidates: Integers) -> Self:
        addends = np.zeros((len(candidates), predictor.encoder.n_columns, 0))
        return cls(predictor, positive, candidates, np.zeros((0, len(candidates)), np.uint64), addends)

    @property
    def expected_value(self) -> float:
        return float(self._background[1].mean())

    def contributions(self, inputs: Inputs, n_jobs: int | None) -> Floats:
        """(queries, columns)."""
        encoder, (background, scores) = self.predictor.encoder, self._background
        terms = encoder.terms(inputs)
        queries = terms._replace(features=self._own_transform.transform(terms.features))
        sources, keyed = np.tile(encoder.sources, 2), encoder.combined.columns

        def differs(block: slice) -> Booleans:
            found = differing_columns(
                queries.features[block], background.features, sources, encoder.n_columns
            )
            found[:, :, keyed] |= queries.keys.T[block, None] != background.keys.T
            return np.asarray(found | (queries.addends[block, None] != background.addends).any(axis=3))

        def score(query: Integers, row: Integers, is_own: Booleans) -> Floats:
            hybrids = Terms(
                np.where(is_own[:, sources], queries.features[query], background.features[row]),
                np.where(is_own.T[keyed], queries.keys[:, query], background.keys[:, row]),
                np.where(is_own[:, :, None], queries.addends[query], background.addends[row]),
            )
            return self._scores(hybrids, n_jobs)

        return shapley_values(inputs.table.n_rows, encoder.n_columns, scores, differs, score)

    @cached_property
    def _own_transform(self) -> FeatureTransform:
        return self.predictor.model.features.of_columns(slice(len(self.predictor.encoder.sources)))

    def _scores(self, terms: Terms, n_jobs: int | None) -> Floats:
        """Here the first stage's features are points already."""
        encoder, model = self.predictor
        points: Array = terms.features
        if encoder.combines:
            transform = model.features.of_columns(slice(len(encoder.sources), None))
            second = transform.transform(encoder.combine(terms.keys, terms.addends))
            points = np.hstack([values_of(points), values_of(second), ranks_of(points), ranks_of(second)])
        return model.proba(points, n_jobs)[:, self.positive]

    @cached_property
    def _background(self) -> tuple[Terms, Floats]:
        encoder, model = self.predictor
        points, width = model.train.rows[self.candidates], len(encoder.sources)
        own = np.hstack([values_of(points)[:, :width], ranks_of(points)[:, :width]])
        scores = self._scores(Terms(own, self.keys, self.addends), 1)
        chosen = choose_background(scores, values_of(own), encoder.n_columns)
        return Terms(own[chosen], self.keys[:, chosen], self.addends[chosen]), scores[chosen]

    def export(self) -> dict[str, Any]:
        names = ("candidates", "keys", "addends") if self.predictor.encoder.combines else ("candidates",)
        return {f"background.{name}": getattr(self, name) for name in names}

    @classmethod
    def restore(cls, state: SavedState, predictor: EncodedModel, positive: int) -> Self:
        encoder, train = predictor.encoder, predictor.model.train
        candidates = state.indices("background.candidates", (_N_CANDIDATES,), len(train.codes))
        if not encoder.combines:
            return cls._plain(predictor, positive, candidates)
        keys = state.array("background.keys", (len(encoder.combined.columns), _N_CANDIDATES), np.uint64)
        shape = _N_CANDIDATES, encoder.n_columns, len(encoder.sum_shares)
        return cls(
            predictor, positive, candidates, keys, state.array("background.addends", shape, finite=False)
        )


def differing_columns(queries: Array, background: Array, sources: Integers, n_columns: int) -> Booleans:
    """(queries, background, columns): whether any feature of that column differs. `sources` maps them."""
    each = np.arange(len(sources))
    membership = sparse.csr_array((each >= 0, (each, sources)), (len(sources), n_columns))
    unequal = queries[:, None] != background
    return np.asarray(unequal.reshape(-1, len(sources)) @ membership).reshape(*unequal.shape[:2], -1)


def _spaced(order: Integers, weights: Floats) -> Integers:
    """Samples at even steps of their cumulative weight, in this order."""
    totals = weights[order].cumsum()
    return np.asarray(
        order[totals.searchsorted((np.arange(_N_CANDIDATES) + 0.5) / _N_CANDIDATES * totals[-1])]
    )


@dataclass(frozen=True, eq=False)
class SimilarRows:
    """Finds training rows that are like a query in the features that matter, and in its codes and words.

    A training row has the merged row `inverse`, or -1, and a weight. A sample has its merged row in
    `parents`.
    """

    predictor: EncodedModel
    signatures: NDArray[np.uint32]
    inverse: Integers
    weights: Floats
    parents: Integers

    @classmethod
    def of(cls, learned: Learned[PointModel], weights: Floats) -> Self:
        return cls(
            predictor=learned.predictor,
            signatures=learned.signatures,
            inverse=learned.merged.inverse,
            weights=weights,
            parents=learned.merged.parents,
        )

    @cached_property
    def codes(self) -> Integers:
        """Each training row's class, and any class for a row of no weight."""
        return np.asarray(self.predictor.model.train.codes[self._first_samples[self.inverse]])

    def weighted_pairs(self, inputs: Inputs, n: int | None, n_jobs: int | None) -> Iterator[WeightedPairs]:
        """Each class's probability, shared among its rows. Pairs that can't be among the `n` are left out."""
        rows = np.flatnonzero(self.inverse >= 0)
        inverse = self.inverse[rows]
        shares = self.weights[rows] / np.bincount(inverse, self.weights[rows])[inverse]
        for block, _, similarity in self._similarities(inputs, n_jobs):
            weights = np.add.reduceat(similarity, self._first_samples, axis=1)[:, inverse] * shares
            query, at = np.nonzero(may_be_shown(weights, self.codes[rows], n))
            yield query + block.start, rows[at], weights[query, at]

    def column_weights(self, inputs: Inputs, n_jobs: int | None) -> Floats:
        """(queries, columns): importance, times how much nearer the similar rows are than rows at large."""
        encoder, model = self.predictor
        ranks, at_large = ranks_of(model.train.rows), model.train.weights / model.train.weights.sum()
        nearer = [
            encoder.by_column(model.column_gains * np.maximum((at_large - own) @ np.abs(ranks - point), 0))
            for _, points, similarity in self._similarities(inputs, n_jobs)
            for point, own in zip(ranks_of(points), similarity, strict=True)
        ]
        return np.array(nearer)

    def nearest(self, inputs: Inputs, n: int) -> Integers:
        """(queries, up to n), by distance alone. Ties go by a hash of the position, blind to labels."""
        model, rows, found = self.predictor.model, np.flatnonzero(self.inverse >= 0), []
        rows = rows[mixed(rows.astype(np.uint64)).argsort()]
        samples = self._first_samples[self.inverse[rows]]
        for _, points, overlap in self._blocks(inputs):
            found += [rows[n_least(own, n)] for own in (model.distances(points) - overlap)[:, samples]]
        return np.array(found)

    def _similarities(self, inputs: Inputs, n_jobs: int | None) -> Iterator[tuple[slice, Points, Floats]]:
        encoder, model = self.predictor
        share = encoder.by_column(model.column_gains)[np.unique(encoder.signature_sources)].sum()
        with progress.task("Explaining", inputs.table.n_rows) as advance:
            for block, points, overlap in self._blocks(inputs):
                with progress.watched_by(None):
                    similarity = model.similarity_weights(points, overlap, share, n_jobs)
                yield block, points, similarity
                advance(len(points))

    def _blocks(self, inputs: Inputs) -> Iterator[tuple[slice, Points, Floats]]:
        """Queries, their points, and by how much their codes and words bring each sample nearer."""
        encoder, model = self.predictor
        signatures = encoder.signatures(inputs.table)
        points = model.features.transform(encoder.transform(inputs))
        for block in gen_batches(
            len(points), 1 + _CELLS_IN_A_BLOCK // max(len(self.inverse), len(self.parents))
        ):
            overlap = np.zeros((len(points[block]), len(self.parents)))
            if signatures.size:
                hashes, holders = self._index
                at = np.minimum(hashes.searchsorted(signatures[block]), len(hashes) - 1)
                is_known = (hashes[at] == signatures[block]) & (signatures[block] != 0)
                overlap = (_rows_of(at, is_known * 1.0, len(hashes)) @ holders).toarray()
            yield block, points[block], overlap

    @cached_property
    def _index(self) -> tuple[Array, sparse.csr_array]:
        """The distinct hashes, and as (hashes, samples) how much nearer each brings those that hold it."""
        encoder, model = self.predictor
        scales = np.full(self.signatures.shape[1], _SAME_TEXT / SIGNATURE)
        scales[: encoder.n_single] = _SAME_CODE
        scales *= encoder.by_column(model.column_gains)[encoder.signature_sources]
        hashes, index = np.unique(self.signatures, return_inverse=True)
        index = index.reshape(self.signatures.shape)
        return hashes, _rows_of(index, np.broadcast_to(scales, index.shape), len(hashes)).T.tocsr()

    @cached_property
    def _first_samples(self) -> Integers:
        return np.flatnonzero(np.diff(self.parents, prepend=-1))

    def export(self) -> dict[str, Any]:
        saved = {"places": self.inverse, "row_weights": self.weights}
        return saved | {"parents": self.parents, "signatures": self.signatures}

    @classmethod
    def restore(cls, state: SavedState, predictor: EncodedModel) -> Self:
        n_samples, width = len(predictor.model.train.codes), len(predictor.encoder.signature_sources)
        parents = state.indices("parents", (n_samples,), n_samples)
        state.require(
            parents[0] == 0 and np.isin(np.diff(parents), (0, 1)).all(), "parents", "are out of order"
        )
        signatures = state.array("signatures", (n_samples, width), np.uint32)
        inverse = state.array("places", ("rows",), np.int64, low=-1, high=parents[-1])
        state.require((inverse >= 0).any(), "places", "is empty")
        return cls(
            predictor, signatures, inverse, state.array("row_weights", ("rows",), low=0, high=1e100), parents
        )


def _rows_of(columns: Array, values: Array, width: int) -> sparse.csr_array:
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(columns), width))


def n_least(distances: Floats, n: int) -> Integers:
    """The positions of up to `n`, least first. Equal ones stay in their order."""
    last = min(n, len(distances)) - 1
    near = np.flatnonzero(distances <= np.partition(distances, last)[last])
    return near[distances[near].argsort(kind="stable")[:n]]


def may_be_shown(weights: Floats, codes: Integers, n: int | None) -> Booleans:
    """Spares sorting every row: marks those that weigh at least as much as the n-th of their class."""
    shown = weights > 0
    if isinstance(n, int) and n > 0:
        for code in np.flatnonzero(np.bincount(codes) > n):
            own = weights[:, codes == code]
            shown[:, codes == code] &= own >= np.partition(own, -n, axis=1)[:, [-n]]
    return shown
