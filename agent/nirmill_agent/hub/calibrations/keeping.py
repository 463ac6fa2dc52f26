"""Takes a model's file into the hub."""

from nirmill_agent.hub.store.calibrations import files, models
from nirmill_agent.hub.store.database import Store
from nirmill_agent.model import Card
from nirmill_agent.model.card import needs_name
from nirmill_agent.model.runtime import kind_of


def facts_of(
    store: Store, content: bytes, card: Card, origin: models.Origin, by: str
) -> models.Facts:
    """Store the file, and return what its record is to say."""
    kind = kind_of(card)
    targets = {
        name: models.Target(
            it["unit"],
            it["moisture_basis"],
            it["rmsecv"],
            bool(it["settings"].get("difference")),
            it["validation"]["fit_for"] if "checks" in card else None,
        )
        for name, it in card["targets"].items()
    }
    return models.Facts(
        digest=files.keep(store, content),
        origin=origin,
        by=by,
        kind=card["kind"],
        method=card["method"],
        outputs=kind.outputs,
        targets=targets,
        samples=card["training"]["samples"],
        harvests=card.get("harvests"),
        checked=card.get("checked"),
        simulated=card["simulated"],
        classes=list(kind.classes),
        instruments=card["instrument"],
        needs_name=needs_name(card),
        forebears=[it["from_model"] for it in card["provenance"] if "from_model" in it],
    )
