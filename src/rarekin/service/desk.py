"""The review desk: hands out cases, records verdicts, and learns from them on a thread of its own."""

import io
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import NamedTuple

import polars as pl

from rarekin.core import notes
from rarekin.core.arrays import Booleans, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import command, option
from rarekin.service.cases import CaseTable, Ranking
from rarekin.service.choices import Choices
from rarekin.service.folder import DeskFolder, LearnedFile
from rarekin.service.guard import log_failure
from rarekin.service.rows import cells_of, digest, read_rows
from rarekin.service.store import Entry, Store, StoreError
from rarekin.tables.sources import Source, as_sources
from rarekin.tables.write import unique_name
from rarekin.workflow import reading
from rarekin.workflow.model import Model
from rarekin.workflow.outcomes import AUDIT, RANK, ROW, VERDICT
from rarekin.workflow.predict import noting_drift

GIVEN_MODEL = "given"
QUEUE_LENGTH = 20
UPLOAD_ROWS = 1_000_000
_CASES_AHEAD = 10
_PAUSE_SECONDS = 2


class Snapshot(NamedTuple):
    """The queue and the verdicts at one moment."""

    ranking: Ranking
    entries: list[Entry]  # The whole log.
    latest: dict[str, Entry]  # By a case's key. It may be a withdrawal.

    @property
    def last_number(self) -> int:
        return self.entries[-1].number if self.entries else 0

    @property
    def decided(self) -> dict[int, Entry]:
        """By position, in the order in which they were decided."""
        positions = self.ranking.table.positions
        return {
            positions[key]: each for key, each in self.latest.items() if each.verdict and key in positions
        }

    def undecided(self, wanted: Booleans | bool = True) -> Integers:
        """Their positions, the first to review first."""
        is_open = ~self.ranking.table.is_labeled & wanted
        is_open[list(self.decided)] = False
        return self.ranking.order.compress(is_open[self.ranking.order])

    def prefetch(self) -> None:
        """Find the reasons of the first cases, so that no reviewer waits for them."""
        self.ranking.cases(self.undecided()[: QUEUE_LENGTH + _CASES_AHEAD].tolist())

    def export(self) -> pl.DataFrame:
        """Each case's latest verdict and its row, as `update --labels` reads them."""
        table, positions, entries = self.ranking.table, list(self.decided), self.decided.values()
        ours = pl.DataFrame(
            [
                pl.Series(RANK, range(1, len(positions) + 1), pl.Int64),
                *([] if table.has_ids else [table.names.gather(positions).alias(ROW)]),
                pl.Series(VERDICT, [each.verdict for each in entries], pl.String),
                pl.Series("note", [each.note or None for each in entries], pl.String),
                pl.Series("reviewer", [each.reviewer for each in entries], pl.String),
                pl.Series("decided (UTC)", [each.when.replace(tzinfo=None) for each in entries], pl.Datetime),
            ]
        )
        taken = [*ours.columns, AUDIT]
        theirs = [each.gather(positions).alias(unique_name(each.name, taken)) for each in table.rows]
        is_id = [name == table.id_name for name in table.rows.columns]
        if table.has_ids:
            ours.insert_column(1, theirs.pop(is_id.index(True)))
        return ours.hstack(theirs)


