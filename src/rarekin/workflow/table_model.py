"""A fitted estimator together with what it must remember of its table."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import is_classifier

from rarekin import progress
from rarekin.estimators.labels import positive_class
from rarekin.estimators.rare.held_out import HeldOut
from rarekin.notes import note
from rarekin.tables.options import ReadOptions
from rarekin.tables.reading import Batch, read_batches
from rarekin.tables.record import Reading
from rarekin.workflow.familiarity import Familiarity
from rarekin.workflow.past_rows import PastRows


@dataclass(frozen=True, eq=False)
class TableModel:
    """A model that was saved from Python has only the first three fields, and perhaps `positive`."""

    estimator: Any
    features: list[str]
    reading: Reading  # Of the features, the id and the targets.
    positive: int | None = None  # A place in `labels`, when there are two of them.
    method: str | None = None
    targets: list[str] = field(default_factory=list)
    id: str | None = None
    rest: str | None = None  # The label that stands for all but the positive one, if several were merged.
    past: PastRows | None = None
    familiarity: Familiarity | None = None
    # For a method with no goals of its own: its scores of rows that it had not seen.
    held_out: HeldOut | None = None
    # Either of these takes the place of the estimator's own way of deciding.
    threshold: float | None = None
    factors: NDArray[np.float64] | None = None
    aimed_at: str | None = None  # The goal that either was set for.

    @property
    def final(self) -> Any:
        return last_step(self.estimator)

    @property
    def labels(self) -> list[Any]:
        """The classes; none for a model that predicts numbers."""
        return list(self.final.classes_.tolist()) if is_classifier(self.final) else []

    @property
    def rarest(self) -> int:
        """The class by which rows are ranked."""
        if self.positive is not None:
            return self.positive
        if self.past is None or self.past.codes is None:
            return self.labels.index(getattr(self.final, "pos_label_", self.labels[-1]))
        return positive_class(self.final.classes_, np.bincount(self.past.codes).astype(np.float64))

    @property
    def cut(self) -> float | None:
        """The probability of the positive class above which a row is flagged, if that is how it decides."""
        if self.threshold is not None or self.positive is None:
            return self.threshold
        return float(getattr(self.final, "threshold_", 0.5))

    @property
    def goal(self) -> str | None:
        if self.threshold is not None or self.factors is not None:
            return self.aimed_at
        return str(self.final.goal) if has_goals(self.estimator) else None

    def final_input(self, features: pl.DataFrame) -> Any:
        has_earlier_steps = len(getattr(self.estimator, "steps", ())) > 1
        return self.estimator[:-1].transform(features) if has_earlier_steps else features

    def probabilities(self, features: pl.DataFrame) -> NDArray[np.float64]:
        return np.asarray(self.estimator.predict_proba(features), dtype=np.float64)

    def values(self, features: pl.DataFrame) -> NDArray[np.float64]:
        return np.asarray(self.estimator.predict(features), dtype=np.float64).reshape(len(features), -1)

    def decide(self, probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
        """Each row's place in `labels`."""
        if self.threshold is not None:
            return np.where(probabilities[:, self.rarest] > self.threshold, self.rarest, 1 - self.rarest)
        if hasattr(self.final, "decide"):
            return np.asarray(np.searchsorted(self.final.classes_, self.final.decide(probabilities)))
        return np.asarray(np.argmax(probabilities * (1 if self.factors is None else self.factors), axis=1))

    def batches(self, source: Path, options: ReadOptions) -> Iterator[Batch]:
        """A file's rows, read as the training table was, in constant memory where its format allows."""
        with progress.task("Predicting", 1) as advance:
            for batch in read_batches(source, self._reading_of_new_rows, options, optional=self._ids):
                if not batch.start:
                    self._note_a_missing_id(batch.frame)
                    self.note_if_learned_from(batch.frame)
                yield batch
                advance(batch.share)

    def note_if_learned_from(self, frame: pl.DataFrame) -> None:
        if self.past is not None and self.past.are_most_of(frame[self.features]):
            note(
                "Most of these rows are training rows. The model has seen their labels, so it will look "
                "better on them than on new rows."
            )

    @property
    def _ids(self) -> list[str]:
        return [] if self.id is None else [self.id]

    @property
    def _reading_of_new_rows(self) -> Reading:
        return self.reading.select(self._ids + self.features)

    def _note_a_missing_id(self, frame: pl.DataFrame) -> None:
        if self.id is not None and self.id not in frame.columns:
            note(f"The table has no id column {self.id!r}, so its rows are numbered instead.")


def last_step(estimator: Any) -> Any:
    return estimator[-1] if hasattr(estimator, "steps") else estimator


def encoder_of(estimator: Any) -> Any:
    """The `TableEncoder` that the raw columns go through, or None."""
    first = estimator[0] if hasattr(estimator, "steps") else estimator
    return first if hasattr(first, "treatments_") else getattr(first, "encoder_", None)


def has_goals(estimator: Any) -> bool:
    """Whether it holds rows out, estimates its quality and sets its threshold by itself."""
    return "goal" in last_step(estimator).get_params(deep=False)
