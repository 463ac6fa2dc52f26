"""Intervals on checked and new harvests, and what ``adjust`` learns of them."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import numpy_helper
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import nirmill
from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.drift import DriftWatch
from nirmill_drivers.formats import join
from nirmill_training.estimators.quadratic import Quadratic
from nirmill_training.maintenance.adjustment import conditioning
from nirmill_training.validation.error_model import ErrorModel, Shift
from nirmill_training.validation.leverage import fit_leverages
from nirmill_training.validation.metrics import rms
from tests.support.cli import rows
from tests.support.models import AXIS_NM, lab, mixtures, quick_model, with_columns, write_table

THIS_YEAR = str(datetime.now(UTC).year)
BRAN = np.exp(-(((AXIS_NM - 1530) / 30) ** 2))
RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"


def crop(year, n, seed, bias=0.0, bran=0.0):
    """Made-up scans. ``bias`` is the lab's; ``bran`` absorbs beside the protein band."""
    scans = mixtures(n, seed, prefix=f"{year}-{seed}-", lab_noise=0.15)
    amounts = np.random.default_rng([seed, 1]).normal(bran, bran / 3, (n, 1))
    scans = replace(scans, values=scans.values + amounts * BRAN)
    return with_columns(scans, year=[year] * n, protein=lab(scans, "protein") + bias)


OLD = join([crop(2020, 35, 1), crop(2021, 35, 2), crop(2019, 6, 3)])
CHECKS, REST = crop(2022, 12, 4, -0.3, 0.02), crop(2022, 200, 5, -0.3, 0.02)


@pytest.fixture(scope="module")
def model():
    return nirmill.Model(quick_model(OLD, ["protein", "moisture"]))


@pytest.fixture(scope="module")
def adjusted(model):
    return nirmill.adjust(model, CHECKS)


def read(model, scans, target="protein"):
    """Return the errors, the half widths and which scans are ok."""
    table = model.predict(scans)
    half = (table[f"{target}_high"] - table[f"{target}_low"]).to_numpy(float) / 2
    return table[target].to_numpy(float) - lab(scans, target), half, table["status"] == "ok"


def as_year(scans, year):
    return with_columns(scans, year=[year] * len(scans))


def test_only_harvests_with_ten_samples_are_checked(model):
    assert model.card["harvests"] == ["2020", "2021"]
    years = ["2021", "2019", "2022", ""]
    table = model.predict(with_columns(OLD.take([0] * 4), year=years))
    assert table["harvest"].astype(str).tolist() == [*years[:3], THIS_YEAR]
    widths = (table["protein_high"] - table["protein_low"]).tolist()
    assert 1.2 * widths[0] < widths[1] == widths[2] == widths[3]
    assert table["protein"].nunique() == 1


def test_rows_without_a_year_count_as_this_years_only_if_none_has_one():
    assert Model(quick_model(mixtures(20))).card["harvests"] == [THIS_YEAR]
    partly = with_columns(mixtures(24), year=["2020"] * 12 + [""] * 12)
    assert Model(quick_model(partly)).card["harvests"] == ["2020"]


def test_a_harvest_can_be_checked_for_one_target_only():
    blanked = [""] * 30 + list(OLD.columns["moisture"][30:])
    model = Model(quick_model(with_columns(OLD, moisture=blanked), ["protein", "moisture"]))
    (prediction,) = model.predict(OLD.values[:1], None, ["2020"])
    assert [value.new_harvest for value in prediction.values.values()] == [False, True]
    assert model.card["harvests"] == ["2021"]


def test_intervals_hold_on_a_checked_harvest_and_follow_what_the_model_knows(model):
    errors, half, _ = read(model, crop(2021, 300, 6))
    assert np.mean(np.abs(errors) < half) > 0.92
    assert np.median(half) < 3 * rms(errors)
    assert np.median(read(model, as_year(REST, 2021))[1]) > 1.5 * np.median(half)


