"""What the hub knows of itself: its identity, and the state of its collectors."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import View, put
from nirmill_agent.hub.store.schema import collectors, hub
from nirmill_drivers.problems import Problem

#: Three missed health messages, or as many missed signs of life from a collector.
SILENT_S = 35.0

_LOW_DISK_BYTES = 1 << 30


class HubState(NamedTuple):
    broker_fault: str | None
    malformed: int
    last_malformed: str | None
    disk_is_low: bool
    damaged: int


def hub_state(view: View) -> HubState:
    """The faults of the collectors that serve the view's sites."""
    connection, now = view.connection, time.time()
    serving = [
        row
        for row in connection.execute(select(collectors).order_by(collectors.c.sites))
        if _serves(row.sites, view)
    ]
    faults = [
        row.broker_fault if now - row.heard < SILENT_S else _not_running(row.sites, view)
        for row in serving
    ]
    malformed, last = connection.execute(select(hub.c.malformed, hub.c.last_malformed)).one()
    damaged = (
        select(func.count()).select_from(schema.damage).where(view.shows(schema.damage.c.site))
    )
    return HubState(
        broker_fault=next(filter(None, faults), None) if serving else _not_running("", view),
        malformed=malformed if view.sites is None else 0,
        last_malformed=last if view.sites is None else None,
        disk_is_low=any(
            row.free_bytes is not None and row.free_bytes < _LOW_DISK_BYTES for row in serving
        ),
        damaged=connection.execute(damaged).scalar_one(),
    )


def salt(view: View) -> bytes:
    return bytes(view.connection.execute(select(hub.c.salt)).scalar_one())


def identity(view: View) -> str:
    return str(view.connection.execute(select(hub.c.identity)).scalar_one())


def count_malformed(connection: Connection, faults: Sequence[str]) -> None:
    if faults:
        last = faults[-1].replace("\0", "")
        total = hub.c.malformed + len(faults)
        connection.execute(hub.update().values(malformed=total, last_malformed=last))


def note_collector(view: View, broker_fault: str | None, free_bytes: int | None) -> None:
    """Record a sign of life of the collector of the view's sites.

    It takes the place of any collector that had some of those sites and has fallen silent.
    """
    silent = select(collectors.c.sites).where(collectors.c.heard < time.time() - SILENT_S)
    for sites in view.connection.scalars(silent).all():
        if _serves(sites, view):
            view.connection.execute(collectors.delete().filter_by(sites=sites))
    state = {"heard": time.time(), "broker_fault": broker_fault, "free_bytes": free_bytes}
    put(view.connection, collectors, [{"sites": _collector_name(view), **state}])


def note_collector_end(view: View) -> None:
    mark_stations_offline(view)
    statement = collectors.update().filter_by(sites=_collector_name(view)).values(heard=0)
    view.connection.execute(statement)


def mark_stations_offline(view: View) -> None:
    """After a break in a collector's link, each of its stations must be heard from again."""
    table = schema.stations
    view.connection.execute(table.update().where(view.shows(table.c.site)).values(online=0))


def _collector_name(view: View) -> str:
    return ",".join(sorted(view.sites or ()))


def _serves(collector_name: str, view: View) -> bool:
    return not (collector_name and view.sites) or not view.sites.isdisjoint(
        collector_name.split(",")
    )


def _not_running(sites: str, view: View) -> str:
    which = f" for {sites}" if sites and view.sites is None else ""
    return Problem("not_collecting", "no hub process is collecting{which}; start it", which=which)
