"""Turns a batch of messages into one transaction, and into what to tell stations after it."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, get_args

from nirmill_agent.hub.ingest import messages
from nirmill_agent.hub.ingest.station_sync import Consumer, Notice, StationSync
from nirmill_agent.hub.store import delivery, processes, stations
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.delivery import Address
from nirmill_agent.hub.store.records.adding import Batch, Stored, add_batch
from nirmill_agent.hub.store.records.catalog import changing
from nirmill_agent.hub.store.records.rows import NUMBER
from nirmill_agent.hub.store.upkeep.damage import Damaged, known_damage, note_damage
from nirmill_agent.mqtt import Message
from nirmill_agent.protocol.health import Holding
from nirmill_agent.protocol.wire import Origin, Stream, Topic, decode, encode

log = logging.getLogger(__name__)

_LOGGED_FAULTS = 20


@dataclass
class Answers:
    """``notices`` go out first and in order. Of receipts, only each journal's newest matters."""

    notices: list[Notice] = field(default_factory=list)
    receipts: dict[tuple[Address, str], Notice] = field(default_factory=dict)


@dataclass
class _Work:
    batch: Batch = field(default_factory=Batch)
    touched: dict[Address, StationSync] = field(default_factory=dict)
    retired: set[Address] = field(default_factory=set)
    settled_spans: list[delivery.JournalKey] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    answers: Answers = field(default_factory=Answers)


