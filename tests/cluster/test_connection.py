"""What befalls a cluster once the work has begun. Each test has a cluster of its own to ruin."""

import pytest
from distributed import LocalCluster

import rarekin
from rarekin import RarekinError, RarekinWarning
from rarekin.cluster import connection
from rarekin.cluster.parcels import Parcel


@pytest.fixture
def small(on_loopback, monkeypatch):
    monkeypatch.setattr(connection, "SECONDS_TO_CONNECT", 600)
    shape = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    with LocalCluster(**shape, memory_limit=0, **on_loopback) as cluster:
        yield cluster


def never_run(client):
    return client.submit(abs, -1, resources={"that no worker has": 1})


def test_a_lost_scheduler_is_named(small):
    def lose_it():
        with connection.connected(small.scheduler_address) as client:
            waiting = never_run(client)
            small.close()
            connection.result_of(waiting)

    with pytest.raises(RarekinError, match="was lost"):
        lose_it()


@pytest.mark.filterwarnings("error::rarekin.RarekinWarning")
def test_waiting_with_no_workers_left_is_announced(small, monkeypatch):
    with connection.connected(small.scheduler_address) as client:
        monkeypatch.setattr(connection, "SECONDS_FOR_A_WORKER", 0.05)
        small.scale(0)
        with pytest.raises(RarekinWarning, match="no workers left"):
            connection.result_of(never_run(client))


def test_a_worker_without_rarekin_is_named(small, monkeypatch):
    def resolve_name(name):
        raise ModuleNotFoundError(name)

    monkeypatch.setattr(connection, "resolve_name", resolve_name)
    refused = pytest.raises(RarekinError, match=r"The worker at \S+ has no rarekin")
    with refused, connection.connected(small.scheduler_address):
        pass


def test_a_worker_that_joins_later_with_another_rarekin_opens_nothing():
    with pytest.raises(RarekinError, match=f"has rarekin {rarekin.__version__}, and the client has 0.0.1"):
        Parcel(list, 0, "0.0.1").opened()
