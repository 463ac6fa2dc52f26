"""Puts records into the tables, with their checksums. The caller owns the transaction.

Messages are stored as they are sent; the other columns only serve to find them.
"""

import sqlite3
import zlib
from collections.abc import Mapping
from typing import Any

from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import encode
from nirmill_agent.records.sealed import Key, key_of, seal, seal_spectrum, spectrum_checksum
from nirmill_agent.station.journal.tables.reading import AT_KEY, SPECTRA
from nirmill_agent.systemd import still_working


def insert(database: sqlite3.Connection, table: str, *, or_else: str = "ABORT", **row: Any) -> Any:
    """Insert one row by the names of its columns, and return its rowid."""
    places = ", ".join("?" * len(row))
    query = f"INSERT OR {or_else} INTO {table} ({', '.join(row)}) VALUES ({places})"
    return database.execute(query, tuple(row.values())).lastrowid


def insert_result(database: sqlite3.Connection, result: Result, spectrum: Spectrum) -> None:
    key, sealed, scans = key_of(result, result)._asdict(), seal(result), seal_spectrum(spectrum)
    result_id = insert(
        database,
        "results",
        **key,
        digest=sealed.checksum,
        sample=result["sample"],
        product=result["product"],
        status=result["status"],
        kind=result.get("kind", "sample"),
        names=encode([list(result["values"]), list(result["authenticity"])]).decode(),
        message=sealed.message.decode(),
    )
    known = database.execute("SELECT id FROM axes WHERE wavelengths_nm = ?", (scans.axis,))
    [axis] = known.fetchone() or [insert(database, "axes", wavelengths_nm=scans.axis)]
    insert(database, "spectra", **key, axis=axis, scans=scans.scans)
    _keep_checksum(database, "spectra", result_id, scans.checksum)


def delete_result(database: sqlite3.Connection, key: Key) -> None:
    for table in ("results", "spectra"):
        database.execute(f"DELETE FROM {table} WHERE {AT_KEY}", key)


def insert_event(database: sqlite3.Connection, event: Event) -> None:
    sealed = seal(event)
    found_by = _fields(event, "site", "station", "journal", "number", "time", "kind", "code")
    event_id = insert(database, "events", **found_by, message=sealed.message.decode())
    _keep_checksum(database, "events", event_id, sealed.checksum)
    if correction := event.get("correction"):
        key, change = key_of(event, correction), _fields(correction, "revision", "sample")
        insert(database, "corrections", or_else="IGNORE", **key._asdict(), **change)
        database.execute(f"UPDATE results SET sample = ? WHERE {AT_KEY}", (change["sample"], *key))


def insert_lot(database: sqlite3.Connection, lot: Lot) -> None:
    content, checksum, _ = seal(lot)
    found_by = _fields(lot, "site", "station", "journal", "number", "time", "sample", "product")
    insert(database, "lots", **found_by, checksum=checksum, message=content.decode())


def save_state(database: sqlite3.Connection, key: str, value: Any) -> None:
    content = encode(value)
    database.execute(
        "INSERT INTO state (key, value) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
        (key, content),
    )
    _keep_checksum(database, "state", key, zlib.crc32(content))


def add_missing_checksums(database: sqlite3.Connection) -> None:
    """Cover what release 0.1.0 has written, before the upgrade or after one was undone."""
    newest = "(SELECT coalesce(max(item), 0) FROM checksums WHERE subject = '{}')".format
    queries = {
        "spectra": f"SELECT results.id, CAST(wavelengths_nm AS BLOB), CAST(scans AS BLOB) "
        f"FROM {SPECTRA} WHERE results.id > {newest('spectra')} ORDER BY results.id",
        # The CRC-32 of nothing followed by a message is that of the message.
        "events": f"SELECT id, x'', CAST(message AS BLOB) FROM events "
        f"WHERE id > {newest('events')}",
        "state": "SELECT key, x'', CAST(value AS BLOB) FROM state "
        "WHERE key NOT IN (SELECT item FROM checksums WHERE subject = 'state')",
    }
    for subject, query in queries.items():
        for count, (item, first, second) in enumerate(database.execute(query), 1):
            _keep_checksum(database, subject, item, spectrum_checksum(first or b"", second or b""))
            if count % 10_000 == 0:
                still_working()


def _keep_checksum(
    database: sqlite3.Connection, subject: str, item: int | str, checksum: int | None
) -> None:
    insert(database, "checksums", or_else="REPLACE", subject=subject, item=item, checksum=checksum)


def _fields(message: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: message[name] for name in names}
