"""How each calibration stands, by what its station reports."""

from typing import NamedTuple

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.calibrations import jobs
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.protocol.health import FIRST_SLOT, IDENTIFY, ActiveModel


class Standing(NamedTuple):
    """Only ``place`` is known of a calibration that no station reports."""

    place: Place
    model: ActiveModel | None = None
    is_online: bool = False
    instrument: str | None = None
    harvest: str | None = None
    due: str | None = None
    simulated: bool = False
    #: Whether its product has no model yet.
    collects: bool = False
    has_limits: bool = True

    @property
    def active(self) -> str | None:
        return self.model["id"] if self.model else None

    @property
    def is_checked(self) -> bool | None:
        """Whether a check covers a scan made now; None if the model takes no checks."""
        if not (self.model and "harvests" in self.model):
            return None
        return self.model.get("checked", self.harvest in self.model["harvests"])


def every(view: View) -> list[Standing]:
    known = {it.place: it for it in reported(view)}
    return [*known.values(), *(Standing(it) for it in jobs.places(view) if it not in known)]


def reported(view: View) -> list[Standing]:
    return [it for state in stations.states(view) for it in _of_station(state)]


def of(view: View, place: Place) -> Standing:
    return of_product(view, place)[0]


def of_product(view: View, place: Place) -> list[Standing]:
    """Return that of ``place``, then those of its product's other models on that station."""
    states = stations.states(view, (place.site, place.station))
    found = {
        it.place: it for state in states for it in _of_station(state) if it.place[:3] == place[:3]
    }
    return [found.pop(place, Standing(place)), *found.values()]


def _of_station(state: stations.StationRecord) -> list[Standing]:
    if (health := state.health) is None:
        return []
    products = dict(health["products"])
    if "identify" in health:
        products[IDENTIFY] = {"models": [health["identify"]], "limits": {}}
    found = []
    for name, product in products.items():
        serial, harvest = health["instrument"]["serial"], product.get("harvest")
        own = [
            Standing(
                Place(state.site, state.name, name, model["slot"]),
                *(model, state.online, serial, harvest, product.get("check_due")),
                health["simulated"] or model["simulated"],
                has_limits="definition" not in product
                or not {"limits", "grades"}.isdisjoint(product["definition"]["rules"]),
            )
            for model in product["models"]
        ]
        if not own:
            first = Place(state.site, state.name, name, FIRST_SLOT)
            facts = state.online, serial, harvest
            own = [Standing(first, None, *facts, simulated=health["simulated"], collects=True)]
        # A check is due for a whole product. Show that only at the models that lack one.
        unchecked = [it for it in own if it.is_checked is False] or own
        found += [it if it in unchecked else it._replace(due=None) for it in own]
    return found
