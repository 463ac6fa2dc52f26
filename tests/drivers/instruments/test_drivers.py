"""The registry, the options, the replay driver and the barcode reader."""

import subprocess
import sys

import pytest

from nirmill_drivers.driver import Context
from nirmill_drivers.errors import InputError, InstrumentError
from nirmill_drivers.instruments import create_driver
from nirmill_drivers.ports.barcode import BarcodeReader
from tests.support.pty_device import PtyDevice


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nirscann", {}, "instrument.driver: there is no driver 'nirscann'; use one of simulated"),
        ("simulated", {"sed": 1}, "instrument.sed is not a known key; did you mean 'seed'"),
        ("simulated", {"seed": "1"}, "instrument.seed must be a whole number"),
        ("simulated", {"seed": True}, "instrument.seed must be a whole number"),
        ("simulated", {"fakes": 2}, "instrument.fakes must be at least 0 and at most 1"),
        ("simulated", {"fakes": float("nan")}, "instrument.fakes must be a number"),
        ("simulated", {"material": "oats"}, "instrument.material must be one of 'rice'"),
        ("simulated", {"sequence": "white"}, "instrument.sequence must be a list"),
        ("nirscan", {"gain": 3}, "instrument.gain must be one of 'auto', 1, 2"),
        ("nirone", {}, "instrument.port is missing"),
        ("replay", {"path": 3}, "instrument.path must be a path"),
        ("replay", {"path": "absent.csv"}, "instrument.path: absent.csv: No such file"),
    ],
)
def test_a_wrong_option_is_named(name, options, message):
    with pytest.raises(InputError, match=message):
        create_driver(name, options, Context())


def test_other_drivers_plug_in_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(
        "[nirmill.drivers]\nmine = nirmill_drivers.instruments.simulated:SimulatedDriver\n"
        "broken = no_such_module:Driver\nwrong = pathlib:Path\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert create_driver("mine", {"material": "durum"}, Context()).open(1).serial.endswith("durum")
    for name, message in (("broken", "cannot be loaded"), ("wrong", "not a subclass")):
        with pytest.raises(InputError, match=message):
            create_driver(name, {}, Context())


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "scans.csv").write_text(
        "sample,instrument,simulated,1104,1102,1100\n007,A1,true,1,.1,.01\nb,,,1,1,1\n"
    )
    return tmp_path / "scans.csv"


@pytest.mark.parametrize(("repeat", "third"), [(False, None), (True, "007")])
def test_replay_moves_on_only_after_a_commit(recording, repeat, third):
    options = {"path": "scans.csv", "repeat": repeat, "quantity": "reflectance"}
    driver = create_driver("replay", options, Context(recording.parent))
    driver.open(1)
    driver.read("sample", 1)
    driver.committed(first := driver.read("sample", 1))
    assert (first.sample, first.serial, first.simulated) == ("007", "A1", True)
    assert first.values.tolist() == [2, 1, 0]
    driver.committed(second := driver.read("sample", 1))
    assert (second.sample, second.serial, second.simulated) == ("b", None, False)
    assert getattr(driver.read("sample", 1), "sample", None) == third


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["T7"], [("T7", True)]),
        ([""], [("T7", False)]),
        (["T7", "T7:1", ""], [("T7", True), ("T7:1", True), ("T7:3", False)]),
    ],
)
def test_replay_takes_only_an_id_that_its_file_lacks_as_made_up(tmp_path, cells, ids):
    rows = "".join(f"{cell},1,.1,.01\n" for cell in cells)
    (tmp_path / "T7.csv").write_text(f"sample,1104,1102,1100\n{rows}")
    driver = create_driver("replay", {"path": ".", "quantity": "reflectance"}, Context(tmp_path))
    played = []
    while reading := driver.read("sample", 1):
        played.append((reading.sample, reading.is_named))
        driver.committed(reading)
    assert played == ids


def test_reading_a_plain_table_loads_no_heavy_library(recording):
    program = (
        "import sys; from nirmill_drivers.formats import read_spectra; read_spectra(sys.argv[1:]);"
        "print(*{'pandas', 'brukeropus', 'python_calamine', 'serial'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program, recording]).strip() == b""


def test_the_barcode_reader_gives_whole_codes_and_outlives_unplugging(tmp_path):
    with PtyDevice(tmp_path) as device:
        reader = BarcodeReader(device.port, 9600)
        assert reader.read(0) is None
        device.send(b"004")
        assert reader.read(0.05) is None
        device.send(b"17\r\n\xff\xfe\x00\r\x02LOT 9\x03half")
        assert [reader.read(30), reader.read(30)] == ["00417", "LOT 9"]
        device.unplug()
        with pytest.raises(InstrumentError, match="was lost"):
            reader.read(30)
        device.plug()
        assert reader.read(0) is None
        device.send(b"B2\n")
        assert reader.read(30) == "B2"
        reader.close()
