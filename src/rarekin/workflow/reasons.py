"""Why a row has its risk: each column's Shapley value in words, for any classifier."""

import datetime as dt
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rarekin.arrays import Booleans, Floats, Integers
from rarekin.errors import format_share, shortened
from rarekin.scoring.shapley import choose_background, shapley_values
from rarekin.workflow.model import TableModel

N_REASONS, N_WORDS = 3, 3
_BACKGROUND_CANDIDATES = 4_000
NEGLIGIBLE = 5e-6  # Of probability: it would be written as 0.000 points.
_VALUE_CHARACTERS = 60


class Reason(NamedTuple):
    column: str
    fact: str  # "Records is yes (usually no)"
    contribution: float

    def __str__(self) -> str:
        points = format_points(self.contribution)
        return f"{self.fact}: {points} point{'s' * (points[1:] != '1')}"


class Reasoner:
    """Gives reasons against the training rows or, for a model that lacks them, against `rows`."""

    def __init__(self, model: TableModel, rows: pl.DataFrame | None = None) -> None:
        self._model, adapter, training = model, model.adapter, model.training
        self._kinds = adapter.kinds
        # Behind a transformer, an estimator's own contributions would be of other columns than the table's.
        self._is_own = (
            adapter.contributes
            and adapter.final is adapter.estimator
            and model.rarest == adapter.default_positive
        )
        if training is not None:
            self._reference, self._weights = training.frame, training.weights
        else:
            assert rows is not None
            self._reference, self._weights = rows, np.ones(len(rows))
        self.usual, self._shares = cache(self._usual), cache(self._shares_of)

    @property
    def base(self) -> float:
        """The risk from which every row's contributions start."""
        return float(
            self._model.adapter.final.expected_value_ if self._is_own else self._background[1].mean()
        )

    def contributions(self, features: pl.DataFrame) -> Floats:
        """(rows, columns): each row adds up to its risk minus `base`."""
        if self._is_own:
            found = self._model.adapter.final.contributions(features)
            columns = found["column"].replace_strict(features.columns, range(features.width))
            values = np.zeros(features.shape)
            values[found["query"], columns] = found["contribution"]
            return values
        background, scores = self._background
        pool, first = pl.concat([background, features], how="vertical_relaxed"), len(background)
        codes = np.column_stack([column.rank("dense").fill_null(0) for column in pool])

        def score(query: Integers, row: Integers, is_taken: Booleans) -> Floats:
            sources = np.where(is_taken.T, first + query, row)
            return self._risks(pl.DataFrame(list(map(pl.Series.gather, pool, sources))))

        return shapley_values(
            *features.shape, scores, lambda at: codes[first:][at, None] != codes[:first], score
        )

    def reasons(self, features: pl.DataFrame, n: int) -> Iterator[list[Reason]]:
        """For each row, its `n` strongest reasons and its main ones, the strongest first."""
        words = self._words(features)
        for query, values in enumerate(self.contributions(features)):
            strongest = np.argsort(-np.abs(values), kind="stable")
            ranked = [Reason(features.columns[at], "", float(values[at])) for at in strongest.tolist()]
            ranked = [reason for reason in ranked if abs(reason.contribution) >= NEGLIGIBLE]
            main = main_reasons(ranked, values.sum())
            yield [
                reason._replace(fact=self._fact(reason, features[query, reason.column], words, query))
                for place, reason in enumerate(ranked)
                if place < n or reason in main
            ]

    def is_ordered(self, name: str) -> bool:
        """Whether a column holds amounts or times, and not codes."""
        dtype = self._reference[name].dtype
        return (dtype.is_numeric() or dtype.is_temporal()) and self._kinds.get(name) != "category"

    def _fact(self, reason: Reason, value: Any, words: dict[Any, list[str]], query: int) -> str:
        name, kind = reason.column, self._kinds.get(reason.column)
        if self._model.history is not None and (phrase := self._model.history.phrase(name, value)):
            return phrase
        if found := words.get((query, name, reason.contribution > 0)):
            return f"{name} has {', '.join(f'“{word}”' for word in found)}"
        stated = f"{name} is {_shown(value)}"
        if value is not None and kind == "text":
            return f"{name} is “{_shown(value)}”"
        if value is not None and kind == "date":  # New dates are later than the usual one, as a rule.
            return stated
        if (usual := self.usual(name)) is None:
            rows = "the table" if self._model.training is None else "past cases"
            return f"{stated} (as in {format_share(self._shares(name).get(value, 0))} of {rows})"
        typical = _shown(usual[0])
        return f"{stated} (as usual)" if typical == _shown(value) else f"{stated} (usually {typical})"

    def _usual(self, name: str, min_share: float = 0.5) -> pl.Series | None:
        """A series of one: null if most are missing, or the median, or the mode if it has `min_share`."""
        column, weights = self._reference[name], self._weights
        is_filled = column.is_not_null().to_numpy()
        if weights @ is_filled < weights.sum() / 2:
            return column.clear(1)
        if self.is_ordered(name):
            order = column.arg_sort(nulls_last=True).to_numpy()[: is_filled.sum()]
            totals = weights[order].cumsum()
            return column.slice(int(order[np.searchsorted(totals, totals[-1] / 2, "right")]), 1)
        value, share = next(item for item in self._shares(name).items() if item[0] is not None)
        return pl.Series(name, [value], column.dtype) if share >= min_share else None

    def _shares_of(self, name: str) -> dict[Any, float]:
        """The commonest value first."""
        frame = pl.DataFrame({"value": self._reference[name], "share": self._weights / self._weights.sum()})
        return dict(frame.group_by("value").sum().sort(-pl.col("share").round(9), "value").iter_rows())

    def _words(self, features: pl.DataFrame) -> dict[tuple[int, str, bool], list[str]]:
        """By query, column, and whether they raise the risk."""
        found: dict[tuple[int, str, bool], list[str]] = {}
        if self._is_own and "text" in self._kinds.values():
            words = self._model.adapter.final.explain_words(features, N_WORDS).sort(
                -pl.col("weight").abs(), "word"
            )
            for query, column, word, weight in words["query", "column", "word", "weight"].iter_rows():
                if self._kinds[column] == "text":
                    found.setdefault((query, column, weight > 0), []).append(word)
        return found

    @cached_property
    def _background(self) -> tuple[pl.DataFrame, Floats]:
        rows = np.sort(np.random.default_rng(0).permutation(len(self._reference))[:_BACKGROUND_CANDIDATES])
        candidates = self._reference[self._model.features][rows]
        risks = self._risks(candidates)
        chosen = choose_background(risks, candidates.width, self._weights[rows])
        return candidates[chosen], risks[chosen]

    def _risks(self, features: pl.DataFrame) -> Floats:
        return self._model.adapter.predict_proba(features)[:, self._model.rarest]


def main_reasons(reasons: list[Reason], change: float) -> list[Reason]:
    """Of reasons in order of strength: first those that point the way the risk has moved from its base."""
    return sorted(reasons, key=lambda reason: (reason.contribution > 0) != (change >= 0))[:N_REASONS]


def format_points(contribution: float) -> str:
    """In points of probability, with a sign: whole ones, or one digit below a point."""
    points = 100 * contribution
    return f"{points:+.0f}" if abs(points) >= 0.95 else f"{float(f'{points:.1g}'):+f}".rstrip("0").rstrip(".")


def format_value(value: Any, width: int) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{round(value, 2):.15g}" if abs(value) >= 1000 else f"{value:.6g}"
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return str(value.date())
    return shortened(str(value), width)


def _shown(value: Any) -> str:
    return " ".join(format_value(value, _VALUE_CHARACTERS).split()) or "missing"
