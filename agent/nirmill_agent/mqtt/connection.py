"""One connection to the broker. It is never reused, so nothing in it outlives a disconnect."""

import socket
import ssl
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from nirmill_agent.mqtt.events import (
    PACKET_TOO_LARGE,
    Acknowledged,
    Connected,
    Event,
    Message,
    Subscription,
    TooLargeError,
    Will,
)
from nirmill_agent.mqtt.limits import BrokerLimits
from nirmill_agent.mqtt.settings import BrokerSettings
from nirmill_agent.protocol.wire import MAX_MESSAGE_BYTES
from nirmill_drivers.problems import Problem

# Mosquitto drops what exceeds this window plus its queue of 1,000, and says nothing.
_INCOMING_WINDOW = 4096
_DEFAULT_WINDOW = 20
_LARGEST_WINDOW = 100
_PUBLISH_OVERHEAD_BYTES = 10
_READ_BATCH = 256
_TICK_S = 0.5
# AWS IoT Core takes no more.
_FILTERS_PER_SUBSCRIBE = 8
# How far a paced connection may catch up after a pause.
_BURST_S = 0.05
# A hang-up that follows a message within this time may be the answer to it.
_REACTION_S = 2.0
# A dead link shows after two keepalive periods, so a later silence means a discarded message.
_DISCARDED_AFTER_KEEPALIVES = 2.5

# Reason codes of MQTT 5, section 2.4.
UNSUPPORTED_VERSION = 132
_KEEP_ALIVE_TIMEOUT = 141
_PACKET_TOO_LARGE = 149
_RETAIN_NOT_SUPPORTED = 154
_TOO_FAST = (150, 151)
_REMEDIES = {
    133: "set client_id to the one that the broker expects",
    134: "check user and password",
    135: "check user, password, client_id and ACL",
    142: "another client has the same client_id",
    155: "nirmill needs QoS 1",
}

# Mosquitto answers a message over its message_size_limit with this code, which the standard
# forbids in a PUBACK. Left unknown, it would end the connection and hide the refusal.
ReasonCode.names[_PACKET_TOO_LARGE][PACKET_TOO_LARGE].append(PacketTypes.PUBACK)


