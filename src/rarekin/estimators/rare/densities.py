"""The member that compares class densities, in which each row's weight is learned.

The weights are those of Gaussian process classification under Laplace's approximation (Rasmussen and
Williams, 2006, section 3.4). They are above 0 for one side and below for the other, so the log odds are one
side's kernel density less the other's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.utils.extmath import randomized_svd

from rarekin.engine.densities import KernelIndex
from rarekin.engine.threads import run_blocks
from rarekin.estimators.rare.contests import class_scores, contenders, voters
from rarekin.estimators.rare.curves import Floats
from rarekin.estimators.rare.examples import Codes, Examples
from rarekin.estimators.rare.views import Points, values_of
from rarekin.state import SavedState

_FOLDS = 20
_CORE_ROWS = (400, 1200)
_MOST_DIRECTIONS = 100
_ROWS_FOR_THE_MAP = 5000
# Whitening stretches a thin direction as if it had this share of the mean variance more.
_SLACK = 0.02
# The kernel's width, in units of the rows' spread, and the prior variances of the log odds and their level.
_WIDTH = 3.0
_VARIANCE = 50.0
_LEVEL_VARIANCE = 4.0


@dataclass(frozen=True, eq=False)
class Densities:
    """Sums of `strengths * exp(-distance)` over the `core` rows, with distances taken after a linear `map`.

    `strengths` is (contests, core rows), and signed. Each contest's log odds start from its `levels`.
    """

    examples: Examples
    map: Floats
    core: Codes
    strengths: Floats
    levels: Floats

    @classmethod
    def fit(
        cls, examples: Examples, hints: Floats, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, Floats]:
        """`hints` are another member's held-out scores, which show the rows near a border."""
        linear_map = _whitening(values_of(examples.rows), random)
        core, weights = _draw_core(examples, softmax(hints, axis=1), random)
        folds, mapped = examples.folds(_FOLDS, random), _mapped(examples.rows, linear_map)
        covariance = _VARIANCE * _kernel(mapped[core], mapped[core]) + _LEVEL_VARIANCE

        def learn(contender: int) -> Floats:
            return _learn_strengths(covariance, examples.codes[core] == contender, weights, folds[core])

        # (contests, folds and then all rows, core rows)
        learned = np.array(run_blocks(learn, contenders(examples), n_jobs, "Weighing rows"))
        strengths, levels = _VARIANCE * learned, _LEVEL_VARIANCE * learned.sum(axis=2)
        held_out = np.empty((len(folds), len(learned)))
        for fold in range(_FOLDS):
            rows = np.flatnonzero(folds == fold)
            for part in np.array_split(rows, 1 + len(rows) // 2000):
                held_out[part] = _kernel(mapped[part], mapped[core]) @ strengths[:, fold].T + levels[:, fold]
        return cls(examples, linear_map, core, strengths[:, -1], levels[:, -1]), class_scores(
            held_out, examples
        )

    def scores(self, points: Points, n_jobs: int | None) -> Floats:
        mapped = _mapped(points, self.map)
        sums = np.exp([[side.log_sums(mapped, n_jobs=n_jobs) for side in sides] for sides in self._sides])
        return class_scores((sums[:, 0] - sums[:, 1]).T + self.levels, self.examples)

    def votes(self, points: Points) -> Floats:
        own = np.array([voters(self.examples, code)[self.core] for code in contenders(self.examples)])
        votes = np.zeros((len(points), len(self.examples.codes)))
        kernels = np.exp(-cdist(_mapped(points, self.map), self._centres))
        votes[:, self.core] = kernels * np.abs(own * self.strengths).sum(axis=0)
        return votes

    @cached_property
    def _centres(self) -> Floats:
        return _mapped(self.examples.rows[self.core], self.map)

    @cached_property
    def _sides(self) -> list[list[KernelIndex]]:
        return [
            [KernelIndex(self._centres, np.maximum(sign * own, 0), "exponential", rtol=0) for sign in (1, -1)]
            for own in self.strengths
        ]

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.{part}": getattr(self, part) for part in ("map", "core", "strengths", "levels")}

    @classmethod
    def restore(cls, state: SavedState, name: str, examples: Examples) -> Self:
        width, n_contests = values_of(examples.rows).shape[1], len(contenders(examples))
        linear_map = state.array(f"{name}.map", (width, f"{name} directions"), low=-1e20, high=1e20)
        core = state.indices(f"{name}.core", (f"{name} core",), len(examples.codes))
        state.require(linear_map.size and core.size, f"{name}.core", "is empty")
        return cls(
            examples,
            linear_map,
            core,
            state.array(f"{name}.strengths", (n_contests, len(core)), low=-1e20, high=1e20),
            state.array(f"{name}.levels", (n_contests,), low=-1e20, high=1e20),
        )


def _mapped(points: Points, linear_map: Floats) -> Floats:
    # One product for each row, so that its rounding is the same in any batch.
    return np.asarray((values_of(points)[:, None].astype(np.float64) @ linear_map)[:, 0])


def _kernel(points: Floats, centres: Floats) -> Floats:
    squares = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1) - 2 * points @ centres.T
    return np.asarray(np.exp(-np.sqrt(np.maximum(squares, 0))))


