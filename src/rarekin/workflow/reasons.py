"""The past rows behind each asked row's prediction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rarekin.engine.threads import spans
from rarekin.errors import RarekinError
from rarekin.estimators.voting import PAIR_BUDGET
from rarekin.tables.reading import Batch
from rarekin.workflow.choosing import choose_rows
from rarekin.workflow.predictions import apart
from rarekin.workflow.table_model import TableModel

COLUMNS_NAMED = 3


@dataclass(frozen=True, eq=False)
class Reasons:
    """`query` counts the asked rows, and `row` the model's past rows, both from 0."""

    model: TableModel
    asked: pl.DataFrame  # The features of the asked rows.
    predictions: pl.DataFrame
    pairs: pl.DataFrame  # query, row, weight and, as far as the method has them, label and distance.
    near_in: pl.DataFrame | None  # query, column, weight: the columns that made the rows near.

    def neighbour_names(self, rows: pl.Series) -> pl.Series:
        past = self.model.past
        if past is None:
            return rows + 1
        return (pl.Series(past.numbers) if self.model.id is None else past.frame[self.model.id]).gather(rows)

    def table(self) -> pl.DataFrame:
        """For each asked row a line of its own values, and under it a line for each of its past rows."""
        own = self.predictions
        if self.near_in is not None:
            columns = self.near_in.group_by("query").agg(pl.col("column").head(COLUMNS_NAMED).str.join(", "))
            by_query = dict(columns.iter_rows())
            own = own.with_columns(near_in=pl.Series(map(by_query.get, range(len(own))), dtype=pl.String))
        votes = self.pairs.drop("query", "row")
        votes.insert_column(0, self.neighbour_names(self.pairs["row"]).alias("neighbour"))
        names = own.to_series(0).alias(apart(own.columns[0], [*own.columns[1:], *votes.columns]))

        # Joined by position, since the user's columns may have any names.
        query = np.concatenate([np.arange(len(own)), self.pairs["query"].to_numpy()])
        values = [self.asked, *self._past_values()]
        parts = [
            names.gather(query).to_frame(),
            pl.concat([votes.clear(len(own)), votes]),
            pl.concat([own[:, 1:], own[:, 1:].clear(len(votes))]),
        ]
        taken = [name for part in parts for name in part.columns]
        parts.append(pl.concat(values, how="diagonal_relaxed").rename(lambda name: apart(name, taken)))
        return pl.DataFrame([column for part in parts for column in part])[np.argsort(query, kind="stable")]

    def _past_values(self) -> list[pl.DataFrame]:
        if self.model.past is None:
            return [self.asked.clear(len(self.pairs))]
        numbers_to_predict = [] if self.model.labels else self.model.targets
        return [self.model.past.frame[self.model.features + numbers_to_predict][self.pairs["row"]]]


def explain_rows(
    model: TableModel, batches: Iterable[Batch], ids: Sequence[str], top: int | None, per_class: int
) -> Reasons:
    """Explain the rows that `choose_rows` picks."""
    final = model.final
    if not hasattr(final, "explain"):
        raise RarekinError(
            f"The answers of {model.method or type(final).__name__} don't rest on single training rows, so "
            "there are none to show. Fit with another --method, such as rare, dnn or knn."
        )
    asked, predictions = choose_rows(model, batches, ids, top)
    rows = model.final_input(asked)
    pairs = final.explain(rows, n=per_class)
    if hasattr(final, "kneighbors"):
        pairs = _with_distances(pairs, final, rows)
    near_in = final.explain_columns(rows) if hasattr(final, "explain_columns") else None
    shown = asked if model.past is None else model.past.typed_alike(asked)
    return Reasons(model, shown, predictions, pairs, near_in)


def _with_distances(pairs: pl.DataFrame, searcher: Any, rows: Any) -> pl.DataFrame:
    """A few queries at a time, since k may be the number of training rows."""
    parts = []
    for block in spans(len(rows), max(1, PAIR_BUDGET // searcher.n_neighbors_)):
        distances, nearest = searcher.kneighbors(rows[block])
        query = np.repeat(np.arange(block.start, block.stop), nearest.shape[1])
        found = pl.DataFrame({"query": query, "row": nearest.ravel(), "distance": distances.ravel()})
        part = pairs.filter(pl.col("query").is_between(block.start, block.stop, closed="left"))
        part = part.join(found, on=["query", "row"], how="left", maintain_order="left")
        # A voter that is not among the k nearest is tied with the last of them.
        last = pl.Series(distances[:, -1]).gather(part["query"] - block.start)
        parts.append(part.with_columns(part["distance"].fill_null(last)))
    return pl.concat(parts).sort("query", -pl.col("weight"), "distance", maintain_order=True)
