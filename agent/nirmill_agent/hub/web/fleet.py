"""The present state of the hub and its stations, read from the database."""

import shutil
import sqlite3
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nirmill_agent.hub.store.database import load_ledgers
from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.ranges import Ranges
from nirmill_agent.records.tables import AT_SEQ

# Three missed health messages.
_SILENT_S = 35.0
_CLOCK_TOLERANCE_S = 120.0
_LOW_DISK_BYTES = 200 << 20
_RECENT_EVENTS = 6


class Row(NamedTuple):
    """A stored result under its corrected sample id."""

    id: int
    result: Result

    @classmethod
    def of(cls, row_id: int, sample: str | None, message: str) -> "Row":
        return cls(row_id, msgspec.json.decode(message) | {"sample": sample})


class Delivery(NamedTuple):
    """How many results are still to come, and by journal those that never will."""

    awaited: int
    known_gaps: dict[str, Ranges]

    @property
    def lost(self) -> int:
        return sum(gaps.size for gaps in self.known_gaps.values())


@dataclass(frozen=True)
class Station:
    site: str
    name: str
    online: bool
    silent_s: float | None
    clock_behind_s: float
    health: Health | None
    delivery: Delivery
    recent: list[Row]
    lacks_newest: bool
    stale_after_s: float

    @property
    def latest(self) -> Result | None:
        return self.recent[0].result if self.recent else None

    @property
    def simulated(self) -> bool:
        return any(part["simulated"] for part in (self.health, self.latest) if part)

    @property
    def clock_is_wrong(self) -> bool:
        return abs(self.clock_behind_s) > _CLOCK_TOLERANCE_S

    @property
    def age_s(self) -> float | None:
        """The latest result's age, allowing for a station clock that is wrong."""
        if self.latest is None:
            return None
        behind_s = self.clock_behind_s if self.clock_is_wrong else 0
        age_s = time.time() - behind_s - parse_time(self.latest["time"]).timestamp()
        return None if age_s < -_CLOCK_TOLERANCE_S else max(age_s, 0)

    @property
    def why_stale(self) -> str | None:
        if self.latest is None:
            return None
        if not self.online:
            return "the station is offline"
        if self.lacks_newest:
            return "a newer result has not arrived yet"
        if self.age_s is None:
            return "the station's clock has changed since"
        return "no recent scan" if self.age_s > self.stale_after_s else None

    @property
    def why_no_commands(self) -> str | None:
        if not (self.online and self.health):
            return "The station is offline, so it cannot take commands."
        if not self.health["remote_commands"]:
            return (
                "This station does not allow remote commands. "
                "To allow them, set remote_commands = true in its configuration."
            )
        return None


class HubState(NamedTuple):
    broker_fault: str | None
    malformed: int
    last_malformed: str | None
    disk_is_low: bool


def hub_state(database: sqlite3.Connection, folder: Path) -> HubState:
    query = "SELECT broker_fault, malformed, last_malformed FROM hub"
    fault, malformed, last = database.execute(query).fetchone()
    return HubState(fault, malformed, last, shutil.disk_usage(folder).free < _LOW_DISK_BYTES)


def stations(
    database: sqlite3.Connection,
    stale_after_s: float,
    only: tuple[str, str] | None = None,
    depth: int = 1,
) -> list[Station]:
    """Each station, or ``only`` one, with its ``depth`` newest samples."""
    rows = database.execute(
        "SELECT site, station, online, heard, clock_behind_s, health FROM stations "
        f"{'WHERE site = ? AND station = ?' if only else ''} ORDER BY site, station",
        only or (),
    )
    found = []
    for site, name, online, heard, clock_behind_s, stored in rows.fetchall():
        health: Health | None = msgspec.json.decode(stored) if stored else None
        silent_s = None if heard is None else time.time() - heard
        found.append(
            Station(
                site=site,
                name=name,
                online=bool(online) and silent_s is not None and silent_s < _SILENT_S,
                silent_s=silent_s,
                clock_behind_s=clock_behind_s,
                health=health,
                delivery=_delivery(database, site, name, health),
                recent=_recent(database, site, name, health, depth),
                lacks_newest=health is not None and _lacks_newest(database, health),
                stale_after_s=stale_after_s,
            )
        )
    return found


def recent_events(database: sqlite3.Connection, station: Station) -> list[Any]:
    """Time, kind and message of the newest events in the station's present journal."""
    return database.execute(
        "SELECT time, kind, json_extract(message, '$.message') FROM events "
        "WHERE site = ? AND station = ? AND journal = ? ORDER BY number DESC LIMIT ?",
        (station.site, station.name, station.health and station.health["journal"], _RECENT_EVENTS),
    ).fetchall()


def _recent(
    database: sqlite3.Connection, site: str, name: str, health: Health | None, depth: int
) -> list[Row]:
    # Newest goes by seq wherever health gives the journals' order: a station's clock may jump.
    query = (
        "SELECT id, sample, message FROM results WHERE site = ? AND station = ? AND kind = 'sample'"
    )
    rows: list[Any] = []
    for holding in reversed(health["journals"] if health else []):
        if len(rows) < depth:
            rows += database.execute(
                f"{query} AND journal = ? ORDER BY seq DESC, time DESC LIMIT ?",
                (site, name, holding["journal"], depth - len(rows)),
            )
    if not rows:
        rows += database.execute(f"{query} ORDER BY time DESC LIMIT ?", (site, name, depth))
    return [Row.of(*row) for row in rows]


def _lacks_newest(database: sqlite3.Connection, health: Health) -> bool:
    query = f"SELECT 1 FROM results WHERE {AT_SEQ}"
    newest = (health["site"], health["station"], health["journal"], health["seq"])
    return health["seq"] > 0 and not database.execute(query, newest).fetchone()


def _delivery(
    database: sqlite3.Connection, site: str, name: str, health: Health | None
) -> Delivery:
    listed = (
        {holding["journal"]: holding["seq"] for holding in health["journals"]} if health else {}
    )
    awaited, known_gaps = 0, {}
    for (journal, stream), ledger in load_ledgers(database, site, name).items():
        if stream == "results":
            is_open = health is None or journal == health["journal"]
            offered = ledger.newest if is_open else listed.get(journal, 0)
            awaited += ledger.missing(offered).size
            if gaps := ledger.known_gaps(offered):
                known_gaps[journal] = gaps
    return Delivery(awaited, known_gaps)
