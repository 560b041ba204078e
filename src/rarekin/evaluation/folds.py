"""Deals a table's rows into folds, so that every fold can test every class."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from rarekin.errors import RarekinError

Integers = NDArray[np.int64]

NEVER_TESTED = -1


class Folds(NamedTuple):
    n_folds: int
    places: Integers  # Repeats by rows: the fold in which each row is tested.
    notes: list[str]  # How these differ from the folds that were asked for.


def deal(y: NDArray[Any], groups: Integers | None, n_folds: int, repeats: int, seed: int) -> Folds:
    """scikit-learn's shuffled, stratified folds, with the seeds `seed`, `seed + 1` and so on for the repeats.

    With fewer rare rows than folds there are fewer folds: one without a rare row has no AUC, and an F1 of 0.
    """
    classes, codes = np.unique(y, return_inverse=True)
    labels, unit = classes.tolist(), "row" if groups is None else "group"
    if len(labels) < 2:
        raise RarekinError(f"every row is of one class ({labels[0]!r}), so there is nothing to tell apart.")
    members = np.arange(len(y)) if groups is None else groups
    sizes = np.bincount(np.unique(members * len(labels) + codes) % len(labels))
    lone = ", ".join(repr(labels[code]) for code in np.flatnonzero(sizes == 1)[:5])
    lone += " and others" if (sizes == 1).sum() > 5 else ""
    if (sizes > 1).sum() < 2:
        raise RarekinError(
            f"only one {unit} holds {lone}, and it can't be both learned from and tested. Two are needed."
        )
    notes = [f"only one {unit} holds {lone}, so it is always learned from and never tested."] if lone else []
    tested = np.flatnonzero(sizes[codes] > 1)
    if groups is not None:  # A group that is in every training fold can't be in a test fold too.
        tested = np.flatnonzero(~np.isin(groups, groups[sizes[codes] == 1]))
    present = np.unique(codes[tested])
    rarest = min(present.tolist(), key=sizes.__getitem__, default=0)

    for n in range(min(n_folds, sizes[rarest], len(np.unique(members[tested]))), 1, -1):
        places = np.full((repeats, len(y)), NEVER_TESTED)
        for repeat in range(repeats):
            places[repeat, tested] = _places(
                codes[tested], groups if groups is None else groups[tested], n, seed + repeat
            )
        filled = [len(np.unique(row[tested] * len(labels) + codes[tested])) for row in places]
        if len(present) > 1 and min(filled) == n * len(present):
            if n < n_folds:
                notes.append(
                    f"used {n} folds, not {n_folds}, so that each can test every class: "
                    f"only {sizes[rarest]} {unit}s hold {labels[rarest]!r}."
                )
            return Folds(n, places, notes)
    raise RarekinError("its groups can't be dealt into even two folds that each hold every class.")


def _places(codes: Integers, groups: Integers | None, n_folds: int, seed: int) -> Integers:
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    places = np.empty(len(codes), dtype=np.int64)
    for fold, (_, held) in enumerate(
        kind(n_folds, shuffle=True, random_state=seed).split(codes, codes, groups)
    ):
        places[held] = fold
    return places
