"""Reads records. Each one's checksum is verified whenever it is read."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, bindparam, select

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.schema import RECORDS, axes, events, lots, results, spectra
from nirmill_agent.protocol.results import Event, Spectrum
from nirmill_agent.protocol.wire import Origin, Place, Stream
from nirmill_agent.records.rows import (
    Row,
    place_key,
    scan_keys,
    single_key,
    single_place,
    subject_key,
)
from nirmill_agent.records.sealed import SEALED_COLUMNS, DamagedRecordError, Sealed

# Each value is a parameter, and SQLite takes 32,766 of those.
_CHUNK = 2000
# Ends the search if faulty messages say that lots were merged into each other in a circle.
_MOST_MERGES = 20
#: Joins a result to its spectrum.
SAME_SCAN = and_(spectra.c.place == results.c.place, spectra.c.time == results.c.time)


def sealed(
    view: View,
    stream: Stream,
    column: str,
    values: Iterable[object],
    *conditions: ColumnElement[bool],
    scans: bool = False,
) -> Iterator[Sealed]:
    """Yield the records in which an indexed column has one of these values, in their order."""
    query = _select_sealed(stream, column, scans)
    if conditions or view.sites is not None:
        query = query.where(view.shows(RECORDS[stream].c.site), *conditions)
    unique = iter(values if isinstance(values, range) else dict.fromkeys(values))
    while order := {value: index for index, value in enumerate(islice(unique, _CHUNK))}:
        found = view.connection.execute(query, {"keys": list(order)})
        for row in sorted(found, key=lambda row: (order[row[0]], row[1])):
            yield Sealed(stream, *row[1:])


@cache
def _select_sealed(stream: Stream, column: str, scans: bool) -> Select[*tuple[Any, ...]]:
    """It is built only once, since that takes longer than to run it."""
    table = RECORDS[stream]
    query = select(table.c[column].label("key"), *table.c[SEALED_COLUMNS])
    if scans:
        query = query.add_columns(axes.c.wavelengths_nm, *spectra.c["scans", "checksum"])
        query = query.outerjoin_from(results, spectra, SAME_SCAN)
        query = query.outerjoin(axes, axes.c.id == spectra.c.axis)
    return query.where(table.c[column].in_(bindparam("keys")))


def load(view: View, stream: Stream, record_id: int) -> Row | None:
    """Return a record, or raise `DamagedRecordError`."""
    return next((each.open() for each in sealed(view, stream, "id", [record_id])), None)


def load_many(
    view: View,
    stream: Stream,
    values: Iterable[object],
    *conditions: ColumnElement[bool],
    by: str = "id",
) -> list[Row]:
    """Return records as `sealed` finds them, leaving out any that are damaged."""
    rows = []
    for each in sealed(view, stream, by, values, *conditions):
        with suppress(DamagedRecordError):
            rows.append(each.open())
    return rows


def result_at(view: View, origin: Origin, place: Place) -> Row | None:
    key = place_key(origin, place["journal"], place["seq"])
    found = load_many(view, "results", [key], results.c.time == place["time"], by="place")
    return found[-1] if found else None


def spectrum_of(view: View, result: Row) -> Spectrum | None:
    """Return the scan behind a result, or raise `DamagedRecordError`."""
    found = sealed(view, "results", "id", [result.id], scans=True)
    return next((each.spectrum(result.message) for each in found if each.scans is not None), None)


def reference_of(view: View, result: Row) -> Event | None:
    """The event that tells of the reference against which a result was measured."""
    key = subject_key(result.message, result.message["reference"])
    found = load_many(view, "events", [key], events.c.kind == "reference", by="about")
    return found[0].message if found else None


def revisions_of(view: View, origin: Any, key: str) -> list[Row]:
    """The revisions of a station's lot, oldest first. An unamended single result has just one."""
    found = load_many(view, "lots", [subject_key(origin, key)], by="about")
    if not found and (place := single_place(key)):
        singles = load_many(view, "results", [place_key(origin, *place)], by="place")
        return [row.as_lot() for row in singles[-1:] if row.is_single]
    return sorted(found, key=lambda row: row.message["revision"])


def present_lot(view: View, origin: Any, key: str) -> Row | None:
    """The newest revision of a lot, or of the lot that it was merged into."""
    newest = None
    for _ in range(_MOST_MERGES):
        newest = next(reversed(revisions_of(view, origin, key)), None)
        if not (newest and (key := newest.message.get("merged_into", ""))):
            break
    return newest


def present_singles(view: View, singles: Iterable[Row]) -> Iterator[Row]:
    """Yield each single result's `present_lot`. Only an amended one costs a query of its own."""
    rows = {subject_key(row.message, single_key(row.message)): row for row in singles}
    amended = set(view.connection.scalars(select(lots.c.about).where(lots.c.about.in_(rows))))
    for about, row in rows.items():
        if about not in amended:
            yield row.as_lot()
        elif lot := present_lot(view, row.message, single_key(row.message)):
            yield lot


def is_lot_damaged(view: View, origin: Any, key: str) -> bool:
    """Whether the revision that holds fails its checksum."""
    holding = sealed(view, "lots", "about", [subject_key(origin, key)], lots.c.holds)
    return not all(each.if_sound() for each in holding)


def scans_of(view: View, lot: Row, most: int) -> list[Row]:
    """Those of a lot's last ``most`` scans that have arrived. A stream's lot has thousands."""
    keys = scan_keys(lot.message, lot.message["scans"][-most:])
    return load_many(view, "results", keys, by="place")
