"""Plug-in drivers for tests and benchmarks."""

import json
import time
from dataclasses import replace

import numpy as np

from nirmill_drivers.driver import Driver, Identity, Reading
from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.instruments.replay import ReplayDriver

AXIS_NM = np.linspace(950, 1650, 141)
DARK_COUNTS = 500.0
WHITE_COUNTS = 30_000 * np.exp(-(((AXIS_NM - 1300) / 600) ** 2))


def absorbance_of(protein):
    """The scan for which the toy models give ``protein``."""
    return protein / 20 + 0.05 * np.sin(np.linspace(0, 4 * np.pi, len(AXIS_NM)))


class BenchDriver(Driver):
    """A test sets its window, lamp and faults through a JSON file.

    The window shows "white", "empty" or a protein content; a list of them plays in a loop.
    """

    def __init__(self, options, context):
        self._file = context.base_dir / "bench.json"
        self._reads = 0

    def _bench(self):
        while (bench := json.loads(self._file.read_text())).get("fault") == "hang":
            time.sleep(0.05)
        if bench.get("fault") == "unplugged":
            raise InstrumentError("the port is gone")
        if bench.get("fault") == "bug":
            raise ZeroDivisionError
        return bench

    def open(self, timeout_s):
        bench = self._bench()
        settings = {"gain": bench.get("gain", 1)}
        return Identity(bench.get("serial", "B1"), AXIS_NM, settings, ("dark", "white"))

    def read(self, subject, timeout_s):
        bench = self._bench()
        window = "empty" if subject == "dark" else bench.get("window", "white")
        if isinstance(window, list):
            window = window[self._reads % len(window)]
        self._reads += 1
        self._file.with_name("reads").write_text(str(self._reads))
        reflectance = {"white": 1.0, "empty": 0.0}.get(window)
        if reflectance is None:
            reflectance = 10 ** -absorbance_of(window)
        counts = DARK_COUNTS + WHITE_COUNTS * bench.get("lamp", 1.0) * reflectance
        return Reading(
            AXIS_NM,
            counts[:70] if bench.get("fault") == "partial" else counts,
            saturated=bench.get("saturated", False),
            diagnostics={"temperature_c": bench.get("temperature_c", 25.0)},
        )


class StampingReplay(ReplayDriver):
    """Names each scan by the moment at which it was finished."""

    def read(self, subject, timeout_s):
        return replace(super().read(subject, timeout_s), sample=repr(time.monotonic()))
