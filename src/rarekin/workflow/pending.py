"""A model's table on its way through `update`: with new rows and verdicts, and without forgotten rows."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from rarekin.core import notes
from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_all, format_first_n
from rarekin.core.notes import command, note, option
from rarekin.tables.labeled import LabeledFile, Totals
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.infer import infer, odd_spellings
from rarekin.tables.parsing.numbers import magnitudes
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.parsing.strings import spellings
from rarekin.tables.read import Table
from rarekin.tables.schema import ColumnKind, ColumnSchema, TableSchema
from rarekin.tables.sources import TableSource
from rarekin.tables.targets import says_unknown
from rarekin.workflow import reading
from rarekin.workflow.evaluate import evaluation_of, note_drift
from rarekin.workflow.evaluations import Evaluation
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.forgetting import rows_named, without_mentions
from rarekin.workflow.history import History
from rarekin.workflow.matching import NEW
from rarekin.workflow.options import DEFAULT_METHOD, FitOptions
from rarekin.workflow.outcomes import VERDICT, Outcomes
from rarekin.workflow.tasks import Task, has_labels
from rarekin.workflow.training_rows import GIVEN, TrainingRows

_MANY_CODES = 200


class NewRows(NamedTuple):
    """Rows with the columns of a `PendingUpdate`."""

    frame: pl.DataFrame
    places: pl.Series
    origins: Integers
    name: str
    is_typed: bool
    old: Integers | None = None  # Their positions in the pending table, if they are known.
    is_table: bool = True  # If not, they are only the rows that a file of verdicts names.


@dataclass(frozen=True, eq=False, kw_only=True)
class PendingUpdate:
    """A model's table, with the changes made so far.

    A model that keeps its whole event log starts from that. Of a longer log it has the samples, with their
    history features, and the recent rows; `frame` then lists both, and `history` goes on as it was fitted.
    """

    model: FittedModel
    training: TrainingRows
    options: FitOptions
    schema: TableSchema
    history: History | None
    is_exact: bool
    frame: pl.DataFrame
    # For each row: its `number`, its `place` for messages, the `multiple` of rows that it stands for as a
    # sample, whether it `is_recent`, and so is part of `history`, the `origin` of its label, and whether the
    # old model `is_unaware` of it.
    marks: pl.DataFrame
    sources: list[str]
    added: int = 0
    replaced: int = 0
    decided: int = 0
    forgotten: int = 0
    forgotten_ids: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: FittedModel) -> Self:
        training, options = model.require_training("to fit again from"), model.options
        assert options is not None
        if (role := model.lost_role) is not None:
            raise RarekinError(
                f"The model was fitted with {option(role)} by an earlier rarekin, which didn't keep that "
                f"column. Run `{fit_command(model, options, option(role, 'COL'))}` on the old and new "
                "tables, less the rows to forget. That model can be updated."
            )
        schema, history, frame = model.schema, model.history, training.frame
        marks = _marks(training, training.numbers, _multiples(training, model.roles.weight), is_recent=False)
        is_exact = not training.is_sample if history is None else history.is_whole
        if training.others is not None:
            numbers = np.r_[training.numbers, training.others[1]]
            frame, is_exact = pl.concat([frame, training.others[0]])[numbers.argsort()], True
            marks = _marks(training, np.sort(numbers), 1.0, is_recent=False)
        unlearned = np.arange(0) if history is None else np.unique(history.unlearned)
        if history is not None:
            if history.horizon and not is_exact:
                raise RarekinError(
                    f"With {option('horizon')}, new rows change the labels of old ones, and this log is too "
                    f"long for the model to keep. Run `{fit_command(model, options)}` on the whole log, "
                    "less any rows to forget."
                )
            log = _marks(training, np.arange(len(history.rows)) + 1, float(is_exact), is_recent=True)
            if is_exact:
                log = log.with_columns(is_unaware=np.isin(np.arange(len(log)), unlearned))
                schema, frame, marks, history = history.schema, history.rows, log, None
            else:
                frame = pl.concat([frame, history.rows], how="diagonal_relaxed")
                marks = pl.concat([marks, log.with_columns(origin=pl.lit(GIVEN, pl.Int64))])
        pending = cls(
            model=model,
            training=training,
            options=options,
            schema=schema,
            history=history,
            is_exact=is_exact,
            frame=frame,
            marks=marks,
            sources=["the model"],
        )
        if history is None or not len(unlearned):
            return pending
        with notes.collected():
            rows = pending._with_history(history.rows[unlearned])
        places = pl.Series(unlearned + 1).cast(pl.String) + " of the model's history"
        added = NewRows(
            frame=rows, places=places, origins=np.full(len(rows), GIVEN), name="its history", is_typed=True
        )
        return replace(pending.with_rows(added), added=0, replaced=0, decided=0)

    def read(self, sources: Sequence[TableSource], outcomes: Outcomes | None) -> NewRows:
        """New tables, read as the model's was, with their own labels or those of `outcomes`."""
        model, task, targets = self.model, self.model.task, self.model.targets
        own = self.own_schema.select(
            name for name in self.own_schema.names if outcomes is None or name not in targets
        )
        table = reading.read_table(model, sources, own, () if task.needs_labels else targets)
        frame, origins = table.frame, np.full(len(table.frame), GIVEN)
        if outcomes is not None:
            joined = outcomes.of(frame)
            if task.needs_labels and outcomes.is_bare:
                joined = outcomes.with_negatives(joined)
            frame, origins = frame.with_columns(joined.labels), joined.origins
            if joined.is_implied.any():  # Absence from a list overturns no label that was given.
                is_known = joined.is_implied & (
                    model.known_outcomes(frame, np.arange(len(frame)) + 1)[0] == 1
                )
                frame = frame.with_columns(
                    frame[targets[0]].set(pl.Series(is_known), str(task.labels[task.rarest]))
                )
        elif targets[0] not in frame.columns:
            frame = frame.with_columns(pl.lit(None, pl.String).alias(targets[0]))
        frame = self._with_history(self._with_known_classes(frame, table.name))
        is_labeled, labels = has_labels(frame[targets]), frame[targets[0]]
        if task.needs_labels and not is_labeled.any() and model.history is None:
            raise RarekinError(f"No row of {table.name} has a label in {targets[0]!r}. Fill that in first.")
        is_positive = (
            task.positive is not None and (labels.drop_nulls() == str(task.labels[task.rarest])).all()
        )
        if (
            task.needs_labels
            and is_positive
            and is_labeled.any()
            and is_labeled.mean() < 0.5
            and (origins == GIVEN).all()
            and model.history is None
        ):
            raise RarekinError(
                f"Every label for {table.name} is {labels.drop_nulls()[0]!r}, and learning from those rows "
                f"alone would raise every risk. If all its other rows are negative, give {option('labels')} "
                f"a file of just the ids. If only these were looked at, name their column {VERDICT!r} there."
            )
        features = frame[model.features]
        origins = reading.origins_by_risk(model, lambda rows: model.scores(features[rows]), labels, origins)
        return NewRows(
            frame=frame, places=table.lines, origins=origins, name=table.name, is_typed=table.origin.typed
        )

    def read_verdicts(self, outcomes: Outcomes) -> NewRows:
        """The rows that a file of outcomes names: the model's own or, for others, the file's values."""
        model, schema = self.model, self.own_schema
        # The table that was reviewed may have lacked the id, and the columns that only `fit` needs.
        optional = [
            n
            for n in schema.names
            if n not in model.log_keys and (n not in model.inputs or n == model.roles.time)
        ]
        values = outcomes.rows(schema.select(n for n in schema.names if n not in model.targets), optional)
        if values is None and outcomes.are_numbers and model.id is not None:
            raise RarekinError(
                f"{outcomes.name} names its rows by number. Give the table that they are of too."
            )
        if values is None:
            samples = np.flatnonzero(self.marks["multiple"] > 0)
            frame = self.frame[samples]
            labels, origins, _ = outcomes.of(frame, self.marks["number"].to_numpy()[samples])
            rows = np.flatnonzero(has_labels(labels) | (origins != GIVEN))
            frame, origins, old = frame.with_columns(labels)[rows], origins[rows], samples[rows]
        else:
            if not has_labels(outcomes.labels).any():
                raise RarekinError(
                    f"No row of {outcomes.name} has a verdict. Fill in its column {VERDICT!r} first."
                )
            once = outcomes.distinct(values)
            values, labels, origins = values[once], outcomes.labels[once], outcomes.origins[once]
            numbers = outcomes.ids.gather(once).cast(pl.Int64, strict=False).fill_null(0).to_numpy()
            old = self._find(values, numbers if outcomes.are_numbers else None, are_known=True)
            absent = (
                self.frame[name].clear(len(values)) for name in schema.names if name not in values.columns
            )
            frame = self._with_history(values.with_columns(absent).with_columns(labels))
            if (is_old := old != NEW).any():  # A spreadsheet may have changed the values.
                order = np.r_[np.flatnonzero(is_old), np.flatnonzero(~is_old)]
                own = self.frame[old[is_old]].with_columns(labels.filter(is_old))
                frame = pl.concat([own, frame[own.columns].filter(~is_old)], how="vertical_relaxed")
                origins, old = origins[order], old[order]
        if not set(self.model.features) <= set(frame.columns):  # A whole log is kept without its features.
            frame = self._with_history(frame)
        frame = self._with_known_classes(frame, outcomes.name)
        places = pl.Series([f"of {outcomes.name}"] * len(frame))
        return NewRows(
            frame=frame,
            places=places,
            origins=origins,
            name=outcomes.name,
            is_typed=False,
            old=old,
            is_table=False,
        )

    def evaluate_before(self, new: NewRows) -> Evaluation | None:
        """The old model on the labels that it hasn't seen."""
        model, old = self.model, self._find(new.frame) if new.old is None else new.old
        was_known = (old != NEW) & (
            has_labels(self.frame[model.targets]) & ~self.marks["is_unaware"].to_numpy()
        )[old]
        outcomes = pl.DataFrame(
            [each.set(pl.Series(was_known), None) for each in model.outcomes_in(new.frame, model.targets)]
        )
        if not has_labels(outcomes).any():
            return None
        frame, origins = new.frame, np.where(was_known, GIVEN, new.origins)
        if new.is_table:
            note_drift(model, frame)
            rows = np.flatnonzero(~was_known | (origins != GIVEN).any())
            return evaluation_of(model, frame[rows], outcomes[rows], origins[rows])
        found = evaluation_of(
            model, frame.filter(~was_known), outcomes.filter(~was_known), origins[~was_known]
        )
        if (verdicts := getattr(found, "verdicts", None)) is None:
            return found
        # Only if the list was of the model's own table is it known how many rows nobody has looked at.
        earlier = model.task.outcomes_in(self.frame.filter(self.marks["multiple"] > 0))
        n_unseen = self.training.n_rows - int((~np.isnan(earlier)).sum() + (~was_known).sum())
        is_own = (old != NEW).all() and n_unseen >= 0
        verdicts = verdicts._replace(
            n_unseen=n_unseen if is_own else None, n_found_before=int(np.nansum(earlier))
        )
        return replace(found, verdicts=verdicts)  # type: ignore[call-arg]

    def with_rows(self, new: NewRows) -> Self:
        """With these rows. One that the model has replaces itself, and keeps its label if it has none now."""
        model, frame, targets = self.model, new.frame[self.frame.columns], self.model.targets
        frame = frame if new.is_typed else self._with_one_spelling(frame)
        old = self._find(frame, is_noted=True) if new.old is None else new.old
        is_old, is_labeled = old != NEW, has_labels(frame[targets])
        is_needed = is_labeled | (
            ~is_old & (not model.task.needs_labels or model.history is not None) & new.is_table
        )
        # A table that is given again stands for itself, where a sample's rows stood for others.
        is_needed |= (
            is_old
            & new.is_table
            & (self.marks["multiple"].to_numpy()[old] > 1)
            & (not model.task.needs_labels)
        )
        frame, old, is_old, is_labeled = (
            frame.filter(is_needed),
            old[is_needed],
            is_old[is_needed],
            is_labeled[is_needed],
        )
        before, was = self.frame[np.where(is_old, old, 0)], self.marks[np.where(is_old, old, 0)]
        frame = frame.with_columns(
            frame[name].fill_null(before[name].set(pl.Series(~is_old), None)) for name in targets
        )
        same = (
            pl.concat([before, frame], how="vertical_relaxed")
            .select(self.own_schema.names)
            .hash_rows()
            .to_numpy()
            .reshape(2, -1)
        )
        is_changed = ~is_old | (same[0] != same[1])
        is_decided = is_old & is_labeled & ~has_labels(before[targets])
        first = max(self.marks["number"].to_numpy().max(), self.training.n_rows) + 1
        marks = pl.DataFrame(
            {
                "number": np.where(is_old, was["number"], first + np.flatnonzero(is_needed)),
                "place": new.places.filter(is_needed),
                "multiple": np.ones(len(frame)),
                "is_recent": np.ones(len(frame), bool),
                "origin": np.where(
                    is_changed, np.where(is_labeled, new.origins[is_needed], GIVEN), was["origin"]
                ),
                "is_unaware": is_changed | was["is_unaware"].to_numpy(),
            }
        )
        is_gone = np.isin(np.arange(len(self.frame)), old)
        if self.history is not None:  # A recent row may be listed as a sample too.
            recent = np.flatnonzero(self.marks["multiple"] == 0)
            found = model.matcher(self.frame[recent], recent).find(frame).old
            is_gone[recent[found[found != NEW]]] = True
        kept = self._without(is_gone)
        marks, frame = pl.concat([kept.marks, marks]), pl.concat([kept.frame, frame], how="vertical_relaxed")
        order = np.argsort(marks["number"].to_numpy(), kind="stable")
        return replace(
            self,
            frame=frame[order],
            marks=marks[order],
            # Once the whole table has been given again, no row stands for others.
            is_exact=self.is_exact or (self.history is None and bool((marks["multiple"] == 1).all())),
            sources=[*self.sources, new.name],
            added=int((~is_old).sum()),
            replaced=int((is_old & is_changed & ~is_decided).sum()),
            decided=int(is_decided.sum()),
        )

    def forgetting(self, wanted: Sequence[str]) -> Self:
        """Without the rows that have these ids, or these values given as COLUMN=VALUE."""
        roles, mask = self.model.roles, np.zeros(len(self.frame), dtype=bool)
        history = self.history
        has_older = history is not None and history.since is not None
        with notes.collected() if has_older else nullcontext():
            found = [rows_named(self.frame, roles, typed, wanted, self.is_exact) for typed in wanted]
        for value, rows, columns in found:
            mask |= rows
            history = (
                self._older_rows_without(history, value, rows, columns) if history and has_older else history
            )
        kept, gone = self._without(mask), self.frame.filter(mask)
        ids = [] if roles.id is None else gone[roles.id].drop_nulls().unique(maintain_order=True).to_list()
        for value, _, _ in found:
            kept = replace(kept, frame=without_mentions(kept.frame, roles, value))
        count = len(gone) if self.history is None else gone[self.history.schema.names].n_unique()
        return replace(kept, history=history, forgotten=count, forgotten_ids=tuple(ids))

    def data(self) -> tuple[LabeledFile, Task, History | None, dict[int, int]]:
        """The samples as `fit` would have read them, their task and history, and their labels' origins."""
        model, roles, marks, history = self.model, self.model.roles, self.marks, self.history
        if not (is_sample := marks["multiple"] > 0).any():
            raise RarekinError("No row would be left to learn from. Delete the model file instead.")
        origin = Origin(format_all(self.sources), unit="row", typed=True)
        frame, schema = _described_again(RawTable(self.frame, marks["place"], origin), self.schema)
        if history is not None:
            history = replace(history, schema=schema.select(history.schema.names))
            history = history.with_rows(frame.filter(marks["is_recent"])[history.rows.columns])
            frame, marks = frame.filter(is_sample), marks.filter(is_sample)
        elif model.history is not None:  # A whole log's rows are numbered by their place.
            marks = marks.with_columns(number=pl.int_range(1, len(marks) + 1))
        # The estimator keeps its columns, also those of which the model kept nothing.
        absent = [name for name in model.adapter.unused if name not in frame.columns]
        frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
        schema = replace(schema, columns=schema.columns | dict.fromkeys(absent, ColumnSchema("text")))
        table = Table(
            frame=frame,
            schema=schema,
            targets=model.targets,
            ids=roles.ids,
            origin=origin,
            lines=marks["place"],
        )
        task, origins = replace(model.task, rule=None, goal=None, held_out=None), marks["origin"].to_numpy()
        if (self.is_exact and self.options.method == DEFAULT_METHOD) or task.needs_labels:
            task = task.following(table, origins)
        if task.needs_labels != model.task.needs_labels and has_labels(frame[model.targets]).all():
            origins = np.full(len(origins), GIVEN)
        features = [name for name in model.adapter.columns if name in frame.columns]
        data = task.samples(table, roles, features)
        data = replace(data, numbers=marks["number"].to_numpy()[data.rows])
        picked = {
            number: origin
            for number, origin in zip(marks["number"], origins.tolist(), strict=True)
            if origin != GIVEN
        }
        if self.is_exact:
            return data, task, history, picked
        multiples, n_codes = marks["multiple"].to_numpy()[data.rows], len(data.totals.rows)
        weights = multiples if data.weights is None else multiples * data.weights
        totals = Totals(
            np.bincount(data.codes, multiples, n_codes).round().astype(np.int64),
            np.bincount(data.codes, weights, n_codes).astype(float),
        )
        return replace(data, weights=weights, totals=totals), task, history, picked

    def note_approximation(self) -> None:
        """Refuses where the new model would be clearly worse: a sample has too few rows of each code."""
        model, kept, said = self.model, self.training.frame, []
        remedy = f"run `{fit_command(model, self.options)}`"
        if self.history is None and model.id:
            remedy = f"give `update` the original table too, or {remedy}"
        if self.training.is_sample:
            kinds = model.adapter.kinds if model.task.needs_labels else {}
            categorical = (name for name in model.features if kinds.get(name) == "category")
            if codes := [repr(name) for name in categorical if kept[name].n_unique() > _MANY_CODES]:
                raise RarekinError(
                    f"The model keeps only a sample of its rows, too few to learn the codes in "
                    f"{format_first_n(codes, 5)} again. Nothing was changed: {remedy}."
                )
            said.append(
                "The model keeps only a sample of its rows: it learns from those, and can replace no others."
            )
        if self.history is not None:
            said.append("The model keeps only the end of its log, so old rows keep the history they had.")
        note(f"{' '.join(said)} For the exact result, {remedy}.")

    @property
    def own_schema(self) -> TableSchema:
        """Of the columns that the user's tables have."""
        return self.model.schema if self.model.history is None else self.model.history.schema

    def _find(
        self,
        frame: pl.DataFrame,
        numbers: Integers | None = None,
        are_known: bool = False,
        is_noted: bool = False,
    ) -> Integers:
        """For each row, its position among the samples here, or `NEW`."""
        samples = np.flatnonzero(self.marks["multiple"] > 0)
        matcher = self.model.matcher(self.frame[samples], self.marks["number"].to_numpy()[samples])
        found, n_reused = matcher.find(
            frame,
            np.arange(len(frame)) + 1 if numbers is None else numbers,
            are_known and numbers is not None,
        )
        if n_reused and is_noted:
            note(
                f"Rows whose {self.model.id!r} the model has for a row with quite other values: "
                f"{n_reused:,}. They are added as new ones. To replace the old ones, first give their ids "
                f"to {option('forget')}."
            )
        return np.where(found == NEW, NEW, samples[found])

    def _older_rows_without(
        self, history: History, value: str, rows: Booleans, columns: list[str]
    ) -> History:
        """The encoder alone has a long log's older rows, and can tell them only by their entities."""
        if (changed := history.forgetting(columns, value)) is not None:
            return changed
        roles, is_recent = self.model.roles, self.marks["is_recent"]
        if columns == [roles.id] and is_recent.filter(rows).any():
            ids = self.frame[columns[0]].filter(is_recent).drop_nulls()
            if ids.is_unique().all():  # So no older row has it either.
                return history
        raise RarekinError(
            "Of this long log's older rows the model keeps only what their history needs, so it can't find "
            f"{value!r} there, and nothing was changed. Give an entity that it has, as in "
            f"{option('forget', f'{roles.entities[0]}=VALUE')}, or run "
            f"`{fit_command(self.model, self.options)}` on the log without those rows."
        )

    def _with_history(self, frame: pl.DataFrame) -> pl.DataFrame:
        history = self.model.history
        return self.training.with_same_dtypes(frame if history is None else history.add_to(frame))

    def _with_known_classes(self, frame: pl.DataFrame, name: str) -> pl.DataFrame:
        """With null for "not known". A class that the model lacks would change its question."""
        task = self.model.task
        frame = frame.with_columns(labels := task.respelled(frame[task.targets[0]]))
        others = (
            [
                each
                for each in labels.drop_nulls().unique(maintain_order=True)
                if each not in map(str, task.labels)
            ]
            if task.labels
            else []
        )
        if task.rest is None and (new := [repr(each) for each in others if not says_unknown(each)]):
            raise RarekinError(
                f"{name} has the label {format_first_n(new, 5)}, but the model's classes are "
                f"{format_first_n([repr(str(each)) for each in task.labels], 12)}. Nothing was changed. "
                f"Correct the label or, for a new class, run {command('fit')} on the old and new tables."
            )
        unknown = list(filter(says_unknown, others))
        return (
            frame.with_columns(labels.set(labels.is_in(unknown).fill_null(False), None)) if unknown else frame
        )

    def _without(self, mask: Any) -> Self:
        return replace(self, frame=self.frame.filter(~mask), marks=self.marks.filter(~mask))

    def _with_one_spelling(self, new: pl.DataFrame) -> pl.DataFrame:
        """Reading has respelled the known categories. New ones are merged as in a training file."""
        columns = self.schema.columns
        for name in (name for name in new.columns if columns[name].kind in ("text", "label")):
            odd = odd_spellings(spellings(pl.concat([self.frame[name], new[name]])), columns[name].kind)
            odd = odd.filter(~odd["usual"].is_in(self.frame[name].implode()))
            new = new.with_columns(new[name].replace(odd["value"], odd["usual"]))
        return new


