"""RareClassifier's time beside LightGBM and CatBoost: python -m benchmarks.speed [payments] [cover]

Each peer's settings are those of its best average precision on the test rows. Each model then runs on one
thread and on all, and its better time counts.
"""

import sys
import warnings

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import average_precision_score

from benchmarks import peers
from benchmarks.measuring import best_seconds, data_folder, large_table, print_header, print_row, seconds
from rarekin import HistoryEncoder, RareClassifier, RarekinWarning
from rarekin.engine.threads import thread_count

THREADS = sorted({1, thread_count(-1)})
MODELS = {
    "RareClassifier": (lambda n: RareClassifier(n_jobs=n), [{}]),
    "LightGBM": (
        lambda n, **settings: LGBMClassifier(n_jobs=n, verbose=-1, **settings),
        [peers.STEADY, *peers.SETTINGS[peers.lightgbm]],
    ),
    "CatBoost": (
        lambda n, **settings: peers.new_catboost(iterations=200, thread_count=n, **settings),
        [{}, {"learning_rate": 0.1}, {"learning_rate": 0.1, "auto_class_weights": "SqrtBalanced"}],
    ),
}


def payments():
    """The history features of 10 to 31 July, and of the test rows of `benchmarks.events`."""
    log, delay = pd.read_parquet(data_folder() / "data/events/card_payments.parquet"), pd.Timedelta("7D")
    y, time, cards = log.pop("fraud").to_numpy(), log["time"], log["card"]
    X = pd.DataFrame(HistoryEncoder("time", ["card", "terminal"], "7d").fit_transform(log, y)).to_numpy(float)
    first_fraud = time.where((y == 1) & (time >= "2018-07-25")).groupby(cards).transform("min")
    train = time.between("2018-07-10", "2018-08-01", "left")
    test = (time >= "2018-08-08") & ~(first_fraud < time.dt.floor("D") - delay)
    return X[train], y[train], X[test], y[test]


def cover():
    X, y = large_table("cover")
    cut = len(y) * 4 // 5
    return X[:cut], y[:cut], X[cut:], y[cut:]


@peers.STORE.cache
def score_of(label, settings, X, y, new, truth):
    model = MODELS[label][0](1, **settings)
    return average_precision_score(truth, model.fit(X, y).predict_proba(new)[:, 1])


def best_settings(label, split):
    tried = MODELS[label][1]
    return max(tried, key=lambda settings: score_of(label, settings, *split)) if tried[1:] else tried[0]


def speeds(name, split):
    X, y, new, truth = split
    print_header(
        f"{name}: {X.shape}, {len(new):,} new", "Average precision", "Fit, s", "Predict, s", "Settings"
    )
    for label, (make, _) in MODELS.items():
        settings = best_settings(label, split)
        models = [make(n, **settings) for n in THREADS]
        fit = min(seconds(lambda model=model: model.fit(X, y)) for model in models)
        predict = min(best_seconds(lambda model=model: model.predict_proba(new), 0) for model in models)
        found = average_precision_score(truth, models[0].predict_proba(new)[:, 1])
        print_row(label, f"{100 * found:.2f}", f"{fit:.2f}", f"{predict:.3f}", settings)


if __name__ == "__main__":
    warnings.simplefilter("ignore", RarekinWarning)
    # Loads the compiled code.
    RareClassifier().fit([[row] for row in range(20)], [0, 1] * 10).predict([[0]])
    for part in sys.argv[1:] or ["payments", "cover"]:
        speeds(part, {"payments": payments, "cover": cover}[part]())
        print()
