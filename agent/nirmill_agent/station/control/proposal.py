"""What a signed manifest would make of a product's versions."""

from collections.abc import Collection
from datetime import datetime

from nirmill_agent.codes import MAX_PRODUCT_LENGTH, plain_text, product_named
from nirmill_agent.model.runtime import MAX_MODEL_BYTES
from nirmill_agent.protocol.commands import Manifest
from nirmill_agent.protocol.health import IDENTIFY
from nirmill_agent.results.rules import Definition, Rules
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.versions import History, version_of
from nirmill_agent.station.lots.pit import AUTOMATIC
from nirmill_drivers.errors import InputError
from nirmill_drivers.options import parse_options


def history_after(catalog: Catalog, manifest: Manifest, signer: str) -> History:
    name = manifest["product"]
    history = catalog.histories.get(name, History(None))
    if "slot" in manifest:
        _require_slot(history.present, manifest)
    elif catalog.is_identifier(name):
        raise InputError("identifier_has_no_rules", "identify is a model, and no product")
    if manifest["rollback"]:
        verb, steps = "rolled back", _rolled_back(history, manifest)
    else:
        _require_name(name, catalog.definitions)
        verb, steps = "pushed", [*history.pushed, _changed(catalog, history.present, manifest)]
    said = {"by": manifest.get("by"), "why": manifest.get("why")}
    author = {key: plain_text(text, key) for key, text in said.items() if text}
    how = f"{verb} on {datetime.now().astimezone():%Y-%m-%d %H:%M %Z} with key {signer}"
    how += f" by {author['by']}" if "by" in author else ""
    how += f": {author['why']}" if "why" in author else ""
    return history.after(steps, how, **author)


def files_of(manifest: Manifest) -> dict[str, int]:
    """The size of each model that comes with it, by its SHA-256."""
    sizes = {it["sha256"]: it["size"] for it in manifest.get("models", {}).values()}
    if "slot" in manifest and not manifest["rollback"]:
        sizes[manifest["sha256"]] = manifest["size"]
    if sum(sizes.values()) > MAX_MODEL_BYTES:
        raise InputError(
            "push_too_large",
            "the models are larger than {most_mib} MiB",
            most_mib=MAX_MODEL_BYTES >> 20,
        )
    return sizes


def _require_slot(present: Definition | None, manifest: Manifest) -> None:
    """The slot must exist, unless the product collects: its first model makes the slot."""
    is_whole = "sha256" in manifest and "size" in manifest
    if not (is_whole and present and (manifest["slot"] in present.digests or present.collects)):
        raise InputError(
            "no_such_slot",
            "the station has no slot {slot} in a product {product}",
            slot=manifest["slot"],
            product=manifest["product"],
        )


def _require_name(name: str, known: Collection[str]) -> None:
    """Operators and barcodes may spell a product in any case."""
    taken = {each.casefold() for each in (*known, AUTOMATIC, IDENTIFY)}
    if name not in known and (
        name.casefold() in taken or plain_text(name, "a product's name", MAX_PRODUCT_LENGTH) != name
    ):
        raise InputError(
            "bad_product_name", "{name!r} is taken, or has stray spaces; rename it", name=name
        )


def _changed(catalog: Catalog, present: Definition | None, manifest: Manifest) -> Definition:
    rules, models = present or Rules(), present.digests if present else {}
    if "rules" in manifest:
        rules = parse_options(Rules, manifest["rules"], f"products.{manifest['product']}")
    if "models" in manifest:
        models = {slot: file["sha256"] for slot, file in manifest["models"].items()}
    if "models_of" in manifest:
        models = catalog.products[product_named(manifest["models_of"], catalog.products)].digests
    if "slot" in manifest:
        models = models | {manifest["slot"]: manifest["sha256"]}
    return Definition.of(rules, models)


def _rolled_back(history: History, manifest: Manifest) -> list[Definition]:
    """A rollback names its target, so that a repeated one cannot go back twice."""
    present = history.present
    if present and (slot := manifest.get("slot")) is not None:
        if manifest["sha256"] == present.digests.get(slot):
            return history.pushed
        if manifest["sha256"] == history.previous_model(slot):
            return history.without_model(slot)
    elif "version" in manifest:
        for steps in (history.pushed, history.pushed[:-1]):
            if manifest["version"] == version_of(History(history.own, steps).present):
                return steps
    raise InputError(
        "not_the_previous_version",
        "that is not the one before the active one; roll back again",
    )
