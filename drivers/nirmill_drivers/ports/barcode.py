"""A barcode reader in serial (virtual COM port) mode."""

from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.ports.deadline import Deadline
from nirmill_drivers.ports.serial_port import SerialPort
from nirmill_drivers.text import CONTROL, tidied

MAX_CODE_BYTES = 512

_ENDINGS = (b"\r", b"\n", b"\t", b"\x03")


class BarcodeReader:
    """Reads codes that end in CR, LF, tab or ETX. The port opens on the first read.

    After an `InstrumentError` the next read opens it again, so one reader outlives unplugging.
    """

    def __init__(self, port: str, baud: int = 9600) -> None:
        self._name, self._baud = str(port), baud
        self._port: SerialPort | None = None

    def read(self, timeout_s: float) -> str | None:
        """Return the next whole code, or None if none has come in this time."""
        deadline = Deadline(timeout_s)
        try:
            self._port = self._port or SerialPort(self._name, self._baud)
            while (line := self._port.read_through(_ENDINGS, deadline)) is not None:
                if code := _code(line):
                    return code
                if not deadline.left_s:
                    break
        except InstrumentError:
            self.close()
            raise
        return None

    def close(self) -> None:
        if self._port is not None:
            self._port.close()
        self._port = None


def _code(line: bytes) -> str | None:
    """Return the code in a line; None for the noise that a wrong baud rate gives."""
    # GS1 codes separate their fields with GS.
    code = line.strip(b"\x02\x03\r\n\t ").replace(b"\x1d", b" ").decode(errors="replace")
    is_clean = not (CONTROL.search(tidied(code)) or "\ufffd" in code or len(line) > MAX_CODE_BYTES)
    return code if is_clean else None
