"""Turns rows into the table of predictions, one batch at a time."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from rarekin.workflow.table_model import TableModel

PREDICTION, UNUSUAL = "prediction", "unusual"


def predict_frame(model: TableModel, frame: pl.DataFrame, start: int = 0) -> pl.DataFrame:
    """The id, the prediction, each class's probability, and whether the row is unlike the training rows.

    `frame` has been read as the training table was, by `model.batches`. Without an id column the rows are
    numbered, and `start` is how many came before this batch.
    """
    return named_predictions(model, row_names(model, frame, start), frame[model.features])


def named_predictions(model: TableModel, names: pl.Series, features: pl.DataFrame) -> pl.DataFrame:
    if model.labels:
        probabilities = model.probabilities(features)
        answers = [pl.Series(PREDICTION, model.labels).gather(model.decide(probabilities))]
        answers += map(pl.Series, [f"p_{label}" for label in model.labels], probabilities.T)
    else:
        values = model.values(features).T
        several = [f"{PREDICTION}_{target}" for target in model.targets or range(1, len(values) + 1)]
        answers = list(map(pl.Series, several if several[1:] else [PREDICTION], values))
    if model.familiarity is not None:
        answers.append(pl.Series(UNUSUAL, model.familiarity.unusual(features)))
    return pl.DataFrame([names.alias(apart(names.name, [answer.name for answer in answers])), *answers])


def row_names(model: TableModel, frame: pl.DataFrame, start: int = 0) -> pl.Series:
    if model.id is not None and model.id in frame.columns:
        return frame[model.id]
    return pl.Series("row", np.arange(start + 1, start + len(frame) + 1, dtype=np.int64))


def risk_place(model: TableModel) -> int:
    """Which column of the predictions ranks the rows: the rare class's probability, or the first value."""
    return 2 + model.rarest if model.labels else 1


def riskiest(model: TableModel, batches: Iterable[pl.DataFrame], top: int | None) -> pl.DataFrame:
    """The predictions by falling risk, equals in input order. With `top`, memory holds no more than those."""

    def ranked(frames: list[pl.DataFrame]) -> pl.DataFrame:
        risk = pl.nth(risk_place(model))
        return pl.concat(frames).sort(risk, descending=True, maintain_order=True).slice(0, top)

    kept: list[pl.DataFrame] = []
    for batch in batches:
        kept = [*kept, batch] if top is None else [ranked([*kept, batch])]
    return ranked(kept)


def apart(name: str, taken: Iterable[str]) -> str:
    """A name for one of the user's columns that differs from the names that rarekin writes beside it."""
    folded = {other.casefold() for other in taken}
    while name.casefold() in folded:
        name += " (input)"
    return name
