"""Fits a method on a table's examples, and finds out what to expect of it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rarekin.errors import RarekinError
from rarekin.estimators.rare.held_out import FEWEST_ROWS, HeldOut
from rarekin.workflow.assessment import Assessment, NumberAssessment
from rarekin.workflow.examples import Examples
from rarekin.workflow.familiarity import Familiarity
from rarekin.workflow.goals import check_goal, redirected
from rarekin.workflow.holding_out import held_out_answers
from rarekin.workflow.past_rows import PastRows
from rarekin.workflow.recipe import Recipe
from rarekin.workflow.table_model import TableModel, encoder_of, has_goals

ESTIMATE_UP_TO = 100_000  # Rows. Past this, fitting once more is not done unasked.


@dataclass(frozen=True, eq=False)
class Training:
    model: TableModel
    examples: Examples
    assessment: Assessment | NumberAssessment | None = None
    why_no_estimate: str = ""

    @property
    def column_shares(self) -> dict[str, float]:
        """How much each column counts in the method's idea of near, if it learns one."""
        shares = getattr(self.model.estimator, "feature_importances_", None)
        return {} if shares is None else dict(zip(self.model.features, shares.tolist(), strict=True))

    @property
    def columns(self) -> list[tuple[str, str, str]]:
        """Each column's name, how it was read, and how it was used."""
        examples, encoder = self.examples, encoder_of(self.model.estimator)
        uses: dict[str | None, str] = dict.fromkeys(examples.feature_names, "as it is")
        if encoder is not None:
            uses |= {name: _without_the_kind(words) for name, words in encoder.treatments_.items()}
        uses |= dict.fromkeys(examples.targets, "as the target")
        uses[examples.group] = "as the group; not learned from"
        uses[examples.time] = "as the time; not learned from"
        uses[examples.id] = "as the id; not learned from"
        return [
            (name, read_as, uses.get(name, "left out: not among the file's inputs"))
            for name, read_as in examples.table.reading.describe().items()
        ]


def train(examples: Examples, recipe: Recipe, always_estimate: bool = False) -> Training:
    classes = examples.classes
    if recipe.goal is not None and classes is not None:
        check_goal(recipe.goal, classes.positive)
    estimator = recipe.build(None if classes is None else classes.positive_label)
    holding = {"groups": examples.groups, "time": examples.times} if has_goals(estimator) else {}
    with _laid_to_the_settings(recipe):
        model = _remembering(estimator.fit(examples.X, examples.y, **holding), examples, recipe.method)
        if recipe.settings:  # Some are used only when predicting, and a model that can't must not be saved.
            estimator.predict(examples.features.head(1))

    if has_goals(estimator):
        if estimator.held_out_ is None:
            return Training(model, examples, why_no_estimate=_too_few(examples))
        return Training(model, examples, Assessment.of(model, estimator.held_out_, estimator.quality_))
    asked = always_estimate or recipe.goal or examples.group or examples.time
    if examples.n_rows > ESTIMATE_UP_TO and not asked:
        why = f"on over {ESTIMATE_UP_TO:,} rows this method makes one only if you give --report or --goal."
        return Training(model, examples, why_no_estimate=why)
    return _with_estimate(model, examples, recipe)


def _too_few(examples: Examples) -> str:
    what = "different rare rows" if examples.group is None else f"groups of {examples.group!r} with rare rows"
    return f"there are too few {what} to hold any out."


def _without_the_kind(treatment: str) -> str:
    """It stands beside how the column was read, which has said the kind already."""
    kind = "^(number|boolean|date|text)"
    return re.sub(kind, "as it is", re.sub(f"{kind}[:,] ", "", treatment))


def _remembering(estimator: Any, examples: Examples, method: str) -> TableModel:
    classes = examples.classes
    columns = [*([] if examples.id is None else [examples.id]), *examples.feature_names, *examples.targets]
    return TableModel(
        estimator,
        examples.feature_names,
        examples.table.reading.select(columns),
        positive=None if classes is None else classes.positive,
        method=method,
        targets=examples.targets,
        id=examples.id,
        rest=None if classes is None else classes.rest,
        past=PastRows(examples.frame[columns], examples.kept + 1, None if classes is None else classes.codes),
        familiarity=Familiarity.of(examples.X),
    )


def _with_estimate(model: TableModel, examples: Examples, recipe: Recipe) -> Training:
    classes = examples.classes
    try:
        if classes is not None and np.sort(classes.counts)[-2] < FEWEST_ROWS:
            raise RarekinError(_too_few(examples))
        rows, values, basis = held_out_answers(model.estimator, examples, recipe.seed)
    except ValueError as error:
        if recipe.goal is not None:
            raise RarekinError(f"--goal needs held-out rows to set the threshold by: {error}") from None
        return Training(model, examples, why_no_estimate=str(error))
    if classes is None:
        return Training(model, examples, NumberAssessment.of(model.targets, examples.y[rows], values, basis))
    groups = examples.groups
    units = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
    held_out = HeldOut(values, classes.codes[rows], np.ones(len(rows)), basis, units)
    model = redirected(replace(model, held_out=held_out), recipe.goal, None)
    return Training(model, examples, Assessment.of(model, held_out))


@contextmanager
def _laid_to_the_settings(recipe: Recipe) -> Iterator[None]:
    """A value given with --set can make any library complain, in its own way."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        if isinstance(error, RarekinError) or not recipe.settings:
            raise
        given = ", ".join(f"{name}={value}" for name, value in recipe.settings.items())
        raise RarekinError(f"The method {recipe.method} can't work with {given}. {error}") from error
