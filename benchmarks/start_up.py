"""How long the command takes to start, beside bare imports: python -m benchmarks.start_up"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rarekin import datasets

RAREKIN = ["-m", "rarekin"]


def seconds(arguments: list[str], **variables: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | variables)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["rare", "dnn", "knn"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    credit = datasets.path("credit_data")
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "small.csv")
        small.write_text("\n".join(credit.read_text().splitlines()[:101]))
        runs = {
            "rarekin --help": [*RAREKIN, "--help"],
            "import sklearn, numba, polars": ["-c", "import sklearn, numba, polars"],
        }
        for method in options.methods:
            model = str(Path(folder, method))
            seconds([*RAREKIN, "fit", str(credit), "--target", "class", "--method", method, "-o", model])
            runs[f"rarekin predict, {method}, 100 rows"] = [*RAREKIN, "predict", model, str(small)]
        # The first round compiles, and fills the disk's cache.
        _, *rounds = ([seconds(run) for run in runs.values()] for _ in range(1 + options.repeats))
        fit = [*RAREKIN, "fit", str(credit), "--target", "class", "-o", str(Path(folder, "model"))]
        caches = [str(Path(folder, f"cache-{number}")) for number in range(options.repeats)]
        fits = [[seconds(fit, NUMBA_CACHE_DIR=cache) for _ in range(2)] for cache in caches]
    names = [*runs, "rarekin fit, the first time", "rarekin fit, later"]
    for name, times in zip(names, [*zip(*rounds, strict=True), *zip(*fits, strict=True)], strict=True):
        print(f"{name:36} {statistics.median(times):5.2f} s")


if __name__ == "__main__":
    main()
