"""Takes Column scans and decodes them on the host. It has not yet met a real instrument."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from nirmill_drivers.driver import Context, Driver, Identity, Reading, Subject
from nirmill_drivers.errors import InputError, InstrumentError
from nirmill_drivers.formats.vendors.nirscan_exports import faults_in
from nirmill_drivers.formats.vendors.nirscan_tpl import (
    Configuration,
    Scan,
    parse_configuration,
    parse_scan,
    text,
)
from nirmill_drivers.instruments.nirscan.transport import (
    BAUD,
    Command,
    Link,
    RefusedError,
    Uart,
    Usb,
)
from nirmill_drivers.options import Between, parse_options
from nirmill_drivers.ports.deadline import Deadline
from nirmill_drivers.ports.serial_port import SerialPort

_LAST_SCAN_FILE = 0
_POLL_S = 0.05
_LAMP_OFF_S = 1.0
# The firmware sums the repeats in 32 bits, and each reading takes up to 23.
_MOST_REPEATS = 255
_TEMPERATURE_FAULT, _HUMIDITY_FAULT = 0x080, 0x100


@dataclass(frozen=True)
class Options:
    port: str | None = None
    configuration: str | None = None
    repeats: Annotated[int, Between(1, _MOST_REPEATS)] | None = None
    gain: Literal["auto", 1, 2, 4, 8, 16, 32, 64] = "auto"


class NirscanDriver(Driver):
    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument")
        self._link: Link | None = None
        self._configuration = Configuration("", 0, ())
        self._counter: int | None = None
        self._must_choose = False
        self._lamp_may_be_on = False

    def open(self, timeout_s: float) -> Identity:
        self.close()
        deadline, port = Deadline(timeout_s), self._options.port
        link = self._link = Link(Usb() if port is None else Uart(SerialPort(port, BAUD)))
        firmware = link.number(Command.VERSIONS, deadline, "<I")
        serial = text(link.ask(Command.SERIAL_NUMBER, deadline))
        # It powers down after five idle minutes unless told not to, after each of its restarts.
        link.offer(Command.SET_HIBERNATION, deadline, b"\0")
        _wait_until_idle(link, deadline)
        # An earlier run may have been killed during a scan that then failed.
        self._switch_lamp_off(link, deadline)
        self._configuration = self._choose_configuration(link, deadline)
        repeats = self._options.repeats or self._configuration.repeats
        if repeats > _MOST_REPEATS:
            raise InstrumentError(
                "nirscan_overflow",
                "the configuration {name!r} has {repeats} repeats, whose sum can overflow in the "
                "NIRscan; set instrument.repeats to at most {most_repeats}",
                name=self._configuration.name,
                repeats=repeats,
                most_repeats=_MOST_REPEATS,
            )
        link.ask(Command.SET_REPEATS, deadline, struct.pack("<H", repeats))
        link.ask(Command.SET_GAIN, deadline, self._gain_mode(link, firmware, deadline))
        link.offer(Command.SET_AUTOMATIC_LAMP, deadline, b"\1")
        # Even the first scan must be told from the one that the instrument still holds.
        self._counter = None
        with suppress(InputError, RefusedError):
            self._counter = parse_scan(link.read_file(_LAST_SCAN_FILE, deadline)).header.counter
        sections = "; ".join(
            f"{part.start_nm}-{part.end_nm} nm, {part.points} points, width {part.width}, "
            f"exposure code {part.exposure_code}"
            for part in self._configuration.sections
        )
        return Identity(
            serial or None,
            settings={"sections": sections, "repeats": repeats, "gain": self._options.gain},
            references=("white",),
        )

    def read(self, subject: Subject, timeout_s: float) -> Reading:
        if (link := self._link) is None:
            raise InstrumentError("nirscan_absent", "the NIRscan is not connected")
        deadline = Deadline(timeout_s)
        link.ask(Command.CLEAR_ERRORS, deadline)
        estimate_s = link.number(Command.SCAN_TIME, deadline, "<I") / 1000
        if estimate_s > timeout_s:
            raise InstrumentError(
                "nirscan_too_slow",
                "a scan takes {estimate_s:.0f} s, but only {timeout_s:g} s are allowed; "
                "lower instrument.repeats, or raise scan.timeout_s",
                estimate_s=estimate_s,
                timeout_s=timeout_s,
            )
        try:
            errors = self._scan(link, deadline.within(estimate_s + 5))
            reading = self._reading(parse_scan(link.read_file(_LAST_SCAN_FILE, deadline)), errors)
        except (InstrumentError, InputError) as error:
            # The firmware leaves the lamp on after a failed scan, and it would heat the sample.
            with suppress(InstrumentError):
                self._switch_lamp_off(link, deadline.within(_LAMP_OFF_S))
            raise InstrumentError(error) from None
        self._lamp_may_be_on = False
        return reading

    def close(self) -> None:
        if self._link is not None:
            if self._lamp_may_be_on:
                with suppress(InstrumentError):
                    self._switch_lamp_off(self._link, Deadline(_LAMP_OFF_S))
            self._link.close()
        self._link = None

    def _scan(self, link: Link, deadline: Deadline) -> int:
        """Scan, and return the error status if it leaves the scan sound."""
        self._lamp_may_be_on = True
        link.ask_once(Command.START_SCAN, deadline, b"\0")
        deadline.sleep(_POLL_S, "the NIRscan's scan")
        _wait_until_idle(link, deadline)
        # An aborted scan also reports that it has finished, and serves the previous spectrum.
        errors = link.number(Command.ERROR_STATUS, deadline, "<I")
        if faults := faults_in(errors):
            raise InstrumentError(
                "nirscan_aborted",
                "the NIRscan aborted or rejected the scan ({faults}); "
                "check its power supply and lamp, and scan again",
                faults=faults,
            )
        return errors

    def _switch_lamp_off(self, link: Link, deadline: Deadline) -> None:
        link.offer(Command.SET_PROJECTOR_AND_LAMP, deadline, b"\0\0")
        self._lamp_may_be_on = False

    def _reading(self, scan: Scan, errors: int) -> Reading:
        header = scan.header
        if header.counter == self._counter:
            raise InstrumentError(
                "nirscan_repeated", "the NIRscan served its previous scan; check its power supply"
            )
        self._counter = header.counter
        self._must_choose = scan.configuration.sections != self._configuration.sections
        wavelengths_nm, intensities = scan.decode()
        if self._must_choose:
            raise InstrumentError(
                "nirscan_other_configuration",
                "the NIRscan scanned with the configuration {name!r}; "
                "make sure that no other program uses it",
                name=scan.configuration.name,
            )
        diagnostics = {"gain": header.gain, "lamp_photodiode": float(header.lamp_photodiode)}
        if not errors & _TEMPERATURE_FAULT:
            diagnostics["temperature_c"] = header.system_temperature / 100
            diagnostics["detector_temperature_c"] = header.detector_temperature / 100
        if not errors & _HUMIDITY_FAULT:
            diagnostics["humidity_percent"] = header.humidity / 100
        counts = intensities / header.gain
        return Reading(wavelengths_nm, counts, saturated=scan.is_clipped, diagnostics=diagnostics)

    def _choose_configuration(self, link: Link, deadline: Deadline) -> Configuration:
        stored = {}
        for index in range(link.number(Command.CONFIGURATION_COUNT, deadline)):
            with suppress(InputError):
                reply = link.ask(Command.CONFIGURATION, deadline, bytes([index]))
                stored[index] = parse_configuration(reply[4:])
        wanted = self._options.configuration
        usable = [at for at, it in stored.items() if it.is_column and wanted in (None, it.name)]
        if not usable:
            held = [f"{it.name!r}{'' if it.is_column else ' (Hadamard)'}" for it in stored.values()]
            raise InstrumentError(
                "nirscan_no_column",
                "the NIRscan has no Column configuration{wanted}, only {held}; "
                "Hadamard scans cannot be decoded, so store a Column one with the maker's "
                "program and name it in instrument.configuration",
                wanted=f" {wanted!r}" if wanted else "",
                held=", ".join(held) or "none",
            )
        active = link.number(Command.ACTIVE_CONFIGURATION, deadline)
        index = active if active in usable else usable[0]
        # Choosing wears the instrument's EEPROM.
        if index != active or self._must_choose:
            link.ask(Command.CHOOSE_CONFIGURATION, deadline, bytes([index]))
        self._must_choose = False
        return stored[index]

    def _gain_mode(self, link: Link, firmware: int, deadline: Deadline) -> bytes:
        if self._options.gain != "auto":
            return bytes([1, self._options.gain])
        # Only InnoSpectra's firmware knows this command, and from 2.1.0 it spells "auto" its way.
        is_innospectra = link.offer(Command.HARDWARE_REVISION, deadline)
        return b"\x01\x00" if is_innospectra and firmware >= 0x020100 else b"\x00\x40"


def _wait_until_idle(link: Link, deadline: Deadline) -> None:
    while not link.number(Command.IS_FINISHED, deadline):
        deadline.sleep(_POLL_S, "the NIRscan's scan")
