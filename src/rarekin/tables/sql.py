"""A table from a database: one read-only query through SQLAlchemy, read in batches."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.files import PRIVATE, Access
from rarekin.tables.options import Hints
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.sources import TableSource, series_of, typed_batch

_BATCH_CELLS = 250_000  # They pass through Python objects.
_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    "postgresql": "SET TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
}


class Sql(TableSource):
    """The rows of a query, which stand wherever a table does.

    The query runs in a transaction that is always rolled back. On SQLite, PostgreSQL, MySQL and Oracle, that
    transaction is read-only too. No message, model or page holds the URL or its password.

    Parameters
    ----------
    query : str
        SQL, which is sent as it is.
    connection : str, sqlalchemy.URL or sqlalchemy.Engine
        The database, such as "sqlite:///claims.db" or "postgresql+psycopg://user@host/claims".

    See Also
    --------
    File : A table in a file.

    Examples
    --------
    >>> Sql("select * from claims", "sqlite:///claims.db").name
    'the query'
    """

    name = "the query"

    def __init__(self, query: str, connection: "str | sa.URL | sa.Engine") -> None:
        self._query, self._engine = query, getattr(connection, "engine", None)
        self._url = database_url(connection if self._engine is None else self._engine.url)

    def batches(self, hints: Hints) -> Generator[RawTable]:
        with self._read_only() as connection:
            options = {"stream_results": True, "no_parameters": True}
            result = connection.exec_driver_sql(self._query, execution_options=options)
            if not result.returns_rows:
                raise RarekinError("The query gives no table. It must be a SELECT.")
            names, start = list(result.keys()), 0
            limits.require(len(names), limits.COLUMNS, "The number of columns in the query")
            if repeated := [name for name in names if names.count(name) > 1]:
                raise RarekinError(f"The query gives two columns named {repeated[0]!r}. Rename one with AS.")
            origin = Origin(self.name, unit="row", typed=True)
            for rows in result.partitions(1 + _BATCH_CELLS // len(names)):
                frame = pl.DataFrame(list(map(series_of, names, zip(*rows, strict=True))))
                yield typed_batch(frame.cast({pl.Decimal: pl.Float64}), start, origin, float("inf"))
                start += len(frame)
        if not start:
            raise RarekinError("The query gives no rows.")

    def spooled(self, folder: Path) -> TableSource:
        folder.mkdir()
        files, n_rows = list[Path](), 0
        for raw in self.batches(Hints()):
            files.append(folder / str(len(files)))
            raw.frame.write_ipc(files[-1], compression="lz4")
            n_rows += len(raw.frame)
        return _QueryRows(files, raw.origin, (n_rows, raw.frame.width)).with_defaults(self.options)

    @property
    def path(self) -> Path | None:
        url = self._url
        is_file = url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:")
        return Path(str(url.database)) if is_file and "uri" not in url.query else None

    @property
    def access(self) -> Access:
        return PRIVATE if self.path is None else Access.of(self.path)

    @contextmanager
    def _read_only(self) -> Iterator[sa.Connection]:
        if self.path is not None and not self.path.is_file():  # SQLite would create it.
            raise RarekinError(f"There is no database file {self.path}.")
        with database_errors(self._url, "The query failed"), ExitStack() as stack:
            if (engine := self._engine) is None:
                engine = sa.create_engine(self._url)
                stack.callback(engine.dispose)
            connection = stack.enter_context(engine.connect())
            if engine.dialect.name == "sqlite":  # The setting outlasts the transaction.
                stack.callback(connection.exec_driver_sql, "PRAGMA query_only = OFF")
            elif getattr(connection.connection.dbapi_connection, "autocommit", False) is True:
                connection.execution_options(isolation_level="READ COMMITTED")
            if engine.dialect.name in _READ_ONLY:
                connection.exec_driver_sql(_READ_ONLY[engine.dialect.name])
            yield connection


class _QueryRows(TableSource):
    """A query's batches on disk, so that every pass sees the same rows."""

    def __init__(self, files: list[Path], origin: Origin, shape: tuple[int, int]) -> None:
        self._files, self._origin, self._shape, self.name = files, origin, shape, origin.name

    def batches(self, hints: Hints) -> Generator[RawTable]:
        start = 0
        for file in self._files:
            raw = typed_batch(pl.read_ipc(file.read_bytes()), start, self._origin, 1)
            yield replace(raw, share=len(raw.frame) / self._shape[0])
            start += len(raw.frame)

    def shape(self, hints: Hints) -> tuple[int, int]:
        return self._shape


def database_url(url: Any) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    # After a password with a bare @, the rest of it would be taken for the host, which messages name.
    if parsed is None or "@" in f"{parsed.host}{parsed.database if parsed.host else ''}":
        raise RarekinError(
            "The database's URL can't be read. It looks like postgresql+psycopg://user:password@host/name or "
            "sqlite:///file.db, with %40 for an @ in the password."
        )
    return parsed


@contextmanager
def database_errors(url: sa.URL, what: str) -> Iterator[None]:
    """Turn whatever SQLAlchemy or a driver raises into one message, which holds no password."""
    try:
        yield
    except ImportError as error:
        raise RarekinError(
            f"The driver for {url.drivername} is not installed: Python has no module {error.name!r}. Install "
            "it, or name another in the URL, as in postgresql+psycopg://."
        ) from None
    except sa.exc.NoSuchModuleError:
        raise RarekinError(f"SQLAlchemy knows no database or driver called {url.drivername!r}.") from None
    except sa.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")
        given = [url.password, *(v for values in url.normalized_query.values() for v in values if len(v) > 3)]
        for secret in filter(None, given):
            cause = cause.replace(secret, "***")
        raise RarekinError(f"{what}: {cause}.") from None