def fit_command(model: FittedModel, options: FitOptions, *more: str) -> str:
    """The command that fits such a model on the user's own tables."""
    roles = model.roles
    given = {
        "target": model.targets,
        "positive": None if model.task.positive is None else model.labels[model.task.positive],
        "id": roles.id,
        "drop": list(roles.drop),
        "group": roles.group,
        "time": roles.time,
        "weight": roles.weight,
        "entity": list(roles.entities),
        "method": None if options.method == DEFAULT_METHOD else options.method,
        "goal": options.goal,
        "set": dict(options.settings),
        "seed": options.seed or None,
        "base_rate": options.base_rate,
        "label_delay": options.label_delay,
        "horizon": options.horizon,
        "keep": options.keep,
    }
    flags = [*(option(name, value) for name, value in given.items() if value not in (None, [], {})), *more]
    fit = command("fit").strip("`")
    return f"{fit}(tables, {', '.join(flags)})" if "." in fit else " ".join([fit, "TABLE...", *flags])


def _marks(
    training: TrainingRows, numbers: Integers, multiple: Floats | float, is_recent: bool
) -> pl.DataFrame:
    marks = pl.DataFrame({"number": numbers}).cast(pl.Int64)
    place = pl.col("number").cast(pl.String) + " of the model"
    return marks.with_columns(
        place=place,
        multiple=multiple,
        is_recent=is_recent,
        origin=training.origins_of(numbers),
        is_unaware=False,
    )


