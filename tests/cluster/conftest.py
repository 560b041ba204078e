import os
from unittest import mock

import dask
import pytest
from distributed import Client, LocalCluster

PATIENCE = 600


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback. Starting them is slow, so all the tests share them."""
    # On a busy machine a slow answer is no fault. Dask also sets thread limits in this process's environment.
    patient = {"distributed.comm.timeouts.connect": PATIENCE, "distributed.comm.timeouts.tcp": PATIENCE}
    with (
        mock.patch.dict(os.environ),
        dask.config.set(patient | {"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=0, host="127.0.0.1", dashboard_address=None
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, PATIENCE)
        yield client


@pytest.fixture
def in_this_process():
    """Runs Dask's graphs without a cluster, which is quick enough for many cases."""
    with dask.config.set(scheduler="synchronous"):
        yield
