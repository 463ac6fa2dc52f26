"""Intervals with a check and without one."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import numpy_helper

import nirmill
from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.harvest import When
from nirmill_drivers.formats import join
from nirmill_training.validation.metrics import rms
from tests.support.crops import OLD, REST, as_year, crop, read
from tests.support.models import (
    AXIS_NM,
    THIS_YEAR,
    mixtures,
    quick_model,
    with_columns,
)


def test_only_harvests_with_ten_samples_are_checked(model):
    assert model.card["harvests"] == ["2020", "2021"]
    years = ["2021", "2019", "2022", ""]
    table = model.predict(with_columns(OLD.take([0] * 4), year=years))
    assert table["harvest"].astype(str).tolist() == [*years[:3], THIS_YEAR]
    widths = (table["protein_high"] - table["protein_low"]).tolist()
    assert 1.2 * widths[0] < widths[1] == widths[2] == widths[3]
    assert table["protein"].nunique() == 1


def test_rows_without_a_year_check_nothing_unless_the_harvest_is_named():
    def trained(scans, **options):
        return nirmill.train(scans, "protein", method="pls", preprocess="snv", folds=3, **options)

    unnamed, named = trained(mixtures(20)), trained(mixtures(20), harvest=THIS_YEAR)
    assert (unnamed.card["harvests"], named.card["harvests"]) == ([], [THIS_YEAR])
    assert "name it with harvest=" in " ".join(unnamed.notes)
    wide, narrow = (read(it, mixtures(5, 1))[1] for it in (unnamed, named))
    assert (wide > 1.5 * narrow).all()
    partly = with_columns(mixtures(24), year=["2020"] * 12 + [""] * 12)
    assert trained(partly).card["harvests"] == ["2020"]


def test_a_harvest_can_be_checked_for_one_target_only():
    blanked = [""] * 30 + list(OLD.columns["moisture"][30:])
    model = Model(quick_model(with_columns(OLD, moisture=blanked), ["protein", "moisture"]))
    (prediction,) = model.predict(OLD.values[:1], None, [When("2020")])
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


def test_learning_a_harvest_does_not_open_its_guards_to_barley(shared):
    wheat, barley = (
        pd.read_csv(shared / "data" / "harvests" / f"{it}.csv").copy().assign(instrument="A")
        for it in ("wheat", "barley")
    )
    known, new = wheat[wheat.year != 2007], wheat[wheat.year == 2007]
    model = nirmill.train(known, targets=["protein"], method="pls", folds=4)
    # An instrument that these values add is allowed some noise of its own.
    for serial, most in (("A", 0), ("B", 12)):
        lab, rest, wrong = (
            it.assign(instrument=serial, year=2007) for it in (new[::6], new[1::2], barley)
        )
        adjusted = nirmill.adjust(model, lab)
        assert (adjusted.predict(rest).status == "ok").mean() > 0.9
        assert (adjusted.predict(wrong).status == "ok").sum() <= most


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
