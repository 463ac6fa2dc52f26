"""Ring tests and transfers before, during and after the check of a new harvest."""

from dataclasses import replace

import numpy as np
import pytest

import nirmill
from nirmill_agent.model.rating import USES, use_for
from nirmill_drivers.formats import join
from tests.support.crops import BRAN, CHECKS, OLD, REST, crop, read
from tests.support.deployment import CHECKOUT
from tests.support.models import AXIS_NM, THIS_YEAR, mixtures, quick_model, with_columns
from tests.support.units import on, unnamed

ADJUSTED_BY_0_2 = CHECKOUT / "tests/released/0.2.0-adjusted/adjusted.onnx"
HIGHS = {"a": 0, "b": 0, "c": 0.6}
# The calibration knows 2021, CHECKS are of 2022, and nothing checks 2023.
SHARED = {
    2021: crop(2021, 6, 50),
    2022: crop(2022, 6, 53, -0.3, 0.02),
    2023: crop(2023, 6, 54, 0.3, 0.05),
}
LOADS = {2021: crop(2021, 60, 51), 2022: REST.take(range(60)), 2023: crop(2023, 60, 60, 0.3, 0.05)}


def scanned(name, samples):
    return on(name, samples, HIGHS[name], noise=0.05)


def ring_test(model, samples):
    return nirmill.ring_test(model, [scanned(name, samples) for name in HIGHS]).corrected()


def transfer(model, samples):
    return nirmill.transfer(model, scanned("c", samples), from_=scanned("a", samples))


@pytest.fixture(scope="module")
def trained():
    """Instrument c has drifted since."""
    return nirmill.Model(quick_model(join([on(name, OLD, noise=0.05) for name in HIGHS])))


@pytest.fixture(scope="module")
def checked(trained):
    return nirmill.adjust(trained, scanned("a", CHECKS))


@pytest.mark.parametrize("year", SHARED)
@pytest.mark.parametrize("correct", [ring_test, transfer])
@pytest.mark.parametrize("stage", ["trained", "checked"])
def test_it_checks_no_harvest_and_undoes_no_correction(request, stage, correct, year):
    before = request.getfixturevalue(stage)
    after = correct(before, SHARED[year])
    assert after.card["checks"] == before.card["checks"]
    for loads in LOADS.values():
        sound, moved = scanned("a", loads), scanned("c", loads)
        assert after.predict(sound).equals(before.predict(sound))
        assert after.predict(moved).new_harvest.equals(before.predict(sound).new_harvest)
        (wanted, least, _), (errors, half, _) = read(before, sound), read(after, moved)
        assert errors.mean() == pytest.approx(wanted.mean(), abs=0.08)
        assert np.median(half) > 0.98 * np.median(least)


@pytest.mark.parametrize("teacher", "ac")
def test_a_harvest_can_be_checked_after_a_ring_test_on_its_samples(trained, teacher):
    after = nirmill.adjust(ring_test(trained, SHARED[2022]), scanned(teacher, CHECKS))
    for name in HIGHS:
        errors, half, ok = read(after, scanned(name, REST))
        assert abs(errors.mean()) < 0.1
        assert np.mean(np.abs(errors) < half) > 0.9
        assert ok.mean() > 0.85
        assert np.median(half) < 0.6


@pytest.mark.parametrize("year", [2022, 2023])
@pytest.mark.parametrize("correct", [ring_test, transfer])
def test_samples_of_an_unchecked_harvest_do_not_blind_the_guards(trained, correct, year):
    after, loads = correct(trained, SHARED[year]), scanned("c", LOADS[2021])
    assert read(after, loads)[2].mean() > 0.85
    assert not read(after, scanned("c", LOADS[year]))[2].any()
    for fault in (0.01 * (AXIS_NM == 1200), 0.01 * BRAN):
        assert not read(after, replace(loads, values=loads.values + fault))[2].any()


def test_it_does_not_renew_a_check_that_has_ended(trained):
    def dated(day, samples):
        return with_columns(samples, date=[day] * len(samples))

    checked = nirmill.adjust(trained, scanned("a", dated("2022-08-01", CHECKS)))
    after = ring_test(checked, dated("2023-02-01", SHARED[2022]))
    late = dated("2023-02-02", LOADS[2022])
    assert set(after.predict(scanned("c", late)).new_harvest) == {"true"}
    errors, half, _ = read(after, scanned("c", late))
    assert abs(errors.mean()) < 0.1
    assert np.median(half) > 0.98 * np.median(read(checked, scanned("a", late))[1])


@pytest.mark.parametrize("naming", [lambda scans: scans, unnamed], ids=["named", "unnamed"])
def test_a_harvest_that_the_drifted_instrument_taught_is_in_doubt_until_confirmed(trained, naming):
    after = ring_test(nirmill.adjust(trained, naming(scanned("c", CHECKS))), SHARED[2022])
    assert "intervals of harvest 2022 are wider" in str(after.notes)
    confirmed = nirmill.adjust(after, scanned("a", crop(2022, 10, 61, -0.3, 0.02)))
    for name in HIGHS:
        errors, half, _ = read(after, scanned(name, REST))
        assert np.mean(np.abs(errors) < half) > 0.9
        errors, half, _ = read(confirmed, scanned(name, REST))
        assert abs(errors.mean()) < 0.15
        assert np.median(half) < 0.7


