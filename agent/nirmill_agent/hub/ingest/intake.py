"""Checks a batch of messages, stores it in one transaction, and says what to tell stations."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection

from nirmill_agent.codes import indexable
from nirmill_agent.hub.ingest.station_sync import Notice, StationSync, Tally
from nirmill_agent.hub.store import audit, delivery, processes, stations
from nirmill_agent.hub.store.database import Address, Store, View
from nirmill_agent.hub.store.records.adding import NewRecord, NewSpectrum, Writer, changing
from nirmill_agent.mqtt import Message, Subscription
from nirmill_agent.protocol.commands import Receipt, Reply
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.results import DEFINITION, Event, Lot, Result, Spectrum
from nirmill_agent.protocol.wire import (
    MessageError,
    Origin,
    Stream,
    Topic,
    decode,
    encode,
    parse_time,
)
from nirmill_agent.ranges import Ranges
from nirmill_agent.records.rows import NUMBER, Numbered, place_key, place_of
from nirmill_agent.records.sealed import label, seal_spectrum
from nirmill_drivers.text import one_line

log = logging.getLogger(__name__)

_LOGGED_FAULTS = 20
_STREAMS: dict[str, Stream] = {"result": "results", "event": "events", "lot": "lots"}
_SHAPES: dict[str, type] = {
    "result": Result,
    "spectrum": Spectrum,
    "event": Event,
    "lot": Lot,
    "health": Health,
    "status": Status,
    "reply": Reply,
}
#: Some brokers send a new client the retained ones of these, although it has not asked for them.
_NOT_FOR_THE_HUB = ("receipt", "cmd", "latest")
_SPECTRUM_FIELDS = Spectrum.__required_keys__ | Spectrum.__optional_keys__
# Wide enough for any wrong clock, and clear of the calendar's ends, where sums overflow.
_YEARS = range(1900, 9000)
_MAX_TIME_CHARACTERS = 40


class Answers(NamedTuple):
    """``notices`` go out first and in order. Of receipts, only each journal's newest matters."""

    notices: list[Notice]
    receipts: dict[tuple[Address, str], Notice]


