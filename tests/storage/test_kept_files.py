"""Model files of every released format open whole, and answer as they did when they were written."""

import json

import numpy as np
import pytest

import rarekin
from rarekin.registry import ESTIMATORS
from tests.storage.keeping import FORMAT_1, answers_in

FILES = sorted(FORMAT_1.glob("*.rarekin"))


def test_every_estimator_has_a_kept_file():
    assert set(ESTIMATORS) <= {type(rarekin.load(path)).__name__ for path in FILES}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_kept_file_gives_its_answers(path):
    found = answers_in(path)
    for call, kept in json.loads(path.with_suffix(".json").read_text(encoding="utf-8")).items():
        assert np.shape(found[call]) == np.shape(kept), call
        assert np.ravel(found[call]).tolist() == pytest.approx(np.ravel(kept).tolist(), abs=1e-5), call