class Desk:
    """The queue of one model. It learns from that model and all the latest verdicts, so undo unlearns.

    Without a table, it loads no case and learns nothing until it is first used, since its server may only
    score.

    Attributes
    ----------
    problem : str
        Why the last attempt to learn failed, if it did.
    is_learning : bool
    """

    def __init__(
        self,
        model: Model,
        model_digest: str,
        table: Source | None,
        history: Source | None,
        store: Store,
        folder: DeskFolder,
    ) -> None:
        self.model, self.store, self.folder, self.choices = model, store, folder, Choices(model)
        self.problem, self.is_learning = "", False
        self._digest, self._history, self._failed = model_digest[:6], history, ""
        self._entries, self._latest = list[Entry](), dict[str, Entry]()
        self._reading, self._changing = threading.Lock(), threading.RLock()
        self._ranking: Ranking | None = None
        self._batches: dict[int, pl.DataFrame] = {}
        self._table, self._is_loaded = [] if table is None else [self._read(table)], False
        if self._table:
            self._refresh_cases()

    def snapshot(self) -> Snapshot | None:
        """None while there are no cases."""
        if not self._is_loaded:
            self._refresh_cases()
        entries, latest = self._verdicts()
        return None if self._ranking is None else Snapshot(self._ranking, entries, latest)

    def decide(
        self,
        ranking: Ranking,
        position: int,
        verdict: str | None,
        note: str,
        reviewer: str,
        replaces: int | None,
    ) -> Entry:
        entry = Entry(
            key=ranking.table.keys[position],
            verdict=None if verdict is None else self.choices.parse(verdict),
            note=note,
            reviewer=reviewer,
            expected=ranking.expected(position),
            cells=cells_of(ranking.table.rows[position])[0],
        )
        return self.store.append(entry, replaces)

    def add_batch(self, source: Source, name: str) -> tuple[int, list[str]]:
        """Returns how many of its rows are new cases, and the notes on it."""
        with notes.collected() as messages:
            rows = self._read(source, UPLOAD_ROWS)
        rows.write_parquet(parquet := io.BytesIO())
        with self._changing:
            self._refresh_cases()
            before = len(self._ranking.order) if self._ranking else 0
            # A batch that can't be ranked beside the others must not be stored.
            table = CaseTable(self.model, [*self._table, *self._batches.values(), rows], self._decided())
            ranking = self._ranked(table)
            self._batches[self.store.add_batch(name, parquet.getvalue())], self._ranking = rows, ranking
        return len(ranking.order) - before, list(dict.fromkeys(messages))

    def remove_batch(self, number: int) -> None:
        """Its decided cases stay."""
        with self._changing:
            self.store.remove_batch(number)
            self._refresh_cases()

    def models(self) -> list[LearnedFile]:
        """Those that were learned from the given model, the newest first."""
        return [each for each in self.folder.learned() if each.state.startswith(self._digest)]

    @property
    def pinned(self) -> str | None:
        """The state of the model that somebody went back to. Learning pauses while there is one."""
        state = self.store.setting("pinned")
        return state if state and state in (GIVEN_MODEL, *(each.state for each in self.models())) else None

    def go_back(self, state: str) -> None:
        with self._changing:
            if state not in (GIVEN_MODEL, *(each.state for each in self.models())):
                raise RarekinError("That model is no longer kept. Choose another.")
            self.store.set("pinned", state)
            self._catch_up()

    def learn(self) -> None:
        """Return once the queue follows a model that has all the verdicts."""
        if self.model.looks_ahead:
            raise RarekinError(
                f"With {option('horizon')}, outcomes come from the log's later rows, and not from verdicts. "
                f"Give those rows to {command('update')}."
            )
        with self._changing:
            self.store.set("pinned", None)
            self._failed = ""
            self._catch_up()

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Learn in the background during the block, for at most half of the time."""
        stopped = threading.Event()

        def run() -> None:
            seconds = 0.0
            while not stopped.wait(max(_PAUSE_SECONDS, seconds)):
                start = time.monotonic()
                try:
                    if self._is_loaded:
                        self._catch_up()
                except RarekinError as error:
                    self.problem = str(error)
                except Exception as error:
                    if not stopped.is_set():
                        self.problem = log_failure(error)
                seconds = time.monotonic() - start

        threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def _catch_up(self) -> None:
        """Rank the current cases by the wanted model. One that could not be learned is not tried again."""
        with self._changing, notes.collected():
            self._refresh_cases()
            if (ranking := self._ranking) is None:
                return
            labels, state = self._wanted(ranking.table)
            if state == self._failed:
                return
            if state != ranking.state:
                self.is_learning = True
                try:
                    model = self._saved(state) or self._fit(ranking.table, labels, state)
                    self._ranking = self._ranked_by(ranking.table, model, state)
                except Exception as error:
                    self._failed = "" if isinstance(error, StoreError) else state
                    self.problem = str(error) if isinstance(error, RarekinError) else ""
                    raise
                finally:
                    self.is_learning = False
            self.problem = self._failed = ""

    def _wanted(self, table: CaseTable) -> tuple[list[tuple[int, str]], str]:
        """The verdicts by row number, and the state of the model that the queue should follow."""
        labels = sorted(
            (table.positions[key] + 1, str(entry.verdict))
            for key, entry in self._decided().items()
            if key in table.positions and self.choices.outcome(entry.verdict) is not None
        )
        state = self._digest + digest([table.state, labels])[:10]
        return labels, self.pinned or (state if labels and not self.model.looks_ahead else GIVEN_MODEL)

    def _saved(self, state: str) -> Model | None:
        if state == GIVEN_MODEL:
            return self.model
        with suppress(RarekinError):  # A damaged file is learned anew.
            return next((Model.load(each.path) for each in self.models() if each.state == state), None)
        return None

    def _fit(self, table: CaseTable, labels: list[tuple[int, str]], state: str) -> Model:
        if state == self.pinned:
            raise RarekinError("The chosen model's file is damaged. Choose another.")
        verdicts = pl.DataFrame(labels, [ROW, VERDICT], orient="row").with_row_index(RANK, 1)
        model = self.model.update(table.rows, verdicts).model
        self.folder.keep(model, len(labels), state)
        return model

    def _ranked(self, table: CaseTable) -> Ranking:
        """By the current model or, at the start, by the wanted one if its file is kept."""
        if self._ranking is not None:
            return self._ranked_by(table, self._ranking.model, self._ranking.state)
        saved = self._saved(state := self._wanted(table)[1])
        return self._ranked_by(table, saved or self.model, state if saved else GIVEN_MODEL)

    def _ranked_by(self, table: CaseTable, model: Model, state: str) -> Ranking:
        ranking = Ranking(table, model, state, self._history)
        Snapshot(ranking, *self._verdicts()).prefetch()
        return ranking

    def _refresh_cases(self) -> None:
        """Follow the store's batches, and take in the decided cases that this server lacks."""
        if self.model.training is None:
            return
        with self._changing:
            if not self._is_loaded:
                self._require_same_question()
            numbers, decided = [each.number for each in self.store.batches()], self._decided()
            known = self._ranking.table.positions if self._ranking else {}
            if not self._is_loaded or numbers != list(self._batches) or decided.keys() - known:
                batches = {
                    at: self._batches[at] if at in self._batches else self._stored(at) for at in numbers
                }
                frames = [*self._table, *batches.values()]
                self._ranking = (
                    self._ranked(CaseTable(self.model, frames, decided)) if frames or decided else None
                )
                self._batches, self._is_loaded = batches, True

    def _stored(self, number: int) -> pl.DataFrame:
        """A batch may lack columns that the model has gained since."""
        rows = pl.read_parquet(self.store.parquet(number))
        absent = [name for name in [*self.model.inputs, *self.model.log_keys] if name not in rows.columns]
        return read_rows(
            self.model, rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
        )

    def _read(self, source: Source, limit: int = sys.maxsize) -> pl.DataFrame:
        """With the refusals and the notes of `predict`."""
        self.model.require_training("that the desk shows and learns from")
        rows = read_rows(self.model, source, limit=limit)
        model = self.model if self._history is None else self.model.with_history(self._history)
        deque(noting_drift(model, reading.batches(model, as_sources(rows))), maxlen=0)
        return rows

    def _verdicts(self) -> tuple[list[Entry], dict[str, Entry]]:
        with self._reading:
            if new := self.store.entries(self._entries[-1].number if self._entries else 0):
                latest = dict(self._latest)
                for entry in new:
                    latest.pop(entry.key, None)
                    latest[entry.key] = entry
                self._entries, self._latest = self._entries + new, latest
            return self._entries, self._latest

    def _decided(self) -> dict[str, Entry]:
        return {key: entry for key, entry in self._verdicts()[1].items() if entry.verdict is not None}

    def _require_same_question(self) -> None:
        """Verdicts on fraud must not teach a model of churn, nor one whose "yes" is the other class."""
        question = ", ".join(self.model.targets) + (
            "" if self.choices.rare is None else f" = {self.choices.rare}"
        )
        if (earlier := self.store.setting("question")) != question:
            if self._decided() and earlier is not None:
                raise RarekinError(
                    f"The store holds verdicts on {earlier!r}, and this model predicts {question!r}. Rename "
                    f"the model file, or give another {option('store')}."
                )
            self.store.set("question", question)
