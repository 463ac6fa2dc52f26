"""Hands records to the broker: live ones at once, history in the room that is left."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nirmill_agent.mqtt import Acknowledged, Connected, Link, TooLargeError
from nirmill_agent.mqtt.limits import family
from nirmill_agent.protocol.wire import Topic, encode
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.journal.backlog import Backlog
from nirmill_agent.station.journal.journal import Journal, Record
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.problems import Problem

# A result, its spectrum and `latest` must never wait behind history.
_ROOM_FOR_LIVE = 3
# On a stalled link, further live records wait in the journal instead of in memory.
_MAX_IN_FLIGHT = 200
_RETRY_REFUSED_S = 60.0
_PACE_TICK_S = 0.02


@dataclass(eq=False)
class _Flight:
    """A record whose messages the broker has not all answered yet."""

    record: Record
    unanswered: int
    refused: bool = False


class Publisher:
    def __init__(self, link: Link, journal: Journal, backlog: Backlog, alarms: Alarms) -> None:
        self._link = link
        self._journal = journal
        self._backlog = backlog
        self._alarms = alarms
        self._terms: Connected | None = None
        self._flights: set[_Flight] = set()
        #: The last refusal in each family of topics.
        self._refusals: dict[str, str] = {}
        self._latest_is_due = False
        self._wake = asyncio.Event()

    def connected(self, terms: Connected) -> None:
        self._terms = terms
        self._latest_is_due = True
        self._backlog.restart()
        self._backlog.retry_refused()
        self.wake()

    def disconnected(self) -> None:
        self._flights, self._terms = set(), None

    def acknowledged(self, answer: Acknowledged) -> None:
        flight = answer.tag
        if flight in self._flights:
            flight.unanswered -= 1
            flight.refused |= bool(answer.refusal)
            if flight.unanswered == 0:
                self._flights.remove(flight)
                self._backlog.answered(flight.record, flight.refused)
            self.wake()
        if answer.refusal or self._refusals:
            self._review_refusals(answer)

    def _review_refusals(self, answer: Acknowledged) -> None:
        """Keep the alarm for a record's topic until every refused record has been taken."""
        if answer.refusal:
            self._refusals[family(answer.topic)] = f"{answer.topic} ({answer.refusal})"
        elif not isinstance(flight := answer.tag, _Flight):
            self._refusals.pop(family(answer.topic), None)
        elif not (flight.unanswered or self._backlog.has_refused):
            for kind, message in flight.record.messages.items():
                self._refusals.pop(topic_of(message, kind), None)
        listed = ", ".join(self._refusals.values())
        refused = Problem(
            "records_refused",
            "the broker refuses {topics}; "
            "records stay in the journal and are tried again; check its ACL and size limits",
            topics=listed,
        )
        self._alarms.set("refused", refused if listed else None)

    def committed(self, record: Record) -> None:
        """Publish a record that has just reached the journal."""
        is_live = self._terms is not None and len(self._flights) < _MAX_IN_FLIGHT
        self._backlog.committed(record, is_sent=is_live)
        if is_live:
            self._send(record)
        result = record.messages.get("result")
        if result and result["kind"] == "sample" and not result.get("history"):
            self._latest_is_due = not is_live
            if is_live:
                self.announce("latest", result, retain=True)

    def announce(
        self, kind: str, message: Mapping[str, Any], name: str | None = None, retain: bool = False
    ) -> None:
        """Publish a message that the journal does not keep. If it is lost, it is not sent again."""
        topic = topic_of(self._journal.origin, kind, name)
        try:
            self._link.publish(topic, encode(message), retain=retain, tag=kind)
        except TooLargeError as error:
            self._alarms.set("too_large", error)

    def wake(self) -> None:
        self._wake.set()

    async def send_history(self) -> None:
        retry_at = time.monotonic() + _RETRY_REFUSED_S
        while True:
            self._wake.clear()
            if time.monotonic() > retry_at:
                retry_at = time.monotonic() + _RETRY_REFUSED_S
                self._backlog.retry_refused()
            with suppress(StorageError):
                self._fill_window()
            is_busy = self._terms is not None and self._backlog.has_queued
            timer = asyncio.get_running_loop().call_later(_PACE_TICK_S if is_busy else 1, self.wake)
            await self._wake.wait()
            timer.cancel()

    def _fill_window(self) -> None:
        if self._terms is None:
            return
        if self._latest_is_due and self._link.room:
            if latest := self._journal.latest():
                self.announce("latest", latest.message, retain=True)
            self._latest_is_due = False
        needed = min(self._terms.window, _ROOM_FOR_LIVE + 2)
        for _ in range(self._terms.window):
            if self._link.room < needed or not (record := self._backlog.next_record()):
                return
            self._send(record)

    def _send(self, record: Record) -> None:
        flight = _Flight(record, unanswered=len(record.messages))
        self._flights.add(flight)
        if record.stream == "results":
            self._journal.store.mark.sent(record.journal, record.number)
        for kind, message in record.messages.items():
            topic = topic_of(message, kind)
            try:
                self._link.publish(topic, encode(message), tag=flight)
            except TooLargeError as error:
                refusal = Acknowledged(flight, str(error), topic)
                asyncio.get_running_loop().call_soon(self.acknowledged, refusal)


def topic_of(origin: Mapping[str, Any], kind: str, name: str | None = None) -> str:
    return str(Topic(origin["site"], origin["station"], kind, name))
