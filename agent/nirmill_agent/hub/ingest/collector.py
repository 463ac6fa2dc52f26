"""The hub's main loop: commit what has arrived, then send receipts, then ask for what has not."""

import logging
import queue
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from nirmill_agent.hub.ingest.intake import Answers, Intake
from nirmill_agent.hub.ingest.messages import subscriptions
from nirmill_agent.hub.ingest.patrol import Patrol
from nirmill_agent.hub.ingest.station_sync import Notice
from nirmill_agent.hub.store import processes
from nirmill_agent.hub.store.database import Address, Store, StoreUnavailableError, View
from nirmill_agent.hub.store.records.adding import changing
from nirmill_agent.mqtt import (
    Acknowledged,
    BrokerSettings,
    Connected,
    Disconnected,
    Event,
    Link,
    Message,
)
from nirmill_agent.protocol.commands import RECEIPT_WINDOW
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

_QUEUE_SIZE = 2000
_BATCH_SIZE = 1000
# Each commit waits for the disk, so a busy fleet shares them.
_BATCH_S = 0.02
_ROUND_S = 0.25
_SIGN_OF_LIFE_S = 10.0
_STORE_RETRY_S = 1.0
# More long replays at once would only overflow the broker's queue for us.
_LONG_REPLAYS = 3


class Collector:
    """Collects from the stations of ``sites``, or of all sites, and signs receipts as ``name``."""

    def __init__(
        self,
        store: Store,
        broker: BrokerSettings,
        name: str,
        sites: frozenset[str] | None = None,
        take_over: bool = False,
    ) -> None:
        self._store, self._sites = store, sites
        self._events: queue.Queue[Event] = queue.Queue(_QUEUE_SIZE)
        self._stopped = False
        self._link = Link(broker, "nirmill-hub", self._enqueue, subscriptions(sites))
        self._load_intake = partial(Intake, store, name, sites, take_over)
        self._intake = self._load_intake()
        self._patrol = Patrol(store, sites)
        #: Only the newest receipt for a journal matters, so none pile up behind a slow broker.
        self._due: dict[tuple[Address, str], Notice] = {}
        self._broker_fault: str | None = None
        self._last_complaint: str | None = None
        self._next_round = self._next_sign_of_life = 0.0

    def run(self, stop: threading.Event, on_round: Callable[[], object] = lambda: None) -> None:
        """``on_round`` is called for as long as the loop keeps coming round."""
        self._note_link(Problem("connecting", "connecting to {url}", url=self._link.settings.url))
        with self._link:
            try:
                batch: list[Event] = []
                is_current = True
                while not stop.is_set():
                    batch = batch or self._next_batch()
                    try:
                        if not is_current:
                            self._intake, is_current = self._load_intake(), True
                            self._greet()
                        self._work_off(batch)
                        self._round()
                    except StoreUnavailableError as error:
                        self._complain(f"cannot store results ({error}); they wait on the stations")
                        is_current = False
                        self._due.clear()
                        stop.wait(_STORE_RETRY_S)
                    on_round()
            finally:
                self._stopped = True
                while self._next_batch(wait_s=0):
                    pass
        with suppress(StoreUnavailableError), changing(self._store) as writer:
            view = View(writer.connection, self._sites)
            processes.note_link_change(view)
            processes.note_collector_end(view)

    def _enqueue(self, event: Event) -> None:
        # A full queue holds up the link and so the broker, which keeps our memory flat.
        if not self._stopped:
            self._events.put(event)

    def _next_batch(self, wait_s: float = _ROUND_S) -> list[Event]:
        try:
            batch = [self._events.get(timeout=wait_s)]
        except queue.Empty:
            return []
        if self._events.qsize() < _BATCH_SIZE:
            time.sleep(_BATCH_S)
        return batch + [self._events.get() for _ in range(min(self._events.qsize(), _BATCH_SIZE))]

    def _work_off(self, batch: list[Event]) -> None:
        """Empty ``batch`` from the front, so that a failure leaves what is still to do."""
        messages: list[Message] = []
        for event in list(batch):
            match event:
                case Message():
                    messages.append(event)
                case Acknowledged(_, refusal) if refusal:
                    self._complain(
                        f"the broker refuses receipts or requests ({refusal}); see its ACL"
                    )
                case Connected() | Disconnected():
                    self._take(messages)
                    self._link_changed(event)
                    del batch[: next(i for i, each in enumerate(batch) if each is event) + 1]
                    messages = []
        self._take(messages)
        batch.clear()

    def _take(self, messages: list[Message]) -> None:
        if messages:
            self._answer(self._intake.take(messages))

    def _link_changed(self, event: Connected | Disconnected) -> None:
        if isinstance(event, Disconnected):
            self._complain(event.reason)
            self._note_link(event.reason)
            return
        self._note_link(
            Problem(
                "reading_forbidden", "the broker forbids reading {topic}", topic=event.refused[0]
            )
            if event.refused
            else None
        )
        log.info("collecting from %s", self._link.settings.url)
        self._last_complaint = None
        self._greet()

    def _greet(self) -> None:
        for sync in self._intake.syncs.values():
            self._send(sync.greeting())

    def _answer(self, answers: Answers) -> None:
        self._send(answers.notices)
        self._due |= answers.receipts

    def _round(self) -> None:
        while self._due and self._link.room:
            self._send([self._due.pop(next(iter(self._due)))])
        if (now := time.monotonic()) >= self._next_round and self._link.connected:
            self._next_round = now + _ROUND_S
            self._ask(now)
        if damaged := self._patrol.step():
            self._answer(self._intake.take([], damaged))
        if now >= self._next_sign_of_life:
            with changing(self._store) as writer:
                self._give_sign_of_life(View(writer.connection, self._sites))

    def _ask(self, now: float) -> None:
        syncs = self._intake.syncs.values()
        idle = [sync for sync in syncs if sync.in_transit(now) <= RECEIPT_WINDOW]
        busy = [sync for sync in syncs if sync.in_transit(now) > RECEIPT_WINDOW]
        free = _LONG_REPLAYS - len(busy)
        for sync in busy:
            self._send(sync.requests(now, None))
        for sync in idle:
            self._send(sync.requests(now, None if free > 0 else RECEIPT_WINDOW))
            free -= sync.in_transit(now) > RECEIPT_WINDOW

    def _send(self, notices: Iterable[Notice]) -> None:
        for topic, payload, retain in notices:
            self._link.publish(topic, payload, retain=retain, tag=topic)

    def _note_link(self, fault: str | None) -> None:
        self._broker_fault = fault
        with changing(self._store) as writer:
            view = View(writer.connection, self._sites)
            processes.note_link_change(view)
            self._give_sign_of_life(view)

    def _give_sign_of_life(self, view: View) -> None:
        file = self._store.location.file
        free_bytes = shutil.disk_usage(file.parent).free if file else None
        processes.note_collector(view, self._broker_fault, free_bytes)
        self._next_sign_of_life = time.monotonic() + _SIGN_OF_LIFE_S

    def _complain(self, complaint: str) -> None:
        if complaint != self._last_complaint:
            log.warning("%s", complaint)
        self._last_complaint = complaint
