"""The install script and the units, in a throwaway Debian that boots its own systemd.

Run by make check-deploy, as root. The container has no network but its own loopback.
The tests tell one story, in order.
"""

import shutil
from pathlib import Path

import pytest

from tests.support.container import SOURCE, booted
from tests.support.station import Station, write_recording
from tests.support.tools import wait_until

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    with booted(tmp_path_factory.mktemp("root")) as container:
        yield container


def test_one_command_installs_a_running_station(pi):
    (pi.root / "mnt" / "share").mkdir()
    Station(
        pi.root / "home/pi/intake",
        "mqtt://127.0.0.1:1883",
        data_dir="/var/lib/nirmill",
        instrument={"driver": "folder", "path": "/mnt/share", "settle_s": 0.1},
        scan={"trigger": "interval", "every_s": 0.1},
    )
    pi.install("/home/pi/intake")
    assert pi.unit("UnitFileState") == "enabled"
    assert pi.sh(f"stat -c %U /proc/{pi.unit('MainPID')}").stdout == "nirmill\n"
    assert pi.unit("ActiveState", "nirmill-hub") == "inactive"
    assert pi.sh("runuser -u nobody -- cat /etc/nirmill/station.toml", check=False).returncode
    # The container has no screen, so these only stand in.
    pi.sh("for name in cage chromium chvt; do ln -s true /usr/bin/$name; done")
    pi.sh("systemd-analyze verify --recursive-errors=no /etc/systemd/system/nirmill*.service")


def test_a_share_that_is_mounted_later_is_watched(pi):
    write_recording(pi.root / "scans.csv", [12, 11, 11.5])
    pi.sh("mount -t tmpfs share /mnt/share; cp /scans.csv /mnt/share")
    wait_until(lambda: pi.health()["seq"] == 3, "three results")


def test_the_technician_can_check_it_running_and_stopped(pi):
    assert "running, with 3 results" in pi.as_technician("nirmill doctor").stdout
    pi.sh("systemctl stop nirmill")
    assert pi.unit("Result") == "success"
    assert "folder, 950-1650 nm" in pi.as_technician("nirmill doctor").stdout
    # Root could read this file, but the service could not.
    pi.sh("chmod 600 /etc/nirmill/protein.onnx")
    assert "Permission denied" in pi.sh("cd /home/pi; nirmill doctor", check=False).stdout
    pi.sh("chmod 640 /etc/nirmill/protein.onnx; nirmill doctor; systemctl start nirmill")


def test_the_sandbox_admits_what_a_station_needs(pi):
    shutil.copy(Path(__file__).with_name("sandbox_probe.py"), pi.root / "opt")
    # Null devices stand in, with the groups that udev gives the real ones.
    groups = {"ttyUSB0": "dialout", "hidraw0": "nirmill", "bus/usb/001/002": "nirmill"}
    pi.sh("mkdir -p /dev/bus/usb/001 /run/systemd/system/nirmill.service.d")
    for name, group in groups.items():
        pi.sh(f"mknod -m 660 /dev/{name} c 1 3; chgrp {group} /dev/{name}")
    probe = "/opt/nirmill/current/bin/python /opt/sandbox_probe.py /dev/" + " /dev/".join(groups)
    pi.sh(f"""printf '[Service]\\nExecStartPre={probe}\\nWatchdogSec=4\\nRestartSec=0\\n' \\
            >/run/systemd/system/nirmill.service.d/test.conf
        systemctl daemon-reload
        systemctl restart nirmill || journalctl --unit nirmill >&2
        rm /var/lib/nirmill/probed""")


def test_the_watchdog_spares_a_live_station_and_replaces_a_frozen_one(pi):
    first = pi.unit("MainPID")
    pi.sh("sleep 6")
    assert pi.unit("MainPID") == first
    pi.sh(f"kill -STOP {first}")
    wait_until(lambda: pi.unit("MainPID") not in ("0", first), "a new process")
    assert wait_until(pi.health, "its answer")["seq"] == 3
    assert "Watchdog timeout" in pi.sh("journalctl --unit nirmill").stdout
    pi.sh("rm -r /run/systemd/system/nirmill.service.d; systemctl daemon-reload")


