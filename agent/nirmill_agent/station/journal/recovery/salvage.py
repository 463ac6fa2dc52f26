"""Sets a damaged journal aside and copies what can be read of it into a new file."""

import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from nirmill_agent.files import replacing
from nirmill_agent.records.source import JOURNAL_FILE
from nirmill_agent.station.journal.recovery.write_ahead_log import log_of, mended
from nirmill_agent.station.journal.tables import migrations
from nirmill_agent.station.journal.tables.reading import JournalRecords, connect_read_only
from nirmill_agent.systemd import still_working

#: The folders that tell of damage. The station keeps an alarm up until they are removed.
ASIDE_PATTERN = "damaged-*"
_WORK_FOLDER = "salvaging"
_PAGE_COUNT_FIELD = slice(28, 32)
# Page size and format of the journals that each release has created.
_LAYOUTS = ((migrations.PAGE_BYTES, 2), (4096, 1))
# Strides grow while rows stay unreadable; this many tries cross a million rows.
_MAX_FAILURES_IN_A_ROW = 12_000


def was_interrupted(folder: Path) -> bool:
    return (folder / _WORK_FOLDER).exists()


def new_aside(folder: Path) -> Path:
    name = f"{datetime.now(UTC):%Y%m%d}-{secrets.token_hex(2)}"
    return folder / ASIDE_PATTERN.replace("*", name)


def rebuild(folder: Path) -> str:
    """Salvage the journal and say what came of it. After a kill, a second call finishes the job."""
    work = folder / _WORK_FOLDER
    journal, damaged = folder / JOURNAL_FILE, work / JOURNAL_FILE
    # Under this name SQLite leaves the log as it was found.
    log = work / f"{JOURNAL_FILE}-wal-as-found"
    work.mkdir(exist_ok=True)
    if not damaged.exists():
        journal.with_name(f"{JOURNAL_FILE}-shm").unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            log_of(journal).rename(log)
        journal.rename(damaged)
    if not journal.exists():
        with replacing(journal) as fresh:
            migrations.create(fresh)
            with closing(sqlite3.connect(fresh)) as target, target:
                target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                for source in _views(damaged, log):
                    _copy(source, target)
                for table, rowid in list(JournalRecords(target).damaged_rows()):
                    target.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
    with closing(connect_read_only(journal)) as database:
        [(count,)] = database.execute("SELECT count(*) FROM results")
    aside = work.rename(new_aside(folder))
    return f"the journal was damaged; {count} results were salvaged, and the file is in {aside}"


def _views(damaged: Path, log: Path) -> Iterator[sqlite3.Connection]:
    """Yield the file with its mended log, if that needs mending, and then with the log as found."""
    logs = [mended(damaged, log), log.read_bytes() if log.exists() else b""]
    patched = damaged.with_name("patched.db")
    for content in (each for each in logs if each is not None):
        for path in _readings(damaged, patched):
            path.with_name(f"{path.name}-shm").unlink(missing_ok=True)
            log_of(path).write_bytes(content)
            with suppress(sqlite3.Error, UnicodeError), closing(connect_read_only(path)) as source:
                # This lets SQLite read a file that is shorter than its header says.
                source.execute("PRAGMA writable_schema = ON")
                source.execute("SELECT * FROM results LIMIT 0")
                yield source
                break
    for leftover in damaged.parent.glob(f"{patched.name}*"):
        leftover.unlink()


def _readings(damaged: Path, patched: Path) -> Iterator[Path]:
    """Yield the file as it is, and then copies that start as an empty journal does."""
    yield damaged
    for page_bytes, up_to in _LAYOUTS:
        migrations.create(patched, page_bytes, up_to)
        head = bytearray(patched.read_bytes()[: migrations.HEAD_BYTES])
        head[_PAGE_COUNT_FIELD] = bytes(4)
        shutil.copyfile(damaged, patched)
        with patched.open("r+b") as file:
            file.write(head)
        yield patched


def _copy(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    for table in migrations.table_names(target):
        if table in ("padding", "migrations"):
            continue
        columns = migrations.columns_of(target, table)
        places = ", ".join("?" for _ in columns.split(","))
        rows = _checksums(source) if table == "checksums" else _rows(source, table, columns)
        for count, row in enumerate(rows):
            with suppress(sqlite3.IntegrityError):
                target.execute(f"INSERT INTO {table} ({columns}) VALUES ({places})", row)
            if count % 1000 == 0:
                still_working()


def _checksums(source: sqlite3.Connection) -> Iterator[Any]:
    """This table has no rowid to step by, so each subject is read from both ends."""
    query = "SELECT subject, item, checksum FROM checksums WHERE subject = ? ORDER BY item"
    for subject in ("spectra", "events", "state"):
        for direction in ("ASC", "DESC"):
            with suppress(sqlite3.Error, MemoryError):
                yield from source.execute(f"{query} {direction}", (subject,))
                break


def _rows(source: sqlite3.Connection, table: str, columns: str) -> Iterator[list[Any]]:
    query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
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
