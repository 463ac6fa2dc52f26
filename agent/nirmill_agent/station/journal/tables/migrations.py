"""Creates the journal's file, and brings an older one up to date.

A migration only adds, so that the release before it can still run on the file if an upgrade is
undone. That is why checksums have a table of their own: 0.1.0 inserts rows by position.
``user_version`` names the oldest format whose release may use the file, and ``migrations`` lists
the steps taken.
"""

import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from nirmill_agent.files import replacing
from nirmill_agent.systemd import still_working
from nirmill_drivers.errors import InputError

log = logging.getLogger(__name__)

#: A commit writes one page for each table and index that it touches, so small pages spare the card.
PAGE_BYTES = 512
#: The start of the file holds no record, so that salvage can replace it by that of an empty one.
HEAD_BYTES = 4096
_STEPS_BETWEEN_SIGNS_OF_LIFE = 100_000

_FORMAT_1 = """
CREATE TABLE results (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, seq INTEGER NOT NULL,
    time TEXT NOT NULL, digest INTEGER NOT NULL,
    sample TEXT, -- with corrections applied; the message keeps the first id
    product TEXT, status TEXT NOT NULL, kind TEXT NOT NULL,
    names TEXT NOT NULL, -- JSON: [targets, authenticity names], for the export of 0.1.0
    message TEXT NOT NULL,
    UNIQUE (site, station, journal, seq, time, digest)
);
CREATE INDEX results_by_sample ON results (sample);
CREATE TABLE axes (id INTEGER PRIMARY KEY, wavelengths_nm BLOB NOT NULL UNIQUE);
CREATE TABLE spectra (
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, seq INTEGER NOT NULL,
    time TEXT NOT NULL, axis INTEGER NOT NULL, scans BLOB NOT NULL,
    UNIQUE (site, station, journal, seq, time)
);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, number INTEGER,
    time TEXT NOT NULL, kind TEXT NOT NULL, code TEXT NOT NULL, message TEXT NOT NULL,
    UNIQUE (site, station, journal, number, time)
);
CREATE INDEX events_by_code ON events (kind, code);
CREATE TABLE corrections (
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, seq INTEGER NOT NULL,
    time TEXT NOT NULL, revision INTEGER NOT NULL, sample TEXT NOT NULL,
    UNIQUE (site, station, journal, seq, time, revision, sample)
);
CREATE TABLE journals (
    journal TEXT NOT NULL UNIQUE, site TEXT NOT NULL, station TEXT NOT NULL,
    seq INTEGER NOT NULL -- the newest is this or the highest stored, whichever is more
);
CREATE TABLE state (key TEXT NOT NULL UNIQUE, value BLOB NOT NULL);
CREATE TABLE taken (key TEXT NOT NULL UNIQUE);
CREATE TABLE commands (id TEXT NOT NULL UNIQUE);
PRAGMA user_version = 1;
"""

IS_REJUDGED = """instr(message, '"corrects":{')"""

_FORMAT_2 = f"""
CREATE TABLE migrations (format INTEGER PRIMARY KEY);
CREATE TABLE lots (
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, number INTEGER NOT NULL,
    time TEXT NOT NULL, sample TEXT, product TEXT,
    checksum INTEGER NOT NULL, message TEXT NOT NULL,
    UNIQUE (site, station, journal, number)
);
CREATE INDEX lots_by_sample ON lots (sample);
CREATE INDEX results_rejudged ON results (id) WHERE {IS_REJUDGED};
CREATE TABLE checksums (
    subject TEXT NOT NULL, -- 'spectra' by the result's id, 'events' by id, or 'state' by key
    item NOT NULL, checksum INTEGER NOT NULL,
    PRIMARY KEY (subject, item)
) WITHOUT ROWID;
CREATE TRIGGER result_deleted AFTER DELETE ON results BEGIN
    DELETE FROM checksums WHERE subject = 'spectra' AND item = +old.id;
END;
CREATE TRIGGER event_deleted AFTER DELETE ON events BEGIN
    DELETE FROM checksums WHERE subject = 'events' AND item = +old.id;
END;
CREATE TRIGGER state_changed AFTER UPDATE ON state BEGIN
    DELETE FROM checksums WHERE subject = 'state' AND item = +old.key;
END;
INSERT INTO migrations (format) VALUES (2);
"""

