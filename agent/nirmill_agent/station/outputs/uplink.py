"""The station's side of the broker link: records, status, health, receipts and commands."""

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from nirmill_agent import mqtt
from nirmill_agent.mqtt import Acknowledged, Connected, Link, TooLargeError
from nirmill_agent.mqtt.limits import family
from nirmill_agent.protocol.commands import Receipt
from nirmill_agent.protocol.health import Status
from nirmill_agent.protocol.wire import MessageError, Topic, decode, encode
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.control.commands import Commands
from nirmill_agent.station.health import Heartbeat, health_of
from nirmill_agent.station.journal.backlog import Backlog
from nirmill_agent.station.journal.journal import Journal, Record
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.outputs import home_assistant
from nirmill_agent.station.parts import Parts
from nirmill_drivers.problems import Problem

# A result, its spectrum and `latest` must never wait behind history.
_ROOM_FOR_LIVE = 3
# On a stalled link, further live records wait in the journal instead of in memory.
_MAX_IN_FLIGHT = 200
_RETRY_REFUSED_S = 60.0
_PACE_TICK_S = 0.02

log = logging.getLogger(__name__)
_MAX_RUNNING_COMMANDS = 64
# Results are live from the first one if the broker answers within this time.
_FIRST_CONTACT_S = 0.5


@dataclass(eq=False)
class _Flight:
    """A record whose messages the broker has not all answered yet."""

    record: Record
    unanswered: int
    refused: bool = False


class Publisher:
    def __init__(self, link: Link, journal: Journal, backlog: Backlog, alarms: Alarms) -> None:
        self._link = link
        self._journal = journal
        self._backlog = backlog
        self._alarms = alarms
        self._terms: Connected | None = None
        self._flights: set[_Flight] = set()
        #: The last refusal in each family of topics.
        self._refusals: dict[str, str] = {}
        self._latest_is_due = False
        self._wake = asyncio.Event()

    def connected(self, terms: Connected) -> None:
        self._terms = terms
        self._latest_is_due = True
        self._backlog.restart()
        self._backlog.retry_refused()
        self.wake()

    def disconnected(self) -> None:
        self._flights, self._terms = set(), None

    def acknowledged(self, answer: Acknowledged) -> None:
        flight = answer.tag
        if flight in self._flights:
            flight.unanswered -= 1
            flight.refused |= bool(answer.refusal)
            if flight.unanswered == 0:
                self._flights.remove(flight)
                self._backlog.answered(flight.record, flight.refused)
            self.wake()
        if answer.refusal or self._refusals:
            self._review_refusals(answer)

    def _review_refusals(self, answer: Acknowledged) -> None:
        """Keep the alarm for a record's topic until every refused record has been taken."""
        if answer.refusal:
            self._refusals[family(answer.topic)] = f"{answer.topic} ({answer.refusal})"
        elif not isinstance(flight := answer.tag, _Flight):
            self._refusals.pop(family(answer.topic), None)
        elif not (flight.unanswered or self._backlog.has_refused):
            for kind, message in flight.record.messages.items():
                self._refusals.pop(topic_of(message, kind), None)
        listed = ", ".join(self._refusals.values())
        refused = Problem(
            "records_refused",
            "the broker refuses {topics}; "
            "records stay in the journal and are tried again; check its ACL and size limits",
            topics=listed,
        )
        self._alarms.set("refused", refused if listed else None)

    def committed(self, record: Record) -> None:
        """Publish a record that has just reached the journal."""
        is_live = self._terms is not None and len(self._flights) < _MAX_IN_FLIGHT
        self._backlog.committed(record, is_sent=is_live)
        if is_live:
            self._send(record)
        result = record.messages.get("result")
        if result and result["kind"] == "sample" and not result.get("history"):
            self._latest_is_due = not is_live
            if is_live:
                self.announce("latest", result, retain=True)

    def announce(
        self, kind: str, message: Mapping[str, Any], name: str | None = None, retain: bool = False
    ) -> None:
        """Publish a message that the journal does not keep. If it is lost, it is not sent again."""
        topic = topic_of(self._journal.origin, kind, name)
        try:
            self._link.publish(topic, encode(message), retain=retain, tag=kind)
        except TooLargeError as error:
            self._alarms.set("too_large", error)

    def wake(self) -> None:
        self._wake.set()

    async def send_history(self) -> None:
        retry_at = time.monotonic() + _RETRY_REFUSED_S
        while True:
            self._wake.clear()
            if time.monotonic() > retry_at:
                retry_at = time.monotonic() + _RETRY_REFUSED_S
                self._backlog.retry_refused()
            with suppress(StorageError), self._link.bundling():
                self._fill_window()
            is_busy = self._terms is not None and self._backlog.has_queued
            timer = asyncio.get_running_loop().call_later(_PACE_TICK_S if is_busy else 1, self.wake)
            await self._wake.wait()
            timer.cancel()

    def _fill_window(self) -> None:
        if self._terms is None:
            return
        if self._latest_is_due and self._link.room:
            if latest := self._journal.latest():
                self.announce("latest", latest.message, retain=True)
            self._latest_is_due = False
        needed = min(self._terms.window, _ROOM_FOR_LIVE + 2)
        for _ in range(self._terms.window):
            if self._link.room < needed or not (record := self._backlog.next_record()):
                return
            self._send(record)

    def _send(self, record: Record) -> None:
        flight = _Flight(record, unanswered=len(record.messages))
        self._flights.add(flight)
        if record.stream == "results":
            self._journal.store.mark.sent(record.journal, record.number)
        for kind, message in record.messages.items():
            topic = topic_of(message, kind)
            try:
                self._link.publish(topic, encode(message), tag=flight)
            except TooLargeError as error:
                refusal = Acknowledged(flight, str(error), topic)
                asyncio.get_running_loop().call_soon(self.acknowledged, refusal)


