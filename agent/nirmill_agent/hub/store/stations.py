"""The state of each station, with its newest records."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, exists, func, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.delivery import Address, Coverage, among, coverage
from nirmill_agent.hub.store.processes import SILENT_S
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.rows import Row, load_many
from nirmill_agent.hub.store.schema import events, lots, results
from nirmill_agent.hub.store.statements import put
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.wire import MessageError, decode
from nirmill_agent.ranges import Ranges


class Delivery(NamedTuple):
    """How many results are still to come, and by journal those that never will."""

    awaited: int
    known_gaps: dict[str, Ranges]

    @property
    def lost(self) -> int:
        return sum(gaps.size for gaps in self.known_gaps.values())


@dataclass(frozen=True)
class StationState:
    """``heard`` is the Unix time of the last sign of life. ``warnings`` are the hub's, by code."""

    site: str
    name: str
    online: bool
    heard: float | None
    clock_behind_s: float
    health: Health | None
    warnings: dict[str, str]

    @property
    def address(self) -> Address:
        return self.site, self.name


@dataclass(frozen=True)
class StationRecord(StationState):
    """Adds the latest sample, and how far the results have arrived."""

    delivery: Delivery
    latest: Row | None
    lacks_newest: bool


def states(view: View, only: Address | None = None) -> list[StationState]:
    """A station counts as online only while it is heard from."""
    query = select(schema.stations).where(*among(view, schema.stations, only))
    now, found = time.time(), []
    for row in view.connection.execute(query.order_by("site", "station")):
        health, warnings = None, {}
        with suppress(MessageError, TypeError):
            health = decode(row.health, Health) if row.health else None
            warnings = decode(row.warnings, dict[str, str]) if row.warnings else {}
        online = bool(row.online) and row.heard is not None and now - row.heard < SILENT_S
        state = (online, row.heard, row.clock_behind_s, health, warnings)
        found.append(StationState(row.site, row.station, *state))
    return found


def stations(view: View, only: Address | None = None) -> list[StationRecord]:
    """Each station, or ``only`` one."""
    table = schema.stations
    in_journal = [results.c[name] == table.c[name] for name in ("site", "station", "journal")]
    newest = select(results.c.id).where(*in_journal, results.c.kind == "sample")
    newest = newest.order_by(results.c.seq.desc(), results.c.time.desc()).limit(1)
    highest = select(func.max(results.c.seq)).where(*in_journal)
    query = select(
        table.c.site, table.c.station, newest.scalar_subquery(), highest.scalar_subquery()
    )
    query = query.where(*among(view, table, only))
    tops = {(site, name): top for site, name, *top in view.connection.execute(query)}
    ids = [record for record, _ in tops.values() if record]
    latest = {row.id: row for row in load_many(view, "results", ids)}
    by_station = defaultdict[Address, dict[str, Coverage]](dict)
    for (site, name, journal, _), covered in coverage(view, only, stream="results").items():
        by_station[site, name][journal] = covered
    found = []
    for state in states(view, only):
        record, highest_seq = tops[state.address]
        row = latest.get(record) if record else next(iter(recent(view, state, 1)), None)
        lacks_newest = bool(state.health and state.health["seq"] > (highest_seq or 0))
        delivery = _delivery(state.health, by_station[state.address])
        found.append(
            StationRecord(**vars(state), delivery=delivery, latest=row, lacks_newest=lacks_newest)
        )
    return found


def recent(view: View, station: StationState, depth: int) -> list[Row]:
    """The newest samples first. That goes by seq where it can, since a clock may jump."""
    query = select(results.c.id).filter_by(site=station.site, station=station.name, kind="sample")
    query = query.order_by(results.c.seq.desc(), results.c.time.desc())
    ids: list[int] = []
    for holding in reversed(station.health["journals"] if station.health else []):
        if len(ids) < depth:
            in_journal = query.filter_by(journal=holding["journal"])
            ids += view.connection.scalars(in_journal.limit(depth - len(ids)))
    if ids or not view.connection.scalar(select(exists(query))):
        return load_many(view, "results", ids)
    samples = search.Search(station.site, station.name, kind="sample")
    found = search.find(view, "results", samples, limit=depth).rows
    return [row for row in found if not row.message.get("history")]


def recent_events(view: View, station: StationRecord, count: int = 6) -> list[Event]:
    """The newest events in the station's present journal."""
    query = select(events.c.id).filter_by(**_present_journal(station))
    query = query.where(events.c.number.is_not(None)).order_by(events.c.number.desc())
    ids = view.connection.scalars(query.limit(count)).all()
    return [row.message for row in load_many(view, "events", ids)]


def latest_lot(view: View, station: StationRecord) -> Row | None:
    """The last load at the station, as it stands now. Revising an earlier one does not count."""
    query = select(lots.c.id).filter_by(**_present_journal(station))
    ids = view.connection.scalars(query.order_by(lots.c.number.desc()).limit(50)).all()
    for row in load_many(view, "lots", ids):
        if not row.message.get("history"):
            return next(iter(load_many(view, "lots", [row.replaced_by or row.id])), None)
    return None


def lacks_lots(view: View, station: StationRecord) -> bool:
    """Whether the station has reported a lot that has not arrived."""
    covered = coverage(view, station.address, stream="lots")
    for holding in station.health["journals"] if station.health else ():
        held, gone, _ = covered.get((*station.address, holding["journal"], "lots"), ((), (), 0))
        if Ranges([*held, *gone]).gaps(1, holding.get("lots", 0)):
            return True
    return False


def save_states(connection: Connection, changed: Mapping[Address, Mapping[str, Any]]) -> None:
    """Write the given columns of each station."""
    alike = defaultdict(list)
    for (site, station), columns in changed.items():
        alike[frozenset(columns)].append({"site": site, "station": station, **columns})
    for rows in alike.values():
        put(connection, schema.stations, rows)


def retire(connection: Connection, addresses: Iterable[Address]) -> None:
    for site, station in addresses:
        connection.execute(schema.stations.delete().filter_by(site=site, station=station))


def _present_journal(station: StationRecord) -> dict[str, str]:
    journal = station.health["journal"] if station.health else ""
    return {"site": station.site, "station": station.name, "journal": journal}


def _delivery(health: Health | None, journals: Mapping[str, Coverage]) -> Delivery:
    listed = {each["journal"]: each["seq"] for each in health["journals"]} if health else {}
    awaited, known_gaps = 0, {}
    for journal, (held, gone, newest) in journals.items():
        is_open = health is None or journal == health["journal"]
        offered = newest if is_open else listed.get(journal, 0)
        settled = Ranges([*held, *gone])
        awaited += settled.gaps(1, offered).size
        lost = [gap for span in gone for gap in held.gaps(*span)]
        if gaps := Ranges([*lost, *settled.gaps(offered + 1, newest)]):
            known_gaps[journal] = gaps
    return Delivery(awaited, known_gaps)
