"""The DNN rule on distinct numeric rows sorted by class, and the hierarchy of rules over merged classes."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rarekin.core import notes
from rarekin.core.arrays import Array
from rarekin.engine.counts import MappedSpace
from rarekin.engine.thinning import may_thin
from rarekin.estimators.kde_kernels import KernelMixture, silverman_factor
from rarekin.tables.labels import choose_positive

# Coordinates are clipped here, so that their squares still add up.
_CLIP = 1e150
# A sample may stand for a class if, at this many rows, its density is off by at most this share of the range.
_N_PROBES, _THINNING_ERROR = 512, 0.01


class DNNParams(NamedTuple):
    kernel: str
    bandwidth: float | None
    adaptive: bool
    scale: str | None
    density_scale: str
    rtol: float
    n_jobs: int | None


class RowsByClass(NamedTuple):
    rows: Array
    weights: Array
    # How many of the rows each class has.
    sizes: Array

    @property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *self.sizes.cumsum().tolist()])]

    @property
    def class_weights(self) -> Array:
        return np.array([self.weights[part].sum() for part in self.slices])


class FittedDensities(NamedTuple):
    """What takes long to find."""

    log_densities: Array
    width_factors: Array | None
    # Where classes were thinned, what each row's kernel is multiplied by.
    multipliers: Array | None


class MappedQuery(NamedTuple):
    """One query in the mapped space."""

    densities: Array
    # Squared and mapped, for each row.
    distances: Array
    # (classes taken as positive, rows)
    inside: Array


class DNNRule:
    def __init__(
        self,
        data: RowsByClass,
        positive: int,
        params: DNNParams,
        fitted: FittedDensities | None = None,
    ) -> None:
        self.data, self.positive, self._params = data, positive, params
        self._choose_scales()
        self.rows, self._totals = self.scaled(data.rows), data.class_weights
        self.bandwidth = float(params.bandwidth or silverman_factor(self._totals.sum(), self._n_varying))
        self._kernels = [
            KernelMixture(self.rows[part], data.weights[part], params.kernel, self.bandwidth)
            for part in data.slices
        ]
        factors, multipliers = self._fit_kernels() if fitted is None else fitted[1:]
        by_class = [None if factors is None else factors[part] for part in data.slices]
        self._indexes = [
            kernels.index(
                its_factors, params.rtol, params.n_jobs, 1.0 if multipliers is None else multipliers[part]
            )
            for kernels, its_factors, part in zip(self._kernels, by_class, data.slices, strict=True)
        ]
        self.fitted = fitted or FittedDensities(self._own_log_densities(by_class), factors, multipliers)
        self._choose_density_scales()
        self.densities = self._coordinates(self.fitted.log_densities)
        self._space = MappedSpace(self.rows, self.densities, data.weights, data.sizes)

    def scaled(self, rows: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(
                ((rows[:, self._kept] - self._origin) / self._unit).clip(-_CLIP, _CLIP)
            )

    def probabilities(self, queries: Array) -> Array:
        queries, two_classes = self.scaled(queries), len(self._totals) == 2
        positives = np.array([self.positive]) if two_classes else np.arange(len(self._totals))
        counts = self._space.counts(queries, self._densities_at(queries), positives, self._params.n_jobs)
        smoothing = 1 / self._totals.sum()
        shares: Array = (counts.positives + smoothing) / (counts.positives + counts.negatives + 2 * smoothing)
        if not two_classes:
            shares /= shares.sum(axis=1, keepdims=True)
            return shares
        # One half goes to the negative class, and the larger probability must be the predicted one.
        shares[(counts.positives <= counts.negatives) & (shares >= 0.5)] = np.nextafter(0.5, 0)
        return np.hstack([shares, 1 - shares] if self.positive == 0 else [1 - shares, shares])

    def traces(self, queries: Array, positives: Array) -> Iterator[MappedQuery]:
        queries = self.scaled(queries)
        is_positive = positives[:, None] == np.repeat(np.arange(len(self._totals)), self.data.sizes)
        for query, densities in zip(queries, self._densities_at(queries), strict=True):
            counts, used, distances = self._space.trace(query, densities, positives)
            inside = np.where(is_positive, distances < counts.borders.T, distances <= counts.nearest.T)
            yield MappedQuery(used, distances, inside)

    def _choose_scales(self) -> None:
        rows, weights = self.data.rows, self.data.weights
        ranges = np.ptp(rows, axis=0)
        self._n_varying = int(np.count_nonzero(ranges))
        self._kept = np.flatnonzero(ranges) if self._n_varying else np.arange(1)
        rows, ranges = rows[:, self._kept], ranges[self._kept]
        self._origin, self._unit = np.zeros(len(ranges)), np.ones(len(ranges))
        if self._params.scale == "minmax":
            self._origin, self._unit = rows.min(axis=0), ranges
        elif self._params.scale == "standard" and self._n_varying:
            self._origin = np.average(rows, axis=0, weights=weights)
            self._unit = (
                np.sqrt(np.average(((rows - self._origin) / ranges) ** 2, axis=0, weights=weights)) * ranges
            )
        # Where nothing varies, every query equals every row.
        self._unit[ranges == 0] = math.inf

    def _fit_kernels(self) -> tuple[Array | None, Array | None]:
        """The rows' width factors and multipliers, where they have any."""
        params, slices, factors = self._params, self.data.slices, None
        thins = may_thin(len(self.rows), params.rtol)
        if params.adaptive:
            factors = np.concatenate([each.width_factors(thins, params.n_jobs) for each in self._kernels])
        if not thins:
            return factors, None
        # As many of each class, so that the rare rows are checked too. The order in a class is a hash's.
        count = -(-_N_PROBES // len(slices))
        probes = np.unique([np.linspace(part.start, part.stop - 1, count, dtype=int) for part in slices])
        multipliers = [
            self._thinned(kernels, None if factors is None else factors[part], probes, part)
            for kernels, part in zip(self._kernels, slices, strict=True)
        ]
        return factors, np.concatenate(multipliers)

    def _thinned(self, kernels: KernelMixture, factors: Array | None, probes: Array, part: slice) -> Array:
        """The multipliers of the first sample of a class that is close enough at the rows `probes`, or 1s."""
        params = self._params
        own = np.where((part.start <= probes) & (probes < part.stop), probes - part.start, -1)

        def log_sums(multipliers: Array | float) -> Array:
            index = kernels.index(factors, params.rtol, params.n_jobs, multipliers)
            return index.log_sums(self.rows[probes], own, params.n_jobs)

        exact = None
        for multipliers, _ in kernels.samples(factors, params.n_jobs):
            exact = log_sums(1.0) if exact is None else exact
            if _is_close(log_sums(multipliers), exact, params.density_scale):
                return multipliers
        return np.ones(len(kernels.rows))

    def _own_log_densities(self, factors: list[Array | None]) -> Array:
        """Each class's density at each row. One copy of a row is left out of its own class's."""
        logs = np.empty((len(self.rows), len(self._totals)))
        for column, (part, kernels) in enumerate(zip(self.data.slices, self._kernels, strict=True)):
            own = np.full(len(self.rows), -1)
            own[part] = np.arange(len(kernels.rows))
            sums = self._indexes[column].log_sums(self.rows, own, self._params.n_jobs)
            logs[:, column] = sums - math.log(self._totals[column])
            removed = np.minimum(kernels.weights, 1) * (len(kernels.rows) > 1)
            with np.errstate(divide="ignore"):
                copies = np.log(kernels.weights - removed) + kernels.log_heights(factors[column])
            logs[part, column] = np.logaddexp(sums[part], copies) - np.log(self._totals[column] - removed)
        return logs

    def _choose_density_scales(self) -> None:
        logs = self.fitted.log_densities
        finite = np.isfinite(logs)
        self._top = np.nan_to_num(logs.max(axis=0), neginf=0)
        # A kernel of compact support gives densities of 0. Their logs are set to 1 below the least other.
        self._floor = np.where(finite, logs, self._top).min(axis=0) - 1
        self._range = np.ones(logs.shape[1])
        ranges = np.ptp(self._coordinates(logs), axis=0)
        self._range[ranges > 0] = ranges[ranges > 0]

    def _coordinates(self, logs: Array) -> Array:
        with np.errstate(over="ignore"):
            if self._params.density_scale == "log":
                values = np.where(np.isfinite(logs), logs, self._floor) - self._top
            else:
                values = np.exp(logs - self._top)
            return np.asarray((values / self._range).clip(-_CLIP, _CLIP))

    def _densities_at(self, queries: Array) -> Array:
        sums = [index.log_sums(queries, None, self._params.n_jobs) for index in self._indexes]
        return self._coordinates(np.column_stack(sums) - np.log(self._totals))


def _is_close(logs: Array, exact: Array, density_scale: str) -> bool:
    """Whether the root mean square error, in the mapped space, is within `_THINNING_ERROR`."""
    if not (is_finite := np.isfinite(exact)).any():
        return False
    with np.errstate(over="ignore"):
        pair = np.array([logs, exact]) - exact.max()
        # A sample's density is 0 wherever the class's is.
        found, wanted = pair[:, is_finite] if density_scale == "log" else np.exp(pair)
        return bool(np.sqrt(np.mean((found - wanted) ** 2)) <= _THINNING_ERROR * np.ptp(wanted))


class HierarchyNode(NamedTuple):
    """A rule, and the classes that each of its own classes stands for."""

    rule: DNNRule
    sides: list[list[int]]
    # Which of all the rows the rule holds, in its order.
    rows: Array


def merge_order(flat: DNNRule) -> Array:
    """Average linkage on correlation. Merge i joins classes or earlier merges, and is named classes + i."""
    from scipy.cluster.hierarchy import linkage

    covariance = np.cov(flat.densities.T, aweights=flat.data.weights, ddof=0)
    deviations = np.sqrt(covariance.diagonal())
    deviations[deviations == 0] = 1
    dissimilarity = 1 - covariance / np.outer(deviations, deviations)
    return np.asarray(
        linkage(dissimilarity[np.triu_indices(len(dissimilarity), 1)].clip(0), "average")[:, :2], np.int64
    )


def merged_sides(merges: Array) -> list[list[list[int]]]:
    """For each merge, the classes on each of its two sides."""
    members = [[single] for single in range(len(merges) + 1)]
    for first, second in merges:
        members.append(members[first] + members[second])
    return [[members[first], members[second]] for first, second in merges]


def rarer_side(sides: list[list[int]], codes: Array, weights: Array) -> int:
    """Which side of a merge is the positive one, from every sample's class and weight."""
    first, second = (np.isin(codes, side) for side in sides)
    with notes.collected():  # pos_label has no say here, so the note would mislead.
        return choose_positive(np.arange(2), second.astype(np.int64), weights * (first | second))


def make_node(
    flat: DNNRule, sides: list[list[int]], positive: int, fitted: FittedDensities | None = None
) -> HierarchyNode:
    """The two-class rule of one merge, on its share of the rows."""
    data, slices = flat.data, flat.data.slices
    rows = np.r_[tuple(slices[single] for single in sides[0] + sides[1])]
    part = RowsByClass(data.rows[rows], data.weights[rows], np.array([data.sizes[s].sum() for s in sides]))
    return HierarchyNode(DNNRule(part, positive, flat._params, fitted), sides, rows)


def nested_labels(labels: list[Any], merges: Array) -> Any:
    nodes = list(labels)
    for first, second in merges:
        nodes.append((nodes[first], nodes[second]))
    return nodes[-1]
