"""The hub's database: the shared record tables, and what it knows of stations and of itself."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nirmill_agent.files import replacing
from nirmill_agent.hub.ingest.sequence_tracker import Ledger
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.tables import HUB_FILE, JOURNAL_FILE, open_database, reading
from nirmill_drivers.errors import InputError

_TABLES = """
CREATE INDEX IF NOT EXISTS results_by_time ON results (time);
CREATE INDEX IF NOT EXISTS results_by_product ON results (product, time);
CREATE INDEX IF NOT EXISTS results_by_station ON results (site, station, time);
CREATE INDEX IF NOT EXISTS results_by_both ON results (site, station, product, time);
CREATE TABLE IF NOT EXISTS ledgers (
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, stream TEXT NOT NULL,
    held TEXT NOT NULL, gone TEXT NOT NULL, -- JSON: [[first, last], ...]
    newest INTEGER NOT NULL,
    PRIMARY KEY (site, station, journal, stream)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS stations (
    site TEXT NOT NULL, station TEXT NOT NULL,
    online INTEGER NOT NULL DEFAULT 0,
    heard REAL, -- Unix time, by the hub's clock, of the last sign of life
    clock_behind_s REAL NOT NULL DEFAULT 0,
    health TEXT,
    PRIMARY KEY (site, station)
);
CREATE TABLE IF NOT EXISTS hub (
    broker_fault TEXT, malformed INTEGER NOT NULL, last_malformed TEXT, salt BLOB NOT NULL
);
INSERT INTO hub SELECT NULL, 0, NULL, randomblob(16) WHERE NOT EXISTS (SELECT * FROM hub)
"""


@contextmanager
def open_store(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open or create the database in ``folder``, for one hub at a time."""
    if (folder / JOURNAL_FILE).exists():
        raise InputError(f"{folder}: is a station's data folder; give the hub one of its own")
    folder.mkdir(parents=True, exist_ok=True)
    with _sole_owner(folder):
        try:
            database = open_database(folder / HUB_FILE, _TABLES)
        except sqlite3.Error as error:
            raise unusable(folder, error) from None
        with closing(database):
            yield database


def unusable(folder: Path, error: sqlite3.Error) -> InputError:
    return InputError(
        f"{folder / HUB_FILE}: {error}; check the disk. If the file is damaged, start the hub on "
        "a backup or an empty folder, and it will fill itself from the stations"
    )


@contextmanager
def _sole_owner(folder: Path) -> Iterator[None]:
    # SQLite's lock works on every system, and ends with the process however that ends.
    try:
        lock = sqlite3.connect(folder / "hub.lock", timeout=1)
    except sqlite3.Error:
        raise InputError(f"{folder}: cannot write there; choose another --data-dir") from None
    with closing(lock):
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            raise InputError(f"{folder}: another hub is using this folder ({error})") from None
        yield


def load_ledgers(
    database: sqlite3.Connection, site: str, station: str
) -> dict[tuple[str, Stream], Ledger]:
    rows = database.execute(
        "SELECT journal, stream, held, gone, newest FROM ledgers WHERE site = ? AND station = ?",
        (site, station),
    )
    return {
        (journal, stream): Ledger(json.loads(held), json.loads(gone), newest)
        for journal, stream, held, gone, newest in rows
    }


def save_ledger(database: sqlite3.Connection, key: tuple[str, ...], ledger: Ledger) -> None:
    database.execute(
        "INSERT OR REPLACE INTO ledgers VALUES (?, ?, ?, ?, ?, ?, ?)",
        (*key, json.dumps(list(ledger.held)), json.dumps(list(ledger.gone)), ledger.newest),
    )
    ledger.changed = False


def back_up(folder: Path, destination: Path) -> int:
    """Copy one moment of a hub's database into another folder; return its number of results.

    The copy is checked before it replaces an earlier backup.
    """
    if not (folder / HUB_FILE).is_file():
        raise InputError(f"{folder}: holds no {HUB_FILE}; give the hub's --data-dir first")
    if (destination / JOURNAL_FILE).exists() or (destination / "hub.lock").exists():
        raise InputError(
            f"{destination}: a hub or station has run there, and its data would be lost; "
            "name a new folder, or one that holds only an earlier backup"
        )
    destination.mkdir(parents=True, exist_ok=True)
    with reading(folder) as source, replacing(destination / HUB_FILE) as scratch:
        try:
            with closing(sqlite3.connect(scratch)) as copy:
                source.backup(copy)
                # One self-contained file, which can also be read from read-only media.
                copy.execute("PRAGMA journal_mode = DELETE")
                verdict = copy.execute("PRAGMA quick_check(1)").fetchone()[0]
                if verdict != "ok":
                    raise sqlite3.DatabaseError(verdict)
                results: int = copy.execute("SELECT count(*) FROM results").fetchone()[0]
        except sqlite3.Error as error:
            raise InputError(
                f"cannot copy {folder / HUB_FILE} to {destination}: {error}; check both disks"
            ) from None
    return results
