import sys

import pytest

from tests.support.nirone_emulator import Nirone
from tests.support.nirscan_emulator import UartNirscan, UsbNirscan
from tests.support.ocean_stand_in import Ocean


@pytest.fixture
def nirscan_uart(tmp_path):
    instrument = UartNirscan(tmp_path / "dev")
    with instrument.device:
        yield instrument


@pytest.fixture
def nirscan_usb(monkeypatch):
    instrument = UsbNirscan()
    monkeypatch.setitem(
        sys.modules, "hidraw" if sys.platform == "linux" else "hid", instrument.module
    )
    return instrument


@pytest.fixture
def nirone(tmp_path):
    instrument = Nirone(tmp_path / "dev")
    with instrument.device:
        yield instrument


@pytest.fixture
def ocean(tmp_path, monkeypatch):
    instrument = Ocean(tmp_path / "library")
    monkeypatch.setenv("PYTHONPATH", str(instrument.folder))
    return instrument
