"""`explain`: the training samples that vote for each query or are similar to it, a few at a time.

Queries travel as one frame: their predictions, and in a last column their features as a struct, since those
may have any names.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.core import notes, progress
from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.files import Access
from rarekin.core.formatting import IDS_IN_A_HINT, did_you_mean
from rarekin.core.notes import option
from rarekin.tables.keys import id_keys
from rarekin.tables.read import Batch
from rarekin.tables.sources import TableSource, access_of
from rarekin.tables.write import RESULTS, Sheet, unique_name
from rarekin.workflow import reading
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.predict import checked_count, noting_drift, predict_frame, riskiest
from rarekin.workflow.reasons import Reason, Reasoner
from rarekin.workflow.results import Result, Stream
from rarekin.workflow.similar import SimilarCases, similar_cases

COLUMNS_NAMED = 3
KEPT_FOR_A_PAGE = 100  # Rows.
# What is explained at once: at most so many queries, and so many cells of results.
MAX_QUERIES, MAX_CELLS = 1_000, 2_000_000


@dataclass(frozen=True, eq=False)
class Explanation:
    """In its frames, `query` indexes the rows that are explained, and `row` the training samples."""

    model: FittedModel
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


class Explained(NamedTuple):
    n_rows: int
    queries: pl.DataFrame  # All of them in order or, of more than a page holds, the riskiest.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanations(Result):
    """For each asked row a line of its own values, and under it a line for each of its past rows."""

    model: FittedModel
    n: int
    stream: Stream[pl.DataFrame, Explained]

    def batches(self) -> Iterator[pl.DataFrame]:
        """Give the table in parts, in constant memory.

        Returns
        -------
        iterator of polars.DataFrame
        """
        return iter(self.stream)

    def table(self) -> pl.DataFrame:
        return pl.concat(self.stream.kept(), how="vertical_relaxed")

    @property
    def n_rows(self) -> int:
        """How many rows were explained."""
        return self.stream.summary.n_rows

    def _sheets(self, is_workbook: bool) -> Iterator[tuple[pl.DataFrame, Sheet]]:
        return ((batch, RESULTS) for batch in self.stream)


def explain(
    model: FittedModel, sources: Sequence[TableSource], ids: Sequence[str], n: int, top: int | None
) -> Explanations:
    top, n, messages = checked_count("top", top), checked_count("n", n) or 1, list[str]()

    def make() -> Generator[pl.DataFrame, None, Explained]:
        n_rows, kept = 0, list[pl.DataFrame]()
        for queries in select_queries(model, noting_drift(model, reading.batches(model, sources)), ids, top):
            n_rows, kept = n_rows + len(queries), [*kept, queries]
            if n_rows > KEPT_FOR_A_PAGE:
                kept = [riskiest(model, kept, KEPT_FOR_A_PAGE)]
            yield from map(Explanation.table, explain_in_chunks(model, queries, n))
        return Explained(n_rows, pl.concat(kept, how="vertical_relaxed"))

    access = Access.shared_by([model.access, access_of(sources)])
    return Explanations(
        model=model,
        n=n,
        stream=Stream(make, messages),
        notes=messages,
        source=reading.name_of(sources),
        access=access,
    )


class Evidence(NamedTuple):
    """All that can be said of one query."""

    features: pl.DataFrame
    reasons: list[Reason]
    similar: SimilarCases
    unusual: str | None


@notes.collected()  # Picked rows are unlike the usual ones, and their table has had its notes.
def gather_evidence(
    model: FittedModel,
    reasoner: Reasoner,
    features: pl.DataFrame,
    n_reasons: int,
    own: Integers | None = None,
) -> list[Evidence]:
    """For each row, with its main reasons and its `n_reasons` strongest."""
    novelty, n_rows = model.novelty, len(features)
    is_unusual = np.zeros(n_rows, bool) if novelty is None else novelty.is_unusual(features)
    reasons = reasoner.reasons(features, n_reasons)
    parts = zip(
        features.iter_slices(1), reasons, similar_cases(model, features, own), is_unusual, strict=True
    )
    return [
        Evidence(row, why, similar, novelty.why_unusual(row) if novelty and unusual else None)
        for row, why, similar, unusual in parts
    ]


def past_ids(model: FittedModel, rows: pl.Series) -> pl.Series:
    """The ids, or else the numbers, of the training samples at these positions."""
    if model.training is None:
        return rows + 1
    samples = model.training.at(rows)
    return pl.Series(samples.numbers) if model.id is None else samples.frame[model.id]


def features_of(queries: pl.DataFrame) -> pl.DataFrame:
    return queries.to_series(-1).struct.unnest()


def select_queries(
    model: FittedModel, batches: Iterable[Batch], ids: Sequence[str], top: int | None
) -> Iterable[pl.DataFrame]:
    """The rows with these ids, or all if there are none; with `top`, only the riskiest of those."""
    if not model.adapter.explains:
        raise RarekinError(
            f"The answers of {model.method or type(model.adapter.final).__name__} don't rest on single "
            f"training rows, so there are none to show. Fit with another {option('method')}, such as rare."
        )
    parts = (reading.ids_and_features(model, batch) for batch in batches)
    queries = (_as_queries(model, *part) for part in ([_rows_with_ids(parts, ids)] if ids else parts))
    return queries if top is None else [riskiest(model, queries, top)]


def explain_in_chunks(model: FittedModel, queries: pl.DataFrame, n: int) -> Iterator[Explanation]:
    """Explanations whose size is bounded, however many queries and classes there are."""
    n_lines = 1 + n * max(len(model.labels), 1)
    if model.training is not None:
        n_lines = min(n_lines, 1 + len(model.training.numbers))
    cells = n_lines * (queries.width + len(model.features)) + (model.adapter.n_neighbors or 0)
    with progress.task("Explaining", len(queries)) as advance:
        for chunk in queries.iter_slices(min(max(MAX_CELLS // cells, 1), MAX_QUERIES)):
            with progress.watched_by(None):
                explanation = explain_queries(model, chunk, n)
            yield explanation
            advance(len(chunk))


@notes.collected()
def explain_queries(model: FittedModel, queries: pl.DataFrame, n: int) -> Explanation:
    """Each query's `n` heaviest training samples of each class."""
    adapter, features = model.adapter, features_of(queries)
    X = adapter.transform(features)
    pairs = adapter.final.explain(X, n=n)
    if model.training is not None:  # An amount stands among the row's own values.
        pairs = pairs.drop("amount", strict=False)
    if adapter.detects and model.training is not None:
        pairs = pairs.with_columns(model.task.past_labels(model.training.at(pairs["row"])))
    if adapter.n_neighbors is not None:
        pairs = _with_distances(pairs, *adapter.final.kneighbors(X))
    near_in = adapter.final.explain_columns(X) if adapter.explains_columns else None
    if model.training is not None:
        features = model.training.with_same_dtypes(features)
    return Explanation(
        model=model, features=features, predictions=queries[:, :-1], pairs=pairs, near_in=near_in
    )


