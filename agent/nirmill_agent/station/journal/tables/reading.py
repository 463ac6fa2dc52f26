"""Finds records in a journal's tables, for the station itself and for export and trace."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.sealed import DamagedRecordError, Key, Sealed, SealedSpectrum
from nirmill_agent.records.source import Selection
from nirmill_agent.station.journal.tables.migrations import IS_REJUDGED, format_of
from nirmill_drivers.errors import InputError

IN_VOLUME = "site = ? AND station = ? AND journal = ?"
AT_KEY = f"{IN_VOLUME} AND seq = ? AND time = ?"
#: Each stream is a table, and this is the column that numbers it.
NUMBER: dict[Stream, str] = {"results": "seq", "events": "number", "lots": "number"}
SPECTRA = (
    "results CROSS JOIN spectra USING (site, station, journal, seq, time) "
    "CROSS JOIN axes ON axis = axes.id"
)

# The plus keeps SQLite from converting `item`, which would rule out its index.
_CHECKSUM_OF = "(SELECT checksum FROM checksums WHERE subject = '{}' AND item = +{})".format
_CHECKSUM = {"results": "digest", "events": _CHECKSUM_OF("events", "id"), "lots": "checksum"}
_SCANS = (
    f"CAST(wavelengths_nm AS BLOB), CAST(scans AS BLOB), {_CHECKSUM_OF('spectra', 'results.id')}"
)
_STATE = f"SELECT key, CAST(value AS BLOB), {_CHECKSUM_OF('state', 'key')} FROM state"
_FORMAT_2_STAND_INS = """
CREATE TEMP TABLE checksums (subject, item, checksum);
CREATE TEMP TABLE lots (site, station, journal, number, time, sample, product, checksum, message)
"""


class JournalRecords:
    """The journal's side of `Records`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def find(self, stream: Stream, clause: str, parameters: Sequence[Any] = ()) -> Iterator[Sealed]:
        """Yield the records that the SQL after the table's name selects."""
        columns = f"CAST(message AS BLOB), {_CHECKSUM[stream]}, {NUMBER[stream]}"
        query = f"SELECT {columns}, CAST(journal AS BLOB) FROM {stream} {clause}"
        for message, checksum, number, journal in self._database.execute(query, parameters):
            name = (journal or b"").decode(errors="replace")
            yield Sealed(message, checksum, f"{stream[:-1]} {number} of journal {name}")

    def results(self, selection: Selection) -> Iterator[Sealed]:
        where, parameters = _where(selection)
        # Left to itself, SQLite walks the whole journal to save sorting a sample's few rows.
        index = "" if selection.sample is None else "INDEXED BY results_by_sample"
        clause = f"{index} WHERE {IN_VOLUME} AND {where} ORDER BY seq, time, digest"
        volumes = self._database.execute(
            f"SELECT site, station, journal, min(seq), time FROM results WHERE {where} "
            "GROUP BY site, station, journal ORDER BY site, station, time, journal",
            parameters,
        )
        for volume in volumes.fetchall():
            yield from self.find("results", clause, [*volume[:3], *parameters])

    def results_at(self, key: Key) -> Iterator[Sealed]:
        return self.find("results", f"WHERE {AT_KEY}", key)

    def rejudged(self) -> Iterator[Sealed]:
        return self.find("results", f"WHERE {IS_REJUDGED} ORDER BY id")

    def spectrum(self, key: Key) -> SealedSpectrum | None:
        query = f"SELECT {_SCANS} FROM {SPECTRA} WHERE {AT_KEY}"
        row = self._database.execute(query, key).fetchone()
        return SealedSpectrum(*row) if row else None

    def axes(self, selection: Selection) -> dict[bytes, int]:
        where, parameters = _where(selection)
        query = f"SELECT wavelengths_nm, count(*) FROM {SPECTRA} WHERE {where}"
        rows = self._database.execute(f"{query} AND status != 'invalid' GROUP BY axis", parameters)
        return dict(rows)

    def events(self, kind: str, selection: Selection) -> Iterator[Sealed]:
        where, parameters = _where(Selection(selection.site, selection.station))
        return self.find("events", f"WHERE kind = ? AND {where} ORDER BY id", [kind, *parameters])

    def lots(self, selection: Selection) -> Iterator[Sealed]:
        where, parameters = _where(selection)
        # The plus keeps SQLite to the index of samples, where one is asked for.
        clause = f"WHERE {where.replace('site =', '+site =')} ORDER BY +site, station, rowid"
        return self.find("lots", clause, parameters)

    def state(self) -> dict[str, Any]:
        rows = self._database.execute(_STATE).fetchall()
        return {key: Sealed(value, checksum, f"the {key}").open() for key, value, checksum in rows}

    def damaged_rows(self) -> Iterator[tuple[str, int]]:
        """Read everything, and yield the table and rowid of whatever is not as it was stored."""
        for stream, number in NUMBER.items():
            place = ("site", "station", "journal", number, "time")
            texts = ", ".join(f"CAST({column} AS BLOB)" for column in place)
            query = f"SELECT rowid, CAST(message AS BLOB), {_CHECKSUM[stream]}, {texts}"
            for rowid, content, checksum, *found in self._database.execute(
                f"{query} FROM {stream}"
            ):
                try:
                    message = Sealed(content, checksum).open()
                    is_sound = found == [str(message[column]).encode() for column in place]
                except (DamagedRecordError, KeyError, TypeError):
                    is_sound = False
                if not is_sound:
                    yield stream, rowid
        for rowid, *row in self._database.execute(f"SELECT spectra.rowid, {_SCANS} FROM {SPECTRA}"):
            if not SealedSpectrum(*row).is_sound:
                yield "spectra", rowid
        for rowid, *row in self._database.execute(_STATE.replace("key", "rowid", 1)):
            try:
                Sealed(*row).open()
            except DamagedRecordError:
                yield "state", rowid


def connect_read_only(path: Path, untouched: bool = False) -> sqlite3.Connection:
    """Closing such a connection never folds the write-ahead log into a damaged file.

    ``untouched`` creates nothing beside the file, at the price of not seeing that log.
    """
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable={untouched:d}", uri=True)


@contextmanager
def reading(path: Path, untouched: bool = False) -> Iterator[JournalRecords]:
    """Yield one unchanging view of a journal of any format, also while a station writes to it."""
    try:
        with closing(connect_read_only(path, untouched)) as database:
            if format_of(database, path) == 1:
                database.executescript(f"PRAGMA temp_store = MEMORY; {_FORMAT_2_STAND_INS}")
            database.execute("BEGIN")
            yield JournalRecords(database)
    except sqlite3.Error as error:
        raise InputError(
            f"{path}: {error}; check that you may read and write the folder. "
            "A station salvages a damaged journal when it starts"
        ) from None


def _where(selection: Selection) -> tuple[str, list[str]]:
    conditions = {f"{name} = ?": value for name, value in selection.equal.items()}
    for condition, moment in (("time >= ?", selection.start), ("time < ?", selection.end)):
        if moment is not None:
            conditions[condition] = moment
    return " AND ".join(conditions) or "1", list(conditions.values())
