"""Kernel sums and DNN: python -m benchmarks.densities [pairs] [kde] [dnn] [cover] [growth] [million]"""

import importlib.util
import signal
import sys
from contextlib import suppress
from functools import partial
from threading import Timer

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.base import clone

import rarekin
from benchmarks.measuring import (
    best_seconds,
    data_folder,
    large_table,
    peak_megabytes,
    print_header,
    print_row,
    seconds,
    standardised,
)


def pairs():
    """Scaled to [0, 1] at DNN's bandwidth, where no box can be skipped."""
    X = large_table("cover")[0]
    X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    rows, queries = X[:50_000], X[-4000:]
    for rtol in 1e-4, 0:
        for threads in 1, 2:
            model = rarekin.KernelDensity(bandwidth=0.43, rtol=rtol, n_jobs=threads).fit(rows)
            rate = len(rows) * len(queries) / best_seconds(lambda model=model: model.score_samples(queries))
            print(f"rtol={rtol}, threads={threads}: {rate / 1e9:.2f} billion kernel pairs a second")


def kde():
    from sklearn.neighbors import KernelDensity

    X = standardised(large_table("aloi")[0])
    rows, queries, few = X[4000:], X[:4000], X[:100]
    for width in 0.3, 1.0:
        ours = rarekin.KernelDensity(bandwidth=width).fit(rows)
        each = best_seconds(lambda ours=ours: ours.score_samples(queries)) / len(queries)
        peers = [
            KernelDensity(
                bandwidth=width, rtol=1e-4, algorithm=tree, leaf_size=size, breadth_first=False
            ).fit(rows)
            for tree in ("kd_tree", "ball_tree")
            for size in (40, 400)
        ]
        theirs = min(seconds(lambda peer=peer: peer.score_samples(few)) for peer in peers) / len(few)
        volume = np.log(len(rows)) + X.shape[1] / 2 * np.log(2 * np.pi * width**2)
        exact = logsumexp(-cdist(few, rows, "sqeuclidean") / (2 * width**2), axis=1) - volume
        error = np.abs(ours.score_samples(few) - exact).max()
        print(
            f"aloi, bandwidth {width}: {each * 1e6:.1f} µs a query, scikit-learn {theirs * 1e6:.0f} µs, "
            f"ratio {theirs / each:.0f}; largest error {error:.1e}"
        )


def dnn():
    spec = importlib.util.spec_from_file_location("plain", data_folder() / "prototypes" / "dnn.py")
    spec.loader.exec_module(plain := importlib.util.module_from_spec(spec))
    X, y = large_table("cover")
    rows, labels, queries = X[:10_000], y[:10_000].astype(int), X[-4000:]
    ours = best_seconds(lambda: rarekin.DNNClassifier().fit(rows, labels).predict_proba(queries), least=4)
    theirs = best_seconds(lambda: plain.dnn(rows, labels, queries))
    print(f"DNN on 10,000 rows: {ours * 1e3:.0f} ms, plain NumPy {theirs:.2f} s, ratio {theirs / ours:.0f}")


def cover():
    """Run this one alone: the peak is the whole process's."""
    X, y = large_table("cover")
    model = rarekin.DNNClassifier()
    fitting, predicting = seconds(lambda: model.fit(X, y)), seconds(lambda: model.predict(X[:10_000] + 0.5))
    print(
        f"{len(X):,} rows: fit {fitting:.1f} s, 10,000 queries {predicting:.1f} s, {peak_megabytes():.0f} MB"
    )
    waits = [seconds_to_stop(lambda: model.fit(X, y), after) for after in (0.2, 0.4, 0.6)]
    print(f"Ctrl-C stops the fit within {max(waits):.2f} s")


def growth():
    """28,000 rows of `cover` against 280,000: the fit, and 1,000 queries."""
    X, y = large_table("cover")
    spanned = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    density = rarekin.KernelDensity(bandwidth="scott", adaptive=True)
    cases = {
        "DNN": (rarekin.DNNClassifier(), X, "predict"),
        "DNN, adaptive": (rarekin.DNNClassifier(adaptive=True), X, "predict"),
        "Variable widths, columns in [0, 1]": (
            clone(density).set_params(bandwidth=0.4),
            spanned,
            "score_samples",
        ),
        "Variable widths, Scott's rule on z-scores": (density, standardised(X), "score_samples"),
    }
    print_header("Estimator", "Fit, s", "Ratio", "Queries, s", "Ratio")
    for name, (model, rows, method) in cases.items():
        times = np.array(
            [
                [
                    best_seconds(partial(model.fit, rows[:n], y[:n]), least=1 + (n == 28_000)),
                    best_seconds(partial(getattr(model, method), rows[-1000:])),
                ]
                for n in (28_000, 280_000)
            ]
        )
        print_row(name, *(cell for a, b in times.T for cell in (f"{a:.3f}, {b:.3f}", f"{b / a:.1f}")))


def million():
    """Rows of `cover` with noise added, against every pair of 150,000, which any tighter rtol sums."""
    X, y = large_table("cover")
    rng = np.random.default_rng(0)
    drawn = rng.integers(len(X), size=1_000_000)
    X, y = X[drawn] + rng.normal(0, X.std(axis=0) / 20, (len(drawn), X.shape[1])), y[drawn]
    rarekin.DNNClassifier().fit(X[:1000], y[:1000])
    for n, rtol in (len(X), 1e-4), (150_000, 9e-5):
        fitting = seconds(partial(rarekin.DNNClassifier(rtol=rtol).fit, X[:n], y[:n]))
        print(f"{n:,} rows, rtol={rtol}: {fitting:.1f} s")


def seconds_to_stop(work, after):
    def interrupted():
        Timer(after, signal.raise_signal, [signal.SIGINT]).start()
        with suppress(KeyboardInterrupt):
            work()

    return seconds(interrupted) - after


if __name__ == "__main__":
    for name in sys.argv[1:] or ["pairs", "kde", "dnn"]:
        {"pairs": pairs, "kde": kde, "dnn": dnn, "cover": cover, "growth": growth, "million": million}[name]()
