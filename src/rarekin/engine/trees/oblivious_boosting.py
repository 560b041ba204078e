"""Gradient boosting with oblivious trees: one split for each depth, as in CatBoost.

Labels get the logistic loss. Amounts get the Tweedie deviance of power 1.5 with a log link, and their means
then take the place of the odds throughout.

A sample's gradient and hessian are rounded to fixed point and packed into one 64-bit integer. One addition
then sums both, and the sums don't depend on their order.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple, Self

import numpy as np

from rarekin.core.arrays import Array, Floats
from rarekin.core.state import SavedState
from rarekin.engine.compiler import inlined, kernel, read_only
from rarekin.engine.threads import gen_batches, run_blocks
from rarekin.engine.trees.rng import draw_index, draw_slope, uniform

# The largest Newton step of a leaf, in log odds.
_MAX_STEP = 5.0
# A leaf's index is one byte.
_MAX_DEPTH = 8
# Pooling along one split may undo the order along another, by less in each pass.
_POOLING_PASSES = 4
# The weights are scaled to this sum, so that any sum of gradients or hessians fits 32 bits.
_FIXED_POINT = 2.0**29
# Neighbouring samples add to different copies of a sum, so that they don't wait for each other.
_COPIES = 4
# Rows times trees: about a tenth of a second, after which Ctrl-C gets its turn.
_ROWS_IN_A_STAGE = 15_000_000
# The features of this many queries stay in the cache while every tree is applied.
_TILE = 256
# The model file's names for the fields of `ObliviousTrees`.
_SAVED_AS = ("columns", "partners", "slopes", "thresholds", "values")


class ObliviousTrees(NamedTuple):
    """Depth d of tree t tests `x[columns[t, d]] + slopes[t, d] * x[partners[t, d]] > thresholds[t, d]`.

    The outcomes are the bits of a leaf's index, and `values[t, leaf]` is added to the log odds.
    """

    columns: Array
    partners: Array
    slopes: Array
    thresholds: Array
    values: Array


class BoostingParams(NamedTuple):
    """Each depth takes the best of `n_candidates` random splits, evaluated on about `subsample` samples.

    An `oblique_share` of them use two features. An `adaptive_share` of the features is drawn by gain so far.
    On a table that outgrows the cache, gathering a subsample costs most, so several trees may share one.
    """

    learning_rate: float
    l2_regularization: float
    n_candidates: int
    subsample: int
    oblique_share: float
    adaptive_share: float
    trees_per_subsample: int = 1


class BoostingData(NamedTuple):
    """A float32 `table` of (features, samples), with binary labels `truth`. A weight may be 0.

    The log odds rise with a feature whose `monotone` constraint is 1, and fall if it is -1. That is only
    approximate where one tree has several splits with constraints.

    With float32 `means`, `truth` holds amounts from 0 up. Boosting starts from those means, and updates them
    in place, for the samples of no weight too.
    """

    table: Array
    truth: Array
    weights: Array
    monotone: Array | None = None
    means: Array | None = None


class _Run(NamedTuple):
    """What one run carries from stage to stage, and its scratch space. Weights are in fixed point."""

    table: Array
    truth: Array
    weights: Array
    monotone: Array
    odds: Array
    gains: Array
    random: Array
    packed: Array
    sizes: Array
    leaves: Array
    sampled: Array
    inverse_weights: Array
    sampled_packed: Array
    gathered: Array
    is_gathered: Array
    sums: Array
    cumulative: Array
    factors: Array
    is_tweedie: bool


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    trees: ObliviousTrees

    @classmethod
    def grow(
        cls,
        data_of: Callable[[int], BoostingData],
        seeds: list[int],
        shape: tuple[int, int],
        params: BoostingParams,
        feature_probs: Floats,
        n_jobs: int | None,
    ) -> tuple[list[Self], Floats]:
        """A run of `shape` (trees, depth) for each seed, and each feature's gain in them all.

        Run i is fitted to `data_of(i)`. `feature_probs` are the first probabilities of trying each feature.
        """
        halt = Event()

        def fit(number: int) -> tuple[Self, Floats]:
            columns, partners = np.zeros((2, *shape), np.int32)
            slopes, thresholds = np.zeros((2, *shape), np.float32)
            values = np.zeros((shape[0], 1 << shape[1]), np.float32)
            trees = ObliviousTrees(columns, partners, slopes, thresholds, values)
            table, truth, weights, monotone, means = data_of(number)
            total, n_rows = weights.sum(), len(truth)
            if means is None:
                odds = np.full(
                    n_rows, (weights[truth].sum() + 0.5) / (weights[~truth].sum() + 0.5), np.float32
                )
            else:
                # Twice the sum of the hessians. It bounds the gradients' sum, and falls with the loss.
                odds, total = means, weights @ ((truth + means) / np.sqrt(means))
            scale = _FIXED_POINT / (total or 1)
            most = min(params.subsample + 1, n_rows)
            run = _Run(
                table=read_only(table),
                truth=truth.astype(np.float32),
                weights=(weights * scale).astype(np.float32),
                monotone=(np.zeros(len(table)) if monotone is None else monotone).astype(np.float32),
                odds=odds,
                gains=np.zeros(len(table)),
                random=np.full(1, seeds[number]),
                packed=np.empty(n_rows, np.int64),
                sizes=np.empty(n_rows, np.int32),
                leaves=np.empty(n_rows, np.uint32),
                sampled=np.empty(n_rows + 1, np.uint32),
                inverse_weights=np.empty(most, np.float32),
                sampled_packed=np.empty(most, np.int64),
                gathered=np.empty((len(table), most), np.float32),
                is_gathered=np.empty(len(table), bool),
                sums=np.empty((2, _COPIES << shape[1]), np.int64),
                cumulative=np.empty(len(table)),
                factors=np.empty(1 << shape[1], np.float32),
                is_tweedie=means is not None,
            )
            scaled = params._replace(l2_regularization=params.l2_regularization * scale)
            shared = params.trees_per_subsample
            with _halting(halt):
                for stage in gen_batches(len(values), shared * (1 + _ROWS_IN_A_STAGE // (shared * n_rows))):
                    if not halt.is_set():
                        part = ObliviousTrees(*(array[stage] for array in trees))
                        _boost(run, read_only(feature_probs), scaled, part)
            return cls(trees), run.gains / scale

        with _halting(halt):
            runs, gains = zip(*run_blocks(fit, range(len(seeds)), n_jobs, "Boosting trees"), strict=True)
        return list(runs), np.sum(gains, axis=0)

    @classmethod
    def summed(cls, runs: Sequence[Self]) -> Self:
        """One run that holds the trees of several of the same depth."""
        return cls(ObliviousTrees(*map(np.concatenate, zip(*(run.trees for run in runs), strict=True))))

    def log_odds(self, queries: Array) -> Floats:
        """How far the trees move the log odds from their start, for float32 (queries, features)."""
        raw, size = np.zeros(len(queries)), min(len(queries), _TILE)
        tile, leaves = np.empty((queries.shape[1], size), np.float32), np.empty(size, np.uint32)
        trees = ObliviousTrees(*map(read_only, self.trees))
        _add_values(trees, read_only(np.ascontiguousarray(queries)), tile, leaves, raw)
        return raw

    def export(self, name: str) -> dict[str, Any]:
        return {f"{name}.{key}": array for key, array in zip(_SAVED_AS, self.trees, strict=True)}

    @classmethod
    def restore(cls, state: SavedState, name: str, n_columns: int, depth: str) -> Self:
        """Runs that give the same name as their `depth` must be equally deep."""
        columns = state.indices(f"{name}.columns", (f"{name} trees", depth), n_columns, np.int32)
        state.require(columns.shape[1] <= _MAX_DEPTH, f"{name}.columns", "make too deep a tree")
        trees = ObliviousTrees(
            columns,
            state.indices(f"{name}.partners", columns.shape, n_columns, np.int32),
            state.array(f"{name}.slopes", columns.shape, np.float32, low=-1, high=1),
            state.array(f"{name}.thresholds", columns.shape, np.float32),
            state.array(
                f"{name}.values", (len(columns), 1 << columns.shape[1]), np.float32, low=-10, high=10
            ),
        )
        return cls(trees)


@contextmanager
def _halting(halt: Event) -> Iterator[None]:
    """Only the main thread hears Ctrl-C, in its own run or while it waits. It tells the other runs."""
    try:
        yield
    except KeyboardInterrupt:
        halt.set()
        raise


@inlined
def _find_leaves(
    columns: Array,
    partners: Array,
    slopes: Array,
    thresholds: Array,
    table: Array,
    leaves: Array,
    n_rows: int,
) -> None:
    for row in range(n_rows):
        leaves[row] = 0
    for depth in range(len(columns)):
        first = table[columns[depth]]
        second = table[partners[depth]]
        slope = slopes[depth]
        threshold = thresholds[depth]
        for row in range(n_rows):
            leaves[row] = 2 * leaves[row] + np.uint32(first[row] + slope * second[row] > threshold)


@inlined
def _logistic_derivatives(truth: Array, weights: Array, odds: Array, packed: Array, sizes: Array) -> None:
    """The log likelihood's gradient and negated second derivative, and each sample's size for the draw."""
    one, tenth = np.float32(1), np.float32(0.1)
    for row in range(len(odds)):
        against = one / (one + odds[row])
        gradient = weights[row] * against * (truth[row] - (one - truth[row]) * odds[row])
        hessian = weights[row] * against * (odds[row] * against)
        packed[row] = (np.int64(np.int32(np.rint(gradient))) << 32) + np.int32(np.ceil(hessian))
        sizes[row] = np.int32(np.ceil(np.sqrt(gradient * gradient + tenth * weights[row] * hessian)))


@inlined
def _tweedie_derivatives(truth: Array, weights: Array, means: Array, packed: Array, sizes: Array) -> None:
    """The same for the Tweedie log likelihood, by the log of the mean."""
    half, hundredth = np.float32(0.5), np.float32(0.01)
    for row in range(len(means)):
        factor = weights[row] / np.sqrt(means[row])
        gradient, hessian = factor * (truth[row] - means[row]), half * factor * (truth[row] + means[row])
        packed[row] = (np.int64(np.int32(np.rint(gradient))) << 32) + np.int32(np.ceil(hessian))
        sizes[row] = np.int32(np.ceil(np.sqrt(gradient * gradient + hundredth * hessian * hessian)))


@inlined
def _subsample(sizes: Array, n_wanted: int, start: float, rows: Array, factors: Array) -> int:
    """Minimal variance sampling: a systematic draw by size, with inverse weights. Returns how many."""
    step = 1 << 30
    for _ in range(2):
        total = 0
        for row in range(len(sizes)):
            total += int(min(sizes[row], np.int32(step)))
        step = min(total // n_wanted + 1, 1 << 30)
    n_drawn, left = 0, int(start * step)
    for row in range(len(sizes)):
        left -= min(sizes[row], step)
        rows[np.uint32(n_drawn)] = row
        n_drawn, left = n_drawn + (left < 0), left + (step & left >> 63)
    for at in range(n_drawn):
        factors[at] = max(step / sizes[rows[at]], 1.0)
    return n_drawn


@inlined
def _gather(run: _Run, column: int, n_sampled: int) -> None:
    """Copy a feature's values in the subsample, unless that is done."""
    values, source, sampled = run.gathered[column], run.table[column], run.sampled
    if not run.is_gathered[column]:
        run.is_gathered[column] = True
        for at in range(n_sampled):
            values[at] = source[sampled[at]]


