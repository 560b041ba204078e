"""The scikit-learn face of the method: tables in, decisions and their reasons out."""

import datetime as dt
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin.core.arrays import (
    Array,
    Floats,
    Integers,
    Label,
    RandomStateLike,
)
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.core.state import SavedState
from rarekin.estimators.chunks import Chunk, Passes, in_memory, optional_groups
from rarekin.estimators.explanations import explanation
from rarekin.estimators.protocols import FitSummary
from rarekin.estimators.rare import choosing, sampling, sparse_input
from rarekin.estimators.rare.base import SupervisedEstimator
from rarekin.estimators.rare.encoding import Inputs
from rarekin.estimators.rare.ensemble import RareModel
from rarekin.estimators.rare.explain import Attribution, SimilarRows
from rarekin.estimators.rare.fitting import FitProblem, SampledTable
from rarekin.estimators.rare.reasons import column_frame
from rarekin.scoring.out_of_fold import HeldOut, Quality, quality_of
from rarekin.scoring.thresholds import DecisionRule, Goal, rule_for
from rarekin.tables.inputs import dicts_as_frame
from rarekin.tables.labels import choose_positive, encode_labels, positive_class, require_two_classes

if TYPE_CHECKING:
    from rarekin.estimators.rare.base import Rows


class RareClassifier(ClassifierMixin, SupervisedEstimator[RareModel]):
    """A stacked ensemble for finding a rare class in a table of numbers, codes, names, text and dates.

    Categories and their informative combinations get cross-fitted target encodings and counts, and text gets
    linear scores of its word and character n-grams. On these features, extremely randomised trees, two
    gradient boosters of oblivious trees and, on small tables, a Gaussian process classifier with a learned
    metric are each fitted in five folds. Their out-of-fold scores fit a softmax stacker, set the threshold
    and estimate the quality. A table of over about 30,000 rows is first thinned by local case-control
    sampling, with weights that undo the draw.

    Parameters
    ----------
    goal : str, default="f1"
        What the decisions aim at: "f1", "accuracy", "balanced", "recall=0.9", "precision=0.8", "cost=10" (a
        miss costs ten false alarms) or "top=2%" (flag that share of the rows). It can be changed on a fitted
        model, with `set_params`.
    pos_label : label, default=None
        The class to find. None takes the rarest.
    random_state : int, RandomState or None, default=0
        The same seed and rows give the same model. Their order counts only as a sign of a serial number or
        a date of record.
    n_jobs : int, default=None
        The number of threads. None uses every CPU that the process may use.
    auto : bool, default=True
        Whether `fit` looks for a date of record, repeated customers, leaks, serial numbers and oversampled
        copies, and allows for them. `choices_` says what it found.
    keep : sequence of str, default=()
        Columns to learn from even if they look like a leak, an id or a mark of time.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    pos_label_ : label
        The class that was taken as positive.
    threshold_ : float or None
        `predict` gives `pos_label_` where its probability is above this. None where more than two classes
        share a goal ("f1", "accuracy" or "balanced").
    class_factors_ : ndarray of shape (n_classes,)
        Where `threshold_` is None, `predict` gives the class with the largest probability times factor.
    choices_ : list of Choice
        What `fit` decided by itself, each with a `code`, its `columns` and the `values` behind it.
    goal_reached_ : bool
        False if the held-out rows don't reach the goal. A warning then says how near they came.
    quality_ : Quality or None
        What to expect on new rows: `auc`, `average_precision`, `precision`, `recall` and `f1`, each with a
        `value` and a 90% interval from `low` to `high`. None with fewer than three distinct rare rows.
    held_out_ : HeldOut or None
        The scores behind `threshold_` and `quality_`, for the distinct rows and in no useful order.
    oof_proba_ : ndarray of shape (n_samples, n_classes)
        Each training row's probabilities from models that were fitted without it. A class with under three
        distinct rows can't be held out, and gets 0.
    expected_value_ : float
        Where `contributions` start from: the positive class's mean probability over the background rows.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the trees' gain.
    encoder_ : TableEncoder
        Encodes the numbers, dates and small categories. Its `treatments_` say how every column was used.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
        Their names, if the table had any.

    See Also
    --------
    DNNClassifier : A rule for imbalanced classes in which the nearest rows themselves decide.
    HistoryEncoder : Adds features of each card's or machine's earlier rows.
    compare : Cross-validates this and other methods on a table.

    References
    ----------
    .. [1] P. Geurts, D. Ernst and L. Wehenkel, "Extremely randomized trees", Machine Learning 63, 2006.
    .. [2] L. Prokhorenkova et al., "CatBoost: unbiased boosting with categorical features", NeurIPS, 2018.
    .. [3] W. Fithian and T. Hastie, "Local case-control sampling", Annals of Statistics 42, 2014.
    .. [4] D. Wolpert, "Stacked generalization", Neural Networks 5, 1992.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [6], [7], [20], [22]], [0] * 8 + [1] * 2
    >>> RareClassifier().fit(X, y).predict([[3.2], [21]]).tolist()
    [0, 1]
    """

    classes_: Array
    # For every training row or, after a fit in passes, for the kept ones. A model file may lack them.
    _oof: Array | None
    _rules: dict[str, DecisionRule]

    def __init__(
        self,
        goal: str = "f1",
        pos_label: Label | None = None,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
        auto: bool = True,
        keep: Sequence[str] = (),
    ) -> None:
        self.goal = goal
        self.pos_label = pos_label
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.auto = auto
        self.keep = keep

    def fit(
        self,
        X: "Rows",
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
        gap: float | dt.timedelta | np.timedelta64 | None = None,
        candidate_groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the encodings and the ensemble, and score held-out rows.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows. They may hold missing values.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Rows that belong together, such as one customer's. They are held out together.
        time : array-like of shape (n_samples,), default=None
            Numbers or dates. The threshold and the estimate then come from the later rows, each
            scored by a model of earlier ones. The final model learns from all of them. None takes the date
            of record, if `X` has one.
        gap : float or timedelta, default=None
            How long a label takes to be known: those models learn only from rows at least this much earlier
            than the ones that they score. A number is in the unit of `time`, or in days for dates.
        candidate_groups : array-like of shape (n_samples,), default=None
            Ids that are not in `X`. They are taken for `groups` if they repeat, and the estimate needs it.

        Returns
        -------
        self : RareClassifier
            The fitted classifier.
        """
        seed, X = self._checked_seed(), dicts_as_frame(X)
        classes, codes = encode_labels(y)
        inputs, columns = sparse_input.read_for_fit(X)
        whole = Chunk.checked(inputs.table, codes, sample_weight, groups, time, gap, candidate_groups)
        weights, n_rows = cast(Floats, whole.sample_weight), len(codes)
        positive = self._positive_among(classes, codes, weights)
        sample, reduce = sampling.Sample(whole, None, n_rows), in_memory(whole)
        if inputs.rest is None and sampling.budgets(np.bincount(codes[weights > 0])) is not None:
            sample = sampling.draw(reduce, seed)
        own_inputs = Inputs(sample.chunk.X, inputs.rest)
        self._fit(X, own_inputs, sample, reduce, list(range(len(classes))), positive, seed)
        self.classes_, self._sparse_columns = classes, columns
        # No model has seen the rows that were not drawn, or that weigh nothing.
        oof, is_unseen = np.empty((n_rows, len(classes)), np.float32), np.ones(n_rows, bool)
        oof[sample.chunk.rows], is_unseen[sample.chunk.rows] = self._oof, self._similar.inverse < 0
        if is_unseen.any():
            oof[is_unseen] = self._predictor.proba(inputs, self.n_jobs, np.flatnonzero(is_unseen))
        self._oof = oof
        self._rule()
        return self

    def predict_proba(self, X: "Rows") -> Floats:
        """Estimate each class's probability. The goal doesn't change them.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            In the order of `classes_`.
        """
        inputs = self._read(X)
        return self._predictor.proba(inputs, self.n_jobs)

    def predict(self, X: "Rows") -> NDArray[Any]:
        """Give the class that serves the goal, which need not be the likeliest one.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_queries,)
            Labels from `classes_`.
        """
        return self.decide(self.predict_proba(X))

    def decide(self, proba: ArrayLike) -> NDArray[Any]:
        """Give what `predict` does for rows that have these probabilities, without scoring them again.

        Parameters
        ----------
        proba : array-like of shape (n_queries, n_classes)
            As from `predict_proba`.

        Returns
        -------
        ndarray of shape (n_queries,)
            Labels from `classes_`.
        """
        rule, proba = self._rule(), np.asarray(proba, dtype=np.float64)
        if proba.ndim != 2 or proba.shape[1] != len(self.classes_):
            raise RarekinError(
                f"proba has shape {proba.shape}; give a column for each class, as predict_proba does."
            )
        return np.asarray(self.classes_[rule.decide(proba)])

    def decision_function(self, X: "Rows") -> Floats:
        """Give log odds, shifted to agree with `predict`.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_classes)
            Of two classes, above 0 for `classes_[1]`. Of more, the largest wins.
        """
        return self._rule().margins(self.predict_proba(X))

    def explain(self, X: "Rows", n: int | None = 5) -> pl.DataFrame:
        """List the training rows of each class that are most similar to each query.

        They are similar cases, and don't decide the answer: for its reasons, see `contributions`. If the
        training table was sampled, they come from the sample.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.
        n : int or None, default=5
            The most rows of each class. None gives all.

        Returns
        -------
        polars.DataFrame
            `query` and `row` (positions in X and in the training table, from 0), `label` and `weight`. A
            weight is the row's similarity, rescaled so that all of a class's add up to that class's
            probability.
        """
        inputs = self._read(X)
        pairs = self._similar.weighted_pairs(inputs, n, self.n_jobs)
        found = explanation(pairs, self._similar.codes, self.classes_, n)
        return found.replace_column(1, pl.Series("row", self._in_the_table(found["row"].to_numpy())))

    def explain_columns(self, X: "Rows") -> pl.DataFrame:
        """Name the columns in which each query's similar rows are like it.

        A column weighs more the more it tells the classes apart, and the nearer the similar rows are in it
        than training rows at large. That has no sign: for what raises or lowers a risk, see `contributions`.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        polars.DataFrame
            `query`, `column` and `weight`. A query's weights add up to 1, and the heaviest comes first.
        """
        inputs = self._read(X)
        weights = self._similar.column_weights(inputs, self.n_jobs)
        query, column = np.nonzero(weights)
        order = np.lexsort([-weights[query, column], query])
        return column_frame(query[order], column[order], self._names, weight=weights[query, column][order])

    @property
    def pos_label_(self) -> Any:
        return self.classes_[self._positive]

    @property
    def threshold_(self) -> float | None:
        return self._rule().threshold

    @property
    def class_factors_(self) -> Floats:
        return self._rule().factors

    @property
    def goal_reached_(self) -> bool:
        return self._rule().shortfall is None

    @property
    def quality_(self) -> Quality | None:
        rule, held_out = self._rule(), self.held_out_
        positive = self._positive if self.pos_label is not None or len(self.classes_) == 2 else None
        if (
            not self._has_estimate
            or held_out is None
            or (positive is not None and positive not in held_out.codes)
        ):
            return None
        return quality_of(held_out, rule.decide(held_out.decisive), positive)

    @property
    def oof_proba_(self) -> Floats:
        check_is_fitted(self)
        if self._oof is None:
            raise AttributeError("This model was saved without oof_proba_. Fit it again.")
        if self._sample is not None and len(self._oof) == len(self._sample):
            raise AttributeError(
                "This model was fitted in passes over a file, and has no oof_proba_ for all rows."
            )
        return _normalised(self._oof)

    def _fit_in_passes(self, reduce: Passes) -> Chunk:
        seed = self._checked_seed()
        sample = sampling.draw(reduce, seed)
        X, y, weights, groups, time, *_ = kept = sample.chunk
        if sample.factors is None:
            self.fit(X, y, weights, groups, time, kept.gap, kept.candidate_groups)
            return kept
        classes, codes = encode_labels(y)
        totals = np.bincount(codes, sample.factors)
        require_two_classes(classes, totals)
        positive = positive_class(classes, totals, self.pos_label)
        _require_a_positive_class(Goal.parse(self.goal), len(classes), self.pos_label)
        sample = sample.parsed()
        self._fit(X, Inputs(sample.chunk.X), sample, reduce, classes.tolist(), positive, seed)
        self.classes_, self._sparse_columns = classes, None
        self._rule()
        return kept

    def _summary(self) -> FitSummary:
        if (oof := self._oof) is not None:
            is_whole = self._sample is not None and len(oof) > len(self._sample)
            oof = _normalised(oof[self._sample] if is_whole else oof)
        return self._summary_with(self._similar.codes, oof)

    def _checked_seed(self) -> int:
        Goal.parse(self.goal)
        return super()._checked_seed()

    def _positive_among(self, classes: Array, codes: Integers, weights: Floats) -> int:
        require_two_classes(classes, np.bincount(codes, weights, len(classes)))
        positive = choose_positive(classes, codes, weights, self.pos_label)
        _require_a_positive_class(Goal.parse(self.goal), len(classes), self.pos_label)
        return positive

    def _fit(
        self,
        X: Any,
        inputs: Inputs,
        sample: sampling.Sample,
        reduce: Passes,
        labels: list[Any],
        positive: int,
        seed: int,
    ) -> None:
        """`inputs` holds the sample's rows, and `labels` the classes as the chunks spell them."""
        kept, source = sample.chunk, None
        if sample.factors is not None:
            weights = sample.weights_and_factors()[0]
            scale = 1.0 if kept.sample_weight is None else kept.sample_weight.max() / weights.max()
            unsampled = sampling.UnsampledRows(
                inputs.table.reader, kept.rows, labels, np.full(len(labels), scale)
            )
            source = SampledTable(reduce, sample.n_rows, kept, unsampled)
        problem = self._problem(
            FitProblem,
            X,
            inputs,
            sample,
            codes=sampling.codes_of(kept.y, labels),
            n_classes=len(labels),
            positive=positive,
            source=source,
            seed=seed,
        )
        if self.auto:
            ids = optional_groups(kept.candidate_groups, len(kept.rows))
            solution = choosing.solve(problem, ids, may_change_positive=self.pos_label is None)
        else:
            solution = choosing.Solution(problem, *problem.solve(), choices=[])
        problem, learned, self._has_estimate, self.choices_ = solution
        learned = problem.with_ties(learned)
        validate_data(self, X, skip_check_array=True)
        similar = SimilarRows.of(learned, problem.weights * problem.factors)
        self._adopt(learned.model, similar, Attribution.of(learned, inputs, problem.positive))
        self._sample, self._oof = None if source is None else kept.rows, learned.oof_by_row.astype(np.float32)
        self.held_out_, self._positive, self._rules = learned.held_out, problem.positive, {}

    def _rule(self) -> DecisionRule:
        check_is_fitted(self)
        goal = Goal.parse(self.goal)
        if repr(goal) not in self._rules:
            _require_a_positive_class(goal, len(self.classes_), self.pos_label)
            weights = self._model.class_weights
            self._rules[repr(goal)] = rule = rule_for(
                goal, self.held_out_, self._positive, weights / weights.sum()
            )
            if rule.shortfall is not None:
                note(rule.shortfall)
        return self._rules[repr(goal)]

    def _export_state(self) -> dict[str, Any]:
        saved = {"positive": self._positive, "no_estimate": not self._has_estimate or None, "oof": self._oof}
        return super()._export_state() | saved | (self.held_out_.export() if self.held_out_ else {})

    def _import_state(self, state: SavedState) -> None:
        n_classes = len(self.classes_)
        self._positive, self._rules = state.integer("positive", high=n_classes - 1), {}
        self._restore(state, lambda width: RareModel.restore(state, width, n_classes), self._positive)
        self._has_estimate, self._oof = not state.has("no_estimate"), None
        if state.has("oof"):
            self._oof = state.array("oof", ("oof", n_classes), np.float32, low=0, high=1)
            n_kept = len(self._similar.inverse)
            last = n_kept - 1 if self._sample is None else self._sample.max()
            is_aligned = len(self._oof) == n_kept or len(self._oof) > last
            state.require(is_aligned and self._oof.any(axis=1).all(), "oof", "disagrees with the rows")
        self.held_out_ = HeldOut.restore(state, n_classes) if state.has("held_out.proba") else None


def _normalised(proba: Array) -> Floats:
    return np.asarray(proba / proba.sum(axis=1, keepdims=True, dtype=np.float64))


def _require_a_positive_class(goal: Goal, n_classes: int, pos_label: Label | None) -> None:
    if goal.needs_positive and n_classes > 2 and pos_label is None:
        raise RarekinError(
            f"The goal {goal} is about one class against the rest, and there are {n_classes} classes. "
            "Name that class in pos_label."
        )
