"""Average precision on bundled tables may not fall. The floors are a few points under what is reached."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold

import rarekin
from rarekin import datasets

FLOORS = {"credit_data": 0.67, "pima": 0.69, "vehicle0": 0.98, "yeast3": 0.81, "yeast4": 0.34}


@pytest.mark.parametrize("name", FLOORS)
def test_average_precision_stays_above_its_floor(name):
    table = rarekin.read_table(datasets.path(name))
    X, y, risk = table.drop("class"), (table["class"] == "positive").to_numpy(), np.empty(len(table))
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(y, y):
        risk[test] = rarekin.RareClassifier().fit(X[train], y[train]).predict_proba(X[test])[:, 1]
    assert average_precision_score(y, risk) > FLOORS[name]
