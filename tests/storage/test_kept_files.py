"""Model files of every released format open whole, and answer as they did when they were written."""

import json
import zipfile

import numpy as np
import pytest

import rarekin
from rarekin import Model
from rarekin.core.registry import ESTIMATORS
from tests.storage.keeping import FORMAT_1, answers_in, invented, invented_log, run

FILES = sorted(FORMAT_1.parent.glob("format_*/*.rarekin"))
OF_FIT = [path for path in FILES if path.stem.startswith("fit-")]


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def test_every_estimator_has_a_kept_file():
    assert set(ESTIMATORS) <= {type(rarekin.load(path)).__name__ for path in FILES}


def test_the_kept_files_hold_what_their_names_say():
    text, history, sample = (
        Model.load(FORMAT_1.with_name("format_2") / f"fit-{n}.rarekin") for n in ("text", "history", "sample")
    )
    assert (text.adapter.kinds["remark"], text.adapter.kinds["part"]) == ("text", "category")
    assert history.history.names
    assert sample.training.is_sample


@pytest.mark.parametrize("path", FILES, ids=name_of)
def test_a_kept_file_gives_its_answers(path):
    with zipfile.ZipFile(path) as archive:
        assert path.parent.name == f"format_{json.loads(archive.read('manifest.json'))['format_version']}"
    found = answers_in(path)
    for call, kept in json.loads(path.with_suffix(".json").read_text(encoding="utf-8")).items():
        assert np.shape(found[call]) == np.shape(kept), call
        assert np.ravel(found[call]).tolist() == pytest.approx(np.ravel(kept).tolist(), abs=1e-5), call


@pytest.mark.parametrize("path", OF_FIT, ids=name_of)
def test_a_kept_file_serves_every_command(path, tmp_path):
    new = invented(30, 4) if path.parent == FORMAT_1 else invented_log(30, 4, first_hour=300)
    new.write_csv(table := tmp_path / "new.csv")
    for command in ("evaluate", "drift", *["review"] * ("regressor" not in path.stem)):
        assert run(command, path, table).count("\n") > 1
    run("update", path, table, "-o", tmp_path / "new.rarekin")
    before, after = (Model.load(each).training.n_rows for each in (path, tmp_path / "new.rarekin"))
    assert after > before
