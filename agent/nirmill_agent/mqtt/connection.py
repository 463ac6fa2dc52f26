"""One connection to the broker. It is never reused, so nothing in it outlives a disconnect."""

import selectors
import socket
import ssl
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from nirmill_agent.mqtt.events import (
    Acknowledged,
    Connected,
    Event,
    Message,
    Subscription,
    TooLargeError,
    Will,
)
from nirmill_agent.mqtt.manners import Manners
from nirmill_agent.mqtt.settings import BrokerSettings
from nirmill_agent.protocol.wire import MAX_MESSAGE_BYTES
from nirmill_drivers.problems import Problem

# Mosquitto drops what exceeds this window plus its queue of 1,000, and says nothing.
_INCOMING_WINDOW = 4096
_DEFAULT_WINDOW = 20
_LARGEST_WINDOW = 100
_PUBLISH_OVERHEAD_BYTES = 10
_READ_BATCH = 256
_PROBE_S = 3.0
_TICK_S = 0.5
# AWS IoT Core takes no more.
_FILTERS_PER_SUBSCRIBE = 8
_BURST_S = 0.05
# A hang-up that follows a message within this time may be the answer to it.
_REACTION_S = 2.0
# A dead link shows after two keepalive periods, so a later silence means a discarded message.
_DISCARDED_AFTER_KEEPALIVES = 2.5

# Reason codes of MQTT 5, section 2.4.
_UNSUPPORTED_VERSION = 132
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
ReasonCode.names[_PACKET_TOO_LARGE]["Packet too large"].append(PacketTypes.PUBACK)


