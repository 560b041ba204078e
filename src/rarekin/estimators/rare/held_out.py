"""Rows scored by a model that didn't learn from them, and the ways of choosing those rows."""

from dataclasses import dataclass
from typing import Any, Literal, Self, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rarekin.errors import RarekinError
from rarekin.state import SavedState
from rarekin.tables.inputs import Columns, columns_of

Basis = Literal["rows", "groups", "time"]

# With fewer rows of a class, leaving one out leaves nothing to learn the class from.
FEWEST_ROWS = 3
_LATEST_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Probabilities for labelled rows, from a model that didn't use those rows.

    Attributes
    ----------
    proba : ndarray of shape (n_rows, n_classes)
    codes : ndarray of int, shape (n_rows,)
        Each row's true class, as its place in `classes_`.
    weights : ndarray of shape (n_rows,)
        How many times each row counts.
    basis : {"rows", "groups", "time"}
        What was held out: single rows, whole groups, or the latest rows.
    units : ndarray of int, shape (n_rows,), or None
        The same number for rows that are not independent, such as those of one group.
    """

    proba: NDArray[np.float64]
    codes: NDArray[np.int64]
    weights: NDArray[np.float64]
    basis: Basis = "rows"
    units: NDArray[np.int64] | None = None

    def export(self) -> dict[str, Any]:
        return {f"held_out.{name}": value for name, value in vars(self).items()}

    @classmethod
    def restore(cls, state: SavedState, n_classes: int) -> Self:
        basis = state.value("held_out.basis", str)
        state.require(basis in get_args(Basis), "held_out.basis", "is unknown")
        codes = state.indices("held_out.codes", ("held out",), n_classes)
        state.require(len(np.unique(codes)) > 1, "held_out.codes", "hold fewer than two classes")
        return cls(
            state.array("held_out.proba", ("held out", n_classes), low=0, high=1),
            codes,
            state.array("held_out.weights", ("held out",), low=1e-300, high=1e100),
            cast(Basis, basis),
            state.indices("held_out.units", ("held out",), len(codes))
            if state.has("held_out.units")
            else None,
        )


def group_codes(groups: ArrayLike, n_rows: int) -> NDArray[np.int64]:
    """A number for each row's group, whatever the order of the rows."""
    words = _one_column(groups, n_rows, "groups").words(0)
    if None in words:
        raise RarekinError(f"The group is missing in row {words.index(None)} (counted from 0). Fill it in.")
    return np.unique(np.array(words, dtype=object), return_inverse=True)[1].astype(np.int64)


def moments(time: ArrayLike, n_rows: int) -> NDArray[np.float64]:
    """Numbers, dates or ISO text as numbers that grow with time."""
    column = _one_column(time, n_rows, "time")
    try:
        values = column.numbers([0])[:, 0] if column.kind(0) == "number" else column.days(0)
    except RarekinError as error:
        raise RarekinError(str(error).replace("Column 'x0'", "The time")) from None
    if not np.isfinite(values).all():
        row = np.isfinite(values).argmin()
        raise RarekinError(f"The time is missing in row {row} (counted from 0). Fill it in.")
    return values


def latest_rows(
    when: NDArray[np.float64],
    is_positive: NDArray[np.bool_],
    weights: NDArray[np.float64],
    groups: NDArray[np.int64] | None = None,
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Masks of the earlier rows to learn from, and of the latest quarter to score.

    Rows of one moment stay together, and no group is on both sides. The cut moves as far as it must to leave
    a few positive and a few other rows on each side.
    """
    times, step = np.unique(when, return_inverse=True)
    usable = np.ones(len(times), dtype=bool)
    for side in (is_positive, ~is_positive):
        so_far = np.bincount(step[side], minlength=len(times)).cumsum()
        usable &= (so_far >= FEWEST_ROWS) & (so_far[-1] - so_far >= FEWEST_ROWS)
    share = np.bincount(step, weights).cumsum() / weights.sum()
    earlier = step <= np.where(usable, np.abs(1 - _LATEST_SHARE - share), np.inf).argmin()
    latest = ~earlier
    if groups is not None:
        scored = np.unique(groups[latest])
        # Where most groups run through the whole period, half of them stay behind to learn from.
        if np.isin(groups[earlier], scored).mean() > 0.5:
            scored = scored[::2]
        earlier, latest = earlier & ~np.isin(groups, scored), latest & np.isin(groups, scored)
    fewest = min((rows & side).sum() for rows in (earlier, latest) for side in (is_positive, ~is_positive))
    if fewest < FEWEST_ROWS:
        raise RarekinError(
            f"No moment has {FEWEST_ROWS} rare and {FEWEST_ROWS} other rows both before and after it"
            f"{'' if groups is None else ', in different groups'}, so the latest rows can't be held out. "
            "Fit without the time, or add rows."
        )
    return earlier, latest


def _one_column(values: ArrayLike, n_rows: int, name: str) -> Columns:
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise RarekinError(f"{name} has shape {array.shape}; give one value a row, ({n_rows},).")
    return columns_of(array.reshape(-1, 1))
