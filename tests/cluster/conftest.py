import os
from unittest import mock

import dask
import psutil
import pytest
from distributed import Client, LocalCluster

from rarekin.cluster import client as cluster_client

PATIENCE = 600


@pytest.fixture(scope="session")
def on_loopback():
    """Arguments for a LocalCluster that listens on free loopback ports only."""
    ports = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return {"host": "127.0.0.1", "scheduler_kwargs": ports}


@pytest.fixture(scope="session")
def cluster(on_loopback):
    """Two worker processes on loopback. Starting them is slow, so all the tests share them."""
    # On a busy machine a slow answer is no fault. Dask also sets thread limits in this process's environment.
    patient = {"distributed.comm.timeouts.connect": PATIENCE, "distributed.comm.timeouts.tcp": PATIENCE}
    with (
        mock.patch.dict(os.environ),
        dask.config.set(patient | {"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **on_loopback) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.setattr(cluster_client, "SECONDS_TO_CONNECT", PATIENCE)
    with Client(cluster) as client:
        client.wait_for_workers(2, PATIENCE)
        yield client


@pytest.fixture
def in_this_process():
    """Runs Dask's graphs without a cluster, which is quick enough for many cases."""
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def kill_a_worker(client):
    """Its nanny starts another, which has none of its data."""

    def kill():
        address, process = min(client.run(os.getpid).items())
        psutil.Process(process).kill()
        return address

    return kill


@pytest.fixture
def on_the_workers(client):
    """`monkeypatch.setattr(name, value)` in every worker."""

    def patch(name, value):
        def there(dask_worker):
            dask_worker.patches = pytest.MonkeyPatch()
            dask_worker.patches.setattr(name, value)

        client.run(there)

    yield patch
    client.run(lambda dask_worker: getattr(dask_worker, "patches", pytest.MonkeyPatch()).undo())
