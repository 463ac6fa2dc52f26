"""Follows several stations over one link, asks them, and fetches their models."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec

from nirmill_agent import mqtt
from nirmill_agent.model.runtime import MAX_MODEL_BYTES, model_id
from nirmill_agent.mqtt.command_client import Address, CommandClient, NotSentError
from nirmill_agent.protocol.commands import MAX_FETCH_BYTES, Piece, Reply
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.wire import MessageError, Topic, decode
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

_REPLY_S = 60.0
_ENVELOPE_BYTES = 512

_PIECE_S = 15.0
_SMALLEST_PIECE = 4 << 10


class NoAnswerError(NirmillError):
    """The station or the link went away. The command may or may not have run."""


class Fleet:
    """Any number of threads may ask at once."""

    def __init__(self, settings: mqtt.BrokerSettings, addresses: Sequence[Address]) -> None:
        self._changed = threading.Condition()
        self._health: dict[Address, Health] = {}
        self._online: dict[Address, bool] = {}
        self._interruptions = 0
        self._is_closed = False
        subscriptions = [
            mqtt.Subscription(str(Topic(*address, *levels)))
            for address in addresses
            for levels in (("health",), ("status",), ("reply", "+"))
        ]
        self.link = mqtt.Link(settings, "nirmill-push", self._on_event, subscriptions)
        self._client = CommandClient(self.link)

    def __enter__(self) -> Self:
        self.link.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self.link.__exit__()

    def knows(self, address: Address, timeout_s: float) -> bool:
        with self._changed:
            self._wait(lambda: address in self._online, timeout_s)
            return address in self._online

    def health(self, address: Address, timeout_s: float) -> Health:
        """Return the state of a station as soon as it is online."""
        with self._changed:
            self._wait(lambda: self._online.get(address) and address in self._health, timeout_s)
            if address not in self._online:
                raise NoAnswerError(
                    "station_not_on_broker",
                    "the broker knows no such station; check its name, and the ACL",
                )
            if not self._online[address] or address not in self._health:
                raise NoAnswerError("station_offline", "the station is offline")
            return self._health[address]

    def ask(
        self, address: Address, name: str, timeout_s: float = _REPLY_S, **arguments: Any
    ) -> Reply:
        """Send one command, and wait for its reply for as long as the station stays up."""
        with self._changed:
            health, interruptions = self.health(address, 0), self._interruptions
        reply = self._client.send(address, name, arguments, health)

        def is_over() -> bool:
            is_restarted = self._health[address]["clock"] != health["clock"]
            is_gone = not self._online[address] or interruptions != self._interruptions
            return reply.done() or is_restarted or is_gone

        with self._changed:
            self._wait(is_over, timeout_s)
            if reply.cancel() or isinstance(reply.exception(), NotSentError):
                raise NoAnswerError("station_fell_silent", "the station stopped answering")
        return reply.result()

    def fitting(self, data_bytes: int) -> int:
        """Cut a size to what fits in one message, as base64, if the broker announces a limit."""
        terms = self.link.connected
        if terms and terms.max_packet_bytes:
            return min(data_bytes, (terms.max_packet_bytes - _ENVELOPE_BYTES) * 3 // 4)
        return data_bytes

    def _wait(self, condition: Callable[[], object], timeout_s: float) -> None:
        self._changed.wait_for(lambda: self._is_closed or condition(), timeout_s)
        if self._is_closed:
            raise NirmillError("interrupted", "interrupted")

    def _on_event(self, event: mqtt.Event) -> None:
        with self._changed, suppress(MessageError):
            self._changed.notify_all()
            self._client.on_event(event)
            if isinstance(event, mqtt.Message):
                self._on_message(event)
            elif isinstance(event, mqtt.Disconnected):
                self._interruptions += 1
                self._online = dict.fromkeys(self._online, False)

    def _on_message(self, message: mqtt.Message) -> None:
        topic = Topic.parse(message.topic)
        address = Address(topic.site, topic.station)
        if topic.kind == "health":
            self._health[address] = decode(message.payload, Health)
            # Where a broker retains nothing, this is the only sign of life.
            if not message.retained:
                self._online[address] = True
        elif topic.kind == "status":
            self._online[address] = decode(message.payload, Status)["status"] == "online"


def fetch_model(fleet: Fleet, address: Address, wanted: str) -> bytes:
    """Get a copy of a station's model, piece by piece. ``wanted`` is its id."""
    content, length = bytearray(), fleet.fitting(MAX_FETCH_BYTES)
    while len(content) < MAX_MODEL_BYTES:
        try:
            reply = fleet.ask(
                address, "fetch", _PIECE_S, model=wanted, offset=len(content), length=length
            )
        except NoAnswerError:
            # A broker drops a reply that is too large for it, and tells only the station.
            if length <= _SMALLEST_PIECE:
                raise
            length //= 8
            continue
        if not reply["ok"]:
            raise NirmillError(Problem.within(reply))
        piece = msgspec.convert(reply["data"], Piece)
        content += piece["data"]
        if len(content) >= piece["size"] or not piece["data"]:
            break
    if model_id(bytes(content)) != wanted:
        raise NirmillError(
            "wrong_model_came", "the file that came is not model {wanted}", wanted=wanted
        )
    return bytes(content)
