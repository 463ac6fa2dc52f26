"""Commands and their replies, to several stations at once over one link."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from nirmill_agent import mqtt
from nirmill_agent.protocol.commands import Reply, new_command
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.wire import MessageError, Topic, decode, encode, is_name
from nirmill_drivers.errors import InputError, NirmillError

_REPLY_S = 60.0


class Address(NamedTuple):
    site: str
    station: str

    def __str__(self) -> str:
        return f"{self.site}/{self.station}"

    @classmethod
    def parse(cls, text: str) -> Self:
        site, _, station = text.strip().partition("/")
        if not (is_name(site) and is_name(station)):
            raise InputError(f"--to {text}: write SITE/STATION, such as north-mill/intake-1")
        return cls(site, station)


class NoAnswerError(NirmillError):
    """The station or the link went away. The command may or may not have run."""


class Fleet:
    """Any number of threads may ask at once."""

    def __init__(self, settings: mqtt.BrokerSettings, addresses: Sequence[Address]) -> None:
        self._changed = threading.Condition()
        self._health: dict[Address, Health] = {}
        self._online: dict[Address, bool] = {}
        self._answers: dict[str, Reply | str | None] = {}
        self._interruptions = 0
        self._is_closed = False
        topics = [
            Topic(*address, *levels)
            for address in addresses
            for levels in (("health",), ("status",), ("reply", "+"))
        ]
        subscriptions = [mqtt.Subscription(str(topic)) for topic in topics]
        self.link = mqtt.Link(settings, "nirmill-push", self._on_event, subscriptions)

    def __enter__(self) -> Self:
        self.link.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self.link.__exit__()

    def health(self, address: Address, timeout_s: float) -> Health:
        """Return the state of a station as soon as it is online."""
        with self._changed:
            self._wait(lambda: self._online.get(address) and address in self._health, timeout_s)
            if address not in self._online:
                raise NoAnswerError("the broker knows no such station; check its name, and the ACL")
            if not self._online[address] or address not in self._health:
                raise NoAnswerError("the station is offline")
            return self._health[address]

    def ask(
        self, address: Address, name: str, timeout_s: float = _REPLY_S, **arguments: Any
    ) -> Reply:
        """Send one command and wait for its reply."""
        with self._changed:
            health, interruptions = self.health(address, 0), self._interruptions
            command = new_command(health, **arguments)
            command_id = command["id"]
            self._answers[command_id] = None

        def is_over() -> object:
            is_restarted = self._health.get(address, health)["clock"] != health["clock"]
            is_gone = not self._online.get(address) or interruptions != self._interruptions
            return self._answers[command_id] or is_restarted or is_gone

        topic = str(Topic(*address, "cmd", name))
        is_sent = self.link.publish(topic, encode(command), tag=command_id)
        with self._changed:
            self._wait(is_over, timeout_s if is_sent else 0)
            answer = self._answers.pop(command_id)
        if answer is None:
            raise NoAnswerError("the station stopped answering")
        if isinstance(answer, str):
            kind = mqtt.TooLargeError if "too large" in answer else mqtt.BrokerError
            raise kind(f"the broker refused the command ({answer}); check the account and the ACL")
        return answer

    def _wait(self, condition: Callable[[], object], timeout_s: float) -> None:
        self._changed.wait_for(lambda: self._is_closed or condition(), timeout_s)
        if self._is_closed:
            raise NirmillError("interrupted")

    def _on_event(self, event: mqtt.Event) -> None:
        with self._changed, suppress(MessageError):
            self._changed.notify_all()
            if isinstance(event, mqtt.Message):
                self._on_message(Topic.parse(event.topic), event.payload)
            elif isinstance(event, mqtt.Disconnected):
                self._interruptions += 1
                self._online = dict.fromkeys(self._online, False)
            elif isinstance(event, mqtt.Acknowledged) and event.refusal:
                self._answer(event.tag, event.refusal)

    def _on_message(self, topic: Topic, payload: bytes) -> None:
        address = Address(topic.site, topic.station)
        if topic.kind == "health":
            self._health[address] = decode(payload, Health)
        elif topic.kind == "status":
            self._online[address] = decode(payload, Status)["status"] == "online"
        else:
            reply = decode(payload, Reply)
            self._answer(reply["id"], reply)

    def _answer(self, command_id: str, answer: Reply | str) -> None:
        if command_id in self._answers:
            self._answers[command_id] = answer
