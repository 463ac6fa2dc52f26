"""Takes a model's file into the hub."""

from nirmill_agent.hub.store.calibrations import files, models
from nirmill_agent.hub.store.database import Store
from nirmill_agent.model import Model


def facts_of(
    store: Store, content: bytes, model: Model, origin: models.Origin, by: str
) -> models.Facts:
    """Store the file, and return what its record is to say."""
    card = model.card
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
        outputs=model.outputs,
        targets=targets,
        samples=card["training"]["samples"],
        harvests=card.get("harvests"),
        checked=card.get("checked"),
        simulated=card["simulated"],
        classes=list(model.kind.classes),
    )
