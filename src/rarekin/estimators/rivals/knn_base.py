"""The base class of the rivals that predict from the training samples near a query."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from rarekin.core.arrays import Array, Floats, Integers, Label, as_repeats
from rarekin.core.state import SavedState
from rarekin.engine.counts import RadiusCounter
from rarekin.engine.duplicates import merge_duplicates, order_by_value
from rarekin.engine.neighbors import NeighborIndex
from rarekin.estimators.explanations import WeightedPairs, explanation
from rarekin.estimators.neighborhoods import WeightedIndex
from rarekin.estimators.rivals.ordinal import refuse_missing, saved_reader
from rarekin.estimators.validation import align_columns, check_numbers, require_count
from rarekin.tables.frames import FrameReader
from rarekin.tables.labels import choose_positive, encode_labels, require_two_classes

if TYPE_CHECKING:
    import polars as pl


class IndexedSubset:
    """Some of the training rows, ordered by their values. Each index is built when needed."""

    def __init__(self, X: Floats, repeats: Floats, rows: Integers, n_jobs: int | None) -> None:
        self.rows, self.repeats = rows, repeats[rows]
        self._X, self._n_jobs = X, n_jobs

    @cached_property
    def weighted(self) -> WeightedIndex:
        return WeightedIndex(NeighborIndex(self._X[self.rows], n_jobs=self._n_jobs), self.repeats)

    @cached_property
    def counter(self) -> RadiusCounter:
        return RadiusCounter(self._X[self.rows], self.repeats, self._n_jobs)


class NeighborRival(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    """Keeps the training rows, and turns a subclass's probabilities and votes into the usual methods."""

    n_neighbors: int
    pos_label: Label | None
    n_jobs: int | None
    _X: Floats
    # For a frame of numbers, which may arrive in another form later.
    _reader: FrameReader | None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the training samples, which must be numeric.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            An integer weight equals repeating the sample. Other weights are rescaled to a mean of 1.

        Returns
        -------
        self : object
        """
        table = FrameReader.fit(X) if nw.dependencies.is_into_dataframe(X) else None
        if table is not None and len(table.reader.number_columns) == len(table.reader.kinds):
            validate_data(self, align_columns(self, X, reset=True), skip_check_array=True)
            refuse_missing(table.numbers, table.reader.names)
            self._X, self._reader = table.numbers, table.reader
        else:
            self._X, self._reader = check_numbers(self, X, dtype=np.float64, copy=True), None
        self.classes_, self._codes = encode_labels(y)
        check_consistent_length(self._X, self._codes)
        self._repeats = as_repeats(sample_weight, len(self._X))
        self._positive = choose_positive(self.classes_, self._codes, self._repeats, self.pos_label)
        self._prepare()
        self._finish_fit()
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Score each class. The scores add up to 1, but lean towards the rare class by design.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)

        Returns
        -------
        proba : ndarray of shape (n_queries, n_classes)
        """
        probabilities = self._probabilities(self._queries(X))
        if len(self.classes_) == 2 and self._positive == 0:
            # One half predicts the negative class, and `predict` must pick the larger score.
            probabilities[probabilities[:, 0] == probabilities[:, 1], 0] = np.nextafter(0.5, 0)
        return probabilities

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class with the highest score. Of two, the positive one needs more than 0.5.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)

        Returns
        -------
        y : ndarray of shape (n_queries,)
        """
        highest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[highest])

    def explain(self, X: ArrayLike, n: int | None = 5) -> "pl.DataFrame":
        """List the training samples that vote for each query, heaviest first.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        n : int or None, default=5
            The most samples of each class for a query. None lists all.

        Returns
        -------
        explanation : polars.DataFrame
            With `query`, `row`, `label` and `weight`. A class's samples share its score by their votes.
        """
        if n is not None:
            require_count("n, unless it is None,", n)
        queries = self._queries(X)
        scores, shares = self._probabilities(queries), self._shares(queries, n)
        pairs = ((query, row, scores[query, self._codes[row]] * share) for query, row, share in shares)
        return explanation(pairs, self._codes, self.classes_, n)

    def _prepare(self) -> None:
        """Check the parameters and derive the rest from the rows. Subclasses add their own part."""
        require_count("n_neighbors", self.n_neighbors)
        self._distinct = merge_duplicates(self._X, self._repeats, [self._codes], sort=True)
        order = self._order = order_by_value(self._distinct, self._repeats)
        self._class_weights = np.bincount(self._codes[order], self._repeats[order], len(self.classes_))
        require_two_classes(self.classes_, self._class_weights)
        self.pos_label_ = self.classes_[self._positive]

    def _finish_fit(self) -> None:
        """What `fit` does and loading doesn't: learning what is saved, and notes."""

    @abstractmethod
    def _probabilities(self, queries: Floats) -> Floats: ...

    @abstractmethod
    def _shares(self, queries: Floats, n: int | None) -> Iterator[WeightedPairs]:
        """In batches, nearest first: every row that votes, or `n` of each class, with its share of those."""

    def _queries(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        if self._reader is None:
            return np.asarray(check_numbers(self, X, dtype=np.float64, reset=False))
        queries = self._reader.read(X, self).numbers
        refuse_missing(queries, self._reader.names)
        return queries

    def _export_state(self) -> dict[str, Any]:
        columns = {"reader": self._reader and self._reader.export(), "column_labels": self._column_labels}
        return {
            "rows": self._X,
            "codes": self._codes,
            "repeats": self._repeats,
            "positive": self._positive,
        } | columns

    def _import_state(self, state: SavedState) -> None:
        self._reader = saved_reader(state, self.n_features_in_)
        self._column_labels = state.values("column_labels", str)
        numeric = not self._reader or len(self._reader.number_columns) == self.n_features_in_
        state.require(numeric, "reader", "has columns that are no numbers")
        self._X = state.array("rows", ("rows", self.n_features_in_))
        self._codes = state.indices("codes", ("rows",), len(self.classes_))
        self._repeats = state.array("repeats", ("rows",), low=0, high=1e290)
        state.require(self._repeats.any(), "repeats", "gives no row a weight")
        self._positive = state.integer("positive", high=len(self.classes_) - 1)
        self._prepare()
