"""What the workflow may ask of an estimator beyond scikit-learn's interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import polars as pl

from rarekin.core.arrays import Floats, Integers
from rarekin.estimators.chunks import Chunk, Passes
from rarekin.tables.schema import TableSchema


class ColumnUse(NamedTuple):
    """How an estimator uses one input column."""

    kind: str  # "number", "boolean", "date", "category" or free "text".
    treatment: str  # In words, for analysts.
    is_used: bool  # If not, its values have no say in any answer, and the estimator keeps none of them.


class Choice(NamedTuple):
    """A decision that `fit` took by itself, such as to validate forwards in time, with its evidence.

    Attributes
    ----------
    code : str
        What was decided.
    columns : tuple of str
        The columns that it concerns.
    values : mapping of str to float
        The figures behind it.
    """

    code: str
    columns: tuple[str, ...]
    values: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class FitSummary:
    """What a fitted `TableLearner` made of its table. The arrays have a row for each row that it kept."""

    schema: TableSchema  # By which to read a file for it.
    columns: Mapping[str, ColumnUse]
    positions: Integers | None  # Sorted, among the training rows. None if all were kept.
    weights: Floats  # How many rows of the whole table each stands for, its own weight included.
    targets: Any  # The index of each one's class, -1 if that is unknown, or its amount.
    oof: Floats | None  # (rows, outputs): what it predicts for each without having learned from it.
    choices: Sequence[Choice] = ()


@runtime_checkable
class TableLearner(Protocol):
    """An estimator that takes a table as it is, samples a long one, validates itself and gives reasons.

    Once fitted, it also has `expected_value_` and `feature_importances_`.
    """

    def contributions(self, X: Any) -> pl.DataFrame:
        """`query`, `column` and `contribution`. With `expected_value_`, a query's add up to its score."""

    def explain_words(self, X: Any, n: int = 3) -> pl.DataFrame:
        """`query`, `column`, `word` and `weight`."""

    def _fit_in_passes(self, reduce: Passes) -> Chunk:
        """Fit on chunks. Returns the rows that were kept, in order and as they were given."""

    def _summary(self) -> FitSummary: ...

    def _similar_rows(self, X: Any, n: int) -> Integers:
        """(queries, up to n): positions among the training rows, nearest first, whatever their labels."""
