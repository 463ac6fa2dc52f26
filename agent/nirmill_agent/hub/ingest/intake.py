"""Turns a batch of messages into one transaction, and into what to tell stations after it."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, get_args

from nirmill_agent.codes import indexable
from nirmill_agent.hub.ingest import messages
from nirmill_agent.hub.ingest.station_sync import Consumer, Notice, StationSync
from nirmill_agent.hub.store import delivery, processes, stations
from nirmill_agent.hub.store.database import Address, Store, View
from nirmill_agent.hub.store.people import audit
from nirmill_agent.hub.store.records.adding import PackedSpectrum, Writer, changing
from nirmill_agent.mqtt import Message
from nirmill_agent.protocol.events import DEFINITION
from nirmill_agent.protocol.wire import Origin, Stream, Topic, decode, encode
from nirmill_agent.records.rows import NUMBER, Numbered, place_of
from nirmill_agent.records.sealed import label
from nirmill_drivers.text import one_line

log = logging.getLogger(__name__)

_LOGGED_FAULTS = 20
_place = itemgetter("site", "station", "journal", "number")


@dataclass
class Answers:
    """``notices`` go out first and in order. Of receipts, only each journal's newest matters."""

    notices: list[Notice] = field(default_factory=list)
    receipts: dict[tuple[Address, str], Notice] = field(default_factory=dict)


