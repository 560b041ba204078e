"""`rarekin fit --scheduler` and `predict --scheduler` against the same commands without it."""

import socket
import sys
from contextlib import nullcontext
from threading import Thread

import cloudpickle
import polars as pl
import pytest
from distributed import Client, Future, LocalCluster
from typer.testing import CliRunner

from rarekin import Model, RarekinError, datasets, read_table
from rarekin.cli.app import app
from rarekin.cluster import Executor, executor
from rarekin.cluster import client as cluster_client
from rarekin.core import notes, progress
from rarekin.estimators.history.partitions import PartitionedLog
from rarekin.workflow.predict import PredictionCounts
from tests.workflow.test_long_logs import NEW as LATER
from tests.workflow.test_long_logs import PAST, in_pieces

CREDIT = read_table(datasets.path("credit_data")).with_row_index("id")
NEW = CREDIT[500:].with_columns(pl.when(pl.col("id") % 700 == 0).then(900).otherwise("Age").alias("Age"))


def rarekin(*arguments, expect=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expect, result.stderr
    return result


def said(result):
    """Less the lines that depend on how long things took."""
    return [line for line in result.stderr.splitlines() if not line.startswith(("Compiling", "Predicting"))]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    CREDIT[:500].write_csv(folder / "past.csv")
    rarekin("fit", folder / "past.csv", "--target", "class", "--id", "id", "-o", folder / "model.rarekin")
    return folder / "model.rarekin"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """Which is not the workers' current one."""
    monkeypatch.chdir(tmp_path)
    NEW.write_csv("new.csv")
    NEW.write_parquet("new.parquet", row_group_size=900)


@pytest.fixture
def there(client, model):
    return lambda *arguments, **more: rarekin(
        "predict", model, *arguments, "--scheduler", client.scheduler.address, **more
    )


@pytest.fixture
def here(model):
    return lambda *arguments, **more: rarekin("predict", model, *arguments, **more)


@pytest.fixture
def nothing_is_sent(monkeypatch):
    monkeypatch.delattr(executor, "_split_batches")


@pytest.mark.parametrize("flags", [(), ("--top", 7), ("--sort", "--threshold", 0.9)])
def test_the_same_results_and_summary(here, there, flags):
    expected, found = here("new.csv", *flags), there("new.csv", *flags)
    assert found.stdout == expected.stdout
    assert said(found) == said(expected)
    assert "unlike anything" in found.stderr


def test_workers_read_parquet_and_write_it(here, there, nothing_is_sent, tmp_path):
    here("new.parquet", "-o", "expected.parquet")
    assert "Wrote 3,954 rows to out." in there("new.parquet", "--output-folder", "out").stderr
    assert len(list((tmp_path / "out").iterdir())) == 8
    assert pl.read_parquet("out").equals(pl.read_parquet("expected.parquet"))


@pytest.mark.parametrize("table", ["new.csv", "new.parquet"])
def test_progress_counts_each_row_once(client, model, table, tmp_path):
    steps = []
    with progress.watched_by(lambda description, total: nullcontext(steps.append)):
        sizes = list(
            map(len, Model.load(model).predict(tmp_path / table, executor=Executor(client)).batches())
        )
    assert steps == pytest.approx([size / len(NEW) for size in sizes])
    assert sum(sizes) == len(NEW)


def test_a_folder_with_an_empty_part_odd_names_and_a_column_in_its_paths(
    here, there, nothing_is_sent, tmp_path
):
    rows = NEW.drop("id").rename({"Age": "AGE", "class": "*"})
    for (records,), part in rows.partition_by("Records", include_key=False, as_dict=True).items():
        (folder := tmp_path / "parts" / f"Records={records}").mkdir(parents=True)
        for number, span in {2: slice(600), 3: slice(0), 10: slice(600, None)}.items():
            part[span].write_parquet(folder / f"part.{number}.parquet")
    expected, found = here("parts"), there("parts")
    assert found.stdout == expected.stdout
    assert said(found) == said(expected)
    assert "numbered instead" in found.stderr


def test_numbers_stored_as_text_are_read_in_order(here, there):
    prices = pl.Series("Price", ["1.200,5", *["1.200"] * (len(NEW) - 1)])
    NEW.with_columns(prices).write_parquet("new.parquet")
    found = there("new.parquet")
    assert found.stdout == here("new.parquet").stdout
    assert "must be read in order" in found.stderr


@pytest.mark.parametrize("stamp", [lambda path: None, lambda path: 1 / 0], ids=["absent", "an error"])
def test_a_file_that_the_workers_lack_is_sent_to_them(here, there, on_the_workers, stamp):
    on_the_workers("rarekin.tables.formats.columnar.stamp_of", stamp)
    found = there("new.parquet")
    assert found.stdout == here("new.parquet").stdout
    assert "Not all of them find it" in found.stderr


def test_paths_travel_as_text(there, monkeypatch):
    """Linux can't unpickle a WindowsPath, nor Windows a PosixPath."""
    pickles = []

    def spying(method):
        def spy(client, *arguments, **options):
            pickles.append(cloudpickle.dumps([part for part in arguments if not isinstance(part, Future)]))
            return method(client, *arguments, **options)

        return spy

    for name in "submit", "run":
        monkeypatch.setattr(Client, name, spying(getattr(Client, name)))
    there("new.parquet", "--output-folder", "out")
    assert sum(b"new.parquet" in pickled for pickled in pickles) > 8
    assert not any(b"pathlib" in pickled for pickled in pickles)


def test_a_folder_of_another_system_is_refused_by_the_workers(client, model, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "new_folder", lambda *_: nullcontext(r"C:\out\.draft"))
    with (
        notes.spelled_by(lambda name, value: f"<{name}>"),
        pytest.raises(RarekinError, match="<output_folder>"),
    ):
        Model.load(model).predict(tmp_path / "new.csv", executor=Executor(client), output_folder="out")


def test_a_bad_cell_is_named_alike_and_nothing_is_written(here, there, tmp_path):
    NEW.with_columns(NEW["Price"].cast(float).scatter(3000, float("inf"))).write_parquet("new.parquet")
    expected = said(here("new.parquet", expect=2))
    assert "row 3001" in expected[-1]
    for output in ("-o", "out.csv"), ("--output-folder", "out"):
        assert said(there("new.parquet", *output, expect=2)) == expected
    assert {path.name for path in tmp_path.iterdir()} == {"new.csv", "new.parquet"}


def test_a_killed_worker_costs_only_time(here, there, kill_a_worker, monkeypatch):
    merge, killed = PredictionCounts.merge, []

    def merge_and_kill(self, later):
        merge(self, later)
        killed.append(killed or kill_a_worker())

    monkeypatch.setattr(PredictionCounts, "merge", merge_and_kill)
    monkeypatch.setattr(executor, "_MIN_ROWS", 1)
    expected, found = here("new.csv", "-o", "expected.parquet"), there("new.csv", "--output-folder", "out")
    assert len(killed) > 20
    assert pl.read_parquet("out").equals(pl.read_parquet("expected.parquet"))
    assert said(found)[:-1] == said(expected)[:-1]


@pytest.mark.parametrize("manner", ["short", "read by the workers", "sent", "a worker dies"])
def test_fit_gives_the_same_model_file(client, manner, monkeypatch, on_the_workers, kill_a_worker, tmp_path):
    def fit(*flags):
        table = "past.csv" if manner == "sent" else "past.parquet"
        result = rarekin("fit", table, "--target", "class", "--id", "id", "-o", "m.rarekin", *flags)
        return (tmp_path / "m.rarekin").read_bytes(), result.stderr

    def counted(future):
        results.append(cluster_client.result_of(future))
        if manner == "a worker dies" and len(results) == 12:
            kill_a_worker()
        return results[-1]

    CREDIT[:400].write_parquet("past.parquet")
    CREDIT[:400].write_csv("past.csv")
    monkeypatch.setattr("rarekin.tables.formats.columnar.BATCH_CELLS", 1200)
    monkeypatch.setattr(executor, "result_of", counted)
    if manner != "short":
        monkeypatch.setattr("rarekin.workflow.passes.STREAMED_ROWS", 0)
        monkeypatch.setattr("rarekin.workflow.passes.STREAMED_CELLS", 0)
    if manner == "sent":
        on_the_workers("rarekin.tables.formats.columnar.stamp_of", lambda path: None)
    results = []
    (expected, _), (found, messages) = fit(), fit("--scheduler", client.scheduler.address)
    assert found == expected
    assert len(results) >= (2 if manner == "short" else 15)
    assert ("rows are sent" in messages) == (manner == "sent")


def test_a_log_gives_the_same_model_and_answers_though_a_worker_dies(
    client, kill_a_worker, monkeypatch, tmp_path
):
    def counted(future):
        results.append(cluster_client.result_of(future))
        if len(results) == n_passed + 2:
            kill_a_worker()
        return results[-1]

    def following(self, functions):
        nonlocal n_passed
        n_passed = min(n_passed, len(results)) if self._run is not map else n_passed
        return columns(self, functions)

    PAST.write_parquet("past.parquet")
    LATER.write_parquet("later.parquet")
    in_pieces(monkeypatch)
    results, n_passed, columns = [], 10**9, PartitionedLog.columns
    monkeypatch.setattr(executor, "result_of", counted)
    monkeypatch.setattr(PartitionedLog, "columns", following)
    roles = "--target", "fraud", "--id", "id", "--time", "time", "--entity", "card", "--horizon", "12h"
    found = []
    for flags in (), ("--scheduler", client.scheduler.address):
        rarekin("fit", "past.parquet", *roles, "-o", "m.rarekin", *flags)
        found.append(
            [
                (tmp_path / "m.rarekin").read_bytes(),
                rarekin("predict", "m.rarekin", "later.parquet", *flags).stdout,
            ]
        )
    assert len(results) > n_passed + 10
    assert found[0] == found[1]


def test_only_the_default_method_is_fitted_on_a_cluster(client):
    flags = "--target", "class", "--method", "knn", "--scheduler", client.scheduler.address
    assert "knn needs the table in one process" in rarekin("fit", "new.csv", *flags, expect=2).stderr


def test_an_output_folder_replaces_nothing(here, there, tmp_path):
    (tmp_path / "parts").mkdir()
    NEW.write_parquet("parts/0.parquet")
    for taken in "parts", "new.csv":
        assert "exists already" in there("new.parquet", "--output-folder", taken, expect=2).stderr
    assert "a part of the table" in there("parts", "--output-folder", "parts/out", expect=2).stderr
    assert "Can't create" in there("new.csv", "--output-folder", "no/such", expect=2).stderr
    assert "can't go with" in there("new.csv", "--output-folder", "out", "--sort", expect=2).stderr
    assert "needs --scheduler" in here("new.csv", "--output-folder", "out", expect=2).stderr
    (tmp_path / "empty").mkdir()
    there("new.csv", "--output-folder", "empty")
    assert len(pl.read_parquet("empty")) == len(NEW)


def test_workers_with_another_rarekin_are_refused(there, on_the_workers):
    on_the_workers("rarekin.__version__", "0.0.1")
    assert "has rarekin 0.0.1, and the client has" in there("new.csv", expect=2).stderr


@pytest.mark.parametrize("manner", ["refuses", "is silent", "speaks HTTP"])
def test_a_port_with_no_scheduler(here, manner, monkeypatch):
    def answer():
        with port.accept()[0] as caller:
            caller.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    monkeypatch.setattr(cluster_client, "SECONDS_TO_CONNECT", 0.5)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if manner != "refuses":
            port.listen()
        if manner == "speaks HTTP":
            Thread(target=answer, daemon=True).start()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        (message,) = said(here("new.csv", "--scheduler", address, expect=2))
    assert f"No Dask scheduler answers at '{address}'" in message


def test_the_address_of_a_worker_is_not_that_of_a_scheduler(here, client):
    assert "No Dask scheduler" in here("new.csv", "--scheduler", min(client.nthreads()), expect=2).stderr


def test_a_scheduler_with_no_workers(here, on_loopback, monkeypatch):
    monkeypatch.setattr(cluster_client, "SECONDS_FOR_A_WORKER", 0.2)
    monkeypatch.setattr(cluster_client, "SECONDS_TO_CONNECT", 600)
    with LocalCluster(n_workers=0, **on_loopback) as idle:
        assert "has no workers" in here("new.csv", "--scheduler", idle.scheduler_address, expect=2).stderr


def test_without_dask_the_extra_is_named(here, monkeypatch):
    for name in "rarekin.cluster", "rarekin.cluster.executor":
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "rarekin[dask]" in here("new.csv", "--scheduler", "unused", expect=2).stderr
