"""Reads stations as the pages show them."""

from collections.abc import Sequence
from dataclasses import replace

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import failures
from nirmill_agent.hub.store.records.reading import present_singles, result_at
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.framework.visit import Visit, or_404
from nirmill_drivers.problems import Problem

STATION = "/stations/{site}/{station}"


def as_shown(visit: Visit, view: View, records: Sequence[stations.StationRecord]) -> list[Station]:
    failed = failures.unacknowledged(view, records[0].address if len(records) == 1 else None)
    stale_after_s = visit.services.setup.stale_after_s
    holding = [_holding(view, record) for record in records]
    latest = (it.latest for it in holding if it.latest)
    loads = present_singles(view, (row for row in latest if row.is_single and row.sample))
    singles = {(lot.message["site"], lot.message["station"]): lot for lot in loads}
    return [
        Station(it, stale_after_s, failed.get(it.address, []), singles.get(it.address))
        for it in holding
    ]


def known_station(visit: Visit, view: View, site: str, name: str) -> Station | None:
    return next(iter(as_shown(visit, view, stations.stations(view, (site, name)))), None)


def addressed_station(visit: Visit, view: View) -> Station:
    site, name = visit.params.get("site", ""), visit.params.get("station", "")
    unknown = Problem("unknown_station", "The hub has not heard from this station.")
    return or_404(known_station(visit, view, site, name), unknown)


def _holding(view: View, record: stations.StationRecord) -> stations.StationRecord:
    """If the latest result was judged again as another product, show the one that holds."""
    while record.latest and record.latest.replaced_by:
        later = result_at(view, record.latest.message, record.latest.replaced_by)
        record = replace(record, latest=later)
    return record
