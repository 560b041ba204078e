"""The estimator around the rule: tables, labels, explanations and saving."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rarekin.core.arrays import Array, Floats, Label, TableLike
from rarekin.core.errors import RarekinError
from rarekin.core.state import SavedState
from rarekin.engine.duplicates import group_sum, merge_duplicates
from rarekin.estimators.dnn.rule import (
    DNNParams,
    DNNRule,
    FittedDensities,
    HierarchyNode,
    RowsByClass,
    make_node,
    merge_order,
    merged_sides,
    nested_labels,
    rarer_side,
)
from rarekin.estimators.explanations import WeightedPairs, explanation
from rarekin.estimators.kde_kernels import KERNELS
from rarekin.estimators.validation import check_targets, require_choice, require_number
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.labels import choose_positive, require_two_classes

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
    that space until a negative row follows a positive one, and the rows in it vote. Tables may hold text,
    dates and missing values.

    Beyond 20,000 distinct rows, a class's density is summed over a weighted sample of it, if one is found
    whose root mean square error at 512 rows is within 1% of the density's range. Every row still votes.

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
        The kernel sums' tolerance. The rule is discontinuous, so this can move a border. Below the default,
        no class is sampled and `fit` is quadratic in the rows; 0 is exact.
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

    See Also
    --------
    RareClassifier : Learns which columns matter, and gives calibrated probabilities.
    KernelDensity : The density of one class.
    rarekin.rivals : The methods that this one is compared with.

    References
    ----------
    .. [1] Wang Caiwen and Yang Youlong, Xidian University, 2020. The manual's page on methods marks the
       steps that may differ from the paper's.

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
        pos_label: Label | None = None,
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

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Compute every training sample's class densities.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            An integer weight equals repeating the sample. Other weights are rescaled to a mean of 1.

        Returns
        -------
        self : DNNClassifier
        """
        params = self._params()
        self.classes_, codes, self._repeats = check_targets(self, X, y, sample_weight)
        self.encoder_ = TableEncoder(scale=None).fit(X, sample_weight=self._repeats)
        encoded = self.encoder_._transform(X)
        require_two_classes(self.classes_, np.bincount(codes, self._repeats))

        # Merged, the rows have an order set by their values, so the table's order can't round a sum.
        distinct, _, inverse = merge_duplicates(encoded, self._repeats, [codes])
        by_class = np.argsort(codes[distinct], kind="stable")
        distinct, self._inverse = distinct[by_class], np.where(inverse < 0, -1, by_class.argsort()[inverse])
        data = self._set_rows(encoded[distinct], codes[distinct])
        codes, weights = self._present.searchsorted(codes[inverse >= 0]), self._repeats[inverse >= 0]
        positive = choose_positive(self.classes_[self._present], codes, weights, self.pos_label)
        flat = DNNRule(data, positive, params)
        merges = merge_order(flat) if self.merge_classes and len(self._present) > 2 else _NO_MERGES
        nodes = [make_node(flat, sides, rarer_side(sides, codes, weights)) for sides in merged_sides(merges)]
        self._set_rules(flat, merges, nodes)
        return self

    def predict_proba(self, X: TableLike) -> Floats:
        """Compute each class's smoothed share of the neighbourhood. It is no calibrated probability.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)

        Returns
        -------
        proba : ndarray of shape (n_queries, n_classes)
        """
        return self._probabilities(self._encoded(X))

    def predict(self, X: TableLike) -> Array:
        """Predict the class with the largest share. Of two, the positive one needs more than half.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)

        Returns
        -------
        y : ndarray of shape (n_queries,)
        """
        largest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[largest])

    def explain(self, X: TableLike, n: int | None = 5) -> "pl.DataFrame":
        """List the training samples in each query's neighbourhood: heaviest first, then nearest first.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)
        n : int or None, default=5
            The most samples of each class for a query. None lists all.

        Returns
        -------
        explanation : polars.DataFrame
            With `query`, `row`, `label` and `weight`. A class's samples share its probability.
        """
        queries = self._encoded(X)
        probabilities, codes = self._probabilities(queries), self._codes[self._inverse]

        def pairs() -> Iterator[WeightedPairs]:
            by_node = [self._neighborhoods(node, queries) for node in self._nodes]
            for query, parts in enumerate(zip(*by_node, strict=True)):
                rows = np.concatenate(parts)
                votes, labels = self._repeats[rows], codes[rows]
                weights = probabilities[query, labels] * votes / np.bincount(labels, votes)[labels]
                yield np.full(len(rows), query), rows, weights

        return explanation(pairs(), codes, self.classes_, n)

    def mapping(self, x: TableLike) -> Mapping:
        """Place the training samples and one query in the mapped space.

        Parameters
        ----------
        x : table of one row, or array-like of shape (n_features,)

        Returns
        -------
        mapping : Mapping
            A named tuple of `rows`, `query`, and the positive class's `neighbourhood`.
        """
        is_vector = np.ndim(x) == 1  # type: ignore[arg-type]
        query, flat = self._encoded(np.asarray(x)[None] if is_vector else x), self._flat
        if len(query) != 1:
            raise RarekinError(f"mapping takes one row, not {len(query)}.")
        trace = next(flat.traces(query, np.array([flat.positive])))
        columns = np.argsort(np.arange(len(self._present)) != flat.positive, kind="stable")
        distances = np.linalg.norm(flat.rows - flat.scaled(query), axis=1)
        rows = np.column_stack([flat.densities[:, columns], distances / (distances.max() or 1)])
        rows = np.where(self._inverse[:, None] < 0, np.nan, rows[self._inverse])
        neighborhood = self._samples_inside(trace.inside[0], trace.distances)
        return Mapping(rows, np.append(trace.densities[columns], 0), neighborhood)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _params(self) -> DNNParams:
        require_choice("kernel", self.kernel, *KERNELS)
        if self.bandwidth is not None:
            require_number("bandwidth", self.bandwidth)
        require_choice("adaptive", self.adaptive, True, False)
        require_choice("scale", self.scale, "minmax", "standard", None)
        require_choice("density_scale", self.density_scale, "linear", "log")
        require_choice("merge_classes", self.merge_classes, True, False)
        require_number("rtol", self.rtol, zero=True)
        return DNNParams(*(getattr(self, name) for name in DNNParams._fields))

    def _set_rows(self, rows: Array, codes: Array) -> RowsByClass:
        self._codes, counted = codes, self._inverse >= 0
        self._present, sizes = np.unique(codes, return_counts=True)
        return RowsByClass(rows, group_sum(self._repeats[counted], self._inverse[counted]), sizes)

    def _set_rules(self, flat: DNNRule, merges: Array, nodes: list[HierarchyNode]) -> None:
        self._flat, self._merges, labels = flat, merges, self.classes_[self._present].tolist()
        self.pos_label_, self.bandwidth_ = self.classes_[self._present[flat.positive]], flat.bandwidth
        self.hierarchy_ = nested_labels(labels, merges) if len(merges) else tuple(labels)
        singles = [[single] for single in range(len(labels))]
        self._nodes = nodes or [HierarchyNode(flat, singles, np.arange(len(self._codes)))]

    def _encoded(self, X: Any) -> Array:
        check_is_fitted(self, "_nodes")
        return self.encoder_._transform(X)

    def _probabilities(self, queries: Array) -> Array:
        probabilities = np.zeros((len(queries), len(self.classes_)))
        probabilities[:, self._present] = 1
        for node in self._nodes:
            for side, shares in zip(node.sides, node.rule.probabilities(queries).T, strict=True):
                probabilities[:, self._present[side]] *= shares[:, None]
        return probabilities

    def _neighborhoods(self, node: HierarchyNode, queries: Array) -> Iterator[Array]:
        """For each query, its neighbours among the classes that are leaves of this node."""
        rule, n_sides = node.rule, len(node.sides)
        side_of = np.repeat(np.arange(n_sides), rule.data.sizes)
        settled = np.array([len(side) == 1 for side in node.sides])[side_of]
        positives, positive_of = (
            (np.array([rule.positive]), 0) if n_sides == 2 else (np.arange(n_sides), side_of)
        )
        for trace in rule.traces(queries, positives):
            inside, distances = np.zeros(len(self._codes), bool), np.empty(len(self._codes))
            inside[node.rows] = trace.inside[positive_of, np.arange(len(side_of))] & settled
            distances[node.rows] = trace.distances
            yield self._samples_inside(inside, distances)

    def _samples_inside(self, inside: Array, distances: Array) -> Array:
        """The training samples behind these distinct rows, nearest first."""
        samples = np.flatnonzero(inside[self._inverse] & (self._inverse >= 0))
        return samples[np.argsort(distances[self._inverse[samples]], kind="stable")]

    def _export_state(self) -> dict[str, Any]:
        state = {"encoder": self.encoder_, "rows": self._flat.data.rows, "codes": self._codes}
        state |= {"places": self._inverse, "repeats": self._repeats, "merges": self._merges}
        rules = [self._flat, *(node.rule for node in self._nodes[: len(self._merges)])]
        state["positives"] = np.array([rule.positive for rule in rules], np.int64)
        for number, rule in enumerate(rules):
            state |= {f"{name}_{number}": value for name, value in rule.fitted._asdict().items()}
        return state

    def _import_state(self, state: SavedState) -> None:
        def fitted(number: int, n_rows: int, n_classes: int) -> FittedDensities:
            name = f"log_densities_{number}"
            logs = state.array(name, (n_rows, n_classes), high=1e300, finite=False)
            state.require(not np.isnan(logs).any(), name, "holds values that are not numbers")
            factors = state.array(f"width_factors_{number}", (n_rows,), low=5e-324) if self.adaptive else None
            name = f"multipliers_{number}"
            return FittedDensities(
                logs, factors, state.array(name, (n_rows,), low=0) if state.has(name) else None
            )

        params, self.encoder_ = self._params(), state.value("encoder", TableEncoder)
        state.require(self.encoder_.n_features_in_ == self.n_features_in_, "encoder", "takes other columns")
        rows = state.array("rows", ("distinct", len(self.encoder_.sources_)))
        codes = state.indices("codes", ("distinct",), len(self.classes_))
        sizes = np.unique(codes, return_counts=True)[1]
        state.require(len(sizes) > 1 and np.diff(codes).min() >= 0, "codes", "are out of order")
        self._inverse = state.array("places", ("rows",), np.int64, low=-1, high=len(rows) - 1)
        self._repeats = state.array("repeats", ("rows",), low=0, high=1e290)
        agree = np.array_equal(self._inverse >= 0, self._repeats > 0)
        state.require(
            agree and np.isin(np.arange(len(rows)), self._inverse).all(), "places", "miss some rows"
        )
        merges = state.indices("merges", ("merges", 2), 2 * len(sizes) - 2)
        is_tree = sorted(merges.flat) == list(range(2 * len(sizes) - 2))
        in_order = (len(sizes) + np.arange(len(merges)) > merges.T).all()
        state.require(not len(merges) or (is_tree and in_order), "merges", "make no tree")
        positives = state.indices("positives", (1 + len(merges),), len(sizes)).tolist()
        state.require(max(positives[1:], default=0) < 2, "positives", "holds values out of range")
        flat = DNNRule(self._set_rows(rows, codes), positives[0], params, fitted(0, len(rows), len(sizes)))
        nodes = [
            make_node(flat, sides, positives[number], fitted(number, sizes[sides[0] + sides[1]].sum(), 2))
            for number, sides in enumerate(merged_sides(merges), 1)
        ]
        self._set_rules(flat, merges, nodes)
