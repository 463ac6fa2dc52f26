"""What ``adjust`` learns of a harvest."""

from dataclasses import replace

import numpy as np
import pytest

import nirmill
from nirmill_agent.model.drift import DriftWatch
from nirmill_agent.model.harvest import When
from nirmill_drivers.formats import join
from nirmill_training.validation.metrics import rms
from tests.support.crops import BRAN, CHECKS, OLD, REST, as_year, crop, read
from tests.support.models import (
    AXIS_NM,
    THIS_YEAR,
    lab,
    mixtures,
    quick_model,
    with_columns,
)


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
    assert first.card["instrument"] == both.card["instrument"] == ["a", "b"]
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
        for prediction in model.runtime.predict(
            scans.values, None, list(map(When, scans.columns["year"]))
        ):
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


def test_a_few_values_each_of_two_harvests_move_no_reading(model):
    few = nirmill.adjust(model, join([crop(2026, 4, 30, 0.8), crop(2027, 4, 31, 0.8)]))
    for scans in (OLD, crop(2026, 5, 32)):
        assert few.predict(scans).equals(model.predict(scans))


@pytest.mark.parametrize("scans", [REST, as_year(REST, 2030), OLD], ids=["own", "next", "old"])
def test_an_ordered_bias_outlasts_other_lab_values_and_its_own_sent_again(adjusted, scans):
    ordered = nirmill.adjust(adjusted, bias={"protein": 0.5}, why="ring test")
    later = nirmill.adjust(ordered, join([CHECKS, crop(2023, 1, 33)]))
    np.testing.assert_allclose(read(later, scans)[0], read(adjusted, scans)[0] + 0.5, atol=1e-6)


@pytest.mark.parametrize("is_dated", [False, True])
def test_the_latest_correction_is_not_the_last_in_the_alphabet(model, is_dated):
    spring, autumn = crop("spring 2026", 10, 34, 0.6), crop("autumn 2026", 10, 35, -0.6)
    batches = [spring, autumn]
    if is_dated:
        batches = [
            with_columns(autumn, date=["2026-10-01"] * 10),
            with_columns(spring, date=["2026-04-01"] * 10),
        ]
    both = nirmill.adjust(nirmill.adjust(model, batches[0]), batches[1])
    assert abs(read(both, crop(2030, 100, 36, -0.6))[0].mean()) < 0.2


def test_values_without_a_harvest_or_date_correct_but_check_nothing(model):
    unnamed, today = as_year(CHECKS, ""), as_year(REST, "")
    corrected, checked = (nirmill.adjust(model, unnamed, harvest=it) for it in (None, THIS_YEAR))
    np.testing.assert_allclose(read(corrected, today)[0], read(checked, today)[0])
    assert [set(it.predict(today).new_harvest) for it in (corrected, checked)] == [
        {"true"},
        {"false"},
    ]
    assert "name it with harvest=" in " ".join(corrected.notes)


@pytest.mark.parametrize("harvest", ["", "winter", "2026"])
def test_a_check_in_january_ends_before_august_and_ten_new_values_renew_it(model, harvest):
    def on(day, scans):
        return with_columns(as_year(scans, harvest), date=[day] * len(scans))

    def covers(model, day):
        return model.predict(on(day, REST.take([0]))).new_harvest[0] == "false"

    january = nirmill.adjust(model, on("2026-01-10", crop(0, 10, 37, 0.6)))
    assert (covers(january, "2026-03-01"), covers(january, "2026-08-20")) == (True, False)
    august = on("2026-08-10", crop(0, 10, 38, -0.6))
    assert not covers(nirmill.adjust(january, august.take(range(6))), "2026-08-20")
    renewed = nirmill.adjust(january, august)
    assert covers(renewed, "2026-08-20")
    assert abs(read(renewed, on("2026-08-20", crop(0, 100, 39, -0.6)))[0].mean()) < 0.15
