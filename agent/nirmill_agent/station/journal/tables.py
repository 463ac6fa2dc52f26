"""The journal's SQLite tables, and the way in and out of them."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from nirmill_agent.codes import fold
from nirmill_agent.protocol.wire import Stream, encode
from nirmill_agent.records.rows import (
    NUMBER,
    Row,
    Search,
    about,
    amended_place,
    columns_of,
    milliseconds,
)
from nirmill_agent.records.sealed import SEALED_COLUMNS, DamagedRecordError, Sealed, SealedSpectrum
from nirmill_drivers.errors import InputError

FORMAT = 3
#: A commit writes one page for each table and index that it touches, so small pages spare the card.
PAGE_BYTES = 512

_RECORDS = """
CREATE TABLE {0} (
    id INTEGER PRIMARY KEY, site TEXT, station TEXT, journal TEXT, number INTEGER, time TEXT,
    time_ms INTEGER, sample TEXT, folded TEXT, former TEXT, product TEXT, decision TEXT, kind TEXT,
    holds INTEGER, history INTEGER, about TEXT,
    checksum INTEGER NOT NULL, amendments TEXT NOT NULL, message TEXT NOT NULL,
    UNIQUE (journal, number)
);"""
_SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
{"".join(map(_RECORDS.format, NUMBER))}
CREATE INDEX results_by_sample ON results (folded);
CREATE INDEX results_by_former ON results (former) WHERE former IS NOT NULL;
CREATE INDEX events_by_kind ON events (kind);
CREATE INDEX lots_by_sample ON lots (folded);
CREATE INDEX lots_by_key ON lots (about, holds);
CREATE TABLE axes (id INTEGER PRIMARY KEY, wavelengths_nm BLOB NOT NULL UNIQUE);
CREATE TABLE spectra (
    result INTEGER PRIMARY KEY REFERENCES results ON DELETE CASCADE,
    axis INTEGER NOT NULL, scans_checksum INTEGER NOT NULL, scans BLOB NOT NULL
);
CREATE TABLE journals (
    journal TEXT NOT NULL UNIQUE, site TEXT NOT NULL, station TEXT NOT NULL,
    seq INTEGER NOT NULL DEFAULT 0 -- the newest is this or the highest stored, whichever is more
);
CREATE TABLE state (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, value TEXT NOT NULL);
CREATE TABLE taken (key TEXT NOT NULL UNIQUE); -- the scans that a watched folder has given
CREATE TABLE commands (id TEXT NOT NULL UNIQUE);
PRAGMA user_version = {FORMAT};
"""
#: The columns of a `Sealed` that follow its id, and those of its spectrum.
SEALED, SCANS = ", ".join(SEALED_COLUMNS[1:]), "wavelengths_nm, scans, scans_checksum"
_HAS_OR_HAD_ID = "(folded = ?1 OR former > '' AND instr(former, char(10) || ?1 || char(10)))"


