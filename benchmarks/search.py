"""Build plus 4,000 queries, beside every exact peer: python -m benchmarks.search [CASE]...

A case is TABLE[:TYPE[:K[:METRIC]]], such as cover:float32:10:euclidean. With none, all of CASES are run.
"""

import sys
import time
import warnings

import numpy as np

import rarekin
from benchmarks.measuring import best_seconds, large_table, print_header, print_row, seconds, standardised

N_QUERIES, N_PROBES = 4000, 128
NORMAL = {
    "normal3": (100_000, 3),
    "normal8": (100_000, 8),
    "normal32": (100_000, 32),
    "normal128": (50_000, 128),
}
TABLES = [*NORMAL, "cover", "aloi", "campaign"]
CASES = [
    *(f"{table}:{dtype}" for table in TABLES for dtype in ("float32", "float64")),
    *(
        f"{table}:float32:{variant}"
        for variant in ("1", "100", "10:manhattan", "10:cosine")
        for table in ("normal3", "normal32", "cover", "aloi")
    ),
    "copies:float32",
]


def rows_and_queries(table, dtype):
    rng = np.random.default_rng(0)
    if table in NORMAL:
        values = rng.standard_normal((NORMAL[table][0] + N_QUERIES, NORMAL[table][1]))
    elif table == "copies":
        values = rng.standard_normal((1000, 8))[rng.integers(1000, size=100_000 + N_QUERIES)]
    else:
        values = standardised(large_table(table)[0])
    return np.array(values[N_QUERIES:], dtype), np.array(values[:N_QUERIES], dtype)


def read_case(case):
    given = case.split(":")
    table, dtype, k, metric = given + ["", "float32", "10", "euclidean"][len(given) :]
    return *rows_and_queries(table, dtype), int(k), metric


def our_seconds(rows, queries, k, metric):
    return best_seconds(
        lambda: rarekin.NearestNeighbors(n_neighbors=k, metric=metric).fit(rows).kneighbors(queries), least=4
    )


def fastest_peers(rows, queries, k, metric, only):
    """Every setting is tried on a few queries. Those that might then be the fastest are timed in full."""
    from benchmarks.search_peers import THREADS, limited_to, settings_of_peers

    def full_seconds(build, threads):
        with limited_to(threads):
            return best_seconds(lambda: build(rows, k, metric, threads)(queries), budget=0.1)

    guesses = []
    for peer, builds in settings_of_peers(metric, rows.shape[1]).items():
        for build in builds if not only or peer in only else []:
            with limited_to(THREADS[-1]):
                start = time.perf_counter()
                search = build(rows, k, metric, THREADS[-1])
                building = time.perf_counter() - start
                probing = seconds(lambda search=search: search(queries[:N_PROBES]))
            guesses.append((building + probing * N_QUERIES / N_PROBES, building, peer, build))
    timed = {}
    for guess, building, peer, build in sorted(guesses, key=lambda entry: entry[0]):
        best = min(timed.values(), default=np.inf)
        # A few queries overstate the cost of each, most of all where the whole search is short.
        if building < best and guess < 4 * best + 0.5:
            timed[peer] = min(timed.get(peer, np.inf), full_seconds(build, THREADS[-1]))
            timed[peer, build] = timed[peer]
    peer, build = min((key for key in timed if isinstance(key, tuple)), key=timed.get)
    timed[peer] = min(timed[peer], full_seconds(build, THREADS[0]))
    return {key: value for key, value in timed.items() if isinstance(key, str)}


def matrix_multiply_rate():
    matrix = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / best_seconds(lambda: matrix @ matrix)


def main(cases, only=()):
    warnings.simplefilter("ignore")
    rate = matrix_multiply_rate()
    print(f"float32 matrix multiplication: {rate / 1e9:.0f} GFLOP/s\n")
    print_header("Case", "rarekin, ms", "Fastest peers, ms", "Ratio", "Share of that rate: ours, peer's")
    for case in cases:
        rows, queries, k, metric = read_case(case)
        ours, peers = our_seconds(rows, queries, k, metric), fastest_peers(rows, queries, k, metric, only)
        ranked, operations = sorted(peers, key=peers.get), 2 * rows.size * len(queries)
        best = peers[ranked[0]]
        listed = ", ".join(f"{peer} {peers[peer] * 1e3:.0f}" for peer in ranked[:2])
        shares = f"{operations / ours / rate:.0%}, {operations / best / rate:.0%}"
        print_row(case, f"{ours * 1e3:.1f}", listed, f"{best / ours:.2f}", shares)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
