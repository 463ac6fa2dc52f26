"""All stations at a glance, the worst first. Twelve fit on a wall display."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.rows import Row
from nirmill_agent.hub.web.display import trends
from nirmill_agent.hub.web.display.charts import Chart
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.stations.lookup import with_lot
from nirmill_agent.results.decision import decision_of

routes = Routes()

# Beyond this many, the cards leave out their trends to stay quick.
_SMALL_FLEET = 12
_MOST_CARDS = 60
_TREND_RESULTS = 60
# A card keeps its place this long after its trouble ends, so that the wall holds still.
_HOLD_S = 600.0
_BAD_FIRST = ("fail", "invalid", "outlier", "inconclusive")


class Standing(IntEnum):
    DOWN = 0
    NEEDS_ATTENTION = 1
    FINE = 2


class Card(NamedTuple):
    station: Station
    trend: list[Chart]


@routes.page("/", "fleet", role="viewer", menu="Fleet", live=True)
def fleet(visit: Visit, view: View) -> Context:
    records = stations.stations(view)
    site = visit.params.get("site")
    found = [with_lot(visit, view, each) for each in records if not site or each.site == site]
    shown = _in_order(visit, found)[:_MOST_CARDS]
    is_small = len(found) <= _SMALL_FLEET
    counts = Counter(map(_standing, found))
    return {
        "cards": [Card(each, _trend(visit, view, each) if is_small else []) for each in shown],
        "count": len(found),
        "down": counts[Standing.DOWN],
        "needing_attention": counts[Standing.NEEDS_ATTENTION],
        "sites": sorted({each.site for each in records}),
        "site": site,
    }


def _standing(station: Station) -> Standing:
    if station.trouble:
        return Standing.DOWN
    is_fine = _badness(station) == len(_BAD_FIRST) and not station.alarms
    return Standing.FINE if is_fine else Standing.NEEDS_ATTENTION


def _badness(station: Station) -> int:
    """0 is the worst decision."""
    lead = station.lead
    decision = decision_of(lead.findings) if lead and not lead.probing else None
    return _BAD_FIRST.index(decision) if decision in _BAD_FIRST else len(_BAD_FIRST)


def _in_order(visit: Visit, found: Sequence[Station]) -> list[Station]:
    """Worst first. On a page that is open, a card moves only when its standing changes."""
    places: dict[tuple[str, str], int] = visit.memory.get("places", {})
    troubled: dict[tuple[str, str], float] = visit.memory.setdefault("troubled", {})

    def rank(station: Station) -> tuple[Standing, int, int]:
        key, standing = (station.site, station.name), _standing(station)
        if standing != Standing.FINE:
            troubled[key] = station.now
        elif key in troubled and station.now - troubled[key] < _HOLD_S:
            standing = Standing.NEEDS_ATTENTION
        return standing, places.get(key, len(places)), _badness(station)

    ordered = sorted(found, key=rank)
    visit.memory["places"] = {(each.site, each.name): place for place, each in enumerate(ordered)}
    return ordered


def _trend(visit: Visit, view: View, station: Station) -> list[Chart]:
    """The last samples' first value, worked out again only after a new result."""
    latest: Row | None = station.record.latest
    if latest is None:
        return []
    drawn: dict[str, tuple[int, list[Chart]]] = visit.memory.setdefault("trends", {})
    key = f"{station.site}/{station.name}"
    if key not in drawn or drawn[key][0] != latest.id:
        recent = stations.recent(view, station.record, _TREND_RESULTS)
        product = latest.message["product"]
        rows = [row for row in recent if row.holds and row.message["product"] == product]
        times = [trends.unix_time(row.message) for row in (latest, *rows)]
        window = trends.Window(min(*times, max(times) - 60), max(times))
        drawn[key] = latest.id, trends.trends(latest.message, rows, window, at_most=1)
    return drawn[key][1]
