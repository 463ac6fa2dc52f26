"""Finds the records that fail their checksum, and remembers them until they are mended."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, select

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import rows
from nirmill_agent.hub.store.records.rows import TABLES, Stream
from nirmill_agent.hub.store.schema import KEY, damage, results, spectra
from nirmill_agent.hub.store.statements import insert_missing
from nirmill_agent.records.sealed import DamagedRecordError, SealedSpectrum


class Damaged(NamedTuple):
    site: str
    station: str
    journal: str
    stream: Stream
    number: int

    def __str__(self) -> str:
        return rows.label(self.stream, self.site, self.station, self.journal, self.number)


def check_some(
    view: View, stream: Stream, after: int, count: int
) -> tuple[list[Damaged], int | None]:
    """Verify the records that follow an id; return the damaged, and the last id if any was read."""
    table = TABLES[stream]
    query = rows.select_sealed(stream).where(table.c.id > after).order_by(table.c.id).limit(count)
    found = view.connection.execute(query).all()
    if not found:
        return [], None
    unsound = set()
    if stream == "results":
        scans = rows.select_spectra().add_columns(results.c.id)
        scans = scans.join(results, rows.at_key(spectra, results.c[KEY]))
        scans = scans.where(results.c.id.between(found[0].id, found[-1].id))
        for *parts, record in view.connection.execute(scans):
            if not rows.is_sound_spectrum(SealedSpectrum(*parts)):
                unsound.add(record)
    for stored in found:
        try:
            rows.sealed(stream, stored).open()
        except DamagedRecordError:
            unsound.add(stored.id)
    damaged = [
        Damaged(row.site, row.station, row.journal, stream, row.number or 0)
        for row in found
        if row.id in unsound
    ]
    return damaged, found[-1].id


def check_all(view: View) -> Iterator[Damaged]:
    for stream in TABLES:
        after: int | None = 0
        while after is not None:
            damaged, after = check_some(view, stream, after, 2000)
            yield from damaged


def known_damage(view: View) -> set[Damaged]:
    query = select(damage).where(view.shows(damage.c.site))
    return {Damaged(*row) for row in view.connection.execute(query)}


def note_damage(
    connection: Connection, found: Iterable[Damaged], mended: Iterable[Damaged]
) -> None:
    insert_missing(connection, damage, [record._asdict() for record in found])
    for record in mended:
        connection.execute(damage.delete().filter_by(**record._asdict()))
