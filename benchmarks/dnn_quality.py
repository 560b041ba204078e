"""DNN's scores on the study's sets, and flat against merged classes: python -m benchmarks.dnn_quality"""

import numpy as np
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold

import rarekin
from benchmarks.measuring import data_folder, print_header, print_row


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


if __name__ == "__main__":
    main()
