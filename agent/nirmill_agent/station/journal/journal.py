"""The station's history: numbers results, events and lots, commits them, and reads them back."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple, cast

from nirmill_agent.codes import fold
from nirmill_agent.protocol.results import DEFINITION, Event, Result, Spectrum
from nirmill_agent.protocol.wire import Origin, Stream, timestamp
from nirmill_agent.ranges import Ranges
from nirmill_agent.records.rows import NUMBER, Row, subject_key
from nirmill_agent.records.sealed import seal_spectrum
from nirmill_agent.station.journal.store import StorageError, Store
from nirmill_agent.station.journal.tables import Tables, checked
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

# A checkpoint rewrites the pages that every commit changes, so fewer of them spare the card.
_CHECKPOINT_EVERY = 256
# This keeps a rare product from costing a walk through the whole journal.
_SEARCHED_FOR_RECENT = 50_000
_FIRST_FROM = "journal = ? AND number >= ? ORDER BY number LIMIT 1"


@dataclass
class Volume:
    """The records under one journal id, with each stream's newest number. Only the last grows."""

    id: str
    origin: Origin
    newest: dict[Stream, int]
    oldest_seq: int

    @property
    def seq(self) -> int:
        return self.newest["results"]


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
        self.store, self.origin = store, origin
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
        with self.store.reading() as tables:
            listed = tables.execute("SELECT journal, site, station FROM journals ORDER BY rowid")
            self.volumes = {row[0]: _volume(tables, *row) for row in listed.fetchall()}

    def add_result(
        self,
        result: Mapping[str, Any],
        scan: Mapping[str, Any],
        keys: Iterable[str],
        events: Sequence[Event] = (),
        lots: Sequence[Mapping[str, Any]] = (),
        **state: Any,
    ) -> Result:
        """Commit a result as `next_seq`, with its scan, its keys and what follows from it."""
        [record], keys = self._numbered("results", [result]), list(keys)
        numbered = record.messages["result"]
        shared = ("site", "station", "journal", "seq", "time", "replayed")
        record.messages["spectrum"] = {**scan, **{name: numbered[name] for name in shared}}
        others = [*self._numbered("events", events), *self._numbered("lots", lots)]
        self._commit([record, *others], state, keys)
        if record.number % _CHECKPOINT_EVERY == 0:
            # Emptying the log now means that no scan has to wait for that.
            with suppress(StorageError):
                self.store.value("PRAGMA wal_checkpoint(PASSIVE)")
        return cast(Result, numbered)

    def draft_event(self, kind: str, code: str, message: str, **data: Any) -> Event:
        journal = next(reversed(self.volumes), None)
        head = {**self.origin, "journal": journal, "number": None, "time": timestamp()}
        body = {"replayed": False, "kind": kind, "code": code, "message": str(message)}
        coded = {"problem": message.stated} if isinstance(message, Problem) else {}
        return cast(Event, head | body | coded | {"data": data})

    def add_events(
        self, drafts: Sequence[Event], lots: Sequence[Mapping[str, Any]] = (), **state: Any
    ) -> None:
        """Commit events and revisions of lots."""
        self._commit([*self._numbered("events", drafts), *self._numbered("lots", lots)], state)

    def _numbered(self, stream: Stream, drafts: Sequence[Mapping[str, Any]]) -> list[Record]:
        """Give each draft the next number of its stream."""
        volume, records = self.current, []
        for number, draft in enumerate(drafts, volume.newest[stream] + 1):
            place = {**self.origin, "journal": volume.id, NUMBER[stream]: number}
            message = {**place, **draft, **place, "replayed": bool(draft.get("history"))}
            records.append(Record(volume.id, stream, number, {stream[:-1]: message}))
        return records

    def _commit(self, records: list[Record], state: Any, keys: Sequence[str] = ()) -> None:
        if self.store.recall("salvaged"):
            raise StorageError("journal_without_id", "the salvaged journal has no new id yet")
        with self.store.transaction(**state) as tables:
            for record in records:
                message, *spectrum = record.messages.values()
                tables.add(record.stream, Row(0, message), *map(seal_spectrum, spectrum))
            tables.executemany("INSERT OR IGNORE INTO taken (key) VALUES (?)", zip(keys))
        volume = self.current
        if keys:
            self.store.mark.took(keys, volume.id, records[0].number)
        for record in records:
            # The count rises record by record, or a subscriber would take the next for missed.
            volume.newest[record.stream] = record.number
            self.store.mark.reached(volume.id, volume.newest)
            for subscriber in self._subscribers:
                try:
                    subscriber(record)
                except Exception:  # One output's fault must not keep the record from the others.
                    log.exception("an output failed on %s %s", record.stream, record.number)

    def is_taken(self, key: str) -> bool:
        return bool(self.store.value("SELECT 1 FROM taken WHERE key = ?", key))

    def result_from(self, volume: Volume, seq: int) -> Row | None:
        """Return the result with this number, or the next one that is still held."""
        return next(self._rows("results", _FIRST_FROM, volume.id, seq), None)

    def result_at(self, name: str, seq: int) -> Row | None:
        return next(self._rows("results", "journal = ? AND number = ?", name, seq), None)

    def latest(self) -> Row | None:
        """Return the newest result of a sample under this station's name, old files aside."""
        clause = "site = ? AND station = ? AND kind = 'sample' AND NOT history ORDER BY id DESC"
        own = self.origin["site"], self.origin["station"]
        return next(self._rows("results", f"{clause} LIMIT 1", *own), None)

    def recent_scans(self, product: str, count: int) -> list[Spectrum]:
        """Return the scans of a product's newest samples that were neither outliers nor invalid."""
        clause = f"""product = ? AND kind = 'sample' AND decision NOT IN ('outlier', 'invalid')
            AND id > (SELECT max(id) FROM results) - {_SEARCHED_FOR_RECENT}
            ORDER BY id DESC LIMIT ?"""
        scans = map(self.spectrum_of, list(self._rows("results", clause, product, count)))
        return [scan for scan in scans if scan["wavelengths_nm"]]

    def newest(self, stream: Stream, sample: str | None, most: int) -> Iterator[Row]:
        """Yield the results or lots under this station's name that have this id, newest first."""
        order = "time_ms DESC, id DESC" if stream == "lots" else "id DESC"
        clause = "folded = ? AND site = ? AND station = ? AND holds AND kind != 'void'"
        wanted = fold(sample or ""), self.origin["site"], self.origin["station"], most
        return self._rows(stream, f"{clause} ORDER BY {order} LIMIT ?", *wanted)

    def lot(self, key: str) -> Row | None:
        """Return a lot's newest revision."""
        return next(self._rows("lots", "about = ? AND holds", subject_key(self.origin, key)), None)

    def revisions(self, key: str) -> Iterator[Row]:
        """Yield all of a lot's revisions, the newest first."""
        return self._rows("lots", "about = ? ORDER BY id DESC", subject_key(self.origin, key))

    def changes_since(self, time: str) -> Iterator[Event]:
        """Yield the events about products' definitions. Release 0.2.0 told only of limits."""
        is_old = "kind = 'notice' AND json_extract(message, '$.code') = 'limits'"
        clause = f"time > ? AND (kind = '{DEFINITION}' OR {is_old}) ORDER BY id"
        return (row.message for row in self._rows("events", clause, time))

    def holding(self, name: str, sample: str | None, first_seq: int) -> Iterator[Row]:
        """Yield a journal's results that now have this sample id, except those judged again."""
        first = "(SELECT id FROM results WHERE journal = ?2 AND number >= ?3 ORDER BY number)"
        clause = f"folded = ?1 AND +journal = ?2 AND holds AND id >= {first} ORDER BY id"
        return self._rows("results", clause, fold(sample or ""), name, first_seq)

    def spectrum_of(self, result: Row) -> Spectrum:
        """Return the result's scan; an empty one, if that was lost to damage."""
        with self.store.reading() as tables:
            [sealed] = tables.where("results", "results.id = ?", result.id, spectra=True)
            return sealed.spectrum(result.message)

    def replay_from(self, volume: Volume, stream: Stream, number: int) -> Record | None:
        """Return the record at ``number``, or the next one held, marked as replayed."""
        is_result = stream == "results"
        mark: dict[str, Any] = {"replayed": True}
        if volume.origin != self.origin and volume.id in self.store.recall("inherited", {}):
            mark |= {**self.origin, "formerly": volume.origin}
        with self.store.reading() as tables:
            found = tables.where(stream, _FIRST_FROM, volume.id, number, spectra=is_result)
            if (sealed := next(found, None)) is None:
                return None
            message = checked(sealed).message
            messages = {stream[:-1]: message | mark}
            if is_result:
                messages["spectrum"] = sealed.spectrum(message) | mark
        return Record(volume.id, stream, message[NUMBER[stream]], messages)

    def missing(self, volume: Volume, stream: Stream, first: int, last: int) -> list[list[int]]:
        """Return the ranges from ``first`` to ``last`` that were pruned or lost."""
        held = f"FROM {stream} WHERE journal = ? AND number BETWEEN ? AND ?"
        span = volume.id, first, last
        with self.store.reading() as tables:
            [(count, low, high)] = tables.execute(
                f"SELECT count(*), min(number), max(number) {held}", span
            )
            # Scans wait for this answer, so the numbers are read only where there are holes.
            if count and count == high - low + 1:
                return list(map(list, Ranges([(low, high)]).gaps(first, last)))
            numbers = tables.execute(f"SELECT number {held} ORDER BY number", span)
            steps = pairwise(chain([(first - 1,)], numbers, [(last + 1,)]))
            return [[before + 1, after - 1] for (before,), (after,) in steps if after > before + 1]

    def _rows(self, stream: Stream, clause: str, *parameters: object) -> Iterator[Row]:
        with self.store.reading() as tables:
            yield from map(checked, tables.where(stream, clause, *parameters))


def _volume(tables: Tables, name: str, site: str, station: str) -> Volume:
    newest = {stream: tables.newest(stream, name) for stream in NUMBER}
    oldest_seq = tables.value("SELECT min(number) FROM results WHERE journal = ?", name)
    origin = Origin(site=site, station=station)
    return Volume(name, origin, newest, oldest_seq or newest["results"] + 1)
