"""The hub's main loop: commit what has arrived, then send receipts, then ask for what has not."""

import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Iterable

from nirmill_agent.hub.ingest.intake import SUBSCRIPTIONS, Intake
from nirmill_agent.hub.ingest.station_sync import Account, Notice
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

log = logging.getLogger(__name__)

_QUEUE_SIZE = 1000
_BATCH_SIZE = 256
# Each commit waits for the disk, so a busy fleet shares them.
_BATCH_S = 0.02
_ROUND_S = 0.25
_DISK_RETRY_S = 1.0
# More long replays at once would only overflow the broker's queue for us.
_LONG_REPLAYS = 3


class Collector:
    def __init__(self, database: sqlite3.Connection, broker: BrokerSettings, consumer: str) -> None:
        self._database = database
        self._events: queue.Queue[Event] = queue.Queue(_QUEUE_SIZE)
        self._stopped = False
        self._link = Link(broker, "nirmill-hub", self._enqueue, SUBSCRIPTIONS)
        self._intake = Intake(database, consumer)
        #: Only the newest receipt for a journal matters, so none pile up behind a slow broker.
        self._due: dict[tuple[Account, str], Notice] = {}
        self._last_complaint: str | None = None

    def run(self, stop: threading.Event) -> None:
        with self._database:
            self._note_broker(f"connecting to {self._link.settings.url}")
        next_round = 0.0
        with self._link:
            try:
                while not stop.is_set():
                    self._commit(self._next_batch(), stop)
                    while self._due and self._link.room:
                        self._send([self._due.pop(next(iter(self._due)))])
                    if (now := time.monotonic()) >= next_round and self._link.connected:
                        self._ask(now)
                        next_round = now + _ROUND_S
            finally:
                self._stopped = True
                self._next_batch(wait_s=0)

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

    def _commit(self, batch: list[Event], stop: threading.Event) -> None:
        while batch and not stop.is_set():
            try:
                with self._database:
                    touched = {account for event in batch if (account := self._handle(event))}
                    for account in touched:
                        account.save()
            except sqlite3.OperationalError as error:
                self._complain(f"cannot store results ({error}); they wait on the stations")
                self._database.rollback()
                self._intake = Intake(self._database, self._intake.consumer)
                stop.wait(_DISK_RETRY_S)
                continue
            for account in touched:
                self._send(account.objections())
                for journal, receipt in account.receipts().items():
                    self._due[account, journal] = receipt
            return

    def _handle(self, event: Event) -> Account | None:
        match event:
            case Message():
                account, came_online = self._intake.take(event) or (None, False)
                if account and came_online:
                    self._send(account.greeting())
                return account
            case Connected(refused=refused):
                log.info("collecting from %s", self._link.settings.url)
                self._last_complaint = None
                self._note_broker(f"the broker forbids reading {refused[0]}" if refused else None)
                for account in self._intake.accounts.values():
                    self._send(account.greeting())
            case Disconnected(reason):
                self._complain(reason)
                self._note_broker(reason)
            case Acknowledged(_, refusal) if refusal:
                self._complain(f"the broker refuses receipts or requests ({refusal}); see its ACL")
        return None

    def _ask(self, now: float) -> None:
        accounts = self._intake.accounts.values()
        idle = [account for account in accounts if account.in_transit(now) <= RECEIPT_WINDOW]
        busy = [account for account in accounts if account.in_transit(now) > RECEIPT_WINDOW]
        free = _LONG_REPLAYS - len(busy)
        for account in busy:
            self._send(account.requests(now, None))
        for account in idle:
            self._send(account.requests(now, None if free > 0 else RECEIPT_WINDOW))
            free -= account.in_transit(now) > RECEIPT_WINDOW

    def _send(self, notices: Iterable[Notice]) -> None:
        for topic, payload, retain in notices:
            self._link.publish(topic, payload, retain=retain, tag=topic)

    def _note_broker(self, fault: str | None) -> None:
        """Across a break in our own link, no station is known to be online."""
        self._database.execute("UPDATE hub SET broker_fault = ?", (fault,))
        self._database.execute("UPDATE stations SET online = 0 WHERE online")

    def _complain(self, complaint: str) -> None:
        if complaint != self._last_complaint:
            log.warning("%s", complaint)
        self._last_complaint = complaint
