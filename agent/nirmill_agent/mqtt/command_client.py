"""Commands to stations, and their replies."""

from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple, Self

from nirmill_agent.mqtt.events import (
    PACKET_TOO_LARGE,
    Acknowledged,
    BrokerError,
    Event,
    Message,
    Subscription,
    TooLargeError,
)
from nirmill_agent.mqtt.link import Link
from nirmill_agent.mqtt.settings import BrokerSettings
from nirmill_agent.protocol.commands import Reply, new_command
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.wire import MessageError, Topic, decode, encode, is_name
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem


class Address(NamedTuple):
    site: str
    station: str

    def __str__(self) -> str:
        return f"{self.site}/{self.station}"

    @classmethod
    def parse(cls, text: str) -> Self:
        site, _, station = text.strip().partition("/")
        if not (is_name(site) and is_name(station)):
            raise InputError(
                "bad_address",
                "{text}: write a station as SITE/STATION, such as north-mill/intake-1",
                text=text,
            )
        return cls(site, station)


class NotSentError(BrokerError):
    """There is no connection, so the command went nowhere."""


class CommandClient:
    """Sends over ``link``, whose owner subscribes to the replies and passes its events on."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._awaited: dict[str, Future[Reply]] = {}

    @classmethod
    def with_own_link(cls, settings: BrokerSettings, role: str) -> Self:
        """Make a client for all stations; enter its ``link``. A fixed client id gains ``-role``."""
        replies = Subscription(str(Topic("+", "+", "reply", "+")), retained=False)
        own = settings.for_role(role)
        link = Link(own, f"nirmill-{role}", lambda event: client.on_event(event), [replies])
        client: Self = cls(link)
        return client

    def send(
        self,
        address: Address,
        name: str,
        arguments: Mapping[str, Any],
        health: Health | None,
        ttl_s: float = 60,
    ) -> Future[Reply]:
        """Send a command that expires by the clock in the station's newest ``health``.

        Any thread may call this. If the future fails, with a `BrokerError`, the command did not
        run. Cancel it to stop waiting; the command then may or may not have run.
        """
        command = {**arguments, **new_command(health, ttl_s)}
        reply_topic = str(Topic(*address, "reply", command["id"]))
        reply = self._awaited[reply_topic] = Future()
        reply.add_done_callback(lambda _: self._awaited.pop(reply_topic))
        topic = str(Topic(*address, "cmd", name))
        try:
            if not self.link.publish(topic, encode(command), tag=reply_topic):
                raise NotSentError(
                    "not_connected", "there is no connection to the broker; nothing was sent"
                )
        except BrokerError as error:
            reply.set_exception(error)
        return reply

    def on_event(self, event: Event) -> None:
        # Replies to others are not awaited, and one that comes late or twice is no fault.
        with suppress(KeyError, MessageError, InvalidStateError):
            if isinstance(event, Message):
                self._awaited[event.topic].set_result(decode(event.payload, Reply))
            elif isinstance(event, Acknowledged) and event.refusal:
                kind = TooLargeError if event.refusal == PACKET_TOO_LARGE else BrokerError
                cause = Problem(
                    "topic_refused",
                    "the broker refused {topic} ({refusal})",
                    topic=event.topic,
                    refusal=event.refusal,
                )
                self._awaited[event.tag].set_exception(
                    kind(Problem("check_acl", "{cause}; check account and ACL", cause=cause))
                )
