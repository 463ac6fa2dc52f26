"""How each calibration stands, by what its station reports."""

from typing import NamedTuple

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.calibrations import jobs
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.protocol.health import IDENTIFY, ActiveModel


class Standing(NamedTuple):
    """Only ``place`` is known of a calibration that no station reports."""

    place: Place
    model: ActiveModel | None = None
    is_online: bool = False
    instrument: str | None = None
    harvest: str | None = None
    due: str | None = None
    simulated: bool = False

    @property
    def active(self) -> str | None:
        return self.model["id"] if self.model else None

    @property
    def is_checked(self) -> bool | None:
        """Whether it is checked on the present harvest; None if it tells no harvests apart."""
        if not (self.model and self.harvest and "harvests" in self.model):
            return None
        return self.harvest in self.model["harvests"]


def every(view: View) -> list[Standing]:
    reported = {it.place: it for state in stations.states(view) for it in _of_station(state)}
    others = (Standing(place) for place in jobs.places(view) if place not in reported)
    return [*reported.values(), *others]


def of(view: View, place: Place) -> Standing:
    states = stations.states(view, (place.site, place.station))
    found = (it for state in states for it in _of_station(state) if it.place == place)
    return next(found, Standing(place))


def _of_station(state: stations.StationRecord) -> list[Standing]:
    if (health := state.health) is None:
        return []
    products = dict(health["products"])
    if "identify" in health:
        products[IDENTIFY] = {"models": [health["identify"]], "limits": {}}
    found = []
    for name, product in products.items():
        slots = product["models"]
        # The product's reason may be about another of its models.
        harvest = product.get("harvest")
        unchecked = [it for it in slots if harvest not in it.get("harvests", [harvest])]
        found += [
            Standing(
                Place(state.site, state.name, name, model["slot"]),
                model,
                state.online,
                health["instrument"]["serial"],
                harvest,
                product.get("check_due") if model in unchecked or not unchecked else None,
                health["simulated"] or model["simulated"],
            )
            for model in slots
        ]
    return found
