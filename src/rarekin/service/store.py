"""The database behind `serve`, on SQLite or PostgreSQL: verdicts, leases, uploaded batches and scored rows.

Every write takes one database-wide lock first. So a check and its insert can't be parted, and rows are
committed in the order of their numbers, by which readers ask for what is new.
"""

import datetime as dt
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from rarekin.core.errors import RarekinError
from rarekin.tables.sql import database_errors, database_url

LEASE_SECONDS = 300

_WRITE_LOCKS = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(7261726)"}
_SCHEMA = sa.MetaData()
_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _table(name: str, /, *parts: Any, **types: Any) -> sa.Table:
    columns = (sa.Column(column, kind) for column, kind in types.items())
    number = sa.Column("number", _NUMBER, primary_key=True)
    return sa.Table(f"rarekin_{name}", _SCHEMA, number, *columns, *parts, sqlite_autoincrement=True)


SETTINGS = _table("settings", sa.UniqueConstraint("name"), name=sa.Text, value=sa.Text)
VERDICTS = _table(
    "verdicts",
    sa.Index("rarekin_verdicts_by_key", "key"),
    key=sa.Text,
    verdict=sa.Text,
    note=sa.Text,
    reviewer=sa.Text,
    time=sa.Double,
    expected=sa.Double,
    cells=sa.JSON,
)
LEASES = _table("leases", key=sa.Text, holder=sa.Text, reviewer=sa.Text, until=sa.Double)
BATCHES = _table("batches", name=sa.Text, time=sa.Double, parquet=sa.LargeBinary)
EVENTS = _table("events", sa.UniqueConstraint("key"), key=sa.Text, cells=sa.JSON)

# A store's version is the number of these that it has had. A change of schema adds one, which must allow for
# a new store, whose tables the first has just made as they are now.
MIGRATIONS: list[Callable[[sa.Connection], None]] = [_SCHEMA.create_all]


class StoreError(RarekinError):
    """The database failed or can't be reached."""


class ConflictError(RarekinError):
    """A verdict would replace one that its reviewer hasn't seen."""


class Entry(NamedTuple):
    """A line of the verdicts' log."""

    key: str  # Of the case.
    verdict: str | None  # None withdraws the one before.
    note: str
    reviewer: str
    expected: float | None  # The risk or the amount that the queue showed. None for a mere score.
    cells: dict[str, Any]  # The case's row, so that the verdict outlasts its table.
    time: float = 0
    number: int = 0

    @property
    def when(self) -> dt.datetime:
        return dt.datetime.fromtimestamp(int(self.time), dt.UTC)


