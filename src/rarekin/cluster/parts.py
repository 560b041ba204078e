"""The training rows while they are being fitted: checked where they lie, and surveyed from afar."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import dask
import numpy as np
from sklearn.utils import check_array

from rarekin.arrays import Array
from rarekin.cluster.blocks import beside, blocks_of
from rarekin.engine.threads import gen_batches
from rarekin.errors import RarekinError
from rarekin.estimators.validation import FLOATS

Found = TypeVar("Found")

_VALUES_AT_ONCE = 1 << 17
_LIMB = 1 << 32


@dataclass(frozen=True)
class Part:
    start: int  # The number of its first row among all rows.
    rows: Array
    weights: Array
    targets: Any

    def __sizeof__(self) -> int:
        return self.rows.nbytes + self.weights.nbytes + int(getattr(self.targets, "nbytes", 0))


class Moments(NamedTuple):
    """Of each column. A constant one has a deviation of exactly 0."""

    means: Array
    deviations: Array


class _Survey(NamedTuple):
    n_counted: int
    weight: float
    heaviest: float
    whole_weights: bool


class Parts:
    """Holds the partitions that have rows on the workers, for as long as it lives.

    Weights are read as `as_repeats` reads them: `unit` is the weight that stands for one copy of a row.
    """

    def __init__(self, X: Any, y: Any, sample_weight: Any, check_targets: Callable[[Any], Any]) -> None:
        blocks = [block for block in blocks_of(X) if block.length]
        if not blocks:
            raise RarekinError("X has no rows.")
        *starts, self.n_rows = np.cumsum([0, *(block.length for block in blocks)]).tolist()
        given = [block.rows for block in blocks], beside(sample_weight, "sample_weight", blocks)
        check = dask.delayed(partial(_checked_part, check_targets))
        self.all = dask.persist(*map(check, starts, *given, beside(y, "y", blocks)))

        surveys = self.each(_surveyed)
        self.counted = [part for part, survey in zip(self.all, surveys, strict=True) if survey.n_counted]
        if not self.counted:
            raise RarekinError("Sample weights are all zero. At least one row must weigh something.")
        self.n_counted = sum(survey.n_counted for survey in surveys)
        self._heaviest = max(survey.heaviest for survey in surveys)
        weight = math.fsum(survey.weight for survey in surveys)
        self.unit = 1.0 if all(survey.whole_weights for survey in surveys) else weight / self.n_counted
        self.weight = weight / self.unit

    def each(self, look: Callable[[Part], Found]) -> Sequence[Found]:
        found: Sequence[Found] = dask.compute(*map(dask.delayed(look), self.all))
        return found

    def moments(self) -> Moments:
        """The same to the last bit for any partitions, since a last bit of a scale can break a tie."""
        ranges = np.array(self.each(_range_of))
        lows, highs = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
        # Powers of two, so that dividing by them rounds nothing, and squares neither overflow nor vanish.
        units = np.ldexp(0.5, np.frexp(np.maximum(-lows, highs))[1])
        varies = highs > lows
        spreads = np.where(varies, highs / units - lows / units, 1)
        means = self._mean_of(lambda rows: rows / units)
        variances = self._mean_of(lambda rows: ((rows / units - means) / spreads) ** 2)
        return Moments(np.where(varies, means * units, lows), varies * np.sqrt(variances) * spreads * units)

    def _mean_of(self, terms_of: Callable[[Array], Array]) -> Array:
        *sums, weight = sum(self.each(partial(_fixed_point_sums, terms_of, self._heaviest)), np.array(0))
        return np.array([total / weight for total in sums])


def _checked_part(check_targets: Callable[[Any], Any], start: int, X: Any, weights: Any, y: Any) -> Part:
    rows = check_array(X, dtype=FLOATS, order="C", input_name="X")
    if weights is None:
        return Part(start, rows, np.ones(len(rows)), check_targets(y))
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1:
        raise RarekinError("sample_weight must be a single column, with one weight a row.")
    if weights.min() < 0:
        raise RarekinError(f"Negative values in sample_weight, at row {start + weights.argmin()}.")
    return Part(start, rows, weights, check_targets(y))


def _surveyed(part: Part) -> _Survey:
    weights = part.weights
    return _Survey(int(np.count_nonzero(weights)), weights.sum(), weights.max(), not (weights % 1).any())


def _range_of(part: Part) -> Array:
    counted = (part.weights > 0)[:, None]
    lows = part.rows.min(axis=0, where=counted, initial=math.inf)
    return np.array([lows, part.rows.max(axis=0, where=counted, initial=-math.inf)], np.float64)


def _fixed_point_sums(terms_of: Callable[[Array], Array], heaviest: float, part: Part) -> Array:
    """Each column's weighted sum, then the weights', as Python integers: those add up alike in any order.

    Terms must be about 1 or less. Each is rounded to a whole multiple of 2 ** -64.
    """
    sums = np.zeros(part.rows.shape[1] + 1, object)
    for span in gen_batches(len(part.rows), max(1, _VALUES_AT_ONCE // part.rows.shape[1])):
        counted = part.weights[span] > 0
        weights = np.ldexp(part.weights[span][counted], 32 - math.frexp(heaviest)[1])
        terms = np.column_stack([terms_of(part.rows[span][counted]) * weights[:, None], weights])
        coarse = np.rint(terms)
        for limb, worth in (coarse, _LIMB), (np.rint((terms - coarse) * _LIMB), 1):
            sums += limb.astype(np.int64).sum(axis=0).astype(object) * worth
    return sums
