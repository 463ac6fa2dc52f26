"""Reads stations as the pages show them."""

from dataclasses import replace

from starlette.exceptions import HTTPException

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.reading import result_at
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.records.rows import Row
from nirmill_drivers.problems import Problem


def as_shown(visit: Visit, view: View, record: stations.StationRecord) -> Station:
    # A verdict under a product that has been corrected since must not stay on the wall.
    while record.latest and record.latest.replaced_by:
        later = result_at(view, record.latest.message, record.latest.replaced_by)
        record = replace(record, latest=later)
    return Station(record, visit.services.setup.stale_after_s)


def known_station(visit: Visit, view: View, site: str, name: str) -> Station | None:
    found = stations.stations(view, (site, name))
    return as_shown(visit, view, found[0]) if found else None


def why_no_commands(visit: Visit, view: View, record: Row) -> str | None:
    station = known_station(visit, view, record.message["site"], record.message["station"])
    if station is None:
        return "The station has been retired."
    is_lot = "scans" in record.message
    return station.why_no_commands or (station.record.why_no_lot_commands if is_lot else None)


def addressed_station(visit: Visit, view: View) -> Station:
    site, name = visit.params.get("site", ""), visit.params.get("station", "")
    if station := known_station(visit, view, site, name):
        return station
    raise HTTPException(404, Problem("unknown_station", "The hub has not heard from this station."))