def test_years_that_differ_in_training_widen_the_next_one(model):
    years = []
    for year, bias, band_nm in ((2018, 0.9, 1100), (2019, -0.9, 1300), (2020, 0.0, 1600)):
        # Each year shows in its spectra, so random folds learn its bias and hide the risk.
        scans, mark = (
            crop(year, 25, year, bias),
            0.0015 * np.exp(-(((AXIS_NM - band_nm) / 30) ** 2)),
        )
        years.append(replace(scans, values=scans.values + mark))
    restless = join(years)
    quiet, wide = (
        card["targets"]["protein"]["error_model"]["harvest_scale"]
        for card in (model.card, Model(quick_model(restless)).card)
    )
    assert quiet <= 1 < wide


def test_adjust_learns_more_than_the_bias(model, adjusted):
    before, wide, ok_before = read(model, REST)
    after, half, ok = read(adjusted, REST)
    assert rms(after) < 0.7 * before.std()
    assert np.mean(np.abs(after) < half) > 0.9
    assert np.median(half) < 0.7 * np.median(wide)
    assert ok_before.mean() < 0.5
    assert ok.mean() > 0.9
    assert adjusted.card["harvests"] == ["2020", "2021", "2022"]


def test_the_taught_guards_still_catch_faults(adjusted):
    faults = [0.02 * (AXIS_NM > 1300), 0.05 * (AXIS_NM == 1200), 0.12 * BRAN]
    for fault in faults:
        assert not read(adjusted, replace(REST, values=REST.values + fault))[2].any()


def test_earlier_harvests_read_as_before(model, adjusted):
    scans = crop(2021, 20, 7)
    assert adjusted.predict(scans).equals(model.predict(scans))


def test_the_next_harvest_keeps_the_correction_and_is_covered_if_that_is_wrong(adjusted):
    errors, _, ok = read(adjusted, as_year(REST, 2023))
    np.testing.assert_allclose(errors, read(adjusted, REST)[0])
    assert ok.mean() > 0.9
    errors, half, ok = read(adjusted, crop(2023, 100, 8, bias=-0.2))
    assert np.mean(np.abs(errors) < half) > 0.9
    assert ok.mean() > 0.9


def test_values_that_trickle_in_give_what_all_at_once_do(model, adjusted):
    few = nirmill.adjust(model, CHECKS.take([11, 3, 7]))
    assert few.predict(REST).equals(model.predict(REST))
    some = nirmill.adjust(few, CHECKS.take([0, 9, 1, 5]))
    assert "2022" not in some.card["harvests"]
    assert rms(read(some, REST)[0]) < 0.5 * rms(read(model, REST)[0])
    # The lab's file comes again, now whole.
    whole = nirmill.adjust(some, CHECKS)
    for scans in (REST, as_year(REST, 2023), OLD):
        np.testing.assert_allclose(read(whole, scans), read(adjusted, scans), atol=1e-6)


def test_values_may_trickle_in_from_each_instrument_that_the_model_knows():
    model = nirmill.Model(quick_model(with_columns(OLD, instrument=["a", "b"] * 38)))
    checks = with_columns(CHECKS, instrument=["a"] * 6 + ["b"] * 6)
    first = nirmill.adjust(model, checks.take(range(6)))
    both = nirmill.adjust(first, checks.take(range(6, 12)))
    assert (first.card["instrument"], both.card["instrument"]) == (["a"], ["a", "b"])
    np.testing.assert_allclose(
        read(both, REST), read(nirmill.adjust(model, checks), REST), atol=1e-6
    )


def test_a_new_instruments_bias_is_removed_from_every_harvest():
    model = nirmill.Model(quick_model(with_columns(OLD, instrument=["a"] * 76)))
    moved = nirmill.adjust(model, with_columns(crop(2022, 12, 19, bias=1), instrument=["b"] * 12))
    for year in (2020, 2022, 2030):
        errors, half, ok = read(moved, with_columns(crop(year, 60, 20, 1), instrument=["b"] * 60))
        assert ok.mean() > 0.9
        assert np.mean(np.abs(errors) < half) > 0.9
        assert np.median(half) < 1


