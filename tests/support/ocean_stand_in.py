"""Stands in for ``seabreeze.spectrometers`` in the ocean driver's worker process.

`Ocean` is the test's end, and the two meet in a JSON file. Faults are "half", "corrupt",
"silence", "unplug" and "crash"; the first two spectra after a change are always stale.
"""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np


class Ocean:
    """Put ``folder`` on PYTHONPATH; attributes set on this object reach the worker."""

    def __init__(self, folder):
        package = folder / "seabreeze"
        package.mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "spectrometers.py").write_text(Path(__file__).read_text())
        vars(self).update(folder=folder, options={"averages": 3})
        vars(self)["_state"] = {"reflectance": 1.0, "fault": None, "detector_c": -5.0}
        self.once = False

    def __setattr__(self, name, value):
        self._state[name] = value
        (self.folder / "next").write_text(json.dumps(self._state))
        (self.folder / "next").replace(self.folder / "state.json")

    @property
    def is_open(self):
        return (self.folder / "open").exists()

    def plug(self):
        self.fault = None

    def unplug(self):
        self.fault = "unplug"


_FOLDER = Path(__file__).parents[1]


def _state():
    return SimpleNamespace(**json.loads((_FOLDER / "state.json").read_text()))


class Spectrometer:
    model, serial_number, max_intensity = "NIRQUEST512", "NQ51A0001", 65535.0
    integration_time_micros_limits = (1000, 10_000_000)

    def __init__(self):
        cooler = SimpleNamespace(
            set_temperature_setpoint_degrees_celsius=lambda celsius: None,
            enable_tec=lambda state: None,
            read_temperature_degrees_celsius=lambda: _state().detector_c,
        )
        self.f = SimpleNamespace(thermo_electric=cooler)
        self._exposed = [0.0, 0.0]
        self._reads = 0
        (_FOLDER / "open").touch()

    @classmethod
    def from_serial_number(cls, serial=None):
        if _state().fault == "unplug" or serial not in (None, cls.serial_number):
            raise RuntimeError("No unopened device found.")
        return cls()

    def integration_time_micros(self, integration_time_micros):
        self._integration_us = integration_time_micros

    def wavelengths(self):
        return np.linspace(898, 1720, 512)

    def intensities(self):
        print("the library talks on standard output")
        state = _state()
        self._reads += 1
        if state.fault == "unplug" or self._reads == 1:
            raise OSError("USB transfer failed")
        if state.fault == "silence":
            time.sleep(600)
        if state.fault == "crash":
            os._exit(139)
        self._exposed.append(state.reflectance)
        light = 4 * self._integration_us * (1.2 - np.linspace(-1, 1, 512) ** 2)
        counts = np.minimum(1500 + light * self._exposed.pop(0), 65535)
        return {"half": counts[:256], "corrupt": counts * np.nan}.get(state.fault, counts)

    def close(self):
        (_FOLDER / "open").unlink()
