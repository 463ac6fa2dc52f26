"""Pushes a model to a station, or takes it back, and starts over if the station is interrupted."""

import time
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from nirmill_agent.model.archive import sha256
from nirmill_agent.mqtt import TooLargeError
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.rollout.fleet import Fleet, NoAnswerError
from nirmill_agent.protocol.commands import Reply
from nirmill_agent.protocol.health import IDENTIFY, ActiveModel, Health
from nirmill_agent.protocol.push import Manifest
from nirmill_agent.protocol.signatures.signing import sign
from nirmill_agent.protocol.wire import parse_time
from nirmill_drivers.audience import option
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


@dataclass(frozen=True)
class Order:
    """A model's file and the names of its outputs; or, without ``content``, a rollback."""

    key: Ed25519PrivateKey
    content: bytes | None
    outputs: frozenset[str] = frozenset()
    product: str | None = None
    slot: str | None = None
    replace_own: bool = False
    accept_change: bool = False
    wait_s: float = 30.0


class Delivery:
    def __init__(self, fleet: Fleet, address: Address, order: Order) -> None:
        self._fleet = fleet
        self._address = address
        self._order = order
        self._chunk_bytes = _LARGEST_CHUNK
        self._manifest: Manifest | None = None
        #: After an ``unconfirmed`` outcome, the order that agrees to what the station asked.
        self.agreed: Order | None = None

    def run(self) -> Outcome:
        try:
            reply = self._persist()
        except NoAnswerError as error:
            return Outcome(str(self._address), "unreachable", None, str(error))
        except NirmillError as error:
            return Outcome(str(self._address), "refused", None, str(error))
        if reply["ok"]:
            return Outcome(
                str(self._address), "active", reply["data"].get("model"), reply["message"]
            )
        is_open = reply["data"].get("needs_confirmation")
        if is_open == "accept_change":
            self.agreed = replace(self._order, accept_change=True)
        elif is_open:
            self.agreed = replace(self._order, replace_own=True)
        outcome: Literal["unconfirmed", "refused"] = "unconfirmed" if is_open else "refused"
        return Outcome(str(self._address), outcome, None, reply["message"])

    def _persist(self) -> Reply:
        terms = self._fleet.link.connected
        first_sight_s = _FIRST_SIGHT_S + (0 if terms and terms.retains else _HEARTBEAT_S)
        health = self._fleet.health(self._address, min(self._order.wait_s, first_sight_s))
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
        manifest = self._manifest = self._manifest or self._first_manifest(health)
        manifest["counter"] = _next_counter(health, manifest["counter"])
        signed = sign(manifest, self._order.key)
        reply = self._fleet.ask(
            self._address, "push", manifest=signed["manifest"], signature=signed["signature"]
        )
        while self._order.content is not None and reply["ok"] and "received" in reply["data"]:
            reply = self._send_chunk(self._order.content, reply["data"]["received"], manifest)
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

    def _first_manifest(self, health: Health) -> Manifest:
        content = self._order.content
        product, slot = self._choose_slot(health)
        return Manifest(
            site=self._address.site,
            station=self._address.station,
            product=product,
            slot=slot["slot"],
            sha256=str(slot.get("previous")) if content is None else sha256(content),
            size=len(content or b""),
            counter=0,
            rollback=content is None,
            replace_own=self._order.replace_own,
            accept_change=self._order.accept_change,
        )

    def _choose_slot(self, health: Health) -> tuple[str, ActiveModel]:
        """Take the one slot that fits what was asked for; never guess among several."""
        order = self._order
        slots = [(name, slot) for name, it in health["products"].items() for slot in it["models"]]
        if "identify" in health:
            slots.append((IDENTIFY, health["identify"]))
        fitting = [
            (name, slot)
            for name, slot in slots
            if order.product in (None, name) and order.slot in (None, slot["slot"])
        ]
        if fitting and order.content is None:
            fitting = [(name, slot) for name, slot in fitting if slot.get("previous")]
            if not fitting:
                raise InputError("no_earlier_model", "there is no earlier model to go back to")
        elif order.slot is None:
            fitting = [pair for pair in fitting if order.outputs & set(pair[1]["targets"])]
        if len(fitting) != 1:
            choices = (
                f"{option('product', name)} {option('slot', slot['slot'])}"
                for name, slot in fitting or slots
            )
            raise InputError(
                "slot_needed",
                "say which model to replace: {choices}",
                choices=", or ".join(choices),
            )
        dropped = set(fitting[0][1]["targets"]) - order.outputs
        if dropped and order.content is not None and order.slot is None:
            raise InputError(
                "values_dropped",
                "the station would no longer give {dropped}; "
                "train the model with every target, or agree with {slot_option}",
                dropped=", ".join(sorted(dropped)),
                slot_option=option("slot", fitting[0][1]["slot"]),
            )
        return fitting[0]


def _next_counter(health: Health, own_last: int) -> int:
    """Count in milliseconds, so that several workstations need no shared state.

    The earlier of the two clocks counts. A counter that a wrong clock left in the future is
    followed one by one, so that it locks nobody out.
    """
    last = max(health["push_counter"], own_last)
    if last > _LARGEST_COUNTER:
        raise InputError(
            "bad_push_counter", "the station reports an impossible push counter, {last}", last=last
        )
    now_s = min(time.time(), parse_time(health["time"]).timestamp())
    return max(int(now_s * 1000), last + 1)
