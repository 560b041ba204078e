import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

from rarekin.core.errors import RarekinError
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.thresholds import Goal, rule_for


def calibrated(n=4000, concentration=(4.0, 0.4), seed=0):
    random = np.random.default_rng(seed)
    proba = random.dirichlet(concentration, n)
    codes = (random.random((n, 1)) > proba.cumsum(axis=1)).sum(axis=1)
    return HeldOut(proba, codes, np.ones(n))


def rule(goal, held_out, positive=1):
    return rule_for(Goal.parse(goal), held_out, positive, np.bincount(held_out.codes) / len(held_out.codes))


@pytest.mark.parametrize(
    "text", ["f1", "accuracy", "balanced", "recall=0.9", "precision=0.8", "cost=10", "top=2%"]
)
def test_a_goal_prints_as_it_is_written(text):
    assert str(Goal.parse(f" {text.upper().replace('=', ' = ')}")) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recal=0.9", "Did you mean 'recall=0.9'"),
        ("recall", "needs a number"),
        ("recall=90", "at most 1"),
        ("precision=nan", "needs a number"),
        ("cost=0", "above 0"),
        ("top=50", "at most 100%, as in 'top=2%'"),
        ("cost=inf", "above 0"),
        ("f1=0.5", "takes no number"),
        (None, "is not a goal"),
    ],
)
def test_a_bad_goal_is_named(text, message):
    with pytest.raises(RarekinError, match=message):
        Goal.parse(text)


def test_fixed_thresholds_follow_from_the_costs():
    held_out = calibrated()
    assert rule("cost=9", held_out).threshold == pytest.approx(0.1)
    assert rule("accuracy", held_out).threshold == 0.5
    assert rule("balanced", held_out).threshold == pytest.approx(held_out.codes.mean())


@pytest.mark.parametrize("distortion", [1, 3])
def test_the_f1_threshold_is_near_the_best_on_new_rows(distortion):
    held_out, new = calibrated(), calibrated(50_000, seed=1)
    bent = held_out.proba[:, 1] ** distortion
    chosen = rule("f1", HeldOut(np.column_stack([1 - bent, bent]), held_out.codes, held_out.weights))
    best = max(f1_score(new.codes, new.proba[:, 1] > cut) for cut in np.linspace(0.1, 0.4, 13))
    assert f1_score(new.codes, new.proba[:, 1] ** distortion > chosen.threshold) > best - 0.005


@pytest.mark.parametrize("goal", ["top=5%", "top=0.05"])
def test_top_flags_that_share_of_new_rows(goal):
    chosen = rule(goal, calibrated())
    assert chosen.decide(calibrated(50_000, seed=1).proba).mean() == pytest.approx(0.05, abs=0.006)
    assert chosen.shortfall is None


def test_top_counts_weight_and_says_when_ties_are_in_its_way():
    risk = np.array([0.9, 0.6, 0.3, 0.0])
    held_out = HeldOut(np.column_stack([1 - risk, risk]), np.array([1, 0, 1, 0]), np.array([1.0, 9, 10, 80]))
    assert rule("top=10%", held_out).threshold == pytest.approx(0.45)
    assert "flags 20% of them" in rule("top=70%", held_out).shortfall


def test_recall_and_precision_are_just_met():
    held_out = calibrated()
    assert 0.9 <= recall_score(held_out.codes, rule("recall=0.9", held_out).decide(held_out.proba)) < 0.905
    chosen = rule("precision=0.4", held_out)
    assert 0.4 <= precision_score(held_out.codes, chosen.decide(held_out.proba)) < 0.41
    assert chosen.shortfall is None


def test_one_lucky_row_does_not_prove_a_precision():
    proba = np.linspace(0.3, 0.01, 400)
    codes = (np.arange(400) % 10 == 0).astype(int)
    chosen = rule("precision=0.8", HeldOut(np.column_stack([1 - proba, proba]), codes, np.ones(400)))
    assert "can't be reached" in chosen.shortfall
    assert "0.110" in chosen.shortfall


@pytest.mark.parametrize("positive", [0, 2])
def test_among_three_classes_a_threshold_flags_one_and_the_likeliest_takes_the_rest(positive):
    held_out = calibrated(concentration=(1, 3, 1))
    chosen = rule("recall=0.9", held_out, positive)
    others = np.where(np.arange(3) == positive, 0, held_out.proba).argmax(axis=1)
    expected = np.where(held_out.proba[:, positive] > chosen.threshold, positive, others)
    np.testing.assert_array_equal(chosen.decide(held_out.proba), expected)


def test_macro_f1_beats_taking_the_likeliest_class():
    held_out, new = calibrated(concentration=(4, 1, 0.3)), calibrated(20_000, (4, 1, 0.3), seed=1)
    tuned, plain = (rule(goal, held_out).decide(new.proba) for goal in ("f1", "accuracy"))
    np.testing.assert_array_equal(plain, new.proba.argmax(axis=1))
    assert f1_score(new.codes, tuned, average="macro") > f1_score(new.codes, plain, average="macro") + 0.05
