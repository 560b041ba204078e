"""Whether RareClassifier's promises hold on later rows, with no flag: python -m benchmarks.later [PART]...

`tables` fits the first 70% in time of each dated table, and scores the rest. `payments` fits the card
payments with and without their ids. Both are the default. `benchmarks.quality later` runs the peers.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import protocol
from benchmarks.measuring import data_folder, print_header, print_row
from rarekin import RareClassifier, RarekinWarning


def said(model):
    return "; ".join(" ".join([choice.code, *choice.columns]) for choice in model.choices_)


def tables():
    print_header("Table", "AUC", "Promised", "Average precision", "Promised", "CPU s", "Choices")
    rows = []
    for name, path in protocol.paths("later").items():
        (X, y, new, truth), start = protocol.holdout(*protocol.load(path)), time.process_time()
        model = RareClassifier().fit(X, y)
        risk, seconds, quality = model.predict_proba(new)[:, 1], time.process_time() - start, model.quality_
        auc, ap = 100 * roc_auc_score(truth, risk), 100 * average_precision_score(truth, risk)
        promised = 100 * np.array([quality.auc[1:], quality.average_precision[1:]])
        rows.append([auc, *promised[0], ap])
        spans = [f"{low:.1f} to {high:.1f}" for low, high in promised]
        print_row(name, f"{auc:.1f}", spans[0], f"{ap:.1f}", spans[1], f"{seconds:.1f}", said(model))
    auc, low, high, ap = np.transpose(rows)
    errors = (low + high) / 2 - auc
    print(f"\nThe AUC is below its interval on {(auc < low).sum()} of {len(auc)}.")
    print(f"Centre less delivered: {errors.mean():.1f} on average, and {abs(errors).mean():.1f} in size.")
    print(f"Width: {(high - low).mean():.1f} on average, and {(high - low).max():.1f} at most.")
    print(f"Mean average precision: {ap.mean():.2f}.")


def payments():
    """Trained up to 31 July. The test is the week after, and the one after that, with every row."""
    log = pd.read_parquet(data_folder() / "data" / "events" / "card_payments.parquet")
    X, y, when = log.drop(columns="fraud"), log["fraud"].to_numpy(), log["time"]
    past, tests = when < "2018-08-01", [when.between("2018-08-01", "2018-08-08"), when >= "2018-08-08"]
    print_header("Average precision", "Promised", "First week", "Second week", "Choices")
    for name, table in {"With the ids": X, "Without": X.drop(columns=["card", "terminal"])}.items():
        model = RareClassifier().fit(table[past], y[past])
        found = [average_precision_score(y[own], model.predict_proba(table[own])[:, 1]) for own in tests]
        figures = model.quality_.average_precision.value, *found
        print_row(name, *(f"{100 * figure:.1f}" for figure in figures), said(model))


if __name__ == "__main__":
    warnings.simplefilter("ignore", RarekinWarning)
    for part in sys.argv[1:] or ["tables", "payments"]:
        {"tables": tables, "payments": payments}[part]()
        print()
