"""The scikit-learn face of the method: tables in, decisions and their reasons out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin import progress
from rarekin.arrays import Floats, Integers, as_repeats
from rarekin.engine.threads import gen_batches, thread_count
from rarekin.errors import RarekinError
from rarekin.estimators.chunks import Chunk, Passes
from rarekin.estimators.explanations import WeightedPairs, explanation
from rarekin.estimators.labels import choose_positive, encode_labels, require_two_classes
from rarekin.estimators.rare.ensemble import RareModel
from rarekin.estimators.rare.features import Points, ranks_of
from rarekin.estimators.rare.training_set import TrainingSet, group_splits, without_dominant
from rarekin.notes import note
from rarekin.scoring.out_of_fold import Basis, HeldOut, Quality, quality_of
from rarekin.scoring.splits import group_codes, parse_times, time_split
from rarekin.scoring.thresholds import DecisionRule, Goal, rule_for
from rarekin.state import SavedState
from rarekin.tables.encoder import TableEncoder

if TYPE_CHECKING:
    import polars as pl

_VOTES_IN_A_BLOCK = 2_000_000


class RareClassifier(ClassifierMixin, BaseEstimator):
    """Find a rare class in neighbourhoods that are learned, and list the training rows behind each answer.

    It takes pandas, polars and Arrow tables as they are, with text, dates and gaps. While fitting it scores
    each row without using it. Those scores calibrate the probabilities, set the threshold and estimate the
    quality.

    Parameters
    ----------
    goal : str, default="f1"
        What the decisions aim at: "f1", "accuracy", "balanced", "recall=0.9", "precision=0.8" or "cost=10"
        (a miss costs ten false alarms). It can be changed on a fitted model, with `set_params`.
    pos_label : label, default=None
        The class to find. None takes the rarest.
    random_state : int, RandomState or None, default=0
        The same seed and rows, in any order, give the same model.
    n_jobs : int, default=None
        The number of threads. None uses every CPU that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    pos_label_ : label
        The class that was taken as positive.
    threshold_ : float or None
        `predict` gives `pos_label_` where its probability is above this. None where more than two classes
        share a goal ("f1", "accuracy" or "balanced").
    class_factors_ : ndarray of shape (n_classes,)
        Where `threshold_` is None, `predict` gives the class with the largest probability times factor.
    goal_reached_ : bool
        False if the held-out rows don't reach the goal. A warning then says how near they came.
    quality_ : Quality or None
        What to expect on new rows: `auc`, `average_precision`, `precision`, `recall` and `f1`, each with a
        `value` and a 90% interval from `low` to `high`. None with fewer than three distinct rare rows.
    held_out_ : HeldOut or None
        The scores behind `threshold_` and `quality_`, for the distinct rows and in no useful order.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share in telling the classes apart.
    encoder_ : TableEncoder
        Its `treatments_` say how each column was used.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5], [6], [7], [20], [22]], [0] * 8 + [1] * 2
    >>> RareClassifier().fit(X, y).predict([[3.2], [21]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        goal: str = "f1",
        pos_label: Any = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.goal = goal
        self.pos_label = pos_label
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> Self:
        """Learn the neighbourhoods, and score held-out rows.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Rows that belong together, such as one customer's. They are held out together.
        time : array-like of shape (n_samples,), default=None
            Numbers or dates. The threshold and the estimate then come from the latest quarter of the rows,
            scored by a model of the earlier ones. The final model learns from all of them.
        """
        goal = Goal.parse(self.goal)
        thread_count(self.n_jobs)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        classes, codes = encode_labels(y)
        encoder = TableEncoder(scale=None)
        rows = encoder.fit(X, sample_weight=sample_weight)._transform(X)
        check_consistent_length(rows, codes)
        weights = as_repeats(sample_weight, len(codes))
        class_weights = np.bincount(codes, weights, len(classes)).astype(float)
        require_two_classes(classes, class_weights)
        positive = choose_positive(classes, codes, weights, self.pos_label)
        _require_a_positive_class(goal, len(classes), self.pos_label)
        units = None if groups is None else group_codes(groups, len(codes))

        def learn(weights: Floats) -> tuple[RareModel, HeldOut | None, Integers]:
            train, inverse = TrainingSet.merge(rows, codes, weights, without_dominant(units, codes, weights))
            return *RareModel.fit(train, len(classes), np.random.default_rng(seed), self.n_jobs), inverse

        model, held_out, inverse = learn(weights)
        splits, self._has_estimate = [], True
        if time is not None:
            splits = [time_split(parse_times(time, len(codes)), codes == positive, weights, units)]
        elif units is not None and held_out is not None:
            held_out = replace(held_out, basis="groups")
            if without_dominant(units, codes, weights) is not units:
                splits = group_splits(units, codes, weights, seed)
                if not splits:
                    held_out, self._has_estimate = replace(held_out, basis="rows"), False
        if splits:
            proba = np.zeros((len(codes), len(classes)))
            for fitted, tested in splits:
                part = learn(weights * fitted)[0]
                proba[tested] = part.proba(part.features.transform(rows[tested]), self.n_jobs)
            scored, index = TrainingSet.merge(rows, codes, weights * sum(part for _, part in splits), units)
            merged = np.zeros((len(scored.codes), len(classes)))
            merged[index[index >= 0]] = proba[index >= 0]
            basis: Basis = "groups" if time is None else "time"
            held_out = HeldOut(merged, scored.codes, scored.weights, basis, scored.units)

        validate_data(self, X, skip_check_array=True)
        self.classes_ = classes
        self._adopt(encoder, model, held_out, positive, inverse, weights)
        self._rule()
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability, in the order of `classes_`. The goal doesn't change them."""
        points = self._points(X)
        return self._model.proba(points, self.n_jobs)

    def predict(self, X: Any) -> NDArray[Any]:
        """The class that serves the goal, which need not be the likeliest one."""
        return self.decide(self.predict_proba(X))

    def decide(self, proba: ArrayLike) -> NDArray[Any]:
        """What `predict` gives for rows that have these probabilities, without scoring them again."""
        rule, proba = self._rule(), np.asarray(proba, dtype=np.float64)
        if proba.ndim != 2 or proba.shape[1] != len(self.classes_):
            raise RarekinError(
                f"proba has shape {proba.shape}; give a column for each class, as predict_proba does."
            )
        return np.asarray(self.classes_[rule.decide(proba)])

    def decision_function(self, X: Any) -> Floats:
        """Log odds, shifted to agree with `predict`: above 0 for `classes_[1]` of two, else largest wins."""
        return self._rule().margins(self.predict_proba(X))

    def explain(self, X: Any, n: int | None = 5) -> "pl.DataFrame":
        """The `n` training rows of each class that weigh most in each answer, or all of them for None.

        Returns a polars frame with `query` and `row` (positions in X and in the training table, from 0),
        `label` and `weight`. With `n=None`, the weights of a class's rows add up to its probability.
        """

        points, model = self._points(X), self._model
        rows = np.flatnonzero(self._inverse >= 0)
        inverse, codes = self._inverse[rows], model.train.codes[self._inverse]
        shares = self._weights[rows] / model.train.weights[inverse]

        def batches() -> Iterator[WeightedPairs]:
            for block, votes in self._votes(points):
                weights = votes[:, inverse] * shares
                query, at = np.nonzero(_may_be_shown(weights, codes[rows], n))
                yield query + block.start, rows[at], weights[query, at]

        return explanation(batches(), codes, self.classes_, n)

    def explain_columns(self, X: Any) -> "pl.DataFrame":
        """The columns that made each answer's rows near: a polars frame with `query`, `column` and `weight`.

        A column weighs more the more it tells the classes apart, and the nearer the voting rows are in it
        than training rows at large. A query's weights add up to 1, and the heaviest comes first.
        """
        import polars as pl

        points, model = self._points(X), self._model
        ranks, weights = ranks_of(model.train.rows), model.train.weights
        at_large, gains = weights / weights.sum(), model.column_gains
        nearer = [
            self._by_source(gains * np.maximum((at_large - vote) @ np.abs(ranks - point), 0))
            for block, votes in self._votes(points)
            for point, vote in zip(ranks_of(points[block]), votes, strict=True)
        ]
        weights = np.array(nearer)
        query, column = np.nonzero(weights)
        order = np.lexsort([-weights[query, column], query])
        query, column = query[order], column[order]
        names = np.array(list(self.encoder_.treatments_), dtype=object)[column].tolist()
        return pl.DataFrame({"query": query, "column": names, "weight": weights[query, column]})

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
        return quality_of(held_out, rule.decide(held_out.proba), positive)

    @property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        return self._by_source(self._model.column_gains)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _fit_in_passes(self, reduce: Passes) -> Chunk:
        whole = Chunk.concat(reduce(lambda chunk: [chunk], list.__add__, "Reading"))
        whole = whole.take(whole.rows.argsort())
        self.fit(whole.X, whole.y, whole.sample_weight, whole.groups, whole.time)
        return whole

    def _kinds(self) -> list[str]:
        return ["category" if kind == "text" else kind for kind in self.encoder_.kinds_]

    def _similar_rows(self, X: Any, n: int) -> Integers:
        rows, scales = np.flatnonzero(self._inverse >= 0), self._model.column_gains
        known = ranks_of(self._model.train.rows)[self._inverse[rows]] * scales
        distances = cdist(ranks_of(self._points(X)) * scales, known, "cityblock")
        return rows[distances.argsort(axis=1, kind="stable")[:, :n]]

    def _kept_oof_proba(self) -> Floats | None:
        held_out = self.held_out_
        if (
            held_out is None
            or held_out.basis == "time"
            or len(held_out.codes) != len(self._model.train.codes)
        ):
            return None
        return held_out.proba[self._inverse]

    def _adopt(
        self,
        encoder: TableEncoder,
        model: RareModel,
        held_out: HeldOut | None,
        positive: int,
        inverse: Integers,
        weights: Floats,
    ) -> None:
        self.encoder_, self.held_out_ = encoder, held_out
        self._model, self._positive = model, positive
        # For each training row: its index among the merged rows, and its weight.
        self._inverse, self._weights = inverse, weights
        self._sample = None
        self._rules: dict[str, DecisionRule] = {}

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

    def _points(self, X: Any) -> Points:
        check_is_fitted(self)
        return self._model.features.transform(self.encoder_._transform(X))

    def _votes(self, points: Points) -> Iterator[tuple[slice, Floats]]:
        with progress.task("Explaining", len(points)) as advance:
            for block in gen_batches(len(points), 1 + _VOTES_IN_A_BLOCK // len(self._inverse)):
                with progress.watched_by(None):
                    votes = self._model.similarity_weights(points[block], self.n_jobs)
                yield block, votes
                advance(len(votes))

    def _by_source(self, amounts: Floats) -> Floats:
        """Amounts for the encoded columns, as shares for the table's own."""
        sums = np.bincount(self.encoder_.sources_, amounts, self.n_features_in_)
        return np.asarray(sums / sums.sum() if sums.any() else np.full(len(sums), 1 / len(sums)))

    def _export_state(self) -> dict[str, Any]:
        saved = {
            "encoder": self.encoder_,
            "positive": self._positive,
            "no_estimate": not self._has_estimate or None,
        }
        saved |= {"places": self._inverse, "row_weights": self._weights}
        return saved | self._model.export() | (self.held_out_.export() if self.held_out_ else {})

    def _import_state(self, state: SavedState) -> None:
        encoder, n_classes = state.value("encoder", TableEncoder), len(self.classes_)
        state.require(encoder.n_features_in_ == self.n_features_in_, "encoder", "has other columns")
        model = RareModel.restore(state, len(encoder.sources_), n_classes)
        inverse = state.array("places", ("rows",), np.int64, low=-1, high=len(model.train.codes) - 1)
        state.require(len(inverse), "places", "is empty")
        self._has_estimate = not state.has("no_estimate")
        self._adopt(
            encoder,
            model,
            HeldOut.restore(state, n_classes) if state.has("held_out.proba") else None,
            state.integer("positive", high=n_classes - 1),
            inverse,
            state.array("row_weights", ("rows",), low=0, high=1e100),
        )


def _require_a_positive_class(goal: Goal, n_classes: int, pos_label: Any) -> None:
    if goal.needs_positive and n_classes > 2 and pos_label is None:
        raise RarekinError(
            f"The goal {goal} is about one class against the rest, and there are {n_classes} classes. "
            "Name that class in pos_label."
        )


def _may_be_shown(weights: Floats, codes: Integers, n: int | None) -> NDArray[np.bool_]:
    """Spares sorting every row: marks those that weigh at least as much as the n-th of their class."""
    shown = weights > 0
    if isinstance(n, int) and n > 0:
        for code in np.flatnonzero(np.bincount(codes) > n):
            own = weights[:, codes == code]
            shown[:, codes == code] &= own >= np.partition(own, -n, axis=1)[:, [-n]]
    return shown