def test_each_harvest_keeps_its_own_correction(adjusted):
    twice = nirmill.adjust(adjusted, crop(2023, 10, 9, bias=-0.7))
    np.testing.assert_allclose(read(twice, REST), read(adjusted, REST), atol=1e-9)
    assert abs(read(twice, crop(2023, 100, 10, bias=-0.7))[0].mean()) < 0.15


@pytest.mark.parametrize("mistype", [lambda value: 10 * value, lambda value: value + 3])
def test_a_mistyped_value_is_named_left_out_and_replaced_when_corrected(model, adjusted, mistype):
    protein = lab(CHECKS, "protein")
    protein[2] = mistype(protein[2])
    spoilt = nirmill.adjust(model, with_columns(CHECKS, protein=protein))
    assert any(CHECKS.samples[2] in note for note in spoilt.notes)
    assert rms(read(spoilt, REST)[0]) < 1.15 * rms(read(adjusted, REST)[0])
    assert (
        spoilt.card["targets"]["protein"]["range"] == adjusted.card["targets"]["protein"]["range"]
    )
    mended = nirmill.adjust(spoilt, CHECKS.take([2]))
    np.testing.assert_allclose(read(mended, REST), read(adjusted, REST), atol=1e-6)


def test_a_bias_that_a_new_harvests_interval_allows_is_not_taken_for_another_basis():
    def noisy(year, n, factor):
        scans = as_year(mixtures(n, year, prefix=str(year), lab_noise=0.9), year)
        return with_columns(scans, protein=factor * lab(scans, "protein"))

    model = nirmill.Model(quick_model(noisy(2020, 60, 1)))
    assert "2021" in nirmill.adjust(model, noisy(2021, 40, 1.14)).card["harvests"]
    with pytest.raises(nirmill.NirmillError, match="dry basis"):
        nirmill.adjust(model, as_year(noisy(2021, 40, 1.14), 2020))


def test_a_spiked_scan_teaches_nothing(model):
    spike = 0.05 * (AXIS_NM == 1200)
    spiked = CHECKS.values + np.outer(np.arange(12) == 4, spike)
    taught = nirmill.adjust(model, replace(CHECKS, values=spiked))
    assert any("spike" in note and CHECKS.samples[4] in note for note in taught.notes)
    assert not read(taught, replace(REST, values=REST.values + spike))[2].any()


def test_drift_on_a_known_harvest_corrects_every_harvest(model):
    corrected = nirmill.adjust(model, crop(2021, 15, 11, bias=0.8))
    for year in (2020, 2021, 2030):
        assert abs(read(corrected, crop(year, 100, 12, bias=0.8))[0].mean()) < 0.15


def test_a_transfer_keeps_what_was_learnt_and_can_be_adjusted_again(adjusted):
    def on_new_unit(scans):
        moved = replace(scans, values=1.03 * scans.values + 0.02 * np.sin(AXIS_NM / 90))
        return with_columns(moved, instrument=["new"] * len(scans))

    shared = crop(2021, 20, 13)
    moved = nirmill.transfer(adjusted, on_new_unit(shared), from_=shared)
    errors, half, ok = read(moved, on_new_unit(REST))
    assert np.mean(np.abs(errors) < half) > 0.9
    assert ok.mean() > 0.85
    assert rms(errors) < 1.5 * rms(read(adjusted, REST)[0])
    again = nirmill.adjust(moved, on_new_unit(crop(2023, 10, 14, bias=-0.7)))
    assert abs(read(again, on_new_unit(crop(2023, 100, 15, bias=-0.7)))[0].mean()) < 0.2
    np.testing.assert_allclose(read(again, on_new_unit(REST))[0], errors, atol=1e-9)


def test_validate_asks_for_an_adjustment_until_the_harvest_is_checked(model):
    first, later = crop(2024, 15, 16), crop(2024, 15, 17)
    assert nirmill.validate(model, first).advice["protein"] == "adjust"
    checked = nirmill.adjust(model, first)
    assert nirmill.validate(checked, later).advice["protein"] == "keep"
    with pytest.raises(nirmill.NirmillError, match="give new samples"):
        nirmill.validate(checked, first)


