"""The SQLite tables that a station's journal and a hub share, and the way in and out of them.

Messages are stored as they were sent; the other columns only serve to find them. The caller owns
the transaction.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import MessageError, Origin, Place, encode
from nirmill_drivers.errors import InputError

FORMAT_VERSION = 1
JOURNAL_FILE = "journal.db"
HUB_FILE = "hub.db"

#: A conflict is a new record under a number that another already has. Both are kept.
Stored = Literal["new", "duplicate", "conflict"]
Key = tuple[str, str, str, int, str]

AT_SEQ = "site = ? AND station = ? AND journal = ? AND seq = ?"
AT_KEY = f"{AT_SEQ} AND time = ?"

_TABLES = """
CREATE TABLE IF NOT EXISTS results (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, seq INTEGER NOT NULL,
    time TEXT NOT NULL, digest INTEGER NOT NULL,
    sample TEXT, -- with corrections applied; the message keeps the first id
    product TEXT, status TEXT NOT NULL, kind TEXT NOT NULL,
    names TEXT NOT NULL, -- JSON: [targets, authenticity names], for the export's header
    message TEXT NOT NULL,
    UNIQUE (site, station, journal, seq, time, digest)
);
CREATE INDEX IF NOT EXISTS results_by_sample ON results (sample);
CREATE TABLE IF NOT EXISTS axes (id INTEGER PRIMARY KEY, wavelengths_nm BLOB NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS spectra (
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, seq INTEGER NOT NULL,
    time TEXT NOT NULL, axis INTEGER NOT NULL,
    scans BLOB NOT NULL, -- little-endian float64: the absorbance, then each repeat
    UNIQUE (site, station, journal, seq, time)
);
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, number INTEGER,
    time TEXT NOT NULL, kind TEXT NOT NULL, code TEXT NOT NULL, message TEXT NOT NULL,
    UNIQUE (site, station, journal, number, time)
);
CREATE INDEX IF NOT EXISTS events_by_code ON events (kind, code);
CREATE TABLE IF NOT EXISTS corrections (
    site TEXT NOT NULL, station TEXT NOT NULL, journal TEXT NOT NULL, seq INTEGER NOT NULL,
    time TEXT NOT NULL, revision INTEGER NOT NULL, sample TEXT NOT NULL,
    UNIQUE (site, station, journal, seq, time, revision, sample)
);
"""


def open_database(path: Path, own_tables: str) -> sqlite3.Connection:
    """Open or create a store in which a commit survives a power cut."""
    database = sqlite3.connect(path, timeout=30, check_same_thread=False)
    try:
        version = _known_version(database, path)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        stamp = "" if version else f"PRAGMA user_version = {FORMAT_VERSION};"
        database.executescript(f"BEGIN; {_TABLES} {own_tables}; {stamp} COMMIT;")
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """Yield one unchanging view of a station's or hub's data folder, also while it is in use."""
    paths = [path for path in (folder / JOURNAL_FILE, folder / HUB_FILE) if path.is_file()]
    if len(paths) != 1:
        raise InputError(
            f"{folder}: expected either {JOURNAL_FILE} or {HUB_FILE} here; "
            "give the data folder of one station or hub"
        )
    try:
        uri = f"{paths[0].resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as database:
            database.execute("BEGIN")
            _known_version(database, paths[0])
            yield database
    except sqlite3.Error as error:
        raise InputError(
            f"{paths[0]}: {error}; check that you may read and write the folder. "
            "A station salvages a damaged journal when it starts"
        ) from None


def _known_version(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format {version}, newer than this nirmill reads ({FORMAT_VERSION}); "
            "upgrade nirmill"
        )
    return version


def key_of(origin: Origin, place: Place) -> Key:
    return origin["site"], origin["station"], place["journal"], place["seq"], place["time"]


def store_result(database: sqlite3.Connection, result: Result) -> Stored:
    """Store a result once. One that says where it ``was`` replaces its copy at that place."""
    key = key_of(result, result)
    message = encode({**result, "replayed": False})
    digest = zlib.crc32(message)
    rivals = database.execute(f"SELECT time, digest FROM results WHERE {AT_SEQ}", key[:4])
    taken = rivals.fetchall()
    if (result["time"], digest) in taken:
        return "duplicate"
    if "was" in result:
        for table in ("results", "spectra"):
            database.execute(f"DELETE FROM {table} WHERE {AT_KEY}", key_of(result, result["was"]))
    names = encode([list(result["values"]), list(result["authenticity"])]).decode()
    sample = _corrected_sample(database, key) or result["sample"]
    found_by = (sample, result["product"], result["status"], result.get("kind", "sample"), names)
    database.execute(
        "INSERT INTO results VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*key, digest, *found_by, message.decode()),
    )
    return "conflict" if taken else "new"


def store_spectrum(database: sqlite3.Connection, spectrum: Spectrum) -> Stored:
    """Store a spectrum once, before or after its result."""
    axis = np.array(spectrum["wavelengths_nm"], dtype="<f8")
    scans = [spectrum["absorbance"], *spectrum.get("repeats", [])]
    if any(len(scan) != len(axis) for scan in scans) or (axis[1:] <= axis[:-1]).any():
        raise MessageError("malformed spectrum: it needs one value for each ascending wavelength")
    inserted = database.execute(
        "INSERT OR IGNORE INTO spectra VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            *key_of(spectrum, spectrum),
            _axis_id(database, axis.tobytes()),
            np.array(scans, dtype="<f8").tobytes(),
        ),
    )
    return "new" if inserted.rowcount else "duplicate"


def _axis_id(database: sqlite3.Connection, axis: bytes) -> Any:
    known = database.execute("SELECT id FROM axes WHERE wavelengths_nm = ?", (axis,)).fetchone()
    if known:
        return known[0]
    return database.execute("INSERT INTO axes VALUES (NULL, ?)", (axis,)).lastrowid


def load_spectrum(database: sqlite3.Connection, key: Key) -> Spectrum | None:
    """Return the spectrum as it was sent, but with NaN for null."""
    row = database.execute(
        f"SELECT wavelengths_nm, scans FROM spectra JOIN axes ON axis = axes.id WHERE {AT_KEY}", key
    ).fetchone()
    if row is None:
        return None
    axis = np.frombuffer(row[0], "<f8").tolist()
    scans = np.frombuffer(row[1], "<f8").reshape(-1, len(axis)).tolist() if axis else [[]]
    site, station, journal, seq, time = key
    spectrum = Spectrum(
        site=site,
        station=station,
        journal=journal,
        seq=seq,
        time=time,
        replayed=False,
        wavelengths_nm=axis,
        absorbance=scans[0],
    )
    if len(scans) > 1:
        spectrum["repeats"] = scans[1:]
    return spectrum


def store_event(database: sqlite3.Connection, event: Event) -> Stored:
    """Store an event once, and apply a correction, whether or not its result is here yet."""
    place = (event["site"], event["station"], event["journal"], event["number"], event["time"])
    inserted = database.execute(
        "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*place, event["kind"], event["code"], encode({**event, "replayed": False}).decode()),
    )
    if correction := event.get("correction"):
        key = key_of(event, correction)
        database.execute(
            "INSERT OR IGNORE INTO corrections VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*key, correction["revision"], correction["sample"]),
        )
        database.execute(
            f"UPDATE results SET sample = ? WHERE {AT_KEY}",
            (_corrected_sample(database, key), *key),
        )
    return "new" if inserted.rowcount else "duplicate"


def _corrected_sample(database: sqlite3.Connection, key: Key) -> str | None:
    row = database.execute(
        f"SELECT sample FROM corrections WHERE {AT_KEY} ORDER BY revision DESC, sample LIMIT 1", key
    ).fetchone()
    return row[0] if row else None
