"""A serial port whose waits all end, and whose failures are all `InstrumentError`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.ports.deadline import Deadline

_POLL_S = 0.02


class SerialPort:
    """Opens ``name``, which may be a pattern such as ``/dev/ttyUSB*`` that fits one device."""

    def __init__(self, name: str, baud: int) -> None:
        import serial

        path = Path(name)
        found = sorted(map(str, path.parent.glob(path.name))) if "*" in name else [name]
        if len(found) != 1:
            raise InstrumentError(
                "port_not_found",
                "{name} fits {found}; check the cable, and name the port by its link in "
                "/dev/serial/by-id",
                name=name,
                found=" and ".join(found) or "no device",
            )
        self.name = found[0]
        self._waiting = bytearray()
        with self._failing("cannot be opened"):
            self._port = serial.Serial(
                self.name, baud, timeout=_POLL_S, write_timeout=1, exclusive=True
            )

    def write(self, data: bytes) -> None:
        with self._failing():
            self._port.write(data)

    def read(self, count: int, deadline: Deadline) -> bytes:
        """Return ``count`` bytes, or fewer once the deadline has passed."""
        while len(self._waiting) < count and deadline.left_s:
            self._receive()
        return self._take(count)

    def read_through(self, endings: tuple[bytes, ...], deadline: Deadline) -> bytes | None:
        """Return all up to and including the first ending; None, keeping it, if none comes."""
        expired = False
        while True:
            ends = [at + len(end) for end in endings if (at := self._waiting.find(end)) >= 0]
            if ends:
                return self._take(min(ends))
            if expired:
                return None
            # Noise without an ending must not fill the memory.
            del self._waiting[:-65536]
            self._receive()
            expired = not deadline.left_s

    def discard_input(self) -> None:
        self._waiting.clear()
        with self._failing():
            self._port.reset_input_buffer()

    def close(self) -> None:
        with suppress(Exception):
            self._port.close()

    def _receive(self) -> None:
        with self._failing():
            self._waiting += self._port.read(self._port.in_waiting or 1)

    def _take(self, count: int) -> bytes:
        taken = bytes(self._waiting[:count])
        del self._waiting[:count]
        return taken

    @contextmanager
    def _failing(self, what: str = "was lost") -> Iterator[None]:
        # An unplugged port raises SerialException, OSError or termios.error, which share no base.
        try:
            yield
        except Exception as error:
            raise InstrumentError(
                "port_failed",
                "the serial port {name} {what} ({error}); check the cable, that no other program "
                "uses the port, and that this user is in the group dialout",
                name=self.name,
                what=what,
                error=error,
            ) from error
