"""The past cases to set beside a row, and one plain fact about them.

For a method that votes they are its voters. Otherwise they are the nearest training samples whatever their
labels, and have no say in the risk.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Integers
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.matching import NEW

N_SIMILAR = 20
_MAX_PAIRS = 2_000_000  # Of a query and a training sample, at once.
_ROWS_IF_UNKNOWN = 250_000  # The training samples of a model from Python, for that bound.


class SimilarCases(NamedTuple):
    rows: pl.DataFrame  # At most N_SIMILAR, the nearest or heaviest first: row, label, and a vote's weight.
    fact: str


def similar_cases(
    model: FittedModel, features: pl.DataFrame, own: Integers | None = None
) -> Iterator[SimilarCases]:
    """The cases for each row in turn. A training row, whose index is in `own`, is not its own case."""
    own = np.full(len(features), NEW) if own is None else own
    if model.adapter.explains and (model.labels or model.training or not model.adapter.votes):
        return (_voters if model.adapter.votes else _nearest)(model, features, own)
    return repeat(SimilarCases(pl.DataFrame(schema={"row": pl.Int64, "label": pl.String}), ""), len(features))


def _voters(model: FittedModel, features: pl.DataFrame, own: Integers) -> Iterator[SimilarCases]:
    adapter, training, task, usual = model.adapter, model.training, model.task, None
    if training is not None:
        usual = float(task.outcomes(task.past_labels(training)).mean())
    step = 1 + _MAX_PAIRS // (training.n_rows if training else _ROWS_IF_UNKNOWN)
    for start in range(0, len(features), step):
        pairs = adapter.final.explain(adapter.transform(chunk := features.slice(start, step)), n=None)
        if training is not None and "label" not in pairs.columns:
            pairs = pairs.insert_column(2, task.past_labels(training.at(pairs["row"])))
        for query, itself in enumerate(own[start : start + len(chunk)].tolist()):
            voters = pairs.filter(pl.col("row") != itself, query=query).drop("query")
            whom = "one past case that votes" if len(voters) == 1 else f"{len(voters):,} past cases that vote"
            fact = (
                task.describe_similar(task.outcomes(voters["label"]), np.ones(len(voters)), whom, usual)
                if len(voters)
                else ""
            )
            yield SimilarCases(voters.head(N_SIMILAR), fact)


def _nearest(model: FittedModel, features: pl.DataFrame, own: Integers) -> Iterator[SimilarCases]:
    training, task, summary = model.training, model.task, model.adapter.summary
    assert summary is not None
    if training is None:
        positions, labels = summary.positions, task.labels_of(summary.targets)
        counts = np.ones(len(labels)) if positions is None else summary.weights
    else:
        positions, labels, counts = (
            training.positions,
            task.past_labels(training),
            training.row_counts(model.roles.weight),
        )
    outcomes = task.outcomes(labels)
    usual = float(counts @ outcomes / counts.sum())
    for rows, itself in zip(
        model.adapter.similar_rows(features, N_SIMILAR + int((own != NEW).any())), own, strict=True
    ):
        kept = rows if positions is None else np.searchsorted(positions, rows)
        rows, kept = (each[kept != itself][:N_SIMILAR] for each in (rows, kept))
        n_rows = round(counts[kept].sum())
        whom = f"{'roughly ' * (n_rows != len(rows))}{n_rows:,} most similar past cases"
        fact = task.describe_similar(outcomes[kept], counts[kept], whom, usual) if len(rows) else ""
        yield SimilarCases(pl.DataFrame({"row": rows, "label": labels.gather(kept)}), fact)
