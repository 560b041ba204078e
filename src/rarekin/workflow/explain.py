"""The training samples that vote for each query, or that are similar to it, a few queries at a time.

Queries travel as one frame: their predictions, and in a last column their features as a struct, since those
may have any names.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.core import progress
from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import IDS_IN_A_HINT, did_you_mean
from rarekin.core.notes import option
from rarekin.tables.read import Batch
from rarekin.workflow.model import TableModel
from rarekin.workflow.predict import ids_and_features, predict_frame, riskiest, unique_name
from rarekin.workflow.reasons import Reason, Reasoner
from rarekin.workflow.similar import SimilarCases, similar_cases

COLUMNS_NAMED = 3
# What is explained at once: at most so many queries, and so many cells of results.
MAX_QUERIES, MAX_CELLS = 1_000, 2_000_000


@dataclass(frozen=True, eq=False)
class Explanation:
    """In its frames, `query` indexes the rows that are explained, and `row` the training samples."""

    model: TableModel
    features: pl.DataFrame
    predictions: pl.DataFrame
    pairs: pl.DataFrame  # query, row, weight and, as far as the method has them, label and distance.
    near_in: pl.DataFrame | None  # query, column, weight: the columns that made the samples near.

    def table(self) -> pl.DataFrame:
        """For each query a line of its own values, and under it a line for each of its training samples."""
        own = self.predictions
        if self.near_in is not None:
            columns = self.near_in.group_by("query").agg(pl.col("column").head(COLUMNS_NAMED).str.join(", "))
            by_query = dict(columns.iter_rows())
            own = own.with_columns(near_in=pl.Series(map(by_query.get, range(len(own))), dtype=pl.String))
        neighbors = self.pairs.drop("query", "row")
        neighbors.insert_column(0, past_ids(self.model, self.pairs["row"]).alias("neighbour"))
        ids = own.to_series(0).alias(unique_name(own.columns[0], [*own.columns[1:], *neighbors.columns]))

        # Joined by position, since the user's columns may have any names. A null index gives an empty line.
        query = np.concatenate([np.arange(len(own)), self.pairs["query"].to_numpy()])
        order = pl.Series(np.argsort(query, kind="stable"))
        is_query = order < len(own)
        parts = [
            ids.gather(query[order]).to_frame(),
            neighbors[(order - len(own)).set(is_query, None)],
            own[:, 1:][order.set(~is_query, None)],
        ]
        taken = [name for part in parts for name in part.columns]
        values = pl.concat([self.features, self._neighbor_values()], how="diagonal_relaxed")
        parts.append(values[order].rename(lambda name: unique_name(name, taken)))
        return pl.DataFrame([column for part in parts for column in part])

    def _neighbor_values(self) -> pl.DataFrame:
        model = self.model
        if model.training is None:
            return self.features.clear(len(self.pairs))
        shown = model.features + ([] if model.labels else model.targets)
        return model.training.at(self.pairs["row"]).frame[shown]


class Evidence(NamedTuple):
    """All that can be said of one query. A regressor gives no reasons and no fact."""

    features: pl.DataFrame
    reasons: list[Reason]
    similar: SimilarCases
    unusual: str | None


def gather_evidence(
    model: TableModel, reasoner: Reasoner, features: pl.DataFrame, n_reasons: int
) -> list[Evidence]:
    """For each row, with its main reasons and its `n_reasons` strongest."""
    novelty, n_rows = model.novelty, len(features)
    is_unusual = np.zeros(n_rows, bool) if novelty is None else novelty.is_unusual(features)
    reasons = reasoner.reasons(features, n_reasons) if model.labels else repeat([], n_rows)
    parts = zip(features.iter_slices(1), reasons, similar_cases(model, features), is_unusual, strict=True)
    return [
        Evidence(row, why, similar, novelty.why_unusual(row) if novelty and unusual else None)
        for row, why, similar, unusual in parts
    ]


def past_ids(model: TableModel, rows: pl.Series) -> pl.Series:
    """The ids, or else the numbers, of the training samples at these positions."""
    if model.training is None:
        return rows + 1
    samples = model.training.at(rows)
    return pl.Series(samples.numbers) if model.id is None else samples.frame[model.id]


def features_of(queries: pl.DataFrame) -> pl.DataFrame:
    return queries.to_series(-1).struct.unnest()


def select_queries(
    model: TableModel, batches: Iterable[Batch], ids: Sequence[str], top: int | None
) -> Iterable[pl.DataFrame]:
    """The rows with these ids, or all if there are none; with `top`, only the riskiest of those."""
    if not model.adapter.explains:
        raise RarekinError(
            f"The answers of {model.method or type(model.adapter.final).__name__} don't rest on single "
            f"training rows, so there are none to show. Fit with another {option('method')}, such as rare."
        )
    parts = (ids_and_features(model, batch) for batch in batches)
    queries = (_as_queries(model, *part) for part in ([_rows_with_ids(parts, ids)] if ids else parts))
    return queries if top is None else [riskiest(model, queries, top)]


def explain_in_chunks(model: TableModel, queries: pl.DataFrame, n: int) -> Iterator[Explanation]:
    """Explanations whose size is bounded, however many queries and classes there are."""
    n_lines = 1 + n * max(len(model.labels), 1)
    if model.training is not None:
        n_lines = min(n_lines, 1 + len(model.training.numbers))
    cells = n_lines * (queries.width + len(model.features)) + (model.adapter.n_neighbors or 0)
    with progress.task("Explaining", len(queries)) as advance:
        for chunk in queries.iter_slices(min(max(MAX_CELLS // cells, 1), MAX_QUERIES)):
            with progress.watched_by(None):
                explanation = explain(model, chunk, n)
            yield explanation
            advance(len(chunk))


def explain(model: TableModel, queries: pl.DataFrame, n: int) -> Explanation:
    """Each query's `n` heaviest training samples of each class."""
    adapter, features = model.adapter, features_of(queries)
    X = adapter.transform(features)
    pairs = adapter.final.explain(X, n=n)
    if adapter.n_neighbors is not None:
        pairs = _with_distances(pairs, *adapter.final.kneighbors(X))
    near_in = adapter.final.explain_columns(X) if adapter.explains_columns else None
    if model.training is not None:
        features = model.training.with_same_dtypes(features)
    return Explanation(model, features, queries[:, :-1], pairs, near_in)


