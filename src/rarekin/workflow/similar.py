"""The past cases to set beside a row, and one plain fact about them.

For a method that votes they are its voters. Otherwise they are the nearest training samples whatever their
labels, and have no say in the risk.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.arrays import Floats, Integers
from rarekin.errors import format_share
from rarekin.workflow.model import TableModel

N_SIMILAR = 20
_MAX_PAIRS = 2_000_000  # Of a query and a training sample, at once.
_BARE_LABELS = {"yes", "no", "true", "false"}


class SimilarCases(NamedTuple):
    rows: (
        pl.DataFrame
    )  # At most N_SIMILAR, the nearest or heaviest first: row, label and, for a vote, weight.
    fact: str


def similar_cases(model: TableModel, features: pl.DataFrame) -> Iterator[SimilarCases]:
    """For each row of `features` in turn."""
    adapter, training = model.adapter, model.training
    if not (adapter.explains and model.labels):
        yield from [SimilarCases(pl.DataFrame(schema={"row": pl.Int64, "label": pl.String}), "")] * len(
            features
        )
    elif adapter.votes:
        share = None if training is None else training.totals.rows[model.rarest] / training.n_rows
        for chunk in features.iter_slices(
            1 + _MAX_PAIRS // (len(training.frame) if training else _MAX_PAIRS // 8)
        ):
            pairs = adapter.final.explain(adapter.transform(chunk), n=None)
            for query in range(len(chunk)):
                voters = pairs.filter(query=query).drop("query")
                n_rare = int((voters["label"] == model.labels[model.rarest]).sum())
                whom = (
                    f"the {len(voters):,} past cases that vote"
                    if len(voters) != 1
                    else "the one past case that votes"
                )
                yield SimilarCases(voters.head(N_SIMILAR), _fact(model, n_rare, whom, share))
    else:
        positions, codes, counts = _kept_rows(model)
        is_rare, labels = codes == model.rarest, pl.Series("label", model.labels)
        for rows in adapter.similar_rows(features, N_SIMILAR):
            kept = np.searchsorted(positions, rows)
            n_rare, n_rows = round(counts[kept] @ is_rare[kept]), round(counts[kept].sum())
            whom = f"the {'roughly ' * (n_rows != len(rows))}{n_rows:,} most similar past cases"
            found = pl.DataFrame({"row": rows, "label": labels.gather(codes[kept])})
            yield SimilarCases(found, _fact(model, n_rare, whom, counts @ is_rare / counts.sum()))


def _kept_rows(model: TableModel) -> tuple[Integers, Integers, Floats]:
    """The training samples' positions and classes, and how many of the table's rows each stands for."""
    if (training := model.training) is None:
        codes, sample, weights = (
            model.adapter.sample_codes,
            model.adapter.sample,
            model.adapter.sample_weights,
        )
        assert codes is not None
        assert weights is not None
        return (
            (np.arange(len(codes)), codes, np.ones(len(codes)))
            if sample is None
            else (sample, codes, weights)
        )
    assert training.codes is not None
    # Only the draw is undone, not the user's weights or base rate: the fact is about rows.
    own = 1 if model.roles.weight is None else training.frame[model.roles.weight].cast(pl.Float64).to_numpy()
    counts = training.weights / own
    counts *= training.totals.rows[training.codes] / np.bincount(training.codes, counts)[training.codes]
    return (
        np.arange(len(counts)) if training.positions is None else training.positions,
        training.codes,
        counts,
    )


def _fact(model: TableModel, n_rare: int, whom: str, share: float | None) -> str:
    label, was = str(model.labels[model.rarest]), "was" if n_rare == 1 else "were"
    is_bare = label.lower() in _BARE_LABELS or len(label) == 1 or not any(map(str.isalpha, label))
    what = f"had {model.targets[0] if model.targets else 'class'} = {label}" if is_bare else f"{was} {label}"
    return f"{n_rare:,} of {whom} {what}" + (
        "" if share is None else f", against {format_share(share)} of all"
    )
