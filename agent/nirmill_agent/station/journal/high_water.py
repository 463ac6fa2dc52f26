"""What the journal has held, noted beside it, so that a journal that lost records is noticed.

The notes follow each commit, so they may lag behind the journal but never lead it.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from nirmill_agent.protocol.wire import Stream, encode
from nirmill_agent.records.sealed import DamagedRecordError, verified


class Position(msgspec.Struct):
    """The newest numbers of the journal in use, and each journal's newest seq that was sent."""

    journal: str | None = None
    newest: dict[Stream, int] = {}
    sent: dict[str, int] = {}


class HighWaterMark:
    """Never raises: without its notes, a station works as well as its journal does."""

    def __init__(self, folder: Path) -> None:
        self.position, self._synced = Position(), b""
        self._position_file, self.taken_file = folder / "position", folder / "taken"
        with suppress(OSError, ValueError, DamagedRecordError):
            checksum, text = self._position_file.read_text().split("\n")[:2]
            self.position = msgspec.json.decode(verified(text, int(checksum), ""), type=Position)

    def reached(self, journal: str, newest: dict[Stream, int]) -> None:
        self.position.journal, self.position.newest = journal, dict(newest)
        self._write()

    def sent(self, journal: str, seq: int) -> None:
        if seq > self.position.sent.get(journal, 0):
            self.position.sent[journal] = seq
            self._write()

    def sync(self) -> None:
        """Make the position outlast a power cut. No scan should wait for this."""
        if self._synced != (content := encode(self.position)):
            self._synced = content
            self._write(os.O_DSYNC)

    def took(self, keys: Iterable[str], journal: str = "", seq: int = 0) -> None:
        """Note the source's keys of a result; without a place, of one that was sent long ago."""
        with suppress(OSError), self.taken_file.open("ab") as file:
            file.writelines(b"\n" + encode([key, journal, seq]) for key in keys)

    def taken(self) -> Iterator[tuple[str, str, int]]:
        """Yield each key with its result's journal and seq."""
        with suppress(OSError), self.taken_file.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    yield msgspec.json.decode(line, type=tuple[str, str, int])

    def _write(self, more_flags: int = 0) -> None:
        content = encode(self.position)
        # Truncating or renaming would make the file system write it out at once.
        flags = os.O_WRONLY | os.O_CREAT | more_flags
        with suppress(OSError), os.fdopen(os.open(self._position_file, flags, 0o644), "wb") as file:
            file.write(b"%d\n%s\n" % (zlib.crc32(content), content))
