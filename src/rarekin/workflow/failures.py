"""Under a horizon, evaluates by failures and not by rows: which were warned of, and how early."""

from dataclasses import replace

import numpy as np
import polars as pl

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.estimators.history.clock import DAY
from rarekin.estimators.history.features import codes_of
from rarekin.estimators.history.horizon import warning_times
from rarekin.workflow.evaluations import ClassEvaluation, Warnings
from rarekin.workflow.fitted import FittedModel


def events_of(model: FittedModel, frame: pl.DataFrame, target: str) -> pl.DataFrame:
    """Each row's entity and time, and whether it is a failure."""
    assert model.history is not None
    encoder, positive = model.history.encoder, str(model.labels[model.task.rarest])
    entity = encoder._keys(frame[model.history.entities[:1]]).cast(pl.Categorical)
    return pl.DataFrame(
        {"entity": entity, "time": encoder._times(frame), "failed": frame[target].eq_missing(positive)}
    )


def with_warnings(
    model: FittedModel,
    found: ClassEvaluation,
    outputs: Floats,
    scored: Integers,
    events: pl.DataFrame,
    by: pl.Series | None,
) -> ClassEvaluation:
    """With the failures that were warned of, also by rows whose own outcome is unknown."""
    assert model.history is not None
    history, rule, risks = model.history, model.task.rule, outputs[:, found.rarest]
    if found.top is None and rule is not None:
        is_flagged = rule.decide(outputs) == found.rarest
    else:
        is_flagged = risks >= risks[scored][found.predicted == found.rarest].min()
        is_flagged[scored] = found.predicted == found.rarest
    entities, times, clock = codes_of(events["entity"]), events["time"].to_numpy(), history.encoder._clock
    usable = np.flatnonzero((entities > 0) & ~np.isnan(times))
    failures, waits = warning_times(
        entities[usable],
        times[usable],
        events["failed"].to_numpy()[usable],
        is_flagged[usable],
        history.horizon,
    )

    def among(part: ClassEvaluation, is_own: Booleans) -> ClassEvaluation:
        own = waits[is_own[usable[failures]]] / (DAY if clock.is_dated else 1)
        n_entities = np.count_nonzero(np.bincount(entities[scored[is_own[scored]]]))
        return replace(
            part,
            warnings=Warnings(waits=own, n_entities=int(n_entities), entity=history.entities[0], clock=clock),
        )

    if found.groups is not None and by is not None:
        values, parts = found.groups
        masks = (by.eq_missing(values[at : at + 1]).to_numpy() for at in range(len(values)))
        found = replace(found, groups=(values, list(map(among, parts, masks))))  # type: ignore[arg-type]
    return among(found, np.ones(len(times), bool))
