"""Names the next load at a station, amends a lot, and gives it."""

import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from nirmill_agent.codes import fold, plain_tags, plain_text
from nirmill_agent.hub.api import items
from nirmill_agent.hub.api.calls import (
    ROOT,
    Answer,
    Call,
    Endpoint,
    revision_of,
    search_of,
)
from nirmill_agent.hub.store import audit, stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.reading import is_lot_damaged, present_lot
from nirmill_agent.hub.store.stations import StationRecord
from nirmill_agent.mqtt import BrokerError
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.protocol.commands import Ruling
from nirmill_agent.protocol.results import state_of
from nirmill_agent.protocol.wire import parse_time, timestamp
from nirmill_agent.records.rows import Row
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

# An id that reaches the station much later may meet another truck.
_EXPIRY_S = 25.0
_REPLY_S = 30.0
_DAMAGED = Problem("lot_damaged", "the lot fails its checksum; see the hub's log")
_REPORTED_WITHIN = timedelta(seconds=30)
#: For this long after a scan, a station takes its id as a repeat.
_REPEAT_WINDOW = timedelta(minutes=15)


async def _set_next(call: Call) -> Answer:
    load: dict[str, Any] = call.body | {"sample": plain_text(call.body["sample"], "sample")}
    if "tags" in load:
        load["tags"] = plain_tags(load["tags"])
    return await _send(call, "label", load | {"once": True})


async def _tag(call: Call) -> Answer:
    plain_tags(call.body["tags"])
    return await _send(call, "tag", call.body)


async def _correct(call: Call) -> Answer:
    return await _send(call, "correct", call.body | {"by": call.account.name})


async def _settle(call: Call) -> Answer:
    who = {"by": call.account.name, "overrule": call.account.may("manager")}
    return await _send(call, "settle", call.body | who)


async def _send(call: Call, name: str, fields: dict[str, Any]) -> Answer:
    station = await run_in_threadpool(_prepare, call, name)
    asked_at, address = _station_time(station), Address(station.site, station.name)
    sent = call.commands.send(address, name, fields, station.health, _EXPIRY_S)
    try:
        reply = await asyncio.wait_for(asyncio.wrap_future(sent), _REPLY_S)
    except TimeoutError:
        raise HTTPException(
            504, Problem("no_reply", "the station did not answer; send the request again")
        ) from None
    except BrokerError as error:
        raise HTTPException(503, error.problem) from None
    if not reply["ok"]:
        refusal = Problem.within(reply)
        raise HTTPException(403 if refusal.code == "needs_manager" else 409, refusal)
    data = reply["data"]
    is_repeat, key = bool(data.get("repeat")), data.get("lot")
    # A station of release 0.2.0 gives no key, so the time must keep out the id's earlier visits.
    since = timestamp(asked_at - _REPEAT_WINDOW if is_repeat and not key else asked_at)
    which = (
        {"id": key, "revision": data.get("revision", 1)}
        if key
        else {"sample": fields.get("sample", "")}
    )
    path = quote(f"{ROOT}/stations/{station.site}/{station.name}/lot")
    lot = f"{path}?{urlencode(which | {'since': since})}"
    return 200, items.Accepted(message=reply["message"], repeat=is_repeat, lot=lot)


def _prepare(call: Call, name: str) -> StationRecord:
    with call.reading() as view:
        station = _addressed(call, view)
        if not (station.online and station.health):
            raise HTTPException(
                503,
                Problem("offline_for_api", "the station is offline, so it cannot take commands"),
            )
        if not station.health["remote_commands"]:
            raise HTTPException(
                409,
                Problem(
                    "api_needs_remote_commands",
                    "set remote_commands = true in the station's configuration",
                ),
            )
        if station.why_no_lot_commands and (name != "label" or call.body.get("retest")):
            raise HTTPException(409, station.why_no_lot_commands)
    detail = "; ".join(f"{field} {value}" for field, value in call.body.items())
    with call.store.writing() as connection:
        entry = (f"sent {name}", f"{station.name}: {detail}", station.site)
        audit.record(connection, call.account.name, *entry)
    return station


