"""The NIRscan's commands and replies, in UART frames or in USB reports."""

import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from importlib import import_module
from typing import NamedTuple, TypeVar

from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.ports.deadline import Deadline
from nirmill_drivers.ports.serial_port import SerialPort
from nirmill_drivers.problems import Problem

USB_VENDOR, USB_PRODUCT = 0x0451, 0x4200

_HEADER = struct.Struct("<BBH")
_OUTCOME_BITS = 0x30

BAUD = 115200
_START, _END = b"ABCD", b"DCBA"
_REPORT_BYTES = 64
_MAX_LENGTH = 512
# The longest message takes 46 ms on the UART.
_REST_OF_MESSAGE_S = 0.5

_READ, _WRITE = 0xC0, 0x40
_BUSY = 0x20
_REPLY_S = 2.0
_BUSY_S = 5.0
_CONFIGURATION_S = 20.0
_TRIES = 3
_MAX_FILE_BYTES = 16384

_Result = TypeVar("_Result")


class GarbledError(InstrumentError):
    """A reply was lost or damaged on the way; asking again may help."""

    def __init__(self, code: str, words: str, /, **arguments: object) -> None:
        what = Problem(code, words, **arguments)
        super().__init__(
            "nirscan_garbled", "the NIRscan {what}; check its cable and power", what=what
        )


class Reply(NamedTuple):
    """One reply. ``code`` is the command and group, which only a successful UART reply repeats."""

    flags: int
    sequence: int
    code: bytes | None
    data: bytes


class Uart:
    def __init__(self, port: SerialPort) -> None:
        self._port = port

    def send(self, message: bytes) -> None:
        """Drop all input that is waiting, then send."""
        self._port.discard_input()
        # One write: the instrument drops a frame with a gap in it.
        self._port.write(_START + struct.pack("<I", sum(message)) + message + _END)

    def receive(self, deadline: Deadline) -> Reply:
        if self._port.read_through((_START,), deadline) is None:
            raise GarbledError("nirscan_silent", "does not answer")
        deadline = deadline.within(_REST_OF_MESSAGE_S)
        head = self._exactly(4 + _HEADER.size, deadline)
        flags, sequence, length = _HEADER.unpack_from(head, 4)
        if flags & _OUTCOME_BITS:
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
        """Drop all input that is waiting, then send."""
        for _ in range(100):
            if not self._report(0):
                break
        with _usb_failing():
            # The first zero says that the report has no id. Every request fits in one.
            if self._device.write(b"\0" + message.ljust(_REPORT_BYTES, b"\0")) < 0:
                raise OSError("a write failed")

    def receive(self, deadline: Deadline) -> Reply:
        message = self._report(deadline.left_s)
        if len(message) < _HEADER.size:
            raise GarbledError("nirscan_silent", "does not answer")
        flags, sequence, length = _HEADER.unpack_from(message)
        if length > _MAX_LENGTH:
            raise GarbledError(
                "nirscan_reply_length", "sent a reply of impossible length {length}", length=length
            )
        deadline = deadline.within(_REST_OF_MESSAGE_S)
        while len(message) < _HEADER.size + length:
            # With no checksum, a short report in the middle would shift all later values.
            if len(message) % _REPORT_BYTES or not (report := self._report(deadline.left_s)):
                raise GarbledError(
                    "nirscan_short_reply",
                    "stopped within a reply, at {n_message} of {length} bytes",
                    n_message=len(message),
                    length=length,
                )
            message += report
        return Reply(flags, sequence, None, message[_HEADER.size : _HEADER.size + length])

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


class Command(Enum):
    """(direction, group, command). Nothing else can be sent, and none touches factory data."""

    OPEN_FILE = (_READ, 0x00, 0x2D)
    NEXT_CHUNK = (_READ, 0x00, 0x2E)
    SET_PROJECTOR_AND_LAMP = (_WRITE, 0x01, 0x05)
    VERSIONS = (_READ, 0x02, 0x16)
    START_SCAN = (_WRITE, 0x02, 0x18)
    IS_FINISHED = (_READ, 0x02, 0x19)
    CONFIGURATION = (_READ, 0x02, 0x20)
    CONFIGURATION_COUNT = (_READ, 0x02, 0x22)
    ACTIVE_CONFIGURATION = (_READ, 0x02, 0x23)
    CHOOSE_CONFIGURATION = (_WRITE, 0x02, 0x24)
    SET_AUTOMATIC_LAMP = (_WRITE, 0x02, 0x25)
    SET_REPEATS = (_WRITE, 0x02, 0x2E)
    SERIAL_NUMBER = (_READ, 0x02, 0x33)
    SCAN_TIME = (_READ, 0x02, 0x37)
    SET_HIBERNATION = (_WRITE, 0x03, 0x0E)
    HARDWARE_REVISION = (_READ, 0x03, 0xFE)
    ERROR_STATUS = (_READ, 0x04, 0x04)
    CLEAR_ERRORS = (_WRITE, 0x04, 0x05)
    SET_GAIN = (_WRITE, 0x04, 0x0C)

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class RefusedError(InstrumentError):
    """The instrument answered with its error flag."""