def test_a_new_harvest_shows_as_drift_until_it_is_learnt(model, adjusted):
    def drifts(model, scans):
        watch, found = DriftWatch(model.runtime), []
        for prediction in model.runtime.predict(scans.values, None, scans.columns["year"]):
            watch.add(prediction)
            found.append(watch.finding())
        return any(found)

    assert drifts(model, REST)
    assert not drifts(adjusted, REST)
    assert not drifts(model, crop(2022, 200, 18))


def test_selected_samples_teach_more_than_the_dullest(model):
    pool = REST.take(range(60))
    ranked = [
        pool.samples.index(it) for it in nirmill.select(model, pool, count=60, random=0).samples
    ]
    best, dullest = (
        rms(read(nirmill.adjust(model, pool.take(rows)), REST)[0])
        for rows in (ranked[:10], ranked[-10:])
    )
    assert best < dullest


@pytest.mark.parametrize("is_released", [False, True])
def test_an_ordered_bias_moves_every_reading_and_goes_on_record(
    command, adjusted, tmp_path, is_released
):
    path = RELEASED / "protein.onnx" if is_released else adjusted.save(tmp_path / "m.onnx")
    scans = write_table(tmp_path / "scans.csv", join([REST.take([0]), OLD.take([0])]))
    order = ("adjust", path, "--bias", "protein=-0.2", "-o", tmp_path / "n.onnx")
    assert "--why" in command.refused(*order)
    command(*order, "--why", "ring test")
    before, after = (rows(command("predict", it, scans)) for it in (path, tmp_path / "n.onnx"))
    for old, new in zip(before, after, strict=True):
        for name in ("protein", "protein_low", "protein_high"):
            assert float(new[name]) == pytest.approx(float(old[name]) - 0.2)
    card = json.loads(command("inspect", tmp_path / "n.onnx", "--json").stdout)
    assert (card["provenance"][-1]["why"], card["format"]) == ("ring test", 2 - is_released)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"bias": "fat=1"}, "not one of the targets"),
        ({"bias": "0.2"}, "which target"),
        ({"bias": "protein=0,2"}, "not a number"),
        ({"bias": "protein=nan"}, "whole calibration"),
        ({"bias": {"protein": 200}}, "whole calibration"),
        ({"bias": {"protein": 1}, "data": CHECKS}, "give either"),
        ({}, "give either"),
    ],
)
def test_a_senseless_order_is_refused(model, arguments, words):
    with pytest.raises(nirmill.NirmillError, match=words):
        nirmill.adjust(model, why="audit", **arguments)


def test_onnxruntime_alone_gives_the_wider_interval_unless_told_the_slot(adjusted):
    session = onnxruntime.InferenceSession(adjusted.content)
    scans, slot = REST.values[:5], adjusted.card["harvest_slots"]["slot_of"]["2022"]
    for year, inputs in (("2040", {}), ("2022", {"harvest": np.array(slot)})):
        (high,) = session.run(["high"], {"absorbance": scans, **inputs})
        expected = adjusted.predict(as_year(REST.take(range(5)), year))["protein_high"]
        np.testing.assert_allclose(high[:, 0], expected)


def test_damage_to_one_harvests_slot_fails_the_self_test(adjusted):
    proto = onnx.load_model_from_string(adjusted.content)
    tensor = next(it for it in proto.graph.initializer if it.name == "harvest.corrections")
    table = numpy_helper.to_array(tensor).copy()
    table[adjusted.card["harvest_slots"]["slot_of"]["2022"], -1] += 0.1
    tensor.CopyFrom(numpy_helper.from_array(table, tensor.name))
    with pytest.raises(ModelError, match="self-test"):
        Model(proto.SerializeToString())


