"""One station: its present result or lot, trends, instrument, events and the operator's panel."""

import math
import time
from datetime import UTC, datetime

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.rows import Row
from nirmill_agent.hub.store.records.source import spectrum_of
from nirmill_agent.hub.web.display import charts, trends
from nirmill_agent.hub.web.display.stations import Station
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.stations.commands import scan_message
from nirmill_agent.hub.web.pages.stations.lookup import addressed_station

routes = Routes()

_RECENT_SAMPLES = 8
# The axis moves on in this many steps for each span, and stands still between them.
_AXIS_STEPS = 60
# A trend of many results is worked out again at most this often.
_MANY_RESULTS = 300
_REDRAW_S = 5.0


@routes.page("/stations/{site}/{station}", "station", role="viewer", live=True)
def station_page(visit: Visit, view: View) -> Context:
    station = addressed_station(visit, view)
    latest = station.record.latest
    result = latest.message if latest else None
    recent = stations.recent(view, station.record, _RECENT_SAMPLES)
    span = visit.params.get("span", "")
    span = span if span in trends.SPANS_S else _shortest_span(station, recent)
    return {
        "station": station,
        "recent": recent,
        "events": stations.recent_events(view, station.record),
        "scanned": scan_message(latest.shown) if latest else "",
        "curves": [*charts.pasting(result), *charts.spectrum(result and spectrum_of(view, result))],
        "trends": _trends(visit, view, station, latest, span) if latest else [],
        "spans": trends.SPANS_S,
        "span": span,
        "pinned": {"span": span},
    }


def _shortest_span(station: Station, recent: list[Row]) -> str:
    """The shortest that holds the recent samples."""
    age_s = station.now - trends.unix_time(recent[-1].message) if recent else 0
    return next((name for name, span_s in trends.SPANS_S.items() if age_s < 0.95 * span_s), "month")


def _trends(
    visit: Visit, view: View, station: Station, latest: Row, span: str
) -> list[charts.Chart]:
    span_s, product = trends.SPANS_S[span], latest.message["product"]
    step_s = span_s / _AXIS_STEPS
    end = math.ceil(max(station.now, trends.unix_time(latest.message)) / step_s + 1e-9) * step_s
    last = visit.memory.get("trend")
    if last and last["product"] == product and time.monotonic() < last["until"]:
        is_current = last["latest"] == latest.id or last["results"] > _MANY_RESULTS
        if is_current:
            drawn: list[charts.Chart] = last["charts"]
            return drawn
    since, until = (datetime.fromtimestamp(moment, UTC) for moment in (end - span_s, end))
    found = search.trend(view, station.site, station.name, product, since, until)
    drawn = trends.trends(
        latest.message, found.rows, trends.Window(end - span_s, end, found.step_s)
    )
    visit.memory["trend"] = {
        "product": product,
        "latest": latest.id,
        "results": len(found.rows),
        "until": time.monotonic() + _REDRAW_S,
        "charts": drawn,
    }
    return drawn