@inlined
def _total(sums: Array, leaf: int) -> int:
    total = 0
    for copy in range(_COPIES):
        total += sums[np.uint32(_COPIES * leaf + copy)]
    return total


@inlined
def _newton_step(packed: int, l2: float) -> float:
    return (packed >> 32) / ((packed & 0xFFFFFFFF) + l2)


@inlined
def _pool_violators(values: Array, weights: Array, bit: int, direction: float) -> None:
    """Where two leaves that differ in this bit go against `direction`, give both their weighted mean."""
    for low in range(len(values) if direction else 0):
        high = low | bit
        if direction * (values[high] - values[low]) < 0:
            share = weights[high] / (weights[low] + weights[high])
            values[low] = values[high] = values[low] + share * (values[high] - values[low])


@kernel
def _boost(run: _Run, feature_probs: Floats, params: BoostingParams, trees: ObliviousTrees) -> None:
    """Fills in `trees`. A later call with the same `run` goes on where this one stopped."""
    table, gains, random, leaves, odds = run.table, run.gains, run.random, run.leaves, run.odds
    sampled, packed, whole, above = run.sampled, run.sampled_packed, run.sums[0], run.sums[1]
    n_sampled, masks, monotone = 0, run.sizes, run.monotone
    l2, share = params.l2_regularization, params.adaptive_share
    for tree in range(len(trees.values)):
        columns, partners = trees.columns[tree], trees.partners[tree]
        slopes, thresholds = trees.slopes[tree], trees.thresholds[tree]
        all_gains, total = 1e-300, 0.0
        for column in range(len(table)):
            all_gains += gains[column]
        for column in range(len(table)):
            total += (1 - share) * feature_probs[column] + share * gains[column] / all_gains
            run.cumulative[column] = total
        if run.is_tweedie:
            _tweedie_derivatives(run.truth, run.weights, odds, run.packed, run.sizes)
        else:
            _logistic_derivatives(run.truth, run.weights, odds, run.packed, run.sizes)
        if tree % params.trees_per_subsample == 0:
            n_sampled = _subsample(run.sizes, params.subsample, uniform(random), sampled, run.inverse_weights)
            for column in range(len(table)):
                run.is_gathered[column] = False
        # Until the tree is grown, `leaves` holds the sampled rows' indices into the sums.
        for at in range(n_sampled):
            both, factor = run.packed[sampled[at]], run.inverse_weights[at]
            packed[at] = (int((both >> 32) * factor) << 32) + int((both & 0xFFFFFFFF) * factor)
            leaves[at] = at % _COPIES

        before = 0.0
        for depth in range(len(columns) if n_sampled else 0):
            for index in range(_COPIES << depth):
                whole[index] = 0
            for at in range(n_sampled):
                whole[leaves[at]] += packed[at]
            best = -1.0
            for _ in range(params.n_candidates):
                column, partner = draw_index(random, run.cumulative), draw_index(random, run.cumulative)
                slope = draw_slope(random, params.oblique_share * (column != partner))
                # A split can't serve two constraints that oppose each other.
                slope = np.float32(0) if monotone[column] * slope * monotone[partner] < 0 else slope
                partner = partner if slope else column
                direction = monotone[column] + slope * monotone[partner]
                _gather(run, column, n_sampled)
                _gather(run, partner, n_sampled)
                first, second = run.gathered[column], run.gathered[partner]
                one = other = np.float32(0)
                for attempt in range(7):
                    if other == one:
                        row = int(uniform(random) * n_sampled)
                        other = first[row] + slope * second[row]
                        one = one if attempt else other
                threshold = np.float32(one + uniform(random) * (other - one))
                for index in range(_COPIES << depth):
                    above[index] = 0
                for at in range(n_sampled):
                    masks[at] = -np.int32(first[at] + slope * second[at] > threshold)
                for at in range(n_sampled):
                    above[leaves[at]] += packed[at] & masks[at]
                score = 0.0
                for leaf in range(1 << depth):
                    right = _total(above, leaf)
                    left = _total(whole, leaf) - right
                    low, high = _newton_step(left, l2), _newton_step(right, l2)
                    if direction * (high - low) < 0:
                        low = high = _newton_step(left + right, 2 * l2)
                    score += (left >> 32) * low + (right >> 32) * high
                if score > best:
                    best, columns[depth], partners[depth] = score, column, partner
                    slopes[depth], thresholds[depth] = slope, threshold
            first, second = run.gathered[columns[depth]], run.gathered[partners[depth]]
            slope, threshold = slopes[depth], thresholds[depth]
            for at in range(n_sampled):
                leaves[at] += np.uint32(first[at] + slope * second[at] > threshold) * (_COPIES << depth)
            gain, before = max(best - before, 0.0), best
            gains[columns[depth]] += gain / 2
            gains[partners[depth]] += gain / 2

        _find_leaves(columns, partners, slopes, thresholds, table, leaves, len(odds))
        for index in range(len(whole)):
            whole[index] = 0
        for row in range(len(odds)):
            whole[np.uint32(_COPIES * leaves[row] + (row & _COPIES - 1))] += run.packed[row]
        values, hessians = trees.values[tree], run.factors
        for leaf in range(len(values)):
            step = min(max(_newton_step(_total(whole, leaf), l2), -_MAX_STEP), _MAX_STEP)
            values[leaf] = params.learning_rate * step
            hessians[leaf] = (_total(whole, leaf) & 0xFFFFFFFF) + l2
        for _ in range(_POOLING_PASSES):
            for depth in range(len(columns)):
                direction = monotone[columns[depth]] + slopes[depth] * monotone[partners[depth]]
                _pool_violators(values, hessians, len(values) >> depth + 1, direction)
        for leaf in range(len(values)):
            run.factors[leaf] = math.exp(values[leaf])
        for row in range(len(odds)):
            odds[row] = min(max(odds[row] * run.factors[leaves[row]], np.float32(1e-15)), np.float32(1e15))


@kernel
def _add_values(trees: ObliviousTrees, queries: Array, tile: Array, leaves: Array, raw: Floats) -> None:
    for start in range(0, len(queries), _TILE):
        n_rows, sums = min(_TILE, len(queries) - start), raw[start:]
        for row in range(n_rows):
            query = queries[start + row]
            for column in range(len(tile)):
                tile[column, row] = query[column]
        for tree in range(len(trees.values)):
            columns, partners, values = trees.columns[tree], trees.partners[tree], trees.values[tree]
            _find_leaves(columns, partners, trees.slopes[tree], trees.thresholds[tree], tile, leaves, n_rows)
            for row in range(n_rows):
                sums[row] += values[leaves[row]]
