"""DNN's scores on the study's sets, flat against merged classes, and thinned classes against every pair.

python -m benchmarks.dnn_quality
python -m benchmarks.dnn_quality large [TABLE...]
"""

import sys
import time

import numpy as np
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold

import rarekin
from benchmarks.measuring import data_folder, large_table, print_header, print_row


def mean_scores(path, **options):
    """AUC, average precision, F1 and accuracy over five folds. Several classes are averaged alike."""
    table = rarekin.read_table(path)
    X, y, scores = table[:, :-1], table[:, -1].to_numpy(), []
    for fit, held in StratifiedKFold(5, shuffle=True, random_state=0).split(y, y):
        model = rarekin.DNNClassifier(**options).fit(X[fit], y[fit])
        truth, shares = y[held], model.predict_proba(X[held])
        calls = model.classes_[shares.argmax(axis=1)]
        labels = [options["pos_label"]] if "pos_label" in options else np.intersect1d(truth, model.classes_)
        pairs = [
            (truth == label, shares[:, model.classes_ == label].ravel(), calls == label) for label in labels
        ]
        by_class = [[roc_auc_score(t, p), average_precision_score(t, p), f1_score(t, c)] for t, p, c in pairs]
        scores.append([*np.mean(by_class, axis=0), accuracy_score(truth, calls)])
    return 100 * np.mean(scores, axis=0)


def main():
    names, folder = ["AUC", "Average precision", "F1", "Accuracy"], data_folder() / "data"
    print_header("Options", *names)
    for options in {}, {"rtol": 0}, {"adaptive": True}, {"scale": "standard", "density_scale": "log"}:
        scores = [mean_scores(path, pos_label="positive", **options) for path in folder.glob("paper/*.csv")]
        print_row(options or "defaults", *(f"{score:.2f}" for score in np.mean(scores, axis=0)))
    print()
    print_header("Flat / merged", *names)
    for path in sorted(folder.glob("multiclass/*.csv")):
        both = zip(mean_scores(path), mean_scores(path, merge_classes=True), strict=True)
        print_row(path.stem, *(f"{flat:.1f} / {merged:.1f}" for flat, merged in both))


def large(tables):
    """Fits on 70% of the rows, or 150,000, and scores up to 30,000 others. A tighter rtol sums every pair."""
    print_header("Table", "Rows", "Average precision: default, every pair", "Same class", "Fit, CPU s")
    for name in tables or ["mammography", "shuttle", "aloi", "campaign", "cover"]:
        X, y = large_table(name)
        n, scores, calls, times = min(len(X) * 7 // 10, 150_000), [], [], []
        for rtol in 1e-4, 9e-5:
            start = time.process_time()
            model = rarekin.DNNClassifier(rtol=rtol).fit(X[:n], y[:n])
            times.append(f"{time.process_time() - start:.1f}")
            shares = model.predict_proba(X[n:][:30_000])[:, 1]
            scores.append(f"{100 * average_precision_score(y[n:][:30_000], shares):.2f}")
            calls.append(shares > 0.5)
        print_row(name, f"{n:,}", ", ".join(scores), f"{np.equal(*calls).mean():.3%}", ", ".join(times))


if __name__ == "__main__":
    large(sys.argv[2:]) if sys.argv[1:2] == ["large"] else main()
