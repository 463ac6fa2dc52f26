"""The station's history: numbers results and events, commits them, and reads them back."""

import logging
import secrets
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, cast

import msgspec

from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import Origin, Stream, timestamp
from nirmill_agent.records.tables import (
    key_of,
    load_spectrum,
    store_event,
    store_result,
    store_spectrum,
)
from nirmill_agent.station.journal.store import StorageError, Store

log = logging.getLogger(__name__)

IN_VOLUME = "site = ? AND station = ? AND journal = ?"
_CHECKPOINT_EVERY = 32


@dataclass
class Volume:
    """The records under one journal id. Only the newest volume grows."""

    site: str
    station: str
    id: str
    oldest_seq: int = 1
    seq: int = 0
    events: int = 0

    @property
    def key(self) -> tuple[str, str, str]:
        return self.site, self.station, self.id

    def newest(self, stream: Stream) -> int:
        return self.seq if stream == "results" else self.events


class Record(NamedTuple):
    """What is delivered under one number, by topic: a result and its spectrum, or an event."""

    journal: str
    stream: Stream
    number: int
    messages: dict[str, Any]


class Journal:
    """Every method that touches the file may raise `StorageError`, and then changes nothing.

    `lineage.begin_run` makes it ready.
    """

    def __init__(self, store: Store, origin: Origin) -> None:
        self.store = store
        self.origin = origin
        self.volumes: dict[str, Volume] = {}
        self._subscribers: list[Callable[[Record], object]] = []

    def subscribe(self, subscriber: Callable[[Record], object]) -> None:
        """Have each new record announced once it is safe. A subscriber must not block."""
        self._subscribers.append(subscriber)

    def _announce(self, record: Record) -> None:
        for subscriber in self._subscribers:
            try:
                subscriber(record)
            except Exception:  # One output's fault must not keep the record from the others.
                log.exception("an output failed on %s %s", record.stream, record.number)

    @property
    def current(self) -> Volume:
        return next(reversed(self.volumes.values()))

    def reload(self) -> None:
        """Read the volumes from the file, including any whose entry was lost to damage."""
        if self.store.salvaged:
            with self.store.transaction() as database:
                for table in ("results", "events"):
                    database.execute(
                        "INSERT OR IGNORE INTO journals "
                        f"SELECT DISTINCT journal, site, station, 0 FROM {table}"
                    )
        listed = self.store.query("SELECT site, station, journal, seq FROM journals ORDER BY rowid")
        self.volumes = {row[2]: self._measure(Volume(*row[:3]), row[3]) for row in listed}

    def _measure(self, volume: Volume, listed_seq: int) -> Volume:
        oldest, newest, events = (
            self.store.query(f"SELECT {what} WHERE {IN_VOLUME}", volume.key)[0][0] or 0
            for what in (
                "min(seq) FROM results",
                "max(seq) FROM results",
                "max(number) FROM events",
            )
        )
        volume.seq, volume.events = max(newest, listed_seq), events
        volume.oldest_seq = oldest or volume.seq + 1
        return volume

    def open_volume(self, database: sqlite3.Connection) -> Volume:
        """List a new journal id within the caller's transaction; `reload` makes it current."""
        volume = Volume(self.origin["site"], self.origin["station"], secrets.token_hex(4))
        database.execute(
            "INSERT INTO journals (site, station, journal, seq) VALUES (?, ?, ?, 0)", volume.key
        )
        return volume

    def add_result(
        self, result: dict[str, Any], scan: dict[str, Any], keys: Iterable[str], **state: Any
    ) -> Result:
        """Number and commit a result with its scan, the source's ``keys`` and ``state``."""
        volume = self._growing()
        place = {**self.origin, "journal": volume.id, "seq": volume.seq + 1, "time": result["time"]}
        numbered = cast(Result, place | result | {"replayed": False})
        spectrum = cast(Spectrum, place | {"replayed": False} | scan)
        with self.store.transaction(**state) as database:
            store_result(database, numbered)
            store_spectrum(database, spectrum)
            database.executemany("INSERT OR IGNORE INTO taken VALUES (?)", zip(keys))
        volume.seq += 1
        messages = {"result": numbered, "spectrum": spectrum}
        self._announce(Record(volume.id, "results", volume.seq, messages))
        if volume.seq % _CHECKPOINT_EVERY == 0:
            self.store.checkpoint()
        return numbered

    def draft_event(self, kind: str, code: str, message: str, **data: Any) -> Event:
        journal = next(reversed(self.volumes), None)
        head = {**self.origin, "journal": journal, "number": None, "time": timestamp()}
        body = {"replayed": False, "kind": kind, "code": code, "message": message, "data": data}
        return cast(Event, head | body)

    def add_event(self, draft: Event, **state: Any) -> None:
        volume = self._growing()
        event: Event = {**draft, "journal": volume.id, "number": volume.events + 1}
        with self.store.transaction(**state) as database:
            store_event(database, event)
        volume.events += 1
        self._announce(Record(volume.id, "events", volume.events, {"event": event}))

    def _growing(self) -> Volume:
        if self.store.salvaged:
            raise StorageError("the salvaged journal has no new id yet")
        return self.current

    def is_taken(self, key: str) -> bool:
        return bool(self.store.query("SELECT 1 FROM taken WHERE key = ?", (key,)))

    def result_from(self, volume: Volume, seq: int) -> Result | None:
        """Return the result at ``seq``, or the next one that is still held."""
        return self._result(f"{IN_VOLUME} AND seq >= ? ORDER BY seq", (*volume.key, seq))

    def latest(self) -> Result | None:
        """Return the newest result of a sample under this station's name."""
        own = (self.origin["site"], self.origin["station"])
        return self._result("+site = ? AND +station = ? AND kind = 'sample' ORDER BY id DESC", own)

    def _result(self, condition: str, parameters: tuple[Any, ...]) -> Result | None:
        query = f"SELECT CAST(message AS BLOB), digest FROM results WHERE {condition} LIMIT 1"
        for message, digest in self.store.query(query, parameters):
            if zlib.crc32(message) != digest:
                self.store.damaged = True
                raise StorageError("a stored result fails its checksum")
            return cast(Result, msgspec.json.decode(message))
        return None

    def spectrum_of(self, result: Result) -> Spectrum:
        """Return the result's scan; an empty one, if that was lost to damage."""
        with self.store.reading() as database:
            stored = load_spectrum(database, key_of(result, result))
        place = zip(
            ("site", "station", "journal", "seq", "time"), key_of(result, result), strict=True
        )
        return stored or cast(Spectrum, dict(place, wavelengths_nm=[], absorbance=[]))

    def replay_from(self, volume: Volume, stream: Stream, number: int) -> Record | None:
        """Return the record at ``number``, or the next one held, marked as replayed."""
        mark: Any = {"replayed": True}
        if stream == "results":
            result = self.result_from(volume, number)
            if result is None:
                return None
            messages = {"result": result | mark, "spectrum": self.spectrum_of(result) | mark}
            return Record(volume.id, stream, result["seq"], messages)
        query = f"SELECT number, message FROM events WHERE {IN_VOLUME} AND number >= ? ORDER BY 1"
        for found, message in self.store.query(f"{query} LIMIT 1", (*volume.key, number)):
            try:
                event = msgspec.json.decode(message)
            except msgspec.DecodeError:
                self.store.damaged = True
                raise StorageError("a stored event is unreadable") from None
            return Record(volume.id, stream, found, {"event": event | mark})
        return None

    def missing(self, volume: Volume, stream: Stream, first: int, last: int) -> list[list[int]]:
        """Return the ranges from ``first`` to ``last`` that were pruned or lost."""
        column = "seq" if stream == "results" else "number"
        held = f"FROM {stream} WHERE {IN_VOLUME} AND {column} BETWEEN ? AND ?"
        parameters = (*volume.key, first, last)
        query = f"SELECT count(*), min({column}), max({column}) {held}"
        count, low, high = self.store.query(query, parameters)[0]
        if count == 0:
            return [[first, last]] if first <= last else []
        gaps = [[first, low - 1], [high + 1, last]]
        if count <= high - low:
            with self.store.reading() as database:
                numbers = database.execute(f"SELECT {column} {held} ORDER BY 1", parameters)
                gaps += ([a + 1, b - 1] for (a,), (b,) in pairwise(numbers) if b > a + 1)
        return sorted(gap for gap in gaps if gap[0] <= gap[1])
