"""Sets a damaged journal aside and copies what can be read of it into a new file."""

import secrets
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.wire import MessageError, decode
from nirmill_agent.records.tables import JOURNAL_FILE, open_database
from nirmill_agent.station.systemd import still_working

_WORK_FOLDER = "salvaging"
_PAGE_BYTES = 4096
_PAGE_COUNT_FIELD = slice(28, 32)
# Strides grow while rows stay unreadable; this many tries cross a million rows.
_MAX_FAILURES_IN_A_ROW = 12_000


def was_interrupted(folder: Path) -> bool:
    return (folder / _WORK_FOLDER).exists()


def rebuild(folder: Path, tables: str) -> str:
    """Salvage the journal and say what came of it. After a kill, a second call finishes the job."""
    work = folder / _WORK_FOLDER
    journal, damaged, fresh = folder / JOURNAL_FILE, work / JOURNAL_FILE, work / "fresh.db"
    work.mkdir(exist_ok=True)
    if not damaged.exists():
        for name in (f"{JOURNAL_FILE}-wal", f"{JOURNAL_FILE}-shm", JOURNAL_FILE):
            with suppress(FileNotFoundError):
                (folder / name).rename(work / name)
    if not journal.exists():
        for leftover in work.glob("fresh.db*"):
            leftover.unlink()
        open_database(fresh, tables).close()
        _copy_readable(damaged, fresh, tables)
        fresh.rename(journal)
    with closing(open_database(journal, tables)) as database:
        count = database.execute("SELECT count(*) FROM results").fetchone()[0]
    aside = work.rename(folder / f"damaged-{datetime.now(UTC):%Y%m%d}-{secrets.token_hex(2)}")
    return f"the journal was damaged; {count} results were salvaged, and the file is in {aside}"


def _copy_readable(damaged: Path, fresh: Path, tables: str) -> None:
    source = _connect(damaged)
    patched = fresh.with_name("fresh.db-patched")
    if source is None and damaged.exists():
        # Every journal's tables start on the same pages, so an empty one can lend its first page.
        first_page = bytearray(fresh.read_bytes()[:_PAGE_BYTES])
        first_page[_PAGE_COUNT_FIELD] = bytes(4)
        shutil.copyfile(damaged, patched)
        with patched.open("r+b") as file:
            file.write(first_page)
        source = _connect(patched)
    if source is not None:
        with closing(source), closing(open_database(fresh, tables)) as target:
            listing = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sql*'"
            for (table,) in target.execute(listing).fetchall():
                _copy_table(source, target, table)
            with target:
                target.execute(
                    "DELETE FROM spectra WHERE typeof(scans) != 'blob' OR coalesce(length(scans) % "
                    "(SELECT max(length(wavelengths_nm), 8) FROM axes WHERE id = axis), 1)"
                )
    for leftover in fresh.parent.glob(f"{patched.name}*"):
        leftover.unlink()


def _connect(path: Path) -> sqlite3.Connection | None:
    try:
        source = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    except sqlite3.Error:
        return None
    try:
        # This lets SQLite read a file that is shorter than its header says.
        source.execute("PRAGMA writable_schema = ON")
        source.execute("SELECT * FROM results LIMIT 0")
    except (sqlite3.Error, UnicodeError):
        source.close()
        return None
    return source


def _copy_table(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> None:
    for count, row in enumerate(_readable_rows(source, table)):
        if _is_sound(table, row):
            with suppress(sqlite3.IntegrityError):
                target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        if count % 1000 == 0:
            target.commit()
            still_working()
    target.commit()


def _readable_rows(source: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
    after = failures = 0
    while failures < _MAX_FAILURES_IN_A_ROW:
        try:
            found = source.execute(query, (after,)).fetchone()
        except (sqlite3.Error, MemoryError):
            found = (after,)
        if found is None:
            return
        if found[0] > after:
            after, *row = found
            failures = 0
            yield row
        else:
            failures += 1
            after += 1 + failures // 64


def _is_sound(table: str, row: list[Any]) -> bool:
    if table == "results":
        digest, message = row[6], row[-1]
        return isinstance(message, str) and zlib.crc32(message.encode()) == digest
    if table == "events":
        try:
            decode(str(row[-1]), Event)
        except MessageError:
            return False
    return True
