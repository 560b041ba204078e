"""The scikit-learn face of the method: tables in; expected amounts, their spread and their reasons out."""

import datetime as dt
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin.core.arrays import Floats, RandomStateLike
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches
from rarekin.estimators.amounts import choosing, sampling
from rarekin.estimators.amounts.distribution import ConditionalDistribution
from rarekin.estimators.amounts.ensemble import AmountModel
from rarekin.estimators.amounts.fitting import AmountProblem, outstanding
from rarekin.estimators.amounts.inputs import checked_amounts, checked_levels, checked_limits, require_enough
from rarekin.estimators.chunks import Chunk, Passes, optional_groups
from rarekin.estimators.explanations import explanation
from rarekin.estimators.protocols import FitSummary
from rarekin.estimators.rare.base import SupervisedEstimator
from rarekin.estimators.rare.encoding import Inputs
from rarekin.estimators.rare.explain import Attribution, SimilarRows
from rarekin.estimators.rare.sampling import Sample
from rarekin.estimators.rare.sparse_input import read_for_fit
from rarekin.scoring.amounts import AmountQuality, HeldOutAmounts
from rarekin.tables.inputs import dicts_as_frame

if TYPE_CHECKING:
    from rarekin.estimators.rare.base import Rows

_ROWS_IN_A_BLOCK = 65_536


