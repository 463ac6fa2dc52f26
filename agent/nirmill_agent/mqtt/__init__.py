"""The one way in which stations, the hub and commands reach an MQTT broker."""

from nirmill_agent.mqtt.events import (
    Acknowledged,
    BrokerError,
    Connected,
    Disconnected,
    Event,
    Message,
    Subscription,
    TooLargeError,
    Will,
)
from nirmill_agent.mqtt.link import Link
from nirmill_agent.mqtt.settings import BrokerSettings, is_loopback, read_secret

__all__ = [
    "Acknowledged",
    "BrokerError",
    "BrokerSettings",
    "Connected",
    "Disconnected",
    "Event",
    "Link",
    "Message",
    "Subscription",
    "TooLargeError",
    "Will",
    "is_loopback",
    "read_secret",
]
