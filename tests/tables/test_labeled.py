"""`fit`, `compare` and Python take the same samples, classes and groups from a table."""

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from rarekin import RareClassifier, RarekinError, compare, load
from rarekin.cli.app import app
from rarekin.tables.labeled import from_frame, read_labeled
from rarekin.tables.options import ReadOptions
from rarekin.tables.roles import Roles

RANDOM = np.random.default_rng(0)
DOLLARS = 25 * RANDOM.integers(40, 200, 1200)


@pytest.fixture
def file_of(tmp_path):
    def write(**columns):
        pl.DataFrame(columns).write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    return write


@pytest.fixture
def classes_of(file_of):
    def read(labels, text=(), positive=None):
        path = file_of(x=np.arange(len(labels)), y=labels)
        return read_labeled(path, ReadOptions(text=text), Roles(["y"], positive)).classes

    return read


@pytest.mark.parametrize("form", ["{}", "${:,}", "{:,.2f}", "{},50 €", "USD {}", "-{}", "{}%", "{} EUR"])
def test_an_amount_is_no_target_unless_it_is_declared_text(form, classes_of):
    labels = [form.format(amount) for amount in DOLLARS]
    with pytest.raises(RarekinError, match=r"look like amounts.*default method.*give text=\['y'\]"):
        classes_of(labels)
    assert len(classes_of(labels, text=["Y"]).labels) == len(set(labels))
    assert classes_of(labels, positive=labels[0]).counts.min() == labels.count(labels[0])


def test_an_amount_is_no_target_in_memory_either():
    with pytest.raises(RarekinError, match=r"look like amounts.*give them as strings"):
        compare((RANDOM.normal(size=(len(DOLLARS), 1)), DOLLARS), "knn")


@pytest.mark.parametrize("form", ["{}", "c{}", "{:04}", "A-{}-b"])
def test_many_numbered_or_named_classes_are_classes(form, classes_of):
    assert len(classes_of([form.format(1 + row % 300) for row in range(900)]).labels) == 300


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
def test_groups_are_the_same_in_fit_compare_and_python(file_of, tmp_path):
    spellings = ["{}", "{} ", "{}"] * 40
    groups = [form.format(f"{'Acme' if row % 3 else 'ACME'}{row // 3}") for row, form in enumerate(spellings)]
    groups[:6] = [None] * 6
    x = RANDOM.normal(size=120)
    columns = {"x": x, "firm": groups, "y": (x + RANDOM.normal(size=120) > 1).astype(int)}
    path, frame, roles = file_of(**columns), pl.DataFrame(columns), Roles(["y"], group="firm")

    in_file = read_labeled(path, ReadOptions(), roles).groups
    assert np.bincount(in_file).tolist() == [3] * 38 + [1] * 6
    assert from_frame("t", frame.to_pandas(), roles).groups.tolist() == in_file.tolist()
    scores = compare([path, frame], "knn", target="y", group="firm", n_jobs=1).table["auc"].to_list()
    assert scores == compare((frame[["x"]], frame["y"], groups), "knn", n_jobs=1).table["auc"].to_list() * 2

    CliRunner().invoke(app, ["fit", str(path), "--target", "y", "--group", "firm", "-o", str(tmp_path / "m")])
    own = RareClassifier().fit(frame[["x"]], frame["y"], groups=groups)
    assert load(tmp_path / "m").quality_ == own.quality_
