"""Runs Weka 3.6 on arrays, as an oracle and as a peer. WEKA_JAR names its jar if that is not Debian's."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

JAR = Path(os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar"))


class Job(NamedTuple):
    classifier: str  # Its class and options, as on Weka's command line.
    train: np.ndarray  # NaN is a gap, and the last column is the class.
    test: np.ndarray
    n_values: Sequence[int]  # For each column, its number of nominal values; 0 if it is numeric.


class Answer(NamedTuple):
    seconds: float  # Fitting and predicting alone.
    leaves: float
    nodes: float
    probabilities: np.ndarray


def is_installed() -> bool:
    return JAR.exists() and shutil.which("javac") is not None


def run(jobs: Sequence[Job]) -> list[Answer]:
    """Every job's answer, from one JVM."""
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for number, job in enumerate(jobs):
            train, test = Path(folder, f"{number}-train.arff"), Path(folder, f"{number}-test.arff")
            train.write_text(_arff(job.train, job.n_values))
            test.write_text(_arff(job.test, job.n_values))
            lines.append(f"{train}\t{test}\t{job.classifier}\n")
        command = ["java", "-cp", str(JAR), str(Path(__file__).with_name("WekaRunner.java"))]
        done = subprocess.run(
            command, input="".join(lines), stdout=subprocess.PIPE, encoding="utf-8", check=True
        )
    return [Answer(*sizes, np.array(shares)) for *sizes, shares in map(json.loads, done.stdout.splitlines())]


def _arff(table: np.ndarray, n_values: Sequence[int]) -> str:
    kinds = [
        "{" + ",".join(str(float(value)) for value in range(n)) + "}" if n else "numeric" for n in n_values
    ]
    header = [f"@attribute x{column} {kind}" for column, kind in enumerate(kinds)]
    rows = [",".join(map(repr, row)).replace("nan", "?") for row in table.astype(float).tolist()]
    return "\n".join(["@relation table", *header, "@data", *rows, ""])
