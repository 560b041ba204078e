"""Learns from few labels: a Gaussian process classifier around the outlier scores, and extra trees.

Unlabelled rows stand in as weak negatives, so positives alone are enough.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit, logit

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.kernels.landmarks import kernel_sums
from rarekin.engine.trees.extra_trees import ExtraTrees, SplitParams
from rarekin.estimators.detector.encoding import row_keys
from rarekin.estimators.detector.sampling import UNKNOWN

# The prior mean of the log odds is this, plus the weighted scores.
_PRIOR_INTERCEPT = -2.0
# Prior variances: of the intercept, of each score's slope, of each space's linear part, and of the kernel.
_INTERCEPT_VARIANCE, _SCORE_VARIANCE, _LINEAR_VARIANCE, _KERNEL_VARIANCE = 4.0, 0.2, 2.0, 6.0
# The plain linear part gets this much more as real negatives take over. Stand-ins are too noisy to bear it.
_ADDED_LINEAR_VARIANCE = 25.0
_LENGTH_SCALE = 1.4  # In a space of total variance 1.
_RELEVANCE_SHARE = 0.5  # Of the kernel's weights on the features, this much follows the trees' gains.
_MAX_OF_A_CLASS = 300
# The stand-ins are drawn a little less often where the prior is high.
_N_STAND_INS, _STAND_IN_WEIGHT, _TILT = 200, 0.2, 0.8
_FADING = 5  # So many negatives halve their weight.
_N_TREES, _N_FOLDS, _STAND_INS_IN_A_TREE = 48, 8, (3, 40)
_CANDIDATES_A_FEATURE, _VOTE_MARGIN = 1.2, 0.02
_TREE_SHARE = 0.45


class Points(NamedTuple):
    """Rows in two spaces, and scores that the labels may come to prefer."""

    plain: Array
    whitened: Array
    scores: Array

    def take(self, rows: Any) -> Self:
        return type(self)(*(part[rows] for part in self))

    def for_trees(self) -> Array:
        return np.hstack([self.plain, self.scores], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Learner:
    """Log odds: a linear part, a rational quadratic kernel on the `centres`, and the trees' vote.

    `metric` scales the plain features for the kernel. A row that equals a stand-in gets its `corrections`,
    which make its score the one that it would have had if it hadn't been drawn.
    """

    intercept: float
    slopes: Floats
    metric: Array
    centres: Array
    weights: Array
    corrections: Array
    trees: ExtraTrees | None

    @classmethod
    def fit(
        cls, points: Points, verdicts: Integers, prior: Floats, random: np.random.Generator
    ) -> tuple[Self, Floats]:
        """`prior` weighs the scores. Also gives each row's log odds without its own label."""
        width, means = points.plain.shape[1], _PRIOR_INTERCEPT + points.scores @ prior
        # The first rows are a random sample, since they come in the order of a hash.
        head = points.take(slice(2000))
        variances = head.plain.var(axis=0, dtype=np.float64)
        metric, slopes = _metric(np.ones(width), variances), np.r_[np.zeros(2 * width), prior]
        if (verdicts == UNKNOWN).all():
            none = np.zeros(0, np.float32)
            return cls(_PRIOR_INTERCEPT, slopes, metric, none.reshape(0, width), none, none, None), means

        rows = _training_rows(verdicts, means, random)
        train, truth, is_stand_in = points.take(rows), verdicts[rows] == 1, verdicts[rows] == UNKNOWN
        trees, share, tree_changes = None, 1.0, np.zeros(len(rows))
        if truth.any() and not truth.all():
            trees, gains, tree_changes = _grow(train.for_trees(), truth, is_stand_in, random)
            relevance = gains[:width] / (gains[:width].sum() or 1)
            metric = _metric((1 - _RELEVANCE_SHARE) / width + _RELEVANCE_SHARE * relevance, variances)
            share = 1 - _TREE_SHARE

        reliance = 1 / (1 + (verdicts == 0).sum() / _FADING)  # On the stand-ins.
        offsets = np.concatenate([part.mean(axis=0, dtype=np.float64) for part in head])
        scales = np.r_[
            np.sqrt(_LINEAR_VARIANCE + _ADDED_LINEAR_VARIANCE * (1 - reliance)) * metric,
            np.full(width, np.sqrt(_LINEAR_VARIANCE / (head.whitened.var(axis=0).sum() or 1))),
            np.full(len(prior), np.sqrt(_SCORE_VARIANCE)),
        ]
        linear, centres = (np.hstack(train) - offsets) * scales, train.plain * (metric / _LENGTH_SCALE)
        covariance = _KERNEL_VARIANCE / (1 + squared_distances(centres, centres)) ** 2
        covariance += linear @ linear.T + _INTERCEPT_VARIANCE
        weights = np.where(is_stand_in, _STAND_IN_WEIGHT * reliance, 1.0)
        duals, changes = _laplace(covariance, truth, weights, means[rows])
        changes, learned = share * changes + _TREE_SHARE * tree_changes, duals @ linear * scales

        # One of several equal stand-ins is enough to correct them all.
        corrections = np.zeros(len(rows), np.float32)
        first = np.flatnonzero(is_stand_in)[np.unique(row_keys(centres[is_stand_in]), return_index=True)[1]]
        corrections[first] = changes[first]
        learner = cls(
            intercept=float(
                share * (_PRIOR_INTERCEPT + _INTERCEPT_VARIANCE * duals.sum() - learned @ offsets)
            ),
            slopes=share * (slopes + learned),
            metric=metric,
            centres=centres,
            weights=(share * _KERNEL_VARIANCE * duals).astype(np.float32),
            corrections=corrections,
            trees=trees,
        )
        held_out = learner.log_odds(points)
        held_out[rows[~is_stand_in]] += changes[~is_stand_in]
        return learner, held_out

    def log_odds(self, points: Points) -> Floats:
        width = len(self.metric)
        total = self.intercept + points.scores @ self.slopes[2 * width :]
        if len(self.centres):
            total += points.plain @ self.slopes[:width] + points.whitened @ self.slopes[width : 2 * width]
            scaled = points.plain * (self.metric / _LENGTH_SCALE)
            total += kernel_sums(scaled, self.centres, self.weights, self.corrections)
        if self.trees is not None:
            total += _TREE_SHARE * _vote(self.trees, points.for_trees())
        return np.asarray(total)

    def export(self) -> dict[str, Any]:
        names = ("intercept", "slopes", "metric", "centres", "weights", "corrections")
        trees = {} if self.trees is None else self.trees.export("trees") | {"codes": self.trees.codes}
        return {name: getattr(self, name) for name in names} | trees

    @classmethod
    def restore(cls, state: SavedState, width: int, n_scores: int) -> Self:
        trees = None
        limits: dict[str, Any] = {"low": -1e15, "high": 1e15}
        if state.has("codes"):
            codes = state.indices("codes", ("centres",), 2)
            state.require(codes.any(), "codes", "hold no positive")
            trees = ExtraTrees.restore(state, "trees", codes, np.ones(len(codes)), width + n_scores)
        return cls(
            intercept=state.number("intercept", **limits),
            slopes=state.array("slopes", (2 * width + n_scores,), **limits),
            metric=state.array("metric", (width,), np.float32, **limits),
            centres=state.array("centres", ("centres", width), np.float32, **limits),
            weights=state.array("weights", ("centres",), np.float32, **limits),
            corrections=state.array("corrections", ("centres",), np.float32, **limits),
            trees=trees,
        )


