"""`rarekin fit` on long tables: its time and peak memory, or its passes on one Dask worker and on two.

python -m benchmarks.streaming_fit [memory | workers] [--rows N...] [--format csv] [--folder KEEP_TABLES_HERE]
"""

import argparse
import os
import tempfile
import time
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score

import rarekin
from benchmarks.cluster_work import workers
from benchmarks.measuring import print_header, print_row
from benchmarks.streaming import peak_bytes
from rarekin.cli import runtime
from rarekin.cli.app import app
from rarekin.core import progress

BLOCK, MERCHANTS = 1_000_000, 20_000
INTERCEPT = -10.2  # About one row in 260 is then a fraud.
FLAGS = "--target", "fraud", "--id", "id"


def payments(block, n_rows, intercept=INTERCEPT):
    """Rows with an id, eight numbers, a time, a country and a merchant, and each one's true risk."""
    random = np.random.default_rng(block)
    x, merchant = (
        random.normal(size=(8, n_rows)).round(4),
        (MERCHANTS * random.random(n_rows) ** 3).astype(int),
    )
    country, second = random.integers(30, size=n_rows), random.integers(365 * 86400, size=n_rows)
    of_merchant = np.random.default_rng(2**32).normal(size=MERCHANTS)[merchant]
    log_odds = 2 * x[0] + 1.5 * x[1] * x[2] + np.abs(x[3]) + of_merchant + (country < 3) + intercept
    risk = 1 / (1 + np.exp(-log_odds))
    table = pl.DataFrame({f"x{index}": values for index, values in enumerate(x)}).with_columns(
        id="P" + pl.int_range(block * BLOCK, block * BLOCK + n_rows).cast(pl.String),
        time=pl.Series((1_700_000_000 + second) * 10**6).cast(pl.Datetime("us")),
        country="C" + pl.Series(country).cast(pl.String),
        merchant="M" + pl.Series(merchant).cast(pl.String),
        fraud=pl.Series(random.random(n_rows) < risk).cast(pl.Int8),
    )
    return table, risk


def written(folder, n_rows, extension, intercept=INTERCEPT):
    """One file, in row groups of a million, as pyarrow makes them by default."""
    if not (path := Path(folder, f"{n_rows}{intercept}.{extension}")).exists():
        blocks = (
            payments(start // BLOCK, min(BLOCK, n_rows - start), intercept)[0]
            for start in range(0, n_rows, BLOCK)
        )
        with path.open("wb") as file:
            if extension == "csv":
                for index, block in enumerate(blocks):
                    block.write_csv(file, include_header=not index)
            else:
                with pq.ParquetWriter(file, payments(0, 1)[0].to_arrow().schema) as writer:
                    for block in blocks:
                        writer.write_table(block.to_arrow())
    return path


def memory(folder, lengths, extension, intercept):
    model, (test, risk) = Path(folder, "model.rarekin"), payments(10_000, 300_000, intercept)
    print(f"The true risk has an average precision of {average_precision_score(test['fraud'], risk):.3f}.")
    print_header("Rows", "File, MB", "Seconds", "Peak memory, MB", "Model, MB", "Average precision")
    for n_rows in lengths:
        table, start = written(folder, n_rows, extension, intercept), time.perf_counter()
        peak = peak_bytes("fit", table, *FLAGS, "-o", model)
        seconds = time.perf_counter() - start
        scores = rarekin.load(model).predict_proba(test.drop("id", "fraud"))[:, 1]
        sizes = table.stat().st_size / 1e6, seconds, peak / 1e6, model.stat().st_size / 1e6
        quality = average_precision_score(test["fraud"], scores)
        print_row(f"{n_rows:,}", *(f"{size:,.0f}" for size in sizes), f"{quality:.3f}")


def fit_on(client, table, model):
    """The seconds of the whole command, and of each pass over the table."""
    passes, n_slices = {}, []

    @contextmanager
    def timed(title, total):
        start = time.perf_counter()
        yield lambda amount: None
        n_slices.append(total)
        if total == n_slices[0]:
            passes[title] = passes.get(title, 0) + time.perf_counter() - start

    runtime.progress_shown = lambda: progress.watched_by(timed)
    words, start = (
        ["fit", table, *FLAGS, "-o", model, "--scheduler", client.scheduler.address],
        time.perf_counter(),
    )
    with redirect_stderr(StringIO()) as said:
        assert not app(list(map(str, words)), standalone_mode=False), said.getvalue()
    return passes | {"All passes": sum(passes.values()), "The whole command": time.perf_counter() - start}


def speed_up(folder, n_rows):
    def warm_up():
        """A fit of its own loads the compiled code."""
        rows = payments(0, 50_000)[0]
        rarekin.RareClassifier().fit(rows.drop("id", "fraud"), rows["fraud"])

    # Or one worker would read on both cores.
    os.environ["POLARS_MAX_THREADS"] = "1"
    table, times = written(folder, n_rows, "parquet"), []
    for count in (1, 2):
        with workers(count) as client:
            client.run(warm_up)
            times.append(fit_on(client, table, Path(folder, f"{count}.rarekin")))
    assert Path(folder, "1.rarekin").read_bytes() == Path(folder, "2.rarekin").read_bytes()
    print_header(f"{n_rows:,} rows", "One worker, s", "Two, s", "Ratio")
    for title, alone in times[0].items():
        print_row(title, f"{alone:.1f}", f"{times[1][title]:.1f}", f"{alone / times[1][title]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="memory", choices=["memory", "workers"])
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--format", default="parquet", choices=["parquet", "csv"])
    parser.add_argument("--intercept", type=float, default=INTERCEPT, help="Lower makes frauds rarer.")
    parser.add_argument("--folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.part == "memory":
            memory(options.folder or scratch, options.rows, options.format, options.intercept)
        else:
            speed_up(options.folder or scratch, options.rows[-1])
