"""Makes a hub's tables, and fills them from another database of any format.

Upgrading, moving to PostgreSQL and backing that up are all this one copy.
"""

import hashlib
import secrets
import socket
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, MetaData, Select, Table, func, inspect, literal, null, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import Location, StoreError
from nirmill_agent.hub.store.records.adding import Writer
from nirmill_agent.hub.store.schema import FORMAT, RECORDS, accounts, hub, metadata, spectra
from nirmill_agent.hub.store.statements import insert_new
from nirmill_agent.hub.store.views import create_views
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.rows import NUMBER, place_key
from nirmill_agent.records.sealed import Sealed
from nirmill_agent.systemd import still_working
from nirmill_drivers.audience import progress

#: The tables of format 2 that this format lacks.
FORMER_TABLES = (
    *("adopted", "alembic_version", "amendments", "catalog", "certificate_counts", "corrections"),
    *("counters", "event_seals", "extremes", "moves", "sample_ids", "series", "spectrum_seals"),
    "steps",
)
_KEY = ("site", "station", "journal", "seq", "time")


def format_of(connection: Connection, location: Location) -> int:
    """Return 0 for an empty database, and 2 also for format 1, which only has fewer tables."""
    tables = inspect(connection).get_table_names()
    number = 2 * ("ledgers" in tables)
    if "format" in tables and "hub" in tables:
        number = connection.execute(select(schema.format_)).scalar_one()
    if location.file:
        number = max(number, connection.exec_driver_sql("PRAGMA user_version").scalar_one())
    if number > FORMAT:
        raise StoreError(
            f"{location}: has format {number}, newer than this nirmill reads ({FORMAT}); "
            "upgrade nirmill"
        )
    if tables and number < 2:
        raise StoreError(
            f"{location}: holds other tables, such as {tables[0]}; "
            "give the hub an empty database of its own"
        )
    return int(number)


def create_tables(connection: Connection) -> None:
    """No hub starts on them until they have the row that `name_hub` or `copy` gives."""
    metadata.create_all(connection)
    create_views(connection)
    connection.execute(schema.format_.insert().values(number=FORMAT))
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"PRAGMA user_version = {FORMAT}")


def name_hub(connection: Connection, location: Location) -> None:
    """Name a new database for its place: a hub that starts afresh there is still the same hub."""
    file, machine = location.file, ""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_text()
    place = f"{machine} {socket.gethostname()} {file.resolve() if file else location}"
    identity = hashlib.sha256(place.encode(errors="replace")).hexdigest()[:16]
    connection.execute(hub.insert().values(identity=identity, salt=secrets.token_bytes(16)))


def copy(
    source: Connection, target: Connection, location: Location, within: str | None = None
) -> None:
    """Fill new tables from those at ``location``, which may lie ``within`` a schema."""
    found = MetaData(schema=within)
    found.reflect(source, only=lambda name, _: name in (*metadata.tables, *FORMER_TABLES))
    old = {table.name: table for table in found.tables.values()}
    converted = () if "format" in old else ("hub", "spectra", *RECORDS)
    plain = [
        table
        for table in metadata.sorted_tables
        if table.name in old.keys() - {"format", *converted}
    ]
    for done, table in enumerate(plain):
        progress(done, len(plain))
        shared = (column for column in old[table.name].c if column.name in table.c)
        for rows in chunks(source, select(*shared)):
            insert_new(target, table, [row._asdict() for row in rows])
        if (
            target.dialect.name == "postgresql"
            and (counted := table.autoincrement_column) is not None
        ):
            sequence = func.pg_get_serial_sequence(table.name, counted.name)
            target.execute(select(func.setval(sequence, func.max(counted))))
    progress(len(plain), len(plain))
    if converted:
        _convert(source, old, target, location)
    target.exec_driver_sql("ANALYZE")


