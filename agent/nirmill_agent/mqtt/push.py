"""The sender's side of a push or rollback: the order, its manifest, and its delivery."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from nirmill_agent.model.archive import sha256
from nirmill_agent.mqtt import TooLargeError
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.fleet import Fleet, NoAnswerError
from nirmill_agent.protocol.commands import Manifest, ModelFile, Reply
from nirmill_agent.protocol.health import FIRST_SLOT, IDENTIFY, ActiveModel, Health
from nirmill_agent.protocol.signing import sign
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


@dataclass(frozen=True)
class Order:
    """What is to change. With neither ``content`` nor ``rules``, it is a rollback.

    Attributes
    ----------
    content, outputs : one model's file, and the names of its outputs
    rules : a product's table
    models, models_of : with ``rules``, all its model files by slot, or the product that has them
    replace_own, accept_change : agreement to the two questions that a station may ask
    """

    key: Ed25519PrivateKey
    content: bytes | None = None
    outputs: frozenset[str] = frozenset()
    product: str | None = None
    slot: str | None = None
    rules: dict[str, Any] | None = None
    models: Mapping[str, bytes] | None = None
    models_of: str | None = None
    replace_own: bool = False
    accept_change: bool = False
    wait_s: float = 30.0
    by: str = ""
    why: str = ""

    @property
    def is_rollback(self) -> bool:
        return self.content is None and self.rules is None

    @property
    def files(self) -> dict[str, bytes]:
        contents = (self.content, *(self.models or {}).values())
        return {sha256(content): content for content in contents if content is not None}


def manifest_for(address: Address, order: Order, health: Health) -> Manifest:
    manifest = Manifest(
        site=address.site,
        station=address.station,
        product=order.product or "",
        counter=0,
        rollback=order.is_rollback,
        replace_own=order.replace_own,
        accept_change=order.accept_change,
    )
    if order.by:
        manifest["by"] = order.by
    if order.why:
        manifest["why"] = order.why
    if order.rules is not None:
        # Release 0.2.0 reports no definitions, and takes only models.
        if not all("definition" in product for product in health["products"].values()):
            raise InputError("push_needs_upgrade", "to take a product's rules, upgrade the station")
        manifest["rules"] = order.rules
        if order.models_of:
            manifest["models_of"] = order.models_of
        if order.models is not None:
            manifest["models"] = {
                slot: ModelFile(sha256=sha256(content), size=len(content))
                for slot, content in order.models.items()
            }
    elif order.content is not None:
        manifest["product"], manifest["slot"] = _slot_for(order, health)
        manifest["sha256"], manifest["size"] = sha256(order.content), len(order.content)
    else:
        _aim_rollback(manifest, order, health)
    return manifest


def _slots(
    health: Health, product: str | None = None, slot: str | None = None
) -> dict[tuple[str, str], ActiveModel]:
    """Return a station's models by product and slot: all, or those that are asked for."""
    models = {name: it["models"] for name, it in health["products"].items()}
    models |= {IDENTIFY: [health["identify"]]} if "identify" in health else {}
    return {
        (name, model["slot"]): model
        for name, own in models.items()
        for model in own
        if product in (None, name) and slot in (None, model["slot"])
    }


def _slot_for(order: Order, health: Health) -> tuple[str, str]:
    """Take the one slot that fits what was asked for; never guess among several."""
    slots = _slots(health, order.product, order.slot)
    fitting = [key for key, it in slots.items() if order.slot or order.outputs & set(it["targets"])]
    fitting += [
        (name, order.slot or FIRST_SLOT)
        for name, product in health["products"].items()
        if not product["models"] and order.product in (None, name)
    ]
    chosen = _only(fitting, health)
    dropped = set(slots[chosen]["targets"]) - order.outputs if chosen in slots else ()
    if dropped and order.slot is None:
        raise InputError(
            "values_dropped",
            "the station would no longer give {dropped}; "
            "train the model with every target, or agree with {slot_option}",
            dropped=", ".join(sorted(dropped)),
            slot_option=option("slot", chosen[1]),
        )
    return chosen


def _aim_rollback(manifest: Manifest, order: Order, health: Health) -> None:
    """Undo a product's last push or, where a slot is named, that slot's."""
    whole = {
        name: it["definition"]
        for name, it in health["products"].items()
        if "definition" in it and order.product in (None, name) and order.slot is None
    }
    slots = {
        key: it
        for key, it in _slots(health, order.product, order.slot).items()
        if key[0] not in whole
    }
    fitting = [(name, "") for name, it in whole.items() if "previous" in it]
    fitting += [key for key, it in slots.items() if it.get("previous")]
    if not fitting and (whole or slots):
        raise InputError("no_earlier_version", "there is no earlier model or version to go back to")
    manifest["product"], slot = chosen = _only(fitting, health)
    if chosen in slots:
        manifest["slot"], manifest["size"] = slot, 0
        manifest["sha256"] = str(slots[chosen]["previous"])
    else:
        manifest["version"] = whole[chosen[0]]["previous"]


def _only(fitting: list[tuple[str, str]], health: Health) -> tuple[str, str]:
    if len(fitting) != 1:
        choices = (
            option("product", name) + (f" {option('slot', slot)}" if slot else "")
            for name, slot in fitting or _slots(health)
        )
        raise InputError(
            "slot_needed",
            "say which model to replace: {choices}",
            choices=", or ".join(choices) or "there is none; push a product first",
        )
    return fitting[0]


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
