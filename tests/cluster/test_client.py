"""What befalls a cluster once the work has begun. Each test has a cluster of its own to ruin."""

import pytest
from distributed import LocalCluster

import rarekin
from rarekin import RarekinError, RarekinWarning
from rarekin.cluster import client as cluster_client
from rarekin.cluster.client import LazyHandle


@pytest.fixture
def small(on_loopback, monkeypatch):
    monkeypatch.setattr(cluster_client, "SECONDS_TO_CONNECT", 600)
    shape = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    with LocalCluster(**shape, memory_limit=0, **on_loopback) as cluster:
        yield cluster


def never_run(client):
    return client.submit(abs, -1, resources={"that no worker has": 1})


def test_a_lost_scheduler_is_named(small):
    def lose_it():
        with cluster_client.connected(small.scheduler_address) as client:
            waiting = never_run(client)
            small.close()
            cluster_client.result_of(waiting)

    with pytest.raises(RarekinError, match="was lost"):
        lose_it()


@pytest.mark.filterwarnings("error::rarekin.RarekinWarning")
def test_waiting_with_no_workers_left_is_announced(small, monkeypatch):
    with cluster_client.connected(small.scheduler_address) as client:
        monkeypatch.setattr(cluster_client, "SECONDS_FOR_A_WORKER", 0.05)
        small.scale(0)
        with pytest.raises(RarekinWarning, match="no workers left"):
            cluster_client.result_of(never_run(client))


@pytest.mark.parametrize("error", [ModuleNotFoundError, SyntaxError])
def test_a_worker_without_a_rarekin_that_works_is_named(small, monkeypatch, error):
    def resolve_name(name):
        raise error(name)

    monkeypatch.setattr(cluster_client, "resolve_name", resolve_name)
    refused = pytest.raises(RarekinError, match=r"The worker at \S+ has no rarekin")
    with refused, cluster_client.connected(small.scheduler_address):
        pass


def test_a_worker_that_joins_later_with_another_rarekin_opens_nothing():
    with pytest.raises(RarekinError, match=f"has rarekin {rarekin.__version__}, and the client has 0.0.1"):
        LazyHandle(list, 0, "0.0.1").get()
