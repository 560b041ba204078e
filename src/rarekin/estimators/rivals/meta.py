"""Meta-estimators that change the training samples, and leave the predictions to another classifier."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from rarekin.core import limits, notes, progress
from rarekin.core.arrays import Array, Floats, Integers, Label, RandomStateLike, TableLike
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.core.state import SavedState
from rarekin.engine.duplicates import group_sum, merge_duplicates, order_by_value
from rarekin.engine.threads import gen_batches
from rarekin.estimators.explanations import WeightedPairs, explanation, top_pairs
from rarekin.estimators.neighbors import NearestNeighbors
from rarekin.estimators.rivals.c45 import C45Classifier
from rarekin.estimators.rivals.ordinal import OrdinalEncoding, saved_reader
from rarekin.estimators.rivals.smote import MAX_ROWS, oversample, take_cells
from rarekin.estimators.validation import (
    align_columns,
    check_targets,
    fitted_names,
    require_choice,
    require_count,
    require_number,
)
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.inputs import as_table, columns_of, take_rows
from rarekin.tables.labels import choose_positive, positive_class, require_two_classes

if TYPE_CHECKING:
    import polars as pl

_PAIRS_AT_ONCE = 4_000_000
_ENN_NEIGHBORS = 3


class MetaClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """`fit` must set `estimator_`, `_codes` and `_origins`: the training row behind each row that it saw."""

    estimator: Any
    estimator_: Any
    classes_: Array
    _codes: Integers
    _origins: Integers

    def predict_proba(self, X: TableLike) -> Floats:
        """Compute the fitted estimator's probabilities, with 0 for any class that it never saw.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)

        Returns
        -------
        proba : ndarray of shape (n_queries, n_classes)
        """
        X = self._checked(X)
        return self._probabilities(self.estimator_, X)

    def predict(self, X: TableLike) -> Array:
        """Predict with the fitted estimator.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)

        Returns
        -------
        y : ndarray of shape (n_queries,)
        """
        X = self._checked(X)
        return np.asarray(self.classes_[np.searchsorted(self.classes_, self.estimator_.predict(X))])

    @available_if(lambda self: hasattr(self._base_estimator(), "explain"))  # type: ignore[untyped-decorator]
    def explain(self, X: TableLike, n: int | None = 5) -> "pl.DataFrame":
        """List the training samples behind each prediction, heaviest first.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_queries, n_features)
        n : int or None, default=5
            The most samples of each class for a query. None lists all.

        Returns
        -------
        explanation : polars.DataFrame
            With `query`, `row`, `label` and `weight`. `label` is the one given to `fit`, and a synthetic
            sample's weight goes to the one that it was made from.
        """

        def by_origin(pairs: WeightedPairs) -> WeightedPairs:
            query, seen, weight = pairs
            keys = query * len(self._codes) + self._origins[seen]
            distinct, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
            order = first.argsort()  # Equal weights stay in the estimator's order.
            query, row = np.divmod(distinct[order], len(self._codes))
            return top_pairs((query, row, np.bincount(inverse, weight)[order].astype(float)), self._codes, n)

        def in_batch(rows: slice) -> WeightedPairs:
            pairs = self.estimator_.explain(take_rows(table, np.arange(rows.start, rows.stop)), n=None)
            query, seen, weight = (pairs[name].to_numpy() for name in ("query", "row", "weight"))
            return by_origin((rows.start + query, seen, weight))

        table = self._checked(X)
        if isinstance(self.estimator_, C45Classifier):  # It goes through each leaf's rows only once.
            return explanation([self.estimator_._pairs(table, by_origin)], self._codes, self.classes_, n)
        batches = gen_batches(len(table), max(16, _PAIRS_AT_ONCE // len(self._origins)))
        return explanation(map(in_batch, batches), self._codes, self.classes_, n)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._base_estimator()).input_tags
        tags.input_tags.allow_nan, tags.input_tags.string = inner.allow_nan, inner.string
        return tags

    def _base_estimator(self) -> Any:
        return C45Classifier() if self.estimator is None else self.estimator

    def _new_estimator(self, codes: Integers) -> Any:
        """An unfitted estimator for rows of these classes. Many refuse a single class; a tree is one leaf."""
        return clone(self._base_estimator()) if (codes != codes[0]).any() else C45Classifier()

    def _check_estimator(self) -> None:
        if not hasattr(self._base_estimator(), "predict_proba"):
            raise RarekinError(f"estimator must be a classifier with predict_proba; got {self.estimator!r}.")

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "estimator_")
        X = align_columns(self, as_table(X, fitted_names(self)), reset=False)
        validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def _probabilities(self, model: Any, X: Any) -> Floats:
        probabilities = np.zeros((len(X), len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, model.classes_)] = model.predict_proba(X)
        return probabilities

    def _export_state(self) -> dict[str, Any]:
        rows = {"codes": self._codes, "origins": self._origins}
        return {"estimator": self.estimator_, "column_labels": self._column_labels} | rows

    def _import_state(self, state: SavedState) -> None:
        self._column_labels = state.values("column_labels", str)
        model = self.estimator_ = state.value("estimator", BaseEstimator)
        state.require(is_classifier(model), "estimator", "is no classifier")
        known = set(model.classes_.tolist()) <= set(self.classes_.tolist())
        state.require(
            known and model.n_features_in_ == self.n_features_in_, "estimator", "is of another table"
        )
        self._codes = state.indices("codes", ("rows",), len(self.classes_))
        self._origins = state.indices("origins", ("seen",), len(self._codes))
        n_seen = len(getattr(model, "_codes", self._origins))
        state.require(0 < len(self._origins) == n_seen, "origins", "are not of the estimator's rows")


class MetaCost(MetaClassifier):
    """Domingos's MetaCost, which makes any classifier cost-sensitive; by default in Weka's variant.

    Models fitted on bootstrap samples estimate each training row's class probabilities. Every row is
    relabelled with the class of least expected cost, and one model fitted on those labels predicts.
    So `predict_proba` leans towards the costly class, and is not calibrated.

    Parameters
    ----------
    estimator : classifier, default=None
        None is `C45Classifier()`.
    cost : float or array-like of shape (n_classes, n_classes), default=None
        `cost[j][i]` is the cost of predicting class i when the truth is j, in the order of `classes_`. A
        number is the cost of missing a row of the rarest class, with every other error at 1. By default an
        error on a class costs the size of the largest class over the size of that one.
    n_estimators : int, default=10
        The number of samples. Domingos takes 50.
    max_samples : float, default=1.0
        The size of each sample, as a share of the training rows.
    voting : {"soft", "hard"}, default="soft"
        Whether a model gives its probabilities, or one vote for its prediction.
    out_of_bag : bool, default=False
        Estimate a row's probabilities only by the models that did not see it, if there are any.
    pos_label : label, default=None
        The class that a numeric `cost` is for, if not the rarest.
    random_state : int, RandomState or None, default=0
        Seeds the samples. They don't depend on the order of the rows.

    Attributes
    ----------
    estimator_ : classifier
        The model fitted on the relabelled rows.
    relabelled_ : ndarray of shape (n_samples,)
        Each training row's new label.
    cost_ : ndarray of shape (n_classes, n_classes)
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    See Also
    --------
    CostSensitiveKNN : Applies the costs at prediction instead.
    ResampledClassifier : Changes the numbers of samples instead of their labels.

    References
    ----------
    .. [1] P. Domingos, "MetaCost: a general method for making classifiers cost-sensitive", 1999.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [8], [9]], ["ok"] * 6 + ["fault"] * 2
    >>> MetaCost(cost=3).fit(X, y).predict([[1.5], [8.5]]).tolist()
    ['ok', 'fault']
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        cost: float | ArrayLike | None = None,
        n_estimators: int = 10,
        max_samples: float = 1.0,
        voting: str = "soft",
        out_of_bag: bool = False,
        pos_label: Label | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.estimator = estimator
        self.cost = cost
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.voting = voting
        self.out_of_bag = out_of_bag
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Relabel the samples, and fit the estimator on the new labels.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            An integer weight equals repeating the sample. Other weights are rescaled to a mean of 1.

        Returns
        -------
        self : MetaCost
        """
        self._check_estimator()
        require_count("n_estimators", self.n_estimators)
        require_number("max_samples", self.max_samples, most=1)
        require_choice("voting", self.voting, "soft", "hard")
        require_choice("out_of_bag", self.out_of_bag, True, False)
        X = align_columns(self, as_table(X), reset=True)
        self.classes_, self._codes, repeats = check_targets(self, X, y, sample_weight)
        values = OrdinalEncoding.fit(X, repeats=repeats)[1]
        rows, weights, inverse = distinct = merge_duplicates(values, repeats, [self._codes], sort=True)
        class_weights = np.bincount(self._codes[rows], weights, len(self.classes_)).astype(np.float64)
        require_two_classes(self.classes_, class_weights)
        self.cost_ = self._cost_matrix(class_weights, repeats)

        with (
            notes.collected()
        ):  # They would be about the samples. The last fit notes what holds for the table.
            risks = self._bagged_probabilities(X, rows, weights) @ self.cost_
        # A tie goes to the first class, as in Weka, where a matrix gives the classes an order.
        given_in_order = np.asarray(self.cost).ndim == 2
        preferred = np.argsort(class_weights == 0 if given_in_order else -class_weights, kind="stable")
        preferred = preferred[: np.count_nonzero(class_weights)]
        risks = risks[:, preferred]
        cheapest = preferred[(risks <= risks.min(axis=1, keepdims=True) * (1 + 1e-12)).argmax(axis=1)]

        self._new_codes = np.where(inverse < 0, self._codes, cheapest[inverse])
        order = order_by_value(distinct, repeats)
        self.estimator_, self._origins = self._fitted(X, order, self._new_codes, repeats[order])
        return self

    @property
    def relabelled_(self) -> Array:
        """Each training sample's new label."""
        return np.asarray(self.classes_[self._new_codes])

    def _cost_matrix(self, class_weights: Floats, repeats: Floats) -> Floats:
        errors: Floats = 1 - np.eye(len(class_weights))
        positive_class(self.classes_, class_weights, self.pos_label)  # Refuses an unknown label.
        if self.cost is None:
            errors *= class_weights.max() / np.where(class_weights > 0, class_weights, np.inf)[:, None]
            return errors
        if isinstance(self.cost, Real):
            require_number("cost", self.cost)
            errors[choose_positive(self.classes_, self._codes, repeats, self.pos_label)] *= self.cost
            return errors
        try:
            matrix = np.array(self.cost, dtype=np.float64)
        except (TypeError, ValueError):
            matrix = np.empty(0)
        if matrix.shape != errors.shape or not (np.isfinite(matrix) & (matrix >= 0)).all():
            raise RarekinError(
                f"cost must be a number, or {len(errors)} rows of {len(errors)} costs from 0 up, for the "
                f"classes {self.classes_.tolist()}; got {self.cost!r}."
            )
        return matrix

    def _bagged_probabilities(self, X: Any, rows: Integers, weights: Floats) -> Floats:
        """Samples are drawn from the distinct rows by weight, so that copies and weights draw alike."""
        random = check_random_state(self.random_state)
        size = max(1, round(self.max_samples * weights.sum()))
        in_all, out_of_bag = np.zeros((2, len(rows), len(self.classes_)))
        predict_from = self._bootstrap_predictor(X, rows)
        with progress.task("Fitting on samples", self.n_estimators) as advance:
            for _ in range(self.n_estimators):
                copies = random.multinomial(size, weights / weights.sum()).astype(np.float64)
                shares = predict_from(copies)
                in_all += shares
                out_of_bag += shares * (copies == 0)[:, None]
                advance(1)
        sums = np.where(out_of_bag.any(axis=1, keepdims=True) & self.out_of_bag, out_of_bag, in_all)
        probabilities: Floats = sums / sums.sum(axis=1, keepdims=True)
        return probabilities

    def _bootstrap_predictor(self, X: Any, rows: Integers) -> Callable[[Floats], Floats]:
        """Given a sample's copies of each of `rows`, the votes of a model of that sample on all of them."""
        distinct_X = take_rows(X, rows)
        estimator = self._base_estimator()
        one_hot = np.eye(len(self.classes_))
        if type(estimator) is C45Classifier:
            shares = estimator._bootstrap_predictor(distinct_X, self._codes[rows], len(self.classes_))
            return shares if self.voting == "soft" else lambda copies: one_hot[shares(copies).argmax(axis=1)]

        def predict_from(copies: Floats) -> Floats:
            model, _ = self._fitted(X, rows[copies > 0], self._codes, copies[copies > 0])
            if self.voting == "soft":
                return self._probabilities(model, distinct_X)
            votes: Floats = one_hot[np.searchsorted(self.classes_, model.predict(distinct_X))]
            return votes

        return predict_from

    def _fitted(self, X: Any, rows: Integers, codes: Integers, repeats: Floats) -> tuple[Any, Integers]:
        """A model of these rows, and the rows as it saw them."""
        model, weighting = self._new_estimator(codes[rows]), {}
        if has_fit_parameter(model, "sample_weight"):
            weighting = {"sample_weight": repeats}
        else:
            rows = repeat_rows(rows, repeats, type(model).__name__)
        return model.fit(take_rows(X, rows), self.classes_[codes[rows]], **weighting), rows

    def _export_state(self) -> dict[str, Any]:
        return {**super()._export_state(), "new_codes": self._new_codes, "cost": self.cost_}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self._new_codes = state.indices("new_codes", ("rows",), len(self.classes_))
        self.cost_ = state.array("cost", (len(self.classes_), len(self.classes_)), low=0)


