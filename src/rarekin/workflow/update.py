"""Changes the table that a model keeps, by new rows and by rows to forget, so that it can be fitted again.

The estimator is fitted afresh, from the old model's rows, its options and the way its columns are read. So
whatever a forgotten row had taught it is gone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import IDS_IN_A_HINT, did_you_mean, format_all, format_first_n
from rarekin.core.notes import note, option
from rarekin.tables import names
from rarekin.tables.labeled import Classes, LabeledFile, Totals, labeled, labeled_like
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.infer import infer, odd_spellings
from rarekin.tables.parsing.numbers import magnitudes
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.parsing.strings import as_text, spellings
from rarekin.tables.read import Table, read_with_schema
from rarekin.tables.schema import ColumnKind, TableSchema
from rarekin.workflow.history import History
from rarekin.workflow.model import TableModel, TrainingRows
from rarekin.workflow.options import FitOptions
from rarekin.workflow.outcomes import Outcomes

_MANY_CODES = 200


@dataclass(frozen=True, eq=False)
class Revision:
    """A model's table, with the changes made so far.

    A model that keeps its whole event log starts from that. Of a longer log it has the samples, with their
    history features, and the recent rows; `frame` then lists both, and `history` goes on as it was fitted.
    """

    model: TableModel
    training: TrainingRows
    options: FitOptions
    schema: TableSchema
    history: History | None
    is_exact: bool
    frame: pl.DataFrame
    # For each row: its `number`, its `place` for messages, the `multiple` of rows that it stands for as a
    # sample, and whether it `is_recent`, and so is part of `history`.
    marks: pl.DataFrame
    sources: list[str]
    added: int = 0
    replaced: int = 0
    forgotten: int = 0

    @classmethod
    def of(cls, model: TableModel, path: Path) -> Self:
        if (training := model.training) is None:
            raise RarekinError(
                f"{path} was saved from Python, so it lacks the table to fit again from. Fit it again in "
                "Python, or use `rarekin fit`, whose models can be updated."
            )
        options = model.options
        assert options is not None
        if (role := model.lost_role) is not None:
            raise RarekinError(
                f"{path} was fitted with {option(role)} by an earlier rarekin, which didn't keep that "
                f"column. Run `{fit_command(model, options)} {option(role, 'COL')}` on the old and new "
                "tables, less the rows to forget. That model can be updated."
            )
        schema, history, frame = model.schema, model.history, training.frame
        marks = _marks(training.numbers, path.name, _multiples(training, model.roles.weight), is_recent=False)
        is_exact = not training.is_sample if history is None else history.is_whole
        if training.others is not None:
            numbers = np.r_[training.numbers, training.others[1]]
            frame, is_exact = pl.concat([frame, training.others[0]])[numbers.argsort()], True
            marks = _marks(np.sort(numbers), path.name, 1.0, is_recent=False)
        if history is not None:
            log = _marks(np.arange(len(history.rows)) + 1, path.name, float(is_exact), is_recent=True)
            if is_exact:
                schema, frame, marks, history = history.schema, history.rows, log, None
            else:
                frame = pl.concat([frame, history.rows], how="diagonal_relaxed")
                marks = pl.concat([marks, log])
        return cls(model, training, options, schema, history, is_exact, frame, marks, [path.name])

    @property
    def key(self) -> list[str]:
        """The columns by which a new row is known to be an old one. The id of a group is not enough."""
        roles = self.model.roles
        if roles.id is not None and roles.id not in (roles.group, *roles.entities):
            return [roles.id]
        if roles.time is None or not (roles.entities or roles.id):
            return []
        return (
            [*roles.entities, roles.time, *self.model.inputs]
            if roles.entities
            else [str(roles.id), roles.time]
        )

    def read(self, sources: Sequence[Path], options: ReadOptions, labels: Path | None = None) -> list[Table]:
        """New tables, read as the model's was. `labels` is a file that holds their targets, by id."""
        model, history = self.model, self.model.history
        schema = model.schema if history is None else history.schema
        targets = {name: schema.columns[name] for name in model.targets}
        own = schema.select(name for name in schema.names if labels is None or name not in targets)
        if not (tables := [read_with_schema(source, own, options) for source in sources]):
            return []
        frame = pl.concat([table.frame for table in tables], how="vertical_relaxed")
        if labels is not None:
            frame = frame.with_columns(Outcomes.read(model, labels, options, targets).of(frame))
        frame = self.training.with_same_dtypes(frame if history is None else history.add_to(frame))
        starts = np.cumsum([0, *(len(table.frame) for table in tables)]).tolist()
        return [
            replace(table, frame=frame[a:b]) for table, (a, b) in zip(tables, pairwise(starts), strict=True)
        ]

    def holds(self, table: Table) -> Booleans:
        """Which rows of a new table are here already."""
        return _is_among(table.frame, self.frame, self.key)

    def unseen(self, tables: Sequence[Table]) -> LabeledFile | None:
        """The rows of new tables that can test the old model: it knows their label, and hasn't seen them."""
        model, labels = self.model, list(map(str, self.model.labels))
        frames = [table.frame.filter(~self.holds(table)).drop_nulls(model.targets) for table in tables]
        if not frames:
            return None
        frame, classes = pl.concat(frames, how="vertical_relaxed"), None
        if labels:
            classes = Classes(
                np.array(model.labels, object), np.empty(0, np.int64), model.positive, model.rest
            )
            frame = frame if model.rest else frame.filter(frame[model.targets[0]].is_in(labels))
        if frame.is_empty():
            return None
        return labeled_like(replace(tables[0], frame=frame), model.features, model.targets, classes)

    def with_table(self, table: Table) -> Self:
        """Labelled rows replace those with the same key. A row with no label replaces nothing."""
        targets, is_known = self.model.targets, self.holds(table)
        has_label = np.all([table.frame[name].is_not_null().to_numpy() for name in targets], axis=0)
        if not has_label.any() and self.model.history is None:
            raise RarekinError(f"No row of {table.name} has a label in {targets[0]!r}. Fill that in first.")
        rows = np.flatnonzero(has_label | ~is_known)
        frame = table.frame[self.frame.columns][rows]
        frame = frame if table.origin.typed else self._with_one_spelling(frame)
        kept = self._without(_is_among(self.frame, frame, self.key))
        first = max(self.marks["number"].to_numpy().max(), self.training.n_rows) + 1
        marks = _marks(table.lines.gather(rows), table.name, 1.0, is_recent=True)
        # Once the whole table has been given again, no row stands for others.
        is_whole = self.history is None and (kept.marks["multiple"] == 1).all()
        return replace(
            kept,
            frame=pl.concat([kept.frame, frame], how="vertical_relaxed"),
            marks=pl.concat([kept.marks, marks.with_columns(number=first + rows)]),
            is_exact=self.is_exact or is_whole,
            sources=[*self.sources, table.name],
            added=self.added + int((has_label & ~is_known).sum()),
            replaced=self.replaced + int((has_label & is_known).sum()),
        )

    def forgetting(self, wanted: Sequence[str]) -> Self:
        """Without the rows that have these ids, or these values given as COLUMN=VALUE."""
        mask = np.zeros(len(self.frame), dtype=bool)
        found = [self._find(typed) for typed in wanted]
        for _, rows in found:
            mask |= rows
        kept = self._without(mask)
        for value, _ in found:
            kept._note_mentions(value)
        # A recent row may be listed as a sample too.
        count = (
            mask.sum()
            if self.history is None
            else self.frame.filter(mask)[self.history.schema.names].n_unique()
        )
        return replace(kept, forgotten=int(count))

    def data(self) -> tuple[LabeledFile, History | None]:
        """The samples, as `fit` would have read them from one table, and their history if it is made."""
        model, roles, marks, history = self.model, self.model.roles, self.marks, self.history
        if not (is_sample := marks["multiple"] > 0).any():
            raise RarekinError("No row would be left to learn from. Delete the model file instead.")
        origin = Origin(format_all(self.sources), unit="row", typed=True)
        frame, schema = _described_again(RawTable(self.frame, marks["place"], origin), self.schema)
        if history is not None:
            history = replace(history, schema=schema.select(history.schema.names))
            history = history.with_rows(frame.filter(marks["is_recent"])[history.rows.columns])
            frame, marks = frame.filter(is_sample), marks.filter(is_sample)
        if model.positive is not None and not self.is_exact:
            roles = replace(roles, positive=str(model.labels[model.positive]))
        table = Table(frame, schema, model.targets, roles.ids, origin, marks["place"])
        data = labeled(table, roles, text=model.targets, regression=self.options.regression)
        data = replace(data, numbers=marks["number"].to_numpy()[data.rows])
        if self.is_exact:
            return data, history
        self._note_approximation()
        multiples = marks["multiple"].to_numpy()[data.rows]
        weights = multiples if data.weights is None else multiples * data.weights
        totals = Totals(
            np.bincount(data.codes, multiples).round().astype(np.int64),
            np.bincount(data.codes, weights).astype(float),
        )
        return replace(data, weights=weights, totals=totals), history

    def _note_approximation(self) -> None:
        """Refuses where the new model would be clearly worse: a sample has too few rows of each code."""
        model, kept, said = self.model, self.training.frame, []
        remedy = f"run `{fit_command(model, self.options)}`"
        if self.history is None and self.key:
            remedy = f"give `update` the original table too, or {remedy}"
        if self.training.is_sample:
            categorical = (name for name, kind in model.adapter.kinds.items() if kind == "category")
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

    def _without(self, mask: Booleans) -> Self:
        return replace(self, frame=self.frame.filter(~mask), marks=self.marks.filter(~mask))

    def _with_one_spelling(self, new: pl.DataFrame) -> pl.DataFrame:
        """Reading has respelled the known categories. New ones are merged as in a training file."""
        columns = self.schema.columns
        for name in (name for name in new.columns if columns[name].kind in ("text", "label")):
            odd = odd_spellings(spellings(pl.concat([self.frame[name], new[name]])), columns[name].kind)
            odd = odd.filter(~odd["usual"].is_in(self.frame[name].implode()))
            new = new.with_columns(new[name].replace(odd["value"], odd["usual"]))
        return new

    def _find(self, typed: str) -> tuple[str, Booleans]:
        """The value that the user means, and its rows."""
        roles, is_sample = self.model.roles, not self.is_exact
        ids = [] if roles.id is None else [roles.id]
        if ids and (rows := _rows_with(self.frame[ids[0]], typed)).any():
            return typed, rows
        name, equals, value = typed.partition("=")
        columns = list(names.match([name] * len(equals), self.frame.columns, "the model").values())
        if not columns:
            # An id that was left out of the sample may equal some card's or customer's number.
            columns, value = ids if ids and is_sample else roles.ids, typed
        if not columns:
            raise RarekinError(
                f"The model was fitted without {option('id')}, so name the rows by one of its columns, as in "
                f"{option('forget', f'{self.frame.columns[0]}=VALUE')}."
            )
        found = {name: rows for name in columns if (rows := _rows_with(self.frame[name], value)).any()}
        if len(found) > 1:
            choices = " or ".join(option("forget", f"{name}={value}") for name in found)
            raise RarekinError(f"{value!r} stands in several columns. Give {choices}.")
        if found:
            return value, found.popitem()[1]
        where = " or ".join(map(repr, columns))
        if not is_sample:
            known = as_text(self.frame[columns[0]]).drop_nulls().head(IDS_IN_A_HINT)
            hint = did_you_mean(value, known) if len(known) else ""
            raise RarekinError(f"No row of the model has {value!r} in {where}, so nothing was changed.{hint}")
        note(
            f"No row that the model keeps has {value!r} in {where}. If the whole table had one, it is "
            "forgotten too, since the new model learns from the kept rows alone."
        )
        return value, np.zeros(len(self.frame), dtype=bool)

    def _note_mentions(self, value: str) -> None:
        """Other rows are kept as they are, even where their text names a forgotten id."""
        word = rf"(?i)(^|\W){pl.escape_regex(value.strip())}($|\W)"
        found = self.frame.select(pl.col(pl.String).str.contains(word).any())
        if columns := [repr(column.name) for column in found if column[0]]:
            note(f"{value!r} still stands in other rows, in {format_first_n(columns, 5)}. Those are kept.")