def squared_distances(rows: Array, others: Array) -> Floats:
    rows, others = rows.astype(np.float64), others.astype(np.float64)
    squares = (rows**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * rows @ others.T
    return np.asarray(np.maximum(squares, 0))


def _metric(relevance: Floats, variances: Floats) -> Array:
    """Factors that give the features a total variance of 1."""
    return np.asarray(np.sqrt(relevance / (relevance @ variances or 1)), np.float32)


def _training_rows(verdicts: Integers, means: Floats, random: np.random.Generator) -> Integers:
    """Positives, negatives, and then stand-ins."""
    positives, negatives = (np.flatnonzero(verdicts == label)[:_MAX_OF_A_CLASS] for label in (1, 0))
    unknown = np.flatnonzero(verdicts == UNKNOWN)
    # Gumbel noise draws without replacement, in proportion to the chances.
    keys = np.logaddexp(0, _TILT * (means[unknown] - _PRIOR_INTERCEPT)) - random.gumbel(size=len(unknown))
    drawn = unknown[keys.argsort()[: min(_N_STAND_INS, 2 * len(unknown) // 3)]]
    return np.concatenate([positives, negatives, random.permutation(drawn)])


def _grow(
    rows: Array, truth: Booleans, is_stand_in: Booleans, random: np.random.Generator
) -> tuple[ExtraTrees, Floats, Floats]:
    """Also gives each feature's gain, and how each row's log odds change among the trees that lack it."""
    n_stand_ins, width, tree = int(is_stand_in.sum()), rows.shape[1], np.arange(_N_TREES)[:, None]
    n_labelled, (least, most) = len(rows) - n_stand_ins, _STAND_INS_IN_A_TREE
    # Real negatives take the place of the stand-ins.
    size = min(max(least, most - 2 * (n_labelled - truth.sum())), (n_stand_ins + 1) // 2)
    windows = (np.arange(n_stand_ins) + tree * (size + 1)) % max(n_stand_ins, 1) < size
    bags = np.hstack([(np.arange(n_labelled) - tree) % _N_FOLDS > 0, windows])
    params = SplitParams(
        n_candidates=max(2, round(_CANDIDATES_A_FEATURE * min(width, 200))),
        oblique_share=0.0,
        partner_cdf=np.arange(1, width + 1) / width,
        rising_classes=np.full(width, -1),
    )
    trees, gains = ExtraTrees.grow(rows, truth.astype(np.int64), np.ones(len(rows)), bags, params, random, 1)
    return trees, gains, _vote(trees, rows, ~bags) - _vote(trees, rows)


def _vote(trees: ExtraTrees, rows: Array, active: Booleans | None = None) -> Floats:
    votes = trees.class_votes(rows, 1, active)
    share = votes[:, 1] / np.maximum(votes[:, 0] + votes[:, 1], 1)
    return np.asarray(logit(_VOTE_MARGIN + (1 - 2 * _VOTE_MARGIN) * share))


def _laplace(covariance: Floats, truth: Booleans, weights: Floats, means: Floats) -> tuple[Floats, Floats]:
    """The dual weights at the posterior's mode, and how each row's log odds change if it is left out."""
    latent = means.copy()
    for _ in range(10):
        proba = expit(latent)
        noise = 1 / (weights * proba * (1 - proba) + 1e-6)
        factor = cholesky(covariance + np.diag(noise), lower=True, check_finite=False)
        targets = latent - means + weights * (truth - proba) * noise
        duals = cho_solve((factor, True), targets, check_finite=False)
        step = means + covariance @ duals - latent
        if (largest := np.abs(step).max()) < 0.2:
            break
        latent += step * min(1, 4 / largest)  # A whole step of Newton's method can overshoot.
    precisions = (solve_triangular(factor, np.eye(len(means)), lower=True, check_finite=False) ** 2).sum(
        axis=0
    )
    return duals, duals * (noise - 1 / precisions)
