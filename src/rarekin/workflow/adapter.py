"""One view of any estimator or pipeline that a model file can hold. Nothing else asks one what it is."""

from copy import copy
from typing import Any, cast

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from rarekin.core import notes
from rarekin.core.arrays import Floats, Integers
from rarekin.estimators.chunks import Chunk, Passes
from rarekin.estimators.protocols import TableLearner
from rarekin.scoring.out_of_fold import HeldOut, Quality
from rarekin.scoring.thresholds import DecisionRule
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.schema import ColumnSchema, TableSchema


def validates_itself(estimator: BaseEstimator) -> bool:
    """Whether its `fit` takes groups and times, holds samples out, and sets a threshold for a goal."""
    return isinstance(_steps(estimator)[-1], TableLearner)


def fit_in_passes(estimator: BaseEstimator, reduce: Passes) -> Chunk:
    """Fit an estimator that `validates_itself`. Returns the rows that it kept, in order and as given."""
    return cast(Chunk, estimator._fit_in_passes(reduce))


class EstimatorAdapter:
    """Finds out once, at fit or at load, what a fitted estimator offers. What it lacks is None or False."""

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator
        *self._transformers, final = _steps(estimator)
        self.final, self._first = final, _first_consumer(estimator)
        self.features: list[str] | None = _listed(getattr(estimator, "feature_names_in_", None))
        # The classes; none for a regressor. A classifier of several outputs has a list of arrays.
        has_labels = is_classifier(final) and isinstance(final.classes_, np.ndarray)
        self.labels: list[Any] = final.classes_.tolist() if has_labels else []
        self.predicts = has_labels or (not is_classifier(final) and hasattr(final, "predict"))
        self.validates_itself = validates_itself(final)
        self.explains = hasattr(final, "explain")
        self.explains_columns = hasattr(final, "explain_columns")
        # Whether it has `contributions`, `expected_value_` and `explain_words`.
        self.contributes = hasattr(final, "contributions")
        # Whether the rows that `explain` lists decide the answer. If not, they are only `similar_rows`.
        self.votes = self.explains and not self.validates_itself
        # With merged classes, DNN has a tree of mappings, and no single one decides.
        self.has_mapping = hasattr(final, "mapping") and not final.merge_classes
        self.n_neighbors: int | None = getattr(final, "n_neighbors_", None)
        self.chose_n_neighbors = hasattr(final, "k_scores_")

    @property
    def default_positive(self) -> int:
        return self.labels.index(getattr(self.final, "pos_label_", self.labels[-1]))

    @property
    def goal(self) -> str | None:
        return str(self.final.goal) if self.validates_itself else None

    @property
    def held_out(self) -> HeldOut | None:
        return self.final.held_out_ if self.validates_itself else None

    @property
    def quality(self) -> Quality | None:
        return self.final.quality_ if self.validates_itself else None

    @property
    def sample(self) -> Integers | None:
        """The sorted positions of the training rows that were kept, unless all were."""
        return self.final._summary().positions if self.validates_itself else None

    @property
    def sample_weights(self) -> Floats | None:
        """For each kept row, how many rows of the whole table it stands for, its own weight included."""
        return self.final._summary().weights if self.validates_itself else None

    @property
    def sample_codes(self) -> Integers | None:
        """For each kept row, its class's index."""
        return self.final._summary().targets if self.validates_itself else None

    @property
    def oof_proba(self) -> Floats | None:
        """For each kept row. Format 1 has none."""
        return self.final._summary().oof if self.validates_itself else None

    @property
    def importances(self) -> list[float] | None:
        return _listed(getattr(self.estimator, "feature_importances_", None))

    @property
    def treatments(self) -> dict[str, str]:
        """How each input column is encoded, if they are."""
        return self._first.treatments_ if isinstance(self._first, TableEncoder) else {}

    @property
    def kinds(self) -> dict[str, str]:
        """What each input column is taken for: "number", "boolean", "date", "category" or free "text"."""
        if self.validates_itself and not self._transformers:
            return dict(zip(self.treatments, self.final._predictor.encoder.kinds, strict=True))
        columns = self.schema.columns.items()
        return {name: "category" if column.kind == "text" else column.kind for name, column in columns}

    @property
    def schema(self) -> TableSchema:
        """How to read a file for an estimator that was fitted on a frame."""
        if isinstance(self._first, TableEncoder):
            return self._first._reader.schema
        names = self.features or []
        kinds = getattr(self._first, "kinds_", ["number"] * len(names))  # Only C4.5 takes text unencoded.
        return TableSchema(dict(zip(names, map(ColumnSchema, kinds), strict=True)))

    def own_rule(self, positive: int, goal: str | None = None) -> DecisionRule:
        """The rule behind the estimator's `predict`; for one that validates itself, at any goal."""
        if not self.validates_itself:
            return DecisionRule.argmax(len(self.labels), positive)
        final = copy(self.final).set_params(goal=goal or self.final.goal)
        with notes.collected() as shortfalls:
            threshold = final.threshold_
        return DecisionRule(positive, threshold, final.class_factors_, next(iter(shortfalls), None))

    def predict_proba(self, features: pl.DataFrame) -> Floats:
        return np.asarray(self.estimator.predict_proba(features), dtype=np.float64)

    def predict_values(self, features: pl.DataFrame) -> Floats:
        """A regressor's predictions, with a column for each target."""
        return np.asarray(self.estimator.predict(features), dtype=np.float64).reshape(len(features), -1)

    def similar_rows(self, features: pl.DataFrame, n: int) -> Integers:
        """(queries, up to n): positions in the training table, nearest first, whatever their labels."""
        return np.asarray(self.final._similar_rows(self.transform(features), n))

    def transform(self, features: pl.DataFrame) -> Any:
        """The input of `final`."""
        for step in self._transformers:
            features = step.transform(features)
        return features


def _first_consumer(estimator: BaseEstimator) -> Any:
    """The innermost part that gets the table's own columns: an encoder, if there is one."""
    first = _steps(estimator)[0]
    inner = getattr(first, "encoder_", getattr(first, "estimator_", None))
    return first if inner is None else _first_consumer(inner)


def _steps(estimator: BaseEstimator) -> list[Any]:
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in _steps(step)]
    return [estimator]


def _listed(array: Any) -> list[Any] | None:
    return None if array is None else array.tolist()
