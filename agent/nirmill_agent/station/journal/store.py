"""The journal's SQLite file: transactions, remembered state, and a full or failing disk."""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from nirmill_agent.records.sealed import DamagedRecordError
from nirmill_agent.records.source import JOURNAL_FILE
from nirmill_agent.station.journal.recovery import salvage
from nirmill_agent.station.journal.recovery.write_ahead_log import log_of, mended
from nirmill_agent.station.journal.tables.migrations import format_of, open_current
from nirmill_agent.station.journal.tables.reading import JournalRecords, connect_read_only
from nirmill_agent.station.journal.tables.writing import add_missing_checksums, save_state
from nirmill_drivers.errors import NirmillError

# SQLite cannot even delete on a full disk, so some room is held back for that moment.
RESERVE_BYTES = 2 << 20
# A larger file is checked while scanning goes on.
_CHECKED_AT_START_BYTES = 4 << 20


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
        if log_of(self._path).exists() and not self._path.exists():
            # SQLite would apply the deleted file's log to a new one.
            self._path.touch()
        if self._path.exists():
            is_emptied = self._path.stat().st_size == 0
            self.damaged = is_emptied or mended(self._path, log_of(self._path)) is not None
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
            for key, value in changes.items():
                save_state(database, key, value)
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

    @contextmanager
    def records(self) -> Iterator[JournalRecords]:
        """Yield the stored records. One that fails its checksum in the block starts a salvage."""
        with self.reading() as database:
            yield JournalRecords(database)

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
        with suppress(StorageError), self._watched(), closing(connect_read_only(self._path)) as own:
            has_checksums = format_of(own, self._path) > 1
            self.damaged |= own.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok"
            self.damaged |= has_checksums and any(JournalRecords(own).damaged_rows())

    def repair(self) -> None:
        """Replace the damaged file by what can be read of it."""
        self._database.close()
        self._unsaved.update(self._state)
        self._open()

    def _open(self) -> None:
        is_small = self._path.exists() and self._path.stat().st_size <= _CHECKED_AT_START_BYTES
        if is_small and not self.damaged:
            self._check()
        with self._watched():
            if self.damaged or salvage.was_interrupted(self.folder):
                self.salvaged = salvage.rebuild(self.folder)
                self.damaged = False
            self._database = open_current(self._path)
            try:
                self._state = JournalRecords(self._database).state() | self._state
                # Rows without a checksum are readable, so this may wait for room on the disk.
                with suppress(sqlite3.OperationalError), self._database:
                    add_missing_checksums(self._database)
            except BaseException:
                self._database.close()
                raise

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except DamagedRecordError as error:
            self.damaged = True
            raise StorageError(f"{self._path}: {error}") from None
        except OSError as error:
            raise StorageError(f"{self._path}: {error}; check the disk and its room") from None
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
