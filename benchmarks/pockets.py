"""Small, dense pockets of rare rows in a few columns: python -m benchmarks.pockets [PART]...

The parts are `real`, `squares`, `cells`, `cubes` and `category`; all are the default. Each line gives the
average precision of RareClassifier, of LightGBM at its best settings for that table and, for a generated
table, of the true risks; then what RareClassifier promised, and the AUC that it promises on shuffled labels.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import peers, protocol
from benchmarks.measuring import print_header, print_row
from rarekin import RareClassifier, RarekinWarning

N_ROWS, N_TRAINING = 14_000, 10_000
# Pockets need deeper trees than most tables do.
SETTINGS = [*peers.SETTINGS[peers.lightgbm], {"n_estimators": 300, "num_leaves": 127, "min_child_samples": 5}]


def real():
    X, y = protocol.load(protocol.paths("pockets")["covid_tests"])
    return X, y, None, len(y) * 7 // 10


def boxes(seed, columns=("heat", "speed"), half_width=0.018, lines="abcdef"):
    """25 boxes in the ranks of these columns, on these lines, have a rate of 0.85. The rest has 0.025."""
    draw, n = np.random.default_rng(seed), N_ROWS
    X = pd.DataFrame({"heat": draw.gamma(2, 20, n).round(1), "speed": draw.normal(50, 15, n).round(1)})
    X = X.assign(
        **{f"x{i}": draw.normal(size=n).round(2) for i in range(4)}, line=draw.choice([*"abcdef"], n)
    )
    place = X[list(columns)].rank(pct=True).to_numpy()
    is_inside = (abs(place[:, None] - draw.random((25, len(columns)))) < half_width).all(axis=2).any(axis=1)
    risk = np.where(is_inside & X["line"].isin([*lines]), 0.85, 0.025)
    return X, draw.random(n) < risk, risk, N_TRAINING


def cells(seed):
    """Of 80 by 40 pairs of whole numbers, a random twentieth have a rate of 0.7. The rest have 0.02."""
    draw = np.random.default_rng(seed)
    X = pd.DataFrame({"a": draw.integers(80, size=N_ROWS), "b": draw.integers(40, size=N_ROWS)})
    risk = np.where(draw.random((80, 40)) < 0.05, 0.7, 0.02)[X["a"], X["b"]]
    return X.assign(x=draw.normal(size=N_ROWS)), draw.random(N_ROWS) < risk, risk, N_TRAINING


PARTS = {
    "real": [real],
    "squares": [partial(boxes, seed) for seed in range(4)],
    "cells": [partial(cells, seed) for seed in range(4)],
    "cubes": [partial(boxes, seed, ("heat", "speed", "x0"), 0.06) for seed in range(2)],
    "category": [partial(boxes, seed, half_width=0.045, lines="a") for seed in range(2)],
}


def figures(X, y, risk, cut):
    model, split = RareClassifier().fit(X[:cut], y[:cut]), (X[:cut], y[:cut], X[cut:])
    risks = model.predict_proba(X[cut:])[:, 1], None if risk is None else risk[cut:]
    ours, true = (np.nan if own is None else average_precision_score(y[cut:], own) for own in risks)
    peer = max(
        average_precision_score(y[cut:], peers.stored(peers.lightgbm, settings, *split)[0])
        for settings in SETTINGS
    )
    shuffled = RareClassifier().fit(X[:cut], np.random.default_rng(0).permutation(y[:cut]))
    return 100 * np.array(
        [ours, peer, true, model.quality_.average_precision.value, shuffled.quality_.auc.value]
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", RarekinWarning)
    print_header("Table", "RareClassifier", "LightGBM", "True risks", "Promised", "AUC, shuffled")
    for part in sys.argv[1:] or PARTS:
        rows = [figures(*make()) for make in PARTS[part]]
        named = {f"{part} {number}": row for number, row in enumerate(rows)} if rows[1:] else {}
        for name, row in (named | {part: np.mean(rows, axis=0)}).items():
            print_row(name, *(f"{figure:.1f}" for figure in row))
