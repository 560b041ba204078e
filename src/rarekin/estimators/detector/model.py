"""The detector's own model of encoded rows: their log odds, the reasons for those, and distances."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.estimators.detector.distances import (
    PRIOR_WEIGHTS,
    ROWS_IN_A_BLOCK,
    OutlierScores,
    Spaces,
    compress,
)
from rarekin.estimators.detector.encoding import FARTHEST, DetectorEncoder, row_keys
from rarekin.estimators.detector.learner import Learner, Points, squared_distances
from rarekin.estimators.detector.sampling import VerdictSample
from rarekin.estimators.rare.categories import mixed
from rarekin.estimators.rare.ensemble import single_threaded_blas
from rarekin.estimators.rare.explain import differing_columns
from rarekin.scoring.shapley import choose_background, shapley_values
from rarekin.tables.frames import ConformedTable

# The prior log odds for a standard deviation of the outlier score, of a code's score and of a text's.
_OUTLIER_SLOPE, _CODE_SLOPE, _TEXT_SLOPE = 0.35, 0.2, 1.0
# The learner takes the two values of a binary feature to be this far apart, however rare one is.
_BINARY_STEP = 1.5
# In a distance, a code weighs as much as one feature, and a text as much as this many.
_TEXT_FEATURES = 6
_N_CANDIDATES, _SCORES_FOR_IMPORTANCES = 1024, 4096


@dataclass(frozen=True, eq=False)
class DetectorModel:
    """`features` and `signatures` are those of the kept rows, and `background` indexes them."""

    encoder: DetectorEncoder
    outliers: OutlierScores
    steps: Array  # The factor on each binary feature, and 0 for the others.
    learner: Learner
    features: Array
    signatures: Array
    background: Integers

    @classmethod
    def fit(
        cls, table: ConformedTable, sample: VerdictSample, seed: int, n_jobs: int | None
    ) -> tuple[Self, Floats]:
        """Also gives each row's log odds without its own label."""
        verdicts, random = sample.chunk.y, np.random.default_rng(seed)
        encoder, features, signatures = DetectorEncoder.fit(table, verdicts, sample.n_rows)
        # In the order of a hash, so that the order of the table makes no difference.
        keys = mixed(row_keys(features[:, : encoder.n_free]) + np.uint64(seed))
        order = np.lexsort([verdicts, keys])
        free, pool = features[order, : encoder.n_free], np.flatnonzero(sample.is_drawn[order])
        steps = np.zeros(encoder.n_free, np.float32)
        steps[encoder.is_binary] = _BINARY_STEP / np.ptp(free[:, encoder.is_binary], axis=0)
        with single_threaded_blas():
            outliers, spaces, scores = OutlierScores.fit(free, pool, sample.n_rows, random, n_jobs)
            prior = np.r_[
                _OUTLIER_SLOPE * PRIOR_WEIGHTS,
                [_CODE_SLOPE] * len(encoder.codes),
                [_TEXT_SLOPE] * len(encoder.texts),
            ]
            points = _points(features[order], steps, spaces, scores)
            learner, held_out = Learner.fit(points, verdicts[order], prior, random)
        model = cls(
            encoder=encoder,
            outliers=outliers,
            steps=steps,
            learner=learner,
            features=features,
            signatures=signatures,
            background=order[random.permutation(pool)[:_N_CANDIDATES]],
        )
        return model, held_out[order.argsort()]

    def log_odds(self, features: Array) -> Floats:
        spaces = self.outliers.spaces(features[:, : self.encoder.n_free])
        return self.learner.log_odds(_points(features, self.steps, spaces, self.outliers.scores(spaces)))

    def log_odds_of(self, table: ConformedTable, n_jobs: int | None) -> Floats:
        if table.n_rows <= ROWS_IN_A_BLOCK:
            return self.log_odds(self.encoder.transform(table))

        def score(block: slice) -> Floats:
            return self.log_odds(self.encoder.transform(table.take(np.arange(block.start, block.stop))))

        # On this thread, where the notes on the strings are heard.
        table.take(np.arange(1))
        with single_threaded_blas():
            blocks = gen_batches(table.n_rows, ROWS_IN_A_BLOCK)
            return np.concatenate(run_blocks(score, blocks, n_jobs, "Scoring rows"))

    @property
    def expected_value(self) -> float:
        return float(self._background[1].mean())

    def contributions(self, queries: Array) -> Floats:
        """(queries, columns): Shapley values of the log odds."""
        (background, scores), sources = self._background, self.encoder.sources
        n_columns = self.encoder.plain.n_features_in_

        def differs(block: slice) -> Booleans:
            return differing_columns(queries[block], background, sources, n_columns)

        def score(query: Integers, row: Integers, is_own: Booleans) -> Floats:
            return self.log_odds(np.where(is_own[:, sources], queries[query], background[row]))

        with single_threaded_blas():
            return shapley_values(len(queries), n_columns, scores, differs, score)

    def importances(self, rows: Integers) -> Floats:
        """Each column's share of the change in these kept rows' log odds as it takes another row's value."""
        n_columns = self.encoder.plain.n_features_in_
        queries = self.features[rows[:: 1 + len(rows) * n_columns // _SCORES_FOR_IMPORTANCES]]
        others, before = self.features[np.resize(self.background, len(queries))], self.log_odds(queries)
        sums = np.zeros(n_columns)
        for block in gen_batches(n_columns, 1 + ROWS_IN_A_BLOCK // len(queries)):
            is_swapped = np.arange(n_columns)[block, None, None] == self.encoder.sources
            after = self.log_odds(np.concatenate(np.where(is_swapped, others, queries)))
            sums[block] = np.abs(after.reshape(-1, len(queries)) - before).sum(axis=1).round(9)
        return np.asarray(sums / sums.sum() if sums.any() else np.full(n_columns, 1 / n_columns))

    def distances(self, queries: tuple[Array, Array], others: tuple[Array, Array] | None = None) -> Floats:
        """Between rows' features and signatures, in the learner's metric. Two random rows are about 1 apart.

        The `others` are the kept rows, unless given.
        """
        (features, signatures), sources = queries, self.encoder.signature_sources
        other_features, other_signatures = others or (self.features, self.signatures)
        squares = squared_distances(self._scaled(features), self._scaled(other_features))
        n_features = len(np.unique(self.encoder.sources))
        if len(sources):
            shares = np.where(np.isin(sources, self.encoder.codes), 1, _TEXT_FEATURES)
            shares = shares / np.bincount(sources)[sources]
            own, other = _indicators([signatures, other_signatures], sources, np.sqrt(shares))
            unshared = own.power(2).sum(axis=1)[:, None] + other.power(2).sum(axis=1) - 2 * (own @ other.T)
            squares = (n_features * squares + unshared.clip(0)) / (n_features + shares.sum())
        return np.sqrt(squares / 2)

    def _scaled(self, features: Array) -> Array:
        free = features[:, : self.encoder.n_free]
        return np.asarray(_plain(free, self.steps, compress(free)) * self.learner.metric)

    @cached_property
    def _background(self) -> tuple[Array, Floats]:
        candidates = self.features[self.background]
        scores = self.log_odds(candidates)
        chosen = choose_background(scores, compress(candidates), self.encoder.plain.n_features_in_)
        return candidates[chosen], scores[chosen]

    def export(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).export() for name in ("encoder", "outliers", "learner")}
        return parts | {
            name: getattr(self, name) for name in ("steps", "features", "signatures", "background")
        }

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        def part(name: str) -> SavedState:
            return SavedState(state.value(name, dict))

        encoder = DetectorEncoder.restore(part("encoder"))
        n_free, width = encoder.n_free, len(encoder.sources)
        features = state.array("features", ("rows", width), np.float32, low=-2 * FARTHEST, high=2 * FARTHEST)
        background = state.indices("background", ("background",), len(features))
        state.require(len(background), "background", "is empty")
        return cls(
            encoder=encoder,
            outliers=OutlierScores.restore(part("outliers"), n_free),
            steps=state.array("steps", (n_free,), np.float32, low=0, high=1e6),
            learner=Learner.restore(part("learner"), n_free, len(PRIOR_WEIGHTS) + width - n_free),
            features=features,
            signatures=state.array("signatures", ("rows", len(encoder.signature_sources)), np.uint32),
            background=background,
        )


def _points(features: Array, steps: Array, spaces: Spaces, scores: Floats) -> Points:
    free, learned = features[:, : len(steps)], features[:, len(steps) :]
    return Points(_plain(free, steps, spaces.compressed), spaces.whitened, np.hstack([scores, learned]))


def _plain(free: Array, steps: Array, compressed: Array) -> Array:
    if not steps.any():
        return compressed
    return np.where(steps > 0, (free * steps).clip(-_BINARY_STEP, _BINARY_STEP), compressed)


def _indicators(signatures: list[Array], sources: Integers, sizes: Floats) -> list[sparse.csr_array]:
    """Matrices with a column for each token that any of the signatures holds."""
    joined = np.vstack(signatures)
    tokens, index = np.unique(joined + (sources << 32), return_inverse=True)
    starts = np.arange(len(joined) + 1) * len(sources)
    matrix = sparse.csr_array(
        (((joined > 0) * sizes).ravel(), index.ravel(), starts), (len(joined), len(tokens))
    )
    return [matrix[: len(signatures[0])], matrix[len(signatures[0]) :]]
