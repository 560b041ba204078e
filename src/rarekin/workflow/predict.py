"""`predict`: turns rows into the table of predictions, one batch at a time."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol, Self

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.notes import option
from rarekin.tables.read import Batch
from rarekin.tables.sources import FEW_ROWS, TableSource, access_of
from rarekin.tables.write import RESULTS, Sheet, unique_name
from rarekin.workflow import reading
from rarekin.workflow.drift import DriftMonitor
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.passes import Mapper
from rarekin.workflow.results import Result, Stream
from rarekin.workflow.tasks import PREDICTION

UNUSUAL = "unusual"
_MAX_EXAMPLES = 3
_MAX_TOP = 2**31 - 1


class PredictionCounts:
    """Running counts over batches of predictions."""

    def __init__(self) -> None:
        self.rows = self.unusual = 0
        self.predicted: Counter[Any] = Counter()  # How many rows were given each class.
        self.examples: list[tuple[str, pl.DataFrame]] = []  # The first few unusual rows' names and features.
        self.drift = DriftMonitor()

    def predict(self, model: FittedModel, batch: Batch) -> pl.DataFrame:
        """The batch's predictions, which are counted on the way."""
        ids, features = reading.ids_and_features(model, batch)
        predictions = predict_frame(model, ids, features)
        self.rows += len(predictions)
        if batch.start or batch.share < 1 or len(ids) > FEW_ROWS:
            self.drift.add(batch)
        if model.task.rule is not None:
            decisions = predictions[PREDICTION]
            self.predicted.update(
                dict(decisions.value_counts().iter_rows()) if len(ids) > 100 else decisions.to_list()
            )
        if model.novelty is not None and predictions[UNUSUAL].any():
            unusual = predictions[UNUSUAL].arg_true()
            self.unusual += len(unusual)
            for row in unusual.head(_MAX_EXAMPLES - len(self.examples)):
                self.examples.append((f"{predictions.columns[0]} {ids[row]}", features[[row]]))
        return predictions

    def merge(self, later: Self) -> None:
        self.rows += later.rows
        self.drift.merge(later.drift)
        self.unusual += later.unusual
        self.predicted.update(later.predicted)
        self.examples = [*self.examples, *later.examples][:_MAX_EXAMPLES]


class Predictor(Mapper, Protocol):
    """An executor that also predicts, as `PredictionCounts.predict` does for each batch."""

    def predictions(
        self, model: FittedModel, source: TableSource, counts: PredictionCounts, folder: Path | None
    ) -> Iterator[pl.DataFrame]:
        """With a `folder`, they are written there instead."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictions(Result):
    """Each row's id, its prediction and probabilities or its score, and whether it is unusual."""

    model: FittedModel
    stream: Stream[pl.DataFrame, PredictionCounts]

    def batches(self) -> Iterator[pl.DataFrame]:
        """Give the table in parts, in constant memory.

        Returns
        -------
        iterator of polars.DataFrame
        """
        return iter(self.stream)

    def table(self) -> pl.DataFrame:
        parts = self.stream.kept()
        return parts[0] if len(parts) == 1 else pl.concat(parts or [pl.DataFrame()], how="vertical_relaxed")

    @property
    def counts(self) -> PredictionCounts:
        """The `rows`, how many are `unusual`, and how many were `predicted` to be of each class."""
        return self.stream.summary

    def _sheets(self, is_workbook: bool) -> Iterator[tuple[pl.DataFrame, Sheet]]:
        return ((batch, RESULTS) for batch in self.stream)


def predict(
    model: FittedModel,
    sources: Sequence[TableSource],
    top: int | None,
    sort: bool,
    executor: Predictor | None,
    folder: Path | None,
) -> Predictions:
    if folder is not None and (executor is None or sort or top):
        raise RarekinError(
            f"{option('output_folder')} needs {option('executor')}, and can't go with {option('sort')} or "
            f"{option('top')}."
        )
    if executor is not None and sources[1:]:
        raise RarekinError(f"{option('executor')} takes one table at a time.")
    top, messages = checked_count("top", top), list[str]()

    def make() -> Generator[pl.DataFrame, None, PredictionCounts]:
        counts = PredictionCounts()
        if executor is None:
            parts: Iterable[pl.DataFrame] = (
                counts.predict(model, batch) for batch in reading.batches(model, sources)
            )
        else:
            parts = executor.predictions(model, sources[0], counts, folder)
        yield from [riskiest(model, parts, top)] if sort or top else parts
        counts.drift.note(model)
        return counts

    return Predictions(
        model=model,
        stream=Stream(make, messages),
        notes=messages,
        source=reading.name_of(sources),
        access=access_of(sources),
    )


def predict_frame(model: FittedModel, ids: pl.Series, features: pl.DataFrame) -> pl.DataFrame:
    """The id, the task's predictions, and whether the row is unlike the training rows."""
    columns = model.task.predictions(model.adapter, features)
    if model.novelty is not None:
        columns.append(pl.Series(UNUSUAL, model.novelty.is_unusual(features)))
    return pl.DataFrame([ids.alias(unique_name(ids.name, [column.name for column in columns])), *columns])


def noting_drift(model: FittedModel, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same batches, and after them one note if an important column has moved."""
    # The table's other columns may differ between batches.
    monitor, columns = DriftMonitor(), list(dict.fromkeys([*model.features, *model.log_keys]))
    for batch in batches:
        monitor.add(batch._replace(frame=batch.frame[columns]))
        yield batch
    monitor.note(model)


def score_index(model: FittedModel) -> int:
    """Which column of the predictions ranks the rows."""
    return 1 + model.task.rank_column


def riskiest(model: FittedModel, batches: Iterable[pl.DataFrame], top: int | None) -> pl.DataFrame:
    """The predictions by falling score, equals in input order. With `top`, memory holds only those."""

    def ranked(frames: list[pl.DataFrame]) -> pl.DataFrame:
        score = pl.nth(score_index(model))
        return (
            pl.concat(frames, how="vertical_relaxed")
            .sort(score, descending=True, maintain_order=True)
            .slice(0, top)
        )

    kept: list[pl.DataFrame] = []
    for batch in batches:
        kept = [*kept, batch] if top is None else [ranked([*kept, batch])]
    return ranked(kept)


def checked_count(name: str, count: int | None, least: int = 1) -> int | None:
    """More than any table has means all."""
    if count is not None and (not isinstance(count, Integral) or count < least):
        raise RarekinError(f"{option(name)} takes a whole number of at least {least}; got {count!r}.")
    return count if count is None else min(int(count), _MAX_TOP)
