"""RareClassifier under copies, shuffled labels and removed rows: python -m benchmarks.rare_honesty"""

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks import protocol
from benchmarks.measuring import print_header, print_row
from rarekin import RareClassifier

N_QUERIES = 8


def copies(name):
    """Test F1 as it is, with the rare rows twice, and with a weight of 2 on them."""
    found = []
    for X, y, new, truth in protocol.folds(*protocol.named(name)):
        models = [
            RareClassifier().fit(X, y),
            RareClassifier().fit(pd.concat([X, X[y == 1]]), np.r_[y, y[y == 1]]),
            RareClassifier().fit(X, y, sample_weight=1 + y),
        ]
        found.append([f1_score(truth, model.predict(new)) for model in models])
    return 100 * np.mean(found, axis=0)


def shuffled(name):
    """The AUC that fit promises when the labels mean nothing, for five shuffles."""
    X, y = protocol.named(name)
    labels = (np.random.default_rng(seed).permutation(y) for seed in range(5))
    return [RareClassifier().fit(X, own).quality_.auc.value for own in labels]


def removals(name):
    """How far the riskiest rows' probabilities fall in a refit without five rare rows: top, then random."""
    X, y, new, _ = next(protocol.folds(*protocol.named(name)))
    model, random, falls = RareClassifier().fit(X, y), np.random.default_rng(0), []
    before = model.predict_proba(new)[:, 1]
    # Spread over as many of the riskiest rows as should be rare, from the surest to the doubtful.
    places = np.linspace(0, y.mean() * len(new), N_QUERIES).astype(int)
    for query in np.argsort(-before)[places]:
        row = new.iloc[[query]]
        top = model.explain(row).filter(label=1)["row"].to_numpy()
        for gone in top, random.choice(np.flatnonzero(y), len(top), replace=False):
            kept = ~np.isin(np.arange(len(y)), gone)
            falls.append(before[query] - RareClassifier().fit(X[kept], y[kept]).predict_proba(row)[0, 1])
    return np.reshape(falls, (-1, 2)).mean(axis=0)


def main():
    print_header("Test F1", "As it is", "Rare rows twice", "Weight 2")
    for name in "attrition", "yeast4":
        print_row(name, *(f"{f1:.1f}" for f1 in copies(name)))
    print()
    print_header("Promised AUC on shuffled labels", "Mean", "Lowest", "Highest")
    for name in "clean1", "attrition", "yeast4", "glass2":
        aucs = shuffled(name)
        print_row(name, *(f"{summary(aucs):.3f}" for summary in (np.mean, min, max)))
    print()
    print_header("Fall in probability", "Without the top five", "Without five at random")
    for name in "attrition", "yeast4", "pima", "vehicle1":
        print_row(name, *(f"{fall:.3f}" for fall in removals(name)))


if __name__ == "__main__":
    main()
