"""Training samples that arrive in chunks, for an estimator that fits in a few passes over them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from rarekin.core.arrays import Array, Floats, Integers, as_repeats
from rarekin.estimators.validation import checked_gap
from rarekin.tables.frames import ConformedTable
from rarekin.tables.inputs import take_rows
from rarekin.tables.keys import group_codes, parse_times

T = TypeVar("T")


class Chunk(NamedTuple):
    """Some of the samples, with the arguments of `fit` for them.

    `rows` rises, and is unique across the chunks: positions in the whole table, or any numbers in that order.
    Where there are several chunks, `X` is a polars frame. So is `extra`, which is only carried along.

    `candidate_groups` are ids that are not in `X`, and are taken for groups if they repeat and that matters.
    In forward validation, a model learns only from rows at least `gap` earlier than the period that it
    scores. That is in the unit of `time`, and in days for dates or where `fit` finds the time by itself.
    """

    X: Any
    y: Array
    sample_weight: Floats | None
    groups: Array | None
    time: Array | None
    rows: Integers
    extra: Any = None
    candidate_groups: Array | None = None
    gap: float | None = None

    @classmethod
    def checked(
        cls,
        table: ConformedTable,
        y: Array,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        time: ArrayLike | None,
        gap: Any,
        candidate_groups: ArrayLike | None,
    ) -> Self:
        """A whole table, with the other arguments of `fit` as the user gave them."""
        check_consistent_length(table.numbers, y)
        return cls(
            X=table,
            y=y,
            sample_weight=as_repeats(sample_weight, len(y)),
            groups=optional_groups(groups, len(y)),
            time=None if time is None else parse_times(time, len(y)),
            rows=np.arange(len(y)),
            candidate_groups=optional_groups(candidate_groups, len(y)),
            gap=checked_gap(gap),
        )

    def take(self, chosen: Integers) -> Self:
        return type(self)(*(_taken(part, chosen) for part in self))

    @classmethod
    def concat(cls, chunks: Sequence[Self]) -> Self:
        return chunks[0] if len(chunks) == 1 else cls._make(map(_joined, zip(*chunks, strict=True)))


class Passes(Protocol):
    """Applies `function` to every chunk, and merges the results in any order and grouping.

    Every pass sees the same chunks, and none is empty. Both functions and all results can be pickled.
    """

    def __call__(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T], title: str) -> T: ...


def in_memory(whole: Chunk) -> Passes:
    return lambda function, merge, title: function(whole)


def optional_groups(groups: ArrayLike | None, n_rows: int) -> Integers | None:
    return None if groups is None else group_codes(groups, n_rows)


def with_text_kept(X: Any) -> Any:
    """A sample whose text won't be read as numbers: the rest of the table may spell other things there."""
    return X.cast({pl.String: pl.Categorical}) if isinstance(X, pl.DataFrame) else X


def _taken(part: Any, chosen: Integers) -> Any:
    if isinstance(part, ConformedTable):
        return part.take(chosen)
    return part if part is None or np.isscalar(part) else take_rows(part, chosen)


def _joined(parts: Sequence[Any]) -> Any:
    if parts[0] is None or np.isscalar(parts[0]):
        return parts[0]
    is_frame = isinstance(parts[0], pl.DataFrame)
    return pl.concat(parts, how="vertical_relaxed") if is_frame else np.concatenate(parts)