def test_an_ordered_bias_on_a_released_file_outlasts_a_transfer_and_the_next_adjustment():
    old, shared = nirmill.load(ADJUSTED_BY_0_2), mixtures(8, 41)
    own = next(iter(old.card["instrument"]), "a")
    ordered = nirmill.adjust(old, bias={"protein": 0.5}, why="another lab")
    both = nirmill.transfer(ordered, on("new", shared, high=1), from_=on(own, shared))
    later, loads = nirmill.adjust(both, on(own, crop(2030, 1, 62))), on(own, crop(2031, 30, 63))
    np.testing.assert_allclose(read(later, loads)[0], read(ordered, loads)[0], atol=0.05)


@pytest.mark.parametrize("add", [nirmill.transfer, nirmill.adjust])
def test_no_pass_is_wrong_once_lab_values_of_a_new_harvest_have_added_an_instrument(add):
    both = add(nirmill.Model(quick_model(on("a", OLD))), scanned("c", CHECKS))
    compared = nirmill.ring_test(both, [scanned(name, SHARED[2022]) for name in "ac"])
    loads = join([scanned(name, it) for name in "ac" for it in LOADS.values()])
    for model in (both, compared.corrected()):
        errors, half, ok = read(model, loads)
        assert np.mean((np.abs(errors) < half)[ok]) > 0.9


def coverage(model, scans):
    errors, half, _ = read(model, scans)
    return np.mean(np.abs(errors) < half)


def test_a_new_instrument_is_no_surer_of_a_harvest_than_those_it_is_brought_to(trained):
    def harvest(n, seed):
        return crop(2024, n, seed, bias=0.25)

    doubted = ring_test(nirmill.adjust(trained, scanned("c", harvest(12, 70))), harvest(6, 71))
    by_lab = nirmill.transfer(doubted, on("d", harvest(10, 72), high=-0.5))
    by_scans = nirmill.transfer(by_lab, on("e", SHARED[2021], 1), from_=scanned("b", SHARED[2021]))
    loads = harvest(60, 73)
    assert coverage(by_scans, on("e", loads, 1)) > 0.9
    # The lab values of d were fitted under the doubted correction, so they do not confirm it.
    later = nirmill.adjust(by_scans, scanned("a", crop(2030, 1, 74)))
    assert coverage(later, scanned("b", loads)) > 0.9
    assert coverage(by_scans, on("d", LOADS[2021], high=-0.5)) > 0.9


@pytest.mark.parametrize("others", [0, 1])
def test_an_instrument_added_under_another_harvests_correction_allows_for_it(trained, others):
    model = trained
    for name in "x" * others:
        model = nirmill.transfer(model, on(name, crop(2024, 10, 75)))
    model = nirmill.adjust(model, scanned("a", crop(2022, 12, 76, bias=-0.9)))
    model = nirmill.transfer(model, on("d", crop(2024, 10, 77), high=0.5))
    assert coverage(model, on("d", LOADS[2021], high=0.5)) > 0.9


def test_a_bias_of_its_own_does_not_hide_that_an_instrument_had_moved(trained):
    mixed = nirmill.adjust(trained, [scanned(name, crop(2022, 10, 78)) for name in "ac"])
    alone = nirmill.adjust(mixed, scanned("c", crop(2024, 10, 79)))
    after = nirmill.ring_test(alone, [scanned(name, SHARED[2021]) for name in HIGHS], correct="c")
    assert after.corrected().card["fleet"]["c"]["moved"] == [pytest.approx(0.6, abs=0.1)]


def test_last_years_agreement_does_not_vouch_for_an_instrument_that_has_moved_since(trained):
    agreed = nirmill.adjust(trained, [on(name, crop(2022, 20, 82), noise=0.05) for name in "ac"])
    misled = nirmill.adjust(agreed, scanned("c", crop(2024, 12, 83)))
    assert coverage(ring_test(misled, SHARED[2021]), scanned("a", crop(2024, 60, 84))) > 0.9


def test_this_years_bias_of_an_instrument_is_not_taken_off_last_years_values(trained):
    earlier = nirmill.adjust(trained, on("c", crop(2022, 12, 85), noise=0.05))
    later = nirmill.adjust(earlier, [scanned(name, crop(2024, 12, 86)) for name in "ac"])
    errors, half, _ = read(later, scanned("a", crop(2022, 60, 87)))
    assert np.mean(np.abs(errors) < half) > 0.9
    assert abs(errors.mean()) < 0.45


def test_a_transfer_is_rated_by_the_interval_that_a_scan_gets_today():
    def rating(year):
        model = nirmill.Model(quick_model(on("a", with_columns(OLD, year=[year] * len(OLD)))))
        both = transfer(model, SHARED[2021])
        today = with_columns(LOADS[2021], year=[THIS_YEAR] * len(LOADS[2021]))
        spread = model.card["targets"]["protein"]["validation"]["lab_spread"]
        assert both.table.fit_for[0] == use_for(
            spread, np.median(read(both, scanned("c", today))[1])
        )
        return list(USES).index(both.table.fit_for[0])

    assert rating(2021) > rating(THIS_YEAR)


def test_lab_values_that_add_a_like_instrument_leave_its_guards_as_tight(trained):
    added = nirmill.transfer(trained, on("d", crop(2021, 30, 80), noise=0.05))
    odd = join([crop(2021, 10, 81, bran=it) for it in np.geomspace(2e-4, 1e-2, 40)])
    known, new = (read(added, on(name, odd, noise=0.05))[2].mean() for name in "ad")
    assert 0.2 < known < 0.8
    assert new == pytest.approx(known, abs=0.04)
