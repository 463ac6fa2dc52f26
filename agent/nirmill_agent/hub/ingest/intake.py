"""Checks each message, and hands it to its station's account."""

import logging
import sqlite3
from typing import Any

from nirmill_agent.hub.ingest.station_sync import Account
from nirmill_agent.mqtt import Message, Subscription
from nirmill_agent.protocol.commands import Reply
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import MessageError, Topic, decode, parse_time

log = logging.getLogger(__name__)

_SHAPES: dict[str, type] = {
    "result": Result,
    "spectrum": Spectrum,
    "event": Event,
    "health": Health,
    "status": Status,
    "reply": Reply,
}
SUBSCRIPTIONS = [
    Subscription(str(Topic("+", "+", kind, "+" if kind == "reply" else None))) for kind in _SHAPES
]
_LOGGED_FAULTS = 20
# Wide enough for any wrong clock, and clear of the calendar's ends, where sums overflow.
_YEARS = range(1900, 9000)


class Intake:
    """Holds the accounts. After a rollback they are ahead of the database: make a new one."""

    def __init__(self, database: sqlite3.Connection, consumer: str) -> None:
        self._database = database
        self.consumer = consumer
        self._faults = 0
        self.accounts = {
            (site, station): Account(database, site, station, consumer)
            for site, station in database.execute("SELECT site, station FROM stations").fetchall()
        }

    def take(self, message: Message) -> tuple[Account, bool] | None:
        """Store a message or count it as malformed; return its account, and if that came online."""
        try:
            topic = Topic.parse(message.topic)
            if not message.payload and topic.kind in ("status", "health"):
                self._retire(topic)
                return None
            return self._store(topic, _checked(topic, message.payload), message.retained)
        except (ValueError, OverflowError) as error:
            self._count_fault(f"{message.topic!r:.200}: {error!s:.300}")
            return None

    def _store(self, topic: Topic, body: Any, retained: bool) -> tuple[Account, bool]:
        if topic[:2] not in self.accounts:
            self.accounts[topic[:2]] = Account(self._database, *topic[:2], self.consumer)
        account = self.accounts[topic[:2]]
        match topic.kind:
            case "result":
                account.take_result(body)
            case "spectrum":
                account.take_spectrum(body)
            case "event":
                account.take_event(body)
            case "health":
                account.take_health(body, retained)
            case "status":
                account.take_status(body)
            case "reply":
                account.take_reply(body)
        return account, topic.kind == "status" and body["status"] == "online"

    def _retire(self, topic: Topic) -> None:
        """Someone cleared a station's retained state: it leaves the fleet; its results stay."""
        self._database.execute("DELETE FROM stations WHERE site = ? AND station = ?", topic[:2])

    def _count_fault(self, fault: str) -> None:
        self._database.execute(
            "UPDATE hub SET malformed = malformed + 1, last_malformed = ?", (fault,)
        )
        self._faults += 1
        if self._faults <= _LOGGED_FAULTS:
            log.warning("skipped a message on %s", fault)


def _checked(topic: Topic, payload: bytes) -> Any:
    if topic.kind not in _SHAPES:
        raise MessageError("the hub takes no such messages")
    body: Any = decode(payload, _SHAPES[topic.kind])
    # The broker's ACL confines a station to its topics; this confines it to its own name.
    if topic.kind != "reply" and (body["site"], body["station"]) != topic[:2]:
        raise MessageError("it names another station than its topic does")
    if "time" in body and parse_time(body["time"]).year not in _YEARS:
        raise MessageError(f"no clock shows {body['time']}")
    return body
