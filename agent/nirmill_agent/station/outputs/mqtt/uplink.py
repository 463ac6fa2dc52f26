"""The station's side of the broker link: status, health, receipts, commands and replies."""

import asyncio
import logging
import secrets
from contextlib import suppress
from functools import partial
from typing import Literal

from nirmill_agent import mqtt
from nirmill_agent.protocol.commands import Receipt
from nirmill_agent.protocol.health import Status
from nirmill_agent.protocol.wire import MessageError, Topic, decode, encode
from nirmill_agent.station.control.commands import Commands
from nirmill_agent.station.health import Heartbeat, health_of
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.outputs import home_assistant
from nirmill_agent.station.outputs.mqtt.publisher import Publisher, topic_of
from nirmill_agent.station.parts import Parts
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

_MAX_RUNNING_COMMANDS = 64
# Results are live from the first one if the broker answers within this time.
_FIRST_CONTACT_S = 0.5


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
