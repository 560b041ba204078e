"""A model's way to and from its file."""

import os
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from rarekin.core.errors import RarekinError
from rarekin.core.files import Access, locked
from rarekin.core.state import SavedState
from rarekin.estimators.novelty import NoveltyDetector
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.thresholds import DecisionRule
from rarekin.storage.model_file import opened_model, write_model
from rarekin.tables.roles import Roles
from rarekin.tables.schema import TableSchema
from rarekin.workflow.adapter import EstimatorAdapter
from rarekin.workflow.fitted import FittedModel, M
from rarekin.workflow.history import split_history
from rarekin.workflow.options import FitOptions
from rarekin.workflow.tasks import Task, task_of_estimator
from rarekin.workflow.training_rows import TrainingRows


class DecidingPipeline(Pipeline):  # type: ignore[misc]
    """A classifier's pipeline whose `predict` follows a rule that was set from held-out rows."""

    rule_: DecisionRule | None = None

    def predict(self, X: Any, **params: Any) -> Any:
        if self.rule_ is None:
            return super().predict(X, **params)
        return self.classes_[self.rule_.decide(self.predict_proba(X, **params))]


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that later versions of rarekin and its dependencies can read.

    The file holds the training samples, so share it only as you would share those. An existing file is
    replaced only once the new one is complete.

    Parameters
    ----------
    model : estimator
        A fitted rarekin estimator, or a `Pipeline` of them. Resampling steps act only during `fit`, and are
        left out.
    path : str or path-like
        Where to write; by convention the name ends in `.rarekin`.

    Raises
    ------
    RarekinError
        If the model is not fitted, or holds another library's estimator or a function.

    See Also
    --------
    load : Read the file again.
    Model.save : Write a model together with its table, as `update` and `drift` need it.

    Examples
    --------
    >>> model = KNeighborsClassifier(n_neighbors=1).fit([[0], [1], [9]], ["ok", "ok", "fault"])
    >>> save(model, "model.rarekin")
    """
    rule = getattr(model, "rule_", None) if isinstance(model, DecidingPipeline) else None
    write_model(Path(path), model, rule and {"rule": _export_rule(rule, None)}, job="estimator")


def load(path: str | os.PathLike[str]) -> BaseEstimator:
    """Read a model that `save` or `rarekin fit` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        A model file of this or any earlier release.

    Returns
    -------
    estimator
        The fitted estimator, or scikit-learn `Pipeline`. It decides as the commands do.

    Raises
    ------
    RarekinError
        If the file is no model file, is damaged, exceeds the size limits, or needs a newer rarekin.

    See Also
    --------
    save : Write such a file.

    Examples
    --------
    >>> save(KNeighborsClassifier(n_neighbors=1).fit([[0], [1], [9]], ["ok", "ok", "fault"]), "model.rarekin")
    >>> load("model.rarekin").predict([[8]]).tolist()
    ['fault']
    """
    with opened_model(Path(path)) as (estimator, record):
        if record is None or not record.has("rule"):
            return estimator
        return _deciding(estimator, _restore_rule(record, len(estimator.classes_))[0])


def estimator_of(model: FittedModel) -> BaseEstimator:
    """What `load` gives for the model's file."""
    estimator = model.adapter.estimator
    estimator = estimator if model.history is None else model.history.before(estimator)
    return _deciding(estimator, model.task.rule) if _has_own_rule(model) else estimator


def wrap_estimator(cls: type[M], estimator: BaseEstimator, name: str) -> M:
    """What can be told of the table from an estimator that was fitted in Python."""
    rule = getattr(estimator, "rule_", None) if isinstance(estimator, DecidingPipeline) else None
    history, estimator = split_history(estimator)
    adapter = EstimatorAdapter(estimator)
    if not adapter.predicts:
        raise RarekinError(
            f"{name} holds a {type(adapter.final).__name__}, and a model needs a regressor, a RareDetector, "
            "or a classifier with one target. Open it in Python with rarekin.load."
        )
    if not adapter.features:
        raise RarekinError(
            f"{name} holds an estimator that was fitted on an array, so its columns have no names to match. "
            "Fit it on a data frame, or open it in Python with rarekin.load."
        )
    task = task_of_estimator(adapter)
    task = task if rule is None else replace(task, rule=rule, rarest=rule.positive)
    return cls(adapter=adapter, task=task, schema=adapter.schema, history=history)


def load_model(cls: type[M], path: Path) -> M:
    files, access = {os.path.realpath(path): _state_of(path)}, Access.of(path)
    with opened_model(path) as (estimator, record):
        model = _restore(cls, estimator, record) if record is not None and record.has("task") else None
        has_rule = record is not None and record.has("rule")
        rule, goal = _restore_rule(record, len(estimator.classes_)) if record and has_rule else (None, None)
    model = model or wrap_estimator(cls, estimator, str(path))
    task = model.task if rule is None else replace(model.task, rule=rule, rarest=rule.positive, goal=goal)
    return replace(model, task=task, files=files, access=access)