class Outgoing(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    tag: Any


class Connection:
    """Turns paho's callbacks into a list of events. The caller provides thread and lock."""

    def __init__(
        self,
        settings: BrokerSettings,
        client_id: str,
        subscriptions: Sequence[Subscription],
        will: Will | None,
        manners: Manners,
        mqtt5: bool,
    ) -> None:
        self.accepted: Connected | None = None
        self.failure: str | None = None
        self.refusal: int | None = None
        self.needs_older_protocol = False
        self._manners = manners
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
            client.will_set(will.topic, will.payload, qos=1, retain=manners.may_retain)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        client.on_message = self._on_message
        for subscription in subscriptions:
            if not subscription.retained:
                client.message_callback_add(subscription.topic_filter, self._on_live_message)

    def open(self, bare: bool = False) -> socket.socket:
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
    def has_buffered_input(self) -> bool:
        stream = self._client.socket()
        return isinstance(stream, ssl.SSLSocket) and stream.pending() > 0

    @property
    def wait_s(self) -> float:
        """How long `exchange` may rest if nothing arrives."""
        is_paced = self._waiting and self._manners.publishes_per_s
        return min(max(self._due_at - time.monotonic(), 0.005), _TICK_S) if is_paced else _TICK_S

    @property
    def needs_a_turn(self) -> bool:
        is_paced = self._waiting and self._manners.publishes_per_s
        return bool(self.has_unsent_bytes or self.failure or self._events or is_paced)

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
            self._manners.hung_up([(each.topic, len(each.payload)) for each in suspects], reason)
        if stream := self._client.socket():
            stream.close()

    def _fill_window(self) -> None:
        manners, flying = self._manners, self._in_flight
        while self._waiting and len(flying) < self._offer.window and self.failure is None:
            message, now = self._waiting[0], time.monotonic()
            if objection := manners.objection(message.topic, len(message.payload)):
                self._answer(self._waiting.popleft(), objection)
                continue
            if now < self._due_at:
                return
            if flying and any(manners.goes_alone(m.topic) for m in (message, *flying.values())):
                return
            if manners.publishes_per_s:
                self._due_at = max(self._due_at, now - _BURST_S) + 1 / manners.publishes_per_s
            self._sent_at = now
            self._oldest_since = self._oldest_since if flying else now
            retain = message.retain and self._offer.retains
            sent = self._client.publish(message.topic, message.payload, 1, retain)
            flying[sent.mid] = self._waiting.popleft()

    def _watch_for_discarded(self) -> None:
        """A broker may drop what exceeds its rate, and never answer it."""
        now = time.monotonic()
        was_held_up, self._watched_at = now - self._watched_at > _REACTION_S, now
        if not self._in_flight or self.has_unsent_bytes or was_held_up or self.failure:
            self._oldest_since = now
        elif now - self._oldest_since > _DISCARDED_AFTER_KEEPALIVES * self._settings.keepalive_s:
            self._manners.slow_down()
            self.failure = Problem(
                "messages_unanswered",
                "it leaves messages unanswered, so they are now sent more slowly",
            )

    def _on_connect(
        self, _client: Client, _data: Any, _flags: Any, code: ReasonCode, offer: Properties | None
    ) -> None:
        if code.is_failure:
            self.needs_older_protocol = self._offer.mqtt5 and code.value == _UNSUPPORTED_VERSION
            self._fail(Problem("connection_refused", "it refused the connection"), code)
            return
        self._offer = self._offer._replace(
            max_packet_bytes=getattr(offer, "MaximumPacketSize", None),
            window=min(getattr(offer, "ReceiveMaximum", _DEFAULT_WINDOW), _LARGEST_WINDOW),
            retains=self._manners.may_retain and bool(getattr(offer, "RetainAvailable", True)),
        )
        for start in range(0, len(self._subscriptions), _FILTERS_PER_SUBSCRIBE):
            batch = self._subscriptions[start : start + _FILTERS_PER_SUBSCRIBE]
            if self._offer.mqtt5:
                _, mid = self._client.subscribe([(s.topic_filter, _options(s)) for s in batch])
            else:
                _, mid = self._client.subscribe([(s.topic_filter, 1) for s in batch])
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
            self._manners.may_retain = False
        elif code.value in _TOO_FAST and self.accepted:
            self._manners.slow_down()
        remedy = _REMEDIES.get(code.value, "see the broker's log")
        self.failure = Problem(
            "broker_gave_reason", "{what} ({code}); {remedy}", what=what, code=code, remedy=remedy
        )

    def _on_disconnect(
        self, _client: Client, _data: Any, flags: Any, code: ReasonCode, _properties: Any
    ) -> None:
        if self.failure is not None:
            return
        if flags.is_disconnect_packet_from_server or code.getName() == "Keep alive timeout":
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
        if code.value in _TOO_FAST and self._manners.can_slow_down:
            if now - self._throttled_at > _REACTION_S:
                self._throttled_at = now
                self._manners.slow_down()
            self._due_at = now + 1
            self._waiting.appendleft(message)
        elif code.is_failure:
            self._last_refused = message, str(code)
            self._answer(message, str(code))
        else:
            self._last_refused = None
            self._manners.accepted(message.topic, len(message.payload))
            self._answer(message, None)

    def _answer(self, message: Outgoing, refusal: str | None) -> None:
        if message.tag is not None:
            self._events.append(Acknowledged(message.tag, refusal, message.topic))

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._events.append(Message(message.topic, bytes(message.payload), bool(message.retain)))

    def _on_live_message(self, client: Client, data: Any, message: MQTTMessage) -> None:
        if not message.retain:
            self._on_message(client, data, message)


def refuses_mqtt5(settings: BrokerSettings, client_id: str) -> bool:
    """Ask with an empty greeting: amqtt misreads a full one, and waits for more for ever.

    That greeting has no room for an account, so a broker that wants one is never asked.
    """
    if settings.username or settings.client_id or settings.cert_file:
        return False
    probe = Connection(settings, f"{client_id}-probe", (), None, Manners(None), mqtt5=True)
    try:
        with selectors.DefaultSelector() as selector:
            selector.register(probe.open(bare=True), selectors.EVENT_READ)
            while not (probe.accepted or probe.failure) and selector.select(_PROBE_S):
                probe.exchange()
    except OSError:
        return False
    finally:
        probe.close(goodbye=True)
    return probe.refusal == _UNSUPPORTED_VERSION


def _options(subscription: Subscription) -> SubscribeOptions:
    if subscription.retained:
        return SubscribeOptions(qos=1)
    return SubscribeOptions(
        qos=1, retainAsPublished=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND
    )
