"""One view of any estimator or pipeline that a model file can hold. Nothing else asks one what it is."""

from collections.abc import Collection
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from rarekin.core import notes
from rarekin.core.arrays import Floats, Integers
from rarekin.estimators.protocols import FitSummary, TableLearner
from rarekin.scoring.thresholds import DecisionRule
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.schema import ColumnSchema, TableSchema


class EstimatorAdapter:
    """Finds out once, at fit or at load, what a fitted estimator offers. What it lacks is None or False.

    The `unused` columns are no `features`: the estimator gets them empty, so no table needs to hold them.
    """

    def __init__(self, estimator: BaseEstimator, unused: Collection[str] = ()) -> None:
        self.estimator, self.unused = estimator, list(unused)
        *self._transformers, final = steps_of(estimator)
        self.final, self._first = final, _first_consumer(estimator)
        self.columns: list[str] = list(getattr(estimator, "feature_names_in_", ()))
        self.features = [name for name in self.columns if name not in unused]
        # The classes; none for a regressor. A classifier of several outputs has a list of arrays.
        has_labels = is_classifier(final) and isinstance(final.classes_, np.ndarray)
        self.labels: list[Any] = final.classes_.tolist() if has_labels else []
        self.detects = hasattr(final, "suspicion")
        self.predicts = has_labels or (not is_classifier(final) and hasattr(final, "predict"))
        self.validates_itself = isinstance(final, TableLearner)
        # Behind a transformer, its contributions would be of other columns than the table's.
        self.contributes = self.validates_itself and not self._transformers
        self.explains = hasattr(final, "explain")
        self.explains_columns = hasattr(final, "explain_columns")
        # Whether the rows that `explain` lists decide the answer. If not, they are only `similar_rows`.
        self.votes = self.explains and not self.validates_itself
        # With merged classes, DNN has a tree of mappings, and no single one decides.
        self.has_mapping = hasattr(final, "mapping") and not final.merge_classes
        self.n_neighbors: int | None = getattr(final, "n_neighbors_", None) if self.votes else None
        self.chose_n_neighbors = hasattr(final, "k_scores_")

    @cached_property
    def summary(self) -> FitSummary | None:
        return self.final._summary() if self.validates_itself else None

    @property
    def default_positive(self) -> int:
        return self.labels.index(getattr(self.final, "pos_label_", self.labels[-1]))

    @cached_property
    def importances(self) -> dict[str, float]:
        shares = getattr(self.estimator, "feature_importances_", np.zeros(0)).tolist()
        return {
            name: share for name, share in zip(self.columns, shares, strict=False) if name not in self.unused
        }

    @property
    def treatments(self) -> dict[str, str]:
        """How each input column is encoded, if they are."""
        if self.summary is not None and self.contributes:
            return {name: use.treatment for name, use in self.summary.columns.items()}
        return self._first.treatments_ if isinstance(self._first, TableEncoder) else {}

    @property
    def ignored(self) -> list[str]:
        """The input columns that have no say in any answer, nor in how the estimator validates itself."""
        if self.summary is not None and self.contributes:
            choices = (each for each in self.summary.choices if each.code not in ("leak", "serial"))
            needed = {name for choice in choices for name in choice.columns}
            return [name for name, use in self.summary.columns.items() if not (use.is_used or name in needed)]
        return [name for name, treatment in self.treatments.items() if treatment.startswith("left out")]

    @cached_property
    def kinds(self) -> dict[str, str]:
        """What each input column is taken for: "number", "boolean", "date", "category" or free "text"."""
        if self.summary is not None and self.contributes:
            return {name: use.kind for name, use in self.summary.columns.items()}
        columns = self.schema.columns.items()
        return {name: "category" if column.kind == "text" else column.kind for name, column in columns}

    @property
    def schema(self) -> TableSchema:
        """How to read a file for an estimator that was fitted on a frame."""
        if self.summary is not None and self.contributes:
            return self.summary.schema
        if isinstance(self._first, TableEncoder):
            return self._first._reader.schema
        kinds = getattr(self._first, "kinds_", ["number"] * len(self.columns))  # C4.5 takes text unencoded.
        return TableSchema(dict(zip(self.columns, map(ColumnSchema, kinds), strict=True)))

    def forget_unused(self) -> None:
        """A `TableEncoder` keeps the spellings even of a column that it leaves out."""
        if self.unused and not self.validates_itself:
            self._first._forget(list(map(self.columns.index, self.unused)))

    def own_rule(self, positive: int, goal: str | None = None) -> DecisionRule:
        """The rule behind a classifier's `predict`; for one that validates itself, at any goal."""
        if not self.validates_itself:
            return DecisionRule.argmax(len(self.labels), positive)
        final = copy(self.final).set_params(goal=goal or self.final.goal)
        with notes.collected() as shortfalls:
            threshold = final.threshold_
        return DecisionRule(positive, threshold, final.class_factors_, next(iter(shortfalls), None))

    def predict_proba(self, features: pl.DataFrame) -> Floats:
        return np.asarray(self.final.predict_proba(self.transform(features)), dtype=np.float64)

    def predict_values(self, features: pl.DataFrame) -> Floats:
        """A regressor's predictions, with a column for each target."""
        return np.asarray(self.final.predict(self.transform(features)), np.float64).reshape(len(features), -1)

    def similar_rows(self, features: pl.DataFrame, n: int) -> Integers:
        """(queries, up to n): positions in the training table, nearest first, whatever their labels."""
        return np.asarray(self.final._similar_rows(self.transform(features), n))

    def transform(self, features: pl.DataFrame) -> Any:
        """The input of `final`."""
        if self.unused:
            empty, given = pl.Series([None]).clear(len(features)), features.to_dict()
            features = pl.DataFrame({name: given.get(name, empty) for name in self.columns})
        for step in self._transformers:
            features = step.transform(features)
        return features


def steps_of(estimator: BaseEstimator) -> list[Any]:
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in steps_of(step)]
    return [estimator]


def _first_consumer(estimator: BaseEstimator) -> Any:
    """The innermost part that gets the table's own columns: an encoder, if there is one."""
    first = steps_of(estimator)[0]
    inner = getattr(first, "encoder_", getattr(first, "estimator_", None))
    return first if inner is None else _first_consumer(inner)
