"""Labels that arrive in a table of their own, such as a review list, and are joined to rows by id."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from rarekin.core import notes
from rarekin.core.arrays import Booleans, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.tables import names
from rarekin.tables.keys import id_keys, spelled_as
from rarekin.tables.options import Hints, ReadOptions
from rarekin.tables.parsing import strings
from rarekin.tables.read import read_whole, read_with_schema
from rarekin.tables.schema import ColumnSchema, TableSchema
from rarekin.tables.sources import InMemory, Source, as_source
from rarekin.tables.targets import meaning, says_unknown
from rarekin.tables.write import INPUT, without_apostrophes
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.matching import NEW
from rarekin.workflow.tasks import has_labels
from rarekin.workflow.training_rows import AUDITED, GIVEN, LISTED

ROW, RANK, VERDICT, AUDIT = "row", "rank", "verdict", "audit"

_DISPUTED = "Repeated ids left out because their outcomes differ"


class Joined(NamedTuple):
    """For each row of a table."""

    labels: pl.DataFrame
    origins: Integers
    is_implied: Booleans  # Whether it is negative only for being absent from a list of the positives.


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes:
    model: FittedModel
    cells: InMemory  # The whole table, in which a review list's own columns have their names back.
    ids: pl.Series
    labels: pl.DataFrame
    origins: Integers
    are_numbers: bool  # Whether the ids are the rows' numbers, for a model without an id.
    lists_positives: bool = False  # Whether it names positive rows, and says nothing of any other.
    is_bare: bool = False  # Whether it holds only ids.

    @classmethod
    def read(
        cls, model: FittedModel, given: Source, options: ReadOptions, targets: Mapping[str, ColumnSchema]
    ) -> Self:
        """For a model without an id, the table gives row numbers, as `predict` and `review` write them."""
        # The flags that find the other table in its file don't describe this one.
        options = ReadOptions(encoding=options.encoding, decimal=options.decimal, missing=options.missing)
        source, key, task = as_source(given, options), model.id or ROW, model.task
        raw = read_whole(source, Hints([key, *targets, VERDICT]))
        frame, name = raw.frame, source.name
        frame = frame.with_columns(map(without_apostrophes, frame.select(pl.col(pl.String))))
        found = names.match([key + INPUT, key, VERDICT, AUDIT, RANK], frame.columns, name)
        column = found.get(key + INPUT) if model.id else None
        column = column or found.get(key)
        if column is None and model.id is None and frame.width == 2:
            labelled = {*names.match([*targets, VERDICT], frame.columns, name).values()}
            if len(others := [each for each in frame.columns if each not in labelled]) == 1:
                column, key = others[0], names.match(others, model.features, name).get(others[0], others[0])
                note(f"The model has no {option('id')}, so the outcomes are joined by their column {key!r}.")
        if column is None and ROW in frame.columns and RANK in found:  # The reviewed table lacked the id.
            column = key = ROW
        if column is None:
            why = "the model's id" if model.id else f"the rows' numbers, as the model has no {option('id')}"
            raise RarekinError(f"{name} needs a column {key!r} ({why}) by which to find each outcome's row.")

        own = {each: each.removesuffix(INPUT) for each in frame.columns if each.endswith(INPUT)}
        theirs = frame.drop(each for each in own.values() if each in frame.columns).rename(own)
        cells = InMemory(theirs, raw.origin).with_defaults(source.options)
        ids = strings.as_text(frame[column]).replace("", None).alias(key)
        outcomes = cls(
            model=model,
            cells=cells,
            ids=ids,
            labels=pl.DataFrame(),
            origins=np.full(len(ids), GIVEN),
            are_numbers=key == ROW != model.id,
        )
        if frame.width == 1 and task.positive is not None:
            labels = pl.DataFrame(
                {target: [str(task.labels[task.positive])] * len(ids) for target in targets}
            )
            return replace(outcomes, labels=labels, lists_positives=True, is_bare=True)

        has_targets = len(names.match(targets, theirs.columns, name)) == len(targets)
        has_verdicts = VERDICT in found and len(targets) == 1
        is_filled = has_verdicts and strings.trimmed(strings.as_text(frame[found[VERDICT]])).count() > 0
        if is_filled or (has_verdicts and not has_targets):
            labels = _verdicts(
                model, InMemory(frame[[found[VERDICT]]], raw.origin).with_defaults(source.options), targets
            )
        elif has_targets:
            labels = read_with_schema(cells, TableSchema(dict(targets))).frame
        else:
            raise RarekinError(
                f"{name} has no column {next(iter(targets))!r}, nor {VERDICT!r}. Give its column of "
                "outcomes one of those names."
            )
        is_list = (RANK in found and frame.width > 3) or is_filled
        if is_list and model.looks_ahead:
            raise RarekinError(
                f"{name} holds verdicts, but with {option('horizon')} a row's outcome comes from the later "
                f"rows of the log. Give those, with {next(iter(targets))!r} filled in."
            )
        origins = np.full(len(ids), LISTED if is_list else GIVEN)
        if is_list and AUDIT in found:
            origins[
                strings.as_booleans(strings.trimmed(strings.as_text(frame[found[AUDIT]])))
                .fill_null(False)
                .to_numpy()
            ] = AUDITED
        are_positive = task.positive is not None and (
            labels.to_series() == str(task.labels[task.positive])
        ).all(ignore_nulls=False)
        return replace(
            outcomes, labels=labels, origins=origins, lists_positives=bool(are_positive) and not is_list
        )

    @property
    def name(self) -> str:
        return self.cells.name

    def rows(self, schema: TableSchema, optional: Collection[str] = ()) -> pl.DataFrame | None:
        """The values of the rows, if the table has them, as a review list does."""
        found = names.match(schema.names, self.cells.frame.columns, self.name)
        if any(name not in found and name not in optional for name in schema.names):
            return None
        with notes.collected():
            return read_with_schema(self.cells, schema, optional=optional).frame

    def distinct(self, values: pl.DataFrame) -> Integers:
        """The lines that count where several lists were joined: one for each case whose verdicts agree."""
        case = values.hash_rows() ^ id_keys(self.ids).hash()
        lines = pl.DataFrame(
            {"case": case, "label": self.labels.to_series(), "id": self.ids}
        ).with_row_index()
        lines = lines.filter(pl.col("label").is_not_null() | (pl.col("label").count().over("case") == 0))
        is_disputed = pl.col("label").n_unique().over("case") > 1
        _count(lines.filter(is_disputed)["id"].unique(maintain_order=True), _DISPUTED)
        if (lines := lines.filter(~is_disputed, pl.col("case").is_first_distinct())).is_empty():
            raise RarekinError(f"Every case in {self.name} has verdicts that differ. Keep one for each.")
        return lines["index"].to_numpy().astype(np.int64)

    def of(self, rows: pl.DataFrame, numbers: Integers | None = None) -> Joined:
        """The labels of each of `rows`, or nulls. Notes count the ids that are unmatched or repeated."""
        key, model = self.ids.name, self.model
        if not self.are_numbers and key not in rows.columns:
            raise RarekinError(f"The table has no column {key!r} by which to find each row's outcome.")
        numbers = np.arange(len(rows)) + 1 if numbers is None else numbers
        own = strings.as_text(pl.Series(numbers) if self.are_numbers else rows[key])
        ids = spelled_as(self.ids, own)
        # An id that is a customer's doesn't tell which of their rows was reviewed, but the values do.
        repeats = key == model.id and own.drop_nulls().is_duplicated().any()
        if repeats and (values := self.rows(model.schema.select([key, *model.inputs]))) is not None:
            found = pl.Series(model.matcher(rows, numbers).find(values).old)
            own = pl.int_range(len(rows), eager=True).cast(pl.String)
            ids = found.cast(pl.String).zip_with(found != NEW, ids + " ")
        given = pl.DataFrame({"id": ids, "label": self.labels.to_struct(), "origin": self.origins})
        places = given.group_by("id").agg(pl.col("origin").max())
        given = given.drop("origin").filter(has_labels(self.labels))
        if given.is_empty():
            raise RarekinError(
                f"No id with an outcome is in {self.name}. Fill in its column of outcomes, or {VERDICT!r}, "
                "first."
            )
        if not (is_known := given["id"].is_in(own.drop_nulls().implode()).fill_null(False)).any():
            raise RarekinError(
                f"No id with an outcome in {self.name} is in the table. Its column {key!r} starts with "
                f"{self.ids[0]!r}, and the table's with {own[0]!r}."
            )
        _count(given["id"].filter(~is_known), "Outcomes left out because the table has no such id")
        given = given.filter(is_known)
        distinct = given.unique(maintain_order=True)
        agreed, disputed = distinct.filter(pl.col("id").is_unique()), _repeated(distinct["id"])
        repeated = _repeated(given["id"].filter(~given["id"].is_in(disputed.implode())))
        _count(repeated, "Repeated ids with the same outcome each time, which count once")
        _count(disputed, _DISPUTED)
        _count(_repeated(own), "Ids repeated in the table, whose rows share an outcome")
        joined = (
            own.to_frame("id")
            .join(agreed, "id", "left", maintain_order="left")
            .join(places, "id", "left", maintain_order="left")
        )
        labels, origins = joined["label"].struct.unnest(), joined["origin"].fill_null(GIVEN).to_numpy()
        return Joined(labels, origins * (not has_labels(labels).all()), np.zeros(len(rows), bool))

    def with_negatives(self, joined: Joined) -> Joined:
        """Takes a list of positives to be complete."""
        task, is_implied = self.model.task, ~has_labels(joined.labels)
        if not (self.lists_positives and is_implied.any()):
            return joined
        positive, other = (str(task.labels[code]) for code in (task.rarest, 1 - task.rarest))
        holds = "only ids" if self.is_bare else f"no label but {positive!r}"
        note(
            f"{self.name} holds {holds}, so those rows are taken as {positive!r} and all others as {other!r}."
        )
        return Joined(joined.labels.fill_null(other), joined.origins, is_implied)


def _verdicts(model: FittedModel, cells: InMemory, targets: Mapping[str, ColumnSchema]) -> pl.DataFrame:
    """A verdict is a class's label, yes or no, or an amount. Unsure and blank are unknown."""
    ((target, column),), task = targets.items(), model.task
    text = strings.trimmed(strings.as_text(cells.frame.to_series()), strings.MISSING)
    if not task.labels:
        known = pl.Series(
            target, [None if cell is None or says_unknown(cell) else cell for cell in text], pl.String
        )
        return read_with_schema(cells.with_frame(known.to_frame()), TableSchema({target: column})).frame
    labels = list(map(str, task.labels))
    vocabulary, meant = strings.Vocabulary(labels), dict[str, str | None]()
    for cell in text.drop_nulls().unique(maintain_order=True):
        says = strings.BOOLEANS.get(strings.category_key(cell))
        if (
            strings.category_key(cell) not in map(strings.category_key, labels)
            and says is not None
            and (says or task.positive is not None)
        ):
            meant[cell] = labels[task.rarest if says else 1 - task.rarest]
        elif (label := vocabulary.respell(task.respelled(pl.Series([cell]))[0])) in labels or says_unknown(
            cell
        ):
            meant[cell] = label if label in labels else None
        elif task.rest is not None and (cell in column.categories or meaning(cell) is False):
            meant[cell] = task.rest
        else:
            allowed = dict.fromkeys(
                [*labels[:12], *["yes", "no"][: 1 + (task.positive is not None)], "unsure"]
            )
            raise RarekinError(
                f"{cells.name} has the verdict {cell!r:.60}, which is none of {', '.join(allowed)}. Correct "
                "it, or leave it empty."
            )
    return text.replace_strict(meant, default=None, return_dtype=pl.String).to_frame(target)


def _repeated(ids: pl.Series) -> pl.Series:
    return ids.filter(ids.is_duplicated()).drop_nulls().unique(maintain_order=True)


def _count(ids: pl.Series, what: str) -> None:
    if len(ids):
        examples = ", ".join(repr(id_ or "") for id_ in ids.head(3))
        note(f"{what}: {len(ids):,} ({examples}{', ...' * (len(ids) > 3)}).")
