"""What a link is asked for, and what it reports."""

from typing import Any, NamedTuple, TypeAlias

from nirmill_drivers.errors import NirmillError

#: The `Acknowledged.refusal` for a message over a limit that the broker did not announce.
PACKET_TOO_LARGE = "Packet too large"


class BrokerError(NirmillError):
    """The broker cannot be reached, or turns us away."""


class TooLargeError(BrokerError):
    """A message exceeds the packet size that the broker announced. It was not sent."""


class Subscription(NamedTuple):
    """With ``retained=False``, messages that were published as retained are dropped.

    MQTT 3.1.1 reveals that flag only on stored messages, not on live ones.
    """

    topic_filter: str
    retained: bool = True


class Will(NamedTuple):
    """What the broker publishes, retained, if the connection ends without a goodbye."""

    topic: str
    payload: bytes | str


class Connected(NamedTuple):
    """The link is up and its subscriptions are in force, except those ``refused``."""

    mqtt5: bool
    max_packet_bytes: int | None
    window: int
    refused: tuple[str, ...] = ()
    retains: bool = True


class Disconnected(NamedTuple):
    """A connection ended or an attempt failed. Unacknowledged messages are forgotten."""

    reason: str


class Acknowledged(NamedTuple):
    """The broker answered a tagged message. A message that is held back has a ``refusal`` too."""

    tag: Any
    refusal: str | None = None
    topic: str = ""


class Message(NamedTuple):
    """``retained`` marks a message that the broker had stored before we subscribed."""

    topic: str
    payload: bytes
    retained: bool = False


Event: TypeAlias = Connected | Disconnected | Acknowledged | Message
