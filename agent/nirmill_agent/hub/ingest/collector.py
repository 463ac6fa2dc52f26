"""The hub's main loop: commit what has arrived, then send receipts, then ask for what has not."""

import logging
import queue
import shutil
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from nirmill_agent import systemd
from nirmill_agent.hub.ingest.intake import Answers, Intake, subscriptions
from nirmill_agent.hub.ingest.station_sync import Notice
from nirmill_agent.hub.store import delivery, processes
from nirmill_agent.hub.store.database import Address, Store, StoreUnavailableError, View
from nirmill_agent.hub.store.records.adding import changing
from nirmill_agent.hub.store.schema import RECORDS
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
from nirmill_agent.records.rows import Numbered
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

WATCHDOG_S = 1.0
_QUEUE_SIZE = 2000
_BATCH_SIZE = 1000
# Each commit waits for the disk, so a few messages first wait for more to share it with.
_GATHER_S = 0.02
_ENOUGH_FOR_A_COMMIT = 50
_ROUND_S = 0.25
_SIGN_OF_LIFE_S = 10.0
_STORE_RETRY_S = 1.0
# More long replays at once would only overflow the broker's queue for the hub.
_LONG_REPLAYS = 3
# 400 records a second take a hundredth of a core, and cover ten million in seven hours.
_STEP_RECORDS = 100
_STEP_S = 0.25
# After each pass it rests three times as long as that took.
_SHORTEST_REST_S = 60.0
_REST_PER_PASS = 3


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

    def run(self, stop: threading.Event) -> None:
        self._report_link(Problem("connecting", "connecting to {url}", url=self._link.settings.url))
        with self._link:
            try:
                batch: list[Event] = []
                is_current, fed_at = True, 0.0
                while not stop.is_set():
                    # Receipts that wait for room on the link must not wait for a whole round.
                    batch = batch or self._next_batch(_GATHER_S if self._due else _ROUND_S)
                    try:
                        if not is_current:
                            self._intake, is_current = self._load_intake(), True
                            self._send(self._intake.greetings())
                        self._work_off(batch)
                        self._round()
                    except StoreUnavailableError as error:
                        self._complain(f"cannot store results ({error}); they wait on the stations")
                        is_current = False
                        self._due.clear()
                        stop.wait(_STORE_RETRY_S)
                    # Only this loop feeds the watchdog, so systemd restarts a hub that is stuck.
                    if time.monotonic() - fed_at >= WATCHDOG_S:
                        fed_at = time.monotonic()
                        systemd.notify("WATCHDOG=1")
            finally:
                self._stopped = True
                while self._next_batch(wait_s=0):
                    pass
        with suppress(StoreUnavailableError), changing(self._store) as writer:
            processes.note_collector_end(View(writer.connection, self._sites))

    def _enqueue(self, event: Event) -> None:
        if isinstance(event, Acknowledged):
            if event.refusal:
                self._complain(
                    f"the broker refuses receipts or requests ({event.refusal}); see its ACL"
                )
        elif not self._stopped:
            # A full queue holds up the link and so the broker, which keeps memory flat.
            self._events.put(event)

    def _next_batch(self, wait_s: float) -> list[Event]:
        try:
            batch = [self._events.get(timeout=wait_s)]
        except queue.Empty:
            return []
        if self._events.qsize() < _ENOUGH_FOR_A_COMMIT:
            time.sleep(_GATHER_S)
        return batch + [self._events.get() for _ in range(min(self._events.qsize(), _BATCH_SIZE))]

    def _work_off(self, batch: list[Event]) -> None:
        """Empty ``batch`` from the front, so that a failure leaves what is still to do."""
        while batch:
            messages: list[Any] = list(takewhile(lambda it: isinstance(it, Message), batch))
            if messages:
                self._answer(self._intake.take(messages))
            else:
                self._link_changed(batch[0])
            del batch[: len(messages) or 1]

    def _link_changed(self, event: Event) -> None:
        if isinstance(event, Disconnected):
            self._complain(event.reason)
            self._report_link(event.reason)
        elif isinstance(event, Connected):
            refusals = (
                Problem("reading_forbidden", "the broker forbids reading {topic}", topic=topic)
                for topic in event.refused
            )
            self._report_link(next(refusals, None))
            log.info("collecting from %s", self._link.settings.url)
            self._last_complaint = None
            self._send(self._intake.greetings())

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
            self._give_sign_of_life()

    def _ask(self, now: float) -> None:
        """Ask for what is missing. A long replay waits while too many others are under way."""
        syncs = self._intake.syncs.values()
        busy = {sync for sync in syncs if sync.in_transit(now) > RECEIPT_WINDOW}
        for sync in syncs:
            may_be_long = sync in busy or len(busy) < _LONG_REPLAYS
            self._send(sync.requests(now, None if may_be_long else RECEIPT_WINDOW))
            if sync.in_transit(now) > RECEIPT_WINDOW:
                busy.add(sync)

    def _send(self, notices: Iterable[Notice]) -> None:
        for topic, payload, retain in notices:
            self._link.publish(topic, payload, retain=retain, tag=topic)

    def _report_link(self, fault: str | None) -> None:
        self._broker_fault = fault
        self._give_sign_of_life(link_changed=True)

    def _give_sign_of_life(self, link_changed: bool = False) -> None:
        file = self._store.location.file
        free_bytes = shutil.disk_usage(file.parent).free if file else None
        with changing(self._store) as writer:
            view = View(writer.connection, self._sites)
            if link_changed:
                processes.mark_stations_offline(view)
            processes.note_collector(view, self._broker_fault, free_bytes)
        self._next_sign_of_life = time.monotonic() + _SIGN_OF_LIFE_S

    def _complain(self, complaint: str) -> None:
        if complaint != self._last_complaint:
            log.warning("%s", complaint)
        self._last_complaint = complaint


class Patrol:
    """Verifies all records again and again, so that damage is found while it can be mended."""

    def __init__(self, store: Store, sites: frozenset[str] | None) -> None:
        self._store, self._sites = store, sites
        self._began = self._due = time.monotonic()
        self._streams = list(RECORDS)
        self._after = 0

    def step(self) -> list[Numbered]:
        """Check a few records if it is time to, and return those that are damaged."""
        if (now := time.monotonic()) < self._due:
            return []
        self._due, stream = now + _STEP_S, self._streams[0]
        with self._store.reading(self._sites) as view:
            ids = delivery.ids(view, stream)[self._after :][:_STEP_RECORDS]
            damaged = delivery.find_damage(view, stream, ids)
        self._after += _STEP_RECORDS
        if len(ids) < _STEP_RECORDS:
            self._after = 0
            del self._streams[0]
        if not self._streams:
            self._streams = list(RECORDS)
            rest_s = max(_SHORTEST_REST_S, _REST_PER_PASS * (now - self._began))
            self._began = self._due = now + rest_s
        return damaged
