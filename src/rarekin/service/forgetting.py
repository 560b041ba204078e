"""Takes rows out of all that `serve` has kept for a model: its stores, and the learned models."""

import io
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import sqlalchemy as sa

from rarekin.core import notes
from rarekin.core.arrays import Booleans
from rarekin.service.folder import DeskFolder
from rarekin.service.rows import cells_of, read_cells
from rarekin.service.store import BATCHES, EVENTS, LEASES, VERDICTS, Store
from rarekin.tables.keys import spelled_as
from rarekin.tables.sql import database_url
from rarekin.workflow.forgetting import rows_to_forget
from rarekin.workflow.model import Model
from rarekin.workflow.pending import PendingUpdate

_SHORTEST_NAME, _FEW_CATEGORIES = 4, 20  # As in the model's own text.


class KeptRows:
    """What is kept beside a model, and the ids or COLUMN=VALUE to forget in it."""

    def __init__(self, model: Model, wanted: Sequence[str], folder: DeskFolder, stores: list[Store]) -> None:
        self._model, self._wanted, self._folder, self._stores = model, list(wanted), folder, stores
        self._own = PendingUpdate.of(model)
        self._values = [value for value, _ in self._find(self._own.frame)]

    def for_the_model(self) -> list[str]:
        """What `Model.update` is to forget. It would refuse a value that only the desk has seen."""
        absent = set(self._wanted) - self._found_in(self._own.frame) if self._own.is_exact else set()
        unseen, frames = set(absent), self._frames()
        while unseen and (frame := next(frames, None)) is not None:
            unseen -= self._found_in(frame)
        return [typed for typed in self._wanted if typed not in absent - unseen]

    def forget(self, ids: Sequence[str]) -> tuple[int, int]:
        """Also the rows that have these ids. Returns how many stored rows and learned models were deleted."""
        id_column, n_rows = self._model.id, 0
        if id_column is None or self._own.frame[id_column].drop_nulls().is_duplicated().any():
            ids = []  # Such an id is a customer's, whose other rows were not asked for.
        for store in self._stores:
            with store.writing() as connection:
                connection.execute(LEASES.delete())
                n_rows += sum(self._forget_cells(connection, table, ids) for table in (VERDICTS, EVENTS))
                n_rows += self._forget_batches(connection, ids)
            store.vacuum()
        n_models = len(self._folder.learned())
        # With the drafts and the uploads that a killed server left.
        for path in [*self._folder.path.glob("*.rarekin"), *self._folder.path.glob(".*.part")]:
            path.unlink()
        for path in self._folder.path.glob("tmp*/"):
            shutil.rmtree(path)
        return n_rows, n_models

    def _forget_cells(self, connection: sa.Connection, table: sa.Table, ids: Sequence[str]) -> int:
        if not (rows := connection.execute(table.select()).all()):
            return 0
        frame = read_cells(self._model, [row.cells for row in rows])
        keys = {row.key for row, is_gone in zip(rows, self._are_gone(frame, ids), strict=True) if is_gone}
        kept = [row for row in rows if row.key not in keys]
        frame = frame.filter([row.key not in keys for row in rows])
        for key in keys:
            connection.execute(table.delete().filter_by(key=key))
        for row, before, after in zip(kept, cells_of(frame), cells_of(self._scrubbed(frame)), strict=True):
            changes = {"cells": after} if after != before else {}
            if table is VERDICTS and self._scrubbed_text(row.note) != row.note:
                changes["note"] = self._scrubbed_text(row.note)  # type: ignore[assignment]
            if changes:
                connection.execute(table.update().filter_by(number=row.number).values(changes))
        return len(rows) - len(kept)

    def _forget_batches(self, connection: sa.Connection, ids: Sequence[str]) -> int:
        n_rows = 0
        for row in connection.execute(BATCHES.select()).all():
            frame = pl.read_parquet(bytes(row.parquet))
            kept = self._scrubbed(frame.filter(~self._are_gone(frame, ids)))
            kept.write_parquet(parquet := io.BytesIO())
            change = BATCHES.update().values(parquet=parquet.getvalue(), name=self._scrubbed_text(row.name))
            connection.execute((change if len(kept) else BATCHES.delete()).filter_by(number=row.number))
            n_rows += len(frame) - len(kept)
        return n_rows

    def _frames(self) -> Iterator[pl.DataFrame]:
        for store in self._stores:
            for table in (VERDICTS, EVENTS):
                if rows := store.rows(sa.select(table.c.cells)):
                    yield read_cells(self._model, [row.cells for row in rows])
            yield from (pl.read_parquet(store.parquet(each.number)) for each in store.batches())
        yield from (PendingUpdate.of(Model.load(each.path)).frame for each in self._folder.learned())

    def _find(self, frame: pl.DataFrame) -> list[tuple[str, Booleans]]:
        own = self._own.frame
        frame = frame.with_columns(
            own[name].clear(len(frame)) for name in own.columns if name not in frame.columns
        )
        with notes.collected():
            return rows_to_forget(frame, self._model.roles, self._wanted, is_whole=False)

    def _found_in(self, frame: pl.DataFrame) -> set[str]:
        return {typed for typed, (_, rows) in zip(self._wanted, self._find(frame), strict=True) if rows.any()}

    def _are_gone(self, frame: pl.DataFrame, ids: Sequence[str]) -> Booleans:
        masks = [rows for _, rows in self._find(frame)]
        if ids and self._model.id in frame.columns:
            own = spelled_as(frame[str(self._model.id)], pl.Series(ids))
            masks.append(own.is_in(ids).fill_null(False).to_numpy())
        return np.asarray(np.any(masks, axis=0))

    def _scrubbed(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Without the values in its text. As in the model, an equal id or category means another thing."""
        own, roles = self._own.frame, self._model.roles
        codes = {*roles.ids, *(each.name for each in own if each.n_unique() <= _FEW_CATEGORIES)}
        texts = [each for each in frame if each.dtype == pl.String and each.name not in codes]
        return frame.with_columns(
            each.replace(
                found := each.filter(self._has_value(each)).unique(), [*map(self._scrubbed_text, found)]
            )
            for each in texts
            if self._has_value(each).any()
        )

    def _has_value(self, texts: pl.Series) -> pl.Series:
        return texts.str.to_lowercase().str.contains_any([value.strip().lower() for value in self._values])

    def _scrubbed_text(self, text: str) -> str:
        for value in map(str.strip, self._values):
            if len(value) >= _SHORTEST_NAME:
                text = re.sub(rf"(?i)(?<![^\W_]){re.escape(value)}(?![^\W_])", "", text)
        return text


@contextmanager
def kept_rows(
    model: Model, model_file: Path, urls: Sequence[str], wanted: Sequence[str]
) -> Iterator[KeptRows | None]:
    """None if the model was never served. Refuses if a server is running, or a store can't be reached."""
    folder = DeskFolder(model_file)
    folder.require_idle()
    with ExitStack() as stack:
        stores = [
            stack.enter_context(closing(Store(url))) for url in folder.stores(list(map(database_url, urls)))
        ]
        yield KeptRows(model, wanted, folder, stores) if stores or folder.path.exists() else None
