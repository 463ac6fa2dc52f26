"""Runs seabreeze in a process of its own, which can be ended when the library hangs.

It answers each line of JSON on standard input with one on standard output.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from typing import Any

import numpy as np

_STALE_SPECTRA = 2
_FIRST_READ_TRIES = 3


class _Instrument:
    def __init__(self, serial: str | None, integration_ms: float, cooler_c: float) -> None:
        from seabreeze.spectrometers import Spectrometer

        self.device = Spectrometer.from_serial_number(serial)
        self._integration_us = round(integration_ms * 1000)
        self._cooler_c = cooler_c
        self._cooler = self.device.f.thermo_electric

    def prepare(self) -> dict[str, Any]:
        least, most = self.device.integration_time_micros_limits
        if not least <= self._integration_us <= most:
            raise ValueError(f"integration_ms must be {least / 1000:g} to {most / 1000:g}")
        self.device.integration_time_micros(self._integration_us)
        if self._cooler is not None:
            self._cooler.set_temperature_setpoint_degrees_celsius(self._cooler_c)
            self._cooler.enable_tec(True)
        for attempt in range(1, _FIRST_READ_TRIES + 1):
            try:
                self.device.intensities()
                break
            except Exception:
                # The first reads after opening are known to fail.
                if attempt == _FIRST_READ_TRIES:
                    raise
        return {
            "model": self.device.model,
            "serial": self.device.serial_number,
            "wavelengths_nm": self.device.wavelengths().tolist(),
            "full_scale": float(self.device.max_intensity),
            "cooled": self._cooler is not None,
        }

    def scan(self, averages: int) -> dict[str, Any]:
        # It runs freely, so what it holds was exposed before the sample was there.
        # Never ask for dark correction: these detectors have no masked pixels.
        spectra = [self.device.intensities() for _ in range(_STALE_SPECTRA + averages)]
        fresh = np.array(spectra[_STALE_SPECTRA:], dtype=np.float64)
        return {
            "counts": fresh.mean(axis=0).tolist(),
            "peak": float(fresh.max()),
            "temperature_c": self._cooler and self._cooler.read_temperature_degrees_celsius(),
        }


def main() -> None:
    # Ctrl-C and systemd signal the whole group; closing in order is the parent's job.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The library's C code may print.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    instrument = None
    try:
        for line in sys.stdin:
            try:
                if instrument is None:
                    instrument = _Instrument(**json.loads(line))
                    reply = instrument.prepare()
                else:
                    reply = instrument.scan(**json.loads(line))
            except Exception as error:
                reply = {"error": str(error) or type(error).__name__}
            print(json.dumps(reply), file=replies, flush=True)
    finally:
        # Left open, it cannot be opened again until it is replugged.
        if instrument is not None:
            with suppress(Exception):
                instrument.device.close()


if __name__ == "__main__":
    main()
