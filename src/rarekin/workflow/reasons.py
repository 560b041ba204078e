"""Why a row has its score: each column's Shapley value in words, for any model."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.scoring.shapley import choose_background, shapley_values
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.training_rows import TrainingRows
from rarekin.workflow.wording import format_value

N_REASONS, N_WORDS = 3, 3
_BACKGROUND_CANDIDATES = 4_000
_NEGLIGIBLE = 5e-6  # Of a probability, which would be written as 0.000 points, or of the mean amount.
_VALUE_CHARACTERS = 60
_FEW_CASES = 5  # A category with fewer past cases is told by its words, if it has any.


class Reason(NamedTuple):
    column: str
    fact: str  # "Records is yes (usually no)"
    contribution: float
    effect: str = ""  # "+21 points"

    def __str__(self) -> str:
        return f"{self.fact}: {self.effect}"


class Reasoner:
    """Gives reasons against the training rows or, for a model that lacks them, against `rows`."""

    def __init__(self, model: FittedModel, rows: pl.DataFrame | None = None) -> None:
        self._model, adapter, training = model, model.adapter, model.training
        self._kinds = adapter.kinds
        self._is_own = adapter.contributes and (
            not adapter.labels or model.task.rarest == adapter.default_positive
        )
        if training is not None:
            self._reference, self._weights = training.frame, training.weights
        else:
            assert rows is not None
            self._reference, self._weights = rows, np.ones(len(rows))
        self.usual, self._records = cache(self._usual), cache(self._records_of)

    @cached_property
    def base(self) -> float:
        """The score from which every row's contributions start."""
        if not self._is_own:
            return float(self._background[1].mean())
        return self._model.task.contributions(
            np.zeros((0, 1)), float(self._model.adapter.final.expected_value_)
        )[1]

    @property
    def negligible(self) -> float:
        return _NEGLIGIBLE * (1 if self._model.labels else abs(self.base))

    def contributions(self, features: pl.DataFrame) -> Floats:
        """(rows, columns): each row adds up to its risk minus `base`."""
        if self._is_own:
            adapter = self._model.adapter
            found = adapter.final.contributions(adapter.transform(features)).filter(
                pl.col("column").is_in(features.columns)
            )
            columns = found["column"].replace_strict(features.columns, range(features.width))
            values = np.zeros(features.shape)
            values[found["query"], columns] = found["contribution"]
            return self._model.task.contributions(values, float(adapter.final.expected_value_))[0]
        background, scores = self._background
        pool, first = pl.concat([background, features], how="vertical_relaxed"), len(background)
        codes = _ranks(pool)

        def score(query: Integers, row: Integers, is_taken: Booleans) -> Floats:
            sources = np.where(is_taken.T, first + query, row)
            return self._model.scores(pl.DataFrame(list(map(pl.Series.gather, pool, sources))))

        return shapley_values(
            *features.shape, scores, lambda at: codes[first:][at, None] != codes[:first], score
        )

    def reasons(self, features: pl.DataFrame, n: int) -> Iterator[list[Reason]]:
        """For each row, its `n` strongest reasons and its main ones, the strongest first."""
        words = self._words(features)
        for query, values in enumerate(self.contributions(features)):
            strongest = np.argsort(-np.abs(values), kind="stable")
            ranked = [Reason(features.columns[at], "", float(values[at])) for at in strongest.tolist()]
            ranked = [reason for reason in ranked if abs(reason.contribution) > self.negligible]
            main = main_reasons(ranked, values.sum())
            shown = [reason for place, reason in enumerate(ranked) if place < n or reason in main]
            yield [
                Reason(
                    column=name,
                    fact=self._fact(name, features[query, name], words[query, name, step > 0]),
                    contribution=step,
                    effect=self._model.task.format_effect(step),
                )
                for name, _, step, _ in shown
            ]

    def is_ordered(self, name: str) -> bool:
        """Whether a column holds amounts or times, and not codes."""
        dtype = self._reference[name].dtype
        return (dtype.is_numeric() or dtype.is_temporal()) and self._kinds.get(name) != "category"

    def _fact(self, name: str, value: Any, words: list[str]) -> str:
        """`words` are those of a text that push the way its column does."""
        if self._model.history is not None and (phrase := self._model.history.phrase(name, value)):
            return phrase
        kind, shown = self._kinds.get(name), _shown(value)
        if words and (kind == "text" or self._records(name).get(value, (0, 0))[0] < _FEW_CASES):
            return f"{name} has {', '.join(f'“{word}”' for word in words)}"
        # New dates are later than the usual one, as a rule.
        if value is not None and kind in ("text", "date"):
            return f"{name} is {shown if kind == 'date' else f'“{shown}”'}"
        usual = self.usual(name)
        if usual is not None and _shown(usual[0]) != shown:
            return f"{name} is {shown} (usually {_shown(usual[0])})"
        if self._model.training is not None and not self.is_ordered(name):
            return f"{name} is {shown} ({self._record(name, value, self._model.training)})"
        return f"{name} is {shown}{'' if usual is None else ' (as usual)'}"

    def _record(self, name: str, value: Any, training: TrainingRows) -> str:
        """How the past cases with this category ended."""
        n_rows, outcome = self._records(name).get(value, (0, 0))
        if not n_rows:
            return (
                "in none of the past cases that the model keeps" if training.is_sample else "not seen before"
            )
        return self._model.task.describe_category(n_rows, outcome, training.n_rows, training.is_sample)

    def _records_of(self, name: str) -> dict[Any, tuple[int, float]]:
        """For each value of a column: its rows in the training table, and the sum of their outcomes."""
        if (training := self._model.training) is None:
            return {}
        counts, task = training.row_counts(self._model.roles.weight), self._model.task
        outcomes = counts * np.nan_to_num(task.outcomes(task.past_labels(training)))
        frame = pl.DataFrame({"value": training.frame[name], "rows": counts, "outcome": outcomes})
        return {
            value: (round(rows), outcome) for value, rows, outcome in frame.group_by("value").sum().rows()
        }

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
        shares = pl.DataFrame({"value": column, "share": weights / weights.sum()}).drop_nulls()
        mode = shares.group_by("value").sum().sort(-pl.col("share").round(9), "value").head(1)
        return mode["value"] if mode["share"][0] >= min_share else None

    def _words(self, features: pl.DataFrame) -> dict[tuple[int, str, bool], list[str]]:
        """By query, column, and whether they raise the risk."""
        found = defaultdict(list)
        if self._is_own:
            words = self._model.adapter.final.explain_words(self._model.adapter.transform(features), N_WORDS)
            for query, column, word, weight in words.sort(-pl.col("weight").abs(), "word").iter_rows():
                found[query, column, weight > 0].append(word)
        return found

    @cached_property
    def _background(self) -> tuple[pl.DataFrame, Floats]:
        rows = np.sort(np.random.default_rng(0).permutation(len(self._reference))[:_BACKGROUND_CANDIDATES])
        candidates = self._reference[self._model.features][rows]
        risks = self._model.scores(candidates)
        chosen = choose_background(risks, _ranks(candidates), candidates.width, self._weights[rows])
        return candidates[chosen], risks[chosen]


def main_reasons(reasons: list[Reason], change: float) -> list[Reason]:
    """Of reasons in order of strength: first those that point the way the risk has moved from its base."""
    return sorted(reasons, key=lambda reason: (reason.contribution > 0) != (change >= 0))[:N_REASONS]


def _ranks(frame: pl.DataFrame) -> Integers:
    return np.column_stack([column.rank("dense").fill_null(0) for column in frame]).astype(np.int64)


def _shown(value: Any) -> str:
    return " ".join(format_value(value, _VALUE_CHARACTERS).split()) or "missing"
