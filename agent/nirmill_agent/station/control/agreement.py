"""What a station asks before it takes a version that gives up a model or changes its answers."""

import asyncio
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from nirmill_agent.model import Model, Prediction
from nirmill_agent.model.card import usual_error
from nirmill_agent.protocol.commands import Manifest
from nirmill_agent.protocol.results import Spectrum
from nirmill_agent.results.rules import Definition
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.control.gate import RefusalError
from nirmill_agent.station.parts import Parts
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

_SCANS_COMPARED = 50
# Each of two sound models may be wrong on one sample in twenty; this is twice their sum.
_MOST_CHANGED_SHARE = 0.2


def require_consent(catalog: Catalog, manifest: Manifest, new: Definition | None) -> None:
    """Refuse to give up a model that was adjusted or transferred, unless that was agreed to."""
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
    doubts: list[str] = []
    pairs = [
        (before, models[digest])
        for was, before in leaving.items()
        for slot, digest in new.digests.items()
        if slot == was or set(before.outputs) & set(models[digest].outputs)
    ]
    # Old limits cannot serve a model that states another unit or basis.
    are_limits_kept = catalog.definitions[name].table == new.table and not is_rollback
    for pair in pairs:
        doubts += _changes_of_terms(*pair, new.inputs, are_limits_kept)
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
            doubts += await asyncio.to_thread(_disagreements, *pair, scans, serial)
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


def _changes_of_terms(
    old: Model, new: Model, limited: Iterable[str], are_limits_kept: bool
) -> Iterator[str]:
    """A limit holds only in the unit and basis that it was written for. Unknown is not equal."""
    for target in sorted(set(limited) & set(old.targets) & set(new.targets)):
        before, after = old.card["targets"][target], new.card["targets"][target]
        for what, was, now in (
            ("unit", before["unit"], after["unit"]),
            ("moisture basis", before["moisture_basis"], after["moisture_basis"]),
        ):
            if was == now:
                continue
            first, second = ("none stated" if each is None else each for each in (was, now))
            text = f"{target} has a limit, but its {what} would change from {first} to {second}"
            if was is not None and are_limits_kept:
                raise InputError(
                    "push_changes_terms",
                    "{text}; train it with the same, or push the model together with new limits",
                    text=text,
                )
            yield text


def _disagreements(
    old: Model, new: Model, scans: Sequence[Spectrum], serial: str | None
) -> list[str]:
    """Say where two models differ by more than their errors, on scans that the old one accepts."""
    pairs = []
    for scan in scans:
        absorbance, axis = np.array([scan["absorbance"]], float), np.array(scan["wavelengths_nm"])
        with suppress(InputError):
            [before], [after] = (it.predict(absorbance, axis, None, [serial]) for it in (old, new))
            if before.status == "ok":
                pairs.append((before, after))
    found = []
    for target in (each for each in old.targets if each in new.targets):
        values = np.array([[each.values[target].value for each in pair] for pair in pairs], float)
        changes = [after - before for before, after in values if math.isfinite(after)]
        allowed = math.hypot(*(usual_error(model.card, target, serial) for model in (old, new)))
        if changes and (rms := math.sqrt(np.mean(np.square(changes)))) > allowed:
            found.append(
                f"{target} differs by {rms:.3g} (RMS; {np.mean(changes):+.3g} on average), "
                f"where the two models' errors explain {allowed:.3g}"
            )
    flagged = sum(after.status != "ok" for _, after in pairs)
    classed = sum(
        after.status == "ok" and _class(before) != _class(after) for before, after in pairs
    )
    for count, what in ((flagged, "become outliers"), (classed, "get another verdict or identity")):
        if count > max(1, _MOST_CHANGED_SHARE * len(pairs)):
            found.append(f"{count} {what}")
    last = "scan" if len(pairs) == 1 else f"{len(pairs)} scans"
    return [f"on the station's last {last}, {'; '.join(found)}"] if found else []


def _class(prediction: Prediction) -> tuple[object, object]:
    verdict, identity = prediction.authenticity, prediction.identity
    return verdict and verdict.verdict, identity and identity.name
