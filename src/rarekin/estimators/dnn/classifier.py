"""The estimator around the rule: tables, labels, explanations and saving."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rarekin.engine.duplicates import group_sum, merge_duplicates
from rarekin.errors import RarekinError
from rarekin.estimators.dnn.hierarchy import (
    Choice,
    choices_of,
    merge_order,
    nested_labels,
    rarer_sides,
    rows_in_merges,
)
from rarekin.estimators.dnn.rule import Learned, Rule, Sample, Settings
from rarekin.estimators.explanations import heaviest_rows
from rarekin.estimators.inputs import table_labels
from rarekin.estimators.kernels import KERNELS
from rarekin.estimators.labels import choose_positive, positive_class, require_two_classes
from rarekin.estimators.parameters import require_choice, require_number
from rarekin.estimators.voting import Array
from rarekin.state import SavedState
from rarekin.tables.encoder import TableEncoder

if TYPE_CHECKING:
    import polars as pl

_NO_MERGES = np.empty((0, 2), np.int64)


class Mapping(NamedTuple):
    """Coordinates are the positive class's density, the other classes' in order, and then the distance."""

    # One for each training row; NaN for those of weight 0.
    rows: Array
    query: Array
    # The numbers of the rows in the query's neighbourhood, nearest first.
    neighbourhood: Array


class DNNClassifier(ClassifierMixin, BaseEstimator):
    """Wang and Yang's density-based nearest neighbour rule.

    Each row is mapped to its class densities and its distance from the query. The neighbourhood grows in
    that space until a negative row follows a positive one, and the rows in it vote. `fit` is quadratic in the
    rows. Tables may hold text, dates and gaps.

    Parameters
    ----------
    kernel : str, default="gaussian"
        Any of `KernelDensity`'s.
    bandwidth : float, default=None
        In the units of the scaled columns. None is (4 / ((d + 2) n)) ** (1 / (d + 4)).
    adaptive : bool, default=False
        Give each row a width of its own, wider where its class is sparse.
    scale : {"minmax", "standard", None}, default="minmax"
        Scale each column to [0, 1], to z-scores, or not at all.
    density_scale : {"linear", "log"}, default="linear"
        Map the densities, or their logarithms.
    merge_classes : bool, default=False
        With more than two classes, merge those whose densities correlate, and choose down that tree.
    pos_label : label, default=None
        The positive class. None takes the rarest.
    rtol : float, default=1e-4
        The densities' tolerance. The rule is discontinuous, so this can move a border; 0 is exact.
    n_jobs : int, default=None
        Threads to use. None takes every usable CPU, up to `OMP_NUM_THREADS`.

    Attributes
    ----------
    pos_label_ : label
        The positive class.
    bandwidth_ : float
        The width in use.
    hierarchy_ : nested tuples of labels
        The tree of merged classes. Without merging, one tuple of them all.
    encoder_ : TableEncoder
        How the columns became numbers.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> model = DNNClassifier().fit([[0], [1], [2], [3], [9]], ["ok", "ok", "ok", "ok", "fault"])
    >>> model.predict([[8.5], [1.5]]).tolist()
    ['fault', 'ok']
    """

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        bandwidth: float | None = None,
        adaptive: bool = False,
        scale: str | None = "minmax",
        density_scale: str = "linear",
        merge_classes: bool = False,
        pos_label: Any = None,
        rtol: float = 1e-4,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.adaptive = adaptive
        self.scale = scale
        self.density_scale = density_scale
        self.merge_classes = merge_classes
        self.pos_label = pos_label
        self.rtol = rtol
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find every row's class densities. A whole weight equals repeating the row."""
        settings = self._settings()
        self.classes_, codes, self._repeats = table_labels(self, X, y, sample_weight)
        self.encoder_ = TableEncoder(scale=None).set_output(transform="default")
        encoded = self.encoder_.fit(X, sample_weight=self._repeats).transform(X)
        require_two_classes(self.classes_, np.bincount(codes, self._repeats))

        # Copies become one row, and rows take an order set by their values, so row order can't round a sum.
        counted = np.flatnonzero(self._repeats)
        leaders, _, inverse = merge_duplicates(encoded, self._repeats, [codes])
        by_class = np.argsort(codes[leaders], kind="stable")
        leaders, self._places = leaders[by_class], np.where(inverse < 0, -1, np.argsort(by_class)[inverse])
        present, weighed = np.unique(codes[counted], return_inverse=True)
        positive = choose_positive(self.classes_[present], weighed, self._repeats[counted], self.pos_label)
        self._fit_flat(encoded[leaders], codes[leaders], settings, None, positive)
        merges = merge_order(self._flat) if self.merge_classes and len(self._present) > 2 else _NO_MERGES
        self._fit_choices(
            merges, settings, [None] * len(merges), rarer_sides(weighed, self._repeats[counted], merges)
        )
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each class's smoothed share of the neighbourhood. It is no calibrated probability."""
        return self._probabilities(self._encoded(X))

    def predict(self, X: Any) -> Array:
        """The class with the largest share. With two classes, the positive one needs more than half."""
        largest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[largest])

    def explain(self, X: Any, n: int | None = 5) -> "pl.DataFrame":
        """The rows in each query's neighbourhood, nearest first: up to `n` of each class, or all for None.

        The columns are `query`, `row`, `label` and `weight`. A class's rows share its probability equally.
        """
        queries, parts = self._encoded(X), []
        probabilities, codes = self._probabilities(queries), self._codes[self._places]
        for choice in self._choices:
            for query, (inside, distances) in enumerate(self._neighbourhoods(choice, queries)):
                rows = np.flatnonzero(inside[self._places] & (self._places >= 0))
                rows = rows[np.argsort(distances[self._places[rows]], kind="stable")]
                votes, labels = self._repeats[rows], codes[rows]
                weights = probabilities[query, labels] * votes / np.bincount(labels, votes)[labels]
                parts.append((np.full(len(rows), query), rows, weights))
        query_of, row_of, weight_of = map(np.concatenate, zip(*parts, strict=True))
        return heaviest_rows(query_of, row_of, weight_of, codes, self.classes_, n, in_order=True)

    def mapping(self, x: Any) -> Mapping:
        """The training rows and one query in the mapped space, and the positive class's neighbourhood."""
        query, flat = self._encoded(np.asarray(x)[None] if np.ndim(x) == 1 else x), self._flat
        if len(query) != 1:
            raise RarekinError(f"mapping takes one row, not {len(query)}.")
        trace = next(flat.traces(query, np.array([flat.positive])))
        columns = np.argsort(np.arange(len(self._present)) != flat.positive, kind="stable")
        distances = np.linalg.norm(flat.rows - flat.scaled(query), axis=1)
        rows = np.column_stack([flat.densities[:, columns], distances / (distances.max() or 1)])[self._places]
        rows[self._places < 0] = np.nan
        inside = np.flatnonzero(trace.inside[0, self._places] & (self._places >= 0))
        nearest_first = inside[np.argsort(trace.distances[self._places[inside]], kind="stable")]
        return Mapping(rows, np.append(trace.densities[columns], 0), nearest_first)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _settings(self) -> Settings:
        require_choice("kernel", self.kernel, *KERNELS)
        if self.bandwidth is not None:
            require_number("bandwidth", self.bandwidth)
        require_choice("adaptive", self.adaptive, True, False)
        require_choice("scale", self.scale, "minmax", "standard", None)
        require_choice("density_scale", self.density_scale, "linear", "log")
        require_choice("merge_classes", self.merge_classes, True, False)
        require_number("rtol", self.rtol, zero=True)
        return Settings(*(getattr(self, name) for name in Settings._fields))

    def _fit_flat(
        self, rows: Array, codes: Array, settings: Settings, learned: Learned | None, positive: int | None
    ) -> None:
        self._codes, counted = codes, self._places >= 0
        self._present, sizes = np.unique(codes, return_counts=True)
        sample = Sample(rows, group_sum(self._repeats[counted], self._places[counted]), sizes)
        if positive is None:
            positive = positive_class(self.classes_[self._present], sample.class_weights, self.pos_label)
        self._flat = Rule(sample, positive, settings, learned)
        self.pos_label_, self.bandwidth_ = self.classes_[self._present[positive]], self._flat.bandwidth

    def _fit_choices(
        self, merges: Array, settings: Settings, learned: list[Any], positives: list[Any]
    ) -> None:
        labels, self._merges = self.classes_[self._present].tolist(), merges
        self.hierarchy_ = nested_labels(labels, merges) if len(merges) else tuple(labels)
        flat = Choice(self._flat, [[single] for single in range(len(labels))], np.arange(len(self._codes)))
        self._choices = choices_of(self._flat.sample, merges, settings, learned, positives) or [flat]

    def _encoded(self, X: Any) -> Array:
        check_is_fitted(self, "_choices")
        return np.asarray(self.encoder_.transform(X))

    def _probabilities(self, queries: Array) -> Array:
        probabilities = np.zeros((len(queries), len(self.classes_)))
        probabilities[:, self._present] = 1
        for choice in self._choices:
            for side, shares in zip(choice.sides, choice.rule.probabilities(queries).T, strict=True):
                probabilities[:, self._present[side]] *= shares[:, None]
        return probabilities

    def _neighbourhoods(self, choice: Choice, queries: Array) -> Iterator[tuple[Array, Array]]:
        """For each query: the rows that speak for a class this choice settles, and their distances."""
        rule, n_sides = choice.rule, len(choice.sides)
        side_of = np.repeat(np.arange(n_sides), rule.sample.sizes)
        settled = np.array([len(side) == 1 for side in choice.sides])[side_of]
        positives, walk_of = (np.array([rule.positive]), 0) if n_sides == 2 else (np.arange(n_sides), side_of)
        for trace in rule.traces(queries, positives):
            inside, distances = np.zeros(len(self._codes), bool), np.empty(len(self._codes))
            inside[choice.rows] = trace.inside[walk_of, np.arange(len(side_of))] & settled
            distances[choice.rows] = trace.distances
            yield inside, distances

    def _export_state(self) -> dict[str, Any]:
        state = {"encoder": self.encoder_, "rows": self._flat.sample.rows, "codes": self._codes}
        state |= {"places": self._places, "repeats": self._repeats, "merges": self._merges}
        rules = [self._flat, *(choice.rule for choice in self._choices[: len(self._merges)])]
        state["positives"] = np.array([rule.positive for rule in rules], np.int64)
        for number, rule in enumerate(rules):
            state[f"log_densities_{number}"], state[f"width_factors_{number}"] = rule.learned
        return state

    def _import_state(self, state: SavedState) -> None:
        def learned(number: int, n_rows: int, n_classes: int) -> Learned:
            name = f"log_densities_{number}"
            logs = state.array(name, (n_rows, n_classes), high=1e300, finite=False)
            state.require(not np.isnan(logs).any(), name, "holds values that are not numbers")
            name = f"width_factors_{number}"
            return Learned(logs, state.array(name, (n_rows,), low=5e-324) if self.adaptive else None)

        settings, self.encoder_ = self._settings(), state.value("encoder", TableEncoder)
        state.require(self.encoder_.n_features_in_ == self.n_features_in_, "encoder", "takes other columns")
        rows = state.array("rows", ("distinct", len(self.encoder_.sources_)))
        codes = state.indices("codes", ("distinct",), len(self.classes_))
        sizes = np.unique(codes, return_counts=True)[1]
        state.require(len(sizes) > 1 and np.diff(codes).min() >= 0, "codes", "are out of order")
        self._places = state.array("places", ("rows",), np.int64, low=-1, high=len(rows) - 1)
        self._repeats = state.array("repeats", ("rows",), low=0, high=1e290)
        agree = np.array_equal(self._places >= 0, self._repeats > 0)
        state.require(agree and np.isin(np.arange(len(rows)), self._places).all(), "places", "miss some rows")
        merges = state.indices("merges", ("merges", 2), 2 * len(sizes) - 2)
        is_tree = sorted(merges.flat) == list(range(2 * len(sizes) - 2))
        in_order = (len(sizes) + np.arange(len(merges)) > merges.T).all()
        state.require(not len(merges) or (is_tree and in_order), "merges", "make no tree")
        positives: list[Any] = [None] * (1 + len(merges))  # In format 1, each is the lightest class.
        if state.has("positives"):
            positives = state.indices("positives", (len(positives),), len(sizes)).tolist()
            state.require(max(positives[1:], default=0) < 2, "positives", "holds values out of range")
        self._fit_flat(rows, codes, settings, learned(0, len(rows), len(sizes)), positives[0])
        counts = enumerate(rows_in_merges(sizes, merges), 1)
        self._fit_choices(
            merges, settings, [learned(number, count, 2) for number, count in counts], positives[1:]
        )
