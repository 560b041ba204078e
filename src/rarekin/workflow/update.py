"""`update`: changes the table that a model keeps, by new rows, verdicts and rows to forget, and fits again.

The estimator is fitted afresh, from the old model's rows, its options and the way its columns are read. So
whatever a forgotten row had taught it is gone.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rarekin.core import notes
from rarekin.core.errors import RarekinError
from rarekin.core.files import Access
from rarekin.core.notes import option
from rarekin.tables.options import ReadOptions
from rarekin.tables.sources import Source, TableSource, access_of, as_source
from rarekin.workflow.evaluations import Evaluation
from rarekin.workflow.fit import FitResult, result_of, train
from rarekin.workflow.fitted import FittedModel, M
from rarekin.workflow.history_fit import add_history
from rarekin.workflow.outcomes import Outcomes
from rarekin.workflow.pending import PendingUpdate
from rarekin.workflow.training_rows import LISTED

_MAX_LISTED = 0.1  # Of the rare rows. With more of them picked by a model, held-out rows flatter.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UpdateResult(FitResult[M]):
    """A `FitResult` for the changed table.

    Attributes
    ----------
    before : Evaluation or None
        How the old model did on the labels that were new to it.
    added, replaced, decided, forgotten : int
        Rows; the decided ones had no label before. One that is given again as the model has it is not
        counted.
    forgotten_ids : list of str
        The ids of the forgotten rows.
    is_changed : bool
        If not, as after a retry, `model` is the old one.
    """

    before: Evaluation | None
    added: int
    replaced: int
    decided: int
    forgotten: int
    forgotten_ids: list[str]
    is_changed: bool

    def to_dict(self) -> dict[str, Any]:
        counts = {
            "added": self.added,
            "replaced": self.replaced,
            "decided": self.decided,
            "forgotten": self.forgotten,
        }
        return super().to_dict() | counts | {"before": self.before and self.before.to_dict()["rows"]}


def update(
    model: M,
    sources: Sequence[TableSource],
    labels: Source | None,
    forget: Sequence[str],
    options: ReadOptions,
    always_estimate: bool,
) -> UpdateResult[M]:
    has_unlearned = model.history is not None and len(model.history.unlearned) > 0
    if not (sources or labels is not None or forget or has_unlearned):
        raise RarekinError(
            f"Give a table of new rows, {option('labels')} and a file of verdicts, or {option('forget')} "
            "and an id."
        )
    first = pending = PendingUpdate.of(model)
    before, digest, labels = None, None, None if labels is None else as_source(labels)
    with notes.recorded() as messages:
        targets = {name: model.schema.columns[name] for name in model.targets}
        outcomes = None if labels is None else Outcomes.read(model, labels, options, targets)
        if sources or outcomes is not None:
            new = first.read_verdicts(outcomes) if outcomes and not sources else first.read(sources, outcomes)
            hashed = hashlib.sha256(new.frame[first.own_schema.names].write_json().encode())
            if new.old is not None:  # Verdicts on other rows of equal values are no retry.
                hashed.update(str(new.old.tolist()).encode())
            digest = hashed.hexdigest()
            if digest != model.last_update:
                before, pending = first.evaluate_before(new), first.with_rows(new)
        pending = pending.forgetting(forget)
        data, task, history, origins = pending.data()
        n_changed = pending.added + pending.replaced + pending.decided
        if n_changed or forget or has_unlearned or pending.is_exact != first.is_exact:
            if not pending.is_exact:
                pending.note_approximation()
            if history is None:
                data, history = add_history(data, task, pending.options)
            result = _continuing(
                model,
                train(
                    type(model),
                    data,
                    task,
                    pending.options,
                    always_estimate,
                    history=history,
                    absent=model.adapter.unused,
                ),
                origins,
            )
            access = Access.shared_by([model.access, access_of([*sources, labels])])
            new_model = replace(
                result.model,
                access=access,
                files=dict(model.files),
                last_update=None if forget else digest,
            )
            result = replace(result, model=new_model)
        else:
            result = result_of(model, data)
    counts = {name: getattr(pending, name) for name in ("added", "replaced", "decided", "forgotten")}
    fields: dict[str, Any] = vars(result) | counts | {"notes": messages, "access": result.model.access}
    return UpdateResult(
        **fields,
        before=before,
        is_changed=result.model is not model,
        forgotten_ids=list(pending.forgotten_ids),
    )


def _continuing(old: FittedModel, result: FitResult[M], origins: dict[int, int]) -> FitResult[M]:
    """With what a fit can't know: a threshold that was set by hand, and which labels a model picked."""
    model, task, data = result.model, result.model.task, result.data
    assert model.training is not None
    if old.task.goal is None and old.task.rule is not None and old.task.rule.threshold is not None:
        task = task.with_threshold(old.task.rule.threshold)
    training = replace(model.training, origins=origins)
    is_listed = training.origins_of(data.numbers)[data.codes == task.rarest] == LISTED
    is_biased = bool(
        task.held_out
        and old.task.held_out
        and task.labels == old.task.labels
        and is_listed.mean() > _MAX_LISTED
    )
    model = replace(
        model, training=training, task=replace(task, held_out=old.task.held_out) if is_biased else task
    )
    return replace(
        result,
        model=model,
        estimate=model.task.estimate(model.adapter) or result.estimate,
        is_estimate_older=is_biased,
    )
