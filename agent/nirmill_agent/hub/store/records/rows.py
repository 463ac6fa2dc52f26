"""Reads records. All that a row says comes from messages whose checksums were just verified."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Table, and_, bindparam, exists, false, func, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.schema import (
    amendments,
    axes,
    event_seals,
    events,
    lots,
    results,
    spectra,
    spectrum_seals,
)
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.results import Decision
from nirmill_agent.protocol.wire import Stream as Stream
from nirmill_agent.records.sealed import (
    DamagedRecordError,
    Key,
    Sealed,
    SealedSpectrum,
    key_of,
    spectrum_checksum,
)
from nirmill_agent.results.decision import decision_of

TABLES: dict[Stream, Table] = {"results": results, "events": events, "lots": lots}
#: The field by which each stream counts within a journal.
NUMBER: dict[Stream, str] = {"results": "seq", "events": "number", "lots": "number"}
_CHUNK = 2000


class Row(NamedTuple):
    """A stored message, whole, with what has happened to it since.

    ``replaced_by`` is the id of the result that judged the scan again, or of the lot's newest
    revision. ``corrections`` are the events that changed a result's sample id, in order.
    """

    id: int
    message: Any
    corrections: Sequence[Event] = ()
    replaced_by: int | None = None

    @property
    def holds(self) -> bool:
        return self.replaced_by is None

    @property
    def sample(self) -> str | None:
        """The present sample id."""
        if self.corrections:
            return self.corrections[-1]["correction"]["sample"]
        return self.message.get("sample")  # type: ignore[no-any-return]

    @property
    def former_samples(self) -> list[str]:
        later = (event["correction"]["sample"] for event in self.corrections)
        ids = dict.fromkeys([self.message.get("sample"), *later])
        return [sample for sample in ids if sample not in (None, self.sample)]

    @property
    def decision(self) -> Decision:
        return decision_of(self.message)

    @property
    def shown(self) -> Any:
        """A result or lot under its present sample id, and with a decision even if it is old."""
        return self.message | {"sample": self.sample, "decision": self.decision}


def load(view: View, stream: Stream, record_id: int) -> Row | None:
    """Return a record, or raise `DamagedRecordError`."""
    for stored in view.connection.execute(_by_ids(stream, view.sites), {"ids": [record_id]}):
        return _opened(view, stream, stored)
    return None


def load_many(view: View, stream: Stream, ids: Sequence[int]) -> list[Row]:
    """Return records in the order of ``ids``, leaving out any that are damaged."""
    found = {}
    for start in range(0, len(ids), _CHUNK):
        chunk = {"ids": ids[start : start + _CHUNK]}
        for stored in view.connection.execute(_by_ids(stream, view.sites), chunk).all():
            try:
                found[stored.id] = _opened(view, stream, stored)
            except DamagedRecordError:
                continue
    return [found[record_id] for record_id in ids if record_id in found]


def load_where(view: View, stream: Stream, *order: str, **equal: object) -> list[Row]:
    """Return the sound records whose columns have these values, which must suit an index."""
    table = TABLES[stream]
    query = select(table.c.id).filter_by(**equal).order_by(*(table.c[name] for name in order))
    return load_many(view, stream, view.connection.scalars(query).all())


def at_place(view: View, site: str, station: str, journal: str, seq: int) -> Row | None:
    """The result with this number; of a restored card's two, the later."""
    found = load_where(view, "results", "id", site=site, station=station, journal=journal, seq=seq)
    return found[-1] if found else None


def select_sealed(stream: Stream) -> Select[*tuple[Any, ...]]:
    """Select what `sealed` needs."""
    table = TABLES[stream]
    place = (*table.c["site", "station", "journal"], table.c[NUMBER[stream]].label("number"))
    query = select(table.c.id, table.c.message, *place)
    if stream != "events":
        return query.add_columns(table.c.digest)
    return query.add_columns(event_seals.c.digest).outerjoin_from(
        events, event_seals, event_seals.c.id == events.c.id
    )


