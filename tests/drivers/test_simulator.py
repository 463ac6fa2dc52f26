"""The simulator imitates three studies. None of this is evidence of accuracy."""

from collections import Counter

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from nirmill_drivers.driver import Context
from nirmill_drivers.formats import numbers, read_spectra
from nirmill_drivers.instruments import create_driver
from nirmill_drivers.simulator import MaterialName, simulate_table
from tests.support.cli import nirmill

RICE, BLACK_RICE, DURUM, WHEAT, PADDY = MaterialName


def snv(absorbance):
    return (absorbance - absorbance.mean(-1, keepdims=True)) / absorbance.std(-1, keepdims=True)


def held_out_error(spectra, y):
    model = PLSRegression(5, scale=False)
    folds = GroupKFold(5, shuffle=True, random_state=0)
    predicted = cross_val_predict(model, snv(spectra.values), y, groups=spectra.samples, cv=folds)
    return np.sqrt(np.mean((predicted - y) ** 2))


@pytest.mark.parametrize("seed", [0, 1])
def test_rice_has_the_studys_spread_and_is_only_as_predictable(seed):
    rice = simulate_table(RICE, seed)
    assert (rice.values.shape, len(set(rice.samples))) == ((326, 1154), 166)
    peak, trough, final = (numbers(rice.columns[n], n, "") for n in ("peak", "trough", "final"))
    assert (np.minimum(peak, final) > trough).all()
    # Mean and spread, then the RMSECV and RMSEP of siPLS, as published.
    for y, mean, spread, errors in [
        (peak, 2657, 652, (275, 321)),
        (trough, 1419, 282, (154, 119)),
        (final, 2984, 349, (251, 233)),
        (peak - trough, 1238, 396, (180, 308)),
        (final - peak, 327, 514, (297, 329)),
    ]:
        np.testing.assert_allclose([y.mean(), y.std()], [mean, spread], atol=0.04 * spread)
        assert 0.95 * min(errors) < held_out_error(rice, y) < 1.05 * max(errors)


def test_black_rice_and_durum_have_their_studies_design():
    rice, durum = simulate_table(BLACK_RICE), simulate_table(DURUM)
    assert Counter(rice.columns["brand"]) == {"A": 48, "B": 46, "C": 48}
    assert (len(set(rice.columns["batch"])), len(rice.axis)) == (8, 1557)
    assert (len(durum), len(set(durum.samples))) == (71, 23)
    assert 1.2 < held_out_error(durum, numbers(durum.columns["durum"], "", "")) < 3.5


def test_the_command_writes_a_marked_table_that_depends_on_the_seed(tmp_path):
    nirmill("simulate", "rice", "-o", tmp_path / "rice.csv", "--samples", 5, "--seed", 3)
    written = read_spectra([tmp_path / "rice.csv"])
    assert set(written.columns["simulated"]) == {"true"}
    np.testing.assert_array_equal(written.values, simulate_table(RICE, 3, 5).values)
    assert not set(written.samples) & set(simulate_table(RICE, 4, 5).samples)


def scans(count, **options):
    """Return the absorbance of so many samples."""
    driver = create_driver("simulated", options, Context())
    assert driver.open(1).simulated
    dark, white = (driver.read(subject, 1).values for subject in ("dark", "white"))
    found = []
    for _ in range(count):
        driver.committed(reading := driver.read("sample", 1))
        found.append((reading.values - dark) / (white - dark))
    with np.errstate(invalid="ignore"):
        return -np.log10(found)


@pytest.mark.parametrize("material", [RICE, BLACK_RICE])
def test_the_drivers_samples_are_like_the_tables_and_its_fakes_are_not(material):
    table = simulate_table(material)
    genuine = [brand == "A" for brand in table.columns.get("brand", "A" * len(table))]
    known = snv(table.values[genuine])

    def distance(absorbance):
        return np.linalg.norm(snv(absorbance) - known.mean(axis=0), axis=1)

    usual = np.percentile(distance(known), 90)
    assert np.median(distance(scans(20, material=material.value))) < usual
    assert np.median(distance(scans(20, material=material.value, fakes=1))) > usual


def test_bad_scans_come_at_their_rate():
    assert np.isfinite(scans(50, material="durum")).all()
    assert 10 < np.isnan(scans(100, material="durum", bad_scans=0.2)).any(axis=1).sum() < 30


def test_a_sample_is_repacked_until_committed_and_a_sequence_plays_the_window():
    driver = create_driver("simulated", {}, Context())
    first, second = driver.read("sample", 1), driver.read("sample", 1)
    driver.committed(second)
    assert first.sample == second.sample != driver.read("sample", 1).sample
    options = {"sequence": ["empty", "white", "sample"], "hold": 2}
    driver = create_driver("simulated", options, Context())
    readings = [driver.read("sample", 1) for _ in range(12)]
    assert [r.sample for r in readings][4:] == ["SIM0-00001"] * 2 + [None] * 4 + ["SIM0-00002"] * 2
    empty, white, sample = (reading.values.mean() for reading in readings[:6:2])
    assert empty * 5 < sample < white * 0.8
