"""Reads and writes many rows at once, which SQLite and PostgreSQL each do in their own way."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Select, Table
from sqlalchemy.dialects import postgresql, sqlite

from nirmill_agent.systemd import still_working

#: Rows that all have the same columns.
Rows = Sequence[Mapping[str, Any]]


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that has ``on_conflict_do_update`` and ``on_conflict_do_nothing``."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def insert_new(connection: Connection, table: Table, rows: Rows) -> None:
    """Insert rows of which none is in the table yet."""
    if rows and connection.dialect.name == "sqlite":
        connection.execute(table.insert(), rows)
    elif rows:
        names = ", ".join(f'"{name}"' for name in rows[0])
        cursor: Any = connection.connection.cursor()
        with cursor, cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row([row[name] for name in rows[0]])


def put(connection: Connection, table: Table, rows: Rows, replace: bool = True) -> None:
    """Insert rows. One whose primary key is taken is dropped, unless it is to ``replace``."""
    if rows:
        insert, key = upsert(connection, table), table.primary_key.columns.keys()
        changes = {name: insert.excluded[name] for name in rows[0] if name not in key}
        if replace and changes:
            connection.execute(insert.on_conflict_do_update(index_elements=key, set_=changes), rows)
        else:
            connection.execute(insert.on_conflict_do_nothing(), rows)


def chunks(connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
    """Read any number of rows in little memory, and ask systemd for patience meanwhile."""
    # A piece of a file takes a megabyte.
    size = 20 if "content" in query.selected_columns else 2000
    with connection.execute(query.execution_options(yield_per=size)) as found:
        for rows in found.partitions():
            still_working()
            yield rows
