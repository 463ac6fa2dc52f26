"""One connection to the broker. It is never reused, so nothing in it outlives a disconnect."""

import selectors
import socket
import ssl
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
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
from nirmill_agent.mqtt.settings import BrokerSettings
from nirmill_agent.protocol.wire import MAX_MESSAGE_BYTES

# Mosquitto drops what exceeds this window plus its queue of 1,000, and says nothing.
_INCOMING_WINDOW = 4096
_DEFAULT_WINDOW = 20
_LARGEST_WINDOW = 100
_PUBLISH_OVERHEAD_BYTES = 10
_READ_BATCH = 256
_PROBE_S = 3.0
_UNSUPPORTED_VERSION = 132
_PACKET_TOO_LARGE = 149

# Mosquitto answers a message over its message_size_limit with this code, which the standard
# forbids in a PUBACK. Left unknown, it would end the connection and hide the refusal.
ReasonCode.names[_PACKET_TOO_LARGE]["Packet too large"].append(PacketTypes.PUBACK)


class Outgoing(NamedTuple):
    topic: str
    payload: bytes
    qos: int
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
        mqtt5: bool,
    ) -> None:
        self.accepted: Connected | None = None
        self.failure: str | None = None
        self.needs_older_protocol = False
        self._settings = settings
        self._subscriptions = subscriptions
        self._offer = Connected(mqtt5, None, _DEFAULT_WINDOW)
        self._events: list[Event] = []
        self._in_flight: dict[int, Any] = {}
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
            client.will_set(will.topic, will.payload, qos=1, retain=True)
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

    def send(self, message: Outgoing) -> None:
        size = len(message.topic.encode()) + len(message.payload) + _PUBLISH_OVERHEAD_BYTES
        limit = self._offer.max_packet_bytes
        if limit is not None and size > limit:
            raise TooLargeError(
                f"a message of {size} bytes for {message.topic} exceeds the broker's limit of "
                f"{limit}; raise its max_packet_size"
            )
        if message.qos == 0:
            self._client.publish(message.topic, message.payload, 0, message.retain)
        else:
            self._waiting.append(message)
            self._fill_window()

    def exchange(self) -> list[Event]:
        """Read and write what can be without waiting, and keep the connection alive."""
        seen = -1
        while seen < len(self._events) < _READ_BATCH:
            seen = len(self._events)
            if self._client.loop_read() and self.failure is None:
                self.failure = "the connection was lost"
        self._fill_window()
        self._client.loop_write()
        self._client.loop_misc()
        events, self._events = self._events, []
        return events

    def close(self, goodbye: bool) -> None:
        """End the connection. Without a goodbye, the broker publishes the will."""
        if goodbye:
            self._client.disconnect()
        if stream := self._client.socket():
            stream.close()

    def _fill_window(self) -> None:
        while self._waiting and len(self._in_flight) < self._offer.window:
            topic, payload, qos, retain, tag = self._waiting.popleft()
            self._in_flight[self._client.publish(topic, payload, qos, retain).mid] = tag

    def _on_connect(
        self, _client: Client, _data: Any, _flags: Any, code: ReasonCode, offer: Properties | None
    ) -> None:
        if code.is_failure:
            self.needs_older_protocol = self._offer.mqtt5 and code.value == _UNSUPPORTED_VERSION
            self.failure = f"it refused the connection ({code}); check user, password and ACL"
            return
        self._offer = self._offer._replace(
            max_packet_bytes=getattr(offer, "MaximumPacketSize", None),
            window=min(getattr(offer, "ReceiveMaximum", _DEFAULT_WINDOW), _LARGEST_WINDOW),
        )
        if not self._subscriptions:
            self._accept(())
        elif self._offer.mqtt5:
            self._client.subscribe([(s.topic_filter, _options(s)) for s in self._subscriptions])
        else:
            self._client.subscribe([(s.topic_filter, 1) for s in self._subscriptions])

    def _on_subscribe(
        self, _client: Client, _data: Any, _mid: int, codes: list[ReasonCode], _properties: Any
    ) -> None:
        answers = zip(self._subscriptions, codes, strict=True)
        self._accept(tuple(asked.topic_filter for asked, code in answers if code.is_failure))

    def _accept(self, refused: tuple[str, ...]) -> None:
        self.accepted = self._offer._replace(refused=refused)
        self._events.append(self.accepted)

    def _on_disconnect(
        self, _client: Client, _data: Any, flags: Any, code: ReasonCode, _properties: Any
    ) -> None:
        if self.failure is not None:
            return
        if flags.is_disconnect_packet_from_server or code.getName() == "Keep alive timeout":
            self.failure = f"the connection ended ({code})"
        elif self.accepted:
            self.failure = "the connection was lost"
        else:
            # Some 3.1.1 brokers hang up on version 5 where they should refuse it.
            self.needs_older_protocol = self._offer.mqtt5
            doubt = "the client certificate" if self._settings.uses_tls else "port and mqtts://"
            self.failure = f"it hung up; check {doubt}"

    def _on_publish(
        self, _client: Client, _data: Any, mid: int, code: ReasonCode, _properties: Any
    ) -> None:
        tag = self._in_flight.pop(mid, None)
        if tag is not None:
            self._events.append(Acknowledged(tag, str(code) if code.is_failure else None))

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._events.append(Message(message.topic, bytes(message.payload), bool(message.retain)))

    def _on_live_message(self, client: Client, data: Any, message: MQTTMessage) -> None:
        if not message.retain:
            self._on_message(client, data, message)


def refuses_mqtt5(settings: BrokerSettings, client_id: str) -> bool:
    """Ask with an empty greeting: amqtt misreads a full one, and waits for more for ever."""
    anonymous = replace(settings, username=None, password=None)
    probe = Connection(anonymous, f"{client_id}-probe", (), None, mqtt5=True)
    try:
        with selectors.DefaultSelector() as selector:
            selector.register(probe.open(bare=True), selectors.EVENT_READ)
            while not (probe.accepted or probe.failure) and selector.select(_PROBE_S):
                probe.exchange()
    except OSError:
        return False
    finally:
        probe.close(goodbye=True)
    return probe.needs_older_protocol


def _options(subscription: Subscription) -> SubscribeOptions:
    if subscription.retained:
        return SubscribeOptions(qos=1)
    return SubscribeOptions(
        qos=1, retainAsPublished=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND
    )
