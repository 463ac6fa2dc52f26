"""Carries one request and its reply, in UART frames or in USB reports."""

import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import NamedTuple, Protocol

from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.ports.deadline import Deadline
from nirmill_drivers.ports.serial_port import SerialPort
from nirmill_drivers.problems import Problem

USB_VENDOR, USB_PRODUCT = 0x0451, 0x4200

HEADER = struct.Struct("<BBH")
OUTCOME_BITS = 0x30

_BAUD = 115200
_START, _END = b"ABCD", b"DCBA"
_REPORT_BYTES = 64
_MAX_LENGTH = 512
# The longest message takes 46 ms on the UART.
_REST_OF_MESSAGE_S = 0.5


class GarbledError(InstrumentError):
    """A reply was lost or damaged on the way; asking again may help."""

    def __init__(self, code: str, words: str, /, **arguments: object) -> None:
        what = Problem(code, words, **arguments)
        super().__init__(
            "nirscan_garbled", "the NIRscan {what}; check its cable and power", what=what
        )


class Reply(NamedTuple):
    """``code`` is the command and group, which only a successful UART reply repeats."""

    flags: int
    sequence: int
    code: bytes | None
    data: bytes


class Transport(Protocol):
    def send(self, message: bytes) -> None:
        """Drop all that is waiting, then send."""

    def receive(self, deadline: Deadline) -> Reply: ...

    def close(self) -> None: ...


class Uart:
    def __init__(self, port: SerialPort) -> None:
        self._port = port

    @classmethod
    def open(cls, name: str) -> "Uart":
        return cls(SerialPort(name, _BAUD))

    def send(self, message: bytes) -> None:
        self._port.discard_input()
        # One write: the instrument drops a frame with a gap in it.
        self._port.write(_START + struct.pack("<I", sum(message)) + message + _END)

    def receive(self, deadline: Deadline) -> Reply:
        if self._port.read_through((_START,), deadline) is None:
            raise GarbledError("nirscan_silent", "does not answer")
        deadline = deadline.within(_REST_OF_MESSAGE_S)
        head = self._exactly(4 + HEADER.size, deadline)
        flags, sequence, length = HEADER.unpack_from(head, 4)
        if flags & OUTCOME_BITS:
            # In a refusal, the length may be left over from an earlier reply.
            self._port.read_through((_END,), deadline)
            return Reply(flags, sequence, None, b"")
        if not 2 <= length <= _MAX_LENGTH:
            raise GarbledError(
                "nirscan_frame_length", "sent a frame of impossible length {length}", length=length
            )
        # The markers can occur in the data, so only the length finds the end.
        rest = self._exactly(length + len(_END), deadline)
        body = rest[:length]
        if rest[length:] != _END or sum(head[4:] + body) != int.from_bytes(head[:4], "little"):
            raise GarbledError("nirscan_checksum", "sent a frame with a wrong checksum")
        return Reply(flags, sequence, body[:2], body[2:])

    def close(self) -> None:
        self._port.close()

    def _exactly(self, count: int, deadline: Deadline) -> bytes:
        data = self._port.read(count, deadline)
        if len(data) < count:
            raise GarbledError(
                "nirscan_short_frame",
                "stopped within a frame, at {n_data} of {count} bytes",
                n_data=len(data),
                count=count,
            )
        return data


class Usb:
    def __init__(self) -> None:
        with _usb_failing("cannot be opened"):
            # hidraw needs no more than the udev rule, but exists only on Linux.
            hid = import_module("hidraw" if sys.platform == "linux" else "hid")
            found = hid.enumerate(USB_VENDOR, USB_PRODUCT)
            if len(found) != 1:
                raise OSError(f"{len(found)} are plugged in, and there must be one")
            self._device = hid.device()
            self._device.open_path(found[0]["path"])

    def send(self, message: bytes) -> None:
        for _ in range(100):
            if not self._report(0):
                break
        with _usb_failing():
            # The first zero says that the report has no id. Every request fits in one.
            if self._device.write(b"\0" + message.ljust(_REPORT_BYTES, b"\0")) < 0:
                raise OSError("a write failed")

    def receive(self, deadline: Deadline) -> Reply:
        message = self._report(deadline.left_s)
        if len(message) < HEADER.size:
            raise GarbledError("nirscan_silent", "does not answer")
        flags, sequence, length = HEADER.unpack_from(message)
        if length > _MAX_LENGTH:
            raise GarbledError(
                "nirscan_reply_length", "sent a reply of impossible length {length}", length=length
            )
        deadline = deadline.within(_REST_OF_MESSAGE_S)
        while len(message) < HEADER.size + length:
            # With no checksum, a short report in the middle would shift all later values.
            if len(message) % _REPORT_BYTES or not (report := self._report(deadline.left_s)):
                raise GarbledError(
                    "nirscan_short_reply",
                    "stopped within a reply, at {n_message} of {length} bytes",
                    n_message=len(message),
                    length=length,
                )
            message += report
        return Reply(flags, sequence, None, message[HEADER.size : HEADER.size + length])

    def close(self) -> None:
        with suppress(Exception):
            self._device.close()

    def _report(self, timeout_s: float) -> bytes:
        with _usb_failing():
            # To hidapi, a timeout of zero means none.
            return bytes(self._device.read(_REPORT_BYTES, max(int(timeout_s * 1000), 1)))


@contextmanager
def _usb_failing(what: str = "was lost") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InstrumentError(
            "nirscan_usb",
            "the NIRscan on USB {what} ({error}); check the cable and the udev rule, or set "
            "instrument.port to use its UART",
            what=what,
            error=error,
        ) from error
