"""The journal's file: transactions, remembered state, its high-water mark, and a failing disk."""

import logging
import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from nirmill_agent.files import replacing
from nirmill_agent.protocol.wire import Stream, encode
from nirmill_agent.records import JOURNAL_FILE
from nirmill_agent.records.rows import NUMBER
from nirmill_agent.records.sealed import DamagedRecordError, verified
from nirmill_agent.station.journal import copying
from nirmill_agent.station.journal.tables import (
    FORMAT,
    PAGE_BYTES,
    Tables,
    checked,
    connect,
    create,
)
from nirmill_drivers.errors import NirmillError

log = logging.getLogger(__name__)

# SQLite cannot even delete on a full disk, so some room is held back for that moment.
RESERVE_BYTES = 2 << 20
# A larger file is read through while scanning goes on.
_CHECKED_AT_START_BYTES = 4 << 20
_REMEMBERED_COMMANDS = 100_000
_DAMAGED = "the journal was damaged"
# SQLite's usual 2 MiB for each connection would count against the station's memory.
_SMALL_CACHE = "PRAGMA cache_size = -256"
_SETTINGS = f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = OFF; {_SMALL_CACHE}; PRAGMA journal_size_limit = {4 << 20};
    PRAGMA wal_autocheckpoint = {(4 << 20) // PAGE_BYTES}"""


class StorageError(NirmillError):
    """The journal cannot be used just now. Nothing was changed."""


class Position(msgspec.Struct):
    """The newest numbers of the journal in use, and each journal's newest seq that was sent."""

    journal: str | None = None
    newest: dict[Stream, int] = {}
    sent: dict[str, int] = {}


class HighWaterMark:
    """Notes beside the journal what it has held, so that a loss of records is noticed.

    The notes follow each commit, so they may lag behind the journal but never lead it. They only
    add safety, so a failure to read or write them is ignored.
    """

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
        """Note which of a watched folder's scans a result came from. Seq 0 counts as sent."""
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


class Store:
    """Owns the connection. ``damage`` says why the file must be salvaged before any further use.

    A salvaged file has the state "salvaged" until the journal has a new id.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.mark = folder, HighWaterMark(folder)
        self.damage: str | None = None
        self._path, self._reserve = folder / JOURNAL_FILE, folder / "reserve"
        self._log = folder / f"{JOURNAL_FILE}-wal"
        self._state: dict[str, Any] = {}
        self._unsaved: set[str] = set()
        try:
            self._open()
        except StorageError:
            # The failure has released the reserve or marked the damage, so a second try may work.
            self._open()
        self.restore_reserve()

    def close(self) -> None:
        with suppress(StorageError):
            self.save()
        self._tables.close()
        self.mark.sync()
        if self.damage:
            # The next start does not read a large file through, so tell it of the damage.
            (self.folder / copying.SALVAGING).mkdir(exist_ok=True)

    def recall(self, key: str, default: Any = None) -> Any:
        return self._state.get(key, default)

    def remember(self, key: str, value: Any) -> None:
        """Keep a value, to be written with the next transaction."""
        if value != self._state.get(key):
            self._state[key] = value
            self._unsaved.add(key)

    def save(self, **state: Any) -> None:
        if state or self._unsaved:
            with self.transaction(**state):
                pass

    @contextmanager
    def transaction(self, **state: Any) -> Iterator[Tables]:
        """Commit the block together with ``state``, or raise `StorageError` and do neither."""
        changes = {key: self._state[key] for key in self._unsaved} | state
        with self.reading() as tables, tables:
            yield tables
            for key, value in changes.items():
                tables.save_state(key, value)
        self._state |= state
        self._unsaved.clear()

    @contextmanager
    def reading(self) -> Iterator[Tables]:
        """A record that fails its checksum in the block starts a salvage."""
        if self.damage:
            raise StorageError(
                "journal_to_be_salvaged",
                "{path} is damaged and about to be salvaged",
                path=self._path,
            )
        with self._watched():
            yield self._tables

    def value(self, query: str, *parameters: object) -> Any:
        with self.reading() as tables:
            return tables.value(query, *parameters)

    def is_new_command(self, command_id: str) -> bool:
        """Record a command's id, and return whether it is the first with it."""
        with self.transaction() as tables:
            if tables.value("SELECT 1 FROM commands WHERE id = ?", command_id):
                return False
            oldest = tables.insert("commands", id=command_id) - _REMEMBERED_COMMANDS
            tables.execute("DELETE FROM commands WHERE rowid <= ?", (oldest,))
        return True

    def usage(self) -> tuple[int, int, int]:
        """Return the bytes in use, those reusable within the file, and those free on the disk."""
        pages, free = (self.value(f"PRAGMA {name}") for name in ("page_count", "freelist_count"))
        return PAGE_BYTES * (pages - free), PAGE_BYTES * free, shutil.disk_usage(self.folder).free

    def restore_reserve(self) -> None:
        if not self._reserve.exists() and shutil.disk_usage(self.folder).free > 3 * RESERVE_BYTES:
            try:
                self._reserve.write_bytes(bytes(RESERVE_BYTES))
            except OSError:
                self._reserve.unlink(missing_ok=True)

    def check_if_large(self) -> None:
        """Make the check that opening left out. Any thread may call this."""
        with suppress(StorageError), self._watched(), closing(connect(self._path)) as own:
            if self._path.stat().st_size > _CHECKED_AT_START_BYTES:
                own.execute(_SMALL_CACHE)
                _read_through(own)

    def repair(self) -> None:
        """Replace the damaged file by what can be read of it."""
        self._tables.close()
        self._unsaved.update(self._state.keys() - {"salvaged"})
        self._open()

    def _open(self) -> None:
        with self._watched():
            for leftover in self.folder.glob(f".{JOURNAL_FILE}.*.part"):
                leftover.unlink()
            if self.damage or (self.folder / copying.SALVAGING).exists():
                copying.salvage(self.folder, self.damage or _DAMAGED)
            elif self.mark.position.journal or self._path.exists() or self._log.exists():
                self._examine()
            else:
                with replacing(self._path) as scratch, create(scratch):
                    pass
            self._tables = connect(self._path, "rw")
            self._tables.executescript(_SETTINGS)
            self._state = _state_of(self._tables) | {key: self._state[key] for key in self._unsaved}
            self.damage = None

    def _examine(self) -> None:
        """Look for damage and loss before anything is written, and upgrade an earlier format."""
        if not (self._path.exists() and self._path.stat().st_size):
            raise DamagedRecordError("journal_empty", "it is empty or missing")
        with closing(connect(self._path)) as tables:
            found = tables.format(self._path)
            if found == FORMAT and self._path.stat().st_size <= _CHECKED_AT_START_BYTES:
                _read_through(tables)
        if found < FORMAT:
            log.info("upgrading %s from format %s, on a copy", self._path, found)
            copying.upgrade(self._path)
        seen = self.mark.position
        with closing(connect(self._path)) as tables:
            # A loss has been dealt with if the file is salvaged, or has a later journal id.
            successor = "SELECT 1 FROM journals a, journals b WHERE a.journal = ? AND b.oid > a.oid"
            is_noticed = _state_of(tables).get("salvaged") or tables.value(successor, seen.journal)
            for stream, number in () if is_noticed else seen.newest.items():
                if number > (held := tables.newest(stream, seen.journal)):
                    self.damage = f"journal {seen.journal} has lost {stream} {held + 1} to {number}"
                    raise DamagedRecordError(self.damage)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Turn a failure into `StorageError`, after noting damage or releasing the reserve."""
        try:
            yield
        except sqlite3.ProgrammingError:
            raise
        except (sqlite3.DatabaseError, DamagedRecordError, UnicodeError, OSError) as error:
            # A failed checksum, and SQLite's complaint about text that is no UTF-8, have no code.
            code = sqlite3.SQLITE_IOERR if isinstance(error, OSError) else sqlite3.SQLITE_CORRUPT
            code = getattr(error, "sqlite_errorcode", code) & 0xFF
            # The queries are fixed, so a plain error means that a table's definition has changed.
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                self.damage = self.damage or _DAMAGED
            elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
                with suppress(OSError):
                    self._reserve.unlink()
            raise StorageError(
                "journal_write_failed",
                "{path}: {error}; check the disk and its room",
                path=self._path,
                error=error,
            ) from None


def stored_state(path: Path) -> dict[str, Any]:
    """Read a stopped station's state, if that can be done without writing beside its journal."""
    with suppress(sqlite3.Error, NirmillError), closing(connect(path, "ro&immutable=1")) as tables:
        return _state_of(tables)
    return {}


def _state_of(tables: Tables) -> dict[str, Any]:
    found = tables.execute("SELECT key, value, checksum FROM state")
    return {key: msgspec.json.decode(verified(text, crc, f"the {key}")) for key, text, crc in found}


def _read_through(tables: Tables) -> None:
    """Raise if anything is not as it was stored."""
    if (verdict := tables.value("PRAGMA integrity_check(1)")) != "ok":
        raise DamagedRecordError(verdict)
    for stream in NUMBER:
        for sealed in tables.where(stream, "1", spectra=stream == "results"):
            sealed.arrays()
            checked(sealed)
