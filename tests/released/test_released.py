"""What users stored with any release opens whole in this one."""

import csv
import io
import shutil
from pathlib import Path

import pytest

import nirmill
from tests.released.make import PASSWORD, first_certificate
from tests.support.cli import rows
from tests.support.models import lab, mixtures, with_columns, write_table
from tests.support.pages import Visitor

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/export.csv"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def assert_holds(found, path, rounded_by=0):
    """Later releases may add columns, and another processor may round otherwise."""
    expected = list(csv.DictReader(io.StringIO(path.read_text())))
    assert len(found) == len(expected) > 0
    for row, wanted in zip(found, expected, strict=True):
        for name, cell in wanted.items():
            if name not in ("reasons", "local_time") and row[name] != cell:
                assert float(row[name]) == pytest.approx(float(cell), rel=1e-6, abs=rounded_by), (
                    name
                )


def test_models_predict_as_they_did(command, stored):
    models = list(stored.glob("*.onnx"))
    assert len(models) >= 3
    for model in models:
        assert_holds(
            rows(command("predict", model, stored / "scans.csv")), model.with_suffix(".csv")
        )


def test_a_model_can_still_be_adjusted(command, stored):
    scans = mixtures(20, seed=7, prefix="L")
    table = write_table(stored / "lab.csv", with_columns(scans, protein=lab(scans, "protein") + 1))
    adjusting = "adjust", stored / "protein.onnx", "-o", stored / "n.onnx"
    if nirmill.load(stored / "protein.onnx").card["format"] == 1:
        assert "train it again" in command.refused(*adjusting, table)
        (correction,) = rows(command(*adjusting, "--bias", 1, "--why", "validation"))
    else:
        (correction,) = rows(command(*adjusting, table))
    assert float(correction["intercept"]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("folder", ["journal", "hub"])
def test_databases_export_as_they_did(command, stored, folder):
    assert_holds(rows(command("export", stored / folder, "--spectra")), stored / "export.csv")
    for lots in stored.glob("lots.csv"):
        assert_holds(rows(command("export", stored / folder, "--lots")), lots, rounded_by=5.1e-5)


def test_a_corrected_sample_can_still_be_traced(command, stored):
    assert "mistyped" in command("trace", stored / "journal", "00417").stdout


def test_a_station_and_a_hub_carry_on(stored, mosquitto, new_station, new_hub):
    station, hub = new_station(mosquitto.url), new_hub(mosquitto.url)
    shutil.copytree(stored / "journal", station.data)
    shutil.copytree(stored / "hub", hub.data)
    hub.start()
    station.start().scan()
    hub.wait_for(5)
    assert [row["sample"] for row in hub.export()] == ["00000", "00417", "00002", "00003", "00001"]
    for certificate in stored.glob("certificate.txt"):
        with Visitor(hub.serving()) as manager:
            manager.sign_in("manager", PASSWORD)
            assert first_certificate(manager) == certificate.read_text()
    for _ in stored.glob("journal/pushed.json"):
        assert station.health()["products"]["wheat"]["limits"] == {"protein": {"min": 10.5}}


def test_an_adjusted_model_keeps_its_samples_its_checks_and_its_ordered_bias(command):
    """It was trained on simulated scans of 2025, adjusted on twelve of 2026, and raised by 0.2."""
    folder = Path(__file__).parent / "0.2.0-adjusted"
    old, scans = nirmill.load(folder / "adjusted.onnx"), folder / "scans.csv"
    assert_holds(rows(command("predict", folder / "adjusted.onnx", scans)), folder / "adjusted.csv")
    new = nirmill.adjust(old, with_columns(mixtures(1, seed=9), year=[2027]))
    assert (new.table.n[0], new.card["harvests"]) == (12, ["2025", "2026"])
    before, after = old.predict(scans), new.predict(scans)
    assert after.protein.tolist() == pytest.approx(before.protein.tolist(), abs=0.02)
    assert after.new_harvest.equals(before.new_harvest)
