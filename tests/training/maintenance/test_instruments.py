"""One model file for several instruments."""

import os
from dataclasses import replace

import numpy as np
import onnx
import pytest

import nirmill
from nirmill_drivers.formats import join
from nirmill_training.maintenance.adjustment.instrument_biases import _posterior
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.metrics import rms
from tests.support.cli import rows
from tests.support.crops import CHECKS, OLD, REST, crop, read
from tests.support.deployment import CHECKOUT
from tests.support.models import AXIS_NM, lab, mixtures, quick_model, with_columns, write_table
from tests.support.units import far_off, on, unnamed

RELEASED = CHECKOUT / "tests/released"
SHARED, KNOWN = crop(2021, 5, 30), crop(2021, 200, 31)
B, C = {"high": 0.8, "noise": 0.1}, {"high": -0.5, "noise": 0.4}


@pytest.fixture(scope="module")
def single():
    return nirmill.Model(quick_model(on("a", OLD), ["protein", "moisture"]))


@pytest.fixture(scope="module")
def fleet(single):
    two = nirmill.transfer(single, on("b", SHARED, **B), from_=on("a", SHARED))
    more = crop(2021, 12, 32)
    return nirmill.transfer(two, on("c", more, **C), from_=on("b", more, **B))


def holds(model, scans, rmse):
    errors, half, ok = read(model, scans)
    assert rms(errors) < rmse
    assert ok.mean() > 0.85
    assert np.mean((np.abs(errors) < half)[ok]) > 0.88
    return np.median(half)


def same_readings(one, other, scans):
    columns = ["protein", "protein_low", "protein_high", "moisture", "status"]
    return one.predict(scans)[columns].equals(other.predict(scans)[columns])


def test_each_instrument_gets_its_own_correction_and_interval(single, fleet):
    assert fleet.card["instrument"] == ["a", "b", "c"]
    assert rms(read(single, on("b", KNOWN, **B))[0]) > 0.6
    first = holds(fleet, on("a", KNOWN), 0.22)
    assert holds(fleet, on("c", KNOWN, **C), 0.55) > holds(fleet, on("b", KNOWN, **B), 0.28) > first
    assert same_readings(fleet, single, on("a", join([KNOWN, REST])))


def test_scans_of_several_instruments_may_share_a_table(fleet):
    parts = [on("a", SHARED), on("b", SHARED, **B), on("c", SHARED, **C)]
    order = np.random.default_rng(0).permutation(15)
    apart = np.concatenate([fleet.predict(it).protein for it in parts])
    np.testing.assert_allclose(fleet.predict(join(parts).take(order)).protein, apart[order])


def test_an_unknown_or_unnamed_instrument_gives_no_pass(fleet):
    assert "not d;" in fleet.predict(on("d", SHARED)).reasons[0]
    nameless = unnamed(on("b", SHARED, **B))
    assert set(fleet.predict(nameless).status) == {"outlier"}
    assert fleet.predict(nameless, instrument="b").equals(fleet.predict(on("b", SHARED, **B)))
    with pytest.raises(nirmill.NirmillError, match="in a column 'instrument'"):
        nirmill.adjust(fleet, CHECKS)
    with pytest.raises(nirmill.NirmillError, match="those here are: a"):
        fleet.predict(on("a", SHARED), instrument="b")


def test_files_that_name_no_instrument_move_the_model(model):
    moved = nirmill.transfer(model, unnamed(far_off("b", SHARED)), from_=SHARED)
    holds(moved, unnamed(far_off("b", KNOWN)), 0.3)
    holds(moved, far_off("a station's serial", KNOWN), 0.3)
    both = nirmill.transfer(model, unnamed(far_off("b", SHARED)), from_=SHARED, instrument="b")
    holds(both, far_off("b", KNOWN), 0.3)
    assert same_readings(both, model, KNOWN)


@pytest.mark.parametrize("old_one_works", [True, False])
def test_another_axis_and_other_optics_keep_values_and_guards(
    command, single, tmp_path, old_one_works
):
    shared = SHARED if old_one_works else crop(2021, 10, 33)
    old = write_table(tmp_path / "old.csv", on("a", shared).take(np.arange(len(shared))[::-1]))
    new = write_table(tmp_path / "new.csv", far_off("b", shared))
    given = single.save(tmp_path / "m.onnx"), "--to", new, *["--from", old] * old_one_works
    protein, _ = rows(command("transfer", *given, "-o", tmp_path / "n.onnx"))
    moved, test = nirmill.load(tmp_path / "n.onnx"), far_off("b", KNOWN)
    half = holds(moved, test, 0.3)
    assert float(protein["half_width"]) == pytest.approx(half, rel=0.25)
    assert float(protein["bias"]) == pytest.approx(read(single, test)[0].mean(), abs=0.3)
    assert same_readings(moved, single, on("a", KNOWN))
    step, spike = 0.05 * (test.axis > 1300), 0.05 * np.eye(110)[45]
    faults = np.array([test.values[0] + step, test.values[0] + spike, np.full(110, 0.4)])
    found = moved.predict(replace(test.take(range(3)), values=faults))
    assert list(found.status) == ["outlier", "outlier", "invalid"]


