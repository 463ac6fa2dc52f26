"""The state of each station, with its newest records."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import Connection, Select, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import Address, View, put
from nirmill_agent.hub.store.delivery import Coverage, coverage
from nirmill_agent.hub.store.processes import SILENT_S
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.reading import load_many
from nirmill_agent.hub.store.schema import RECORDS, outages, results
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.results import Lot
from nirmill_agent.protocol.wire import MessageError, Stream, decode, parse_time
from nirmill_agent.ranges import Ranges
from nirmill_agent.records.rows import Row
from nirmill_agent.results.rules import Rules
from nirmill_drivers.problems import Problem


@dataclass
class StationRecord:
    """``heard`` is the Unix time of the last sign of life. ``warnings`` are the hub's, by code.

    Only `stations` fills in the rest: the ``latest`` sample, how many results are ``awaited``, and
    by journal the ``known_gaps`` of those that will never come.
    """

    site: str
    name: str
    online: bool
    heard: float | None
    clock_behind_s: float
    health: Health | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    latest: Row | None = None
    lacks_newest: bool = False
    awaited: int = 0
    known_gaps: dict[str, Ranges] = field(default_factory=dict)

    @property
    def address(self) -> Address:
        return self.site, self.name

    def rules_of(self, lot: Lot) -> Rules | None:
        """The rules that judged a lot. For a single result, the station's, if still the same."""
        product: Any = self.health["products"].get(lot["product"], {}) if self.health else {}
        in_force = product.get("definition", {})
        is_same = in_force and in_force["version"] == lot.get("product_version")
        with suppress(msgspec.ValidationError):
            return msgspec.convert(lot.get("rules") or (is_same and in_force["rules"]), Rules)
        return None

    @property
    def why_no_lot_commands(self) -> str | None:
        """A station of release 0.2.0 would take a retest for a new load."""
        is_old = self.health and "open_lots" not in self.health
        upgrade = Problem(
            "station_too_old", "To tag, settle, rename or retest a lot, upgrade the station."
        )
        return upgrade if is_old else None


def states(view: View, only: Address | None = None) -> list[StationRecord]:
    """A station counts as online only while it is heard from."""
    query, found = select(schema.stations).where(view.among(schema.stations, only)), []
    for row in view.connection.execute(query.order_by("site", "station")):
        online = bool(row.online and row.heard) and time.time() - row.heard < SILENT_S
        found.append(
            state := StationRecord(row.site, row.station, online, row.heard, row.clock_behind_s)
        )
        with suppress(MessageError, TypeError):
            state.health = decode(row.health or "null", Health | None)  # type: ignore[arg-type]
            state.warnings = decode(row.warnings or "{}", dict[str, str])
    return found


def hub_time(fleet: Iterable[StationRecord], message: Any) -> float:
    """The Unix time at which a station made a record, by the hub's clock."""
    origin = message["site"], message["station"]
    behind_s = next((each.clock_behind_s for each in fleet if each.address == origin), 0)
    return parse_time(message["time"]).timestamp() + behind_s


def stations(view: View, only: Address | None = None) -> list[StationRecord]:
    """Each station, or ``only`` one."""
    table, found = schema.stations, {state.address: state for state in states(view, only)}
    journal = table.c.site + "/" + table.c.station + "/" + table.c.journal + "/"
    tops = (
        _newest_first("results", journal, only_live=True).limit(1),
        _newest_first("results", journal).with_only_columns(results.c.number).limit(1),
    )
    query = select(table.c.site, table.c.station, *(top.scalar_subquery() for top in tops))
    rows = view.connection.execute(query.where(view.among(table, only))).all()
    latest = {row.id: row for row in load_many(view, "results", (row[2] for row in rows))}
    for site, name, record, highest_seq in rows:
        station = found[site, name]
        station.latest = (
            latest.get(record) if record else next(iter(recent(view, station, 1)), None)
        )
        station.lacks_newest = bool(station.health and station.health["seq"] > (highest_seq or 0))
    for (site, name, journal_id, _), covered in coverage(view, only, stream="results").items():
        if (site, name) in found:
            _count_delivery(found[site, name], journal_id, covered)
    return list(found.values())


def recent(view: View, station: StationRecord, most: int, stream: Stream = "results") -> list[Row]:
    """The newest samples or events first, by number, since a clock may jump.

    Results that were imported from old files are left out.
    """
    ids: list[int] = []
    for holding in reversed(station.health["journals"] if station.health else []):
        if len(ids) < most:
            journal = f"{station.site}/{station.name}/{holding['journal']}/"
            query = _newest_first(stream, journal, only_live=True).limit(most - len(ids))
            ids += view.connection.scalars(query)
    if ids or stream != "results":
        return load_many(view, stream, ids)
    samples = search.find(view, stream, search.Search(*station.address, kind="sample"), limit=most)
    return [row for row in samples.rows if not row.message.get("history")]


def lacks_lots(view: View, station: StationRecord) -> bool:
    """Whether the station has reported a lot that has not arrived."""
    covered = coverage(view, station.address, stream="lots")
    settled = {key[2]: it.settled for key, it in covered.items()}
    holdings = station.health["journals"] if station.health else ()
    return any(settled.get(it["journal"], Ranges()).gaps(1, it.get("lots", 0)) for it in holdings)


def save_states(
    connection: Connection,
    changed: Mapping[Address, Mapping[str, Any]],
    retired: Iterable[Address] = (),
) -> None:
    """Remove the ``retired`` stations, and then write the given columns of each other."""
    for site, station in retired:
        connection.execute(schema.stations.delete().filter_by(site=site, station=station))
    # One statement can write only rows that have the same columns.
    alike = defaultdict(list)
    for (site, station), columns in changed.items():
        alike[frozenset(columns)].append({"site": site, "station": station, **columns})
    for rows in alike.values():
        put(connection, schema.stations, rows)


def add_outages(
    connection: Connection, address: Address, spans: Iterable[tuple[float, float]]
) -> None:
    rows = [dict(zip(outages.c.keys(), (*address, *span), strict=True)) for span in spans]
    put(connection, outages, rows)


def recent_outages(view: View, address: Address, most: int) -> list[tuple[float, float]]:
    """When each began and ended, the newest first."""
    query = select(*outages.c["began", "ended"]).where(view.among(outages, address))
    found = view.connection.execute(query.order_by(outages.c.began.desc()).limit(most))
    return [(began, ended) for began, ended in found]


def _newest_first(stream: Stream, journal: Any, only_live: bool = False) -> Select[Any]:
    """``journal`` is the start of its places. ``only_live`` leaves out imports and checks."""
    table = RECORDS[stream]
    query = select(table.c.id).where(table.c.place > journal, table.c.place < journal + "~")
    if only_live:
        query = query.where(~table.c.history)
    if only_live and stream == "results":
        query = query.where(table.c.kind != "check")
    return query.order_by(table.c.place.desc())


def _count_delivery(station: StationRecord, journal: str, covered: Coverage) -> None:
    health, (held, gone, newest) = station.health, covered
    listed = {each["journal"]: each["seq"] for each in health["journals"]} if health else {}
    offered = newest if health is None or journal == health["journal"] else listed.get(journal, 0)
    station.awaited += covered.settled.gaps(1, offered).size
    lost = [gap for span in gone for gap in held.gaps(*span)]
    if gaps := Ranges([*lost, *covered.settled.gaps(offered + 1, newest)]):
        station.known_gaps[journal] = gaps
