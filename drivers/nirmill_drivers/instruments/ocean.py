"""Ocean Optics Flame-NIR and NIRQuest. It has not yet met a real instrument."""

import json
import select
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.driver import Context, Driver, Identity, Reading, Subject
from nirmill_drivers.errors import InputError, InstrumentError
from nirmill_drivers.options import Between, parse_options

_SATURATED_SHARE = 0.98
_COOLER_TOLERANCE_C = 1.0
_CLOSE_S = 1.0

# Only the worker uses it, but a missing extra must show when the configuration is checked.
import_module("seabreeze")


@dataclass(frozen=True)
class Options:
    serial: str | None = None
    integration_ms: Annotated[int, Between(1, 60_000)] = 10
    averages: Annotated[int, Between(1, 10_000)] = 20
    cooler_c: Annotated[float, Between(-40, 20)] = -5.0


class OceanDriver(Driver):
    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument")
        self._worker: subprocess.Popen[bytes] | None = None
        self._wavelengths_nm: Floats = np.empty(0)
        self._full_scale = 0.0

    def open(self, timeout_s: float) -> Identity:
        self.close()
        options = self._options
        self._worker = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__name__}_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        found = self._ask(
            timeout_s,
            serial=options.serial,
            integration_ms=options.integration_ms,
            cooler_c=options.cooler_c,
        )
        self._wavelengths_nm = np.array(found["wavelengths_nm"], dtype=np.float64)
        self._full_scale = found["full_scale"]
        settings = {"model": found["model"], "integration_ms": options.integration_ms}
        if found["cooled"]:
            settings["cooler_c"] = options.cooler_c
        return Identity(found["serial"], self._wavelengths_nm, settings, ("dark", "white"))

    def read(self, subject: Subject, timeout_s: float) -> Reading:
        scan = self._ask(timeout_s, averages=self._options.averages)
        counts = np.array(scan["counts"], dtype=np.float64)
        if counts.shape != self._wavelengths_nm.shape or not np.isfinite(counts).all():
            raise InstrumentError(
                "ocean_garbled", "the Ocean spectrometer sent a damaged spectrum; check its cable"
            )
        diagnostics = {"peak_share": scan["peak"] / self._full_scale}
        if (temperature_c := scan["temperature_c"]) is not None:
            if abs(temperature_c - self._options.cooler_c) > _COOLER_TOLERANCE_C:
                raise InputError(
                    "ocean_not_cool",
                    "the detector is at {temperature_c:.1f} °C, not {cooler_c:g}; "
                    "wait for its cooler, or check the 5 V supply and instrument.cooler_c",
                    temperature_c=temperature_c,
                    cooler_c=self._options.cooler_c,
                )
            diagnostics["temperature_c"] = temperature_c
        saturated = diagnostics["peak_share"] >= _SATURATED_SHARE
        return Reading(self._wavelengths_nm, counts, saturated=saturated, diagnostics=diagnostics)

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            # The end of its input tells it to release the instrument.
            with suppress(subprocess.TimeoutExpired, OSError):
                worker.communicate(timeout=_CLOSE_S)
            worker.kill()
            with suppress(subprocess.TimeoutExpired, OSError, ValueError):
                worker.communicate(timeout=_CLOSE_S)

    def _ask(self, timeout_s: float, **request: object) -> dict[str, Any]:
        worker = self._worker
        if worker is None or worker.stdin is None or worker.stdout is None:
            raise InstrumentError("ocean_absent", "the Ocean spectrometer is not connected")
        reply: dict[str, Any] = {"error": f"no answer within {timeout_s:g} s"}
        try:
            worker.stdin.write(f"{json.dumps(request)}\n".encode())
            worker.stdin.flush()
            if select.select([worker.stdout], [], [], timeout_s)[0]:
                reply = json.loads(worker.stdout.readline())
            else:
                # Its late answer must never pass for the next one.
                worker.kill()
        except (OSError, ValueError):
            reply = {"error": "its library crashed"}
        if "error" in reply:
            raise InstrumentError(
                "ocean_failed",
                "the Ocean spectrometer failed ({error}); "
                "check its cable, power and udev rule, and replug it",
                error=reply["error"],
            )
        return reply
