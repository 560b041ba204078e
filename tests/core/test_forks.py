"""In a forked process, a call gives its answer or says to use spawn. It never hangs."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks by default")

PROGRAM = """
import multiprocessing, signal
import numpy as np
import rarekin
from rarekin import datasets

X = np.random.default_rng(0).normal(size=(60, 2))
y = X[:, 0] > 0.8
model = rarekin.KNeighborsClassifier().fit(X, y)
calls = {
    "predict": lambda: model.predict(X),
    "explain": lambda: model.explain(X),
    "read_table": lambda: rarekin.read_table(datasets.path("wine")),
    "compare": lambda: rarekin.compare((X, y), "knn", n_jobs=1),
}

def child():
    signal.alarm(60)
    for name, call in calls.items():
        try:
            call()
            print(name, "answered", flush=True)
        except rarekin.RarekinError as error:
            print(name, "spawn" if "'spawn'" in str(error) else error, flush=True)

def fork():
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    assert process.exitcode == 0

fork()
model.explain(X).sort("weight")
fork()
"""


def test_polars_works_in_a_fork_until_the_parent_has_used_it():
    lines = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).splitlines()
    before, after = (
        dict(map(str.split, half)) for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :])
    )
    assert set(before.values()) == {"answered"}
    assert after.pop("predict") == after.pop("explain") == "answered"
    assert set(after.values()) == {"spawn"}