def test_the_graph_reads_as_the_python_does_and_runs_without_nirmill(fleet):
    scans, opened = on("c", SHARED, **C), Fleet(StoredModel(fleet.content, fleet.runtime))
    row = opened.row("c")
    assert row.damping > 0
    reading = opened.read(scans.values, row)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnx.checker.check_model(fleet.content)
    session, given = onnxruntime.InferenceSession(fleet.content), {"absorbance": scans.values}
    value, high, distances = session.run(["value", "high", "distances"], given)
    np.testing.assert_allclose(value, reading.answers)
    np.testing.assert_allclose(distances, reading.distances)
    middle, plain = fleet.runtime.run(reading.standardised, ["value", "high"])
    added = row.squared_widths(reading.terms) + row.lab_widths[0]
    np.testing.assert_allclose((high - value) ** 2, (plain - middle) ** 2 + added)
    first = {"instrument": np.array(fleet.card["fleet"]["a"]["row"])}
    assert session.run(["value"], given | first)[0][:, 0] == pytest.approx(value[:, 0] - 0.5, abs=1)


def test_samples_that_are_few_or_alike_widen_the_interval(single):
    def half_width(shared):
        model = nirmill.transfer(single, on("b", shared, **C), from_=on("a", shared))
        return read(model, on("b", KNOWN, **C))[1].mean() / model.table.error[0]

    scores = single.runtime.run(KNOWN.values, ["scores"])[0]
    alike = np.argsort(np.square(scores - scores[0]).sum(axis=1))[:20]
    varied = half_width(KNOWN.take(range(20)))
    assert half_width(KNOWN.take(alike)) > 1.1 * varied
    assert half_width(KNOWN.take(range(5))) > 1.2 * varied


def test_select_chooses_shared_samples_that_stand_for_all(single):
    scans = on("a", OLD)
    scans = replace(scans, values=scans.values + np.outer(np.eye(76)[3], 0.1 * (AXIS_NM == 1200)))
    chosen = nirmill.select(single, scans, shared=5)
    protein = lab(chosen.scans, "protein")
    assert len(set(chosen.samples) - {scans.samples[3]}) == 5
    assert protein.mean() == pytest.approx(12, abs=0.7)
    assert protein.std(ddof=1) > 1


def test_mishaps_among_the_shared_samples_are_named_and_left_out(single):
    shared = crop(2021, 12, 34)
    new, protein = on("b", shared, **B), lab(shared, "protein")
    values, swapped = new.values.copy(), [protein.argmin(), protein.argmax()]
    spiked = min(set(range(12)) - set(swapped))
    values[swapped] = values[swapped[::-1]]
    values[spiked, 30] += 0.05
    moved = nirmill.transfer(single, replace(new, values=values), from_=on("a", shared))
    assert [it for it in (spiked, *swapped) if new.samples[it] not in str(moved.notes)] == []
    assert moved.table.samples[0] == 9
    holds(moved, on("b", KNOWN, **B), 0.28)


@pytest.mark.parametrize(
    ("new", "old", "message"),
    [
        (on("b", SHARED, axis_nm=AXIS_NM[10:]), on("a", SHARED), r"range='1050-1650'"),
        (on("b", SHARED.take(range(4))), on("a", SHARED), "b has 4 usable .* needs 5"),
        (on("b", crop(2021, 5, 35)), on("a", SHARED), "b has 0 usable"),
        (on("b", SHARED), on("c", SHARED), "own instrument, a, not from c"),
        (on("b", KNOWN.take(range(9))), None, "needs 10 lab values"),
        (replace(on("b", REST), samples=KNOWN.samples), on("a", KNOWN), "pair the same samples"),
    ],
)
def test_transfer_refuses_what_cannot_work(single, new, old, message):
    with pytest.raises(nirmill.NirmillError, match=message):
        nirmill.transfer(single, new, from_=old)


