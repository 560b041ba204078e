import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from rarekin.estimators.rare.kernel_member import learn_metric, whitening


def test_whitening_evens_out_the_variances():
    random = np.random.default_rng(0)
    values = random.normal(size=(2000, 3)) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 1.5]]
    projection, variances = whitening(values, random)
    np.testing.assert_allclose(np.cov((values @ projection).T), np.diag(variances), atol=2e-3)
    assert variances.min() > 0.85


def test_the_metric_stretches_the_direction_that_separates_the_classes():
    random = np.random.default_rng(0)
    rows, direction = random.normal(size=(400, 6)), np.array([1, -1, 0, 0, 0, 0]) / np.sqrt(2)
    truth = np.abs(rows @ direction) > 1.2
    projection, dual_coef, intercept = learn_metric(rows, np.ones(6), truth[None], np.ones(400))
    axes, lengths, _ = np.linalg.svd(projection)
    assert abs(axes[:, 0] @ direction) > 0.98
    assert lengths[0] > 2 * lengths[1]

    # At the posterior's mode, each dual coefficient is the prior variance times its sample's residual.
    log_odds = np.exp(-cdist(rows @ projection, rows @ projection)) @ dual_coef[0] + intercept[0]
    residuals = truth - expit(log_odds + np.log(truth.sum() / (~truth).sum()))
    np.testing.assert_allclose(dual_coef[0] / 50, residuals, atol=0.02)