class Link:
    """Sends one command at a time, and asks again after a busy or garbled reply."""

    def __init__(self, transport: Uart | Usb) -> None:
        self._transport = transport
        self._sequence = 0

    def ask(self, command: Command, deadline: Deadline, parameters: bytes = b"") -> bytes:
        """Send a command that is safe to repeat, and return the reply's data."""
        return _retried(lambda: self.ask_once(command, deadline, parameters), deadline)

    def offer(self, command: Command, deadline: Deadline, parameters: bytes = b"") -> bool:
        """Send a command that not every make knows, and return whether it was accepted."""
        try:
            self.ask(command, deadline, parameters)
        except RefusedError:
            return False
        return True

    def number(self, command: Command, deadline: Deadline, layout: str = "<B") -> int:
        return _first(layout, self.ask(command, deadline), command)

    def read_file(self, kind: int, deadline: Deadline) -> bytes:
        # Asking for a lost chunk again would skip it. Opening the file rewinds it.
        return _retried(lambda: self._read_file(kind, deadline), deadline)

    def ask_once(self, command: Command, deadline: Deadline, parameters: bytes = b"") -> bytes:
        patience = deadline.within(_BUSY_S)
        while (reply := self._exchange(command, deadline, parameters)).flags & _OUTCOME_BITS:
            if reply.flags & _OUTCOME_BITS != _BUSY:
                raise RefusedError(
                    "nirscan_refused",
                    "the NIRscan refused the command '{label}'; restart the instrument",
                    label=command.label,
                )
            if patience.left_s < 0.1:
                raise InstrumentError(
                    "nirscan_busy",
                    "the NIRscan stays busy; disconnect any phone from its Bluetooth, and "
                    "restart it when changing from UART to USB",
                )
            time.sleep(0.05)
        return reply.data

    def close(self) -> None:
        self._transport.close()

    def _exchange(self, command: Command, deadline: Deadline, parameters: bytes) -> Reply:
        flags, group, number = command.value
        code = bytes([number, group])
        self._sequence = self._sequence % 255 + 1
        header = _HEADER.pack(flags, self._sequence, len(code + parameters))
        self._transport.send(header + code + parameters)
        is_slow = command is Command.CHOOSE_CONFIGURATION
        deadline = deadline.within(_CONFIGURATION_S if is_slow else _REPLY_S)
        while deadline.left_s:
            reply = self._transport.receive(deadline)
            if reply.flags & _OUTCOME_BITS:
                # A request that arrived damaged is refused under sequence number zero.
                if reply.sequence in (0, self._sequence):
                    return reply
            elif (reply.flags, reply.sequence, reply.code or code) == (flags, self._sequence, code):
                return reply
        raise GarbledError(
            "nirscan_late", "did not answer the command '{label}' in time", label=command.label
        )

    def _read_file(self, kind: int, deadline: Deadline) -> bytes:
        opened = self.ask_once(Command.OPEN_FILE, deadline, bytes([kind]))
        size, data = _first("<I", opened, Command.OPEN_FILE), b""
        while len(data) < size <= _MAX_FILE_BYTES:
            if not (chunk := self.ask_once(Command.NEXT_CHUNK, deadline)):
                break
            data += chunk
        if len(data) != size:
            raise GarbledError(
                "nirscan_short_file", "sent {n_data} of {size} bytes", n_data=len(data), size=size
            )
        return data


def _retried(attempt: Callable[[], _Result], deadline: Deadline) -> _Result:
    for _ in range(_TRIES - 1):
        try:
            return attempt()
        except (GarbledError, RefusedError):
            if deadline.left_s < 0.05:
                raise
    return attempt()


def _first(layout: str, data: bytes, command: Command) -> int:
    if len(data) < struct.calcsize(layout):
        raise GarbledError(
            "nirscan_odd_answer",
            "answered the command '{label}' with {n_data} bytes",
            label=command.label,
            n_data=len(data),
        )
    return int(struct.unpack_from(layout, data)[0])
