"""The NIRscan's commands, one at a time, with busy and garbled replies handled."""

import struct
import time
from collections.abc import Callable
from enum import Enum
from typing import TypeVar

from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.instruments.nirscan.transport import (
    HEADER,
    OUTCOME_BITS,
    GarbledError,
    Reply,
    Transport,
)
from nirmill_drivers.ports.deadline import Deadline

_READ, _WRITE = 0xC0, 0x40
_BUSY = 0x20
_REPLY_S = 2.0
_BUSY_S = 5.0
_CONFIGURATION_S = 20.0
_TRIES = 3
_MAX_FILE_BYTES = 16384

_Result = TypeVar("_Result")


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
    def __init__(self, transport: Transport) -> None:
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
        while (reply := self._exchange(command, deadline, parameters)).flags & OUTCOME_BITS:
            if reply.flags & OUTCOME_BITS != _BUSY:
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
        header = HEADER.pack(flags, self._sequence, len(code + parameters))
        self._transport.send(header + code + parameters)
        is_slow = command is Command.CHOOSE_CONFIGURATION
        deadline = deadline.within(_CONFIGURATION_S if is_slow else _REPLY_S)
        while deadline.left_s:
            reply = self._transport.receive(deadline)
            if reply.flags & OUTCOME_BITS:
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