def test_a_rerun_leaves_the_station_alone_and_starts_a_new_hub(pi):
    pi.sh(f"cp {SOURCE}/deploy/hub.env /etc/nirmill-hub")
    before = pi.kept(), pi.releases(), pi.unit("MainPID")
    assert "installed already" in pi.install("/home/pi/intake").stderr
    assert (pi.kept(), pi.releases(), pi.unit("MainPID")) == before
    wait_until(lambda: pi.health()["receipts"] == {"hub": 3}, "the hub's receipt")
    page = "from urllib.request import urlopen; print(urlopen('http://127.0.0.1:8080').read())"
    wait_until(lambda: "intake-1" in pi.sh(f'python3 -c "{page}"', check=False).stdout, "the page")


def test_another_configuration_never_replaces_the_one_in_use(pi):
    before = pi.kept()
    assert "is kept" in pi.install(f"{SOURCE}/deploy", check=False).stderr
    assert pi.kept() == before


@pytest.mark.parametrize(
    ("file", "fault"),
    [
        ("deploy/pins.txt", "absent==1"),
        (
            "agent/nirmill_agent/station/analysis/catalog.py",
            "Catalog = lambda _: exit('a refused model')",
        ),
        ("agent/nirmill_agent/station/daemon.py", "launch = lambda *_: exit('a faulty release')"),
    ],
    ids=["cannot be built", "refuses the files", "does not start"],
)
def test_a_failed_upgrade_leaves_the_working_installation(pi, file, fault):
    before, sound = (pi.kept(), pi.releases()), pi.source(file).read_text()
    process = pi.unit("MainPID")
    pi.source(file).write_text(f"{sound}\n{fault}\n")
    done = pi.install(check=False)
    pi.source(file).write_text(sound)
    assert done.returncode != 0
    assert "the installed version stays in use" in done.stderr
    assert (pi.kept(), pi.releases()) == before
    was_tried = "a faulty release" in done.stderr
    assert was_tried == file.endswith("daemon.py") == (pi.unit("MainPID") != process)
    assert pi.unit("ActiveState", "nirmill-hub") == "active"


def test_an_upgrade_keeps_data_and_configuration_and_can_add_training(pi):
    before, version = pi.kept(), pi.sh("nirmill --version").stdout.strip()
    project = pi.source("pyproject.toml")
    project.write_text(project.read_text().replace(f'version = "{version}"', 'version = "99"'))
    quick = "--target durum --method pls --preprocess snv --folds 3"
    train = f"cd /tmp; nirmill simulate durum -o d.csv; nirmill train d.csv {quick} -o d.onnx"
    assert "[training]" in pi.sh(train, check=False).stderr
    pi.install("--training")
    assert pi.sh("nirmill --version").stdout == "99\n"
    pi.sh(train)
    assert "installed already" in pi.install().stderr
    assert pi.kept() == before
    current, *installed = pi.releases()
    assert len(installed) == 2
    for name in ("nirmill", "nirmill-hub"):
        assert current in pi.sh(f"cat /proc/{pi.unit('MainPID', name)}/cmdline").stdout


def test_a_whole_mill_is_installed_as_a_service_with_its_screen(pi):
    assert "brings its own" in pi.install("--mill", check=False).stderr
    pi.sh("systemctl stop nirmill nirmill-hub; rm /etc/nirmill/station.toml /etc/nirmill-hub/*")
    pi.install("--mill")
    assert [pi.unit("UnitFileState", f"nirmill-{it}") for it in ("mill", "screen")] == [
        "enabled"
    ] * 2

    def page(path, data=None):
        call = f"Request('http://127.0.0.1:8080{path}', {data!r}, {{'Origin': 'http://127.0.0.1:8080'}})"
        script = f"from urllib.request import *; print(urlopen({call}).read())"
        return pi.sh(f'python3 -c "{script}"', check=False).stdout

    assert "Welcome" in page("/")
    page("/set-up", b"mill=North&source=simulated&material=rice&product=paddy&probes=1")
    wait_until(
        lambda: "completes the lot" in page("/stations/north/simulator/scan", b"{}"), "a scan"
    )
    pi.sh("systemctl restart nirmill-mill")
    wait_until(lambda: "Collected" in page("/"), "the station's page")
    pi.sh("systemctl stop nirmill-mill")
    assert pi.unit("Result", "nirmill-mill") == "success"
