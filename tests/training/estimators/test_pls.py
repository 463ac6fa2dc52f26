import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ikpls.numpy import PLS as ImprovedKernelPLS
from sklearn.cross_decomposition import PLSRegression
from sklearn.pipeline import make_pipeline

from nirmill_drivers.errors import InputError
from nirmill_training import MSC, PLS, SynergyIntervalPLS
from nirmill_training.tasks.regression.methods import FullPLS
from nirmill_training.validation.folds import grouped_folds
from nirmill_training.validation.nested import Examples, run_trials
from tests.support.models import AXIS_NM, lab, mixtures

TRAIN = mixtures(40)
X, Y = TRAIN.values, np.column_stack([lab(TRAIN, "protein"), lab(TRAIN, "moisture")])


@given(seed=st.integers(0, 999), rows=st.integers(8, 40), channels=st.integers(6, 50))
def test_pls_equals_scikit_learn(seed, rows, channels):
    rng = np.random.default_rng(seed)
    spectra, values = rng.normal(size=(rows, channels)).cumsum(axis=1), rng.normal(size=rows)
    expected = PLSRegression(5, scale=False).fit(spectra, values).coef_[0]
    np.testing.assert_allclose(PLS(5).fit(spectra, values).coef_, expected, atol=1e-9)


def test_twenty_components_on_real_spectra_equal_scikit_learn(shared):
    table = np.loadtxt(
        shared / "data/wheat_kernels/train.csv", delimiter=",", skiprows=1, usecols=range(1, 102)
    )
    spectra, values = table[:, 1:], table[:, 0]
    expected = PLSRegression(20, scale=False).fit(spectra, values).predict(spectra)
    np.testing.assert_allclose(PLS(20).fit(spectra, values).predict(spectra), expected, rtol=1e-6)


# With 40 rows the search works from X'X; with 20, or single intervals, from the rows.
@pytest.mark.parametrize(("rows", "n_combined"), [(40, 2), (20, 2), (40, 1)])
def test_every_rmsecv_equals_ikpls(rows, n_combined):
    spectra, values = X[:rows], Y[:rows]
    splits = grouped_folds(np.arange(rows) // 2, 3, seed=0)
    search = SynergyIntervalPLS(5, n_combined, 6, splits).fit(spectra, values)
    parts = np.array_split(spectra, 5, axis=1)
    expected = np.zeros_like(search.rmsecv_)
    for index, chosen in enumerate(itertools.combinations(parts, n_combined)):
        part = np.hstack(chosen)
        for (target, y), (train, test) in itertools.product(enumerate(values.T), splits):
            peer = ImprovedKernelPLS(scale_X=False, scale_Y=False)
            peer.fit(part[train], y[train], 6)
            expected[index, target] += np.sum((peer.predict(part[test])[..., 0] - y[test]) ** 2, 1)
    np.testing.assert_allclose(search.rmsecv_, np.sqrt(expected / rows), rtol=1e-8)
    assert search.predict(spectra).shape == (rows, 2)


def test_more_components_than_the_data_hold_give_least_squares():
    search = SynergyIntervalPLS(23, 1, 10, cv=4).fit(X[:, :69], Y)
    np.testing.assert_allclose(search.rmsecv_[..., 9], search.rmsecv_[..., 2], rtol=1e-5)
    few = PLS(20).fit(X[:5], Y[:5, 0])
    centred = X[:5] - X[:5].mean(axis=0)
    np.testing.assert_allclose(few.coef_, np.linalg.pinv(centred, 1e-10) @ Y[:5, 0], atol=1e-5)


def test_dead_channels_duplicates_and_tiny_targets_change_nothing():
    expected = PLS(6).fit(X, Y).predict(X)
    dead = np.column_stack([X, np.full(len(X), 0.3)])
    awkward = PLS(6).fit(np.vstack([dead, dead]), np.vstack([Y, Y]) * 1e-6)
    np.testing.assert_allclose(awkward.predict(dead) * 1e6, expected, rtol=1e-8)


@pytest.mark.parametrize("channels", [np.arange(71) >= 51, range(-20, 0), [*range(51, 71), 60]])
def test_channels_may_be_a_mask_or_any_indices(channels):
    expected = PLSRegression(4, scale=False).fit(X[:, 51:], Y[:, 0]).predict(X[:, 51:])
    np.testing.assert_allclose(PLS(4, channels).fit(X, Y[:, 0]).predict(X), expected)


def test_a_fold_with_one_target_value_predicts_that_value():
    values = np.r_[np.full(30, 5.0), np.full(10, 7.0)]
    search = SynergyIntervalPLS(3, 2, 4, [(np.arange(30), np.arange(30, 40))]).fit(X, values)
    np.testing.assert_allclose(search.rmsecv_, 2)


def test_the_msc_reference_comes_from_the_training_rows_alone():
    rows = np.arange(40)
    examples = Examples(X, Y[:, :1], rows, rows)
    method, split = FullPLS(AXIS_NM, ("msc",)), (rows[:30], rows[30:])
    [trial] = run_trials(examples, [method], [split])
    n_components = method.learn(examples.take(split[0]))[0].settings["components"]
    peer = make_pipeline(MSC(), PLSRegression(n_components, scale=False)).fit(X[:30], Y[:30, 0])
    np.testing.assert_allclose(trial.held_out[30:, 0], peer.predict(X[30:]), rtol=1e-8)


@pytest.mark.parametrize("n_scans", [20, 150])
def test_pruning_keeps_the_best_combinations_and_their_errors(n_scans):
    scans = mixtures(n_scans)
    values = np.column_stack([lab(scans, "protein"), lab(scans, "moisture")])
    full, pruned = (
        SynergyIntervalPLS(14, 3, 6, prune=prune).fit(scans.values, values).rmsecv_
        for prune in (False, True)
    )
    kept = np.isfinite(pruned[:, 0, 0])
    assert kept.all() if n_scans == 20 else kept.sum() <= 60
    np.testing.assert_allclose(pruned[kept], full[kept], rtol=1e-9)
    np.testing.assert_allclose(pruned.min(axis=(0, 2)), full.min(axis=(0, 2)), rtol=0.03)


def test_an_impossible_search_is_refused_at_once():
    with pytest.raises(InputError, match="fewer intervals"):
        SynergyIntervalPLS(100, 3).fit(X, Y)
    with pytest.raises(InputError, match="the limit is 1,000,000"):
        SynergyIntervalPLS(60, 10).fit(X, Y)
