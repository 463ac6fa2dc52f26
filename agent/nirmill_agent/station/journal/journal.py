"""The station's history: numbers results, events and lots, commits them, and reads them back."""

import logging
import secrets
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, cast

from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import Origin, Stream, timestamp
from nirmill_agent.records.sealed import DamagedRecordError, SealedSpectrum, key_of
from nirmill_agent.records.source import Selection
from nirmill_agent.station.journal.recovery.witness import Witness
from nirmill_agent.station.journal.store import StorageError, Store
from nirmill_agent.station.journal.tables import writing
from nirmill_agent.station.journal.tables.reading import AT_KEY, IN_VOLUME, NUMBER

log = logging.getLogger(__name__)

# A checkpoint rewrites the pages that every commit changes, so fewer of them spare the card.
_CHECKPOINT_EVERY = 256
_SEARCHED_FOR_RECENT = 50_000


@dataclass
class Volume:
    """The records under one journal id, with each stream's newest number. Only the last grows."""

    site: str
    station: str
    id: str
    oldest_seq: int = 1
    seq: int = 0
    events: int = 0
    lots: int = 0

    @property
    def key(self) -> tuple[str, str, str]:
        return self.site, self.station, self.id

    @property
    def origin(self) -> Origin:
        return Origin(site=self.site, station=self.station)

    def newest(self, stream: Stream) -> int:
        return {"results": self.seq, "events": self.events, "lots": self.lots}[stream]


class Record(NamedTuple):
    """What is delivered under one number, by topic: result and spectrum, event, or lot."""

    journal: str
    stream: Stream
    number: int
    messages: dict[str, Any]


