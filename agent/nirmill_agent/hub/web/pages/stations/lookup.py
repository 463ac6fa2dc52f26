"""Reads stations as the pages show them."""

from dataclasses import replace

from starlette.exceptions import HTTPException

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.reading import result_at
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.framework.visit import Visit


def with_lot(visit: Visit, view: View, record: stations.StationRecord) -> Station:
    is_in_lot = record.latest is not None and "lot" in record.latest.message
    lot = stations.latest_lot(view, record) if is_in_lot else None
    # A verdict under a product that has been corrected since must not stay on the wall.
    while not is_in_lot and record.latest and record.latest.replaced_by:
        later = result_at(view, record.latest.message, record.latest.replaced_by)
        record = replace(record, latest=later)
    return Station(record, visit.services.setup.stale_after_s, lot)


def known_station(visit: Visit, view: View, site: str, name: str) -> Station | None:
    found = stations.stations(view, (site, name))
    return with_lot(visit, view, found[0]) if found else None


def addressed_station(visit: Visit, view: View) -> Station:
    site, name = visit.params.get("site", ""), visit.params.get("station", "")
    if station := known_station(visit, view, site, name):
        return station
    raise HTTPException(404, "The hub has not heard from this station.")
