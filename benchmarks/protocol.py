"""The protocol behind every figure of quality: the suites, their folds and the scores."""

import hashlib
import json
import re

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, brier_score_loss, f1_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold

from benchmarks.measuring import data_folder

SUITES = ("paper", "keel", "mixed")
# RareClassifier's settings were chosen on these families of `keel`. The other families had no part in that.
TUNING_FAMILIES = {
    *("abalone", "car", "cleveland", "flare", "glass", "haberman", "kr"),
    *("new", "page", "poker", "shuttle", "vehicle", "yeast"),
}


def paths(suite):
    return sorted((data_folder() / "data" / suite).glob("*.csv"))


def parts():
    """The suites, and the two halves of `keel`: each with its folder and the names of its tables."""
    names = {suite: [path.stem for path in paths(suite)] for suite in SUITES}
    tuning = [name for name in names["keel"] if re.match("[a-z]+", name)[0] in TUNING_FAMILIES]
    return {suite: (suite, own) for suite, own in names.items()} | {
        "keel, tuning half": ("keel", tuning),
        "keel, other half": ("keel", [name for name in names["keel"] if name not in tuning]),
    }


def load(path):
    """The table as it is in the file, and 1 for each positive row."""
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return table.drop(columns="class"), (table["class"] == "positive").to_numpy().astype(int)


def named(name):
    """As `load`, from the first suite that has a table of this name."""
    return load(next(path for suite in SUITES for path in paths(suite) if path.stem == name))


def folds(X, y):
    """Five stratified folds, each as the training rows, their labels, the test rows and theirs."""
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def one_hot(train, test):
    """For peers that need numbers. Gaps get the training median, and a flag."""
    both = pd.get_dummies(pd.concat([train, test]), dtype=float).to_numpy(float)
    gaps = np.isnan(both)
    both = np.where(gaps, np.nanmedian(both[: len(train)], axis=0), both)
    both = np.hstack([both, gaps[:, gaps[: len(train)].any(axis=0)]])
    return both[: len(train)], both[len(train) :]


def scores(truth, proba, flagged):
    """Times 100."""
    return {
        "auc": 100 * roc_auc_score(truth, proba),
        "ap": 100 * average_precision_score(truth, proba),
        "f1": 100 * f1_score(truth, flagged, zero_division=0),
        "brier": 100 * brier_score_loss(truth, proba),
    }


def record_of(path, store):
    """Where a table's results are kept. It is named by content, as some tables are in two suites."""
    return store / f"{hashlib.md5(path.read_bytes()).hexdigest()}.json"


def measured(trial, store):
    """A frame of what `trial(*fold)` returns, as means over the folds, by suite and table.

    Results are kept in the folder `store`, so an interrupted run goes on where it stopped.
    """
    store.mkdir(parents=True, exist_ok=True)
    means = {}
    for suite in SUITES:
        for path in paths(suite):
            record = record_of(path, store)
            if not record.exists():
                record.write_text(json.dumps([trial(*fold) for fold in folds(*load(path))]))
            means[suite, path.stem] = pd.DataFrame(json.loads(record.read_text())).mean()
    return pd.DataFrame(means).T


def summary(results, columns=("auc", "ap", "f1")):
    """One cell for each of `parts`."""
    return [
        " / ".join(f"{results.loc[suite].loc[names, column].mean():.2f}" for column in columns)
        for suite, names in parts().values()
    ]
