"""A NIRscan at the level of bytes, written from the protocol's description, not from the driver.

Its spectra are invented. Set ``reflectance`` to change the sample and ``fault`` to spoil what
follows: "half", "corrupt", "stale", "silence", "unplug", "abort", "silent abort" or "unstable".
"""

import struct
import time
from collections import deque
from types import SimpleNamespace

import numpy as np

from tests.support.pty_device import PtyDevice

COLUMN, HADAMARD = 0, 1
COEFFICIENTS = (1780.0, -0.92, -0.00024)
#: (group, command) that erase factory data or enter the boot loader.
FORBIDDEN = {(0, 0x25), (0, 0x2A), (0, 0x2F), (1, 0x0E), (4, 0x0A), (4, 0x0B)} | {
    (2, command) for command in (0x21, 0x27, 0x29, 0x30, 0x32, 0x36, 0x3B)
}
_DARK = 100_000
_ERROR, _BUSY = 0x10, 0x20


def image(shape, lengths, values):
    body = shape.encode() + b"\0" + struct.pack(f"<{len(lengths)}I", *lengths) + values
    return b"tpl\0" + struct.pack("<I", 8 + len(body)) + body


def configuration(name, sections, repeats=6):
    """Sections are (kind, width, start nm, end nm, points, exposure code)."""
    head = struct.pack("<BH8s40sHB", 2, 0, b"", name.encode() + b"\0junk", repeats, len(sections))
    packed = b"".join(struct.pack("<BBHHHH", *section) for section in sections)
    return image("S(cvc#c#vc)", [8, 40], head) + image("S(ccvvvv)#", [5], packed.ljust(50, b"\xee"))


