"""Local case-control sampling of a large table, in passes over its chunks (Fithian and Hastie, 2014).

The first pass counts the classes and draws evenly from each, for a pilot model. The second keeps each row
with a probability that is half even and half by the pilot's error. A third, if the table has categories of
many values, counts them in the rows that were not kept. A row's draw depends on its values, and not on its
place.
"""

import operator
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy.special import expit

from rarekin.core.arrays import Array, Booleans, Floats, Integers, are_counts, as_repeats, check_weights
from rarekin.engine.threads import gen_batches
from rarekin.engine.trees.oblivious_boosting import BoostedTrees, BoostingData, BoostingParams
from rarekin.estimators.chunks import Chunk, Passes, optional_groups, with_text_kept
from rarekin.estimators.rare.categories import (
    Columns,
    Grouping,
    Keys,
    LookupTables,
    column_keys,
    mixed,
    row_hashes,
    string_keys,
    uniforms_of,
)
from rarekin.estimators.rare.cross_fitting import N_FOLDS, CategoryTotals, CrossFit
from rarekin.tables.frames import ConformedTable, FrameReader
from rarekin.tables.keys import group_names, parse_times

# The largest class keeps this many rows for each other row, and at least the second number.
_PER_RARE_ROW, _MIN_KEPT = 10, 20_000
MAX_KEPT = 120_000
# The linear models see only the sample, so it is this much larger if a text column has this many values.
_FOR_CODES, _MANY_VALUES = 2.5, 500
# A table is sampled only if that leaves at most this share of it.
_WORTHWHILE_SHARE = 2 / 3
_PILOT_ROWS, _MIN_PILOT_ROWS_A_CLASS = 12_000, 100
_PILOT_SHAPE = (60, 4)
_PILOT = BoostingParams(
    learning_rate=0.25,
    l2_regularization=1.0,
    n_candidates=16,
    subsample=1500,
    oblique_share=0.0,
    adaptive_share=0.5,
    trees_per_subsample=4,
)
# About this many categories that the sample lacks are counted, in each column or combination.
_MAX_UNSAMPLED_CATEGORIES = 100_000
_ROWS_IN_A_BLOCK = 4096


class Sample(NamedTuple):
    """The kept rows, in order. `factors` undo the draw, and are None if every row was kept."""

    chunk: Chunk
    factors: Floats | None
    n_rows: int

    def weights_and_factors(self) -> tuple[Floats, Floats]:
        """The rows' own weights, and factors by which weights that are no counts add up to `n_rows`."""
        weights = as_repeats(self.chunk.sample_weight, len(self.chunk.rows))
        if self.factors is None:
            return weights, np.ones(len(weights))
        if are_counts(weights):
            return weights, self.factors
        return weights, self.factors * self.n_rows / np.sort(weights * self.factors).sum()

    def parsed(self) -> Self:
        """With the rows and their times read, where they came as they were given."""
        X, time = with_text_kept(self.chunk.X), self.chunk.time
        time = None if time is None else parse_times(time, len(self.chunk.rows))
        return self._replace(chunk=self.chunk._replace(X=FrameReader.fit(X), time=time))


