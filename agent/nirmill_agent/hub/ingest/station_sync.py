"""Which of a station's records the hub has, and what to ask it for. Nothing here does I/O."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import msgspec

from nirmill_agent.hub.store.database import Address
from nirmill_agent.hub.store.delivery import Coverage, StreamKey
from nirmill_agent.hub.store.processes import SILENT_S
from nirmill_agent.protocol.commands import Reply, new_command
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.wire import MessageError, Name, Seq, Stream, Topic, encode, parse_time
from nirmill_agent.ranges import Ranges
from nirmill_drivers.problems import Problem

# Stations report every ten seconds, so the warning outlasts a clone by a few reports.
_CLONE_MEMORY_S = 45.0
_CLONES = Problem(
    "twins_on_hub",
    "two stations are running under this name, such as from a copied card; "
    "both are stored, but commands reach both. Give one of them another name",
)
FIRST_PATIENCE_S = 2.0
# A message that the broker refuses never comes, however often it is asked for.
LAST_PATIENCE_S = 600.0
MAX_REQUESTS = 16


class Tally(NamedTuple):
    """What a receipt says: up to which number each stream is stored, or known to be gone."""

    site: str
    station: str
    journal: str
    seq: int
    events: int
    lots: int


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
    """One station. `Intake` stores its changes, and receipts go out only after that commit."""

    def __init__(
        self,
        address: Address,
        coverage: Mapping[tuple[str, Stream], Coverage],
        health: Health | None = None,
        heard: float | None = None,
    ) -> None:
        self.address = address
        self.trackers = defaultdict[tuple[str, Stream], SequenceTracker](
            SequenceTracker, {key: SequenceTracker(*covered) for key, covered in coverage.items()}
        )
        #: The journal in use, and the newest seq of each earlier one.
        self.journal: str | None = None
        self._closed_at: dict[str, int] = {}
        #: The columns of the station's state that have changed.
        self.unsaved: dict[str, Any] = {}
        #: The first and the last Unix time of each silence that has ended, and is not saved yet.
        self.outages: list[tuple[float, float]] = []
        self._health, self._heard = health, heard
        self._receipted: dict[str, Tally] = {}
        self._offline = False
        self._earlier_clock: str | None = None
        self._cloned_until = 0.0
        if health:
            self._read_holdings(health)

    def take_record(self, journal: str, stream: Stream, number: int | None) -> None:
        if number is not None:
            self.trackers[journal, stream].offer(number)
        if self._health is None and stream == "results":
            self.journal = journal
            self._hear()

    def take_health(self, health: Health, payload: bytes, retained: bool) -> bool:
        """Return whether the station has started or come back since its last report."""
        now, last = time.time(), self._health
        is_back = last is None or health["clock"] != last["clock"] or self._offline
        if is_back:
            self._ask_afresh()
        if last and health["clock"] != last["clock"] and not retained:
            # Each run has its own clock id. If an earlier id comes back, two are running.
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
        tracker = self.trackers[answer["journal"], answer["stream"]]
        for first, last in answer["missing"]:
            tracker.give_up(first, min(last, tracker.offered))

    def changed_coverage(self) -> Iterator[tuple[StreamKey, Coverage]]:
        for key, tracker in self.trackers.items():
            if tracker.changed:
                tracker.changed = False
                yield (*self.address, *key), Coverage(tracker.held, tracker.gone, tracker.newest)

    def greeting(self) -> list[Tally]:
        """Return the last receipts, to be repeated.

        A newer one could keep a restored card from noticing that it reuses numbers.
        """
        self._ask_afresh()
        return list(self._receipted.values())

    def new_tallies(self) -> list[Tally]:
        """Return those that have changed since the last call."""
        tallies = [self.tally(journal, last) for journal, last in self._closed_at.items()]
        tallies += [self.tally(self.journal)] if self.journal else []
        changed = [it for it in tallies if it != self._receipted.get(it.journal)]
        self._receipted |= {it.journal: it for it in changed}
        return changed

    def tally(self, journal: str, highest_seq: int | None = None) -> Tally:
        trackers = (self.trackers.get((journal, name)) for name in ("results", "events", "lots"))
        seq, events, lots = (it.settled.unbroken_to if it else 0 for it in trackers)
        seq = seq if highest_seq is None else min(seq, highest_seq)
        return Tally(*self.address, journal, seq, events, lots)

    def in_transit(self, now: float) -> int:
        return sum(tracker.in_transit(now) for tracker in self.trackers.values())

    def requests(self, now: float, at_most: int | None) -> Iterator[Notice]:
        if self._offline:
            return
        for (journal, stream), tracker in self.trackers.items():
            for first, last in tracker.requests(now, at_most):
                command = new_command(
                    self._health, journal=journal, stream=stream, from_seq=first, to_seq=last
                )
                yield Notice(str(Topic(*self.address, "cmd", "replay")), encode(command))

    def _read_holdings(self, health: Health) -> None:
        for tracker in self.trackers.values():
            tracker.offered = 0
        for holding in health["journals"]:
            journal = holding["journal"]
            oldest = holding.get("formerly", holding)["oldest_seq"]
            results = self.trackers[journal, "results"]
            results.offer(holding["seq"])
            results.give_up(1, min(oldest - 1, holding["seq"]))
            self.trackers[journal, "events"].offer(holding["events"])
            if holding.get("lots"):
                self.trackers[journal, "lots"].offer(holding["lots"])
        self.journal = health["journal"]
        self._closed_at = {
            holding["journal"]: holding["seq"]
            for holding in health["journals"]
            if holding["journal"] != self.journal
        }

    def _ask_afresh(self) -> None:
        for tracker in self.trackers.values():
            tracker.ask_afresh()


class SequenceTracker:
    """Covers the results, events or lots of one journal. A result counts with its spectrum."""

    def __init__(
        self,
        held: Iterable[Sequence[int]] = (),
        gone: Iterable[Sequence[int]] = (),
        newest: int = 0,
    ) -> None:
        self.held = Ranges(held)
        #: What the station has said it cannot send.
        self.gone = Ranges(gone)
        self.settled = Ranges([*self.held, *self.gone])
        #: The highest number ever heard of.
        self.newest = newest
        #: The highest number that the station offers now.
        self.offered = 0
        self.changed = False
        self._offered_before = 0
        self.ask_afresh()

    def hold(self, first: int, last: int) -> None:
        self.held.add(first, last)
        self.settled.add(first, last)
        self.newest = max(self.newest, last)
        self.changed = True

    def forget(self, first: int, last: int) -> None:
        """Have records fetched again, because the stored ones are damaged or incomplete."""
        for numbers in (self.held, self.gone, self.settled):
            numbers.remove(first, last)
        self.changed = True
        self.ask_afresh()

    def give_up(self, first: int, last: int) -> None:
        for gap in self.settled.gaps(max(first, 1), last):
            self.gone.add(*gap)
            self.settled.add(*gap)
            self.changed = True

    def offer(self, number: int) -> None:
        self.offered = max(self.offered, number)
        if number > self.newest:
            self.newest = number
            self.changed = True

    def missing(self, up_to: int) -> Ranges:
        return self.settled.gaps(1, up_to)

    def ask_afresh(self) -> None:
        """Forget past requests, which may have been lost with a connection."""
        #: The highest number asked for, how many of those are missing, and when that last fell.
        self._asked_to, self._awaited, self._moved_at = 0, 0, 0.0
        self._patience_s = FIRST_PATIENCE_S

    def in_transit(self, now: float) -> int:
        """How many records a replay that is under way has yet to bring."""
        return self._awaited if now - self._moved_at < FIRST_PATIENCE_S else 0

    def requests(self, now: float, at_most: int | None = None) -> list[tuple[int, int]]:
        """The spans to ask for in this round; none if they would exceed ``at_most`` records.

        What was first offered since the last round is probably on its way, and is left for now.
        """
        horizon, self._offered_before = min(self._offered_before, self.offered), self.offered
        awaited = self.missing(self._asked_to).size
        if awaited < self._awaited:
            self._moved_at, self._patience_s = now, FIRST_PATIENCE_S
        self._awaited = awaited
        stalled = awaited > 0 and now - self._moved_at >= self._patience_s
        gaps = self.settled.gaps(1 if stalled else self._asked_to + 1, horizon)
        if not gaps or (at_most is not None and gaps.size > at_most):
            return []
        if stalled:
            self._patience_s = min(2 * self._patience_s, LAST_PATIENCE_S)
        if stalled or not awaited:
            self._moved_at = now
        self._asked_to = horizon
        self._awaited = self.missing(horizon).size
        spans = list(gaps)
        if len(spans) > MAX_REQUESTS:
            spans[MAX_REQUESTS - 1 :] = [(spans[MAX_REQUESTS - 1][0], spans[-1][1])]
        return spans
