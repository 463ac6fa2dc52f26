"""Runs seabreeze in a process of its own, which can be ended when the library hangs.

It answers each line of JSON on standard input with one on standard output. The first line opens
the instrument, and each later one asks for a scan. The process ends after an error.
"""

import json
import os
import signal
import sys
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

_STALE_SPECTRA = 2
_FAILING_READS = 2


def _prepare(device: Any, integration_ms: float, cooler_c: float) -> dict[str, Any]:
    least, most = device.integration_time_micros_limits
    if not least <= (integration_us := round(integration_ms * 1000)) <= most:
        raise ValueError(f"integration_ms must be {least / 1000:g} to {most / 1000:g}")
    device.integration_time_micros(integration_us)
    cooler = device.f.thermo_electric
    if cooler is not None:
        cooler.set_temperature_setpoint_degrees_celsius(cooler_c)
        cooler.enable_tec(True)
    # The first reads after opening are known to fail.
    for _ in range(_FAILING_READS):
        with suppress(Exception):
            device.intensities()
            break
    else:
        device.intensities()
    return {
        "model": device.model,
        "serial": device.serial_number,
        "wavelengths_nm": device.wavelengths().tolist(),
        "full_scale": float(device.max_intensity),
        "cooled": cooler is not None,
    }


def _scan(device: Any, averages: int) -> dict[str, Any]:
    # It runs freely, so what it holds was exposed before the sample was there.
    # Never ask for dark correction: these detectors have no masked pixels.
    spectra = [device.intensities() for _ in range(_STALE_SPECTRA + averages)]
    fresh, cooler = np.array(spectra[_STALE_SPECTRA:], np.float64), device.f.thermo_electric
    return {
        "counts": fresh.mean(axis=0).tolist(),
        "peak": float(fresh.max()),
        "temperature_c": cooler and cooler.read_temperature_degrees_celsius(),
    }


def main() -> None:
    # Ctrl-C and systemd signal the whole group; closing in order is the parent's job.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The library's C code may print.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    reply = partial(print, file=replies, flush=True)
    # Left open, the instrument cannot be opened again until it is replugged.
    with suppress(Exception), ExitStack() as opened:
        try:
            settings = json.loads(sys.stdin.readline())
            from seabreeze.spectrometers import Spectrometer

            device = Spectrometer.from_serial_number(settings.pop("serial"))
            opened.callback(device.close)
            reply(json.dumps(_prepare(device, **settings)))
            for line in sys.stdin:
                reply(json.dumps(_scan(device, **json.loads(line))))
        except Exception as error:
            reply(json.dumps({"error": str(error) or type(error).__name__}))


if __name__ == "__main__":
    main()
