"""The peers that RareClassifier is held against, each as a trial on one fold."""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import StratifiedKFold

from benchmarks.measuring import data_folder
from benchmarks.protocol import one_hot, scores


def recorded():
    """Each peer's scores under the protocol on one-hot columns, as they come with the data."""
    table = pd.read_csv(data_folder() / "oracle" / "peers.csv", index_col=["method", "suite", "dataset"])
    shown = ("knn5", "smote-knn5", "lightgbm-balanced", "balanced-forest", "extra-trees-tuned", "catboost")
    return {method: table.loc[method] for method in shown}


def best_f1_threshold(truth, proba):
    precision, recall, cuts = precision_recall_curve(truth, proba)
    best = np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])
    return (cuts[best] + cuts[max(best - 1, 0)]) / 2


def with_plain_text(X):
    """The table as CatBoost takes it, and the names of its text columns."""
    text = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    return X.assign(**{name: X[name].fillna("").astype(object) for name in text}), text


def catboost(text, **settings):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(cat_features=text, verbose=0, allow_writing_files=False, **settings)


def tuned_catboost(X, y, new, truth):
    """With its own handling of text, and the threshold of the best F1 in three inner folds."""
    (X, text), (new, _) = with_plain_text(X), with_plain_text(new)
    settings = {"auto_class_weights": "SqrtBalanced", "thread_count": 1}
    model, held_out = catboost(text, **settings).fit(X, y), np.zeros(len(y))
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
        # An eighth of the trees at eight times the rate goes as far, in an eighth of the time.
        quick = catboost(text, iterations=125, learning_rate=8 * model.learning_rate_, **settings)
        held_out[test] = quick.fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])[:, 1]
    proba = model.predict_proba(new)[:, 1]
    return scores(truth, proba, proba > best_f1_threshold(y, held_out))


def extra_trees(X, y, new, truth):
    X, new = one_hot(X, new)
    proba = ExtraTreesClassifier(200, random_state=0).fit(X, y).predict_proba(new)[:, 1]
    return scores(truth, proba, proba > 0.5)