class RareRegressor(RegressorMixin, SupervisedEstimator[AmountModel]):
    """A stacked ensemble for amounts that are mostly zero or small, and now and then huge.

    It takes the tables that `RareClassifier` takes, and encodes them in the same way. A linear model and
    four gradient boosters, all with a Tweedie loss, are fitted in five folds to the winsorised amounts or
    their roots. Their out-of-fold scores fit a stacker, which is rescaled to the true total, and a
    distribution with a generalised Pareto tail. Counts, negative values and symmetric targets work too.

    Parameters
    ----------
    random_state : int, RandomState or None, default=0
        The same seed and rows give the same model.
    n_jobs : int, default=None
        The number of threads. None uses every CPU that the process may use.
    auto : bool, default=True
        Whether `fit` looks for a date of record, repeated customers, leaks and serial numbers, and allows
        for them. `choices_` says what it found.
    keep : sequence of str, default=()
        Columns to learn from even if they look like a leak, an id or a mark of time.

    Attributes
    ----------
    quality_ : AmountQuality or None
        What to expect on new rows: `gini`, `deviance_explained`, `total_ratio`, `r2` and `mae`, each with a
        `value` and a 90% interval from `low` to `high`. None if there are too few groups to hold any out.
    held_out_ : HeldOutAmounts or None
        The predictions behind `quality_`, in no useful order.
    choices_ : list of Choice
        What `fit` decided by itself, each with a `code`, its `columns` and the `values` behind it.
    expected_value_ : float
        Where `contributions` start from: the mean prediction for the background rows.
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
    RareClassifier : The same for a rare class.
    KNeighborsRegressor : The mean of the nearest rows.

    References
    ----------
    .. [1] B. Jørgensen, "Exponential dispersion models", Journal of the Royal Statistical Society B 49, 1987.
    .. [2] V. Chernozhukov, I. Fernández-Val and B. Melly, "Inference on counterfactual distributions",
       Econometrica 81, 2013.
    .. [3] J. Hosking and J. Wallis, "Parameter and quantile estimation for the generalized Pareto
       distribution", Technometrics 29, 1987.

    Examples
    --------
    >>> X, y = [[0]] * 200 + [[1]] * 200, [0] * 190 + [100] * 10 + [0] * 100 + [300] * 100
    >>> model = RareRegressor().fit(X, y)
    >>> model.predict([[0], [1]]).round(-1).tolist()
    [10.0, 150.0]
    >>> model.predict_quantiles([[0], [1]], [0.25, 0.9]).tolist()
    [[0.0, 0.0], [0.0, 300.0]]
    """

    # The kept rows' amounts and out-of-fold predictions.
    _amounts: Floats
    _oof: Floats
    _quality: AmountQuality | None

    def __init__(
        self,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
        auto: bool = True,
        keep: Sequence[str] = (),
    ) -> None:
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
        """Fit the encodings, the ensemble and the distribution, and score held-out rows.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows. They may hold missing values.
        y : array-like of shape (n_samples,)
            Their amounts.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. For an exposure, give it here and divide the amounts by it.
        groups : array-like of shape (n_samples,), default=None
            Rows that belong together, such as one customer's. They are held out together.
        time : array-like of shape (n_samples,), default=None
            Numbers or dates. The estimate then comes from the later rows, each scored by a model of earlier
            ones, and predictions are at the level of the latest quarter. None takes the date of record, if
            `X` has one.
        gap : float or timedelta, default=None
            How long an amount takes to be known: those models learn only from rows at least this much
            earlier than the ones that they score. A number is in the unit of `time`, or in days for dates.
        candidate_groups : array-like of shape (n_samples,), default=None
            Ids that are not in `X`. They are taken for `groups` if they repeat, and the estimate needs it.

        Returns
        -------
        self : RareRegressor
            The fitted regressor.
        """
        seed, X, amounts = self._checked_seed(), dicts_as_frame(X), checked_amounts(y)
        inputs, columns = read_for_fit(X)
        whole = Chunk.checked(inputs.table, amounts, sample_weight, groups, time, gap, candidate_groups)
        sample = (
            sampling.drawn_from(whole, seed) if inputs.rest is None else Sample(whole, None, len(amounts))
        )
        self._fit(X, Inputs(sample.chunk.X, inputs.rest), sample, seed)
        self._sparse_columns = columns
        return self

    def predict(self, X: "Rows") -> Floats:
        """Estimate each row's expected amount: the mean, and not the likeliest value.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        inputs = self._read(X)
        return self._predictor.proba(inputs, self.n_jobs)[:, 0]

    def predict_quantiles(self, X: "Rows", levels: ArrayLike = (0.05, 0.5, 0.95)) -> Floats:
        """Estimate the amounts that each row stays at or below with these chances. They never cross.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.
        levels : array-like of shape (n_levels,), default=(0.05, 0.5, 0.95)
            Chances above 0 and below 1.

        Returns
        -------
        ndarray of shape (n_queries, n_levels)
        """
        levels, log_odds = checked_levels(levels), self._log_odds(X)
        return self._distribution.quantiles(log_odds, levels)

    def predict_exceedance(self, X: "Rows", amount: ArrayLike) -> Floats:
        """Estimate each row's chance of an amount above this one, which may exceed any that was seen.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.
        amount : float or array-like of shape (n_queries,)
            One for all rows, or one for each.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        log_odds = self._log_odds(X)
        return self._distribution.exceedance(log_odds, checked_limits(amount, len(log_odds)))

    def explain_words(self, X: "Rows", n: int = 3) -> pl.DataFrame:
        """Name the words that raise each text's amount most, and those that lower it most.

        Parameters
        ----------
        X : table, array-like of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.
        n : int, default=3
            The most words of a text in each direction.

        Returns
        -------
        polars.DataFrame
            `query`, `column`, `word` and `weight`: by how much the column's linear score of the amount's
            rank falls without the word. It is empty if no column is read as text.
        """
        words = super().explain_words(X, n)
        if self._model.stacker.slope > 0:
            return words
        # The model is of the negated amounts.
        query, weights = words["query"].to_numpy(), -words["weight"].to_numpy()
        return words.replace_column(3, pl.Series("weight", weights))[np.lexsort([-weights, query])]

    def explain(self, X: "Rows", n: int | None = 5) -> pl.DataFrame:
        """List the training rows that are most similar to each query, with their amounts.

        They are similar cases, and don't decide the answer: for its reasons, see `contributions`. If the
        training table was sampled, they come from the sample, which favours large amounts.

        Parameters
        ----------
        X : table, {array-like, sparse matrix} of shape (n_queries, n_features), dict or list of dicts
            Rows with the training table's columns.
        n : int or None, default=5
            The most rows for a query. None gives all.

        Returns
        -------
        polars.DataFrame
            `query` and `row` (positions in X and in the training table, from 0), `amount` and `weight`. A
            weight is the row's similarity, rescaled so that all of a query's add up to 1.
        """
        inputs = self._read(X)
        found = explanation(
            self._similar.weighted_pairs(inputs, n, self.n_jobs), self._similar.codes, None, n
        )
        rows = found["row"].to_numpy()
        found.replace_column(1, pl.Series("row", self._in_the_table(rows)))
        return found.insert_column(2, pl.Series("amount", self._amounts[rows]))

    @property
    def quality_(self) -> AmountQuality | None:
        check_is_fitted(self)
        if self._quality is None and self.held_out_ is not None:
            self._quality = self.held_out_.quality()
        return self._quality

    def _fit_in_passes(self, reduce: Passes) -> Chunk:
        seed = self._checked_seed()
        sample = sampling.draw(reduce, seed)
        X, y, weights, groups, time, *_ = kept = sample.chunk
        if sample.factors is None:
            self.fit(X, y, weights, groups, time, kept.gap, kept.candidate_groups)
            return kept
        sample = sample.parsed()
        self._fit(X, Inputs(sample.chunk.X), sample, seed)
        self._sparse_columns = None
        return kept

    def _summary(self) -> FitSummary:
        return self._summary_with(self._amounts, self._oof[:, None])

    def _log_odds(self, X: Any) -> Floats:
        inputs, encoder, model, blocks = self._read(X), self._predictor.encoder, self._model, []
        for block in gen_batches(inputs.table.n_rows, _ROWS_IN_A_BLOCK):
            features = encoder.transform(inputs.take(np.arange(inputs.table.n_rows)[block]))
            points = model.features.transform(features)
            blocks.append(self._distribution.log_odds(points, model.index(points, self.n_jobs), self.n_jobs))
        return np.concatenate(blocks)

    def _fit(self, X: Any, inputs: Inputs, sample: Sample, seed: int) -> None:
        """`inputs` holds the sample's rows."""
        kept, (weights, factors) = sample.chunk, sample.weights_and_factors()
        require_enough(kept.y, weights * factors)
        problem = self._problem(
            AmountProblem,
            X,
            inputs,
            sample,
            amounts=kept.y,
            codes=outstanding(kept.y, weights * factors).astype(np.int64),
            n_classes=2,
            positive=1,
            source=None,
            seed=seed,
        )
        ids = optional_groups(kept.candidate_groups, len(kept.rows))
        fit, held_out, choices = choosing.solve(problem, ids, auto=self.auto)
        distribution, learned = problem.distribution(fit), fit.learned
        oof = learned.oof_by_row[:, 0]
        if len(unseen := np.flatnonzero(weights == 0)):
            oof[unseen] = learned.predictor.proba(inputs, self.n_jobs, unseen)[:, 0]
        validate_data(self, X, skip_check_array=True)
        similar = SimilarRows.of(learned, weights * factors)
        self._adopt(learned.model, similar, Attribution.of(learned, inputs, 0))
        self._sample, self._amounts, self._oof = None if sample.factors is None else kept.rows, kept.y, oof
        self.held_out_, self.choices_ = held_out, choices
        self._distribution, self._quality = distribution, None

    def _export_state(self) -> dict[str, Any]:
        saved = {"amounts": self._amounts, "oof": self._oof} | self._distribution.export()
        return super()._export_state() | saved | (self.held_out_.export() if self.held_out_ else {})

    def _import_state(self, state: SavedState) -> None:
        self._restore(state, lambda width: AmountModel.restore(state, width), 0)
        self._amounts, self._oof = (state.array(name, ("rows",)) for name in ("amounts", "oof"))
        self.held_out_ = HeldOutAmounts.restore(state) if state.has("held_out.amounts") else None
        self._distribution = ConditionalDistribution.restore(state, self._predictor.encoder.n_features)
        self._quality = None
