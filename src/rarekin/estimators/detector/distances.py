"""Outlier scores that need no labels, from distances to random runs of training rows.

The distance to the nearest of a few random rows is a neighbour distance that a cluster of outliers can't
hide from (Sugiyama and Borgwardt, 2013). Of long runs, it is nearly a k-nearest-neighbour distance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from rarekin.core.arrays import Array, Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.engine.kernels.landmarks import STEP, interpolated_ranks, mean_nearest
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.estimators.detector.encoding import FARTHEST, row_keys

ROWS_IN_A_BLOCK = 2048
# The scores are: the distance to the usual rows in each of the three `Spaces`, the distance to the nearest
# rows of all, its ratio to those rows' own, and the excess. With no labels, they have these weights.
PRIOR_WEIGHTS = np.array([0.25, 0.5, 0.35, 0.0, 0.0, 2.5])
# The excess is what an average would hide: a whitened distance beyond this many standard deviations, or one
# value beyond its column's 99th percentile by this share of the way there from the median.
_EXCESS_DEVIATIONS, _EXCESS_MARGIN, _VALUE_WEIGHT = 3.5, 0.8, 3.0
# In a short table the 99th percentile may itself be wild, so the 90th, with this margin, caps the limit.
_FEW_ROWS, _SHORT_MARGIN = 500, 3.0
# How many runs each of the first three has, and of how many rows.
_SHAPES = ((48, 16), (192, 4), (48, 16))
# The usual rows are these shares of all in turn: the nearest to the usual rows so far.
_USUAL_SHARES, _PILOT_SHAPE = (0.35, 0.8), (48, 8)
_FLOOR = 0.05  # Added to a distance before its log is taken, as a share of the mean.
_LOCAL_RUNS, _LOCAL_SIZE = 8, 512
# A table of more cells gets shorter local runs and fewer of the others, up to this many times more cells.
# A short table counts as this long, since the reasons of a few rows score as many.
_FULL_CELLS, _MAX_SAVING, _SHORT = 2e6, 16, 5000
_N_KNOTS, _MAX_AXES, _MAX_WHITENED_ROWS = 25, 128, 4000
_NO_LIMIT = 1000.0  # For a feature that mostly has one value.
_RIDGE = 0.02  # Added to each axis's variance, as a share of their mean.


class Spaces(NamedTuple):
    """Standardised rows with their tails compressed, their ranks, and the former whitened."""

    compressed: Array
    ranks: Array
    whitened: Array


class Whitening(NamedTuple):
    """Multiplies by `rest`, and along each of the principal `axes` by its own factor instead."""

    axes: Floats
    factors: Floats
    rest: float

    @classmethod
    def fit(cls, rows: Array) -> Self:
        centred = rows - rows.mean(axis=0, dtype=np.float64)
        width, total = rows.shape[1], (centred**2).sum() / len(rows)
        _, singular, axes = randomized_svd(centred, min(*rows.shape, _MAX_AXES), n_iter=1, random_state=0)
        variances, ridge = singular**2 / len(rows), _RIDGE * (total or 1) / width
        rest = max(total - variances.sum(), 0) / max(width - len(axes), 1)
        return cls(np.ascontiguousarray(axes), (variances + ridge) ** -0.5, float((rest + ridge) ** -0.5))

    def apply(self, rows: Array) -> Array:
        """In float64, so that rounding to float32 hides how the product was blocked."""
        rows = rows.astype(np.float64)
        along = rows @ self.axes.T * (self.factors - self.rest)
        return np.asarray(along @ self.axes + self.rest * rows, np.float32)


@dataclass(frozen=True, eq=False)
class OutlierScores:
    """`runs` index the `landmarks`, and `radii` are the distances of the last one's to their own nearest.

    A score is the log of a distance plus its `floors`, standardised. Compressed values beyond the `limits`
    are in excess.
    """

    knots: Array
    whitening: Whitening
    landmarks: Array
    is_single: Booleans
    runs: list[Integers]
    radii: Array
    floors: Floats
    centres: Floats
    spreads: Floats
    limits: Array

    @classmethod
    def fit(
        cls, rows: Array, pool: Integers, n_rows: int, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, Spaces, Floats]:
        """Also gives the spaces and scores of `rows`. Those in `pool` are a uniform sample of `n_rows`."""
        ordered = np.sort(rows[pool].T, axis=1)
        knots = np.ascontiguousarray(
            ordered[:, np.linspace(0, len(pool) - 1, _N_KNOTS).round().astype(int)].T
        )
        compressed, ranks, is_single = compress(rows), interpolated_ranks(rows, knots), _are_single(rows)

        def draw(among: Integers, n_runs: int, size: int) -> Integers:
            size = max(min(size, len(among) // 2) // STEP, 1) * STEP
            shuffled = [random.permutation(among) for _ in range(1 + n_runs * size // len(among))]
            return np.resize(np.concatenate(shuffled), (n_runs, size))

        def nearest(space: Array, runs: Integers, radii: Array | None = None, of: Any = slice(None)) -> Array:
            radii, queries = np.zeros(runs.shape) if radii is None else radii, space[of]
            arguments = space[runs], is_single[runs], radii
            blocks = gen_batches(len(queries), ROWS_IN_A_BLOCK)
            found = run_blocks(lambda at: mean_nearest(queries[at], *arguments), blocks, n_jobs, "Measuring")
            return np.concatenate(found, axis=1, dtype=np.float64)

        usual = pool
        for share in _USUAL_SHARES:
            found = [nearest(own, draw(usual, *_PILOT_SHAPE), of=pool)[0] for own in (compressed, ranks)]
            logs = [np.log(own + _FLOOR * own.mean() + 1e-6) for own in found]
            by_score = pool[np.argsort(sum(own / (own.std() or 1) for own in logs), kind="stable")]
            usual = by_score[: int(np.ceil(share * len(pool)))]
        inliers = random.permutation(usual)[:_MAX_WHITENED_ROWS]
        whitening = Whitening.fit(compressed[inliers])
        spaces = Spaces(compressed, ranks, whitening.apply(compressed))

        saving = np.clip(max(n_rows, _SHORT) * rows.shape[1] / _FULL_CELLS, 1, _MAX_SAVING)
        runs = [draw(usual, round(n_runs / saving**0.4), size) for n_runs, size in _SHAPES]
        local = draw(pool, _LOCAL_RUNS, min(int(_LOCAL_SIZE / saving), len(pool) // _LOCAL_RUNS))
        radii = nearest(spaces.whitened, local, of=local.ravel())[0].reshape(local.shape).astype(np.float32)
        distances = [nearest(space, own)[0] for space, own in zip(spaces, runs, strict=True)]
        raw = np.column_stack([*distances, *nearest(spaces.whitened, local, radii)])

        used = np.unique(np.concatenate([own.ravel() for own in (*runs, local)]))
        floors = _FLOOR * raw[pool].mean(axis=0)[[0, 1, 2, 3, 3]] + 1e-6
        pooled = _logs(raw[pool], floors)
        sizes = np.sort(np.abs(compressed[pool].T))
        median, low, high = (sizes[:, len(pool) * percent // 100] for percent in (50, 90, 99))
        limits = high + _EXCESS_MARGIN * np.maximum(high - median, 0.5)
        if len(pool) < _FEW_ROWS:
            limits = np.minimum(limits, low + _SHORT_MARGIN * np.maximum(low - median, 0.5))
        fitted = cls(
            knots=knots,
            whitening=whitening,
            landmarks=rows[used],
            is_single=is_single[used],
            runs=[used.searchsorted(own) for own in (*runs, local)],
            radii=radii,
            floors=floors,
            centres=pooled.mean(axis=0),
            spreads=np.maximum(pooled.std(axis=0), 0.02),
            limits=np.where(median > 0, limits, _NO_LIMIT),
        )
        return fitted, spaces, fitted._scores(raw, compressed)

    def spaces(self, rows: Array) -> Spaces:
        compressed = compress(rows)
        return Spaces(compressed, interpolated_ranks(rows, self.knots), self.whitening.apply(compressed))

    def scores(self, spaces: Spaces) -> Floats:
        """Higher for an outlier. All but the excess have mean 0 and deviation 1 on the training rows."""
        found = [mean_nearest(a, *b) for a, b in zip((*spaces, spaces.whitened), self._runs, strict=True)]
        raw = np.array([*(own[0] for own in found), found[-1][1]], np.float64).T
        return self._scores(raw, spaces.compressed)

    def _scores(self, raw: Floats, compressed: Array) -> Floats:
        scores = (_logs(raw, self.floors) - self.centres) / self.spreads
        excess = np.maximum(np.maximum(scores[:, 2], scores[:, 3]) - _EXCESS_DEVIATIONS, 0)
        excess += _VALUE_WEIGHT * (np.abs(compressed) - self.limits).max(axis=1, initial=0)
        return np.column_stack([scores, np.arcsinh(2 * excess)])

    @cached_property
    def _runs(self) -> list[tuple[Array, Array, Array]]:
        spaces = self.spaces(self.landmarks)
        radii = [*(np.zeros(own.shape, np.float32) for own in self.runs[:-1]), self.radii]
        parts = zip((*spaces, spaces.whitened), self.runs, radii, strict=True)
        return [(space[runs], self.is_single[runs], own) for space, runs, own in parts]

    def export(self) -> dict[str, Any]:
        names = ("knots", "landmarks", "is_single", "radii", "floors", "centres", "spreads", "limits")
        runs = {f"runs.{at}": own.astype(np.int32) for at, own in enumerate(self.runs)}
        return {name: getattr(self, name) for name in names} | self.whitening._asdict() | runs

    @classmethod
    def restore(cls, state: SavedState, width: int) -> Self:
        bounds: dict[str, Any] = {"dtype": np.float32, "low": -2 * FARTHEST, "high": 2 * FARTHEST}
        landmarks, shape = state.array("landmarks", ("landmarks", width), **bounds), (len(PRIOR_WEIGHTS) - 1,)
        runs = [
            state.indices(f"runs.{at}", (f"runs {at}", f"size {at}"), len(landmarks), np.int32)
            for at in range(len(_SHAPES) + 1)
        ]
        state.require(all(own.size and own.shape[1] % STEP == 0 for own in runs), "runs", "have odd sizes")
        return cls(
            knots=state.array("knots", (_N_KNOTS, width), **bounds),
            whitening=Whitening(
                state.array("axes", ("axes", width), low=-2, high=2),
                state.array("factors", ("axes",), low=0, high=1e30),
                state.number("rest", 0, 1e30),
            ),
            landmarks=landmarks,
            is_single=state.array("is_single", ("landmarks",), np.bool_),
            runs=runs,
            radii=state.array("radii", runs[-1].shape, np.float32, low=0),
            floors=state.array("floors", shape, low=1e-6, high=1e30),
            centres=state.array("centres", shape, low=-1e3, high=1e3),
            spreads=state.array("spreads", shape, low=0.01),
            limits=state.array("limits", (width,), np.float32, low=0),
        )


def compress(rows: Array) -> Array:
    """The inverse hyperbolic sine, by operations that NumPy has vectorised on every CPU."""
    return np.asarray(np.copysign(np.log(np.abs(rows) + np.sqrt(rows * rows + 1)), rows))


def _logs(raw: Floats, floors: Floats) -> Floats:
    logs: Floats = np.log(raw + floors)
    logs[:, -1] = logs[:, -2] - logs[:, -1]
    return logs


def _are_single(rows: Array) -> Booleans:
    _, inverse, counts = np.unique(row_keys(rows), return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] == 1)
