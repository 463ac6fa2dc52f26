import random
import struct
from contextlib import suppress

import numpy as np
import pytest

from nirmill_drivers.driver import Context
from nirmill_drivers.errors import InputError, InstrumentError
from nirmill_drivers.formats import read_spectra
from nirmill_drivers.formats.vendors.nirscan_tpl import parse_configuration, parse_scan
from nirmill_drivers.instruments import create_driver
from nirmill_drivers.instruments.nirscan.transport import Command, Uart, Usb
from nirmill_drivers.ports.deadline import Deadline
from nirmill_drivers.ports.serial_port import SerialPort
from tests.support.nirscan_emulator import COLUMN, FORBIDDEN, configuration, frame, scan_file
from tests.support.pty_device import PtyDevice

CHOOSE = (2, 0x24)


@pytest.fixture(params=["nirscan_uart", "nirscan_usb"])
def instrument(request):
    return request.getfixturevalue(request.param)


def nirscan(instrument, **options):
    return create_driver("nirscan", instrument.options | options, Context())


@pytest.fixture
def captures(shared):
    return shared / "instruments/captures/nirscan"


def test_a_real_scan_decodes_to_the_makers_export(captures):
    data = (captures / "column_5510004.dat").read_bytes()
    nm, absorbance, white, sample = np.loadtxt(
        captures / "column_5510004.csv", delimiter=",", skiprows=22, unpack=True
    )
    np.testing.assert_array_equal(parse_scan(data).decode()[1], sample)
    np.testing.assert_array_equal(parse_scan(data[3822:]).decode()[1], white)
    spectra = read_spectra([captures / "column_5510004.dat"])
    np.testing.assert_allclose(spectra.wavelengths_nm, nm, rtol=0, atol=1e-6)
    np.testing.assert_allclose(spectra.absorbance()[0], absorbance, rtol=0, atol=1e-6)