@dataclass
class _Batch:
    records: dict[Stream, list[NewRecord]] = field(default_factory=lambda: {s: [] for s in NUMBER})
    spectra: list[NewSpectrum] = field(default_factory=list)
    touched: dict[Address, StationSync] = field(default_factory=dict)
    retired: set[Address] = field(default_factory=set)
    greetings: list[Tally] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class Intake:
    """Signs receipts as ``name``. If it ``replaces`` a hub of that name, stations forget that one.

    If `take` fails, the stations' syncs are ahead of the database: make a new intake.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        sites: frozenset[str] | None = None,
        replaces: bool = False,
    ) -> None:
        self._store, self._name, self._replaces = store, name, replaces
        self._faults = 0
        #: What the hub holds under a station's former name, by its new name and a journal.
        self._inherited: dict[tuple[Address, str], dict[Stream, Ranges]] = {}
        coverage = defaultdict[Address, dict[Any, delivery.Coverage]](dict)
        with store.reading(sites) as view:
            self._identity = processes.identity(view)
            self._damaged = delivery.known_damage(view)
            for key, covered in delivery.coverage(view).items():
                coverage[key[:2]][key[2:]] = covered
            last_reports = {it.address: (it.health, it.heard) for it in stations.states(view)}
        self.syncs = {
            address: StationSync(address, coverage[address], *last_reports.get(address, ()))
            for address in sorted({*coverage, *last_reports})
        }
        for sync in self.syncs.values():
            sync.new_tallies()

    def greetings(self) -> list[Notice]:
        """Repeat each station's last receipts, which the broker may have lost."""
        tallies = [tally for sync in self.syncs.values() for tally in sync.greeting()]
        with self._store.reading() as view:
            return self._receipts(view, tallies)

    def take(self, arrived: Iterable[Message], damaged: Iterable[Numbered] = ()) -> Answers:
        """Store messages or count them as malformed, and have ``damaged`` records sent again."""
        batch = _Batch()
        for message in arrived:
            try:
                self._sort(message, batch)
            except (ValueError, TypeError, OverflowError) as error:
                batch.faults.append(f"{message.topic!r:.200}: {error!s:.300}")
        found = set(damaged) - self._damaged
        for site, station, journal, stream, number in found:
            name = label(site, station, journal, stream, number)
            log.warning("%s fails its checksum; asking its station for it. Check the disk", name)
            self._touch((site, station), batch).trackers[journal, stream].forget(number, number)
        self._damaged |= found
        with changing(self._store) as writer:
            writer.add_spectra(batch.spectra)
            added = {stream: writer.add(stream, new) for stream, new in batch.records.items()}
            _audit_pushes(writer.connection, added["events"].new)
            mended = self._damaged & self._hold(writer, batch)
            delivery.note_damage(writer.connection, found, mended)
            self._damaged -= mended
            _save(writer.connection, batch)
            answers = self._answers(writer.view, batch, added["results"].reused)
        for fault in batch.faults[: max(_LOGGED_FAULTS - self._faults, 0)]:
            log.warning("skipped a message on %s", fault)
        self._faults += len(batch.faults)
        return answers

    def _sort(self, message: Message, batch: _Batch) -> None:
        topic = Topic.parse(message.topic)
        if topic.kind in _NOT_FOR_THE_HUB:
            return
        if not message.payload and topic.kind in ("status", "health"):
            # Someone cleared the station's retained state: it leaves the fleet; its results stay.
            batch.retired.add(topic[:2])
            self._touch(topic[:2], batch).unsaved.clear()
            return
        body = _checked(topic, message.payload)
        sync = self._touch(topic[:2], batch)
        match topic.kind:
            case "health":
                for holding in body["journals"]:
                    self._inheritance(sync, holding["journal"], holding.get("formerly"))
                if sync.take_health(body, message.payload, message.retained):
                    batch.greetings += sync.greeting()
            case "status":
                sync.take_status(body)
                if body["status"] == "online":
                    batch.greetings += sync.greeting()
            case "reply":
                sync.take_reply(body)
            case "spectrum":
                spectrum, formerly = _packed(body, message.payload)
                if self._is_wanted(sync, "results", body | {"formerly": formerly}):
                    batch.spectra.append(spectrum)
            case kind:
                if self._is_wanted(sync, stream := _STREAMS[kind], body):
                    batch.records[stream].append(NewRecord.of(stream, body))

    def _touch(self, address: Address, batch: _Batch) -> StationSync:
        if address not in self.syncs:
            self.syncs[address] = StationSync(address, {})
        return batch.touched.setdefault(address, self.syncs[address])

    def _is_wanted(self, sync: StationSync, stream: Stream, body: Any) -> bool:
        """A renamed station offers its history again. The hub has some of it under the old name."""
        journal, number = body["journal"], body[NUMBER[stream]]
        inherited = self._inheritance(sync, journal, body.get("formerly")).get(stream)
        sync.take_record(journal, stream, number)
        return not (inherited and number and not inherited.gaps(number, number))

    def _inheritance(
        self, sync: StationSync, journal: str, formerly: object
    ) -> dict[Stream, Ranges]:
        """Return the numbers that are stored under the former name, which count as held."""
        if formerly is None:
            return {}
        if (sync.address, journal) not in self._inherited:
            origin = decode(encode(formerly), Origin)
            with self._store.reading() as view:
                found = delivery.coverage(
                    view, (origin["site"], origin["station"]), journal=journal
                )
            self._inherited[sync.address, journal] = {key[3]: it.held for key, it in found.items()}
            for (*_, stream), covered in found.items():
                for span in covered.held:
                    sync.trackers[journal, stream].hold(*span)
        return self._inherited[sync.address, journal]

    def _hold(self, writer: Writer, batch: _Batch) -> set[Numbered]:
        """Count as held, and return, those records of the batch that are stored whole."""
        places = [result.columns["place"] for result in batch.records["results"]]
        whole = writer.whole([*places, *(spectrum.place for spectrum in batch.spectra)])
        for stream in ("events", "lots"):
            # A station with a full disk sends events without a number.
            numbered = (it for it, _ in batch.records[stream] if it["number"])
            whole |= {
                (it["site"], it["station"], it["journal"], stream, it["number"]) for it in numbered
            }
        for site, station, journal, stream, number in sorted(whole):
            self.syncs[site, station].trackers[journal, stream].hold(number, number)
        return whole

    def _answers(self, view: View, batch: _Batch, reused: list[Any]) -> Answers:
        # A restored card notices that it reuses numbers by a receipt with another result's time.
        # One for the lowest such number of each journal is enough.
        objections = {
            (it["site"], it["station"], it["journal"]): it["seq"]
            for it in sorted(reused, key=itemgetter("seq"), reverse=True)
        }
        stale = [self.syncs[key[:2]].tally(key[2], seq) for key, seq in objections.items()]
        notices = self._receipts(view, batch.greetings)
        notices += (it._replace(retain=False) for it in self._receipts(view, stale))
        tallies = [tally for sync in batch.touched.values() for tally in sync.new_tallies()]
        journals = ((tally[:2], tally.journal) for tally in tallies)
        return Answers(notices, dict(zip(journals, self._receipts(view, tallies), strict=True)))

    def _receipts(self, view: View, tallies: Sequence[Tally]) -> list[Notice]:
        """The broker retains only the receipt for a station's journal in use."""
        places = [place_key(it._asdict(), it.journal, it.seq) for it in tallies]
        times, notices = delivery.first_times(view, places), []
        for (site, station, journal, seq, events, lots), place in zip(tallies, places, strict=True):
            receipt = Receipt(
                journal=journal, seq=seq, events=events, lots=lots, store=self._identity
            )
            if place in times:
                receipt["time"] = times[place]
            if self._replaces:
                receipt["replaces"] = True
            topic = str(Topic(site, station, "receipt", self._name))
            is_in_use = journal == self.syncs[site, station].journal
            notices.append(Notice(topic, encode(receipt), retain=is_in_use))
        return notices


