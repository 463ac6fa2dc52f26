"""The daemon with the drivers that mills use."""

import os

import pytest

from tests.support.cli import refused
from tests.support.nirscan_emulator import UartNirscan
from tests.support.station import toy_model, write_recording
from tests.support.tools import wait_until


def proteins(station):
    return [result["values"]["protein"]["value"] for result in station.messages()]


def test_a_nirscan_that_is_unplugged_mid_scan_comes_back_under_another_name(new_station, tmp_path):
    nirscan = UartNirscan(tmp_path / "dev")
    with nirscan.device:
        station = new_station(instrument={"driver": "nirscan", **nirscan.options}).start()
        station.ask("reference")
        nirscan.reflectance = 10**-0.6
        station.stop().configure(scan={"every_s": 0.01}).start().wait_for(lambda h: h["seq"])
        nirscan.fault = "unplug"
        seq = station.wait_for(lambda health: not health["instrument"]["connected"])["seq"]
        nirscan.reflectance = 10**-0.7
        nirscan.plug()
        station.wait_for(lambda health: health["seq"] > seq and not health["alarms"])
        values = proteins(station.stop())
    assert values == pytest.approx([12] * seq + [14] * (len(values) - seq), abs=0.01)


def test_a_watched_folder_gives_each_file_once_across_kills(new_station, mosquitto, subscriber):
    watching = {"driver": "folder", "path": "inbox", "settle_s": 0.1}
    station = new_station(mosquitto.url, instrument=watching, scan={"every_s": 0.05})
    (inbox := station.folder / "inbox").mkdir()
    write_recording(inbox / "many.csv", [10 + n / 100 for n in range(300)])
    (inbox / os.fsdecode(b"M\xfchle.csv")).write_text("not,a\nspectrum,at all\n")
    station.start().wait_for(lambda health: health["seq"])
    station.kill().start().wait_for(lambda health: health["seq"] >= 300)
    subscriber.wait_for("event", where=lambda event: "M?hle.csv" in event["message"])
    write_recording(inbox / "more.csv", [15])
    station.kill().start()
    wait_until(lambda: station.health()["seq"] > 300)
    values = proteins(station.stop())
    assert values == pytest.approx([10 + n / 100 for n in range(300)] + [15])

    (station.folder / "protein.onnx").write_bytes(toy_model(simulated=True))
    assert "simulated data" in refused("run", station.file)


def test_an_id_does_not_land_on_a_file_that_was_saved_before_it(new_station):
    watching = {"driver": "folder", "path": "inbox", "settle_s": 1, "ignore": ["sample"]}
    station = new_station(instrument=watching, scan={"every_s": 0.05})
    (inbox := station.folder / "inbox").mkdir()
    write_recording(inbox / "first.csv", [12])
    station.start().ask("label", sample="next truck")
    station.wait_for(lambda health: health["seq"])
    write_recording(inbox / "second.csv", [13])
    station.wait_for(lambda health: health["seq"] == 2)
    assert [result["sample"] for result in station.messages()] == ["first", "next truck"]


def test_a_simulated_instrument_starts_without_a_reference_alarm(new_station):
    station = new_station(instrument={"driver": "simulated"}).start()
    station.wait_for(lambda health: health["scanning"])
    assert "reference is missing" not in station.stop().log.read_text()


def test_a_file_in_place_of_the_data_folder_is_named(new_station):
    assert "cannot be the data folder" in refused("run", new_station(data_dir="scans.csv").file)
