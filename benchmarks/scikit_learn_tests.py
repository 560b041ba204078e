"""scikit-learn's own installed neighbour tests, on rarekin's classes: python -m benchmarks.scikit_learn_tests

Further arguments go to pytest. docs/from-scikit-learn.md lists the differences that make some cases fail.
"""

import sys
from collections import Counter
from pathlib import Path

import pytest
from sklearn import neighbors

import rarekin

FILES = ["test_neighbors.py", "test_kde.py", "test_lof.py", "test_graph.py", "test_neighbors_pipeline.py"]
CLASSES = [
    "NearestNeighbors",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "KernelDensity",
]


class Substitution:
    def pytest_collection(self):
        for name in CLASSES:
            setattr(neighbors, name, getattr(rarekin, name))

    def pytest_terminal_summary(self, terminalreporter):
        reports = terminalreporter.stats.get("failed", [])
        failures = Counter(
            (report.head_line.split("[")[0], report.longrepr.reprcrash.message) for report in reports
        )
        for (test, message), count in sorted(failures.items()):
            terminalreporter.write_line(f"{count:3} {test}: {message.strip().splitlines()[0][:110]}")


if __name__ == "__main__":
    folder = Path(neighbors.__file__).with_name("tests")
    options = ["-q", "--tb=no", "-rN", "--disable-warnings", "-p", "no:cacheprovider"]
    pytest.main([*(str(folder / name) for name in FILES), *options, *sys.argv[1:]], [Substitution()])
