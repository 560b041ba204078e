"""Changes the table that a model keeps, by new rows and by rows to forget, so that it can be fitted again.

Nothing of the old model is carried over but its rows, its options and the way its columns are read. So
whatever a forgotten row had taught it is gone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from rarekin.arrays import Booleans, Floats, Integers
from rarekin.data.labeled import Classes, LabeledFile, Totals, labeled, labeled_like
from rarekin.errors import RarekinError, did_you_mean, format_all, format_first_n
from rarekin.notes import note, option
from rarekin.tables import names
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.infer import infer, odd_spellings
from rarekin.tables.parsing.numbers import magnitudes
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.parsing.strings import as_text, spellings
from rarekin.tables.read import Table, read_with_schema
from rarekin.tables.schema import ColumnKind, TableSchema
from rarekin.workflow.model import TableModel, TrainingRows
from rarekin.workflow.options import FitOptions

_IDS_SEARCHED_FOR_A_HINT = 5_000


@dataclass(frozen=True, eq=False)
class Revision:
    """A model's table, with the changes made so far."""

    model: TableModel
    training: TrainingRows
    options: FitOptions
    frame: pl.DataFrame
    numbers: Integers
    multiples: Floats  # How many rows of the whole table each row stands for.
    places: pl.Series  # Where each row comes from, for messages.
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
        options = model.options or FitOptions.of(str(model.method), model.adapter.estimator, model.goal)
        if model.options is None and model.held_out is not None and model.held_out.basis != "rows":
            role = "time" if model.held_out.basis == "time" else "group"
            raise RarekinError(
                f"{path} was fitted with {option(role)} by an earlier rarekin, which didn't keep that "
                f"column. Run `{fit_command(model, options)} {option(role, 'COL')}` on the old and new "
                "tables, less the rows to forget. That model can be updated."
            )
        places = pl.Series(training.numbers).cast(pl.String) + f" of {path.name}"
        multiples = _multiples(training, model.roles.weight)
        return cls(model, training, options, training.frame, training.numbers, multiples, places, [path.name])

    @property
    def key(self) -> list[str]:
        """The columns by which a new row is known to be an old one. The id of a group is not enough."""
        roles = self.model.roles
        if roles.id is not None and roles.id not in (roles.group, *roles.entities):
            return [roles.id]
        shared = list(roles.entities) or ([] if roles.id is None else [roles.id])
        return [*shared, roles.time] if shared and roles.time else []

    def read(self, source: Path, options: ReadOptions) -> Table:
        table = read_with_schema(source, self.model.schema, options)
        return replace(table, frame=self.training.with_same_dtypes(table.frame[self.frame.columns]))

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
        has_label = table.frame.select(
            pl.all_horizontal(pl.col(self.model.targets).is_not_null())
        ).to_series()
        if not has_label.any():
            raise RarekinError(
                f"No row of {table.name} has a label in {self.model.targets[0]!r}. Fill it in."
            )
        rows = np.flatnonzero(has_label.to_numpy() | ~self.holds(table))
        frame = table.frame[rows] if table.origin.typed else self._with_one_spelling(table.frame[rows])
        is_old = _is_among(self.frame, frame, self.key)
        kept, n_known = self._without(is_old), int(self.holds(table)[rows].sum())
        return replace(
            kept,
            frame=pl.concat([kept.frame, frame], how="vertical_relaxed"),
            numbers=np.r_[kept.numbers, max(self.numbers.max(), self.training.n_rows) + 1 + rows],
            multiples=np.r_[kept.multiples, np.ones(len(rows))],
            places=pl.concat([kept.places, table.lines.gather(rows).cast(pl.String) + f" of {table.name}"]),
            sources=[*self.sources, table.name],
            added=self.added + int(has_label.sum()) - n_known,
            replaced=self.replaced + int(is_old.sum()),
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
        return replace(kept, forgotten=int(mask.sum()))

    def data(self) -> LabeledFile:
        """The samples to fit on, as `fit` would have read them from one table."""
        model, roles = self.model, self.model.roles
        if self.frame.is_empty():
            raise RarekinError("No row would be left to learn from. Delete the model file instead.")
        origin = Origin(format_all(self.sources), unit="row", typed=True)
        frame, schema = _described_again(
            RawTable(self.frame, self.places, origin), self.training, model.schema
        )
        if model.positive is not None and (model.options is None or self.training.is_sample):
            roles = replace(roles, positive=str(model.labels[model.positive]))
        table = Table(frame, schema, model.targets, roles.ids, origin, self.places)
        data = labeled(table, roles, text=model.targets, regression=self.options.regression)
        data = replace(data, numbers=self.numbers[data.rows])
        if not self.training.is_sample:
            return data
        note(
            "The model keeps only a sample of its table, so the new one is close to a fit on the whole "
            "table, but not the same: it learns codes and words from the sample, and can replace only the "
            f"sample's ids. For the exact result, run `{fit_command(model, self.options)}`."
        )
        multiples = self.multiples[data.rows]
        weights = multiples if data.weights is None else multiples * data.weights
        rows = np.bincount(data.codes, multiples).round().astype(np.int64)
        return replace(data, weights=weights, totals=Totals(rows, np.bincount(data.codes, weights)))

    def _without(self, mask: Booleans) -> Self:
        frame, places = self.frame.filter(~mask), self.places.filter(~mask)
        return replace(
            self, frame=frame, places=places, numbers=self.numbers[~mask], multiples=self.multiples[~mask]
        )

    def _with_one_spelling(self, new: pl.DataFrame) -> pl.DataFrame:
        """Reading has respelled the known categories. New ones are merged as in a training file."""
        columns = self.model.schema.columns
        for name in (name for name in new.columns if columns[name].kind in ("text", "label")):
            odd = odd_spellings(spellings(pl.concat([self.frame[name], new[name]])), columns[name].kind)
            odd = odd.filter(~odd["usual"].is_in(self.frame[name].implode()))
            new = new.with_columns(new[name].replace(odd["value"], odd["usual"]))
        return new

    def _find(self, typed: str) -> tuple[str, Booleans]:
        """The value that the user means, and its rows."""
        roles, is_sample = self.model.roles, self.training.is_sample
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
                f"{option('forget', f'{self.model.features[0]}=VALUE')}."
            )
        found = {name: rows for name in columns if (rows := _rows_with(self.frame[name], value)).any()}
        if len(found) > 1:
            choices = " or ".join(option("forget", f"{name}={value}") for name in found)
            raise RarekinError(f"{value!r} stands in several columns. Give {choices}.")
        if found:
            return value, found.popitem()[1]
        where = " or ".join(map(repr, columns))
        if not is_sample:
            known = as_text(self.frame[columns[0]]).drop_nulls().head(_IDS_SEARCHED_FOR_A_HINT)
            hint = did_you_mean(value, known) if len(known) else ""
            raise RarekinError(f"No row of the model has {value!r} in {where}, so nothing was changed.{hint}")
        note(
            f"No row of the model's sample has {value!r} in {where}. If the whole table had one, it is "
            "forgotten too, since the new model learns from the sample alone."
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
    }
    flags = [option(name, value) for name, value in given.items() if value not in (None, [])]
    return " ".join(["rarekin fit TABLE...", *flags])


