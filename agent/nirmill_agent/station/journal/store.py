"""The journal's SQLite file: transactions, remembered state, and a full or failing disk."""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import connect
from typing import Any

import msgspec

from nirmill_agent.protocol.wire import encode
from nirmill_agent.records.tables import JOURNAL_FILE, open_database
from nirmill_agent.station.journal import salvage
from nirmill_drivers.errors import NirmillError

# SQLite cannot even delete on a full disk, so some room is held back for that moment.
RESERVE_BYTES = 2 << 20
# A larger file is checked while scanning goes on.
_CHECKED_AT_START_BYTES = 16 << 20

_TABLES = """
CREATE TABLE IF NOT EXISTS journals (
    journal TEXT NOT NULL UNIQUE, site TEXT NOT NULL, station TEXT NOT NULL,
    seq INTEGER NOT NULL -- the newest is this or the highest stored, whichever is more
);
CREATE TABLE IF NOT EXISTS state (key TEXT NOT NULL UNIQUE, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS taken (key TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS commands (id TEXT NOT NULL UNIQUE)
"""


class StorageError(NirmillError):
    """The journal cannot be used just now. Nothing was changed."""


class Store:
    """Owns the connection. ``salvaged`` describes a repair that the journal has yet to record."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged = False
        self.salvaged: str | None = None
        self._path = folder / JOURNAL_FILE
        self._reserve = folder / "reserve"
        self._state: dict[str, Any] = {}
        self._unsaved: set[str] = set()
        try:
            self._open()
        except StorageError:
            # The failure has released the reserve or marked the damage, so once more may do.
            self._open()
        self.restore_reserve()

    def close(self) -> None:
        with suppress(StorageError):
            self.save()
        self._database.close()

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
    def transaction(self, **state: Any) -> Iterator[sqlite3.Connection]:
        """Commit the block together with ``state``, or raise `StorageError` and do neither."""
        changes = {key: self._state[key] for key in self._unsaved} | state
        with self.reading() as database, database:
            yield database
            database.executemany(
                "INSERT INTO state VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
                [(key, encode(value)) for key, value in changes.items()],
            )
        self._state |= state
        self._unsaved.clear()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        if self.damaged:
            raise StorageError(f"{self._path} is damaged and about to be salvaged")
        with self._watched():
            yield self._database

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self.reading() as database:
            return database.execute(sql, parameters).fetchall()

    def checkpoint(self) -> None:
        """Empty the write-ahead log now, so that no scan has to wait for that."""
        with suppress(StorageError):
            self.query("PRAGMA wal_checkpoint(PASSIVE)")

    def usage(self) -> tuple[int, int, int]:
        """Return the bytes in use, those reusable within the file, and those free on the disk."""
        size, pages, free = (
            self.query(f"PRAGMA {name}")[0][0]
            for name in ("page_size", "page_count", "freelist_count")
        )
        return size * (pages - free), size * free, shutil.disk_usage(self.folder).free

    def restore_reserve(self) -> None:
        if not self._reserve.exists() and shutil.disk_usage(self.folder).free > 3 * RESERVE_BYTES:
            try:
                self._reserve.write_bytes(bytes(RESERVE_BYTES))
            except OSError:
                self._reserve.unlink(missing_ok=True)

    def check_if_large(self) -> None:
        """Make the check that opening left out. Any thread may call this."""
        if self._path.stat().st_size > _CHECKED_AT_START_BYTES:
            self._check()

    def _check(self) -> None:
        # Read-only, so that closing it never folds the log into a damaged file.
        uri = f"{self._path.resolve().as_uri()}?mode=ro"
        with suppress(StorageError), self._watched(), closing(connect(uri, uri=True)) as own:
            self.damaged |= own.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok"

    def repair(self) -> None:
        """Replace the damaged file by what can be read of it."""
        self._database.close()
        self._unsaved.update(self._state)
        self._open()

    def _open(self) -> None:
        if self._path.exists() and self._path.stat().st_size <= _CHECKED_AT_START_BYTES:
            self._check()
        if self.damaged or salvage.was_interrupted(self.folder):
            with self._watched():
                self.salvaged = salvage.rebuild(self.folder, _TABLES)
            self.damaged = False
        with self._watched():
            self._database = open_database(self._path, _TABLES)
            self._database.execute("PRAGMA cache_size = -256")
            self._database.execute("PRAGMA journal_size_limit = 4194304")
            for key, value in self._database.execute("SELECT key, value FROM state").fetchall():
                with suppress(msgspec.DecodeError, UnicodeError, TypeError):
                    self._state.setdefault(key, msgspec.json.decode(value))

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            # Text that is no longer UTF-8 gives an error without a code.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if isinstance(error, sqlite3.ProgrammingError):
                raise
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self.damaged = True
            elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
                with suppress(OSError):
                    self._reserve.unlink()
            raise StorageError(f"{self._path}: {error}; check the disk and its room") from None
