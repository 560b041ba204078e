"""The kernel member: a Gaussian process classifier under a learned Mahalanobis metric.

The dual coefficients are those of Laplace's approximation, on a subsample of support points. The metric
starts as a whitening. It is then stretched along the average outer product of the log odds' gradients, and
the coefficients are fitted again, as in a recursive feature machine.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, softmax
from sklearn.utils.extmath import randomized_svd

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.compiler import read_only
from rarekin.engine.kernels.expansion import LANES, expand
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.estimators.rare.features import Points, values_of
from rarekin.estimators.rare.members import MAX_OVR_CLASSES, N_FOLDS, MemberFit, class_scores, ovr_classes
from rarekin.estimators.rare.training_set import TrainingSet

# Support points in one fold: at least, and at most. One-vs-rest classes share the cost, which is cubic.
_N_SUPPORT = (400, 800)
_MOST_DIRECTIONS = 100
_ROWS_TO_WHITEN = 5000
_QUERIES_IN_A_BLOCK = 256
# Above both of these numbers, of samples and of rare ones, the support is too small to add to the trees.
_MAX_SAMPLES, _MAX_RARE = 6000, 400
# Shrinkage of the whitening: this share of the mean variance is added in every direction.
_SHRINKAGE = 0.02
# Above this ratio of features to samples, small eigenvalues are mostly noise, so shrinkage grows.
_COLUMNS_PER_ROW = 0.1
# The length scale, in units of the samples' spread, and the prior variances of log odds and intercept.
_LENGTH_SCALE = 3.0
_VARIANCE = 50.0
_INTERCEPT_VARIANCE = 4.0
_STRETCHES = 2
# A direction in which nothing changes keeps this share of the mean squared stretch.
_LEAST_STRETCH = 0.1


@dataclass(frozen=True, eq=False)
class KernelFoldModel:
    """Log odds of `intercept + sum(dual_coef * exp(-distance))` over the `support` samples.

    Distances are Euclidean after the linear `projection`. `dual_coef` is (one-vs-rest classes, support).
    """

    train: TrainingSet
    projection: Floats
    support: Integers
    dual_coef: Floats
    intercept: Floats

    def log_odds(self, points: Points) -> Floats:
        sums = np.empty((len(points), len(self.intercept)))
        centres, coef = self._panels
        expand(self._projected(points), centres, coef, np.empty((len(self.intercept), LANES)), sums)
        return sums + self.intercept

    def _projected(self, points: Points) -> Floats:
        # One product for each row, so that its rounding is the same in any batch.
        return np.ascontiguousarray((values_of(points)[:, None].astype(np.float64) @ self.projection)[:, 0])

    @cached_property
    def _panels(self) -> list[Floats]:
        parts = self._projected(self.train.rows[self.support]), self.dual_coef.T
        padded = (np.pad(part, [(0, -len(part) % LANES), (0, 0)]) for part in parts)
        return [read_only(part.reshape(-1, LANES, part.shape[1]).swapaxes(1, 2).copy()) for part in padded]

    def export(self, name: str) -> dict[str, Any]:
        return {
            f"{name}.map": self.projection,
            f"{name}.core": self.support,
            f"{name}.strengths": self.dual_coef,
            f"{name}.levels": self.intercept,
        }

    @classmethod
    def restore(cls, state: SavedState, name: str, train: TrainingSet) -> Self:
        width, n_problems = values_of(train.rows).shape[1], len(ovr_classes(train))
        projection = state.array(f"{name}.map", (width, f"{name} directions"), low=-1e20, high=1e20)
        support = state.indices(f"{name}.core", (f"{name} core",), len(train.codes))
        state.require(projection.size and support.size, f"{name}.core", "is empty")
        return cls(
            train,
            projection,
            support,
            state.array(f"{name}.strengths", (n_problems, len(support)), low=-1e20, high=1e20),
            state.array(f"{name}.levels", (n_problems,), low=-1e20, high=1e20),
        )


@dataclass(frozen=True, eq=False)
class KernelMember:
    """For each fold, a model that was learned without it. New rows get their mean."""

    train: TrainingSet
    models: list[KernelFoldModel]

    @staticmethod
    def suits(train: TrainingSet) -> bool:
        n_samples = len(train.codes)
        is_small = n_samples <= _MAX_SAMPLES or n_samples - train.class_sizes.max() <= _MAX_RARE
        return bool(is_small and not train.is_encoded and train.n_classes <= MAX_OVR_CLASSES)

    @classmethod
    def fit(
        cls, train: TrainingSet, earlier: list[Floats], random: np.random.Generator, n_jobs: int | None
    ) -> MemberFit:
        """The first member's out-of-fold scores show which samples lie near the decision boundary."""
        values, codes = values_of(train.rows), train.codes
        # A kernel can't be held monotone, so it does without the cross-fitted scores.
        is_free = train.scored_classes < 0
        start, spread = whitening(values * is_free, random)
        start[~is_free] = 0
        folds, offsets = train.folds(N_FOLDS, random), random.random(N_FOLDS)
        errors = np.sqrt(1.01 - softmax(earlier[0], axis=1)[np.arange(len(codes)), codes])
        oof = np.empty((len(codes), len(ovr_classes(train))))
        most = max(_N_SUPPORT[0], _N_SUPPORT[1] / np.cbrt(oof.shape[1]))

        def learn(fold: int) -> KernelFoldModel:
            kept, left_out = np.flatnonzero(folds != fold), folds == fold
            drawn, inclusion = _draw_support(codes[kept], errors[kept], most, offsets[fold])
            support = kept[drawn]
            truths = codes[support] == np.array(ovr_classes(train))[:, None]
            weights = train.balanced_weights[support] / inclusion
            stretch, dual_coef, intercept = learn_metric(values[support] @ start, spread, truths, weights)
            model = KernelFoldModel(train, start @ stretch, support, dual_coef, intercept)
            if left_out.any():
                oof[left_out] = model.log_odds(train.rows[left_out])
            return model

        models = run_blocks(learn, range(N_FOLDS), n_jobs, "Learning the metric")
        return MemberFit(cls(train, models), class_scores(oof, train))

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        def apply(block: slice) -> Floats:
            return np.asarray(sum(model.log_odds(points[block]) for model in self.models) / N_FOLDS)

        blocks = gen_batches(len(points), _QUERIES_IN_A_BLOCK)
        return class_scores(
            np.concatenate(run_blocks(apply, blocks, n_jobs, "Applying the kernels")), self.train
        )

    def export(self, name: str) -> dict[str, Any]:
        saved: dict[str, Any] = {}
        for fold, model in enumerate(self.models):
            saved |= model.export(f"{name}.{fold}")
        return saved

    @classmethod
    def restore(cls, state: SavedState, name: str, train: TrainingSet) -> Self:
        return cls(
            train, [KernelFoldModel.restore(state, f"{name}.{fold}", train) for fold in range(N_FOLDS)]
        )


