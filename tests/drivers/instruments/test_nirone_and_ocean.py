import numpy as np
import pytest

from nirmill_drivers.driver import Context
from nirmill_drivers.errors import InputError, InstrumentError
from nirmill_drivers.instruments import create_driver
from tests.support.tools import wait_until


def driver_for(name, instrument, **options):
    return create_driver(name, instrument.options | options, Context())


def test_the_nirone_is_told_its_axis_and_lit_only_for_light_scans(nirone):
    nirone.lamp = 100
    with driver_for("nirone", nirone, step_nm=100) as driver:
        identity = driver.open(30)
        assert (identity.serial, nirone.lamp) == ("1234", 0)
        dark, white = (driver.read(subject, 30) for subject in ("dark", "white"))
        assert nirone.lamp == 0
    assert list(nirone.wavelengths.values()) == [1550, 1650, 1750, 1850, 1950, 0]
    assert dark.values.max() < 600 < white.values.min()
    assert white.diagnostics == {"temperature_c": 29.5}


@pytest.mark.parametrize("fault", ["half", "corrupt", "silence", "no measurement", "warm-up"])
def test_the_nirone_lamp_goes_off_on_every_failure(nirone, fault):
    with driver_for("nirone", nirone, warm_up_s=0.3 * (fault == "warm-up")) as driver:
        driver.open(30)
        driver.read("white", 30)
        nirone.fault = fault
        nirone.received.clear()
        with pytest.raises(InstrumentError):
            driver.read("sample", 0.55)
        wait_until(lambda: "LI100" in nirone.received and nirone.lamp == 0)


@pytest.mark.parametrize(
    ("replies", "options", "message"),
    [({"Pd": "Logarithm: 1"}, {}, "logarithm is on"), ({}, {"step_nm": 0.5}, "801 points")],
)
def test_a_nirone_that_would_give_other_numbers_is_refused(nirone, replies, options, message):
    nirone.replies |= replies
    with (
        driver_for("nirone", nirone, **options) as driver,
        pytest.raises(InstrumentError, match=message),
    ):
        driver.open(30)


def test_an_ocean_flags_saturation_waits_for_its_cooler_and_is_released(ocean):
    with driver_for("ocean", ocean, integration_ms=20) as driver:
        assert driver.open(30).settings["integration_ms"] == 20
        assert driver.read("white", 30).saturated
        ocean.reflectance, ocean.detector_c = 0.5, 12.0
        with pytest.raises(InputError, match="wait for its cooler"):
            driver.read("sample", 30)
        ocean.detector_c = -4.8
        reading = driver.read("sample", 30)
        assert not reading.saturated
        np.testing.assert_allclose(reading.values.max(), 1500 + 48000, rtol=1e-4)
    assert not ocean.is_open


def test_a_crash_of_the_ocean_library_is_survived(ocean):
    with driver_for("ocean", ocean) as driver:
        driver.open(30)
        ocean.fault = "crash"
        with pytest.raises(InstrumentError, match="crashed"):
            driver.read("sample", 30)
        ocean.fault = None
        assert driver.open(30).serial == "NQ51A0001"


def test_the_real_seabreeze_reports_an_absent_instrument():
    with (
        create_driver("ocean", {"serial": "NO-SUCH-UNIT"}, Context()) as driver,
        pytest.raises(InstrumentError, match="No device attached with serial number"),
    ):
        driver.open(60)
