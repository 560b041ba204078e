"""Timing, peak memory, the large tables and the printing of results."""

import os
import sys
import time
from pathlib import Path

import numpy as np


def data_folder():
    if "RAREKIN_TESTDATA" not in os.environ:
        sys.exit(
            "Set RAREKIN_TESTDATA to the folder that holds data/. docs/benchmarks.md says what is in it."
        )
    return Path(os.environ["RAREKIN_TESTDATA"])


def large_table(name):
    """Its rows and labels, in a seeded random order."""
    with np.load(data_folder() / "data" / "large" / f"{name}.npz") as table:
        X, y = table["X"].astype(np.float64), table["y"]
    order = np.random.default_rng(0).permutation(len(X))
    return X[order], y[order]


def standardised(X):
    return (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_seconds(work, budget=0.5, least=2):
    """The quickest of at least `least` runs, and of as many more as fit in the budget."""
    # OpenMP and BLAS threads spin for a while after the previous contender's work.
    time.sleep(0.1)
    times = []
    while len(times) < least or sum(times) < budget:
        times.append(seconds(work))
    return min(times)


def peak_megabytes():
    """Of this process so far. Linux and macOS only."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names))
