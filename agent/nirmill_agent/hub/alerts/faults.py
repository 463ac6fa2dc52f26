"""What is wrong at this moment, in words for the people who are alerted."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from nirmill_agent.hub.alerts.config import Subject
from nirmill_agent.hub.store import outbox
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.processes import hub_state
from nirmill_agent.hub.store.records import waiting
from nirmill_agent.hub.store.stations import StationRecord, hub_time
from nirmill_agent.protocol.health import Disk
from nirmill_agent.protocol.results import Lot, parts_of, state_of
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Search, single_place
from nirmill_agent.results.limits import decision_of
from nirmill_agent.results.wording import settlement_text

_LOW_DISK_BYTES = 200 << 20
_LOW_DISK_DAYS = 3
_MOST_WAITING = 1000


class Fault(NamedTuple):
    """``key`` stays the same for as long as it is the same fault, whatever its text."""

    subject: Subject
    key: str
    text: str


NOT_COLLECTING = "hub/collecting"


def of_hub(view: View, own_label: str) -> Iterator[Fault]:
    state = hub_state(view)
    if state.broker_fault:
        yield Fault("hub", NOT_COLLECTING, f"no results can reach the hub: {state.broker_fault}")
    if state.damaged:
        yield Fault("hub", "hub/damage", "records on the hub fail their checksum; check its disk")
    if state.disk_is_low:
        yield Fault("disk", "hub/disk", "the hub's disk is nearly full")
    for is_aside, messages, first in outbox.troubles(view) if view.sites is None else ():
        if first.outlet != own_label:
            name = f"{first.outlet} {first.recipient}".strip()
            trouble = f"has refused {messages:,}, the first" if is_aside else "cannot deliver"
            text = f"{name} {trouble} {first.subject}: {first.fault}; see Manage, Deliveries"
            yield Fault("hub", f"hub/{name}" + "/aside" * is_aside, text)


def of_station(station: StationRecord) -> Iterator[Fault]:
    """A station that is offline keeps the faults that it last reported."""
    name = f"{station.site}/{station.name}"
    if not station.online:
        heard = station.heard and datetime.fromtimestamp(station.heard).astimezone()
        since = f"; last heard at {heard:%Y-%m-%d %H:%M %Z}" if heard else ""
        yield Fault("offline", f"{name}/offline", f"{name} is offline or silent{since}")
    alarms = dict(station.warnings)
    if health := station.health:
        mark = " (simulated)" if health["simulated"] else ""
        alarms |= {alarm["code"]: alarm["message"] + mark for alarm in health["alarms"]}
        for product, state in health["products"].items():
            if why := state.get("check_due"):
                yield Fault("check_due", f"{name}/due/{product}", f"{name}, {product}: {why}{mark}")
        if why := _why_filling(health["disk"]):
            yield Fault("disk", f"{name}/disk", f"{name}: {why}")
    for code, message in alarms.items():
        yield Fault("alarm", f"{name}/alarm/{code}", f"{name}: {message}")


def of_waiting(view: View, fleet: Sequence[StationRecord], after_s: float) -> Iterator[Fault]:
    for row in waiting.oldest(view, Search(), _MOST_WAITING)[0]:
        lot = row.message
        if time.time() - hub_time(fleet, lot | {"time": lot["opened"]}) >= after_s:
            since = f"{parse_time(lot['opened']).astimezone():%Y-%m-%d %H:%M}"
            state = "an outlier" if row.decision == "outlier" else row.decision
            text = f"{_lot_name(lot)} is {state}, and has waited to be settled since {since}"
            yield Fault("lot", f"{lot_key(lot)}/waiting", text)


def lot_key(lot: Lot) -> str:
    """All of a station's single results without an id share a key, so they make one alert."""
    is_line = lot["sample"] is None and single_place(lot["id"])
    return f"{lot['site']}/{lot['station']}/lot/{'' if is_line else lot['id']}"


def of_lot(lot: Lot) -> str | None:
    """Say what is wrong with a lot that failed, is suspect, or is an outlier."""
    if state_of(lot) == "void" or ("settled" in lot and lot["decision"] == "pass"):
        return None
    failed = [n for n, part in parts_of(lot) if part.get("limit", {}).get("outcome") == "fail"]
    suspect = [name for name, check in lot["authenticity"].items() if check["verdict"] == "suspect"]
    if "settled" in lot:
        verdict = f"was rejected ({settlement_text(lot['settled'])})"
    elif suspect:
        verdict = f"is suspect as {', '.join(suspect)}"
    elif decision_of(lot) == "fail":
        verdict = f"failed on {', '.join(failed)}" if failed else "failed"
    elif decision_of(lot) == "outlier":
        verdict = ": ".join(["is an outlier, so its values are not reliable", *lot["reasons"][:1]])
    else:
        return None
    return f"{_lot_name(lot)} {verdict}"


def _lot_name(lot: Lot) -> str:
    supplier = f", from {lot['tags']['supplier']}" if "supplier" in lot["tags"] else ""
    what = f"{lot['product']}{supplier}{', simulated' if lot['simulated'] else ''}"
    return f"{lot['site']}/{lot['station']}: lot {lot['sample'] or 'without id'} ({what})"


def _why_filling(disk: Disk) -> str | None:
    if disk["free_bytes"] < _LOW_DISK_BYTES:
        return f"its disk has only {disk['free_bytes'] >> 20} MiB free"
    days = disk.get("days_left")
    if days is not None and days < _LOW_DISK_DAYS and not disk.get("prune_unreceipted"):
        return f"its journal has room for {days:.1f} more days without receipts"
    return None
