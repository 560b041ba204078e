"""Base classes of the estimators that take a table as it is. Each subclass is a `TableLearner`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from rarekin.core.arrays import Array, Floats, Integers, RandomStateLike, TableLike
from rarekin.core.state import SavedState
from rarekin.engine.threads import thread_count
from rarekin.estimators.choices import export_choices, kept_columns, restore_choices
from rarekin.estimators.chunks import optional_groups
from rarekin.estimators.protocols import Choice, ColumnUse, FitSummary
from rarekin.estimators.rare import sparse_input
from rarekin.estimators.rare.columns import PlanOptions
from rarekin.estimators.rare.encoding import Inputs, SupervisedEncoder
from rarekin.estimators.rare.explain import Attribution, SimilarRows
from rarekin.estimators.rare.fitting import EncodedModel, FitProblem
from rarekin.estimators.rare.point_model import PointModel
from rarekin.estimators.rare.reasons import contribution_frame, word_frame
from rarekin.estimators.rare.sampling import Sample
from rarekin.estimators.validation import checked_gap, require_choice
from rarekin.tables.encoder import TableEncoder

if TYPE_CHECKING:
    from typing import TypeAlias

    Rows: TypeAlias = (
        TableLike | sparse.sparray | sparse.spmatrix | Mapping[str, Any] | Sequence[Mapping[str, Any]]
    )

Model = TypeVar("Model", bound=PointModel)
Problem = TypeVar("Problem", bound=FitProblem)


class TableEstimator(BaseEstimator):
    """The tags, the seed and the frames of reasons of the classifier, the regressor and the detector."""

    random_state: RandomStateLike
    n_jobs: int | None
    n_features_in_: int
    # The positions of the rows that a sampling kept, or None if all were. Only a fit sets it.
    _sample: Integers | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_sample")

    def _checked_seed(self) -> int:
        """Also checks the parameters."""
        thread_count(self.n_jobs)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _in_the_table(self, kept: Integers) -> Integers:
        return kept if self._sample is None else self._sample[kept]

    def _restore_sample(self, state: SavedState, name: str) -> None:
        self._sample = state.array(name, ("rows",), np.int64, low=0) if state.has(name) else None


class SupervisedEstimator(TableEstimator, Generic[Model]):
    """Reads, explains and saves for an estimator that is a `SupervisedEncoder` and a model of its output."""

    auto: bool
    keep: Sequence[str]
    choices_: list[Choice]
    _sparse_columns: tuple[Integers, Integers] | None

    def contributions(self, X: "Rows") -> pl.DataFrame:
        """Give each column's signed part in the positive class's probability, or in the expected amount.

        These are interventional Shapley values, estimated from fixed permutations against 16 to 96 training
        rows. With `expected_value_`, a query's add up to its prediction. They don't depend on the other
        queries, and a column that the model doesn't use gets 0.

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
        return contribution_frame(self._attribution.contributions(inputs, self.n_jobs), self._names)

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
        table = self._read(X).table
        return word_frame(table, self._predictor.encoder.texts, self._names, n)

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
        tags.input_tags.sparse = True
        return tags

    def _checked_seed(self) -> int:
        require_choice("auto", self.auto, True, False)
        return super()._checked_seed()

    def _problem(self, kind: type[Problem], X: Any, inputs: Inputs, sample: Sample, **own: Any) -> Problem:
        """`inputs` holds the sample's rows, and `own` the fields that depend on the target, and the seed."""
        kept, reader = sample.chunk, inputs.table.reader
        # An estimator of its own takes the names, so that a fit that fails leaves this one as it was.
        named = TableEncoder()
        validate_data(named, X, skip_check_array=True)
        names = reader.names if inputs.rest is not None else getattr(named, "feature_names_in_", None)
        weights, factors = sample.weights_and_factors()
        return kind(
            inputs=inputs,
            names=None if names is None else list(names),
            weights=weights,
            factors=factors,
            groups=optional_groups(kept.groups, len(weights)),
            times=kept.time,
            n_jobs=self.n_jobs,
            options=PlanOptions(
                keep=kept_columns(self.keep, reader.names), fades=self.auto, gap=checked_gap(kept.gap)
            ),
            **own,
        )

    def _adopt(self, model: Model, similar: SimilarRows, attribution: Attribution) -> None:
        self._model, self._similar, self._attribution = model, similar, attribution
        self._predictor, self.encoder_ = similar.predictor, similar.predictor.encoder.plain

    def _read(self, X: Any) -> Inputs:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        reader = self.encoder_._reader
        if self._sparse_columns is None:
            return Inputs(reader.read(sparse_input.checked(X).toarray() if sparse.issparse(X) else X, self))
        validate_data(self, X, reset=False, skip_check_array=True)
        table, rest = sparse_input.split(sparse_input.checked(X), *self._sparse_columns)
        return Inputs(reader.read(table), rest)

    @property
    def _names(self) -> list[str]:
        return list(self.encoder_._names_in())

    def _similar_rows(self, X: Any, n: int) -> Integers:
        return self._in_the_table(self._similar.nearest(self._read(X), n))

    def _summary_with(self, targets: Array, oof: Floats | None) -> FitSummary:
        encoder, treatments = self._predictor.encoder, self.encoder_.treatments_
        uses = map(ColumnUse, encoder.kinds, treatments.values(), encoder.used_columns.tolist())
        return FitSummary(
            schema=self.encoder_._reader.schema,
            columns=dict(zip(treatments, uses, strict=True)),
            positions=self._sample,
            weights=self._similar.weights,
            targets=targets,
            oof=oof,
            choices=self.choices_,
        )

    def _export_state(self) -> dict[str, Any]:
        encoder, model = self._predictor
        saved = {
            "encoder": self.encoder_,
            "encoding": encoder.export(),
            "sample": self._sample,
            "choices": export_choices(self.choices_),
        }
        if self._sparse_columns is not None:
            saved |= dict(zip(("sparse.fullest", "sparse.amounts"), self._sparse_columns, strict=True))
        return saved | self._similar.export() | self._attribution.export() | model.export()

    def _restore(self, state: SavedState, model_of: Callable[[int], Model], output: int) -> None:
        """`model_of` restores the model of so many features, and contributions are to its `output`."""
        plain, width = state.value("encoder", TableEncoder), self.n_features_in_
        encoder = SupervisedEncoder.restore(SavedState(state.value("encoding", dict)), plain)
        self._sparse_columns = None
        if encoder.sparse_coef is None:
            state.require(plain.n_features_in_ == width, "encoder", "has other columns")
        else:
            state.require(len(encoder.sparse_coef) == width, "encoding", "has other columns")
            fullest = state.indices("sparse.fullest", (plain.n_features_in_ - 1,), width)
            self._sparse_columns = fullest, state.indices("sparse.amounts", ("amounts",), width)
        model = model_of(encoder.n_features)
        predictor = EncodedModel(encoder, model)
        similar = SimilarRows.restore(state, predictor)
        self._adopt(model, similar, Attribution.restore(state, predictor, output))
        self.choices_ = restore_choices(state)
        self._restore_sample(state, "sample")
