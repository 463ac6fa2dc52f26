"""Copies a whole hub into another database, resumably, and proves that the two are equal."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Table, UniqueConstraint, func, select, text, tuple_

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import (
    Location,
    Store,
    StoreError,
    StoreUnavailableError,
    View,
)
from nirmill_agent.hub.store.migrations.tables import metadata
from nirmill_agent.hub.store.migrations.upgrade import upgrade
from nirmill_agent.hub.store.statements import insert_new
from nirmill_drivers.audience import progress

_CHUNK = 5000


class Proof(NamedTuple):
    """A table's number of rows, and the SHA-256 of all their values, equal on both sides."""

    table: str
    rows: int
    sha256: str


def move(source: Store, destination: Location) -> list[Proof]:
    """Copy one moment of ``source``. No hub starts on the destination until it is proved."""
    tables = [table for table in metadata.sorted_tables if table is not schema.moves]
    with source.reading() as view, Store(destination) as target:
        upgrade(target)
        _begin(view, target, tables)
        proofs = []
        for done, table in enumerate(tables):
            progress(done, len(tables))
            try:
                proofs.append(_completed(view.connection, target, table))
            except StoreUnavailableError:
                raise
            except StoreError:
                # What an earlier attempt copied has changed since, or clashes with the rest.
                with target.writing() as connection:
                    connection.execute(table.delete())
                proofs.append(_completed(view.connection, target, table))
        progress(len(tables), len(tables))
        with target.writing() as connection:
            if destination.url:
                _advance_sequences(connection, tables)
            connection.execute(schema.moves.delete())
    return proofs


def _begin(view: View, target: Store, tables: Sequence[Table]) -> None:
    own = view.connection.execute(select(schema.counters)).one()
    with target.writing() as connection:
        if connection.scalar(select(schema.moves.c.identity)) == own.identity:
            return
        theirs = connection.execute(select(schema.counters)).first()
        made_empty = (schema.counters, schema.hub, schema.collectors)
        is_used = connection.scalar(select(func.count()).select_from(schema.moves)) or any(
            connection.execute(select(table).limit(1)).first()
            for table in tables
            if table not in made_empty
        )
        if is_used and theirs != own:
            raise StoreError(
                f"{target.location}: holds a hub's data already, which would be lost; "
                "give an empty database"
            )
        if not is_used:
            for table in made_empty:
                connection.execute(table.delete())
        connection.execute(schema.moves.insert().values(identity=own.identity))


def _order(table: Table) -> list[Any]:
    """Columns that tell the rows apart."""
    unique = (each for each in table.constraints if isinstance(each, UniqueConstraint))
    return list(table.primary_key.columns or next(unique, table).columns)


def _chunks(connection: Connection, table: Table, after: Any = None) -> Iterator[Sequence[Any]]:
    order = _order(table)
    query = select(table).order_by(*order)
    if after is not None:
        query = query.where(tuple_(*order) > tuple(after))
    with connection.execute(query.execution_options(yield_per=_CHUNK)) as found:
        yield from found.partitions()


def _copy_rest(source: Connection, target: Store, table: Table) -> None:
    order = _order(table)
    with target.reading() as view:
        newest_first = select(*order).order_by(*(column.desc() for column in order))
        last = view.connection.execute(newest_first.limit(1)).first()
    if last is not None and not (table.primary_key.columns or len(order) < len(table.c)):
        return
    for chunk in _chunks(source, table, last):
        with target.writing() as connection:
            insert_new(connection, table, [_storable(row) for row in chunk])


def _storable(row: Any) -> dict[str, Any]:
    """Release 0.1.0 let any text into the columns that only serve to find a message."""
    values: dict[str, Any] = row._asdict()
    for name in values.keys() & {"sample", "product", "code"}:
        values[name] = values[name] and schema.indexable(values[name])
    return values


def _completed(source: Connection, target: Store, table: Table) -> Proof:
    _copy_rest(source, target, table)
    with target.reading() as view:
        ours, theirs = (_fingerprint(side, table) for side in (source, view.connection))
    if ours != theirs:
        raise StoreError(f"{target.location}: the copy of {table.name} differs; check the disks")
    return ours


def _fingerprint(connection: Connection, table: Table) -> Proof:
    """The rows' hashes are summed, since the two databases may sort text differently."""
    count = total = 0
    with connection.execute(select(table).execution_options(yield_per=_CHUNK)) as found:
        for row in found:
            content = msgspec.msgpack.encode(list(_storable(row).values()))
            total += int.from_bytes(hashlib.sha256(content).digest())
            count += 1
    return Proof(table.name, count, f"{total % 2**256:064x}")


def _advance_sequences(connection: Connection, tables: Sequence[Table]) -> None:
    for table in tables:
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(select(func.setval(sequence, func.max(column))))
    connection.execute(text("ANALYZE"))
