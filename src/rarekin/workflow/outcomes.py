"""Labels that arrive in a file of their own, joined to the rows by id."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.files import name_of
from rarekin.core.notes import note, option
from rarekin.tables import names
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import strings
from rarekin.tables.read import read_batches
from rarekin.tables.schema import ColumnSchema, TableSchema
from rarekin.workflow.model import TableModel
from rarekin.workflow.predict import ROW


@dataclass(frozen=True, eq=False)
class Outcomes:
    name: str
    ids: pl.Series
    labels: pl.DataFrame
    are_numbers: bool  # Whether the ids are the rows' numbers, for a model without an id.
    default: str | None = None  # For a bare list of the positive ids: the label of all other rows.

    @classmethod
    def read(
        cls, model: TableModel, source: Path, options: ReadOptions, targets: Mapping[str, ColumnSchema]
    ) -> Self:
        """For a model without an id, the file gives row numbers, as `predict` and `review` write them."""
        key, name = model.id or ROW, name_of(source)
        schema = TableSchema({key: ColumnSchema("id"), **targets})
        # The flags that find the other table in its file don't describe this one.
        options = ReadOptions(encoding=options.encoding, decimal=options.decimal, missing=options.missing)
        batches = read_batches(source, schema, options, optional=schema.names, others=True)
        frame = pl.concat([batch.frame for batch in batches], how="diagonal_relaxed")
        others = [column for column in frame.columns if column not in targets]
        if model.id is None and key not in frame.columns and len(others) == 1 < frame.width:
            key = names.match(others, model.features, name).get(others[0], others[0])
            frame = frame.with_columns(strings.as_text(frame[others[0]]).replace("", None).alias(key))
            note(f"The model has no {option('id')}, so the outcomes are joined by their column {key!r}.")
        are_numbers = model.id is None and key == ROW
        if key not in frame.columns:
            why = "the model's id" if model.id else f"the rows' numbers, as the model has no {option('id')}"
            raise RarekinError(f"{name} needs a column {key!r} ({why}) by which to find each outcome's row.")
        if frame.width == 1 and model.positive is not None:
            positive, other = (str(model.labels[code]) for code in (model.positive, 1 - model.positive))
            note(
                f"{name} holds only ids, so those rows are taken as {positive!r} and all others as {other!r}."
            )
            labels = pl.DataFrame({target: [positive] * len(frame) for target in targets})
            return cls(name, frame[key], labels, are_numbers, other)
        for target in targets:
            try:
                names.find(target, frame.columns, name)
            except RarekinError as error:
                raise RarekinError(f"{error} Name the column of outcomes with {option('target')}.") from None
        return cls(name, frame[key], frame[list(targets)], are_numbers)

    def of(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The labels of each of `rows`, or nulls. Notes count the ids that are unmatched or repeated."""
        key = self.ids.name
        if not self.are_numbers and key not in rows.columns:
            raise RarekinError(f"The table has no column {key!r} by which to find each row's outcome.")
        own = (pl.int_range(1, len(rows) + 1, eager=True) if self.are_numbers else rows[key]).cast(pl.String)
        given = pl.DataFrame({"id": _spelled_as(self.ids, own), "label": self.labels.to_struct()})
        given = given.filter(self.labels.select(pl.all_horizontal(pl.all().is_not_null())).to_series())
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
        _count(disputed, "Repeated ids left out because their outcomes differ")
        _count(_repeated(own), "Ids repeated in the table, whose rows share an outcome")
        labels = own.to_frame("id").join(agreed, "id", "left", maintain_order="left")["label"].struct.unnest()
        return labels if self.default is None else labels.fill_null(self.default)


def _repeated(ids: pl.Series) -> pl.Series:
    return ids.filter(ids.is_duplicated()).drop_nulls().unique(maintain_order=True)


def _count(ids: pl.Series, what: str) -> None:
    if len(ids):
        examples = ", ".join(repr(id_ or "") for id_ in ids.head(3))
        note(f"{what}: {len(ids):,} ({examples}{', ...' * (len(ids) > 3)}).")


def _spelled_as(ids: pl.Series, known: pl.Series) -> pl.Series:
    """Forgives case, stray spaces and the zeros that a spreadsheet drops, where that leaves no doubt."""

    def folded(ids: pl.Series) -> pl.Series:
        return ids.str.strip_chars().str.to_lowercase().str.replace(r"^0*(\d+?)(?:\.0)?$", "$1")

    known = known.drop_nulls().unique()
    clear = known.filter(folded(known).is_unique())
    respelled = folded(ids).replace_strict(folded(clear), clear, default=None, return_dtype=pl.String)
    return respelled.fill_null(ids)