class ResampledClassifier(MetaClassifier):
    """Resamples the training set, by SMOTE or by under-sampling, and fits a classifier on the result.

    It does what an imbalanced-learn `Pipeline` of a sampler and a classifier would. It also takes text,
    missing values and a single rare row where the classifier does, doesn't depend on the order of the rows,
    and explains its predictions by the rows that it was given. `predict_proba` leans towards the rare class.

    Parameters
    ----------
    estimator : classifier, default=None
        None is `C45Classifier()`.
    sampling : {"smote", "under", "hybrid"}, default="smote"
        "smote" is `WekaSMOTE`. "under" keeps as many random rows of each class as the rarest has. "hybrid"
        is `WekaSMOTE`, after which rows of any class that their three nearest others outvote are dropped.
    percentage : float, default=300
        SMOTE's new rows for each 100 rare ones.
    k_neighbors : int, default=5
        SMOTE's number of neighbours.
    pos_label : label, default=None
        The class that SMOTE adds to. None is the rarest.
    random_state : int, RandomState or None, default=0
        Seeds the sampling.

    Attributes
    ----------
    estimator_ : classifier
        The classifier fitted on the resampled rows.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    See Also
    --------
    WekaSMOTE : The sampler alone.
    MetaCost : Changes the labels instead.

    References
    ----------
    .. [1] N. V. Chawla, K. W. Bowyer, L. O. Hall and W. P. Kegelmeyer, "SMOTE: synthetic minority over-
       sampling technique", 2002.
    .. [2] D. L. Wilson, "Asymptotic properties of nearest neighbor rules using edited data", 1972.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [8], [9]], ["ok"] * 6 + ["fault"] * 2
    >>> ResampledClassifier().fit(X, y).predict([[1.5], [8.5]]).tolist()
    ['ok', 'fault']
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        sampling: str = "smote",
        percentage: float = 300,
        k_neighbors: int = 5,
        pos_label: Label | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.estimator = estimator
        self.sampling = sampling
        self.percentage = percentage
        self.k_neighbors = k_neighbors
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Resample, and fit the estimator on the result.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Integers. Each sample is repeated that many times.

        Returns
        -------
        self : ResampledClassifier
        """
        self._check_estimator()
        require_choice("sampling", self.sampling, "smote", "under", "hybrid")
        require_number("percentage", self.percentage, zero=True)
        require_count("k_neighbors", self.k_neighbors)
        X = align_columns(self, as_table(X), reset=True)
        self.classes_, self._codes, repeats = check_targets(self, X, y, sample_weight)
        sizes = group_sum(repeats, self._codes, len(self.classes_))
        require_two_classes(self.classes_, sizes)
        rare = choose_positive(self.classes_, self._codes, repeats, self.pos_label)

        named = getattr(self._base_estimator(), "categorical_features", None)
        encoding, values = OrdinalEncoding.fit(X, named, repeats)
        # Numbers that are stored as text or durations reach the estimator as floats, now and at prediction.
        stored = columns_of(X).stored_kind
        self._converted = [column for column in encoding.columns("number") if stored(column) != "number"]
        self._reader = encoding.reader if self._converted else None
        X = self._with_floats(X)
        incomplete = np.flatnonzero(np.isnan(values).any(axis=1) & (repeats > 0))
        incomplete_row = take_rows(X, incomplete[:1])
        order = order_by_value(merge_duplicates(values, repeats, [self._codes], sort=True), repeats)
        rows = repeat_rows(order, repeats[order], "Resampling")
        random = check_random_state(self.random_state)
        if self.sampling == "under":
            rows = rows[_under_sampled(self._codes[rows], random)]
        X = take_rows(X, rows)
        if self.sampling != "under" and sizes[rare]:
            if sizes[rare] == 1:
                label = self.classes_.tolist()[rare]
                message = f"SMOTE had only one training row of {label!r}, so it copied that row."
                note(message)
            codes = self._codes[rows]
            X, origins = oversample(
                X, encoding, values[rows], codes, rare, self.percentage, self.k_neighbors, random
            )
            rows = rows[origins]
        if self.sampling == "hybrid":
            kept = _edited_rows(X, self._codes[rows])
            X, rows = take_rows(X, kept), rows[kept]

        self.estimator_ = self._estimator_for(rows).fit(X, self.classes_[self._codes[rows]])
        self._origins = rows
        if len(incomplete):  # An estimator that refuses missing values must, even if sampling dropped them.
            self.estimator_.predict(incomplete_row)
        return self

    def _checked(self, X: Any) -> Any:
        return self._with_floats(super()._checked(X))

    def _with_floats(self, X: Any) -> Any:
        if self._reader is None:
            return X
        numbers = dict(zip(self._reader.number_columns, self._reader.read(X).numbers.T, strict=True))
        return take_cells(X, np.arange(len(X)), {column: numbers[column] for column in self._converted}, {})

    def _export_state(self) -> dict[str, Any]:
        reader = self._reader and self._reader.export()
        return super()._export_state() | {"reader": reader, "converted": self._converted}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        self._reader = saved_reader(state, self.n_features_in_)
        self._converted = state.values("converted", int) if self._reader else []
        are_numbers = not self._reader or set(self._converted) <= set(self._reader.number_columns)
        state.require(are_numbers, "converted", "are no columns of numbers")

    def _estimator_for(self, rows: Integers) -> Any:
        estimator = self._new_estimator(self._codes[rows])
        k = estimator.get_params(deep=False).get("n_neighbors")
        if isinstance(k, Integral) and len(rows) <= int(k) and self.sampling != "smote":
            # With every row voting, each query would get the same answer.
            estimator.set_params(n_neighbors=len(rows) - 1)
            message = f"Sampling left only {len(rows)} rows, so n_neighbors is {len(rows) - 1}, not {k}."
            note(message)
        return estimator


