"""Which of each station's numbered records the hub holds, and which are gone for good."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.rows import load_many
from nirmill_agent.hub.store.schema import results, trackers
from nirmill_agent.hub.store.statements import put
from nirmill_agent.ranges import Ranges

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


def coverage(view: View, only: Address | None = None, **equal: str) -> dict[StreamKey, Coverage]:
    """A damaged entry is left out, so that its stream is fetched again and not taken on trust."""
    query = select(trackers).filter_by(**equal).where(*among(view, trackers, only))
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


def among(view: View, table: Any, only: Address | None) -> list[Any]:
    one = (
        [table.c.site == schema.indexable(only[0]), table.c.station == schema.indexable(only[1])]
        if only
        else []
    )
    return [view.shows(table.c.site), *one]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