def fit_command(model: TableModel, options: FitOptions) -> str:
    """The command that fits such a model on the user's own tables."""
    roles = model.roles
    given = {
        "target": model.targets,
        "positive": None if model.positive is None else model.labels[model.positive],
        "id": roles.id,
        "drop": list(roles.drop),
        "group": roles.group,
        "time": roles.time,
        "weight": roles.weight,
        "entity": list(roles.entities),
        "method": None if options.method == "rare" else options.method,
        "goal": options.goal,
        "set": [f"{name}={value}" for name, value in options.settings.items()],
        "seed": options.seed or None,
        "base_rate": options.base_rate,
        "label_delay": options.label_delay,
    }
    flags = [option(name, value) for name, value in given.items() if value not in (None, [])]
    return " ".join(["rarekin fit TABLE...", *flags])


def _marks(
    numbers: Integers | pl.Series, source: str, multiple: Floats | float, is_recent: bool
) -> pl.DataFrame:
    place = pl.col("number").cast(pl.String) + f" of {source}"
    marks = pl.DataFrame({"number": numbers}).cast(pl.Int64)
    return marks.with_columns(place=place, multiple=multiple, is_recent=is_recent)


def _multiples(training: TrainingRows, weight: str | None) -> Floats:
    """The weights of the sampling alone: without the weight column's, and the base rate's."""
    if not training.is_sample or training.codes is None:
        return np.ones(len(training.frame))
    sums = np.bincount(training.codes, training.weights, len(training.totals.weights))
    weights = training.weights * training.totals.weights[training.codes] / sums[training.codes]
    return np.asarray(weights if weight is None else weights / training.frame[weight].to_numpy())


