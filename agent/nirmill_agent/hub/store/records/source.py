"""The hub's records as export and trace read them, and what belongs to one record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Table, func, select

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import rows
from nirmill_agent.hub.store.records.plan import Query, Search
from nirmill_agent.hub.store.records.rows import NUMBER, TABLES, Row, Stream, at_key
from nirmill_agent.hub.store.records.search import matching_ids
from nirmill_agent.hub.store.schema import (
    KEY,
    amendments,
    axes,
    events,
    indexable,
    results,
    spectra,
)
from nirmill_agent.hub.store.statements import look_up
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.sealed import Key, Sealed, SealedSpectrum, key_of
from nirmill_agent.records.source import Selection

_CHUNK = 1000
#: Stands for a record that an index lists and its table lacks. It fails as damage does.
_LOST = Sealed(b"", None)


class HubRecords:
    """Gives `nirmill_agent.records.source.Records`. A ``search`` narrows every selection."""

    def __init__(self, view: View, search: Search | None = None) -> None:
        self._view = view
        self._search = search

    def results(self, selection: Selection) -> Iterator[Sealed]:
        return self._in_order("results", *self._selected("results", selection))

    def results_at(self, key: Key) -> Iterator[Sealed]:
        return self._in_order("results", at_key(results, key))

    def rejudged(self) -> Iterator[Sealed]:
        replacing = select(amendments.c.record).filter_by(stream="results")
        return self._in_order("results", results.c.id.in_(replacing))

    def spectrum(self, key: Key) -> SealedSpectrum | None:
        return rows.sealed_spectrum(self._view, key)

    def axes(self, selection: Selection) -> Mapping[bytes, int]:
        uses = (
            select(spectra.c.axis, func.count().label("uses"))
            .join_from(results, spectra, at_key(spectra, results.c[KEY]))
            .where(self._shows(results), results.c.status != "invalid")
            .where(*self._selected("results", selection))
            .group_by(spectra.c.axis)
            .subquery()
        )
        query = select(axes.c.wavelengths_nm, uses.c.uses).join(uses, uses.c.axis == axes.c.id)
        found = self._view.connection.execute(query.order_by(axes.c.wavelengths_nm))
        return {axis: count for axis, count in found if axis}

    def events(self, kind: str, selection: Selection) -> Iterator[Sealed]:
        origin = Selection(selection.site, selection.station).equal
        at_origin = (events.c[name] + "" == wanted for name, wanted in origin.items())
        return self._in_order("events", events.c.kind == kind, *at_origin)

    def lots(self, selection: Selection) -> Iterator[Sealed]:
        return self._in_order("lots", *self._selected("lots", selection))

    def _selected(self, stream: Stream, selection: Selection) -> list[ColumnElement[bool]]:
        table = TABLES[stream]
        equal = {name: indexable(wanted) for name, wanted in selection.equal.items()}
        since, until = (
            parse_time(end) if end else None for end in (selection.start, selection.end)
        )
        searches = [self._search] if self._search else []
        if selection.sample or selection.product or since or until:
            searches.append(replace(Search(since=since, until=until), **equal))  # type: ignore[arg-type]
        # A search finds the rows. Joining an empty text keeps other indexes from being tried.
        columns = {name: table.c[name] + "" if searches else table.c[name] for name in equal}
        return [
            *(table.c.id.in_(matching_ids(self._view, stream, search)) for search in searches),
            *(columns[name] == wanted for name, wanted in equal.items()),
        ]

    def _shows(self, table: Table) -> ColumnElement[bool]:
        return self._view.shows(table.c.site + "")

    def _in_order(self, stream: Stream, *conditions: ColumnElement[bool]) -> Iterator[Sealed]:
        """Only ids are sorted, so that any number of messages takes little memory."""
        table, connection = TABLES[stream], self._view.connection
        site, station, journal, number = table.c["site", "station", "journal", NUMBER[stream]]
        began = func.first_value(table.c.time).over(
            partition_by=[site, station, journal], order_by=number
        )
        ties: list[Any] = [table.c.time, table.c.get("digest", table.c.id)]
        ids: Query = select(table.c.id).where(self._shows(table), *conditions)
        ids = ids.order_by(site, station, began, journal, number, *ties)
        with connection.execute(ids.execution_options(yield_per=_CHUNK)) as ordered:
            for chunk in ordered.scalars().partitions():
                query = rows.select_sealed(stream).where(table.c.id.in_(chunk))
                by_id = {
                    found.id: rows.sealed(stream, found) for found in connection.execute(query)
                }
                yield from (by_id.get(record, _LOST) for record in chunk)


def spectrum_of(view: View, result: Result) -> Spectrum | None:
    """Return the scan behind a result, or raise `DamagedRecordError`."""
    key = key_of(result, result)
    stored = rows.sealed_spectrum(view, key)
    return stored.open(key) if stored else None


def reference_of(view: View, result: Result) -> Event | None:
    """The event that tells of the reference against which a result was measured."""
    if not result["reference"]:
        return None
    origin = {name: result[name] for name in ("site", "station", "journal")}
    query = select(events.c.id).filter_by(**origin).where(events.c.kind + "" == "reference")
    query = query.where(events.c.message.contains(indexable(result["reference"]), autoescape=True))
    ids = view.connection.scalars(query.order_by(events.c.number.desc()).limit(10)).all()
    found = (row.message for row in rows.load_many(view, "events", ids))
    return next((e for e in found if e["data"].get("reference") == result["reference"]), None)


def revisions_of(view: View, lot: Row) -> list[Row]:
    """Every revision of a lot, oldest first."""
    place = {"site": lot.message["site"], "station": lot.message["station"]}
    return rows.load_where(view, "lots", "revision", "id", **place, lot=lot.message["id"])


def results_of(view: View, lot: Row) -> Sequence[Row]:
    """Those of a lot's scans that have arrived, in order."""
    message = lot.message
    journal = (
        message["site"],
        message["station"],
        message.get("scans_journal", message["journal"]),
    )
    found = look_up(
        view.connection, results, KEY[:4], ((*journal, seq) for seq in message["scans"]), ("id",)
    )
    ids = [row.id for row in sorted(found, key=lambda row: (row.seq, row.id))]
    return rows.load_many(view, "results", ids)
