"""SMOTE as Weka does it."""

from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state

from rarekin.core import limits
from rarekin.core.arrays import Floats, Integers, Label, RandomStateLike, TableLike
from rarekin.core.errors import RarekinError
from rarekin.engine.duplicates import merge_duplicates
from rarekin.engine.neighbors import NeighborIndex
from rarekin.estimators.neighborhoods import WeightedIndex
from rarekin.estimators.rivals.ordinal import OrdinalEncoding, refuse_missing
from rarekin.estimators.validation import check_targets, require_count, require_number
from rarekin.tables.inputs import as_table, take_rows
from rarekin.tables.labels import positive_class, require_two_classes

# The most rows that repeating or over-sampling may make.
MAX_ROWS = 100_000_000


class WekaSMOTE(BaseEstimator):
    """SMOTE as in Weka: over-samples the rarest class by interpolating between its neighbouring samples.

    Unlike imbalanced-learn's SMOTE, every rare row makes the same number of new ones, each numeric column
    moves its own random part of the way to the neighbour, and two rare rows are enough. A text or boolean
    column takes the commonest value among the row and its neighbours; a date stays the row's own.
    Distances are not scaled. Use it in an imbalanced-learn `Pipeline`, so that it sees training rows only.

    Parameters
    ----------
    percentage : float, default=300
        New rows for each 100 rare ones, so that 300 gives four times as many in all; Weka's `-P`.
    k_neighbors : int, default=5
        The number of nearest rare rows to choose from, or all of them if there are fewer; Weka's `-K`.
    categorical_features : list of int or str, default=None
        Further columns to take as nominal, such as codes in an array of numbers.
    pos_label : label, default=None
        The class to add to. None is the rarest.
    random_state : int, RandomState or None, default=0
        Seeds the new rows. They don't depend on the order of the table.

    Attributes
    ----------
    origins_ : ndarray of shape (n_samples_new,)
        For each row that `fit_resample` gave, the input row that it is or was made from.
    pos_label_ : label
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    See Also
    --------
    ResampledClassifier : Fits a classifier on the result.
    imblearn.over_sampling.SMOTE : Another variant.

    References
    ----------
    .. [1] N. V. Chawla, K. W. Bowyer, L. O. Hall and W. P. Kegelmeyer, "SMOTE: synthetic minority over-
       sampling technique", 2002.

    Examples
    --------
    >>> X, y = WekaSMOTE().fit_resample([[0], [1], [2], [8], [9]], [0, 0, 0, 1, 1])
    >>> y.tolist()
    [0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]
    """

    def __init__(
        self,
        percentage: float = 300,
        k_neighbors: int = 5,
        categorical_features: ArrayLike | None = None,
        pos_label: Label | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.percentage = percentage
        self.k_neighbors = k_neighbors
        self.categorical_features = categorical_features
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike) -> Self:
        """Check the table and find the class to add to. `fit_resample` does the work.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)

        Returns
        -------
        self : WekaSMOTE
        """
        self._check_table(X, y)
        return self

    def fit_resample(self, X: TableLike, y: ArrayLike) -> tuple[TableLike, ArrayLike]:
        """Add the synthetic samples.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)

        Returns
        -------
        X_resampled, y_resampled : the kinds of container that X and y came in
            The given samples, followed by the new ones.
        """
        X, encoding, values, codes, rare = self._check_table(X, y)
        if (codes == rare).sum() < 2:
            raise RarekinError(
                f"SMOTE needs two rows of the class {self.pos_label_!r} to place new ones between, and there "
                "is one. ResampledClassifier copies a lone row instead."
            )
        random = check_random_state(self.random_state)
        X, self.origins_ = oversample(
            X, encoding, values, codes, rare, self.percentage, self.k_neighbors, random
        )
        return X, take_rows(y if nw.dependencies.is_into_series(y) else np.ravel(y), self.origins_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "sampler"
        tags.target_tags.required = tags.input_tags.string = True
        tags.requires_fit = False
        return tags

    def _check_table(self, X: Any, y: ArrayLike) -> tuple[Any, OrdinalEncoding, Floats, Integers, int]:
        require_number("percentage", self.percentage, zero=True)
        require_count("k_neighbors", self.k_neighbors)
        X = as_table(X)
        classes, codes, _ = check_targets(self, X, y)
        sizes = np.bincount(codes).astype(np.float64)
        require_two_classes(classes, sizes)
        rare = positive_class(classes, sizes, self.pos_label)
        self.pos_label_ = classes.tolist()[rare]
        encoding, values = OrdinalEncoding.fit(X, self.categorical_features)
        refuse_missing(values, encoding.reader.names)
        return X, encoding, values, codes, rare


class _Draws(NamedTuple):
    chosen: Integers  # For each new row, the neighbour that it moves towards.
    modes: Integers  # For each rare row and nominal column, the value that wins the vote.


def oversample(
    X: Any,
    encoding: OrdinalEncoding,
    values: Floats,
    codes: Integers,
    rare: int,
    percentage: float,
    k: int,
    random: np.random.RandomState,
) -> tuple[Any, Integers]:
    """The table with new rows of the class `rare` at its end, and the input row behind every row.

    `values` is the encoded table. A new row has its parent's missing values, and a lone row is copied.
    """
    members = np.flatnonzero(codes == rare)
    limits.require(
        int(len(members) * percentage / 100), MAX_ROWS, "The number of new rows", "Lower percentage."
    )
    # Equal rows are searched once, so a class that is mostly duplicates costs no more than its distinct rows.
    rows, copies, inverse = merge_duplicates(values[members], np.ones(len(members)), sort=True)
    order = inverse.argsort(kind="stable")
    rows, each = members[rows], np.full(len(members), int(percentage // 100))
    each[random.choice(len(each), int(percentage % 100 * len(each) / 100), replace=False)] += 1
    origins = np.append(np.arange(len(codes)), np.repeat(members[order], each))
    if len(rows) == 1:
        return take_rows(X, origins), origins

    parents, numbers = np.repeat(inverse[order], each), encoding.columns("number")
    # A missing value in a nominal column is one more value, after those declared.
    nominal = np.zeros((len(values), len(encoding.nominal)), dtype=np.int64)
    for index, (column, categories) in enumerate(encoding.nominal.items()):
        nominal[:, index] = np.nan_to_num(values[:, column], nan=len(categories))
    points = np.hstack(
        [
            _median_imputed(values[rows][:, numbers + encoding.columns("date")]),
            *(_vdm_coordinates(v, codes, rows) for v in nominal.T),
        ]
    )
    near = _draw_neighbors(points, copies, min(k, len(members) - 1), nominal[rows], parents, random)

    start, end = values[rows[parents]][:, numbers], values[rows[near.chosen]][:, numbers]
    moved = start + random.random_sample(start.shape) * np.nan_to_num(end - start)
    new_numbers = dict(zip(numbers, np.vstack([values[:, numbers], moved]).T, strict=True))
    donors = {}
    for column, codes_of_rows, winners in zip(encoding.nominal, nominal[rows].T, near.modes.T, strict=True):
        seen, firsts = np.unique(codes_of_rows, return_index=True)
        donors[column] = np.append(
            np.arange(len(codes)), rows[firsts[np.searchsorted(seen, winners[parents])]]
        )
    return take_cells(X, origins, new_numbers, donors), origins


def _median_imputed(numbers: Floats) -> Floats:
    """With medians for missing values, for the search alone. One column of zeros stands in for none."""
    numbers = numbers[:, ~np.isnan(numbers).all(axis=0)]
    if not numbers.size:
        return np.zeros((len(numbers), 1))
    missing = np.isnan(numbers)
    return np.where(missing, np.nanmedian(numbers, axis=0), numbers) if missing.any() else numbers


def _vdm_coordinates(column: Integers, codes: Integers, rows: Integers) -> Floats:
    """Coordinates whose squared distance is the value difference metric, Σ |P(class | a) - P(class | b)|.

    Each class's shares lie along a line. With one coordinate for each step between neighbouring shares, set
    to the step's root once the value is past it, the squares of the differences add up to the difference.
    """
    counts = np.zeros((column.max() + 1, codes.max() + 1))
    np.add.at(counts, (column, codes), 1)
    coordinates = []
    for shares in (counts[column[rows]] / counts[column[rows]].sum(axis=1, keepdims=True)).T:
        levels = np.unique(shares)
        coordinates.append((shares[:, None] > levels[:-1]) * np.sqrt(np.diff(levels)))
    return np.hstack(coordinates)


def _draw_neighbors(
    points: Floats,
    copies: Floats,
    k: int,
    nominal: Integers,
    parents: Integers,
    random: np.random.RandomState,
) -> _Draws:
    """Draw and vote among each row's k nearest others. Rows tied at the k-th distance share what is left."""
    draws = random.random_sample(len(parents))
    found = _Draws(np.empty(len(parents), np.int64), np.empty_like(nominal))
    for batch in WeightedIndex(NeighborIndex(points), copies).pairs(points, k + 1):
        own = batch.queries.start + batch.query
        # The row is among its own k + 1 nearest. Take one copy of it out of the rows at distance 0.
        at_zero = batch.distance == 0
        others = np.bincount(batch.query, at_zero * copies[batch.row])[batch.query] - 1
        shared = (copies[batch.row] - (batch.row == own)) * np.minimum(1, k / np.maximum(others, 1))
        share = np.where(at_zero, shared, batch.share)

        # Sorted by row, so that the draws can't depend on how the search lists its results.
        shape = (batch.query.max() + 1, len(points))
        shares = sparse.csr_array((share, (batch.query, batch.row)), shape=shape)
        shares.eliminate_zeros()
        new = slice(*np.searchsorted(parents, [batch.queries.start, batch.queries.stop]))
        parent = parents[new] - batch.queries.start
        index = np.searchsorted(np.cumsum(shares.data), (parent + draws[new]) * k)
        found.chosen[new] = shares.indices[
            np.clip(index, shares.indptr[parent], shares.indptr[parent + 1] - 1)
        ]

        voter, queries = np.append(batch.query, np.arange(shape[0])), np.arange(len(points))[batch.queries]
        for column, value in enumerate(nominal.T):
            accumulator = np.append(share, np.ones(shape[0])), (voter, value[np.append(batch.row, queries)])
            votes = sparse.csr_array(accumulator)
            votes.data = votes.data.round(9)  # So that a tie between sums of shares goes to the first value.
            found.modes[batch.queries, column] = votes.argmax(axis=1)
    return found


def take_cells(X: Any, rows: Integers, numbers: dict[int, Floats], donors: dict[int, Integers]) -> Any:
    """These rows of an array or frame, with some columns given as floats and some taken from other rows."""
    if isinstance(X, np.ndarray):
        table = X[rows].astype(X.dtype if X.dtype.kind in "fO" or not numbers else np.float64)
        for column, values in (numbers | {c: X[others, c] for c, others in donors.items()}).items():
            table[:, column] = values
        return table
    frame = nw.from_native(X, eager_only=True)
    names = frame.columns
    columns = [nw.new_series(names[c], v, backend=frame.implementation) for c, v in numbers.items()]
    columns += [nw.maybe_reset_index(frame.get_column(names[c])[others]) for c, others in donors.items()]
    return nw.maybe_reset_index(frame[rows]).with_columns(*columns).to_native()
