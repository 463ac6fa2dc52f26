"""Stores a batch of messages, each once and whole, in a few statements."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import func, select

from nirmill_agent.hub.store.records.catalog import Catalog
from nirmill_agent.hub.store.records.rows import (
    NUMBER,
    TABLES,
    Row,
    Stream,
    at_key,
    is_sound_spectrum,
    sealed,
    sealed_spectrum,
    select_sealed,
)
from nirmill_agent.hub.store.schema import (
    KEY,
    axes,
    corrections,
    event_seals,
    indexable,
    results,
    spectra,
    spectrum_seals,
)
from nirmill_agent.hub.store.statements import insert_missing, insert_new, look_up, put
from nirmill_agent.protocol.wire import encode
from nirmill_agent.records.sealed import (
    DamagedRecordError,
    Key,
    Sealed,
    SealedSpectrum,
    key_of,
    seal,
)

#: Site, station, journal, and a seq or number.
Place = tuple[str, str, str, int]


class PackedSpectrum(NamedTuple):
    key: Key
    sealed: SealedSpectrum
    other_fields: dict[str, Any]


@dataclass
class Batch:
    """Messages that have been checked, with every field that they were sent with."""

    messages: dict[Stream, list[Any]] = field(default_factory=lambda: defaultdict(list))
    spectra: list[PackedSpectrum] = field(default_factory=list)


@dataclass
class Stored:
    """What the database now holds of a batch."""

    #: A result is whole only with its spectrum.
    whole: list[tuple[Stream, Place]] = field(default_factory=list)
    #: Results under a number that another already had. Both are kept.
    conflicts: list[Place] = field(default_factory=list)
    #: The time of the result that came first at each place.
    first_times: dict[Place, str] = field(default_factory=dict)


class _Known(NamedTuple):
    id: int
    time: str
    #: Set if it came in this batch.
    copy: Sealed | None = None


def add_batch(catalog: Catalog, batch: Batch) -> Stored:
    stored = Stored()
    halves = [key_of(result, result) for result in batch.messages["results"]]
    halves += [spectrum.key for spectrum in batch.spectra]
    with_spectrum = _add_spectra(catalog, batch.spectra, halves)
    known = _add_messages(catalog, "results", batch.messages["results"], halves, stored.conflicts)
    for key in dict.fromkeys(halves):
        if rivals := known.get(key[:4]):
            stored.first_times[key[:4]] = min(rivals).time
        if key in with_spectrum and key.time in (rival.time for rival in rivals or ()):
            stored.whole.append(("results", key[:4]))
    for stream in ("events", "lots"):
        places = [_place(stream, message) for message in batch.messages[stream]]
        _add_messages(catalog, stream, batch.messages[stream], places, [])
        stored.whole += [(stream, place) for place in places if place[3]]
    _drop_moved(catalog, batch.messages["results"])
    return stored


def _add_messages(
    catalog: Catalog,
    stream: Stream,
    messages: list[Any],
    places: Iterable[Sequence[Any]],
    conflicts: list[Place],
) -> dict[Place, list[_Known]]:
    """Store those that are new, and return all that is now at ``places``."""
    table, by = TABLES[stream], ("site", "station", "journal", NUMBER[stream])
    known: dict[Any, list[_Known]] = defaultdict(list)
    numbered = (tuple(place[:4]) for place in places if place[3])
    for found in look_up(catalog.connection, table, by, numbered, ("id", "time")):
        known[found[:4]].append(_Known(*found[4:]))
    new: list[tuple[Row, Sealed]] = []
    for message in messages:
        copy, rivals = seal(message), known[_place(stream, message)]
        if not message[NUMBER[stream]]:
            rivals += _unnumbered(catalog, message)
        same_time = (rival for rival in rivals if rival.time == message["time"])
        if not any(_is_same(catalog, stream, rival, message, copy) for rival in same_time):
            if rivals:
                conflicts.append(_place(stream, message))
            new.append((Row(catalog.next(stream), message), copy))
            rivals.append(_Known(new[-1][0].id, message["time"], copy))
    insert_new(catalog.connection, table, [_columns(stream, row, copy) for row, copy in new])
    if stream == "events":
        _complete_events(catalog, new)
    catalog.add(stream, [row for row, _ in new])
    return known


def _is_same(catalog: Catalog, stream: Stream, known: _Known, message: Any, copy: Sealed) -> bool:
    """Compare with a record of the same place and time, and mend that if it is the poorer copy."""
    table, stored = TABLES[stream], known.copy
    if stored is None:
        query = select_sealed(stream).where(table.c.id == known.id)
        stored = sealed(stream, catalog.connection.execute(query).one())
    if stored[:2] == copy[:2]:
        return True
    old = None
    with suppress(DamagedRecordError):
        old = stored.open()
    arrived = copy.open()
    if old is not None and (
        known.copy or _is_part_of(arrived, old) or not _is_part_of(old, arrived)
    ):
        # Clones may make different results in one millisecond. Of events, only one fits.
        return stream == "events" or _is_part_of(arrived, old)
    # The stored copy is damaged, or release 0.1.0 dropped the fields that it did not know.
    row = Row(known.id, message)
    catalog.connection.execute(table.update().filter_by(id=row.id), _columns(stream, row, copy))
    if stream == "events":
        _complete_events(catalog, [(row, copy)])
    catalog.mend(stream, row)
    return True


def _is_part_of(part: Any, whole: Any) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(name in whole and _is_part_of(part[name], whole[name]) for name in part)
    return bool(part == whole)


def _unnumbered(catalog: Catalog, event: Any) -> list[_Known]:
    """A station with a full disk sends events without a number."""
    equal = {name: event[name] for name in ("site", "station", "journal", "number", "time")}
    query = select(*TABLES["events"].c["id", "time"]).filter_by(**equal)
    found = catalog.connection.execute(query.filter_by(code=indexable(event["code"])))
    return [_Known(*row) for row in found]


def _place(stream: Stream, message: Any) -> Place:
    return message["site"], message["station"], message["journal"], message[NUMBER[stream]]


def _columns(stream: Stream, row: Row, copy: Sealed) -> dict[str, Any]:
    message = row.message
    names = ("site", "station", "journal", NUMBER[stream], "time")
    columns = {name: message[name] for name in names}
    columns |= {"id": row.id, "message": copy.message.decode()}
    texts = ("kind", "code") if stream == "events" else ("sample", "product")
    columns |= {name: message[name] and indexable(message[name]) for name in texts}
    if stream == "lots":
        columns |= {"digest": copy.checksum, "lot": message["id"], "revision": message["revision"]}
    elif stream == "results":
        columns |= {
            "digest": copy.checksum,
            "status": message["status"],
            "kind": "history" if message.get("history") else message.get("kind", "sample"),
            "names": encode([list(message["values"]), list(message["authenticity"])]).decode(),
        }
    return columns


def _complete_events(catalog: Catalog, events: list[tuple[Row, Sealed]]) -> None:
    seals = [{"id": row.id, "digest": copy.checksum} for row, copy in events]
    put(catalog.connection, event_seals, seals)
    corrected = [
        key_of(row.message, change)._asdict()
        | {"revision": change["revision"], "sample": indexable(change["sample"])}
        for row, _ in events
        if (change := row.message.get("correction"))
    ]
    insert_missing(catalog.connection, corrections, corrected)


def _add_spectra(catalog: Catalog, arrived: list[PackedSpectrum], keys: list[Key]) -> set[Key]:
    """Store spectra, and return which of ``keys`` have one. A copy mends a damaged original."""
    connection = catalog.connection
    present = {Key(*row) for row in look_up(connection, spectra, KEY, keys, ())}
    by_key = {spectrum.key: spectrum for spectrum in arrived}
    axis_ids = {axis: _axis_id(catalog, axis) for axis in {s.sealed.axis for s in arrived}}
    rows, seals = [], []
    for key, (_, packed, other_fields) in by_key.items():
        scans = {"axis": axis_ids[packed.axis], "scans": packed.scans}
        others = encode(other_fields).decode() if other_fields else None
        own_seal = key._asdict() | {"digest": packed.checksum, "other_fields": others}
        if key not in present:
            rows.append(key._asdict() | scans)
            seals.append(own_seal)
        elif not _is_sound(catalog, key):
            connection.execute(spectra.update().where(at_key(spectra, key)), scans)
            put(connection, spectrum_seals, [own_seal])
    insert_new(connection, spectra, rows)
    put(connection, spectrum_seals, seals)
    return present | by_key.keys()


def _is_sound(catalog: Catalog, key: Key) -> bool:
    stored = sealed_spectrum(catalog.view, key)
    return stored is not None and is_sound_spectrum(stored)


def _axis_id(catalog: Catalog, axis: bytes) -> int:
    known = catalog.connection.scalar(select(axes.c.id).where(axes.c.wavelengths_nm == axis))
    if known is None:
        known = (catalog.connection.scalar(select(func.max(axes.c.id))) or 0) + 1
        catalog.connection.execute(axes.insert().values(id=known, wavelengths_nm=axis))
    return int(known)


def _drop_moved(catalog: Catalog, arrived: list[Any]) -> None:
    """A result that says where it ``was`` replaces its copy at that place."""
    moved = [key_of(result, result["was"]) for result in arrived if "was" in result]
    catalog.remove("results", catalog.results_at(moved))
    for key in moved:
        for table in (results, spectra, spectrum_seals):
            catalog.connection.execute(table.delete().where(at_key(table, key)))