def test_few_samples_get_wide_intervals_and_a_modest_rating():
    for seed in range(6):
        small = nirmill.Model(quick_model(mixtures(15, seed, lab_noise=0.15)))
        errors, half, _ = read(small, mixtures(100, 50, lab_noise=0.15))
        assert np.mean(np.abs(errors) < half) > 0.9
        assert small.card["targets"]["protein"]["validation"]["fit_for"] != "process control"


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
    model = ErrorModel(leverage, np.zeros(7), noise=1.0, reach=3.0)
    monkeypatch.setattr(conditioning._Process, "most_probable", lambda *_: np.array([2, 2, 0, 0.7]))
    prior = conditioning.Prior(Shift(1, 1, 1), Shift(1, 1, 1))
    learnt = conditioning.learn(model, prior, features[:12], shortfalls)
    peer = GaussianProcessRegressor(2 * kernels.DotProduct(0, "fixed"), alpha=0.7, optimizer=None)
    mean, spread = peer.fit(features[:12], shortfalls).predict(features[12:], return_std=True)
    np.testing.assert_allclose(features[12:] @ learnt.correction, mean)
    np.testing.assert_allclose(learnt.squared_width.variances(features[12:]), 9 * (spread**2 + 0.7))


def test_the_barley_of_2006_is_covered_and_then_learnt(shared):
    barley = pd.read_csv(shared / "data" / "harvests" / "barley.csv")
    known, new = barley[barley.year != 2006], barley[barley.year == 2006]
    model = nirmill.train(known, targets=["moisture"], folds=4)
    checks, rest = new[::3], new.drop(new.index[::3])
    errors = []
    for each in (model, nirmill.adjust(model, checks)):
        found = each.predict(rest)
        truth = rest.moisture.to_numpy()
        assert (found.status == "ok").mean() > 0.7
        assert ((found.moisture_low < truth) & (truth < found.moisture_high)).mean() > 0.85
        errors.append(rms(found.moisture.to_numpy() - truth))
    assert errors[1] < 0.6 * errors[0]


def test_the_scatter_of_repeats_needs_no_allowance_for_few_samples():
    def width_over_error(scans):
        card = Model(quick_model(scans)).card["targets"]["protein"]
        return card["validation"]["half_width"] / card["rmsecv"]

    repeated = mixtures(12, repeats=10, lab_noise=0)
    assert width_over_error(repeated) < 3 < width_over_error(mixtures(12, lab_noise=0.15))


def test_a_lucky_draw_of_fifteen_wheats_is_neither_trusted_nor_praised(shared):
    parts = [pd.read_csv(shared / "data" / "wheat" / f"{part}.csv") for part in ("train", "test")]
    wheat = pd.concat(parts).drop(columns=["year", "instrument"])
    few, others = (
        wheat.iloc[it] for it in np.split(np.random.default_rng(10).permutation(150), [15])
    )
    model = nirmill.train(few, targets=["protein"], method="pls", preprocess=["snv,d1:9"])
    card, found = model.card["targets"]["protein"], model.predict(others)
    truth = others.protein.to_numpy()
    assert rms(found.protein.to_numpy() - truth) > 4 * card["rmsecv"]
    assert ((found.protein_low < truth) & (truth < found.protein_high)).mean() > 0.75
    assert card["validation"]["fit_for"] not in ("process control", "quality control")


def test_a_model_of_format_1_takes_only_a_supported_line_and_a_transfer():
    old, scans = nirmill.load(RELEASED / "protein.onnx"), crop(2022, 30, 21)
    protein = lab(scans, "protein")
    with pytest.raises(nirmill.NirmillError, match="support no correction"):
        nirmill.adjust(old, scans)
    with pytest.raises(nirmill.NirmillError, match=scans.samples[0]):
        nirmill.adjust(old, with_columns(scans, protein=[10 * protein[0], *protein[1:]]))
    steeper = with_columns(scans, protein=1.4 * protein - 4.8)
    tilted = nirmill.adjust(old, steeper, slope=True)
    assert rms(read(tilted, steeper)[0]) < 0.6 * rms(read(old, steeper)[0])

    def on_new_unit(spectra):
        return replace(spectra, values=spectra.values + 0.02 * np.sin(AXIS_NM / 90))

    shared = crop(2022, 20, 22)
    moved = nirmill.transfer(tilted, on_new_unit(shared), from_=shared)
    np.testing.assert_allclose(
        read(moved, on_new_unit(steeper))[0], read(tilted, steeper)[0], atol=0.05
    )
    assert (moved.card["format"], "harvests" in moved.card) == (1, False)