MIGRATIONS = (_FORMAT_1, _FORMAT_2)
FORMAT = len(MIGRATIONS)


def format_of(database: sqlite3.Connection, path: Path) -> int:
    """Return the file's format, or refuse a file that only a later release can use."""
    [(oldest,)] = database.execute("PRAGMA user_version")
    if oldest > FORMAT:
        raise InputError(
            f"{path}: has format {oldest}, newer than this nirmill reads ({FORMAT}); "
            "upgrade nirmill"
        )
    if "migrations" not in table_names(database):
        return int(oldest)
    return int(database.execute("SELECT max(format) FROM migrations").fetchone()[0] or FORMAT)


def table_names(database: sqlite3.Connection) -> list[str]:
    listing = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite*'"
    return [name for (name,) in database.execute(listing)]


def columns_of(database: sqlite3.Connection, table: str) -> str:
    return ", ".join(row[1] for row in database.execute(f"PRAGMA table_info({table})"))


def create(path: Path, page_bytes: int = PAGE_BYTES, up_to: int = FORMAT) -> None:
    """Write an empty journal. The same arguments always put each table on the same page."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA page_size = {page_bytes}; PRAGMA journal_mode = OFF")
        database.execute("PRAGMA synchronous = OFF")
        if page_bytes < HEAD_BYTES:
            database.execute(f"CREATE TABLE padding AS SELECT zeroblob({HEAD_BYTES}) AS bytes")
        database.executescript("".join(MIGRATIONS[:up_to]))


def open_current(path: Path) -> sqlite3.Connection:
    """Open, create or migrate a journal in which a commit survives a power cut."""
    for leftover in path.parent.glob(f".{path.name}.*.part"):
        leftover.unlink()
    if not path.exists():
        with replacing(path) as scratch:
            create(scratch)
    with closing(_connect(path)) as database:
        for script in MIGRATIONS[format_of(database, path) :]:
            database.executescript(f"BEGIN IMMEDIATE; {script} COMMIT;")
        if _page_bytes(database) != PAGE_BYTES:
            _rewrite_with_small_pages(database, path)
    database = sqlite3.connect(path, timeout=30, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; "
        "PRAGMA cache_size = -256; PRAGMA journal_size_limit = 4194304; "
        f"PRAGMA wal_autocheckpoint = {(4 << 20) // _page_bytes(database)}"
    )
    return database


def _page_bytes(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA page_size").fetchone()[0])


def _connect(path: Path) -> sqlite3.Connection:
    """Connect for a long job, during which systemd is asked to wait."""
    database = sqlite3.connect(path, timeout=30)
    database.set_progress_handler(still_working, _STEPS_BETWEEN_SIGNS_OF_LIFE)
    return database


def _rewrite_with_small_pages(old: sqlite3.Connection, path: Path) -> None:
    """Large pages only cost writes, so without room or with a reader this waits for a later run."""
    if shutil.disk_usage(path.parent).free < 1.5 * path.stat().st_size:
        return
    try:
        # This folds the write-ahead log into the file, which can then be replaced alone.
        old.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")
    except sqlite3.OperationalError:
        return
    log.info("rewriting %s once, so that each result wears the card less", path)
    with replacing(path) as scratch:
        create(scratch)
        with closing(_connect(scratch)) as new, new:
            new.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            new.execute("ATTACH ? AS old", (str(path),))
            for table in sorted(set(table_names(old)) & set(table_names(new)) - {"migrations"}):
                columns = columns_of(new, table)
                order = "" if table == "checksums" else "ORDER BY rowid"
                source = f"SELECT {columns} FROM old.{table} {order}"
                new.execute(f"INSERT INTO {table} ({columns}) {source}")
        shutil.copymode(path, scratch)
