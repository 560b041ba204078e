import os
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from rarekin.cli.app import app

settings.register_profile(
    "rarekin", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("rarekin")


@pytest.fixture(scope="session")
def testdata():
    """The folder of data sets and oracles that are not part of the project."""
    folder = os.environ.get("RAREKIN_TESTDATA")
    if not folder:
        pytest.skip("RAREKIN_TESTDATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def rarekin():
    """Runs the command in this process. The result has `exit_code`, `stdout` and `stderr`."""

    def run(*arguments, expect=0, stdin=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == expect, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def answers(rarekin):
    """Runs a command, and reads the CSV that it prints. Ids and labels stay text."""

    def run(*arguments, text=("claim", "id", "neighbour", "prediction", "label"), **more):
        output = rarekin(*arguments, **more).stdout
        return pl.read_csv(output.encode(), schema_overrides=dict.fromkeys(text, pl.String))

    return run


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes lines to a file in an empty folder, which is made the current one."""
    monkeypatch.chdir(tmp_path)

    def written(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return written


def invented_claims(n_rows, first):
    random = np.random.default_rng(first)
    amount, channel = (
        random.lognormal(7, 0.5, n_rows).round(2),
        random.choice(["web", "post", "phone"], n_rows),
    )
    risk = 2.5 * (np.log(amount) - 7) / 0.5 + 2 * (channel == "web") + random.logistic(size=n_rows)
    return pl.DataFrame(
        {
            "claim": [f"{number:05}" for number in range(first, first + n_rows)],
            "amount": amount,
            "age": pl.Series(random.integers(18, 80, n_rows)).scatter([3, 7], None),
            "channel": channel,
            "outcome": np.where(risk > 3.8, "fraud", "ok"),
        }
    )


@pytest.fixture(scope="session")
def claims(tmp_path_factory, rarekin):
    """Past and new claims, as frames and as files, and `model(method, *options)` fitted on the past ones."""
    folder = tmp_path_factory.mktemp("claims")
    past, new = invented_claims(400, 1), invented_claims(200, 1001)
    past.write_csv(folder / "past.csv")
    new.write_csv(folder / "new.csv")
    fit = ["fit", folder / "past.csv", "--target", "outcome", "--id", "claim"]

    @cache
    def model(method, *options):
        path = tmp_path_factory.mktemp(method) / "model.rarekin"
        rarekin(*fit, "--method", method, *options, "-o", path)
        return path

    return SimpleNamespace(past=past, new=new, new_file=folder / "new.csv", fit=fit, model=model)


@pytest.fixture(scope="session")
def postgres():
    """The URL of a new PostgreSQL server on the loopback address, whose user has a password."""
    if not (
        found := [
            *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")),
            *filter(None, [shutil.which("initdb")]),
        ]
    ):
        pytest.skip("PostgreSQL is not installed")
    programs, user = Path(found[-1]).parent, "postgres" if os.geteuid() == 0 else None  # It refuses root.
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(folder, "password").write_text("s3cret-word")
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run(
                [programs / program, "-D", "data", *arguments],
                cwd=folder,
                user=user,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        run(
            "initdb",
            "-U",
            "analyst",
            "--pwfile",
            "password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-sync",
        )
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''", "start")
        try:
            yield f"postgresql+psycopg://analyst:s3cret-word@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
