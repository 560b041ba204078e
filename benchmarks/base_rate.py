"""`fit --base-rate` on tables with a tenth of their common rows: python -m benchmarks.base_rate [TABLE...]

Each of five folds is predicted whole, by a model of the other four, thinned. The figures are in per cent.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import protocol
from benchmarks.measuring import data_folder, print_header, print_row
from rarekin import fit
from rarekin.core import notes

TABLES = ("credit_data", "mlc_churn", "page-blocks0", "vehicle_claims")
KEPT = 0.1


def trials(X, y, base_rate, folder):
    """For each fold: the mean risk, and the precision that was promised and that was delivered."""
    past, new, random = folder / "past.csv", folder / "new.csv", np.random.default_rng(0)
    for rows, labels, new_rows, truth in protocol.folds(X, y):
        rows.assign(label=labels)[(labels == 1) | (random.random(len(labels)) < KEPT)].to_csv(
            past, index=False
        )
        new_rows.assign(label=truth).to_csv(new, index=False)
        result = fit(past, "label", positive=1, base_rate=base_rate)
        later = result.model.evaluate(new)
        yield (
            later.scores.proba[:, 1].mean(),
            result.estimate.confusion(1).precision,
            later.confusion(1).precision,
        )


def main(names):
    print_header("Table", "True rate", "Base rate given", "Mean risk", "Precision promised", "Delivered")
    for name in names:
        X, y = protocol.load(min((data_folder() / "data").glob(f"*/{name}.csv*")))
        for base_rate in (None, y.mean()):
            with tempfile.TemporaryDirectory() as folder, notes.collected():
                figures = np.mean(list(trials(X, y, base_rate, Path(folder))), axis=0)
            given = "no" if base_rate is None else "yes"
            print_row(name, f"{100 * y.mean():.1f}", given, *(f"{100 * each:.1f}" for each in figures))


if __name__ == "__main__":
    main(sys.argv[1:] or TABLES)
