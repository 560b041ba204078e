"""RareClassifier on the tables with codes, names and text: python -m benchmarks.rare_field [PART]...

The parts are `scores`, `checks`, `skrub` and `catboost`; the first three are the default. Set
OMP_NUM_THREADS=1: times are CPU seconds. The peers' scores are those that come with the data, and only their
times are measured.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import rare_peers
from benchmarks.measuring import data_folder, peak_megabytes, print_header, print_row
from rarekin import RareClassifier, RarekinWarning

PEERS = ("catboost", "autogluon", "skrub", "lightgbm")
# Whole numbers that are codes. The peers are told so, and RareClassifier isn't.
CODES = r"^(?:RESOURCE|MGR_ID|ROLE_.*|Clothing ID|.*_id|RepNumber)$"


def tables():
    """Each one's name, and its first 70% and the rest. The rows are already shuffled."""
    for path in sorted((data_folder() / "data" / "field").glob("*.csv.gz")):
        table = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
        if "date_first_hired" in table:
            table["date_first_hired"] = pd.to_datetime(table["date_first_hired"])
        X, y, cut = (
            table.drop(columns="class"),
            (table["class"] == "positive").to_numpy(),
            len(table) * 7 // 10,
        )
        yield path.name.split(".")[0], (X[:cut], y[:cut], X[cut:], y[cut:])


def timed(model, X, y, new, truth):
    """Average precision times 100, and CPU seconds."""
    start = time.process_time()
    risk = model.fit(X, y).predict_proba(new)[:, 1]
    return 100 * average_precision_score(truth, risk), time.process_time() - start


def scores():
    recorded = pd.read_csv(data_folder() / "oracle" / "field.csv", index_col=["dataset", "method"])["ap"]
    print_header("Average precision", "RareClassifier", "Foretold", *PEERS, "CPU s")
    rows = []
    for name, split in tables():
        model = RareClassifier()
        found, seconds = timed(model, *split)
        rows.append(
            [found, 100 * model.quality_.average_precision.value, *recorded[name][list(PEERS)], seconds]
        )
        print_row(name, *(f"{figure:.1f}" for figure in rows[-1]))
    rows = np.array(rows)
    print_row(
        "Mean", *(f"{figure:.2f}" for figure in rows[:, :-1].mean(axis=0)), f"{rows[:, -1].sum():.1f} in all"
    )
    print(f"\nForetold, mean absolute gap: {np.abs(rows[:, 0] - rows[:, 1]).mean():.1f}.", end=" ")
    print(f"Peak memory: {peak_megabytes():.0f} MB.")


def checks():
    print_header("Table", "Foretold AUC, shuffled labels", "Average precision, with a random code column")
    rows, random = [], np.random.default_rng(0)
    for name, (X, y, new, truth) in tables():
        shuffled = RareClassifier().fit(X, random.permutation(y)).quality_.auc.value
        X, new = (
            part.assign(noise=[f"c{v}" for v in random.integers(0, 5000, len(part))]) for part in (X, new)
        )
        rows.append([shuffled, timed(RareClassifier(), X, y, new, truth)[0]])
        print_row(name, *(f"{figure:.3f}" for figure in rows[-1]))
    print_row("Mean", *(f"{figure:.3f}" for figure in np.mean(rows, axis=0)))


def peer_times(make):
    print_header("Table", "Average precision", "CPU s")
    total = 0
    for name, (X, y, new, truth) in tables():
        both = pd.concat([X, new])
        both = both.astype(dict.fromkeys(both.filter(regex=CODES), str))
        both = both.astype(dict.fromkeys(both.select_dtypes("datetime"), "int64"))
        both, text = rare_peers.with_plain_text(both)
        found, seconds = timed(make(both, text), both[: len(y)], y, both[len(y) :], truth)
        total += seconds
        print_row(name, f"{found:.1f}", f"{seconds:.1f}")
    print_row("In all", "", f"{total:.1f}")


def skrub():
    from skrub import tabular_pipeline

    peer_times(lambda *_: tabular_pipeline("classifier"))


def catboost():
    def make(X, text):
        prose = [name for name in text if X[name].nunique() > len(X) / 2 and X[name].str.contains(" ").any()]
        return rare_peers.catboost(
            [name for name in text if name not in prose], text_features=prose, thread_count=1
        )

    peer_times(make)


if __name__ == "__main__":
    warnings.simplefilter("ignore", RarekinWarning)
    # Loads the compiled code.
    RareClassifier().fit([[f"word {row % 30}"] for row in range(90)], np.arange(90) % 3 == 0).predict(
        [["word"]]
    )
    for part in sys.argv[1:] or ["scores", "checks", "skrub"]:
        {"scores": scores, "checks": checks, "skrub": skrub, "catboost": catboost}[part]()
        print()
