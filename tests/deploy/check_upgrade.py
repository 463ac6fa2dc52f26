"""A mill on release 0.1.0 is upgraded to this checkout. Run by make check-deploy, as root."""

import csv
import io
import os
import platform
import subprocess
import sys

import pytest

from tests.support.cli import NIRMILL, nirmill, rows
from tests.support.container import SOURCE, booted
from tests.support.daemon import Daemon
from tests.support.deployment import copy_release, download_pins, run
from tests.support.station import Station, toy_model, write_recording
from tests.support.tools import free_port, wait_until

pytestmark = pytest.mark.timeout(1800)

RELEASED = "a90b5c3"
CORRECTION = ("--seq", 2, "--sample", "00417", "--why", "mistyped")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The released command, on the libraries that are installed here."""
    source = copy_release(tmp_path_factory.mktemp("release") / "source", RELEASED)
    path = os.pathsep.join(str(source / name) for name in ("agent", "drivers", "training"))
    return ["env", f"PYTHONPATH={path}", sys.executable, "-m", "nirmill_agent"]


class AnyHub(Daemon):
    """A hub of either release, on one data folder."""

    def __init__(self, folder, url):
        self.data, self.log, self._url = folder, folder.with_suffix(".log"), url

    def start(self, command):
        options = ["--mqtt", self._url, "--data-dir", self.data, "--port", str(free_port())]
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*command, "hub", *options], stderr=log)
        wait_until(lambda: "collecting from" in self.log.read_text(), "the hub")
        return self


def identities(table):
    return sorted((row["station"], row["journal"], int(row["seq"]), row["sample"]) for row in table)


@pytest.mark.parametrize("order", [("hub", "station"), ("station", "hub")], ids="-then-".join)
def test_either_can_be_upgraded_first_and_both_can_fall_back(
    order, old, mosquitto, new_station, tmp_path
):
    run(*old, "keygen", cwd=tmp_path)
    rollout = {"public_keys": [str(tmp_path / "rollout.pub")]}
    station = new_station(mosquitto.url, rollout=rollout).start(old)
    other = new_station(mosquitto.url, station="intake-2").start(old)
    programs = {"hub": old, "station": old}

    def scan_and_compare():
        """Use each machine's own release, as its technician would."""
        for each, program in ((station, programs["station"]), (other, old)):
            run(*program, "scan", each.file)
        held = identities(rows(run(*programs["station"], "export", station.data)))
        held += identities(rows(run(*old, "export", other.data)))
        collected = [*programs["hub"], "export", hub.data]
        wait_until(lambda: identities(rows(run(*collected))) == held, "the hub to hold each once")
        assert "mistyped" in run(*programs["station"], "trace", station.data, "00417").stdout
        assert station.scan()["values"]["protein"]["model"] == pushed_id

    def switch(name, program):
        programs[name] = program
        hub.stop()
        for _ in range(5):
            station.scan(), other.scan()
        if name == "station":
            station.stop().start(program)
        hub.start(programs["hub"])
        scan_and_compare()

    with AnyHub(tmp_path / "hub", mosquitto.url).start(old) as hub:
        for _ in range(3):
            station.scan(), other.scan()
        run(*old, "correct", station.file, *CORRECTION)
        (tmp_path / "pushed.onnx").write_bytes(toy_model(bias=0.1))
        to = ("--to", "north-mill/intake-1", "--mqtt", mosquitto.url)
        run(*old, "push", "pushed.onnx", *to, cwd=tmp_path)
        pushed_id = station.scan()["values"]["protein"]["model"]
        scan_and_compare()
        for program in (NIRMILL, old, NIRMILL):
            for name in order:
                switch(name, program)
        nirmill("rollback", *to, cwd=tmp_path)
        assert station.scan()["values"]["protein"]["model"] != pushed_id
        model = ("--model", station.folder / "protein.onnx")
        assert "mistyped" in nirmill("trace", hub.data, "00417", *model).stdout
        assert station.alarms() == {}


def test_the_installer_upgrades_a_running_mill_and_can_fall_back(tmp_path):
    with booted(tmp_path) as pi:
        released = copy_release(pi.root / "home/pi/released", RELEASED)
        download_pins(pi.root / "wheels", platform.machine(), "3.11", released / "deploy")
        share = pi.root / "mnt" / "share"
        share.mkdir()
        Station(
            pi.root / "home/pi/intake",
            "mqtt://127.0.0.1:1883",
            data_dir="/var/lib/nirmill",
            instrument={"driver": "folder", "path": "/mnt/share", "settle_s": 0.1},
            scan={"trigger": "interval", "every_s": 0.1},
        )

        def scan_three(total):
            write_recording(share / f"{total}.csv", [11 + total / 100 + n for n in range(3)])
            wait_until(lambda: pi.health().get("seq") == total, f"{total} results")

        def assert_all_is_held(total):
            wait_until(lambda: pi.health().get("receipts") == {"hub": total}, "the hub's receipt")
            tables = (
                pi.sh(f"nirmill export /var/lib/{name}") for name in ("nirmill", "nirmill-hub")
            )
            journal, hub = (identities(csv.DictReader(io.StringIO(t.stdout))) for t in tables)
            assert (journal, len(journal)) == (hub, total)
            assert "mistyped" in pi.sh("nirmill trace /var/lib/nirmill 00417").stdout

        pi.install("/home/pi/intake", source="/home/pi/released")
        pi.sh("cp /home/pi/released/deploy/hub.env /etc/nirmill-hub; systemctl start nirmill-hub")
        scan_three(3)
        pi.as_technician(f"nirmill correct {' '.join(map(str, CORRECTION))}")
        assert_all_is_held(3)

        # This release starts, and so migrates both databases, but its station then dies.
        pi.sh("systemctl stop mosquitto")
        scan_three(6)
        daemon = pi.source("agent/nirmill_agent/station/daemon.py")
        sound = daemon.read_text()
        dying = '(notify("READY=1"), asyncio.get_running_loop().call_later(3, exit, 1))'
        daemon.write_text(sound.replace('notify("READY=1")', dying))
        assert "the installed version stays in use" in pi.install(check=False).stderr
        assert pi.sh("nirmill --version").stdout == "0.1.0\n"
        scan_three(9)
        pi.sh("systemctl start mosquitto")
        assert_all_is_held(9)

        daemon.write_text(sound)
        pi.install(source=SOURCE)
        assert pi.sh("nirmill --version").stdout != "0.1.0\n"
        scan_three(12)
        assert_all_is_held(12)
        pi.as_technician("nirmill doctor")
