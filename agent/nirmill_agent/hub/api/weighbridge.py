"""Names the next load at a station, and gives its lot."""

import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from nirmill_agent.codes import plain_tags, plain_text
from nirmill_agent.hub.api import items, queries
from nirmill_agent.hub.api.calls import ROOT, Answer, Call, Endpoint
from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.people import audit
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.stations import StationRecord
from nirmill_agent.mqtt import BrokerError
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.protocol.lots import state_of
from nirmill_agent.protocol.wire import parse_time, timestamp
from nirmill_agent.records.search import fold

# An id that reaches the station much later may meet another truck.
_EXPIRY_S = 25.0
_REPLY_S = 30.0
#: For this long after a scan, a station takes its id as a repeat.
_REPEAT_WINDOW = timedelta(minutes=15)


async def _set_next(call: Call) -> Answer:
    load: dict[str, Any] = call.body | {"sample": plain_text(call.body["sample"], "sample")}
    if "tags" in load:
        load["tags"] = plain_tags(load["tags"])
    station = await run_in_threadpool(_prepare, call, load)
    asked_at, address = _station_time(station), Address(station.site, station.name)
    sent = call.commands.send(address, "label", load | {"once": True}, station.health, _EXPIRY_S)
    try:
        reply = await asyncio.wait_for(asyncio.wrap_future(sent), _REPLY_S)
    except TimeoutError:
        raise HTTPException(504, "the station did not answer; send the request again") from None
    except BrokerError as error:
        raise HTTPException(503, str(error)) from None
    if not reply["ok"]:
        raise HTTPException(409, reply["message"])
    is_repeat, message = bool(reply["data"].get("repeat")), reply["message"]
    # A truck's id may come back another day, so the path leaves out its earlier lots.
    since = timestamp(asked_at - _REPEAT_WINDOW if is_repeat else asked_at)
    path = quote(f"{ROOT}/stations/{station.site}/{station.name}/lot")
    query = urlencode({"sample": load["sample"], "since": since})
    return 200, items.Accepted(message=message, repeat=is_repeat, lot=f"{path}?{query}")


def _prepare(call: Call, load: dict[str, Any]) -> StationRecord:
    with call.reading() as view:
        station = _addressed(call, view)
        if not (station.online and station.health):
            raise HTTPException(503, "the station is offline, so it cannot take an id")
        if not station.health["remote_commands"]:
            raise HTTPException(409, "set remote_commands = true in the station's configuration")
    detail = "; ".join(f"{name} {value}" for name, value in load.items())
    with call.store.writing() as connection:
        entry = ("sent label", f"{station.name}: {detail}", station.site)
        audit.record(connection, call.account.name, *entry)
    return station


def _lot(call: Call) -> Answer:
    wanted = queries.search_of(call.query)
    with call.reading() as view:
        station = _addressed(call, view)
        here = replace(
            wanted, site=station.site, station=station.name, since=None, only_holding=True
        )
        page = search.find(view, "lots", here)
        is_behind = stations.lacks_lots(view, station)
    if page.damaged:
        raise HTTPException(503, "a lot with this id fails its checksum; see the hub's log")
    health, sample = station.health, fold(wanted.sample or "")
    if health and fold(health["sample"] or "") == sample:
        return 202, items.Pending(pending="the load is at the station")
    if is_behind:
        return 202, items.Pending(pending="the station's newest lots have yet to arrive")
    lots = [row for row in page.rows if state_of(row.message) != "void"]
    if wanted.since:
        lots = [row for row in lots if parse_time(row.message["time"]) >= wanted.since]
    if newest := max(lots, key=lambda row: row.message["opened"], default=None):
        if state_of(newest.message) == "running":
            return 202, items.Pending(pending="the lot is still running")
        return 200, items.item("lots", newest)
    # An id that was set a moment ago may not be in the station's last report yet.
    reported = parse_time(health["time"]) if health else None
    if wanted.since and reported and (reported - wanted.since).total_seconds() < _REPLY_S:
        return 202, items.Pending(pending="the station has yet to report on this load")
    raise HTTPException(404, "the station has no such lot, and no such load waiting")


def _addressed(call: Call, view: View) -> StationRecord:
    for station in stations.stations(view, (call.path["site"], call.path["station"])):
        return station
    raise HTTPException(404, "the hub has not heard from this station")


def _station_time(station: StationRecord) -> datetime:
    return datetime.fromtimestamp(time.time() - station.clock_behind_s, UTC)


ENDPOINTS = [
    Endpoint(
        "PUT",
        "/stations/{site}/{station}/next",
        "Set the id, product and tags of a station's next load; safe to send again",
        _set_next,
        {200: items.Accepted},
        role="operator",
        body=items.NextLoad,
        refusals={
            404: "There is no such station",
            409: "The station refused",
            504: "The station did not answer; send the request again",
        },
    ),
    Endpoint(
        "GET",
        "/stations/{site}/{station}/lot",
        "The revision that holds of a station's newest lot with an id",
        _lot,
        {200: items.LotItem, 202: items.Pending},
        parameters=("sample", "since"),
        required=("sample",),
        refusals={404: "There is no such station, or no such lot or waiting load"},
    ),
]
