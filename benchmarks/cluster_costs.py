"""Each method's time on one thread as tables grow: python -m benchmarks.cluster_costs [METHOD]..."""

import os
import sys

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.measuring import best_seconds, print_header, print_row
from rarekin import KernelDensity
from rarekin.estimators.methods import METHODS, build_method

SHAPES = (5000, 32), (20_000, 32), (20_000, 8)
QUERIES = 2000
DENSITIES = {"density": False, "adaptive density": True}


def table(n_rows, n_columns, seed=0):
    """Standard normal columns. One row in twenty is rare, by a noisy rule."""
    random = np.random.default_rng(seed)
    rows = random.standard_normal((n_rows, n_columns))
    risk = rows[:, :4].sum(axis=1) + random.standard_normal(n_rows)
    return pl.DataFrame(rows), (risk > np.quantile(risk, 0.95)) * 1


def costs(name, n_rows, n_columns):
    """Seconds to fit, and microseconds for each query."""
    (X, y), queries = table(n_rows, n_columns), table(QUERIES, n_columns, seed=1)[0]
    if name in DENSITIES:
        model, answer = KernelDensity(bandwidth="scott", adaptive=DENSITIES[name]), "score_samples"
    else:
        model, answer = build_method(name), "predict"
    fitting = best_seconds(lambda: model.fit(X, y), 0.2, least=1)
    asking = best_seconds(lambda: getattr(model, answer)(queries), 0.2, least=1)
    return fitting, asking / QUERIES * 1e6


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    own = [name for name, method in METHODS.items() if not method.external_baseline]
    print_header("Fit, s / a query, µs", *(f"{n_rows:,} x {n_columns}" for n_rows, n_columns in SHAPES))
    for name in sys.argv[1:] or [*own, *DENSITIES]:
        costs(name, 500, 32)  # Loads the compiled code.
        print_row(name, *("{:.2f} / {:.0f}".format(*costs(name, *shape)) for shape in SHAPES))


if __name__ == "__main__":
    main()