def budgets(sizes: Integers, *, has_codes: bool = False) -> Integers | None:
    """How many rows to keep of classes with these sizes. None where all are kept."""
    wanted, largest, least = sizes.copy(), sizes.argmax(), _MIN_KEPT * (_FOR_CODES if has_codes else 1)
    wanted[largest] = min(sizes[largest], max(least, _PER_RARE_ROW * (sizes.sum() - sizes[largest])))
    ordered = np.sort(wanted)
    cap = ((MAX_KEPT - (ordered.cumsum() - ordered)) // np.arange(len(sizes), 0, -1)).max()
    wanted = np.minimum(wanted, cap) if wanted.sum() > MAX_KEPT else wanted
    return wanted if wanted.sum() <= _WORTHWHILE_SHARE * sizes.sum() else None


def draw(reduce: Passes, seed: int) -> Sample:
    census = reduce(partial(_Census.of, seed=seed), _Census.merged, "Counting the classes")
    labels = sorted(census.sizes)
    sizes = np.array([census.sizes[label] for label in labels])
    table = _conformed(census.chunk.X)
    texts = [column for column, kind in enumerate(table.reader.kinds) if kind == "text"]
    counts = [len(np.unique(keys)) for keys in column_keys(table, texts)]
    has_codes = any(count > _MANY_VALUES for count in counts)
    if (wanted := budgets(sizes, has_codes=has_codes)) is None:
        listed = reduce(_listed, operator.add, "Reading the rows")
        whole = Chunk.concat(listed)
        return Sample(whole.take(whole.rows.argsort()), None, len(whole.rows))
    pilot = _Pilot.fit(census.chunk, labels, sizes, wanted, seed)
    chunks, inclusions = zip(*reduce(pilot.draw, operator.add, "Drawing the rows that matter"), strict=True)
    kept = Chunk.concat(chunks)
    order = kept.rows.argsort()
    kept, factors = kept.take(order), 1 / np.concatenate(inclusions)[order]
    codes, weights = codes_of(kept.y, labels), _weights(kept) * factors
    for code in np.flatnonzero(wanted < sizes):
        # Rounded, so that the order of the sums leaves no trace.
        ratio = census.weights[labels[code]] / weights[codes == code].sum()
        factors[codes == code] *= float(f"{ratio:.7g}")
    return Sample(kept, factors, int(sizes.sum()))


def _listed(chunk: Chunk) -> list[Chunk]:
    return [chunk]


class _Census(NamedTuple):
    """Each class's rows and weight, and the rows of each with the least `priorities`, in their order."""

    sizes: Counter[Any]
    weights: dict[Any, float]
    chunk: Chunk
    priorities: Floats

    @classmethod
    def of(cls, chunk: Chunk, seed: int) -> Self:
        labels, weights = _labels(chunk.y), _weights(chunk)
        codes = codes_of(chunk.y, labels)
        sizes = Counter(dict(zip(labels, np.bincount(codes, weights > 0).astype(int).tolist(), strict=True)))
        totals = dict(zip(labels, np.bincount(codes, weights).tolist(), strict=True))
        priorities = np.where(weights > 0, _uniforms(_conformed(chunk.X), chunk, codes, seed), np.inf)
        return cls(+sizes, totals, chunk, priorities)._trimmed(codes)

    def merged(self, other: Self) -> Self:
        chunk, sizes = Chunk.concat([self.chunk, other.chunk]), self.sizes + other.sizes
        weights = {label: self.weights.get(label, 0) + other.weights.get(label, 0) for label in sizes}
        both = type(self)(sizes, weights, chunk, np.r_[self.priorities, other.priorities])
        return both._trimmed(codes_of(chunk.y, sorted(sizes)))

    def _trimmed(self, codes: Integers) -> Self:
        most = max(_PILOT_ROWS // max(len(self.sizes), 2), _MIN_PILOT_ROWS_A_CLASS)
        is_kept = np.isfinite(self.priorities)
        for code in np.flatnonzero(np.bincount(codes) > most):
            own = np.flatnonzero(codes == code)
            is_kept[own] &= self.priorities[own] < np.partition(self.priorities[own], most)[most]
        kept = np.flatnonzero(is_kept)
        kept = kept[np.lexsort([codes[kept], self.priorities[kept]])]
        return self._replace(chunk=self.chunk.take(kept), priorities=self.priorities[kept])


@dataclass(frozen=True, eq=False)
class _Pilot:
    """Boosted trees that tell the largest class from the others, on the numbers and the categories' log odds.

    A row is kept with the probability `weight * (even + by_error * error)`, by its class's `rates`.
    """

    labels: list[Any]
    largest: int
    categories: LookupTables
    trees: BoostedTrees
    offset: float
    rates: Floats
    seed: int

    @classmethod
    def fit(cls, chunk: Chunk, labels: list[Any], sizes: Integers, wanted: Integers, seed: int) -> Self:
        table, codes, largest = _conformed(chunk.X), codes_of(chunk.y, labels), int(sizes.argmax())
        truth, ones = codes != largest, np.ones(len(codes))
        fit = CrossFit(truth.astype(np.int64), ones, ones, None, np.arange(len(codes)) % N_FOLDS, [1])
        columns = [column for column, kind in enumerate(table.reader.kinds) if kind == "text" and truth.any()]
        tables: dict[Columns, tuple[Keys, Floats]] = {}
        oof = []
        for column, keys in zip(columns, column_keys(table, columns), strict=True):
            grouping = Grouping.of(keys)
            odds = fit.log_odds(grouping.inverse)
            tables[(column,)] = grouping.keys, odds.coef
            oof.append(odds.oof)
        features = _as_features([table.numbers, *table.days.values(), *oof])
        data = BoostingData(np.ascontiguousarray(features.T), truth, ones)
        even = np.full(features.shape[1], 1 / features.shape[1])
        (trees,), _ = BoostedTrees.grow(lambda _: data, [seed], _PILOT_SHAPE, _PILOT, even, 1)
        offset = float(np.log((truth.sum() + 0.5) / ((~truth).sum() + 0.5)))

        errors, weights = np.abs(truth - expit(trees.log_odds(features) + offset)), _weights(chunk)
        rates = np.full((len(labels), 2), np.inf)
        for code in np.flatnonzero(wanted < sizes):
            parts = weights[codes == code] * np.array([ones, errors + 1e-9])[:, codes == code]
            rates[code] = wanted[code] / sizes[code] / 2 / parts.mean(axis=1)
            for _ in range(5):
                rates[code] *= wanted[code] / sizes[code] / np.minimum(rates[code] @ parts, 1).mean()
        categories = LookupTables.of(tables, len(table.reader.kinds), 1)
        return cls(labels, largest, categories, trees, offset, rates, seed)

    def draw(self, chunk: Chunk) -> list[tuple[Chunk, Floats]]:
        """The rows that are kept, and the probability that each had."""
        table, codes, weights = _conformed(chunk.X), codes_of(chunk.y, self.labels), _weights(chunk)
        others, log_odds = list(table.days.values()), np.empty(len(codes))
        if self.categories.columns:
            others += list(self.categories.find(column_keys(table, self.categories.columns)))
        for block in gen_batches(len(codes), _ROWS_IN_A_BLOCK):
            log_odds[block] = self.trees.log_odds(
                _as_features([own[block] for own in (table.numbers, *others)])
            )
        errors = np.abs((codes != self.largest) - expit(log_odds + self.offset)) + 1e-9
        with np.errstate(invalid="ignore"):
            inclusions = np.minimum(weights * (self.rates[codes, 0] + self.rates[codes, 1] * errors), 1)
        kept = np.flatnonzero(_uniforms(table, chunk, codes, self.seed + 1) < inclusions)
        return [(chunk.take(kept), inclusions[kept])]


@dataclass(frozen=True, eq=False)
class UnsampledRows:
    """Counts the categories of the rows that were not kept, as the kept ones are counted for one fit.

    A row weighs its weight over its class's `scales`. One of a known group or period goes in that one's fold,
    or is left out if that is -1, as is a row after the time `until`. Chunks without a time take it from
    the date `time_column`.
    """

    reader: FrameReader
    kept: Integers
    labels: list[Any]
    scales: Floats
    time_column: int | None = None
    until: float = np.inf
    edges: Floats | None = None
    units: Keys | None = None
    folds: Integers | None = None

    def with_folds(self, sample: Chunk, folds: Integers, edges: Floats | None) -> Self:
        """Takes the fold of each group from the kept rows, or else of each period between the `edges`."""
        units, index = np.unique(replace(self, edges=edges)._units(sample), return_inverse=True)
        unit_folds = np.full(len(units), -1)
        np.maximum.at(unit_folds, index, folds)
        return replace(self, edges=edges, units=units, folds=unit_folds)

    def tally(
        self, reduce: Passes, n_rows: int, keys: dict[Columns, Keys], widths: Floats
    ) -> dict[Columns, CategoryTotals]:
        wanted = {}
        for columns, own in keys.items():
            known, index = Grouping.of(own)
            # By Good and Turing, the share of the rows with a key that is not known.
            n_unknown = n_rows * (np.bincount(index) == 1).sum() / len(index)
            wanted[columns] = known, 2**32 * _MAX_UNSAMPLED_CATEGORIES / (n_unknown + 1)
        cells = reduce(partial(self._cells, wanted, widths), _merged_cells, "Counting the categories")
        return {columns: _as_tally(*own) for columns, own in cells.items()}

    def _cells(
        self, wanted: dict[Columns, tuple[Keys, float]], widths: Floats, chunk: Chunk
    ) -> dict[Columns, tuple[Keys, Floats]]:
        table = chunk.X if isinstance(chunk.X, ConformedTable) else self.reader.read(chunk.X)
        if self.time_column is not None:
            chunk = chunk._replace(time=table.days[self.time_column])
        codes, folds = codes_of(chunk.y, self.labels), np.full(table.n_rows, N_FOLDS)
        if self.units is not None and self.folds is not None:
            at, is_known = _find(self.units, self._units(chunk))
            folds = np.where(is_known, self.folds[at], folds)
        # In fixed point, so that the sums are exact in any order.
        weights = np.round(_weights(chunk) / self.scales[codes] * 1024) / 1024
        is_counted = (folds >= 0) & (weights > 0) & ~_find(self.kept, chunk.rows)[1]
        if chunk.time is not None:
            is_counted &= ~(chunk.time > self.until)
        used = sorted({column for columns in wanted for column in columns})
        keys, cells = dict(zip(used, column_keys(table, used, widths), strict=True)), {}
        tails = (folds.clip(0) << 16 | codes).astype(np.uint64)
        for columns, (known, limit) in wanted.items():
            own = np.sum([keys[column] for column in columns], axis=0) >> 32
            rows = is_counted if limit >= 2**32 else is_counted & ((own < limit) | _find(known, own)[1])
            cells[columns] = _summed((own << 32 | tails)[rows], weights[rows])
        return cells

    def _units(self, chunk: Chunk) -> Keys:
        if chunk.groups is not None:
            names, index = group_names(chunk.groups, len(chunk.rows))
            return np.asarray(string_keys(names)[index])
        times = np.nan_to_num(cast(Floats, chunk.time), nan=-np.inf)
        return cast(Floats, self.edges).searchsorted(times).astype(np.uint64)


def _as_tally(cells: Keys, weights: Floats) -> CategoryTotals:
    """A cell is 32 bits of key, then 16 each of fold and class."""
    keys, folds, codes = np.array([cells >> 32, cells >> 16 & 0xFFFF, cells & 0xFFFF], np.int64)
    return CategoryTotals(keys, folds, codes, weights)


def _summed(cells: Keys, weights: Floats) -> tuple[Keys, Floats]:
    distinct, index = np.unique(cells, return_inverse=True)
    return distinct, np.bincount(index, weights).astype(np.float64)


def _merged_cells(*both: dict[Columns, tuple[Keys, Floats]]) -> dict[Columns, tuple[Keys, Floats]]:
    merged = {}
    for columns in both[0]:
        (cells, sums), (others, weights) = sorted(
            (own[columns] for own in both), key=lambda own: -len(own[0])
        )
        if len(others):
            at, is_known = _find(cells, others)
            sums = sums + np.bincount(at, weights * is_known, len(sums))
            places = cells.searchsorted(others[~is_known])
            cells = np.insert(cells, places, others[~is_known])
            sums = np.insert(sums, places, weights[~is_known])
        merged[columns] = cells, sums
    return merged


def _find(ordered: Array, values: Array) -> tuple[Integers, Booleans]:
    at = np.minimum(ordered.searchsorted(values), len(ordered) - 1)
    return at, ordered[at] == values


def _conformed(X: Any) -> ConformedTable:
    return X if isinstance(X, ConformedTable) else FrameReader.as_stored(X).read(X)


def _as_features(parts: list[Floats]) -> Array:
    """Float32, with missing values below all others."""
    with np.errstate(over="ignore"):
        features = (np.column_stack(parts) if len(parts) > 1 else parts[0]).astype(np.float32)
    return np.minimum(np.fmax(features, -1e37, out=features), 1e37, out=features)


def _labels(y: Array) -> list[Any]:
    return sorted(set(y.tolist())) if y.dtype == object else list(np.unique(y).tolist())


def codes_of(y: Array, labels: list[Any]) -> Integers:
    """A label that is not among them, as only a row of no weight has, gets any index."""
    return np.minimum(
        np.array(labels, y.dtype if y.dtype == object else None).searchsorted(y), len(labels) - 1
    )


def _weights(chunk: Chunk) -> Floats:
    weights = chunk.sample_weight
    return check_weights(weights, len(chunk.rows)) if weights is None or weights.any() else weights


def _uniforms(table: ConformedTable, chunk: Chunk, codes: Integers, seed: int) -> Floats:
    """A number from 0 to 1 for each row. Equal rows get different ones, by their rank among each other."""
    hashes = row_hashes(table) + np.uint64(seed)
    if n_repeats := np.count_nonzero(np.diff(np.sort(hashes)) == 0):
        groups = optional_groups(chunk.groups, len(codes))
        order = np.lexsort(
            [key for key in (groups, chunk.time, chunk.sample_weight, codes, hashes) if key is not None]
        )
        ranks = np.arange(len(order)) - hashes[order].searchsorted(hashes[order])
        # Where many rows repeat, every chunk would otherwise keep the same ones.
        start = chunk.rows[0] << 24 if 100 * n_repeats > len(order) else 0
        hashes[order] += mixed((ranks + start).astype(np.uint64))
    return uniforms_of(hashes)
