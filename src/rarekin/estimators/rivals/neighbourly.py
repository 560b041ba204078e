"""What the rivals share that answer from the training rows near a query."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin import limits
from rarekin.engine.neighbours import NeighbourIndex
from rarekin.estimators.explanations import heaviest_rows
from rarekin.estimators.labels import encode_labels, positive_class, require_two_classes
from rarekin.estimators.parameters import require_count
from rarekin.estimators.rivals.rows import Floats, Integers, content_order, summed
from rarekin.estimators.voting import Voters
from rarekin.estimators.weights import as_repeats
from rarekin.state import SavedState

if TYPE_CHECKING:
    import polars as pl


class Votes(NamedTuple):
    """The training rows that speak for a run of queries. `query` counts from the start of the run."""

    queries: slice
    query: Integers
    row: Integers
    vote: Floats


class Electorate:
    """Some of the training rows, ready to be searched."""

    def __init__(self, X: Floats, repeats: Floats, rows: Integers, n_jobs: int | None) -> None:
        self.rows, self.repeats = rows, repeats[rows]
        self.index = NeighbourIndex(X[rows], n_jobs=n_jobs)
        self.voters = Voters(self.index, self.repeats)


class NeighbourRival(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    """Keeps the training rows, and turns a subclass's probabilities and votes into the usual methods."""

    n_neighbors: int
    pos_label: Any
    n_jobs: int | None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the rows, which must be numbers. A whole `sample_weight` equals repeating the row."""
        self._X, labels = validate_data(self, X, y, dtype=np.float64, order="C", copy=True)
        self.classes_, self._codes = encode_labels(labels)
        limits.require(len(self.classes_), limits.CLASSES, "The number of classes")
        self._repeats = as_repeats(sample_weight, len(self._X))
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

        queries, frames = self._queries(X), []
        probabilities = self._probabilities(queries)
        for votes in self._votes(queries):
            scores = probabilities[votes.queries]
            cell, totals = (votes.query, self._codes[votes.row]), self._tally(votes)
            weight = scores[cell] * votes.vote / np.where(totals > 0, totals, 1)[cell]
            query = votes.queries.start + votes.query.astype(np.int64)
            frames.append(heaviest_rows(query, votes.row, weight, self._codes, self.classes_, n))
        return pl.concat(frames)

    def _prepare(self) -> None:
        """Check the parameters and derive the rest from the rows. Subclasses add their own part."""
        require_count("n_neighbors", self.n_neighbors)
        self._order = content_order(self._X, self._codes, self._repeats)
        order = self._order
        self._class_weights = summed(self._codes[order], self._repeats[order], len(self.classes_))
        require_two_classes(self.classes_, self._class_weights)
        self._positive = positive_class(self.classes_, self._class_weights, self.pos_label)
        self.pos_label_ = self.classes_[self._positive]

    @abstractmethod
    def _probabilities(self, queries: Floats) -> Floats: ...

    @abstractmethod
    def _votes(self, queries: Floats) -> Iterator[Votes]:
        """The votes for all the queries, in order, in runs of bounded size."""

    def _queries(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        queries: Floats = validate_data(self, X, dtype=np.float64, order="C", reset=False)
        return queries

    def _tally(self, votes: Votes) -> Floats:
        """The summed votes for each query of the run and each class."""
        n_queries, n_classes = votes.queries.stop - votes.queries.start, len(self.classes_)
        cells = votes.query * n_classes + self._codes[votes.row]
        return summed(cells, votes.vote, n_queries * n_classes).reshape(n_queries, n_classes)

    def _export_state(self) -> dict[str, Any]:
        return {"rows": self._X, "codes": self._codes, "repeats": self._repeats}

    def _import_state(self, state: SavedState) -> None:
        self._X = state.array("rows", ("rows", self.n_features_in_))
        self._codes = state.indices("codes", ("rows",), len(self.classes_))
        self._repeats = state.array("repeats", ("rows",), low=0, high=1e290)
        state.require(self._repeats.any(), "repeats", "gives no row a weight")
        self._prepare()
