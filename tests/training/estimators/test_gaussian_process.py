import numpy as np
import pytest
from scipy.optimize import check_grad
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import Ridge

from nirmill_training import GaussianProcessBlend
from nirmill_training.estimators.gaussian_process import member, views
from nirmill_training.estimators.gaussian_process.evidence import (
    CONSTANT,
    Block,
    Variances,
    negative_log_likelihood,
)
from nirmill_training.estimators.gaussian_process.member import ridge
from nirmill_training.validation.metrics import rms
from tests.support.models import lab, mixtures

RNG = np.random.default_rng(0)
POINTS, VALUES = RNG.normal(size=(25, 4)), RNG.normal(size=25)
BLOCK = Block((POINTS @ POINTS.T).reshape(1, -1), cdist(POINTS, POINTS), VALUES)


def test_the_likelihood_equals_scikit_learns():
    kernel = (
        0.7 * kernels.DotProduct(0, "fixed")
        + 1.3 * kernels.Matern(2.0, nu=2.5)
        + kernels.ConstantKernel(CONSTANT)
    )
    peer = GaussianProcessRegressor(kernel, alpha=0.2, optimizer=None).fit(POINTS, VALUES)
    ours = negative_log_likelihood(BLOCK, Variances(np.array([0.7]), 0.2, 1.3, 2.0))[0]
    assert -ours - 25 / 2 * np.log(2 * np.pi) == pytest.approx(peer.log_marginal_likelihood())


def test_its_gradient_is_right():
    def part(index):
        return lambda logs: negative_log_likelihood(BLOCK, Variances.from_logs(logs))[index]

    assert check_grad(part(0), part(1), np.array([0.1, -1, 0.3, 0.8])) < 1e-4


@pytest.mark.parametrize("width", [5, 40])
def test_left_out_errors_equal_refitting(width):
    features, groups = RNG.normal(size=(25, width)), RNG.integers(0, 9, 25)
    coefficients, left_out = ridge(features.copy(), VALUES, groups)
    peer = Ridge(1, fit_intercept=False)
    np.testing.assert_allclose(coefficients, peer.fit(features, VALUES).coef_, atol=1e-9)
    for rows in groups == np.unique(groups)[:, None]:
        predicted = peer.fit(features[~rows], VALUES[~rows]).predict(features[rows])
        np.testing.assert_allclose(left_out[rows], VALUES[rows] - predicted, atol=1e-9)


def new_error(train, groups=None, bend=lambda values: values):
    new = mixtures(60, seed=5)
    blend = GaussianProcessBlend().fit(train.values, bend(lab(train, "protein")), groups)
    return rms(blend.predict(new.values) - bend(lab(new, "protein")))


def test_repeats_do_not_collapse_it_to_the_mean():
    train = mixtures(25, repeats=3)
    assert new_error(train, train.samples) < 0.2


def test_it_follows_a_curve_that_no_line_can():
    assert new_error(mixtures(80), bend=lambda values: (values - 12) ** 2) < 1.2


def test_the_large_set_path_is_as_good(monkeypatch):
    train = mixtures(240)
    exact = new_error(train)
    monkeypatch.setattr(member, "_BLOCK_SAMPLES", 60)
    monkeypatch.setattr(views, "_LANDMARKS", 40)
    assert new_error(train) < 1.3 * exact


def test_it_does_not_level_off_beyond_the_training_range():
    scans = mixtures(120)
    protein = lab(scans, "protein")
    # A response that levels off within the training range invites the curve to take over.
    response = np.tanh(protein - protein.mean())
    blend = GaussianProcessBlend().fit(scans.values, response)
    towards_high = np.polyfit(protein, scans.values, 1)[0]
    far_out = scans.values.mean(axis=0) + np.outer([6, 9], towards_high) * protein.std()
    near, far = blend.predict(far_out)
    assert response.max() < near < far - 0.5