def save_model(model: FittedModel, path: Path, job: str = "") -> None:
    """Replace the model's own file if it is unchanged. Keep any other that this `job` didn't write."""
    estimator, real = model.adapter.estimator, os.path.realpath(path)
    estimator = estimator if model.history is None else model.history.before(estimator)
    is_own = real in model.files and path.is_file()
    with locked(path) if is_own else nullcontext():
        if is_own and _state_of(path) != model.files[real]:
            raise RarekinError(
                f"{path} has changed since this model was read from it, and writing it would undo that "
                "change. Nothing was written: start again from the file as it is now."
            )
        job = f"{'update' if model.files else 'model'} of {model.targets}{job}"
        write_model(path, estimator, _record(model) or None, model.access, None if is_own else job)
        model.files[real] = _state_of(path)


def _state_of(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns


def _has_own_rule(model: FittedModel) -> bool:
    """Whether it decides otherwise than its estimator."""
    if (rule := model.task.rule) is None:
        return False
    own = model.adapter.own_rule(rule.positive)
    return rule.threshold != own.threshold or not np.array_equal(rule.factors, own.factors)


def _deciding(estimator: BaseEstimator, rule: DecisionRule | None) -> DecidingPipeline:
    pipeline = DecidingPipeline(
        estimator.steps if isinstance(estimator, Pipeline) else [("model", estimator)]
    )
    pipeline.rule_ = rule
    return pipeline


def _export_rule(rule: DecisionRule, goal: str | None) -> dict[str, Any]:
    return {"positive": rule.positive, "threshold": rule.threshold, "factors": rule.factors, "goal": goal}


def _restore_rule(record: SavedState, n_classes: int) -> tuple[DecisionRule, str | None]:
    state = _part(record, "rule")
    threshold = state.number("threshold", 0, 1) if state.has("threshold") else None
    positive, factors = (
        state.integer("positive", high=n_classes - 1),
        state.array("factors", (n_classes,), low=0),
    )
    return DecisionRule(positive, threshold, factors), state.optional("goal", str)


def _record(model: FittedModel) -> dict[str, Any]:
    task, adapter = model.task, model.adapter
    has_rule = _has_own_rule(model) or (task.goal is not None and not adapter.validates_itself)
    record = {"rule": _export_rule(task.rule, task.goal)} if task.rule is not None and has_rule else {}
    if model.training is None or model.options is None:
        return record
    roles = asdict(model.roles) | {
        name: list(getattr(model.roles, name)) for name in ("targets", "drop", "entities")
    }
    is_estimators = task.held_out is getattr(adapter.final, "held_out_", None)
    return record | {
        "task": {"name": task.name, "labels": list(task.labels), "rarest": task.rarest, "rest": task.rest},
        "options": model.options.export(),
        "roles": roles | {"positive": None if model.roles.positive is None else str(model.roles.positive)},
        "lost_role": model.lost_role,
        "unused": adapter.unused,
        "history": model.history and model.history.export(),
        "reading": model.schema.to_json(),
        "past": model.training.export(),
        "familiarity": model.novelty and model.novelty.export(),
        "held_out": None if is_estimators else task.held_out and task.held_out.export(),
        "last_update": model.last_update,
    }


def _part(record: SavedState, name: str) -> SavedState:
    return SavedState(record.value(name, dict))


def _restore(cls: type[M], estimator: BaseEstimator, record: SavedState) -> M:
    history, estimator = split_history(estimator)
    adapter, saved = EstimatorAdapter(estimator, record.values("unused", str)), _part(record, "roles")
    record.require(adapter.predicts and adapter.features, "model", "makes no predictions from named columns")
    named: dict[str, Any] = {name: saved.values(name, str) for name in ("targets", "drop", "entities")}
    named |= {name: saved.optional(name, str) for name in ("positive", "id", "group", "time", "weight")}
    roles = Roles(**named)
    task = _restore_task(_part(record, "task"), tuple(roles.targets), adapter)
    if record.has("held_out"):
        task = replace(task, held_out=HeldOut.restore(_part(record, "held_out"), len(task.labels)))
    columns, schema = roles.columns(adapter.features), TableSchema.from_json(record.value("reading", object))
    record.require(sorted(schema.names) == sorted(columns), "reading", "is of other columns")
    n_codes = 1 if task.classes is None else len(task.classes.labels)
    has_novelty = record.has("familiarity")
    return cls(
        adapter=adapter,
        task=task,
        schema=schema,
        history=history and history.restore(_part(record, "history"), schema),
        roles=roles,
        options=FitOptions.restore(_part(record, "options")),
        lost_role=record.optional("lost_role", str),
        training=TrainingRows.restore(_part(record, "past"), columns, n_codes),
        novelty=NoveltyDetector.restore(_part(record, "familiarity"), adapter.features)
        if has_novelty
        else None,
        last_update=record.optional("last_update", str),
    )


def _restore_task(state: SavedState, targets: tuple[str, ...], adapter: EstimatorAdapter) -> Task:
    expected, labels = task_of_estimator(adapter), tuple(state.value("labels", list))
    state.require(state.value("name", str) == expected.name, "task", "is not the estimator's")
    fits = len(labels) == len(expected.labels) and list(labels) == (adapter.labels or list(labels))
    state.require(
        fits and all(isinstance(label, str | int) for label in labels), "labels", "are not the estimator's"
    )
    state.require(len(targets) == 1 or (targets and not labels), "targets", "are too many or too few")
    rest, rarest = state.optional("rest", str), state.integer("rarest", high=max(len(labels) - 1, 0))
    state.require(rest is None or rest in labels, "rest", "is no class")
    return type(expected)(targets=targets, labels=labels, rarest=rarest, rest=rest).fitted(adapter)
