"""Changes how a fitted model decides, without fitting it again."""

from dataclasses import replace

import numpy as np

from rarekin.errors import RarekinError
from rarekin.estimators.rare.goals import Goal, rule_for
from rarekin.notes import note
from rarekin.workflow.table_model import TableModel, has_goals

_FOR_ANY_CLASSES = ("f1", "accuracy", "balanced")


def check_goal(goal: str, positive: int | None) -> None:
    if Goal.parse(goal).name not in _FOR_ANY_CLASSES and positive is None:
        raise _needs_a_positive_class(f"The goal {goal}")


def redirected(model: TableModel, goal: str | None, threshold: float | None) -> TableModel:
    """The model, deciding by another goal or by a given threshold. An estimator with goals is changed."""
    if goal is None and threshold is None:
        return model
    if goal is not None and threshold is not None:
        raise RarekinError("A goal sets the threshold, so give --goal or --threshold, not both.")
    if not model.labels:
        raise RarekinError(
            "This model predicts numbers, so it has no goal or threshold. Leave that option out."
        )
    if goal is not None:
        return _aimed_at(model, goal)
    if threshold is None or not 0 <= threshold <= 1:
        raise RarekinError(f"--threshold is a probability, from 0 to 1; got {threshold}.")
    if model.positive is None:
        raise _needs_a_positive_class("--threshold")
    return replace(model, threshold=threshold, aimed_at=None)


def _aimed_at(model: TableModel, goal: str) -> TableModel:
    check_goal(goal, model.positive)
    if has_goals(model.estimator):
        model.final.set_params(goal=goal)
        return model
    if model.held_out is None:
        raise RarekinError(
            "This model has no held-out scores by which to aim at a goal. Give --threshold instead, or fit "
            "it again with --goal."
        )
    counts = np.bincount(model.held_out.codes, minlength=len(model.labels))
    rule = rule_for(Goal.parse(goal), model.held_out, model.rarest, counts / counts.sum())
    if rule.shortfall is not None:
        note(rule.shortfall)
    factors = rule.factors if rule.threshold is None else None
    return replace(model, threshold=rule.threshold, factors=factors, aimed_at=goal)


def _needs_a_positive_class(what: str) -> RarekinError:
    return RarekinError(
        f"{what} is about one class against the rest. Name that class to fit with --positive."
    )
