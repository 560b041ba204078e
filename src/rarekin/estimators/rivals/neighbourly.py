"""What the rivals share that answer from the training rows near a query."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from rarekin.arrays import as_repeats
from rarekin.engine.counts import RadiusCounter
from rarekin.engine.neighbors import NeighborIndex
from rarekin.estimators.explanations import heaviest_rows
from rarekin.estimators.labels import choose_positive, encode_labels, positive_class, require_two_classes
from rarekin.estimators.neighborhoods import WeightedIndex
from rarekin.estimators.rivals.rows import Floats, Integers, content_order, summed
from rarekin.estimators.validation import require_count
from rarekin.state import SavedState

if TYPE_CHECKING:
    import polars as pl


class Shares(NamedTuple):
    """Pairs of a query and a training row, nearest first, with the row's share of its class's votes."""

    query: Integers
    row: Integers
    share: Floats


class Electorate:
    """Some of the training rows, ordered by their contents. Each index is built when needed."""

    def __init__(self, X: Floats, repeats: Floats, rows: Integers, n_jobs: int | None) -> None:
        self.rows, self.repeats = rows, repeats[rows]
        self._X, self._n_jobs = X, n_jobs

    @cached_property
    def weighted(self) -> WeightedIndex:
        return WeightedIndex(NeighborIndex(self._X[self.rows], n_jobs=self._n_jobs), self.repeats)

    @cached_property
    def counter(self) -> RadiusCounter:
        return RadiusCounter(self._X[self.rows], self.repeats, self._n_jobs)


class NeighbourRival(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    """Keeps the training rows, and turns a subclass's probabilities and votes into the usual methods."""

    n_neighbors: int
    pos_label: Any
    n_jobs: int | None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the rows, which must be numbers. A whole `sample_weight` equals repeating the row."""
        self._X = validate_data(self, X, dtype=np.float64, order="C", copy=True)
        self.classes_, self._codes = encode_labels(y)
        check_consistent_length(self._X, self._codes)
        self._repeats = as_repeats(sample_weight, len(self._X))
        self._positive = choose_positive(self.classes_, self._codes, self._repeats, self.pos_label)
        self._prepare()
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """A score for each class. They add up to 1, but lean towards the rare class by design."""
        probabilities = self._probabilities(self._queries(X))
        if len(self.classes_) == 2 and self._positive == 0:
            # One half is no call for the positive class, and `predict` must pick the larger score.
            probabilities[probabilities[:, 0] == probabilities[:, 1], 0] = np.nextafter(0.5, 0)
        return probabilities

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class with the highest score. With two classes, the positive one needs more than 0.5."""
        highest = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[highest]
        return labels

    def explain(self, X: ArrayLike, n: int | None = 5) -> "pl.DataFrame":
        """The training rows behind each answer: up to `n` of each class, or all for None.

        The columns are `query`, `row`, `label` and `weight`. A class's rows share its score by their votes.
        """
        import polars as pl

        if n is not None:
            require_count("n, unless it is None,", n)
        queries, frames = self._queries(X), []
        probabilities = self._probabilities(queries)
        for query, row, share in self._shares(queries, n):
            weight = probabilities[query, self._codes[row]] * share
            frames.append(heaviest_rows(query, row, weight, self._codes, self.classes_, n, in_order=True))
        return pl.concat(frames)

    def _prepare(self) -> None:
        """Check the parameters and derive the rest from the rows. Subclasses add their own part."""
        require_count("n_neighbors", self.n_neighbors)
        self._order = content_order(self._X, self._codes, self._repeats)
        order = self._order
        self._class_weights = summed(self._codes[order], self._repeats[order], len(self.classes_))
        require_two_classes(self.classes_, self._class_weights)
        self.pos_label_ = self.classes_[self._positive]

    @abstractmethod
    def _probabilities(self, queries: Floats) -> Floats: ...

    @abstractmethod
    def _shares(self, queries: Floats, n: int | None) -> Iterator[Shares]:
        """For runs of the queries in order, every row that votes, or at least `n` of each class."""

    def _queries(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        queries: Floats = validate_data(self, X, dtype=np.float64, order="C", reset=False)
        return queries

    def _export_state(self) -> dict[str, Any]:
        return {"rows": self._X, "codes": self._codes, "repeats": self._repeats, "positive": self._positive}

    def _import_state(self, state: SavedState) -> None:
        self._X = state.array("rows", ("rows", self.n_features_in_))
        self._codes = state.indices("codes", ("rows",), len(self.classes_))
        self._repeats = state.array("repeats", ("rows",), low=0, high=1e290)
        state.require(self._repeats.any(), "repeats", "gives no row a weight")
        if state.has("positive"):
            self._positive = state.integer("positive", 0, len(self.classes_) - 1)
        else:  # In format 1 it is the lightest class, with the sums taken in this order.
            order = content_order(self._X, self._codes, self._repeats)
            totals = summed(self._codes[order], self._repeats[order], len(self.classes_))
            self._positive = positive_class(self.classes_, totals, self.pos_label)
        self._prepare()
