"""What the journal has held, noted beside it, so that a journal that lost records is noticed.

The notes follow each commit and are never synced. So they cost the card almost nothing, and they
may lag behind the journal but never lead it.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from nirmill_agent.protocol.wire import encode
from nirmill_agent.records.sealed import DamagedRecordError, Sealed


class Position(msgspec.Struct):
    """The newest numbers of the journal in use, and each journal's newest seq that was sent."""

    journal: str | None = None
    newest: dict[str, int] = {}
    sent: dict[str, int] = {}


class Witness:
    """Never raises: without its notes, a station works as well as its journal does."""

    def __init__(self, folder: Path) -> None:
        self.position = Position()
        self._position_file = folder / "position"
        self._taken_file = folder / "taken"
        with suppress(OSError, ValueError, DamagedRecordError):
            checksum, content = self._position_file.read_bytes().split(b"\n")[:2]
            self.position = msgspec.convert(Sealed(content, int(checksum)).open(), Position)

    @property
    def has_keys(self) -> bool:
        return self._taken_file.exists()

    def reached(self, journal: str, **newest: int) -> None:
        self.position.journal, self.position.newest = journal, newest
        self._write()

    def sent(self, journal: str, seq: int) -> None:
        if seq > self.position.sent.get(journal, 0):
            self.position.sent[journal] = seq
            self._write()

    def took(self, keys: Iterable[str], journal: str = "", seq: int = 0) -> None:
        """Note the source's keys of a result; without a place, of one that was sent long ago."""
        with suppress(OSError), self._taken_file.open("ab") as file:
            file.writelines(b"\n" + encode([key, journal, seq]) for key in keys)

    def taken(self) -> Iterator[tuple[str, str, int]]:
        """Yield each key with its result's journal and seq."""
        with suppress(OSError), self._taken_file.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    yield msgspec.json.decode(line, type=tuple[str, str, int])

    def _write(self) -> None:
        content = encode(self.position)
        # Truncating or renaming would make the file system write it out at once.
        with suppress(OSError):
            descriptor = os.open(self._position_file, os.O_WRONLY | os.O_CREAT, 0o644)
            try:
                os.write(descriptor, b"%d\n%s\n" % (zlib.crc32(content), content))
            finally:
                os.close(descriptor)
