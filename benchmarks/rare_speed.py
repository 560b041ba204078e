"""RareClassifier's time beside LightGBM and CatBoost: python -m benchmarks.rare_speed [PART]...

The parts are `payments`, `cover`, `sampling` (what it costs in quality) and `one-row`; all are the default.
Each model runs on one thread and on all, and its better time counts.
"""

import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import average_precision_score

import rarekin
from benchmarks import protocol, rare_peers
from benchmarks.measuring import best_seconds, data_folder, large_table, print_header, print_row, seconds
from rarekin import RareClassifier
from rarekin.engine.threads import thread_count

THREADS = sorted({1, thread_count(-1)})
MODELS = {
    "RareClassifier": lambda n: RareClassifier(n_jobs=n),
    "LightGBM, 200 trees": lambda n: LGBMClassifier(n_estimators=200, n_jobs=n, verbose=-1),
    "CatBoost, 200 trees": lambda n: rare_peers.catboost(None, iterations=200, thread_count=n),
}


def payments():
    """The 31 history features that come with the card payments, for 10 to 31 July, and the published test."""
    recipe = runpy.run_path(str(data_folder() / "prototypes" / "events.py"))
    log = pd.read_parquet(recipe["LOG"])
    made = recipe["history"](log, "time", ["card", "terminal"], ["amount"], "fraud", recipe["DELAY"])
    X, y = made.assign(amount=log["amount"]).to_numpy(float), log["fraud"].to_numpy()
    train, test = (log["time"] >= "2018-07-10") & (log["time"] < "2018-08-01"), recipe["scored"](log)
    return X[train], y[train], X[test], y[test]


def cover():
    X, y = large_table("cover")
    cut = len(y) * 4 // 5
    return X[:cut], y[:cut], X[cut:], y[cut:]


def speeds(name, X, y, new, truth):
    print_header(
        f"{name}: {X.shape}, {len(new):,} new", "Average precision", "Fit, s", "Predict, s", "File, MB"
    )
    for label, make in MODELS.items():
        models = [make(n) for n in THREADS]
        fit = min(seconds(lambda model=model: model.fit(X, y)) for model in models)
        predict = min(best_seconds(lambda model=model: model.predict_proba(new), 0) for model in models)
        found, size = average_precision_score(truth, models[0].predict_proba(new)[:, 1]), ""
        if isinstance(models[0], RareClassifier):
            with tempfile.TemporaryDirectory() as folder:
                rarekin.save(models[0], path := Path(folder, "model.rarekin"))
                loading = best_seconds(lambda path=path: rarekin.load(path), 0)
                size = f"{path.stat().st_size / 1e6:.1f}, loaded in {loading:.2f} s"
        print_row(label, f"{100 * found:.2f}", f"{fit:.2f}", f"{predict:.3f}", size)


def sampling():
    print_header("Average precision, three seeds", "Sampled", "All rows")
    for name, (X, y, new, truth) in {"payments": payments(), "cover": cover()}.items():
        found = []
        for share in 2 / 3, 0:
            with mock.patch("rarekin.estimators.rare.sampling._WORTHWHILE_SHARE", share):
                risks = (RareClassifier(random_state=s).fit(X, y).predict_proba(new)[:, 1] for s in range(3))
                found.append(np.mean([average_precision_score(truth, risk) for risk in risks]))
        print_row(name, *(f"{100 * figure:.2f}" for figure in found))


def one_row():
    X, y = protocol.named("credit_data")
    texts, names = rare_peers.with_plain_text(X)
    print_header("One row of credit_data, from pandas", "ms")
    for label, model, table in (
        ("RareClassifier", RareClassifier(), X),
        ("CatBoost", rare_peers.catboost(names), texts),
    ):
        model.fit(table, y)
        row = table[:1]
        print_row(label, f"{1000 * best_seconds(lambda model=model, row=row: model.predict_proba(row)):.2f}")


PARTS = {
    "payments": lambda: speeds("payments", *payments()),
    "cover": lambda: speeds("cover", *cover()),
    "sampling": sampling,
    "one-row": one_row,
}

if __name__ == "__main__":
    # Loads the compiled code.
    RareClassifier().fit([[row] for row in range(20)], [0, 1] * 10).predict([[0]])
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
        print()