def repeat_rows(rows: Integers, repeats: Floats, who: str) -> Integers:
    """Each of `rows` as many times as its weight says, for a method that takes no weights."""
    if (repeats != np.floor(repeats)).any():
        raise RarekinError(f"{who} can take a weight only by repeating its row, so give whole numbers.")
    limits.require(int(repeats.sum()), MAX_ROWS, f"{who} repeats rows by their weights, whose sum")
    return np.repeat(rows, repeats.astype(np.int64))


def _under_sampled(codes: Integers, random: np.random.RandomState) -> Integers:
    from imblearn.under_sampling import RandomUnderSampler

    sampler = RandomUnderSampler(random_state=random)
    sampler.fit_resample(np.zeros((len(codes), 1)), codes)
    return np.sort(np.asarray(sampler.sample_indices_, np.int64))


def _edited_rows(X: Any, codes: Integers) -> Integers:
    """The rows that edited nearest neighbours keeps, and every row of a class that it would wipe out."""
    from imblearn.under_sampling import EditedNearestNeighbours

    search = NearestNeighbors(n_neighbors=min(_ENN_NEIGHBORS + 1, len(codes)))
    editor = EditedNearestNeighbours(sampling_strategy="all", n_neighbors=search, kind_sel="mode")
    editor.fit_resample(TableEncoder(scale=None).fit(X)._transform(X), codes)
    kept = np.isin(np.arange(len(codes)), editor.sample_indices_)
    return np.flatnonzero(kept | ~np.isin(codes, codes[kept]))
