"""A NIRONE on a pseudo-terminal. No real replies are known, so their wording is invented.

Set ``reflectance`` to change the sample and ``fault`` to spoil what follows: "half", "corrupt",
"stale", "silence", "unplug" or "no measurement".
"""

import re

import numpy as np

from tests.support.pty_device import PtyDevice


class Nirone:
    def __init__(self, folder):
        self.reflectance = 1.0
        self.fault, self.once = None, False
        self.lamp = 0
        self.received = []
        self.replies = {
            "h2": "Serial number: 1234",
            "h3": "Min wavelength: 1550",
            "h4": "Max wavelength: 1950.0",
            "E0": "Measurement time: 20",
            "St": "Temperature: 2.95e+01",
            **{f"P{step}": "Setting: 0" for step in "abcdefg"},
        }
        self.wavelengths = {}
        self._stored = self._heard = b""
        self._rng = np.random.default_rng(0)
        self.device = PtyDevice(folder, self._hear)
        self.options = {"port": self.device.port, "warm_up_s": 0, "step_nm": 10}

    def plug(self):
        self.fault, self._heard, self.wavelengths = None, b"", {}
        self.device.plug()

    def unplug(self):
        self.device.unplug()

    def _hear(self, data):
        *lines, self._heard = re.split(rb"[\r\n]", self._heard + data)
        for command in map(bytes.decode, lines):
            self.received.append(command)
            if command.startswith("Xm0,"):
                self._transfer(self._stored[: 4 * int(command[4:])])
            else:
                self.device.send(f"{self._answer(command)}\r\n".encode())

    def _answer(self, command):
        if command.startswith("LI"):
            self.lamp = int(command[2:])
        elif command.startswith("W"):
            index, nm = command[1:].split(",")
            self.wavelengths[int(index)] = float(nm)
        elif command == "XM":
            if self.fault != "no measurement":
                self._measure()
            return "Measurement ready"
        return self.replies.get(command, "OK")

    def _measure(self):
        nm = np.array([nm for nm in self.wavelengths.values() if nm])
        light = (400 - (nm - 1750) ** 2 / 200) * self.lamp * self.reflectance
        data = bytearray((500 + light + self._rng.normal(0, 0.5, len(nm))).astype("<f4").tobytes())
        # A line ending within the values must not end them.
        data[0:2] = b"\r\n"
        self._stored = bytes(data)

    def _transfer(self, data):
        fault = self.fault
        if self.once:
            self.fault = None
        noise = len(self.received) % (len(data) // 4) * 4 + 2
        spoilt = {
            "half": data[:50],
            "unplug": data[:50],
            "corrupt": data[:noise] + bytes([data[noise] ^ 0x40]) + data[noise + 1 :],
            "stale": b"Measurement ready\r\n" + data,
            "silence": b"",
        }
        self.device.send(spoilt.get(fault, data))
        if fault == "unplug":
            self.unplug()
