"""What every driver promises, and what every instrument's driver does under faults."""

import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from nirmill_drivers.driver import Context
from nirmill_drivers.errors import InputError, InstrumentError
from nirmill_drivers.instruments import BUILT_IN, create_driver

INSTRUMENTS = ["nirscan_uart", "nirscan_usb", "nirone", "ocean"]
AMPLE_S = 30
SHORT_S = 0.8


def connect(request, kind):
    if kind in INSTRUMENTS:
        device = request.getfixturevalue(kind)
    else:
        folder = request.getfixturevalue("tmp_path")
        (folder / "scans.csv").write_text("sample,1100,1102,1104\na,.1,.2,.3\nb,.2,.3,.5\n")
        options = {"replay": {"path": str(folder)}, "folder": {"path": str(folder), "settle_s": 0}}
        device = SimpleNamespace(options=options.get(kind, {}))
    driver = create_driver(kind.partition("_")[0], device.options, Context())
    request.addfinalizer(driver.close)
    return driver, device


@pytest.fixture(params=[*INSTRUMENTS, "simulated", "replay", "folder"])
def driver(request):
    return connect(request, request.param)[0]


class Bench:
    """An open instrument with its references taken."""

    def __init__(self, driver, device):
        self.driver, self.device = driver, device
        self.dark = 0.0
        if "dark" in driver.open(AMPLE_S).references:
            device.reflectance = 0.0
            self.dark = driver.read("dark", AMPLE_S).values
        device.reflectance = 1.0
        self.white = driver.read("white", AMPLE_S).values

    def measure(self, reflectance, timeout_s=AMPLE_S):
        self.device.reflectance = reflectance
        counts = self.driver.read("sample", timeout_s).values
        measured = (counts - self.dark) / (self.white - self.dark)
        np.testing.assert_allclose(measured, reflectance, rtol=5e-3)

    def recover(self):
        self.driver.close()
        self.device.plug()
        self.driver.open(AMPLE_S)
        self.measure(0.2)


@pytest.fixture(params=INSTRUMENTS)
def bench(request):
    return Bench(*connect(request, request.param))


def test_a_reading_fits_the_identity_and_reopening_keeps_that(driver):
    driver.close()
    first = driver.open(AMPLE_S)
    reading = driver.read("sample", AMPLE_S)
    driver.committed(reading)
    assert reading.values.shape == reading.wavelengths_nm.shape
    assert reading.values.dtype == np.float64
    assert np.isfinite(reading.values).all()
    assert (np.diff(reading.wavelengths_nm) > 0).all()
    assert not reading.saturated
    if first.wavelengths_nm is not None:
        np.testing.assert_array_equal(first.wavelengths_nm, reading.wavelengths_nm)
    driver.close()
    driver.close()
    second = driver.open(AMPLE_S)
    assert (first.serial, first.settings) == (second.serial, second.settings)
    assert driver.read("sample", AMPLE_S) is not None


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_unknown_option_is_named(name):
    with pytest.raises(InputError, match=r"instrument\.colour is not a known key"):
        create_driver(name, {"colour": "red"}, Context())


@pytest.mark.parametrize("kind", INSTRUMENTS)
def test_an_absent_instrument_fails_only_on_opening(request, kind):
    request.getfixturevalue(kind).unplug()
    driver, _ = connect(request, kind)
    with pytest.raises(InstrumentError, match="check"):
        driver.open(AMPLE_S)


def test_each_scan_is_of_what_lies_there_now(bench):
    for reflectance in (0.6, 0.05, 0.3):
        bench.measure(reflectance)


@pytest.mark.parametrize("fault", ["half", "corrupt", "stale", "silence", "unplug"])
def test_a_fault_gives_the_true_scan_or_an_error_in_time(bench, fault):
    bench.device.fault = fault
    started = time.monotonic()
    with suppress(InstrumentError) if fault == "stale" else pytest.raises(InstrumentError):
        bench.measure(0.5, SHORT_S)
    # Far above the deadline, to allow for a busy machine; a hang would exceed it.
    assert time.monotonic() - started < SHORT_S + 5
    bench.recover()


@pytest.mark.parametrize("kind", INSTRUMENTS[:3])
@pytest.mark.parametrize("fault", ["half", "corrupt", "stale"])
def test_a_single_glitch_costs_no_scan(request, kind, fault):
    bench = Bench(*connect(request, kind))
    bench.device.fault, bench.device.once = fault, True
    bench.measure(0.5)
    assert bench.device.fault is None
