"""Catalogues and seals what release 0.1.0 stored, before an upgrade or after going back to it.

The work is done in short transactions, so a kill loses none of it.
"""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import exists, literal_column, select

from nirmill_agent.hub.store import delivery
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.records import rows
from nirmill_agent.hub.store.records.catalog import Catalog, changing
from nirmill_agent.hub.store.records.rows import TABLES, Row, Stream
from nirmill_agent.hub.store.schema import (
    KEY,
    catalog,
    counters,
    event_seals,
    results,
    spectra,
    spectrum_seals,
)
from nirmill_agent.hub.store.statements import insert_missing
from nirmill_agent.records.sealed import DamagedRecordError, spectrum_checksum

log = logging.getLogger(__name__)

_CHUNK = 5000
_STREAMS: tuple[Stream, ...] = ("events", "results")
# The catalog does their work. Release 0.1.0 builds them again whenever it starts.
_OLD_INDEXES = ("results_by_time", "results_by_product", "results_by_station", "results_by_both")


def has_unadopted(view: View) -> bool:
    return any(
        view.connection.scalar(select(exists().where(TABLES[name].c.id > counters.c[name])))
        for name in _STREAMS
    )


def adopt(store: Store, still_working: Callable[[], object]) -> None:
    with store.writing() as connection:
        for index in _OLD_INDEXES:
            connection.exec_driver_sql(f"DROP INDEX IF EXISTS {index}")
        if not has_unadopted(View(connection)):
            return
    log.info("cataloguing the records of release 0.1.0")
    after: int | None = 0
    while after is not None:
        after = _seal_spectra(store, after)
        still_working()
    for stream in _STREAMS:
        while _adopt_some(store, stream):
            still_working()


def _seal_spectra(store: Store, after: int) -> int | None:
    row_id: Any = literal_column("spectra.rowid")
    query = rows.select_spectra().add_columns(row_id, *spectra.c[KEY]).order_by(row_id)
    query = query.where(row_id > after, spectrum_seals.c.digest.is_(None)).limit(_CHUNK)
    with store.writing() as connection:
        found = connection.execute(query).all()
        seals = [
            dict(zip(KEY, key, strict=True), digest=spectrum_checksum(axis, scans))
            for axis, scans, _, _, *key in found
            if isinstance(axis, bytes) and isinstance(scans, bytes)
        ]
        insert_missing(connection, spectrum_seals, seals)
    return found[-1][3] if found else None


def _adopt_some(store: Store, stream: Stream) -> bool:
    table = TABLES[stream]
    with changing(store) as opened:
        query = rows.select_sealed(stream).where(table.c.id > opened.counters[stream])
        found = opened.connection.execute(query.order_by(table.c.id).limit(_CHUNK)).all()
        if not found:
            return False
        sound = []
        for stored in found:
            # A damaged record stays out of the catalog until its station has sent it again.
            with suppress(DamagedRecordError):
                sound.append(Row(stored.id, rows.sealed(stream, stored).open()))
        if stream == "events":
            seals = [{"id": s.id, "digest": zlib.crc32(str(s.message).encode())} for s in found]
            insert_missing(opened.connection, event_seals, seals)
        else:
            _note_spans(opened, sound)
        opened.counters[stream] = found[-1].id
        opened.add(stream, sound)
        if any("was" in row.message for row in sound):
            _forget_moved(opened)
    return True


def _note_spans(opened: Catalog, found: list[Row]) -> None:
    spans = delivery.adopted_spans(opened.view)
    for result in (row.message for row in found):
        key, seq = (result["site"], result["station"], result["journal"]), result["seq"]
        first, last = spans.get(key, (seq, seq))
        spans[key] = min(first, seq), max(last, seq)
    delivery.save_adopted_spans(opened.connection, spans)


def _forget_moved(opened: Catalog) -> None:
    """Release 0.1.0 has deleted the earlier copies of results that moved to another journal."""
    is_stored = exists().where(results.c.id == catalog.c.record)
    query = select(catalog.c.record).filter_by(stream="results").where(~is_stored)
    opened.remove("results", opened.connection.scalars(query).all())