def chunks(connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
    # A piece of a file takes a megabyte.
    size = 20 if "content" in query.selected_columns else 2000
    with connection.execute(query.execution_options(yield_per=size)) as found:
        for rows in found.partitions():
            still_working()
            yield rows


def _convert(
    source: Connection, old: dict[str, Table], target: Connection, location: Location
) -> None:
    """Read format 1 or 2. Ids and positions stay, since lab values and pollers refer to them."""
    if "moves" in old and source.scalar(select(old["moves"])):
        raise StoreError(
            f"{location}: a migration into it is not complete; empty it, and run that again"
        )
    name_hub(target, location)
    for row in (
        source.execute(select(old[name])).one() for name in old.keys() & {"hub", "counters"}
    ):
        target.execute(
            hub.update(), {name: it for name, it in row._asdict().items() if name in hub.c}
        )
    if target.scalar(select(accounts.c.name)) and not target.scalar(
        select(schema.sign_in_required)
    ):
        target.execute(schema.sign_in_required.insert().values(since=1))
    # That was the shared password.
    target.execute(accounts.delete().filter_by(kind="shared"))
    for rows in chunks(source, _old_spectra(old)):
        insert_new(target, spectra, [_spectrum(*row) for row in rows])
    writer = Writer(target)
    for stream in (stream for stream in RECORDS if stream in old):
        for rows in chunks(source, _old_records(old, stream)):
            _convert_records(writer, stream, {Sealed(stream, *row[1:]): row[0] for row in rows})
    writer.save_counters()


def _convert_records(writer: Writer, stream: Stream, positions: dict[Sealed, int | None]) -> None:
    sound = [(each.open(), position) for each, position in positions.items() if each.is_sound()]
    writer.insert(stream, sound)
    writer.amend(stream, [row.message for row, _ in sound], announce=False)
    # A damaged record stays as it is, so that it is reported and fetched again.
    for each in (each for each in positions if not each.is_sound()):
        columns = {name: getattr(each, name) for name in Sealed._fields[1:10]}
        columns |= {"place": place_key(columns, each.journal, each.number), "holds": True}
        writer.connection.execute(
            RECORDS[stream].insert(), columns | {"position": writer.position(), "time_ms": 0}
        )
    writer.counters[stream] = max(writer.counters[stream], *(each.id for each in positions))


def _old_records(old: dict[str, Table], stream: Stream) -> Select[*tuple[Any, ...]]:
    """Select each record's position, and the fields of its `Sealed`."""
    table = old[stream]
    position = _looked_up(old, "catalog", "position", stream=stream, record=table.c.id)
    checksum = table.c.get("digest", _looked_up(old, "event_seals", "digest", id=table.c.id))
    columns = table.c["id", "site", "station", "journal", NUMBER[stream], "time", "message"]
    return select(position, *columns, literal(""), checksum).order_by(table.c.id)


def _old_spectra(old: dict[str, Table]) -> Select[*tuple[Any, ...]]:
    table = old["spectra"]
    key = {name: table.c[name] for name in _KEY}
    seal = (_looked_up(old, "spectrum_seals", name, **key) for name in ("digest", "other_fields"))
    wavelengths = _looked_up(old, "axes", "wavelengths_nm", id=table.c.axis)
    return select(*table.c[(*_KEY, "axis", "scans")], wavelengths, *seal)


def _spectrum(site: str, station: str, journal: str, seq: int, *rest: Any) -> dict[str, Any]:
    time, axis, scans, wavelengths, checksum, other_fields = rest
    return {
        "place": place_key({"site": site, "station": station}, journal, seq),
        "time": time,
        "axis": axis,
        "scans": scans,
        "other_fields": other_fields,
        "checksum": zlib.crc32((wavelengths or b"") + scans) if checksum is None else checksum,
    }


def _looked_up(old: dict[str, Table], name: str, column: str, /, **equal: Any) -> Any:
    """A value from a table that format 1 lacks, and in which format 2 may lack the row."""
    if name not in old:
        return null()
    return select(old[name].c[column]).filter_by(**equal).scalar_subquery()