def _multiples(training: TrainingRows, weight: str | None) -> Floats:
    """The weights of the sampling alone: without the weight column's, and the base rate's."""
    if not training.is_sample:
        return np.ones(len(training.frame))
    sums = np.bincount(training.codes, training.weights, len(training.totals.weights))
    weights = training.weights * training.totals.weights[training.codes] / sums[training.codes]
    return np.asarray(weights if weight is None else weights / training.frame[weight].to_numpy())


def _described_again(raw: RawTable, schema: TableSchema) -> tuple[pl.DataFrame, TableSchema]:
    """The schema's categories and sizes from these rows alone. A column that was empty gets its kind now."""
    columns = dict(schema.columns)
    textual = [name for name, column in columns.items() if column.kind in ("text", "label")]
    fixed: dict[str, ColumnKind] = {name: columns[name].kind for name in textual if columns[name].categories}
    frame, inferred = infer(replace(raw, frame=raw.frame[:, textual]), fixed, ReadOptions(), keep_types=False)
    for name, column in columns.items():
        if name in inferred:
            columns[name] = replace(inferred[name], missing=column.missing)
        elif column.kind == "number":
            sizes = magnitudes(raw.frame[name].to_numpy())
            columns[name] = replace(column, size=sizes.get("size"), largest=sizes.get("largest"))
    return raw.frame.with_columns(frame), replace(schema, columns=columns)
