"""RareClassifier's time beside CatBoost and a random forest: python -m benchmarks.rare_speed [mixed|TABLE]...

Any other name than `mixed` is a large table. The peak memory is the whole process's, so name `cover` first.
"""

import sys

from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score

from benchmarks import protocol, rare_peers
from benchmarks.measuring import best_seconds, large_table, peak_megabytes, print_header, print_row, seconds
from rarekin import RareClassifier


def business_table(path):
    """Seconds to fit and predict one fold: ours, and CatBoost's on one-hot columns and on its own text."""
    X, y, new, _ = next(protocol.folds(*protocol.load(path)))
    numbers, new_numbers = protocol.one_hot(X, new)
    (texts, names), (new_texts, _) = rare_peers.with_plain_text(X), rare_peers.with_plain_text(new)
    return [
        best_seconds(lambda: RareClassifier().fit(X, y).predict(new)),
        best_seconds(lambda: rare_peers.catboost(None).fit(numbers, y).predict(new_numbers)),
        seconds(lambda: rare_peers.catboost(names).fit(texts, y).predict(new_texts)),
    ]


def on_large_table(model, X, y):
    """Average precision on the last fifth of the rows, and then the times with all rows."""
    cut = len(y) * 4 // 5
    found = average_precision_score(y[cut:], model.fit(X[:cut], y[:cut]).predict_proba(X[cut:])[:, 1])
    fit, many = seconds(lambda: model.fit(X, y)), best_seconds(lambda: model.predict(X[:10_000]))
    one = min(best_seconds(lambda n=n: model.set_params(n_jobs=n).predict(X[:1]), 0.2) for n in (1, -1))
    return f"{100 * found:.2f}", f"{fit:.1f}", f"{1000 * many:.0f}", f"{1000 * one:.1f}"


def main(names):
    # Loads the compiled code.
    RareClassifier().fit([[row] for row in range(20)], [0, 1] * 10).predict([[0]])
    for name in names:
        if name == "mixed":
            print_header("Fit and predict, s", "RareClassifier", "CatBoost, one-hot", "CatBoost, own text")
            for path in protocol.paths(name):
                print_row(path.stem, *(f"{time:.2f}" for time in business_table(path)))
        else:
            X, y = large_table(name)
            print_header(name, "Average precision", "Fit, s", "10,000 rows, ms", "One row, ms", "Peak MB")
            print_row("RareClassifier", *on_large_table(RareClassifier(), X, y), f"{peak_megabytes():.0f}")
            forest = RandomForestClassifier(100, random_state=0, n_jobs=-1)
            print_row("Random forest", *on_large_table(forest, X, y), "")
        print()


if __name__ == "__main__":
    main(sys.argv[1:] or ["cover", "mixed"])
