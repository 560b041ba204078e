"""Kernel sums and DNN: python -m benchmarks.densities [kde] [growth] [million]"""

import sys
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.base import clone

import rarekin
from benchmarks.measuring import best_seconds, large_table, print_header, print_row, seconds, standardised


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


if __name__ == "__main__":
    for name in sys.argv[1:] or ["kde", "growth", "million"]:
        {"kde": kde, "growth": growth, "million": million}[name]()
