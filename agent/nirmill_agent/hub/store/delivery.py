"""Which of each station's numbered records the hub holds, and which are gone or damaged."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select, tuple_

from nirmill_agent.hub.store.database import Address, View, put
from nirmill_agent.hub.store.records.reading import sealed
from nirmill_agent.hub.store.schema import damage, hub, ledgers
from nirmill_agent.protocol.wire import Stream, encode
from nirmill_agent.ranges import Ranges
from nirmill_agent.records.rows import Numbered, place_key
from nirmill_agent.records.sealed import Sealed

#: Site, station, journal and stream.
StreamKey = tuple[str, str, str, Stream]

_decode_ranges = msgspec.json.Decoder(list[tuple[int, int]]).decode


class Coverage(NamedTuple):
    """Of one numbered stream: what is stored, what its station cannot send, and the top number."""

    held: Ranges
    gone: Ranges
    newest: int

    @property
    def settled(self) -> Ranges:
        """The numbers that need not be asked for."""
        return Ranges([*self.held, *self.gone])


def coverage(view: View, only: Address | None = None, **equal: str) -> dict[StreamKey, Coverage]:
    """A damaged entry is left out, so that its stream is fetched again and not taken on trust."""
    found = {}
    for row in view.connection.execute(
        select(ledgers).filter_by(**equal).where(view.among(ledgers, only))
    ):
        with suppress(msgspec.DecodeError, TypeError):
            held, gone = Ranges(_decode_ranges(row.held)), Ranges(_decode_ranges(row.gone))
            if held.first_above(row.newest) is None:
                found[row[:4]] = Coverage(held, gone, row.newest)
    return found


def save_coverage(connection: Connection, changed: Mapping[StreamKey, Coverage]) -> None:
    rows = [
        (*key, encode(list(held)).decode(), encode(list(gone)).decode(), newest)
        for key, (held, gone, newest) in changed.items()
    ]
    put(connection, ledgers, [dict(zip(ledgers.c.keys(), row, strict=True)) for row in rows])


def first_times(view: View, places: Iterable[str]) -> dict[str, str]:
    """For each of these places, the time of the result that was stored there first."""
    firsts: dict[str, Sealed] = {}
    for each in sealed(view, "results", "place", places):
        firsts.setdefault(place_key(each._asdict(), each.journal, each.number), each)
    # A damaged time would make the station think that its card had been restored.
    sound = {place: first.if_sound() for place, first in firsts.items()}
    return {place: row.message["time"] for place, row in sound.items() if row}


def ids(view: View, stream: Stream) -> range:
    """Every id that has been given to a record of this stream."""
    return range(1, view.connection.execute(select(hub.c[stream])).scalar_one() + 1)


def find_damage(view: View, stream: Stream, ids: range) -> list[Numbered]:
    """Verify the records with these ids, and the results' spectra."""
    found = sealed(view, stream, "id", ids, scans=stream == "results")
    return [(*each[2:5], stream, each.number or 0) for each in found if not each.if_sound()]


def known_damage(view: View) -> set[Numbered]:
    return set(map(tuple, view.connection.execute(select(damage).where(view.among(damage)))))


def note_damage(
    connection: Connection, found: Iterable[Numbered], mended: Iterable[Numbered]
) -> None:
    put(connection, damage, [dict(zip(damage.c.keys(), each, strict=True)) for each in found])
    for each in mended:
        connection.execute(damage.delete().where(tuple_(*damage.c) == each))