def _multiples(training: TrainingRows, weight: str | None) -> Floats:
    """The weights of the sampling alone: without the weight column's, and the base rate's."""
    if not training.is_sample or training.codes is None:
        return np.ones(len(training.frame))
    sums = np.bincount(training.codes, training.weights, len(training.totals.weights))
    weights = training.weights * training.totals.weights[training.codes] / sums[training.codes]
    return np.asarray(weights if weight is None else weights / training.frame[weight].to_numpy())


def _is_among(rows: pl.DataFrame, others: pl.DataFrame, key: list[str]) -> Booleans:
    """Which of `rows` have their key in `others`. A key with a missing part matches nothing."""
    if not key:
        return np.zeros(len(rows), dtype=bool)
    keys = pl.concat([rows[key], others[key]], how="vertical_relaxed")
    keys = keys.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    hashes, is_whole = keys.hash_rows(), keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    return (hashes.is_in(hashes[len(rows) :].implode()) & is_whole)[: len(rows)].to_numpy()


def _rows_with(column: pl.Series, value: str) -> Booleans:
    """Case and stray spaces are forgiven when no value matches exactly."""
    text = as_text(column)
    if not (found := text == value).any():
        found = text.str.strip_chars().str.to_lowercase() == value.strip().lower()
    return found.fill_null(False).to_numpy()


def _described_again(
    raw: RawTable, old: TrainingRows, schema: TableSchema
) -> tuple[pl.DataFrame, TableSchema]:
    """The schema's categories and sizes from these rows alone. A column that was empty gets its kind now."""
    columns = dict(schema.columns)
    textual = [name for name, column in columns.items() if column.kind in ("text", "label")]
    fixed: dict[str, ColumnKind] = {name: columns[name].kind for name in textual if old.frame[name].count()}
    frame, inferred = infer(replace(raw, frame=raw.frame[textual]), fixed, ReadOptions(), keep_types=False)
    for name, column in columns.items():
        if name in inferred:
            columns[name] = replace(inferred[name], missing=column.missing)
        elif column.kind == "number":
            sizes = {"size": None, "largest": None} | magnitudes(raw.frame[name].to_numpy())
            columns[name] = replace(column, **sizes)
    return raw.frame.with_columns(frame), replace(schema, columns=columns)
