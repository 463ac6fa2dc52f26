"""One station: its present result or lot, trends, instrument, events and the operator's panel."""

import time
from datetime import UTC, datetime
from functools import partial

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import failures, search
from nirmill_agent.hub.store.records.reading import spectrum_of
from nirmill_agent.hub.store.records.search import LOADS, Listing
from nirmill_agent.hub.web.display import charts
from nirmill_agent.hub.web.display.charts import Chart
from nirmill_agent.hub.web.display.stations import CLOCK_TOLERANCE_S, Happening, Station, happenings
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.stations.commands import scan_message
from nirmill_agent.hub.web.pages.stations.lookup import STATION, addressed_station
from nirmill_agent.records.rows import Row

routes = Routes()

_RECENT_SAMPLES = 8
_EVENTS = 6
# The axis moves on in this many steps for each span, and stands still between them.
_AXIS_STEPS = 60
_REDRAW_S = 5.0
# Beyond this many results, a trend keeps only the extremes of each of its steps.
_TREND_RESULTS = 1500
_TREND_STEPS = 150
_HOUR_S = charts.SPANS_S["hour"]
_FIRST_SPANS_S = (300, 900, 1800)


@routes.page(STATION, "station", role="viewer", live=True)
def station_page(visit: Visit, view: View) -> Context:
    station = addressed_station(visit, view)
    latest = station.record.latest
    result = latest.message if latest else None
    recent = stations.recent(view, station.record, _RECENT_SAMPLES)
    span = visit.params.get("span", "")
    span = span if span in charts.SPANS_S else _shortest_span(station, recent)
    return {
        "station": station,
        "failed": failures.lots_of(view, station.failures[:_RECENT_SAMPLES]),
        "recent": _recent_lots(view, station),
        "events": _events(view, station),
        "scanned": scan_message(latest.shown) if latest else "",
        "curves": [*charts.pasting(result), *charts.spectrum(latest and spectrum_of(view, latest))],
        "trends": _trends(visit, view, station, latest, span) if latest else [],
        "spans": charts.SPANS_S,
        "span": span,
        "pinned": {"span": span},
    }


def _recent_lots(view: View, station: Station) -> list[Row]:
    """Lots that a wrong clock has dated ahead would stay on top."""
    until = datetime.fromtimestamp(station.now + CLOCK_TOLERANCE_S, UTC)
    loads = search.Search(
        station.site,
        station.name,
        until=until,
        only_holding=True,
        only_loads=True,
        only_single=True,
    )
    return Listing(view, LOADS, loads).page(limit=_RECENT_SAMPLES).rows


def _events(view: View, station: Station) -> list[Happening]:
    events = (row.message for row in stations.recent(view, station.record, _EVENTS, "events"))
    outages = stations.recent_outages(view, station.record.address, _EVENTS)
    return happenings(station, events, outages)[:_EVENTS]


def _shortest_span(station: Station, recent: list[Row]) -> str:
    """The shortest that holds the recent samples."""
    age_s = station.now - charts.unix_time(recent[-1].message) if recent else 0
    return next((name for name, span_s in charts.SPANS_S.items() if age_s < 0.95 * span_s), "month")


def _trends(visit: Visit, view: View, station: Station, latest: Row, span: str) -> list[Chart]:
    """Draw them again after a new result, and now and then as their axis moves on."""
    return visit.remembered(
        f"trends of {latest.message['product']}",
        (latest.id, time.monotonic() // _REDRAW_S),
        partial(_draw_trends, view, station, latest, span),
    )


def _draw_trends(view: View, station: Station, latest: Row, span: str) -> list[Chart]:
    now = max(station.now, charts.unix_time(latest.message))
    window = _window(now, charts.SPANS_S[span])
    since, until = (datetime.fromtimestamp(moment, UTC) for moment in window[:2])
    wanted = search.Search(
        station.site,
        station.name,
        latest.message["product"] or "",
        since=since,
        until=until,
        kind="sample",
        only_holding=True,
    )
    if search.total(view, "results", wanted, _TREND_RESULTS) <= _TREND_RESULTS:
        rows, step_s = search.find(view, "results", wanted, limit=_TREND_RESULTS).rows, 0
    else:
        step_s = charts.SPANS_S[span] // _TREND_STEPS
        count = len(latest.message["authenticity"]) + len(latest.message["values"])
        rows = search.extremes(view, wanted, step_s, count)
    earlier = search.Search(station.site, station.name, until=since)
    if span == "hour" and rows and not search.total(view, "results", earlier, most=0):
        # A new station's first minutes would be a sliver at the edge of an hour.
        age_s = now - min(charts.unix_time(row.message) for row in rows)
        window = _window(now, next((s for s in _FIRST_SPANS_S if age_s < 0.95 * s), _HOUR_S))
    return charts.trends(latest.message, rows, window._replace(step_s=step_s))


def _window(now: float, span_s: float) -> charts.Window:
    step_s = span_s / _AXIS_STEPS
    end = (now // step_s + 1) * step_s
    return charts.Window(end - span_s, end)