def _as_queries(model: TableModel, ids: pl.Series, features: pl.DataFrame) -> pl.DataFrame:
    predictions = predict_frame(model, ids, features)
    return predictions.hstack([features.to_struct(unique_name("features", predictions.columns))])


def _with_distances(pairs: pl.DataFrame, distances: Floats, nearest: Integers) -> pl.DataFrame:
    query = np.repeat(np.arange(len(nearest)), nearest.shape[1])
    found = pl.DataFrame({"query": query, "row": nearest.ravel(), "distance": distances.ravel()})
    pairs = pairs.join(found, on=["query", "row"], how="left", maintain_order="left")
    # A neighbour that is not among the k nearest is tied with the last of them.
    pairs = pairs.with_columns(
        pairs["distance"].fill_null(pl.Series(distances[:, -1]).gather(pairs["query"]))
    )
    return pairs.sort("query", -pl.col("weight"), "distance", maintain_order=True)


def _rows_with_ids(
    parts: Iterable[tuple[pl.Series, pl.DataFrame]], wanted: Sequence[str]
) -> tuple[pl.Series, pl.DataFrame]:
    """In the order asked. Case and stray spaces are forgiven when no id matches exactly."""
    keys = _folded(pl.Series(wanted)).to_list()
    found_ids, found_rows, n_rows = [], [], 0
    first_ids: list[str] = []
    for ids, rows in parts:
        matching = _folded(ids).is_in(keys)
        found_ids.append(ids.filter(matching))
        found_rows.append(rows.filter(matching))
        first_ids += ids.drop_nulls().head(IDS_IN_A_HINT - len(first_ids)).to_list()
        n_rows += len(ids)

    ids = pl.concat(found_ids)
    order: list[int] = []
    for typed, key in zip(wanted, keys, strict=True):
        indices = (ids.cast(pl.String) == typed).arg_true().to_list()
        indices = indices or (_folded(ids) == key).arg_true().to_list()
        if not indices:
            numbered = f" Rows are numbered from 1 to {n_rows:,}."
            hint = did_you_mean(typed, first_ids) if ids.dtype == pl.String else numbered
            raise RarekinError(f"The table has no {ids.name} {typed!r}.{hint}")
        order += indices
    order = list(dict.fromkeys(order))
    return ids.gather(order), pl.concat(found_rows)[order]


def _folded(ids: pl.Series) -> pl.Series:
    return ids.cast(pl.String).str.strip_chars().str.to_lowercase()
