"""Reads a database of format 2, or of format 1, which has only some of its tables."""

import time
import zlib
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Label, Select, Table, literal, null, select

from nirmill_agent.hub.store.database import Location, StoreError, chunks, insert_new
from nirmill_agent.hub.store.records.adding import NewRecord, Writer
from nirmill_agent.hub.store.schema import (
    RECORDS,
    accounts,
    hub,
    metadata,
    sign_in_required,
    spectra,
)
from nirmill_agent.hub.store.upkeep.creating import name_hub
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.rows import NUMBER, place_key
from nirmill_agent.records.sealed import SEALED_COLUMNS, DamagedRecordError, Sealed

TABLES = (metadata.tables.keys() - {"format", "products"}) | {
    *("adopted", "alembic_version", "amendments", "catalog", "certificate_counts", "corrections"),
    *("counters", "event_seals", "extremes", "moves", "sample_ids", "series", "spectrum_seals"),
    "steps",
}
#: The tables that `convert` fills. The others are copied as they are.
CONVERTED = {"hub", "spectra", *RECORDS}
_KEY = ("site", "station", "journal", "seq", "time")


def convert(
    source: Connection, old: dict[str, Table], target: Connection, location: Location
) -> None:
    """Ids and positions stay as they were, since lab values and pollers refer to them."""
    if "moves" in old and source.scalar(select(old["moves"])):
        raise StoreError(
            "old_migration_unfinished",
            "{location}: a migration into it is not complete; use an empty database",
            location=location,
        )
    name_hub(target, location)
    for name in old.keys() & {"hub", "counters"}:
        kept = source.execute(select(*(column for column in old[name].c if column.name in hub.c)))
        target.execute(hub.update(), kept.one()._asdict())
    # A hub that had only a token or a shared password must stay closed. The latter is dropped.
    since = select(literal(time.time())).where(
        select(accounts).exists(), ~select(sign_in_required).exists()
    )
    target.execute(sign_in_required.insert().from_select(["since"], since))
    target.execute(accounts.delete().filter_by(kind="shared"))
    for rows in chunks(source, _select_spectra(old)):
        insert_new(target, spectra, list(map(_spectrum, rows)))
    writer = Writer(target)
    for stream in (name for name in RECORDS if name in old):
        for rows in chunks(source, _select_records(old, stream)):
            _add_records(writer, stream, rows)
    writer.save_counters()


def _add_records(writer: Writer, stream: Stream, rows: Sequence[Any]) -> None:
    sound, positions = {}, {}
    for position, *fields in rows:
        sealed = Sealed(stream, *fields)
        try:
            sound[sealed.id] = NewRecord.of(stream, sealed.open().message)
            positions[sealed.id] = position
        except DamagedRecordError:
            # It stays as it is, so that it is reported and fetched again.
            columns = dict(zip(SEALED_COLUMNS, fields, strict=True), time_ms=0, holds=True)
            place = place_key(columns, sealed.journal, sealed.number)
            insert = RECORDS[stream].insert().values(place=place, position=writer.position())
            writer.connection.execute(insert, columns)
        writer.counters[stream] = max(writer.counters[stream], sealed.id)
    writer.insert(stream, sound, positions)


def _select_records(old: dict[str, Table], stream: Stream) -> Select[*tuple[Any, ...]]:
    """Select each record's position, and the fields of its `Sealed`."""
    table = old[stream]
    position = _looked_up(old, "catalog", "position", stream=stream, record=table.c.id)
    checksum = table.c.get("digest", _looked_up(old, "event_seals", "digest", id=table.c.id))
    columns = table.c["id", "site", "station", "journal", NUMBER[stream], "time", "message"]
    return select(position, *columns, literal(""), checksum).order_by(table.c.id)


def _select_spectra(old: dict[str, Table]) -> Select[*tuple[Any, ...]]:
    table = old["spectra"]
    key = {name: table.c[name] for name in _KEY}
    seal = (_looked_up(old, "spectrum_seals", name, **key) for name in ("digest", "other_fields"))
    wavelengths = _looked_up(old, "axes", "wavelengths_nm", id=table.c.axis)
    return select(*table.c[(*_KEY, "axis", "scans")], wavelengths, *seal)


def _spectrum(row: Any) -> dict[str, Any]:
    checksum = row.digest or zlib.crc32((row.wavelengths_nm or b"") + row.scans)
    kept = {name: getattr(row, name) for name in ("time", "axis", "scans", "other_fields")}
    return kept | {"place": place_key(row._mapping, row.journal, row.seq), "checksum": checksum}


def _looked_up(old: dict[str, Table], name: str, column: str, /, **equal: Any) -> Label[Any]:
    """Select a value from another table; null if that table, or the row, does not exist."""
    if name not in old:
        return null().label(column)
    return select(old[name].c[column]).filter_by(**equal).label(column)
