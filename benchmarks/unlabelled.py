"""RareDetector beside other detectors, on tables whose labels are hidden.

    python benchmarks/unlabelled.py none|positives|rounds FOLDER_OR_TABLE [METHOD...]
    python benchmarks/unlabelled.py speed

The folder, such as `unlabelled` or `mixed`, or the table, such as `field/sms.csv.gz`, is under
$RAREKIN_TESTDATA/data. The peers need `pyod` and `coniferest`. Figures are times 100.

none       No label is known. AUC and average precision over all rows.
positives  Ten positive rows are known, or half if there are fewer than 20. The same, over the other rows.
rounds     Tables of 1,000 rows or more. Ten times, 20 undecided rows are listed and get their labels. The
           positives found, as a share of the most that 200 reviews could find.
speed      Seconds for a million rows of 30 numbers.
"""

import sys
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
from joblib import parallel_backend
from measuring import data_folder, print_header, print_row, seconds
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from rarekin import RareDetector, TableEncoder

N_ROUNDS, N_LISTED, MAX_CSV_ROWS = 10, 20, 5000


def rarekin(X, known):
    return RareDetector().fit(X, known).suspicion(X)


def iforest(X, known):
    return -IsolationForest(random_state=0).fit(X).score_samples(X)


def pyod(name, X, known):
    return getattr(import_module(f"pyod.models.{name.lower()}"), name)().fit(X).decision_scores_


def pineforest(X, known):
    from coniferest.pineforest import PineForest

    seen = known >= 0
    return -PineForest(random_seed=0, n_jobs=1).fit_known(X, X[seen], 1 - 2 * known[seen]).score_samples(X)


def forest(X, known):
    """A forest on the verdicts, with the unknown rows as negatives until a negative is known."""
    if not (known == 1).any():
        return iforest(X, known)
    used = known >= 0 if (known == 0).any() else slice(None)
    trees = RandomForestClassifier(class_weight="balanced", random_state=0).fit(X[used], known[used] == 1)
    return trees.predict_proba(X)[:, 1] + iforest(X, known) / 100


def tfidf(X, known):
    """A logistic regression on the character n-grams of the first column, against the unknown rows."""
    matrix = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), min_df=2, sublinear_tf=True).fit_transform(
        X.iloc[:, 0].fillna("")
    )
    return LogisticRegression(class_weight="balanced").fit(matrix, known == 1).decision_function(matrix)


METHODS = {method.__name__: method for method in (rarekin, iforest, pineforest, forest, tfidf)}
METHODS |= {
    f"pyod-{name.lower()}": partial(pyod, name) for name in ("ECOD", "COPOD", "HBOS", "IForest", "KNN")
}


def most_suspect(scores, known, n):
    undecided = np.flatnonzero(known < 0)
    return undecided[np.argsort(-scores[undecided], kind="stable")[:n]]


def review_list(method, X, known):
    """rarekin's list is the one that `rarekin review` gives. The others list their top rows."""
    if method is not rarekin:
        return most_suspect(method(X, known), known, N_LISTED)
    detector = RareDetector().fit(X, known)
    candidates = most_suspect(detector.suspicion(X), known, detector._CANDIDATES * N_LISTED)
    rows = X.iloc[candidates] if isinstance(X, pd.DataFrame) else X[candidates]
    return candidates[detector._diverse(rows, N_LISTED)]


def ranking(method, X, y, known):
    scores, truth = method(X, known)[known < 0], y[known < 0]
    return roc_auc_score(truth, scores), average_precision_score(truth, scores)


def none(method, X, y):
    return ranking(method, X, y, np.full(len(y), -1))


def positives(method, X, y):
    known = np.full(len(y), -1)
    known[np.flatnonzero(y)[: min(10, y.sum() // 2)]] = 1
    return ranking(method, X, y, known)


def rounds(method, X, y):
    known = np.full(len(y), -1)
    for _ in range(N_ROUNDS):
        listed = review_list(method, X, known)
        known[listed] = y[listed]
    return ((known == 1).sum() / min(N_ROUNDS * N_LISTED, y.sum()),)


def load(path, method):
    """Arrays, or the rows of a CSV file, as numbers for the methods that need them."""
    if path.suffix == ".npz":
        with np.load(path) as table:
            return table["X"].astype(float), table["y"].astype(int)
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    table = table.sample(frac=1, random_state=0)[:MAX_CSV_ROWS]
    X, y = table.drop(columns="class"), (table["class"] == "positive").to_numpy(int)
    return X if method in (rarekin, tfidf) else np.ascontiguousarray(TableEncoder().fit_transform(X)), y


def quality(protocol, place, names):
    place, results = data_folder() / "data" / place, []
    print_header("table", *names)
    for path in sorted(place.iterdir()) if place.is_dir() else [place]:
        tables = [(METHODS[name], *load(path, METHODS[name])) for name in names]
        if protocol is not rounds or len(tables[0][2]) >= 1000:
            results.append([protocol(*table) for table in tables])
            print_row(path.name.split(".")[0], *map(shown, results[-1]))
    print_row("mean", *map(shown, np.mean(results, axis=0)))


def shown(figures):
    return " / ".join(f"{100 * figure:.1f}" for figure in figures)


def speed():
    random = np.random.default_rng(0)
    X, known = random.normal(size=(1_000_000, 30)), np.full(1_000_000, -1)
    X[:2000, :3] += 4
    known[1990:2010] = np.arange(20) < 10
    rarekin(X[:3000], known[:3000])  # Compiles.
    print_header("method", "fit", "score")
    for name, model, y in [
        ("IsolationForest", IsolationForest(random_state=0, n_jobs=-1), None),
        ("RareDetector, no labels", RareDetector(), None),
        ("RareDetector, 20 verdicts", RareDetector(), known),
    ]:
        steps = partial(model.fit, X, y), partial(model.score_samples, X)
        # The isolation forest scores on several threads only under this backend.
        with parallel_backend("threading", n_jobs=-1):
            print_row(name, *(f"{min(seconds(step) for _ in range(3)):.2f}" for step in steps))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["speed"]:
            speed()
        case [("none" | "positives" | "rounds") as protocol, place, *names]:
            quality(globals()[protocol], place, names or ["rarekin"])
        case _:
            sys.exit(__doc__)
