"""Statements for many rows at once, which SQLite and PostgreSQL each spell in their own way."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Select, Table, Text, and_, bindparam, cast, func, select
from sqlalchemy.dialects import postgresql, sqlite

Values = Mapping[str, Any]


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that has ``on_conflict_do_update`` and ``on_conflict_do_nothing``."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def insert_new(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Insert rows that have the same columns, and of which none is in the table yet."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        connection.execute(table.insert(), rows)
        return
    quote = connection.dialect.identifier_preparer.quote
    statement = f"COPY {quote(table.name)} ({', '.join(map(quote, rows[0]))}) FROM STDIN"
    driver: Any = connection.connection.driver_connection
    with driver.cursor() as cursor, cursor.copy(statement) as copy:
        for row in rows:
            copy.write_row([row[name] for name in rows[0]])


def insert_missing(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    if rows:
        connection.execute(upsert(connection, table).on_conflict_do_nothing(), rows)


def put(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Insert rows, or update the given columns of those that have the same primary key."""
    if rows:
        statement = upsert(connection, table)
        key = table.primary_key.columns.keys()
        changes = {name: statement.excluded[name] for name in rows[0] if name not in key}
        connection.execute(statement.on_conflict_do_update(index_elements=key, set_=changes), rows)


def look_up(
    connection: Connection,
    table: Table,
    by: tuple[str, ...],
    keys: Iterable[Sequence[str | int]],
    columns: tuple[str, ...],
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return ``by`` and ``columns`` of the rows in which ``by`` equals one of ``keys``."""
    distinct = list(set(keys))
    if not distinct:
        return []
    query = _join_with_keys(connection.dialect.name, table, by, columns)
    return connection.execute(query, {"keys": msgspec.json.encode(distinct).decode()}).all()


@cache
def _join_with_keys(
    dialect: str, table: Table, by: tuple[str, ...], columns: tuple[str, ...]
) -> Select[*tuple[Any, ...]]:
    # The keys travel as one JSON text, so that the statement is compiled only once.
    keys = bindparam("keys", type_=Text)
    parts: list[Any]
    if dialect == "sqlite":
        each = func.json_each(keys).table_valued("value")
        parts = [func.json_extract(each.c.value, f"$[{index}]") for index in range(len(by))]
    else:
        each = func.jsonb_array_elements(cast(keys, postgresql.JSONB)).table_valued("value")
        parts = [
            cast(func.jsonb_extract_path_text(each.c.value, str(index)), table.c[name].type)
            for index, name in enumerate(by)
        ]
    matches = and_(*(table.c[name] == part for name, part in zip(by, parts, strict=True)))
    return select(*table.c[(*by, *columns)]).select_from(each.join(table, matches))
