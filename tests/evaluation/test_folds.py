import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

from rarekin import RarekinError
from rarekin.evaluation.folds import NEVER_TESTED, deal


def test_the_folds_are_scikit_learns_with_a_new_seed_for_each_repeat():
    y = np.random.default_rng(0).choice(["ok", "fraud"], 200, p=[0.9, 0.1])
    folds = deal(y, None, 5, repeats=2, seed=3)
    assert (folds.n_folds, folds.notes) == (5, [])
    for places, seed in zip(folds.places, (3, 4), strict=True):
        for fold, (_, held) in enumerate(StratifiedKFold(5, shuffle=True, random_state=seed).split(y, y)):
            assert np.flatnonzero(places == fold).tolist() == held.tolist()


def test_a_class_of_one_row_is_only_learned_from():
    folds = deal(np.array(list("aaaaabbbbbc")), None, 5, 1, 0)
    assert (folds.n_folds, folds.places[0, -1]) == (5, NEVER_TESTED)
    assert folds.notes == ["only one row holds 'c', so it is always learned from and never tested."]


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        ("aaaa", None, "one class"),
        ("aaab", None, "only one row holds 'b'"),
        ("aabb", [0, 1, 2, 2], "one group"),
    ],
)
def test_what_cannot_be_dealt_is_refused(y, groups, message):
    with pytest.raises(RarekinError, match=message):
        deal(np.array(list(y)), groups and np.array(groups), 5, 1, 0)


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.integers(2, 25), st.sampled_from([[0.9, 0.1], [0.8, 0.15, 0.05]]))
def test_groups_stay_whole_and_every_fold_tests_every_class(seed, n_groups, shares):
    rng = np.random.default_rng(seed)
    y, groups = rng.choice(len(shares), 50, p=shares), rng.integers(0, n_groups, 50)
    try:
        folds = deal(y, groups, 5, 2, seed)
    except RarekinError:
        assume(False)
    assert folds.notes or folds.n_folds == 5
    for places in folds.places:
        assert all(len(set(places[groups == group])) == 1 for group in set(groups))
        tested = set(y[places != NEVER_TESTED])
        assert all(set(y[places == fold]) == tested for fold in range(folds.n_folds))