@dataclass
class _Work:
    records: dict[Stream, list[Any]] = field(default_factory=lambda: {s: [] for s in NUMBER})
    spectra: list[PackedSpectrum] = field(default_factory=list)
    touched: dict[Address, StationSync] = field(default_factory=dict)
    retired: set[Address] = field(default_factory=set)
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
        self._inherited: dict[tuple[Address, str], dict[Stream, delivery.Coverage]] = {}
        with store.reading(sites) as view:
            self._consumer = Consumer(name, processes.identity(view), replaces)
            self._damaged = delivery.known_damage(view)
            self._coverage = defaultdict[Address, dict[Any, delivery.Coverage]](dict)
            for key, covered in delivery.coverage(view).items():
                self._coverage[key[:2]][key[2:]] = covered
            self.syncs: dict[Address, StationSync] = {}
            for state in stations.states(view):
                sync = self._sync(state.address, state.health, state.heard)
                sync.receipts(partial(delivery.first_time, view))

    def take(self, arrived: Iterable[Message], damaged: Iterable[Numbered] = ()) -> Answers:
        """Store messages or count them as malformed, and have ``damaged`` records sent again."""
        work = _Work()
        for message in arrived:
            try:
                self._sort(message, work)
            except (ValueError, OverflowError) as error:
                work.faults.append(f"{message.topic!r:.200}: {error!s:.300}")
        found = set(damaged) - self._damaged
        for site, station, journal, stream, number in found:
            name = label(site, station, journal, stream, number)
            log.warning("%s fails its checksum; asking its station for it. Check the disk", name)
            sync = work.touched[site, station] = self._sync((site, station))
            sync.tracker(journal, stream).forget(number, number)
        self._damaged |= found
        with changing(self._store) as writer:
            writer.add_spectra(work.spectra)
            conflicts = {stream: writer.add(stream, new) for stream, new in work.records.items()}
            _audit_pushes(writer)
            whole = self._hold(writer, work)
            delivery.note_damage(writer.connection, found, self._damaged.intersection(whole))
            self._damaged.difference_update(whole)
            self._save(writer.view, work)
            self._answer(writer.view, work, conflicts["results"], whole)
        for fault in work.faults[: max(_LOGGED_FAULTS - self._faults, 0)]:
            log.warning("skipped a message on %s", fault)
        self._faults += len(work.faults)
        return work.answers

    def _sort(self, message: Message, work: _Work) -> None:
        topic = Topic.parse(message.topic)
        if topic.kind in messages.NOT_FOR_THE_HUB:
            return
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
                if sync.take_health(body, message.payload, message.retained):
                    work.answers.notices += sync.greeting()
            case "status":
                sync.take_status(body)
                if body["status"] == "online":
                    work.answers.notices += sync.greeting()
            case "reply":
                sync.take_reply(body)
            case "spectrum":
                packed, formerly = messages.packed(body, message.payload)
                if self._is_wanted(sync, "results", body | {"formerly": formerly}):
                    work.spectra.append(packed)
            case kind:
                if self._is_wanted(sync, messages.STREAMS[kind], body):
                    work.records[messages.STREAMS[kind]].append(body)

    def _is_wanted(self, sync: StationSync, stream: Stream, body: Any) -> bool:
        """A renamed station offers its history again. The hub has some of it under the old name."""
        journal, number = body["journal"], body[NUMBER[stream]]
        inherited = self._inheritance(sync, journal, body.get("formerly")).get(stream)
        sync.take_record(journal, stream, number)
        return not (inherited and number and not inherited.held.gaps(number, number))

    def _inheritance(
        self, sync: StationSync, journal: str, formerly: object
    ) -> dict[Stream, delivery.Coverage]:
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

    def _sync(
        self, address: Address, health: Any = None, heard: float | None = None
    ) -> StationSync:
        if address not in self.syncs:
            coverage = self._coverage.pop(address, {})
            self.syncs[address] = StationSync(address, self._consumer, health, coverage, heard)
        return self.syncs[address]

    def _hold(self, writer: Writer, work: _Work) -> dict[Numbered, str | None]:
        """Count what is stored whole. Return that, each result with its time if it came first."""
        halves = [place_of("results", result) for result in work.records["results"]]
        whole = writer.whole([*halves, *(spectrum.place for spectrum in work.spectra)])
        for stream in ("events", "lots"):
            for site, station, journal, number in map(_place, work.records[stream]):
                # A station with a full disk sends events without a number.
                if number:
                    whole[site, station, journal, stream, number] = None
        for site, station, journal, stream, number in whole:
            self.syncs[site, station].tracker(journal, stream).hold(number, number)
        return whole

    def _save(self, view: View, work: _Work) -> None:
        syncs = work.touched.values()
        changed = dict(entry for sync in syncs for entry in sync.changed_coverage())
        delivery.save_coverage(view.connection, changed)
        states = {sync.address: sync.unsaved for sync in syncs if sync.unsaved}
        stations.save_states(view.connection, states, work.retired)
        processes.count_malformed(view.connection, work.faults)
        for sync in syncs:
            stations.add_outages(view.connection, sync.address, sync.outages)
            sync.unsaved, sync.outages = {}, []

    def _answer(
        self, view: View, work: _Work, conflicts: list[Any], times: dict[Numbered, str | None]
    ) -> None:
        def first_time(address: Address, journal: str, seq: int) -> str | None:
            known = times.get((*address, journal, "results", seq))
            return known or delivery.first_time(view, address, journal, seq)

        # The lowest reused number of each journal is enough for its station to notice.
        places = sorted(
            map(itemgetter("site", "station", "journal", "seq"), conflicts), reverse=True
        )
        for (site, station, journal), seq in {place[:3]: place[3] for place in places}.items():
            sync = self.syncs[site, station]
            work.answers.notices.append(sync.objection(journal, seq, first_time))
        for address, sync in work.touched.items():
            for journal, receipt in sync.receipts(first_time).items():
                work.answers.receipts[address, journal] = receipt


def _audit_pushes(writer: Writer) -> None:
    """Only the station knows when a push took effect, and of those from a terminal."""
    for event in writer.events:
        if event["code"] == DEFINITION and (by := event["data"].get("by")):
            who, detail = one_line(indexable(str(by))), f"{event['station']}: {event['message']}"
            audit.record(writer.connection, who, "station switched", detail, event["site"])
