"""``nirmill start``: its processes, its secrets, its first page, and joining a group."""

import signal
import socket

import psutil
import pytest
import tomlkit

from nirmill_agent.hub.web.pages import first_day
from nirmill_agent.mqtt import BrokerError, BrokerSettings, Link
from nirmill_drivers.instruments import finding
from tests.support.cli import refused, rows
from tests.support.pages import Visitor
from tests.support.station import write_recording
from tests.support.tools import wait_until

STATION = "/stations/north-mill/simulator"
PARTS = ("run", "hub", "nirmill_agent.hub.web")


def scan(mill, sample):
    def is_done():
        with Visitor(mill) as visitor:
            return visitor.post(f"{STATION}/scan", json={"sample": sample}).json()["ok"]

    wait_until(lambda: mill.answers() and is_done(), "a scan")


@pytest.fixture
def samples(command):
    return lambda folder: [row["sample"] for row in rows(command("export", folder))]


def test_each_part_that_dies_comes_back_and_none_outlives_a_kill(new_mill, samples):
    mill = new_mill.start().set_up()
    for word in PARTS:
        (dead := mill.part(word)).kill()
        wait_until(lambda word=word, dead=dead: mill.part(word) not in (None, dead), word)
        scan(mill, word)
    wait_until(lambda: samples(mill.folder / "hub") == list(PARTS), "the hub to have all")
    crew = mill.process.children(recursive=True)
    mill.kill()
    assert (len(crew), psutil.wait_procs(crew, 30)[1]) == (3, [])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_it_ends_cleanly(new_mill, ending):
    crew = new_mill.start().process.children(recursive=True)
    new_mill.process.send_signal(ending)
    assert (new_mill.process.wait(60), psutil.wait_procs(crew, 5)[1]) == (0, [])
    assert "Traceback" not in new_mill.log.read_text()


def test_it_listens_on_loopback_and_its_broker_wants_its_passwords(new_mill):
    mill = new_mill.start().set_up()
    crew = [mill.process, *mill.process.children(recursive=True)]
    listening = [
        it.laddr.ip for each in crew for it in each.net_connections() if it.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"] * 2
    for secret in ("rollout.key", "secrets/hub", "secrets/station"):
        assert (mill.folder / secret).stat().st_mode & 0o777 == 0o600
    url, password = (
        tomlkit.parse(mill.file.read_text())["mqtt"]["url"],
        (mill.folder / "secrets/hub").read_text(),
    )

    def connect(**account):
        with Link(BrokerSettings(url, **account), "test", lambda _: None) as link:
            link.wait_connected()

    connect(username="hub", password=password)
    for account in ({}, {"username": "station", "password": password}, {"username": "nobody"}):
        with pytest.raises(BrokerError):
            connect(**account)
    assert "already running" in refused("start", mill.folder, "--no-browser")
    assert "another --port" in refused("start", mill.folder.with_name("b"), "--port", mill.port)
    assert "needs TLS" in refused("start", mill.folder.with_name("b"), "--host", "0.0.0.0")

    with socket.create_server(("127.0.0.1", mill.stop() and int(url.rpartition(":")[2]))):
        scan(mill.start(), "after the broker's port was taken")


def test_the_first_page_names_each_fault_and_keeps_what_was_typed(new_mill, tmp_path):
    mill, usual = new_mill.start(), {"mill": "<b>Mill</b>", "product": "paddy", "probes": 3}
    with Visitor(mill) as visitor:
        for fields, cause in [
            ({}, "where the scans come from"),
            ({"source": "folder", "path": tmp_path / "absent"}, "is no folder here"),
            ({"source": "folder", "path": tmp_path, "quantity": "light"}, "must be one of"),
            ({"source": "serial", "driver": "nirone"}, "The port needs 1 to"),
            ({"source": "simulated", "material": "rice", "probes": 0}, "1 to 100 scans"),
        ]:
            page = visitor.post("/set-up", data=usual | fields, follow_redirects=True).text
            assert (cause in page, 'value="&lt;b&gt;Mill&lt;/b&gt;"' in page) == (True, True), cause
        assert mill.part("run") is None
        visitor.submit("/set-up", **usual, source="serial", driver="nirone", port=tmp_path / "tty")
        wait_until(lambda: "It does not answer" in visitor.read("/set-up/instrument"))
        mill.file.write_text(mill.file.read_text().replace("trigger", "triger"))
        wait_until(lambda: "did you mean 'trigger'" in visitor.read("/set-up/instrument"))


def test_a_real_instrument_inherits_nothing_from_the_simulator(new_mill, samples, tmp_path):
    mill = new_mill.start().set_up()
    scan(mill, "simulated")
    (watched := tmp_path / "scans").mkdir()
    mill.set_up(source="folder", path=watched, quantity="absorbance", mill="Another Name")
    write_recording(watched / "today.csv", [12])
    with Visitor(mill) as visitor:
        assert visitor.get("/").headers["Location"] == "/stations/north-mill/intake-1"
        wait_until(lambda: "Collected" in visitor.read("/stations/north-mill/intake-1"))
    assert (samples(mill.folder / "intake-1"), samples(mill.folder / "simulator")) == (
        ["00001"],
        ["simulated"],
    )


def test_its_folder_joins_a_group_with_nothing_lost(new_mill, mosquitto, new_hub, samples, command):
    mill = new_mill.start().set_up()
    scan(mill, "T1")
    with Visitor(mill) as visitor:
        home, sheet = "/calibrations/north-mill/simulator~wheat~model", b"sample,protein\nT1,12.5\n"
        wait_until(lambda: "1 sample scanned" in visitor.read(home))
        visitor.submit(f"{home}/lab/upload", {"lab": ("lab.csv", sheet)}, targets="protein")
        wait_until(lambda: "Protein: 1 sample" in visitor.read(home), "the lab value")
        table = tomlkit.parse(mill.stop().file.read_text())
        table["mqtt"] = {"url": mosquitto.url}
        mill.file.write_text(tomlkit.dumps(table))
        group = new_hub(mosquitto.url).start()
        scan(mill.start(), "T2")
        wait_until(lambda: samples(mill.folder / "hub") == ["T1", "T2"], "its own hub to go on")
        assert "Protein: 1 sample" in visitor.read(home)

    def exported(folder):
        return rows(command("export", folder, "--spectra"))

    wait_until(lambda: exported(group.data) == exported(mill.folder / "hub"))
    assert not [it for it in mill.process.net_connections() if it.status == "LISTEN"]


def test_instruments_are_found_by_their_usb_ids(tmp_path, monkeypatch):
    for name, ids in {
        "1-1": ("0451", "4200"),
        "1-2": ("0451", "1234"),
        "1-3": ("2457", "1026"),
        "1-3:0": (),
    }.items():
        (tmp_path / name).mkdir()
        for file, text in zip(("idVendor", "idProduct"), ids, strict=False):
            (tmp_path / name / file).write_text(f"{text}\n")
    monkeypatch.setattr(finding, "USB_DEVICES", tmp_path)
    assert list(finding.usb_drivers()) == ["nirscan", "ocean"]


@pytest.mark.parametrize(
    ("mill", "site"),
    [("Smith & Sons, Ltd.", "smith-sons-ltd"), ("北方面粉厂", "北方面粉厂"), ("+/#", "mill")],
)
def test_a_mills_name_gives_a_site_that_fits_a_topic(mill, site):
    assert first_day._site_of(mill) == site
