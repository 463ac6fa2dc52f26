"""A station left alone with an instrument that gives counts, and that sometimes fails."""

import os
import time

import numpy as np
import pytest

from nirmill_drivers.errors import NirmillError
from tests.support.cli import refused
from tests.support.models import mixtures, write_table
from tests.support.station import nirmill_after, toy_model
from tests.support.tools import free_port, wait_until

PRESENCE = {"trigger": "presence", "every_s": 0.005}


def protein(result):
    return result["values"]["protein"]


def show(station, window):
    """Put something on the window, and wait until the station has had a good look."""
    station.on_bench(window=window)
    reads = station.folder / "reads"
    counts = set()
    wait_until(lambda: counts.add(reads.read_text()) or len(counts) > 6, "several reads")


@pytest.fixture
def station(new_station):
    return new_station().on_bench().start().take_references()


def test_references_are_needed_survive_a_restart_and_belong_to_one_setup(new_station, command):
    station = new_station().on_bench(window=12).start()
    result = station.scan()
    assert (result["status"], protein(result)["value"]) == ("invalid", None)
    assert "take the dark reference" in station.alarms()["reference"]
    assert "dark reference first" in command.refused("reference", station.file)
    command("reference", station.on_bench().file, "--dark")
    assert "100%" in command("reference", station.file).stdout
    assert station.alarms() == {}
    first = station.on_bench(window=12).scan()
    assert (first["status"], protein(first)["value"]) == ("ok", pytest.approx(12))
    assert station.kill().start().scan()["reference"] == first["reference"]
    for change in ({"gain": 2}, {"serial": "B2"}):
        assert station.kill().on_bench(window=12, **change).start().scan()["status"] == "invalid"


def test_an_old_or_drifted_reference_gives_a_value_but_no_pass(station):
    result = station.on_bench(window=13, temperature_c=55).scan()
    assert (result["status"], protein(result)["limit"]["outcome"]) == ("outlier", "inconclusive")
    assert "temperature moved" in result["reasons"][0]
    station.wait_for(lambda h: {a["code"] for a in h["alarms"]} == {"reference", "temperature"})
    assert station.on_bench(window=13).scan()["status"] == "ok"
    result = station.stop().configure(references={"max_age_s": 0.1}).start().scan()
    assert (result["status"], protein(result)["value"]) == ("outlier", pytest.approx(13))
    assert "has expired" in station.alarms()["reference"]


def test_bad_light_gives_no_value_and_an_alarm(station):
    for bench, cause in [
        ({"window": 12, "saturated": True}, "saturated"),
        ({"window": 12, "lamp": 0.01}, "too little light"),
        ({"window": "empty"}, "too little light"),
        ({"window": "white"}, "white tile"),
    ]:
        result = station.on_bench(**bench).scan()
        assert (result["status"], protein(result)["value"]) == ("invalid", None)
        assert cause in result["reasons"][0]
        assert cause in station.alarms()["light"]
    assert station.on_bench(window=12).scan()["status"] == "ok"
    assert station.alarms() == {}


def test_an_implausible_white_is_refused_and_the_lamp_is_trended(station, command):
    good = station.on_bench(window=12).scan()["reference"]
    for bench in ({"window": 0.2}, {"lamp": 0.8}, {"lamp": 1.3}, {"saturated": True}, {"lamp": 0}):
        with pytest.raises(NirmillError, match="white reference was refused"):
            station.on_bench(**bench).ask("reference")
    assert station.on_bench(window=12).scan()["reference"] == good
    for lamp in (0.92, 0.85, 0.78):
        station.on_bench(lamp=lamp).ask("reference")
    assert station.health()["instrument"]["lamp_level"] == pytest.approx(0.78)
    assert "a new lamp" in station.alarms()["lamp"]
    command("reference", station.on_bench(lamp=1.1).file, "--new-lamp")
    assert (station.health()["instrument"]["lamp_level"], station.alarms()) == (1, {})


def test_the_check_cell_is_charted_and_a_new_lamp_restarts_the_chart(station):
    for noise in np.random.default_rng(0).normal(0, 0.01, 11):
        assert station.on_bench(window=12 + noise).scan(check=True)["kind"] == "check"
    assert station.health()["check_cell"]["deviation"] < 1
    assert "action limit" in station.on_bench(window=12.3).ask("scan", check=True)["message"]
    assert "check_cell" in station.kill().start().alarms()
    station.on_bench().ask("reference", new_lamp=True)
    assert (station.health()["check_cell"], station.alarms()) == (None, {})


def test_repeats_are_averaged_and_their_spread_is_checked(new_station):
    station = new_station(scan={"trigger": "command", "repeats": 3})
    station.on_bench().start().take_references()
    result = station.on_bench(window=[12.0, 12.1, 12.2]).scan()
    assert (result["status"], protein(result)["value"]) == ("ok", pytest.approx(12.1))
    result = station.on_bench(window=[12.0, 12.1, 13.0]).scan()
    assert (result["status"], protein(result)["limit"]["outcome"]) == ("outlier", "inconclusive")
    assert "repeats differ" in result["reasons"][0]