class Tables(sqlite3.Connection):
    """A connection to a journal."""

    def value(self, query: str, *parameters: object) -> Any:
        return (self.execute(query, parameters).fetchone() or [None])[0]

    def insert(self, table: str, or_else: str = "ABORT", /, **row: object) -> Any:
        """Insert one row by the names of its columns, and return its rowid."""
        places = ", ".join("?" * len(row))
        query = f"INSERT OR {or_else} INTO {table} ({', '.join(row)}) VALUES ({places})"
        return self.execute(query, tuple(row.values())).lastrowid

    def where(
        self, stream: Stream, clause: str, *parameters: object, spectra: bool = False
    ) -> Iterator[Sealed]:
        """Yield the records that an SQL condition selects, in the order that it names."""
        joined = "LEFT JOIN spectra ON result = results.id LEFT JOIN axes ON axis = axes.id"
        source = f", {SCANS} FROM results {joined}" if spectra else f" FROM {stream}"
        query = f"SELECT {stream}.id, {SEALED}{source} WHERE {clause}"
        return (Sealed(stream, *found) for found in self.execute(query, parameters))

    def find(self, stream: Stream, search: Search, spectra: bool = False) -> Iterator[Sealed]:
        """Yield the records that match, as the `Records` protocol asks."""
        terms: dict[str, object] = {f"{name} = ?": value for name, value in search.equal.items()}
        ends = {"time_ms >= ?": search.since, "time_ms < ?": search.until}
        terms |= {term: milliseconds(moment) for term, moment in ends.items() if moment}
        if search.sample and search.match == "any":
            terms = {_HAS_OR_HAD_ID: fold(search.sample), **terms}
        condition = " AND ".join(terms) or "1"
        journals = self.execute(
            f"SELECT journal, count(*), min(number) FROM {stream} WHERE {condition} "
            "GROUP BY +journal ORDER BY site, station, time, journal",
            tuple(terms.values()),
        )
        # The plus keeps SQLite from walking a whole journal to save sorting a sample's few rows.
        clause = f"{condition} AND {'+' * bool(search.sample)}journal = ? ORDER BY number"
        for name, unread, _ in journals.fetchall():
            for sealed in self.where(stream, clause, *terms.values(), name, spectra=spectra):
                unread -= 1
                yield sealed
            if unread:
                raise DamagedRecordError(
                    "journal_index_differs",
                    "the {stream} of journal {name} differ from their index",
                    stream=stream,
                    name=name,
                )

    def add(self, stream: Stream, row: Row, spectrum: SealedSpectrum | None = None) -> None:
        """Insert a record, a result with its sealed spectrum, and amend what it replaces."""
        message, earlier = row.message, []
        if stream == "lots":
            earlier = list(self.where(stream, "about = ? AND holds = 1", about(stream, message)))
        elif target := amended_place(stream, message):
            at = target["journal"], target["seq"]
            earlier = list(self.where("results", "journal = ? AND number = ?", *at))
        for sealed in earlier:
            columns = columns_of(sealed.stream, sealed.open().amended_by(stream, message))
            changes = ", ".join(f"{name} = :{name}" for name in columns)
            self.execute(f"UPDATE {sealed.stream} SET {changes} WHERE id = {sealed.id}", columns)
        record = self.insert(stream, **columns_of(stream, row))
        if spectrum:
            wavelengths_nm, scans, checksum = spectrum
            axis = self.value("SELECT id FROM axes WHERE wavelengths_nm = ?", wavelengths_nm)
            axis = axis or self.insert("axes", wavelengths_nm=wavelengths_nm)
            self.insert("spectra", result=record, axis=axis, scans=scans, scans_checksum=checksum)

    def newest(self, stream: Stream, journal: str | None) -> int:
        """The highest number that a journal has given in a stream."""
        held = self.value(f"SELECT max(number) FROM {stream} WHERE journal = ?", journal)
        listed = self.value("SELECT seq FROM journals WHERE journal = ?", journal)
        return max(held or 0, (listed or 0) if stream == "results" else 0)

    def save_state(self, key: str, value: Any) -> None:
        content = encode(value)
        self.execute(
            "INSERT INTO state VALUES (?1, ?2, ?3) "
            "ON CONFLICT (key) DO UPDATE SET checksum = ?2, value = ?3",
            (key, zlib.crc32(content), content.decode()),
        )

    def format(self, path: Path) -> int:
        """Return 1 to `FORMAT`, or refuse a file that only a later release can use."""
        if (number := self.value("PRAGMA user_version")) > FORMAT:
            raise InputError(
                "journal_too_new",
                "{path}: has format {number}, newer than this nirmill reads ({format}); "
                "upgrade nirmill",
                path=path,
                number=number,
                format=FORMAT,
            )
        # Format 2 also has the number 1, and differs by a table of checksums.
        has_checksums = self.value("SELECT 1 FROM sqlite_schema WHERE name = 'checksums'")
        return int(number + 1 if has_checksums else number)


def checked(sealed: Sealed) -> Row:
    """Open a record, and see that the index has not led to another than the one it lists."""
    message = (row := sealed.open()).message
    if (sealed.journal, sealed.number) != (message["journal"], message[NUMBER[sealed.stream]]):
        raise DamagedRecordError(
            "record_misfiled", "{sealed} is filed under another number", sealed=sealed
        )
    return row


def connect(path: Path, mode: str = "ro") -> Tables:
    """By default it only reads, so that it cannot fold the write-ahead log into a damaged file."""
    uri = f"{path.resolve().as_uri()}?mode={mode}"
    tables = sqlite3.connect(uri, timeout=30, check_same_thread=False, uri=True, factory=Tables)
    # Damaged text must reach its checksum, and not fail the whole query.
    tables.text_factory = lambda stored: stored.decode(errors="replace")
    return tables


def create(path: Path) -> closing[Tables]:
    """Write an empty journal at a scratch path, which the caller syncs once it is filled."""
    tables = connect(path, "rwc")
    tables.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
    return closing(tables)
