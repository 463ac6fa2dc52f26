"""Plays recorded scans under their own sample ids."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nirmill_drivers.driver import Context, Driver, Identity, Reading, Subject
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import read_each
from nirmill_drivers.instruments.recordings import FileOptions, naming_keys, readings
from nirmill_drivers.options import parse_options


@dataclass(frozen=True)
class Options(FileOptions):
    repeat: bool = False


class ReplayDriver(Driver):
    """Starts at the first row, and moves on only when a row's result is committed."""

    recorded = True

    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument", context.base_dir)
        try:
            with naming_keys():
                parts = read_each([self._options.path], self._options.hints(context))
        except InputError as error:
            raise InputError("bad_replay_path", "instrument.path: {error}", error=error) from None
        self._readings = [
            # Rows without an id are named "FILE:ROW".
            replace(scan, is_named=str(scan.sample).partition(":")[0] != Path(part.origin).stem)
            for part in parts
            for scan in readings(part, self._options.tags)
        ]
        self._axis = parts[0].wavelengths_nm if len(parts) == 1 else None
        self._next = 0

    def open(self, timeout_s: float) -> Identity:
        serials = {reading.serial for reading in self._readings}
        return Identity(
            serial=serials.pop() if len(serials) == 1 else None,
            wavelengths_nm=self._axis,
            simulated=all(reading.simulated for reading in self._readings),
        )

    def read(self, subject: Subject, timeout_s: float) -> Reading | None:
        if self._options.repeat:
            self._next %= len(self._readings)
        return self._readings[self._next] if self._next < len(self._readings) else None

    def committed(self, reading: Reading) -> None:
        self._next += 1
