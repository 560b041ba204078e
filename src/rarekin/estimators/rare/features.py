"""Each encoded column twice: standardised, and quantile-transformed."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rarekin.core.arrays import Floats
from rarekin.core.state import SavedState

Points = NDArray[np.float32]

_FIELDS = ("sizes", "centres", "spreads", "knots", "ranks")
_KNOTS = 129
# The distance between the two values of a column that has no others.
_BINARY_STEP = 1.4
# In standard deviations. A query beyond this is as good as infinitely far, and squares still fit float32.
_FARTHEST = 1e6


@dataclass(frozen=True, eq=False)
class FeatureTransform:
    """The quantile transform interpolates linearly between `knots`, where it takes the values in `ranks`."""

    sizes: Floats
    centres: Floats
    spreads: Floats
    knots: Floats
    ranks: Floats

    @classmethod
    def fit(cls, rows: Floats) -> Self:
        # Divided by its size first, a column of any magnitude has a variance that fits a float.
        sizes = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=0))[1] - 1)
        ordered = np.sort(np.ascontiguousarray((rows / sizes).T), axis=1)
        knots = ordered[:, np.linspace(0, len(rows) - 1, min(_KNOTS, len(rows))).round().astype(int)]
        ranks = np.array(
            [
                column.searchsorted(at, "left") + column.searchsorted(at, "right") - len(rows)
                for column, at in zip(ordered, knots, strict=True)
            ]
        )
        ranked = (np.interp(*parts) for parts in zip(ordered, knots, ranks, strict=True))
        rank_spreads = _or_one(np.array([column.std() for column in ranked]))
        spreads = _or_one(ordered.std(axis=1) * (ordered[:, 0] < ordered[:, -1]))
        # In standard units, a rare category would outweigh every other column.
        is_binary = ((ordered == ordered[:, :1]) | (ordered == ordered[:, -1:])).all(axis=1)
        spreads = np.where(is_binary, _or_one(ordered[:, -1] - ordered[:, 0]) / _BINARY_STEP, spreads)
        return cls(sizes, ordered.mean(axis=1), spreads, knots, ranks / rank_spreads[:, None])

    def transform(self, rows: NDArray[np.floating]) -> Points:
        """(rows, 2 * columns): the values, then the ranks."""
        n_columns = len(self.sizes)
        points = np.empty((len(rows), 2 * n_columns), np.float32)
        with np.errstate(over="ignore"):
            rows = rows / self.sizes
            points[:, :n_columns] = ((rows - self.centres) / self.spreads).clip(-_FARTHEST, _FARTHEST)
        for column in range(n_columns):
            points[:, n_columns + column] = np.interp(rows[:, column], self.knots[column], self.ranks[column])
        return points

    def of_columns(self, columns: slice) -> Self:
        return type(self)(*(getattr(self, name)[columns] for name in _FIELDS))

    def export(self) -> dict[str, Any]:
        return {f"views.{name}": getattr(self, name) for name in _FIELDS}

    @classmethod
    def restore(cls, state: SavedState, n_columns: int) -> Self:
        knots = state.array("views.knots", (n_columns, "knots"), low=-2, high=2)
        state.require(knots.size and (np.diff(knots) >= 0).all(), "views.knots", "are out of order")
        return cls(
            state.array("views.sizes", (n_columns,), low=5e-324),
            state.array("views.centres", (n_columns,), low=-2, high=2),
            state.array("views.spreads", (n_columns,), low=5e-324),
            knots,
            state.array("views.ranks", knots.shape, low=-_FARTHEST, high=_FARTHEST),
        )


def values_of(points: NDArray[np.floating]) -> NDArray[np.floating]:
    return points[:, : points.shape[1] // 2]


def ranks_of(points: NDArray[np.floating]) -> NDArray[np.floating]:
    return points[:, points.shape[1] // 2 :]


def feature_probs(points: NDArray[np.floating]) -> Floats:
    """Feature-sampling probabilities, proportional to std, so that sparse one-hot columns are drawn less."""
    spreads = values_of(points).std(axis=0, dtype=np.float64) + 1e-6
    return np.asarray(spreads / spreads.sum())


def _or_one(spreads: Floats) -> Floats:
    return np.where(spreads > 0, spreads, 1.0)
