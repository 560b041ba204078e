"""`rarekin reproduce` beside Weka on the same folds: how well they agree, and how long each takes.

    python -m benchmarks.study [--only agreement|speed] [--search LinearNNSearch] [TABLE...]

The tables default to the bundled sets of the study. Their columns must be numbers, and the last the class.
"""

import argparse
import io
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import weka
from rarekin import TableEncoder, read_table
from rarekin.comparison.study import METHODS, SETTINGS, bundled_sets
from rarekin.estimators.methods import resolve_methods
from rarekin.scoring.metrics import BinaryMetrics
from rarekin.scoring.splits import make_folds

SHARED = ("smote-knn", "smote-c45", "metacost-knn", "metacost-c45")


def weka_classifier(method: str, cost: float, search: str) -> str:
    j48 = "weka.classifiers.trees.J48 {}-U -M 1"
    # IBk would rescale the columns, so it is told not to, and gets them standardised as rarekin's kNN does.
    ibk = (
        "weka.classifiers.lazy.IBk {}-K 3 "
        f'-A "weka.core.neighboursearch.{search} -A \\"weka.core.EuclideanDistance -D\\""'
    )
    metacost = f'weka.classifiers.meta.MetaCost -I 10 -P 100 -S 1 -cost-matrix "[0 1; {cost} 0]" -W '
    smote = (
        'weka.classifiers.meta.FilteredClassifier -F "weka.filters.supervised.instance.SMOTE -P 300 -K 5" -W '
    )
    return {
        "smote-knn": smote + ibk.format("-- "),
        "smote-c45": smote + j48.format("-- "),
        "metacost-knn": metacost + ibk.format("-- "),
        "metacost-c45": metacost + j48.format("-- "),
    }[method]


def folds_of(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Training and test arrays whose last column is 1 for the rarer class."""
    table = read_table(path)
    labels = table[:, -1].to_numpy()
    classes, sizes = np.unique(labels, return_counts=True)
    rows = np.column_stack([table[:, :-1].to_numpy().astype(float), labels == classes[sizes.argmin()]])
    folds = make_folds(labels, None, 5, 1, 0).test_fold[0]
    return [(rows[folds != fold], rows[folds == fold]) for fold in range(folds.max() + 1)]


def weka_job(method: str, train: np.ndarray, test: np.ndarray, search: str) -> weka.Job:
    if method.endswith("knn"):
        encoder = TableEncoder().fit(train[:, :-1])
        train, test = (np.column_stack([encoder.transform(t[:, :-1]), t[:, -1]]) for t in (train, test))
    cost = float((1 - train[:, -1]).sum() / train[:, -1].sum())
    return weka.Job(weka_classifier(method, cost, search), train, test, [0] * (train.shape[1] - 1) + [2])


def our_probabilities(method: str, train: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
    spec = resolve_methods(METHODS, SETTINGS, binary=True)[METHODS.index(method)]
    return spec.build(1, seed).fit(train[:, :-1], train[:, -1]).predict_proba(test[:, :-1])[:, 1]


def agreement(
    runs: list[tuple[str, str, np.ndarray, np.ndarray]], answers: list[weka.Answer]
) -> pl.DataFrame:
    """Means over the data sets. Two of our own seeds show how much disagreement is down to chance."""
    rows = []
    for (name, method, train, test), answer in zip(runs, answers, strict=True):
        ours, reseeded = (our_probabilities(method, train, test, seed) for seed in (0, 1))
        theirs = answer.probabilities[:, 1]
        row = {"dataset": name, "method": method}
        row["same prediction"] = np.mean((ours > 0.5) == (theirs > 0.5))
        row["two seeds"] = np.mean((ours > 0.5) == (reseeded > 0.5))
        for who, shares in (("ours", ours), ("Weka", theirs)):
            scores = BinaryMetrics(test[:, -1], shares > 0.5, shares).scores()
            row |= {f"AUC {who}": scores.auc, f"F1 {who}": scores.f1}
        rows.append(row | {"largest difference": np.abs(ours - theirs).max()})
    percentages = (pl.exclude("dataset", "largest difference").mean() * 100).round(2)
    return (
        pl.DataFrame(rows)
        .group_by("method", maintain_order=True)
        .agg(percentages, pl.max("largest difference"))
    )


def time_reproduce(paths: list[Path], *options: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "rarekin", "reproduce", *map(str, paths), *options]
    done = subprocess.run(command, capture_output=True, check=True)
    seconds = time.perf_counter() - start
    assert set(pl.read_csv(io.BytesIO(done.stdout))["status"]) == {"ok"}
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--search", choices=["KDTree", "LinearNNSearch"], default="KDTree")
    parser.add_argument("--only", choices=["agreement", "speed"])
    options = parser.parse_args()
    paths = options.tables or bundled_sets()

    runs = [(path.stem, method, *fold) for path in paths for fold in folds_of(path) for method in SHARED]
    answers = weka.run([weka_job(method, train, test, options.search) for _, method, train, test in runs])
    if options.only != "speed":
        with pl.Config(tbl_cols=-1, tbl_width_chars=140, tbl_hide_column_data_types=True):
            print(agreement(runs, answers))
    if options.only != "agreement":
        theirs = sum(answer.seconds for answer in answers)
        print(
            f"Weka, {len(SHARED)} methods on {len(paths)} sets, fitting and predicting alone: {theirs:.1f} s"
        )
        time_reproduce(paths)  # Compiles whatever is not yet in the cache.
        for label, flags in (("default", ()), ("one process", ("--jobs", "1"))):
            ours = time_reproduce(paths, *flags)
            print(f"rarekin reproduce, {label}: {ours:.1f} s, {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
