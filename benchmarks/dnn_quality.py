"""DNN with thinned classes against every pair: python -m benchmarks.dnn_quality [TABLE...]"""

import sys
import time

import numpy as np
from sklearn.metrics import average_precision_score

import rarekin
from benchmarks.measuring import large_table, print_header, print_row


def main(tables):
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
    main(sys.argv[1:])
