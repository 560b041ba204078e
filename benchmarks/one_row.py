"""One loan through `Model.predict`, and through its estimator alone: python -m benchmarks.one_row"""

from functools import partial

import numpy as np

import rarekin
from benchmarks.measuring import best_seconds, print_header, print_row
from rarekin import datasets


def main():
    loans = rarekin.read_table(datasets.path("credit_data"))
    model, row = rarekin.fit(loans[:4000], "class").model, loans[4000].drop("class")
    calls = model.estimator.predict_proba, lambda given: model.predict(given).table()
    print_header("One row, ms", "`predict_proba`", "`Model.predict`", "Ratio")
    for name, given in {"dict": row.row(0, named=True), "polars": row, "pandas": row.to_pandas()}.items():
        # In turns, since a virtual machine's speed drifts.
        own, whole = np.min(
            [[best_seconds(partial(call, given), 0.1) for call in calls] for _ in range(3)], 0
        )
        print_row(name, f"{own * 1e3:.2f}", f"{whole * 1e3:.2f}", f"{whole / own:.1f}")


if __name__ == "__main__":
    main()
