"""Repeat scans are recognised whatever their names, and other samples are left alone."""

from dataclasses import replace

import numpy as np
import pytest

import nirmill
from nirmill_drivers.formats import join
from nirmill_training.validation.folds import link, n_groups
from tests.support.models import lab, mixtures, samples_among, with_columns


def anonymous(n):
    return [f"scan {number:04}" for number in np.random.default_rng(0).permutation(n)]


def never_parted(truth, numbers):
    return n_groups(link(truth.tolist(), numbers.tolist())) == n_groups(numbers)


@pytest.mark.parametrize("form", ["S{}-{}", "S{}.{}", "S{} ({})", "S{} rep{}", "S{}/{}", "S{}_{}"])
def test_names_alone_suffice_with_equal_lab_values_or_none(form):
    samples = [form.format(sample, repeat) for sample in range(6) for repeat in (1, 2)]
    for values in (None, np.arange(6.0).repeat(2)[:, None]):
        assert (
            samples_among(samples, np.eye(12), values)[0].tolist()
            == np.arange(6).repeat(2).tolist()
        )


def test_a_series_with_hyphens_is_not_one_sample():
    samples = [f"{brand}-{number}" for brand in "ABCDEF" for number in range(1, 11)]
    for values in (None, np.arange(60.0)[:, None]):
        assert n_groups(samples_among(samples, np.eye(60), values)[0]) == 60


@pytest.mark.parametrize("seed", range(3))
def test_repeats_are_found_among_chance_equal_values(seed):
    scans = mixtures(120, seed, repeats=2).take(np.random.default_rng(seed).permutation(240))
    values, truth = lab(scans, "protein").round(1)[:, None], link(scans.samples)
    repeats, groups = samples_among(anonymous(240), scans.values, values)
    assert len(np.unique(values)) < 70
    assert n_groups(repeats) == pytest.approx(120, abs=4)
    assert never_parted(truth, groups)


def test_one_sample_scanned_twice_stays_in_one_fold():
    scans = mixtures(50, repeats=2).take([*range(0, 100, 2), 15])
    _, groups = samples_among(anonymous(51), scans.values, lab(scans, "protein").round(1)[:, None])
    assert groups.tolist() == [*range(50), 7]


@pytest.mark.parametrize("step", [0.1, 1, 5])
def test_equal_values_alone_make_no_repeats(step):
    scans = mixtures(200)
    values = (lab(scans, "protein") / step).round()[:, None]
    assert n_groups(samples_among(anonymous(200), scans.values, values)[0]) == 200


def test_unrelated_ids_do_not_flatter_the_error():
    scans, rng = mixtures(30, repeats=2, lab_noise=0.8), np.random.default_rng(1)
    # Each sample has a signature of its own, by which a model could recognise its twin.
    scans = replace(scans, values=scans.values + rng.normal(0, 2e-3, (30, 71)).repeat(2, axis=0))
    options = {"targets": "protein", "method": "pls", "preprocess": "snv", "folds": 10}
    honest = nirmill.train(scans, **options).table
    found = nirmill.train(replace(scans, samples=anonymous(60)), **options)
    assert found.table.rmsecv[0] == pytest.approx(honest.rmsecv[0], rel=0.1)
    assert found.table.samples[0] == 30
    assert any(note.startswith("30 ids count as repeats") for note in found.notes)
    # With lab values that differ in the last digit nothing is recognised, and the error shrinks.
    hidden = with_columns(scans, protein=lab(scans, "protein") + np.arange(60) * 1e-6)
    leaky = nirmill.train(replace(hidden, samples=anonymous(60)), **options).table
    assert leaky.rmsecv[0] < 0.7 * honest.rmsecv[0]


def test_real_refills_are_found_and_real_samples_are_not_merged(shared):
    for name in ("wheat", "barley", "wheat_kernels"):
        scans = nirmill.read(shared / "data" / name / "train.csv")
        found = samples_among(scans.samples, scans.absorbance(), lab(scans, "protein")[:, None])
        assert n_groups(found[0]) == len(scans)
    lots = nirmill.read(shared / "data" / "rice_lots" / "all.csv").take(np.arange(0, 500, 7))
    truth = link(lots.samples)
    values = np.random.default_rng(0).normal(8, 1, 25).round(2)[truth, None]
    assert never_parted(truth, samples_among(anonymous(len(lots)), lots.absorbance(), values)[1])


@pytest.mark.parametrize("facts", [{"year": [2025] * 40 + [2026] * 40}, {}], ids=["years", "none"])
def test_ids_that_come_back_are_other_samples(facts):
    scans = with_columns(join([mixtures(40, 1), mixtures(40, 2)]), **facts)
    card = nirmill.train(scans, "protein", method="pls", preprocess="snv", folds=3).card
    assert card["training"]["samples"] >= (80 if facts else 70)
    assert card["targets"]["protein"].get("repeatability") is None or not facts


def test_an_id_with_other_values_is_two_samples_in_one_fold():
    values = np.array([[1.0], [2], [3]])
    found = samples_among(["a", "b", "a"], np.eye(3), values)
    assert [it.tolist() for it in found] == [[0, 1, 2], [0, 1, 0]]
