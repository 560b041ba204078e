"""What only real worker processes can show."""

import os
import pickle
import queue
from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.dummy import DummyRegressor

import rarekin
from rarekin import RarekinError, cluster

X = np.random.default_rng(0).integers(6, size=(900, 3)) * 1.0
Y = np.where(np.arange(900) < 40, "fault", "ok")
QUERIES = X[:60] + 0.5


def test_shards_answer_as_one_process_does_though_a_worker_dies(client, kill_a_worker):
    rows = da.from_array(X, ((100, 0, 200, 150, 150, 150, 150), 3))
    voter = cluster.ShardedKNeighborsClassifier().fit(rows, Y)
    density = cluster.ShardedKernelDensity(bandwidth="scott").fit(rows)
    holders = client.who_has([*voter._shards, *density._shards]).values()
    answers = client.compute(
        [voter.predict_proba(da.from_array(QUERIES, 4)), density.score_samples(da.from_array(QUERIES, 4))]
    )
    dead = kill_a_worker()
    assert any(dead in addresses for addresses in holders)

    single = rarekin.KNeighborsClassifier().fit(X, Y)
    probabilities, densities = client.gather(answers)
    assert_allclose(probabilities, single.predict_proba(QUERIES), atol=1e-12)
    assert_allclose(
        densities, rarekin.KernelDensity(bandwidth="scott").fit(X).score_samples(QUERIES), atol=1e-4
    )
    assert_array_equal(voter.kneighbors(QUERIES), single.kneighbors(QUERIES))


def test_a_model_is_opened_once_on_each_worker(client, tmp_path):
    class Counted(DummyRegressor):
        def __setstate__(self, state):
            with (tmp_path / "opened").open("a") as log:
                print(os.getpid(), file=log)
            super().__setstate__(state)

    answers = cluster.predict(Counted().fit(X, np.full(len(X), 7)), da.from_array(X, (20, 3)))
    assert answers.compute().tolist() == [7] * len(X)
    opened = Counter(map(int, (tmp_path / "opened").read_text().split()))
    assert opened == dict.fromkeys(client.run(os.getpid).values(), 1)


def test_from_parquet_to_parquet(client, tmp_path):
    table = pd.DataFrame(X, columns=list("abc"))
    model = rarekin.KNeighborsClassifier().fit(table, Y)
    dd.from_pandas(table.assign(id=table.index), 5).to_parquet(tmp_path / "in")
    cluster.predict(model, dd.read_parquet(tmp_path / "in"), keep="id").to_parquet(tmp_path / "out")
    expected = pd.DataFrame({"id": table.index, "prediction": model.predict(table)})
    assert_frame_equal(pd.read_parquet(tmp_path / "out"), expected, check_dtype=False, check_names=False)


def test_workers_with_another_rarekin_are_refused(on_the_workers):
    on_the_workers("rarekin.__version__", "0.0.1")
    with pytest.raises(RarekinError, match=r"The worker at .* has rarekin 0\.0\.1"):
        cluster.ShardedNearestNeighbors().fit(da.from_array(X))
    with pytest.raises(RarekinError, match=r"has rarekin 0\.0\.1"):
        cluster.predict(DummyRegressor().fit(X, X), da.from_array(X))


def test_notes_on_a_worker_reach_the_client(client):
    table = pd.DataFrame(X + 1, columns=list("abc"))
    model, heard = rarekin.DNNClassifier().fit(table, Y), queue.Queue()
    client.subscribe_topic("warn", heard.put)
    cluster.predict(model, dd.from_pandas(table.assign(b=table["b"] * 1000), 1)).compute()
    assert "column 'b' are far larger" in pickle.loads(heard.get(timeout=60)[1]["message"])
