"""The desk's cases: the rows of all its batches, and the order in which a model would have them reviewed."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from rarekin.core import notes
from rarekin.core.arrays import Booleans, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.reports.case_pages import Card, Cards
from rarekin.service.rows import cells_of, digest, keys_of, read_cells, stacked
from rarekin.service.store import Entry
from rarekin.tables.keys import id_keys, spelled_as
from rarekin.tables.parsing.strings import as_text
from rarekin.tables.sources import Source
from rarekin.workflow.drift import DriftReport
from rarekin.workflow.matching import NEW
from rarekin.workflow.model import Model
from rarekin.workflow.outcomes import ROW
from rarekin.workflow.reasons import Reason, main_reasons
from rarekin.workflow.review import Case
from rarekin.workflow.tasks import LISTED_BY_DEFAULT, SCORE

_POSITION = "rarekin desk position"
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "=": operator.eq}
_CASES_CACHED = 500
_RECENT_ROWS = 8


class CaseTable:
    """Each case has a position in `rows`, a key for the store, and a name for people.

    A row that comes again in a later batch replaces itself. A decided case that no batch holds any more is
    added at the end, from the cells that were stored with its verdict.
    """

    def __init__(self, model: Model, batches: Sequence[pl.DataFrame], decided: Mapping[str, Entry]) -> None:
        self._model, self.rows, self.keys = model, pl.DataFrame(), list[str]()
        for batch in batches:
            self._add(batch)
        known = {key: at for at, key in enumerate(self.keys)}
        if strays := [key for key in decided if key not in known]:
            rows = read_cells(model, [decided[key].cells for key in strays])
            old = self._find(rows, strays)
            for key, at in zip(strays, old, strict=True):
                if at != NEW and self.keys[at] not in decided:  # Its values have changed since the verdict.
                    self.keys[at] = key
            known = {key: at for at, key in enumerate(self.keys)}
            is_absent = [key not in known for key in strays]
            self.keys += [key for key in strays if key not in known]
            self.rows = stacked([self.rows, rows.filter(is_absent)])
        self.positions = {key: at for at, key in enumerate(self.keys)}
        self.id_name = str(model.id) if model.id in self.rows.columns else ROW
        self.has_ids = self.id_name == model.id
        self.names = pl.int_range(1, len(self.keys) + 1, eager=True)
        if self.has_ids:
            own, copy = pl.col("id"), pl.int_range(1, pl.len() + 1).over("id")
            ids = as_text(self.rows[self.id_name]).fill_null("").to_frame("id")
            numbered = pl.when((copy == 1) & (own != "")).then(own).otherwise(pl.format("{}#{}", own, copy))
            self.names = ids.select(numbered).to_series()

    @cached_property
    def state(self) -> str:
        return digest(self.keys)

    @cached_property
    def is_labeled(self) -> Booleans:
        """Whether the model was fitted with the case's label. As in `review`, none counts if all do."""
        known = ~np.isnan(self._model.known_outcomes(self.rows, np.arange(len(self.rows)) + 1)[0])
        return np.asarray(known & ~known.all())

    @cached_property
    def drift(self) -> DriftReport:
        return self._model.drift(self.rows)

    def position_of(self, name: object) -> int | None:
        names = as_text(self.names)
        return names.index_of(spelled_as(pl.Series([str(name)]), names)[0])

    def named(self, text: str) -> Booleans:
        """Whether each case's name holds the text."""
        key = id_keys(pl.Series([text]))[0] or ""
        holds = as_text(self.names).str.to_lowercase().str.contains(text.strip().lower(), literal=True)
        return (holds | (id_keys(self.names) == key)).fill_null(False).to_numpy()

    def matching(self, name: str, condition: str) -> Booleans:
        """Whether each case's value holds a text, or meets a condition such as ">= 100"."""
        if name not in self.rows.columns:
            raise RarekinError(f"The cases have no column {name!r}.{did_you_mean(name, self.rows.columns)}")
        sign, value = re.findall(r"(?s)^\s*([<>]=?|=|)\s*(.*)", condition.rstrip())[0]
        column, compare = self.rows[name], _COMPARISONS[sign or "="]
        text = as_text(column).str.to_lowercase()
        if column.dtype == pl.Boolean:
            text = text.replace({"true": "yes true", "false": "no false"})
        number = pl.Series([value]).cast(pl.Float64, strict=False)[0]
        if column.dtype.is_numeric() and number is None:
            raise RarekinError(f"{name} holds numbers. Type one, or a condition such as > 100.")
        if number is not None and (column.dtype.is_numeric() or (sign and not column.dtype.is_temporal())):
            found = compare(text.cast(pl.Float64, strict=False), number)
        else:
            found = compare(text, value.lower()) if sign else text.str.contains(value.lower(), literal=True)
        return np.asarray(found.fill_null(False))

    def recent_rows(self, position: int) -> dict[str, pl.DataFrame]:
        """For each entity of a log: the case's row, and then its latest rows before that."""
        if (history := self._model.history) is None:
            return {}
        own, time, found = self.rows[position], history.time, {}
        shown = [*filter(None, [self._model.id]), *self._model.log_keys, *self._model.inputs, history.target]
        for entity in history.entities:
            if (key := id_keys(own[entity])[0]) is None or own[0, time] is None:
                continue
            past, new = (
                rows.filter((id_keys(rows[entity]) == key) & (rows[time] < own[0, time]))
                for rows in (history.rows, self.rows)
            )
            new = new.filter(self._model.matcher(past, np.arange(len(past))).find(new).old == NEW)
            rows = stacked([own, stacked([past, new]).sort(time, descending=True).head(_RECENT_ROWS)])
            found[entity] = rows[[name for name in dict.fromkeys(shown) if name in rows.columns]]
        return found

    def _add(self, batch: pl.DataFrame) -> None:
        keys = keys_of(self._model, (row for part in batch.iter_slices() for row in cells_of(part)))
        old, n_old = self._find(batch, keys), len(self.keys)
        order = np.r_[np.arange(n_old), n_old + np.flatnonzero(old == NEW)]
        order[old[old != NEW]] = n_old + np.flatnonzero(old != NEW)
        self.rows = stacked([self.rows, batch])[order]
        self.keys += [key for key, at in zip(keys, old, strict=True) if at == NEW]

    def _find(self, rows: pl.DataFrame, keys: list[str]) -> Integers:
        """Each row's position among the cases so far, or `NEW`: by its key, or else as `update` finds it."""
        known = {key: at for at, key in enumerate(self.keys)}
        old = np.array([known.get(key, NEW) for key in keys])
        if len(free := np.setdiff1d(np.arange(len(self.keys)), old)) and (old == NEW).any():
            new = rows[[name for name in rows.columns if name in self.rows.columns]].filter(old == NEW)
            found = self._model.matcher(self.rows[free], free + 1).find(new).old
            old[old == NEW] = np.where(found == NEW, NEW, free[found])
        return old


