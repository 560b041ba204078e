"""The past cases to set beside a row, and one plain fact about them.

For a method that votes they are its voters. Otherwise they are the nearest training samples whatever their
labels, and have no say in the risk.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Floats
from rarekin.core.formatting import format_share
from rarekin.workflow.model import TableModel, TrainingRows

N_SIMILAR = 20
_MAX_PAIRS = 2_000_000  # Of a query and a training sample, at once.
_ROWS_IF_UNKNOWN = 250_000  # The training samples of a model from Python, for that bound.
_BARE_LABELS = {"yes", "no", "true", "false"}


class SimilarCases(NamedTuple):
    rows: pl.DataFrame  # At most N_SIMILAR, the nearest or heaviest first: row, label, and a vote's weight.
    fact: str


def similar_cases(model: TableModel, features: pl.DataFrame) -> Iterator[SimilarCases]:
    """For each row of `features` in turn."""
    if model.adapter.explains and model.labels:
        return _voters(model, features) if model.adapter.votes else _nearest(model, features)
    return repeat(SimilarCases(pl.DataFrame(schema={"row": pl.Int64, "label": pl.String}), ""), len(features))


def row_counts(model: TableModel, training: TrainingRows) -> Floats:
    """How many of the table's rows each kept one stands for, whatever the user's weights or base rate."""
    assert training.codes is not None
    counts, codes = training.weights, training.codes
    if model.roles.weight is not None:
        counts = counts / training.frame[model.roles.weight].cast(pl.Float64).to_numpy()
    return np.asarray(counts * training.totals.rows[codes] / np.bincount(codes, counts)[codes])


def were_rare(model: TableModel, is_one: bool = False) -> str:
    """`were fraud` or, for a label that says nothing by itself, `had fraud = 1`."""
    label = str(model.labels[model.rarest])
    if label.lower() in _BARE_LABELS or len(label) == 1 or not any(map(str.isalpha, label)):
        return f"had {model.targets[0] if model.targets else 'class'} = {label}"
    return f"{'was' if is_one else 'were'} {label}"


def _voters(model: TableModel, features: pl.DataFrame) -> Iterator[SimilarCases]:
    adapter, training, rare = model.adapter, model.training, model.labels[model.rarest]
    share = None if training is None else training.totals.rows[model.rarest] / training.n_rows
    for chunk in features.iter_slices(1 + _MAX_PAIRS // (training.n_rows if training else _ROWS_IF_UNKNOWN)):
        pairs = adapter.final.explain(adapter.transform(chunk), n=None)
        for query in range(len(chunk)):
            voters = pairs.filter(query=query).drop("query")
            whom = "one past case that votes" if len(voters) == 1 else f"{len(voters):,} past cases that vote"
            fact = _fact(model, int((voters["label"] == rare).sum()), whom, share)
            yield SimilarCases(voters.head(N_SIMILAR), fact)


def _nearest(model: TableModel, features: pl.DataFrame) -> Iterator[SimilarCases]:
    adapter, training = model.adapter, model.training
    if training is None:
        positions, codes = adapter.sample, adapter.sample_codes
        counts = None if positions is None else adapter.sample_weights
    else:
        positions, codes, counts = training.positions, training.codes, row_counts(model, training)
    assert codes is not None
    counts = np.ones(len(codes)) if counts is None else counts
    is_rare, labels = codes == model.rarest, pl.Series("label", model.labels)
    share = counts @ is_rare / counts.sum()
    for rows in adapter.similar_rows(features, N_SIMILAR):
        kept = rows if positions is None else np.searchsorted(positions, rows)
        n_rare, n_rows = round(counts[kept] @ is_rare[kept]), round(counts[kept].sum())
        whom = f"{'roughly ' * (n_rows != len(rows))}{n_rows:,} most similar past cases"
        found = pl.DataFrame({"row": rows, "label": labels.gather(codes[kept])})
        yield SimilarCases(found, _fact(model, n_rare, whom, share))


def _fact(model: TableModel, n_rare: int, whom: str, share: float | None) -> str:
    against = "" if share is None else f", against {format_share(share)} of all"
    return f"{n_rare:,} of the {whom} {were_rare(model, n_rare == 1)}{against}"