def _as_queries(model: FittedModel, ids: pl.Series, features: pl.DataFrame) -> pl.DataFrame:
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
    """In the order asked. Other spellings count when no id matches exactly."""
    keys = id_keys(pl.Series(wanted)).to_list()
    found_ids, found_rows, n_rows = [], [], 0
    first_ids: list[str] = []
    for ids, rows in parts:
        matching = id_keys(ids).is_in(keys)
        found_ids.append(ids.filter(matching))
        found_rows.append(rows.filter(matching))
        first_ids += ids.drop_nulls().head(IDS_IN_A_HINT - len(first_ids)).to_list()
        n_rows += len(ids)

    ids = pl.concat(found_ids)
    order: list[int] = []
    for typed, key in zip(wanted, keys, strict=True):
        indices = (ids.cast(pl.String) == typed).arg_true().to_list()
        indices = indices or (id_keys(ids) == key).arg_true().to_list()
        if not indices:
            numbered = f" Rows are numbered from 1 to {n_rows:,}."
            hint = did_you_mean(typed, first_ids) if ids.dtype == pl.String else numbered
            raise RarekinError(f"The table has no {ids.name} {typed!r}.{hint}")
        order += indices
    order = list(dict.fromkeys(order))
    return ids.gather(order), pl.concat(found_rows)[order]
