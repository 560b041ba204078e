"""Answering one row, choosing k, and growing tables: python -m benchmarks.classifying [sizes] [one] [auto]"""

import subprocess
import sys

import numpy as np
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV

import rarekin
from benchmarks.measuring import (
    best_seconds,
    large_table,
    peak_megabytes,
    print_header,
    print_row,
    seconds,
    standardised,
)

ALGORITHMS = "kd_tree", "brute"


def real_table(name, n_rows):
    X, y = large_table(name)
    X = standardised(X)
    return X[:n_rows], y[:n_rows], X[-40:]


def one():
    def microseconds(model):
        return (
            best_seconds(lambda: [model.predict(query[None]) for query in queries], 0.2) / len(queries) * 1e6
        )

    print_header("One-row `predict`", "rarekin, µs", "scikit-learn, µs", "Ratio")
    for name, n_rows in ("cover", 1000), ("cover", 100_000), ("aloi", 45_000), ("campaign", 40_000):
        X, y, queries = real_table(name, n_rows)
        peers = (neighbors.KNeighborsClassifier(algorithm=algorithm) for algorithm in ALGORITHMS)
        models = [model.fit(X, y) for model in (rarekin.KNeighborsClassifier(), *peers)]
        # In turns, since a virtual machine's speed drifts.
        times = np.min([[microseconds(model) for model in models] for _ in range(3)], axis=0)
        ours, theirs = times[0], times[1:].min()
        print_row(f"{name}, {n_rows:,} rows", f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}")


def auto():
    def grid_seconds(X, y, algorithm):
        grid = {"n_neighbors": range(1, 51)}
        search = GridSearchCV(neighbors.KNeighborsClassifier(algorithm=algorithm), grid, n_jobs=-1)
        return seconds(lambda: search.fit(X, y))

    print_header("k from 1 to 50", '`"auto"`, ms', "`GridSearchCV`, ms", "Ratio")
    grid_seconds(*real_table("cover", 1000)[:2], "brute")  # Starts joblib's workers.
    for name, n_rows in ("cover", 1000), ("aloi", 10_000):
        X, y, _ = real_table(name, n_rows)
        ours = best_seconds(lambda X=X, y=y: rarekin.KNeighborsClassifier("auto").fit(X, y))
        theirs = min(grid_seconds(X, y, algorithm) for algorithm in ALGORITHMS)
        print_row(
            f"{name}, {n_rows:,} rows", f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.0f}"
        )


def one_size(n_rows, n_columns):
    rng = np.random.default_rng(0)
    model = rarekin.NearestNeighbors(n_neighbors=10)
    model.fit(rng.standard_normal((99, n_columns), np.float32)).kneighbors()
    rows, queries = (rng.standard_normal((count, n_columns), np.float32) for count in (n_rows, 4000))
    before = peak_megabytes()
    building, asking = seconds(lambda: model.fit(rows)), seconds(lambda: model.kneighbors(queries))
    sizes = rows.nbytes / 1e6, peak_megabytes() - before, peak_megabytes()
    print_row(f"{n_rows:,} x {n_columns}", *(f"{x:.0f}" for x in (building * 1e3, asking * 1e3, *sizes)))


def sizes():
    """Run this first: a child process starts with its parent's peak."""
    print_header("Rows", "Build, ms", "4,000 queries, ms", "The rows, MB", "Added, MB", "Process's peak, MB")
    for n_columns in 3, 8, 32:
        for n_rows in 100_000, 1_000_000:
            code = f"from benchmarks.classifying import one_size; one_size({n_rows}, {n_columns})"
            subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["sizes", "one", "auto"]:
        {"one": one, "auto": auto, "sizes": sizes}[part]()
