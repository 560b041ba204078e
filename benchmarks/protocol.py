"""The suites of labelled tables, and how each is split."""

import re

import pandas as pd
from sklearn.model_selection import StratifiedKFold

from benchmarks.measuring import data_folder
from rarekin import datasets

# RareClassifier's defaults were chosen on these families of `keel`. The other families had no part in that.
TUNING_FAMILIES = {
    *("abalone", "car", "cleveland", "flare", "glass", "haberman", "kr"),
    *("new", "page", "poker", "shuttle", "vehicle", "yeast"),
}
DATES = {"when", "date_first_hired", "date", "AccDate", "ReportDate", "date_received"}


def paths(suite):
    """By name. A suite is `bundled`, a folder of the data, or a half of `keel`: `tuning` or `held-out`."""
    if suite == "bundled":
        return {name: datasets.path(name) for name in datasets.names()}
    if suite in ("tuning", "held-out"):
        return {
            name: path
            for name, path in paths("keel").items()
            if (re.match("[a-z]+", name)[0] in TUNING_FAMILIES) == (suite == "tuning")
        }
    found = sorted((data_folder() / "data" / suite).glob("*.csv*"))
    if not found:
        raise SystemExit(f"There is no table in {data_folder() / 'data' / suite}.")
    return {path.name.partition(".")[0]: path for path in found}


def read(path):
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    return table.assign(**{name: pd.to_datetime(table[name], errors="coerce") for name in DATES & set(table)})


def load(path):
    """The features, and 1 for each positive row."""
    table = read(path)
    return table.drop(columns="class"), (table["class"] == "positive").to_numpy().astype(int)


def folds(X, y):
    """Five stratified folds, each as the training rows, their labels, the test rows and theirs."""
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def holdout(X, y):
    """As one of `folds`: the first 70% of the rows, and the rest."""
    cut = len(y) * 7 // 10
    return X[:cut], y[:cut], X[cut:], y[cut:]