def _save(connection: Connection, batch: _Batch) -> None:
    syncs = batch.touched.values()
    delivery.save_coverage(connection, dict(it for sync in syncs for it in sync.changed_coverage()))
    states = {sync.address: sync.unsaved for sync in syncs if sync.unsaved}
    stations.save_states(connection, states, batch.retired)
    processes.count_malformed(connection, batch.faults)
    for sync in syncs:
        stations.add_outages(connection, sync.address, sync.outages)
        sync.unsaved, sync.outages = {}, []


def _audit_pushes(connection: Connection, events: list[Any]) -> None:
    """Only the station knows when a push took effect, or that one came from a terminal."""
    for event in events:
        if event["code"] == DEFINITION and (by := event["data"].get("by")):
            who, detail = one_line(indexable(str(by))), f"{event['station']}: {event['message']}"
            audit.record(connection, who, "station switched", detail, event["site"])


def subscriptions(sites: Iterable[str] | None) -> list[Subscription]:
    return [
        Subscription(str(Topic(site, "+", kind, "+" if kind == "reply" else None)))
        for site in sorted(sites or ["+"])
        for kind in _SHAPES
    ]


def _checked(topic: Topic, payload: bytes) -> Any:
    """Return the message. A result, event or lot keeps the fields that this release lacks."""
    if topic.kind not in _SHAPES:
        raise MessageError("foreign_message", "the hub takes no such messages")
    body: Any = decode(payload, _SHAPES[topic.kind])
    # The broker's ACL confines a station to its topics; this confines it to its own name.
    if topic.kind != "reply" and (body["site"], body["station"]) != topic[:2]:
        raise MessageError("wrong_origin", "it names another station than its topic does")
    places = [body[name] for name in ("was", "corrects", "correction") if name in body]
    for moment in (body.get("time"), body.get("opened"), *(place["time"] for place in places)):
        if moment and (len(moment) > _MAX_TIME_CHARACTERS or parse_time(moment).year not in _YEARS):
            raise MessageError("implausible_time", "no clock shows {moment}", moment=moment)
    return decode(payload, dict[str, Any]) if topic.kind in _STREAMS else body


def _packed(spectrum: Spectrum, payload: bytes) -> tuple[NewSpectrum, object]:
    """Return what is stored, and the station's former name if the spectrum has one."""
    fields = decode(payload, dict[str, msgspec.Raw])
    others = {
        name: decode(bytes(fields[name]), object) for name in fields.keys() - _SPECTRUM_FIELDS
    }
    stored = seal_spectrum(spectrum), encode(others).decode() if others else None
    key = place_of("results", spectrum), spectrum["time"]
    return NewSpectrum(*key, *stored), others.get("formerly")
