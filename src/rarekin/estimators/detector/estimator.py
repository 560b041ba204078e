"""The scikit-learn face of the detector, and its handover to RareClassifier as labels grow."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin.core import notes
from rarekin.core.arrays import Array, Floats, Integers, RandomStateLike
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches
from rarekin.estimators.chunks import Chunk, Passes, in_memory, with_text_kept
from rarekin.estimators.detector.batches import diverse_batch, exploration
from rarekin.estimators.detector.model import DetectorModel
from rarekin.estimators.detector.sampling import UNKNOWN, VerdictSample
from rarekin.estimators.explanations import WeightedPairs, explanation
from rarekin.estimators.protocols import FitSummary
from rarekin.estimators.rare import RareClassifier
from rarekin.estimators.rare.base import TableEstimator
from rarekin.estimators.rare.explain import may_be_shown, n_least
from rarekin.estimators.rare.reasons import contribution_frame, word_frame
from rarekin.estimators.validation import require_number
from rarekin.tables.frames import ConformedTable, FrameReader
from rarekin.tables.inputs import dicts_as_frame, take_rows

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import TypeAlias

    from rarekin.core.arrays import TableLike

    Rows: TypeAlias = TableLike | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_USUAL_CONTAMINATION = 0.05
# The classifier's weight rises between these numbers of labels, and of labels of the scarcer class.
_LABELS, _SCARCER_LABELS = (200, 800), (3, 20)
# Its weight while hardly any rows are labelled, and once all are. What is left then breaks its ties.
_CLASSIFIER_WEIGHTS = (0.8, 0.999)
# Beyond these log odds, they grow as a logarithm, so that no probability rounds to 0 or 1.
_LINEAR_LOG_ODDS = 12.0
_CELLS_IN_A_BLOCK = 4_000_000


class RareDetector(OutlierMixin, TableEstimator):
    """Rank the rows of a table by how suspect they are, with no labels, with a few, or with many.

    With no labels, a row is suspect if it is far from the more usual rows. From the first label on, a
    Gaussian process and extra trees learn what is being looked for, with unlabelled rows as weak negatives.
    As labels grow, a `RareClassifier` takes over. The table may hold numbers, codes, text, dates and missing
    values. Of a long table, it learns from 20,000 rows and from every labelled one.

    Parameters
    ----------
    contamination : "auto" or float, default="auto"
        The share of the training rows that `predict` flags, up to 0.5. "auto" is the known positives and 5%
        of the unlabelled rows. It doesn't change the scores.
    random_state : int, RandomState or None, default=0
        The same seed and rows give the same model.
    n_jobs : int, default=None
        The number of threads. None uses every CPU that the process may use.

    Attributes
    ----------
    offset_ : float
        `decision_function` is `score_samples` less this.
    expected_value_ : float
        Where `contributions` start from, in the log odds of `suspicion`.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Shares of how much the most suspect training rows' scores change with a random row's value in each
        column, blended with the classifier's.
    classifier_ : RareClassifier or None
        Fitted on the labelled rows, if there are enough.
    classifier_weight_ : float
        Its share in the log odds, from 0 to nearly 1.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
        Their names, if the table had any.

    See Also
    --------
    RareClassifier : Gives calibrated probabilities, where every row has a label.
    LocalOutlierFactor : Compares a row's density with its neighbours'.

    References
    ----------
    .. [1] M. Sugiyama and K. Borgwardt, "Rapid distance-based outlier detection via sampling", NIPS, 2013.
    .. [2] F. Mordelet and J.-P. Vert, "A bagging SVM to learn from positive and unlabeled examples", Pattern
       Recognition Letters 37, 2014.
    .. [3] C. Rasmussen and C. Williams, "Gaussian Processes for Machine Learning", MIT Press, 2006.

    Examples
    --------
    >>> X = [[-9.0], *([step / 10] for step in range(20)), [8.0], [8.5]]
    >>> sorted(RareDetector().fit(X).suspicion(X).argsort()[-3:].tolist())
    [0, 21, 22]
    >>> verdicts = [0] + [-1] * 20 + [1, -1]
    >>> RareDetector().fit(X, verdicts).predict([[-9.5], [8.2]]).tolist()
    [1, -1]
    """

    # How many of the most suspect rows `_diverse` wants for each one that is to be listed.
    _CANDIDATES = 25

    classifier_: RareClassifier | None

    def __init__(
        self,
        contamination: float | str = "auto",
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.contamination = contamination
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: "Rows", y: ArrayLike | None = None) -> Self:
        """Learn what is usual, and what the labels show.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
            The training rows. They may hold missing values.
        y : array-like of shape (n_samples,), default=None
            1 for a positive row, 0 for a negative one, and -1 or a missing value where that is unknown. If it
            holds any other number, it is ignored, with a warning.

        Returns
        -------
        self : RareDetector
            The fitted detector.
        """
        seed, X = self._checked_seed(), dicts_as_frame(X)
        table = FrameReader.fit(X)
        whole = Chunk(table, y, None, None, None, np.arange(table.n_rows))  # type: ignore[arg-type]
        sample = VerdictSample.draw(in_memory(whole), seed)
        if not (isinstance(X, np.ndarray) or nw.dependencies.is_into_dataframe(X)):
            X = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
        self._fit(take_rows(X, sample.chunk.rows), sample.chunk.X, sample, seed)
        return self

    def suspicion(self, X: "Rows") -> Floats:
        """Score rows between 0 and 1, higher for the more suspect. It ranks them, and is no probability.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        return np.asarray(expit(-self.score_samples(X)))

    def score_samples(self, X: "Rows") -> Floats:
        """Score rows as scikit-learn's detectors do: lower for the more suspect.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_queries,)
            Minus the log odds of `suspicion`.
        """
        table = self._read(X)
        return -self._blended(self._model.log_odds_of(table, self.n_jobs), X)

    def decision_function(self, X: "Rows") -> Floats:
        """Give `score_samples` less `offset_`.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_queries,)
            Below 0 for the rows that `predict` flags.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: "Rows") -> Integers:
        """Flag the suspect rows, in the signs of scikit-learn's detectors, which are not those of `y`.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_queries,)
            -1 for a suspect row, and 1 for any other.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: "Rows", y: ArrayLike | None = None) -> Integers:
        """Fit, and flag the suspect training rows.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,), default=None
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for a suspect row, and 1 for any other.
        """
        return self.fit(X, y).predict(X)

    def contributions(self, X: "Rows") -> pl.DataFrame:
        """Give each column's signed part in the log odds of `suspicion`.

        These are interventional Shapley values, estimated against 16 to 96 training rows. With
        `expected_value_`, a query's add up to its log odds. A column that the model doesn't use gets 0.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        polars.DataFrame
            `query` (a position in X), `column` and `contribution`, with every column of every query, in
            order.
        """
        table = self._read(X)
        values, weight = (
            self._model.contributions(self._model.encoder.transform(table)),
            self.classifier_weight_,
        )
        if (classifier := self.classifier_) is not None:
            theirs = classifier.contributions(X)["contribution"].to_numpy().reshape(values.shape)
            values = (1 - weight) * values + weight * _rescaled(theirs, classifier.expected_value_, _logit)
        return contribution_frame(_rescaled(values, self._expected_log_odds, _bounded), self._names)

    def explain_words(self, X: "Rows", n: int = 3) -> pl.DataFrame:
        """Name the words that make each text most like the known positives, and least like them.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.
        n : int, default=3
            The most words of a text in each direction.

        Returns
        -------
        polars.DataFrame
            `query`, `column`, `word` and `weight`: by how much the column's linear score falls without the
            word. The heaviest come first. It is empty if there are no labels, or no column is read as text.
        """
        table = self._read(X)
        if self.classifier_ is not None and self.classifier_weight_ > 0.5:
            return self.classifier_.explain_words(X, n)
        encoder = self._model.encoder
        scales = encoder.scales[len(encoder.scales) - len(encoder.texts) :]
        return word_frame(table, encoder.texts, self._names, n, scales)

    def explain(self, X: "Rows", n: int | None = 5) -> pl.DataFrame:
        """List the positive, negative and unlabelled training rows that are most similar to each query.

        They are similar cases, and don't decide the score: for its reasons, see `contributions`.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.
        n : int or None, default=5
            The most rows of each label. None gives all that were kept.

        Returns
        -------
        polars.DataFrame
            `query` and `row` (positions in X and in the training table, from 0), `label` (1, 0 or -1) and
            `weight`: 1 for an equal row, and about a half for a random one.
        """

        def pairs() -> Iterator[WeightedPairs]:
            for block, distances in self._distances(X):
                weights = 1 / (1 + distances)
                query, row = np.nonzero(may_be_shown(weights, self._verdicts - UNKNOWN, n))
                yield query + block.start, row, weights[query, row]

        check_is_fitted(self)
        found = explanation(pairs(), self._verdicts - UNKNOWN, np.array([UNKNOWN, 0, 1]), n)
        return found.replace_column(1, pl.Series("row", self._in_the_table(found["row"].to_numpy())))

    @property
    def expected_value_(self) -> float:
        check_is_fitted(self)
        return float(_bounded(np.array(self._expected_log_odds)))

    @property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        if self.classifier_ is None:
            return self._own_importances
        weight = self.classifier_weight_
        return (1 - weight) * self._own_importances + weight * self.classifier_.feature_importances_

    def _fit_in_passes(self, reduce: Passes) -> Chunk:
        seed = self._checked_seed()
        sample = VerdictSample.draw(reduce, seed)
        X = with_text_kept(sample.chunk.X) if len(sample.chunk.rows) < sample.n_rows else sample.chunk.X
        self._fit(X, FrameReader.fit(X), sample, seed)
        return sample.chunk

    def _summary(self) -> FitSummary:
        schema, uses = self._model.encoder.plain._reader.schema, self._model.encoder.uses()
        theirs = None if self.classifier_ is None else self.classifier_._summary()
        for column, (name, use) in enumerate(theirs.columns.items() if theirs else ()):
            if theirs and use.is_used and not uses[column].is_used:
                uses[column], schema.columns[name] = use, theirs.schema.columns[name]
        return FitSummary(
            schema=schema,
            columns=dict(zip(self._names, uses, strict=True)),
            positions=self._sample,
            weights=self._weights,
            targets=self._verdicts,
            oof=expit(self._held_out)[:, None],
            choices=theirs.choices if theirs else (),
        )

    def _similar_rows(self, X: Any, n: int) -> Integers:
        found = [n_least(own, n) for _, distances in self._distances(X) for own in distances]
        return self._in_the_table(np.array(found))

    @notes.collected()
    def _diverse(self, X: Any, n: int) -> Integers:
        """The positions of the `n` rows of `X` to review, in order.

        `X` holds the most suspect undecided rows, `_CANDIDATES` for each one to list. Near-copies of a listed
        row give way to other cases and, while few verdicts say yes, so do rows that are merely like it.
        """
        model = self._model
        features, signatures = candidates = model.encoder.with_signatures(self._read(X))

        def distances(rows: Integers) -> Floats:
            return model.distances((features[rows], signatures[rows]), candidates)

        exploring = exploration(self._verdicts) * (1 - self.classifier_weight_)
        return diverse_batch(self._blended(model.log_odds(features), X), distances, n, exploring)

    def _checked_seed(self) -> int:
        if not (isinstance(self.contamination, str) and self.contamination == "auto"):
            require_number("contamination, unless it is 'auto',", self.contamination, most=0.5)
        return super()._checked_seed()

    def _fit(self, X: Any, table: ConformedTable, sample: VerdictSample, seed: int) -> None:
        """`X` holds the kept rows as they were given, and `table` as they were read."""
        kept, weights = sample.chunk, sample.weights
        model, held_out = DetectorModel.fit(table, sample, seed, self.n_jobs)
        classifier, weight = None, _classifier_weight(kept.y, weights)
        if weight:
            classifier = RareClassifier(pos_label=1, random_state=seed, n_jobs=self.n_jobs)
            held_out = (1 - weight) * held_out + weight * _logit(_fit_classifier(classifier, X, kept))
        validate_data(self, X, skip_check_array=True)
        self._adopt(model, classifier, weight)
        self._sample = kept.rows if len(kept.rows) < sample.n_rows else None
        self._verdicts, self._weights, self._held_out = kept.y, weights, _bounded(held_out)
        share = self.contamination
        if isinstance(share, str):
            share = np.average(np.where(kept.y == UNKNOWN, _USUAL_CONTAMINATION, kept.y), weights=weights)
        self.offset_ = _threshold(-self._held_out, weights, float(share))

    def _adopt(self, model: DetectorModel, classifier: RareClassifier | None, weight: float) -> None:
        self._model, self.classifier_, self.classifier_weight_ = model, classifier, weight
        self.__dict__.pop("_own_importances", None)

    def _read(self, X: Any) -> ConformedTable:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._model.encoder.plain._reader.read(X, self)

    @notes.collected()  # The classifier knows only the labelled rows, from which the others may well differ.
    def _blended(self, log_odds: Floats, X: Any) -> Floats:
        if self.classifier_ is not None:
            self.classifier_.n_jobs, weight = self.n_jobs, self.classifier_weight_
            log_odds = (1 - weight) * log_odds + weight * _logit(self.classifier_.predict_proba(X)[:, 1])
        return _bounded(log_odds)

    def _distances(self, X: Any) -> Iterator[tuple[slice, Floats]]:
        table = self._read(X)
        features, signatures = self._model.encoder.with_signatures(table)
        for block in gen_batches(len(features), 1 + _CELLS_IN_A_BLOCK // len(self._verdicts)):
            yield block, self._model.distances((features[block], signatures[block]))

    @property
    def _names(self) -> list[str]:
        return self._model.encoder.plain._reader.names

    @property
    def _expected_log_odds(self) -> float:
        weight = self.classifier_weight_
        theirs = 0.0 if self.classifier_ is None else _logit(np.array(self.classifier_.expected_value_))
        return float((1 - weight) * self._model.expected_value + weight * theirs)

    @cached_property
    def _own_importances(self) -> Floats:
        suspects = np.argsort(-self._held_out, kind="stable")[: max(len(self._held_out) // 20, 10)]
        return self._model.importances(suspects)

    def _export_state(self) -> dict[str, Any]:
        return self._model.export() | {
            "classifier": self.classifier_,
            "classifier_weight": self.classifier_weight_,
            "offset": self.offset_,
            "positions": self._sample,
            "verdicts": self._verdicts.astype(np.int8),
            "weights": self._weights,
            "held_out": self._held_out,
        }

    def _import_state(self, state: SavedState) -> None:
        model, classifier = DetectorModel.restore(state), state.optional("classifier", RareClassifier)
        state.require(
            model.encoder.plain.n_features_in_ == self.n_features_in_, "encoder", "has other columns"
        )
        if classifier is not None:
            names = model.encoder.plain._reader.names
            is_sound = list(classifier._summary().columns) == names and classifier.classes_.tolist() == [0, 1]
            state.require(is_sound, "classifier", "has other columns or classes")
        self._adopt(model, classifier, state.number("classifier_weight", 0, float(classifier is not None)))
        self.offset_ = state.number("offset")
        self._restore_sample(state, "positions")
        self._verdicts = state.array("verdicts", ("rows",), np.int8, low=UNKNOWN, high=1).astype(np.int64)
        self._weights = state.array("weights", ("rows",), low=0, high=1e100)
        self._held_out = state.array("held_out", ("rows",))


def _classifier_weight(verdicts: Integers, weights: Floats) -> float:
    """It grows with the number of labels, with that of the scarcer class, and with the labelled share."""
    counts = np.bincount(verdicts[(verdicts != UNKNOWN) & (weights > 0)], minlength=2)
    share = np.average(verdicts != UNKNOWN, weights=weights)
    by_number = np.interp(np.log1p(counts.sum()), np.log1p(_LABELS), (0, 1))
    readiness = max(by_number, 2 * share - 1) * np.interp(counts.min(), _SCARCER_LABELS, (0, 1))
    return float(readiness * np.interp(share, (0, 1), _CLASSIFIER_WEIGHTS))


def _fit_classifier(classifier: RareClassifier, X: Any, kept: Chunk) -> Floats:
    """Fit it on the labelled rows. Gives each kept row's probability, out of fold if it was learned from."""
    labelled = np.flatnonzero(kept.y != UNKNOWN)
    chunk = kept._replace(X=X, extra=None).take(labelled)
    learned = classifier._fit_in_passes(in_memory(chunk._replace(rows=np.arange(len(labelled)))))
    proba, oof = np.full(len(kept.y), np.nan), classifier._summary().oof
    assert oof is not None
    proba[labelled[learned.rows]] = oof[:, 1]
    if len(others := np.flatnonzero(np.isnan(proba))):
        with notes.collected():
            proba[others] = classifier.predict_proba(take_rows(X, others))[:, 1]
    return proba


def _threshold(scores: Floats, weights: Floats, share: float) -> float:
    """Midway between two scores, with about this share of the weight below it."""
    first = np.quantile(scores, min(share + 0.5 / len(scores), 1), weights=weights, method="inverted_cdf")
    below = scores[scores < first]
    return float((first + below.max()) / 2 if len(below) else first)


def _logit(proba: Array) -> Floats:
    return np.asarray(logit(proba.clip(1e-12, 1 - 1e-12)))


def _bounded(log_odds: Array) -> Floats:
    within = log_odds.clip(-_LINEAR_LOG_ODDS, _LINEAR_LOG_ODDS)
    return np.asarray(within + np.arcsinh(log_odds - within))


def _rescaled(values: Floats, start: float, link: Callable[[Array], Floats]) -> Floats:
    """Contributions to a score as contributions to a rising `link` of it, by the slope of its secant."""
    sums = values.sum(axis=1)
    steps = np.where(np.abs(sums) < 1e-12, 1e-12, sums)
    return np.asarray(values * ((link(start + steps) - link(np.array(start))) / steps)[:, None])
