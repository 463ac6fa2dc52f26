"""Gathers what each page shows, and renders it whole or as the parts that update live."""

import sqlite3
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias
from urllib.parse import urlencode

import jinja2
import msgspec
from starlette.exceptions import HTTPException

from nirmill_agent.hub.web import charts, fleet, history, wording
from nirmill_agent.hub.web.process import Setup
from nirmill_agent.records.tables import key_of, load_spectrum, reading
from nirmill_drivers.errors import InputError

Context: TypeAlias = dict[str, Any]
Page: TypeAlias = Callable[[sqlite3.Connection, Setup, Mapping[str, str]], Context]

LIVE_PAGES = ("fleet", "station", "record")
_LIVE = "live_"
# Beyond this, the fleet's cards leave out their trends, to stay quick and to fit more.
_SMALL_FLEET = 12
_RECENT_SAMPLES = 200

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    overall=wording.overall,
    readings=wording.readings,
    duration=wording.duration,
    local_time=wording.local_time,
    sentence=wording.sentence,
    json=lambda spec: msgspec.json.encode(spec).decode(),
    counted=lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
)
_templates.globals["ui"] = _templates.get_template("parts.html").module


def render(template: str, context: Context) -> str:
    return _templates.get_template(f"{template}.html").render(context)


def whole(name: str, setup: Setup, query: Mapping[str, str]) -> str:
    return render(name, _context(name, setup, query))


def live_parts(name: str, setup: Setup, query: Mapping[str, str]) -> dict[str, str]:
    """The contents of each ``live_x`` block, which belong in the element with that id."""
    values = _context(name, setup, query)
    templates = [_templates.get_template(file) for file in ("base.html", f"{name}.html")]
    return {
        block: "".join(write(template.new_context(values)))
        for template in templates
        for block, write in template.blocks.items()
        if block.startswith(_LIVE)
    }


def find_station(
    database: sqlite3.Connection, setup: Setup, query: Mapping[str, str], depth: int = 1
) -> fleet.Station:
    only = (query.get("site", ""), query.get("station", ""))
    for station in fleet.stations(database, setup.stale_after_s, only, depth):
        return station
    raise HTTPException(404, "The hub has not heard from this station.")


def _context(name: str, setup: Setup, query: Mapping[str, str]) -> Context:
    with reading(setup.folder) as database:
        return _PAGES[name](database, setup, query) | {
            "hub": fleet.hub_state(database, setup.folder),
            "live_url": f"/live/{name}?{urlencode(query)}" if name in LIVE_PAGES else None,
            "signed_in": setup.access.password is not None,
        }


def _fleet(database: sqlite3.Connection, setup: Setup, _query: Mapping[str, str]) -> Context:
    is_small = database.execute("SELECT count(*) FROM stations").fetchone()[0] <= _SMALL_FLEET
    depth = charts.TREND_LENGTH if is_small else 1
    stations = fleet.stations(database, setup.stale_after_s, depth=depth)
    trends = {
        (station.site, station.name): charts.trends([row.result for row in station.recent], 1)
        for station in stations
        if is_small
    }
    return {"stations": stations, "trends": trends}


def _station(database: sqlite3.Connection, setup: Setup, query: Mapping[str, str]) -> Context:
    station = find_station(database, setup, query, _RECENT_SAMPLES)
    latest = station.latest
    scan = load_spectrum(database, key_of(latest, latest)) if latest else None
    return {
        "station": station,
        "trends": charts.trends([row.result for row in station.recent]),
        "curves": [*charts.pasting(latest), *charts.spectrum(scan)],
        "events": fleet.recent_events(database, station),
    }


def _history(database: sqlite3.Connection, _setup: Setup, query: Mapping[str, str]) -> Context:
    form = {key: query.get(key, "") for key in ("sample", "product", "station", "since", "until")}
    context = {
        "form": form,
        "search_query": urlencode({key: text for key, text in form.items() if text}),
        "products": history.products(database),
        "station_names": history.station_names(database),
    }
    try:
        search = history.parse_search(database, form)
    except InputError as error:
        return context | {"problem": str(error)}
    older_than = _row_id(query["older_than"]) if "older_than" in query else None
    return context | {
        "page": history.find(database, search, older_than),
        "is_first_page": older_than is None,
        "too_many_ids": len(search.sample_ids) == history.MAX_SAMPLE_IDS,
    }


def _record(database: sqlite3.Connection, setup: Setup, query: Mapping[str, str]) -> Context:
    row = history.row(database, _row_id(query.get("id", "")))
    if row is None:
        raise HTTPException(404, "There is no such result. Search the history for its sample.")
    result = row.result
    record = history.record(database, result)
    known = fleet.stations(database, setup.stale_after_s, (result["site"], result["station"]))
    return {
        "row": row,
        "record": record,
        "curves": [*charts.pasting(result), *charts.spectrum(record.spectrum)],
        "why_no_commands": known[0].why_no_commands if known else "The station has been retired.",
    }


def _row_id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise HTTPException(404, "This link is incomplete.")
    return int(text)


_PAGES: dict[str, Page] = {
    "fleet": _fleet,
    "station": _station,
    "history": _history,
    "record": _record,
}