class Ranking:
    """A table's cases as one model sees them. `order` holds their positions, the first to review first."""

    def __init__(self, table: CaseTable, model: Model, state: str, history: Source | None) -> None:
        self.table, self.model, self.state = table, model, state
        rows = table.rows.with_row_index(_POSITION)
        with notes.collected():
            listed = model.review(rows, len(rows), all=True, history=history)
            self.order = ranked = listed.rows[_POSITION].to_numpy().astype(np.int64)
            if model.adapter.detects:  # A short list of its cases is thinned of near-copies.
                first = model.review(rows, LISTED_BY_DEFAULT, history=history).rows[_POSITION].to_numpy()
                self.order = np.r_[first, ranked[~np.isin(ranked, first)]]
        self._listed, self._places = replace(listed, rows=listed.rows.drop(_POSITION)), ranked.argsort()
        self.scores = listed.scores[SCORE].to_numpy()[self._places]
        self._cards, self._cases = Cards(model, listed.reasoner), dict[int, Case]()

    def cases(self, positions: Sequence[int]) -> list[Case]:
        known = self._cases  # It is replaced and never changed, so threads need no lock.
        if new := [at for at in positions if at not in known]:
            known = known | dict(zip(new, self._listed.cases_at(self._places[new].tolist()), strict=True))
            self._cases = dict(list(known.items())[-_CASES_CACHED:])
        return [known[at] for at in positions]

    def reasons(self, case: Case) -> list[Reason]:
        return main_reasons(case.evidence.reasons, case.score - self._listed.reasoner.base)

    def card(self, position: int) -> Card:
        return self._cards.of_case(self._listed, self.cases([position])[0])

    def expected(self, position: int) -> float | None:
        """The risk or the amount. A detector's score promises nothing."""
        return float(self.scores[position]) if self.model.task.needs_labels else None
