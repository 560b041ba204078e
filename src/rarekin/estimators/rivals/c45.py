"""The C4.5 decision tree."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rarekin.core import limits
from rarekin.core.arrays import Array, Floats, Integers, TableLike
from rarekin.core.state import SavedState
from rarekin.engine.duplicates import merge_duplicates
from rarekin.engine.neighbors import concatenated_ranges
from rarekin.engine.threads import gen_batches
from rarekin.engine.trees.c45.tree import C45Data, C45Tree, RowsAtNodes, grow, prune
from rarekin.estimators.explanations import WeightedPairs, explanation, top_pairs
from rarekin.estimators.neighborhoods import PAIR_BUDGET
from rarekin.estimators.rivals.ordinal import OrdinalEncoding, format_days
from rarekin.estimators.validation import check_targets, require_choice, require_number
from rarekin.tables.inputs import as_table

if TYPE_CHECKING:
    import polars as pl


class C45Classifier(ClassifierMixin, BaseEstimator):
    """Quinlan's C4.5 decision tree, grown and pruned as Weka's J48 does it.

    It takes arrays and pandas, polars or Arrow tables. A text or boolean column is nominal, and gets a branch
    for each value. A missing value, or one never seen in training, follows every branch in part.

    Parameters
    ----------
    pruned : bool, default=True
        False is J48's `-U`.
    min_leaf : float, default=2
        The least weight that two branches of a split must each have; J48's `-M`.
    confidence : float, default=0.25
        Up to 0.5. The lower it is, the more is pruned; J48's `-C`.
    categorical_features : list of int or str, default=None
        Further columns to take as nominal, such as codes in an array of numbers.

    Attributes
    ----------
    n_leaves_, n_nodes_ : int
        J48's "number of leaves" and "size of the tree". Both count leaves that no training row reached.
    kinds_ : list of {"number", "boolean", "date", "text"}
        What each column holds, as in `TableEncoder`.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    See Also
    --------
    sklearn.tree.DecisionTreeClassifier : CART, with binary splits on numbers only.
    MetaCost, ResampledClassifier : Adapt this tree to imbalanced classes.

    References
    ----------
    .. [1] J. R. Quinlan, "C4.5: Programs for Machine Learning", 1993.

    Examples
    --------
    >>> tree = C45Classifier().fit([[1], [2], [3], [8], [9]], ["ok", "ok", "ok", "bad", "bad"])
    >>> print(tree.export_text())
    x0 <= 3: ok (3)
    x0 > 3: bad (2)
    """

    def __init__(
        self,
        pruned: bool = True,
        min_leaf: float = 2,
        confidence: float = 0.25,
        categorical_features: ArrayLike | None = None,
    ) -> None:
        self.pruned = pruned
        self.min_leaf = min_leaf
        self.confidence = confidence
        self.categorical_features = categorical_features

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Grow and prune the tree.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            An integer weight equals repeating the sample. Other weights are rescaled to a mean of 1.

        Returns
        -------
        self : C45Classifier
        """
        X = as_table(X)
        self.classes_, self._codes, repeats = check_targets(self, X, y, sample_weight)
        self._encoding, values = OrdinalEncoding.fit(X, self.categorical_features, repeats)

        rows, weights, _ = merge_duplicates(values, repeats, [self._codes], sort=True)
        self._set_tree(
            self._grow(self._encoding, values[rows], self._codes[rows], weights, len(self.classes_))
        )

        counted = np.flatnonzero(repeats)
        ends = self._tree.apply(np.ascontiguousarray(values[counted].T))
        self._members = RowsAtNodes(
            counted[ends.rows], ends.nodes, ends.weights * repeats[counted[ends.rows]]
        )
        return self

    def predict_proba(self, X: TableLike) -> Floats:
        """Compute the class shares, unsmoothed, of the training samples in each query's leaf.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)

        Returns
        -------
        proba : ndarray of shape (n_queries, n_classes)
        """
        return _class_shares(self._leaf_weights(X), self._tree)

    def predict(self, X: TableLike) -> Array:
        """Predict the likeliest class; of equally likely ones, the first in `classes_`.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)

        Returns
        -------
        y : ndarray of shape (n_queries,)
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def explain(self, X: TableLike, n: int | None = 5) -> "pl.DataFrame":
        """List the training samples that share each query's leaf, heaviest first.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)
        n : int or None, default=5
            The most samples of each class for a query. None lists all.

        Returns
        -------
        explanation : polars.DataFrame
            With `query`, `row`, `label` and `weight`. All of a class's weights add up to its probability.
        """

        def top(pairs: WeightedPairs) -> WeightedPairs:
            (query, row, weight), order = pairs, pairs[1].argsort(kind="stable")
            return top_pairs((query[order], row[order], weight[order]), self._codes, n)

        return explanation([self._pairs(X, top)], self._codes, self.classes_, n)

    def export_text(self) -> str:
        """Write the tree out in J48's layout.

        Returns
        -------
        text : str
            A line for each branch. A leaf shows its class, then its training weight and errors.
        """
        check_is_fitted(self)
        tree, parents = self._tree, self._tree.parents()
        lines, pending = [], [(child, 0) for child in reversed(tree.children(0))]
        while pending:
            node, depth = pending.pop()
            line = "|   " * depth + self._branch_text(parents[node], node)
            lines.append(line if tree.children(node) else f"{line}: {self._leaf_text(node, parents[node])}")
            pending.extend((child, depth + 1) for child in reversed(tree.children(node)))
        return "\n".join(lines) or self._leaf_text(0, 0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _grow(
        self, encoding: OrdinalEncoding, values: Floats, codes: Integers, weights: Floats, n_classes: int
    ) -> C45Tree:
        """The tree of distinct, encoded rows that all weigh something."""
        require_choice("pruned", self.pruned, True, False)
        require_number("min_leaf", self.min_leaf)
        require_number("confidence", self.confidence, most=0.5)
        # The number of classes bears on the smallest split, so one without rows must not count.
        present, codes = np.unique(codes, return_inverse=True)
        n_values = encoding.n_values
        data = C45Data(np.ascontiguousarray(values.T), n_values, codes, weights, len(present))
        tree = grow(data, float(self.min_leaf))
        if self.pruned:
            tree = prune(tree, data, float(self.confidence))
        counts = np.zeros((len(tree.column), n_classes))
        counts[:, present] = tree.counts
        return C45Tree.by_levels(n_values, tree.column, tree.threshold, counts)

    def _bootstrap_predictor(self, X: Any, codes: Integers, n_classes: int) -> Callable[[Floats], Floats]:
        """For bagging: given a sample's copies of each distinct row of `X`, its tree's shares at them all.

        The table is encoded once, which otherwise takes longer than growing the trees.
        """
        encoding, values = OrdinalEncoding.fit(X, self.categorical_features)

        def predict_from(copies: Floats) -> Floats:
            drawn = copies > 0
            tree = self._grow(encoding, values[drawn], codes[drawn], copies[drawn], n_classes)
            return _class_shares(_leaf_weights(tree, values), tree)

        return predict_from

    def _set_tree(self, tree: C45Tree) -> None:
        self._tree, self.kinds_ = tree, list(self._encoding.reader.kinds)
        self.n_nodes_, self.n_leaves_ = len(tree.column), int((tree.column < 0).sum())

    def _leaf_weights(self, X: Any) -> sparse.csr_array:
        check_is_fitted(self)
        return _leaf_weights(self._tree, self._encoding.transform(X, self))

    def _pairs(self, X: Any, reduce: Callable[[WeightedPairs], WeightedPairs]) -> WeightedPairs:
        """The queries' pairs with the training rows in their leaves. `reduce` cuts and sorts a batch."""
        ends, members = self._leaf_weights(X), self._member_shares()
        # Rows that end wholly in one leaf have the same explanation, and a leaf may hold most of the table.
        queries = np.arange(ends.shape[0])
        alike = np.where(np.diff(ends.indptr) == 1, ends.indices[ends.indptr[:-1]], -1 - queries)
        _, examples, example_of = np.unique(alike, return_index=True, return_inverse=True)
        parts = []
        for batch in gen_batches(len(examples), max(1, PAIR_BUDGET // len(self._codes))):
            pairs = (ends[examples[batch]] @ members).tocoo()
            parts.append(
                reduce((batch.start + pairs.row.astype(np.int64), pairs.col.astype(np.int64), pairs.data))
            )
        example, row, weight = map(np.concatenate, zip(*parts, strict=True))
        starts = example.searchsorted(example_of)
        counts = np.bincount(example, minlength=len(examples))[example_of]
        indices = concatenated_ranges(starts, counts)
        return queries.repeat(counts), row[indices], weight[indices]

    def _member_shares(self) -> sparse.csr_array:
        """Nodes by training rows: each row's share of a leaf, or of the parent of an empty one."""
        totals, parents = self._tree.counts.sum(axis=1), self._tree.parents()
        answers = self._tree.column < 0
        answers[parents[totals == 0]] = True
        rows, nodes, weights = self._members
        shares = sparse.csr_array((self.n_nodes_, len(self._codes)))
        while len(rows):
            here = answers[nodes] & (totals[nodes] > 0)
            entries = weights[here] / totals[nodes[here]], (nodes[here], rows[here])
            shares += sparse.csr_array(entries, shape=shares.shape)
            rows, weights, nodes = rows[nodes > 0], weights[nodes > 0], parents[nodes[nodes > 0]]
        return shares

    def _branch_text(self, parent: int, node: int) -> str:
        column, threshold = int(self._tree.column[parent]), self._tree.threshold[parent]
        branch = node - self._tree.first_child[parent]
        name = self._encoding.reader.names[column]
        if column in self._encoding.nominal:
            return f"{name} = {self._encoding.nominal[column][branch]}"
        limit = format_days(threshold) if self.kinds_[column] == "date" else f"{threshold:.15g}"
        return f"{name} {'>' if branch else '<='} {limit}"

    def _leaf_text(self, node: int, parent: int) -> str:
        counts = self._tree.counts[node]
        label = self.classes_[(counts if counts.any() else self._tree.counts[parent]).argmax()]
        weight, errors = round(counts.sum(), 2), round(counts.sum() - counts.max(), 2)
        return f"{label} ({weight:.12g}/{errors:.12g})" if errors else f"{label} ({weight:.12g})"

    def _export_state(self) -> dict[str, Any]:
        return {
            **self._encoding.export(),
            "column": self._tree.column,
            "threshold": self._tree.threshold,
            "counts": self._tree.counts,
            "codes": self._codes,
            "member_rows": self._members.rows,
            "member_nodes": self._members.nodes,
            "member_weights": self._members.weights,
        }

    def _import_state(self, state: SavedState) -> None:
        state.require(self.n_features_in_ <= limits.COLUMNS, "n_columns", "is out of range")
        self._encoding = OrdinalEncoding.restore(state, self)
        column: Integers = state.array("column", ("nodes",), np.int64, low=-1, high=self.n_features_in_ - 1)
        threshold = state.array("threshold", ("nodes",))
        counts = state.array("counts", ("nodes", len(self.classes_)), low=0, high=1e300)
        tree = C45Tree.by_levels(self._encoding.n_values, column, threshold, counts)
        # With every child after its parent and inside the arrays, each path ends at a leaf.
        whole = 1 + tree.widths().sum() == len(column) and (tree.parents() < np.arange(len(column))).all()
        state.require(whole, "column", "describes no tree")
        state.require(
            counts[column >= 0].sum(axis=1).all() and counts[0].any(), "counts", "has an empty split"
        )
        self._set_tree(tree)
        self._codes = state.indices("codes", ("rows",), len(self.classes_))
        state.require(len(self._codes), "codes", "is empty")
        self._members = RowsAtNodes(
            state.indices("member_rows", ("members",), len(self._codes)),
            state.indices("member_nodes", ("members",), len(column)),
            state.array("member_weights", ("members",), low=0),
        )


def _leaf_weights(tree: C45Tree, values: Floats) -> sparse.csr_array:
    """Rows by nodes: how much of each row ends where."""
    rows, nodes, weights = tree.apply(np.ascontiguousarray(values.T))
    return sparse.csr_array((weights, (rows, nodes)), shape=(len(values), len(tree.column)))


def _class_shares(ends: sparse.csr_array, tree: C45Tree) -> Floats:
    totals = tree.counts.sum(axis=1, keepdims=True)
    shares: Floats = ends @ (tree.counts / np.where(totals > 0, totals, 1))
    return np.minimum(shares, 1.0)
