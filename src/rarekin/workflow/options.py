"""How a model is fitted. A model file keeps this, so that `update` can fit it again in the same way."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from rarekin.core.arrays import Floats, Label
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.core.state import SavedState
from rarekin.estimators.methods import build_method, find_method
from rarekin.scoring.thresholds import Goal
from rarekin.tables.labeled import LabeledFile, Totals
from rarekin.tables.parsing.strings import BOOLEANS
from rarekin.workflow.adapter import validates_itself

_YES_OR_NO = BOOLEANS | {"positive": True, "negative": False}
# A class with less than this share of a thinned table is not the one that was thinned.
_SURELY_RARE = 0.15


@dataclass(frozen=True)
class FitOptions:
    """A method with its goal and settings."""

    method: str
    goal: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    base_rate: float | None = None  # The positive class's share of new rows, if the table's differs.
    label_delay: str | None = None

    @classmethod
    def checked(
        cls,
        method: str,
        goal: str | None,
        settings: dict[str, Any],
        seed: int,
        base_rate: float | None = None,
        label_delay: str | None = None,
    ) -> Self:
        """Refuses what can be refused before any table is read."""
        if find_method(method).external_baseline:
            raise RarekinError(
                f"{method} is another library's model, which rarekin only compares against and can't save. "
                f"Use it in `rarekin compare`, or fit another {option('method')}."
            )
        if "pos_label" in settings:
            raise RarekinError(f"Name the positive class with {option('positive')}, not as a setting.")
        others = {name: value for name, value in settings.items() if name != "goal"}
        goal = str(settings["goal"]) if "goal" in settings else goal
        options = cls(method, goal, others, seed, base_rate, label_delay)
        if options.goal is not None:
            Goal.parse(options.goal)
        for name in ("goal", "base_rate"):
            if options.regression and getattr(options, name) is not None:
                what = name.replace("_", " ")
                raise RarekinError(
                    f"{method} predicts numbers, so it has no {what}. Leave out {option(name)}."
                )
        if base_rate is not None and not 0 < base_rate < 1:
            raise RarekinError(
                f"{option('base_rate')} is a share between 0 and 1, such as 0.02 or 2%; got {base_rate:g}."
            )
        options.build(None)
        return options

    @property
    def regression(self) -> bool:
        return find_method(self.method).regressor

    def build(self, pos_label: Label | None) -> BaseEstimator:
        model = build_method(self.method, pos_label=pos_label, seed=self.seed, settings=self.settings)
        return model.set_params(goal=self.goal) if self.goal and validates_itself(model) else model

    def with_positive(self, data: LabeledFile) -> LabeledFile:
        """With the class that the base rate is of. Thinning may have left the rare class the larger one."""
        classes, rate = data.classes, self.base_rate
        if rate is None or classes is None or classes.positive is None or data.roles.positive is not None:
            return data
        smaller, names = classes.positive, classes.names
        share = data.totals.weights[smaller] / data.totals.weights.sum()
        meanings = [_YES_OR_NO.get(name.lower()) for name in names]
        says_no = meanings[smaller] is False and meanings[1 - smaller] is True
        is_larger = share > _SURELY_RARE and (says_no or (share < rate < 0.5 and not meanings[smaller]))
        positive = 1 - smaller if is_larger else smaller
        if share > _SURELY_RARE:
            note(
                f"{option('base_rate')} is taken as the share of {names[positive]!r}. If it is that of "
                f"{names[1 - positive]!r}, give {option('positive', names[1 - positive])}."
            )
        roles = replace(data.roles, positive=names[positive])
        return replace(data, roles=roles, classes=replace(classes, positive=positive))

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

    def export(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        return cls(
            state.value("method", str),
            state.optional("goal", str),
            state.value("settings", dict),
            state.integer("seed", high=2**32 - 1),
            state.number("base_rate", 0, 1) if state.has("base_rate") else None,
            state.optional("label_delay", str),
        )


def needs_a_positive_class(what: str) -> RarekinError:
    return RarekinError(
        f"{what} is about one class against the rest. Name that class to fit with {option('positive')}."
    )