class Outgoing(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    tag: Any


class Connection:
    """Turns paho's callbacks into a list of events. The caller provides thread and lock.

    Attributes
    ----------
    accepted : the broker's terms, once it has answered the greeting and every subscription
    failure : why the connection has ended
    refusal : the reason code behind that, if the broker gave one
    """

    def __init__(
        self,
        settings: BrokerSettings,
        client_id: str,
        subscriptions: Sequence[Subscription],
        will: Will | None,
        limits: BrokerLimits,
        mqtt5: bool,
    ) -> None:
        self.accepted: Connected | None = None
        self.failure: str | None = None
        self.refusal: int | None = None
        self.needs_older_protocol = False
        self._limits = limits
        self._settings = settings
        self._subscriptions = subscriptions
        self._offer = Connected(mqtt5, None, _DEFAULT_WINDOW)
        self._events: list[Event] = []
        self._in_flight: dict[int, Outgoing] = {}
        self._unanswered_filters: dict[int | None, Sequence[Subscription]] = {}
        self._refused_filters: list[str] = []
        self._last_refused: tuple[Outgoing, str] | None = None
        self._sent_at = self._oldest_since = self._due_at = 0.0
        self._throttled_at = self._watched_at = 0.0
        self._waiting: deque[Outgoing] = deque()
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            protocol=MQTTProtocolVersion.MQTTv5 if mqtt5 else MQTTProtocolVersion.MQTTv311,
            reconnect_on_failure=False,
        )
        client.max_inflight_messages = 0
        if settings.uses_tls:
            client.tls_set_context(settings.tls_context())
        if settings.username is not None:
            client.username_pw_set(settings.username, settings.password)
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=limits.may_retain)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        client.on_message = self._on_message
        for subscription in subscriptions:
            if not subscription.retained:
                client.message_callback_add(subscription.topic_filter, self._on_live_message)

    def open(self, bare: bool = False) -> socket.socket:
        """Send the greeting. A ``bare`` one states none of our own limits."""
        properties = None
        if self._offer.mqtt5 and not bare:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.MaximumPacketSize = MAX_MESSAGE_BYTES
            properties.ReceiveMaximum = _INCOMING_WINDOW
        host, port = self._settings.address
        self._client.connect(host, port, self._settings.keepalive_s, properties=properties)
        stream = cast(socket.socket | None, self._client.socket())
        if stream is None:
            raise ConnectionResetError(self.failure)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return stream

    @property
    def unacknowledged(self) -> int:
        return len(self._in_flight) + len(self._waiting)

    @property
    def has_unsent_bytes(self) -> bool:
        return self._client.want_write()

    @property
    def wait_s(self) -> float:
        """How long the socket may be watched before `exchange` is due anyway."""
        stream = self._client.socket()
        if isinstance(stream, ssl.SSLSocket) and stream.pending():
            return 0
        if self._is_paced:
            return min(max(self._due_at - time.monotonic(), 0.005), _TICK_S)
        return _TICK_S

    @property
    def needs_a_turn(self) -> bool:
        """Whether `send` has left work for `exchange`."""
        return bool(self.has_unsent_bytes or self.failure or self._events or self._is_paced)

    @property
    def _is_paced(self) -> bool:
        return bool(self._waiting and self._limits.publishes_per_s)

    def send(self, message: Outgoing) -> None:
        size = len(message.topic.encode()) + len(message.payload) + _PUBLISH_OVERHEAD_BYTES
        limit = self._offer.max_packet_bytes
        if limit is not None and size > limit:
            raise TooLargeError(
                "message_too_large",
                "a message of {size} bytes for {topic} exceeds the broker's limit of {limit}; "
                "raise its max_packet_size",
                size=size,
                topic=message.topic,
                limit=limit,
            )
        self._waiting.append(message)
        self._fill_window()

    def cork(self, is_corked: bool) -> None:
        """While corked, Linux sends only full packets. Other systems lack this."""
        with suppress(AttributeError, OSError):
            stream = cast(socket.socket, self._client.socket())
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, is_corked)

    def exchange(self) -> list[Event]:
        """Read and write what can be without waiting, and keep the connection alive."""
        seen = -1
        while seen < len(self._events) < _READ_BATCH:
            seen = len(self._events)
            if self._client.loop_read() and self.failure is None:
                self.failure = Problem("connection_lost", "the connection was lost")
        self._fill_window()
        self._client.loop_write()
        self._client.loop_misc()
        self._watch_for_discarded()
        events, self._events = self._events, []
        return events

    def close(self, goodbye: bool) -> None:
        """End the connection. Without a goodbye, the broker publishes the will."""
        if goodbye:
            self._client.disconnect()
        elif self.refusal not in _TOO_FAST and time.monotonic() - self._sent_at < _REACTION_S:
            refused, reason = self._last_refused or (None, None)
            suspects = [refused] if refused else self._in_flight.values()
            self._limits.hung_up([(each.topic, len(each.payload)) for each in suspects], reason)
        if stream := self._client.socket():
            stream.close()

    def _fill_window(self) -> None:
        limits, flying = self._limits, self._in_flight
        while self._waiting and len(flying) < self._offer.window and self.failure is None:
            message, now = self._waiting[0], time.monotonic()
            if reason := limits.why_held(message.topic, len(message.payload)):
                self._answer(self._waiting.popleft(), reason)
                continue
            if now < self._due_at:
                return
            if flying and any(limits.is_suspect(m.topic) for m in (message, *flying.values())):
                return
            if limits.publishes_per_s:
                self._due_at = max(self._due_at, now - _BURST_S) + 1 / limits.publishes_per_s
            self._sent_at = now
            self._oldest_since = self._oldest_since if flying else now
            retain = message.retain and self._offer.retains
            sent = self._client.publish(message.topic, message.payload, 1, retain)
            flying[sent.mid] = self._waiting.popleft()

    def _watch_for_discarded(self) -> None:
        """A broker may drop what exceeds its rate, and never answer it."""
        now = time.monotonic()
        # If this process was held up, the answers may only be unread.
        was_held_up, self._watched_at = now - self._watched_at > _REACTION_S, now
        if not self._in_flight or self.has_unsent_bytes or was_held_up or self.failure:
            self._oldest_since = now
        elif now - self._oldest_since > _DISCARDED_AFTER_KEEPALIVES * self._settings.keepalive_s:
            self._limits.slow_down()
            self.failure = Problem(
                "messages_unanswered",
                "it leaves messages unanswered, so they are now sent more slowly",
            )

    def _on_connect(
        self, _client: Client, _data: Any, _flags: Any, code: ReasonCode, offer: Properties | None
    ) -> None:
        if code.is_failure:
            self.needs_older_protocol = self._offer.mqtt5 and code.value == UNSUPPORTED_VERSION
            self._fail(Problem("connection_refused", "it refused the connection"), code)
            return
        self._offer = self._offer._replace(
            max_packet_bytes=getattr(offer, "MaximumPacketSize", None),
            window=min(getattr(offer, "ReceiveMaximum", _DEFAULT_WINDOW), _LARGEST_WINDOW),
            retains=self._limits.may_retain and bool(getattr(offer, "RetainAvailable", True)),
        )
        for start in range(0, len(self._subscriptions), _FILTERS_PER_SUBSCRIBE):
            batch = self._subscriptions[start : start + _FILTERS_PER_SUBSCRIBE]
            filters: Any = [(s.topic_filter, _options(s, self._offer.mqtt5)) for s in batch]
            _, mid = self._client.subscribe(filters)
            self._unanswered_filters[mid] = batch
        self._accept_if_subscribed()

    def _on_subscribe(
        self, _client: Client, _data: Any, mid: int, codes: list[ReasonCode], _properties: Any
    ) -> None:
        answers = zip(self._unanswered_filters.pop(mid), codes, strict=True)
        self._refused_filters += (asked.topic_filter for asked, code in answers if code.is_failure)
        self._accept_if_subscribed()

    def _accept_if_subscribed(self) -> None:
        if not self._unanswered_filters:
            self.accepted = self._offer._replace(refused=tuple(self._refused_filters))
            self._events.append(self.accepted)

    def _fail(self, what: str, code: ReasonCode) -> None:
        self.refusal = code.value
        if code.value == _RETAIN_NOT_SUPPORTED:
            self._limits.may_retain = False
        elif code.value in _TOO_FAST and self.accepted:
            self._limits.slow_down()
        remedy = _REMEDIES.get(code.value, "see the broker's log")
        self.failure = Problem(
            "broker_gave_reason", "{what} ({code}); {remedy}", what=what, code=code, remedy=remedy
        )

    def _on_disconnect(
        self, _client: Client, _data: Any, flags: Any, code: ReasonCode, _properties: Any
    ) -> None:
        if self.failure is not None:
            return
        if flags.is_disconnect_packet_from_server or code.value == _KEEP_ALIVE_TIMEOUT:
            self._fail(Problem("connection_ended", "the connection ended"), code)
        elif self.accepted:
            self.failure = Problem("connection_lost", "the connection was lost")
        else:
            # Some 3.1.1 brokers hang up on version 5 where they should refuse it.
            self.needs_older_protocol = self._offer.mqtt5
            doubt = "the client certificate" if self._settings.uses_tls else "port and mqtts://"
            self.failure = Problem("broker_hung_up", "it hung up; check {doubt}", doubt=doubt)

    def _on_publish(
        self, _client: Client, _data: Any, mid: int, code: ReasonCode, _properties: Any
    ) -> None:
        now = time.monotonic()
        if mid == next(iter(self._in_flight), None):
            self._oldest_since = now
        if (message := self._in_flight.pop(mid, None)) is None:
            return
        if code.value in _TOO_FAST and self._limits.can_slow_down:
            if now - self._throttled_at > _REACTION_S:
                self._throttled_at = now
                self._limits.slow_down()
            self._due_at = now + 1
            self._waiting.appendleft(message)
        elif code.is_failure:
            self._last_refused = message, str(code)
            self._answer(message, str(code))
        else:
            self._last_refused = None
            self._limits.accepted(message.topic, len(message.payload))
            self._answer(message, None)

    def _answer(self, message: Outgoing, refusal: str | None) -> None:
        if message.tag is not None:
            self._events.append(Acknowledged(message.tag, refusal, message.topic))

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._events.append(Message(message.topic, bytes(message.payload), bool(message.retain)))

    def _on_live_message(self, client: Client, data: Any, message: MQTTMessage) -> None:
        if not message.retain:
            self._on_message(client, data, message)


def _options(subscription: Subscription, mqtt5: bool) -> SubscribeOptions | int:
    """Ask for QoS 1. Only MQTT 5 can also say what to do with retained messages."""
    if subscription.retained or not mqtt5:
        return SubscribeOptions(qos=1) if mqtt5 else 1
    return SubscribeOptions(
        qos=1, retainAsPublished=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND
    )
