"""What a station asks before it takes a version that gives up a model or changes its answers."""

import asyncio
from collections.abc import Mapping

from nirmill_agent.model import Model
from nirmill_agent.protocol.push import Manifest
from nirmill_agent.results.definition import Definition
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.succession import changes_of_terms, disagreements
from nirmill_agent.station.control.answers import RefusalError
from nirmill_agent.station.parts import Parts
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

_SCANS_COMPARED = 50


def require_consent(catalog: Catalog, manifest: Manifest, new: Definition | None) -> None:
    for model in _leaving(catalog, manifest["product"], new).values():
        if (steps := model.card["provenance"]) and not manifest["replace_own"]:
            raise RefusalError(
                Problem(
                    "own_model",
                    "model {id} is this unit's own (made by {step}); "
                    "replacing it needs your agreement",
                    id=model.id,
                    step=steps[-1].get("kind"),
                ),
                needs_confirmation=True,
            )


async def require_agreement(
    parts: Parts, manifest: Manifest, new: Definition, models: Mapping[str, Model]
) -> None:
    """Refuse a version that would change the meaning of results, unless that was agreed to."""
    catalog, name, is_rollback = parts.catalog, manifest["product"], manifest["rollback"]
    if not (leaving := _leaving(catalog, name, new)):
        return
    old, doubts = catalog.definitions[name], []
    pairs = [
        (before, models[digest])
        for was, before in leaving.items()
        for slot, digest in new.digests.items()
        if slot == was or set(before.outputs) & set(models[digest].outputs)
    ]
    for change in (it for pair in pairs for it in changes_of_terms(*pair, new.inputs)):
        if change.was_stated and old.table == new.table and not is_rollback:
            raise InputError(
                "push_changes_terms",
                "{text}; train it with the same, or push the model together with new limits",
                text=change.text,
            )
        doubts.append(change.text)
    if manifest.get("accept_change", manifest["replace_own"]):
        return
    # A rollback is the way out of a bad push, whose answers are meant to change.
    if not is_rollback:
        lost = {it for model in leaving.values() for it in model.outputs}
        lost -= {it for model in models.values() for it in model.outputs}
        if lost and "slot" not in manifest:
            doubts.append(f"the station would no longer give {', '.join(sorted(lost))}")
        served = catalog.products if catalog.is_identifier(name) else [name]
        scans = [scan for it in served for scan in parts.journal.recent_scans(it, _SCANS_COMPARED)]
        serial = parts.optics.instrument.serial
        for pair in pairs:
            doubts += await asyncio.to_thread(disagreements, *pair, scans, serial)
    if doubts:
        raise RefusalError(
            Problem(
                "push_in_doubt",
                "{doubts}; switching even so needs your agreement",
                doubts="; ".join(doubts),
            ),
            needs_confirmation="accept_change",
        )


def _leaving(catalog: Catalog, name: str, new: Definition | None) -> dict[str, Model]:
    """By slot, the product's models that the new version does not have."""
    old = catalog.definitions[name].digests if name in catalog.definitions else {}
    kept = new.digests.values() if new else ()
    return {slot: catalog.load(digest) for slot, digest in old.items() if digest not in kept}
