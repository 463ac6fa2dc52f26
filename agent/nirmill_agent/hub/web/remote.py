"""Carries an operator's command to a station, and its reply back."""

import asyncio
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

from nirmill_agent.hub.web import wording
from nirmill_agent.hub.web.fleet import Station
from nirmill_agent.mqtt import Acknowledged, BrokerSettings, Event, Link, Message, Subscription
from nirmill_agent.protocol.command_table import COMMANDS
from nirmill_agent.protocol.commands import (
    Reply,
    new_command,
)
from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.wire import MessageError, Topic, decode, encode

# A scan that starts long after the button was pressed may meet another sample.
_EXPIRY_S = 25.0
_REPLY_S = 90.0


class Answer(NamedTuple):
    ok: bool
    message: str


class Remote:
    def __init__(self, broker: BrokerSettings) -> None:
        self._awaited: dict[str, Future[Answer]] = {}
        replies = Subscription(str(Topic("+", "+", "reply", "+")), retained=False)
        self.link = Link(broker, "nirmill-dashboard", self._on_event, [replies])

    async def ask(self, station: Station, name: str, arguments: dict[str, Any]) -> Answer:
        if station.why_no_commands:
            return Answer(False, station.why_no_commands)
        command = arguments | new_command(station.health, _EXPIRY_S)
        try:
            payload = encode(decode(encode(command), COMMANDS[name].shape))
        except MessageError:
            return Answer(False, "Fill in each field, with at most 256 characters.")
        reply_topic = str(Topic(station.site, station.name, "reply", command["id"]))
        answer = self._awaited[reply_topic] = Future()
        try:
            topic = str(Topic(station.site, station.name, "cmd", name))
            if not self.link.publish(topic, payload, tag=reply_topic):
                return Answer(False, "The hub has no connection to the broker. Nothing was sent.")
            return await asyncio.wait_for(asyncio.wrap_future(answer), _REPLY_S)
        except TimeoutError:
            return Answer(False, "The station did not answer. Check its latest result and alarms.")
        finally:
            del self._awaited[reply_topic]

    def _on_event(self, event: Event) -> None:
        # Replies to others are not awaited, and one that comes late or twice is no fault.
        with suppress(KeyError, MessageError, InvalidStateError):
            if isinstance(event, Message):
                awaited = self._awaited[event.topic]
                reply = decode(event.payload, Reply)
                awaited.set_result(Answer(reply["ok"], _said(reply)))
            elif isinstance(event, Acknowledged) and event.refusal:
                refusal = f"The broker refused the command ({event.refusal}). Check its ACL."
                self._awaited[event.tag].set_result(Answer(False, refusal))


def _said(reply: Reply) -> str:
    """The station calls any usable scan "ok", which an operator could take for a pass."""
    if "result" in reply["data"]:
        result = decode(encode(reply["data"]["result"]), Result)
        if result.get("kind") != "check":
            return f"Scanned {result['sample'] or 'the sample'}: {wording.overall(result).word}."
    return wording.sentence(reply["message"])
