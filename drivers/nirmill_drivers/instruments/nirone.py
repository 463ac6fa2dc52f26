"""Spectral Engines NIRONE. Experimental: most replies are undocumented, and none was captured."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.driver import Context, Driver, Identity, Reading, Subject
from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.options import Between, parse_options
from nirmill_drivers.ports.deadline import Deadline
from nirmill_drivers.ports.serial_port import SerialPort

_BAUD = 115200
_MAX_POINTS = 512
_REPLY_S = 2.0
_LAMP_OFF_S = 0.3
_FETCHES = 4
# These would turn the counts into something else.
_PROCESSING = {"Pc": "division", "Pd": "logarithm", "Pg": "derivative"}
_NUMBER = re.compile(r":\s*([+-]?\d+\.?\d*([eE][+-]?\d{1,2})?)")


@dataclass(frozen=True)
class Options:
    port: str
    step_nm: Annotated[float, Between(0.1, 100)] = 2.0
    averages: Annotated[int, Between(1, 10_000)] = 100
    lamp_percent: Annotated[int, Between(1, 100)] = 100
    warm_up_s: Annotated[float, Between(0, 600)] = 4.0


class _Sensor:
    """The text protocol: one line back for each command."""

    def __init__(self, port: str) -> None:
        self._port = SerialPort(port, _BAUD)

    def ask(self, command: str, deadline: Deadline) -> str:
        self._send(command)
        return self._line(command, deadline.within(_REPLY_S))

    def number(self, command: str, deadline: Deadline) -> float:
        """Ask for a number. Lines without one answer earlier commands, and are passed over."""
        self._send(command)
        deadline = deadline.within(_REPLY_S)
        while not (found := _NUMBER.search(self._line(command, deadline))):
            pass
        return float(found[1])

    def measure(self, deadline: Deadline) -> None:
        patience = deadline.within(self.number("E0", deadline) / 1000 + _REPLY_S)
        self._send("XM")
        while "ready" not in self._line("XM", patience).lower():
            pass

    def fetch(self, points: int, deadline: Deadline) -> Floats:
        """Fetch the spectrum until two transfers agree, since it has no checksum."""
        previous = None
        for _ in range(_FETCHES):
            self._send(f"Xm0,{points}")
            data = self._port.read(4 * points, deadline.within(1))
            # Bytes to spare mean that others came first, and shifted every value.
            is_aligned = self._port.read(3, deadline.within(0.02)) in (b"", b"\r\n")
            if len(data) == 4 * points and is_aligned and data == previous:
                with np.errstate(invalid="ignore"):
                    values = np.frombuffer(data, "<f4").astype(np.float64)
                if np.isfinite(values).all():
                    return values
            previous = data
        raise InstrumentError(
            "nirone_garbled", "the NIRONE's spectrum arrives short or damaged; check its cable"
        )

    def lamp_off(self) -> None:
        """Try to switch the lamp off, even if the sensor seems gone."""
        with suppress(InstrumentError):
            self.ask("LI0", Deadline(_LAMP_OFF_S))

    def close(self) -> None:
        self.lamp_off()
        self._port.close()

    def _send(self, command: str) -> None:
        self._port.discard_input()
        self._port.write(f"{command}\r".encode())

    def _line(self, command: str, deadline: Deadline) -> str:
        # The LF must be consumed too, or it would shift every value of the next spectrum.
        while deadline.left_s and (line := self._port.read_through((b"\n",), deadline)):
            if text := line.decode("latin-1").strip():
                return text
        raise InstrumentError(
            "nirone_silent",
            "the NIRONE does not answer '{command}'; check its cable and power",
            command=command,
        )


class NironeDriver(Driver):
    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument")
        self._sensor: _Sensor | None = None
        self._wavelengths_nm: Floats = np.empty(0)
        self._previous: Floats = np.empty(0)

    def open(self, timeout_s: float) -> Identity:
        self.close()
        options, deadline = self._options, Deadline(timeout_s)
        sensor = self._sensor = _Sensor(options.port)
        # A pulled cable may have left the lamp on.
        for command in ("!", "LM0", "LI0"):
            sensor.ask(command, deadline)
        self._wavelengths_nm = self._axis(*(sensor.number(end, deadline) for end in ("h3", "h4")))
        serial = sensor.ask("h2", deadline).rpartition(":")[2].strip()
        # A zero ends a list that is not full.
        for index, nm in enumerate([*self._wavelengths_nm, 0.0][:_MAX_POINTS]):
            sensor.ask(f"W{index},{nm:.1f}", deadline)
        sensor.ask(f"V{options.averages},1", deadline)
        for command, step in _PROCESSING.items():
            if (found := _NUMBER.search(sensor.ask(command, deadline))) and float(found[1]):
                raise InstrumentError(
                    "nirone_own_step",
                    "the NIRONE's own {step} is on; switch it off with the maker's program",
                    step=step,
                )
        settings = {
            "averages": options.averages,
            "lamp_percent": options.lamp_percent,
            "warm_up_s": options.warm_up_s,
        }
        return Identity(serial or None, self._wavelengths_nm, settings, ("dark", "white"))

    def read(self, subject: Subject, timeout_s: float) -> Reading:
        if (sensor := self._sensor) is None:
            raise InstrumentError("nirone_absent", "the NIRONE is not connected")
        deadline = Deadline(timeout_s - _LAMP_OFF_S)
        try:
            if subject != "dark":
                sensor.ask(f"LI{self._options.lamp_percent}", deadline)
                deadline.sleep(self._options.warm_up_s, "the NIRONE's lamp to warm up")
            sensor.measure(deadline)
            values = sensor.fetch(len(self._wavelengths_nm), deadline)
            sensor.ask("LI0", deadline)
        except BaseException:
            sensor.lamp_off()
            raise
        # The sensor has no scan counter, but noise makes any two fresh scans differ.
        if np.ptp(values) and np.array_equal(values, self._previous):
            raise InstrumentError(
                "nirone_repeated", "the NIRONE served its previous scan; check its cable and power"
            )
        self._previous = values
        diagnostics = {"temperature_c": sensor.number("St", deadline)}
        return Reading(self._wavelengths_nm, values, diagnostics=diagnostics)

    def close(self) -> None:
        if self._sensor is not None:
            self._sensor.close()
        self._sensor = None

    def _axis(self, low_nm: float, high_nm: float) -> Floats:
        points = int((high_nm - low_nm) / self._options.step_nm + 1e-9) + 1
        if not 3 <= points <= _MAX_POINTS:
            raise InstrumentError(
                "nirone_points",
                "the NIRONE covers {low_nm:g}-{high_nm:g} nm, which makes {points} points, and "
                "it takes 3 to {max_points}; change instrument.step_nm",
                low_nm=low_nm,
                high_nm=high_nm,
                points=points,
                max_points=_MAX_POINTS,
            )
        return (low_nm + self._options.step_nm * np.arange(points)).round(1).astype(np.float64)
