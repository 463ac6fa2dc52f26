"""Pushes a change to a station, or takes it back, and starts over if the station is interrupted."""

import time
from dataclasses import replace
from typing import Literal, NamedTuple

from nirmill_agent.mqtt import TooLargeError
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.rollout.fleet import Fleet, NoAnswerError
from nirmill_agent.mqtt.rollout.order import Order, manifest_for
from nirmill_agent.protocol.commands import Reply
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.push import Manifest
from nirmill_agent.protocol.signatures.signing import sign
from nirmill_agent.protocol.wire import parse_time
from nirmill_drivers.errors import InputError, NirmillError

_LARGEST_CHUNK = 192 << 10
_SMALLEST_CHUNK = 256
_FIRST_SIGHT_S = 5.0
_HEARTBEAT_S = 10.0
_CHUNK_S = 15.0
_MAX_ATTEMPTS = 12
# Health is not signed. This bound leaves room for later pushes, whatever it claims.
_LARGEST_COUNTER = 2**52


class Outcome(NamedTuple):
    """A station that is ``unreachable`` may or may not have switched; its status tells."""

    station: str
    outcome: Literal["active", "refused", "unconfirmed", "unreachable"]
    model: str | None
    detail: str
    version: str | None = None


class Delivery:
    """Takes one order to one station, and starts over if the station is interrupted."""

    def __init__(self, fleet: Fleet, address: Address, order: Order) -> None:
        self._fleet = fleet
        self._address = address
        self._order = order
        self._chunk_bytes = _LARGEST_CHUNK
        self._manifest: Manifest | None = None
        #: After an ``unconfirmed`` outcome, the order that agrees to what the station asked.
        self.agreed: Order | None = None

    def run(self) -> Outcome:
        station = str(self._address)
        try:
            reply = self._persist()
        except NoAnswerError as error:
            return Outcome(station, "unreachable", None, str(error))
        except NirmillError as error:
            return Outcome(station, "refused", None, str(error))
        if reply["ok"]:
            model, version = map(reply["data"].get, ("model", "version"))
            return Outcome(station, "active", model, reply["message"], version)
        if not (question := reply["data"].get("needs_confirmation")):
            return Outcome(station, "refused", None, reply["message"])
        if question == "accept_change":
            self.agreed = replace(self._order, accept_change=True)
        else:
            self.agreed = replace(self._order, replace_own=True)
        return Outcome(station, "unconfirmed", None, reply["message"])

    def _persist(self) -> Reply:
        terms = self._fleet.link.connected
        # Where nothing is retained, a station shows only with its next heartbeat.
        first_sight_s = _FIRST_SIGHT_S + (0 if terms and terms.retains else _HEARTBEAT_S)
        wait_s = min(self._order.wait_s, first_sight_s)
        if self._order.rules is not None:
            # New rules are meant for every station, so wait in full for one that is only offline.
            wait_s = self._order.wait_s if self._fleet.knows(self._address, wait_s) else 0
        health = self._fleet.health(self._address, wait_s)
        for _ in range(_MAX_ATTEMPTS):
            try:
                reply = self._attempt(health)
                if not reply["data"].get("interrupted"):
                    return reply
            except NoAnswerError:
                # An MQTT 3.1.1 broker drops what is too large for it without a word.
                self._chunk_bytes = max(self._chunk_bytes // 2, _SMALLEST_CHUNK)
            time.sleep(0.2)
            health = self._fleet.health(self._address, self._order.wait_s)
        raise NoAnswerError("transfer_broke_off", "the transfer kept breaking off")

    def _attempt(self, health: Health) -> Reply:
        # The first choice of slot and model holds, or a repeated rollback would go back twice.
        manifest = self._manifest = self._manifest or manifest_for(
            self._address, self._order, health
        )
        manifest["counter"] = _next_counter(health, manifest["counter"])
        signed = sign(manifest, self._order.key)
        reply = self._fleet.ask(
            self._address, "push", manifest=signed["manifest"], signature=signed["signature"]
        )
        files = self._order.files
        while reply["ok"] and "received" in reply["data"]:
            content = files.get(reply["data"].get("sha256", manifest.get("sha256", "")), b"")
            reply = self._send_chunk(content, reply["data"]["received"], manifest)
        return reply

    def _send_chunk(self, content: bytes, offset: int, manifest: Manifest) -> Reply:
        self._chunk_bytes = max(self._fleet.fitting(self._chunk_bytes), _SMALLEST_CHUNK)
        while True:
            end = offset + self._chunk_bytes
            is_last = end >= len(content)
            try:
                return self._fleet.ask(
                    self._address,
                    "chunk",
                    # After the last one, the station loads and tests the model.
                    timeout_s=_CHUNK_S * (8 if is_last else 1),
                    counter=manifest["counter"],
                    offset=offset,
                    data=content[offset:end],
                    last=is_last,
                )
            except TooLargeError:
                # Mosquitto does not announce its message_size_limit.
                if self._chunk_bytes <= _SMALLEST_CHUNK:
                    raise
                self._chunk_bytes //= 2


def _next_counter(health: Health, own_last: int) -> int:
    """Count in milliseconds, so that several workstations need no shared state.

    The earlier of the two clocks counts. If a wrong clock left the counter in the future, it
    rises by one with each push, so that nobody is locked out.
    """
    last = max(health["push_counter"], own_last)
    if last > _LARGEST_COUNTER:
        raise InputError(
            "bad_push_counter", "the station reports an impossible push counter, {last}", last=last
        )
    now_s = min(time.time(), parse_time(health["time"]).timestamp())
    return max(int(now_s * 1000), last + 1)
