"""How far the hub is with one station, and what it has to tell it."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

import msgspec

from nirmill_agent.hub.ingest.sequence_tracker import SequenceTracker
from nirmill_agent.hub.store.database import Address
from nirmill_agent.hub.store.delivery import Coverage, StreamKey
from nirmill_agent.hub.store.processes import SILENT_S
from nirmill_agent.protocol.commands import Receipt, Reply, new_command
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.wire import MessageError, Name, Seq, Stream, Topic, encode, parse_time
from nirmill_drivers.problems import Problem

# Stations report every ten seconds, so the warning outlasts a clone by a few reports.
_CLONE_MEMORY_S = 45.0
_CLONES = Problem(
    "twins_on_hub",
    "two stations are running under this name, such as from a copied card; "
    "both are stored, but commands reach both. Give one of them another name",
)

#: Gives the time of the result that the hub stored first under a journal and seq.
FirstTime = Callable[[Address, str, int], str | None]


class Consumer(NamedTuple):
    """Who signs the receipts. ``replaces`` makes stations forget an earlier store of that name."""

    name: str
    store: str
    replaces: bool = False


class Notice(NamedTuple):
    """A message for a station."""

    topic: str
    payload: bytes
    retain: bool = False


class _Unavailable(TypedDict):
    journal: Name
    stream: Stream
    missing: list[tuple[Seq, Seq]]


class StationSync:
    """Holds no SQL. Its owner stores the changes, and sends receipts only after that commit."""

    def __init__(
        self,
        address: Address,
        consumer: Consumer,
        health: Health | None,
        coverage: Mapping[tuple[str, Any], Coverage],
        heard: float | None = None,
    ) -> None:
        self.address = address
        #: The first and the last Unix time of each silence that has ended, and is not saved yet.
        self.outages: list[tuple[float, float]] = []
        self._heard = heard
        #: The columns of the station's state that have changed.
        self.unsaved: dict[str, Any] = {}
        self._consumer = consumer
        self._trackers = {key: SequenceTracker(*covered) for key, covered in coverage.items()}
        self._health = health
        #: The journal in use, and the newest seq of each earlier one.
        self._journal: str | None = None
        self._closed_at: dict[str, int] = {}
        self._receipts: dict[str, Receipt] = {}
        self._offline = False
        self._earlier_clock: str | None = None
        self._cloned_until = 0.0
        if health:
            self._read_holdings(health)

    def tracker(self, journal: str, stream: Stream) -> SequenceTracker:
        if (journal, stream) not in self._trackers:
            self._trackers[journal, stream] = SequenceTracker()
        return self._trackers[journal, stream]

    def take_record(self, journal: str, stream: Stream, number: int | None) -> None:
        if number is not None:
            self.tracker(journal, stream).offer(number)
        if self._health is None and stream == "results":
            self._journal = journal
            self._hear()

    def take_health(self, health: Health, payload: bytes, retained: bool) -> bool:
        """Return whether the station has started or come back since its last report."""
        now, last = time.time(), self._health
        is_back = last is None or health["clock"] != last["clock"] or self._offline
        if is_back:
            self._ask_afresh()
        if last and health["clock"] != last["clock"] and not retained:
            # Each run has a clock of its own, and a run that has ended never reports again.
            if health["clock"] == self._earlier_clock:
                self._cloned_until = now + _CLONE_MEMORY_S
            self._earlier_clock = last["clock"]
        self._health = health
        self._read_holdings(health)
        self.unsaved |= {"health": payload.decode(), "journal": health["journal"]}
        if not retained:
            self._hear()
            behind_s = now - parse_time(health["time"]).timestamp()
            warnings = encode({"clones": _CLONES}).decode() if now < self._cloned_until else None
            self.unsaved |= {"clock_behind_s": behind_s, "warnings": warnings}
        return is_back and not retained

    def take_status(self, status: Status) -> None:
        if status["status"] == "online":
            self._hear()
        else:
            self._offline, self.unsaved["online"] = True, 0

    def _hear(self) -> None:
        now = time.time()
        if self._heard and (self._offline or now - self._heard > SILENT_S):
            self.outages.append((self._heard, now))
        self._heard, self._offline = now, False
        self.unsaved |= {"online": 1, "heard": now}

    def take_reply(self, reply: Reply) -> None:
        if not reply["ok"] or "missing" not in reply["data"]:
            return
        try:
            answer = msgspec.convert(reply["data"], _Unavailable)
        except msgspec.ValidationError as error:
            raise MessageError("malformed_reply", "malformed reply: {error}", error=error) from None
        tracker = self.tracker(answer["journal"], answer["stream"])
        for first, last in answer["missing"]:
            tracker.give_up(first, min(last, tracker.offered))

    def changed_coverage(self) -> Iterator[tuple[StreamKey, Coverage]]:
        for key, tracker in self._trackers.items():
            if tracker.changed:
                tracker.changed = False
                yield (*self.address, *key), Coverage(tracker.held, tracker.gone, tracker.newest)

    def greeting(self) -> list[Notice]:
        """Repeat the last receipts. A newer one could hide from a restored card that it is."""
        self._ask_afresh()
        return [self._notice(receipt) for receipt in self._receipts.values()]

    def objection(self, journal: str, seq: int, first_time: FirstTime) -> Notice:
        """A restored station reuses ``seq``. Sending our stored time lets it detect that."""
        return self._notice(self._receipt(journal, seq, first_time))._replace(retain=False)

    def receipts(self, first_time: FirstTime) -> dict[str, Notice]:
        """The receipts, by journal, that have changed since the last call."""
        changed = {}
        for journal in (*self._closed_at, self._journal):
            if journal is not None:
                receipt = self._receipt(journal, self._closed_at.get(journal), first_time)
                if self._receipts.get(journal) != receipt:
                    self._receipts[journal] = receipt
                    changed[journal] = self._notice(receipt)
        return changed

    def in_transit(self, now: float) -> int:
        return sum(tracker.in_transit(now) for tracker in self._trackers.values())

    def requests(self, now: float, at_most: int | None) -> Iterator[Notice]:
        if self._offline:
            return
        for (journal, stream), tracker in self._trackers.items():
            for first, last in tracker.requests(now, at_most):
                command = new_command(
                    self._health, journal=journal, stream=stream, from_seq=first, to_seq=last
                )
                yield Notice(str(Topic(*self.address, "cmd", "replay")), encode(command))

    def _read_holdings(self, health: Health) -> None:
        for tracker in self._trackers.values():
            tracker.offered = 0
        for holding in health["journals"]:
            journal = holding["journal"]
            oldest = holding.get("formerly", holding)["oldest_seq"]
            results = self.tracker(journal, "results")
            results.offer(holding["seq"])
            results.give_up(1, min(oldest - 1, holding["seq"]))
            self.tracker(journal, "events").offer(holding["events"])
            if holding.get("lots"):
                self.tracker(journal, "lots").offer(holding["lots"])
        self._journal = health["journal"]
        self._closed_at = {
            holding["journal"]: holding["seq"]
            for holding in health["journals"]
            if holding["journal"] != self._journal
        }

    def _receipt(self, journal: str, at_most: int | None, first_time: FirstTime) -> Receipt:
        done = self._settled_to(journal, "results")
        receipt = Receipt(
            journal=journal,
            seq=done if at_most is None else min(done, at_most),
            events=self._settled_to(journal, "events"),
            lots=self._settled_to(journal, "lots"),
            store=self._consumer.store,
        )
        last = self._receipts.get(journal)
        if last and last["seq"] == receipt["seq"] and "time" in last:
            receipt["time"] = last["time"]
        elif receipt["seq"] and (moment := first_time(self.address, journal, receipt["seq"])):
            receipt["time"] = moment
        if self._consumer.replaces:
            receipt["replaces"] = True
        return receipt

    def _settled_to(self, journal: str, stream: Stream) -> int:
        tracker = self._trackers.get((journal, stream))
        return tracker.settled.unbroken_to if tracker else 0

    def _notice(self, receipt: Receipt) -> Notice:
        topic = Topic(*self.address, "receipt", self._consumer.name)
        return Notice(str(topic), encode(receipt), receipt["journal"] == self._journal)

    def _ask_afresh(self) -> None:
        for tracker in self._trackers.values():
            tracker.ask_afresh()
