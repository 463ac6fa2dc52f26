"""``ring-test``"""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import nirmill
from nirmill_drivers.formats import join
from tests.support.cli import rows
from tests.support.crops import OLD, crop, read
from tests.support.models import grains, lab, quick_model, with_columns, write_table
from tests.support.units import far_off, on, unnamed

RING, KNOWN = crop(2021, 6, 50), crop(2021, 100, 51)


@pytest.fixture(scope="module")
def fleet():
    return nirmill.Model(quick_model(join([on(name, OLD, noise=0.05) for name in "abcd"])))


def ring(samples=RING, **highs):
    return join([on(name, samples, highs.get(name, 0), noise=0.05) for name in "abcd"])


def test_instruments_that_agree_need_nothing(command, fleet, tmp_path):
    given = fleet.save(tmp_path / "m.onnx"), write_table(tmp_path / "ring.csv", ring())
    done = command("ring-test", *given, "-o", tmp_path / "n.onnx")
    assert [row["advice"] for row in rows(done)] == ["keep"] * 4
    assert "nothing to correct" in done.stderr
    assert not (tmp_path / "n.onnx").exists()


def test_the_figures_equal_those_worked_out_from_the_readings(fleet):
    readings = fleet.predict(ring(c=0.6)).protein.to_numpy().reshape(4, -1)
    found = nirmill.ring_test(fleet, ring(c=0.6)).table.set_index("instrument")
    gaps = readings[2] - readings[[0, 1, 3]].mean(axis=0)
    assert (found.bias["c"], found.sd["c"]) == pytest.approx((gaps.mean(), stats.tstd(gaps)))
    assert found.bias["a"] == pytest.approx(np.mean(readings[0] - readings[[1, 3]]))
    assert found.reproducibility["a"] == pytest.approx(np.sqrt(stats.tvar(readings, axis=0).mean()))


def test_it_corrects_the_one_that_is_off_and_adds_a_new_one(command, fleet, tmp_path):
    files = [
        write_table(tmp_path / f"{n}.csv", it)
        for n, it in enumerate([ring(c=0.6), far_off("e", RING)])
    ]
    given = "ring-test", fleet.save(tmp_path / "m.onnx"), *files
    assert "give -o" in command(*given).stderr
    found = rows(command(*given, "-o", tmp_path / "n.onnx"))
    assert [row["advice"] for row in found] == ["keep", "keep", "correct", "keep", "add"]
    corrected = nirmill.load(tmp_path / "n.onnx")
    for scans in (on("c", KNOWN, 0.6), far_off("e", KNOWN)):
        errors, _, ok = read(corrected, scans)
        assert (abs(errors.mean()) < 0.12, ok.mean() > 0.85) == (True, True)
    assert corrected.predict(on("a", KNOWN)).equals(fleet.predict(on("a", KNOWN)))
    others = crop(2021, 6, 52)
    again = nirmill.ring_test(corrected, [ring(others, c=0.6), far_off("e", others)])
    assert set(again.advice.values()) == {"keep"}


def test_of_two_it_says_that_it_cannot_tell_which_has_moved(fleet):
    pair = join([on("a", RING), on("b", RING, 0.6)])
    found = nirmill.ring_test(fleet, pair)
    assert len(found.to_correct) == 1
    assert "No other instrument confirms" in str(found.notes)
    for name in "ab":
        assert nirmill.ring_test(fleet, pair, correct=name).to_correct == [name]


def test_it_names_mixed_up_samples_and_their_instrument(fleet):
    scans, protein = ring(), lab(RING, "protein")
    swapped = 6 + np.array([protein.argmin(), protein.argmax()])
    values = scans.values.copy()
    values[swapped] = values[swapped[::-1]]
    found = nirmill.ring_test(fleet, replace(scans, values=values))
    assert found.mixed_up == {scans.samples[row]: ["b"] for row in swapped}
    assert (set(found.table.samples), found.to_correct) == ({4}, [])


@pytest.mark.parametrize("column", ["date", "test"])
def test_earlier_tests_give_the_trend(fleet, column):
    def test(month, high):
        days = [f"2021-{month:02}-{day:02}" for day in (1, 2, 8, 15) for _ in range(6)]
        return with_columns(ring(b=high), **{column: days if column == "date" else [month] * 24})

    found = nirmill.ring_test(fleet, [test(4, 0), test(5, 0.3), test(6, 0.6)]).table
    assert found.test.nunique() == 3
    trends = found.dropna(subset="advice").set_index("instrument").trend
    assert (trends["b"], trends["a"]) == pytest.approx((0.3, 0), abs=0.06)


def test_a_model_that_names_no_instrument_is_tied_to_those_compared(model):
    corrected = nirmill.ring_test(model, ring(d=1)).corrected()
    assert corrected.card["instrument"] == list("abcd")
    assert abs(read(corrected, on("d", KNOWN, 1))[0].mean()) < 0.12


@pytest.mark.parametrize(
    ("scans", "message"),
    [
        (unnamed(ring()), "must name its instrument"),
        (on("a", RING), "needs 3 samples under the same ids"),
        (ring(RING.take([0, 1])), "needs 3 samples"),
        (join([on("a", RING), on("b", crop(2021, 6, 53))]), "needs 3 samples"),
    ],
)
def test_it_refuses_scans_that_compare_nothing(fleet, scans, message):
    with pytest.raises(nirmill.NirmillError, match=message):
        nirmill.ring_test(fleet, scans)


def test_unknown_instruments_are_compared_but_not_added(fleet):
    found = nirmill.ring_test(fleet, [on("x", RING), on("y", RING, 0.5)])
    assert found.table.bias.tolist() == pytest.approx([-0.5, 0.5], abs=0.1)
    with pytest.raises(nirmill.NirmillError, match="nothing to correct"):
        found.corrected()


def test_among_three_samples_a_mix_up_leaves_none_to_trust(fleet):
    protein = lab(RING, "protein")
    three = RING.take(np.argsort(protein)[[0, 3, 5]])
    swapped = replace(on("b", three), samples=three.samples[::-1])
    with pytest.raises(nirmill.NirmillError, match=f"mixed up: {', '.join(three.samples)}"):
        nirmill.ring_test(fleet, [on("a", three), swapped])


def test_train_takes_one_instrument_of_a_table():
    options = {"method": "pls", "preprocess": "snv", "folds": 3, "instrument": "b"}
    model = nirmill.train(ring(KNOWN), "protein", **options)
    assert (model.card["instrument"], model.card["training"]["scans"]) == (["b"], 100)


def test_an_identity_model_takes_a_new_instrument():
    sizes = {"wheat": 25, "barley": 25}
    model = nirmill.train_identity(on("a", grains(sizes)), "label", folds=3, preprocess="snv")
    shared, test = grains({"wheat": 3, "barley": 3}, 1), grains(sizes, 2)
    found = nirmill.ring_test(model, [on("a", shared), far_off("b", shared)])
    assert found.advice == {"a": "keep", "b": "add"}
    named = found.corrected().predict(far_off("b", test))
    assert (named.status == "ok").mean() > 0.85
    assert list(named.identity) == list(test.columns["label"])