def test_ten_values_from_any_mix_check_a_harvest_for_all(fleet):
    mix = join([on("a", CHECKS.take(range(4))), on("b", CHECKS.take(range(4, 10)), **B)])
    checked = nirmill.adjust(fleet, mix)
    for scans, rmse in (
        (on("a", REST), 0.3),
        (on("b", REST, **B), 0.35),
        (on("c", REST, **C), 0.6),
    ):
        assert holds(checked, scans, rmse) < np.median(read(fleet, scans)[1])
        assert set(checked.predict(scans).new_harvest) == {"false"}
    later = nirmill.transfer(checked, on("d", SHARED, high=1), from_=on("a", SHARED))
    holds(later, on("d", REST, high=1), 0.35)
    assert same_readings(later, checked, join([on("a", REST), on("c", REST, **C)]))


def test_lab_values_show_an_instrument_that_has_drifted_from_the_others(fleet):
    mix = join([on("a", CHECKS), on("b", crop(2022, 8, 36, -0.3, 0.02), high=2.0, noise=0.1)])
    checked = nirmill.adjust(fleet, mix)
    assert "Instrument b differs from the others in 'protein'" in str(checked.notes)
    holds(checked, on("a", REST), 0.3)
    holds(checked, on("b", REST, high=2.0, noise=0.1), 0.35)


def test_a_harvest_is_not_counted_twice_on_an_instrument_that_lab_values_added(single):
    def harvest(n, seed):
        return crop(2022, n, seed, bias=0.5)

    two = nirmill.transfer(single, on("b", harvest(10, 37), **B))
    three = nirmill.transfer(two, on("c", SHARED, high=-1), from_=on("b", SHARED, **B))
    assert same_readings(three, single, on("a", REST))
    checked = nirmill.adjust(three, on("a", harvest(12, 38)))
    for scans in (
        on("a", harvest(99, 39)),
        on("b", harvest(99, 39), **B),
        on("c", harvest(99, 39), high=-1),
    ):
        assert abs(read(checked, scans)[0].mean()) < 0.2


def test_a_harvest_that_only_a_new_instrument_has_seen_stays_in_doubt_on_the_others(single):
    checked = nirmill.adjust(single, on("b", crop(2022, 12, 37, bias=0.3), **B))
    rest = crop(2022, 200, 39, bias=0.3)
    assert holds(checked, on("a", rest), 0.5) > 1.1 * holds(checked, on("b", rest, **B), 0.28)


def test_a_repaired_instrument_is_learnt_anew_and_its_old_lab_values_stay_right(fleet):
    checked = nirmill.adjust(fleet, on("b", CHECKS, **B))
    repaired = nirmill.transfer(checked, on("b", SHARED, high=-1), from_=on("a", SHARED))
    before, after = (it.predict(on("a", REST)) for it in (checked, repaired))
    assert after.protein.equals(before.protein)
    # Nothing says whether it had moved before it taught the harvest.
    assert (after.protein_high > before.protein_high + 0.5).all()
    more = crop(2022, 10, 40, -0.3, 0.02)
    again = nirmill.adjust(repaired, join([on("b", CHECKS, **B), on("a", more)]))
    assert holds(again, on("a", REST), 0.3) < 0.8
    holds(again, on("b", REST, high=-1), 0.35)
    dated = with_columns(on("b", REST, **B), date=["2022-09-01"] * 200)
    with pytest.raises(nirmill.NirmillError, match="before its instrument was last corrected"):
        nirmill.validate(again, dated)


def test_a_bias_by_order_moves_every_instrument_alike(fleet):
    raised, scans = nirmill.adjust(fleet, bias={"protein": 0.2}, why="lab"), on("c", SHARED, **C)
    np.testing.assert_allclose(raised.predict(scans).protein, fleet.predict(scans).protein + 0.2)


def test_validate_expects_each_instruments_own_error(fleet):
    found = nirmill.validate(fleet, on("c", KNOWN.take(range(40)), **C))
    assert found.advice["protein"] != "recalibrate"


def test_training_on_several_instruments_widens_the_noisy_ones_interval():
    model = nirmill.Model(quick_model(join([on("a", OLD), on("b", OLD), on("c", OLD, noise=0.6)])))
    noisy = holds(model, on("c", KNOWN, noise=0.6), 0.7)
    assert noisy > 1.2 * holds(model, on("a", KNOWN), 0.4)
    assert holds(model, unnamed(on("c", KNOWN, noise=0.6)), 0.7) == pytest.approx(noisy)