def _lot(call: Call) -> Answer:
    wanted, key = search_of(call.query), call.query.get("id")
    if not (key or wanted.sample):
        raise InputError("lot_not_named", "give the lot's key as id, or else its sample")
    with call.reading() as view:
        station = _addressed(call, view)
        origin = {"site": station.site, "station": station.name}
        lot = present_lot(view, origin, key) if key else _newest(view, station, wanted)
        if key and is_lot_damaged(view, origin, lot.message["id"] if lot else key):
            raise HTTPException(503, _DAMAGED)
        is_behind = stations.lacks_lots(view, station)
    health: Any = station.health or {}
    is_next = not key and fold(health.get("sample") or "") == fold(wanted.sample or "")
    if is_next or key in health.get("open_lots", ()):
        return 202, items.Pending(pending="the load is at the station")
    if is_behind:
        return 202, items.Pending(pending="the station's newest lots have yet to arrive")
    if lot and state_of(lot.message) == "running":
        return 202, items.Pending(pending="the lot is still running")
    # What was sent a moment ago may not be in the station's last report yet.
    is_new = (
        wanted.since and health and parse_time(health["time"]) < wanted.since + _REPORTED_WITHIN
    )
    is_outdated = (
        lot and lot.message["id"] == key and lot.message["revision"] < revision_of(call.query)
    )
    if is_new and (lot is None or is_outdated):
        return 202, items.Pending(pending="the station has yet to report on this load")
    if lot and lot.holds and state_of(lot.message) == "closed":
        return 200, items.item("lots", lot)
    raise HTTPException(
        404, Problem("no_lot_or_load", "the station has no such lot, and no such load waiting")
    )


def _newest(view: View, station: StationRecord, wanted: search.Search) -> Row | None:
    # A lot that had this id before it was renamed is another truck's.
    here = replace(wanted, site=station.site, station=station.name, match="present")
    page = search.find(view, "lots", replace(here, only_holding=True, only_loads=True), limit=1)
    if page.damaged:
        raise HTTPException(503, _DAMAGED)
    return next(iter(page.rows), None)


def _addressed(call: Call, view: View) -> StationRecord:
    for station in stations.stations(view, (call.path["site"], call.path["station"])):
        return station
    raise HTTPException(
        404, Problem("api_unknown_station", "the hub has not heard from this station")
    )


def _station_time(station: StationRecord) -> datetime:
    return datetime.fromtimestamp(time.time() - station.clock_behind_s, UTC)


def _command(method: str, name: str, summary: str, handle: Any, body: type) -> Endpoint:
    refusals = {
        404: "There is no such station",
        409: "The station refused, or asks which lot is meant",
        504: "The station did not answer; send the request again",
    }
    path, answers = f"/stations/{{site}}/{{station}}/{name}", {200: items.Accepted}
    return Endpoint(method, path, summary, handle, answers, (), "operator", body, refusals)


ENDPOINTS = [
    _command(
        "PUT",
        "next",
        "Set the id, product and tags of a station's next load; safe to send again",
        _set_next,
        items.NextLoad,
    ),
    _command(
        "POST",
        "tag",
        "Set tags of a lot, such as its net weight or an entered value",
        _tag,
        items.NewTags,
    ),
    _command("POST", "correct", "Correct a lot's id or product", _correct, items.LotCorrection),
    _command(
        "POST",
        "settle",
        "Accept, reject or regrade a lot; any but an inconclusive one takes a manager",
        _settle,
        Ruling,
    ),
    Endpoint(
        "GET",
        "/stations/{site}/{station}/lot",
        "The revision that holds of a lot, by its key or as the newest with a sample id",
        _lot,
        {200: items.LotItem, 202: items.Pending},
        parameters=("id", "revision", "sample", "since"),
        refusals={404: "There is no such station, or no such lot or waiting load"},
    ),
]