class Intake:
    """If `take` fails, the stations' syncs are ahead of the database: make a new intake."""

    def __init__(
        self,
        store: Store,
        name: str,
        sites: frozenset[str] | None = None,
        replaces: bool = False,
    ) -> None:
        self._store = store
        self._faults = 0
        #: What the hub holds under a station's former name, by its new name and a journal.
        self._inherited: dict[tuple[Address, str], dict[str, delivery.Coverage]] = {}
        with store.reading(sites) as view:
            self._consumer = Consumer(name, processes.identity(view), replaces)
            self._damaged = known_damage(view)
            self._adopted = delivery.adopted_spans(view)
            self._coverage = defaultdict[Address, dict[Any, delivery.Coverage]](dict)
            for key, covered in delivery.coverage(view).items():
                self._coverage[key[:2]][key[2:]] = covered
            self.syncs: dict[Address, StationSync] = {}
            for state in stations.states(view):
                self._sync(state.address, state.health).receipts(
                    lambda *place: delivery.first_time(view, *place)
                )

    def take(self, arrived: Iterable[Message], damaged: Iterable[Damaged] = ()) -> Answers:
        """Store messages or count them as malformed, and have ``damaged`` records sent again."""
        work = _Work()
        for message in arrived:
            try:
                self._sort(message, work)
            except (ValueError, OverflowError) as error:
                work.faults.append(f"{message.topic!r:.200}: {error!s:.300}")
        found = set(damaged) - self._damaged
        for record in found:
            log.warning("%s fails its checksum; asking its station for it. Check the disk", record)
            sync = work.touched[record[:2]] = self._sync(record[:2])
            sync.tracker(record.journal, record.stream).forget(record.number, record.number)
        self._damaged |= found
        with changing(self._store) as catalog:
            stored = add_batch(catalog, work.batch)
            note_damage(catalog.connection, found, self._hold(stored))
            self._save(catalog.view, work)
            self._answer(catalog.view, work, stored)
        for fault in work.faults[: max(_LOGGED_FAULTS - self._faults, 0)]:
            log.warning("skipped a message on %s", fault)
        self._faults += len(work.faults)
        return work.answers

    def _sort(self, message: Message, work: _Work) -> None:
        topic = Topic.parse(message.topic)
        if not message.payload and topic.kind in ("status", "health"):
            # Someone cleared the station's retained state: it leaves the fleet; its results stay.
            work.retired.add(topic[:2])
            self._sync(topic[:2]).unsaved.clear()
            return
        body = messages.checked(topic, message.payload)
        sync = work.touched[topic[:2]] = self._sync(topic[:2])
        match topic.kind:
            case "health":
                for holding in body["journals"]:
                    self._inheritance(sync, holding["journal"], holding.get("formerly"))
                    self._complete_adopted(sync, holding, work)
                if sync.take_health(body, message.payload, message.retained):
                    work.answers.notices += sync.greeting()
            case "status":
                sync.take_status(body)
                if body["status"] == "online":
                    work.answers.notices += sync.greeting()
            case "reply":
                sync.take_reply(body)
            case "spectrum":
                packed = messages.packed(body, message.payload)
                if self._is_wanted(sync, "results", packed.other_fields | body):
                    work.batch.spectra.append(packed)
            case kind:
                if self._is_wanted(sync, messages.STREAMS[kind], body):
                    work.batch.messages[messages.STREAMS[kind]].append(body)

    def _complete_adopted(self, sync: StationSync, holding: Holding, work: _Work) -> None:
        """If a station was upgraded before the hub, fetch again what the old hub cut short."""
        key = (*sync.address, holding["journal"])
        if span := self._adopted.pop(key, None):
            work.settled_spans.append(key)
            if "lots" in holding:
                first, last = max(span[0], holding["oldest_seq"]), min(span[1], holding["seq"])
                sync.tracker(holding["journal"], "results").forget(first, last)

    def _is_wanted(self, sync: StationSync, stream: Stream, body: Any) -> bool:
        """A renamed station offers its history again. The hub has some of it under the old name."""
        journal, number = body["journal"], body[NUMBER[stream]]
        inherited = self._inheritance(sync, journal, body.get("formerly")).get(stream)
        sync.take_record(journal, stream, number)
        return not (inherited and number and not inherited.held.gaps(number, number))

    def _inheritance(
        self, sync: StationSync, journal: str, formerly: object
    ) -> dict[str, delivery.Coverage]:
        if formerly is None:
            return {}
        if (sync.address, journal) not in self._inherited:
            origin = decode(encode(formerly), Origin)
            with self._store.reading() as view:
                found = delivery.coverage(
                    view, (origin["site"], origin["station"]), journal=journal
                )
            by_stream = {key[3]: covered for key, covered in found.items()}
            self._inherited[sync.address, journal] = by_stream
            for stream in get_args(Stream):
                for span in by_stream[stream].held if stream in by_stream else ():
                    sync.tracker(journal, stream).hold(*span)
        return self._inherited[sync.address, journal]

    def _sync(self, address: Address, health: Any = None) -> StationSync:
        if address not in self.syncs:
            coverage = self._coverage.pop(address, {})
            self.syncs[address] = StationSync(address, self._consumer, health, coverage)
        return self.syncs[address]

    def _hold(self, stored: Stored) -> set[Damaged]:
        """Count what is whole, and return the damaged records that this has mended."""
        mended = set()
        for stream, (site, station, journal, number) in stored.whole:
            self.syncs[site, station].tracker(journal, stream).hold(number, number)
            if self._damaged:
                mended.add(Damaged(site, station, journal, stream, number))
        mended &= self._damaged
        self._damaged -= mended
        return mended

    def _save(self, view: View, work: _Work) -> None:
        syncs = work.touched.values()
        changed = dict(entry for sync in syncs for entry in sync.changed_coverage())
        delivery.save_coverage(view.connection, changed)
        delivery.save_adopted_spans(view.connection, dict.fromkeys(work.settled_spans))
        stations.retire(view.connection, work.retired)
        stations.save_states(view.connection, {s.address: s.unsaved for s in syncs if s.unsaved})
        processes.count_malformed(view.connection, work.faults)
        for sync in syncs:
            sync.unsaved = {}

    def _answer(self, view: View, work: _Work, stored: Stored) -> None:
        def first_time(address: Address, journal: str, seq: int) -> str | None:
            known = stored.first_times.get((*address, journal, seq))
            return known or delivery.first_time(view, address, journal, seq)

        # The lowest reused number of each journal is enough for its station to notice.
        conflicts = {place[:3]: place[3] for place in sorted(stored.conflicts, reverse=True)}
        for (site, station, journal), seq in conflicts.items():
            sync = self.syncs[site, station]
            work.answers.notices.append(sync.objection(journal, seq, first_time))
        for address, sync in work.touched.items():
            for journal, receipt in sync.receipts(first_time).items():
                work.answers.receipts[address, journal] = receipt
