"""`Model` and `fit`: all that the commands do, from Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator

from rarekin.core.errors import RarekinError
from rarekin.core.files import Access
from rarekin.core.notes import option
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.strings import as_string
from rarekin.tables.roles import Roles
from rarekin.tables.sources import Source, TableSource, as_source, as_sources
from rarekin.workflow import drift, evaluate, explain, predict, review, saving, update
from rarekin.workflow import fit as fitting
from rarekin.workflow.adapter import EstimatorAdapter
from rarekin.workflow.evaluations import Evaluation
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.history import continued
from rarekin.workflow.options import DEFAULT_METHOD, FitOptions
from rarekin.workflow.passes import Mapper
from rarekin.workflow.tasks import LISTED_BY_DEFAULT

Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(FittedModel):
    """A fitted estimator with what it remembers of its table. It never changes, so threads may share it.

    A verb's `source` is a path, a pandas, polars or Arrow table, a dict or a list of dicts, a `File`, a
    `Sql`, or a list of those. Its `**flags` are those of the command: `goal` or `threshold`, `history`, and
    the options of `read_table`. Each result has `table()`, `to_dict()`, `write(path)` and `notes`.

    Attributes
    ----------
    estimator : estimator
        The scikit-learn estimator or pipeline, as `load` gives it.
    labels : list
        The classes; none for a model of amounts.
    inputs : list of str
        The columns that it needs.
    id : str or None
        The column that names the rows.
    threshold : float or None
        Of two classes, the positive one's probability above which a row is flagged.

    See Also
    --------
    fit : Makes a model from a table.

    Examples
    --------
    >>> from rarekin import datasets
    >>> model = fit(datasets.path("wine"), "class", method="knn").model
    >>> model.predict(read_table(datasets.path("wine"))[:3]).table().columns
    ['row', 'prediction', 'p_negative', 'p_positive', 'unusual']
    """

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model file of this or any earlier release. No code from the file is run.

        Parameters
        ----------
        path : str or path-like

        Returns
        -------
        Model
        """
        return saving.load_model(cls, Path(path))

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator) -> Self:
        """Give the verbs to an estimator that was fitted on a data frame.

        It lacks the training table, so it has no `drift`, no `update` and no column `unusual`.

        Parameters
        ----------
        estimator : estimator
            A classifier, a regressor or a `RareDetector`, or a pipeline that ends in one.

        Returns
        -------
        Model
        """
        return saving.wrap_estimator(cls, estimator, "The argument")

    @property
    def estimator(self) -> BaseEstimator:
        return saving.estimator_of(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that the commands read. It holds training rows, and is as private as their source.

        A file that this model came from is replaced, unless it has changed since. Any other that is
        somebody's work is kept under a new name.

        Parameters
        ----------
        path : str or path-like
        """
        saving.save_model(self, Path(path))

    def with_goal(self, goal: str) -> Self:
        """Decide by another goal, with no new fit.

        Parameters
        ----------
        goal : str
            Such as "f1", "recall=0.9" or "top=2%".

        Returns
        -------
        Model
        """
        task, adapter = self.task.with_goal(self.adapter, goal), self.adapter
        if adapter.contributes:
            adapter = EstimatorAdapter(copy(adapter.final).set_params(goal=goal), adapter.unused)
        return replace(
            self, task=task, adapter=adapter, options=self.options and replace(self.options, goal=goal)
        )

    def with_threshold(self, threshold: float) -> Self:
        """Flag the rows whose probability is above a threshold.

        Parameters
        ----------
        threshold : float

        Returns
        -------
        Model
        """
        return replace(self, task=self.task.with_threshold(threshold))

    def with_history(self, source: Source, **flags: Any) -> Self:
        """Add the rows of an event log since the fit to its history. They are saved with the model.

        Later rows see them at once, and `update` learns from them. A row that is given again counts once.

        Parameters
        ----------
        source : source
            The rows, with their labels where those are known.
        **flags
            The options of `read_table`.

        Returns
        -------
        Model
        """
        return self._continued(source, flags, is_kept=True)

    def predict(
        self,
        source: Source,
        top: int | None = None,
        *,
        sort: bool = False,
        executor: predict.Predictor | None = None,
        output_folder: str | os.PathLike[str] | None = None,
        **flags: Any,
    ) -> predict.Predictions:
        """Give each row its prediction, its probabilities or its score, and whether it is unusual.

        Parameters
        ----------
        source : source
        top : int, default=None
            Keep only so many of the riskiest rows, riskiest first.
        sort : bool, default=False
            Put the riskiest rows first.
        executor : rarekin.cluster.Executor, default=None
            Predict on its cluster.
        output_folder : str or path-like, default=None
            With an executor: the workers write the results into this new folder, as Parquet files.
        **flags

        Returns
        -------
        Predictions
            Its `batches()` take constant memory.
        """
        folder = None if output_folder is None else Path(output_folder)
        return predict.predict(*self._prepared(source, flags), top, sort, executor, folder)

    def review(
        self,
        source: Source,
        top: int = LISTED_BY_DEFAULT,
        amount: str | None = None,
        *,
        audit: int = 0,
        per: str | None = None,
        all: bool = False,
        **flags: Any,
    ) -> review.ReviewList:
        """List the riskiest undecided cases, with reasons, similar past cases and an empty `verdict`.

        Parameters
        ----------
        source : source
        top : int, default=50
        amount : str, default=None
            A column of what is at stake. Ranks by the risk times this.
        audit : int, default=0
            Add so many rows at random, whose verdicts show what the list misses.
        per : str, default=None
            List one row for each value of this column: its latest under a horizon, and else its riskiest.
        all : bool, default=False
            Also list the cases whose label the model has.
        **flags

        Returns
        -------
        ReviewList
        """
        return review.review(*self._prepared(source, flags), top, amount, audit, per, all)

    def explain(
        self, source: Source, rows: object = (), n: int = 5, *, top: int | None = None, **flags: Any
    ) -> explain.Explanations:
        """Set each row beside past rows of each class.

        Parameters
        ----------
        source : source
        rows : id or sequence of ids, default=()
            The rows' ids, or their numbers from 1 if there are no ids. By default, all.
        n : int, default=5
            How many past rows of each class.
        top : int, default=None
            Explain only so many of the riskiest rows.
        **flags

        Returns
        -------
        Explanations
        """
        return explain.explain(*self._prepared(source, flags), _texts(rows), n, top)

    def evaluate(
        self,
        source: Source,
        labels: Source | None = None,
        *,
        target: Names = None,
        top: int | None = None,
        amount: str | None = None,
        by: str | None = None,
        **flags: Any,
    ) -> Evaluation:
        """Score the model on newly labelled rows, beside what `fit` promised.

        Parameters
        ----------
        source : source
        labels : source, default=None
            Take the outcomes from this table, by each row's id. It may be a review list with verdicts.
        target : str, default=None
            The column of outcomes, if it is not named as in training.
        top : int, default=None
            Take so many of the riskiest rows as the flagged ones.
        amount : str, default=None
            A column of what is at stake. Adds the money caught and missed.
        by : str, default=None
            Give the figures for each value of this column, with intervals.
        **flags

        Returns
        -------
        Evaluation
        """
        if top is not None and (flags.get("goal"), flags.get("threshold")) != (None, None):
            raise RarekinError(
                f"{option('top')} decides which rows are flagged, so it can't go with {option('goal')} or "
                f"{option('threshold')}."
            )
        return evaluate.evaluate(*self._prepared(source, flags), _texts(target), labels, top, amount, by)

    def drift(self, source: Source, **flags: Any) -> drift.DriftReport:
        """Check whether new rows still resemble the training rows. It needs no labels.

        Parameters
        ----------
        source : source
        **flags

        Returns
        -------
        DriftReport
        """
        return drift.drift(*self._prepared(source, flags))

    def update(
        self,
        source: Source | None = None,
        labels: Source | None = None,
        forget: object = (),
        *,
        report: bool = False,
        **flags: Any,
    ) -> update.UpdateResult[Self]:
        """Add rows or verdicts, or forget rows, and fit again with the same options and the same question.

        Parameters
        ----------
        source : source, default=None
            New rows. One that the model has already replaces the old one.
        labels : source, default=None
            Take the outcomes from this table, by each row's id. It may be a review list with verdicts.
        forget : id or sequence of ids, default=()
            Remove these ids' rows or, given as "COLUMN=VALUE", all rows with that value.
        report : bool, default=False
            As for `fit`.
        **flags
            The options of `read_table`.

        Returns
        -------
        UpdateResult
            Its `model` is the new one. This one is unchanged.
        """
        options = ReadOptions(**flags)
        sources = [] if source is None else as_sources(source, options)
        return update.update(self, sources, labels, _texts(forget), options, report)

    def __repr__(self) -> str:
        method = self.method or type(self.adapter.final).__name__
        return f"Model({method!r}, targets={self.targets}, {len(self.inputs)} columns)"

    def _continued(self, source: Source, flags: dict[str, Any], is_kept: bool) -> Self:
        rows = as_source(source, ReadOptions(**flags))
        history = continued(self.history, rows, self.id, is_kept)
        return replace(self, history=history, access=Access.shared_by([self.access, rows.access]))

    def _prepared(self, source: Source, flags: dict[str, Any]) -> tuple[Self, list[TableSource]]:
        goal, threshold, history = (flags.pop(name, None) for name in ("goal", "threshold", "history"))
        if goal is not None and threshold is not None:
            raise RarekinError(
                f"A goal sets the threshold, so give {option('goal')} or {option('threshold')}, not both."
            )
        model = self if goal is None else self.with_goal(goal)
        model = model if threshold is None else model.with_threshold(threshold)
        model = model if history is None else model._continued(history, flags, is_kept=False)
        return model, as_sources(source, ReadOptions(**flags)) if flags else as_sources(source)


def fit(
    source: Source,
    target: Names = None,
    *,
    positive: object = None,
    id: str | None = None,
    drop: Names = None,
    keep: Names = None,
    group: str | None = None,
    time: str | None = None,
    entity: Names = None,
    label_delay: str | float | None = None,
    horizon: str | float | None = None,
    weight: str | None = None,
    base_rate: float | None = None,
    method: str = DEFAULT_METHOD,
    goal: str | None = None,
    set: Mapping[str, Any] | None = None,
    auto: bool = True,
    seed: int = 0,
    report: bool = False,
    executor: Mapper | None = None,
    **flags: Any,
) -> fitting.FitResult[Model]:
    """Learn from a table, and say what to expect on new rows.

    The target decides what is learned: classes, amounts or, where most labels are blank or there is no
    target, which rows are suspect.

    Parameters
    ----------
    source : path, table, list of dicts, File, Sql, or a list of those
        Several tables need the same columns.
    target : str, default=None
        The column to predict.
    positive : label, default=None
        The class to find, against all others. By default, the rarer of two.
    id : str, default=None
        The column that names each row. It is not learned from.
    drop, keep : str or sequence of str, default=None
        Columns to leave out; and to learn from though they look like leaks or serial numbers.
    group : str, default=None
        Rows that share this column's value are held out together.
    time : str, default=None
        The column by which to validate forwards. By default, the date of record, if there is one.
    entity : str or sequence of str, default=None
        With `time`: learn from the earlier rows of each card, machine or customer.
    label_delay : str or float, default=None
        With `entity`: also learn from earlier labels, once they are this old, such as "7d".
    horizon : str or float, default=None
        With `entity`: predict whether a positive row of the first entity follows within this time.
    weight : str, default=None
        A column that says how many times each row counts.
    base_rate : float, default=None
        The positive class's share of new rows, if this table was thinned.
    method : str, default="rare"
        Such as "knn" or "dnn".
    goal : str, default=None
        What the threshold aims at, such as "f1" or "recall=0.9".
    set : dict, default=None
        Parameters of the method.
    auto : bool, default=True
        Find the date of record, repeated customers and leaks without being told.
    seed : int, default=0
    report : bool, default=False
        Make an estimate even where that takes another fit of a long table.
    executor : rarekin.cluster.Executor, default=None
        Pass over the rows on its cluster.
    **flags
        The options of `read_table`.

    Returns
    -------
    FitResult
        With the `model`, its `estimate`, and the `choices` that were made.

    See Also
    --------
    Model : What a model does.
    write_report : Makes a page of the result.

    Examples
    --------
    >>> from rarekin import datasets
    >>> fit(datasets.path("wine"), "class", method="knn").estimate.quality.auc.value > 0.95
    True
    """
    roles = Roles(
        targets=_texts(target),
        positive=None if positive is None else as_string(positive),
        id=id,
        drop=_texts(drop),
        group=group,
        time=time,
        weight=weight,
        entities=_texts(entity),
    )
    options = FitOptions(
        method=method,
        goal=goal,
        settings=dict(set or {}),
        seed=seed,
        base_rate=base_rate,
        label_delay=None if label_delay is None else str(label_delay),
        horizon=None if horizon is None else str(horizon),
        keep=_texts(keep),
        auto=auto,
    )
    return fitting.fit(Model, as_sources(source, ReadOptions(**flags)), roles, options, executor, report)


def _texts(given: Any) -> list[str]:
    """One name or id, or several."""
    if given is None:
        return []
    return list(
        map(as_string, given if isinstance(given, Iterable) and not isinstance(given, str) else [given])
    )
