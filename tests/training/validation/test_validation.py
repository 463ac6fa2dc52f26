"""Groups, nested errors, intervals and figures: that what a card claims is honest."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn import metrics

from nirmill_agent.model import Model
from nirmill_training.tasks.regression import methods
from nirmill_training.tasks.task import NoSkillError
from nirmill_training.validation import nested
from nirmill_training.validation.folds import connected, grouped_folds
from nirmill_training.validation.intervals import exceedance_limit, half_width
from nirmill_training.validation.metrics import figures, proportion_interval
from tests.support.models import lab, mixtures, quick_model, samples_among, study_of, with_columns


def repeats_of(samples, values=None, spectra=None):
    spectra = np.eye(len(samples)) if spectra is None else np.array(spectra)
    return samples_among(samples, spectra, values and np.array(values, dtype=float))[0].tolist()


def test_repeats_are_found_by_id_by_suffix_with_equal_values_and_by_spectrum():
    assert repeats_of(["a", "b", "a"], [[1], [2], [1]]) == [0, 1, 0]
    assert repeats_of(["a", "a_1", "a_2", "a_3"], [[1], [1], [1], [2]]) == [0, 0, 0, 1]
    assert repeats_of(["a_1", "a_2", "b_1"], [[1, 5], [1, np.nan], [1, 5]]) == [0, 0, 1]
    assert repeats_of(["a", "b", "c"], [[1], [2], [3]], [[0.1, 1], [0.2, 1], [0.1, 1]]) == [0, 1, 0]


def test_in_a_numbered_series_equal_values_share_a_fold_but_are_not_one_sample():
    values = np.array([[1.0], [1], [2], [3], [4], [5], [6], [1]])
    repeats, groups = samples_among([f"wheat_{n}" for n in range(8)], np.eye(8), values)
    assert (repeats.tolist(), groups.tolist()) == (
        [0, 0, 1, 2, 3, 4, 5, 6],
        [0, 0, 1, 2, 3, 4, 5, 0],
    )


def test_without_lab_values_a_numbered_series_is_not_one_sample():
    assert repeats_of(["A_1", "A_2", "A_3"]) == [0, 1, 2]
    assert repeats_of(["a_1", "a_2", "b_1", "b_2", "c_1"]) == [0, 0, 1, 1, 2]


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), min_size=1, max_size=40))
def test_linked_rows_are_numbered_as_scipy_numbers_them(pairs):
    pairs = np.array(pairs)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(30, 30))
    assert connected(pairs, 30).tolist() == connected_components(graph, directed=False)[1].tolist()


@given(st.lists(st.integers(0, 30), min_size=2), st.integers(2, 12), st.integers(0, 99))
def test_folds_test_each_row_once_and_never_part_a_group(groups, n_folds, seed):
    groups = np.array(groups)
    splits = grouped_folds(groups, n_folds, seed)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(groups)))
    assert not any(set(groups[train]) & set(groups[test]) for train, test in splits)


@pytest.mark.parametrize("method", methods.METHODS)
def test_no_method_shows_skill_on_shuffled_lab_values(method, monkeypatch):
    # Skill is judged on the grouped folds, so the others and the choice of decays can be few.
    monkeypatch.setattr(nested, "_SIDE_FOLDS", 2)
    monkeypatch.setattr(methods, "_DECAYS", (1.0, 0.001))
    # Repeats under ids of their own are the bait: leaked, they would show perfect skill.
    scans = mixtures(30, repeats=2)
    shuffled = np.random.default_rng(1).permutation(lab(scans, "protein")[::2]).repeat(2)
    scans = replace(scans, samples=[f"{name}_{row % 2}" for row, name in enumerate(scans.samples)])
    with pytest.raises(NoSkillError, match="no skill for 'protein'"):
        study_of(with_columns(scans, protein=shuffled), method=method, intervals=6)


def test_a_blank_drops_the_row_for_that_target_only():
    scans = mixtures(40)
    scans = with_columns(scans, moisture=["", "n.d."] * 5 + scans.columns["moisture"][10:])
    targets = Model(quick_model(scans, ["protein", "moisture"])).card["targets"]
    assert (targets["protein"]["samples"], targets["moisture"]["samples"]) == (40, 30)


def test_a_year_effect_lowers_the_verdict():
    scans = mixtures(60)
    year = np.arange(60) % 3
    marked = scans.values + 0.002 * np.eye(71)[[10, 30, 60]][year]
    protein = lab(scans, "protein") + np.array([0, 1.5, -1])[year]
    scans = with_columns(replace(scans, values=marked), protein=protein, year=2020 + year)
    target = study_of(scans).details.targets[0]
    assert target.conditions["year"].rmse > 3 * target.held_out.rmse
    assert target.held_out.rpd > 2.5
    assert target.fit_for in ("rough sorting", "nothing yet")


def test_intervals_cover_95_percent_also_from_few_samples():
    rng = np.random.default_rng(0)
    for n in (8, 30, 200):
        widths = [half_width(rng.normal(size=n), np.arange(n)) for _ in range(300)]
        assert 0.94 < np.mean(2 * stats.norm.cdf(widths) - 1) < 0.975


def test_repeats_do_not_narrow_an_interval():
    errors = np.random.default_rng(0).normal(size=10)
    repeated = half_width(errors.repeat(20), np.arange(10).repeat(20))
    assert repeated == pytest.approx(half_width(errors, np.arange(10)))


def test_a_limit_is_exceeded_at_its_rate():
    rng = np.random.default_rng(0)
    limits = [exceedance_limit(rng.chisquare(3, 35), np.arange(35), 0.05) for _ in range(2000)]
    assert stats.chi2.sf(limits, 3).mean() == pytest.approx(0.05, abs=0.005)


def test_figures_equal_scikit_learns():
    truth, predicted = np.array([1.0, 2, 4, 7]), np.array([1.5, 1.8, 4.9, 6.6])
    found = figures(np.append(predicted, 3), np.append(truth, np.nan))
    assert (found.n, found.bias) == (4, pytest.approx(0.2))
    assert found.rmse == pytest.approx(metrics.root_mean_squared_error(truth, predicted))
    assert found.mae == pytest.approx(metrics.mean_absolute_error(truth, predicted))
    assert found.r**2 == pytest.approx(metrics.r2_score(truth, predicted))
    assert found.rpd == pytest.approx(stats.tstd(truth) / stats.tstd(predicted - truth))
    assert figures(truth[::-1], truth).r is None


@pytest.mark.parametrize("hits", [0, 49, 52])
def test_proportion_intervals_equal_scipys(hits):
    assert proportion_interval(hits, 52) == pytest.approx(stats.binomtest(hits, 52).proportion_ci())
