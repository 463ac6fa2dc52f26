"""The lists: results, lots and events in the order of their commits, and stations by name."""

from functools import partial

from nirmill_agent.codes import fold
from nirmill_agent.hub.api import items
from nirmill_agent.hub.api.calls import (
    PARAMETERS,
    Answer,
    Call,
    Endpoint,
    limit_of,
    position_of,
    search_of,
)
from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.adding import clock_position
from nirmill_agent.protocol.wire import Stream, parse_time
from nirmill_drivers.errors import InputError


def _records(stream: Stream, call: Call) -> Answer:
    wanted, after = search_of(call.query), position_of(call.query)
    with call.reading() as view:
        if after > max(search.last_position(view), clock_position()):
            # Answering that there is nothing new would hide every record until the clock got there.
            raise InputError(
                "cursor_ahead",
                "after is beyond all that this hub has given: it is another hub's, or a clock "
                "was wrong before a restore. Start again without it, and drop repeats by id",
            )
        changes = search.changes(view, stream, wanted, after, limit_of(call.query))
    found = [items.item(stream, row) for _, row in changes if row]
    # The last page has a cursor too. Without one, a poller would read that page twice.
    page = {"items": found, "next": str(changes[-1][0]) if changes else None}
    damaged = len(changes) - len(found)
    return 200, page | ({"damaged": damaged} if damaged else {})


def _stations(call: Call) -> Answer:
    wanted, limit = search_of(call.query), limit_of(call.query)
    after = tuple(call.query.get("after", "").split("/"))
    only = (wanted.site, wanted.station) if wanted.site and wanted.station else None
    with call.reading() as view:
        found = [
            s for s in stations.stations(view, only) if s.address > after and _matches(s, wanted)
        ]
    page = found[:limit]
    cursor = f"{page[-1].site}/{page[-1].name}" if len(found) > limit else None
    return 200, items.StationPage(items=[items.station_item(s) for s in page], next=cursor)


def _matches(station: stations.StationRecord, wanted: search.Search) -> bool:
    """The filters on results go by the station's latest sample."""
    latest, products = station.latest, station.health["products"] if station.health else {}
    time = latest and parse_time(latest.message["time"])
    return (
        wanted.site in (None, station.site)
        and wanted.station in (None, station.name)
        and wanted.product in (None, *products)
        and wanted.decision in (None, latest and latest.decision)
        and (wanted.sample is None or fold(wanted.sample) == (latest and fold(latest.sample or "")))
        and (wanted.since is None or bool(time and time >= wanted.since))
        and (wanted.until is None or bool(time and time < wanted.until))
    )


_ALL = tuple(PARAMETERS)
ENDPOINTS = [
    Endpoint(
        "GET",
        "/results",
        "Results and their corrections, in the order in which the hub stored them",
        partial(_records, "results"),
        {200: items.ResultPage},
        _ALL,
    ),
    Endpoint(
        "GET",
        "/lots",
        "Each revision of each lot, in the order in which the hub stored them",
        partial(_records, "lots"),
        {200: items.LotPage},
        _ALL,
    ),
    Endpoint(
        "GET",
        "/events",
        "Alarms and other events, in the order in which the hub stored them",
        partial(_records, "events"),
        {200: items.EventPage},
        ("after", "limit", "site", "station", "since", "until"),
    ),
    Endpoint(
        "GET",
        "/stations",
        "Stations by name; sample, decision, since and until go by the latest sample",
        _stations,
        {200: items.StationPage},
        _ALL,
    ),
]
