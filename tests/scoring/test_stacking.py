import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from rarekin.scoring.stacking import SoftmaxStacker


def drawn(scores, coef, intercept, random):
    proba = np.exp(log_softmax(scores @ coef + intercept, axis=1))
    return (random.random((len(proba), 1)) > proba.cumsum(axis=1)).sum(axis=1)


def test_on_two_classes_it_is_weighted_logistic_regression():
    random = np.random.default_rng(0)
    scores, weights = random.normal(size=(20_000, 2, 3)), random.uniform(0.5, 2, 20_000)
    codes = drawn(scores, [1.2, 0.5, 0.2], [0, -2], random)
    stacker, leads = SoftmaxStacker.fit(scores, codes, weights), scores[:, 1] - scores[:, 0]
    oracle = LogisticRegression(C=1e6, tol=1e-8).fit(leads, codes, sample_weight=weights)
    np.testing.assert_allclose(np.exp(stacker.log_proba(scores)), oracle.predict_proba(leads), atol=2e-3)


def test_it_recovers_the_weights_of_three_classes_and_gives_a_misleading_member_none():
    random = np.random.default_rng(0)
    scores = random.normal(size=(20_000, 3, 3))
    codes = drawn(scores, [1.5, 0.5, -0.1], [0, -1, -2], random)
    stacker = SoftmaxStacker.fit(scores, codes, np.ones(len(codes)))
    np.testing.assert_allclose(stacker.coef[:2], [1.5, 0.5], atol=0.05)
    assert stacker.coef[2] == 0
    np.testing.assert_allclose(stacker.intercept - stacker.intercept[0], [0, -1, -2], atol=0.06)
