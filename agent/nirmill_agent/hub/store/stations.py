"""What the hub knows of each station, and of its own collectors."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, exists, func, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.rows import Row, load_many
from nirmill_agent.hub.store.schema import (
    collectors,
    counters,
    events,
    hub,
    lots,
    results,
    trackers,
)
from nirmill_agent.hub.store.statements import put
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.wire import MessageError, decode
from nirmill_agent.ranges import Ranges

#: Three missed health messages, or as many missed signs of life from a collector.
SILENT_S = 35.0
_LOW_DISK_BYTES = 1 << 30

#: Site and station.
Address = tuple[str, str]
#: Site, station and journal.
JournalKey = tuple[str, str, str]
#: Site, station, journal and stream.
StreamKey = tuple[str, str, str, str]

_decode_ranges = msgspec.json.Decoder(list[tuple[int, int]]).decode


class Coverage(NamedTuple):
    """Of one numbered stream: what is stored, what its station cannot send, and the top number."""

    held: Ranges
    gone: Ranges
    newest: int


class Delivery(NamedTuple):
    """How many results are still to come, and by journal those that never will."""

    awaited: int
    known_gaps: dict[str, Ranges]

    @property
    def lost(self) -> int:
        return sum(gaps.size for gaps in self.known_gaps.values())


class StationState(NamedTuple):
    """``heard`` is the Unix time of the last sign of life. ``warnings`` are the hub's, by code."""

    site: str
    name: str
    online: bool
    heard: float | None
    clock_behind_s: float
    health: Health | None
    warnings: dict[str, str]


class StationRecord(NamedTuple):
    """A `StationState`, with the latest sample and how far the results have arrived."""

    site: str
    name: str
    online: bool
    heard: float | None
    clock_behind_s: float
    health: Health | None
    warnings: dict[str, str]
    delivery: Delivery
    latest: Row | None
    lacks_newest: bool


class HubState(NamedTuple):
    broker_fault: str | None
    malformed: int
    last_malformed: str | None
    disk_is_low: bool
    damaged: int


def states(view: View, only: Address | None = None) -> list[StationState]:
    """A station counts as online only while it is heard from."""
    query = select(schema.stations).where(*_among(view, schema.stations, only))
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
    query = query.where(*_among(view, table, only))
    tops = {(site, name): top for site, name, *top in view.connection.execute(query)}
    ids = [record for record, _ in tops.values() if record]
    latest = {row.id: row for row in load_many(view, "results", ids)}
    by_station = defaultdict[Address, dict[str, Coverage]](dict)
    for (site, name, journal, _), covered in coverage(view, only, stream="results").items():
        by_station[site, name][journal] = covered
    found = []
    for state in states(view, only):
        record, highest_seq = tops[state[:2]]
        row = latest.get(record) if record else next(iter(recent(view, state, 1)), None)
        lacks_newest = bool(state.health and state.health["seq"] > (highest_seq or 0))
        delivery = _delivery(state.health, by_station[state[:2]])
        found.append(StationRecord(*state, delivery, row, lacks_newest))
    return found


def recent(view: View, station: StationState | StationRecord, depth: int) -> list[Row]:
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
    reported = station.health["journals"][-1:] if station.health else []
    highest = select(func.max(lots.c.number)).filter_by(**_present_journal(station))
    return any(each.get("lots", 0) > (view.connection.scalar(highest) or 0) for each in reported)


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
    return str(view.connection.execute(select(counters.c.identity)).scalar_one())


def coverage(view: View, only: Address | None = None, **equal: str) -> dict[StreamKey, Coverage]:
    """A damaged entry is left out, so that its stream is fetched again and not taken on trust."""
    query = select(trackers).filter_by(**equal).where(*_among(view, trackers, only))
    found = {}
    for site, station, journal, stream, held, gone, newest in view.connection.execute(query):
        with suppress(msgspec.DecodeError, TypeError):
            covered = Coverage(Ranges(_decode_ranges(held)), Ranges(_decode_ranges(gone)), newest)
            if covered.held.first_above(newest) is None:
                found[site, station, journal, stream] = covered
    return found


def first_time(view: View, address: Address, journal: str, seq: int) -> str | None:
    """The time of the result that came first under this number."""
    query = select(results.c.id).filter_by(site=address[0], station=address[1], journal=journal)
    ids = view.connection.scalars(query.filter_by(seq=seq)).all()
    # A wrong time would make the station think that its card had been restored.
    return next((row.message["time"] for row in load_many(view, "results", sorted(ids)[:1])), None)


def save_coverage(connection: Connection, changed: Mapping[StreamKey, Coverage]) -> None:
    rows = [
        dict(zip(("site", "station", "journal", "stream"), key, strict=True), newest=newest)
        | {"held": _json(list(held)), "gone": _json(list(gone))}
        for key, (held, gone, newest) in changed.items()
    ]
    put(connection, trackers, rows)


def adopted_spans(view: View) -> dict[JournalKey, tuple[int, int]]:
    """The first and last seq that release 0.1.0 stored of each journal, until that is settled."""
    found = view.connection.execute(select(schema.adopted).where(view.shows(schema.adopted.c.site)))
    return {(site, name, journal): (first, last) for site, name, journal, first, last in found}


def save_adopted_spans(
    connection: Connection, spans: Mapping[JournalKey, tuple[int, int] | None]
) -> None:
    """A span of None is settled."""
    names, table = ("site", "station", "journal", "first", "last"), schema.adopted
    put(
        connection,
        table,
        [dict(zip(names, (*key, *span), strict=True)) for key, span in spans.items() if span],
    )
    for site, station, journal in (key for key, span in spans.items() if span is None):
        connection.execute(table.delete().filter_by(site=site, station=station, journal=journal))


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
    statement = collectors.update().filter_by(sites=_collector_name(view)).values(heard=0)
    view.connection.execute(statement)


def note_link_change(view: View) -> None:
    """Across a break in a collector's link, none of its stations is known to be online."""
    table = schema.stations
    view.connection.execute(table.update().where(view.shows(table.c.site)).values(online=0))


def _collector_name(view: View) -> str:
    return ",".join(sorted(view.sites or ()))


def _serves(collector_name: str, view: View) -> bool:
    return not (collector_name and view.sites) or not view.sites.isdisjoint(
        collector_name.split(",")
    )


def _among(view: View, table: Any, only: Address | None) -> list[Any]:
    one = (
        [table.c.site == schema.indexable(only[0]), table.c.station == schema.indexable(only[1])]
        if only
        else []
    )
    return [view.shows(table.c.site), *one]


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


def _not_running(sites: str, view: View) -> str:
    which = f" for {sites}" if sites and view.sites is None else ""
    return f"no hub process is collecting{which}; start it"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