def scan_file(intensities, sections, counter=1, gain=64, serial="6100001"):
    readings = [_DARK + round(value) for value in intensities]
    for at in range(24, len(readings) * 25 // 24, 25):
        readings.insert(at, _DARK)
    header = struct.pack(
        "<I20s7xhhHHI24x3d8sHBBB",
        *(1, b"scan", 3150, 3320, 2200, 3700, counter, *COEFFICIENTS),
        *(serial.encode(), len(readings), 24, 25, gain),
    )
    data = image("S(uc#cccccccjjvvu$(f#f#)c#vccc)", [20, 3, 3, 8], header)
    data += configuration("scan", sections)
    data += image("i#", [864], struct.pack(f"<{len(readings)}i", *readings).ljust(3456, b"\0"))
    return data.ljust(3822, b"\0")


class Firmware:
    """Turns a message into (outcome bits, data)."""

    def __init__(self, innospectra=False):
        self.innospectra = innospectra
        self.stored = {
            "Hadamard 1": [(HADAMARD, 6, 900, 1700, 228, 0)],
            "Column 1": [(COLUMN, 6, 900, 1700, 228, 0)],
        }
        self.active, self.stored_repeats = 0, 6
        self.reflectance = 1.0
        self.fault = None
        self.busy_replies = 0
        self.canned_scan = None
        self.received = []
        self.restart()

    def restart(self):
        self.hibernates, self.gain_mode, self.repeats = True, None, None
        self.is_lamp_on = False
        self.scans = self._errors = self._polls_left = 0
        self._last_scan = self._file = b""

    def handle(self, message, chunk_bytes):
        flags, _, length, command, group = struct.unpack_from("<BBHBB", message)
        self.received.append((group, command))
        if self.busy_replies:
            self.busy_replies -= 1
            return _BUSY, b""
        self._chunk_bytes = chunk_bytes
        handlers = self._reads() if flags == 0xC0 else self._writes()
        try:
            # A wrong number of parameter bytes is a TypeError here.
            return 0, handlers[group, command](*message[6 : 4 + length]) or b""
        except (LookupError, TypeError):
            return _ERROR, b""

    @property
    def is_mid_transfer(self):
        return self.received[-1] == (0, 0x2E) and 2000 < len(self._file) < 2600

    def _reads(self):
        return {
            (0, 0x2D): self._open_file,
            (0, 0x2E): self._next_chunk,
            (2, 0x16): lambda: bytes([3, 6, 2, 0]) + bytes(24),
            (2, 0x19): self._is_finished,
            (2, 0x20): self._configuration,
            (2, 0x22): lambda: bytes([len(self.stored)]),
            (2, 0x23): lambda: bytes([self.active]),
            (2, 0x33): lambda: b"6100001\0",
            (2, 0x37): lambda: struct.pack("<I", 100),
            (4, 0x03): lambda: struct.pack("<I", 1 if self._is_finished()[0] else 3),
            (4, 0x04): lambda: struct.pack("<I", self._errors) + bytes(16),
            **({(3, 0xFE): lambda: b"F.B.C.A\0"} if self.innospectra else {}),
            **({} if self.innospectra else {(3, 0x0F): lambda: bytes([self.hibernates])}),
        }

    def _writes(self):
        return {
            (1, 0x05): lambda projector, lamp: setattr(self, "is_lamp_on", projector and lamp),
            (2, 0x18): self._start,
            (2, 0x24): lambda index: vars(self).update(active=index, repeats=None),
            (2, 0x25): lambda automatic: None,
            (2, 0x2E): lambda low, high: setattr(self, "repeats", low + 256 * high),
            (4, 0x05): lambda: setattr(self, "_errors", 0),
            (4, 0x0C): lambda fixed, gain: setattr(self, "gain_mode", (fixed, gain)),
            **(
                {}
                if self.innospectra
                else {(3, 0x0E): lambda may: setattr(self, "hibernates", may)}
            ),
        }

    def _configuration(self, index):
        data = configuration(*list(self.stored.items())[index], self.stored_repeats)
        return struct.pack("<I", len(data)) + data

    def _start(self, store):
        self._polls_left = 1
        if self.fault in ("abort", "silent abort"):
            self._errors = int(self.fault == "abort")
            self.is_lamp_on = True
            return
        self._errors |= 0x1000 * (self.fault == "unstable")
        self.scans += 1
        sections = list(self.stored.values())[self.active]
        across = np.linspace(-1, 1, sum(section[4] for section in sections))
        light = 400_000 * (1.2 - across**2) * self.reflectance
        fixed, gain = self.gain_mode or (0, 0)
        if not (fixed and gain):
            gain = max(2**step for step in range(7) if not step or light.max() * 2**step < 7.4e6)
        amplified = np.minimum(light * gain, 2**23 - 1 - _DARK)
        self._last_scan = self.canned_scan or scan_file(amplified, sections, self.scans, gain)

    def _is_finished(self):
        self._polls_left -= 1
        return bytes([self._polls_left < 0])

    def _open_file(self, kind):
        self._file = {0: self._last_scan}[kind]
        return struct.pack("<I", len(self._file))

    def _next_chunk(self):
        chunk, self._file = self._file[: self._chunk_bytes], self._file[self._chunk_bytes :]
        return chunk


def frame(message):
    return b"ABCD" + struct.pack("<I", sum(message)) + message + b"DCBA"


class UartNirscan(Firmware):
    """On a pseudo-terminal. With ``once``, a fault strikes a single time."""

    def __init__(self, folder, innospectra=False):
        super().__init__(innospectra)
        self.once = False
        self._heard = self._previous = b""
        self.device = PtyDevice(folder, self._hear)
        self.options = {"port": self.device.port}

    def plug(self):
        self.fault, self._heard = None, b""
        self.restart()
        self.device.plug()

    def unplug(self):
        self.device.unplug()

    def _hear(self, data):
        self._heard += data
        while len(self._heard) >= (size := int.from_bytes(self._heard[10:12], "little") + 16):
            request, self._heard = self._heard[:size], self._heard[size:]
            message = request[8:-4]
            if request != frame(message):
                self.device.send(frame(b"\xd0\0\0\0"))
                continue
            outcome, data = self.handle(message, 510)
            # A refusal carries a length that is left over from the reply before.
            body, length = (b"", 77) if outcome else (message[4:6] + data, 2 + len(data))
            self._reply(frame(struct.pack("<BBH", message[0] | outcome, message[1], length) + body))

    def _reply(self, reply):
        fault = self.fault if self.is_mid_transfer else None
        previous, self._previous = self._previous, reply
        if fault and self.once:
            self.fault = None
        spoilt = {
            "half": reply[:200],
            "unplug": reply[:200],
            "corrupt": reply[:99] + bytes([reply[99 % len(reply)] ^ 4]) + reply[100:],
            "stale": previous + reply,
            "silence": b"",
        }
        self.device.send(spoilt.get(fault, reply))
        if fault == "unplug":
            self.unplug()


class UsbNirscan(Firmware):
    """Stands in for hidapi: put ``module`` in ``sys.modules["hidraw"]``."""

    def __init__(self, innospectra=False):
        super().__init__(innospectra)
        self.once = False
        self.options = {}
        self.module = SimpleNamespace(enumerate=self._enumerate, device=lambda: _Handle(self))
        self.path = b"/dev/hidraw0"
        self.is_plugged = True
        self.reports = deque()
        self._previous = []

    def plug(self):
        self.fault, self.is_plugged = None, True
        self.path += b"1"
        self.reports.clear()
        self.restart()

    def unplug(self):
        self.is_plugged = False

    def hear(self, message):
        outcome, data = self.handle(message, 512)
        reply = struct.pack("<BBH", message[0] | outcome, message[1], len(data)) + data
        reports = [reply[at : at + 64].ljust(64, b"\xa5") for at in range(0, len(reply), 64)]
        fault = self.fault if self.is_mid_transfer else None
        previous, self._previous = self._previous, reports
        if fault and self.once:
            self.fault = None
        # USB checks its own packets, so damage can only show as a wrong length.
        spoilt = {
            "half": reports[:4],
            "corrupt": [reports[0][:2] + b"\xf0\x01" + reports[0][4:], *reports[1:]],
            "stale": previous + reports,
            "silence": [],
        }
        self.reports.extend(spoilt.get(fault, reports))
        if fault == "unplug":
            self.unplug()

    def _enumerate(self, vendor, product):
        return [{"path": self.path}] * (self.is_plugged and (vendor, product) == (0x0451, 0x4200))


class _Handle:
    def __init__(self, instrument):
        self._instrument, self._path = instrument, None

    def open_path(self, path):
        self._path = path

    def write(self, data):
        assert data[0] == 0
        assert len(data) <= 65
        if self._is_gone():
            return -1
        self._instrument.hear(bytes(data[1:]))
        return len(data)

    def read(self, max_length, timeout_ms=0):
        assert timeout_ms > 0, "hidapi would wait for ever"
        if self._is_gone():
            raise OSError("read error")
        if not self._instrument.reports:
            time.sleep(timeout_ms / 1000)
            return []
        return list(self._instrument.reports.popleft()[:max_length])

    def close(self):
        self._path = None

    def _is_gone(self):
        return not self._instrument.is_plugged or self._path != self._instrument.path
