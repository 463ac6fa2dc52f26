"""``nirmill doctor`` on sound and on faulty stations, running and stopped."""

import os
import re
import signal
import socket
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pytest

from nirmill_agent.station.config.settings import load_config
from nirmill_agent.station.doctor import checkup, computer
from nirmill_agent.station.doctor.findings import check
from nirmill_drivers.errors import NirmillError
from tests.support.cli import NIRMILL
from tests.support.nirone_emulator import Nirone
from tests.support.nirscan_emulator import UartNirscan
from tests.support.station import toy_model
from tests.support.tools import free_port, wait_until

TOPICS = {"runtime", "configuration", "daemon", "instrument", "models", "broker", "disk", "clock"}
TOPICS |= {"receipts"}
BEYOND_NM = np.linspace(1900, 2400, 50)


def doctor(station):
    """Return the command's findings as {topic: (outcome, text)}, and check its exit status."""
    done = subprocess.run(
        [*NIRMILL, "doctor", station.file],
        capture_output=True,
        text=True,
        env=os.environ | station.environment,
        timeout=120,
    )
    assert "Traceback" not in done.stderr
    lines = [re.fullmatch(r"(\w+) +(.{13}) (.*)", line) for line in done.stdout.splitlines()]
    findings = {line[2].strip(): (line[1], line[3]) for line in lines}
    assert done.returncode == bool(failures(findings)), done.stderr
    return findings


def examined(station):
    return {topic: (outcome, text) for outcome, topic, text in checkup.examine(station.file)}


def failures(findings):
    return {topic: text for topic, (outcome, text) in findings.items() if outcome == "FAILED"}


def snapshot(folder):
    return {path: path.stat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


def test_a_sound_station_passes_and_nothing_is_stored(new_station, mosquitto, subscriber):
    station = new_station(mosquitto.url)
    before = snapshot(station.folder)
    findings = doctor(station)
    assert findings.keys() == TOPICS
    assert not failures(findings)
    assert findings["instrument"] == ("ok", "replay, 950-1650 nm")
    assert findings["models"][0] == findings["broker"][0] == "ok"
    assert snapshot(station.folder) == before
    assert not subscriber.messages()

    station.start().scan()
    before = snapshot(station.stop().folder)
    assert not failures(doctor(station))
    assert snapshot(station.folder) == before


def test_a_running_station_keeps_its_instrument_and_broker(new_station, mosquitto, subscriber):
    station = new_station(mosquitto.url).on_bench().start()
    assert "take the dark reference" in failures(doctor(station))["reference"]

    station.take_references().wait_for(lambda health: not health["alarms"])
    reads = (station.folder / "reads").read_text()
    findings = doctor(station)
    assert not failures(findings)
    assert findings["daemon"][1].startswith("running")
    assert findings["instrument"] == ("ok", "bench B1, 950-1650 nm")
    assert (station.folder / "reads").read_text() == reads
    assert [status["status"] for status in subscriber.payloads("status")] == ["online"]

    (station.folder / "protein.onnx").write_bytes(toy_model(axis_nm=BEYOND_NM))
    assert "1900-2400 nm is needed" in failures(doctor(station))["models"]


def test_every_fault_is_reported_in_one_run(new_station):
    station = new_station(
        f"mqtt://127.0.0.1:{free_port()}",
        instrument={"driver": "nirscan", "port": "absent"},
        barcode={"port": "absent"},
        data_dir="scans.csv/data",
    )
    (station.folder / "protein.onnx").write_bytes(toy_model()[:200])
    failed = failures(doctor(station))
    assert failed.keys() == {"instrument", "barcode", "models", "broker", "disk"}
    assert "check the cable" in failed["instrument"]
    assert "that the broker runs" in failed["broker"]
    assert "set another data_dir" in failed["disk"]


def test_a_wrong_key_is_named_and_the_computer_is_still_checked(new_station):
    findings = doctor(new_station(scan={"evry_s": 1}))
    assert "scan.evry_s" in failures(findings)["configuration"]
    assert findings["runtime"][0] == "ok"
    assert findings["models"][0] == "skipped"


def test_a_broken_runtime_is_a_finding(new_station):
    # Without a model to go by, the toy scans do not show that they are absorbance.
    recording = {"driver": "replay", "path": "scans.csv", "quantity": "absorbance"}
    station = new_station(instrument=recording)
    (station.folder / "onnxruntime.py").write_text("raise ImportError('wrong ELF class')")
    station.environment["PYTHONPATH"] = str(station.folder)
    assert failures(doctor(station)) == {
        "runtime": "ImportError: wrong ELF class; install nirmill again"
    }


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"axis_nm": BEYOND_NM}, "retrain on a narrower range"),
        ({"simulated": True}, "train a model on real samples"),
        ({"instrument": ["another"]}, "transfer it"),
    ],
)
def test_a_model_that_does_not_suit_the_instrument_fails(new_station, tmp_path, model, message):
    emulator = UartNirscan(tmp_path)
    try:
        station = new_station(instrument={"driver": "nirscan", **emulator.options})
        (station.folder / "protein.onnx").write_bytes(toy_model(**model))
        failed = failures(examined(station))
    finally:
        emulator.unplug()
    assert failed.keys() == {"models"}
    assert message in failed["models"]


