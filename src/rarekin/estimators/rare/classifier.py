"""The scikit-learn face of the method: tables in, decisions and their reasons out."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin.core.arrays import (
    Array,
    Floats,
    Integers,
    Label,
    RandomStateLike,
    TableLike,
    are_counts,
    as_repeats,
)
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.core.state import SavedState
from rarekin.engine.threads import thread_count
from rarekin.estimators.choices import export_choices, kept_columns, restore_choices
from rarekin.estimators.chunks import Chunk, Passes, in_memory
from rarekin.estimators.explanations import explanation
from rarekin.estimators.protocols import Choice, ColumnUse, FitSummary
from rarekin.estimators.rare import choosing, sampling, sparse_input
from rarekin.estimators.rare.columns import PlanOptions
from rarekin.estimators.rare.encoding import Inputs, SupervisedEncoder
from rarekin.estimators.rare.ensemble import RareModel
from rarekin.estimators.rare.explain import Attribution, SimilarRows
from rarekin.estimators.rare.fitting import EncodedModel, FitProblem, SampledTable
from rarekin.estimators.validation import checked_gap, require_choice, require_count
from rarekin.scoring.out_of_fold import HeldOut, Quality, quality_of
from rarekin.scoring.thresholds import DecisionRule, Goal, rule_for
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.frames import FrameReader
from rarekin.tables.inputs import dicts_as_frame
from rarekin.tables.keys import group_codes, parse_times
from rarekin.tables.labels import choose_positive, encode_labels, positive_class, require_two_classes

if TYPE_CHECKING:
    from typing import TypeAlias

    Rows: TypeAlias = (
        TableLike | sparse.sparray | sparse.spmatrix | Mapping[str, Any] | Sequence[Mapping[str, Any]]
    )


class RareClassifier(ClassifierMixin, BaseEstimator):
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
    n_features_in_: int
    choices_: list[Choice]
    # For every training row or, after a fit in passes, for the kept ones. A model file may lack them.
    _oof: Array | None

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
        inputs, columns = _read_for_fit(X)
        check_consistent_length(inputs.table.numbers, codes)
        weights, n_rows = as_repeats(sample_weight, len(codes)), len(codes)
        positive = self._positive_among(classes, codes, weights)
        whole = Chunk(
            X=inputs.table,
            y=codes,
            sample_weight=weights,
            groups=None if groups is None else group_codes(groups, n_rows),
            time=None if time is None else parse_times(time, n_rows),
            rows=np.arange(n_rows),
            candidate_groups=None if candidate_groups is None else group_codes(candidate_groups, n_rows),
            gap=checked_gap(gap),
        )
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

    def contributions(self, X: "Rows") -> pl.DataFrame:
        """Give each column's signed part in the positive class's probability.

        These are interventional Shapley values of `predict_proba`, estimated from fixed permutations against
        16 to 96 training rows. With `expected_value_`, a query's add up to its probability. They don't depend
        on the other queries, and a column that the model doesn't use gets 0.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        polars.DataFrame
            `query` (a position in X), `column` and `contribution`, with every column of every query, in
            order. A sparse matrix of over 200 columns has up to 64 of its fullest, and "other columns".
        """
        inputs = self._read(X)
        values = self._attribution.contributions(inputs, self.n_jobs)
        query, column = np.indices(values.shape).reshape(2, -1)
        return self._by_column(query, column, contribution=values.ravel())

    def explain_words(self, X: "Rows", n: int = 3) -> pl.DataFrame:
        """Name the words that push each text most towards the positive class, and most away from it.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.
        n : int, default=3
            The most words of a text in each direction.

        Returns
        -------
        polars.DataFrame
            `query`, `column`, `word` and `weight`: by how much the column's linear score, in log odds, falls
            without the word. The heaviest come first. It is empty if no column is read as text.
        """
        require_count("n", n)
        table, found = self._read(X).table, []
        for column, model in self._predictor.encoder.texts.items():
            values, codes = table.strings(column)
            for query, code in enumerate(codes.tolist()):
                words = sorted(model.word_weights(values[code] or "").items(), key=lambda word: -word[1])
                shown = [word for word in words[:n] if word[1] > 0] + [
                    word for word in words[-n:] if word[1] < 0
                ]
                found += [(query, column, *word) for word in shown]
        found.sort(key=lambda entry: entry[0])
        queries, columns, texts, weights = ([entry[at] for entry in found] for at in range(4))
        words_and_weights = {"word": pl.Series(texts, dtype=pl.String), "weight": np.array(weights)}
        return self._by_column(np.array(queries, np.int64), np.array(columns, np.int64), **words_and_weights)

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
        if self._sample is not None:
            found.replace_column(1, pl.Series("row", self._sample[found["row"].to_numpy()]))
        return found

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
        return self._by_column(query[order], column[order], weight=weights[query, column][order])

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

    @property
    def expected_value_(self) -> float:
        check_is_fitted(self)
        return self._attribution.expected_value

    @property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        encoder, model = self._predictor
        shares = encoder.by_column(model.column_gains)
        if self._sparse_columns is None or encoder.sparse_coef is None:
            return shares
        sizes = (encoder.sparse_coef**2).sum(axis=1) + 1e-300
        own = np.bincount(self._sparse_columns[0], shares[:-1], len(sizes))
        return np.asarray(own + shares[-1] * sizes / sizes.sum())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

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
        # Text that the kept rows spell as numbers may be other text in the rest.
        table = FrameReader.fit(X.cast({pl.String: pl.Categorical}) if isinstance(X, pl.DataFrame) else X)
        if time is not None:
            sample = sample._replace(chunk=kept._replace(time=parse_times(time, len(codes))))
        self._fit(X, Inputs(table), sample, reduce, classes.tolist(), positive, seed)
        self.classes_, self._sparse_columns = classes, None
        self._rule()
        return kept

    def _summary(self) -> FitSummary:
        encoder, oof = self._predictor.encoder, self._oof
        if oof is not None:
            is_whole = self._sample is not None and len(oof) > len(self._sample)
            oof = _normalised(oof[self._sample] if is_whole else oof)
        treatments = self.encoder_.treatments_
        uses = map(ColumnUse, encoder.kinds, treatments.values(), encoder.used_columns.tolist())
        return FitSummary(
            schema=self.encoder_._reader.schema,
            columns=dict(zip(treatments, uses, strict=True)),
            positions=self._sample,
            weights=self._similar.weights,
            targets=self._similar.codes,
            oof=oof,
            choices=self.choices_,
        )

    def _similar_rows(self, X: Any, n: int) -> Integers:
        rows = self._similar.nearest(self._read(X), n)
        return rows if self._sample is None else self._sample[rows]

    def _checked_seed(self) -> int:
        Goal.parse(self.goal)
        thread_count(self.n_jobs)
        require_choice("auto", self.auto, True, False)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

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
        kept, n_kept, source = sample.chunk, len(sample.chunk.rows), None
        weights, factors = as_repeats(kept.sample_weight, n_kept), np.ones(n_kept)
        if sample.factors is not None:
            factors = sample.factors
            if not are_counts(weights):
                factors = factors * sample.n_rows / np.sort(weights * factors).sum()
            scale = 1.0 if kept.sample_weight is None else kept.sample_weight.max() / weights.max()
            unsampled = sampling.UnsampledRows(
                inputs.table.reader, kept.rows, labels, np.full(len(labels), scale)
            )
            source = SampledTable(reduce, sample.n_rows, kept, unsampled)
        # An estimator of its own takes the names, so that a fit that fails leaves this one as it was.
        named = TableEncoder()
        validate_data(named, X, skip_check_array=True)
        names = (
            inputs.table.reader.names
            if inputs.rest is not None
            else getattr(named, "feature_names_in_", None)
        )
        options = PlanOptions(
            keep=kept_columns(self.keep, inputs.table.reader.names),
            fades=self.auto,
            gap=checked_gap(kept.gap),
        )
        problem = FitProblem(
            inputs=inputs,
            names=None if names is None else list(names),
            codes=sampling.codes_of(kept.y, labels),
            weights=weights,
            factors=factors,
            groups=None if kept.groups is None else group_codes(kept.groups, n_kept),
            times=kept.time,
            n_classes=len(labels),
            positive=positive,
            source=source,
            seed=seed,
            n_jobs=self.n_jobs,
            options=options,
        )
        if self.auto:
            ids = None if kept.candidate_groups is None else group_codes(kept.candidate_groups, n_kept)
            solution = choosing.solve(problem, ids, may_change_positive=self.pos_label is None)
        else:
            solution = choosing.Solution(problem, *problem.solve(), choices=[])
        problem, learned, self._has_estimate, self.choices_ = solution
        learned = problem.with_ties(learned)
        validate_data(self, X, skip_check_array=True)
        merged, self._sample = learned.merged, None if source is None else kept.rows
        self._oof = learned.oof_by_row.astype(np.float32)
        similar = SimilarRows(
            predictor=learned.predictor,
            signatures=learned.signatures,
            inverse=merged.inverse,
            weights=problem.weights * factors,
            parents=merged.parents,
        )
        self._adopt(similar, Attribution.of(learned, inputs, problem.positive), learned.held_out)

    def _adopt(self, similar: SimilarRows, attribution: Attribution, held_out: HeldOut | None) -> None:
        self._predictor, self._positive = similar.predictor, attribution.positive
        self._similar, self._attribution = similar, attribution
        self.encoder_, self.held_out_ = self._predictor.encoder.plain, held_out
        self._rules: dict[str, DecisionRule] = {}

    def _rule(self) -> DecisionRule:
        check_is_fitted(self)
        goal = Goal.parse(self.goal)
        if repr(goal) not in self._rules:
            _require_a_positive_class(goal, len(self.classes_), self.pos_label)
            weights = self._predictor.model.class_weights
            self._rules[repr(goal)] = rule = rule_for(
                goal, self.held_out_, self._positive, weights / weights.sum()
            )
            if rule.shortfall is not None:
                note(rule.shortfall)
        return self._rules[repr(goal)]

    def _read(self, X: Any) -> Inputs:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        reader = self.encoder_._reader
        if self._sparse_columns is None:
            return Inputs(reader.read(sparse_input.checked(X).toarray() if sparse.issparse(X) else X, self))
        validate_data(self, X, reset=False, skip_check_array=True)
        table, rest = sparse_input.split(sparse_input.checked(X), *self._sparse_columns)
        return Inputs(reader.read(table), rest)

    def _by_column(self, query: Integers, column: Integers, **values: Any) -> pl.DataFrame:
        names = np.array(self.encoder_._names_in(), dtype=object)[column].tolist()
        return pl.DataFrame({"query": query, "column": pl.Series(names, dtype=pl.String), **values})

    def _export_state(self) -> dict[str, Any]:
        encoder, model = self._predictor
        saved = {
            "encoder": self.encoder_,
            "encoding": encoder.export(),
            "positive": self._positive,
            "no_estimate": not self._has_estimate or None,
            "sample": self._sample,
            "oof": self._oof,
            "choices": export_choices(self.choices_),
        }
        if self._sparse_columns is not None:
            saved |= dict(zip(("sparse.fullest", "sparse.amounts"), self._sparse_columns, strict=True))
        saved |= self._similar.export() | self._attribution.export() | model.export()
        return saved | (self.held_out_.export() if self.held_out_ else {})

    def _import_state(self, state: SavedState) -> None:
        plain = state.value("encoder", TableEncoder)
        n_classes = len(self.classes_)
        width = self.n_features_in_
        encoder = SupervisedEncoder.restore(SavedState(state.value("encoding", dict)), plain)
        self._sparse_columns = None
        if encoder.sparse_coef is None:
            state.require(plain.n_features_in_ == width, "encoder", "has other columns")
        else:
            state.require(len(encoder.sparse_coef) == width, "encoding", "has other columns")
            fullest = state.indices("sparse.fullest", (plain.n_features_in_ - 1,), width)
            self._sparse_columns = fullest, state.indices("sparse.amounts", ("amounts",), width)
        predictor = EncodedModel(encoder, RareModel.restore(state, encoder.n_features, n_classes))
        similar = SimilarRows.restore(state, predictor)
        self.choices_ = restore_choices(state)
        self._has_estimate = not state.has("no_estimate")
        self._sample = state.array("sample", ("rows",), np.int64, low=0) if state.has("sample") else None
        self._oof = None
        if state.has("oof"):
            self._oof = state.array("oof", ("oof", n_classes), np.float32, low=0, high=1)
            last = len(similar.inverse) - 1 if self._sample is None else self._sample.max()
            is_aligned = len(self._oof) == len(similar.inverse) or len(self._oof) > last
            state.require(is_aligned and self._oof.any(axis=1).all(), "oof", "disagrees with the rows")
        self._adopt(
            similar,
            Attribution.restore(state, predictor, state.integer("positive", high=n_classes - 1)),
            HeldOut.restore(state, n_classes) if state.has("held_out.proba") else None,
        )


def _read_for_fit(X: Any) -> tuple[Inputs, tuple[Integers, Integers] | None]:
    """For a wide sparse matrix, also the columns by which it is split."""
    if not sparse.issparse(X):
        return Inputs(FrameReader.fit(X)), None
    matrix = sparse_input.checked(X)
    if matrix.shape[1] <= sparse_input.MAX_DENSE:
        return Inputs(FrameReader.fit(matrix.toarray())), None
    columns = sparse_input.fullest_columns(matrix)
    table, rest = sparse_input.split(matrix, *columns)
    return Inputs(FrameReader.fit(table), rest), columns


def _normalised(proba: Array) -> Floats:
    return np.asarray(proba / proba.sum(axis=1, keepdims=True, dtype=np.float64))


def _require_a_positive_class(goal: Goal, n_classes: int, pos_label: Label | None) -> None:
    if goal.needs_positive and n_classes > 2 and pos_label is None:
        raise RarekinError(
            f"The goal {goal} is about one class against the rest, and there are {n_classes} classes. "
            "Name that class in pos_label."
        )