def _whitening(values: Points, random: np.random.Generator) -> Floats:
    """A map after which the rows spread alike in every direction, so that columns' contrasts count too."""
    rows = random.permutation(len(values))[:_ROWS_FOR_THE_MAP]
    centred = values[rows] - values[rows].mean(axis=0, dtype=np.float64)
    n_directions = min(_MOST_DIRECTIONS, *centred.shape)
    _, lengths, directions = randomized_svd(centred, n_directions, n_iter=1, random_state=0)
    variances = lengths**2 / len(rows)
    padded = variances + _SLACK * variances.mean() + 1e-12
    return np.asarray(directions.T / np.sqrt(padded * max((variances / padded).sum(), 1)) / _WIDTH)


def _draw_core(examples: Examples, proba: Floats, random: np.random.Generator) -> tuple[Codes, Floats]:
    """The rows that get a vote, mostly rare or hard ones, and weights by which they stand for all."""
    codes, sizes = examples.codes, np.bincount(examples.codes)
    n_wanted = np.clip(3 * (len(codes) - sizes.max()), *_CORE_ROWS)
    doubts = np.sqrt(1.01 - proba[np.arange(len(codes)), codes])
    chances = np.where(codes == sizes.argmax(), doubts, np.maximum(doubts, 0.5))
    for _ in range(20):
        chances = np.minimum(chances * n_wanted / chances.sum(), 1)
    order = np.lexsort([doubts, codes])
    core = order[np.diff(np.floor(chances[order].cumsum() + random.random()), prepend=0) > 0]
    return core, examples.even_weights[core] / chances[core]


def _learn_strengths(covariance: Floats, truth: Floats, weights: Floats, folds: Codes) -> Floats:
    """The rows' strengths at the posterior's peak: without each fold in turn, and then with all rows."""
    prior = np.log((weights @ truth + 0.5) / (weights @ (1 - truth) + 0.5))
    log_odds = np.zeros(len(truth))
    for _ in range(20):
        proba = expit(prior + log_odds)
        noise = 1 / (weights * proba * (1 - proba) + 1e-9)
        factor = cho_factor(covariance + np.diag(noise), check_finite=False)
        targets = log_odds + weights * (truth - proba) * noise
        strengths = cho_solve(factor, targets, check_finite=False)
        step = covariance @ strengths - log_odds
        if np.abs(step).max() < 0.1:
            break
        log_odds += step * min(1, 4 / np.abs(step).max())
    # Around the peak the problem is a linear regression, from which a fold can be taken out exactly.
    inverse, learned = (
        cho_solve(factor, np.eye(len(truth)), check_finite=False),
        np.tile(strengths, (_FOLDS + 1, 1)),
    )
    for fold in np.unique(folds):
        out = folds == fold
        learned[fold] -= inverse[:, out] @ np.linalg.solve(inverse[np.ix_(out, out)], strengths[out])
    return learned