def topic_of(origin: Mapping[str, Any], kind: str, name: str | None = None) -> str:
    return str(Topic(origin["site"], origin["station"], kind, name))


class Uplink:
    def __init__(self, settings: mqtt.BrokerSettings, parts: Parts, commands: Commands) -> None:
        self._commands = commands
        self._parts = parts
        self._heartbeat = Heartbeat()
        self._config = parts.config
        self._alarms = parts.alarms
        self._loop = asyncio.get_running_loop()
        self._tried = asyncio.Event()
        self._running: set[asyncio.Task[None]] = set()
        self._discovery: dict[str, bytes] = {}
        self._run_id = secrets.token_hex(4)
        #: The other processes that are online under this station's name.
        self._twins: set[str | None] = set()
        topic = partial(topic_of, parts.journal.origin)
        self._link = mqtt.Link(
            settings,
            f"nirmill-{self._config.site}-{self._config.station}",
            self._from_link_thread,
            subscriptions=[
                mqtt.Subscription(topic("cmd", "+"), retained=False),
                mqtt.Subscription(topic("receipt", "+")),
                # Some brokers send retained messages only to a filter without wildcards.
                *(mqtt.Subscription(topic("receipt", c)) for c in parts.receipts.consumers),
                mqtt.Subscription(topic("status")),
            ],
            will=mqtt.Will(topic("status"), encode(self._status("offline"))),
        )
        self._publisher = Publisher(self._link, parts.journal, parts.backlog, self._alarms)
        self._is_leaving = False
        parts.journal.subscribe(self._publisher.committed)
        self._alarms.on_unrecorded = lambda event: self._publisher.announce("event", event)

    async def run(self) -> None:
        self._link.__enter__()
        try:
            await self._publisher.send_history()
        finally:
            self._is_leaving = True
            for task in self._running:
                task.cancel()
            self.send_health(anyway=True)
            self._publisher.announce("status", self._status("offline"), retain=True)
            self._link.__exit__()
            # Let the last acknowledgements move the cursor.
            await asyncio.sleep(0)

    async def first_contact(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tried.wait(), _FIRST_CONTACT_S)

    def send_health(self, anyway: bool = False) -> None:
        if not self._link.connected:
            return
        if self._heartbeat.is_due(health := health_of(self._parts), anyway):
            self._publisher.announce("health", health, retain=True)
            if self._config.home_assistant:
                self._send_discovery()

    def _send_discovery(self) -> None:
        config, catalog = self._config, self._parts.catalog
        is_simulated = any(model.card["simulated"] for model in catalog.loaded.values())
        products = [(rules, catalog.example(name)) for name, rules in catalog.products.items()]
        wanted = home_assistant.discovery(config.site, config.station, is_simulated, products)
        if wanted != self._discovery:
            for topic, payload in (dict.fromkeys(self._discovery, b"") | wanted).items():
                with suppress(mqtt.TooLargeError):
                    self._link.publish(topic, payload, retain=True, tag="discovery")
            self._discovery = wanted

    def _from_link_thread(self, event: mqtt.Event) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._on_event, event)

    def _on_event(self, event: mqtt.Event) -> None:
        if isinstance(event, mqtt.Acknowledged):
            self._publisher.acknowledged(event)
        elif self._is_leaving:
            return
        elif isinstance(event, mqtt.Message):
            try:
                self._on_message(event)
            except (MessageError, StorageError) as error:
                log.info("ignored a message on %r: %s", event.topic, error)
        elif isinstance(event, mqtt.Connected):
            self._on_connected(event)
        else:
            self._publisher.disconnected()
            self._alarms.set(
                "broker",
                Problem(
                    "broker_down", "{reason}; results wait in the journal", reason=event.reason
                ),
            )
            self._tried.set()

    def _on_connected(self, terms: mqtt.Connected) -> None:
        log.info("connected to %s", self._link.settings.url)
        if not terms.retains:
            log.warning(
                "the broker retains nothing, so displays start empty until the next message"
            )
        self._twins.clear()
        self._alarms.set("twin", None)
        self._publisher.announce("status", self._status("online"), retain=True)
        self._publisher.connected(terms)
        self._alarms.set("broker", None)
        self._alarms.set("too_large", None)
        refused = Problem(
            "subscription_refused",
            "the broker refuses a subscription to {refused}; check its ACL",
            refused=", ".join(terms.refused),
        )
        self._alarms.set("subscription", refused if terms.refused else None)
        self._discovery = {}
        self.send_health(anyway=True)
        self._tried.set()

    def _on_message(self, message: mqtt.Message) -> None:
        topic = Topic.parse(message.topic)
        if topic.kind == "cmd" and topic.name:
            self._start_command(topic.name, message.payload)
        elif topic.kind == "receipt" and topic.name:
            self._parts.receipts.take(topic.name, decode(message.payload, Receipt))
            self._parts.backlog.catch_up()
            self._publisher.wake()
        elif not message.retained:
            self._on_status(decode(message.payload, Status))

    def _on_status(self, status: Status) -> None:
        """Notice another process under this station's name, and announce this one again."""
        run = status.get("run")
        if status["status"] == "offline":
            # From a twin, or the will of an earlier connection that has only now been found dead.
            self._twins.discard(run)
        elif run == self._run_id or run in self._twins:
            return
        else:
            self._twins.add(run)
        twin = Problem(
            "twin",
            "another station is online under this name, so commands may reach either; "
            "give one of them its own name",
        )
        self._alarms.set("twin", twin if self._twins else None)
        self._publisher.announce("status", self._status("online"), retain=True)

    def _start_command(self, name: str, payload: bytes) -> None:
        if len(self._running) < _MAX_RUNNING_COMMANDS:
            task = asyncio.create_task(self._answer(name, payload))
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    async def _answer(self, name: str, payload: bytes) -> None:
        if reply := await self._commands.handle(name, payload, is_remote=True):
            self.send_health()
            self._publisher.announce("reply", reply, reply["id"])
            self._publisher.wake()

    def _status(self, status: Literal["online", "offline"]) -> Status:
        return Status(**self._parts.journal.origin, status=status, run=self._run_id)
