"""What is to change on stations, and the manifest that this comes to on each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from nirmill_agent.model.archive import sha256
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.protocol.health import FIRST_SLOT, IDENTIFY, ActiveModel, Health
from nirmill_agent.protocol.push import Manifest, ModelFile
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError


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