def test_twenty_instruments_do_not_double_the_file(single):
    others = [on(f"unit {n}", SHARED, **C) for n in range(19)]
    twenty = nirmill.transfer(single, others, from_=on("a", SHARED))
    assert len(twenty.card["instrument"]) == 20
    assert len(twenty.content) < 2 * len(single.content)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("name", ["protein", "moved"])
def test_released_files_take_another_instrument(release, name):
    old = nirmill.load(RELEASED / release / f"{name}.onnx")
    shared, test = mixtures(8, 41), mixtures(30, 42)
    own = next(iter(old.card["instrument"]), "a")
    both = nirmill.transfer(old, on("new", shared, high=1), from_=on(own, shared))
    before, after = old.predict(on(own, test)), both.predict(on("new", test, high=1))
    assert both.predict(on(own, test)).protein.equals(before.protein)
    np.testing.assert_allclose(after.protein, before.protein, atol=0.25)


def test_an_authenticity_model_keeps_its_verdicts_on_both_instruments():
    brand = nirmill.train_authenticity(on("a", mixtures(60)), name="brand")
    both = nirmill.transfer(brand, far_off("b", mixtures(10, 1)), from_=on("a", mixtures(10, 1)))
    genuine = mixtures(50, 2)
    fakes = replace(genuine, values=genuine.values + 0.03 * np.exp(-(((AXIS_NM - 1320) / 40) ** 2)))
    assert both.predict(on("a", genuine)).score.equals(brand.predict(on("a", genuine)).score)
    assert (both.predict(far_off("b", genuine)).verdict == "genuine").mean() > 0.8
    assert set(both.predict(far_off("b", fakes)).verdict) == {"suspect"}


def test_the_biases_equal_generalised_least_squares():
    rng = np.random.default_rng(0)
    states, periods = rng.integers(3, size=40), rng.integers(2, size=40)
    noises, known = rng.uniform(0.5, 2, 40), np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 2]])
    shortfalls = rng.normal(states + 5 * periods, np.sqrt(noises))
    means, covariance = _posterior(known, np.array([0.1]), states, periods, shortfalls, noises)
    prior, design = known + 0.1 * np.eye(3), np.eye(3)[states]
    total = design @ prior @ design.T + 1e8 * (periods == periods[:, None]) + np.diag(noises)
    gain = np.linalg.solve(total, design @ prior).T
    np.testing.assert_allclose(means, gain @ shortfalls, atol=1e-5)
    np.testing.assert_allclose(covariance, prior - gain @ design @ prior, atol=1e-5)


def test_one_lab_value_does_not_vouch_for_an_instrument_that_nothing_has_compared(model):
    inside = []
    for row in range(8):
        mix = join([on("a", CHECKS), on("b", crop(2022, 1, 60 + row, -0.3, 0.02), high=0.35)])
        checked = nirmill.adjust(model, mix)
        errors, half, _ = read(checked, on("b", REST, high=0.35))
        assert np.median(half) > 1.1 * np.median(read(checked, on("a", REST))[1])
        inside.append(np.mean(np.abs(errors) < half))
    assert np.mean(inside) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_of_upkeep_a_transfer_changes_no_other_reading(single, seed):
    rng, model, highs = np.random.default_rng(seed), single, {"a": 0.0}
    for step in range(6):
        known, samples = rng.choice(list(highs)), crop(2022, 10, 100 + 10 * seed + step, bias=0.3)
        if (way := rng.choice(["check", "shared", "lab"])) == "check":
            model = nirmill.adjust(model, on(known, samples, highs[known]))
            continue
        before, others = model, join([on(it, SHARED, high) for it, high in highs.items()])
        highs[name := f"u{step}"] = rng.normal(0, 1)
        old = on(known, samples, highs[known]) if way == "shared" else None
        model = nirmill.transfer(model, on(name, samples, highs[name]), from_=old)
        assert same_readings(model, before, others)
    for name, high in highs.items():
        holds(model, on(name, crop(2022, 300, 80, bias=0.3), high), 0.45)


def test_instruments_that_lab_values_added_in_one_harvest_do_not_confirm_each_other(single):
    def half_width(*added):
        model = single
        for seed, name in enumerate(added, 90):
            model = nirmill.transfer(model, on(name, crop(2022, 10, seed, bias=0.3)))
        checked = nirmill.adjust(model, on("b", crop(2022, 12, 99, bias=0.3)))
        return np.median(read(checked, on("a", crop(2022, 50, 80)))[1])

    assert half_width(*"bcde") == pytest.approx(half_width("b"), rel=0.03)
