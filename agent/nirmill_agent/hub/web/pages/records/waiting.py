"""The lots that wait to be settled, oldest first, and what the lab's values would decide."""

import time
from typing import NamedTuple

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.calibrations import lab_values
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import waiting
from nirmill_agent.hub.store.stations import StationRecord
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.records import search_form
from nirmill_agent.protocol.results import Findings
from nirmill_agent.records.rows import Row
from nirmill_agent.results.lots import settling

routes = Routes()

_MOST_SHOWN = 100


class Waiting(NamedTuple):
    """``by_the_lab`` is the lot as the ``lab``'s values would leave it."""

    row: Row
    waited_s: float
    lab: dict[str, float]
    by_the_lab: Findings | None


@routes.page("/waiting", "waiting", role="viewer", menu=lambda: _("Waiting"), live=True)
def waiting_page(visit: Visit, view: View) -> Context:
    def gather() -> Context:
        rows, total = waiting.oldest(view, search_form.parse(visit.params, view), _MOST_SHOWN)
        fleet = {station.address: station for station in stations.states(view)}
        lots = [_waiting(view, row, fleet) for row in rows]
        return search_form.context(visit.params, view) | {"lots": lots, "total": total}

    return visit.remembered("waiting", time.monotonic(), gather) | {"days": waiting.DAYS}


def _waiting(view: View, row: Row, fleet: dict[tuple[str, str], StationRecord]) -> Waiting:
    lot = row.shown
    station, lab = fleet.get((lot["site"], lot["station"])), lab_values.of_lot(view, row)
    rules = station.rules_of(lot) if station and lab else None
    scanned = stations.hub_time([station] if station else [], lot | {"time": lot["opened"]})
    trial = settling.by_the_lab(lot, rules, lot["tags"], lab) if rules else None
    return Waiting(row, time.time() - scanned, lab, trial)