def _draw_support(codes: Integers, errors: Floats, most: float, offset: float) -> tuple[Integers, Floats]:
    """Systematic sampling of support points, mostly rare or hard ones, with their inclusion probabilities."""
    sizes = np.bincount(codes)
    n_wanted = np.clip(2.5 * (len(codes) - sizes.max()), _N_SUPPORT[0], most)
    inclusion = np.where(codes == sizes.argmax(), errors, np.maximum(errors, 0.5))
    for _ in range(20):
        inclusion = np.minimum(inclusion * n_wanted / inclusion.sum(), 1)
    order = np.lexsort([errors, codes])
    drawn = order[np.diff(np.floor(inclusion[order].cumsum() + offset), prepend=0) > 0]
    return drawn, inclusion[drawn]


def whitening(values: Array, random: np.random.Generator) -> tuple[Floats, Floats]:
    """A shrunk PCA whitening, and the variance that it leaves in each direction."""
    rows = random.permutation(len(values))[:_ROWS_TO_WHITEN]
    centred = values[rows] - values[rows].mean(axis=0, dtype=np.float64)
    n_directions = min(_MOST_DIRECTIONS, *centred.shape)
    _, lengths, directions = randomized_svd(centred, n_directions, n_iter=1, random_state=0)
    variances = lengths**2 / len(rows) + 1e-12
    shrinkage = _SHRINKAGE + 100 * max(values.shape[1] / len(rows) - _COLUMNS_PER_ROW, 0)
    padded = variances + shrinkage * variances.mean()
    return directions.T / np.sqrt(padded), variances / padded


def learn_metric(
    rows: Floats, variances: Floats, truths: Booleans, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """For whitened samples and `truths` of (classes, samples): a projection, dual_coef and intercept."""
    stretch, log_odds = np.eye(len(variances)), np.zeros(truths.shape)
    for remaining in range(_STRETCHES, -1, -1):
        stretch /= _LENGTH_SCALE * np.sqrt(variances @ (stretch**2).sum(axis=1))
        projected = rows @ stretch
        distances = _distances(projected)
        kernels = np.exp(-distances)
        covariance = _VARIANCE * kernels + _INTERCEPT_VARIANCE
        fitted = [_dual_coef(covariance, *problem, weights) for problem in zip(truths, log_odds, strict=True)]
        dual_coef = np.array(fitted)
        log_odds = dual_coef @ covariance
        if remaining:
            slopes = kernels / (distances + 1e-3)
            gradients = (
                slopes @ (own[:, None] * projected) - (slopes @ own)[:, None] * projected for own in fitted
            )
            stretch = _stretch_along(np.concatenate(list(gradients)) @ stretch.T)
    return stretch, _VARIANCE * dual_coef, _INTERCEPT_VARIANCE * dual_coef.sum(axis=1)


def _distances(points: Floats) -> Floats:
    squares, lengths = points @ (-2 * points.T), (points**2).sum(axis=1)
    squares += lengths
    squares += lengths[:, None]
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def _stretch_along(gradients: Floats) -> Floats:
    eigenvalues, directions = np.linalg.eigh(gradients.T @ gradients)
    sizes = np.sqrt(np.maximum(eigenvalues, 0))
    return np.asarray(directions * np.sqrt(sizes / (sizes.mean() + 1e-100) + _LEAST_STRETCH))


def _dual_coef(covariance: Floats, truth: Booleans, log_odds: Floats, weights: Floats) -> Floats:
    """At the posterior's mode, by Newton's method from these log odds."""
    prior = np.log((weights @ truth + 0.5) / (weights @ ~truth + 0.5))
    for _ in range(15):
        proba = expit(prior + log_odds)
        noise = 1 / (weights * proba * (1 - proba) + 1e-9) + 1e-4
        system = covariance.copy()
        system.flat[:: len(noise) + 1] += noise
        factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        dual_coef = cho_solve(factor, log_odds + weights * (truth - proba) * noise, check_finite=False)
        step = covariance @ dual_coef - log_odds
        if np.abs(step).max() < 0.3:
            break
        log_odds = log_odds + step * min(1, 4 / np.abs(step).max())
    return np.asarray(dual_coef)