def _is_among(rows: pl.DataFrame, others: pl.DataFrame, key: list[str]) -> Booleans:
    """Which of `rows` have their key in `others`. A key whose first part is missing matches nothing."""
    if not key:
        return np.zeros(len(rows), dtype=bool)
    keys = pl.concat([rows[key], others[key]], how="vertical_relaxed")
    keys = keys.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    hashes, is_named = keys.hash_rows(), keys.to_series().is_not_null()
    return (hashes.is_in(hashes[len(rows) :].implode()) & is_named)[: len(rows)].to_numpy()


def _rows_with(column: pl.Series, value: str) -> Booleans:
    """Case and stray spaces are forgiven when no value matches exactly."""
    text = as_text(column)
    if not (found := text == value).any():
        found = text.str.strip_chars().str.to_lowercase() == value.strip().lower()
    return found.fill_null(False).to_numpy()


def _described_again(raw: RawTable, schema: TableSchema) -> tuple[pl.DataFrame, TableSchema]:
    """The schema's categories and sizes from these rows alone. A column that was empty gets its kind now."""
    columns = dict(schema.columns)
    textual = [name for name, column in columns.items() if column.kind in ("text", "label")]
    fixed: dict[str, ColumnKind] = {name: columns[name].kind for name in textual if columns[name].categories}
    frame, inferred = infer(replace(raw, frame=raw.frame[textual]), fixed, ReadOptions(), keep_types=False)
    for name, column in columns.items():
        if name in inferred:
            columns[name] = replace(inferred[name], missing=column.missing)
        elif column.kind == "number":
            sizes = magnitudes(raw.frame[name].to_numpy())
            columns[name] = replace(column, size=sizes.get("size"), largest=sizes.get("largest"))
    return raw.frame.with_columns(frame), replace(schema, columns=columns)
