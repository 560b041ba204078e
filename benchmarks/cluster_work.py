"""Dask workers on loopback: python -m benchmarks.cluster_work [PART]..."""

import sys
import tempfile
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from scipy.spatial.distance import cdist

import rarekin
from benchmarks.measuring import peak_megabytes, print_header, print_row, seconds
from benchmarks.streaming import fitted_on_credit, long_table
from rarekin import cluster
from rarekin.cli.app import app

COLUMNS, K, ROUNDS = 32, 10, 3
# The scheduler has no core of its own here, so what Dask spends on watching itself is taken from the workers.
QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}


@contextmanager
def workers(count, memory_limit=0):
    ports = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    shape = {"n_workers": count, "threads_per_worker": 1, "memory_limit": memory_limit}
    with (
        dask.config.set(QUIET),
        LocalCluster(**shape, host="127.0.0.1", scheduler_kwargs=ports) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def normal_rows(count, in_a_partition, seed=0):
    """Drawn on the workers. Boxes skip next to nothing among such rows, so they are the worst case."""
    return da.random.default_rng(seed).standard_normal((count, COLUMNS), chunks=(in_a_partition, COLUMNS))


def is_rare(rows):
    return rows[:, 0] + rows[:, 1] > 2


def memory(n_rows=5_000_000, limit=1e9):
    """Neither worker can hold the rows, nor both together their indexes, so Dask keeps some on disk."""
    rows, queries = normal_rows(n_rows, 125_000), np.random.default_rng(1).standard_normal((1000, COLUMNS))
    search, found = cluster.ShardedNearestNeighbors(n_neighbors=K), []
    with workers(2, limit) as client, client.as_current():
        search.fit(normal_rows(8000, 1000)).kneighbors(queries)  # Loads the compiled code.
        started = client.nthreads()
        times = seconds(lambda: search.fit(rows)), seconds(lambda: found.extend(search.kneighbors(queries)))
        peaks = max(client.run(peak_megabytes).values()), peak_megabytes()
        spilled = sum(client.run(lambda dask_worker: dask_worker.data.spilled_total.disk).values())
        assert client.nthreads() == started, "A worker was restarted"
        distances = rows.map_blocks(cdist, queries[:3], chunks=(rows.chunks[0], 3), dtype=float)
        assert (distances.argtopk(-K, axis=0).T.compute() == found[1][:3]).all()
    sizes = rows.nbytes / 1e6, limit / 1e6, *peaks, spilled / 1e6
    print_header("Rows, MB", "Limit", "Worker's peak", "Client's", "On disk", "Fit, s", "1,000 queries, s")
    print_row(*(f"{size:,.0f}" for size in sizes), *(f"{time:.1f}" for time in times))


def neighbours(client):
    rows, queries = normal_rows(1_000_000, 125_000), np.random.default_rng(1).standard_normal((4000, COLUMNS))
    voter = cluster.ShardedKNeighborsClassifier(K)
    yield "Sharded kNN: fit 1,000,000 rows", lambda: voter.fit(rows, is_rare(rows))
    yield "Sharded kNN: search, 4,000 queries", lambda: voter.kneighbors(queries)
    yield "Sharded kNN: classify, 4,000 queries", lambda: voter.predict_proba(queries)


def density(client):
    queries = np.random.default_rng(1).standard_normal((500, COLUMNS))
    with client.as_current():
        model = cluster.ShardedKernelDensity(bandwidth="scott").fit(normal_rows(1_000_000, 125_000))
    yield "Sharded density: 1,000,000 rows, 500 queries", lambda: model.score_samples(queries)


def queries(client):
    rows = np.random.default_rng(1).standard_normal((20_000, COLUMNS))
    model, new = rarekin.KNeighborsClassifier(K).fit(rows, is_rare(rows)), normal_rows(100_000, 12_500)
    yield "`cluster.predict`: kNN, 100,000 queries", lambda: cluster.predict(model, new).compute()


def command(client):
    def predict():
        output = tempfile.mkdtemp(dir=name)
        arguments = model, table, "--scheduler", client.scheduler.address, "--output-folder", output
        with redirect_stderr(StringIO()) as said:
            assert not app(["predict", *map(str, arguments)], standalone_mode=False), said.getvalue()

    with tempfile.TemporaryDirectory() as name:
        model, table = fitted_on_credit(Path(name), "rare"), Path(name, "new.parquet")
        long_table(100_000).sink_parquet(table)
        yield "`predict --scheduler`: `rare`, 100,000 rows of Parquet", predict


def threads(client):
    """What the machine's second core gives without Dask."""
    rows = np.random.default_rng(0).standard_normal((125_000, COLUMNS))
    search = rarekin.NearestNeighbors(n_neighbors=K, n_jobs=len(client.nthreads())).fit(rows)
    yield "Threads, no Dask: search 125,000 rows, 8,000 queries", lambda: search.kneighbors(-rows[:8000])


def speed_up(parts):
    """The two clusters take turns, so that a change in the machine's speed falls on both."""
    print_header("Work", "One worker, s", "Two, s", "Ratio")
    with workers(1) as one, workers(2) as two:
        for part in parts:
            for (title, alone), (_, together) in zip(part(one), part(two), strict=True):
                rounds = [(seconds_on(one, alone), seconds_on(two, together)) for _ in range(ROUNDS)]
                slow, fast = np.median(rounds, axis=0)
                print_row(title, f"{slow:.2f}", f"{fast:.2f}", f"{slow / fast:.2f}")


def seconds_on(client, work):
    with client.as_current():
        return seconds(work)


if __name__ == "__main__":
    timed = {part.__name__: part for part in (threads, neighbours, density, queries, command)}
    chosen = sys.argv[1:] or ["memory", *timed]
    if "memory" in chosen:
        memory()
    if parts := [timed[name] for name in chosen if name != "memory"]:
        speed_up(parts)
