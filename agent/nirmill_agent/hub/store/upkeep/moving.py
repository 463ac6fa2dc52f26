"""Copies a whole hub into PostgreSQL, and proves that the two are equal."""

import hashlib
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, Table, select

from nirmill_agent.hub.store.database import Location, Store, StoreError
from nirmill_agent.hub.store.schema import FORMAT, collectors, format_, hub, metadata
from nirmill_agent.hub.store.statements import chunks
from nirmill_agent.hub.store.upkeep.copying import copy
from nirmill_agent.hub.store.upkeep.creating import create_tables, format_of
from nirmill_drivers.problems import Problem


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
