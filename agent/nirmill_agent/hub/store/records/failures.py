"""The loads that have lately failed or were outliers, until someone has acknowledged them."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, exists, select, text

from nirmill_agent.hub.store.database import Address, View, put
from nirmill_agent.hub.store.records.reading import load_many
from nirmill_agent.hub.store.records.search import IS_NO_LOT, LOT_OF_SINGLE
from nirmill_agent.hub.store.schema import FAILED_SINGLE, RECORDS, acknowledged, lots, stations
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.rows import Row

#: A shift, so that whoever takes over still sees what the last one left.
KEPT_S = 8 * 3600


class Failure(NamedTuple):
    """Its ``key`` survives a new tag or sample id, but not a retest, which has another time."""

    time_ms: int
    about: str
    stream: Stream
    id: int

    @property
    def key(self) -> str:
        return f"{self.about}@{self.time_ms}"


def unacknowledged(view: View, only: Address | None = None) -> dict[Address, list[Failure]]:
    """Each station's, the newest first."""
    oldest_s, found = time.time() - KEPT_S, defaultdict[Address, list[Failure]](list)
    is_failed_lot = lots.c.decision.in_(["fail", "outlier"]) & (lots.c.kind != "void")
    kinds = {"lots": (lots.c.about, is_failed_lot), "results": (LOT_OF_SINGLE, IS_NO_LOT)}
    for stream in ("lots", "results"):
        table, (about, condition) = RECORDS[stream], kinds[stream]
        behind_s = select(stations.c.clock_behind_s).where(
            stations.c.site == table.c.site, stations.c.station == table.c.station
        )
        is_seen = exists().where(
            acknowledged.c.about == about, acknowledged.c.time_ms == table.c.time_ms
        )
        query = select(*table.c["site", "station", "time_ms", "id"], about.label("key")).where(
            # Positions keep up with the hub's clock, in microseconds.
            table.c.position > int(oldest_s * 1e6),
            *([text(FAILED_SINGLE)] if stream == "results" else []),
            table.c.holds,
            condition,
            view.among(table, only),
            table.c.time_ms > (oldest_s - behind_s.scalar_subquery()) * 1000,
            ~is_seen,
        )
        for row in view.connection.execute(query):
            found[row.site, row.station].append(Failure(row.time_ms, row.key, stream, row.id))
    return {address: sorted(failures, reverse=True) for address, failures in found.items()}


def lots_of(view: View, failures: Sequence[Failure]) -> dict[Failure, Row]:
    rows = {
        (stream, row.id): row.as_lot() if row.is_single else row
        for stream in ("lots", "results")
        for row in load_many(view, stream, (it.id for it in failures if it.stream == stream))
    }
    return {it: rows[it.stream, it.id] for it in failures if (it.stream, it.id) in rows}


def acknowledge(connection: Connection, failures: Iterable[Failure]) -> None:
    rows = [{"about": it.about, "time_ms": it.time_ms} for it in failures]
    put(connection, acknowledged, rows, replace=False)
