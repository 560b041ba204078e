"""A method with its goal and settings, checked before any table is read."""

from dataclasses import dataclass
from typing import Any, Self

from rarekin.errors import RarekinError
from rarekin.estimators.rare.goals import Goal
from rarekin.evaluation.catalogue import build_method, find_method
from rarekin.workflow.table_model import has_goals


@dataclass(frozen=True)
class Recipe:
    method: str
    goal: str | None
    settings: dict[str, Any]
    seed: int

    @classmethod
    def checked(cls, method: str, goal: str | None, settings: dict[str, Any], seed: int) -> Self:
        if find_method(method).yardstick:
            raise RarekinError(
                f"{method} is another library's model, which rarekin only compares against and can't save. "
                "Use it in `rarekin compare`, or fit another --method."
            )
        if "pos_label" in settings:
            raise RarekinError("Name the positive class with --positive, not with --set.")
        others = {name: value for name, value in settings.items() if name != "goal"}
        recipe = cls(method, str(settings["goal"]) if "goal" in settings else goal, others, seed)
        if recipe.goal is not None:
            Goal.parse(recipe.goal)
            if recipe.predicts_numbers:
                raise RarekinError(f"{method} predicts numbers, so it has no goal. Leave out --goal.")
        recipe.build(None)
        return recipe

    @property
    def predicts_numbers(self) -> bool:
        return find_method(self.method).regressor

    def build(self, pos_label: Any) -> Any:
        estimator = build_method(self.method, pos_label=pos_label, seed=self.seed, settings=self.settings)
        return estimator.set_params(goal=self.goal) if self.goal and has_goals(estimator) else estimator
