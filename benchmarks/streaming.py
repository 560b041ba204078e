"""Peak memory of `rarekin predict` or `explain` as the table grows.

python -m benchmarks.streaming [--command explain] [--classes 300] [--rows N...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from rarekin import datasets, read_table

COMMAND = [sys.executable, "-m", "rarekin"]
TRAINING_ROWS = 1000


def long_table(length: int) -> pl.LazyFrame:
    """Loans drawn from the credit table, each with an id and a price of its own."""
    rows, random = read_table(datasets.path("credit_data")).drop("class"), np.random.default_rng(0)
    block = rows[random.integers(len(rows), size=100_000)].with_columns(
        pl.col("Price") + random.random(100_000).round(2)
    )
    repeated = pl.concat([block.lazy()] * -(-length // len(block))).head(length)
    return repeated.with_row_index("id").with_columns(pl.format("C-{}", "id").alias("id"))


def peak_bytes(*arguments: object) -> int:
    process = psutil.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"rarekin {' '.join(map(str, arguments))} failed.")
    return peak


def fitted_on_credit(folder: Path, method: str, n_classes: int = 2) -> Path:
    """With more than two classes, they are bands of the price, of ten loans each."""
    past, model = folder / "past.csv", folder / "model.rarekin"
    table = read_table(datasets.path("credit_data")).head(max(TRAINING_ROWS, 10 * n_classes))
    if n_classes > 2:
        table = table.with_columns(
            ((pl.col("Price").rank("ordinal") - 1) * n_classes // len(table)).alias("class")
        )
    table.with_row_index("id").write_csv(past)
    peak_bytes("fit", past, "--target", "class", "--id", "id", "--method", method, "-o", model)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default="predict", choices=["predict", "explain"])
    parser.add_argument("--method", default="rare")
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"], choices=["csv", "parquet"])
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        model = fitted_on_credit(Path(name), options.method, options.classes)
        peak_bytes(
            options.command, model, Path(name, "past.csv"), "--top", 2, "-o", Path(name, "compiled.csv")
        )
        print(f"{'format':8} {'rows':>12} {'file, MB':>9} {'peak, MB':>9} {'to the first':>13}")
        for extension in options.formats:
            table, output, peaks = Path(name, f"new.{extension}"), Path(name, f"out.{extension}"), []
            for length in options.rows:
                getattr(long_table(length), f"sink_{extension}")(table)
                peaks.append(peak_bytes(options.command, model, table, "-o", output))
                written = getattr(pl, f"scan_{extension}")(output)
                assert written.select(pl.col("prediction").count()).collect().item() == length
                sizes = f"{table.stat().st_size / 1e6:9.0f} {peaks[-1] / 1e6:9.0f}"
                print(f"{extension:8} {length:12,} {sizes} {peaks[-1] / peaks[0]:13.2f}", flush=True)


if __name__ == "__main__":
    main()
