"""How a model is fitted. A model file keeps this, so that `update` can fit it again in the same way."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from rarekin.core.arrays import Floats
from rarekin.core.errors import RarekinError
from rarekin.core.notes import command, note, option
from rarekin.core.state import SavedState
from rarekin.estimators.history.clock import DAY, Clock
from rarekin.estimators.methods import build_method, find_method
from rarekin.estimators.protocols import TableLearner
from rarekin.scoring.thresholds import Goal
from rarekin.tables.labeled import LabeledFile, Totals
from rarekin.tables.targets import meaning
from rarekin.workflow.tasks import RISK, Task, check_goal, needs_a_positive_class

DEFAULT_METHOD = "rare"  # It stands for another estimator in each task.
# A class with less than this share of a thinned table is not the one that was thinned.
_SURELY_RARE = 0.15


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """A method with its goal and settings."""

    method: str = DEFAULT_METHOD
    goal: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    base_rate: float | None = None  # The positive class's share of new rows, if the table's differs.
    label_delay: str | None = None
    horizon: str | None = None
    keep: list[str] = field(default_factory=list)  # Columns that are learned from, whatever the checks say.
    auto: bool = True  # Whether `fit` finds the time, the groups and the leaks by itself.

    def checked(self) -> Self:
        """Refuses what can be refused before any table is read."""
        if find_method(self.method).external_baseline:
            raise RarekinError(
                f"{self.method} is another library's model, which rarekin only compares against and can't "
                f"save. Use it in {command('compare')}, or fit another {option('method')}."
            )
        if "pos_label" in self.settings:
            raise RarekinError(f"Name the positive class with {option('positive')}, not as a setting.")
        others = {name: value for name, value in self.settings.items() if name != "goal"}
        goal = str(self.settings["goal"]) if "goal" in self.settings else self.goal
        if goal is not None:
            Goal.parse(goal)
        if self.base_rate is not None and not 0 < self.base_rate < 1:
            raise RarekinError(
                f"{option('base_rate')} is a share between 0 and 1, such as 0.02 or 2%; got "
                f"{self.base_rate:g}."
            )
        if not 0 <= self.seed < 2**32:
            raise RarekinError(
                f"{option('seed')} is a whole number from 0 to {2**32 - 1:,}; got {self.seed}."
            )
        options = replace(self, goal=goal, settings=others)
        if self.regression:
            options._refuse_rates(f"{self.method} predicts numbers")
        build_method(self.method, settings=others)
        return options

    @property
    def regression(self) -> bool | None:
        """None if the target decides."""
        return None if self.method == DEFAULT_METHOD else find_method(self.method).regressor

    @property
    def validates_itself(self) -> bool:
        return isinstance(find_method(self.method).factory(), TableLearner)

    def method_for(self, task: Task) -> str:
        return task.rare_method if self.method == DEFAULT_METHOD else self.method

    def check(self, task: Task) -> None:
        if task.score_name != RISK:
            self._refuse_rates("Most labels are unknown" if task.labels else "The target holds amounts")
        elif self.goal is not None:
            check_goal(self.goal, task.positive)

    def build(self, task: Task) -> BaseEstimator:
        positive = task.classes and task.classes.positive_label
        model = build_method(
            self.method_for(task), pos_label=positive, seed=self.seed, settings=self.settings
        )
        own = {"goal": self.goal, "keep": tuple(self.keep) or None, "auto": None if self.auto else False}
        taken = model.get_params(deep=False) if self.validates_itself else {}
        return model.set_params(
            **{name: value for name, value in own.items() if value is not None and name in taken}
        )

    def with_positive(self, task: Task, totals: Totals) -> Task:
        """With the class that the base rate is of. Thinning may have left the rare class the larger one."""
        if (rate := self.base_rate) is None or (smaller := task.positive) is None:
            return task
        names, share = list(map(str, task.labels)), totals.weights[smaller] / totals.weights.sum()
        meanings = list(map(meaning, names))
        says_no = meanings[smaller] is False and meanings[1 - smaller] is True
        is_larger = share > _SURELY_RARE and (says_no or (share < rate < 0.5 and not meanings[smaller]))
        positive = 1 - smaller if is_larger else smaller
        if share > _SURELY_RARE:
            note(
                f"{option('base_rate')} is taken as the share of {names[positive]!r}. If it is that of "
                f"{names[1 - positive]!r}, give {option('positive', names[1 - positive])}."
            )
        return replace(task, rarest=positive)

    def class_factors(self, totals: Totals, positive: int | None) -> Floats:
        """For each class, the factor on its weights that gives the base rate and keeps the total weight."""
        if self.base_rate is None:
            return np.ones(len(totals.weights))
        if positive is None:
            raise needs_a_positive_class(option("base_rate"))
        wanted = np.where(np.arange(2) == positive, self.base_rate, 1 - self.base_rate)
        return np.asarray(wanted * totals.weights.sum() / totals.weights)

    def weights(self, data: LabeledFile) -> Floats | None:
        """What each sample counts for in fitting and in the estimate. None if all count once."""
        if self.base_rate is None or data.classes is None:
            return data.weights
        factors = self.class_factors(data.totals, data.classes.positive)[data.classes.codes]
        return factors if data.weights is None else factors * data.weights

    def gap(self, data: LabeledFile) -> float | None:
        """How long after a row its label is known, in the unit of `data.times`."""
        if (time := data.roles.time) is None or (self.label_delay, self.horizon) == (None, None):
            return None
        dtype = data.table.frame[time].dtype
        clock = Clock(time, dtype in (pl.Date, pl.Datetime))
        gap = clock.delay(self.label_delay or 0) + clock.delay(self.horizon or 0, "horizon")
        if clock.is_dated:
            return gap / DAY
        # The clock counts times of day and durations in seconds.
        ticks = {"ms": 1e3, "us": 1e6, "ns": 1e9}[getattr(dtype, "time_unit", "ns")]
        return gap * ticks if dtype.is_temporal() else gap

    def export(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        return cls(
            method=state.value("method", str),
            goal=state.optional("goal", str),
            settings=state.value("settings", dict),
            seed=state.integer("seed", high=2**32 - 1),
            base_rate=state.number("base_rate", 0, 1) if state.has("base_rate") else None,
            label_delay=state.optional("label_delay", str),
            horizon=state.optional("horizon", str),
            keep=state.values("keep", str),
            auto=state.value("auto", bool),
        )

    def _refuse_rates(self, why: str) -> None:
        for name in ("goal", "base_rate"):
            if getattr(self, name) is not None:
                raise RarekinError(
                    f"{why}, so the model has no {name.replace('_', ' ')}. Leave out {option(name)}."
                )
