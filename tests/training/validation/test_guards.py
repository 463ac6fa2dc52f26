"""What exported models say of scans that are not ordinary."""

from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest

import nirmill
from nirmill_agent.model import Model
from nirmill_drivers.simulator import MaterialName, simulate_table
from nirmill_training import PLS
from nirmill_training.model_file.writing import ExportError
from nirmill_training.tasks.regression.methods import METHODS
from tests.support.models import AXIS_NM, lab, mixtures, quick_model, study_of, with_columns

NEW = mixtures(200, seed=9)
CHANNELS = np.arange(len(AXIS_NM))
FAULTS = {
    "spike": lambda scans: scans + 0.01 * (CHANNELS == 40),
    "step": lambda scans: scans + 0.01 * (CHANNELS > 20),
    "white tile": lambda scans: np.random.default_rng(0).normal(0.01, 0.002, scans.shape),
    "reflectance": lambda scans: 10**-scans,
    "dim lamp": lambda scans: scans + 0.5,
    "twice the gain": lambda scans: 2 * scans,
    "overflow": lambda scans: 1e300 * scans,
}


@cache
def model_file(method):
    return quick_model(mixtures(50), method=method, intervals=6)


def statuses(model, scans):
    return np.array([prediction.status for prediction in model.predict(scans)])


@pytest.mark.parametrize("method", METHODS)
def test_ordinary_scans_are_ok_and_inside_their_intervals(method):
    model = Model(model_file(method))
    low, high = model.run(NEW.values, ("low", "high"))
    is_ok, truth = statuses(model, NEW.values) == "ok", lab(NEW, "protein")[:, None]
    assert is_ok.mean() > 0.9
    assert np.mean(((low <= truth) & (truth <= high))[is_ok]) > 0.88
    assert np.median(high - low) < 2


@pytest.mark.parametrize("method", METHODS)
def test_a_faulty_scan_is_never_ok(method):
    model = Model(model_file(method))
    for name, spoil in FAULTS.items():
        predictions = model.predict(spoil(NEW.values))
        assert all(each.status != "ok" and each.reasons for each in predictions), name


@pytest.mark.parametrize("method", METHODS)
def test_one_scan_alone_equals_itself_in_a_batch_and_the_graph_is_float64(method):
    model = Model(model_file(method))
    scans = np.vstack([NEW.values, np.full((100, len(AXIS_NM)), np.nan)])
    alone, batch = (model.run(each, ["value"])[0][0] for each in (scans[:1], scans))
    assert alone == pytest.approx(batch, rel=1e-9)
    proto = onnx.load_model_from_string(model_file(method))
    onnx.checker.check_model(proto, full_check=True)
    kinds = {tensor.data_type for tensor in proto.graph.initializer}
    assert kinds == {onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64}


@pytest.mark.parametrize("bad", [np.nan, np.inf, None])
def test_a_flat_or_non_finite_scan_is_invalid_in_the_graph_itself(bad):
    model = Model(model_file("ipls"))
    scan = np.full((1, 71), 0.1) if bad is None else np.where(CHANNELS == 0, bad, NEW.values[:1])
    (prediction,) = model.predict(scan)
    assert (prediction.status, prediction.values["protein"].value) == ("invalid", None)
    assert np.isnan(model.run(scan, ["value"])[0]).all()


def test_unusual_spectra_get_wider_intervals():
    odd = NEW.values + 0.001 * np.sin(CHANNELS)
    widths = [
        np.diff(Model(model_file("pls")).run(x, ("low", "high")), axis=0) for x in (NEW.values, odd)
    ]
    assert (widths[1] > widths[0]).all()


def test_the_range_has_a_margin_of_the_models_own_error():
    model = Model(model_file("pls"))
    card = model.card["targets"]["protein"]
    scan = NEW.values[[lab(NEW, "protein").argmax()]]
    protein_band = np.exp(-(((AXIS_NM - 1500) / 45) ** 2)) / 100
    predictions = model.predict(scan + np.linspace(-4, 4, 400)[:, None] * protein_band)
    for prediction in predictions:
        beyond = (prediction.values["protein"].value - card["range"][1]) / card["rmsecv"]
        assert ("protein is above the calibrated range" in prediction.reasons) == (beyond > 3)


@pytest.mark.parametrize("method", ["pls", "auto"])
def test_a_corrupt_scan_and_a_typo_are_named_and_do_no_harm(method):
    scans = mixtures(50)
    values, protein = scans.values.copy(), lab(scans, "protein")
    values[3], values[5, 0] = FAULTS["step"](values[3]) + 0.2 * (CHANNELS > 20), np.nan
    protein[7] *= 10
    spoilt = with_columns(replace(scans, values=values), protein=protein)
    model, clean = Model(quick_model(spoilt, method=method)), Model(model_file(method))
    assert sorted(model.card["training"]["left_out"]) == ["S003", "S005", "S007"]
    error, usual = (each.card["targets"]["protein"]["rmsecv"] for each in (model, clean))
    assert error < 1.5 * usual
    assert "ok" not in statuses(model, FAULTS["step"](NEW.values))


def test_an_export_that_differs_from_the_python_model_is_refused(monkeypatch):
    study = study_of(mixtures(30))
    honest = PLS.predict
    monkeypatch.setattr(PLS, "predict", lambda self, X: honest(self, X) + 1e-3)
    with pytest.raises(ExportError, match="does not equal the trained one"):
        study.export()


def test_many_spiked_training_scans_do_not_blind_the_guards():
    scans = mixtures(40)
    values = scans.values.copy()
    values[range(6), range(10, 70, 10)] += 0.05
    model = Model(quick_model(replace(scans, values=values)))
    assert sorted(model.card["training"]["left_out"]) == scans.samples[:6]
    assert "ok" not in statuses(model, FAULTS["spike"](NEW.values))


@pytest.mark.parametrize("method", ["pls", "auto"])
def test_noise_free_spectra_export(method):
    amounts = np.random.default_rng(0).uniform(1, 2, (30, 2))
    values = amounts @ np.array([np.sin(CHANNELS / 9), np.cos(CHANNELS / 5)]) / 10 + 1
    scans = with_columns(replace(mixtures(30), values=values), protein=amounts[:, 0])
    (prediction,) = Model(quick_model(scans, method=method, preprocess=["raw"])).predict(values[:1])
    assert prediction.values["protein"].value == pytest.approx(amounts[0, 0], rel=1e-3)


def test_noise_over_many_channels_is_not_taken_for_drift():
    table, later = (simulate_table(MaterialName.RICE, seed, 120) for seed in (0, 3))
    options = {"method": "pls", "preprocess": ["snv"], "folds": 3}
    model = nirmill.train(table, targets=["peak"], **options).runtime
    predictions = model.predict(later.absorbance(model.wavelengths_nm))
    assert np.mean([each.is_ordinary for each in predictions]) > 0.65
