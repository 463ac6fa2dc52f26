"""The Gaussian processes, against scikit-learn's."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from nirmill_training.maintenance.adjustment import conditioning
from nirmill_training.validation.error_model import ErrorModel
from nirmill_training.validation.leverage import Quadratic, fit_leverages


def test_leverage_equals_a_linear_gaussian_process_variance():
    rng = np.random.default_rng(0)
    known, new = rng.normal(size=(30, 8)), rng.normal(size=(5, 8))
    known -= known.mean(axis=0)
    values = known @ rng.normal(size=8) + rng.normal(size=30)
    (leverage,) = fit_leverages(known, values[:, None], np.arange(30))
    kernel = leverage.diagonal[0] * kernels.DotProduct(0, "fixed")
    peer = GaussianProcessRegressor(kernel, alpha=1, optimizer=None).fit(known, values)
    np.testing.assert_allclose(leverage.variances(new), peer.predict(new, return_std=True)[1] ** 2)


def test_conditioning_equals_scikit_learns_posterior(monkeypatch):
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.normal(size=(17, 6)), np.ones(17)])
    shortfalls = features[:12] @ rng.normal(size=7) + rng.normal(0, 0.1, 12)
    leverage = Quadratic(np.append(np.ones(6), 0), np.zeros((7, 1)), np.zeros(1))
    model = ErrorModel(leverage, np.zeros(7), noise=1.0, coverage_factor=3.0)
    monkeypatch.setattr(conditioning, "likely_variances", lambda *_: np.array([2, 2, 0, 0.7]))
    prior = conditioning.Prior.of(model, is_new=True, frees_slope=False)
    learnt = conditioning.learn(model, prior, features[:12], shortfalls)
    peer = GaussianProcessRegressor(2 * kernels.DotProduct(0, "fixed"), alpha=0.7, optimizer=None)
    mean, spread = peer.fit(features[:12], shortfalls).predict(features[12:], return_std=True)
    np.testing.assert_allclose(features[12:] @ learnt.correction, mean)
    np.testing.assert_allclose(learnt.squared_width.variances(features[12:]), 9 * (spread**2 + 0.7))