class Journal:
    """Every method that touches the file may raise `StorageError`, and then changes nothing.

    `lineage.begin_run` makes it ready. Each ``add_`` method is one transaction, which also saves
    the keyword arguments as state (see `Store.recall`). A draft of a lot is a `Lot` without
    ``site``, ``station``, ``journal``, ``number`` and ``replayed``.
    """

    def __init__(self, store: Store, origin: Origin) -> None:
        self.store = store
        self.origin = origin
        self.witness = Witness(store.folder)
        self.volumes: dict[str, Volume] = {}
        self._subscribers: list[Callable[[Record], object]] = []

    @property
    def current(self) -> Volume:
        return next(reversed(self.volumes.values()))

    @property
    def next_seq(self) -> int:
        return self.current.seq + 1

    def subscribe(self, subscriber: Callable[[Record], object]) -> None:
        """Have each new record announced once it is safe. A subscriber must not block."""
        self._subscribers.append(subscriber)

    def reload(self) -> None:
        """Read the volumes from the file, including any whose entry was lost to damage."""
        if self.store.salvaged:
            with self.store.transaction() as database:
                for table in NUMBER:
                    database.execute(
                        "INSERT OR IGNORE INTO journals (journal, site, station, seq) "
                        f"SELECT DISTINCT journal, site, station, 0 FROM {table}"
                    )
        listed = self.store.query("SELECT site, station, journal, seq FROM journals ORDER BY rowid")
        self.volumes = {row[2]: self._measure(Volume(*row[:3]), row[3]) for row in listed}

    def _measure(self, volume: Volume, listed_seq: int) -> Volume:
        def extreme(function: str, stream: Stream) -> int:
            query = f"SELECT {function}({NUMBER[stream]}) FROM {stream} WHERE {IN_VOLUME}"
            return self.store.query(query, volume.key)[0][0] or 0

        volume.seq = max(extreme("max", "results"), listed_seq)
        volume.events, volume.lots = extreme("max", "events"), extreme("max", "lots")
        volume.oldest_seq = extreme("min", "results") or volume.seq + 1
        return volume

    def open_volume(self, database: sqlite3.Connection) -> Volume:
        """List a new journal id within the caller's transaction; `reload` makes it current."""
        volume = Volume(self.origin["site"], self.origin["station"], secrets.token_hex(4))
        writing.insert(database, "journals", **self.origin, journal=volume.id, seq=0)
        return volume

    def add_result(
        self,
        result: Mapping[str, Any],
        scan: Mapping[str, Any],
        keys: Iterable[str],
        lots: Sequence[Mapping[str, Any]] = (),
        **state: Any,
    ) -> Result:
        """Commit a result as `next_seq`, with its scan, its keys and the lots that it closes."""
        volume, keys = self._growing(), list(keys)
        place = {**self.origin, "journal": volume.id, "seq": volume.seq + 1, "time": result["time"]}
        mark = {"replayed": bool(result.get("history"))}
        numbered = cast(Result, {**place, **result, **place, **mark})
        spectrum = cast(Spectrum, {**place, **mark, **scan, **place, **mark})
        with self.store.transaction(**state) as database:
            writing.insert_result(database, numbered, spectrum)
            database.executemany("INSERT OR IGNORE INTO taken (key) VALUES (?)", zip(keys))
            closed = self._insert_lots(database, lots)
        if keys:
            self.witness.took(keys, volume.id, numbered["seq"])
        messages = {"result": numbered, "spectrum": spectrum}
        self._announce([Record(volume.id, "results", numbered["seq"], messages), *closed])
        if volume.seq % _CHECKPOINT_EVERY == 0:
            self.store.checkpoint()
        return numbered

    def draft_event(self, kind: str, code: str, message: str, **data: Any) -> Event:
        journal = next(reversed(self.volumes), None)
        head = {**self.origin, "journal": journal, "number": None, "time": timestamp()}
        body = {"replayed": False, "kind": kind, "code": code, "message": message, "data": data}
        return cast(Event, head | body)

    def add_event(self, draft: Event, lots: Sequence[Mapping[str, Any]] = (), **state: Any) -> None:
        """Commit an event, with the lots that it revises."""
        volume = self._growing()
        event: Event = {**draft, "journal": volume.id, "number": volume.events + 1}
        with self.store.transaction(**state) as database:
            writing.insert_event(database, event)
            revised = self._insert_lots(database, lots)
        self._announce([Record(volume.id, "events", volume.events + 1, {"event": event}), *revised])

    def add_lots(self, drafts: Sequence[Mapping[str, Any]], **state: Any) -> list[Lot]:
        with self.store.transaction(**state) as database:
            records = self._insert_lots(database, drafts)
        self._announce(records)
        return [record.messages["lot"] for record in records]

    def _insert_lots(
        self, database: sqlite3.Connection, drafts: Sequence[Mapping[str, Any]]
    ) -> list[Record]:
        volume, records = self._growing(), []
        for number, draft in enumerate(drafts, volume.lots + 1):
            place = {**self.origin, "journal": volume.id, "number": number}
            lot = cast(Lot, {**place, **draft, **place, "replayed": bool(draft.get("history"))})
            writing.insert_lot(database, lot)
            records.append(Record(volume.id, "lots", number, {"lot": lot}))
        return records

    def _growing(self) -> Volume:
        if self.store.salvaged:
            raise StorageError("the salvaged journal has no new id yet")
        return self.current

    def _announce(self, records: list[Record]) -> None:
        volume = self.current
        for record in records:
            # Counted one by one, so that to a subscriber the next is not yet a missed record.
            setattr(volume, "seq" if record.stream == "results" else record.stream, record.number)
            self.note_position()
            for subscriber in self._subscribers:
                try:
                    subscriber(record)
                except Exception:  # One output's fault must not keep the record from the others.
                    log.exception("an output failed on %s %s", record.stream, record.number)

    def note_position(self) -> None:
        volume = self.current
        self.witness.reached(volume.id, **{stream: volume.newest(stream) for stream in NUMBER})

    def is_taken(self, key: str) -> bool:
        return bool(self.store.query("SELECT 1 FROM taken WHERE key = ?", (key,)))

    def first(self, stream: Stream, condition: str, parameters: Sequence[Any]) -> Any:
        """Return the first message that meets an SQL condition with its order, or None."""
        with self.store.records() as records:
            found = list(records.find(stream, f"WHERE {condition} LIMIT 1", parameters))
            return found[0].open() if found else None

    def message_from(self, volume: Volume, stream: Stream, number: int) -> Any:
        """Return the message at ``number``, or the next one that is still held, or None."""
        column = NUMBER[stream]
        condition = f"{IN_VOLUME} AND {column} >= ? ORDER BY {column}"
        message = self.first(stream, condition, (*volume.key, number))
        if message and (message["journal"] != volume.id or message[column] < number):
            with self.store.records():
                raise DamagedRecordError(f"the index of {stream} leads to the wrong record")
        return message

    def result_from(self, volume: Volume, seq: int) -> Result | None:
        return cast(Result | None, self.message_from(volume, "results", seq))

    def latest(self) -> Result | None:
        """Return the newest result of a sample under this station's name that is not history."""
        condition = """+site = ? AND +station = ? AND kind = 'sample'
            AND NOT instr(message, '"history":true') ORDER BY id DESC"""
        own = (self.origin["site"], self.origin["station"])
        return cast(Result | None, self.first("results", condition, own))

    def recent_scans(self, product: str, count: int) -> list[Spectrum]:
        """Return the scans of a product's newest samples that were neither outliers nor invalid."""
        condition = "product = ? AND kind = 'sample' AND status = 'ok'"
        # The bound keeps a rare product from costing a walk through the whole journal.
        newest = f"id > (SELECT max(id) FROM results) - {_SEARCHED_FOR_RECENT}"
        clause = f"WHERE {condition} AND {newest} ORDER BY id DESC LIMIT ?"
        with self.store.records() as records:
            results = [each.open() for each in records.find("results", clause, (product, count))]
        return [scan for scan in map(self.spectrum_of, results) if scan["wavelengths_nm"]]

    def lots_of(self, sample: str | None) -> list[Lot]:
        """Return the newest revision of each lot with this id (None: any), newest first."""
        with self.store.records() as records:
            revisions = [
                lot.open() for lot in records.lots(Selection(sample=sample, **self.origin))
            ]
        return list({lot["id"]: lot for lot in revisions}.values())[::-1]

    def holding(self, volume: Volume, sample: str | None, first_seq: int = 1) -> Iterator[Result]:
        """Yield the results that now have this sample id, under it, except those judged again."""
        clause = f"INDEXED BY results_by_sample WHERE sample IS ? AND {IN_VOLUME} AND seq >= ?"
        with self.store.records() as records:
            later = (sealed.open() for sealed in records.rejudged())
            replaced = {key_of(each, each["corrects"]) for each in later if "corrects" in each}
            parameters = (sample, *volume.key, first_seq)
            for sealed in records.find("results", f"{clause} ORDER BY id", parameters):
                result = sealed.open()
                if key_of(result, result) not in replaced:
                    yield result | {"sample": sample}

    def present_sample(self, result: Result) -> tuple[str | None, int]:
        """Return a result's sample id after its corrections, and their newest revision or 0."""
        query = f"SELECT sample, revision FROM corrections WHERE {AT_KEY} ORDER BY revision DESC"
        rows = self.store.query(query, key_of(result, result))
        return rows[0] if rows else (result["sample"], 0)

    def spectrum_of(self, result: Result) -> Spectrum:
        """Return the result's scan; an empty one, if that was lost to damage."""
        key = key_of(result, result)
        with self.store.records() as records:
            return (records.spectrum(key) or SealedSpectrum(b"", b"", None)).open(key)

    def replay_from(self, volume: Volume, stream: Stream, number: int) -> Record | None:
        """Return the record at ``number``, or the next one held, marked as replayed."""
        if (message := self.message_from(volume, stream, number)) is None:
            return None
        messages = {stream[:-1]: message}
        if stream == "results":
            messages["spectrum"] = self.spectrum_of(message)
        mark: dict[str, Any] = {"replayed": True}
        if volume.origin != self.origin and volume.id in self.store.recall("inherited", {}):
            mark |= {**self.origin, "formerly": volume.origin}
        marked = {kind: each | mark for kind, each in messages.items()}
        return Record(volume.id, stream, message[NUMBER[stream]], marked)

    def missing(self, volume: Volume, stream: Stream, first: int, last: int) -> list[list[int]]:
        """Return the ranges from ``first`` to ``last`` that were pruned or lost."""
        column = NUMBER[stream]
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