def test_real_usb_replies_decode_to_the_makers_values(captures, nirscan_usb):
    recorded = (captures / "usb_replies_6100039.bin").read_bytes()
    for start in range(0, len(recorded), 520):
        reply = recorded[start : start + 520]
        nirscan_usb.reports.extend(reply[at : at + 64] for at in range(0, len(reply), 64))
    usb = Usb()
    data = b"".join(usb.receive(Deadline(5)).data for _ in range(8))
    nm, intensities = parse_scan(data).decode()
    expected = np.loadtxt(captures / "slew_6100039_expected.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(nm, expected[:, 0], rtol=0, atol=1e-6)
    np.testing.assert_array_equal(intensities, expected[:, 1])


def test_a_real_scan_passes_through_the_driver(captures, instrument):
    instrument.canned_scan = (captures / "column_5510004.dat").read_bytes()[:3822]
    with nirscan(instrument) as driver:
        driver.open(30)
        reading = driver.read("sample", 30)
    assert reading.values[0] == 72657 / 64
    assert reading.diagnostics["temperature_c"] == 37.31


def test_connecting_prepares_the_instrument_without_wearing_it(instrument):
    with nirscan(instrument, repeats=255) as driver:
        assert driver.open(30).serial == "6100001"
        driver.open(30)
        driver.read("sample", 30)
    assert (instrument.active, instrument.repeats, instrument.hibernates) == (1, 255, False)
    assert instrument.received.count(CHOOSE) == 1


def test_no_command_can_overwrite_factory_data():
    assert not {command.value[1:] for command in Command} & FORBIDDEN


@pytest.mark.parametrize(
    ("innospectra", "gain", "mode"),
    [(False, "auto", (0, 64)), (True, "auto", (1, 0)), (True, 8, (1, 8))],
)
def test_each_make_gets_its_own_gain_command(instrument, innospectra, gain, mode):
    instrument.innospectra = innospectra
    with nirscan(instrument, gain=gain) as driver:
        driver.open(30)
    assert instrument.gain_mode == mode


def test_clipping_is_flagged(instrument):
    with nirscan(instrument, gain=64) as driver:
        driver.open(30)
        assert driver.read("white", 30).saturated


def test_hadamard_is_refused_by_name(instrument):
    with (
        nirscan(instrument, configuration="Hadamard 1") as driver,
        pytest.raises(InstrumentError, match=r"'Hadamard 1' \(Hadamard\), 'Column 1'"),
    ):
        driver.open(30)


def test_a_configuration_changed_behind_our_back_is_refused_and_then_restored(instrument):
    instrument.stored["Narrow"] = [(COLUMN, 6, 1000, 1500, 100, 0)]
    with nirscan(instrument, configuration="Column 1") as driver:
        driver.open(30)
        for instrument.active, message in ((0, "Hadamard"), (2, "no other program")):
            with pytest.raises(InstrumentError, match=message):
                driver.read("sample", 30)
            driver.open(30)
        assert len(driver.read("sample", 30).values) == 228


@pytest.mark.parametrize(("fault", "message"), [("abort", "aborted"), ("silent abort", "previous")])
def test_an_aborted_scan_never_serves_the_previous_spectrum(instrument, fault, message):
    with nirscan(instrument) as driver:
        driver.open(30)
        driver.read("sample", 30)
    instrument.fault = fault
    with nirscan(instrument) as driver:
        driver.open(30)
        with pytest.raises(InstrumentError, match=message):
            driver.read("sample", 30)
        assert not instrument.is_lamp_on


def test_a_scan_that_the_instrument_calls_unstable_is_rejected(instrument):
    with nirscan(instrument) as driver:
        driver.open(30)
        instrument.fault = "unstable"
        with pytest.raises(InstrumentError, match="unstable lamp"):
            driver.read("sample", 30)
        instrument.fault = None
        assert len(driver.read("sample", 30).values) == 228


def test_a_lamp_that_an_earlier_run_left_on_is_switched_off(instrument):
    instrument.is_lamp_on = True
    with nirscan(instrument) as driver:
        driver.open(30)
        assert not instrument.is_lamp_on


def test_repeats_that_would_overflow_are_refused(nirscan_usb, monkeypatch):
    with pytest.raises(InputError, match="255"):
        nirscan(nirscan_usb, repeats=256)
    monkeypatch.setattr(nirscan_usb, "stored_repeats", 300)
    with nirscan(nirscan_usb) as driver, pytest.raises(InstrumentError, match="at most 255"):
        driver.open(30)


def test_a_scan_may_have_too_few_points_for_a_dark_reading(nirscan_usb):
    nirscan_usb.stored["Column 1"] = [(COLUMN, 6, 900, 1700, 12, 0)]
    with nirscan(nirscan_usb) as driver:
        driver.open(30)
        reading = driver.read("sample", 30)
    assert len(reading.wavelengths_nm) == 12
    assert (reading.values > 0).all()


def test_the_emulator_answers_the_status_requests_of_other_clients(nirscan_usb):
    assert nirscan_usb.handle(bytes.fromhex("c0 00 02 00 0f 03"), 512) == (0, b"\1")
    assert nirscan_usb.handle(bytes.fromhex("c0 00 02 00 03 04"), 512) == (0, b"\1\0\0\0")


def test_busy_is_waited_out_but_not_for_ever(instrument):
    with nirscan(instrument) as driver:
        instrument.busy_replies = 4
        driver.open(30)
        instrument.busy_replies = 10**6
        with pytest.raises(InstrumentError, match=r"busy|answer"):
            driver.read("sample", 0.4)


def test_overlapping_sections_give_one_ascending_axis():
    sections = [(COLUMN, 6, 900, 1300, 20, 0), (COLUMN, 6, 900, 1700, 20, 1)]
    nm, intensities = parse_scan(scan_file([100] * 20 + [300] * 20, sections)).decode()
    assert (np.diff(nm) > 0).all()
    assert intensities[0] == 200


def test_leftover_memory_in_a_configuration_is_ignored():
    parsed = parse_configuration(configuration("Mill", [(COLUMN, 6, 900, 1700, 228, 0)]))
    assert parsed == ("Mill", 6, ((COLUMN, 6, 900, 1700, 228, 0),))


def test_uart_frames_are_those_of_the_protocol(tmp_path):
    heard = bytearray()

    def respond(data):
        heard.extend(data)
        if heard.endswith(b"DCBA"):
            device.send(b"noise" + frame(b"\xc0\0\x0a\0\x2e\0DCBAABCD"))

    with PtyDevice(tmp_path, respond) as device:
        uart = Uart(SerialPort(device.port, 115200))
        uart.send(bytes.fromhex("40 00 03 00 18 02 00"))
        assert uart.receive(Deadline(30)).data == b"DCBAABCD"
        uart.close()
    assert heard.hex(" ") == "41 42 43 44 5d 00 00 00 40 00 03 00 18 02 00 44 43 42 41"


def test_damaged_frames_give_the_true_data_or_our_own_error(tmp_path):
    rng = random.Random(0)
    outcomes = set()
    with PtyDevice(tmp_path) as device:
        port = SerialPort(device.port, 115200)
        for _ in range(150):
            data = rng.randbytes(rng.randrange(30))
            sent = bytearray(frame(struct.pack("<BBH2x", 0xC0, 1, len(data) + 2) + data))
            at = rng.randrange(len(sent) + 9)
            sent[at : at + rng.randrange(2)] = rng.randbytes(rng.randrange(2))
            port.discard_input()
            device.send(bytes(sent))
            with suppress(InstrumentError):
                reply = Uart(port).receive(Deadline(0.02))
                outcomes.add(
                    "true" if reply.data == data else "refusal" if reply.flags & 0x30 else "false"
                )
        port.close()
    assert "true" in outcomes
    assert "false" not in outcomes


def test_random_usb_replies_raise_only_our_own_error(nirscan_usb, monkeypatch):
    rng, honest = random.Random(0), nirscan_usb.handle

    def handle(message, chunk_bytes):
        outcome, data = honest(message, chunk_bytes)
        if rng.random() < 0.06:
            return 0, rng.randbytes(rng.choice([0, 1, len(data)]))
        return outcome, data

    monkeypatch.setattr(nirscan_usb, "handle", handle)
    failures = 0
    for _ in range(25):
        with nirscan(nirscan_usb) as driver:
            try:
                driver.open(1)
                driver.read("sample", 1)
            except InstrumentError:
                failures += 1
    assert failures
