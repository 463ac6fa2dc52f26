"""The real daemon with real drivers: emulators on pseudo-terminals, and a watched folder."""

import numpy as np
import pytest

from nirmill_drivers.errors import NirmillError
from tests.support.nirone_emulator import Nirone
from tests.support.nirscan_emulator import UartNirscan
from tests.support.station import Station, toy_model, write_recording
from tests.support.tools import wait_until


@pytest.mark.parametrize(("driver", "emulator"), [("nirscan", UartNirscan), ("nirone", Nirone)])
def test_the_daemon_rides_out_unplugging_in_mid_scan(tmp_path, driver, emulator):
    instrument = emulator(tmp_path / "dev")
    station = Station(tmp_path / "station", instrument={"driver": driver, **instrument.options})
    (station.folder / "protein.onnx").write_bytes(toy_model(axis_nm=np.linspace(1560, 1690, 14)))

    def show(protein):
        instrument.reflectance = 10 ** (-protein / 20)

    with instrument.device, station.start():
        for subject in ("dark", "white") if driver == "nirone" else ("white",):
            station.ask("reference", subject=subject)
        show(12)
        station.scan()
        first_name = instrument.device.path

        show(8)
        instrument.fault = "unplug"
        with pytest.raises(NirmillError, match="was lost"):
            station.scan()
        assert "instrument" in station.alarms()

        show(10)
        instrument.plug()
        assert instrument.device.path != first_name
        wait_until(lambda: "instrument" not in station.alarms(), "the station to reconnect")
        station.scan()
        results = station.stop().export()

    assert [row["status"] for row in results] == ["ok", "ok"]
    np.testing.assert_allclose([float(row["protein_nir"]) for row in results], [12, 10], atol=0.05)


def test_a_watched_folder_gives_each_scan_once_however_the_daemon_dies(tmp_path):
    folder = tmp_path / "share"
    folder.mkdir()
    write_recording(folder / "day.csv", np.linspace(9, 13, 150))
    (folder / "broken.0").write_bytes(b"\n\n\xfe\xfe cut short")
    station = Station(
        tmp_path / "station",
        instrument={"driver": "folder", "path": str(folder), "settle_s": 0.1},
        scan={"trigger": "interval", "every_s": 0.01},
    )
    with station:
        for reached in (10, 40, 150):
            station.kill().start().wait_for(lambda health, seq=reached: health["seq"] >= seq)
        (folder / "day.csv").rename(folder / "renamed.csv")
        write_recording(folder / "late.csv", [14])
        station.wait_for(lambda health: health["seq"] > 150)
        samples = [result["sample"] for result in station.stop().messages()]
    assert samples == [f"{number:05}" for number in (*range(1, 151), 1)]
    assert "broken.0" in station.log.read_text()
