"""The classifiers that RareClassifier is held against, and the settings that each is tried with.

Each takes the training rows, their labels and new rows, and gives the new rows' risks. Results are kept in
build/benchmarks, so a peer runs once. Empty that folder after changing a peer or its library.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.ensemble import ExtraTreesClassifier

STORE = Memory(Path(__file__).parent.parent / "build" / "benchmarks", verbose=0)
# Whole numbers that are codes. The peers are told so, and rarekin isn't.
CODES = r"^(?:RESOURCE|MGR_ID|ROLE_.*|Clothing ID|.*_id|RepNumber|License|Zip|(?:policeP|p)recinct|postcode)$"
DATE_PARTS = "year", "month", "day", "weekday", "hour"


def prepared(*tables):
    """The tables in one, with dates as numbers and codes as text, and the names of the text columns."""
    both = pd.concat(tables)
    for name in both.select_dtypes("datetime"):
        dates = both.pop(name).dt
        both = both.assign(**{f"{name} {part}": getattr(dates, part) for part in DATE_PARTS})
    codes = both.filter(regex=CODES)
    text = [name for name in both if name in codes or not pd.api.types.is_numeric_dtype(both[name])]
    return both.assign(**{name: both[name].astype(object).fillna("").astype(str) for name in text}), text


def for_lightgbm(*tables):
    both, text = prepared(*tables)
    return both.astype(dict.fromkeys(text, "category")).set_axis(range(both.shape[1]), axis=1)


def as_numbers(X, new):
    """Both tables, with one-hot columns. Gaps get the training median, and a flag."""
    both = pd.get_dummies(prepared(X, new)[0], dtype=float).to_numpy(float)
    gaps = np.isnan(both)
    filled = np.where(gaps, np.nanmedian(both[: len(X)], axis=0), both)
    return np.hstack([filled, gaps[:, gaps[: len(X)].any(axis=0)]])


def risks(model, both, y):
    return model.fit(both[: len(y)], y).predict_proba(both[len(y) :])[:, 1]


def new_catboost(**settings):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(**{"verbose": 0, "allow_writing_files": False, "thread_count": 1} | settings)


def catboost(X, y, new, one_hot=False, **settings):
    """By default with its own handling of categories and of free text. A column of names gets both."""
    if one_hot:
        return risks(new_catboost(**settings), as_numbers(X, new), y)
    (both, text), n = prepared(X, new), len(y)
    n_values = both[:n][text].nunique()
    prose = [name for name in text if n_values[name] > 200 and both[:n][name].str.count(" ").mean() >= 1]
    words = {f"{name} text": both[name] for name in prose}
    both = both.assign(**words).drop(columns=[name for name in prose if n_values[name] >= n / 2])
    categories = [name for name in text if name in both]
    return risks(new_catboost(cat_features=categories, text_features=list(words), **settings), both, y)


def lightgbm(X, y, new, **settings):
    from lightgbm import LGBMClassifier

    return risks(LGBMClassifier(verbose=-1, n_jobs=1, **settings), for_lightgbm(X, new), y)


def extra_trees(X, y, new, **settings):
    return risks(ExtraTreesClassifier(200, random_state=0, **settings), as_numbers(X, new), y)


def skrub(X, y, new, **settings):
    from skrub import tabular_pipeline

    pipeline = tabular_pipeline("classifier")
    pipeline[-1].set_params(random_state=0, **settings)
    return risks(pipeline, prepared(X, new)[0], y)


@STORE.cache
def stored(peer, settings, *split):
    """What a peer gives, and its CPU seconds."""
    start = time.process_time()
    return peer(*split, **settings), time.process_time() - start


# LightGBM's default bound on a leaf's hessian is so low that a rare class's leaves can blow up.
STEADY = {"learning_rate": 0.05, "min_child_weight": 1}
SETTINGS = {
    lightgbm: [
        {},
        {"n_estimators": 200, **STEADY},
        {"class_weight": "balanced"},
        {"n_estimators": 200, "learning_rate": 0.05, "min_child_samples": 5, "extra_trees": True},
        {"n_estimators": 200, **STEADY, "num_leaves": 8, "colsample_bytree": 0.5},
    ],
    extra_trees: [{}, {"criterion": "entropy", "min_samples_leaf": 2}],
    catboost: [{}, *({"auto_class_weights": "SqrtBalanced", **how} for how in ({}, {"one_hot": True}))],
    skrub: [{}, {"learning_rate": 0.05, "max_iter": 200, "l2_regularization": 1, "max_features": 0.3}],
}
