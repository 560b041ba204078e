"""The labels that `fit` doubts, beside cleanlab's on CatBoost: python -m benchmarks.label_noise STORE

2% of `mlc_churn`'s labels are flipped at random. CatBoost's out-of-fold probabilities are kept in the folder
STORE, so an interrupted run goes on where it stopped.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier
from cleanlab.filter import find_label_issues
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold

from benchmarks import protocol
from benchmarks.measuring import print_header, print_row
from rarekin import fit
from rarekin.checks.labels import label_issues
from rarekin.workflow.diagnostics import label_probabilities

SEEDS, FLIPPED = range(5), 0.02


def rarekin_issues(X, y):
    with tempfile.TemporaryDirectory() as folder:
        X.assign(label=y).to_csv(path := Path(folder, "noisy.csv"), index=False)
        result = fit(path, "label")
    proba = label_probabilities(result.model, result.data, result.oof_proba)
    return proba, label_issues(proba, y).samples


def cleanlab_issues(X, y, store):
    proba, texts = np.empty((len(y), 2)), X.select_dtypes(exclude="number").columns.tolist()
    for fold, (fitted, tested) in enumerate(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)):
        if not (kept := store.with_name(f"{store.name}-{fold}.npy")).exists():
            model = CatBoostClassifier(
                cat_features=texts, verbose=False, allow_writing_files=False, thread_count=1
            )
            np.save(kept, model.fit(X.iloc[fitted], y[fitted]).predict_proba(X.iloc[tested]))
        proba[tested] = np.load(kept)
    return proba, find_label_issues(y, proba, return_indices_ranked_by="self_confidence", n_jobs=1)


def scores(flipped, y, proba, listed):
    doubt, found = 1 - proba[np.arange(len(y)), y], flipped[listed].sum()
    ranking = average_precision_score(flipped, doubt)
    return (
        100 * ranking,
        flipped[listed[:100]].sum(),
        len(listed),
        found,
        200 * found / (len(listed) + flipped.sum()),
    )


def main(store):
    store.mkdir(exist_ok=True)
    X, truth = protocol.named("mlc_churn")
    found = {"rarekin": [], "cleanlab on CatBoost": []}
    for seed in SEEDS:
        flipped = np.random.default_rng(seed).permutation(len(truth)) < FLIPPED * len(truth)
        y = truth ^ flipped
        found["cleanlab on CatBoost"].append(scores(flipped, y, *cleanlab_issues(X, y, store / str(seed))))
        found["rarekin"].append(scores(flipped, y, *rarekin_issues(X, y)))
    print_header("", "Average precision", "Flipped in the first 100", "Listed", "Flipped among them", "F1")
    for name, each in found.items():
        print_row(name, *(f"{figure:.1f}" for figure in np.mean(each, axis=0)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
