"""From the labels in a target column to the classes that a model learns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin.errors import RarekinError
from rarekin.estimators.labels import positive_class

_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})$"
_MANY_CLASSES = 20


@dataclass(frozen=True, eq=False)
class Classes:
    labels: NDArray[Any]  # Sorted. Whole numbers if every label is written as one, else text.
    codes: NDArray[np.int64]  # Each row's place in `labels`.
    positive: int | None  # None when more than two classes count equally.
    rest: str | None  # The label that stands for all but the positive one, if several were merged.

    @classmethod
    def of(cls, target: pl.Series, positive: str | None) -> Self:
        _check(target)
        rest = None
        if positive is not None and target.n_unique() > 2:
            rest = "rest" if positive != "rest" else "other"
            target = target.set(target != positive, rest)
        if target.str.contains(_WHOLE_NUMBER).all():
            target = target.cast(pl.Int64)
        labels = target.unique().sort()
        codes = labels.search_sorted(target).to_numpy().astype(np.int64)
        place = None
        if positive is not None:
            place = labels.cast(pl.String).to_list().index(positive)
        elif len(labels) == 2:
            place = positive_class(labels.to_numpy(), np.bincount(codes).astype(np.float64))
        return cls(labels.to_numpy(), codes, place, rest)

    @property
    def names(self) -> list[str]:
        return [str(label) for label in self.labels]

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.codes)

    @property
    def positive_label(self) -> Any:
        return None if self.positive is None else self.labels.tolist()[self.positive]


def _check(target: pl.Series) -> None:
    n_classes = target.n_unique()
    if n_classes < 2:
        raise RarekinError(
            f"The target {target.name!r} holds only one class ({target[0]!r}), so there is nothing to tell "
            "apart. Add rows of another class, or choose another --target."
        )
    if n_classes > max(_MANY_CLASSES, len(target) / 2):
        raise RarekinError(
            f"The target {target.name!r} has {n_classes:,} different values in {len(target):,} rows, so they "
            "are no classes. Choose a --target with a few labels or, to predict a number, use --method "
            "knn-regressor."
        )
