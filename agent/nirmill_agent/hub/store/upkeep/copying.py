"""Copies a whole database of any format: to upgrade it, back it up, or move it to PostgreSQL."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, MetaData, Table, func, select

from nirmill_agent.hub.store.database import Location, Store, StoreError, chunks, insert_new
from nirmill_agent.hub.store.schema import FORMAT, collectors, format_, hub, metadata
from nirmill_agent.hub.store.upkeep import earlier_formats
from nirmill_agent.hub.store.upkeep.creating import create_tables, format_of
from nirmill_agent.records import HUB_FILE
from nirmill_drivers.audience import progress
from nirmill_drivers.problems import Problem


def copy(
    source: Connection, target: Connection, location: Location, within: str | None = None
) -> None:
    """Copy the tables at ``location``, which may lie ``within`` a schema."""
    found = MetaData(schema=within)
    found.reflect(source, only=lambda name, _: name in {*metadata.tables, *earlier_formats.TABLES})
    old = {table.name: table for table in found.tables.values()}
    is_present_format = "format" in old
    left_out = {"format"} if is_present_format else earlier_formats.CONVERTED
    for done, name in enumerate(names := sorted(old.keys() & metadata.tables.keys() - left_out)):
        progress(done, len(names))
        _copy_table(source, old[name], target, metadata.tables[name])
    progress(len(names), len(names))
    if not is_present_format:
        earlier_formats.convert(source, old, target, location)
    if target.dialect.name == "postgresql":
        target.exec_driver_sql(f"ANALYZE {', '.join(metadata.tables)}")


def copy_to_file(source: Connection, location: Location, folder: Path) -> Path:
    """Copy the database at ``location`` into a new SQLite file."""
    with Store(Location(folder), "alone") as new, new.writing() as target:
        create_tables(target)
        copy(source, target, location)
    return folder / HUB_FILE


def _copy_table(source: Connection, old: Table, target: Connection, table: Table) -> None:
    for rows in chunks(source, select(*(column for column in old.c if column.name in table.c))):
        insert_new(target, table, [row._asdict() for row in rows])
    if target.dialect.name == "postgresql" and table.autoincrement_column is not None:
        sequence = func.pg_get_serial_sequence(table.name, "id")
        target.execute(select(func.setval(sequence, func.max(table.c.id))))


class Proof(NamedTuple):
    """A table's number of rows, and the SHA-256 of all their values, equal on both sides."""

    table: str
    rows: int
    sha256: str


def move(source: Store, destination: Location) -> list[Proof]:
    """Copy one moment of ``source`` in one transaction. No hub starts on an unfinished copy."""
    tables = metadata.sorted_tables
    taken = Problem(
        "destination_taken",
        "{destination}: holds a hub's data already, which would be lost; give an empty one",
        destination=destination,
    )
    with source.reading() as view, Store(destination) as target:
        with target.writing() as connection:
            target.require_utf8(connection)
            if not (found := format_of(connection, destination)):
                create_tables(connection)
            elif found < FORMAT:
                raise StoreError(taken)
        proofs = [_fingerprint(view.connection, table) for table in tables]
        with target.writing() as connection:
            # A hub may have been started there. If it has stored nothing, it can be replaced.
            data = (table for table in tables if table not in (format_, hub, collectors))
            if is_empty := not any(connection.execute(select(t).limit(1)).first() for t in data):
                connection.exec_driver_sql("TRUNCATE hub, collectors")
                copy(view.connection, connection, source.location)
            if proofs != [_fingerprint(connection, table) for table in tables]:
                differs = Problem(
                    "copy_differs",
                    "{destination}: the copy differs from its original; check the disks",
                    destination=destination,
                )
                raise StoreError(differs if is_empty else taken)
    return proofs


def _fingerprint(connection: Connection, table: Table) -> Proof:
    """The rows' hashes are summed, since the two databases may sort text differently."""
    count = total = 0
    for rows in chunks(connection, select(table)):
        hashes = (hashlib.sha256(msgspec.msgpack.encode(list(row))).digest() for row in rows)
        count, total = count + len(rows), total + sum(map(int.from_bytes, hashes))
    return Proof(table.name, count, f"{total % 2**256:064x}")