class Store:
    """Opens the database at a URL, and makes or migrates its tables."""

    def __init__(self, url: str | sa.URL) -> None:
        self.url = database_url(url)
        if (backend := self.url.get_backend_name()) not in _WRITE_LOCKS:
            raise RarekinError(f"The store must be SQLite or PostgreSQL, not {backend}.")
        options: dict[str, Any] = {"pool_pre_ping": True, "connect_args": {"connect_timeout": 10}}
        if backend == "sqlite":
            if self.url.database in (None, "", ":memory:"):
                raise RarekinError("A store in memory would lose the verdicts. Give sqlite:///FILE.")
            if not (path := Path(str(self.url.database))).exists():
                path.touch(0o600)
            options = {"connect_args": {"timeout": 30}}
        with database_errors(self.url, "The store can't be opened"):
            self._engine = sa.create_engine(self.url, hide_parameters=True, **options)
        if backend == "sqlite":
            sa.event.listen(self._engine, "connect", _configure_sqlite)
        self._migrate()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with database_errors(self.url, "The store failed"), self._engine.connect() as connection:
                yield connection
        except RarekinError as error:
            is_database = isinstance(error.__context__, sa.exc.SQLAlchemyError)
            raise StoreError(str(error)) if is_database else error from None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that is on disk when the block ends."""
        with self.reading() as connection:
            connection.exec_driver_sql(_WRITE_LOCKS[connection.dialect.name])
            yield connection
            connection.commit()

    def rows(self, query: sa.Select[Any]) -> Sequence[sa.Row[Any]]:
        with self.reading() as connection:
            return connection.execute(query).all()

    def setting(self, name: str) -> str | None:
        return next((row.value for row in self.rows(SETTINGS.select().filter_by(name=name))), None)

    def set(self, name: str, value: str | None) -> None:
        with self.writing() as connection:
            _set(connection, name, value)

    def entries(self, after: int = 0) -> list[Entry]:
        query = VERDICTS.select().where(VERDICTS.c.number > after).order_by("number")
        return [Entry(**row._asdict()) for row in self.rows(query)]

    def append(self, entry: Entry, replaces: int | None) -> Entry:
        """Add a verdict. `replaces` is the number of the case's latest entry, or 0, as the reviewer saw it.

        Without it, reviewers can replace only their own verdicts. A retry adds nothing.
        """
        query = VERDICTS.select().filter_by(key=entry.key).order_by(VERDICTS.c.number.desc()).limit(1)
        with self.writing() as connection:
            if row := connection.execute(query).first():
                last = Entry(**row._asdict())
                if (last.verdict, last.note, last.reviewer) == (entry.verdict, entry.note, entry.reviewer):
                    return last
                is_seen = last.reviewer == entry.reviewer if replaces is None else replaces == last.number
                if last.verdict is not None and not is_seen:
                    raise ConflictError(
                        f"{last.reviewer} has decided this case as {last.verdict!r}, in verdict "
                        f"{last.number}. Yours was not saved."
                    )
            values = entry._asdict() | {"time": time.time()}
            del values["number"]
            return Entry(**connection.execute(VERDICTS.insert().returning(VERDICTS), values).one()._asdict())

    def lease(
        self, holder: str, reviewer: str, keys: Iterable[str], n: int, after: int
    ) -> tuple[list[str], dict[str, str]]:
        """Swap a holder's leases for the first `n` keys that nobody holds, or has decided since `after`.

        Also returns the reviewer of each case that somebody else holds.
        """
        with self.writing() as connection:
            now = time.time()
            connection.execute(LEASES.delete().where((LEASES.c.holder == holder) | (LEASES.c.until < now)))
            held = {row.key: row.reviewer for row in connection.execute(LEASES.select())}
            decided = {*connection.scalars(sa.select(VERDICTS.c.key).where(VERDICTS.c.number > after))}
            if free := list(islice((key for key in keys if key not in held and key not in decided), n)):
                lease = {"holder": holder, "reviewer": reviewer, "until": now + LEASE_SECONDS}
                connection.execute(LEASES.insert(), [lease | {"key": key} for key in free])
        return free, held

    def batches(self) -> Sequence[sa.Row[Any]]:
        """The `number`, `name` and `time` of each."""
        return self.rows(sa.select(BATCHES.c.number, BATCHES.c.name, BATCHES.c.time).order_by("number"))

    def parquet(self, number: int) -> bytes:
        return bytes(self.rows(BATCHES.select().filter_by(number=number))[0].parquet)

    def add_batch(self, name: str, parquet: bytes) -> int:
        values = {"name": name, "time": time.time(), "parquet": parquet}
        with self.writing() as connection:
            return int(connection.scalars(BATCHES.insert().returning(BATCHES.c.number), values).one())

    def remove_batch(self, number: int) -> None:
        with self.writing() as connection:
            connection.execute(BATCHES.delete().filter_by(number=number))

    def add_events(self, events: Mapping[str, dict[str, Any]], label: str | None) -> None:
        """Keep the scored rows whose key is new, and those that bring another value in the column `label`."""
        query = EVENTS.select().where(EVENTS.c.key.in_(events))
        with self.writing() as connection:
            known = {row.key: (None, row.cells.get(label)) for row in connection.execute(query)}
            new = [key for key, cells in events.items() if cells.get(str(label)) not in known.get(key, ())]
            if relabelled := [key for key in new if key in known]:
                connection.execute(EVENTS.delete().where(EVENTS.c.key.in_(relabelled)))
            if new:
                connection.execute(EVENTS.insert(), [{"key": key, "cells": events[key]} for key in new])

    def events(self, after: int, n: int) -> tuple[list[dict[str, Any]], int]:
        """The next `n` scored rows, and the last one's number."""
        rows = self.rows(EVENTS.select().where(EVENTS.c.number > after).order_by("number").limit(n))
        return [row.cells for row in rows], rows[-1].number if rows else after

    def vacuum(self) -> None:
        """Rewrite the files, so that they hold no deleted row."""
        with self.reading() as connection:
            run = connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql
            if connection.dialect.name == "postgresql":
                run(f"VACUUM FULL {', '.join(_SCHEMA.tables)}")
                return
            run("VACUUM")
            if run("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StoreError("Another program is reading the store. Close it, and run this again.")

    def _migrate(self) -> None:
        with self.writing() as connection:
            version = 0
            if sa.inspect(connection).has_table(SETTINGS.name):
                version = int(connection.execute(SETTINGS.select().filter_by(name="version")).one().value)
            if version > len(MIGRATIONS):
                raise RarekinError(f"The store has schema version {version}, which needs a newer rarekin.")
            for number, step in enumerate(MIGRATIONS[version:], version + 1):
                step(connection)
                _set(connection, "version", str(number))


def _set(connection: sa.Connection, name: str, value: str | None) -> None:
    connection.execute(SETTINGS.delete().filter_by(name=name))
    connection.execute(SETTINGS.insert(), {"name": name, "value": value})


def _configure_sqlite(connection: Any, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
