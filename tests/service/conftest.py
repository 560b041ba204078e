import shutil
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa

import rarekin as library
from rarekin.core import notes
from rarekin.service import desk
from rarekin.service.guard import Admission
from rarekin.service.server import listen, server_for, service

TOKEN = "a-token-for-the-tests"


@pytest.fixture
def serve(monkeypatch):
    """`with serve(model, table) as client`: a server on the loopback address, and a client with its token."""

    @contextmanager
    def served(model, table=None, store=None, learns=False):
        monkeypatch.setattr(desk, "_PAUSE_SECONDS", 0.1 if learns else 3600)
        with ExitStack() as stack:
            listener = stack.enter_context(listen("127.0.0.1", 0))
            stack.enter_context(notes.collected())
            server = server_for(stack.enter_context(service(model, table, Admission(token=TOKEN), store)))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            headers = {"authorization": f"Bearer {TOKEN}"}
            client = httpx.Client(base_url=url, headers=headers, timeout=200, trust_env=False, verify=False)
            client.link = f"{url}/?token={TOKEN}"
            yield stack.enter_context(client)

    return served


@pytest.fixture
def model(claims, tmp_path):
    """A model of the claims, in a folder of its own."""
    return Path(shutil.copy(claims.model("rare"), tmp_path / "claims.rarekin"))


@pytest.fixture
def fitted(tmp_path):
    def fit(*arguments, **flags):
        with notes.collected():
            library.fit(*arguments, **flags).model.save(tmp_path / "fitted.rarekin")
        return tmp_path / "fitted.rarekin"

    return fit


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.db'}"
    engine = sa.create_engine(url := request.getfixturevalue("postgres"))
    with engine.begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    engine.dispose()
    return url


@pytest.fixture(scope="session")
def log():
    """Readings by the second. Each machine has a level of its own, and a fault lifts it a little."""
    random = np.random.default_rng(0)
    machine, fault = np.tile(np.arange(4), 160), random.random(640) < 0.1
    return pl.DataFrame(
        {
            "reading": [f"r{number}" for number in range(640)],
            "time": np.datetime64("2024-01-01", "ms") + 1000 * np.arange(160).repeat(4),
            "machine": [f"press-{number}" for number in machine],
            "heat": (100 + 5 * machine + random.normal(size=640) + 5 * fault).round(2),
            "fault": fault.astype(int),
        }
    )


@pytest.fixture(scope="session")
def _log_model(log, tmp_path_factory):
    roles = {"id": "reading", "time": "time", "entity": "machine", "label_delay": "2s"}
    with notes.collected():
        model = library.fit(log[:600], "fault", **roles).model
    model.save(path := tmp_path_factory.mktemp("log") / "log.rarekin")
    return path


@pytest.fixture
def log_model(_log_model, tmp_path):
    """Of the log's first 600 rows."""
    return Path(shutil.copy(_log_model, tmp_path))