def test_a_watched_folder_gives_its_range_from_a_file(new_station):
    station = new_station(instrument={"driver": "folder", "path": "in", "settle_s": 0})
    assert "share is mounted" in failures(examined(station))["instrument"]
    (station.folder / "in").mkdir()
    (station.folder / "scans.csv").rename(station.folder / "in" / "scans.csv")
    assert examined(station)["instrument"] == ("ok", "folder, 950-1650 nm")


def test_a_hung_driver_cannot_hang_it(new_station):
    station = new_station(scan={"timeout_s": 0.1}).on_bench(fault="hang")
    assert "no answer within" in failures(doctor(station))["instrument"]


def test_ctrl_c_during_the_scan_leaves_the_lamp_off(new_station, tmp_path):
    emulator = Nirone(tmp_path)
    station = new_station(instrument={"driver": "nirone", **emulator.options, "warm_up_s": 1})
    with subprocess.Popen([*NIRMILL, "doctor", station.file], stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: emulator.lamp, "the lamp")
        process.send_signal(signal.SIGINT)
    emulator.unplug()
    assert process.returncode != 0
    assert not emulator.lamp


def test_a_silent_broker_cannot_hang_it(new_station, monkeypatch):
    monkeypatch.setattr(checkup, "check", lambda topic, _, *rest: check(topic, 1, *rest))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        station = new_station(f"mqtt://127.0.0.1:{silent.getsockname()[1]}")
        assert "no answer" in failures(examined(station))["broker"]


def test_a_frozen_daemon_keeps_its_instrument(new_station, monkeypatch):
    monkeypatch.setattr(checkup, "_ANSWER_S", 0.5)
    station = new_station().start()
    station.process.send_signal(signal.SIGSTOP)
    findings = examined(station)
    assert "gave no answer" in failures(findings)["daemon"]
    assert findings["instrument"][0] == "skipped"


def test_disk_and_clock_tell_a_risk_from_a_fault(new_station, monkeypatch):
    config = load_config(new_station(storage={"budget_mb": 1e9}).file)
    monkeypatch.setattr(computer, "is_synced", lambda: False)
    assert computer.disk(config, False).outcome == computer.clock(config).outcome == "warning"

    config.data_dir.mkdir()
    (config.data_dir / "journal.db").touch()
    os.utime(config.data_dir / "journal.db", (time.time() + 86400,) * 2)
    with pytest.raises(NirmillError, match="earlier than the journal"):
        computer.clock(config)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    with pytest.raises(NirmillError, match="1 MB free"):
        computer.disk(config, False)


def test_a_configuration_that_was_edited_since_the_start_is_not_ok(new_station):
    station = new_station().start()
    station.file.write_text(f"# only a remark\n{station.file.read_text()}")
    assert examined(station)["configuration"][0] == "ok"
    station.configure(remote_commands=True)
    assert "restart the station" in failures(examined(station))["configuration"]