def test_presence_reports_each_settled_sample_once_also_across_a_restart(new_station):
    station = new_station(scan=PRESENCE).on_bench().start().take_references()
    for window in ("white", "empty", [9, 11, 13]):
        show(station, window)
    assert station.health()["seq"] == 0
    station.ask("label", sample="A")
    show(station, 12)
    station.kill().start()
    for window in (12, "empty", 13):
        show(station, window)
    with pytest.raises(NirmillError, match="came after the sample"):
        station.ask("label", sample="late")
    for window in ("empty", 14):
        show(station, window)
    found = [(row["sample"], round(float(row["protein_nir"]))) for row in station.export()]
    assert found == [("A", 12), ("", 13), ("", 14)]
    station.stop().configure(scan={**PRESENCE, "stuck_s": 0.05}).start()
    wait_until(lambda: "stuck" in station.alarms())


def test_barcodes_choose_product_and_id_and_an_unused_id_expires(new_station, command):
    reader, port = os.openpty()
    products = {name: {"models": ["protein.onnx"]} for name in ("wheat", "durum")}
    station = new_station(products=products, barcode={"port": os.ttyname(port)}).start()
    assert "no product is selected" in command.refused("scan", station.file)
    # Opening the port discards what came before, and the station may not have opened it yet.
    station.wait_for(lambda health: os.write(reader, b"PRODUCT:DURUM\r\n") and health["product"])
    os.write(reader, b"00417\r\n")
    station.wait_for(lambda health: health["sample"])
    first, second = station.scan(), station.scan()
    assert (first["product"], first["sample"], second["sample"]) == ("durum", "00417", "00002")
    os.close(reader)
    os.close(port)
    wait_until(lambda: "barcode" in station.alarms())
    station.kill().configure(scan={"trigger": "command", "id_expires_s": 0.1}).start()
    station.ask("label", sample="stale")
    time.sleep(0.15)
    result = station.scan()
    assert (result["product"], result["sample"]) == ("durum", "00001")


def test_the_station_outlives_an_absent_faulty_or_hung_instrument(new_station):
    station = new_station(scan={"every_s": 0.02, "timeout_s": 0.5})
    assert "port is gone" in station.on_bench(fault="unplugged").start().alarms()["instrument"]
    station.on_bench().take_references()
    for fault, cause in [("partial", "partial"), ("bug", "ZeroDivision"), ("hang", "no answer")]:
        station.on_bench(window=12, fault=fault)
        wait_until(lambda cause=cause: cause in station.alarms().get("instrument", ""), fault)
        seq = station.health()["seq"]
        station.on_bench(window=12)
        station.wait_for(lambda health, seq=seq: health["seq"] > seq and not health["alarms"])
    values = [float(row["protein_nir"]) for row in station.export() if row["status"] != "invalid"]
    assert values == pytest.approx([12] * len(values))
    station.on_bench(fault="hang").wait_for(lambda health: health["alarms"])
    station.stop()


def test_a_model_of_another_instrument_gives_no_pass(new_station):
    station = new_station().on_bench()
    (station.folder / "protein.onnx").write_bytes(toy_model(instrument=["B7"]))
    result = station.start().take_references().on_bench(window=13).scan()
    assert (result["status"], protein(result)["limit"]["outcome"]) == ("outlier", "inconclusive")
    assert "transfer it" in station.alarms()["model_misfit"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [({"simulated": True}, "simulated data"), ({"axis_nm": np.linspace(900, 2500, 9)}, "cover")],
)
def test_a_model_that_cannot_serve_the_instrument_stops_the_start(new_station, model, cause):
    station = new_station()
    (station.folder / "protein.onnx").write_bytes(toy_model(**model))
    assert cause in refused("run", station.file)


def test_a_simulated_instrument_renews_its_own_references_and_says_what_it_is(new_station, command):
    station = new_station(instrument={"driver": "simulated"}, references={"max_age_s": 0.3})
    model = toy_model(simulated=True, axis_nm=np.linspace(1200, 1600, 9))
    (station.folder / "protein.onnx").write_bytes(model)
    first = station.start().scan()
    assert first["simulated"]
    assert protein(first)["value"] > 0
    wait_until(lambda: station.scan()["reference"] != first["reference"])
    assert "SIMULATED" in command("status", station.file).stdout


def test_an_authenticity_model_runs_beside_a_regression_and_is_traced(new_station, command):
    station = new_station(products={"wheat": {"models": ["protein.onnx", "brand-a.onnx"]}})
    genuine = write_table(station.folder / "genuine.csv", mixtures(60))
    command(
        "train-authenticity", genuine, "--method", "gauss", "-o", station.folder / "brand-a.onnx"
    )
    result = station.start().scan()
    assert result["authenticity"]["brand-a"]["verdict"] == "suspect"
    assert protein(result)["value"] == pytest.approx(12)
    assert station.export()[0]["brand-a_verdict"] == "suspect"
    assert command("trace", station.data, "00001").stdout.count("agrees") == 2


def test_an_alarm_that_a_restart_ends_is_recorded_as_cleared(new_station, mosquitto, subscriber):
    station = new_station(f"mqtt://127.0.0.1:{free_port()}").start()
    wait_until(lambda: "broker" in station.alarms())
    impatient = nirmill_after(
        "from nirmill_agent.station import alarms; alarms._RAISED_AGAIN_S = 0"
    )
    station.kill().configure(mqtt={"url": mosquitto.url}).start(impatient)
    [cleared] = subscriber.wait_for("event", where=lambda event: event["kind"] == "cleared")
    assert (cleared["code"], cleared["problem"]["code"]) == ("broker", "ended")