def sealed(stream: Stream, stored: Any) -> Sealed:
    _, message, site, station, journal, number, digest, *_ = stored
    return Sealed(str(message).encode(), digest, label(stream, site, station, journal, number))


def label(stream: Stream, site: str, station: str, journal: str, number: int) -> str:
    return f"{stream[:-1]} {number} of {site}/{station}, journal {journal}"


def select_spectra() -> Select[*tuple[Any, ...]]:
    """Select the parts of a `SealedSpectrum`. A damaged link to the axis gives an empty one."""
    axis = func.coalesce(axes.c.wavelengths_nm, b"")
    return (
        select(axis, spectra.c.scans, spectrum_seals.c.digest)
        .outerjoin_from(spectra, axes, axes.c.id == spectra.c.axis)
        .outerjoin(spectrum_seals, at_key(spectrum_seals, spectra.c[schema.KEY]))
    )


def sealed_spectrum(view: View, key: Key) -> SealedSpectrum | None:
    if view.sites is not None and key.site not in view.sites:
        return None
    found = view.connection.execute(_spectrum_at_key(), key._asdict()).first()
    if found:
        return SealedSpectrum(*found)
    # A seal without its spectrum shows damage, where no seal means that none has arrived yet.
    digest = view.connection.scalar(
        select(spectrum_seals.c.digest).where(at_key(spectrum_seals, key))
    )
    return None if digest is None else SealedSpectrum(b"", b"", digest)


def is_sound_spectrum(stored: SealedSpectrum) -> bool:
    axis, scans, checksum = stored
    are_bytes = isinstance(axis, bytes) and isinstance(scans, bytes)
    return are_bytes and checksum in (None, spectrum_checksum(axis, scans))


def at_key(table: Table, key: Key | Iterable[ColumnElement[Any]]) -> ColumnElement[bool]:
    return and_(*(table.c[name] == part for name, part in zip(schema.KEY, key, strict=True)))


@cache
def _spectrum_at_key() -> Select[*tuple[Any, ...]]:
    return select_spectra().where(at_key(spectra, map(bindparam, schema.KEY)))


@cache
def _by_ids(stream: Stream, sites: frozenset[str] | None) -> Select[*tuple[Any, ...]]:
    table = TABLES[stream]
    later: ColumnElement[Any] = false()
    if stream == "results":
        later = exists().where(at_key(amendments, results.c[schema.KEY]))
    elif stream == "lots":
        other = lots.alias()
        later = (
            select(other.c.id)
            .where(*(other.c[name] == lots.c[name] for name in ("site", "station", "lot")))
            .order_by(other.c.revision.desc(), other.c.id.desc())
            .limit(1)
            .scalar_subquery()
        )
    query = select_sealed(stream).add_columns(later.label("later"))
    query = query.where(table.c.id.in_(bindparam("ids", expanding=True)))
    # Joining an empty text keeps the database from going by site, which is the slower way.
    return query if sites is None else query.where((table.c.site + "").in_(sorted(sites)))


def _opened(view: View, stream: Stream, stored: Any) -> Row:
    row = Row(stored.id, sealed(stream, stored).open())
    if stream == "lots":
        return row._replace(replaced_by=None if stored.later == row.id else stored.later)
    return _amended(view, row) if stored.later else row


def _amended(view: View, row: Row) -> Row:
    query = select(amendments.c.stream, amendments.c.record).order_by(amendments.c.record)
    found = view.connection.execute(
        query.where(at_key(amendments, key_of(row.message, row.message)))
    ).all()
    loaded = [load(view, "events", record) for stream, record in found if stream == "events"]
    corrections = [event.message for event in loaded if event]
    # Clones can give one revision two ids. The first in the alphabet holds, as on a station.
    corrections.sort(key=lambda event: event["correction"]["sample"], reverse=True)
    corrections.sort(key=lambda event: event["correction"]["revision"])
    replacements = [record for stream, record in found if stream == "results"]
    return row._replace(corrections=corrections, replaced_by=max(replacements, default=None))
