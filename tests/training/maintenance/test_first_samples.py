import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from nirmill_training.maintenance import first_samples
from tests.support.models import lab, mixtures


def test_the_stand_in_model_is_scikit_learns_ridge_with_its_best_penalty():
    rng = np.random.default_rng(0)
    known, others = rng.normal(size=(30, 8)), rng.normal(size=(5, 8))
    values = known @ rng.normal(size=8) + rng.normal(size=30) + 12
    penalties = first_samples._PENALTIES.ravel() * np.square(known - known.mean(axis=0)).sum()
    expected = RidgeCV(penalties).fit(known, values).predict(others)
    assert first_samples._ridge(known, values, others) == pytest.approx(expected, abs=1e-3)


def test_more_samples_help_only_until_the_labs_own_error_is_all_that_is_left():
    scans = mixtures(400, seed=1)
    values = lab(scans, "protein") + np.random.default_rng(1).normal(0, 0.3, 400)
    few, many = (
        first_samples.error_with_half(scans.absorbance()[:n], values[:n]) for n in (20, 400)
    )
    assert few > 1.1 > many > 0.95


def test_the_picks_fill_the_gaps_that_the_labs_samples_leave():
    axis = np.linspace(0, 1, 60)
    shares = np.linspace(0, 1, 11)[:, None]
    scans = 1 + axis + 0.05 * shares * np.sin(9 * axis)
    assert sorted(first_samples.spanning(scans, np.zeros(11, bool), 3)) == [0, 5, 10]
    assert first_samples.spanning(scans, np.arange(11) > 5, 2).tolist() == [0, 3]
