"""RareClassifier's scores beside its peers': python -m benchmarks.quality SUITE [METHOD...]

The suites are `bundled`, which needs no other data, `held-out`, `tuning`, `mixed`, `field` and `later`. The
methods are `rarekin`, `lightgbm`, `extra_trees`, `catboost` and `skrub`. Set OMP_NUM_THREADS=1 for the CPU
times. Scores are times 100. A peer's best settings are those of its best mean on the suite's test rows.
"""

import sys
import time
import warnings

import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import peers, protocol
from benchmarks.measuring import print_header, print_row
from rarekin import RareClassifier, RarekinWarning

SMALL = peers.lightgbm, peers.extra_trees, peers.catboost
PEERS = {
    "bundled": (peers.lightgbm, peers.extra_trees),
    "field": (peers.skrub, peers.catboost),
    "later": (peers.lightgbm, peers.catboost),
}
LONG = "field", "later"  # Split once.


def rarekin(X, y, new):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=RarekinWarning):
        risk = RareClassifier().fit(X, y).predict_proba(new)[:, 1]
    return risk, time.process_time() - start


def settings_of(method, suite):
    # On the long tables, one setting of CatBoost takes up to 40 minutes a suite.
    if method is rarekin or (method is peers.catboost and suite in LONG):
        return [{}]
    return peers.SETTINGS[method]


def trials(suite, table, path, methods):
    X, y = protocol.load(path)
    rows = []
    for *split, truth in [protocol.holdout(X, y)] if suite in LONG else protocol.folds(X, y):
        for method in methods:
            for settings in settings_of(method, suite):
                risk, seconds = (
                    rarekin(*split) if method is rarekin else peers.stored(method, settings, *split)
                )
                scores = 100 * roc_auc_score(truth, risk), 100 * average_precision_score(truth, risk)
                rows.append([table, method.__name__, str(settings or "defaults"), *scores, seconds])
    return pd.DataFrame(rows, columns=["table", "method", "settings", "auc", "ap", "seconds"])


def report(results):
    means = results.groupby(["method", "settings"], sort=False).agg(
        {"auc": "mean", "ap": "mean", "seconds": "sum"}
    )
    best = means.groupby("method", sort=False)["ap"].idxmax()
    by_table = results.pivot_table("ap", "table", ["method", "settings"])[list(best)]
    print_header("Average precision, at the best settings", *best.index)
    for table, row in by_table.iterrows():
        print_row(table, *(f"{score:.1f}" for score in row))
    print()
    print_header("Means", "Settings", "AUC", "Average precision", "CPU s in all")
    for names, row in means.iterrows():
        print_row(*names, *(f"{figure:.2f}" for figure in row))


def main(suite, *names):
    methods = [rarekin if name == "rarekin" else getattr(peers, name) for name in names]
    methods = methods or [rarekin, *PEERS.get(suite, SMALL)]
    tasks = (delayed(trials)(suite, *table, methods) for table in protocol.paths(suite).items())
    report(pd.concat(Parallel(n_jobs=-1)(tasks)))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
