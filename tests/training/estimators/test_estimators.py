"""Preprocessing against chemotools and scipy, and every estimator against its own graph."""

import numpy as np
import onnxruntime
import pytest
from chemotools.baseline import LinearCorrection
from chemotools.scatter import MultiplicativeScatterCorrection, StandardNormalVariate
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import detrend, savgol_filter
from skl2onnx import to_onnx
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import nirmill_training as nm
from nirmill_drivers.errors import InputError
from nirmill_training.estimators.converters import register
from nirmill_training.estimators.gaussian_process.member import Member
from nirmill_training.estimators.preprocessing import Integral
from nirmill_training.estimators.recipes import Recipe
from tests.support.models import AXIS_NM, lab, mixtures

TRAIN, NEW = mixtures(30), mixtures(7, seed=1).values
X, Y = TRAIN.values, lab(TRAIN, "protein")


def through_onnx(estimator, scans):
    session = onnxruntime.InferenceSession(to_onnx(estimator, scans[:1]).SerializeToString())
    output = session.run(None, {"X": scans})[0]
    assert session.get_outputs()[0].shape[1] == output.shape[1]
    return output


def test_snv_equals_chemotools_but_for_ddof():
    n = X.shape[1]
    expected = StandardNormalVariate().fit_transform(X) * np.sqrt((n - 1) / n)
    np.testing.assert_allclose(nm.SNV().fit_transform(X), expected, atol=1e-12)


def test_msc_uses_the_training_reference_as_chemotools_does():
    expected = MultiplicativeScatterCorrection().fit(X).transform(NEW)
    np.testing.assert_allclose(nm.MSC().fit(X).transform(NEW), expected, atol=1e-10)


def test_detrend_equals_scipy_and_differs_from_chemotools_by_a_line():
    ours = nm.Detrend().fit_transform(X)
    np.testing.assert_allclose(ours, detrend(X), atol=1e-12)
    np.testing.assert_allclose(ours, detrend(LinearCorrection().fit_transform(X)), atol=1e-12)


@given(half=st.integers(1, 35), derivative=st.integers(0, 2))
def test_savitzky_golay_equals_scipy(half, derivative):
    window = 2 * half + 1
    ours = nm.SavitzkyGolay(window, derivative).fit_transform(X)
    np.testing.assert_allclose(ours, savgol_filter(X, window, 2, derivative), atol=1e-11)


def test_the_integral_undoes_a_difference_but_for_the_mean():
    register(Integral)
    step, differences = Integral().fit(X), np.diff(X, prepend=0)
    for restored in (step.transform(differences), through_onnx(step, differences)):
        np.testing.assert_allclose(restored, X - X.mean(axis=1, keepdims=True), atol=1e-12)


def test_range_cut_includes_both_ends():
    np.testing.assert_array_equal(nm.RangeCut(AXIS_NM, 1000, 1100).fit_transform(X), X[:, 5:16])


@pytest.mark.parametrize("window", [4, 1, 73])
def test_an_even_or_impossible_window_is_refused(window):
    with pytest.raises(InputError, match=f"not {window}"):
        nm.SavitzkyGolay(window).fit(X)


def test_a_flat_scan_does_not_pass_snv_through_rounding():
    with pytest.raises(InputError, match="scan 1 is flat"):
        nm.SNV().fit(X).transform(np.full((1, X.shape[1]), 0.1))


STEPS = ["snv", "msc", "detrend", "smooth:5", "d1:9", "d2:31", "range:1000-1500"]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4, unique=True))
def test_steps_in_any_order_export_exactly(steps):
    pipeline = Recipe.parse(",".join(steps), AXIS_NM).pipeline().fit(X)
    expected = pipeline.transform(NEW)
    np.testing.assert_allclose(through_onnx(pipeline, NEW), expected, atol=1e-9 * np.ptp(expected))


@pytest.mark.parametrize(
    "estimator",
    [
        nm.PLS(4),
        nm.SynergyIntervalPLS(5, 2, 4, cv=3),
        nm.Network(n_starts=2, max_iter=30),
        nm.GaussianProcessBlend(),
        nm.Gauss(),
        nm.Gauss(3),
        nm.KNNDD(),
        nm.KNNDD(None),
        nm.SVDD(),
        nm.SVDD(None),
        nm.DDSIMCA(),
    ],
    ids=repr,
)
def test_skl2onnx_converts_each_estimator(estimator):
    pipeline = make_pipeline(nm.SNV(), clone(estimator)).fit(X, Y)
    expected = (pipeline.predict if hasattr(pipeline, "predict") else pipeline.transform)(NEW)
    np.testing.assert_allclose(through_onnx(pipeline, NEW), expected.reshape(7, -1), rtol=1e-8)


# scikit-learn's tables have 1 to 10 columns, so each estimator gets settings that suit those.
CHECKED = [
    nm.SNV(),
    nm.MSC(),
    nm.Detrend(0),
    nm.SavitzkyGolay(1, degree=0),
    nm.RangeCut([1, 2, 3], 1, 3),
    nm.PLS(2),
    nm.SynergyIntervalPLS(1, 1, 3, cv=2),
    nm.Network(n_starts=1, max_iter=30),
    nm.GaussianProcessBlend([Member(("raw",))]),
    nm.Gauss(),
    nm.KNNDD(),
    nm.SVDD(),
    nm.DDSIMCA(),
]
# The checks that these fail on purpose: their tables cannot be spectra.
REFUSED = {
    nm.SNV: "is flat",
    nm.MSC: "is flat",
    nm.Detrend: "cannot detrend 1 channels",
    nm.RangeCut: "3 wavelengths were given",
}


def test_every_public_estimator_is_checked():
    assert sorted(type(each).__name__ for each in CHECKED) == sorted(nm.__all__)


@pytest.mark.parametrize("estimator", CHECKED, ids=lambda each: type(each).__name__)
def test_scikit_learn_accepts_each_estimator(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert sum(each["status"] == "passed" for each in results) > 30
    for error in (each["exception"] for each in results if each["status"] == "failed"):
        assert REFUSED[type(estimator)] in str(error.__cause__ or error)
