"""The private folder beside a model: the default store, the learned models, and a lock for each server."""

import datetime as dt
import re
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
from filelock import FileLock, Timeout

from rarekin.core.errors import RarekinError
from rarekin.core.files import PRIVATE
from rarekin.core.notes import option
from rarekin.service.store import Store
from rarekin.workflow.model import Model

MODELS_KEPT = 20

_LEARNED = re.compile(r"(\d+)-from-(\d+)-verdicts-(\w+)\.rarekin")


class LearnedFile(NamedTuple):
    number: int
    n_verdicts: int
    state: str  # A digest of all that it was learned from.
    path: Path
    when: dt.datetime


class DeskFolder:
    """`claims.desk`, for the model `claims.rarekin`."""

    def __init__(self, model_file: Path) -> None:
        model_file = model_file.absolute()
        self.path = model_file.with_name(f"{model_file.name.removesuffix('.rarekin')}.desk")
        self._database = self.path / "verdicts.sqlite"
        self._other_stores = self.path / "stores.txt"

    @contextmanager
    def serving(self, url: str | None) -> Iterator[Store]:
        """The store, with a lock that tells `require_idle` of this server."""
        try:
            self.path.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise RarekinError(
                f"Can't create {self.path}: {error.strerror}. Copy the model to a folder that you can write "
                "to."
            ) from None
        lock = self.path / f"serving-{secrets.token_hex(4)}.lock"
        with FileLock(lock), closing(Store(url or self._url)) as store:
            if url is not None and (place := _place(store.url)) not in self._places:
                with self._other_stores.open("a", encoding="utf-8") as file:
                    print(place, file=file)
            try:
                yield store
            finally:
                with suppress(OSError):
                    lock.unlink()

    def require_idle(self) -> None:
        for lock in self.path.glob("serving-*.lock"):
            try:
                FileLock(lock).acquire(blocking=False).lock.release()
            except Timeout:
                raise RarekinError(
                    "`rarekin serve` is running on this model, and holds its rows in memory. Nothing was "
                    "changed. Stop it first."
                ) from None
            lock.unlink(missing_ok=True)

    def stores(self, urls: list[sa.URL]) -> list[sa.URL]:
        """Every store that this model was served with. Those that need a password must be among `urls`."""
        found = {_place(url): url for url in urls}
        for place in self._places:
            url = found.setdefault(place, sa.make_url(place))
            if url not in urls and url.get_backend_name() != "sqlite":
                raise RarekinError(
                    f"This model was served with the store {place}, and nothing was changed. Give its URL "
                    f"with {option('store')} or, if it is gone, take its line out of {self._other_stores}."
                )
        for url in urls:
            if url.get_backend_name() == "sqlite" and not Path(str(url.database)).is_file():
                raise RarekinError(f"There is no store {url.database}, and nothing was changed.")
        found[_place(self._url)] = self._url
        return [
            url
            for url in found.values()
            if url.get_backend_name() != "sqlite" or Path(str(url.database)).exists()
        ]

    def learned(self) -> list[LearnedFile]:
        """The newest first."""
        found = []
        for path in self.path.glob("*.rarekin"):
            if match := _LEARNED.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    when = dt.datetime.fromtimestamp(int(path.stat().st_mtime), dt.UTC)
                    number, n_verdicts = int(match[1]), int(match[2])
                    found.append(
                        LearnedFile(
                            number=number, n_verdicts=n_verdicts, state=match[3], path=path, when=when
                        )
                    )
        return sorted(found, reverse=True)

    def keep(self, model: Model, n_verdicts: int, state: str) -> None:
        """Save a learned model as a new file, and delete all but the newest few."""
        earlier = self.learned()
        name = f"{earlier[0].number + 1 if earlier else 1:04}-from-{n_verdicts}-verdicts-{state}.rarekin"
        replace(model, access=PRIVATE).save(self.path / name)
        for old in earlier[MODELS_KEPT - 1 :]:
            old.path.unlink(missing_ok=True)

    @property
    def _url(self) -> sa.URL:
        return sa.URL.create("sqlite", database=str(self._database))

    @property
    def _places(self) -> list[str]:
        return self._other_stores.read_text("utf-8").splitlines() if self._other_stores.exists() else []


def _place(url: sa.URL) -> str:
    """Where a database is, without credentials."""
    backend = url.get_backend_name()
    database = str(Path(str(url.database)).resolve()) if backend == "sqlite" else url.database
    return str(sa.URL.create(backend, host=url.host, port=url.port, database=database))
